#include "training.h"

#include <inttypes.h>
#include <math.h>

task open_task(vg_context *ctx, const char *folder, int64_t fold, vg_plan *plan) {
    vg_dataset *all = folder ? warn_about(vg_dataset_open(ctx, folder, NULL)) : make_phantoms(ctx);
    vg_survey survey = vg_dataset_survey(all);
    // Runs this short gain nothing from augmentation.
    plan->augmentation = (vg_augmentation){.spatial_share = VG_ZERO, .intensity_share = VG_ZERO};
    vg_plan_complete(ctx, plan, &survey, &(vg_plan_options){.patch_voxels = 64 * 64 * 64});
    return (task){vg_dataset_training(all, fold), vg_dataset_held_out(all, fold)};
}

void train(vg_context *ctx, vg_module *model, const vg_dataset *scans, const vg_plan *plan) {
    vg_loader_options loading = vg_plan_loading(plan);
    vg_loader *loader = vg_loader_create(scans, &loading);
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), plan->learning_rate, 1e-2, NULL);
    vg_schedule_one_cycle(optimizer, plan->steps, NULL);
    double start = seconds_now(), recent_loss = 0;
    for (int64_t step = 0; step < plan->steps && vg_ok(ctx); step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_batch batch = vg_loader_batch(loader, step);
        vg_tensor logits = vg_forward(model, batch.images);
        vg_tensor loss =
            vg_add(vg_soft_dice_loss(logits, batch.labels, NULL), vg_cross_entropy(logits, batch.labels, NULL));
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        recent_loss += (vg_item(loss) - recent_loss) / fmin((double)step + 1, 20);
        vg_scope_end(scope);
        if (!isfinite(recent_loss))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "the loss is %g at step %" PRId64 "; try a lower --rate",
                    recent_loss, step + 1);
        else
            show_progress(step + 1, plan->steps, recent_loss, "Dice", NAN,
                          (seconds_now() - start) / (double)(step + 1));
    }
    vg_optimizer_destroy(optimizer);
    vg_loader_destroy(loader);
}

double mean_dice(vg_module *model, const vg_dataset *scans, const vg_plan *plan) {
    vg_predict_options options = vg_plan_prediction(plan);
    vg_class_score means[VG_MAX_CLASSES];
    return vg_evaluate(model, scans, plan->classes, means, &options) ? vg_foreground_dice(means, plan->classes)
                                                                     : NAN;
}
