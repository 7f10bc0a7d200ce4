// What comes before the sweeps and after them.
#include "core/host_values.h"
#include "core/options.h"
#include "core/tensor/tensor.h"
#include "data/resample.h"
#include "segment/predict/sweep.h"
#include "voxgrad/autograd.h"

static const char caller[] = "predict";

static bool check_regions(vg_context *ctx, const vg_predict_options *options) {
    if (options->region_count && !(options->sigmoid && options->regions))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: a region_count needs regions and sigmoid", caller);
    vg_check_int(ctx, caller, "region_count", options->region_count, options->regions != NULL,
                 VG_MAX_CLASSES - 1);
    for (int64_t i = 0; i < options->region_count && vg_ok(ctx); i++) {
        vg_check_int(ctx, caller, "a region's label", options->regions[i].label, 0, VG_MAX_CLASSES - 1);
        VG_CHECK_RESERVED(ctx, caller, &options->regions[i]);
    }
    return vg_ok(ctx);
}

// The memory limit stays 0 if it is not given, since its default depends on what the network takes.
bool vg_complete_predict_options(vg_context *ctx, vg_predict_options *options) {
    options->overlap = vg_real_option(options->overlap, 0.5);
    return vg_check_patch(ctx, caller, options->patch) &&
           vg_check_preprocessing(ctx, caller, &options->preprocessing) &&
           vg_check_real(ctx, caller, "overlap", options->overlap, VG_FRACTION) &&
           check_regions(ctx, options) && VG_CHECK_RESERVED(ctx, caller, options);
}

vg_mask_rule vg_mask_rule_of(const vg_predict_options *options) {
    vg_mask_rule rule = {.sigmoid = options->sigmoid, .outputs = options->region_count};
    for (int choice = 1; choice < VG_MAX_CLASSES; choice++)
        rule.labels[choice] =
            (uint8_t)(choice <= options->region_count ? options->regions[choice - 1].label : choice);
    return rule;
}

bool vg_prepare_scan(vg_context *ctx, const vg_voxels *voxels, const vg_preprocessing *steps,
                     vg_prepared_scan *prepared) {
    const int64_t *size = prepared->grid.size;
    *prepared = (vg_prepared_scan){.channels = voxels->channels,
                                   .scan_size = {voxels->size[0], voxels->size[1], voxels->size[2]}};
    double own[3];
    vg_voxel_size(&voxels->geometry, own);
    if (own[0] > 0 && own[1] > 0 && own[2] > 0 && vg_has_other_unit(own, steps->spacing))
        return vg_fail(ctx, VG_ERROR_FORMAT,
                       "%s: the scan's voxels are %gx%gx%g mm, but the model's are %gx%gx%g mm; check the unit "
                       "and the voxel size in its header",
                       caller, own[0], own[1], own[2], steps->spacing[0], steps->spacing[1], steps->spacing[2]);
    if (!vg_make_model_grid(ctx, caller, voxels, steps, &prepared->grid)) return false;
    float *image = vg_host_data(
        vg_host_tensor(ctx, caller, VG_F32, VG_SHAPE(voxels->channels, size[0], size[1], size[2])));
    prepared->image = image;
    return vg_resample_image(ctx, caller, voxels, steps, &prepared->grid, image);
}

void vg_report_progress(vg_context *ctx, const vg_prediction_state *state, double share) {
    if (state->progress && vg_ok(ctx) && !state->progress(state->user, share))
        vg_fail(ctx, VG_ERROR_CANCELLED, "%s: cancelled by the progress function", caller);
}

// Groups have grids of their own, so they meet only as probabilities on the scan's.
typedef struct joining {
    const vg_prediction_state *state;
    const float *probabilities;
    int64_t plane_voxels, voxels;
} joining;

static void label_by_probabilities(const void *argument, int64_t plane, int thread) {
    (void)thread;
    const joining *job = argument;
    const vg_mask_rule *rule = &job->state->rule;
    for (int64_t i = plane * job->plane_voxels; i < (plane + 1) * job->plane_voxels; i++)
        job->state->mask[i] = rule->labels[vg_choose(rule, 0.5f, job->probabilities + i, job->voxels)];
}

vg_prediction vg_run_groups(vg_context *ctx, const vg_model_group *groups, const vg_prepared_scan *scans,
                            int64_t count, vg_prediction_state state) {
    const int64_t *size = scans->scan_size;
    const bool gives_probabilities = state.wants_probabilities;
    vg_tensor mask = vg_host_zeros(ctx, caller, VG_U8, vg_shape_from(3, size));
    state.mask = vg_host_data(mask);
    state.wants_probabilities |= count > 1;
    int64_t models = 0;
    for (int64_t i = 0; i < count; i++) models += groups[i].count;
    vg_scope scope = vg_no_grad_begin(ctx);
    for (int64_t i = 0; i < count && vg_ok(ctx); i++)
        vg_sweep_scan(ctx, &groups[i], &scans[i], (double)groups[i].count / (double)models, &state);
    vg_scope_end(scope);
    if (count > 1 && vg_ok(ctx))
        vg_parallel(ctx, size[0], label_by_probabilities,
                    &(joining){&state, vg_host_data(state.probabilities), size[1] * size[2], vg_volume(size)});
    vg_report_progress(ctx, &state, 1);

    vg_prediction result = {.mask = vg_ok(ctx) ? mask : vg_failed_tensor(ctx)};
    if (gives_probabilities && vg_ok(ctx)) {
        vg_tensor_set_owner(result.probabilities = state.probabilities, ctx->tensors.depth);
        return result;
    }
    if (gives_probabilities) result.probabilities = vg_failed_tensor(ctx);
    if (!vg_ok(ctx)) vg_release(mask);
    vg_release(state.probabilities);
    return result;
}
