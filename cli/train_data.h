// The data of a run: how it is read, its check, and the identity by which a checkpoint knows it again.
#ifndef CLI_TRAIN_DATA_H
#define CLI_TRAIN_DATA_H

#include "checking.h"
#include "fit.h"
#include "train_settings.h"

// Opens the data as the run's checkpoint did, if it resumes from one. `base` is the plan of the model to
// finetune, or NULL.
vg_dataset *open_data(const train_settings *given, const training_run *run, const vg_plan *base);

// Checks the cases, and gives the run its two parts and its identity.
checked_data load_data(const train_settings *given, training_run *run, const vg_plan *base);

// What a checkpoint says of its data, which the caller releases. NULL, with no error, if it cannot be read.
json_t *identity_in(vg_context *ctx, const char *checkpoint);

#endif
