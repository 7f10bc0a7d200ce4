// The flags that say more about a model than its path: how to feed one from an ONNX file, which holds no
// preprocessing, and what to take from a results folder of nnU-Net.
#ifndef CLI_MODEL_FLAGS_H
#define CLI_MODEL_FLAGS_H

#include "arguments.h"

// NULL and zeros say nothing.
typedef struct model_flags {
    const char *axes, *orientation, *intensities, *outputs;
    double spacing[3];
    int64_t patch[3];
    const char *folds, *checkpoint;
} model_flags;

typedef struct model_flag_table {
    flag rows[9];
} model_flag_table;

// A table for read_arguments that fills `given`.
model_flag_table model_flag_rows(model_flags *given, bool with_patch);

// A table of just --folds and --checkpoint.
model_flag_table fold_flag_rows(model_flags *given);

static inline vg_nnunet_options nnunet_options_of(const model_flags *given) {
    return (vg_nnunet_options){.folds = given->folds, .checkpoint = given->checkpoint};
}

// Exits with status 2 if one is malformed.
void check_model_flags(const model_flags *given);

// The name of a flag that is given, other than the patch; NULL if there is none.
const char *preprocessing_flag(const model_flags *given);

// Puts what the checked flags say into the plan. A range or a window goes to each of its channels.
void apply_model_flags(const model_flags *given, vg_plan *plan);

#endif
