// Pooling, resampling and padding, one output voxel at a time. Gradients scatter.
#include <math.h>

#include "core/arithmetic.h"
#include "kernels/reference/kernels.h"

// What one output index reads on one axis: first + k step for each k below `taps`, unless that is outside.
typedef struct reach {
    int64_t first, step, taps;
    double weights[2]; // of tap 0, and of the others
} reach;

static reach pooling_reach(const vg_resampling *w, int axis, int64_t in, int64_t o) {
    int64_t first = o * w->stride[axis] - w->padding[axis],
            end = vg_min(first + w->kernel[axis], in + w->padding[axis]);
    double size = (double)(w->counts_padding ? end - first : vg_min(end, in) - vg_max(first, 0));
    double weight = !w->divisor ? 1 / size : axis == 2 ? 1 / (double)w->divisor : 1;
    return (reach){first, w->dilation[axis], w->kernel[axis], {weight, weight}};
}

static reach adaptive_reach(int64_t in, int64_t out, int64_t o) {
    int64_t first = o * in / out, taps = vg_ceil_div((o + 1) * in, out) - first;
    return (reach){first, 1, taps, {1 / (double)taps, 1 / (double)taps}};
}

static reach linear_reach(const vg_resampling *w, int axis, int64_t in, int64_t o) {
    double centre = w->align_corners ? 0 : 0.5;
    double at = fmin(fmax(((double)o + centre) * w->scale[axis] - centre, 0), (double)(in - 1));
    double fraction = at - floor(at);
    return (reach){(int64_t)at, 1, fraction > 0 ? 2 : 1, {1 - fraction, fraction}};
}

static reach reach_of(const vg_resampling *w, int axis, int64_t in, int64_t out, int64_t o) {
    int64_t i = o - w->padding[axis];
    switch (w->kind) {
    case VG_RESAMPLE_POOL: return pooling_reach(w, axis, in, o);
    case VG_RESAMPLE_ADAPTIVE: return adaptive_reach(in, out, o);
    case VG_RESAMPLE_LINEAR: return linear_reach(w, axis, in, o);
    case VG_RESAMPLE_NEAREST:
        i = (int64_t)floorf((float)w->scale[axis] * ((float)o + (w->align_corners ? 0 : 0.5F)));
        break;
    case VG_RESAMPLE_REFLECT: i = i < 0 ? -i : i >= in ? in - 2 - (i - in) : i; break;
    case VG_RESAMPLE_CIRCULAR: i = i < 0 ? i + in : i >= in ? i - in : i; break;
    case VG_RESAMPLE_REPLICATE: break;
    }
    return (reach){vg_clamp_int(i, 0, in - 1), 1, 1, {1, 1}};
}

// Element `x` of the input is in the footprint of element `y` of the output.
typedef struct tap {
    int64_t x, y, place;
    double weight;
} tap;

static void for_each_tap(const vg_call *call, const vg_shape *x, const vg_shape *y,
                         void (*visit)(const vg_call *call, tap t)) {
    for (int64_t element = 0, count = vg_shape_numel(y); element < count; element++) {
        int64_t index[VG_MAX_RANK] = {0};
        vg_unravel(y, element, index);
        reach r[3];
        for (int axis = 0; axis < 3; axis++)
            r[axis] =
                reach_of(&call->params.resampling, axis, x->dims[2 + axis], y->dims[2 + axis], index[2 + axis]);
        for (int64_t place = 0; place < r[0].taps * r[1].taps * r[2].taps; place++) {
            const int64_t k[3] = {place / r[2].taps / r[1].taps, place / r[2].taps % r[1].taps,
                                  place % r[2].taps};
            double weight = 1;
            bool inside = true;
            for (int axis = 0; axis < 3; axis++) {
                index[2 + axis] = r[axis].first + k[axis] * r[axis].step;
                inside &= index[2 + axis] >= 0 && index[2 + axis] < x->dims[2 + axis];
                weight *= r[axis].weights[k[axis] > 0];
            }
            if (inside) visit(call, (tap){vg_ravel(x, index), element, place, weight});
        }
    }
}

static void add_to_output(const vg_call *call, tap t) {
    vg_output(call, 0)[t.y] += t.weight * vg_input(call, 0)[t.x];
}

void vg_reference_resample(vg_context *ctx, const vg_call *call) {
    vg_array_fill(ctx, &call->out[0], 0);
    for_each_tap(call, &call->in[0].shape, &call->out[0].shape, add_to_output);
}

static void add_to_input(const vg_call *call, tap t) {
    vg_output(call, 0)[t.x] += t.weight * vg_input(call, 0)[t.y];
}

void vg_reference_resample_grad(vg_context *ctx, const vg_call *call) {
    vg_array_fill(ctx, &call->out[0], 0);
    for_each_tap(call, &call->out[0].shape, &call->in[0].shape, add_to_input);
}

static void compete(const vg_call *call, tap t) {
    int32_t *winners = vg_array_data(&call->out[1]);
    double value = vg_input(call, 0)[t.x], *largest = &vg_output(call, 0)[t.y];
    if (value <= *largest || (isnan(*largest) && !isnan(value))) {
        if (winners && winners[t.y] < 0) winners[t.y] = (int32_t)t.place;
        return;
    }
    *largest = value;
    if (winners) winners[t.y] = (int32_t)t.place;
}

// A dilated footprint may miss the input altogether, and then keeps these first values.
void vg_reference_max_pool(vg_context *ctx, const vg_call *call) {
    vg_array_fill(ctx, &call->out[0], -INFINITY);
    if (call->out[1].buffer) vg_array_fill(ctx, &call->out[1], -1);
    for_each_tap(call, &call->in[0].shape, &call->out[0].shape, compete);
}

static void reward_winner(const vg_call *call, tap t) {
    const int32_t *winners = vg_array_data(&call->in[1]);
    if (winners[t.y] == t.place) vg_output(call, 0)[t.x] += vg_input(call, 0)[t.y];
}

void vg_reference_max_pool_grad(vg_context *ctx, const vg_call *call) {
    vg_array_fill(ctx, &call->out[0], 0);
    for_each_tap(call, &call->out[0].shape, &call->in[0].shape, reward_winner);
}
