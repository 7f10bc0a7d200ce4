// Softmax and its logarithm along one axis.
#include "graph/op.h"

static void backward(vg_step *step) {
    vg_step_run(step, 0,
                (vg_call){VG_KERNEL_SOFTMAX_GRAD, .in = {step->grad, step->saved[0]},
                          .params = step->attributes->params, .may_overwrite_input = true});
}

static const vg_op_rule plain_rule = {"softmax", backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule log_rule = {"log_softmax", backward, {{"input", VG_INPUT_REAL}}};

static vg_tensor softmax(const vg_op_rule *rule, vg_tensor input, int axis) {
    vg_op op;
    if (!vg_op_begin(&op, rule, &input, 1) || !vg_resolve_axis(op.ctx, rule->name, &op.in[0].shape, &axis))
        return vg_op_failed(&op);
    op.attributes.params.along.axis = axis;
    op.attributes.params.along.logarithm = rule == &log_rule;
    vg_call call = {VG_KERNEL_SOFTMAX, .in = {op.in[0]}, .out = {vg_array_like(&op.in[0])}};
    vg_op_run(&op, &call);
    op.saved[0] = call.out[0];
    return vg_op_finish(&op, call.out[0]);
}

vg_tensor vg_softmax(vg_tensor input, int axis) {
    return softmax(&plain_rule, input, axis);
}

vg_tensor vg_log_softmax(vg_tensor input, int axis) {
    return softmax(&log_rule, input, axis);
}
