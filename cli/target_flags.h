// The flags that name a CSV file of targets, and say how to read it.
#ifndef CLI_TARGET_FLAGS_H
#define CLI_TARGET_FLAGS_H

#include "arguments.h"

typedef struct target_flags {
    const char *file; // NULL for segmentation
    const char *task, *decimal;
    vg_targets_options options;
} target_flags;

typedef struct target_flag_table {
    flag rows[9];
} target_flag_table;

// A table for read_arguments that fills `given`. Its first row is --targets.
target_flag_table target_flag_rows(target_flags *given);

// Completes the options. Refuses an unknown value, and any of the flags without a file.
void check_target_flags(target_flags *given);

#endif
