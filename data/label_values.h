// From the labels in a set's files to its classes, which count up from 0. With the labels 0, 17 and 1002, a
// voxel of 1002 is class 2, so a network needs three outputs and not 1,003.
#ifndef VG_DATA_LABEL_VALUES_H
#define VG_DATA_LABEL_VALUES_H

#include "data/dataset.h"

enum { VG_LARGEST_LABEL = 65535 };

// Fails unless the `count` values start with 0 and rise, up to the largest label.
bool vg_check_label_values(vg_context *ctx, const char *caller, const int64_t *values, int64_t count);

// Makes checked values the set's classes.
void vg_take_label_values(vg_dataset *dataset, const int64_t *values, int64_t count);

// The class of a label; -1 if the set has none for it.
int64_t vg_class_of_label(const vg_dataset *dataset, int64_t label);

// As vg_classes_on_host, by the set's labels. A set that takes them as they are has `classes` of them.
vg_tensor vg_classes_of_labels(vg_context *ctx, const vg_dataset *dataset, const char *source, vg_tensor labels,
                               int64_t classes);

// Makes the voxels that the labels ignore background, in them and in the mask, so that no score counts them.
// Both are u8 on the host, and the mask may be VG_NONE.
void vg_clear_ignored(const vg_dataset *dataset, vg_tensor labels, vg_tensor mask);

#endif
