// Reductions over axes.
#include <math.h>

#include "core/options.h"
#include "ops/shapes.h"

enum { SAVED_INPUT, SAVED_OUTPUT, SAVED_MEAN = SAVED_OUTPUT };

// The shape with size 1 on each of `axes`, or without them.
static vg_shape reduced_shape(const vg_shape *shape, unsigned axes, bool keepdim) {
    vg_shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (keepdim || !(axes >> axis & 1))
            result.dims[result.rank++] = axes >> axis & 1 ? 1 : shape->dims[axis];
    return result;
}

static int64_t terms_per_result(const vg_shape *shape, unsigned axes) {
    vg_shape reduced = reduced_shape(shape, ~axes, false);
    return vg_shape_numel(&reduced);
}

// The output's gradient at the input's rank. It takes the input's layout, and so passes that on.
static vg_array lifted_grad(const vg_step *step) {
    const vg_array *input = &step->input_grads[0];
    vg_array lifted = vg_reshaped(step->ctx, step->name, &step->grad,
                                  reduced_shape(&input->shape, step->attributes->params.reduce.axes, true));
    vg_array result = vg_converted(step->ctx, step->name, &lifted, input->dtype, input->layout);
    vg_array_drop(step->ctx, &lifted);
    return result;
}

static void sum_backward(vg_step *step) {
    vg_array grad = lifted_grad(step);
    vg_step_run(
        step, 0,
        (vg_call){VG_KERNEL_MAP, .in = {grad},
                  .params.map = {VG_MAP_DIV_SCALAR, .constant = step->attributes->params.reduce.divisor}});
    vg_array_drop(step->ctx, &grad);
}

// The result has the shape of `a`.
static vg_array run_map(vg_context *ctx, const char *name, vg_map_function function, vg_array a, vg_array b) {
    vg_call call = {VG_KERNEL_MAP, .in = {a, b}, .out = {vg_array_like(&a)}, .params.map.function = function};
    vg_run(ctx, name, &call);
    return call.out[0];
}

static void extreme_backward(vg_step *step) {
    vg_array grad = lifted_grad(step), ties = run_map(step->ctx, step->name, VG_MAP_EQUAL,
                                                      step->saved[SAVED_INPUT], step->saved[SAVED_OUTPUT]);
    vg_call count = {VG_KERNEL_REDUCE, .in = {ties}, .out = {vg_array_like(&grad)}, .params.reduce.divisor = 1};
    vg_run(step->ctx, step->name, &count);
    vg_array shares = run_map(step->ctx, step->name, VG_MAP_DIV, grad, count.out[0]);
    vg_step_run(step, 0,
                (vg_call){VG_KERNEL_MAP, .in = {ties, shares}, .params.map.function = VG_MAP_MUL,
                          .may_overwrite_input = true});
    vg_array_drop(step->ctx, &shares);
    vg_array_drop(step->ctx, &count.out[0]);
    vg_array_drop(step->ctx, &ties);
    vg_array_drop(step->ctx, &grad);
}

// The distances from the mean add up to zero, so nothing passes back through the mean itself.
static void variance_backward(vg_step *step) {
    vg_array grad = lifted_grad(step);
    vg_call scale = {VG_KERNEL_MAP, .in = {grad}, .out = {vg_array_like(&grad)},
                     .params.map = {VG_MAP_DIV_SCALAR, .constant = step->attributes->params.reduce.divisor}};
    vg_run(step->ctx, step->name, &scale);
    vg_step_run(step, 0,
                (vg_call){VG_KERNEL_MAP,
                          .in = {scale.out[0], step->saved[SAVED_INPUT], step->saved[SAVED_MEAN]},
                          .params.map.function = VG_MAP_SQUARED_ERROR_GRAD});
    vg_array_drop(step->ctx, &scale.out[0]);
    vg_array_drop(step->ctx, &grad);
}

