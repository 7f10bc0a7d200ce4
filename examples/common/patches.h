// Cutting patches out of scans: at random for training, and in a grid to label a whole scan.
#ifndef EXAMPLES_PATCHES_H
#define EXAMPLES_PATCHES_H

#include "dataset.h"

typedef struct batch {
    vg_tensor images, labels;
} batch;

// The median size of the scans on each axis, at most 64, rounded up to `multiple`.
void choose_patch(const dataset *data, int64_t multiple, int64_t patch[3]);

// Random patches of random training scans, in the current scope. Beyond a scan, images and labels are zero.
batch draw_batch(vg_context *ctx, const dataset *data, vg_rng *rng, int64_t count, const int64_t patch[3]);

// The most likely class of each voxel, over patches that overlap by half or more. The caller frees it.
uint8_t *predict(vg_context *ctx, vg_module *model, const dataset *data, const scan *subject,
                 const int64_t patch[3]);

#endif
