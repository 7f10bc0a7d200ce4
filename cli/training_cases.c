#include "training_cases.h"

#include <inttypes.h>

#include "cross_validation.h"
#include "train_data.h"

static int64_t count_shared(const vg_dataset *first, const vg_dataset *second) {
    json_t *names = json_object();
    int64_t count = 0;
    for (int64_t i = 0; i < vg_dataset_count(first); i++)
        json_object_set_new_nocheck(names, vg_dataset_name(first, i), json_true());
    for (int64_t i = 0; i < vg_dataset_count(second); i++)
        count += json_object_get(names, vg_dataset_name(second, i)) != NULL;
    json_decref(names);
    return count;
}

// A fold that the set lacks shows that it is not the run's data after all.
static int64_t count_trained(vg_context *ctx, const vg_dataset *all, int64_t fold, const vg_dataset *chosen) {
    if (fold == NO_FOLD) return vg_dataset_count(chosen);
    vg_dataset *training = vg_dataset_training(all, fold);
    const int64_t count = count_shared(training, chosen);
    vg_dataset_destroy(training);
    vg_clear_error(ctx);
    return count;
}

bool warn_of_training_cases(vg_context *ctx, const char *model, const vg_dataset *all,
                            const vg_dataset *chosen) {
    const file_path run = parent_of(model);
    json_t *identity = identity_in(ctx, path_in(run.text, "checkpoint.safetensors").text);
    if (!identity) identity = identity_in(ctx, path_in(run.text, "checkpoint.gguf").text);
    const int64_t fold = json_integer_value(json_object_get(identity, "fold"));
    const bool is_its_data = identity && (vg_dataset_label_file(all, 0) || vg_dataset_targets_info(all).task) &&
                             json_integer_value(json_object_get(identity, "cases")) == vg_dataset_count(all);
    const bool has_other_folds =
        fold != NO_FOLD && json_is_true(json_object_get(identity, "splits")) != follows_splits(all);
    json_decref(identity);
    if (!is_its_data) return false;
    if (has_other_folds) {
        fprintf(stderr,
                "voxgrad: warning: %s was trained %s a splits_final.json, so it may have been trained on these "
                "cases\n",
                printable(run.text).text, follows_splits(all) ? "without" : "with");
        return true;
    }
    const int64_t trained = count_trained(ctx, all, fold, chosen);
    if (!trained) return false;
    fprintf(stderr,
            "voxgrad: warning: %s seems to have been trained on %" PRId64
            " of these cases, so scores on them flatter it",
            printable(run.text).text, trained);
    if (is_cross_validation(parent_of(run.text).text))
        fputs("; --fold K goes with the model of that fold alone, which is --folds K", stderr);
    else if (fold != NO_FOLD)
        fprintf(stderr, "; --fold %" PRId64 " takes those that it held out", fold);
    fputc('\n', stderr);
    return true;
}
