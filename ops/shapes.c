#include "ops/shapes.h"

#include "core/options.h"

vg_array vg_reshaped(vg_context *ctx, const char *caller, const vg_array *array, vg_shape shape) {
    if (vg_shape_equal(array->shape, shape)) return vg_array_share(array);
    vg_array result = vg_converted(ctx, caller, array, array->dtype, VG_PLANAR);
    if (result.buffer) result.shape = shape;
    return result;
}

vg_shape vg_lifted(const vg_shape *shape, int rank) {
    vg_shape lifted = {.rank = rank};
    for (int axis = 0, added = rank - shape->rank; axis < rank; axis++)
        lifted.dims[axis] = axis < added ? 1 : shape->dims[axis - added];
    return lifted;
}

bool vg_broadcast_shapes(const vg_shape *a, const vg_shape *b, vg_shape *result) {
    int rank = (int)vg_max(a->rank, b->rank);
    vg_shape other = vg_lifted(b, rank);
    *result = vg_lifted(a, rank);
    for (int axis = 0; axis < rank; axis++) {
        if (result->dims[axis] == 1) result->dims[axis] = other.dims[axis];
        if (other.dims[axis] != 1 && other.dims[axis] != result->dims[axis]) return false;
    }
    return true;
}

void vg_step_sum(vg_step *step, int index, const vg_array *terms, vg_shape kept) {
    if (!step->needs[index] || !terms->buffer) return;
    bool sums = !vg_shape_equal(terms->shape, kept);
    vg_call call = {VG_KERNEL_REDUCE, .in = {*terms}, .out = {vg_array_spec(terms->dtype, kept)},
                    .params.reduce.divisor = 1};
    step->algorithms[index] = sums ? vg_run(step->ctx, step->name, &call) : "view";
    if (vg_ok(step->ctx))
        step->input_grads[index] =
            vg_reshaped(step->ctx, step->name, sums ? &call.out[0] : terms, step->input_grads[index].shape);
    vg_array_drop(step->ctx, &call.out[0]);
}

void vg_step_sum_channels(vg_step *step, int index, const vg_array *terms) {
    vg_shape kept = vg_lifted(&(vg_shape){0}, terms->shape.rank);
    kept.dims[1] = terms->shape.dims[1];
    vg_step_sum(step, index, terms, kept);
}

bool vg_resolve_axes(const vg_op *op, vg_axes *axes, unsigned *mask) {
    *mask = 0;
    if (!vg_check_int(op->ctx, op->rule->name, "the number of axes", axes->count, 0, VG_MAX_RANK)) return false;
    for (int *axis = axes->items; axis < axes->items + axes->count; axis++) {
        if (!vg_resolve_axis(op->ctx, op->rule->name, &op->in[0].shape, axis)) return false;
        if (*mask >> *axis & 1)
            return vg_fail(op->ctx, VG_ERROR_ARGUMENT, "%s: axis %d of shape %s is listed twice",
                           op->rule->name, *axis, vg_show_shape(&op->in[0].shape).text);
        *mask |= 1U << *axis;
    }
    return true;
}

bool vg_check_volume(const vg_op *op) {
    return (op->in[0].shape.rank == 5 && vg_array_positions(&op->in[0]) > 0) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE,
                   "%s: input must be [N,C,D,H,W] with D, H and W at least 1, but is %s", op->rule->name,
                   vg_show_shape(&op->in[0].shape).text);
}
