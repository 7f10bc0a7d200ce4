// Which validation fold each case belongs to.
#ifndef EXAMPLES_FOLDS_H
#define EXAMPLES_FOLDS_H

#include <jansson.h>
#include <voxgrad/voxgrad.h>

// Reads a table with a case and a fold column, or bare lines of "case,fold", as an object from case name to
// fold. Returns NULL if there is no such file. Records an error if it is malformed or ambiguous.
json_t *read_folds(vg_context *ctx, const char *path);

// The length of a file's name without ".nii" or ".nii.gz"; all of it if it has neither.
size_t case_name_length(const char *file_name);

#endif
