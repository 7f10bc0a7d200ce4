#include "evaluate_targets.h"

#include "paths.h"
#include "results.h"
#include "target_data.h"
#include "target_scores.h"

file_path predictions_at(const char *path) {
    return is_folder(path) ? path_in(path, "predictions.csv") : as_path(path);
}

static vg_tensor stored_prediction(const vg_dataset *dataset, int64_t index, const void *user) {
    return vg_dataset_read(*(vg_context *const *)user, dataset, index).image;
}

int evaluate_targets(const char *predictions, const target_flags *given, bool as_json) {
    vg_context *ctx = vg_context_create(NULL);
    const vg_dataset *cases = warn_about(
        vg_dataset_with_targets(vg_dataset_of_predictions(ctx, predictions), given->file, &given->options));
    json_t *scores = score_target_cases(ctx, cases, stored_prediction, &ctx);
    const vg_targets_info info = vg_dataset_targets_info(cases);
    if (scores)
        fprintf(stderr, "task      %s of the column \"%s\"\n", task_name(info.task),
                printable(info.target_column).text);
    if (scores && !as_json) print_target_scores(info.task, scores);
    emit_json(ctx, as_json, scores);
    return finish(ctx);
}
