// Pooling and resampling.
#include "ops/resample.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "kernels/integers.h"
#include "ops/conv_options.h"
#include "ops/shapes.h"

void vg_resample_backward(vg_step *step) {
    vg_step_run(step, 0,
                (vg_call){VG_KERNEL_RESAMPLE_GRAD, .in = {step->grad}, .params = step->attributes->params});
}

static vg_array resized(const vg_array *x, vg_dtype dtype, const int64_t size[3]) {
    return vg_array_spec(dtype, VG_SHAPE(x->shape.dims[0], x->shape.dims[1], size[0], size[1], size[2]));
}

vg_tensor vg_resample_finish(vg_op *op, const int64_t size[3]) {
    vg_call call = {VG_KERNEL_RESAMPLE, .in = {op->in[0]}, .out = {resized(&op->in[0], op->in[0].dtype, size)},
                    .params = op->attributes.params};
    op->algorithm = vg_run_in_any_type(op->ctx, op->rule->name, &call);
    return vg_op_finish(op, call.out[0]);
}

static void max_pool_backward(vg_step *step) {
    vg_step_run(step, 0,
                (vg_call){VG_KERNEL_MAX_POOL_GRAD, .in = {step->grad, step->saved[0]},
                          .params = step->attributes->params});
}

static const vg_op_rule max_rule = {"max_pool3d", max_pool_backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule average_rule = {"avg_pool3d", vg_resample_backward, {{"input", VG_INPUT_REAL}}};

static bool is_left_out(const int64_t triple[3]) {
    return !triple[0] && !triple[1] && !triple[2];
}

static bool resolve_pool_options(const vg_op *op, vg_pool_options *options) {
    vg_context *ctx = op->ctx;
    const char *name = op->rule->name;
    bool takes_max = op->rule == &max_rule;
    if (!VG_CHECK_RESERVED(ctx, name, options)) return false;
    if (is_left_out(options->kernel_size)) {
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the options must give a kernel_size", name);
        return false;
    }
    if (is_left_out(options->stride)) memcpy(options->stride, options->kernel_size, sizeof options->stride);
    if (!vg_resolve_triple(ctx, name, "kernel_size", options->kernel_size, 1) ||
        !vg_resolve_triple(ctx, name, "stride", options->stride, 1) ||
        !vg_resolve_triple(ctx, name, "padding", options->padding, 0) ||
        !vg_resolve_triple(ctx, name, "dilation", options->dilation, 1) ||
        !vg_check_int(ctx, name, "the kernel's volume", vg_volume(options->kernel_size), 1, INT32_MAX))
        return false;
    if (takes_max && (options->count_exclude_pad || options->divisor_override))
        return vg_fail(ctx, VG_ERROR_ARGUMENT,
                       "%s: count_exclude_pad and divisor_override are for average pooling", name);
    if (!takes_max && vg_volume(options->dilation) > 1)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: dilation is for max pooling", name);
    return !options->divisor_override ||
           vg_check_int(ctx, name, "divisor_override", vg_int_option(options->divisor_override, 0), 1,
                        INT64_MAX);
}

// The size of the result on one axis; 0 after an error.
static int64_t pooled_size(const vg_op *op, const vg_pool_options *options, int axis) {
    int64_t size = op->in[0].shape.dims[2 + axis], kernel = options->kernel_size[axis],
            stride = options->stride[axis];
    int64_t padding = options->padding[axis],
            room = size + 2 * padding - options->dilation[axis] * (kernel - 1) - 1;
    int64_t result = (options->ceil_mode ? vg_ceil_div : vg_floor_div)(room, stride) + 1;
    if (options->ceil_mode && (result - 1) * stride >= size + padding) result--;
    if (padding > kernel / 2)
        vg_fail(op->ctx, VG_ERROR_ARGUMENT,
                "%s: padding %" PRId64 " on %c is more than half of kernel size %" PRId64, op->rule->name,
                padding, "DHW"[axis], kernel);
    if (result < 1)
        vg_fail(op->ctx, VG_ERROR_SHAPE,
                "%s: no output is left on %c: input is %s, with kernel size %" PRId64 " and padding %" PRId64
                " there",
                op->rule->name, "DHW"[axis], vg_show_shape(&op->in[0].shape).text, kernel, padding);
    return vg_ok(op->ctx) ? result : 0;
}

static bool begin_pooling(vg_op *op, const vg_op_rule *rule, vg_tensor input, const vg_pool_options *given,
                          int64_t size[3]) {
    vg_pool_options options = given ? *given : (vg_pool_options){0};
    if (!vg_op_begin(op, rule, &input, 1) || !resolve_pool_options(op, &options) || !vg_check_volume(op))
        return false;
    op->arguments.mode = options.ceil_mode;
    vg_resampling *resampling = &op->attributes.params.resampling;
    *resampling = (vg_resampling){VG_RESAMPLE_POOL, .counts_padding = !options.count_exclude_pad,
                                  .divisor = options.divisor_override};
    for (int axis = 0; axis < 3; axis++) {
        resampling->kernel[axis] = options.kernel_size[axis];
        resampling->stride[axis] = options.stride[axis];
        resampling->padding[axis] = options.padding[axis];
        resampling->dilation[axis] = options.dilation[axis];
        size[axis] = pooled_size(op, &options, axis);
    }
    return vg_ok(op->ctx);
}

vg_tensor vg_max_pool3d(vg_tensor input, const vg_pool_options *options) {
    vg_op op;
    int64_t size[3];
    if (!begin_pooling(&op, &max_rule, input, options, size)) return vg_op_failed(&op);
    vg_call call = {VG_KERNEL_MAX_POOL, .in = {op.in[0]}, .out = {resized(&op.in[0], op.in[0].dtype, size)}};
    if (op.sources[0]) call.out[1] = resized(&op.in[0], VG_I32, size);
    vg_op_run(&op, &call);
    op.saved[0] = call.out[1];
    vg_tensor result = vg_op_finish(&op, call.out[0]);
    vg_array_drop(op.ctx, &call.out[1]);
    return result;
}

vg_tensor vg_avg_pool3d(vg_tensor input, const vg_pool_options *options) {
    vg_op op;
    int64_t size[3];
    return begin_pooling(&op, &average_rule, input, options, size) ? vg_resample_finish(&op, size)
                                                                   : vg_op_failed(&op);
}

vg_tensor vg_adaptive_avg_pool3d(vg_tensor input, vg_shape output_size) {
    static const vg_op_rule rule = {"adaptive_avg_pool3d", vg_resample_backward, {{"input", VG_INPUT_REAL}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !vg_check_volume(&op) ||
        !vg_check_shape(op.ctx, rule.name, &output_size))
        return vg_op_failed(&op);
    if (output_size.rank != 3) {
        vg_fail(op.ctx, VG_ERROR_SHAPE, "%s: output_size must be [D,H,W], but is %s", rule.name,
                vg_show_shape(&output_size).text);
        return vg_op_failed(&op);
    }
    // A reduction spreads one long sum over the threads, and rounds less.
    if (vg_shape_numel(&output_size) == 1) return vg_mean_axes(input, VG_AXES(2, 3, 4), true);
    op.attributes.params.resampling = (vg_resampling){.kind = VG_RESAMPLE_ADAPTIVE};
    return vg_resample_finish(&op, output_size.dims);
}

static bool check_interpolation(const vg_op *op, const vg_interpolate_options *options) {
    const double *factor = options->scale_factor;
    if (!VG_CHECK_RESERVED(op->ctx, op->rule->name, options) ||
        !vg_check_int(op->ctx, op->rule->name, "mode", options->mode, VG_INTERPOLATE_NEAREST,
                      VG_INTERPOLATE_NEAREST_EXACT))
        return false;
    if (options->align_corners && options->mode != VG_INTERPOLATE_TRILINEAR)
        return vg_fail(op->ctx, VG_ERROR_ARGUMENT,
                       "interpolate: align_corners is for VG_INTERPOLATE_TRILINEAR, but the mode is "
                       "VG_INTERPOLATE_NEAREST%s",
                       options->mode == VG_INTERPOLATE_NEAREST ? "" : "_EXACT");
    if (!vg_is_floating(op->in[0].dtype) && options->mode == VG_INTERPOLATE_TRILINEAR)
        return vg_fail(op->ctx, VG_ERROR_ARGUMENT,
                       "interpolate: input must be f32 or f64 for VG_INTERPOLATE_TRILINEAR, but is %s; "
                       "resample labels with VG_INTERPOLATE_NEAREST_EXACT, or see vg_cast",
                       vg_dtype_name(op->in[0].dtype));
    return is_left_out(options->size) != (factor[0] == 0 && factor[1] == 0 && factor[2] == 0) ||
           vg_fail(op->ctx, VG_ERROR_ARGUMENT,
                   "interpolate: the options must give either size or scale_factor");
}

// Sets the scale on one axis and returns the size there; 0 after an error.
static int64_t interpolated_size(vg_op *op, const vg_interpolate_options *options, int axis) {
    const char *name = op->rule->name;
    int64_t in = op->in[0].shape.dims[2 + axis], out = vg_int_option(options->size[axis], 0);
    double factor = vg_real_option(options->scale_factor[axis], 0),
           *scale = &op->attributes.params.resampling.scale[axis];
    bool scales = is_left_out(options->size);
    if (scales && vg_check_real(op->ctx, name, "scale_factor", factor, VG_POSITIVE))
        out = (int64_t)fmin((double)in * factor, 0x1p62);
    if (!vg_check_int(op->ctx, name, scales ? "each size times its scale_factor" : "each size", out, 1,
                      INT64_MAX))
        return 0;
    if (options->align_corners)
        *scale = out > 1 ? (double)(in - 1) / (double)(out - 1) : 0;
    else
        *scale = scales && (out != in || options->mode != VG_INTERPOLATE_TRILINEAR) ? 1 / factor
                                                                                    : (double)in / (double)out;
    return out;
}

vg_tensor vg_interpolate(vg_tensor input, const vg_interpolate_options *options) {
    static const vg_op_rule rule = {"interpolate", vg_resample_backward, {{"input", VG_INPUT_ANY}}};
    vg_interpolate_options given = options ? *options : (vg_interpolate_options){0};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !check_interpolation(&op, &given) || !vg_check_volume(&op))
        return vg_op_failed(&op);
    // The kernels take align_corners to mean that positions count from the centre of the first voxel, without
    // the shift by half a voxel. That is all that the two nearest modes differ in.
    op.attributes.params.resampling =
        (vg_resampling){given.mode == VG_INTERPOLATE_TRILINEAR ? VG_RESAMPLE_LINEAR : VG_RESAMPLE_NEAREST,
                        .align_corners = given.align_corners || given.mode == VG_INTERPOLATE_NEAREST};
    op.arguments.reals = is_left_out(given.size) ? given.scale_factor : NULL;
    int64_t size[3];
    for (int axis = 0; axis < 3; axis++) size[axis] = interpolated_size(&op, &given, axis);
    return vg_resample_finish(&op, size);
}
