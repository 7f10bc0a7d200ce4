// What 3D Slicer's segmentations need before they are labels like any others.
#ifndef VG_DATA_SEGMENTATIONS_H
#define VG_DATA_SEGMENTATIONS_H

#include "voxgrad/nifti.h"

// One of a case's files, as it was read.
typedef struct vg_file_volume {
    const char *path;
    vg_tensor values;
    vg_shape shape;
    vg_nifti_geometry geometry;
} vg_file_volume;

// Fails if the labels are a segmentation with several layers, which no one label for each voxel can stand for.
void vg_refuse_layers(vg_context *ctx, const vg_file_volume *labels);

// Slicer may save just the box around the segments. If `labels` are such a box within `whole`, they are padded
// with background to its size. Whether the two then lie on one grid is for the caller to check.
void vg_uncrop_segmentation(vg_context *ctx, vg_file_volume *labels, const vg_file_volume *whole);

#endif
