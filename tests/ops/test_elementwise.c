// Elementwise ops, dropout, reductions and matmul: edge cases, with PyTorch's answers, and errors.
#include <float.h>
#include <stdlib.h>

#include "tests/support/support.h"

static vg_tensor elu(vg_tensor x) {
    return vg_elu(x, 1);
}

static vg_tensor gelu(vg_tensor x) {
    return vg_gelu(x, NULL);
}

static vg_tensor gelu_by_tanh(vg_tensor x) {
    return vg_gelu(x, &(vg_gelu_options){.approximate_tanh = true});
}

static vg_tensor clamp(vg_tensor x) {
    return vg_clamp(x, 0, 1);
}

static vg_tensor crossed_clamp(vg_tensor x) {
    return vg_clamp(x, 1, 0);
}

static void special_values_and_corners_follow_pytorch(vg_context *ctx, vg_dtype dtype) {
    static const struct {
        vg_tensor (*function)(vg_tensor x); // or a power
        double exponent, outputs[6], gradients[6];
    } rows[] = {
        {vg_relu, 0, {NAN, INFINITY, 0, 0, 1, 0}, {1, 1, 0, 0, 1, 0}},
        {elu, 0, {NAN, INFINITY, -1, 0, 1, -1}, {1, 1, 0, 1, 1, 0}},
        {gelu, 0, {NAN, INFINITY, NAN, 0, 0.8413447, 0}, {NAN, NAN, NAN, 0.5, 1.083315, 0}},
        {gelu_by_tanh, 0, {NAN, INFINITY, NAN, 0, 0.841192, 0}, {NAN, NAN, NAN, 0.5, 1.082964, 0}},
        {vg_silu, 0, {NAN, INFINITY, NAN, 0, 0.7310586, 0}, {NAN, NAN, NAN, 0.5, 0.9276705, 0}},
        {vg_sigmoid, 0, {NAN, 1, 0, 0.5, 0.7310586, 0}, {NAN, 0, 0, 0.25, 0.1966119, 0}},
        {vg_tanh, 0, {NAN, 1, -1, 0, 0.7615942, -1}, {NAN, 0, 0, 1, 0.4199743, 0}},
        {vg_exp, 0, {NAN, INFINITY, 0, 1, 2.718282, 0}, {NAN, INFINITY, 0, 1, 2.718282, 0}},
        {vg_log, 0, {NAN, INFINITY, NAN, -INFINITY, 0, NAN}, {NAN, 0, 0, INFINITY, 1, -0.001}},
        {vg_sqrt, 0, {NAN, INFINITY, NAN, 0, 1, NAN}, {NAN, 0, NAN, INFINITY, 0.5, NAN}},
        {vg_abs, 0, {NAN, INFINITY, INFINITY, 0, 1, 1000}, {0, 1, -1, 0, 1, -1}},
        {vg_sin, 0, {NAN, NAN, NAN, 0, 0.841471, -0.8268795}, {NAN, NAN, NAN, 1, 0.5403023, 0.5623791}},
        {vg_cos, 0, {NAN, NAN, NAN, 1, 0.5403023, 0.5623791}, {NAN, NAN, NAN, 0, -0.841471, 0.8268795}},
        {vg_erf, 0, {NAN, 1, -1, 0, 0.8427008, -1}, {NAN, 0, 0, 1.128379, 0.4151075, 0}},
        {vg_floor, 0, {NAN, INFINITY, -INFINITY, 0, 1, -1000}, {0}},
        {vg_ceil, 0, {NAN, INFINITY, -INFINITY, 0, 1, -1000}, {0}},
        {vg_round, 0, {NAN, INFINITY, -INFINITY, 0, 1, -1000}, {0}},
        {vg_softplus, 0, {NAN, INFINITY, 0, 0.6931472, 1.313262, 0}, {NAN, 1, 0, 0.5, 0.7310586, 0}},
        {vg_mish, 0, {NAN, INFINITY, NAN, 0, 0.8650984, 0}, {NAN, NAN, NAN, 0.6, 1.049036, 0}},
        {vg_hardsigmoid, 0, {NAN, 1, 0, 0.5, 2. / 3, 0}, {0, 0, 0, 1. / 6, 1. / 6, 0}},
        {vg_hardswish, 0, {NAN, INFINITY, NAN, 0, 2. / 3, 0}, {1, 1, 0, 0.5, 5. / 6, 0}},
        {clamp, 0, {NAN, 1, 0, 0, 1, 0}, {0, 0, 0, 1, 1, 0}},
        {crossed_clamp, 0, {NAN, 0, 0, 0, 0, 0}, {0, 0, 0, 0, 0, 0}},
        {NULL, 0, {1, 1, 1, 1, 1, 1}, {0, 0, 0, 0, 0, 0}},
        {NULL, 1, {NAN, INFINITY, -INFINITY, 0, 1, -1000}, {1, 1, 1, 1, 1, 1}},
        {NULL, 2, {NAN, INFINITY, INFINITY, 0, 1, 1e6}, {NAN, INFINITY, -INFINITY, 0, 2, -2000}},
        {NULL, -1, {NAN, 0, 0, INFINITY, 1, -0.001}, {NAN, 0, 0, -INFINITY, -1, -1e-06}},
        {NULL, 0.3, {NAN, INFINITY, INFINITY, 0, 1, NAN}, {NAN, 0, 0, INFINITY, 0.3, NAN}},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(6), VALUES(NAN, INFINITY, -INFINITY, 0, 1, -1000)));
        vg_tensor y = rows[i].function ? rows[i].function(x) : vg_pow(x, rows[i].exponent);
        vg_backward(vg_sum(y));
        expect_values(y, 1e-6, rows[i].outputs, 6);
        expect_values(vg_grad(x), 1e-6, rows[i].gradients, 6);
    }
}

