// One class or one value for a whole scan. A scan that is smaller than the patch lies in its middle. A larger
// one is covered by several patches, as training drew them from all over it, so that no part goes unseen.
#include <inttypes.h>
#include <math.h>

#include "core/arithmetic.h"
#include "core/host_values.h"
#include "data/resample.h"
#include "nn/module.h"
#include "segment/plan.h"
#include "voxgrad/autograd.h"
#include "voxgrad/ops.h"
#include "voxgrad/targets.h"

static const char caller[] = "predict_target";

// [1, C, D, H, W] on the model's grid.
static vg_tensor preprocessed(vg_context *ctx, const vg_plan *plan, vg_tensor image,
                              const vg_nifti_geometry *geometry) {
    vg_scan scan = {.image = vg_on_host(ctx, caller, "image", image, VG_F32)};
    if (geometry) scan.geometry = *geometry;
    const vg_shape shape = vg_shape_of(scan.image);
    if (shape.rank != 4 || vg_shape_numel(&shape) == 0 || shape.dims[0] != plan->channels)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: the image must be [%" PRId64 ",D,H,W] and not empty, but is %s",
                caller, plan->channels, vg_show_shape(&shape).text);
    if (!vg_ok(ctx)) return vg_failed_tensor(ctx);
    vg_voxels voxels = vg_voxels_of(&scan);
    const double *wanted = plan->preprocessing.spacing;
    double own[3];
    vg_voxel_size(&scan.geometry, own);
    if (own[0] > 0 && own[1] > 0 && own[2] > 0 && vg_has_other_unit(own, wanted))
        vg_fail(
            ctx, VG_ERROR_FORMAT,
            "%s: the scan's voxels are %gx%gx%g mm, but the model's are %gx%gx%g mm; check the unit and the "
            "voxel size in its header",
            caller, own[0], own[1], own[2], wanted[0], wanted[1], wanted[2]);
    vg_model_grid grid;
    if (!vg_complete_voxels(ctx, caller, &voxels) ||
        !vg_make_model_grid(ctx, caller, &voxels, &plan->preprocessing, &grid))
        return vg_failed_tensor(ctx);
    vg_tensor result = vg_host_tensor(ctx, caller, VG_F32,
                                      VG_SHAPE(1, plan->channels, grid.size[0], grid.size[1], grid.size[2]));
    vg_resample_image(ctx, caller, &voxels, &plan->preprocessing, &grid, vg_host_data(result));
    return result;
}

// Patch `number` of those on a grid of `counts`.
static vg_tensor patch_at(vg_tensor scan, const int64_t patch[3], const int64_t counts[3], int64_t number) {
    const vg_shape shape = vg_shape_of(scan);
    int64_t pads[6];
    for (int axis = 2; axis >= 0; number /= counts[axis--]) {
        const int64_t slack = shape.dims[2 + axis] - patch[axis];
        const int64_t corner =
            counts[axis] > 1 ? slack * (number % counts[axis]) / (counts[axis] - 1) : slack / 2;
        pads[4 - 2 * axis] = -corner;
        pads[5 - 2 * axis] = corner - slack;
    }
    return vg_pad(scan, pads, 6, NULL);
}

// Adds the outputs for each mirror image of the patch to `sums`, and returns how many those are.
static int add_mirror_images(vg_module *model, const vg_plan *plan, vg_tensor patch, double *sums) {
    const bool *flips = plan->augmentation.flips;
    const int64_t outputs = vg_plan_outputs(plan);
    const int allowed = flips[0] | flips[1] << 1 | flips[2] << 2;
    int count = 0;
    for (int mirrored = 0; mirrored < 8; mirrored++) {
        if (mirrored & ~allowed) continue;
        vg_scope scope = vg_scope_begin(model->ctx);
        vg_tensor input = patch;
        for (int axis = 0; axis < 3; axis++)
            if (mirrored >> axis & 1) input = vg_flip(input, VG_AXES(2 + axis));
        vg_tensor result = vg_forward(model, input);
        const vg_shape shape = vg_shape_of(result);
        if (!vg_shape_equal(shape, VG_SHAPE(1, outputs)))
            vg_fail(model->ctx, VG_ERROR_SHAPE, "%s: the model gives %s, but its plan needs [1,%" PRId64 "]",
                    caller, vg_show_shape(&shape).text, outputs);
        double values[VG_MAX_CLASSES];
        if (vg_read(result, VG_F64, values, outputs))
            for (int64_t k = 0; k < outputs; k++) sums[k] += values[k];
        vg_scope_end(scope);
        count++;
    }
    return count;
}

static vg_tensor answer_of(vg_context *ctx, const vg_plan *plan, double *sums, double count) {
    const int64_t outputs = vg_plan_outputs(plan);
    for (int64_t k = 0; k < outputs; k++) {
        sums[k] /= count;
        if (!isfinite(sums[k])) vg_fail(ctx, VG_ERROR_NAN, "%s: the model's output is %g", caller, sums[k]);
    }
    if (plan->task == VG_TASK_REGRESSION) sums[0] = sums[0] * plan->target_deviation + plan->target_mean;
    vg_tensor mean = vg_cast(vg_from_data(ctx, VG_F64, VG_SHAPE(outputs), sums), VG_F32);
    return plan->task == VG_TASK_REGRESSION ? mean : vg_softmax(mean, 0);
}

vg_tensor vg_predict_target(vg_module *model, const vg_plan *plan, vg_tensor image,
                            const vg_nifti_geometry *geometry) {
    vg_context *ctx = model ? model->ctx : image.context;
    if (!model || !plan || !plan->task) {
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: needs a model, and its plan for classification or regression",
                caller);
        return vg_failed_tensor(ctx);
    }
    if (!vg_check_plan(ctx, caller, plan)) return vg_failed_tensor(ctx);
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_tensor scan = preprocessed(ctx, plan, image, geometry);
    int64_t counts[3];
    for (int axis = 0; axis < 3; axis++)
        counts[axis] = vg_ceil_div(vg_shape_of(scan).dims[2 + axis], plan->patch[axis]);
    double sums[VG_MAX_CLASSES] = {0}, count = 0;
    vg_evaluate_for_now(model, true);
    for (int64_t i = 0; i < vg_volume(counts) && vg_ok(ctx); i++) {
        vg_scope one = vg_scope_begin(ctx);
        count += add_mirror_images(model, plan, patch_at(scan, plan->patch, counts, i), sums);
        vg_scope_end(one);
    }
    vg_evaluate_for_now(model, false);
    return vg_scope_return(scope, answer_of(ctx, plan, sums, count));
}
