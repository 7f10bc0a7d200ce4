// Which validation fold each case belongs to.
#ifndef TRAIN_UNET_FOLDS_H
#define TRAIN_UNET_FOLDS_H

#include <jansson.h>
#include <voxgrad/voxgrad.h>

// Reads lines of "case,fold" under an optional header, as an object from case name to fold. Returns NULL if
// there is no such file, or with an error if it is malformed.
json_t *read_folds(vg_context *ctx, const char *path);

// The length of a file's name without ".nii" or ".nii.gz"; all of it if it has neither.
size_t case_name_length(const char *file_name);

#endif
