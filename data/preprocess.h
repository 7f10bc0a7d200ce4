// From a scan's own grid to the one that a model sees: reoriented, resampled and normalised.
#ifndef VG_DATA_PREPROCESS_H
#define VG_DATA_PREPROCESS_H

#include "data/interpolation.h"
#include "voxgrad/loader.h"

// All along the model's axes. Its voxels cover the same box as the scan's.
typedef struct vg_model_grid {
    int64_t size[3];
    double spacing[3];
    int64_t scan_size[3];
    int64_t scan_strides[3], scan_origin; // in the scan's elements; a stride is negative on a reversed axis
    bool resampled;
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

// `size` is along the scan's axes. Fails if the transform has no inverse, or the grid would be absurdly large.
bool vg_make_model_grid(vg_context *ctx, const char *caller, const int64_t size[3],
                        const vg_nifti_geometry *geometry, const vg_preprocessing *steps, vg_model_grid *grid);

// The neighbours, as indices among `to` voxels, of voxel `index` among `from` that span the same length.
vg_tap vg_tap_between(int64_t index, int64_t from, int64_t to);

typedef struct vg_channel_scaling {
    vg_intensity_window window; // all filled in
    bool keeps_zeros;
} vg_channel_scaling;

// A scan from which any part of the model's grid can be computed.
typedef struct vg_scan_view {
    vg_model_grid grid;
    int64_t channels;
    const float *image;
    const uint8_t *labels;        // NULL unless there is one for each voxel
    vg_channel_scaling *scalings; // by channel
    vg_tap *taps[3];              // into the scan, by the model's voxel
} vg_scan_view;

// Takes a checked scan on the host. The view lasts until the current scope ends.
bool vg_view_scan(vg_context *ctx, const char *caller, const vg_scan *scan, const vg_preprocessing *steps,
                  vg_scan_view *view);

// Fills `image` [channels, size] and `labels`, which may be NULL, with the box at `corner`; 0 beyond the grid.
void vg_view_box(const vg_scan_view *view, const int64_t corner[3], const int64_t size[3], float *image,
                 uint8_t *labels);

#endif
