// Scaling a channel's intensities to what a model was trained on.
#ifndef VG_DATA_NORMALIZE_H
#define VG_DATA_NORMALIZE_H

#include "data/voxels.h"
#include "voxgrad/loader.h"

typedef struct vg_channel_scaling {
    vg_intensity_window window; // all filled in
    bool keeps_zeros;
    const uint8_t *mask; // if set, a byte for each voxel of the box: those with a 0 stay 0
} vg_channel_scaling;

static inline bool vg_window_is_set(const vg_intensity_window *window) {
    return window->low != 0 || window->high != 0;
}

// How a channel without a window is normalised.
static inline vg_normalization vg_channel_normalization(const vg_preprocessing *steps, int64_t channel) {
    if (channel < VG_MAX_WINDOWS && steps->channel_normalizations[channel])
        return (vg_normalization)steps->channel_normalizations[channel];
    return steps->keep_intensities ? VG_NORMALIZE_NONE : steps->normalization;
}

// The scaling of each channel, by the voxels in the box. They last until the current scope ends.
const vg_channel_scaling *vg_choose_scalings(vg_context *ctx, const char *caller, const vg_voxels *voxels,
                                             const vg_box *box, const vg_preprocessing *steps);

// In place. If the scaling has a mask, the values are those of the box from its voxel `first` on.
void vg_normalize_row(const vg_channel_scaling *scaling, float *row, int64_t count, int64_t first);

#endif
