// The loss of a segmentation model on a batch.
#ifndef CLI_MASK_LOSS_H
#define CLI_MASK_LOSS_H

#include "program.h"

// Runs the model, and gives the loss that suits the plan's outputs. Voxels of the class `ignored` do not count;
// it may be -1.
vg_tensor mask_loss(vg_module *model, const vg_plan *plan, vg_batch batch, int64_t ignored);

// Soft Dice plus cross-entropy.
vg_tensor segmentation_loss(vg_tensor logits, vg_tensor labels);

// Whether the patches are single slices.
bool trains_on_slices(const vg_plan *plan);

#endif