static void hard_activations_are_exact_at_their_corners(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(-3, 3)));
    vg_tensor gate = vg_hardsigmoid(x), gated = vg_hardswish(x);
    expect_values(gate, 0, VALUES(0, 1));
    expect_values(gated, 0, VALUES(0, 3));
    vg_backward(vg_sum(vg_add(gate, gated)));
    expect_values(vg_grad(x), 0, VALUES(0, 1));
}

static void rounding_is_that_of_the_c_library(vg_context *ctx, vg_dtype dtype) {
    const struct {
        vg_tensor (*function)(vg_tensor x);
        double (*exact)(double x);
    } rows[] = {{vg_floor, floor}, {vg_ceil, ceil}, {vg_round, rint}};
    vg_tensor sizes = tensor_of(ctx, dtype, VG_SHAPE(12),
                                VALUES(0, 1e-30, 0.49999997, 0.5, 0.75, 1.5, 2.5, 0x1p23 - 0.5, 0x1p23 + 1,
                                       0x1p52 - 0.5, 0x1p52 + 1, 1e30));
    vg_tensor x = vg_cat(ctx, (vg_tensor[]){sizes, vg_neg(sizes)}, 2, 0);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        double *inputs = values_of(x), *actual = values_of(rows[i].function(x));
        int wrong = 0;
        for (int64_t j = 0; j < vg_numel(x); j++)
            wrong += actual[j] != rows[i].exact(inputs[j]) || !signbit(actual[j]) != !signbit(inputs[j]);
        free(inputs);
        free(actual);
        assert_int_equal(wrong, 0);
    }
}

// The inputs nearest to multiples of pi / 2 leave the least after the reduction, and so show its error most.
static void sine_and_cosine_are_accurate_at_their_zeros(vg_context *ctx, vg_dtype dtype) {
    enum { COUNT = 4200 };
    const double unit = dtype == VG_F32 ? FLT_EPSILON : DBL_EPSILON;
    double inputs[COUNT];
    for (int i = 0; i < COUNT; i++) inputs[i] = (i + 1) * (dtype == VG_F32 ? 1 : 249) * M_PI_2;
    vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(COUNT), inputs, COUNT);
    double *rounded = values_of(x), *sines = values_of(vg_sin(x)), *cosines = values_of(vg_cos(x));
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += !(fabs(sines[i] / sin(rounded[i]) - 1) + fabs(cosines[i] / cos(rounded[i]) - 1) < 4 * unit);
    free(rounded);
    free(sines);
    free(cosines);
    assert_int_equal(wrong, 0);
}

