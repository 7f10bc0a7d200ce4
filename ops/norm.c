// Normalisation. Instance, group and batch norm differ only in the elements that share their statistics.
#include <inttypes.h>

#include "core/options.h"
#include "ops/shapes.h"
#include "ops/shared_norm.h"

enum { INPUT, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR };
enum { SAVED_INPUT, SAVED_STATISTICS, SAVED_WEIGHT };

// One kernel gives all three gradients, because they come from the same sums.
static void backward(vg_step *step) {
    const vg_array *saved = step->saved;
    vg_call call = {VG_KERNEL_NORM_GRAD,
                    .in = {step->grad, saved[SAVED_INPUT], saved[SAVED_STATISTICS], saved[SAVED_WEIGHT]},
                    .params = step->attributes->params, .may_overwrite_input = true};
    for (int i = INPUT; i <= BIAS; i++)
        if (step->needs[i]) call.out[i] = step->input_grads[i];
    const char *algorithm = vg_run(step->ctx, step->name, &call);
    for (int i = INPUT; i <= BIAS; i++) {
        step->input_grads[i] = call.out[i];
        step->algorithms[i] = algorithm;
    }
}

#define AFFINE_INPUTS                                          \
    {"input", VG_INPUT_REAL}, {"weight", VG_INPUT_OPTIONAL}, { \
        "bias", VG_INPUT_OPTIONAL                              \
    }

static bool begin(vg_op *op, const vg_op_rule *rule, const vg_tensor inputs[3],
                  const vg_norm_options *options) {
    vg_norm_options given = options ? *options : (vg_norm_options){0};
    if (!vg_op_begin(op, rule, inputs, 3)) return false;
    op->attributes.params.norm = (vg_norm){vg_real_option(given.eps, 1e-5), .group = 1};
    return VG_CHECK_RESERVED(op->ctx, rule->name, &given) &&
           vg_check_real(op->ctx, rule->name, "eps", op->attributes.params.norm.eps, VG_NOT_NEGATIVE);
}

// `enough` says whether the input has the elements that `needs` describes.
static bool check_shapes(const vg_op *op, bool enough, const char *needs) {
    const vg_shape *x = &op->in[INPUT].shape;
    if (x->rank < 2 || !enough)
        return vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: input must be [N,C,...]%s, but is %s", op->rule->name,
                       needs, vg_show_shape(x).text);
    for (int i = WEIGHT; i < op->count; i++)
        if (!vg_op_check_vector(op, i, x->dims[1], "one per input channel")) return false;
    return true;
}

// `moments` is absent, or describes an array that this computes and the caller drops.
static vg_tensor finish(vg_op *op, vg_array *moments) {
    const vg_array *x = &op->in[INPUT];
    const vg_norm *norm = &op->attributes.params.norm;
    vg_shape statistics = VG_SHAPE(norm->over_batch ? 1 : x->shape.dims[0], 2, x->shape.dims[1]);
    vg_call call = {VG_KERNEL_NORM, .in = {*x, op->in[WEIGHT], op->in[BIAS]},
                    .out = {vg_array_like(x), vg_array_spec(x->dtype, statistics), *moments}};
    for (int i = RUNNING_MEAN; i <= RUNNING_VAR && norm->fixed; i++) call.in[i] = op->in[i];
    vg_op_run(op, &call);
    op->saved[SAVED_INPUT] = *x;
    op->saved[SAVED_STATISTICS] = call.out[1];
    if (op->sources[INPUT]) op->saved[SAVED_WEIGHT] = op->in[WEIGHT];
    vg_tensor result = vg_op_finish(op, call.out[0]);
    vg_array_drop(op->ctx, &call.out[1]);
    *moments = call.out[2];
    return result;
}

vg_tensor vg_instance_norm(vg_tensor input, vg_tensor weight, vg_tensor bias, const vg_norm_options *options) {
    static const vg_op_rule rule = {"instance_norm", backward, {AFFINE_INPUTS}};
    vg_op op;
    if (!begin(&op, &rule, (vg_tensor[]){input, weight, bias}, options) ||
        !check_shapes(&op, vg_array_positions(&op.in[INPUT]) >= 2, " with at least 2 elements per channel"))
        return vg_op_failed(&op);
    return finish(&op, &(vg_array){0});
}

