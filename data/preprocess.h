// The grid that a model sees a scan on, and the checks of the steps that lead there.
#ifndef VG_DATA_PREPROCESS_H
#define VG_DATA_PREPROCESS_H

#include "data/interpolation.h"
#include "data/voxels.h"
#include "voxgrad/loader.h"

// Its voxels span the same space as a box of the scan's, which is the whole scan unless that is cropped.
typedef struct vg_model_grid {
    vg_box box; // along the scan's axes, unlike all below
    int64_t size[3];
    double spacing[3];
    int scan_axes[3];
    int64_t scan_size[3];                 // of the box
    int64_t scan_strides[3], scan_origin; // in the scan's elements; a stride is negative on a reversed axis
    bool resampled;
    // An axis of thick slices, which are not interpolated between: on the way to the model, and on the way
    // back. -1 for none.
    int nearest_axis, nearest_axis_back;
} vg_model_grid;

bool vg_check_preprocessing(vg_context *ctx, const char *caller, const vg_preprocessing *steps);

// The part of that check that covers the orientation, the axis order and the normalization.
bool vg_check_named_steps(vg_context *ctx, const char *caller, const vg_preprocessing *steps);

// Those of `steps`, or their defaults.
static inline const char *vg_orientation(const vg_preprocessing *steps) {
    return *steps->orientation ? steps->orientation : "RAS";
}

static inline const char *vg_axis_order(const vg_preprocessing *steps) {
    return *steps->axis_order ? steps->axis_order : "zyx";
}

// The axis of a survey, which is 0 for up, 1 for the front and 2 for the right, that the model's `axis` runs
// along. A scan that keeps its orientation is taken to be RAS.
int vg_world_axis(const vg_preprocessing *steps, int axis);

bool vg_check_patch(vg_context *ctx, const char *caller, const int64_t patch[3]);

// Reads the voxels only if `steps` crop them. Fails if the transform has no inverse, or the grid would be
// absurdly large.
bool vg_make_model_grid(vg_context *ctx, const char *caller, const vg_voxels *voxels,
                        const vg_preprocessing *steps, vg_model_grid *grid);

// The neighbours, as indices among `to` voxels, of voxel `index` among `from` that span the same length. With
// `nearest`, both are the nearest one.
vg_tap vg_tap_between(int64_t index, int64_t from, int64_t to, bool nearest);

// Voxels that are this many times as large or as small as others, along every axis, come from a wrong unit.
enum { VG_WRONG_UNIT_RATIO = 100 };

// Whether that holds of two voxel sizes. An axis for which `usual` is 0 is left out.
bool vg_has_other_unit(const double spacing[3], const double usual[3]);

#endif
