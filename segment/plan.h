// What choosing a plan, loading one and importing a network share.
#ifndef VG_SEGMENT_PLAN_H
#define VG_SEGMENT_PLAN_H

#include "data/normalize.h"
#include "nn/files/weights.h"
#include "voxgrad/plan.h"

// Fails unless the plan is complete, and its fields are in range and fit each other.
bool vg_check_plan(vg_context *ctx, const char *caller, const vg_plan *plan);

// Whether a checked plan is of a network that sees one slice at a time, as nnU-Net's "2d" configuration does.
bool vg_plan_is_2d(const vg_plan *plan);

// Fails if the file is too small for the weights of the plan's U-Net; see vg_check_room_for_weights.
bool vg_check_room_for_plan(const vg_file *file, vg_weight_file stored, const vg_plan *plan);

// vg_plan_model for a model whose weights are about to be loaded, and so are not drawn.
vg_module *vg_undrawn_plan_model(vg_context *ctx, const vg_plan *plan);

// Fails unless an imported model takes one scan and ends in logits, which it is made to do if it has a final
// softmax. The model may be NULL after an error.
bool vg_check_segmenter(const vg_file *file, vg_module *model);

// The same, and then fills in what the plan says about the network, and the patch if that is zero.
bool vg_describe_import(const vg_file *file, vg_module *model, vg_plan *plan);

#endif
