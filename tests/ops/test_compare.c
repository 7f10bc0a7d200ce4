// Comparing and choosing: edge cases, with PyTorch's answers, and errors.
#include "tests/support/support.h"

static void only_ne_holds_with_nan(vg_context *ctx, vg_dtype dtype) {
    vg_tensor a = leaf(tensor_of(ctx, dtype, VG_SHAPE(6), VALUES(1, 2, -0.0, NAN, 1, INFINITY)));
    vg_tensor b = tensor_of(ctx, dtype, VG_SHAPE(6), VALUES(2, 1, 0, NAN, NAN, INFINITY));
    expect_values(vg_eq(a, b), 0, VALUES(0, 0, 1, 0, 0, 1));
    expect_values(vg_ne(a, b), 0, VALUES(1, 1, 0, 1, 1, 0));
    expect_values(vg_lt(a, b), 0, VALUES(1, 0, 0, 0, 0, 0));
    expect_values(vg_le(a, b), 0, VALUES(1, 0, 1, 0, 0, 1));
    expect_values(vg_gt(a, b), 0, VALUES(0, 1, 0, 0, 0, 0));
    expect_values(vg_ge(a, b), 0, VALUES(0, 1, 1, 0, 0, 1));
    assert_int_equal(vg_dtype_of(vg_eq(a, b)), VG_U8);
    assert_false(vg_requires_grad(vg_eq(a, b)));
}

static void what_is_not_chosen_has_no_effect(vg_context *ctx, vg_dtype dtype) {
    vg_tensor condition = tensor_of(ctx, VG_I32, VG_SHAPE(3), VALUES(-256, 0, 1));
    vg_tensor a = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 3), VALUES(1, NAN, 3, 4, INFINITY, 6)));
    vg_tensor b = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 1), VALUES(7, 8))), y = vg_where(condition, a, b);
    expect_values(y, 0, VALUES(1, 7, 3, 4, 8, 6));
    vg_backward_from(y, tensor_of(ctx, dtype, VG_SHAPE(2, 3), VALUES(INFINITY, 2, 3, 4, NAN, 6)), NULL);
    expect_values(vg_grad(a), 0, VALUES(INFINITY, 0, 3, 4, 0, 6));
    expect_values(vg_grad(b), 0, VALUES(2, NAN));
    vg_tensor scalar = leaf(vg_full(ctx, dtype, VG_SCALAR, 5));
    vg_backward(vg_sum(vg_where(condition, scalar, vg_zeros(ctx, dtype, VG_SCALAR))));
    expect_values(vg_grad(scalar), 0, VALUES(2));
}

static void extremes_pass_nan_and_share_ties(vg_context *ctx, vg_dtype dtype) {
    for (int larger = 0; larger < 2; larger++) {
        vg_tensor a = leaf(tensor_of(ctx, dtype, VG_SHAPE(5), VALUES(1, 4, 3, NAN, 0)));
        vg_tensor b = leaf(tensor_of(ctx, dtype, VG_SHAPE(5), VALUES(2, -INFINITY, 3, 0, NAN)));
        vg_tensor y = (larger ? vg_maximum : vg_minimum)(a, b);
        vg_backward(vg_sum(y));
        expect_values(y, 0, VALUES(larger ? 2 : 1, larger ? 4 : -INFINITY, 3, NAN, NAN));
        expect_values(vg_grad(larger ? b : a), 0, VALUES(1, 0, 0.5, 1, 1));
        expect_values(vg_grad(larger ? a : b), 0, VALUES(0, 1, 0.5, 1, 1));
    }
}

enum { SIDE = 4, PAIRS = SIDE * SIDE };

