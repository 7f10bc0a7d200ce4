// Elementwise maps and dropout.
#include <math.h>

#include "kernels/reference/kernels.h"

static double sign(double x) {
    return (x > 0) - (x < 0);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double normal_cdf(double x) {
    return (1 + erf(x / sqrt(2))) / 2;
}

static double gelu_tanh(double x) {
    return tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

static double gelu_tanh_slope(double x) {
    double t = gelu_tanh(x);
    return (1 + t + x * (1 - t * t) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x)) / 2;
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double mish_slope(double x) {
    double t = tanh(softplus(x));
    return t + x * (1 - t * t) * sigmoid(x);
}

static double hardsigmoid(double x) {
    return x <= -3 ? 0 : x >= 3 ? 1 : (x + 3) / 6;
}

static double apply(const vg_map *map, double a, double b, double c) {
    double k = map->constant;
    switch (map->function) {
    case VG_MAP_COPY: return a;
    case VG_MAP_ADD: return a + b;
    case VG_MAP_SUB: return a - b;
    case VG_MAP_MUL: return a * b;
    case VG_MAP_DIV: return a / b;
    case VG_MAP_DIVISOR_GRAD: return -a * (b / c / c);
    case VG_MAP_ADD_SCALAR: return a + k;
    case VG_MAP_MUL_SCALAR: return a * k;
    case VG_MAP_DIV_SCALAR: return a / k;
    case VG_MAP_NEG: return -a;
    case VG_MAP_EQUAL: return a == b;
    case VG_MAP_EXP: return exp(a);
    case VG_MAP_LOG: return log(a);
    case VG_MAP_SQRT: return sqrt(a);
    case VG_MAP_SQRT_GRAD: return a / (2 * b);
    case VG_MAP_POW: return pow(a, k);
    case VG_MAP_POW_GRAD: return k == 0 ? 0 : a * (k * pow(b, k - 1));
    case VG_MAP_ABS: return fabs(a);
    case VG_MAP_ABS_GRAD: return a * sign(b);
    case VG_MAP_CLAMP: return isnan(a) ? a : fmin(fmax(a, k), map->high);
    case VG_MAP_CLAMP_GRAD: return b >= k && b <= map->high ? a : 0;
    case VG_MAP_RELU: return b <= 0 ? 0 : a;
    case VG_MAP_LEAKY_RELU: return b > 0 ? a : a * k;
    case VG_MAP_PRELU: return a > 0 ? a : a * b;
    case VG_MAP_PRELU_GRAD: return b > 0 ? a : a * c;
    case VG_MAP_SLOPE_GRAD: return b > 0 ? 0 : a * b;
    case VG_MAP_ELU: return a > 0 ? a : k * expm1(a);
    case VG_MAP_ELU_GRAD: return b <= 0 ? a * k * exp(b) : a;
    case VG_MAP_GELU: return a * normal_cdf(a);
    case VG_MAP_GELU_GRAD: return a * (normal_cdf(b) + b * exp(-b * b / 2) / sqrt(2 * M_PI));
    case VG_MAP_GELU_TANH: return a / 2 * (1 + gelu_tanh(a));
    case VG_MAP_GELU_TANH_GRAD: return a * gelu_tanh_slope(b);
    case VG_MAP_SILU: return a * sigmoid(a);
    case VG_MAP_SILU_GRAD: return a * sigmoid(b) * (1 + b * sigmoid(-b));
    case VG_MAP_SIGMOID: return sigmoid(a);
    case VG_MAP_SIGMOID_GRAD: return a * b * (1 - b);
    case VG_MAP_TANH: return tanh(a);
    case VG_MAP_TANH_GRAD: return a * (1 - b * b);
    case VG_MAP_SQUARED_ERROR: return (a - b) * (a - b);
    case VG_MAP_SQUARED_ERROR_GRAD: return 2 * a * (b - c);
    case VG_MAP_ABS_ERROR: return fabs(a - b);
    case VG_MAP_ABS_ERROR_GRAD: return a * sign(b - c);
    case VG_MAP_LOGISTIC_LOSS: return (1 - b) * a - fmin(a, 0) + log1p(exp(-fabs(a)));
    case VG_MAP_LOGIT_GRAD: return a * (sigmoid(b) - c);
    case VG_MAP_TARGET_GRAD: return -a * b;
    case VG_MAP_ZERO: return 0;
    case VG_MAP_NOT_EQUAL: return a != b;
    case VG_MAP_LESS: return a < b;
    case VG_MAP_LESS_EQUAL: return a <= b;
    case VG_MAP_WHERE: return b != 0 ? a : c;
    case VG_MAP_WHERE_GRAD: return b != 0 ? a : 0;
    case VG_MAP_ELSE_GRAD: return b != 0 ? 0 : a;
    case VG_MAP_MINIMUM: return isunordered(a, b) ? NAN : fmin(a, b);
    case VG_MAP_MAXIMUM: return isunordered(a, b) ? NAN : fmax(a, b);
    case VG_MAP_MAXIMUM_GRAD: return b < c ? 0 : b == c ? a / 2 : a;
    case VG_MAP_FLOOR: return floor(a);
    case VG_MAP_CEIL: return ceil(a);
    case VG_MAP_ROUND: return rint(a);
    case VG_MAP_SIN: return sin(a);
    case VG_MAP_SIN_GRAD: return a * cos(b);
    case VG_MAP_COS: return cos(a);
    case VG_MAP_COS_GRAD: return -a * sin(b);
    case VG_MAP_ERF: return erf(a);
    case VG_MAP_ERF_GRAD: return a * M_2_SQRTPI * exp(-b * b);
    case VG_MAP_SOFTPLUS: return softplus(a);
    case VG_MAP_SOFTPLUS_GRAD: return a * sigmoid(b);
    case VG_MAP_MISH: return a * tanh(softplus(a));
    case VG_MAP_MISH_GRAD: return a * mish_slope(b);
    case VG_MAP_HARDSIGMOID: return hardsigmoid(a);
    case VG_MAP_HARDSIGMOID_GRAD: return fabs(b) < 3 ? a / 6 : 0;
    case VG_MAP_HARDSWISH: return a * hardsigmoid(a);
    case VG_MAP_HARDSWISH_GRAD: return b <= -3 ? 0 : b < 3 ? a * (2 * b + 3) / 6 : a;
    }
    return NAN;
}

static double operand_at(const vg_call *call, int operand, int64_t element) {
    if (!call->in[operand].buffer) operand = 0;
    const vg_array *array = &call->in[operand];
    if (vg_array_numel(array) == vg_array_numel(&call->out[0])) return vg_input(call, operand)[element];
    int64_t index[VG_MAX_RANK] = {0};
    vg_unravel(&call->out[0].shape, element, index);
    return vg_input(call, operand)[vg_ravel(&array->shape, index)];
}

void vg_reference_map(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    for (int64_t i = 0, count = vg_array_numel(&call->out[0]); i < count; i++)
        vg_output(call, 0)[i] =
            apply(&call->params.map, operand_at(call, 0, i), operand_at(call, 1, i), operand_at(call, 2, i));
}

static uint32_t mix(uint32_t h) {
    h = (h ^ h >> 16) * 0x85EBCA6BU;
    h = (h ^ h >> 13) * 0xC2B2AE35U;
    return h ^ h >> 16;
}

void vg_reference_dropout(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_dropout_params *mask = &call->params.dropout;
    int64_t span = mask->whole_channels ? vg_array_positions(&call->in[0]) : 1;
    for (int64_t i = 0, count = vg_array_numel(&call->out[0]); i < count; i++) {
        bool kept = mix(mix((uint32_t)(i / span) + mask->key[0]) ^ mask->key[1]) >= mask->threshold;
        vg_output(call, 0)[i] = vg_input(call, 0)[i] * (kept ? mask->scale : 0);
    }
}
