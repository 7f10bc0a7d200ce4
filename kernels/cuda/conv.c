// The convolution algorithms: which layers each suits, and its launches.
#include <stdlib.h>

#include "kernels/cuda/driver/gpu.h"
#include "kernels/shared/host_checks.h"

// wgrad3d splits the positions until it has about this many blocks, several for each SM of a large GPU.
enum { WANTED_BLOCKS = 1024, SHORTEST_SPLIT = 256 };

static vg_conv_arguments arguments_of(const vg_conv *conv) {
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
    vg_conv_arguments p = arguments_of(conv);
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
    int64_t window[] = {VG_DIRECT_EXTENT(*layer, 0, VG_DIRECT_D), VG_DIRECT_EXTENT(*layer, 1, VG_DIRECT_H),
                        VG_DIRECT_PITCH(*layer)};
    return vg_volume(window) <= VG_DIRECT_WINDOW;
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
    vg_layer layer = arguments_of(&call->params.conv).layer;
    return fit_unless_wide(&layer);
}

void vg_gpu_direct(vg_context *ctx, const vg_call *call) {
    vg_conv_arguments p = direct_arguments(call);
    p.x = vg_on_device(&call->in[0]);
    p.weight = vg_on_device(&call->in[1]);
    p.bias = vg_on_device(&call->in[2]);
    p.result = vg_on_device(&call->out[0]);
    int64_t tiles = vg_ceil_div(p.out[0], VG_DIRECT_D) * vg_ceil_div(p.out[1], VG_DIRECT_H) *
                    vg_ceil_div(p.out[2], VG_DIRECT_W);
    int64_t blocks = p.batch * p.layer.groups * tiles * vg_ceil_div(p.layer.group_out, VG_DIRECT_CHANNELS);
    vg_gpu_launch(ctx,
                  (vg_launch){VG_DIRECT, "direct3d", call->in[0].dtype, blocks, VG_DIRECT_THREADS, &p.layer},
                  &p, sizeof p);
}