vg_tensor vg_group_norm(vg_tensor input, int64_t groups, vg_tensor weight, vg_tensor bias,
                        const vg_norm_options *options) {
    static const vg_op_rule rule = {"group_norm", backward, {AFFINE_INPUTS}};
    vg_op op;
    if (!begin(&op, &rule, (vg_tensor[]){input, weight, bias}, options) ||
        !vg_check_int(op.ctx, rule.name, "groups", groups, 1, INT64_MAX) || !check_shapes(&op, true, ""))
        return vg_op_failed(&op);
    const vg_array *x = &op.in[INPUT];
    int64_t group = op.attributes.params.norm.group = x->shape.dims[1] / groups;
    if (x->shape.dims[1] % groups)
        vg_fail(op.ctx, VG_ERROR_SHAPE,
                "group_norm: groups=%" PRId64 " does not divide the channels of input %s", groups,
                vg_show_shape(&x->shape).text);
    if (!vg_ok(op.ctx) ||
        !check_shapes(&op, group * vg_array_positions(x) >= 2, " with at least 2 elements per group"))
        return vg_op_failed(&op);
    return finish(&op, &(vg_array){0});
}

static bool check_running_statistics(const vg_op *op, const vg_tensor *inputs, bool eval) {
    for (int i = RUNNING_MEAN; i <= RUNNING_VAR; i++) {
        const char *name = op->rule->inputs[i].name;
        if (vg_is_none(inputs[i]) && (eval || !vg_is_none(inputs[RUNNING_MEAN + RUNNING_VAR - i])))
            return vg_fail(op->ctx, VG_ERROR_ARGUMENT, "batch_norm: %s is VG_NONE, but %s", name,
                           eval ? "eval mode needs it" : "the running statistics come as a pair");
        if (op->sources[i])
            return vg_fail(op->ctx, VG_ERROR_ARGUMENT,
                           "batch_norm: %s requires a gradient, but cannot take one", name);
    }
    return true;
}

// The last thing that the op does, and one kernel for both, so that a failure changes neither.
static void track(const vg_op *op, const vg_tensor running[2], const vg_array *moments) {
    vg_call call = {VG_KERNEL_TRACK_MOMENTS, .in = {*moments}, .params = op->attributes.params};
    for (int i = 0; i < 2; i++) {
        vg_slot *slot = vg_use(op->ctx, running[i], op->rule->name, op->rule->inputs[RUNNING_MEAN + i].name);
        if (!slot || !vg_array_unshare(op->ctx, op->rule->name, &slot->array)) return;
        call.out[i] = slot->array;
    }
    if (call.out[0].buffer == call.out[1].buffer)
        vg_fail(op->ctx, VG_ERROR_ARGUMENT, "batch_norm: running_mean and running_var are the same tensor");
    vg_run(op->ctx, op->rule->name, &call);
}

vg_tensor vg_batch_norm(vg_tensor input, vg_tensor running_mean, vg_tensor running_var, vg_tensor weight,
                        vg_tensor bias, const vg_batch_norm_options *options) {
    static const vg_op_rule rule = {
        "batch_norm",
        backward,
        {AFFINE_INPUTS, {"running_mean", VG_INPUT_OPTIONAL}, {"running_var", VG_INPUT_OPTIONAL}}};
    const vg_tensor inputs[] = {input, weight, bias, running_mean, running_var};
    vg_batch_norm_options given = options ? *options : (vg_batch_norm_options){0};
    vg_norm norm = {vg_real_option(given.eps, 1e-5), vg_real_option(given.momentum, 0.1), .group = 1,
                    .over_batch = true, .fixed = given.eval};
    vg_op op;
    if (!vg_op_begin(&op, &rule, inputs, VG_COUNT_OF(inputs))) return vg_op_failed(&op);
    const vg_array *x = &op.in[INPUT];
    bool is_shared = given.across_ranks && !given.eval && op.ctx->rank_count > 1;
    if (!VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "eps", norm.eps, VG_NOT_NEGATIVE) ||
        !vg_check_real(op.ctx, rule.name, "momentum", norm.momentum, VG_SHARE) ||
        !check_running_statistics(&op, inputs, given.eval) ||
        !check_shapes(&op, given.eval || is_shared || x->shape.dims[0] * vg_array_positions(x) != 1,
                      given.eval ? "" : " with at least 2 elements per channel"))
        return vg_op_failed(&op);
    if (is_shared) return vg_shared_batch_norm(inputs, &norm);
    op.attributes.params.norm = norm;
    bool tracks = !given.eval && !vg_is_none(running_mean) && !op.ctx->replaying && vg_array_numel(x) > 0;
    vg_array moments = tracks ? vg_array_spec(x->dtype, VG_SHAPE(2, x->shape.dims[1])) : (vg_array){0};
    vg_tensor result = finish(&op, &moments);
    if (tracks) track(&op, inputs + RUNNING_MEAN, &moments);
    vg_array_drop(op.ctx, &moments);
    if (vg_ok(op.ctx)) return result;
    vg_release(result);
    return vg_op_failed(&op);
}

