// The self-test: no row of the cuda back end serves a context before it has solved its problems there.
//
// Dispatch asks before each use of a row. The first time for each of f32 and f64, the row runs the small
// problems of problems.c, as generic kernels and then as specialised ones, and the cpu back end runs them too.
// For example, if the first convolution of a run finds that
//
//   - specialised direct3d is wrong, the generic one serves from then on;
//   - generic direct3d is wrong, the row is set aside, and dispatch goes on to test im2col3d;
//   - im2col3d is wrong too, no row is left. The cpu becomes the context's back end, and runs the call.
//
// The GPU then stays open, so each buffer comes back when it is next read. Tensors and the tape notice nothing.
//
// What the user has asked for by name is never replaced: then the failure is an error. A verdict is reached
// before its row has computed anything, and affects no other row's arithmetic.
#ifndef VG_KERNELS_CUDA_SELF_TEST_SELF_TEST_H
#define VG_KERNELS_CUDA_SELF_TEST_SELF_TEST_H

#include "core/backend/backend.h"
#include "kernels/cuda/driver/embedded.h"

// A family's specialised kernels are judged apart for each type, and for a layer and its reverse. A set of
// those has a bit for each.
typedef struct vg_self_test {
    bool is_running, wants_generic, has_tried_graphs;
    uint8_t tried[VG_FAMILY_COUNT], set_aside[VG_FAMILY_COUNT];
    struct vg_verdict *verdicts;                      // for each row, in f32 and in f64; NULL until the first
    int64_t cpu_workspace_limit, gpu_workspace_limit; // the defaults
} vg_self_test;

// The device's `admits`; see core/backend/device.h.
bool vg_gpu_admits(vg_context *ctx, const vg_kernel_row *row, const vg_call *call);

// Why CUDA graphs cannot be used on this GPU. NULL if they can, or if an error was recorded.
const char *vg_try_graphs(vg_context *ctx);

// Whether a launch may use specialised code.
bool vg_may_specialise(vg_self_test *test, vg_family family, vg_dtype dtype, bool reversed);

#endif
