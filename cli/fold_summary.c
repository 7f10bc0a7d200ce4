#include "fold_summary.h"

#include <math.h>
#include <string.h>

#include "csv.h"
#include "results.h"
#include "target_data.h"
#include "target_scores.h"

typedef struct spread {
    double mean, deviation; // of a sample, so NaN for one fold
} spread;

static vg_task task_of(const json_t *result) {
    const char *name = json_string_value(json_object_get(json_object_get(result, "plan"), "task"));
    if (!name) return VG_TASK_SEGMENTATION;
    return strcmp(name, task_name(VG_TASK_REGRESSION)) == 0 ? VG_TASK_REGRESSION : VG_TASK_CLASSIFICATION;
}

// A column is 0 for the mean Dice, and else the place of a class.
static const json_t *class_in(const json_t *result, size_t column) {
    return json_array_get(json_object_get(json_object_get(result, "held_out"), "classes"), column - 1);
}

// For one target per scan, a column is the place of a score among those of the task.
static double score_in(const json_t *result, size_t column) {
    const json_t *scores = json_object_get(result, "held_out");
    const vg_task task = task_of(result);
    if (task) return number_at(scores, score_names(task)[column].key);
    return column ? number_at(class_in(result, column), "dice") : number_at(scores, "mean_dice");
}

// A fold whose cases lack a class has no Dice for it.
static spread spread_of(const json_t *results, size_t column) {
    double count = 0, sum = 0, squares = 0;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const double score = score_in(json_array_get(results, i), column);
        if (!isnan(score)) count++, sum += score, squares += score * score;
    }
    return (spread){count > 0 ? sum / count : NAN,
                    count > 1 ? sqrt(fmax(0, squares - sum * sum / count) / (count - 1)) : NAN};
}

static long long fold_of(const json_t *result) {
    return json_integer_value(json_object_get(result, "fold"));
}

static void write_summary(vg_context *ctx, const char *path, const json_t *results, size_t columns) {
    FILE *csv = open_csv(ctx, path, "fold,class,name,dice");
    for (size_t row = 0; csv && row < json_array_size(results) + 2; row++)
        for (size_t column = 0; column < columns; column++) {
            const json_t *result = json_array_get(results, row),
                         *named = class_in(json_array_get(results, 0), column);
            const bool is_mean = row == json_array_size(results);
            if (result)
                fprintf(csv, "%lld,", fold_of(result));
            else
                fputs(is_mean ? "mean," : "deviation,", csv);
            if (column) fprintf(csv, "%lld", json_integer_value(json_object_get(named, "class")));
            fputs(column ? "," : "mean,", csv);
            write_csv_text(csv, json_string_value(json_object_get(named, "name")));
            const spread all = spread_of(results, column);
            append_csv_number(csv, result ? score_in(result, column) : is_mean ? all.mean : all.deviation);
            fputc('\n', csv);
        }
    if (csv) close_csv(ctx, path, csv);
}

static void print_summary(const json_t *results, size_t columns) {
    printf("\nclass");
    for (size_t i = 0; i < json_array_size(results); i++)
        printf("  fold %-2lld", fold_of(json_array_get(results, i)));
    printf("  mean     deviation\n");
    for (size_t place = 1; place <= columns; place++) {
        const size_t column = place % columns; // so that the mean comes last
        const json_t *named = class_in(json_array_get(results, 0), column);
        const char *name = json_string_value(json_object_get(named, "name"));
        if (column)
            printf("%5lld", json_integer_value(json_object_get(named, "class")));
        else
            printf(" mean");
        for (size_t i = 0; i < json_array_size(results); i++)
            printf("  %-7.4f", score_in(json_array_get(results, i), column));
        const spread all = spread_of(results, column);
        printf("  %-7.4f  %.4f%s%s\n", all.mean, all.deviation, name ? "     " : "", printable(name).text);
    }
}

static void write_target_summary(vg_context *ctx, const char *path, const json_t *results,
                                 const score_name *names) {
    char header[64];
    snprintf(header, sizeof header, "fold,%s,%s,%s", names[0].key, names[1].key, names[2].key);
    FILE *csv = open_csv(ctx, path, header);
    for (size_t row = 0; csv && row < json_array_size(results) + 2; row++) {
        const json_t *result = json_array_get(results, row);
        const bool is_mean = row == json_array_size(results);
        if (result)
            fprintf(csv, "%lld", fold_of(result));
        else
            fputs(is_mean ? "mean" : "deviation", csv);
        for (size_t column = 0; column < TARGET_SCORES; column++) {
            const spread all = spread_of(results, column);
            append_csv_number(csv, result ? score_in(result, column) : is_mean ? all.mean : all.deviation);
        }
        fputc('\n', csv);
    }
    if (csv) close_csv(ctx, path, csv);
}

static void print_target_summary(const json_t *results, const score_name *names) {
    printf("\n%-17s", "score");
    for (size_t i = 0; i < json_array_size(results); i++)
        printf("  fold %-2lld", fold_of(json_array_get(results, i)));
    printf("  mean     deviation\n");
    for (size_t column = 0; column < TARGET_SCORES; column++) {
        printf("%-17s", names[column].title);
        for (size_t i = 0; i < json_array_size(results); i++)
            printf("  %-7.5g", score_in(json_array_get(results, i), column));
        printf("  %-7.5g  %.5g\n", spread_of(results, column).mean, spread_of(results, column).deviation);
    }
}

static json_t *summarise_target_folds(vg_context *ctx, const char *folder, json_t *results, bool as_json) {
    const score_name *names = score_names(task_of(json_array_get(results, 0)));
    write_target_summary(ctx, path_in(folder, "summary.csv").text, results, names);
    if (!as_json && vg_ok(ctx)) print_target_summary(results, names);
    json_t *means = json_object(), *deviations = json_object();
    for (size_t column = 0; column < TARGET_SCORES; column++) {
        json_object_set_new(means, names[column].key, number_json(spread_of(results, column).mean));
        json_object_set_new(deviations, names[column].key, number_json(spread_of(results, column).deviation));
    }
    return json_pack("{s:o, s:O, s:o, s:o}", "model", name_json(folder), "folds", results, "mean", means,
                     "deviation", deviations);
}

json_t *summarise_folds(vg_context *ctx, const char *folder, json_t *results, bool as_json) {
    if (task_of(json_array_get(results, 0))) return summarise_target_folds(ctx, folder, results, as_json);
    size_t columns = 1;
    while (class_in(json_array_get(results, 0), columns)) columns++;
    write_summary(ctx, path_in(folder, "summary.csv").text, results, columns);
    if (!as_json && vg_ok(ctx)) print_summary(results, columns);
    const spread all = spread_of(results, 0);
    return json_pack("{s:o, s:O, s:o, s:o}", "model", name_json(folder), "folds", results, "mean_dice",
                     number_json(all.mean), "dice_deviation", number_json(all.deviation));
}
