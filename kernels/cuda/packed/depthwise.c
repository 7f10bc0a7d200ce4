// depthwise3d: convolutions with a group for each channel. device/depthwise.cu explains the kernels.
//
// The kernels know no dilation. An axis is taken apart into phases, each of which is an undilated convolution.
// With dilation 3 and stride 1, outputs 0, 3, 6, ... read inputs 0, 3, 6, ... as if those were neighbours, and
// so do the phases that start at 1 and 2. In general, with g = gcd(stride, dilation), there are dilation / g
// phases of stride / g. The taps then reach only every g-th voxel of x. Going backward, the gaps between those
// voxels are phases too, whose gradient is zero.
#include "kernels/cuda/packed/blocking.h"
#include "kernels/cuda/packed/rows.h"
#include "kernels/cuda/packed/sums.h"

enum { MOST_TAPS = 7, MOST_STRIDE = 4, MOST_DILATION = 64, PATCH = 4, SECTOR_BYTES = 2 * VG_CHUNK_BYTES };

// The driver keeps some of a multiprocessor's shared memory for each block.
enum { RESERVED_SHARED_BYTES = 1024 };

// A weight gradient has at most this many blocks for each multiprocessor. Those are whole rounds, whether it
// holds one, two or three at a time.
enum { WGRAD_BLOCKS = 6 };

typedef struct layout {
    vg_depthwise_blocking blocking;
    vg_depthwise_walk walk;
    int64_t sample_tiles, sectors, shared_bytes;
} layout;

// ---- The layout of a pass ----

static int64_t common_factor(int64_t a, int64_t b) {
    return b ? common_factor(b, a % b) : a;
}

static int64_t rounded_down(int64_t number, int64_t divisor) {
    return number / divisor - (number % divisor < 0);
}

static void set_side(vg_depthwise_side *side, int axis, int64_t size, int64_t origin, int64_t step,
                     int64_t phase_step) {
    side->size[axis] = (int)size, side->origin[axis] = (int)origin;
    side->step[axis] = (int)step, side->phase_step[axis] = (int)phase_step;
}

// In a phase, y's entry j and tap k meet x's entry j * stride + k. Returns false if the kernels cannot do it.
static bool lay_out_axis(layout *l, const vg_conv *conv, int axis, bool backwards) {
    int64_t taps = conv->kernel[axis], dilation = taps > 1 ? conv->dilation[axis] : conv->stride[axis];
    if (taps > MOST_TAPS || dilation < 1 || dilation > MOST_DILATION) return false;
    int64_t factor = common_factor(conv->stride[axis], dilation), stride = conv->stride[axis] / factor;
    int64_t phases = dilation / factor, gaps = backwards ? factor : 1, padding = conv->padding[axis];
    if (stride > MOST_STRIDE || vg_max(conv->in[axis], conv->out[axis]) > INT32_MAX / 2) return false;
    vg_depthwise_axis *a = &l->blocking.axes[axis];
    vg_depthwise_side *x = backwards ? &l->walk.out : &l->walk.in, *y = backwards ? &l->walk.in : &l->walk.out;
    *a = (vg_depthwise_axis){(int)taps, backwards ? 1 : (int)stride, .classes = backwards ? (int)stride : 1};
    int64_t first_x = 0, first_y = 0;
    if (backwards) {
        // The entries start with the first that lies inside x in some phase.
        first_x = -rounded_down((phases - 1) * conv->stride[axis] + gaps - 1 - padding, dilation);
        first_y = -rounded_down(taps - 1 - first_x, stride);
        a->skip = (int)(first_y * stride + taps - 1 - first_x);
    }
    set_side(x, axis, conv->in[axis], first_x * dilation - padding, dilation, conv->stride[axis]);
    set_side(y, axis, conv->out[axis], first_y * phases, phases, 1);
    a->patch = axis ? PATCH / (int)stride * a->classes : a->classes;
    int tile = a->patch * (axis ? 2 : l->blocking.depth);
    a->halo = ((tile - 1) * a->stride + a->taps - 1 - a->skip) / a->classes + 1;
    const vg_depthwise_side *out = &l->walk.out;
    int64_t tiles = vg_ceil_div((int64_t)out->size[axis] - out->origin[axis], (int64_t)tile * out->step[axis]);
    l->walk.tiles[axis] = vg_divisor_of(tiles);
    l->walk.phases[axis] = vg_divisor_of(phases), l->walk.gaps[axis] = vg_divisor_of(gaps);
    l->walk.has_phases |= phases * gaps > 1;
    l->sample_tiles *= tiles * phases * gaps;
    return l->sample_tiles <= INT32_MAX;
}

