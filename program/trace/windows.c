// The instructions for convolution, pooling and resampling.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "program/trace/translate.h"

// `pads` has the three widths before, and then the three after.
static vg_value *with_window(vg_value *y, const int64_t kernel[3], const int64_t stride[3],
                             const int64_t pads[6]) {
    return vg_with_ints(vg_with_ints(vg_with_ints(y, "kernel_shape", kernel, 3), "strides", stride, 3), "pads",
                        pads, 6);
}

// The op keeps neither the odd zero of `same_padding` nor its `output_padding`, but the sizes give them away.
static vg_value *conv(const vg_translation *t) {
    const vg_conv *c = &t->op->attributes.params.conv;
    bool is_transposed = strcmp(t->onnx_name, "ConvTranspose") == 0;
    int64_t pads[6], extra[3];
    for (int axis = 0; axis < 3; axis++) {
        int64_t extent = (c->kernel[axis] - 1) * c->dilation[axis] + 1;
        int64_t unused = c->in[axis] + 2 * c->padding[axis] - (c->out[axis] - 1) * c->stride[axis] - extent;
        pads[axis] = c->padding[axis];
        pads[3 + axis] = c->padding[axis] + vg_max(-unused, 0);
        extra[axis] = vg_max(unused, 0);
    }
    vg_value *y = with_window(vg_emit(t->program, NULL, t->onnx_name, t->in, 3), c->kernel, c->stride, pads);
    if (is_transposed) vg_with_ints(y, "output_padding", extra, 3);
    return vg_with_int(vg_with_ints(y, "dilations", c->dilation, 3), "group", c->groups);
}

// ---- Pooling ----

// Runtimes disagree on ceil_mode: on whether a last window may start in the padding, and on what it divides by.
// More padding at the end gives just our windows, at any size.
static void pool_pads(const vg_translation *t, int64_t pads[6]) {
    const vg_resampling *pool = &t->op->attributes.params.resampling;
    for (int axis = 0; axis < 3; axis++) {
        pads[axis] = pads[3 + axis] = pool->padding[axis];
        if (t->op->arguments.mode)
            pads[3 + axis] =
                vg_min((pool->kernel[axis] - 1) * pool->dilation[axis], pads[axis] + pool->stride[axis] - 1);
    }
}

static vg_value *padded(const vg_translation *t, const int64_t before[3], const int64_t after[3],
                        double value) {
    vg_value *pads =
        VG_INTS(t->program, 0, 0, before[0], before[1], before[2], 0, 0, after[0], after[1], after[2]);
    return VG_EMIT(t->program, "Pad", t->in[0], pads, vg_number(t->program, t->dtype, value));
}

static vg_value *max_pool(const vg_translation *t) {
    const vg_resampling *pool = &t->op->attributes.params.resampling;
    int64_t pads[6];
    pool_pads(t, pads);
    vg_value *x = t->in[0];
    // ONNX Runtime takes only pads below the kernel's size, whatever the dilation.
    if (pads[3] >= pool->kernel[0] || pads[4] >= pool->kernel[1] || pads[5] >= pool->kernel[2]) {
        x = padded(t, pads, pads + 3, -INFINITY);
        memset(pads, 0, sizeof pads);
    }
    return vg_with_ints(with_window(VG_EMIT(t->program, "MaxPool", x), pool->kernel, pool->stride, pads),
                        "dilations", pool->dilation, 3);
}

static vg_value *average_pool(const vg_translation *t) {
    const vg_resampling *pool = &t->op->attributes.params.resampling;
    int64_t pads[6];
    pool_pads(t, pads);
    vg_value *x = t->in[0];
    bool counts_pads = pool->counts_padding || pool->divisor;
    // The padding counts, but not what a window overhangs it by.
    if (pool->counts_padding && !pool->divisor && t->op->arguments.mode) {
        x = padded(t, pool->padding, pool->padding, 0);
        for (int i = 0; i < 6; i++) pads[i] -= pool->padding[i % 3];
        counts_pads = false;
    }
    vg_value *y = with_window(VG_EMIT(t->program, "AveragePool", x), pool->kernel, pool->stride, pads);
    vg_with_int(y, "count_include_pad", counts_pads);
    if (!pool->divisor) return y;
    double factor = (double)vg_volume(pool->kernel) / (double)pool->divisor;
    return VG_EMIT(t->program, "Mul", y, vg_number(t->program, t->dtype, factor));
}

// The matrix [in, out] that averages along one axis. Output o covers input i if i out - o in is above -out and
// below in.
static vg_value *averaging_matrix(const vg_translation *t, int axis) {
    vg_program *program = t->program;
    vg_value *in = vg_number(program, VG_I64, (double)t->op->in[0].shape.dims[axis]);
    vg_value *out = vg_number(program, VG_I64, (double)t->shape.dims[axis]);
    vg_value *zero = vg_number(program, VG_I64, 0), *end = VG_EMIT(program, "Mul", in, out);
    vg_value *rows =
        VG_EMIT(program, "Unsqueeze", VG_EMIT(program, "Range", zero, end, out), VG_INTS(program, 1));
    vg_value *offsets = VG_EMIT(program, "Sub", rows, VG_EMIT(program, "Range", zero, end, in));
    vg_value *above = VG_EMIT(program, "Greater", VG_EMIT(program, "Add", offsets, out), zero);
    vg_value *covers = VG_EMIT(program, "And", above, VG_EMIT(program, "Less", offsets, in));
    covers = vg_converted_to(program, covers, t->dtype);
    return VG_EMIT(program, "Div", covers, vg_reduced(program, "ReduceSum", covers, 1, true));
}

