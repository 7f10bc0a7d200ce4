// Reductions to a scalar.
#include <math.h>

#include "graph/op.h"

static void backward(vg_step *step) {
    vg_step_run(step, 0, (vg_call){VG_KERNEL_SPREAD, .in = {step->grad}, .params = step->attributes->params});
}

static const vg_op_rule sum_rule = {"sum", backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule mean_rule = {"mean", backward, {{"input", VG_INPUT_REAL}}};

static vg_tensor reduce(const vg_op_rule *rule, vg_tensor input) {
    vg_op op;
    if (!vg_op_begin(&op, rule, &input, 1)) return vg_op_failed(&op);
    bool averages = rule == &mean_rule;
    int64_t count = vg_array_numel(&op.in[0]);
    op.attributes.params.factor = averages && count ? 1 / (double)count : 1;
    return vg_op_finish_with(&op, (vg_call){VG_KERNEL_SUM, .in = {op.in[0]},
                                            .out = {vg_array_spec(op.in[0].dtype, VG_SCALAR)},
                                            .value_if_empty = averages ? NAN : 0});
}

vg_tensor vg_sum(vg_tensor input) {
    return reduce(&sum_rule, input);
}

vg_tensor vg_mean(vg_tensor input) {
    return reduce(&mean_rule, input);
}
