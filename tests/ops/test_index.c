// Gathers and scatters: known answers, errors, and agreement between back ends and thread counts.
#include <string.h>

#include "tests/support/support.h"

// A leaf that holds 1, 2, 3 and so on.
static vg_tensor counting(vg_context *ctx, vg_dtype dtype, vg_shape shape) {
    double values[24];
    for (int i = 0; i < COUNT_OF(values); i++) values[i] = i + 1;
    vg_tensor tensor = vg_zeros(ctx, dtype, shape);
    vg_write(tensor, VG_F64, values, vg_numel(tensor));
    return dtype == VG_F32 || dtype == VG_F64 ? leaf(tensor) : tensor;
}

static void backward_from_counting(vg_tensor y) {
    vg_backward_from(y, vg_detach(counting(vg_context_of(y), vg_dtype_of(y), vg_shape_of(y))), NULL);
}

static void index_select_puts_the_axes_of_the_index_in_place(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = counting(ctx, dtype, VG_SHAPE(2, 3, 2));
    vg_tensor y = vg_index_select(x, -2, tensor_of(ctx, VG_I32, VG_SHAPE(3, 1), VALUES(2, -3, -1)));
    assert_true(vg_shape_equal(vg_shape_of(y), VG_SHAPE(2, 3, 1, 2)));
    expect_values(y, 0, VALUES(5, 6, 1, 2, 5, 6, 11, 12, 7, 8, 11, 12));
    backward_from_counting(y);
    expect_values(vg_grad(x), 0, VALUES(3, 4, 0, 0, 6, 8, 9, 10, 0, 0, 18, 20));
    y = vg_index_select(x, 2, vg_full(ctx, VG_U8, VG_SCALAR, 1));
    assert_true(vg_shape_equal(vg_shape_of(y), VG_SHAPE(2, 3)));
    expect_values(y, 0, VALUES(2, 4, 6, 8, 10, 12));
}

static void gather_takes_an_index_that_is_smaller_than_the_input(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = counting(ctx, dtype, VG_SHAPE(2, 3));
    vg_tensor y = vg_gather(x, 0, tensor_of(ctx, VG_I64, VG_SHAPE(3, 2), VALUES(1, 0, -1, 1, 0, 0)));
    expect_values(y, 0, VALUES(4, 2, 4, 5, 1, 2));
    backward_from_counting(y);
    expect_values(vg_grad(x), 0, VALUES(5, 8, 0, 4, 4, 0));
}

static void in_a_scatter_the_last_wins_and_takes_the_gradient(vg_context *ctx, vg_dtype dtype) {
    for (int adds = 0; adds < 2; adds++) {
        vg_tensor x = leaf(vg_full(ctx, dtype, VG_SHAPE(3, 2), 10)),
                  source = counting(ctx, dtype, VG_SHAPE(2, 3));
        vg_tensor index = tensor_of(ctx, VG_I64, VG_SHAPE(2, 3), VALUES(1, 0, -1, 0, 0, 0));
        vg_tensor y = (adds ? vg_scatter_add : vg_scatter)(x, 1, index, source);
        vg_write(index, VG_F64, VALUES(0, 0, 0, 1, 1, 1)); // the next batch's
        backward_from_counting(y);
        if (adds) {
            expect_values(y, 0, VALUES(12, 14, 25, 10, 10, 10));
            expect_values(vg_grad(x), 0, VALUES(1, 2, 3, 4, 5, 6));
            expect_values(vg_grad(source), 0, VALUES(2, 1, 2, 3, 3, 3));
        } else {
            expect_values(y, 0, VALUES(2, 3, 6, 10, 10, 10));
            expect_values(vg_grad(x), 0, VALUES(0, 0, 0, 4, 5, 6));
            expect_values(vg_grad(source), 0, VALUES(0, 1, 2, 0, 0, 3));
        }
    }
}

static void each_sum_is_exact_whatever_the_others_hold(vg_context *ctx, vg_dtype dtype) {
    double huge = dtype == VG_F32 ? 0x1p126 : 0x1p1022, tiny = dtype == VG_F32 ? 0x1p-149 : 0x1p-1074;
    double step = dtype == VG_F32 ? 0x1p-23 : 0x1p-52;
    vg_tensor index =
        tensor_of(ctx, VG_U8, VG_SHAPE(16), VALUES(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7));
    vg_tensor source = tensor_of(ctx, dtype, VG_SHAPE(16),
                                 VALUES(huge, huge, tiny, 2 * tiny, 1, step, INFINITY, -1, 1, -INFINITY,
                                        INFINITY, -INFINITY, NAN, 1, 2 * huge, 2 * huge));
    expect_values(vg_scatter_add(vg_zeros(ctx, dtype, VG_SHAPE(8)), 0, index, source), 0,
                  VALUES(2 * huge, 3 * tiny, 1 + step, INFINITY, -INFINITY, NAN, NAN, INFINITY));
}

