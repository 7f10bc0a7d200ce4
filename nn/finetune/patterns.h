// The patterns of finetune.h, which select parameters by their path.
#ifndef VG_NN_FINETUNE_PATTERNS_H
#define VG_NN_FINETUNE_PATTERNS_H

#include "nn/module.h"

bool vg_pattern_selects(const char *pattern, const char *path);

typedef enum vg_wanted {
    VG_ANY_PARAMETER,
    VG_PARAMETER_THAT_CAN_TRAIN,
    VG_DENSE_WEIGHT,
    VG_ANY_TENSOR
} vg_wanted;

// Flattens the module, and fails unless each alternative of `pattern` selects what is wanted.
bool vg_check_pattern(vg_module *module, const char *caller, const char *pattern, vg_wanted wanted);

#endif
