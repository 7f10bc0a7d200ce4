#include "ops/map.h"

#include "kernels/integers.h"
#include "ops/shapes.h"

// What the tape can keep: the two inputs, at the output's rank, and the output.
typedef enum kept { NOTHING, A, B, Y } kept;

// The gradient by one input is this function of the output's gradient and of what was kept.
typedef struct partial {
    vg_map_function function;
    kept operands[2];
} partial;

// clang-format off
static const partial partials[][2] = {
    [VG_MAP_COPY] =          {{VG_MAP_COPY, {0}}},
    [VG_MAP_ADD] =           {{VG_MAP_COPY, {0}}, {VG_MAP_COPY, {0}}},
    [VG_MAP_SUB] =           {{VG_MAP_COPY, {0}}, {VG_MAP_NEG, {0}}},
    [VG_MAP_MUL] =           {{VG_MAP_MUL, {B}}, {VG_MAP_MUL, {A}}},
    [VG_MAP_DIV] =           {{VG_MAP_DIV, {B}}, {VG_MAP_DIVISOR_GRAD, {A, B}}},
    [VG_MAP_ADD_SCALAR] =         {{VG_MAP_COPY, {0}}},
    [VG_MAP_MUL_SCALAR] =         {{VG_MAP_MUL_SCALAR, {0}}},
    [VG_MAP_DIV_SCALAR] =        {{VG_MAP_DIV_SCALAR, {0}}},
    [VG_MAP_NEG] =           {{VG_MAP_NEG, {0}}},
    [VG_MAP_EXP] =           {{VG_MAP_MUL, {Y}}},
    [VG_MAP_LOG] =           {{VG_MAP_DIV, {A}}},
    [VG_MAP_SQRT] =          {{VG_MAP_SQRT_GRAD, {Y}}},
    [VG_MAP_POW] =           {{VG_MAP_POW_GRAD, {A}}},
    [VG_MAP_ABS] =           {{VG_MAP_ABS_GRAD, {A}}},
    [VG_MAP_CLAMP] =         {{VG_MAP_CLAMP_GRAD, {A}}},
    [VG_MAP_RELU] =          {{VG_MAP_RELU, {Y}}},
    [VG_MAP_LEAKY_RELU] =          {{VG_MAP_LEAKY_RELU, {Y}}},
    [VG_MAP_PRELU] =         {{VG_MAP_PRELU_GRAD, {A, B}}, {VG_MAP_SLOPE_GRAD, {A}}},
    [VG_MAP_ELU] =           {{VG_MAP_ELU_GRAD, {A}}},
    [VG_MAP_GELU] =          {{VG_MAP_GELU_GRAD, {A}}},
    [VG_MAP_GELU_TANH] =     {{VG_MAP_GELU_TANH_GRAD, {A}}},
    [VG_MAP_SILU] =          {{VG_MAP_SILU_GRAD, {A}}},
    [VG_MAP_SIGMOID] =       {{VG_MAP_SIGMOID_GRAD, {Y}}},
    [VG_MAP_TANH] =          {{VG_MAP_TANH_GRAD, {Y}}},
    [VG_MAP_SQUARED_ERROR] = {{VG_MAP_SQUARED_ERROR_GRAD, {A, B}}, {VG_MAP_SQUARED_ERROR_GRAD, {B, A}}},
    [VG_MAP_ABS_ERROR] =     {{VG_MAP_ABS_ERROR_GRAD, {A, B}}, {VG_MAP_ABS_ERROR_GRAD, {B, A}}},
    [VG_MAP_LOGISTIC_LOSS] = {{VG_MAP_LOGIT_GRAD, {A, B}}, {VG_MAP_TARGET_GRAD, {A}}},
    [VG_MAP_MINIMUM] =       {{VG_MAP_MAXIMUM_GRAD, {B, A}}, {VG_MAP_MAXIMUM_GRAD, {A, B}}},
    [VG_MAP_MAXIMUM] =       {{VG_MAP_MAXIMUM_GRAD, {A, B}}, {VG_MAP_MAXIMUM_GRAD, {B, A}}},
    [VG_MAP_FLOOR] =         {{VG_MAP_ZERO, {0}}},
    [VG_MAP_CEIL] =          {{VG_MAP_ZERO, {0}}},
    [VG_MAP_ROUND] =         {{VG_MAP_ZERO, {0}}},
    [VG_MAP_SIN] =           {{VG_MAP_SIN_GRAD, {A}}},
    [VG_MAP_COS] =           {{VG_MAP_COS_GRAD, {A}}},
    [VG_MAP_ERF] =           {{VG_MAP_ERF_GRAD, {A}}},
    [VG_MAP_SOFTPLUS] =      {{VG_MAP_SOFTPLUS_GRAD, {A}}},
    [VG_MAP_MISH] =          {{VG_MAP_MISH_GRAD, {A}}},
    [VG_MAP_HARDSIGMOID] =   {{VG_MAP_HARDSIGMOID_GRAD, {A}}},
    [VG_MAP_HARDSWISH] =     {{VG_MAP_HARDSWISH_GRAD, {A}}},
};
// clang-format on

