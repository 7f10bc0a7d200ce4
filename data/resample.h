// Computing a scan on the model's grid.
#ifndef VG_DATA_RESAMPLE_H
#define VG_DATA_RESAMPLE_H

#include "data/preprocess.h"

// Fills `image` [channels, grid->size] with the resampled and normalised voxels.
bool vg_resample_image(vg_context *ctx, const char *caller, const vg_voxels *voxels,
                       const vg_preprocessing *steps, const vg_model_grid *grid, float *image);

// Fills `resampled` [grid->size] from a label for each voxel of the scan.
bool vg_resample_labels(vg_context *ctx, const char *caller, const uint8_t *labels, const vg_model_grid *grid,
                        uint8_t *resampled);

#endif
