// Splitting, expanding, tiling and rolling: edge cases, with PyTorch's answers, and errors.

#include "tests/support/support.h"

static void they_take_any_type(vg_context *ctx, vg_dtype dtype) {
    const vg_dtype types[] = {dtype, VG_U8, VG_I32, VG_I64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        vg_tensor x = tensor_of(ctx, types[i], VG_SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6)), parts[3];
        expect_values(vg_roll(x, -1, 1), 0, VALUES(3, 1, 2, 6, 4, 5));
        expect_values(vg_roll(x, 1, -4), 0, VALUES(2, 3, 1, 5, 6, 4));
        expect_values(vg_roll(x, 0, INT64_MIN), 0, VALUES(1, 2, 3, 4, 5, 6));
        expect_values(vg_tile(x, VG_SHAPE(2)), 0, VALUES(1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6));
        assert_true(vg_split(x, -1, (int64_t[]){1, 0, 2}, 3, parts));
        assert_true(vg_shape_equal(vg_shape_of(parts[1]), VG_SHAPE(2, 0)));
        expect_values(parts[2], 0, VALUES(2, 3, 5, 6));
        expect_values(vg_expand(parts[0], VG_SHAPE(2, -1, 2)), 0, VALUES(1, 1, 4, 4, 1, 1, 4, 4));
        assert_true(vg_split(x, 0, NULL, 2, parts));
        expect_values(parts[1], 0, VALUES(4, 5, 6));
    }
}

static void a_result_that_copies_nothing_is_still_its_own_tensor(void **state) {
    vg_tensor x = leaf(tensor_of(*state, VG_F32, VG_SHAPE(2), VALUES(1, 2)));
    const vg_tensor results[] = {vg_expand(x, VG_SHAPE(2)), vg_expand(x, VG_SHAPE(1, 2)), vg_tile(x, VG_SCALAR),
                                 vg_tile(x, VG_SHAPE(1, 1)), vg_roll(x, 0, 2)};
    for (int i = 0; i < COUNT_OF(results); i++) {
        vg_backward(vg_sum(results[i]));
        vg_release(results[i]);
    }
    expect_values(x, 0, VALUES(1, 2));
    expect_values(vg_grad(x), 0, VALUES(5, 5));
}

// Against concatenation, which repeats one axis at a time.
static void tile_repeats_all_of_eight_axes(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_randn(ctx, VG_F64, VG_SHAPE(2, 1, 2, 1, 1, 3, 1, 2))), joined = x;
    for (int axis = 0; axis < 8; axis++) joined = vg_cat(ctx, (vg_tensor[]){joined, joined}, 2, axis);
    vg_tensor tiled = vg_tile(x, VG_SHAPE(2, 2, 2, 2, 2, 2, 2, 2)),
              grad = vg_randn(ctx, VG_F64, vg_shape_of(joined));
    assert_true(relative_error(tiled, joined) == 0);
    vg_backward_from(joined, grad, NULL);
    vg_tensor expected = vg_grad(x);
    vg_clear_grad(x);
    vg_backward_from(tiled, grad, NULL);
    assert_true(relative_error(vg_grad(x), expected) < 1e-12);
}

static void empty_results_give_gradients_of_zero(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(vg_full(ctx, dtype, VG_SHAPE(1, 2), 1));
    vg_tensor none = vg_tile(x, VG_SHAPE(0, 1 << 16, 1 << 16, 1 << 16));
    assert_true(vg_shape_equal(vg_shape_of(none), VG_SHAPE(0, 1 << 16, 1 << 16, 1 << 17)));
    vg_tensor rolled = vg_roll(vg_tile(vg_expand(x, VG_SHAPE(0, 2)), VG_SHAPE(3, 3)), 0, 1);
    assert_true(vg_shape_equal(vg_shape_of(rolled), VG_SHAPE(0, 6)));
    vg_backward(vg_add(vg_sum(none), vg_sum(rolled)));
    expect_values(vg_grad(x), 0, VALUES(0, 0));
}

static void many_parts_each_pass_their_own_gradient(void **state) {
    enum { PARTS = 75 };
    vg_context *ctx = *state;
    int64_t sizes[PARTS];
    for (int i = 0; i < PARTS; i++) sizes[i] = i % 3;
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2, PARTS))), parts[PARTS];
    assert_true(vg_split(x, 1, sizes, PARTS, parts));
    for (int i = 0; i < PARTS; i++) assert_int_equal(vg_shape_of(parts[i]).dims[1], sizes[i]);
    vg_tensor joined = vg_cat(ctx, parts, PARTS, 1), grad = vg_randn(ctx, VG_F32, VG_SHAPE(2, PARTS));
    assert_true(relative_error(joined, x) == 0);
    vg_backward_from(joined, grad, NULL);
    assert_true(relative_error(vg_grad(x), grad) == 0);
}

static void wrong_arguments_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 3)), parts[2] = {x, x};
    assert_false(vg_split(x, 1, NULL, 2, parts));
    expect_error(ctx, VG_ERROR_SHAPE, "split: axis 1 of input [1,3]", "2 equal parts");
    assert_false(vg_is_valid(parts[0]) || vg_is_valid(parts[1]));
    vg_split(x, 1, (int64_t[]){2, 2}, 2, parts);
    expect_error(ctx, VG_ERROR_SHAPE, "add up to 4", "has 3");
    vg_split(x, 1, (int64_t[]){4, -1}, 2, parts);
    expect_error(ctx, VG_ERROR_ARGUMENT, "split: each size", "-1");
    vg_split(x, 1, NULL, 0, parts);
    expect_error(ctx, VG_ERROR_ARGUMENT, "split: count");
    vg_split(x, 1, NULL, 1, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "outputs is NULL");
    vg_expand(x, VG_SHAPE(2, 6));
    expect_error(ctx, VG_ERROR_SHAPE, "expand: input [1,3] does not broadcast to shape [2,6]");
    vg_expand(x, VG_SHAPE(3));
    expect_error(ctx, VG_ERROR_SHAPE, "does not broadcast to shape [3]");
    vg_expand(x, VG_SHAPE(-1, 1, 3));
    expect_error(ctx, VG_ERROR_SHAPE, "expand: shape [-1,1,3] has a negative size");
    vg_tile(x, VG_SHAPE(-2));
    expect_error(ctx, VG_ERROR_ARGUMENT, "tile: each of the repeats", "-2");
    vg_tile(x, VG_SHAPE(INT64_MAX));
    expect_error(ctx, VG_ERROR_SHAPE, "tile", "too large");
    vg_roll(x, 2, 1);
    expect_error(ctx, VG_ERROR_ARGUMENT, "roll: axis 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(they_take_any_type),
        CONTEXT_TEST(a_result_that_copies_nothing_is_still_its_own_tensor),
        CONTEXT_TEST(tile_repeats_all_of_eight_axes),
        EVERYWHERE(empty_results_give_gradients_of_zero),
        CONTEXT_TEST(many_parts_each_pass_their_own_gradient),
        CONTEXT_TEST(wrong_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