void vg_gpu_wgrad(vg_context *ctx, const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    vg_dtype dtype = call->in[0].dtype;
    vg_conv_arguments p = arguments_of(conv);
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

static void unfold(vg_context *ctx, vg_dtype dtype, vg_conv_arguments p, const void *x, void *columns) {
    p.x = x;
    p.result = columns;
    int64_t blocks = vg_blocks_for(p.layer.groups * p.layer.group_in * p.count);
    vg_gpu_launch(ctx, (vg_launch){VG_UNFOLD, "im2col3d", dtype, blocks, .layer = &p.layer}, &p, sizeof p);
}

static void fold(vg_context *ctx, vg_dtype dtype, vg_conv_arguments p, const void *columns, void *dx) {
    const vg_layer *layer = &p.layer;
    int64_t plane = p.out[1] * p.out[2], reach = (layer->kernel[0] - 1) * layer->dilation[0] + 1;
    p.first_d = vg_clamp_int(p.first / plane * layer->stride[0] - layer->padding[0], 0, p.in[0]);
    p.end_d = vg_clamp_int((p.first + p.count - 1) / plane * layer->stride[0] - layer->padding[0] + reach,
                           p.first_d, p.in[0]);
    p.x = columns;
    p.result = dx;
    int64_t blocks = vg_blocks_for(layer->groups * layer->group_in * (p.end_d - p.first_d) * p.in[1] * p.in[2]);
    vg_gpu_launch(ctx, (vg_launch){VG_UNFOLD, "col2im3d", dtype, blocks, .layer = layer}, &p, sizeof p);
}

// One tile of one sample. Each pass is one product, batched over the groups, among the same three matrices.
static void run_tile(vg_context *ctx, const vg_call *call, const vg_conv_arguments *p, int64_t sample,
                     void *workspace) {
    const vg_conv *c = &call->params.conv;
    bool forward = call->kernel == VG_KERNEL_CONV_FORWARD,
         input_grad = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    const vg_array *x = input_grad ? &call->out[0] : &call->in[0],
                   *y = forward ? &call->out[0] : &call->in[!input_grad];
    vg_dtype dtype = x->dtype;
    int64_t element = vg_dtype_size(dtype), depth = c->group_in * vg_volume(c->kernel),
            positions = vg_volume(c->out);
    char *x_sample = vg_on_device(x) + sample * c->groups * c->group_in * vg_volume(c->in) * element;
    vg_gpu_matrix outputs = {vg_on_device(y) +
                                 (sample * c->groups * c->group_out * positions + p->first) * element,
                             positions, c->group_out * positions, false};
    vg_gpu_matrix weights = {vg_on_device(forward || input_grad ? &call->in[1] : &call->out[0]), depth,
                             c->group_out * depth, input_grad};
    vg_gpu_matrix columns = {workspace, p->count, depth * p->count, !forward && !input_grad};
    if (input_grad) {
        vg_gpu_gemm(
            ctx, dtype,
            &(vg_gpu_product){depth, p->count, c->group_out, c->groups, weights, outputs, columns, false});
        fold(ctx, dtype, *p, workspace, x_sample);
        return;
    }
    unfold(ctx, dtype, *p, x_sample, workspace);
    if (forward)
        vg_gpu_gemm(ctx, dtype,
                    &(vg_gpu_product){c->group_out, p->count, depth, c->groups, weights, columns, outputs,
                                      call->in[2].buffer != NULL});
    else
        vg_gpu_gemm(ctx, dtype,
                    &(vg_gpu_product){c->group_out, depth, p->count, c->groups, outputs, columns, weights,
                                      sample > 0 || p->first > 0});
}

void vg_gpu_unfolded(vg_context *ctx, const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    vg_conv_arguments p = arguments_of(conv);
    int64_t position_bytes =
        conv->groups * conv->group_in * vg_volume(conv->kernel) * vg_dtype_size(call->in[0].dtype);
    int64_t positions = vg_volume(conv->out), most = vg_unfolded_positions(ctx, position_bytes);
    if (!most) return;
    most = vg_even_part(positions, most);
    void *workspace = vg_gpu_take(ctx, most * position_bytes, "convolution");
    if (call->kernel == VG_KERNEL_CONV_INPUT_GRAD || call->in[2].buffer)
        vg_gpu_start_from_bias(ctx, &call->out[0], &call->in[2]);
    for (int64_t sample = 0; sample < conv->batch; sample++) {
        for (p.first = 0; p.first < positions && vg_ok(ctx); p.first += most) {
            p.count = vg_min(most, positions - p.first);
            run_tile(ctx, call, &p, sample, workspace);
        }
    }
    vg_gpu_give(ctx, workspace, most * position_bytes);
}

bool vg_cuda_print_ptx(vg_context *ctx, const vg_conv *conv, vg_conv_algorithm algorithm, vg_dtype dtype,
                       int sm, FILE *stream) {
    vg_layer layer = arguments_of(conv).layer;
    vg_family family = algorithm == VG_CONV_DIRECT3D  ? VG_DIRECT
                       : algorithm == VG_CONV_WGRAD3D ? VG_WGRAD
                                                      : VG_UNFOLD;
    if (family == VG_DIRECT && !direct_can_run(&layer))
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                       "print_conv_ptx: direct3d needs a 3x3x3 kernel whose window fits in shared memory");
    vg_nvrtc nvrtc;
    if (!vg_load_nvrtc(ctx, ctx->device ? vg_gpu_of(ctx)->driver_version : INT32_MAX, &nvrtc)) return false;
    char *ptx = vg_compile(ctx, &nvrtc, &(vg_compilation){family, dtype, &layer, .sm = sm});
    if (ptx && fputs(ptx, stream) < 0) vg_fail(ctx, VG_ERROR_IO, "print_conv_ptx: cannot write to the stream");
    free(ptx);
    return vg_ok(ctx);
}
