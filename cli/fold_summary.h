// The scores of a cross-validation's folds, with their mean and deviation.
#ifndef CLI_FOLD_SUMMARY_H
#define CLI_FOLD_SUMMARY_H

#include <jansson.h>

#include "program.h"

// Writes summary.csv, prints the same unless `as_json`, and gives the JSON. `results` has the object of each
// fold's training, with its "fold" added.
json_t *summarise_folds(vg_context *ctx, const char *folder, json_t *results, bool as_json);

#endif
