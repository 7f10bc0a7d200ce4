// A NIfTI header states the size of a voxel twice, in pixdim and in the sform, and its place twice, in the
// qform and in the sform. Programs that update only one leave the other stale.
//
// Say that pixdim is 0.5 x 0.5 x 3 and the sform is the unit matrix. Going by the sform would make a distance
// of one slice 1 mm instead of 3. ITK, and nnU-Net with any of its readers, take sizes from pixdim, and so does
// voxgrad. The exception is a pixdim that nobody has set: it is 1 where the two differ, and there is no qform
// or just the unit matrix.
//
// Some differences are meant. An sform may map into the space of a template or of another scan, which scales,
// and it may be sheared by a tilted gantry, which pixdim and the qform cannot express.
#ifndef VG_IO_NIFTI_CONTRADICTION_H
#define VG_IO_NIFTI_CONTRADICTION_H

#include "voxgrad/nifti.h"

typedef enum vg_contradiction_kind {
    VG_NO_CONTRADICTION,
    VG_STALE_SFORM,       // the sizes differ, and pixdim counts
    VG_STALE_PIXDIM,      // the sizes differ, and the sform counts
    VG_TRANSFORMS_DIFFER, // in direction or origin, and the sform counts
    VG_CONTRADICTION_KINDS
} vg_contradiction_kind;

typedef struct vg_contradiction {
    vg_contradiction_kind kind;
    char text[200]; // what differs and what counts, for a warning
} vg_contradiction;

// `shape` is the file's [C, D, H, W].
vg_contradiction vg_find_contradiction(const vg_nifti_geometry *geometry, const vg_shape *shape);

// The length of the sform's step along an axis; 0 if it is not finite.
double vg_sform_step(const vg_nifti_geometry *geometry, int axis);

#endif
