// The tape.
#include <string.h>

#include "tests/support/support.h"

static vg_tensor pair(vg_context *ctx, double first, double second) {
    return tensor_of(ctx, VG_F64, VG_SHAPE(2), VALUES(first, second));
}

static void gradients_add_up_over_shared_inputs_and_passes(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 2, -3)), square = vg_mul(x, x);
    vg_backward(vg_sum(vg_add(vg_mul(square, x), vg_add(square, square)))); // x^3 + 2 x^2
    vg_tensor first = vg_grad(x);
    expect_values(first, 0, VALUES(20, 15));
    vg_backward(vg_sum(x));
    expect_values(vg_grad(x), 0, VALUES(21, 16));
    expect_values(first, 0, VALUES(20, 15));
    vg_clear_grad(x);
    assert_false(vg_has_grad(x));
}

static void a_given_gradient_is_used_and_left_unchanged(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, -1)), given = pair(ctx, 10, 20);
    vg_backward_from(vg_add(vg_leaky_relu(x, 0.5), x), given, NULL);
    expect_values(vg_grad(x), 0, VALUES(20, 30));
    vg_backward_from(x, given, NULL);
    expect_values(vg_grad(x), 0, VALUES(30, 50));
    expect_values(given, 0, VALUES(10, 20));
}

static void detach_and_no_grad_cut_the_tape(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 2, 3));
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_tensor constant = vg_scope_return(scope, vg_mul(x, x));
    assert_false(vg_requires_grad(constant));
    vg_backward(vg_sum(vg_mul(x, vg_add(constant, vg_detach(x)))));
    expect_values(vg_grad(x), 0, VALUES(6, 12));
    assert_true(vg_set_grad_enabled(ctx, false));
    assert_false(vg_requires_grad(vg_sum(x)));
}

static void a_gradient_that_nobody_needs_costs_no_kernel(void **state) {
    vg_context *ctx = *state;
    for (int trained = 0; trained < 3; trained++) {
        static const char *const kernels[] = {"conv_input_grad", "conv_weight_grad", "-> [1,3,1,1,1]"};
        vg_tensor inputs[] = {vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 4, 4, 4)),
                              vg_randn(ctx, VG_F32, VG_SHAPE(3, 2, 3, 3, 3)),
                              vg_randn(ctx, VG_F32, VG_SHAPE(3))};
        leaf(inputs[trained]);
        vg_set_profile(ctx, true);
        vg_backward(vg_sum(vg_conv3d(inputs[0], inputs[1], inputs[2], NULL)));
        for (int i = 0; i < 3; i++) {
            assert_int_equal(strstr(profile_text(ctx), kernels[i]) != NULL, i == trained);
            assert_int_equal(vg_has_grad(inputs[i]), i == trained);
        }
    }
}

static void a_leaf_frozen_after_the_forward_pass_gets_nothing(void **state) {
    vg_context *ctx = *state;
    vg_tensor a = leaf(pair(ctx, 1, 2)), b = leaf(pair(ctx, 3, 4)), loss = vg_sum(vg_mul(a, b));
    vg_set_requires_grad(a, false);
    vg_backward(loss);
    assert_false(vg_has_grad(a));
    expect_values(vg_grad(b), 0, VALUES(1, 2));
    loss = vg_sum(b);
    vg_set_requires_grad(b, false);
    vg_backward(loss);
    expect_error(ctx, VG_ERROR_TAPE, "frozen");
}

static void a_replaced_gradient_is_what_the_optimizer_uses(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 3, 4));
    vg_backward(vg_sum(vg_mul(x, x)));
    vg_set_grad(x, vg_zeros(ctx, VG_F64, VG_SHAPE(3)));
    expect_error(ctx, VG_ERROR_SHAPE, "set_grad", "[2]", "[3]");
    assert_true(vg_set_grad(x, vg_mul_scalar(vg_grad(x), 0.25)));
    vg_optimizer_step(vg_sgd(ctx, (vg_tensors){&x, 1}, 1, NULL));
    expect_values(x, 0, VALUES(1.5, 2));
}

static void the_tape_keeps_what_it_saved_until_backward(void **state) {
    vg_context *ctx = *state;
    enum { BYTES = 1 << 20 };
    vg_tensor x = leaf(vg_full(ctx, VG_F32, VG_SHAPE(BYTES / 4), 1));
    vg_sum(vg_detach(x)); // a device gets its copy now
    int64_t before = vg_memory_statistics(ctx).used_bytes;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor y = x;
    for (int i = 0; i < 4; i++) y = vg_leaky_relu(vg_mul_scalar(y, 2), 0.1);
    vg_tensor loss = vg_scope_return(scope, vg_sum(y));
    assert_int_equal((vg_memory_statistics(ctx).used_bytes - before) / BYTES, 4);
    vg_backward(loss);
    assert_int_equal((vg_memory_statistics(ctx).used_bytes - before) / BYTES, 1);
    expect_values(vg_mean(vg_grad(x)), 0, VALUES(16));
}

