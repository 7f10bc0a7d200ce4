// `evaluate`: scores masks against labels.
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "checking.h"
#include "commands.h"
#include "evaluate_targets.h"
#include "folds.h"
#include "large_labels.h"
#include "paths.h"
#include "results.h"
#include "score_csv.h"

// Each case's index by its name.
static json_t *index_by_name(const vg_dataset *pairs) {
    json_t *indices = json_object();
    for (int64_t i = 0; i < vg_dataset_count(pairs); i++)
        json_object_set_new_nocheck(indices, vg_dataset_name(pairs, i), json_integer(i));
    return indices;
}

// A folder of labels that lies in a training folder is scored by that one's dataset.json if it has an ignore
// label, which would otherwise count as a class. NULL, with no error, if not.
static vg_dataset *open_with_ignore_label(vg_context *ctx, const char *labels, vg_dataset_options options) {
    const file_path folder = resolved(labels);
    if (!vg_ok(ctx) || !is_named(folder.text, "*/labelsT[rs]")) return NULL;
    options.labels = folder.text;
    vg_dataset *pairs = vg_dataset_open(ctx, parent_of(folder.text).text, &options);
    vg_clear_error(ctx);
    if (vg_dataset_ignore_index(pairs) >= 0) return pairs;
    vg_dataset_destroy(pairs);
    return NULL;
}

// As a dataset whose images are the masks, which pairs the files and compares their grids.
static vg_dataset *open_pairs(vg_context *ctx, const char *masks, const char *labels,
                              vg_dataset_options options) {
    const char *paths[] = {masks, labels};
    for (int i = 0; i < 2; i++) {
        if (!exists(paths[i])) vg_fail(ctx, VG_ERROR_IO, "cannot open %s: %s", paths[i], strerror(errno));
        if (is_named(paths[i], "*.npz"))
            vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                    "%s: evaluate reads NRRD, MetaImage and NIfTI files only; train scores the held-out fold "
                    "of an npz file",
                    paths[i]);
    }
    if (is_folder(masks) != is_folder(labels))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s and %s must be two files or two folders", masks, labels);
    const file_path absolute = resolved(masks);
    options.channels = 1;
    options.images = is_folder(masks) ? absolute.text : NULL;
    options.labels = !is_folder(masks)                             ? labels
                     : is_folder(path_in(labels, "labelsTr").text) ? "labelsTr"
                                                                   : ".";
    vg_dataset *ignoring = is_folder(masks) ? open_with_ignore_label(ctx, labels, options) : NULL;
    return ignoring ? ignoring : vg_dataset_open(ctx, is_folder(masks) ? labels : masks, &options);
}

// A case without a mask is an error, since leaving it out could flatter the mean.
static vg_dataset *only_fold(vg_context *ctx, const vg_dataset *pairs, const char *masks, const char *labels,
                             int64_t fold) {
    vg_dataset *wanted = cases_of_fold(
        ctx, vg_dataset_open(ctx, labels, &(vg_dataset_options){.unlabelled = true}), labels, fold);
    int64_t count = vg_dataset_count(wanted), *indices = allocate(ctx, count, sizeof *indices);
    json_t *masked = index_by_name(pairs);
    for (int64_t i = 0; indices && i < count; i++) {
        const char *name = vg_dataset_name(wanted, i);
        const json_t *found = json_object_get(masked, name);
        if (!found) vg_fail(ctx, VG_ERROR_IO, "%s has no mask for case %s of fold %" PRId64, masks, name, fold);
        indices[i] = json_integer_value(found);
    }
    json_decref(masked);
    vg_dataset *part = vg_dataset_select(pairs, indices, count);
    free(indices);
    return part;
}

static int is_scan(const struct dirent *file) {
    return file->d_name[0] != '.' && vg_image_extension(file->d_name);
}

