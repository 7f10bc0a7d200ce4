// What `predict` makes with classifiers or regressors: one table, with a row for each scan.
#ifndef CLI_PREDICTION_TABLE_H
#define CLI_PREDICTION_TABLE_H

#include "model_file.h"

enum { MOST_TARGET_MODELS = 64 };

// Zero it, and set `ctx`.
typedef struct prediction_table {
    vg_context *ctx;
    vg_module *models[MOST_TARGET_MODELS];
    vg_plan plans[MOST_TARGET_MODELS];
    int64_t model_count;
    file_path path;
    FILE *file;    // NULL until the first row
    json_t *rows;  // as JSON, by the names of their cases
    json_t *names; // of the cases that have been checked
} prediction_table;

// Fails unless the model has the channels, the task and the classes of those before it.
void add_target_model(prediction_table *table, const opened_model *model, bool no_flips);

// `out` is the table if it ends in ".csv", and else its folder. With `resume`, its rows stay.
void open_prediction_table(prediction_table *table, const char *out, bool resume, bool overwrite);

// Fails if another scan has the name.
void check_row_name(prediction_table *table, const char *name);

bool has_row(const prediction_table *table, const char *name);

// Fills `outputs` with the mean of the models' answers.
bool predict_scan(const prediction_table *table, const vg_scan *scan, float outputs[VG_MAX_CLASSES]);

// The row is on its way to the disk at once, so that a killed job can resume.
bool append_prediction(prediction_table *table, const char *name, const float *outputs);

// Gives the rows for --json.
json_t *close_prediction_table(prediction_table *table);

#endif