static const vg_op_rule sum_rule = {"sum", sum_backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule mean_rule = {"mean", sum_backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule max_rule = {"amax", extreme_backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule min_rule = {"amin", extreme_backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule variance_rule = {"var", variance_backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule argmax_rule = {"argmax", NULL, {{"input", VG_INPUT_REAL}}};

static bool begin(vg_op *op, const vg_op_rule *rule, vg_tensor input, vg_axes axes, unsigned *mask) {
    if (!vg_op_begin(op, rule, &input, 1) || !vg_resolve_axes(op, &axes, mask)) return false;
    if (axes.count == 0) *mask = (1U << op->in[0].shape.rank) - 1;
    return rule->backward == sum_backward || rule == &variance_rule ||
           terms_per_result(&op->in[0].shape, *mask) > 0 ||
           vg_fail(op->ctx, VG_ERROR_SHAPE,
                   "%s: input %s is empty on an axis to reduce, so it has no %s element", rule->name,
                   vg_show_shape(&op->in[0].shape).text, rule == &min_rule ? "smallest" : "largest");
}

// Takes over `result`, which has the input's rank.
static vg_tensor finish(vg_op *op, vg_array result, unsigned axes, bool keepdim) {
    vg_tensor tensor = vg_op_finish(
        op, vg_reshaped(op->ctx, op->rule->name, &result, reduced_shape(&op->in[0].shape, axes, keepdim)));
    vg_array_drop(op->ctx, &result);
    return tensor;
}

static vg_tensor reduce(const vg_op_rule *rule, vg_tensor input, vg_axes axes, bool keepdim) {
    vg_op op;
    unsigned mask;
    if (!begin(&op, rule, input, axes, &mask)) return vg_op_failed(&op);
    const vg_array *x = &op.in[0];
    op.attributes.params.reduce.takes_max = rule == &max_rule;
    op.attributes.params.reduce.divisor = rule == &mean_rule ? (double)terms_per_result(&x->shape, mask) : 1;
    op.attributes.params.reduce.axes = mask;
    vg_call call = {VG_KERNEL_REDUCE, .in = {*x},
                    .out = {vg_array_spec(x->dtype, reduced_shape(&x->shape, mask, true))},
                    .value_if_empty = rule == &mean_rule ? NAN : 0};
    vg_op_run(&op, &call);
    if (!vg_ok(op.ctx)) return vg_op_failed(&op);
    if (rule == &max_rule) op.saved[SAVED_INPUT] = *x, op.saved[SAVED_OUTPUT] = call.out[0];
    return finish(&op, call.out[0], mask, keepdim);
}

vg_tensor vg_sum(vg_tensor input) {
    return reduce(&sum_rule, input, VG_ALL_AXES, false);
}

vg_tensor vg_mean(vg_tensor input) {
    return reduce(&mean_rule, input, VG_ALL_AXES, false);
}

vg_tensor vg_sum_axes(vg_tensor input, vg_axes axes, bool keepdim) {
    return reduce(&sum_rule, input, axes, keepdim);
}

vg_tensor vg_mean_axes(vg_tensor input, vg_axes axes, bool keepdim) {
    return reduce(&mean_rule, input, axes, keepdim);
}

vg_tensor vg_amax(vg_tensor input, vg_axes axes, bool keepdim) {
    return reduce(&max_rule, input, axes, keepdim);
}

// The smallest is the negative of the largest negative.
vg_tensor vg_amin(vg_tensor input, vg_axes axes, bool keepdim) {
    vg_op op;
    unsigned mask;
    if (!begin(&op, &min_rule, input, axes, &mask)) return vg_op_failed(&op);
    const vg_array *x = &op.in[0];
    op.attributes.params.reduce.takes_max = true;
    op.attributes.params.reduce.divisor = 1;
    op.attributes.params.reduce.axes = mask;
    vg_array negated = run_map(op.ctx, min_rule.name, VG_MAP_NEG, *x, (vg_array){0});
    vg_call call = {VG_KERNEL_REDUCE, .in = {negated},
                    .out = {vg_array_spec(x->dtype, reduced_shape(&x->shape, mask, true))}};
    vg_op_run(&op, &call);
    vg_array smallest = run_map(op.ctx, min_rule.name, VG_MAP_NEG, call.out[0], (vg_array){0});
    // Backward looks for the result among the negatives, because a narrow precision may have rounded those.
    op.saved[SAVED_INPUT] = negated, op.saved[SAVED_OUTPUT] = call.out[0];
    vg_tensor result = vg_ok(op.ctx) ? finish(&op, smallest, mask, keepdim) : vg_op_failed(&op);
    vg_call_drop_inputs(op.ctx, &call);
    vg_call_drop_outputs(op.ctx, &call);
    return result;
}

// The mean comes first. Subtracting its square from the mean square would lose a small variance to rounding.
vg_tensor vg_var(vg_tensor input, vg_axes axes, int64_t correction, bool keepdim) {
    vg_op op;
    unsigned mask;
    if (!begin(&op, &variance_rule, input, axes, &mask) ||
        !vg_check_int(op.ctx, variance_rule.name, "correction", correction, 0, INT64_MAX))
        return vg_op_failed(&op);
    const vg_array *x = &op.in[0], spec = vg_array_spec(x->dtype, reduced_shape(&x->shape, mask, true));
    int64_t terms = terms_per_result(&x->shape, mask);
    vg_call mean = {VG_KERNEL_REDUCE, .in = {*x}, .out = {spec}, .params.reduce.divisor = (double)terms};
    vg_run(op.ctx, variance_rule.name, &mean);
    op.attributes.params.reduce.divisor = (double)vg_max(0, terms - correction);
    op.attributes.params.reduce.axes = mask;
    vg_call call = {VG_KERNEL_REDUCE,
                    .in = {run_map(op.ctx, variance_rule.name, VG_MAP_SQUARED_ERROR, *x, mean.out[0])},
                    .out = {spec}, .value_if_empty = NAN};
    vg_op_run(&op, &call);
    vg_call_drop_inputs(op.ctx, &call);
    op.saved[SAVED_INPUT] = *x, op.saved[SAVED_MEAN] = mean.out[0];
    vg_tensor result = vg_ok(op.ctx) ? finish(&op, call.out[0], mask, keepdim) : vg_op_failed(&op);
    vg_call_drop_outputs(op.ctx, &mean);
    return result;
}

// Moves the axes to the end and joins them into one.
static vg_tensor argmax_over_several(const vg_op *op, vg_tensor input, unsigned mask, bool keepdim) {
    const vg_shape *shape = &op->in[0].shape;
    vg_axes order = {0};
    for (unsigned reduced = 0; reduced < 2; reduced++)
        for (int axis = 0; axis < shape->rank; axis++)
            if ((mask >> axis & 1) == reduced) order.items[order.count++] = axis;
    vg_scope scope = vg_scope_begin(op->ctx);
    vg_tensor rows = vg_reshape(vg_permute(input, order), VG_SHAPE(-1, terms_per_result(shape, mask)));
    return vg_scope_return(scope,
                           vg_reshape(vg_argmax(rows, VG_AXES(1), false), reduced_shape(shape, mask, keepdim)));
}

vg_tensor vg_argmax(vg_tensor input, vg_axes axes, bool keepdim) {
    vg_op op;
    unsigned mask;
    if (!begin(&op, &argmax_rule, input, axes, &mask)) return vg_op_failed(&op);
    if (__builtin_popcount(mask) != 1) return argmax_over_several(&op, input, mask, keepdim);
    op.attributes.params.along.axis = __builtin_ctz(mask);
    vg_call call = {VG_KERNEL_ARGMAX, .in = {op.in[0]},
                    .out = {vg_array_spec(VG_I64, reduced_shape(&op.in[0].shape, mask, true))}};
    vg_op_run(&op, &call);
    return vg_ok(op.ctx) ? finish(&op, call.out[0], mask, keepdim) : vg_op_failed(&op);
}