// The names of the cases that have labels but no mask.
static json_t *cases_without_masks(vg_context *ctx, const vg_dataset *pairs) {
    json_t *missing = json_array();
    if (!vg_ok(ctx)) return missing;
    file_path folder = parent_of(vg_dataset_label_file(pairs, 0));
    struct dirent **files = NULL;
    int count = scandir(folder.text, &files, is_scan, alphasort);
    if (count < 0) vg_fail(ctx, VG_ERROR_IO, "cannot list %s: %s", folder.text, strerror(errno));
    json_t *masked = index_by_name(pairs);
    for (int i = 0; i < count; i++) {
        char *name = files[i]->d_name;
        name[strlen(name) - strlen(vg_image_extension(name))] = '\0';
        if (!json_object_get(masked, name)) json_array_append_new(missing, name_json(name));
        json_object_set_new_nocheck(masked, name, json_null()); // it may be there in a second format
        free(files[i]);
    }
    json_decref(masked);
    free(files);
    return missing;
}

static void warn_of_missing(const json_t *missing) {
    enum { MOST_NAMED = 10 };
    size_t count = json_array_size(missing);
    if (count == 0) return;
    fprintf(stderr, "voxgrad: warning: %zu labelled case(s) have no mask and are not in the means:", count);
    for (size_t i = 0; i < count && i < MOST_NAMED; i++)
        fprintf(stderr, "%s %s", i ? "," : "", printable(json_string_value(json_array_get(missing, i))).text);
    if (count > MOST_NAMED) fprintf(stderr, " and %zu more, which --json lists", count - MOST_NAMED);
    fprintf(stderr, "\n");
}

// All but the set's warning of labels with no scan, which here are the missing masks.
static void warn_about_pairs(const vg_dataset *pairs) {
    for (const char *line = vg_dataset_warning(pairs); *line; line += *line == '\n') {
        const int length = (int)strcspn(line, "\n");
        const char *of_missing = strstr(line, "labels have no scan");
        if (!of_missing || of_missing > line + length)
            fprintf(stderr, "voxgrad: warning: %.*s\n", length, line);
        line += length;
    }
}

// One more than the largest class that is scored, and at least 2.
static int64_t classes_in(const vg_class_score *scores) {
    int64_t classes = VG_MAX_CLASSES;
    while (classes > 2 && !scores[classes - 1].cases) classes--;
    return classes;
}

static void score_case(vg_context *ctx, const vg_dataset *pairs, int64_t index, double tolerance,
                       vg_class_score *scores) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_scan pair = vg_dataset_read_mask(ctx, pairs, index);
    vg_score_options options = {.surface_tolerance = tolerance};
    vg_voxel_size(&pair.geometry, options.spacing);
    bool was_read = vg_ok(ctx);
    if (!vg_score_mask(pair.image, pair.labels, VG_MAX_CLASSES, scores, &options) && was_read)
        fprintf(stderr, "voxgrad: cannot score %s\n", printable(vg_dataset_image_file(pairs, index, 0)).text);
    vg_scope_end(scope);
}

// Fills `means`, and gives each case's scores.
static json_t *score_cases(vg_context *ctx, const vg_dataset *pairs, double tolerance, vg_class_score *means) {
    vg_class_score scores[VG_MAX_CLASSES] = {0};
    memset(means, 0, sizeof scores);
    json_t *cases = json_array();
    for (int64_t i = 0; i < vg_dataset_count(pairs) && vg_ok(ctx); i++) {
        score_case(ctx, pairs, i, tolerance, scores);
        vg_accumulate_scores(means, scores, VG_MAX_CLASSES);
        json_t *entry = scores_json(pairs, scores, classes_in(scores));
        json_object_set_new(entry, "name", name_json(vg_dataset_name(pairs, i)));
        json_array_append_new(cases, entry);
    }
    return cases;
}

static bool is_table(const char *path) {
    return is_named(path, "*.[ct]sv") || is_named(path, "*.txt") || is_named(path, "*.xlsx");
}

