// Reads the table that `voxgrad predict` writes: the columns "case" and "prediction", and for a classifier one
// called "probability_NAME" for each class.
#include <math.h>
#include <string.h>

#include "core/words.h"
#include "data/targets.h"
#include "io/json/json.h"

static const char caller[] = "dataset_of_predictions", prefix[] = "probability_";

static vg_scan read_prediction(vg_context *ctx, const vg_dataset *dataset, const json_t *entry) {
    const json_t *outputs = json_object_get(entry, "outputs");
    vg_tensor image = vg_host_tensor(ctx, caller, VG_F32, VG_SHAPE(dataset->channels, 1, 1, 1));
    float *values = vg_host_data(image);
    for (size_t i = 0; values && i < json_array_size(outputs); i++)
        values[i] = (float)json_number_value(json_array_get(outputs, i));
    return (vg_scan){.image = image};
}

static void add_cases(vg_dataset *dataset, const vg_case_table *table, const vg_table_row **rows) {
    vg_context *ctx = dataset->ctx;
    json_t *seen = json_object();
    for (int64_t i = 0; i < table->row_count && vg_ok(ctx); i++) {
        rows[i] = &table->rows[i];
        const char *name = vg_case_of_row(table, rows[i]);
        if (!*name || json_object_get(seen, name))
            vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: the case \"%s\" is empty or listed twice", table->path,
                    rows[i]->line, name);
        vg_json_set(ctx, seen, name, json_true());
        vg_json_set(ctx, vg_dataset_add(dataset, name), "outputs", json_array());
    }
    json_decref(seen);
}

static void add_output(vg_dataset *dataset, const vg_case_table *table, const vg_table_row *const *rows,
                       int column, double *values) {
    vg_context *ctx = dataset->ctx;
    vg_read_numbers(table, column, rows, table->row_count, 0, VG_TASK_REGRESSION, values);
    for (int64_t i = 0; i < table->row_count && vg_ok(ctx); i++) {
        if (column != table->target && (values[i] < 0 || values[i] > 1))
            vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: %g is no probability", table->path, rows[i]->line,
                    values[i]);
        if (json_array_append_new(json_object_get(vg_case_at(dataset, i), "outputs"), json_real(values[i])) !=
            0)
            vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for %s", caller, table->path);
    }
    dataset->channels++;
}

static void read_table(vg_dataset *dataset, const vg_case_table *table) {
    vg_context *ctx = dataset->ctx;
    const vg_table_row **rows = vg_scratch(ctx, caller, table->row_count, sizeof(vg_table_row *));
    double *values = vg_scratch(ctx, caller, table->row_count, sizeof *values);
    if (!rows || !values) return;
    add_cases(dataset, table, rows);
    for (int column = 0; column < table->header.count && vg_ok(ctx); column++) {
        const char *heading = table->header.cells[column];
        if (!vg_starts_with_word(heading, prefix)) continue;
        vg_add_target_class(dataset, table, table->header.line, heading + strlen(prefix));
        add_output(dataset, table, rows, column, values);
    }
    if (dataset->classes == 1)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s has the probabilities of just one class, but needs all", table->path);
    if (dataset->classes == 0 && vg_ok(ctx)) add_output(dataset, table, rows, table->target, values);
    dataset->task = dataset->classes ? VG_TASK_CLASSIFICATION : VG_TASK_REGRESSION;
}

vg_dataset *vg_dataset_of_predictions(vg_context *ctx, const char *path) {
    static const vg_targets_options columns = {"case", "prediction", .subject_column = "", .fold_column = ""};
    vg_dataset *dataset =
        vg_dataset_copy(&(vg_dataset){.ctx = ctx, .unlabelled = true, .read = read_prediction});
    if (!dataset) return NULL;
    dataset->class_names = json_object();
    vg_scope scope = vg_scope_begin(ctx);
    vg_case_table table;
    if (vg_read_case_table(&(vg_file){ctx, caller, path}, &columns, &table)) {
        read_table(dataset, &table);
    } else if (table.lacks_columns) {
        vg_clear_error(ctx);
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s is no table of predictions, which has the columns \"case\" and \"prediction\"", path);
    }
    vg_scope_end(scope);
    if (vg_ok(ctx)) return dataset;
    vg_dataset_destroy(dataset);
    return NULL;
}