static void integers_are_moved_and_added_exactly(vg_context *ctx, vg_dtype index_like) {
    vg_tensor index = tensor_of(ctx, index_like == VG_F32 ? VG_I32 : VG_I64, VG_SHAPE(3), VALUES(1, 1, 0));
    const int64_t large[] = {INT64_MAX - 2, -7};
    int64_t read[3];
    vg_read(vg_gather(vg_from_data(ctx, VG_I64, VG_SHAPE(2), large), 0, index), VG_I64, read, 3);
    assert_true(read[0] == -7 && read[1] == -7 && read[2] == INT64_MAX - 2);
    const vg_dtype types[] = {VG_U8, VG_I32, VG_I64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        vg_tensor x = vg_full(ctx, types[i], VG_SHAPE(3), 253), source = counting(ctx, types[i], VG_SHAPE(3));
        expect_values(vg_scatter(x, 0, index, source), 0, VALUES(3, 2, 253));
        expect_values(vg_scatter_add(x, 0, index, source), 0, VALUES(i ? 256 : 0, i ? 256 : 0, 253));
        expect_values(vg_one_hot(index, 2, 0, types[i]), 0, VALUES(0, 0, 1, 1, 1, 0));
    }
}

static void embedding_and_one_hot_look_labels_up(vg_context *ctx, vg_dtype dtype) {
    vg_tensor labels = tensor_of(ctx, VG_U8, VG_SHAPE(2, 2), VALUES(2, 0, 2, 1));
    vg_tensor weight = counting(ctx, dtype, VG_SHAPE(3, 2)), y = vg_embedding(labels, weight);
    assert_true(vg_shape_equal(vg_shape_of(y), VG_SHAPE(2, 2, 2)));
    expect_values(y, 0, VALUES(5, 6, 1, 2, 5, 6, 3, 4));
    backward_from_counting(y);
    expect_values(vg_grad(weight), 0, VALUES(3, 4, 7, 8, 6, 8));
    expect_values(vg_one_hot(labels, 3, 1, dtype), 0, VALUES(0, 1, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0));
    expect_values(vg_one_hot(labels, 3, -1, dtype), 0, VALUES(0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 1, 0));
    vg_tensor frozen = vg_q4k_quantize(vg_randn(ctx, VG_F32, VG_SHAPE(3, 20)));
    assert_true(relative_error(vg_embedding(labels, frozen), vg_embedding(labels, vg_cast(frozen, VG_F32))) <
                1e-6);
}

static void an_empty_index_changes_nothing(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = counting(ctx, dtype, VG_SHAPE(1, 2)), none = vg_zeros(ctx, VG_I64, VG_SHAPE(1, 0));
    vg_tensor source = leaf(vg_zeros(ctx, dtype, VG_SHAPE(1, 0)));
    vg_backward(vg_add(vg_sum(vg_gather(x, 1, none)), vg_sum(vg_index_select(x, 0, none))));
    expect_values(vg_grad(x), 0, VALUES(0, 0));
    vg_tensor y = vg_scatter(x, 1, none, source);
    expect_values(y, 0, VALUES(1, 2));
    backward_from_counting(y);
    expect_values(vg_grad(x), 0, VALUES(1, 2));
    assert_true(vg_shape_equal(vg_shape_of(vg_one_hot(none, 4, 1, dtype)), VG_SHAPE(1, 4, 0)));
}

// The second time, only a GPU has the indices, and the error comes when the host waits.
static void a_bad_index_is_named_with_its_position(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = counting(ctx, dtype, VG_SHAPE(2, 3)),
              index = tensor_of(ctx, VG_I32, VG_SHAPE(2, 2), VALUES(2, -3, -4, 3));
    vg_tensor source = counting(ctx, dtype, VG_SHAPE(2, 2));
    for (int round = 0; round < 2; round++, index = vg_cat(ctx, &index, 1, 0)) {
        vg_gather(x, 1, index), vg_synchronize(ctx);
        expect_error(ctx, VG_ERROR_ARGUMENT, "gather: index -4 at [1,0]", "size 3, -3 to 2");
        vg_index_select(x, 0, index), vg_synchronize(ctx);
        expect_error(ctx, VG_ERROR_ARGUMENT, "index_select: index 2 at [0,0]", "size 2, -2 to 1");
        vg_scatter_add(x, 1, index, source), vg_synchronize(ctx);
        expect_error(ctx, VG_ERROR_ARGUMENT, "scatter_add: index -4 at [1,0]");
        vg_embedding(index, vg_zeros(ctx, dtype, VG_SHAPE(9, 2))), vg_synchronize(ctx);
        expect_error(ctx, VG_ERROR_ARGUMENT, "embedding: index -3 at [0,1]", "0 to 8");
        vg_one_hot(index, 9, 1, dtype), vg_synchronize(ctx);
        expect_error(ctx, VG_ERROR_ARGUMENT, "one_hot: index -3 at [0,1]", "0 to 8");
    }
}

