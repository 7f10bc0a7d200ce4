// The plan and the model that a new run starts with.
#ifndef CLI_TRAIN_START_H
#define CLI_TRAIN_START_H

#include "fit.h"
#include "train_settings.h"

// Gives the run the text by which a checkpoint knows the model to finetune again.
void identify_base(const train_settings *given, training_run *run);

// A new network, or that model with adapters and a head for the data's classes.
void start_anew(const train_settings *given, const vg_survey *survey, training_run *run);
void start_from_base(const train_settings *given, const opened_model *opened, const vg_survey *survey,
                     training_run *run);

#endif
