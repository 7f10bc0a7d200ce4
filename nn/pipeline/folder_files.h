// The names and the text files in a folder of scans. Strings last until the current scope ends.
#ifndef VG_NN_PIPELINE_FOLDER_FILES_H
#define VG_NN_PIPELINE_FOLDER_FILES_H

#include "nn/pipeline/dataset.h"

// `name` itself if it is absolute. "" on failure.
const char *vg_join_path(vg_context *ctx, const char *folder, const char *name);

// The length of a file's name without ".nii" or ".nii.gz", in either case.
size_t vg_stem_length(const char *name);

// The name of a path's file, without those extensions. "" on failure.
const char *vg_stem_of(vg_context *ctx, const char *path);

// The paths of a folder's scans by their stems, in byte order. The caller releases the object.
json_t *vg_scans_in(vg_context *ctx, const char *folder);

// A whole text file without its byte order mark; NULL if it does not exist, or on failure.
char *vg_read_text(vg_context *ctx, const char *path);

// Each case's fold by its name; NULL if the file does not exist. The caller releases the object.
json_t *vg_read_folds(vg_context *ctx, const char *path);

// Takes the classes and the kinds of channel from a dataset.json. Returns its list of cases, which the caller
// releases; NULL if it has none, or does not exist.
json_t *vg_read_description(vg_dataset *dataset, const char *path);

#endif
