// The fixed problems that the self-test and vg_check_gpu share. They are listed by kernel and not by row, so a
// new row gets those of its kernel that it can run.
#ifndef VG_KERNELS_CUDA_SELF_TEST_PROBLEMS_H
#define VG_KERNELS_CUDA_SELF_TEST_PROBLEMS_H

#include "core/backend/backend.h"

typedef struct vg_problem {
    const vg_kernel_row *row;
    vg_dtype dtype;
    int number;           // among its kernel's problems; for the map kernel, the function
    bool is_large;        // enough for several blocks, and for sums in several parts
    const vg_conv *layer; // a convolution takes these channels and this kernel if they are small; may be NULL
} vg_problem;

int vg_problem_count(vg_kernel kernel);

// The problem's call, with planar operands on the host that the caller drops. A gradient's problem runs its
// forward pass, so the context's back end must be the trusted one.
vg_call vg_pose_problem(vg_context *ctx, const vg_problem *problem);

// The f64 [N, 2, C] of backend.h, from plain loops.
vg_array vg_channel_moments(vg_context *ctx, const vg_array *values);

// The name in map_functions.h, which ends after `length` characters. NULL beyond the last function.
const char *vg_map_function_name(int function, int *length);

#endif
