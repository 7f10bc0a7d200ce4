// What plans need to know about a U-Net from a table of stages.
#ifndef VG_NN_MODELS_STAGED_UNET_H
#define VG_NN_MODELS_STAGED_UNET_H

#include "voxgrad/nn.h"

#define VG_UNET_EPS 1e-5
#define VG_UNET_NEGATIVE_SLOPE 0.01

bool vg_check_architecture(vg_context *ctx, const char *caller, const vg_unet_architecture *architecture);

// The next four take one that has passed that check.

// Stage `index` with its defaults filled in. The last one's `decoder_depth` is 0.
vg_unet_stage vg_stage_at(const vg_unet_architecture *architecture, int64_t index);

// What each side of an input must be a multiple of.
void vg_total_stride(const vg_unet_architecture *architecture, int64_t stride[3]);

// True if no kernel and no stride reaches along D.
bool vg_stays_in_slices(const vg_unet_architecture *architecture);

// A lower bound on the number of weights, with adapters of this rank.
double vg_least_weights(const vg_unet_architecture *architecture, int64_t in_channels, int64_t lora_rank);

// How many values the layers give for each voxel of the input. It takes any architecture, and NULL.
int64_t vg_features_per_voxel(const vg_unet_architecture *architecture);

bool vg_is_staged_unet(const vg_module *module);

// True if the module is a staged U-Net like the one that vg_staged_unet gives for these checked arguments.
bool vg_is_built_from(const vg_module *module, int64_t in_channels, int64_t outputs,
                      const vg_unet_architecture *architecture);

// Gives every head of a staged U-Net new random weights, unless it has this many outputs already.
bool vg_fit_heads(vg_module *module, const char *caller, int64_t outputs);

#endif
