// Ops that treat each element alone.
#include <math.h>

#include "core/options.h"
#include "graph/op.h"

static vg_call map_call(vg_map_function function, double constant, vg_array a, vg_array b,
                        bool may_overwrite_a) {
    return (vg_call){VG_KERNEL_MAP, .in = {a, b}, .out = {vg_array_like(&a)},
                     .params.map = {function, constant}, .may_overwrite_input = may_overwrite_a};
}

static vg_array run_map(vg_op *op, vg_map_function function, double constant, vg_array b) {
    vg_call call = map_call(function, constant, op->in[0], b, false);
    op->attributes.params = call.params;
    vg_op_run(op, &call);
    return call.out[0];
}

static bool begin_binary(vg_op *op, const vg_op_rule *rule, vg_tensor a, vg_tensor b) {
    if (!vg_op_begin(op, rule, (vg_tensor[]){a, b}, 2)) return false;
    return vg_shape_equal(op->in[0].shape, op->in[1].shape) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: shapes must be equal, but a is %s and b is %s", rule->name,
                   vg_show_shape(&op->in[0].shape).text, vg_show_shape(&op->in[1].shape).text);
}

static void add_backward(vg_step *step) {
    vg_step_pass(step, 0, &step->grad);
    vg_step_pass(step, 1, &step->grad);
}

vg_tensor vg_add(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = {"add", add_backward, {{"a", VG_INPUT_REAL}, {"b", VG_INPUT_REAL}}};
    vg_op op;
    if (!begin_binary(&op, &rule, a, b)) return vg_op_failed(&op);
    return vg_op_finish(&op, run_map(&op, VG_MAP_ADD, 0, op.in[1]));
}

static void mul_backward(vg_step *step) {
    vg_step_run(step, 0, map_call(VG_MAP_MUL, 0, step->grad, step->saved[1], !step->needs[1]));
    vg_step_run(step, 1, map_call(VG_MAP_MUL, 0, step->grad, step->saved[0], true));
}

vg_tensor vg_mul(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = {"mul", mul_backward, {{"a", VG_INPUT_REAL}, {"b", VG_INPUT_REAL}}};
    vg_op op;
    if (!begin_binary(&op, &rule, a, b)) return vg_op_failed(&op);
    if (op.sources[1]) op.saved[0] = op.in[0];
    if (op.sources[0]) op.saved[1] = op.in[1];
    return vg_op_finish(&op, run_map(&op, VG_MAP_MUL, 0, op.in[1]));
}

// For maps that are linear in their first operand: the gradient goes through the same map.
static void same_map_backward(vg_step *step) {
    const vg_kernel_params *params = &step->attributes->params;
    vg_step_run(step, 0,
                map_call(params->map.function, params->map.constant, step->grad, step->saved[0], true));
}

vg_tensor vg_mul_scalar(vg_tensor input, double factor) {
    static const vg_op_rule rule = {"mul_scalar", same_map_backward, {{"input", VG_INPUT_REAL}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1)) return vg_op_failed(&op);
    if (isfinite(factor)) vg_check_real(op.ctx, rule.name, "factor", factor, VG_FINITE); // for a stray VG_ZERO
    return vg_op_finish(&op, run_map(&op, VG_MAP_SCALE, factor, (vg_array){0}));
}

vg_tensor vg_leaky_relu(vg_tensor input, double negative_slope) {
    static const vg_op_rule rule = {"leaky_relu", same_map_backward, {{"input", VG_INPUT_REAL}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) ||
        !vg_check_real(op.ctx, rule.name, "negative_slope", negative_slope, VG_FINITE))
        return vg_op_failed(&op);
    vg_array output = run_map(&op, VG_MAP_LEAK, negative_slope, op.in[0]);
    // The next layer saves the output anyway, and it has the input's sign unless the slope flips that.
    op.saved[0] = negative_slope >= 0 ? output : op.in[0];
    return vg_op_finish(&op, output);
}
