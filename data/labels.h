// The "labels" of a dataset.json, for training data and for nnU-Net's models alike.
#ifndef VG_DATA_LABELS_H
#define VG_DATA_LABELS_H

#include <jansson.h>

#include "voxgrad/metrics.h"

// The caller releases both JSON values, even after a failure.
typedef struct vg_labels {
    int64_t values[VG_MAX_CLASSES],
        count;       // in rising order, with 0 unless there is none; without the ignore label
    json_t *names;   // by the label's number as text. One that only occurs among others in a region has none
    json_t *regions; // NULL, or an array of objects with a "name", a "label" and "members"
    int64_t ignore_label; // 0 for none
} vg_labels;

// `path` opens the messages.
vg_labels vg_read_labels(vg_context *ctx, const char *path, json_t *description);

// One more than the highest label; 0 if there is none.
static inline int64_t vg_label_range(const vg_labels *labels) {
    return labels->count ? labels->values[labels->count - 1] + 1 : 0;
}

// -1 unless the text is all digits.
double vg_number_in(const char *text);

#endif
