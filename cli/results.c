#include "results.h"

#include <inttypes.h>
#include <math.h>

json_t *number_json(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

double number_at(const json_t *object, const char *key) {
    const json_t *number = json_object_get(object, key);
    return json_is_number(number) ? json_number_value(number) : NAN;
}

json_t *numbers_json(const double *values, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) json_array_append_new(array, number_json(values[i]));
    return array;
}

json_t *name_json(const char *name) {
    json_t *text = name ? json_string(name) : json_null();
    return text ? text : json_string(printable(name).text);
}

json_t *plan_json(vg_context *ctx, const vg_plan *plan) {
    char text[VG_MAX_PLAN_BYTES];
    return vg_plan_to_json(ctx, plan, text, sizeof text) ? json_loads(text, 0, NULL) : json_null();
}

model_size size_of(vg_module *model) {
    vg_tensors parameters = vg_parameters(model);
    model_size size = {0};
    for (int64_t i = 0; i < parameters.count; i++) {
        size.parameters += vg_numel(parameters.items[i]);
        size.bytes += vg_storage_bytes(parameters.items[i]);
    }
    return size;
}

int64_t label_of(const vg_dataset *dataset, int64_t class_index) {
    const int64_t label = vg_dataset_label_value(dataset, class_index);
    return label < 0 ? class_index : label;
}

json_t *scores_json(const vg_dataset *names, const vg_class_score *scores, int64_t classes) {
    json_t *list = json_array();
    for (int64_t c = 1; c < classes; c++)
        json_array_append_new(
            list,
            json_pack("{s:I, s:o, s:o, s:o, s:o, s:o, s:I, s:I}", "class", (json_int_t)label_of(names, c),
                      "name", name_json(vg_dataset_class_name(names, c)), "dice", number_json(scores[c].dice),
                      "iou", number_json(scores[c].iou), "hausdorff95", number_json(scores[c].hausdorff95),
                      "surface_dice", number_json(scores[c].surface_dice), "cases", (json_int_t)scores[c].cases,
                      "distance_cases", (json_int_t)scores[c].distance_cases));
    return json_pack("{s:o, s:o}", "mean_dice", number_json(vg_foreground_dice(scores, classes)), "classes",
                     list);
}

void print_scores(const vg_dataset *names, const vg_class_score *scores, int64_t classes) {
    print_scores_at(DEFAULT_TOLERANCE_MM, names, scores, classes);
}

void print_scores_at(double tolerance, const vg_dataset *names, const vg_class_score *scores, int64_t classes) {
    char heading[32];
    int width = snprintf(heading, sizeof heading, "NSD %g mm", tolerance);
    printf("class    Dice     IoU  HD95 mm  %s  cases\n", heading);
    for (int64_t c = 1; c < classes; c++) {
        const char *name = vg_dataset_class_name(names, c);
        if (!name && !scores[c].cases && classes > 2) continue; // a number that the labels skip
        printf("%5" PRId64 "  %6.4f  %6.4f  %7.2f  %*.4f  %5" PRId64 "%s%s", label_of(names, c), scores[c].dice,
               scores[c].iou, scores[c].hausdorff95, width, scores[c].surface_dice, scores[c].cases,
               name ? "  " : "", printable(name).text);
        if (scores[c].distance_cases < scores[c].cases)
            printf("  (no distance in %" PRId64 ", where one mask lacks the class)",
                   scores[c].cases - scores[c].distance_cases);
        printf("\n");
    }
    printf("mean Dice %.4f\n", vg_foreground_dice(scores, classes));
}

void print_json(const json_t *result) {
    json_dumpf(result, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10));
    printf("\n");
}

void emit_json(vg_context *ctx, bool wanted, json_t *result) {
    if (wanted && !result) vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for the result");
    if (wanted && vg_ok(ctx)) print_json(result);
    json_decref(result);
}
