// Scratch memory for the sums that kernels split between their blocks.
#ifndef VG_KERNELS_CUDA_PACKED_SUMS_H
#define VG_KERNELS_CUDA_PACKED_SUMS_H

#include "kernels/cuda/packed/storage.h"

// The grid for `count` sums per channel over the voxels of a tensor; see device/sums.cuh.
vg_stream_grid vg_summing_grid(const vg_array *array, int element_bytes, int count);

// Give the memory back even after a failure.
vg_voxel_sums vg_take_voxel_sums(vg_context *ctx, const char *op, const vg_stream_grid *grid,
                                 int64_t per_sample);
void vg_give_voxel_sums(vg_context *ctx, const vg_voxel_sums *sums, const vg_stream_grid *grid,
                        int64_t per_sample);

// Adds [splits, count] to [count], in an order that depends on those two numbers alone.
void vg_sum_splits(vg_context *ctx, const float *of_splits, int splits, int64_t count, float *result);

#endif
