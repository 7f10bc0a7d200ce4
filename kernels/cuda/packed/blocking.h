// How a convolution is cut into blocks, warps and tiles for the tensor cores.
#ifndef VG_KERNELS_CUDA_PACKED_BLOCKING_H
#define VG_KERNELS_CUDA_PACKED_BLOCKING_H

#include "core/backend/backend.h"
#include "kernels/cuda/packed/device/packed.h"

// All that a blocking depends on. It has no padding, so that two compare as bytes.
typedef struct vg_mma_problem {
    vg_conv conv; // with one group, and after any folding
    vg_kernel kernel;
    int element_bytes, fold;
    int multiprocessors, shared_bytes; // the latter of each multiprocessor
    int is_used;                       // always 1, to tell a problem from an empty place in a table
} vg_mma_problem;

typedef struct vg_mma_choice {
    vg_mma_blocking blocking;
    vg_mma_walk walk;
    unsigned tap_order[3];     // see vg_weight_order
    int threads, shared_bytes; // of a block; no threads if the kernels cannot run the problem
    int64_t tiles;             // of all samples
    int plane_blocks;          // that each tile has for its classes, or a weight gradient's taps, along D
} vg_mma_choice;

// The blocking with the least estimated time. That takes some tenths of a millisecond.
vg_mma_choice vg_choose_mma_blocking(const vg_mma_problem *problem);

// How the tiles of a blocking lie over this problem, which may be smaller than the one it was chosen for.
void vg_walk_mma_problem(const vg_mma_problem *problem, vg_mma_choice *choice);

// Into how many sums a weight gradient's tiles are split, when each split takes `blocks`.
int vg_mma_splits(const vg_mma_problem *problem, const vg_mma_choice *choice, int64_t blocks);

vg_divisor vg_divisor_of(int64_t value);

#endif