static double exact_softplus(double x) {
    return log1p(exp(x));
}

static double exact_mish(double x) {
    return x * tanh(exact_softplus(x));
}

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static double exact_gelu(double x) {
    return x * erfc(-x / sqrt(2)) / 2;
}

// Relative to each value, which the comparisons with the reference are not.
static void functions_are_accurate_over_their_range(vg_context *ctx, vg_dtype dtype) {
    enum { COUNT = 2000 };
    const double reach = dtype == VG_F32 ? 85 : 700, unit = dtype == VG_F32 ? FLT_EPSILON : DBL_EPSILON;
    const struct {
        vg_tensor (*function)(vg_tensor x);
        double (*exact)(double x), first, last, units; // the inputs grow by a constant factor
    } rows[] = {{vg_exp, exp, 1e-9, reach + 3.7, 3},
                {vg_exp, exp, -1e-9, -reach, 3},
                {vg_log, log, dtype == VG_F32 ? 1e-44 : 1e-320, 1e-30, 4},
                {vg_log, log, 1e-30, 1e38, 4},
                {vg_log, log, 0.5, 2, 4},
                {vg_tanh, tanh, -1e-30, -50, 4},
                {vg_tanh, tanh, 1e-3, 20, 4},
                {elu, expm1, -1e-30, -1e3, 3},
                {vg_sigmoid, logistic, -1e-3, -reach, 4},
                {vg_sin, sin, 1e-30, 1e38, 3},
                {vg_sin, sin, -0.1, -1e7, 3},
                {vg_cos, cos, -1e-3, -1e38, 3},
                {vg_cos, cos, 0.1, 1e7, 3},
                {vg_erf, erf, -1e-30, -1e30, 3},
                {vg_erf, erf, 0.1, 7, 3},
                {vg_softplus, exact_softplus, -1e-3, -reach, 4},
                {vg_softplus, exact_softplus, 1e-3, 700, 4},
                {vg_mish, exact_mish, -1e-3, -reach, 5},
                {vg_mish, exact_mish, 1e-9, 700, 4},
                {gelu, exact_gelu, 1e-9, 20, 6},
                {gelu, exact_gelu, -1e-3, -2, 24}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        double inputs[COUNT], worst = 0;
        for (int j = 0; j < COUNT; j++)
            inputs[j] = rows[i].first * pow(rows[i].last / rows[i].first, j / (COUNT - 1.));
        vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(COUNT), inputs, COUNT);
        double *rounded = values_of(x), *actual = values_of(rows[i].function(x));
        for (int j = 0; j < COUNT; j++) {
            double error = fabs(actual[j] / rows[i].exact(rounded[j]) - 1) / unit;
            if (!(error <= worst) && !isnan(worst)) worst = error;
        }
        free(rounded);
        free(actual);
        expect_near(worst, 0, rows[i].units);
    }
}

static void both_operands_broadcast_and_sum_their_gradients(vg_context *ctx, vg_dtype dtype) {
    vg_tensor a = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 1), VALUES(4, 8))),
              b = leaf(tensor_of(ctx, dtype, VG_SHAPE(3), VALUES(1, 2, 4)));
    vg_tensor y = vg_sub(vg_full(ctx, dtype, VG_SCALAR, 10), vg_div(a, b));
    vg_backward(vg_sum(y));
    expect_values(y, 0, VALUES(6, 8, 9, 2, 6, 8));
    expect_values(vg_grad(a), 0, VALUES(-1.75, -1.75));
    expect_values(vg_grad(b), 0, VALUES(12, 3, 0.75));
    vg_clear_grad(b);
    vg_backward(vg_sum(vg_mul(vg_zeros(ctx, dtype, VG_SHAPE(0, 1)), b)));
    expect_values(vg_grad(b), 0, VALUES(0, 0, 0));
    expect_values(vg_div_scalar(vg_sub_scalar(b, 2), 0), 0, VALUES(-INFINITY, NAN, INFINITY));
}

