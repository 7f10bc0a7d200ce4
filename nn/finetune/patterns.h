// The patterns of finetune.h, which select parameters by their path.
#ifndef VG_NN_FINETUNE_PATTERNS_H
#define VG_NN_FINETUNE_PATTERNS_H

#include "nn/module.h"

bool vg_pattern_selects(const char *pattern, const char *path);

// A flag for each tensor of a flattened module.
typedef struct vg_marks {
    vg_context *ctx;
    bool *at; // NULL on failure
    int64_t bytes;
} vg_marks;

// None is set.
vg_marks vg_marks_for(const vg_module *module, const char *caller);
void vg_marks_free(vg_marks *marks);

// A weight is a declared one or, for an alternative that selects none of those, a parameter that may be one.
typedef enum vg_wanted { VG_ANY_PARAMETER, VG_PARAMETER_THAT_CAN_TRAIN, VG_ANY_WEIGHT } vg_wanted;

// Flattens the module, and marks what the pattern selects. Fails unless each alternative selects what is
// wanted.
vg_marks vg_select(vg_module *module, const char *caller, const char *pattern, vg_wanted wanted);

// Fails unless each alternative selects a tensor of the flattened module, or one of the `count` names in a
// file. The pattern may be NULL.
bool vg_check_skip(const vg_module *module, const char *caller, const char *pattern, const char *const *stored,
                   int64_t count);

#endif
