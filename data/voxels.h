// Reading a scan of any voxel type as rows of floats. Triples are along the scan's own D, H and W.
#ifndef VG_DATA_VOXELS_H
#define VG_DATA_VOXELS_H

#include "voxgrad/dataset.h"
#include "voxgrad/voxels.h"

typedef struct vg_box {
    int64_t first[3], size[3];
} vg_box;

// Fills in the defaults of what a caller gave. Fails if a field is out of range or a voxel is not finite.
bool vg_complete_voxels(vg_context *ctx, const char *caller, vg_voxels *voxels);

// The voxels of a checked f32 image on the host, for as long as that lives.
vg_voxels vg_voxels_of(const vg_scan *scan);

// Row `y` of plane `z` of the box, as intensities.
void vg_load_row(const vg_voxels *voxels, int64_t channel, const vg_box *box, int64_t z, int64_t y, float *row);

vg_box vg_whole_box(const int64_t size[3]);

// The smallest box around the voxels where any channel is not 0; the whole scan if there are none.
vg_box vg_nonzero_box(vg_context *ctx, const char *caller, const vg_voxels *voxels);

// A byte for each voxel of the box, in the current scope: 1 for those voxels, and for the holes among them.
uint8_t *vg_nonzero_mask(vg_context *ctx, const char *caller, const vg_voxels *voxels, const vg_box *box);

#endif
