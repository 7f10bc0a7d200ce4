// The elementwise map. An operand that broadcasts is first written out, 1,024 elements at a time, into a buffer
// that stays in the first-level cache. So each function is one flat loop, whatever the shapes and the layout.
#ifndef VG_KERNELS_CPU_SIMD_MAP_H
#define VG_KERNELS_CPU_SIMD_MAP_H

#include "kernels/cpu/simd/flat.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/shared/indexing.h"

enum { MAP_BLOCK = 1024 };

INLINE vec bell(vec x) {
    return exp_of_negative((real)-0.5 * x * x);
}

// (1 + tanh u) / 2 is sigmoid(2 u), where 2 u = x (gelu_linear + gelu_cubic x^2).
static const real gelu_linear = (real)(2 * M_2_SQRTPI * M_SQRT1_2),
                  gelu_cubic = (real)(2 * M_2_SQRTPI * M_SQRT1_2 * 0.044715);

INLINE vec gelu_gate(vec x) {
    return sigmoid(x * (gelu_linear + gelu_cubic * x * x));
}

INLINE vec gelu_slope(vec x) {
    vec height = bell(x);
    return fused(x * (real)(M_2_SQRTPI * M_SQRT1_2 / 2), height, normal_cdf(x, height));
}

// The derivative of x gate, where gate = sigmoid(u) and u has this derivative.
INLINE vec gated_slope(vec x, vec gate, vec derivative) {
    return gate * fused(x * (1 - gate), derivative, broadcast(1));
}

INLINE vec at_least(vec x, vec low) {
    return choose(x < low, low, x);
}

INLINE vec at_most(vec x, vec high) {
    return choose(x > high, high, x);
}

INLINE vec logistic_loss(vec logit, vec target) {
    return (1 - target) * logit - only_where(logit < 0, logit) +
           log1p_of_small(exp_of_negative(-magnitude(logit)));
}

// tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2). For a positive x, both are divided by e^2x.
INLINE vec mish_gate(vec x) {
    vec e = exp_of_negative(-magnitude(x)), n = choose(x > 0, 1 + 2 * e, e * (e + 2));
    return n / (n + 2 * choose(x > 0, e * e, broadcast(1)));
}

INLINE vec mish_slope(vec x) {
    vec gate = mish_gate(x);
    return fused(x * sigmoid(x), (1 - gate) * (1 + gate), gate);
}

INLINE vec hardsigmoid(vec x) {
    return at_most(at_least((x + 3) * (real)(1. / 6), (vec){0}), broadcast(1));
}

#define FUNCTION(name, formula)                                       \
    case name:                                                        \
        for (int64_t i = 0; i < count; i += LANES) {                  \
            vec a = load(as + i), b = load(bs + i), c = load(cs + i); \
            (void)a, (void)b, (void)c;                                \
            store(y + i, formula);                                    \
        }                                                             \
        break

