// The "labels" of a dataset.json, for training data and for nnU-Net's models alike.
#ifndef VG_DATA_LABELS_H
#define VG_DATA_LABELS_H

#include <jansson.h>

#include "voxgrad/context.h"

// The caller releases both JSON values, even after a failure.
typedef struct vg_labels {
    int64_t classes; // the highest label, and one; the ignore label does not count
    json_t *names;   // by the label's number as text. One that only occurs among others in a region has none
    json_t *regions; // NULL, or an array of objects with a "name", a "label" and "members"
    bool has_ignore;
} vg_labels;

// `path` opens the messages.
vg_labels vg_read_labels(vg_context *ctx, const char *path, json_t *description);

// -1 unless the text is all digits.
double vg_number_in(const char *text);

#endif
