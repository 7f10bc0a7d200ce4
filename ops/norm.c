// Instance normalisation.
#include "core/options.h"
#include "graph/op.h"

enum { INPUT, WEIGHT, BIAS };
enum { SAVED_INPUT, SAVED_STATISTICS, SAVED_WEIGHT };

static bool check_shapes(const vg_op *op) {
    const vg_shape *x = &op->in[INPUT].shape;
    if (x->rank < 3 || vg_array_positions(&op->in[INPUT]) < 2)
        return vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "instance_norm: input must be [N,C,...] with at least 2 elements per channel, but is %s",
                       vg_show_shape(x).text);
    return vg_op_check_vector(op, WEIGHT, x->dims[1], "one per input channel") &&
           vg_op_check_vector(op, BIAS, x->dims[1], "one per input channel");
}

// One kernel gives all three gradients, because they come from the same sums.
static void backward(vg_step *step) {
    const vg_array *saved = step->saved;
    vg_call call = {VG_KERNEL_NORM_GRAD,
                    .in = {step->grad, saved[SAVED_INPUT], saved[SAVED_STATISTICS], saved[SAVED_WEIGHT]},
                    .may_overwrite_input = true};
    for (int i = INPUT; i <= BIAS; i++)
        if (step->needs[i]) call.out[i] = step->input_grads[i];
    const char *algorithm = vg_run(step->ctx, step->name, &call);
    for (int i = INPUT; i <= BIAS; i++) {
        step->input_grads[i] = call.out[i];
        step->algorithms[i] = algorithm;
    }
}

static const vg_op_rule rule = {
    "instance_norm",
    backward,
    {{"input", VG_INPUT_REAL}, {"weight", VG_INPUT_OPTIONAL}, {"bias", VG_INPUT_OPTIONAL}}};

vg_tensor vg_instance_norm(vg_tensor input, vg_tensor weight, vg_tensor bias, const vg_norm_options *options) {
    vg_norm_options given = options ? *options : (vg_norm_options){0};
    double eps = vg_real_option(given.eps, 1e-5);
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){input, weight, bias}, 3) ||
        !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "eps", eps, VG_NOT_NEGATIVE) || !check_shapes(&op))
        return vg_op_failed(&op);
    const vg_array *x = &op.in[INPUT];
    op.attributes.params.eps = eps;
    vg_call call = {
        VG_KERNEL_NORM, .in = {*x, op.in[WEIGHT], op.in[BIAS]},
        .out = {vg_array_like(x), vg_array_spec(x->dtype, VG_SHAPE(x->shape.dims[0], 2, x->shape.dims[1]))}};
    vg_op_run(&op, &call);
    op.saved[SAVED_INPUT] = *x;
    op.saved[SAVED_STATISTICS] = call.out[1];
    if (op.sources[INPUT]) op.saved[SAVED_WEIGHT] = op.in[WEIGHT];
    vg_tensor result = vg_op_finish(&op, call.out[0]);
    vg_array_drop(op.ctx, &call.out[1]);
    return result;
}
