#include "checking.h"

#include <inttypes.h>
#include <stdlib.h>

#include "launch.h"
#include "paths.h"
#include "results.h"

static void tell_fault(void *user, int64_t index, const char *message) {
    (void)index;
    if (*(const bool *)user) fprintf(stderr, "voxgrad: %s\n", message);
}

checked_data check_cases(vg_context *ctx, const vg_dataset *dataset) {
    checked_data found = {0};
    bool prints = leads(ctx);
    found.survey = vg_dataset_survey_with(
        dataset, &(vg_survey_options){.on_fault = tell_fault, .user = &prints, .class_sizes = found.sizes});
    return found;
}

void print_class_sizes(const vg_dataset *dataset, const checked_data *found, FILE *stream) {
    if (vg_dataset_targets_info(dataset).task) return;
    for (int64_t c = 1; c < found->survey.classes; c++) {
        const vg_class_size *size = &found->sizes[c];
        const char *name = vg_dataset_class_name(dataset, c);
        if (!name && !size->cases) continue;
        fprintf(stream, "label %-3" PRId64 " %s%s", label_of(dataset, c), printable(name).text,
                name ? ": " : "");
        if (size->cases)
            fprintf(stream, "in %" PRId64 " case(s), with %.3g mL on average\n", size->cases,
                    size->millilitres);
        else
            fprintf(stream, "in no case\n");
    }
    if (vg_dataset_ignore_index(dataset) >= 0)
        fprintf(stream, "label %-3" PRId64 " is ignored in training and in scores\n",
                label_of(dataset, vg_dataset_ignore_index(dataset)));
}

json_t *class_sizes_json(const vg_dataset *dataset, const checked_data *found) {
    json_t *list = json_array();
    for (int64_t c = 1; c < found->survey.classes && !vg_dataset_targets_info(dataset).task; c++)
        json_array_append_new(list, json_pack("{s:I, s:o, s:I, s:o}", "class", (json_int_t)label_of(dataset, c),
                                              "name", name_json(vg_dataset_class_name(dataset, c)), "cases",
                                              (json_int_t)found->sizes[c].cases, "millilitres",
                                              number_json(found->sizes[c].millilitres)));
    return list;
}

static int by_number(const void *first, const void *second) {
    const int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

bool follows_splits(const vg_dataset *dataset) {
    return vg_dataset_folds_file(dataset) && is_named(vg_dataset_folds_file(dataset), "*.json");
}

// Splits may hold a case out again, and vg_dataset_fold tells only of the first that does. So each is tried.
static json_t *list_splits(vg_context *ctx, const vg_dataset *dataset) {
    int64_t highest = 0;
    for (int64_t i = 0; i < vg_dataset_count(dataset); i++)
        if (vg_dataset_fold(dataset, i) > highest) highest = vg_dataset_fold(dataset, i);
    json_t *list = json_array();
    for (int64_t fold = 0; fold <= highest + 1 && vg_ok(ctx); fold++) {
        vg_dataset *held_out = vg_dataset_held_out(dataset, fold);
        if (held_out) json_array_append_new(list, json_integer(fold));
        if (held_out && fold > highest) highest = fold;
        vg_dataset_destroy(held_out);
        if (vg_error(ctx) == VG_ERROR_ARGUMENT) vg_clear_error(ctx);
    }
    return list;
}

json_t *list_folds(vg_context *ctx, const vg_dataset *dataset) {
    if (follows_splits(dataset)) return list_splits(ctx, dataset);
    const int64_t count = vg_dataset_count(dataset);
    int64_t *folds = calloc((size_t)count + 1, sizeof *folds);
    json_t *list = json_array();
    for (int64_t i = 0; folds && i < count; i++) folds[i] = vg_dataset_fold(dataset, i);
    if (folds) qsort(folds, (size_t)count, sizeof *folds, by_number);
    for (int64_t i = 0; folds && i < count; i++)
        if (folds[i] >= 0 && (i == 0 || folds[i] != folds[i - 1]))
            json_array_append_new(list, json_integer(folds[i]));
    free(folds);
    return list;
}

void warn_of_lost_classes(vg_context *ctx, const vg_dataset *training, const checked_data *found,
                          const vg_preprocessing *steps) {
    bool lost[VG_MAX_CLASSES] = {0};
    for (int c = 1; c < VG_MAX_CLASSES; c++) lost[c] = found->sizes[c].cases > 0;
    if (!vg_dataset_lost_classes(training, steps, lost)) return;
    for (int64_t c = 1; c < VG_MAX_CLASSES; c++)
        if (lost[c])
            tell(ctx,
                 "voxgrad: warning: class %" PRId64
                 " has no voxel left to train on: it is thinner than the model's voxels, and needs a finer "
                 "--spacing, or else all of its cases are held out\n",
                 label_of(training, c));
}