// Rules prefer the output, which the next layer keeps anyway. But a negative leak hides the input's sign there.
static partial partial_of(const vg_map *map, int input) {
    if (map->function == VG_MAP_LEAKY_RELU && map->constant < 0) return (partial){VG_MAP_LEAKY_RELU, {A}};
    return partials[map->function][input];
}

static void take_partial(vg_step *step, int input, bool is_last) {
    vg_map map = step->attributes->params.map;
    partial rule = partial_of(&map, input);
    vg_shape lifted = vg_lifted(&step->input_grads[input].shape, step->grad.shape.rank);
    if (rule.function == VG_MAP_COPY) {
        vg_step_sum(step, input, &step->grad, lifted);
        return;
    }
    map.function = rule.function;
    vg_call call = {VG_KERNEL_MAP, .in = {step->grad}, .out = {vg_array_like(&step->grad)}, .params.map = map,
                    .may_overwrite_input = is_last};
    for (int i = 0; i < 2 && rule.operands[i]; i++) call.in[1 + i] = step->saved[rule.operands[i] - A];
    const char *algorithm = vg_run(step->ctx, step->name, &call);
    vg_step_sum(step, input, &call.out[0], lifted);
    step->algorithms[input] = algorithm;
    vg_array_drop(step->ctx, &call.out[0]);
}

void vg_map_backward(vg_step *step) {
    if (step->needs[0]) take_partial(step, 0, !step->needs[1]);
    if (step->needs[1]) take_partial(step, 1, true);
}

bool vg_map_shape(const vg_op *op, vg_shape *shape) {
    *shape = op->in[0].shape;
    for (int i = 1; i < op->count; i++) {
        for (int j = 0; j < i; j++) {
            vg_shape pair;
            if (!vg_broadcast_shapes(&op->in[j].shape, &op->in[i].shape, &pair))
                return vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: %s is %s and %s is %s, which do not broadcast",
                               op->rule->name, op->rule->inputs[j].name, vg_show_shape(&op->in[j].shape).text,
                               op->rule->inputs[i].name, vg_show_shape(&op->in[i].shape).text);
        }
        vg_shape so_far = *shape;
        vg_broadcast_shapes(&so_far, &op->in[i].shape, shape);
    }
    return true;
}

vg_array vg_map_operand(const vg_op *op, int index, int rank) {
    return vg_reshaped(op->ctx, op->rule->name, &op->in[index], vg_lifted(&op->in[index].shape, rank));
}

void vg_map_run(vg_op *op, vg_call *call) {
    op->attributes.params = call->params;
    op->algorithm = vg_run_in_any_type(op->ctx, op->rule->name, call);
}

vg_tensor vg_map_finish_as(vg_op *op, vg_map map, vg_shape shape) {
    vg_call call = {VG_KERNEL_MAP, .out = {vg_array_spec(op->in[0].dtype, shape)}, .params.map = map};
    for (int i = 0; i < op->count; i++) call.in[i] = vg_map_operand(op, i, shape.rank);
    vg_map_run(op, &call);
    for (int i = 0; i < op->count; i++) {
        partial rule = partial_of(&map, i);
        for (int j = 0; j < 2 && op->sources[i] && rule.operands[j]; j++)
            op->saved[rule.operands[j] - A] =
                rule.operands[j] == Y ? call.out[0] : call.in[rule.operands[j] - A];
    }
    vg_tensor result = vg_op_finish(op, call.out[0]);
    vg_call_drop_inputs(op->ctx, &call);
    return result;
}

vg_tensor vg_map_finish(vg_op *op, vg_map map) {
    vg_shape shape;
    return vg_map_shape(op, &shape) ? vg_map_finish_as(op, map, shape) : vg_op_failed(op);
}

vg_tensor vg_map_op(const vg_op_rule *rule, vg_map_function function, vg_tensor a, vg_tensor b) {
    vg_op op;
    if (!vg_op_begin(&op, rule, (vg_tensor[]){a, b}, rule->inputs[1].name ? 2 : 1)) return vg_op_failed(&op);
    return vg_map_finish(&op, (vg_map){.function = function});
}
