// What a plan says about its outputs: the names and labels of the classes, the sigmoid and the regions.
#ifndef VG_SEGMENT_PLAN_CLASSES_H
#define VG_SEGMENT_PLAN_CLASSES_H

#include "io/json/fields.h"
#include "voxgrad/plan.h"

// Fails unless they fit the number of classes, and take little enough room for VG_MAX_PLAN_BYTES to hold.
bool vg_check_plan_classes(vg_context *ctx, const char *caller, const vg_plan *plan);

// Adds the keys for those that a checked plan has, as vg_json_with does.
json_t *vg_json_with_classes(json_t *root, const vg_plan *plan);

// Reads them into a plan that has its number of classes.
bool vg_classes_from_json(const vg_file *file, const json_t *root, vg_plan *plan);

// The same from the `names` and `regions` of data/labels.h, either of which may be NULL. Each label is a class.
bool vg_classes_from_labels(const vg_file *file, const json_t *names, const json_t *regions, vg_plan *plan);

#endif