static void prelu_takes_one_slope_or_one_per_channel(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 2, 2), VALUES(0, -4, 3, -8))),
              slope = leaf(vg_full(ctx, dtype, VG_SHAPE(1), 0.25));
    vg_backward(vg_sum(vg_prelu(x, slope)));
    expect_values(vg_grad(x), 0, VALUES(0.25, 0.25, 1, 0.25));
    expect_values(vg_grad(slope), 0, VALUES(-12));
    expect_values(vg_prelu(x, tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(0.5, -1))), 0, VALUES(0, -2, 3, 8));
}

static void dropout_keeps_its_share_independently_and_backward_agrees(vg_context *ctx, vg_dtype dtype) {
    enum { COUNT = 1 << 14 };
    vg_seed(ctx, 1);
    vg_tensor x = leaf(vg_full(ctx, dtype, VG_SHAPE(COUNT), 0.75)), y = vg_dropout(x, 0.25, true);
    vg_tensor next = vg_dropout(x, 0.25, true),
              neighbours = vg_mul(vg_slice(y, 0, 1, COUNT, 1), vg_slice(y, 0, 0, -1, 1));
    expect_values(vg_mean(y), 0.015, VALUES(0.75));
    expect_values(vg_mean(vg_mul(y, next)), 0.02, VALUES(0.75 * 0.75));
    expect_values(vg_mean(neighbours), 0.02, VALUES(0.75 * 0.75));
    vg_backward_from(y, vg_detach(x), NULL);
    assert_true(relative_error(vg_grad(x), y) == 0);
    vg_seed(ctx, 1);
    assert_true(relative_error(vg_dropout(vg_cast(x, dtype == VG_F32 ? VG_F64 : VG_F32), 0.25, true), y) <
                1e-6);
}

static void dropout_draws_nothing_unless_it_drops(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(3), VALUES(1, 2, NAN)));
    vg_seed(ctx, 2);
    double first_draw = vg_item(vg_randn(ctx, dtype, VG_SCALAR));
    vg_seed(ctx, 2);
    vg_tensor y = vg_dropout(vg_dropout(x, 0.9, false), 0, true);
    vg_backward(vg_sum(y));
    expect_values(y, 0, VALUES(1, 2, NAN));
    expect_values(vg_grad(x), 0, VALUES(1, 1, 1));
    expect_values(vg_randn(ctx, dtype, VG_SCALAR), 0, VALUES(first_draw));
    expect_values(vg_dropout(x, 1, true), 0, VALUES(0, 0, NAN));
}

static void dropout3d_drops_whole_channels_of_each_sample(vg_context *ctx, vg_dtype dtype) {
    vg_seed(ctx, 3);
    vg_tensor y = vg_dropout3d(as_conv_output(vg_full(ctx, dtype, VG_SHAPE(40, 11, 1, 2, 2), 1)), 0.5, true);
    vg_tensor means = vg_mean_axes(y, VG_AXES(2, 3, 4), true);
    expect_values(vg_sum(vg_abs(vg_sub(y, means))), 0, VALUES(0));
    expect_values(vg_mean(means), 0.2, VALUES(1));
    expect_values(vg_mean(vg_abs(vg_sub_scalar(vg_mean_axes(means, VG_AXES(0), false), 1))), 0.3, VALUES(0));
}

static void amax_shares_ties_and_argmax_finds_the_first(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(
        tensor_of(ctx, dtype, VG_SHAPE(3, 3), VALUES(1, 3, 3, 1, NAN, NAN, -INFINITY, -INFINITY, -INFINITY)));
    vg_tensor y = vg_amax(x, VG_AXES(-1), false);
    vg_backward(vg_sum(y));
    expect_values(y, 0, VALUES(3, NAN, -INFINITY));
    expect_values(vg_grad(x), 1e-7, VALUES(0, 0.5, 0.5, NAN, NAN, NAN, 1. / 3, 1. / 3, 1. / 3));
    expect_values(vg_amax(x, VG_AXES(0), true), 0, VALUES(1, NAN, NAN));
    expect_values(vg_argmax(x, VG_AXES(1), false), 0, VALUES(1, 1, 0));
    expect_values(vg_argmax(x, VG_AXES(0), false), 0, VALUES(0, 1, 1));
    expect_values(vg_argmax(x, VG_ALL_AXES, false), 0, VALUES(4));
}