int evaluate_command(int argc, char **argv) {
    int64_t fold = NO_FOLD;
    double tolerance = DEFAULT_TOLERANCE_MM;
    const char *csv = NULL;
    bool overwrite = false;
    const flag flags[] = {
        {"fold", "K", "score just this fold's cases, each of which needs a mask", .fold = &fold},
        {"tolerance", "MM", "how far apart surfaces may be for the surface Dice (1)", .positive = &tolerance},
        {"csv", "FILE", "also write a row for each case and class", .text = &csv},
        {"overwrite", "", "replace that file if it exists", .on = &overwrite},
        {0}};
    vg_dataset_options reading = {0};
    const reading_flag_table for_reading = reading_flag_rows(&reading, true);
    target_flags targets = {0};
    const target_flag_table for_targets = target_flag_rows(&targets);
    arguments line = read_arguments(
        argc, argv,
        &(syntax){
            "MASKS LABELS",
            2,
            2,
            "Prints each class's Dice, IoU, 95% Hausdorff distance and surface Dice (NSD), as means over the "
            "masks in\n"
            "the folder MASKS.\n"
            "LABELS is a training folder, or a folder of files with the same names. Both may also be single "
            "files.\n"
            "--json adds each case's scores.\n"
            "If LABELS is a CSV file of targets, MASKS is the table that predict wrote, or its folder. The "
            "scores are\n"
            "then the AUC, accuracy and balanced accuracy, or the MAE, RMSE and R2.",
            "  voxgrad evaluate masks Task04_Hippocampus --fold 0\n  voxgrad evaluate masks labelsTs "
            "--tolerance 2 --csv scores.csv\n  voxgrad evaluate predictions.csv diagnoses.csv\n",
            {flags, for_reading.rows, for_targets.rows + 1}});
    if (!is_folder(line.operands[1]) && (is_table(line.operands[0]) || is_table(line.operands[1])))
        targets.file = line.operands[1];
    check_target_flags(&targets);
    if (targets.file && fold != NO_FOLD)
        refuse("--fold", "masks; for a table, give it to predict", targets.file);
    if (targets.file && csv) refuse("--csv", "masks; for a table, use --json", targets.file);
    if (targets.file) return evaluate_targets(predictions_at(line.operands[0]).text, &targets, line.json);
    vg_context *ctx = vg_context_create(NULL);
    const char *masks = line.operands[0];
    file_path labels =
        fold == NO_FOLD ? as_path(line.operands[1]) : training_folder(line.operands[1], "labelsTr");
    vg_dataset *pairs = open_pairs(ctx, masks, labels.text, reading);
    warn_about_pairs(pairs);
    if (fold != NO_FOLD) pairs = only_fold(ctx, pairs, masks, labels.text, fold);
    if (csv) check_csv_path(ctx, csv, overwrite, pairs, labels.text);
    json_t *missing = fold == NO_FOLD && is_folder(masks) ? cases_without_masks(ctx, pairs) : json_array();

    vg_class_score means[VG_MAX_CLASSES];
    const bool began = vg_ok(ctx);
    json_t *cases = score_cases(ctx, pairs, tolerance, means);
    int64_t values[VG_MAX_CLASSES];
    if (began && (reading.classes = recover_large_labels(ctx, pairs, values))) {
        reading.label_values = values;
        pairs = open_pairs(ctx, masks, labels.text, reading);
        if (fold != NO_FOLD) pairs = only_fold(ctx, pairs, masks, labels.text, fold);
        json_decref(cases);
        cases = score_cases(ctx, pairs, tolerance, means);
    }
    int64_t classes = classes_in(means);
    if (csv) write_score_csv(ctx, csv, pairs, cases, classes, tolerance);
    if (vg_ok(ctx) && !line.json) print_scores_at(tolerance, pairs, means, classes);
    fflush(stdout); // so that the warning is not lost above a long table
    if (vg_ok(ctx)) warn_of_missing(missing);
    json_t *result = scores_json(pairs, means, classes);
    json_object_set_new(result, "tolerance", number_json(tolerance));
    json_object_set_new(result, "missing", missing);
    json_object_set_new(result, "cases", cases);
    emit_json(ctx, line.json, result);
    return finish(ctx);
}
