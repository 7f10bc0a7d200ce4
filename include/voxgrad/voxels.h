// A scan in the caller's memory, in the type that a scanner or a viewer holds it in.
#ifndef VOXGRAD_VOXELS_H
#define VOXGRAD_VOXELS_H

#include "voxgrad/nifti.h"

VG_BEGIN_C

typedef enum vg_voxel_type {
    VG_VOXEL_F32 = 1,
    VG_VOXEL_I16 = 2,
    VG_VOXEL_U16 = 3,
    VG_VOXEL_U8 = 4,
} vg_voxel_type;

typedef struct vg_voxels {
    const void *values;      // required: [channels, D, H, W] in row-major order, so x is the fastest. Only read
    vg_voxel_type type;      // required
    int64_t channels;        // 1
    int64_t size[3];         // required: D, H and W, which are z, y and x
    double slope, intercept; // 1 and 0: an intensity is value * slope + intercept, as in DICOM
    vg_nifti_geometry geometry; // all zeros stands for 1 mm voxels with no orientation
    uint64_t reserved[16];
} vg_voxels;

// The geometry of an image as ITK and DICOM give it: in millimetres, in the order x, y, z, and in a world whose
// axes point left, to the back and up. `direction` is a 3x3 matrix by rows, whose columns are the image's axes.
// NULL stands for an origin of 0, a spacing of 1, or the identity.
VG_API vg_nifti_geometry vg_geometry_from_lps(const double origin[3], const double spacing[3],
                                              const double direction[9]);

VG_END_C

#endif
