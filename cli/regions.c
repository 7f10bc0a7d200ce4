#include "regions.h"

#include <stdlib.h>

// A region that lists no members is just its label.
static void mark_members(const vg_plan *plan, int64_t output, float is_member[VG_MAX_CLASSES]) {
    const vg_region region = plan->region_count ? plan->regions[output] : (vg_region){.label = output + 1};
    for (int64_t i = 0; i < region.member_count; i++) is_member[region.members[i]] = 1;
    if (region.member_count == 0) is_member[region.label] = 1;
}

// [N, regions, D, H, W]: 1 where a voxel's label belongs to the region, else 0.
static vg_tensor targets_of(const vg_plan *plan, vg_tensor labels) {
    vg_context *ctx = vg_context_of(labels);
    const vg_shape shape = vg_shape_of(labels);
    const int64_t count = vg_numel(labels), samples = shape.dims[0], regions = vg_plan_outputs(plan);
    uint8_t *values = allocate(ctx, count, 1);
    float *targets = allocate(ctx, count * regions, sizeof *targets);
    const bool is_read = values && targets && vg_read(labels, VG_U8, values, count);
    for (int64_t k = 0; is_read && k < regions; k++) {
        float is_member[VG_MAX_CLASSES] = {0};
        mark_members(plan, k, is_member);
        for (int64_t n = 0, voxels = count / samples; n < samples; n++)
            for (int64_t i = 0; i < voxels; i++)
                targets[(n * regions + k) * voxels + i] = is_member[values[n * voxels + i]];
    }
    vg_tensor result = vg_from_data(
        ctx, VG_F32, VG_SHAPE(samples, regions, shape.dims[1], shape.dims[2], shape.dims[3]), targets);
    free(targets);
    free(values);
    return result;
}

vg_tensor labelled_voxels(vg_tensor labels, int64_t ignored) {
    return vg_ne(labels, vg_full(vg_context_of(labels), VG_U8, VG_SCALAR, (double)ignored));
}

// They are counted on the host, where the labels come from, so that a GPU is not waited for.
vg_tensor mean_over_labelled(vg_tensor sum, vg_tensor labels, int64_t ignored) {
    int64_t count = vg_numel(labels), labelled = 0;
    uint8_t *values = allocate(vg_context_of(labels), count, 1);
    if (values && vg_read(labels, VG_U8, values, count))
        for (int64_t i = 0; i < count; i++) labelled += values[i] != ignored;
    free(values);
    return vg_div_scalar(sum, labelled ? (double)labelled : 1);
}

// [N, 1, D, H, W], as floats.
static vg_tensor mask_of(vg_tensor labels, int64_t ignored) {
    const vg_shape shape = vg_shape_of(labels);
    return vg_reshape(vg_cast(labelled_voxels(labels, ignored), VG_F32),
                      VG_SHAPE(shape.dims[0], 1, shape.dims[1], shape.dims[2], shape.dims[3]));
}

vg_tensor region_loss(const vg_plan *plan, vg_tensor logits, vg_tensor labels, bool over_batch,
                      int64_t ignored) {
    vg_tensor targets = targets_of(plan, labels), mask = ignored < 0 ? VG_NONE : mask_of(labels, ignored);
    vg_tensor dice = vg_sigmoid_dice_loss(
        logits, targets, &(vg_sigmoid_dice_loss_options){.mask = mask, .over_batch = over_batch});
    if (ignored < 0) return vg_add(dice, vg_binary_cross_entropy_with_logits(logits, targets, NULL));
    vg_tensor each = vg_binary_cross_entropy_with_logits(logits, targets,
                                                         &(vg_loss_options){.reduction = VG_REDUCTION_NONE});
    vg_tensor sum = vg_div_scalar(vg_sum(vg_mul(each, mask)), (double)vg_plan_outputs(plan));
    return vg_add(dice, mean_over_labelled(sum, labels, ignored));
}

void score_regions(const vg_plan *plan, vg_tensor logits, vg_tensor labels, int64_t ignored,
                   vg_class_score *scores) {
    if (ignored >= 0) logits = vg_mul(logits, mask_of(labels, ignored));
    vg_tensor targets = targets_of(plan, labels),
              found = vg_gt(logits, vg_zeros(vg_context_of(logits), VG_F32, VG_SCALAR));
    for (int64_t k = 0; k < vg_plan_outputs(plan); k++) {
        vg_class_score outside_and_inside[2] = {0};
        vg_score_mask(vg_slice(found, 1, k, k + 1, 1), vg_slice(targets, 1, k, k + 1, 1), 2, outside_and_inside,
                      &(vg_score_options){.no_distances = true});
        scores[k + 1] = outside_and_inside[1];
    }
}