// Every pair of four values, which are neighbours at the two ends of their type.
static void check_integers(vg_context *ctx, vg_dtype dtype, int64_t lowest, int64_t largest) {
    const int64_t values[SIDE] = {largest - 1, lowest, largest, lowest + 1};
    vg_tensor row = vg_cast(vg_from_data(ctx, VG_I64, VG_SHAPE(SIDE), values), dtype);
    vg_tensor column = vg_reshape(row, VG_SHAPE(SIDE, 1));
    const vg_tensor results[] = {vg_eq(column, row),
                                 vg_ne(column, row),
                                 vg_lt(column, row),
                                 vg_le(column, row),
                                 vg_gt(column, row),
                                 vg_ge(column, row),
                                 vg_minimum(column, row),
                                 vg_maximum(column, row),
                                 vg_where(vg_lt(column, row), row, column),
                                 vg_expand(column, VG_SHAPE(-1, SIDE)),
                                 vg_tile(row, VG_SHAPE(SIDE, 1))};
    for (int i = 0; i < COUNT_OF(results); i++) {
        int64_t actual[PAIRS];
        assert_true(vg_read(results[i], VG_I64, actual, PAIRS));
        assert_int_equal(vg_dtype_of(results[i]), i < 6 ? VG_U8 : dtype);
        for (int j = 0; j < PAIRS; j++) {
            int64_t a = values[j / SIDE], b = values[j % SIDE], smaller = a < b ? a : b, larger = a < b ? b : a;
            const int64_t expected[] = {a == b,  a != b, (a < b), a <= b, (a > b), a >= b,
                                        smaller, larger, larger,  a,      b};
            assert_int_equal(actual[j], expected[i]);
        }
    }
}

static void integers_are_compared_and_chosen_exactly(vg_context *ctx, vg_dtype dtype) {
    (void)dtype;
    check_integers(ctx, VG_U8, 0, UINT8_MAX);
    check_integers(ctx, VG_I32, INT32_MIN, INT32_MAX);
    check_integers(ctx, VG_I64, INT64_MIN, INT64_MAX);
}

// Tasks start in the middle of a row, and argmax leaves its result where the kernels run.
static void a_large_i64_map_agrees_with_one_of_i32(void **state) {
    vg_context *ctx = *state;
    vg_tensor a = vg_argmax(as_conv_output(vg_randn(ctx, VG_F32, VG_SHAPE(2, 5, 3, 2, 7))), VG_AXES(0), true);
    vg_tensor b = vg_randint(ctx, VG_I64, VG_SHAPE(41, 5, 1, 2, 1), -2, 3);
    vg_tensor condition = vg_randint(ctx, VG_I64, VG_SHAPE(3, 1, 1, 3, 2, 7), -1, 2);
    vg_tensor expected = vg_where(condition, vg_cast(a, VG_I32), vg_cast(b, VG_I32));
    assert_true(relative_error(vg_where(condition, a, b), expected) == 0);
}

static void wrong_arguments_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3)), mask = vg_zeros(ctx, VG_U8, VG_SHAPE(2));
    vg_gt(x, vg_cast(mask, VG_F32));
    expect_error(ctx, VG_ERROR_SHAPE, "gt: a is [2,3] and b is [2]", "broadcast");
    vg_minimum(mask, vg_cast(mask, VG_I64));
    expect_error(ctx, VG_ERROR_ARGUMENT, "minimum: b is i64, but a is u8");
    vg_where(x, x, x);
    expect_error(ctx, VG_ERROR_ARGUMENT, "where: condition must be of an integer type, but is f32");
    vg_where(mask, vg_sum(x), x);
    expect_error(ctx, VG_ERROR_SHAPE, "where: b is [2,3] and condition is [2]");
    vg_eq(vg_zeros(ctx, VG_I64, VG_SHAPE(0, 1LL << 40, 1)), vg_zeros(ctx, VG_I64, VG_SHAPE(0, 1, 1LL << 40)));
    expect_error(ctx, VG_ERROR_SHAPE, "eq", "too large");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(only_ne_holds_with_nan),
        EVERYWHERE(what_is_not_chosen_has_no_effect),
        EVERYWHERE(extremes_pass_nan_and_share_ties),
        EVERYWHERE(integers_are_compared_and_chosen_exactly),
        CONTEXT_TEST(a_large_i64_map_agrees_with_one_of_i32),
        CONTEXT_TEST(wrong_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
