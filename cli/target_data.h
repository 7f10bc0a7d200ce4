// Scans with a table of targets: opening them, and saying what the table was taken for.
#ifndef CLI_TARGET_DATA_H
#define CLI_TARGET_DATA_H

#include <jansson.h>

#include "target_flags.h"

vg_dataset *open_with_targets(vg_context *ctx, const char *path, vg_dataset_options reading,
                              const target_flags *given);

const char *task_name(vg_task task);

// The columns, the classes or the range of the values, and the subjects. For a set without targets, the first
// prints nothing and the second gives null.
void print_targets(const vg_dataset *dataset, FILE *stream);
json_t *targets_json(const vg_dataset *dataset);

#endif
