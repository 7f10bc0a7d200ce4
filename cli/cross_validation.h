// A cross-validation is a folder with a run for each fold, in fold_0, fold_1 and so on, and a summary of their
// scores. As a MODEL, it stands for the ensemble of those runs.
#ifndef CLI_CROSS_VALIDATION_H
#define CLI_CROSS_VALIDATION_H

#include <jansson.h>

#include "paths.h"

file_path fold_folder(const char *folder, int64_t fold);

// The numbers of the folds that have begun in the folder, in rising order. The caller releases the list.
json_t *folds_in(const char *folder);

bool is_cross_validation(const char *path);

// The run of the `index`th fold that `chosen` lists, or of all if that is NULL. Returns how many there are.
int64_t find_fold(vg_context *ctx, const char *folder, const char *chosen, int64_t index, file_path *run);

// Both take the folder of one fold's run.
// Removes the other folds' runs and the summary.
void clear_other_folds(vg_context *ctx, const char *run);
// Fails if another fold has begun with another plan than this one, which is JSON.
void check_like_other_folds(vg_context *ctx, const char *run, const char *plan, bool steps_may_differ);

#endif