// Layer normalisation sees its input as rows, and sums the terms of its parameters' gradients afterwards.
static void layer_backward(vg_step *step) {
    const vg_array *saved = step->saved, *x = &saved[SAVED_INPUT];
    vg_shape one_row = VG_SHAPE(1, x->shape.dims[1]);
    vg_array grad = vg_reshaped(step->ctx, step->name, &step->grad, x->shape);
    vg_call call = {VG_KERNEL_ROW_NORM_GRAD, .in = {grad, *x, saved[SAVED_STATISTICS], saved[SAVED_WEIGHT]}};
    for (int i = INPUT; i <= WEIGHT; i++)
        if (step->needs[i]) call.out[i] = vg_array_like(x);
    const char *algorithm = vg_run(step->ctx, step->name, &call);
    vg_step_sum(step, INPUT, &call.out[INPUT], x->shape);
    vg_step_sum(step, WEIGHT, &call.out[WEIGHT], one_row);
    vg_step_sum(step, BIAS, &grad, one_row);
    step->algorithms[INPUT] = algorithm;
    vg_call_drop_outputs(step->ctx, &call);
    vg_array_drop(step->ctx, &grad);
}

static bool check_normalized_shape(const vg_op *op, const vg_shape *normalized) {
    const vg_shape *x = &op->in[INPUT].shape;
    if (!vg_check_shape(op->ctx, op->rule->name, normalized)) return false;
    if (normalized->rank == 0 || normalized->rank > x->rank ||
        !vg_shape_equal(*normalized, vg_shape_from(normalized->rank, x->dims + x->rank - normalized->rank)))
        return vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "layer_norm: normalized_shape %s must be one or more of the last sizes of input %s",
                       vg_show_shape(normalized).text, vg_show_shape(x).text);
    for (int i = WEIGHT; i <= BIAS; i++)
        if (vg_array_present(&op->in[i]) && !vg_shape_equal(op->in[i].shape, *normalized))
            return vg_fail(
                op->ctx, VG_ERROR_SHAPE, "layer_norm: %s must be %s, the normalized_shape, but is %s",
                op->rule->inputs[i].name, vg_show_shape(normalized).text, vg_show_shape(&op->in[i].shape).text);
    return true;
}

vg_tensor vg_layer_norm(vg_tensor input, vg_shape normalized_shape, vg_tensor weight, vg_tensor bias,
                        const vg_norm_options *options) {
    static const vg_op_rule rule = {"layer_norm", layer_backward, {AFFINE_INPUTS}};
    vg_op op;
    if (!begin(&op, &rule, (vg_tensor[]){input, weight, bias}, options) ||
        !check_normalized_shape(&op, &normalized_shape))
        return vg_op_failed(&op);
    op.arguments.axis = -normalized_shape.rank;
    const vg_shape *shape = &op.in[INPUT].shape;
    int64_t rows = vg_shape_span(shape, 0, shape->rank - normalized_shape.rank);
    vg_array x =
        vg_reshaped(op.ctx, rule.name, &op.in[INPUT], VG_SHAPE(rows, vg_shape_numel(&normalized_shape)));
    vg_call call = {VG_KERNEL_ROW_NORM, .in = {x, op.in[WEIGHT], op.in[BIAS]},
                    .out = {vg_array_like(&x), vg_array_spec(x.dtype, VG_SHAPE(rows, 2))}};
    vg_op_run(&op, &call);
    call.out[0].shape = *shape;
    op.saved[SAVED_INPUT] = x;
    op.saved[SAVED_STATISTICS] = call.out[1];
    if (op.sources[INPUT]) op.saved[SAVED_WEIGHT] = op.in[WEIGHT];
    vg_tensor result = vg_op_finish(&op, call.out[0]);
    vg_array_drop(op.ctx, &call.out[1]);
    vg_array_drop(op.ctx, &x);
    return result;
}
