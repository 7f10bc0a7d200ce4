// What the taps of one axis read and write in one pass of a convolution, whatever the tile.
#ifndef VG_KERNELS_CUDA_PACKED_TAPS_H
#define VG_KERNELS_CUDA_PACKED_TAPS_H

#include "core/backend/backend.h"
#include "kernels/cuda/packed/device/packed.h"

typedef struct vg_axis_taps {
    vg_mma_axis axis; // without its tile
    int step;         // voxels of the input from one entry of the halo to the next
    int reach;        // entries from the first tap to the last
    int offsets;      // how many different ones the taps have
    int size, origin; // of the input, and the voxel of entry 0 for position 0
    int positions;
    unsigned order;                        // see vg_weight_order
    vg_mma_planes planes[VG_MOST_CLASSES]; // along D
} vg_axis_taps;

// The kernel has at most VG_MOST_TAPS on the axis, and going backwards the stride is at most VG_MOST_CLASSES.
vg_axis_taps vg_taps_along(const vg_conv *conv, int axis, bool backwards);

#endif
