// The patterns of finetune.h, which select parameters by their path.
#ifndef VG_NN_PATTERNS_H
#define VG_NN_PATTERNS_H

#include "nn/module.h"

bool vg_pattern_selects(const char *pattern, const char *path);

// Records that `pattern` is NULL or selects no `what` in the flattened module. Returns false.
bool vg_fail_pattern(const vg_module *module, const char *caller, const char *pattern, const char *what);

#endif