static void amin_shares_ties_and_passes_nan(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(3, 3), VALUES(3, 1, 1, 1, NAN, 0, 2, -INFINITY, 5)));
    vg_tensor y = vg_amin(x, VG_AXES(1), false);
    vg_backward(vg_sum(y));
    expect_values(y, 0, VALUES(1, NAN, -INFINITY));
    expect_values(vg_grad(x), 0, VALUES(0, 0.5, 0.5, NAN, NAN, NAN, 0, 1, 0));
    vg_amin(vg_zeros(ctx, dtype, VG_SHAPE(2, 0)), VG_AXES(1), false);
    expect_error(ctx, VG_ERROR_SHAPE, "amin", "[2,0]", "no smallest");
}

// The squares of these values differ by less than either type can tell.
static void variance_survives_a_large_mean(vg_context *ctx, vg_dtype dtype) {
    vg_tensor small = tensor_of(ctx, dtype, VG_SHAPE(4), VALUES(-3, -1, 1, 3));
    vg_tensor x = leaf(vg_add_scalar(small, dtype == VG_F32 ? 1e6 : 1e12)),
              y = vg_var(x, VG_ALL_AXES, 0, false);
    vg_backward(y);
    expect_values(y, 0, VALUES(5));
    expect_values(vg_grad(x), 0, VALUES(-1.5, -0.5, 0.5, 1.5));
    expect_values(vg_var(x, VG_AXES(0), 1, true), 1e-6, VALUES(20. / 3));
    expect_values(vg_var(x, VG_AXES(0), 5, true), 0, VALUES(INFINITY));
    expect_values(vg_var(vg_sum(x), VG_ALL_AXES, 1, false), 0, VALUES(NAN));
    expect_values(vg_var(vg_zeros(ctx, dtype, VG_SHAPE(2, 0)), VG_AXES(1), 0, false), 0, VALUES(NAN, NAN));
    vg_var(x, VG_ALL_AXES, -1, false);
    expect_error(ctx, VG_ERROR_ARGUMENT, "var: correction", "-1");
}

typedef struct kinked {
    vg_tensor (*function)(vg_tensor x);
    int64_t kinks;
    double hidden_slope; // which the tape does not see
} kinked;

static vg_tensor with_hidden_slope(const vg_tensor *inputs, void *user) {
    const kinked *k = user;
    return vg_add(k->function(inputs[0]), vg_mul_scalar(vg_detach(inputs[0]), k->hidden_slope));
}

static vg_tensor larger_of_x_and_its_negative(vg_tensor x) {
    return vg_maximum(x, vg_neg(x));
}

static vg_tensor step_at_zero(vg_tensor x) {
    return vg_where(vg_gt(x, vg_neg(x)), vg_exp(x), x);
}

static void the_checker_passes_corners_and_steps_but_no_error_beside_them(void **state) {
    kinked rows[] = {{vg_floor, 3, 0},       {vg_ceil, 3, 0},      {vg_round, 1, 0},
                     {vg_hardsigmoid, 2, 0}, {vg_hardswish, 2, 0}, {larger_of_x_and_its_negative, 0, 0},
                     {step_at_zero, 1, 0}};
    vg_tensor x = leaf(tensor_of(*state, VG_F64, VG_SHAPE(5), VALUES(-3, 0, 0.5, 1.3, 3)));
    for (kinked *row = rows; row < rows + COUNT_OF(rows); row++) {
        vg_gradcheck_result result = vg_gradcheck(*state, with_hidden_slope, row, (vg_tensors){&x, 1}, NULL);
        if (!result.passed || result.kinks != row->kinks)
            fail_msg("row %d: %s", (int)(row - rows), result.message);
        row->hidden_slope = 1e-2;
        result = vg_gradcheck(*state, with_hidden_slope, row, (vg_tensors){&x, 1}, NULL);
        assert_int_equal(result.failures, 5);
    }
}

