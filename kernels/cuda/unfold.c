// im2col3d and col2im3d: a convolution as cuBLAS products on an unfolded tile of the input.
#include "kernels/cuda/kernels.h"
#include "kernels/shared/host_checks.h"

enum { TILE_MULTIPLE = 32 };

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

// A tile's length is the pitch of its unfolded matrix and the offset of the next tile's outputs, and cuBLAS
// takes slower kernels unless both are multiples of 16 bytes. A multiple of 32 also starts each row on a cache
// line.
static int64_t tile_length(int64_t positions, int64_t most) {
    if (most >= positions || most < TILE_MULTIPLE) return vg_even_part(positions, most);
    return TILE_MULTIPLE * vg_even_part(vg_ceil_div(positions, TILE_MULTIPLE), most / TILE_MULTIPLE);
}

// If the tile does not fit in memory, that is an error: a smaller one would change the last bits of the result.
void vg_gpu_unfolded(vg_context *ctx, const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    vg_conv_arguments p = vg_gpu_conv_arguments(conv);
    int64_t position_bytes =
        conv->groups * conv->group_in * vg_volume(conv->kernel) * vg_dtype_size(call->in[0].dtype);
    int64_t positions = vg_volume(conv->out), most = vg_unfolded_positions(ctx, position_bytes);
    if (!most) return;
    most = tile_length(positions, most);
    void *workspace = vg_gpu_take(ctx, most * position_bytes, "convolution (see vg_set_workspace_limit)");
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
