#include "target_scores.h"

#include <math.h>
#include <stdlib.h>

#include "results.h"
#include "target_data.h"

const score_name *score_names(vg_task task) {
    static const score_name of_classes[] = {{"auc", "AUC"},
                                            {"accuracy", "accuracy"},
                                            {"balanced_accuracy", "balanced accuracy"}},
                            of_values[] = {{"mae", "MAE"}, {"rmse", "RMSE"}, {"r2", "R2"}};
    return task == VG_TASK_REGRESSION ? of_values : of_classes;
}

int64_t likeliest_class(const float *probabilities, int64_t classes) {
    int64_t best = 0;
    for (int64_t c = 1; c < classes; c++) best = probabilities[c] > probabilities[best] ? c : best;
    return best;
}

static json_t *classes_json(const vg_dataset *dataset, const float *predicted, int64_t classes) {
    int64_t cases[VG_MAX_CLASSES] = {0}, chosen[VG_MAX_CLASSES] = {0}, hits[VG_MAX_CLASSES] = {0};
    for (int64_t i = 0; classes && i < vg_dataset_count(dataset); i++) {
        const int64_t target = (int64_t)vg_dataset_target(dataset, i),
                      best = likeliest_class(predicted + i * classes, classes);
        cases[target]++;
        chosen[best]++;
        hits[target] += best == target;
    }
    json_t *list = json_array();
    for (int64_t c = 0; c < classes; c++)
        json_array_append_new(
            list, json_pack("{s:o, s:I, s:o, s:o}", "name", name_json(vg_dataset_class_name(dataset, c)),
                            "cases", (json_int_t)cases[c], "recall",
                            number_json(cases[c] ? (double)hits[c] / (double)cases[c] : NAN), "precision",
                            number_json(chosen[c] ? (double)hits[c] / (double)chosen[c] : NAN)));
    return list;
}

static json_t *target_scores_json(const vg_dataset *dataset, vg_target_scores scores, const float *predicted) {
    const vg_targets_info info = vg_dataset_targets_info(dataset);
    const double of_classes[] = {scores.auc, scores.accuracy, scores.balanced_accuracy},
                 of_values[] = {scores.mae, scores.rmse, scores.r2};
    json_t *result =
        json_pack("{s:s, s:I}", "task", task_name(info.task), "count", (json_int_t)vg_dataset_count(dataset));
    for (int i = 0; i < TARGET_SCORES; i++)
        json_object_set_new(result, score_names(info.task)[i].key,
                            number_json((info.classes ? of_classes : of_values)[i]));
    json_object_set_new(result, "classes", classes_json(dataset, predicted, info.classes));
    return result;
}

json_t *score_target_cases(vg_context *ctx, const vg_dataset *dataset, case_predictor predict,
                           const void *user) {
    const int64_t count = vg_dataset_count(dataset), classes = vg_dataset_targets_info(dataset).classes;
    const int64_t outputs = classes ? classes : 1;
    const vg_portion own = vg_own_portion(ctx, count);
    float *predicted = allocate(ctx, count * outputs, sizeof *predicted);
    double *targets = allocate(ctx, count, sizeof *targets);
    for (int64_t i = 0; targets && i < count; i++) targets[i] = vg_dataset_target(dataset, i);
    for (int64_t i = 0; predicted && i < own.count && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_read(predict(dataset, own.first + i, user), VG_F32, predicted + i * outputs, outputs);
        vg_scope_end(scope);
    }
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor all = vg_ranks_gather(vg_from_data(ctx, VG_F32, VG_SHAPE(own.count, outputs), predicted));
    const vg_target_scores scores = vg_score_targets(all, vg_from_data(ctx, VG_F64, VG_SHAPE(count), targets));
    json_t *result = predicted && vg_read(all, VG_F32, predicted, count * outputs)
                         ? target_scores_json(dataset, scores, predicted)
                         : NULL;
    vg_scope_end(scope);
    free(predicted);
    free(targets);
    return result;
}

void print_target_scores(vg_task task, const json_t *scores) {
    const json_t *classes = json_object_get(scores, "classes"), *one;
    size_t i;
    if (json_array_size(classes)) printf("cases  recall  precision  class\n");
    json_array_foreach(classes, i, one) {
        printf("%5.0f  %6.4f  %9.4f  %s\n", number_at(one, "cases"), number_at(one, "recall"),
               number_at(one, "precision"), printable(json_string_value(json_object_get(one, "name"))).text);
    }
    printf("%-18s%.0f\n", "cases", number_at(scores, "count"));
    for (const score_name *name = score_names(task); name < score_names(task) + TARGET_SCORES; name++)
        printf("%-18s%.6g\n", name->title, number_at(scores, name->key));
}
