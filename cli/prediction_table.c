#include "prediction_table.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "csv.h"
#include "paths.h"
#include "results.h"
#include "target_scores.h"
#include "target_training.h"

void add_target_model(prediction_table *table, const opened_model *model, bool no_flips) {
    const vg_plan *first = &table->plans[0];
    if (table->model_count == MOST_TARGET_MODELS)
        vg_fail(table->ctx, VG_ERROR_UNSUPPORTED, "an ensemble has up to %d models", MOST_TARGET_MODELS);
    if (table->model_count &&
        (!has_same_targets(first, &model->plan) || first->channels != model->plan.channels))
        vg_fail(
            table->ctx, VG_ERROR_ARGUMENT,
            "%s has other channels, other classes or another task than the first model; see voxgrad inspect",
            model->path.text);
    if (!vg_ok(table->ctx)) return;
    vg_plan *plan = &table->plans[table->model_count];
    *plan = model->plan;
    if (no_flips) memset(plan->augmentation.flips, 0, sizeof plan->augmentation.flips);
    table->models[table->model_count++] = model->module;
}

// A plan that was made in C may have no names.
static file_path class_name(const vg_plan *plan, int64_t index) {
    if (plan->class_names && plan->class_names[index]) return printable(plan->class_names[index]);
    file_path number;
    snprintf(number.text, sizeof number.text, "%" PRId64, index);
    return number;
}

static void start_file(prediction_table *table, const char *path) {
    const vg_plan *plan = &table->plans[0];
    table->file = vg_ok(table->ctx) ? fopen(path, "we") : NULL;
    if (!table->file) {
        vg_fail(table->ctx, VG_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
        return;
    }
    fputs("case,prediction", table->file);
    for (int64_t c = 0; c < plan->classes; c++) {
        char heading[sizeof(file_path) + sizeof "probability_"];
        snprintf(heading, sizeof heading, "probability_%s", class_name(plan, c).text);
        fputc(',', table->file);
        write_csv_text(table->file, heading);
    }
    fputc('\n', table->file);
}

// Nine digits give the same f32 back, so `evaluate` finds the scores that `train` did.
bool append_prediction(prediction_table *table, const char *name, const float *outputs) {
    const vg_plan *plan = &table->plans[0];
    if (!table->file) start_file(table, table->path.text);
    if (!table->file) return false;
    json_t *probabilities = json_array(), *prediction = number_json(outputs[0]);
    write_csv_text(table->file, name);
    if (plan->classes) {
        const file_path likeliest = class_name(plan, likeliest_class(outputs, plan->classes));
        fputc(',', table->file);
        write_csv_text(table->file, likeliest.text);
        json_decref(prediction);
        prediction = name_json(likeliest.text);
    }
    for (int64_t k = 0; k < vg_plan_outputs(plan); k++) fprintf(table->file, ",%.9g", outputs[k]);
    for (int64_t c = 0; c < plan->classes; c++) json_array_append_new(probabilities, number_json(outputs[c]));
    if (fputc('\n', table->file) == EOF || fflush(table->file) != 0)
        vg_fail(table->ctx, VG_ERROR_IO, "cannot write %s: %s", table->path.text, strerror(errno));
    json_object_set_new_nocheck(table->rows, printable(name).text,
                                json_pack("{s:o, s:o, s:o}", "name", name_json(name), "prediction", prediction,
                                          "probabilities", probabilities));
    return vg_ok(table->ctx);
}

// A spreadsheet may have saved the table in another form, so the rows go to a new file that then replaces it.
static void keep_rows(prediction_table *table, const vg_dataset *kept) {
    vg_context *ctx = table->ctx;
    const vg_plan *plan = &table->plans[0];
    bool is_same = vg_dataset_targets_info(kept).classes == plan->classes;
    for (int64_t c = 0; is_same && c < plan->classes; c++)
        is_same = strcmp(vg_dataset_class_name(kept, c), class_name(plan, c).text) == 0;
    if (!is_same)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s has other classes than the model, so it cannot be resumed",
                table->path.text);
    char name[48];
    snprintf(name, sizeof name, ".voxgrad-%ld.tmp", (long)getpid());
    const file_path draft = path_in(parent_of(table->path.text).text, name);
    start_file(table, draft.text);
    for (int64_t i = 0; i < vg_dataset_count(kept) && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        float outputs[VG_MAX_CLASSES];
        if (vg_read(vg_dataset_read(ctx, kept, i).image, VG_F32, outputs, vg_plan_outputs(plan)))
            append_prediction(table, vg_dataset_name(kept, i), outputs);
        vg_scope_end(scope);
    }
    if (vg_ok(ctx) && rename(draft.text, table->path.text) != 0)
        vg_fail(ctx, VG_ERROR_IO, "cannot write %s: %s", table->path.text, strerror(errno));
    if (table->file && !vg_ok(ctx)) unlink(draft.text);
}

// An existing file must read as predictions even to be overwritten, so that --out cannot cost a user the
// targets.
void open_prediction_table(prediction_table *table, const char *out, bool resume, bool overwrite) {
    vg_context *ctx = table->ctx;
    table->rows = json_object();
    table->names = json_object();
    table->path = is_named(out, "*.csv") ? as_path(out) : path_in(out, "predictions.csv");
    if (vg_ok(ctx)) make_folder(ctx, parent_of(table->path.text).text);
    if (!vg_ok(ctx) || !exists(table->path.text)) return;
    if (!resume && !overwrite)
        vg_fail(ctx, VG_ERROR_IO, "%s exists; add --overwrite to replace it, or --resume to go on",
                table->path.text);
    vg_dataset *earlier = vg_dataset_of_predictions(ctx, table->path.text);
    if (earlier && resume) keep_rows(table, earlier);
    // Left there, its rows would pass for this model's if the job stops before its first.
    if (earlier && overwrite && unlink(table->path.text) != 0)
        vg_fail(ctx, VG_ERROR_IO, "cannot remove %s: %s", table->path.text, strerror(errno));
    vg_dataset_destroy(earlier);
}

void check_row_name(prediction_table *table, const char *name) {
    const file_path shown = printable(name);
    if (json_object_get(table->names, shown.text))
        vg_fail(table->ctx, VG_ERROR_ARGUMENT, "two scans are named %s", name);
    json_object_set_new_nocheck(table->names, shown.text, json_true());
}

bool has_row(const prediction_table *table, const char *name) {
    return json_object_get(table->rows, printable(name).text);
}

bool predict_scan(const prediction_table *table, const vg_scan *scan, float outputs[VG_MAX_CLASSES]) {
    vg_tensor sum = vg_predict_target(table->models[0], &table->plans[0], scan->image, &scan->geometry);
    for (int64_t i = 1; i < table->model_count; i++)
        sum = vg_add(sum, vg_predict_target(table->models[i], &table->plans[i], scan->image, &scan->geometry));
    return vg_read(vg_div_scalar(sum, (double)table->model_count), VG_F32, outputs,
                   vg_plan_outputs(&table->plans[0]));
}

json_t *close_prediction_table(prediction_table *table) {
    if (table->file) close_csv(table->ctx, table->path.text, table->file);
    json_t *list = json_array(), *row;
    const char *name;
    json_object_foreach(table->rows, name, row) json_array_append(list, row);
    json_decref(table->rows);
    json_decref(table->names);
    return list;
}
