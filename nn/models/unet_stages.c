// A table of stages: its defaults, its limits and what follows from it.
#include <inttypes.h>
#include <math.h>

#include "core/options.h"
#include "nn/models/staged_unet.h"

enum {
    MOST_WIDTH = 4096,
    LARGEST_KERNEL = 15,
    LARGEST_STRIDE = 8,
    MOST_DEPTH = 64,
    LARGEST_TOTAL_STRIDE = 4096
};

vg_unet_stage vg_stage_at(const vg_unet_architecture *architecture, int64_t index) {
    vg_unet_stage stage = architecture->stages[index];
    for (int axis = 0; axis < 3; axis++) {
        stage.kernel_size[axis] = vg_int_option(stage.kernel_size[axis], 3);
        stage.stride[axis] = vg_int_option(stage.stride[axis], index == 0 ? 1 : 2);
    }
    stage.encoder_depth = vg_int_option(stage.encoder_depth, 2);
    stage.decoder_depth = index == architecture->stage_count - 1 ? 0 : vg_int_option(stage.decoder_depth, 2);
    return stage;
}

static bool check_stage(vg_context *ctx, const char *caller, const vg_unet_architecture *architecture,
                        int64_t index) {
    const vg_unet_stage stage = vg_stage_at(architecture, index);
    char label[800];
    snprintf(label, sizeof label, "%s: stage %" PRId64, caller, index);
    vg_check_int(ctx, label, "width", stage.width, 1, MOST_WIDTH);
    for (int axis = 0; axis < 3; axis++) {
        if (vg_check_int(ctx, label, "kernel_size", stage.kernel_size[axis], 1, LARGEST_KERNEL) &&
            stage.kernel_size[axis] % 2 == 0)
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: kernel_size must be odd, but is %" PRId64, label,
                    stage.kernel_size[axis]);
        vg_check_int(ctx, label, "stride", stage.stride[axis], 1, index == 0 ? 1 : LARGEST_STRIDE);
    }
    vg_check_int(ctx, label, "encoder_depth", stage.encoder_depth, 1, MOST_DEPTH);
    if (index < architecture->stage_count - 1)
        vg_check_int(ctx, label, "decoder_depth", stage.decoder_depth, 1, MOST_DEPTH);
    return VG_CHECK_RESERVED(ctx, label, &stage);
}

bool vg_check_architecture(vg_context *ctx, const char *caller, const vg_unet_architecture *architecture) {
    if (!architecture || !architecture->stages)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: a staged U-Net needs an architecture with stages", caller);
    vg_check_int(ctx, caller, "stage_count", architecture->stage_count, 2, VG_MAX_UNET_STAGES);
    vg_check_real(ctx, caller, "eps", vg_real_option(architecture->eps, 0), VG_NOT_NEGATIVE);
    vg_check_real(ctx, caller, "negative_slope", vg_real_option(architecture->negative_slope, 0), VG_FINITE);
    for (int64_t i = 0; vg_ok(ctx) && i < architecture->stage_count; i++)
        check_stage(ctx, caller, architecture, i);
    if (!VG_CHECK_RESERVED(ctx, caller, architecture)) return false;
    int64_t total[3];
    vg_total_stride(architecture, total);
    for (int axis = 0; axis < 3; axis++)
        vg_check_int(ctx, caller, "the product of an axis's strides", total[axis], 1, LARGEST_TOTAL_STRIDE);
    return vg_ok(ctx);
}

void vg_total_stride(const vg_unet_architecture *architecture, int64_t stride[3]) {
    for (int axis = 0; axis < 3; axis++) {
        stride[axis] = 1;
        for (int64_t i = 0; i < architecture->stage_count; i++)
            stride[axis] *= vg_stage_at(architecture, i).stride[axis];
    }
}

bool vg_stays_in_slices(const vg_unet_architecture *architecture) {
    for (int64_t i = 0; i < architecture->stage_count; i++) {
        const vg_unet_stage stage = vg_stage_at(architecture, i);
        if (stage.kernel_size[0] != 1 || stage.stride[0] != 1) return false;
    }
    return true;
}

// Counts the convolutions of each stage, but not the transposed ones, the skips or the heads.
double vg_least_weights(const vg_unet_architecture *architecture, int64_t in_channels, int64_t lora_rank) {
    double count = 0, before = (double)in_channels;
    for (int64_t i = 0; i < architecture->stage_count; i++) {
        const vg_unet_stage stage = vg_stage_at(architecture, i);
        double inputs = before + (double)(stage.width * (stage.encoder_depth - 1 + stage.decoder_depth));
        count += inputs * (double)(vg_volume(stage.kernel_size) * (stage.width + lora_rank));
        before = (double)stage.width;
    }
    return count;
}

// A residual block gives its two convolutions and their sum, and each decoder starts with a transposed
// convolution.
int64_t vg_features_per_voxel(const vg_unet_architecture *architecture) {
    if (!architecture || !architecture->stages || architecture->stage_count > VG_MAX_UNET_STAGES) return 0;
    double features = 0, share = 1;
    for (int64_t i = 0; i < architecture->stage_count; i++) {
        const vg_unet_stage stage = vg_stage_at(architecture, i);
        double encoder = (double)stage.encoder_depth;
        if (architecture->residual) encoder = 3 * encoder + 1;
        for (int axis = 0; axis < 3; axis++) share /= fmax(1, (double)stage.stride[axis]);
        features += share * (double)stage.width * (encoder + (double)stage.decoder_depth + 1);
    }
    return (int64_t)fmax(0, fmin(ceil(features), INT32_MAX));
}