// ONNX has no such operator. Each pass averages the last axis, and moves it ahead of the other two.
static vg_value *adaptive_pool(const vg_translation *t) {
    vg_value *y = t->in[0];
    for (int axis = 4; axis >= 2; axis--) {
        y = VG_EMIT(t->program, "MatMul", y, averaging_matrix(t, axis));
        y = vg_with_ints(VG_EMIT(t->program, "Transpose", y), "perm", (int64_t[]){0, 1, 4, 2, 3}, 5);
    }
    return y;
}

// ---- Resampling ----

static vg_value *resize_scales(const vg_translation *t) {
    vg_context *ctx = t->program->ctx;
    float scales[5] = {1, 1};
    for (int axis = 2; axis < 5; axis++) {
        int64_t in = t->op->in[0].shape.dims[axis];
        // Like PyTorch, trilinear interpolation copies a side whose length stays the same.
        bool is_copied = t->op->attributes.params.resampling.scale[axis - 2] == 1 && in > 1;
        scales[axis] = is_copied ? 1 : (float)t->op->arguments.reals[axis - 2];
        if ((int64_t)((float)in * scales[axis]) != t->shape.dims[axis])
            vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                    "interpolate: ONNX holds scale_factor in f32, and %.9g does not take a side of %" PRId64
                    " to %" PRId64 "; give a size instead",
                    scales[axis], in, t->shape.dims[axis]);
    }
    return vg_constant_from(t->program, vg_from_data(ctx, VG_F32, VG_SHAPE(5), scales));
}

static vg_value *size_as_f32(vg_program *program, int64_t size) {
    return vg_converted_to(program, vg_number(program, VG_I64, (double)size), VG_F32);
}

// Where a position falls just on a border, rounding decides which voxel is the nearest. Resize divides by a
// scale where we multiply by its inverse, so this repeats our own steps, and gathers.
static vg_value *gather_nearest(const vg_translation *t) {
    vg_program *program = t->program;
    const vg_resampling *how = &t->op->attributes.params.resampling;
    vg_value *y = t->in[0];
    for (int axis = 2; axis < 5; axis++) {
        vg_value *in = size_as_f32(program, t->op->in[0].shape.dims[axis]),
                 *out = size_as_f32(program, t->shape.dims[axis]);
        vg_value *one = vg_number(program, VG_F32, 1);
        vg_value *scale = t->op->arguments.reals ? vg_number(program, VG_F32, how->scale[axis - 2])
                                                 : VG_EMIT(program, "Div", in, out);
        vg_value *at =
            VG_EMIT(program, "Range", vg_number(program, VG_F32, how->align_corners ? 0 : 0.5), out, one);
        at = VG_EMIT(program, "Min", VG_EMIT(program, "Mul", at, scale), VG_EMIT(program, "Sub", in, one));
        at = vg_converted_to(program, VG_EMIT(program, "Floor", at), VG_I64);
        y = vg_with_int(VG_EMIT(program, "Gather", y, at), "axis", axis);
    }
    return y;
}

static bool are_powers_of_two(const double factors[3]) {
    int exponent;
    return factors && frexp(factors[0], &exponent) == 0.5 && frexp(factors[1], &exponent) == 0.5 &&
           frexp(factors[2], &exponent) == 0.5;
}

static vg_value *interpolate(const vg_translation *t) {
    const vg_resampling *how = &t->op->attributes.params.resampling;
    bool is_linear = how->kind == VG_RESAMPLE_LINEAR;
    if (!is_linear && !are_powers_of_two(t->op->arguments.reals)) return gather_nearest(t);
    // With aligned corners, a scale factor decides nothing but the size.
    vg_value *y =
        t->op->arguments.reals && !(is_linear && how->align_corners)
            ? VG_EMIT(t->program, "Resize", t->in[0], NULL, resize_scales(t))
            : VG_EMIT(t->program, "Resize", t->in[0], NULL, NULL, vg_add_ints(t->program, t->shape.dims, 5));
    vg_with_text(y, "mode", is_linear ? "linear" : "nearest");
    if (!is_linear) vg_with_text(y, "nearest_mode", how->align_corners ? "floor" : "round_prefer_ceil");
    return vg_with_text(y, "coordinate_transformation_mode",
                        !how->align_corners ? "half_pixel"
                        : is_linear         ? "align_corners"
                                            : "asymmetric");
}

static vg_value *grid_sample(const vg_translation *t) {
    const vg_grid_sampling *how = &t->op->attributes.params.grid;
    vg_value *y = VG_EMIT(t->program, "GridSample", t->in[0], t->in[1]);
    vg_with_text(y, "mode", how->nearest ? "nearest" : "linear");
    vg_with_text(y, "padding_mode", VG_CHOICES("zeros", "border", "reflection")[how->padding]);
    return vg_with_int(y, "align_corners", how->align_corners);
}

static vg_value *affine_grid(const vg_translation *t) {
    const int64_t *grid = t->shape.dims;
    vg_value *size = VG_INTS(t->program, grid[0], 1, grid[1], grid[2], grid[3]);
    return vg_with_int(VG_EMIT(t->program, "AffineGrid", t->in[0], size), "align_corners",
                       t->op->arguments.mode);
}

const vg_translator vg_window_translators[] = {{"conv3d", conv, "Conv"},
                                               {"conv_transpose3d", conv, "ConvTranspose"},
                                               {"max_pool3d", .translate = max_pool},
                                               {"avg_pool3d", .translate = average_pool},
                                               {"adaptive_avg_pool3d", .translate = adaptive_pool},
                                               {"interpolate", .translate = interpolate},
                                               {"grid_sample", .translate = grid_sample},
                                               {"affine_grid", .translate = affine_grid},
                                               {0}};
