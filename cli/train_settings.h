// The arguments of `train` and `finetune`.
#ifndef CLI_TRAIN_SETTINGS_H
#define CLI_TRAIN_SETTINGS_H

#include "model_flags.h"
#include "target_flags.h"

typedef struct train_settings {
    const char *base; // the model to finetune; NULL for `train`
    const char *data, *out;
    int64_t fold, save_every;
    vg_dataset_options reading; // the classes, and the ways past faults
    target_flags targets;
    int64_t memory; // in bytes; 0 if it is not given
    double minutes; // 0 if they are not given
    bool dry_run, residual, cross_validate, resume, overwrite, json, keep_float;
    // What the flags say about the plan. Zeros, and a negative seed, say nothing.
    vg_plan plan;
    model_flags feeding; // of the model to finetune
    double window[2];
    const char *flips;
    bool no_augment;
    int precision; // or NO_PRECISION
} train_settings;

train_settings read_train_settings(int argc, char **argv, bool finetuning);

// Puts what the flags say into the plan.
void override_plan(const train_settings *given, vg_plan *plan);

#endif
