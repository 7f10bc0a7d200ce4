// A run's log.csv, with a row for each step, and the curves that are drawn from it.
#ifndef CLI_RUN_LOG_H
#define CLI_RUN_LOG_H

#include "program.h"

typedef struct log_row {
    int64_t step; // from 1
    double loss, learning_rate, seconds;
    double dice; // on held-out patches; NaN at most steps
} log_row;

typedef struct run_log {
    vg_context *ctx;
    const char *folder;
    FILE *file; // NULL after a failure to open it
} run_log;

// True if the folder has a log.csv that no run wrote.
bool has_foreign_log(const char *folder);

// Drops the rows after step `done`, which a killed run wrote after its last checkpoint.
run_log open_log(vg_context *ctx, const char *folder, int64_t done);

void append_row(const run_log *log, log_row row);

// Puts the rows on the disk.
void sync_log(const run_log *log);

// Both go through the rows from the first. The second gives false after the last whole one.
void rewind_log(const run_log *log);
bool next_row(const run_log *log, log_row *row);

// Writes curves.svg for a run of `steps` steps.
void draw_curves(const run_log *log, int64_t steps);

#endif
