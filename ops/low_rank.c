#include "ops/low_rank.h"

#include "core/arithmetic.h"

// With a row for each index of its first axis. The caller drops it.
static vg_array as_matrix(vg_context *ctx, const char *op, const vg_array *array) {
    vg_array matrix = vg_converted(ctx, op, array, array->dtype, VG_PLANAR);
    matrix.shape = VG_SHAPE(array->shape.dims[0], vg_shape_span(&array->shape, 1, array->shape.rank));
    matrix.layout = VG_PLANAR, matrix.seam = 0;
    return matrix;
}

// The product of two arrays as matrices, in this shape. Absent on failure.
static vg_array product(vg_context *ctx, const char *op, const vg_array *a, bool transpose_a, const vg_array *b,
                        bool transpose_b, vg_shape shape) {
    vg_call call = {
        VG_KERNEL_MATMUL, .in = {as_matrix(ctx, op, a), as_matrix(ctx, op, b)},
        .out = {vg_array_spec(a->dtype, VG_SHAPE(shape.dims[0], vg_shape_span(&shape, 1, shape.rank)))},
        .params.matmul = {.transpose_a = transpose_a, .transpose_b = transpose_b}};
    const bool is_done = vg_run(ctx, op, &call);
    vg_call_drop_inputs(ctx, &call);
    call.out[0].shape = shape;
    return is_done ? call.out[0] : (vg_array){0};
}

vg_array vg_folded_weight(vg_context *ctx, const char *op, const vg_array *weight, const vg_array *a,
                          const vg_array *b) {
    vg_call decode = {VG_KERNEL_DEQUANTIZE, .in = {*weight, *a, *b},
                      .out = {vg_array_spec(a->dtype, weight->shape)}, .op = op};
    if (vg_is_quantized(weight->dtype) && vg_would_fuse(ctx, &decode, VG_ADDS_LOW_RANK))
        return vg_run(ctx, op, &decode) ? decode.out[0] : (vg_array){0};
    vg_call sum = {VG_KERNEL_MAP, .in = {product(ctx, op, b, false, a, false, weight->shape), *weight},
                   .out = {vg_array_spec(a->dtype, weight->shape)}, .params.map.function = VG_MAP_ADD,
                   .may_overwrite_input = true};
    const bool is_done = vg_run(ctx, op, &sum);
    vg_array_drop(ctx, &sum.in[0]);
    return is_done ? sum.out[0] : (vg_array){0};
}

// ---- Gradients ----
//
// With G the gradient of the whole weight, A's is B' G and B's is G A'. Either G is computed, or the factors go
// to the activations first, which leaves two convolutions with as many output channels as the rank.

// In multiply-adds for each position, at the speeds that the cpu's kernels reach. A GPU multiplies so fast that
// the thin layers' further passes over memory never pay.
static bool thin_layers_are_cheaper(const vg_context *ctx, const vg_conv *c, int64_t rank) {
    const double depth = (double)(c->group_in * vg_volume(c->kernel)), outputs = (double)c->group_out;
    double whole = depth * outputs / (ctx->precision == VG_PRECISION_MIXED ? 1.3 : 1);
    for (int axis = 0; axis < 3; axis++)
        if (c->stride[axis] == 1 && c->kernel[axis] >= 3) whole /= 1.6; // by Winograd's method
    const double thin =
        (double)vg_max(rank, 4) * ((vg_volume(c->stride) == 1 ? 2.2 : 4.4) * depth + 12 * outputs) +
        10 * (double)c->group_in * (double)vg_volume(c->stride);
    return !vg_runs_on_device(ctx) && thin < whole;
}

static vg_array convolve(const vg_step *step, vg_kernel kernel, vg_conv conv, const vg_array *first,
                         const vg_array *second, vg_shape shape) {
    const vg_conv_algorithms *forced = &step->attributes->algorithms;
    vg_call call = {kernel,
                    .in = {*first, *second},
                    .out = {vg_array_spec(first->dtype, shape)},
                    .params.conv = conv,
                    .gives_gradient = true,
                    .forced_algorithm = kernel == VG_KERNEL_CONV_FORWARD      ? forced->forward
                                        : kernel == VG_KERNEL_CONV_INPUT_GRAD ? forced->input_grad
                                                                              : forced->weight_grad};
    return vg_run(step->ctx, step->name, &call) ? call.out[0] : (vg_array){0};
}

static void give(vg_step *step, int index, vg_array gradient, const char *algorithm) {
    step->input_grads[index].buffer = gradient.buffer;
    step->input_grads[index].layout = gradient.layout;
    step->algorithms[index] = algorithm;
}

static void through_thin_layers(vg_step *step, const vg_array *x, const vg_array *y) {
    const vg_array *a = &step->saved[VG_SAVED_A], *b = &step->saved[VG_SAVED_B];
    vg_conv down = step->attributes->params.conv;
    vg_conv up = {
        down.batch,           1, a->shape.dims[0], down.group_out, .kernel = {1, 1, 1}, .stride = {1, 1, 1},
        .dilation = {1, 1, 1}};
    for (int axis = 0; axis < 3; axis++) up.in[axis] = up.out[axis] = down.out[axis];
    vg_shape between = y->shape;
    between.dims[1] = down.group_out = up.group_in;
    if (step->needs[VG_LOW_RANK_A]) {
        vg_array pulled = convolve(step, VG_KERNEL_CONV_INPUT_GRAD, up, y, b, between);
        give(step, VG_LOW_RANK_A, convolve(step, VG_KERNEL_CONV_WEIGHT_GRAD, down, x, &pulled, a->shape),
             "thin");
        vg_array_drop(step->ctx, &pulled);
    }
    if (step->needs[VG_LOW_RANK_B]) {
        vg_array pushed = convolve(step, VG_KERNEL_CONV_FORWARD, down, x, a, between);
        give(step, VG_LOW_RANK_B, convolve(step, VG_KERNEL_CONV_WEIGHT_GRAD, up, &pushed, y, b->shape), "thin");
        vg_array_drop(step->ctx, &pushed);
    }
}

void vg_low_rank_gradients(vg_step *step, const vg_array *x, const vg_array *y, const vg_array *whole) {
    vg_context *ctx = step->ctx;
    const vg_conv *conv = &step->attributes->params.conv;
    const vg_array *a = &step->saved[VG_SAVED_A], *b = &step->saved[VG_SAVED_B];
    if (!step->needs[VG_LOW_RANK_A] && !step->needs[VG_LOW_RANK_B]) return;
    if (!whole->buffer && thin_layers_are_cheaper(ctx, conv, a->shape.dims[0])) {
        through_thin_layers(step, x, y);
        return;
    }
    vg_shape shape = a->shape;
    shape.dims[0] = conv->group_out;
    vg_array g =
        whole->buffer ? vg_array_share(whole) : convolve(step, VG_KERNEL_CONV_WEIGHT_GRAD, *conv, x, y, shape);
    if (step->needs[VG_LOW_RANK_A] && g.buffer)
        give(step, VG_LOW_RANK_A, product(ctx, step->name, b, true, &g, false, a->shape), "whole");
    if (step->needs[VG_LOW_RANK_B] && g.buffer)
        give(step, VG_LOW_RANK_B, product(ctx, step->name, &g, false, a, true, b->shape), "whole");
    vg_array_drop(ctx, &g);
}
