// What choosing a plan, loading one and importing a network share.
#ifndef VG_SEGMENT_PLAN_H
#define VG_SEGMENT_PLAN_H

#include "io/file.h"
#include "voxgrad/plan.h"

// Fails unless the plan is complete, and its fields are in range and fit each other.
bool vg_check_plan(vg_context *ctx, const char *caller, const vg_plan *plan);

// Fails unless an imported model takes one scan and ends in logits, which it is made to do if it has a final
// softmax. The model may be NULL after an error.
bool vg_check_segmenter(const vg_file *file, vg_module *model);

// The same, and then fills in what the plan says about the network, and the patch if that is zero.
bool vg_describe_import(const vg_file *file, vg_module *model, vg_plan *plan);

#endif
