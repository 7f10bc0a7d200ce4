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
// The rows on packed values are tried by scripts (script.h) instead, once for each of tf32 and mixed, and for
// each kernel that they compile. The plain rows stand behind them all. If packing itself is wrong, or several
// kernels are, that precision is set aside and the GPU goes on in f32.
//
// What the user has asked for by name is never replaced: then the failure is an error. A verdict is reached
// before its row has computed anything, and affects no other row's arithmetic.
#ifndef VG_KERNELS_CUDA_SELF_TEST_SELF_TEST_H
#define VG_KERNELS_CUDA_SELF_TEST_SELF_TEST_H

#include "core/backend/backend.h"
#include "kernels/cuda/driver/embedded.h"

enum { VG_VERDICT_LISTS = 64 };

// Of one precision.
typedef struct vg_packed_test {
    struct vg_script_verdict *verdicts[VG_VERDICT_LISTS];
    const struct vg_script_verdict *fatal; // the one that set the precision aside, or NULL
    int failures;
} vg_packed_test;

// A family's specialised kernels are judged apart for each type, and for a layer and its reverse. A set of
// those has a bit for each.
typedef struct vg_self_test {
    bool is_running, wants_generic, has_tried_graphs;
    uint8_t tried[VG_FAMILY_COUNT], set_aside[VG_FAMILY_COUNT];
    struct vg_verdict *verdicts;                      // for each row, in f32 and in f64; NULL until the first
    int64_t cpu_workspace_limit, gpu_workspace_limit; // the defaults
    vg_packed_test packed[2];                         // tf32 and mixed
} vg_self_test;

// The device's `admits`; see core/backend/device.h.
bool vg_gpu_admits(vg_context *ctx, const vg_kernel_row *row, const vg_call *call);

// Why CUDA graphs cannot be used on this GPU. NULL if they can, or if an error was recorded.
const char *vg_try_graphs(vg_context *ctx);

// Whether a launch may use specialised code.
bool vg_may_specialise(vg_self_test *test, vg_family family, vg_dtype dtype, bool reversed);

// Whether packing has passed in the context's precision, and then the script for this call, if they are not
// NULL. It tries what is still untested. With the self-test off, all passes.
struct vg_script;
bool vg_passes_script(vg_context *ctx, const struct vg_script *script, const vg_call *call);

bool vg_precision_is_set_aside(const vg_context *ctx);

// ---- Inside the self-test ----

// Comes before a trial. It waits, so that a fault of earlier work is not blamed on the trial, and tests graphs,
// which a trial may use.
bool vg_settle_gpu(vg_context *ctx);

// Rewrites the error of a trial that lost the device, with the `setting` that avoids the kernel.
void vg_explain_fault(vg_context *ctx, const char *name, const char *type, const char *setting);

__attribute__((format(printf, 2, 3))) void vg_add_to_note(vg_context *ctx, const char *format, ...);

#endif
