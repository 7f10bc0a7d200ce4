// `evaluate` for a table of predictions and a table of targets.
#ifndef CLI_EVALUATE_TARGETS_H
#define CLI_EVALUATE_TARGETS_H

#include "target_flags.h"

// The table that a path names, itself or as the folder that `predict` wrote it to.
file_path predictions_at(const char *path);

// Gives the exit status.
int evaluate_targets(const char *predictions, const target_flags *given, bool as_json);

#endif
