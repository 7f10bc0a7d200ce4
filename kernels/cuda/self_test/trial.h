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

#endif