static void amax_finds_a_peak_or_nan_anywhere_in_a_row(vg_context *ctx, vg_dtype dtype) {
    enum { SIDE = 37 };
    for (int with_nan = 0; with_nan < 2; with_nan++) {
        double values[SIDE * SIDE], expected[SIDE];
        for (int i = 0; i < SIDE; i++) expected[i] = with_nan ? NAN : -1.;
        for (int i = 0; i < SIDE * SIDE; i++) values[i] = i % (SIDE + 1) ? -2 : expected[0];
        vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(SIDE, SIDE), values, SIDE * SIDE);
        for (int axis = 0; axis < 2; axis++) expect_values(vg_amax(x, VG_AXES(axis), false), 0, expected, SIDE);
    }
}

static void reductions_and_products_take_empty_axes(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(vg_zeros(ctx, dtype, VG_SHAPE(2, 0))), w = leaf(vg_full(ctx, dtype, VG_SHAPE(1, 2), 1));
    expect_values(vg_sum_axes(x, VG_AXES(1), false), 0, VALUES(0, 0));
    expect_values(vg_mean_axes(x, VG_AXES(1), true), 0, VALUES(NAN, NAN));
    assert_true(vg_backward(vg_sum(vg_amax(x, VG_AXES(0), false))));
    assert_true(vg_shape_equal(vg_shape_of(vg_argmax(x, VG_AXES(0), true)), VG_SHAPE(1, 0)));
    vg_amax(x, VG_AXES(1), false);
    expect_error(ctx, VG_ERROR_SHAPE, "amax", "[2,0]", "no largest");
    expect_values(vg_matmul(x, vg_zeros(ctx, dtype, VG_SHAPE(0, 2))), 0, VALUES(0, 0, 0, 0));
    vg_backward(vg_sum(vg_matmul(w, x)));
    expect_values(vg_grad(w), 0, VALUES(0, 0));
}

static void matmul_takes_vectors_and_broadcasts_stacks(vg_context *ctx, vg_dtype dtype) {
    vg_tensor v = tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 10)),
              stack = tensor_of(ctx, dtype, VG_SHAPE(2, 2, 1), VALUES(1, 2, 3, 4));
    assert_true(vg_shape_equal(vg_shape_of(vg_matmul(v, v)), VG_SCALAR));
    assert_true(vg_shape_equal(vg_shape_of(vg_matmul(v, stack)), VG_SHAPE(2, 1)));
    expect_values(vg_matmul(v, stack), 0, VALUES(21, 43));
    vg_tensor pairs = vg_matmul(vg_reshape(stack, VG_SHAPE(2, 1, 1, 2)), stack);
    assert_true(vg_shape_equal(vg_shape_of(pairs), VG_SHAPE(2, 2, 1, 1)));
    expect_values(pairs, 0, VALUES(5, 11, 11, 25));
}

// Around the row counts at which cpu stops packing the weight, and deeper than one block.
static void linear_is_right_for_few_rows(vg_context *ctx, vg_dtype dtype) {
    static const int64_t sizes[][3] = {{1, 1100, 7}, {2, 13, 70},  {5, 1031, 66}, {16, 40, 9},
                                       {17, 40, 9},  {25, 520, 3}, {97, 520, 3}};
    vg_set_verify(ctx, true);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t *size = sizes[i];
        vg_tensor x = leaf(vg_randn(ctx, dtype, VG_SHAPE(size[0], size[1])));
        vg_tensor y = vg_linear(x, vg_randn(ctx, dtype, VG_SHAPE(size[2], size[1])),
                                vg_randn(ctx, dtype, VG_SHAPE(size[2])));
        vg_backward_from(y, vg_detach(y), NULL);
        expect_ok(ctx);
    }
}

