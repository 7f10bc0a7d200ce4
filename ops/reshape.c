// Reshaping and casting, which keep the elements in their order.
#include <inttypes.h>

#include "ops/shapes.h"

// The same elements in row-major order with the shape and type of `wanted`; shared where that needs no change.
static vg_array recast(vg_context *ctx, const char *caller, const vg_array *array, const vg_array *wanted) {
    bool same_shape = vg_shape_equal(array->shape, wanted->shape);
    vg_array result = vg_converted(ctx, caller, array, wanted->dtype, same_shape ? array->layout : VG_PLANAR);
    result.shape = wanted->shape;
    return result;
}

static void recast_backward(vg_step *step) {
    vg_array grad = recast(step->ctx, step->name, &step->grad, &step->input_grads[0]);
    vg_step_pass(step, 0, &grad);
    if (grad.buffer != step->grad.buffer) step->algorithms[0] = "copy";
    vg_array_drop(step->ctx, &grad);
}

static vg_tensor finish_recast(vg_op *op, vg_array wanted) {
    vg_array result = recast(op->ctx, op->rule->name, &op->in[0], &wanted);
    if (result.buffer != op->in[0].buffer) op->algorithm = "copy";
    return vg_op_finish(op, result);
}

static bool infer_size(const vg_op *op, vg_shape *shape) {
    const vg_shape asked = *shape;
    int unknown = -1;
    for (int axis = 0; axis < shape->rank && axis < VG_MAX_RANK; axis++) {
        if (asked.dims[axis] >= 0) continue;
        if (asked.dims[axis] < -1 || unknown >= 0)
            return vg_fail(op->ctx, VG_ERROR_SHAPE,
                           "reshape: shape %s may have one size of -1 and no other negative one",
                           vg_show_shape(&asked).text);
        shape->dims[unknown = axis] = 1;
    }
    if (!vg_check_shape(op->ctx, "reshape", shape)) return false;
    int64_t count = vg_array_numel(&op->in[0]), known = vg_shape_numel(shape);
    if (unknown >= 0 && known > 0) shape->dims[unknown] = count / known;
    if (vg_shape_numel(shape) == count && (unknown < 0 || known > 0)) return true;
    return vg_fail(op->ctx, VG_ERROR_SHAPE,
                   "reshape: input %s has %" PRId64 " elements, which do not make shape %s",
                   vg_show_shape(&op->in[0].shape).text, count, vg_show_shape(&asked).text);
}

vg_tensor vg_reshape(vg_tensor input, vg_shape shape) {
    static const vg_op_rule rule = {"reshape", recast_backward, {{"input", VG_INPUT_ANY}}};
    const vg_shape asked = shape;
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !infer_size(&op, &shape)) return vg_op_failed(&op);
    op.arguments = (vg_op_arguments){.list = asked.dims, .count = asked.rank};
    return finish_recast(&op, vg_array_spec(op.in[0].dtype, shape));
}

static vg_tensor dequantize(vg_tensor input, vg_dtype dtype) {
    static const vg_op_rule rule = {"cast", NULL, {{"input", VG_INPUT_WEIGHT}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1)) return vg_op_failed(&op);
    if (!vg_is_floating(dtype))
        vg_fail(op.ctx, VG_ERROR_ARGUMENT, "cast: q4_k converts to f32 or f64, not to %s",
                vg_dtype_name(dtype));
    return vg_op_finish_with(
        &op, (vg_call){VG_KERNEL_DEQUANTIZE, .in = {op.in[0]}, .out = {vg_array_spec(dtype, op.in[0].shape)}});
}

vg_tensor vg_cast(vg_tensor input, vg_dtype dtype) {
    static const vg_op_rule rule = {"cast", recast_backward, {{"input", VG_INPUT_ANY}}};
    if (vg_is_valid(input) && vg_is_quantized(vg_dtype_of(input))) return dequantize(input, dtype);
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !vg_check_dtype(op.ctx, rule.name, dtype))
        return vg_op_failed(&op);
    return finish_recast(&op, vg_array_spec(dtype, op.in[0].shape));
}
