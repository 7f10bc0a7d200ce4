// The gradient checker catches planted faults, and raises no false alarms.
#include <string.h>

#include "tests/support.h"

static vg_gradcheck_result check(vg_gradcheck_function function, void *user, vg_tensor input) {
    return vg_gradcheck(vg_context_of(input), function, user, (vg_tensors){&input, 1}, NULL);
}

static vg_tensor mean(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_mean(inputs[0]);
}

// ReLU, plus a term whose slope of `*user` per element the tape does not see.
static vg_tensor relu_with_hidden_slope(const vg_tensor *inputs, void *user) {
    return vg_add(vg_leaky_relu(inputs[0], 0), vg_mul(vg_detach(inputs[0]), *(vg_tensor *)user));
}

static vg_tensor times_captured(const vg_tensor *inputs, void *user) {
    return vg_mul(inputs[0], *(vg_tensor *)user);
}

static vg_tensor in_f32(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_cast(inputs[0], VG_F32);
}

static void an_f32_input_is_checked_in_f64(void **state) {
    vg_tensor x = leaf(tensor_of(*state, VG_F32, VG_SHAPE(6), VALUES(1, 2, 3, 4, 5, 21)));
    vg_gradcheck_result result = check(mean, NULL, x);
    assert_true(result.passed && result.checked == 6 && !vg_has_grad(x));
    expect_values(x, 0, VALUES(1, 2, 3, 4, 5, 21));
}

static void a_corner_passes_but_a_small_error_beside_it_fails(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(tensor_of(ctx, VG_F64, VG_SHAPE(4), VALUES(0, -1, 2, 3))),
              hidden = vg_zeros(ctx, VG_F64, VG_SHAPE(4));
    vg_gradcheck_result result = check(relu_with_hidden_slope, &hidden, x);
    assert_true(result.passed && result.kinks == 1);

    vg_write(hidden, VG_F64, VALUES(0, 0, 1e-3, 0));
    result = check(relu_with_hidden_slope, &hidden, x);
    assert_true(!result.passed && result.failures == 1 && result.kinks == 1 && result.input == 0 &&
                result.index == 2);
    expect_near(result.numeric / result.analytic, 1.001, 1e-8);
    assert_non_null(strstr(result.message, "input 0, element 2"));

    vg_write(hidden, VG_F64, VALUES(5, 0, 0, NAN));
    assert_false(check(relu_with_hidden_slope, &hidden, x).passed);
    vg_write(hidden, VG_F64, VALUES(5, 0, 0, 0)); // outside the corner's two slopes
    assert_int_equal(check(relu_with_hidden_slope, &hidden, x).failures, 1);
}

static vg_tensor faint_relu(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_add(vg_mul_scalar(vg_leaky_relu(inputs[0], 0), 5e-4), vg_mul(inputs[0], inputs[0]));
}

static void faint_corners_and_large_values_pass(void **state) {
    vg_gradcheck_result result =
        check(faint_relu, NULL, leaf(tensor_of(*state, VG_F64, VG_SHAPE(3), VALUES(0, 1.2e6, 1e11))));
    assert_true(result.passed && result.kinks == 1);
}

static vg_tensor only_captured(const vg_tensor *inputs, void *user) {
    (void)inputs;
    return vg_sum(*(vg_tensor *)user);
}

static void the_check_leaves_the_callers_tape_alone(void **state) {
    vg_context *ctx = *state;
    vg_tensor weight = leaf(vg_full(ctx, VG_F64, VG_SHAPE(2), 3)), square = vg_mul(weight, weight);
    vg_scope scope = vg_no_grad_begin(ctx);
    assert_true(check(times_captured, &square, weight).passed);
    vg_scope_end(scope);
    assert_false(vg_has_grad(weight));
    vg_backward(vg_sum(square));
    expect_values(vg_grad(weight), 0, VALUES(6, 6));
}

static void a_check_that_proves_nothing_is_an_error(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F64, VG_SHAPE(2));
    assert_false(check(mean, NULL, x).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "nothing to check");
    assert_false(check(in_f32, NULL, leaf(x)).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "must compute in f64");
    assert_false(check(only_captured, &x, x).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "ignores input 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_f32_input_is_checked_in_f64),
        CONTEXT_TEST(a_corner_passes_but_a_small_error_beside_it_fails),
        CONTEXT_TEST(faint_corners_and_large_values_pass),
        CONTEXT_TEST(the_check_leaves_the_callers_tape_alone),
        CONTEXT_TEST(a_check_that_proves_nothing_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
