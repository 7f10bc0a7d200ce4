// Tensors: values, types, lifetime and random numbers.
#include <stdlib.h>

#include "tests/support/support.h"

static void values_convert_between_types(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = tensor_of(ctx, VG_F64, VG_SHAPE(6), VALUES(-1.9, 2.9, 300, NAN, 1e30, -INFINITY));
    expect_values(vg_cast(x, VG_U8), 0, VALUES(0, 2, 255, 0, 255, 0));
    expect_values(vg_cast(x, VG_I32), 0, VALUES(-1, 2, 300, 0, INT32_MAX, INT32_MIN));
    expect_values(vg_cast(x, VG_F32), 0, VALUES(-1.9F, 2.9F, 300, NAN, 1e30F, -INFINITY));
    int64_t large[2] = {INT64_MAX - 1, -((int64_t)1 << 53) - 1}, back[2];
    assert_true(vg_read(vg_from_data(ctx, VG_I64, VG_SHAPE(2), large), VG_I64, back, 2));
    assert_memory_equal(large, back, sizeof large);
}

static void users_see_row_major_order_whatever_the_layout(void **state) {
    vg_context *ctx = *state;
    enum { CHANNELS = 35, POSITIONS = 300, COUNT = 2 * CHANNELS * POSITIONS };
    static double counting[COUNT];
    for (int i = 0; i < COUNT; i++) counting[i] = i;
    vg_tensor x = tensor_of(ctx, VG_F32, VG_SHAPE(2, CHANNELS, 3, 10, 10), counting, COUNT);
    vg_tensor y = as_conv_output(x);
    expect_values(y, 0, counting, COUNT);
    expect_values(vg_reshape(y, VG_SHAPE(-1)), 0, counting, COUNT);
    expect_values(vg_cast(y, VG_I32), 0, counting, COUNT);
    counting[1] = -5;
    vg_write(y, VG_F64, counting, COUNT);
    vg_assign(x, y);
    expect_values(x, 0, counting, COUNT);
}

static void changing_a_tensor_changes_no_other(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 2));
    vg_tensor detached = vg_detach(x), reshaped = vg_reshape(x, VG_SHAPE(1, 2));
    vg_write(x, VG_F64, VALUES(3, 4));
    vg_write(reshaped, VG_F64, VALUES(5, 6));
    vg_assign(x, x);
    expect_values(x, 0, VALUES(3, 4));
    expect_values(detached, 0, VALUES(1, 2));
    expect_values(reshaped, 0, VALUES(5, 6));
}

static void bad_shapes_types_and_counts_are_named(void **state) {
    vg_context *ctx = *state;
    vg_zeros(ctx, VG_F32, VG_SHAPE(2, -3));
    expect_error(ctx, VG_ERROR_SHAPE, "[2,-3]", "negative");
    vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1));
    expect_error(ctx, VG_ERROR_SHAPE, "has 9");
    vg_zeros(ctx, (vg_dtype)77, VG_SCALAR);
    expect_error(ctx, VG_ERROR_ARGUMENT, "dtype 77");
    vg_from_data(ctx, VG_F32, VG_SHAPE(2), NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "values is NULL");
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(3), 7);
    vg_write(x, VG_F64, VALUES(1, 2));
    expect_error(ctx, VG_ERROR_SHAPE, "3 elements", "count is 2");
    vg_item(x);
    expect_error(ctx, VG_ERROR_SHAPE, "item", "[3]");
    vg_assign(x, vg_zeros(ctx, VG_F32, VG_SHAPE(1, 3)));
    expect_error(ctx, VG_ERROR_SHAPE, "[3]", "[1,3]");
    expect_values(x, 0, VALUES(7, 7, 7));
}

static void a_dead_tensor_is_recognised_after_its_slot_is_reused(void **state) {
    vg_context *ctx = *state;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor dead = vg_zeros(ctx, VG_F32, VG_SHAPE(2));
    vg_scope_end(scope);
    vg_tensor successor = vg_full(ctx, VG_F32, VG_SHAPE(2), 1);
    assert_int_equal(successor.slot, dead.slot);
    assert_false(vg_is_valid(dead));
    vg_add(successor, dead);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "add: b is a dead tensor");
    vg_release(dead);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "release");
    expect_values(vg_add(successor, successor), 0, VALUES(2, 2));
}

