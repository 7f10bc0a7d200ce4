// One training sample: a random patch of a random scan, augmented.
#ifndef VG_DATA_SAMPLER_H
#define VG_DATA_SAMPLER_H

#include "core/options.h"
#include "data/scan_store.h"

static inline double vg_spatial_share(const vg_augmentation *changes) {
    return vg_real_option(changes->spatial_share, 0.3);
}

static inline double vg_intensity_share(const vg_augmentation *changes) {
    return vg_real_option(changes->intensity_share, 0.2);
}

bool vg_check_augmentation(vg_context *ctx, const char *caller, const vg_augmentation *changes);

// Fills `image` [channels, patch] and `labels` with sample `index` of `step`. `ctx` is the thread's own.
bool vg_draw_sample(vg_context *ctx, vg_scan_store *store, const vg_loader_options *options, int64_t step,
                    int64_t index, float *image, uint8_t *labels);

#endif
