// What a GPU keeps between the kernels on packed values. All zeros is the state at first.
#ifndef VG_KERNELS_CUDA_PACKED_STATE_H
#define VG_KERNELS_CUDA_PACKED_STATE_H

#include "kernels/cuda/driver/nvidia.h"
#include "kernels/cuda/packed/blocking.h"

enum { VG_KNOWN_BLOCKINGS = 1024 };

typedef struct vg_known_blocking {
    vg_mma_problem problem;
    vg_mma_choice choice;
} vg_known_blocking;

typedef struct vg_packed_state {
    struct vg_packed_weight *weights; // see weights.h
    vg_cu_address ticket;             // see vg_voxel_sums
    vg_mma_choice *imposed;           // by the self-test, on whatever problem comes; or NULL
    int known_count;
    vg_known_blocking known[VG_KNOWN_BLOCKINGS]; // a hash table, whose untouched pages take no memory
} vg_packed_state;

#endif
