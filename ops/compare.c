// Comparing and choosing.
#include "kernels/integers.h"
#include "ops/map.h"
#include "ops/shapes.h"

#define PAIR_RULE(name, backward)  \
    {                              \
        name, backward, {          \
            {"a", VG_INPUT_ANY}, { \
                "b", VG_INPUT_ANY  \
            }                      \
        }                          \
    }

// The kernels have no "greater", which is "less" with the operands swapped.
static vg_tensor compare(const vg_op_rule *rule, vg_map_function function, bool swaps, vg_tensor a,
                         vg_tensor b) {
    vg_op op;
    vg_shape shape;
    if (!vg_op_begin(&op, rule, (vg_tensor[]){a, b}, 2) || !vg_map_shape(&op, &shape)) return vg_op_failed(&op);
    vg_call call = {VG_KERNEL_MAP, .out = {vg_array_spec(VG_U8, shape)}, .params.map.function = function};
    for (int i = 0; i < 2; i++) call.in[i] = vg_map_operand(&op, swaps ? 1 - i : i, shape.rank);
    vg_map_run(&op, &call);
    vg_call_drop_inputs(op.ctx, &call);
    return vg_op_finish(&op, call.out[0]);
}

vg_tensor vg_eq(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("eq", NULL);
    return compare(&rule, VG_MAP_EQUAL, false, a, b);
}

vg_tensor vg_ne(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("ne", NULL);
    return compare(&rule, VG_MAP_NOT_EQUAL, false, a, b);
}

vg_tensor vg_lt(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("lt", NULL);
    return compare(&rule, VG_MAP_LESS, false, a, b);
}

vg_tensor vg_le(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("le", NULL);
    return compare(&rule, VG_MAP_LESS_EQUAL, false, a, b);
}

vg_tensor vg_gt(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("gt", NULL);
    return compare(&rule, VG_MAP_LESS, true, a, b);
}

vg_tensor vg_ge(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("ge", NULL);
    return compare(&rule, VG_MAP_LESS_EQUAL, true, a, b);
}

// The condition comes last, since the types of an op's inputs are checked against that of its first.
enum { IF_TRUE, IF_FALSE, CONDITION };

// The tape keeps the condition in its own type, which is usually a quarter of the size.
static void where_backward(vg_step *step) {
    const vg_array *condition = &step->saved[0];
    vg_array mask = vg_converted(step->ctx, step->name, condition, step->grad.dtype, condition->layout);
    for (int i = IF_TRUE; i <= IF_FALSE; i++) {
        if (!step->needs[i]) continue;
        vg_call call = {VG_KERNEL_MAP, .in = {step->grad, mask}, .out = {vg_array_like(&step->grad)},
                        .params.map.function = i == IF_TRUE ? VG_MAP_WHERE_GRAD : VG_MAP_ELSE_GRAD,
                        .may_overwrite_input = i == IF_FALSE || !step->needs[IF_FALSE]};
        const char *algorithm = vg_run(step->ctx, step->name, &call);
        vg_step_sum(step, i, &call.out[0], vg_lifted(&step->input_grads[i].shape, step->grad.shape.rank));
        step->algorithms[i] = algorithm;
        vg_call_drop_outputs(step->ctx, &call);
    }
    vg_array_drop(step->ctx, &mask);
}

vg_tensor vg_where(vg_tensor condition, vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = {
        "where", where_backward, {{"a", VG_INPUT_ANY}, {"b", VG_INPUT_ANY}, {"condition", VG_INPUT_LABELS}}};
    if (vg_is_valid(condition) && vg_is_floating(vg_dtype_of(condition)))
        vg_fail(condition.context, VG_ERROR_ARGUMENT,
                "where: condition must be of an integer type, but is %s; see vg_ne",
                vg_dtype_name(vg_dtype_of(condition)));
    vg_op op;
    vg_shape shape;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){a, b, condition}, 3) || !vg_map_shape(&op, &shape))
        return vg_op_failed(&op);
    vg_call call = {VG_KERNEL_MAP,
                    .in = {vg_map_operand(&op, IF_TRUE, shape.rank), vg_map_operand(&op, CONDITION, shape.rank),
                           vg_map_operand(&op, IF_FALSE, shape.rank)},
                    .out = {vg_array_spec(op.in[IF_TRUE].dtype, shape)}, .params.map.function = VG_MAP_WHERE};
    vg_map_run(&op, &call);
    op.saved[0] = call.in[1];
    vg_tensor result = vg_op_finish(&op, call.out[0]);
    vg_call_drop_inputs(op.ctx, &call);
    return result;
}

vg_tensor vg_minimum(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("minimum", vg_map_backward);
    return vg_map_op(&rule, VG_MAP_MINIMUM, a, b);
}

vg_tensor vg_maximum(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = PAIR_RULE("maximum", vg_map_backward);
    return vg_map_op(&rule, VG_MAP_MAXIMUM, a, b);
}
