// A run's log.csv, with a row for each step, and the curves that are drawn from it.
#ifndef CLI_RUN_LOG_H
#define CLI_RUN_LOG_H

#include "program.h"

typedef struct log_row {
    int64_t step; // from 1
    double loss, learning_rate, seconds;
    // On held-out patches: the mean, and then that of each foreground class or region. NaN at most steps. With
    // one target per scan, `dice` is the AUC or the MAE.
    double dice, class_dice[VG_MAX_CLASSES];
} log_row;

typedef struct run_log {
    vg_context *ctx;
    const char *folder;
    FILE *file;       // NULL after a failure to open it
    int64_t classes;  // that have a column for their Dice
    double last_dice; // in the rows that it had when it was opened; NaN if none has one
    vg_task task;
} run_log;

// True if the folder has a log.csv that no run wrote.
bool has_foreign_log(const char *folder);

// Drops the rows after step `done`, which a killed run wrote after its last checkpoint. A log that has
// rows left keeps the columns that it has, and any other gets one for each of `classes`.
run_log open_log(vg_context *ctx, const char *folder, int64_t done, vg_task task, int64_t classes);

void append_row(const run_log *log, const log_row *row);

// Puts the rows on the disk.
void sync_log(const run_log *log);

// Both go through the rows from the first. The first gives the number of classes in the header, and the second
// false after the last whole row.
int64_t rewind_log(const run_log *log);
bool next_row(const run_log *log, log_row *row);

// Writes curves.svg for a run of `steps` steps. `names` has one for each of the log's classes, or NULL in its
// place.
void draw_curves(const run_log *log, int64_t steps, const char *const *names);

#endif
