// direct3d and wgrad3d: which layers each suits, and its launches.
#include "kernels/cuda/kernels.h"

// wgrad3d splits the positions until it has about this many blocks, several for each SM of a large GPU.
enum { WANTED_BLOCKS = 1024, SHORTEST_SPLIT = 256 };

vg_conv_arguments vg_gpu_conv_arguments(const vg_conv *conv) {
    vg_conv_arguments p = {{conv->groups, conv->group_in, conv->group_out, .reversed = 0},
                           .batch = conv->batch};
    for (int axis = 0; axis < 3; axis++) {
        p.layer.kernel[axis] = conv->kernel[axis];
        p.layer.stride[axis] = conv->stride[axis];
        p.layer.padding[axis] = conv->padding[axis];
        p.layer.dilation[axis] = conv->dilation[axis];
        p.in[axis] = conv->in[axis];
        p.out[axis] = conv->out[axis];
    }
    return p;
}

// At stride 1, the input gradient is a convolution from y to x with the kernel reversed.
static vg_conv_arguments direct_arguments(const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    vg_conv_arguments p = vg_gpu_conv_arguments(conv);
    if (call->kernel == VG_KERNEL_CONV_FORWARD) return p;
    p.layer.group_in = conv->group_out;
    p.layer.group_out = conv->group_in;
    p.layer.reversed = 1;
    for (int axis = 0; axis < 3; axis++) {
        p.layer.padding[axis] = 2 * conv->dilation[axis] - conv->padding[axis];
        p.in[axis] = conv->out[axis];
        p.out[axis] = conv->in[axis];
    }
    return p;
}

static bool direct_can_run(const vg_layer *layer) {
    for (int axis = 0; axis < 3; axis++)
        if (layer->kernel[axis] != 3 || (layer->reversed && layer->stride[axis] != 1)) return false;
    int64_t halo_tile[] = {VG_DIRECT_EXTENT(*layer, 0, VG_DIRECT_D), VG_DIRECT_EXTENT(*layer, 1, VG_DIRECT_H),
                           VG_DIRECT_PITCH(*layer)};
    return vg_volume(halo_tile) <= VG_DIRECT_HALO;
}

// With this many channels, unfolding is a small part of the work, and cuBLAS multiplies faster than we do.
static vg_fit fit_unless_wide(const vg_layer *layer) {
    return layer->group_in >= 64 && layer->group_out >= 64 ? VG_FIT_POOR : VG_FIT_GOOD;
}

vg_fit vg_gpu_direct_fit(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_layer layer = direct_arguments(call).layer;
    return direct_can_run(&layer) ? fit_unless_wide(&layer) : VG_FIT_NONE;
}

vg_fit vg_gpu_wgrad_fit(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_layer layer = vg_gpu_conv_arguments(&call->params.conv).layer;
    return fit_unless_wide(&layer);
}

void vg_gpu_direct(vg_context *ctx, const vg_call *call) {
    vg_conv_arguments p = direct_arguments(call);
    p.x = vg_on_device(&call->in[0]);
    p.weight = vg_on_device(&call->in[1]);
    p.bias = vg_on_device(&call->in[2]);
    p.residual = vg_on_device(&call->in[VG_CONV_RESIDUAL]);
    p.activation = call->activation.function;
    p.slope = vg_constant_of(call->activation.constant);
    p.result = vg_on_device(&call->out[0]);
    int64_t tiles = vg_ceil_div(p.out[0], VG_DIRECT_D) * vg_ceil_div(p.out[1], VG_DIRECT_H) *
                    vg_ceil_div(p.out[2], VG_DIRECT_W);
    int64_t blocks = p.batch * p.layer.groups * tiles * vg_ceil_div(p.layer.group_out, VG_DIRECT_CHANNELS);
    const vg_array *moments = &call->out[1];
    int64_t channels = call->out[0].shape.dims[1],
            bytes = p.batch * channels * tiles * (int64_t)sizeof *p.tile_moments;
    if (moments->buffer) p.tile_moments = vg_gpu_take(ctx, bytes, call->op);
    vg_gpu_launch(
        ctx,
        (vg_launch){VG_DIRECT, "direct3d", call->in[0].dtype, blocks, VG_DIRECT_THREADS, .layer = &p.layer}, &p,
        sizeof p);
    if (!p.tile_moments) return;
    vg_moments_arguments combine = {p.tile_moments, (double *)vg_on_device(moments), channels, tiles,
                                    vg_array_positions(&call->out[0])};
    vg_gpu_launch(ctx, (vg_launch){VG_NORM, "combine_moments", call->in[0].dtype, .blocks = p.batch * channels},
                  &combine, sizeof combine);
    vg_gpu_give(ctx, p.tile_moments, bytes);
}

void vg_gpu_wgrad(vg_context *ctx, const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    vg_dtype dtype = call->in[0].dtype;
    vg_conv_arguments p = vg_gpu_conv_arguments(conv);
    int64_t positions = conv->batch * vg_volume(conv->out), weight_bytes = call->out[0].buffer->bytes;
    int64_t tiles = conv->groups * vg_ceil_div(conv->group_out, VG_WGRAD_OUTPUTS) *
                    vg_ceil_div(conv->group_in * vg_volume(conv->kernel), VG_WGRAD_COLUMNS);
    p.split_length = vg_round_up(
        vg_max(SHORTEST_SPLIT, vg_ceil_div(positions, vg_ceil_div(WANTED_BLOCKS, tiles))), VG_WGRAD_STEP);
    p.splits = vg_ceil_div(positions, p.split_length);
    void *split_sums = vg_gpu_take(ctx, p.splits * weight_bytes, "convolution");
    p.x = vg_on_device(&call->in[0]);
    p.dy = vg_on_device(&call->in[1]);
    p.result = split_sums;
    vg_gpu_launch(ctx, (vg_launch){VG_WGRAD, "wgrad3d", dtype, p.splits * tiles, .layer = &p.layer}, &p,
                  sizeof p);
    p.x = split_sums;
    p.result = vg_on_device(&call->out[0]);
    p.count = vg_array_numel(&call->out[0]);
    vg_gpu_launch(ctx,
                  (vg_launch){VG_WGRAD, "wgrad3d_combine", dtype, vg_blocks_for(p.count), .layer = &p.layer},
                  &p, sizeof p);
    vg_gpu_give(ctx, split_sums, p.splits * weight_bytes);
}

bool vg_gpu_direct_can_run(const vg_conv *conv) {
    vg_layer layer = vg_gpu_conv_arguments(conv).layer;
    return direct_can_run(&layer);
}
