// What is particular to the plan of a model that gives one class or one value for each scan.
#ifndef VG_SEGMENT_PLAN_TARGETS_H
#define VG_SEGMENT_PLAN_TARGETS_H

#include "io/json/fields.h"
#include "voxgrad/targets.h"

// Fails unless the task of any plan fits its network and its outputs.
bool vg_check_plan_task(vg_context *ctx, const char *caller, const vg_plan *plan);

// Chooses the open sizes and rates, and so leaves none of them to the rules for segmentation.
void vg_choose_for_targets(vg_context *ctx, vg_plan *plan, const vg_survey *survey,
                           const vg_plan_options *options);

// Makes the augmentation that was chosen for segmentation suit the task.
void vg_suit_augmentation_to_task(vg_augmentation *changes, const vg_plan *plan);

vg_module *vg_plan_resnet(vg_context *ctx, const vg_plan *plan);

// Both do nothing for a plan for segmentation. The first adds keys as vg_json_with does.
json_t *vg_json_with_task(json_t *root, const vg_plan *plan);
bool vg_task_from_json(const vg_file *file, const json_t *root, vg_plan *plan);

#endif
