// The names and the text files in a folder of scans. Strings last until the current scope ends.
#ifndef VG_DATA_FOLDER_FILES_H
#define VG_DATA_FOLDER_FILES_H

#include "data/dataset.h"
#include "io/file.h"

// `name` itself if it is absolute. "" on failure.
const char *vg_join_path(vg_context *ctx, const char *folder, const char *name);

// The path of a folder's file that has this name in either case, or that it would have.
const char *vg_find_file(vg_context *ctx, const char *folder, const char *name);

// The length of a file's name without the extension that vg_image_extension finds.
size_t vg_stem_length(const char *name);

// The name of a path's file, without that extension. "" on failure.
const char *vg_stem_of(vg_context *ctx, const char *path);

// Enters a scan's path under its stem. Fails if that is taken.
void vg_add_scan(vg_context *ctx, json_t *scans, const char *path);

// The paths of a folder's scans by their stems, in byte order. Warns of what else in it may be a scan. Unless
// they `may_be_masks`, Slicer's segmentations beside other scans are left out. The caller releases the object.
json_t *vg_scans_in(vg_dataset *dataset, const char *folder, bool may_be_masks);

// Fails because the case `name` has no labels in `folder`, and names a file there that was passed over.
// The message ends with `ending`.
void vg_refuse_unlabelled_scan(vg_context *ctx, const char *scan, const char *folder, const char *name,
                               const char *ending);

// Warns of headers that contradict themselves. Takes the names of the classes from Slicer's segments unless the
// set has some, and fails if a name has different labels in two cases.
void vg_look_at_headers(vg_dataset *dataset);

// Whether the scans' numbers, as in NAME_0000, are more likely those of channels than of cases. `labels` may be
// NULL, and `channels` 0.
bool vg_has_channel_files(json_t *scans, const json_t *labels, int64_t channels);

// The number at the end of such a stem, which is VG_CHANNEL_SUFFIX characters long; else -1.
enum { VG_CHANNEL_SUFFIX = 5 };
int64_t vg_channel_in(const char *stem);

// A whole text file without its byte order mark; NULL if it does not exist, or on failure.
char *vg_read_text(const vg_file *file);

// Each case's fold by its name; NULL if the file does not exist. The caller releases the object.
json_t *vg_read_folds(vg_context *ctx, const char *path);

// Takes the classes, the kinds of channel and the file ending from a dataset.json. Returns its list of cases,
// which the caller releases; NULL if it has none, or does not exist.
json_t *vg_read_description(vg_dataset *dataset, const char *path);

#endif
