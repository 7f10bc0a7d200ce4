// Checks that every back end makes on the host before it runs a call.
#ifndef VG_KERNELS_SHARED_HOST_CHECKS_H
#define VG_KERNELS_SHARED_HOST_CHECKS_H

#include "core/backend/backend.h"

// The `fit` of a row that multiplies 8-bit inputs.
static inline vg_fit vg_fit_if_rounded(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    return call->params.matmul.rounds_a ? VG_FIT_GOOD : VG_FIT_NONE;
}

// Records that the label with this row-major index is no class of the logits. Returns false.
bool vg_fail_for_label(vg_context *ctx, const char *op, const vg_shape *logits, int64_t index, int64_t label);

// For a loss whose labels the host holds: fails unless every label is one of the logits' classes, or is
// ignored. On a device, labels that have passed are not scanned again until they change.
bool vg_check_labels(vg_context *ctx, const vg_call *call);

// How many output positions fit in the workspace when each unfolds to `position_bytes`, up to a size that stays
// in a CPU's cache. Fails and returns 0 if not even one does.
int64_t vg_unfolded_positions(vg_context *ctx, int64_t position_bytes);

#endif