// `count` is a multiple of LANES.
static void map_block(const vg_map *map, const real *as, const real *bs, const real *cs, real *y,
                      int64_t count) {
    const double exponent = map->constant;
    const vec k = broadcast((real)map->constant), high = broadcast((real)map->high);
    switch (map->function) {
        FUNCTION(VG_MAP_COPY, a);
        FUNCTION(VG_MAP_ADD, a + b);
        FUNCTION(VG_MAP_SUB, a - b);
        FUNCTION(VG_MAP_MUL, a * b);
        FUNCTION(VG_MAP_DIV, a / b);
        FUNCTION(VG_MAP_DIVISOR_GRAD, -a * (b / c / c));
        FUNCTION(VG_MAP_ADD_SCALAR, a + k);
        FUNCTION(VG_MAP_MUL_SCALAR, a * k);
        FUNCTION(VG_MAP_DIV_SCALAR, a / k);
        FUNCTION(VG_MAP_NEG, -a);
        FUNCTION(VG_MAP_EQUAL, only_where(a == b, broadcast(1)));
        FUNCTION(VG_MAP_EXP, exp_of_any(a));
        FUNCTION(VG_MAP_LOG, log_of_any(a));
        FUNCTION(VG_MAP_SQRT, square_root(a));
        FUNCTION(VG_MAP_SQRT_GRAD, a / (2 * b));
        FUNCTION(VG_MAP_POW, power(a, exponent));
        FUNCTION(VG_MAP_POW_GRAD, exponent == 0 ? (vec){0} : a * (k * power(b, exponent - 1)));
        FUNCTION(VG_MAP_ABS, magnitude(a));
        FUNCTION(VG_MAP_ABS_GRAD, a * sign(b));
        FUNCTION(VG_MAP_CLAMP, at_most(at_least(a, k), high));
        FUNCTION(VG_MAP_CLAMP_GRAD, only_where((b >= k) & (b <= high), a));
        FUNCTION(VG_MAP_RELU, only_where(~(b <= 0), a));
        FUNCTION(VG_MAP_LEAKY_RELU, choose(b > 0, a, a * k));
        FUNCTION(VG_MAP_PRELU, choose(a > 0, a, a * b));
        FUNCTION(VG_MAP_PRELU_GRAD, choose(b > 0, a, a * c));
        FUNCTION(VG_MAP_SLOPE_GRAD, only_where(~(b > 0), a * b));
        FUNCTION(VG_MAP_ELU, choose(a > 0, a, k * expm1_of_negative(-magnitude(a))));
        FUNCTION(VG_MAP_ELU_GRAD, choose(b <= 0, a * k * exp_of_negative(-magnitude(b)), a));
        FUNCTION(VG_MAP_GELU, a * normal_cdf(a, bell(a)));
        FUNCTION(VG_MAP_GELU_GRAD, a * gelu_slope(b));
        FUNCTION(VG_MAP_GELU_TANH, a * gelu_gate(a));
        FUNCTION(VG_MAP_GELU_TANH_GRAD, a * gated_slope(b, gelu_gate(b), gelu_linear + 3 * gelu_cubic * b * b));
        FUNCTION(VG_MAP_SILU, a * sigmoid(a));
        FUNCTION(VG_MAP_SILU_GRAD, a * gated_slope(b, sigmoid(b), broadcast(1)));
        FUNCTION(VG_MAP_SIGMOID, sigmoid(a));
        FUNCTION(VG_MAP_SIGMOID_GRAD, a * (1 - b) * b);
        FUNCTION(VG_MAP_TANH, hyperbolic_tangent(a));
        FUNCTION(VG_MAP_TANH_GRAD, a * (1 - b) * (1 + b));
        FUNCTION(VG_MAP_SQUARED_ERROR, (a - b) * (a - b));
        FUNCTION(VG_MAP_SQUARED_ERROR_GRAD, 2 * a * (b - c));
        FUNCTION(VG_MAP_ABS_ERROR, magnitude(a - b));
        FUNCTION(VG_MAP_ABS_ERROR_GRAD, a * sign(b - c));
        FUNCTION(VG_MAP_LOGISTIC_LOSS, logistic_loss(a, b));
        FUNCTION(VG_MAP_LOGIT_GRAD, a * (sigmoid(b) - c));
        FUNCTION(VG_MAP_TARGET_GRAD, -a * b);
        FUNCTION(VG_MAP_ZERO, broadcast(0));
        FUNCTION(VG_MAP_NOT_EQUAL, only_where(a != b, broadcast(1)));
        FUNCTION(VG_MAP_LESS, only_where(a < b, broadcast(1)));
        FUNCTION(VG_MAP_LESS_EQUAL, only_where(a <= b, broadcast(1)));
        FUNCTION(VG_MAP_WHERE, choose(b != 0, a, c));
        FUNCTION(VG_MAP_WHERE_GRAD, only_where(b != 0, a));
        FUNCTION(VG_MAP_ELSE_GRAD, only_where(b == 0, a));
        FUNCTION(VG_MAP_MINIMUM, choose((a < b) | ~(a <= INFINITY), a, b));
        FUNCTION(VG_MAP_MAXIMUM, choose((a > b) | ~(a <= INFINITY), a, b));
        FUNCTION(VG_MAP_MAXIMUM_GRAD, only_where(~(b < c), choose(b == c, a / 2, a)));
        FUNCTION(VG_MAP_FLOOR, round_down(a));
        FUNCTION(VG_MAP_CEIL, -round_down(-a));
        FUNCTION(VG_MAP_ROUND, round_to_nearest(a));
        FUNCTION(VG_MAP_SIN, sine(a, 0));
        FUNCTION(VG_MAP_SIN_GRAD, a * sine(b, 1));
        FUNCTION(VG_MAP_COS, sine(a, 1));
        FUNCTION(VG_MAP_COS_GRAD, -a * sine(b, 0));
        FUNCTION(VG_MAP_ERF, error_function(a));
        FUNCTION(VG_MAP_ERF_GRAD, a * (real)M_2_SQRTPI * exp_of_negative(-b * b));
        FUNCTION(VG_MAP_SOFTPLUS, only_where(a > 0, a) + log1p_of_small(exp_of_negative(-magnitude(a))));
        FUNCTION(VG_MAP_SOFTPLUS_GRAD, a * sigmoid(b));
        FUNCTION(VG_MAP_MISH, a * mish_gate(a));
        FUNCTION(VG_MAP_MISH_GRAD, a * mish_slope(b));
        FUNCTION(VG_MAP_HARDSIGMOID, hardsigmoid(a));
        FUNCTION(VG_MAP_HARDSIGMOID_GRAD, only_where(magnitude(b) < 3, a * (real)(1. / 6)));
        FUNCTION(VG_MAP_HARDSWISH, a * hardsigmoid(a));
        FUNCTION(VG_MAP_HARDSWISH_GRAD,
                 only_where(~(b <= -3), choose(b < 3, a * (b * (real)(1. / 3) + (real)0.5), a)));
    }
}