static void wrong_arguments_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3, 4)), v = vg_zeros(ctx, VG_F32, VG_SHAPE(2));
    vg_div(x, v);
    expect_error(ctx, VG_ERROR_SHAPE, "div: a is [2,3,4] and b is [2]", "broadcast");
    vg_add(vg_zeros(ctx, VG_F32, VG_SHAPE(0, 1LL << 40, 1)), vg_zeros(ctx, VG_F32, VG_SHAPE(0, 1, 1LL << 40)));
    expect_error(ctx, VG_ERROR_SHAPE, "add", "too large");
    vg_sub_scalar(x, VG_ZERO);
    expect_error(ctx, VG_ERROR_ARGUMENT, "value is VG_ZERO");
    vg_pow(x, INFINITY);
    expect_error(ctx, VG_ERROR_ARGUMENT, "exponent", "inf");
    vg_clamp(x, 0, NAN);
    expect_error(ctx, VG_ERROR_ARGUMENT, "high is NaN");
    vg_elu(x, NAN);
    expect_error(ctx, VG_ERROR_ARGUMENT, "alpha", "nan");
    vg_gelu(x, &(vg_gelu_options){.reserved = {1}});
    expect_error(ctx, VG_ERROR_ARGUMENT, "gelu", "reserved");
    vg_prelu(x, v);
    expect_error(ctx, VG_ERROR_SHAPE, "prelu: weight must be [3]", "[2]");
    vg_dropout(x, 1.5, false);
    expect_error(ctx, VG_ERROR_ARGUMENT, "p must be from 0 to 1", "1.5");
    vg_dropout3d(x, 0.5, true);
    expect_error(ctx, VG_ERROR_SHAPE, "dropout3d", "[N,C,D,H,W]");
    vg_sum_axes(x, VG_AXES(2, -1), false);
    expect_error(ctx, VG_ERROR_ARGUMENT, "axis 2", "twice");
    vg_argmax(x, VG_AXES(3), false);
    expect_error(ctx, VG_ERROR_ARGUMENT, "argmax: axis 3");
    vg_mean_axes(x, (vg_axes){.count = 9}, false);
    expect_error(ctx, VG_ERROR_ARGUMENT, "number of axes", "9");
    vg_matmul(x, v);
    expect_error(ctx, VG_ERROR_SHAPE, "matmul", "a is [2,3,4] and b is [2]");
    vg_matmul(x, vg_zeros(ctx, VG_F32, VG_SHAPE(3, 4, 1)));
    expect_error(ctx, VG_ERROR_SHAPE, "broadcast", "[3,4,1]");
    vg_matmul(vg_sum(v), v);
    expect_error(ctx, VG_ERROR_SHAPE, "a is []");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(special_values_and_corners_follow_pytorch),
        EVERYWHERE(hard_activations_are_exact_at_their_corners),
        EVERYWHERE(rounding_is_that_of_the_c_library),
        EVERYWHERE(sine_and_cosine_are_accurate_at_their_zeros),
        EVERYWHERE(functions_are_accurate_over_their_range),
        EVERYWHERE(both_operands_broadcast_and_sum_their_gradients),
        EVERYWHERE(prelu_takes_one_slope_or_one_per_channel),
        EVERYWHERE(dropout_keeps_its_share_independently_and_backward_agrees),
        EVERYWHERE(dropout_draws_nothing_unless_it_drops),
        EVERYWHERE(dropout3d_drops_whole_channels_of_each_sample),
        EVERYWHERE(amax_shares_ties_and_argmax_finds_the_first),
        EVERYWHERE(amin_shares_ties_and_passes_nan),
        EVERYWHERE(variance_survives_a_large_mean),
        CONTEXT_TEST(the_checker_passes_corners_and_steps_but_no_error_beside_them),
        EVERYWHERE(amax_finds_a_peak_or_nan_anywhere_in_a_row),
        EVERYWHERE(reductions_and_products_take_empty_axes),
        EVERYWHERE(matmul_takes_vectors_and_broadcasts_stacks),
        EVERYWHERE(linear_is_right_for_few_rows),
        CONTEXT_TEST(wrong_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
