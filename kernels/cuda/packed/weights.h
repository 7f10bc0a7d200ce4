// Weights in the order that the tensor-core kernels read.
//
// An f32 weight keeps its packed copies, one for each pass, for as long as its buffer lives. So inference packs
// once. In training, the first convolution of a step finds that its weight has changed, and then packs again
// all changed weights that the last step used, in one launch.
//
// A Q4_K weight is there to save memory. It is decoded into scratch memory for each use, and so is a weight in
// memory that the caller owns and may change.
#ifndef VG_KERNELS_CUDA_PACKED_WEIGHTS_H
#define VG_KERNELS_CUDA_PACKED_WEIGHTS_H

#include "kernels/cuda/packed/storage.h"

// NULL on failure. Queue the kernel that reads it, and then end it.
void *vg_begin_packed_weight(vg_context *ctx, const char *op, const vg_array *weight,
                             const vg_weight_order *order);
void vg_end_packed_weight(vg_context *ctx, const vg_array *weight, const vg_weight_order *order, void *packed);

#endif