static void a_tensor_outlives_its_scope_only_if_kept_or_returned(void **state) {
    vg_context *ctx = *state;
    vg_tensor older = vg_zeros(ctx, VG_F32, VG_SCALAR);
    int64_t used = vg_memory_statistics(ctx).used_bytes;
    vg_scope outer = vg_scope_begin(ctx), inner = vg_scope_begin(ctx);
    vg_tensor dropped = vg_zeros(ctx, VG_F32, VG_SCALAR), kept = vg_keep(vg_zeros(ctx, VG_F32, VG_SCALAR));
    vg_tensor returned = vg_scope_return(inner, vg_zeros(ctx, VG_F32, VG_SCALAR));
    assert_true(!vg_is_valid(dropped) && vg_is_valid(returned));
    vg_scope_begin(ctx); // ends with the scope around it
    vg_tensor innermost = vg_zeros(ctx, VG_F32, VG_SCALAR);
    vg_scope_return(outer, older);
    assert_true(!vg_is_valid(returned) && !vg_is_valid(innermost) && vg_is_valid(kept) && vg_is_valid(older));
    vg_release(kept);
    assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
    vg_scope_end(inner);
    expect_error(ctx, VG_ERROR_ARGUMENT, "already ended");
}

static void scopes_that_are_never_ended_are_reported(void **state) {
    vg_context *ctx = *state;
    vg_scope first = vg_scope_begin(ctx);
    for (int i = 0; i < 300; i++) vg_scope_begin(ctx);
    expect_error(ctx, VG_ERROR_ARGUMENT, "256 scopes");
    vg_scope_end(first);
    vg_scope_end(vg_scope_begin(ctx));
}

static void tensors_of_two_contexts_do_not_mix(void **state) {
    vg_context *ctx = *state, *other = vg_context_create(NULL);
    vg_add(vg_zeros(ctx, VG_F32, VG_SCALAR), vg_zeros(other, VG_F32, VG_SCALAR));
    expect_error(ctx, VG_ERROR_ARGUMENT, "b belongs to another context");
    vg_context_destroy(other);
}

// Known answers published with Random123, for zero and for all-ones counter and key.
static void the_generator_is_philox(void **state) {
    (void)state;
    assert_int_equal(vg_rng_bits(&(vg_rng){0}), 0xe169c58d6627e8d5);
    assert_int_equal(vg_rng_bits(&(vg_rng){UINT64_MAX, UINT64_MAX, UINT64_MAX}), 0x41c83b0e408f276d);
}

static void a_seed_repeats_its_tensors(void **state) {
    vg_context *ctx = *state;
    vg_seed(ctx, 5);
    vg_tensor first = vg_randn(ctx, VG_F32, VG_SHAPE(5000)), second = vg_randn(ctx, VG_F32, VG_SHAPE(5000));
    vg_seed(ctx, 5);
    assert_true(relative_error(vg_randn(ctx, VG_F32, VG_SHAPE(5000)), first) == 0);
    assert_true(relative_error(second, first) > 0.5);
}

static void expect_moments(vg_tensor x, double mean, double variance) {
    x = vg_cast(x, VG_F64);
    expect_near(vg_item(vg_mean(x)), mean, 0.02);
    expect_near(vg_item(vg_mean(vg_mul(x, x))) - mean * mean, variance, 0.1);
}

static void random_tensors_have_their_distributions(void **state) {
    vg_context *ctx = *state;
    vg_shape shape = VG_SHAPE(200000);
    expect_moments(vg_randn(ctx, VG_F32, shape), 0, 1);
    expect_moments(vg_rand(ctx, VG_F64, shape, -1, 5), 2, 3);
    expect_moments(vg_randint(ctx, VG_U8, shape, 0, 5), 2, 2);
    vg_randint(ctx, VG_U8, shape, 0, 257);
    expect_error(ctx, VG_ERROR_ARGUMENT, "[0, 257)", "u8");
    vg_rand(ctx, VG_F32, shape, 1, 1);
    expect_error(ctx, VG_ERROR_ARGUMENT, "low < high");
    vg_randn(ctx, VG_I32, shape);
    expect_error(ctx, VG_ERROR_ARGUMENT, "i32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(values_convert_between_types),
        CONTEXT_TEST(users_see_row_major_order_whatever_the_layout),
        CONTEXT_TEST(changing_a_tensor_changes_no_other),
        CONTEXT_TEST(bad_shapes_types_and_counts_are_named),
        CONTEXT_TEST(a_dead_tensor_is_recognised_after_its_slot_is_reused),
        CONTEXT_TEST(a_tensor_outlives_its_scope_only_if_kept_or_returned),
        CONTEXT_TEST(scopes_that_are_never_ended_are_reported),
        CONTEXT_TEST(tensors_of_two_contexts_do_not_mix),
        cmocka_unit_test(the_generator_is_philox),
        CONTEXT_TEST(a_seed_repeats_its_tensors),
        CONTEXT_TEST(random_tensors_have_their_distributions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
