// Reshaping, casting and joining.
#include <inttypes.h>

#include "core/options.h"
#include "ops/shapes.h"

// The same elements in row-major order with the shape and type of `wanted`; shared where that needs no change.
static vg_array recast(vg_context *ctx, const char *caller, const vg_array *array, const vg_array *wanted) {
    bool same_shape = vg_shape_equal(array->shape, wanted->shape);
    vg_array result = vg_array_as(ctx, caller, array, wanted->dtype, same_shape ? array->layout : VG_PLANAR);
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
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !infer_size(&op, &shape)) return vg_op_failed(&op);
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
    if (vg_is_valid(input) && vg_dtype_of(input) == VG_Q4_K) return dequantize(input, dtype);
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !vg_check_dtype(op.ctx, rule.name, dtype))
        return vg_op_failed(&op);
    return finish_recast(&op, vg_array_spec(dtype, op.in[0].shape));
}

// Checks the whole list, so that messages give the caller's own indices however it is then split.
static bool check_pieces(vg_context *ctx, const vg_tensor *inputs, int64_t count, int *axis) {
    const vg_array *first = NULL;
    for (int64_t i = 0; i < count; i++) {
        char name[32] = "";
        if (!vg_is_valid(inputs[i]) || inputs[i].context != ctx)
            snprintf(name, sizeof name, "input %" PRId64, i);
        const vg_slot *slot = vg_use(ctx, inputs[i], "cat", name);
        if (!slot || (!first && !vg_resolve_axis(ctx, "cat", &slot->array.shape, axis))) return false;
        if (!first) first = &slot->array;
        vg_shape others = slot->array.shape;
        others.dims[*axis] = first->shape.dims[*axis];
        bool fits = vg_shape_equal(others, first->shape);
        if (!fits || slot->array.dtype != first->dtype)
            return vg_fail(
                ctx, fits ? VG_ERROR_ARGUMENT : VG_ERROR_SHAPE,
                "cat: inputs may differ only in the size of axis %d, but input 0 is %s %s and input %" PRId64
                " is %s %s",
                *axis, vg_dtype_name(first->dtype), vg_show_shape(&first->shape).text, i,
                vg_dtype_name(slot->array.dtype), vg_show_shape(&slot->array.shape).text);
    }
    return true;
}

static void cat_backward(vg_step *step) {
    int axis = step->attributes->params.along.axis;
    vg_call call = {VG_KERNEL_REARRANGE, .in = {step->grad}, .params.view = vg_whole_view()};
    for (int i = 0; i < step->count; i++) {
        vg_step_run(step, i, call);
        call.params.view.start[axis] += step->input_grads[i].shape.dims[axis];
    }
}

static const vg_op_rule cat_rule = {"cat",
                                    cat_backward,
                                    {{"0", VG_INPUT_ANY},
                                     {"1", VG_INPUT_ANY},
                                     {"2", VG_INPUT_ANY},
                                     {"3", VG_INPUT_ANY},
                                     {"4", VG_INPUT_ANY},
                                     {"5", VG_INPUT_ANY},
                                     {"6", VG_INPUT_ANY},
                                     {"7", VG_INPUT_ANY}}};

// A list longer than one kernel call takes is joined as a tree.
static vg_tensor join(vg_context *ctx, const vg_tensor *inputs, int64_t count, int axis) {
    if (count > VG_MAX_INPUTS) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor parts[VG_MAX_INPUTS];
        int64_t size = vg_max(VG_MAX_INPUTS, vg_ceil_div(count, VG_MAX_INPUTS)), made = 0;
        for (int64_t first = 0; first < count; first += size)
            parts[made++] = join(ctx, inputs + first, vg_min(size, count - first), axis);
        return vg_scope_return(scope, join(ctx, parts, made, axis));
    }
    vg_op op;
    if (!vg_op_begin(&op, &cat_rule, inputs, (int)count)) return vg_op_failed(&op);
    op.attributes.params.along.axis = axis;
    vg_call call = {VG_KERNEL_CONCAT, .in = {op.in[0]}, .out = {vg_array_like(&op.in[0])}};
    for (int i = 1; i < op.count; i++) {
        call.in[i] = op.in[i];
        call.out[0].shape.dims[axis] += op.in[i].shape.dims[axis];
    }
    return vg_op_finish_with(&op, call);
}

vg_tensor vg_cat(vg_context *ctx, const vg_tensor *inputs, int64_t count, int axis) {
    if (!inputs) vg_fail(ctx, VG_ERROR_ARGUMENT, "cat: inputs is NULL");
    if (!inputs || !vg_check_int(ctx, "cat", "count", count, 1, INT64_MAX) ||
        !check_pieces(ctx, inputs, count, &axis))
        return vg_failed_tensor(ctx);
    return join(ctx, inputs, count, axis);
}