static int64_t bytes_of_box(int planes, int height, int width) {
    return planes * (vg_round_up((int64_t)height * width, 4) + 1) * SECTOR_BYTES;
}

// After the halo comes dy's tile, or the weights. In the end, the sums that the block still has to join take
// the place of all that: each warp's plane of taps, or each patch's four moments.
static int64_t shared_bytes_of(const vg_depthwise_blocking *b) {
    const vg_depthwise_axis *a = b->axes;
    int64_t halo = bytes_of_box(a[0].halo, a[1].halo, a[2].halo), plane_taps = (int64_t)a[1].taps * a[2].taps;
    int64_t for_all_channels = SECTOR_BYTES / b->element_bytes * (int64_t)sizeof(float);
    if (b->is_wgrad)
        return vg_max(halo + bytes_of_box(b->depth, 2 * a[1].patch, 2 * a[2].patch),
                      for_all_channels * plane_taps * (b->threads / 32));
    return vg_max(halo + for_all_channels * (a[0].taps * plane_taps | 1), for_all_channels * 4 * 4 * b->depth);
}

// The tile is 8 patches deep if that fits, and otherwise 4. The kernels count a plane's words in 32 bits.
static bool lay_out(const vg_context *ctx, const vg_call *call, layout *l) {
    const vg_conv *conv = &call->params.conv;
    int element_bytes = vg_packed_element_bytes(ctx);
    int64_t sectors = vg_ceil_div(conv->groups * element_bytes, SECTOR_BYTES);
    if (vg_max(conv->in[1] * conv->in[2], conv->out[1] * conv->out[2]) > INT32_MAX / 8 / sectors ||
        conv->groups > INT32_MAX / (MOST_TAPS * MOST_TAPS * MOST_TAPS))
        return false;
    for (int depth = 8; depth >= 4; depth /= 2) {
        *l = (layout){{element_bytes, call->kernel == VG_KERNEL_CONV_WEIGHT_GRAD, depth, .threads = 32 * depth},
                      .sample_tiles = 1,
                      .sectors = sectors};
        for (int axis = 0; axis < 3; axis++)
            if (!lay_out_axis(l, conv, axis, call->kernel == VG_KERNEL_CONV_INPUT_GRAD)) return false;
        int planes = l->blocking.axes[0].taps;
        if (l->blocking.is_wgrad) l->blocking.threads = 32 * planes * (planes <= 2 ? 4 : planes <= 4 ? 2 : 1);
        l->shared_bytes = shared_bytes_of(&l->blocking);
        if (l->shared_bytes + RESERVED_SHARED_BYTES <= vg_gpu_of(ctx)->shared_bytes)
            return l->sample_tiles * sectors <= INT32_MAX / conv->batch;
    }
    return false;
}

vg_fit vg_gpu_depthwise_fit(const vg_context *ctx, const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    layout l;
    bool suits = conv->group_in == 1 && conv->group_out == 1 && vg_gpu_can_pack(ctx) && lay_out(ctx, call, &l);
    return suits ? VG_FIT_GOOD : VG_FIT_NONE;
}

