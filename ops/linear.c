// The fully connected layer. Leading axes fold into the rows of one matrix product.
#include <inttypes.h>

#include "ops/adapter.h"
#include "ops/shapes.h"

enum { INPUT, WEIGHT, BIAS };

static bool check_shapes(const vg_op *op) {
    const vg_shape *x = &op->in[INPUT].shape, *w = &op->in[WEIGHT].shape;
    if (w->rank != 2 || vg_shape_numel(w) == 0)
        return vg_fail(op->ctx, VG_ERROR_SHAPE, "linear: weight must be [Out,In] and not empty, but is %s",
                       vg_show_shape(w).text);
    if (x->rank == 0 || x->dims[x->rank - 1] != w->dims[1])
        return vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "linear: weight %s needs a last size of %" PRId64 ", but input is %s",
                       vg_show_shape(w).text, w->dims[1], vg_show_shape(x).text);
    return vg_op_check_vector(op, BIAS, w->dims[0], "one per output feature");
}

static vg_shape folded(const vg_shape *shape) {
    return VG_SHAPE(vg_shape_span(shape, 0, shape->rank - 1), shape->dims[shape->rank - 1]);
}

static vg_array as_matrix(vg_context *ctx, const vg_array *array) {
    return vg_reshaped(ctx, "linear", array, folded(&array->shape));
}

static vg_kernel kernel_for(const vg_array *weight) {
    return weight->dtype == VG_Q4_K ? VG_KERNEL_Q4K_MATMUL : VG_KERNEL_MATMUL;
}

static void backward(vg_step *step) {
    vg_array grad = as_matrix(step->ctx, &step->grad);
    vg_array input_grad = vg_array_spec(step->grad.dtype, folded(&step->input_grads[INPUT].shape));
    vg_step_run(
        step, INPUT,
        (vg_call){kernel_for(&step->saved[WEIGHT]), .in = {grad, step->saved[WEIGHT]}, .out = {input_grad}});
    vg_step_run(
        step, WEIGHT,
        (vg_call){VG_KERNEL_MATMUL, .in = {grad, step->saved[INPUT]}, .params.matmul.transpose_a = true});
    vg_step_sum_channels(step, BIAS, &grad);
    vg_array_drop(step->ctx, &grad);
}

static const vg_op_rule rule = {
    "linear", backward, {{"input", VG_INPUT_REAL}, {"weight", VG_INPUT_WEIGHT}, {"bias", VG_INPUT_OPTIONAL}}};

static vg_tensor product(vg_tensor input, vg_tensor weight, vg_tensor bias, const vg_conv_options *unused) {
    (void)unused;
    return vg_linear(input, weight, bias);
}

vg_tensor vg_linear(vg_tensor input, vg_tensor weight, vg_tensor bias) {
    if (vg_adapter_of(weight)) return vg_adapted_product(product, false, input, weight, bias, NULL);
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){input, weight, bias}, 3) || !check_shapes(&op))
        return vg_op_failed(&op);
    vg_shape shape = op.in[INPUT].shape;
    shape.dims[shape.rank - 1] = op.in[WEIGHT].shape.dims[0];
    if (!vg_check_shape(op.ctx, rule.name, &shape)) return vg_op_failed(&op);

    vg_array rows = as_matrix(op.ctx, &op.in[INPUT]);
    op.attributes.params.matmul.transpose_b = true;
    op.attributes.params.matmul.rounds_a =
        op.in[WEIGHT].dtype == VG_Q4_K && rows.dtype == VG_F32 && !op.ctx->q4k_exact;
    vg_call call = {kernel_for(&op.in[WEIGHT]), .in = {rows, op.in[WEIGHT], op.in[BIAS]},
                    .out = {vg_array_spec(op.in[INPUT].dtype, folded(&shape))}};
    vg_op_run(&op, &call);
    call.out[0].shape = shape;
    if (op.sources[WEIGHT]) op.saved[INPUT] = rows;
    if (op.sources[INPUT]) op.saved[WEIGHT] = op.in[WEIGHT];
    vg_tensor result = vg_op_finish(&op, call.out[0]);
    vg_array_drop(op.ctx, &rows);
    return result;
}
