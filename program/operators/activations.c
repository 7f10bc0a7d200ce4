// Activations, softmax and dropout.
#include <math.h>

#include "program/operators.h"

static vg_tensor unary(vg_execution *run) {
    return run->instruction->op->unary(vg_operand(run, 0));
}

static double alpha(const vg_execution *run, double fallback) {
    return vg_real_attribute(run->instruction, "alpha", fallback);
}

static vg_tensor leaky_relu(vg_execution *run) {
    return vg_leaky_relu(vg_operand(run, 0), alpha(run, 0.01));
}

static vg_tensor elu(vg_execution *run) {
    return vg_elu(vg_operand(run, 0), alpha(run, 1));
}

static vg_tensor selu(vg_execution *run) {
    return vg_mul_scalar(vg_elu(vg_operand(run, 0), alpha(run, 1.6732632423543772)),
                         vg_real_attribute(run->instruction, "gamma", 1.0507009873554805));
}

static vg_tensor celu(vg_execution *run) {
    return vg_mul_scalar(vg_elu(vg_div_scalar(vg_operand(run, 0), alpha(run, 1)), 1), alpha(run, 1));
}

static vg_tensor thresholded_relu(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    return vg_where(vg_gt(x, vg_full(run->ctx, vg_dtype_of(x), VG_SCALAR, alpha(run, 1))), x,
                    vg_zeros(run->ctx, vg_dtype_of(x), VG_SCALAR));
}

// ONNX aligns the slope at the last axis, so one per channel is [C, 1, 1, 1].
static vg_tensor prelu(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), slope = vg_operand(run, 1);
    vg_shape shape = vg_shape_of(x), slopes = vg_shape_of(slope);
    int64_t count = vg_numel(slope);
    if (shape.rank >= 2 && slopes.rank <= shape.rank &&
        (count == 1 || vg_lifted(&slopes, shape.rank).dims[1] == count))
        return vg_prelu(x, vg_reshape_if_needed(slope, VG_SHAPE(count)));
    return vg_where(vg_gt(x, vg_zeros(run->ctx, vg_dtype_of(x), VG_SCALAR)), x, vg_mul(x, slope));
}

static vg_tensor gelu(vg_execution *run) {
    bool approximate = vg_choice_attribute(run->instruction, "approximate", VG_CHOICES("none", "tanh"));
    return vg_gelu(vg_operand(run, 0), &(vg_gelu_options){.approximate_tanh = approximate});
}

static vg_tensor hard_sigmoid(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    double slope = alpha(run, 0.2), offset = vg_real_attribute(run->instruction, "beta", 0.5);
    if (fabs(slope - 1.0 / 6) < 1e-7 && offset == 0.5) return vg_hardsigmoid(x);
    return vg_clamp(vg_add_scalar(vg_mul_scalar(x, slope), offset), 0, 1);
}

static vg_tensor swish(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    return alpha(run, 1) == 1 ? vg_silu(x) : vg_mul(x, vg_sigmoid(vg_mul_scalar(x, alpha(run, 1))));
}

static vg_tensor softsign(vg_tensor x) {
    return vg_div(x, vg_add_scalar(vg_abs(x), 1));
}

static vg_tensor softmax(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    int axis = vg_axis_attribute(run, -1, vg_shape_of(x).rank);
    return (run->instruction->op->variant ? vg_log_softmax : vg_softmax)(x, axis);
}

// A node that was exported in training mode follows the module's mode. Any other passes its input on.
static vg_tensor dropout(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    double ratio = vg_real_operand(run, 1, 0.5);
    bool drops = vg_real_operand(run, 2, 0) != 0 && run->training;
    if (!vg_wants_result(run, 1)) return drops ? vg_dropout(x, ratio, true) : x;
    vg_tensor factors = vg_dropout(vg_full(run->ctx, vg_dtype_of(x), vg_shape_of(x), 1), ratio, drops);
    vg_give_result(run, 1, vg_ne(factors, vg_zeros(run->ctx, vg_dtype_of(x), VG_SCALAR)));
    return vg_mul(x, factors);
}

enum { EACH = VG_OP_PER_SAMPLE };

const vg_operator vg_activation_operators[] = {
    {"Relu", unary, 1, 1, EACH | VG_OP_THROUGH_F64, .unary = vg_relu},
    {"Sigmoid", unary, 1, 1, EACH, .unary = vg_sigmoid},
    {"Tanh", unary, 1, 1, EACH, .unary = vg_tanh},
    {"Softplus", unary, 1, 1, EACH, .unary = vg_softplus},
    {"Softsign", unary, 1, 1, EACH, .unary = softsign},
    {"Mish", unary, 1, 1, EACH, .unary = vg_mish},
    {"HardSwish", unary, 1, 1, EACH, .unary = vg_hardswish},
    {"voxgrad.Silu", unary, 1, 1, EACH, .unary = vg_silu},
    {"LeakyRelu", leaky_relu, 1, 1, EACH, .attributes = "alpha "},
    {"Elu", elu, 1, 1, EACH, .attributes = "alpha "},
    {"Celu", celu, 1, 1, EACH, .attributes = "alpha "},
    {"Selu", selu, 1, 1, EACH, .attributes = "alpha gamma "},
    {"ThresholdedRelu", thresholded_relu, 1, 1, EACH, .attributes = "alpha "},
    {"PRelu", prelu, 2, 2, EACH | VG_OP_THROUGH_F64, .learned = 1 << 1},
    {"Gelu", gelu, 1, 1, EACH, "approximate ", .since = 20},
    {"HardSigmoid", hard_sigmoid, 1, 1, EACH, .attributes = "alpha beta "},
    {"Swish", swish, 1, 1, EACH, "alpha ", .since = 24},
    {"Softmax", softmax, 1, 1, 0, "axis ", .keeps_samples_apart = vg_axis_spares_batch},
    {"LogSoftmax", softmax, 1, 1, 0, "axis ", .variant = 1, .keeps_samples_apart = vg_axis_spares_batch},
    {"Dropout", dropout, 1, 3, EACH | VG_OP_HEEDS_MODE, "seed ", 1 << 1 | 1 << 2, .further_outputs = 1},
    {0}};