static void bad_shapes_and_types_are_refused(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3)), index = vg_zeros(ctx, VG_I64, VG_SHAPE(3, 1));
    vg_gather(x, 1, index);
    expect_error(ctx, VG_ERROR_SHAPE, "gather: index [3,1]", "input [2,3]", "axis 1");
    vg_gather(x, 1, x);
    expect_error(ctx, VG_ERROR_ARGUMENT, "must be of an integer type");
    vg_scatter(x, 0, index, x);
    expect_error(ctx, VG_ERROR_SHAPE, "source must have the shape of index [3,1], but is [2,3]");
    vg_index_select(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 0)), 1, index);
    expect_error(ctx, VG_ERROR_ARGUMENT, "axis 1 of input [2,0] is empty");
    vg_index_select(x, 1, vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 1, 1, 1, 1, 1, 1)));
    expect_error(ctx, VG_ERROR_SHAPE, "9 axes");
    vg_embedding(index, vg_zeros(ctx, VG_F32, VG_SHAPE(4)));
    expect_error(ctx, VG_ERROR_SHAPE, "weight must be [V,E], but is [4]");
    vg_one_hot(index, 0, 1, VG_F32);
    expect_error(ctx, VG_ERROR_ARGUMENT, "one_hot: classes");
    vg_one_hot(index, 2, 3, VG_F32);
    expect_error(ctx, VG_ERROR_ARGUMENT, "one_hot: axis");
}

enum { RESULTS = 5 };

// Many elements share each place.
static void run_all(vg_context *ctx, vg_shape shape, int axis, vg_tensor results[RESULTS]) {
    vg_seed(ctx, 7);
    vg_shape base = shape;
    base.dims[axis] = 5, base.dims[(axis + 1) % 3]++;
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, base)), source = leaf(vg_randn(ctx, VG_F32, shape));
    vg_tensor index = vg_randint(ctx, VG_I32, shape, -5, 5);
    results[0] = vg_scatter_add(vg_scatter(x, axis, index, source), axis, index, source);
    results[1] = vg_gather(results[0], axis, index);
    results[2] = vg_index_select(x, axis, vg_randint(ctx, VG_U8, VG_SHAPE(shape.dims[axis]), 0, 5));
    for (int i = 1; i < 3; i++)
        vg_backward_from(results[i], vg_randn(ctx, VG_F32, vg_shape_of(results[i])), NULL);
    results[3] = vg_grad(x), results[4] = vg_grad(source);
    expect_ok(ctx);
}

static void results_match_the_reference_and_have_the_same_bits_on_any_threads(void **state) {
    (void)state;
    vg_context *contexts[] = {open_backend(0), vg_context_create(&(vg_context_options){.threads = 1}),
                              vg_context_create(&(vg_context_options){.threads = 3})};
    vg_shape shape =
        strcmp(vg_device_name(contexts[1]), "cuda") == 0 ? VG_SHAPE(3, 9, 31) : VG_SHAPE(2, 130, 200);
    for (int axis = 0; axis < 3; axis++) {
        vg_tensor results[3][RESULTS];
        for (int i = 0; i < 3; i++) run_all(contexts[i], shape, axis, results[i]);
        for (int k = 0; k < RESULTS; k++) {
            expect_near(relative_error(results[1][k], results[0][k]), 0, 1e-5);
            expect_near(relative_error(results[2][k], results[1][k]), 0, 0);
        }
    }
    for (int i = 0; i < 3; i++) vg_context_destroy(contexts[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(index_select_puts_the_axes_of_the_index_in_place),
        EVERYWHERE(gather_takes_an_index_that_is_smaller_than_the_input),
        EVERYWHERE(in_a_scatter_the_last_wins_and_takes_the_gradient),
        EVERYWHERE(each_sum_is_exact_whatever_the_others_hold),
        EVERYWHERE(integers_are_moved_and_added_exactly),
        EVERYWHERE(embedding_and_one_hot_look_labels_up),
        EVERYWHERE(an_empty_index_changes_nothing),
        EVERYWHERE(a_bad_index_is_named_with_its_position),
        CONTEXT_TEST(bad_shapes_and_types_are_refused),
        cmocka_unit_test(results_match_the_reference_and_have_the_same_bits_on_any_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