static void a_second_backward_needs_the_tape_kept(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, 2)), loss = vg_sum(vg_mul(x, x));
    vg_backward_from(loss, VG_NONE, &(vg_backward_options){.keep_tape = true});
    vg_backward(loss);
    vg_backward(loss);
    expect_error(ctx, VG_ERROR_TAPE, "mul", "keep_tape");
    expect_values(vg_grad(x), 0, VALUES(4, 8));
}

static void changing_a_saved_tensor_is_an_error_that_changes_no_gradient(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, 2)), other = leaf(pair(ctx, 0, 0)), factor = pair(ctx, 3, 4);
    vg_tensor loss = vg_sum(vg_add(vg_mul(x, factor), other));
    vg_write(factor, VG_F64, VALUES(5, 6));
    assert_false(vg_backward(loss));
    expect_error(ctx, VG_ERROR_TAPE, "[2] was changed", "mul");
    assert_false(vg_has_grad(x) || vg_has_grad(other));

    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){&x, 1}, 1, NULL);
    vg_tensor stale = vg_sum(vg_mul(x, x));
    vg_backward(vg_sum(x));
    vg_optimizer_step(sgd);
    vg_backward(stale);
    expect_error(ctx, VG_ERROR_TAPE, "optimizer step");
}

static void misuse_of_backward_is_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, 2)), y = vg_add(x, x);
    vg_backward(y);
    expect_error(ctx, VG_ERROR_SHAPE, "one element", "[2]");
    vg_backward_from(y, vg_zeros(ctx, VG_F64, VG_SHAPE(3)), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "f64 [2]", "f64 [3]");
    vg_backward_from(y, vg_zeros(ctx, VG_F32, VG_SHAPE(2)), NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "f64 [2]", "f32 [2]");
    vg_backward(vg_sum(pair(ctx, 1, 2)));
    expect_error(ctx, VG_ERROR_TAPE, "no history");
    vg_grad(x);
    expect_error(ctx, VG_ERROR_TAPE, "has no gradient");
    vg_grad(y);
    expect_error(ctx, VG_ERROR_TAPE, "not a leaf");
    leaf(y);
    expect_error(ctx, VG_ERROR_TAPE, "result of add");
    leaf(vg_zeros(ctx, VG_I32, VG_SCALAR));
    expect_error(ctx, VG_ERROR_ARGUMENT, "i32");
    vg_backward(vg_sum(y));
    expect_values(vg_grad(x), 0, VALUES(2, 2));
}

static void a_very_long_tape_needs_no_deep_stack(void **state) {
    vg_context *ctx = *state;
    enum { LENGTH = 100000 };
    vg_tensor x = leaf(vg_full(ctx, VG_F64, VG_SCALAR, 1)), total = vg_add(x, x);
    for (int i = 2; i < LENGTH; i++) {
        vg_tensor next = vg_add(total, x);
        vg_release(total);
        total = next;
    }
    vg_backward(total);
    vg_release(total);
    expect_values(vg_grad(x), 0, VALUES(LENGTH));
    assert_true(vg_memory_statistics(ctx).used_bytes < 1 << 20);
}

static void the_dump_shows_the_algorithms_that_ran(void **state) {
    (void)state;
    vg_context *ctx = open_backend(1);
    vg_set_conv_algorithms(ctx, (vg_conv_algorithms){0});
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 5, 5, 5))),
              w = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 3, 3, 3));
    vg_conv_options forced = {.algorithms = {VG_CONV_IM2COL3D, VG_CONV_COL2IM3D, VG_CONV_AUTO}};
    vg_tensor first = vg_conv3d(x, w, VG_NONE, &forced), second = vg_conv3d(first, leaf(w), VG_NONE, NULL);
    assert_null(strstr(tape_text(second), "backward"));
    vg_backward_from(second, vg_detach(second), NULL);
    assert_string_equal(tape_text(second), "%0 = leaf() -> f32 [1,2,5,5,5]\n"
                                           "%1 = conv3d(input %0, weight [2,2,3,3,3]) -> f32 [1,2,3,3,3]  "
                                           "forward: im2col3d  backward: input col2im3d\n"
                                           "%2 = leaf() -> f32 [2,2,3,3,3]\n"
                                           "%3 = conv3d(input %1, weight %2) -> f32 [1,2,1,1,1]  forward: "
                                           "direct3d  backward: input direct3d, weight wgrad3d\n");
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(gradients_add_up_over_shared_inputs_and_passes),
        CONTEXT_TEST(a_given_gradient_is_used_and_left_unchanged),
        CONTEXT_TEST(detach_and_no_grad_cut_the_tape),
        CONTEXT_TEST(a_gradient_that_nobody_needs_costs_no_kernel),
        CONTEXT_TEST(a_leaf_frozen_after_the_forward_pass_gets_nothing),
        CONTEXT_TEST(a_replaced_gradient_is_what_the_optimizer_uses),
        CONTEXT_TEST(the_tape_keeps_what_it_saved_until_backward),
        CONTEXT_TEST(a_second_backward_needs_the_tape_kept),
        CONTEXT_TEST(changing_a_saved_tensor_is_an_error_that_changes_no_gradient),
        CONTEXT_TEST(misuse_of_backward_is_named),
        CONTEXT_TEST(a_very_long_tape_needs_no_deep_stack),
        cmocka_unit_test(the_dump_shows_the_algorithms_that_ran),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