#undef FUNCTION

// Writes the operand's values for `count` outputs from `first` on, and up to a vector more.
static void expand(const vg_broadcast_table *table, int operand, const real *values, int64_t first,
                   int64_t count, real *to) {
    const vg_index *step = table->step[operand];
    const int64_t length = table->size[0], rows = table->size[1], row_step = step[1];
    const bool repeats = step[0] == 0;
    int64_t column = first % length, row = first / length % rows;
    for (int64_t plane = first / length / rows; count > 0; plane++, row = 0) {
        const real *from = values + row * row_step;
        for (int64_t axis = 2, rest = plane; axis < table->rank; rest /= table->size[axis++])
            from += rest % table->size[axis] * step[axis];
        for (; row < rows && count > 0; row++, column = 0, from += row_step) {
            int64_t run = vg_min(length - column, count);
            if (repeats)
                for (int64_t i = 0; i < run; i += LANES) store(to + i, broadcast(*from));
            else
                for (int64_t i = 0; i < run; i += LANES) store(to + i, load_up_to(from + column + i, run - i));
            to += run;
            count -= run;
        }
    }
}

// Whether the block at `first` has the operand's values of the whole block before it.
INLINE bool repeats_block(const vg_broadcast_table *table, int operand, int64_t first) {
    const vg_index *step = table->step[operand];
    const int64_t length = table->size[0];
    if (step[0] != 0 && (step[1] != 0 || MAP_BLOCK % length != 0)) return false;
    const int64_t constant = step[0] == 0 ? length : length * table->size[1];
    return (first - MAP_BLOCK) / constant == (first + MAP_BLOCK - 1) / constant;
}

static void map_values(const vg_map *map, const void *const operands[VG_MAP_OPERANDS], void *y, int64_t count) {
    const int64_t whole = count / LANES * LANES;
    map_block(map, operands[0], operands[1], operands[2], y, whole);
    if (whole == count) return;
    real last[VG_MAP_OPERANDS][LANES];
    for (int i = 0; i < VG_MAP_OPERANDS; i++)
        store(last[i], load_part((const real *)operands[i] + whole, count - whole));
    map_block(map, last[0], last[1], last[2], last[0], LANES);
    store_part((real *)y + whole, load(last[0]), count - whole);
}

typedef struct map_job {
    const vg_call *call;
    vg_broadcast_table table;
} map_job;

static void map_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const map_job *job = argument;
    const vg_call *call = job->call;
    flat_range range = flat_range_of(&call->out[0], task);
    _Alignas(vec) real expanded[VG_MAP_OPERANDS][MAP_BLOCK + LANES];
    for (int64_t first = range.first; first < range.end; first += MAP_BLOCK) {
        int64_t count = vg_min(MAP_BLOCK, range.end - first);
        const void *operands[VG_MAP_OPERANDS] = {0};
        for (int i = 0; i < VG_MAP_OPERANDS; i++) {
            if (!call->in[i].buffer) {
                operands[i] = operands[0];
            } else if (call->in[i].buffer->bytes == call->out[0].buffer->bytes) {
                operands[i] = input(call, i) + first;
            } else {
                if (first == range.first || !repeats_block(&job->table, i, first))
                    expand(&job->table, i, input(call, i), first, count, expanded[i]);
                operands[i] = expanded[i];
            }
        }
        map_values(&call->params.map, operands, output(call, 0) + first, count);
    }
}

static void map(vg_context *ctx, const vg_call *call) {
    vg_parallel(ctx, flat_tasks(&call->out[0]), map_task, &(map_job){call, vg_index_broadcast(call)});
}

#endif
