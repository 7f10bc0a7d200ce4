// The flags that say how to feed a model from an ONNX file, which holds no preprocessing.
#ifndef CLI_MODEL_FLAGS_H
#define CLI_MODEL_FLAGS_H

#include "arguments.h"

// NULL and zeros say nothing.
typedef struct model_flags {
    const char *axes, *orientation, *intensities;
    double spacing[3];
    int64_t patch[3];
} model_flags;

typedef struct model_flag_table {
    flag rows[6];
} model_flag_table;

// A table for read_arguments that fills `given`.
model_flag_table model_flag_rows(model_flags *given, bool with_patch);

// Exits with status 2 if one is malformed.
void check_model_flags(const model_flags *given);

// The name of a flag that is given, other than the patch; NULL if there is none.
const char *preprocessing_flag(const model_flags *given);

// Puts what the checked flags say into the plan. A range or a window goes to each of its channels.
void apply_model_flags(const model_flags *given, vg_plan *plan);

#endif
