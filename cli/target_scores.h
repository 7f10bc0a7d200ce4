// The scores of a classifier or a regressor, as JSON and as text.
#ifndef CLI_TARGET_SCORES_H
#define CLI_TARGET_SCORES_H

#include <jansson.h>

#include "program.h"

// The keys and the titles of a task's three scores. The first is the one that a run logs.
enum { TARGET_SCORES = 3 };
typedef struct score_name {
    const char *key, *title;
} score_name;

const score_name *score_names(vg_task task);

// Gives the prediction for one of the set's cases, in the current scope.
typedef vg_tensor (*case_predictor)(const vg_dataset *dataset, int64_t index, const void *user);

// Collective: ranks divide the cases of a set with targets, and each gets the scores of all. NULL on failure.
json_t *score_target_cases(vg_context *ctx, const vg_dataset *dataset, case_predictor predict,
                           const void *user);

void print_target_scores(vg_task task, const json_t *scores);

// The class with the highest probability, the first of equal ones.
int64_t likeliest_class(const float *probabilities, int64_t classes);

#endif
