// Runs problems on the GPU and on the cpu back end, in the middle of whatever the context is doing.
#ifndef VG_KERNELS_CUDA_SELF_TEST_TRIAL_H
#define VG_KERNELS_CUDA_SELF_TEST_TRIAL_H

#include "kernels/cuda/self_test/problems.h"

typedef struct vg_trial {
    int problems;        // that the row could run
    double error, limit; // of the worst output, as shares of its largest element
    char refusal[200];   // the driver's error, if there was one that did not lose the device
} vg_trial;

static inline bool vg_trial_failed(const vg_trial *trial) {
    return trial->error > trial->limit || *trial->refusal;
}

// Adds the outcome to `trial`. What is no verdict on the kernel stays as the context's error: a lack of memory,
// a missing library, or a lost device.
void vg_try_problem(vg_context *ctx, const vg_problem *problem, bool specialised, vg_trial *trial);

// Such as "error 1.2e-07, limit 5e-05".
void vg_describe_trial(const vg_trial *trial, char *text, size_t size);

// ---- What problems and scripts share ----

// All that a trial would change, or that would change a trial.
typedef struct vg_circumstances {
    const vg_backend *backend;
    const struct vg_fusion_rule *fusion_rules;
    vg_buffer *pending;
    struct vg_device_check *check;
    struct vg_packed_weight *packed_weights;
    int64_t workspace_limit;
    vg_precision precision;
    bool verify, profiling, allows_winograd, tf32;
} vg_circumstances;

// Leaves the context on the cpu with fusion off, and returns what the user had.
vg_circumstances vg_begin_trial(vg_context *ctx, vg_precision precision, bool specialised);
void vg_end_trial(vg_context *ctx, vg_circumstances users);

// Moves the context's error into the trial, unless the device is lost.
void vg_take_refusal(vg_context *ctx, vg_trial *trial);

// Runs a call, with what a row would fuse as separate steps. The inputs stay those of `posed`.
vg_call vg_solve_in_steps(vg_context *ctx, const vg_call *posed);

// As a share of the largest expected element. Values that are not finite agree with each other.
double vg_relative_error(vg_context *ctx, const vg_array *actual, const vg_array *expected);

#endif