vg_depthwise_blocking vg_depthwise_blocking_for(const vg_context *ctx, const vg_call *call) {
    layout l = {0};
    lay_out(ctx, call, &l);
    return l.blocking;
}

// ---- The passes ----

static void launch(vg_context *ctx, const layout *l, int64_t tiles, const void *arguments, size_t bytes) {
    vg_gpu_launch(ctx,
                  (vg_launch){VG_DEPTHWISE, l->blocking.is_wgrad ? "depthwise_wgrad" : "depthwise", VG_F32,
                              tiles * l->sectors, l->blocking.threads, .constants = (const int *)&l->blocking,
                              .constant_count = sizeof l->blocking / sizeof(int),
                              .shared_bytes = (int)l->shared_bytes},
                  arguments, bytes);
}

void vg_gpu_depthwise(vg_context *ctx, const vg_call *call) {
    layout l;
    if (!lay_out(ctx, call, &l)) return;
    vg_packed_input x = vg_begin_packed_input(ctx, call->op, &call->in[0], VG_MAY_BE_NORMALIZED),
                    residual = {0};
    if (call->in[VG_CONV_RESIDUAL].buffer)
        residual = vg_begin_packed_input(ctx, call->op, &call->in[VG_CONV_RESIDUAL], 0);
    vg_depthwise_arguments p = {l.walk,
                                x.operand.parts[0],
                                vg_packed_output(ctx, call->op, &call->out[0], NULL).parts[0],
                                vg_divisor_of(l.sectors),
                                .sample_tiles = (int)l.sample_tiles,
                                .backwards = call->kernel == VG_KERNEL_CONV_INPUT_GRAD,
                                .quantized = vg_is_quantized(call->in[1].dtype),
                                .leak = vg_leak_of(call->activation),
                                .weight = vg_on_device(&call->in[1]),
                                .residual = residual.operand.parts[0].values,
                                .bias = (const float *)vg_on_device(&call->in[2])};
    p.tile_moments =
        vg_tile_moments_output(ctx, call->op, &call->out[1], l.sample_tiles, vg_array_positions(&call->out[0]));
    launch(ctx, &l, call->params.conv.batch * l.sample_tiles, &p, sizeof p);
    vg_end_packed_input(ctx, &residual);
    vg_end_packed_input(ctx, &x);
}

void vg_gpu_depthwise_wgrad(vg_context *ctx, const vg_call *call) {
    layout l;
    if (!lay_out(ctx, call, &l)) return;
    vg_packed_input x = vg_begin_packed_input(ctx, call->op, &call->in[0], VG_MAY_BE_NORMALIZED);
    vg_packed_input dy = vg_begin_packed_input(ctx, call->op, &call->in[1], VG_MAY_BE_NORMALIZED);
    int64_t tiles = call->params.conv.batch * l.sample_tiles;
    int64_t most_splits = vg_max(1, (int64_t)WGRAD_BLOCKS * vg_gpu_of(ctx)->multiprocessors / l.sectors);
    most_splits = vg_gpu_limit_blocks(ctx, vg_min(most_splits, tiles));
    vg_depthwise_wgrad_arguments p = {l.walk,
                                      x.operand.parts[0],
                                      dy.operand.parts[0],
                                      vg_divisor_of(l.sectors),
                                      .tile_count = (int)tiles,
                                      .splits = (int)vg_ceil_div(tiles, vg_ceil_div(tiles, most_splits))};
    int64_t bytes = p.splits * call->out[0].buffer->bytes;
    p.result = vg_ok(ctx) ? vg_gpu_take(ctx, bytes, call->op) : NULL;
    launch(ctx, &l, p.splits, &p, sizeof p);
    vg_sum_splits(ctx, p.result, p.splits, vg_array_numel(&call->out[0]), (float *)vg_on_device(&call->out[0]));
    vg_gpu_give(ctx, p.result, bytes);
    vg_end_packed_input(ctx, &dy);
    vg_end_packed_input(ctx, &x);
}
