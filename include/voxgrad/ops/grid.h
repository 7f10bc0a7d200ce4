// Sampling a volume at any positions, as registration does. A position is (x, y, z), which run along W, H and D
// from -1 to 1.
#ifndef VOXGRAD_OPS_GRID_H
#define VOXGRAD_OPS_GRID_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// What a position outside the volume reads.
typedef enum vg_grid_padding {
    VG_GRID_ZEROS = 0,
    VG_GRID_BORDER = 1,     // the nearest voxel
    VG_GRID_REFLECTION = 2, // the volume, mirrored at -1 and 1
} vg_grid_padding;

typedef struct vg_grid_sample_options {
    bool nearest; // read the nearest voxel, with ties to the even one, instead of interpolating trilinearly
    vg_grid_padding padding;
    bool align_corners; // -1 and 1 are the centres of the corner voxels, not their outer corners
    uint64_t reserved[8];
} vg_grid_sample_options;

// Reads input [N, C, D, H, W] at the positions grid [N, D', H', W', 3], and gives [N, C, D', H', W']. Both may
// take a gradient. A position with a NaN reads 0, and so does an infinite one unless the padding is
// VG_GRID_BORDER. D, H and W may each be up to 2^24, and their product must be below 2^31.
VG_API vg_tensor vg_grid_sample(vg_tensor input, vg_tensor grid, const vg_grid_sample_options *options);

// The grid [N, D, H, W, 3] whose positions are theta [N, 3, 4] times (x, y, z, 1), for the voxels of a volume
// of `size`, which is [N, C, D, H, W]. `align_corners` is that of vg_grid_sample.
VG_API vg_tensor vg_affine_grid(vg_tensor theta, vg_shape size, bool align_corners);

VG_END_C

#endif
