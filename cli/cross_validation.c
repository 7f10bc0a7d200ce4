#include "cross_validation.h"

#include <dirent.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "csv.h"
#include "results.h"
#include "run_folder.h"
#include "target_data.h"
#include "target_scores.h"

// ---- The folder ----

file_path fold_folder(const char *folder, int64_t fold) {
    char name[32];
    snprintf(name, sizeof name, "fold_%" PRId64, fold);
    return path_in(folder, name);
}

// -1 unless the text starts with a number as fold_folder writes it, which `end` then follows.
static int64_t read_fold(const char *text, const char **end) {
    const size_t digits = strspn(text, "0123456789");
    *end = text + digits;
    return digits == 0 || digits > 7 || (digits > 1 && *text == '0') ? -1 : strtoll(text, NULL, 10);
}

static int64_t fold_named(const char *name) {
    const char *end = "";
    const int64_t fold = strncmp(name, "fold_", 5) == 0 ? read_fold(name + 5, &end) : -1;
    return *end ? -1 : fold;
}

json_t *folds_in(const char *folder) {
    json_t *folds = json_array();
    struct dirent **names = NULL;
    const int count = scandir(folder, &names, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        const int64_t fold = fold_named(names[i]->d_name);
        if (fold >= 0 && is_folder(fold_folder(folder, fold).text))
            json_array_append_new(folds, json_integer(fold));
        free(names[i]);
    }
    free(names);
    return folds;
}

bool is_cross_validation(const char *path) {
    if (!is_folder(path) || holds_weights(path)) return false;
    json_t *folds = folds_in(path), *fold;
    bool has_run = false;
    size_t i;
    json_array_foreach(folds, i, fold) has_run |=
        holds_weights(fold_folder(path, json_integer_value(fold)).text);
    json_decref(folds);
    return has_run;
}

static json_t *read_folds(vg_context *ctx, const char *folder, const char *chosen) {
    json_t *folds = json_array();
    for (const char *at = chosen; vg_ok(ctx); at++) {
        const int64_t fold = read_fold(at + strspn(at, " "), &at);
        if (fold < 0 || (*at && *at != ','))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "--folds needs numbers with commas between them, but is \"%s\"",
                    chosen);
        else if (!is_folder(fold_folder(folder, fold).text))
            vg_fail(ctx, VG_ERROR_IO, "%s has no fold_%" PRId64, folder, fold);
        json_array_append_new(folds, json_integer(fold));
        if (!*at) break;
    }
    return folds;
}

int64_t find_fold(vg_context *ctx, const char *folder, const char *chosen, int64_t index, file_path *run) {
    json_t *folds = chosen ? read_folds(ctx, folder, chosen) : folds_in(folder);
    const int64_t count = (int64_t)json_array_size(folds);
    *run = fold_folder(folder, json_integer_value(json_array_get(folds, (size_t)index)));
    json_decref(folds);
    return vg_ok(ctx) ? count : 0;
}

// Left there, the runs that --overwrite has yet to replace would be resumed, or averaged with the new ones.
void clear_other_folds(vg_context *ctx, const char *run) {
    const file_path folder = parent_of(run);
    json_t *folds = folds_in(folder.text), *fold;
    size_t i;
    json_array_foreach(folds, i, fold) {
        const file_path other = fold_folder(folder.text, json_integer_value(fold));
        if (is_same_file(other.text, run)) continue;
        clear_run_folder(ctx, other.text);
        rmdir(other.text); // which fails, as it should, if the user keeps other files there
    }
    json_decref(folds);
    unlink(path_in(folder.text, "summary.csv").text);
}

// The first key of `one` whose value `other` lacks; NULL if there is none.
static const char *differing_key(json_t *one, const json_t *other, bool steps_may_differ) {
    const char *key;
    json_t *value;
    json_object_foreach(one, key, value) {
        const bool may_differ =
            strncmp(key, "target_", strlen("target_")) == 0 || (steps_may_differ && strcmp(key, "steps") == 0);
        if (!may_differ && !json_equal(value, json_object_get(other, key))) return key;
    }
    return NULL;
}

// A single run resumes without its flags, but a fold that has not begun has nothing to take them from.
void check_like_other_folds(vg_context *ctx, const char *run, const char *plan, bool steps_may_differ) {
    const file_path folder = parent_of(run);
    json_t *folds = folds_in(folder.text), *own = json_loads(plan, 0, NULL), *fold;
    size_t i;
    json_array_foreach(folds, i, fold) {
        const file_path other = fold_folder(folder.text, json_integer_value(fold));
        char text[VG_MAX_PLAN_BYTES];
        if (!holds_weights(other.text) ||
            !vg_read_metadata(ctx, path_in(other.text, saved_file_in(other.text)).text, VG_PLAN_KEY, text,
                              sizeof text))
            continue;
        json_t *theirs = json_loads(text, 0, NULL);
        const char *key = differing_key(own, theirs, steps_may_differ);
        if (!key) key = differing_key(theirs, own, steps_may_differ);
        if (key)
            vg_fail(
                ctx, VG_ERROR_ARGUMENT,
                "%s would differ from %s in \"%s\"; repeat the options that the cross-validation began with",
                run, other.text, key);
        json_decref(theirs);
        break;
    }
    json_decref(own);
    json_decref(folds);
}

// ---- The summary ----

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
    const json_t *score = task     ? json_object_get(scores, score_names(task)[column].key)
                          : column ? json_object_get(class_in(result, column), "dice")
                                   : json_object_get(scores, "mean_dice");
    return json_is_number(score) ? json_number_value(score) : NAN;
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

static void write_cell(FILE *csv, double value) {
    fputc(',', csv);
    if (!isnan(value)) fprintf(csv, "%.10g", value);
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
            write_cell(csv, result ? score_in(result, column) : is_mean ? all.mean : all.deviation);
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
            write_cell(csv, result ? score_in(result, column) : is_mean ? all.mean : all.deviation);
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
