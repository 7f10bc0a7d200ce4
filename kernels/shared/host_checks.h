// Checks that every back end makes on the host before it runs a call.
#ifndef VG_KERNELS_SHARED_HOST_CHECKS_H
#define VG_KERNELS_SHARED_HOST_CHECKS_H

#include "core/backend/backend.h"

// The `fit` of a row that multiplies 8-bit inputs.
static inline vg_fit vg_fit_if_rounded(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    return call->params.matmul.rounds_a ? VG_FIT_GOOD : VG_FIT_NONE;
}

// What the second input of a loss, a gather or a scatter may hold: `lowest` to below `count`, and `ignored`.
typedef struct vg_label_rule {
    vg_shape shape; // for the message: of the logits, or of the indices
    int64_t lowest, count, ignored;
    bool are_indices;
} vg_label_rule;

vg_label_rule vg_label_rule_of(const vg_call *call);

// Records that the label with this row-major index breaks the rule. Returns false.
bool vg_fail_for_label(vg_context *ctx, const char *op, const vg_label_rule *rule, int64_t index,
                       int64_t label);

// For a call whose labels or indices the host holds: fails unless all keep the rule. On a device, those that
// have passed are not scanned again until they change.
bool vg_check_labels(vg_context *ctx, const vg_call *call);

// One element of u8, i32 or i64 values.
static inline int64_t vg_integer_at(const void *values, vg_dtype dtype, int64_t index) {
    if (dtype == VG_U8) return ((const uint8_t *)values)[index];
    return dtype == VG_I32 ? ((const int32_t *)values)[index] : ((const int64_t *)values)[index];
}

// How many output positions fit in the workspace when each unfolds to `position_bytes`, up to a size that stays
// in a CPU's cache. Fails and returns 0 if not even one does.
int64_t vg_unfolded_positions(vg_context *ctx, int64_t position_bytes);

#endif
