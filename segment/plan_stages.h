// The stages of a U-Net for a patch of any geometry, by nnU-Net's rules.
//
// Take voxels of 4 x 0.6 x 0.6 mm. The first stages halve only within the slices, with kernels of 1 x 3 x 3,
// since a neighbouring slice is too far away to say much. Once the voxels are nearly cubes, at 4 x 2.4 x 2.4,
// kernels and strides take in all three axes. An axis stops being halved when it has under 8 voxels.
#ifndef VG_SEGMENT_PLAN_STAGES_H
#define VG_SEGMENT_PLAN_STAGES_H

#include "voxgrad/nn.h"

typedef struct vg_stage_table {
    vg_unet_stage stages[VG_MAX_UNET_STAGES];
    int64_t count;
    int64_t multiple[3]; // the product of the strides
} vg_stage_table;

typedef struct vg_stage_wishes {
    double spacing[3];
    int64_t width, most_stages;
    bool residual;
    bool is_fixed; // the patch cannot be rounded up, so only its even sides are halved
} vg_stage_wishes;

// It has just one stage if the patch is too small to halve.
vg_stage_table vg_choose_stages(const int64_t patch[3], const vg_stage_wishes *wishes);

// Whether vg_unet builds the same network.
bool vg_are_uniform_stages(const vg_stage_table *table);

#endif
