// The matrix product. Vectors and broadcasting are brought to equal stacks of matrices by other ops.
#include "ops/map.h"
#include "ops/shapes.h"

enum { A, B };

static void backward(vg_step *step) {
    vg_step_run(
        step, A,
        (vg_call){VG_KERNEL_MATMUL, .in = {step->grad, step->saved[B]}, .params.matmul.transpose_b = true});
    vg_step_run(
        step, B,
        (vg_call){VG_KERNEL_MATMUL, .in = {step->saved[A], step->grad}, .params.matmul.transpose_a = true});
}

static const vg_op_rule rule = {"matmul", backward, {{"a", VG_INPUT_REAL}, {"b", VG_INPUT_REAL}}};

static vg_tensor multiply_stacks(vg_tensor a, vg_tensor b) {
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){a, b}, 2)) return vg_op_failed(&op);
    vg_shape shape = op.in[A].shape;
    shape.dims[shape.rank - 1] = op.in[B].shape.dims[shape.rank - 1];
    if (op.sources[B]) op.saved[A] = op.in[A];
    if (op.sources[A]) op.saved[B] = op.in[B];
    return vg_op_finish_with(&op, (vg_call){VG_KERNEL_MATMUL, .in = {op.in[A], op.in[B]},
                                            .out = {vg_array_spec(op.in[A].dtype, shape)}});
}

// The axes ahead of the last two.
static vg_shape stack_of(const vg_shape *shape) {
    return vg_shape_from(shape->rank > 2 ? shape->rank - 2 : 0, shape->dims);
}

static vg_shape stacked(vg_shape stack, int64_t rows, int64_t columns) {
    stack.dims[stack.rank++] = rows;
    stack.dims[stack.rank++] = columns;
    return stack;
}

vg_tensor vg_matmul(vg_tensor a, vg_tensor b) {
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){a, b}, 2)) return vg_op_failed(&op);
    const vg_shape *left = &op.in[A].shape, *right = &op.in[B].shape;
    vg_shape left_stack = stack_of(left), right_stack = stack_of(right), stack;
    if (left->rank == 0 || right->rank == 0 || left->dims[left->rank - 1] != right->dims[right_stack.rank] ||
        !vg_broadcast_shapes(&left_stack, &right_stack, &stack)) {
        vg_fail(op.ctx, VG_ERROR_SHAPE,
                "matmul: needs [...,M,K] or [K] times [...,K,N] or [K], with leading sizes that broadcast, but "
                "a is %s and b is %s",
                vg_show_shape(left).text, vg_show_shape(right).text);
        return vg_op_failed(&op);
    }
    int64_t rows = left->rank > 1 ? left->dims[left_stack.rank] : 1, depth = right->dims[right_stack.rank];
    int64_t columns = right->rank > 1 ? right->dims[right->rank - 1] : 1;
    vg_shape result = stack;
    if (left->rank > 1) result.dims[result.rank++] = rows;
    if (right->rank > 1) result.dims[result.rank++] = columns;
    vg_scope scope = vg_scope_begin(op.ctx);
    if (vg_shape_numel(&right_stack) == 1) { // one product, without copies of b
        a = vg_reshape_if_needed(a, VG_SHAPE(vg_shape_numel(&left_stack) * rows, depth));
        b = vg_reshape_if_needed(b, VG_SHAPE(depth, columns));
    } else {
        a = vg_expand_if_needed(a, stacked(stack, rows, depth));
        b = vg_expand_if_needed(b, stacked(stack, depth, columns));
    }
    return vg_op_finish_composed(&op,
                                 vg_scope_return(scope, vg_reshape_if_needed(multiply_stacks(a, b), result)));
}
