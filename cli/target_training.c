#include "target_training.h"

#include <math.h>
#include <string.h>

#include "launch.h"
#include "target_data.h"
#include "target_scores.h"

vg_tensor target_loss(const vg_plan *plan, vg_tensor outputs, vg_tensor labels) {
    if (plan->task == VG_TASK_CLASSIFICATION) return vg_cross_entropy(outputs, labels, NULL);
    vg_tensor standardised = vg_div_scalar(vg_add_scalar(labels, -plan->target_mean), plan->target_deviation);
    return vg_mse_loss(outputs, vg_reshape(standardised, vg_shape_of(outputs)), NULL);
}

vg_tensor answers_with_targets(const training_run *run, vg_batch batch) {
    const vg_plan *plan = &run->plan;
    vg_module_set_training(run->model, false);
    vg_tensor outputs = vg_cast(vg_forward(run->model, batch.images), VG_F32);
    vg_module_set_training(run->model, true);
    const vg_tensor columns[] = {
        plan->classes ? vg_softmax(outputs, 1)
                      : vg_add_scalar(vg_mul_scalar(outputs, plan->target_deviation), plan->target_mean),
        vg_reshape(vg_cast(batch.labels, VG_F32), VG_SHAPE(-1, 1))};
    return vg_cat(run->ctx, columns, 2, 1);
}

// Weights that have diverged have no score. The loss of the next step tells of them, with advice.
double score_answers(const training_run *run, const vg_tensor *answers, int64_t count) {
    const int64_t outputs = vg_plan_outputs(&run->plan);
    vg_tensor all = vg_ranks_gather(count ? vg_cat(run->ctx, answers, count, 0)
                                          : vg_zeros(run->ctx, VG_F32, VG_SHAPE(0, outputs + 1)));
    if (!isfinite(vg_item(vg_sum(all)))) return NAN;
    const vg_target_scores scores =
        vg_score_targets(vg_slice(all, 1, 0, outputs, 1), vg_slice(all, 1, outputs, outputs + 1, 1));
    return run->plan.classes ? scores.auc : scores.mae;
}

static vg_tensor predict_held_out(const vg_dataset *dataset, int64_t index, const void *user) {
    const training_run *run = user;
    const vg_scan scan = vg_dataset_read(run->ctx, dataset, index);
    return vg_predict_target(run->model, &run->plan, scan.image, &scan.geometry);
}

json_t *score_held_out_targets(const training_run *run) {
    return score_target_cases(run->ctx, run->held_out, predict_held_out, run);
}

void check_same_kind(vg_context *ctx, const opened_model *base, bool has_targets) {
    if (base->plan.task && !has_targets)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s is a model for %s, so it needs --targets", base->path.text,
                task_name(base->plan.task));
    if (!base->plan.task && has_targets)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s is a model for segmentation, which cannot be finetuned on --targets", base->path.text);
}

void take_targets(training_run *run) {
    if (!vg_plan_take_targets(run->ctx, &run->plan, run->training) || !run->plan.classes) return;
    bool is_seen[VG_MAX_CLASSES] = {0};
    for (int64_t i = 0; i < vg_dataset_count(run->training); i++)
        is_seen[(int)vg_dataset_target(run->training, i)] = true;
    for (int64_t c = 0; c < run->plan.classes; c++)
        if (!is_seen[c])
            tell(run->ctx,
                 "voxgrad: warning: all cases of the class \"%s\" are held out, so it cannot be learnt\n",
                 printable(vg_dataset_class_name(run->training, c)).text);
}

bool has_same_targets(const vg_plan *first, const vg_plan *second) {
    bool is_same = first->task == second->task && first->classes == second->classes;
    for (int64_t c = 0; is_same && c < first->classes; c++) {
        const char *one = first->class_names ? first->class_names[c] : NULL,
                   *other = second->class_names ? second->class_names[c] : NULL;
        is_same = one && other ? strcmp(one, other) == 0 : one == other;
    }
    return is_same;
}

// vg_plan_refit goes by the number of outputs, so for as many other classes the model passes through one
// output.
void refit_target_head(vg_context *ctx, vg_module *model, const vg_plan *plan, const vg_plan *before) {
    if (has_same_targets(plan, before)) return;
    if (plan->classes == before->classes) {
        vg_plan between = *plan;
        between.task = VG_TASK_REGRESSION;
        between.classes = 0;
        between.target_deviation = 1;
        vg_plan_refit(model, &between);
    }
    if (vg_plan_refit(model, plan))
        tell(ctx, "the data has %s than the model, so the head starts anew\n",
             plan->task == before->task ? "other classes" : "another task");
}
