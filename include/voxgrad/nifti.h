// Scans in the NIfTI format, plain or gzipped. image.h has the same calls for any format.
#ifndef VOXGRAD_NIFTI_H
#define VOXGRAD_NIFTI_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// Where a scan's voxels lie in space. Axes are in the file's order, x, y, z: the tensor's W, H, D. All zeros
// stands for 1 mm voxels with no orientation.
typedef struct vg_nifti_geometry {
    double spacing[3];
    double time_step;
    int units; // the header's xyzt_units
    int qform_code;
    double quaternion[3];
    double qform_offset[3];
    double qfac;
    int sform_code;
    double sform[3][4];
    int64_t axes;        // of a file with one volume, as in [x,y] or [x,y,z,1]; 0 for the usual 3
    bool nifti2;         // the file is NIfTI-2, which keeps these numbers as doubles
    int64_t stale_sform; // 1 if reading found that the sform contradicts the spacing, which then counts instead
    uint64_t reserved[13];
} vg_nifti_geometry;

typedef struct vg_nifti_read_options {
    vg_dtype dtype; // VG_F32; an integer type is an error unless it holds every value exactly
    uint64_t reserved[8];
} vg_nifti_read_options;

// Reads a scan as [C, D, H, W], which is the file's [t, z, y, x], into the current scope, with slope and
// intercept applied. The path may be either half of an .hdr/.img pair. Fills `geometry` unless it is NULL, with
// zeros on failure. Fails if the file is missing, truncated or malformed, or its voxels are not real numbers.
VG_API vg_tensor vg_nifti_read(vg_context *ctx, const char *path, vg_nifti_geometry *geometry,
                               const vg_nifti_read_options *options);

// Writes a volume [D, H, W] or [C, D, H, W] in its own type, gzipped if the path ends in ".gz". `geometry` may
// be NULL. Fails on an empty volume or a path that names half of a pair. A failure leaves an existing file as
// it was.
VG_API bool vg_nifti_write(vg_tensor volume, const char *path, const vg_nifti_geometry *geometry);

// The map from voxel (x, y, z, 1) to world coordinates: the sform if it is set, else the qform, else the
// spacing. A transform is set if its code is positive. A stale sform gives way to the qform, and without one
// its axes are scaled to the spacing. `geometry` may be NULL.
VG_API void vg_nifti_affine(const vg_nifti_geometry *geometry, double affine[3][4]);

VG_END_C

#endif
