// Prediction and evaluation with one model that the caller keeps.
#include "voxgrad/predict.h"

#include "core/options.h"
#include "data/label_values.h"
#include "nn/module.h"
#include "segment/predict/engine.h"
#include "voxgrad/ranks.h"

static const char caller[] = "predict";

vg_tensor vg_predict(vg_module *model, vg_tensor image, const vg_nifti_geometry *geometry,
                     const vg_predict_options *options) {
    vg_context *ctx = model ? model->ctx : image.context;
    vg_model_group group = {.models = &model, .count = 1};
    if (options) group.options = *options;
    if (!model) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the model is NULL", caller);
    if (!model || !vg_complete_predict_options(ctx, &group.options)) return vg_failed_tensor(ctx);
    vg_scope scope = vg_scope_begin(ctx);
    vg_scan scan = {.image = vg_on_host(ctx, caller, "image", image, VG_F32)};
    if (geometry) scan.geometry = *geometry;
    vg_shape shape = vg_shape_of(scan.image);
    if (shape.rank != 4 || vg_shape_numel(&shape) == 0)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: image must be [C,D,H,W] and not empty, but is %s", caller,
                vg_show_shape(&shape).text);
    const vg_voxels voxels = vg_voxels_of(&scan);
    vg_prepared_scan prepared;
    vg_tensor mask = vg_failed_tensor(ctx);
    if (vg_check_voxels(scan.image, caller) &&
        vg_prepare_scan(ctx, &voxels, &group.options.preprocessing, &prepared))
        mask = vg_run_groups(ctx, &group, &prepared, 1,
                             (vg_prediction_state){.rule = vg_mask_rule_of(&group.options)})
                   .mask;
    return vg_scope_return(scope, mask);
}

bool vg_evaluate(vg_module *model, const vg_dataset *dataset, int64_t classes, vg_class_score *means,
                 const vg_predict_options *options) {
    vg_context *ctx = model ? model->ctx : dataset ? dataset->ctx : NULL;
    if (!dataset || !means)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "evaluate: %s is NULL", means ? "the dataset" : "means");
    vg_check_int(ctx, "evaluate", "classes", classes, 1, VG_MAX_CLASSES);
    vg_portion own = vg_own_portion(ctx, vg_dataset_count(dataset));
    vg_scope whole = vg_scope_begin(ctx);
    vg_class_score *scores =
        vg_ok(ctx) ? vg_scratch(ctx, "evaluate", own.count * classes, sizeof *scores) : NULL;
    for (int64_t i = 0; i < own.count && scores && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_scan scan = vg_dataset_read(ctx, dataset, own.first + i);
        vg_score_options scoring = {0};
        vg_voxel_size(&scan.geometry, scoring.spacing);
        vg_tensor mask = vg_predict(model, scan.image, &scan.geometry, options);
        vg_clear_ignored(dataset, scan.labels, mask);
        vg_score_mask(mask, scan.labels, classes, scores + i * classes, &scoring);
        vg_scope_end(scope);
    }
    vg_ranks_mean_scores(ctx, scores, own.count, classes, means);
    vg_scope_end(whole);
    return vg_ok(ctx);
}
