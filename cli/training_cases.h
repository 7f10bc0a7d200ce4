// Scores on the cases that a model was trained on flatter it, and nothing in a mask shows that afterwards.
#ifndef CLI_TRAINING_CASES_H
#define CLI_TRAINING_CASES_H

#include "program.h"

// Goes by the checkpoint beside the model's file, and takes `all` for that run's data if it is labelled and has
// as many cases. Warns, and returns true, if some of the `chosen` ones may have been trained on.
bool warn_of_training_cases(vg_context *ctx, const char *model, const vg_dataset *all,
                            const vg_dataset *chosen);

#endif
