// mma3d, for callers that bring a blocking of their own.
#ifndef VG_KERNELS_CUDA_PACKED_MMA_H
#define VG_KERNELS_CUDA_PACKED_MMA_H

#include "kernels/cuda/packed/rows.h"

// With a few planar input channels, the taps along W become channels too, or a product's 16 would be mostly
// zeros. `may_fold` says whether x is such an input.
vg_mma_problem vg_mma_problem_for(vg_kernel kernel, const vg_conv *conv, bool may_fold, int element_bytes);

// The call's problem, and its choice, which is valid until the next one is asked for.
const vg_mma_choice *vg_mma_choice_for(const vg_context *ctx, const vg_call *call, vg_mma_problem *problem);

// The kernel of a choice, with no blocks yet. It refers to the choice.
vg_launch vg_mma_launch_for(vg_kernel kernel, const vg_mma_choice *choice);

#endif
