#include "mask_loss.h"

#include <math.h>
#include <stdlib.h>

#include "regions.h"

static vg_tensor class_loss(vg_tensor logits, vg_tensor labels, bool over_batch, int64_t ignored) {
    vg_tensor dice = vg_soft_dice_loss(
        logits, labels,
        &(vg_soft_dice_loss_options){.ignore_index = ignored < 0 ? 0 : ignored, .over_batch = over_batch});
    if (ignored < 0) return vg_add(dice, vg_cross_entropy(logits, labels, NULL));
    vg_tensor sum = vg_cross_entropy(
        logits, labels, &(vg_cross_entropy_options){.ignore_index = ignored, .reduction = VG_REDUCTION_SUM});
    return vg_add(dice, mean_over_labelled(sum, labels, ignored));
}

vg_tensor segmentation_loss(vg_tensor logits, vg_tensor labels) {
    return class_loss(logits, labels, false, -1);
}

bool trains_on_slices(const vg_plan *plan) {
    return plan->architecture && (plan->patch[0] == 1 || plan->patch[1] == 1 || plan->patch[2] == 1);
}

static vg_tensor head_loss(const vg_plan *plan, vg_tensor logits, vg_tensor labels, int64_t ignored) {
    // Most slices lack a class, and their own Dice would hardly count false positives of it.
    const bool over_batch = trains_on_slices(plan);
    return plan->sigmoid ? region_loss(plan, logits, labels, over_batch, ignored)
                         : class_loss(logits, labels, over_batch, ignored);
}

// The label in the middle of each voxel of a coarser head. Labels that a GPU had sliced would be checked there,
// and the backward pass would wait for the answer.
static vg_tensor coarser_labels(vg_tensor labels, vg_tensor logits) {
    vg_context *ctx = vg_context_of(labels);
    const vg_shape from = vg_shape_of(labels), to = vg_shape_of(logits);
    const int64_t *fine = from.dims + 1, *coarse = to.dims + 2, count = vg_numel(labels);
    uint8_t *values = allocate(ctx, count, 1), *next = values;
    if (values && vg_read(labels, VG_U8, values, count)) {
        const int64_t step[3] = {fine[0] / coarse[0], fine[1] / coarse[1], fine[2] / coarse[2]};
        // The samples follow each other like further planes, and writing never overtakes reading.
        for (int64_t z = step[0] / 2; z < from.dims[0] * fine[0]; z += step[0])
            for (int64_t y = step[1] / 2; y < fine[1]; y += step[1])
                for (int64_t x = step[2] / 2; x < fine[2]; x += step[2])
                    *next++ = values[(z * fine[1] + y) * fine[2] + x];
    }
    vg_tensor result =
        vg_from_data(ctx, VG_U8, VG_SHAPE(from.dims[0], coarse[0], coarse[1], coarse[2]), values);
    free(values);
    return result;
}

// As in nnU-Net, each coarser head counts half as much, the coarsest not at all, and the weights add up to 1.
vg_tensor mask_loss(vg_module *model, const vg_plan *plan, vg_batch batch, int64_t ignored) {
    const int heads = plan->deep_supervision ? (int)plan->architecture->stage_count - 2 : 1;
    if (heads <= 1) return head_loss(plan, vg_forward(model, batch.images), batch.labels, ignored);
    vg_tensor logits[VG_MAX_UNET_STAGES];
    vg_forward_many(model, (vg_tensors){&batch.images, 1}, logits, heads);
    vg_tensor sum = head_loss(plan, logits[0], batch.labels, ignored);
    for (int i = 1; i < heads; i++)
        sum = vg_add(sum,
                     vg_mul_scalar(head_loss(plan, logits[i], coarser_labels(batch.labels, logits[i]), ignored),
                                   ldexp(1, -i)));
    return vg_div_scalar(sum, 2 - ldexp(1, 1 - heads));
}
