// Masks that `predict --overwrite` has set out to replace, but has not reached. Without a record of them,
// `--resume` would take them for that run's own. The record is a hidden file in the output folder.
#ifndef CLI_STALE_MASKS_H
#define CLI_STALE_MASKS_H

#include <jansson.h>

#include "paths.h"

// The record of the folder; an empty one if it has none. The caller frees it with json_decref.
json_t *read_stale_masks(vg_context *ctx, const char *folder);

// Adds the mask as it is now, if it exists. Once it is replaced or edited, it is no longer stale.
void mark_stale(json_t *record, const char *mask);
bool is_stale(const json_t *record, const char *mask);

// Forgets a mask that is about to be replaced, so that the record ends empty.
void unmark_stale(json_t *record, const char *mask);

// Stores the record, or removes the folder's if it is empty.
void write_stale_masks(vg_context *ctx, const json_t *record, const char *folder);

#endif
