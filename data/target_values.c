// Decides whether a column holds classes or values, and names the classes.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "data/targets.h"
#include "io/json/json.h"

// With more distinct numbers than this, a column holds values unless the caller says otherwise.
enum { MOST_GUESSED_CLASSES = 20, LONGEST_CLASS_NAME = 128 };

typedef struct target {
    const char *text;
    double value; // NaN in a column of text
    int64_t index;
    int line;
} target;

static int compare_targets(const target *a, const target *b) {
    return isnan(a->value) ? strcmp(a->text, b->text) : (a->value > b->value) - (a->value < b->value);
}

static int by_target(const void *first, const void *second) {
    const target *a = first, *b = second;
    const int order = compare_targets(a, b);
    return order ? order : a->line - b->line;
}

// The end of the run of equal targets that starts at `first`.
static int64_t end_of_run(const target *sorted, int64_t count, int64_t first) {
    int64_t end = first + 1;
    while (end < count && compare_targets(&sorted[first], &sorted[end]) == 0) end++;
    return end;
}

static vg_task guess_task(vg_dataset *dataset, const char *heading, const target *sorted, int64_t count) {
    if (isnan(sorted[0].value)) return VG_TASK_CLASSIFICATION;
    int64_t distinct = 0;
    bool are_small_and_whole = true;
    for (int64_t i = 0; i < count; i = end_of_run(sorted, count, i), distinct++)
        are_small_and_whole &=
            sorted[i].value == rint(sorted[i].value) && fabs(sorted[i].value) <= MOST_GUESSED_CLASSES;
    if (distinct > MOST_GUESSED_CLASSES || !(are_small_and_whole || 2 * distinct <= count))
        return VG_TASK_REGRESSION;
    if (distinct > 2)
        vg_dataset_warn(dataset,
                        "the column \"%s\" has %" PRId64 " distinct numbers from %g to %g, which are taken for "
                        "classes; choose with --task classification or --task regression",
                        heading, distinct, sorted[0].value, sorted[count - 1].value);
    return VG_TASK_CLASSIFICATION;
}

VG_PRINTF(3) static void format(char *text, size_t capacity, const char *form, ...) {
    va_list arguments;
    va_start(arguments, form);
    vg_format_message(text, capacity, form, arguments);
    va_end(arguments);
}

void vg_add_target_class(vg_dataset *dataset, const vg_case_table *table, int line, const char *name) {
    char key[24], shown[LONGEST_CLASS_NAME + 1];
    format(shown, sizeof shown, "%s", name);
    if (strcmp(shown, name) != 0)
        vg_fail(
            dataset->ctx, VG_ERROR_FORMAT,
            "%s, line %d: the class \"%s\" must be one line of up to %d bytes in UTF-8; save the file in that "
            "encoding",
            table->path, line, shown, LONGEST_CLASS_NAME);
    if (dataset->classes == VG_MAX_CLASSES)
        vg_fail(dataset->ctx, VG_ERROR_UNSUPPORTED,
                "%s has more classes than the limit of %d; see --target-column", table->path, VG_MAX_CLASSES);
    if (!vg_ok(dataset->ctx)) return;
    snprintf(key, sizeof key, "%" PRId64, dataset->classes++);
    vg_json_set(dataset->ctx, dataset->class_names, key, json_string_nocheck(name));
}

// -1 if the set has no class of that name.
static int64_t class_named(const vg_dataset *dataset, const char *name) {
    for (int64_t c = 0; c < dataset->classes; c++)
        if (strcmp(vg_dataset_class_name(dataset, c), name) == 0) return c;
    return -1;
}

// "Normal" beside "normal" is mostly a slip, but "Aa" and "aa" are two genotypes.
static void warn_of_slips(vg_dataset *dataset, const char *name, int line, int64_t cases) {
    char key[VG_LOOSE_NAME_BYTES], other[VG_LOOSE_NAME_BYTES];
    for (int64_t c = 0; c < dataset->classes; c++)
        if (strcmp(vg_loose_name(name, key), vg_loose_name(vg_dataset_class_name(dataset, c), other)) == 0)
            vg_dataset_warn(dataset, "\"%s\" and \"%s\" (line %d) are taken for two classes",
                            vg_dataset_class_name(dataset, c), name, line);
    if (cases == 1) vg_dataset_warn(dataset, "only the case on line %d has the class \"%s\"", line, name);
}

// A number is named in one way, so that "1" in one file is "1,0" in another.
static int64_t class_of(vg_dataset *dataset, const vg_case_table *table, const target *first, int64_t cases,
                        bool may_add) {
    char number[32];
    format(number, sizeof number, "%.15g", first->value);
    const char *name = isnan(first->value) ? first->text : number;
    int64_t known = class_named(dataset, name);
    if (known < 0 && !may_add) known = class_named(dataset, first->text);
    if (known >= 0) return known;
    if (!may_add)
        vg_fail(dataset->ctx, VG_ERROR_FORMAT,
                "%s, line %d: \"%s\" is none of the %" PRId64 " classes that were predicted, such as \"%s\"",
                table->path, first->line, first->text, dataset->classes, vg_dataset_class_name(dataset, 0));
    warn_of_slips(dataset, name, first->line, cases);
    vg_add_target_class(dataset, table, first->line, name);
    return dataset->classes - 1;
}

// Whatever a dataset.json declares is about masks.
static void forget_labels(vg_dataset *dataset) {
    json_decref(dataset->class_names);
    json_decref(dataset->regions);
    dataset->class_names = json_object();
    dataset->regions = NULL;
    dataset->classes = dataset->ignore_label = 0;
    dataset->maps_labels = false;
}

void vg_take_target_values(vg_dataset *dataset, const vg_case_table *table, const vg_table_row *const *rows,
                           const vg_targets_options *options) {
    vg_context *ctx = dataset->ctx;
    const int64_t count = vg_dataset_count(dataset);
    double *values = vg_scratch(ctx, table->path, count, sizeof *values);
    target *sorted = vg_scratch(ctx, table->path, count, sizeof *sorted);
    if (!values || !sorted) return;
    const bool is_new = !dataset->task;
    const vg_task task = is_new ? options->task : dataset->task;
    const bool are_numbers =
        vg_read_numbers(table, table->target, rows, count, options->decimal_mark, task, values);
    for (int64_t i = 0; i < count; i++)
        sorted[i] =
            (target){vg_cell_of_row(rows[i], table->target), are_numbers ? values[i] : NAN, i, rows[i]->line};
    qsort(sorted, (size_t)count, sizeof *sorted, by_target);
    if (is_new) forget_labels(dataset);
    dataset->task =
        task ? task : guess_task(dataset, vg_cell_of_row(&table->header, table->target), sorted, count);
    for (int64_t i = 0; i < count && vg_ok(ctx);) {
        const int64_t end = end_of_run(sorted, count, i);
        const double value = dataset->task == VG_TASK_REGRESSION
                                 ? sorted[i].value
                                 : (double)class_of(dataset, table, &sorted[i], end - i, is_new);
        for (; i < end; i++) vg_json_set(ctx, vg_case_at(dataset, sorted[i].index), "target", json_real(value));
    }
}
