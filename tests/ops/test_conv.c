// Convolutions with known answers, on every back end and algorithm, and their errors.
#include <string.h>

#include "tests/support/support.h"

static vg_tensor ones(vg_context *ctx, vg_dtype dtype, vg_shape shape) {
    return leaf(vg_full(ctx, dtype, shape, 1));
}

static vg_shape line_along(int axis, int64_t length) {
    vg_shape shape = VG_SHAPE(1, 1, 1, 1, 1);
    shape.dims[2 + axis] = length;
    return shape;
}

static void each_group_sees_only_its_channels(vg_context *ctx, vg_dtype dtype) {
    for (int outputs = 1; outputs <= 35; outputs++) {
        double expected[70];
        for (int c = 0; c < 2 * outputs; c++) expected[c] = c >= outputs;
        vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(1, 4, 1, 1, 1), VALUES(0, 0, 0, 1));
        vg_tensor w = ones(ctx, dtype, VG_SHAPE(2 * outputs, 2, 1, 1, 1));
        expect_values(vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.groups = 2}), 0, expected, 2 * outputs);
        // As many inputs as outputs, of which only the last is not zero.
        double last[70] = {0};
        last[2 * outputs - 1] = 1;
        x = tensor_of(ctx, dtype, VG_SHAPE(1, 2 * outputs, 1, 1, 1), last, 2 * outputs);
        w = ones(ctx, dtype, VG_SHAPE(2 * outputs, outputs, 1, 1, 1));
        expect_values(vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.groups = 2}), 0, expected, 2 * outputs);
    }
}

static void a_stride_leaves_the_unread_end_without_gradient(vg_context *ctx, vg_dtype dtype) {
    for (int axis = 0; axis < 3; axis++) {
        vg_conv_options options = {.stride = {1, 1, 1}};
        options.stride[axis] = 3;
        options.padding[axis] = 1;
        vg_tensor x = ones(ctx, dtype, line_along(axis, 8)), w = ones(ctx, dtype, line_along(axis, 5));
        vg_tensor y = vg_conv3d(x, w, VG_NONE, &options);
        vg_backward(vg_sum(y));
        expect_values(y, 0, VALUES(4, 5));
        expect_values(vg_grad(x), 0, VALUES(1, 1, 2, 2, 1, 1, 1, 0));
        expect_values(vg_grad(w), 0, VALUES(1, 2, 2, 2, 2));
    }
}

static void dilation_reads_every_other_voxel(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = ones(ctx, dtype, VG_SHAPE(1, 1, 5, 5, 5));
    vg_tensor y = vg_conv3d(x, ones(ctx, dtype, VG_SHAPE(1, 1, 3, 3, 3)), VG_NONE,
                            &(vg_conv_options){.dilation = {2, 2, 2}});
    vg_backward(y);
    double expected[125];
    for (int i = 0; i < 125; i++) expected[i] = i / 25 % 2 == 0 && i / 5 % 5 % 2 == 0 && i % 5 % 2 == 0;
    expect_values(y, 0, VALUES(27));
    expect_values(vg_grad(x), 0, expected, 125);
}

static void a_grouped_weight_gradient_steps_through_the_batch(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(2, 4, 1, 1, 1), VALUES(1, 2, 3, 4, 10, 20, 30, 40));
    vg_tensor w = ones(ctx, dtype, VG_SHAPE(2, 2, 1, 1, 1));
    vg_backward(vg_sum(vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.groups = 2})));
    expect_values(vg_grad(w), 0, VALUES(11, 22, 33, 44));
}

static void an_empty_batch_gives_zero_gradients(vg_context *ctx, vg_dtype dtype) {
    for (int transposed = 0; transposed < 2; transposed++) {
        vg_tensor x = ones(ctx, dtype, VG_SHAPE(0, 1, 3, 3, 3)), b = ones(ctx, dtype, VG_SHAPE(2));
        vg_tensor w = ones(ctx, dtype, VG_SHAPE(2 - transposed, 1 + transposed, 1, 1, 2));
        vg_tensor y = (transposed ? vg_conv_transpose3d : vg_conv3d)(x, w, b, NULL);
        assert_true(vg_shape_equal(vg_shape_of(y), VG_SHAPE(0, 2, 3, 3, transposed ? 4 : 2)));
        vg_backward(vg_sum(y));
        expect_values(vg_grad(w), 0, VALUES(0, 0, 0, 0));
        expect_values(vg_grad(b), 0, VALUES(0, 0));
        assert_true(vg_shape_equal(vg_shape_of(vg_grad(x)), vg_shape_of(x)));
    }
}

static void operands_in_either_layout_give_the_same_result(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(vg_randint(ctx, dtype, VG_SHAPE(2, 3, 4, 5, 6), -3, 4));
    vg_tensor w = leaf(vg_randint(ctx, dtype, VG_SHAPE(4, 3, 2, 3, 2), -3, 4));
    vg_tensor dy = vg_randint(ctx, dtype, VG_SHAPE(2, 4, 3, 3, 5), -3, 4), y = vg_conv3d(x, w, VG_NONE, NULL);
    vg_backward_from(y, dy, NULL);
    vg_tensor dx = vg_grad(x), dw = vg_grad(w),
              again = vg_conv3d(as_conv_output(x), as_conv_output(w), VG_NONE, NULL);
    vg_clear_grad(x);
    vg_clear_grad(w);
    vg_backward_from(again, as_conv_output(dy), NULL);
    assert_true(relative_error(again, y) == 0 && relative_error(vg_grad(x), dx) == 0 &&
                relative_error(vg_grad(w), dw) == 0);
}

static void transposed_output_padding_extends_one_end(vg_context *ctx, vg_dtype dtype) {
    for (int axis = 0; axis < 3; axis++) {
        vg_conv_options options = {.stride = {1, 1, 1}};
        options.stride[axis] = 2;
        options.padding[axis] = options.output_padding[axis] = 1;
        vg_tensor x = tensor_of(ctx, dtype, line_along(axis, 2), VALUES(1, 2));
        vg_tensor w = tensor_of(ctx, dtype, line_along(axis, 3), VALUES(1, 10, 100));
        expect_values(vg_conv_transpose3d(x, w, VG_NONE, &options), 0, VALUES(10, 102, 20, 200));
    }
}

static void the_largest_stride_and_padding_work(vg_context *ctx, vg_dtype dtype) {
    enum { MOST = 1 << 24 };
    vg_tensor x = ones(ctx, dtype, VG_SHAPE(1, 1, 1, 1, 1)), w = ones(ctx, dtype, VG_SHAPE(1, 1, 1, 1, 1));
    vg_conv_options options = {
        .stride = {MOST, MOST, MOST}, .padding = {0, 0, MOST}, .dilation = {MOST, MOST, MOST}};
    vg_tensor y = vg_conv3d(x, w, VG_NONE, &options);
    vg_backward(vg_sum(y));
    expect_values(y, 0, VALUES(0, 1, 0));
    expect_values(vg_add(vg_grad(x), vg_grad(w)), 0, VALUES(2));
}

// Unfolded whole, this input would take 100 MB in f32, and the smaller one 7 MB.
static void unfolding_stays_under_the_workspace_cap(void **state) {
    (void)state;
    enum { CAP = 256 << 10, OTHER_BYTES = 1 << 20 };
    vg_context *ctx;
    for (int index = 0; index < 2 && (ctx = open_backend(index)); index++) {
        vg_set_verify(ctx, false);
        vg_set_workspace_limit(ctx, CAP);
        int64_t side = strcmp(vg_device_name(ctx), "cuda") == 0 ? 8 : 20; // the stand-in driver is slow
        vg_tensor x = ones(ctx, VG_F32, VG_SHAPE(1, 1, side, side, side)),
                  w = ones(ctx, VG_F32, VG_SHAPE(1, 1, 15, 15, 15));
        vg_conv_options options = {.padding = {7, 7, 7}, .algorithms = unfolding};
        vg_tensor total = vg_sum(vg_conv3d(x, w, VG_NONE, &options));
        vg_backward(total);
        double pairs = pow((double)side * 15 - 7 * 8, 3);
        expect_values(total, 0, VALUES(pairs));
        expect_values(vg_sum(vg_grad(x)), 0, VALUES(pairs));
        expect_values(vg_sum(vg_grad(w)), 0, VALUES(pairs));
        assert_in_range(vg_memory_statistics(ctx).peak_bytes, CAP / 2, CAP + OTHER_BYTES);

        vg_set_workspace_limit(ctx, 1000);
        vg_conv3d(x, w, VG_NONE, &options);
        expect_error(ctx, VG_ERROR_MEMORY, "workspace limit is 1000");
        vg_context_destroy(ctx);
    }
}

// Unfolded whole, it would take 1.7 GB.
static void a_large_kernel_on_a_whole_volume_stays_under_the_default_cap(void **state) {
    (void)state;
    if (!sweep_size(0, 1)) skip();
    vg_context *ctx;
    for (int index = 0; index < 2 && (ctx = open_backend(index)); index++) {
        for (int choice = 0; choice <= index && strcmp(vg_device_name(ctx), "cuda") != 0; choice++) {
            vg_tensor x = ones(ctx, VG_F32, VG_SHAPE(1, 1, 64, 64, 64)),
                      w = ones(ctx, VG_F32, VG_SHAPE(1, 1, 15, 15, 15));
            vg_conv_options options = {.algorithms = choice ? direct : unfolding};
            vg_tensor y = vg_conv3d(x, w, VG_NONE, &options);
            vg_backward(vg_sum(y));
            assert_true(relative_error(y, vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 50, 50, 50), 3375)) == 0);
            assert_true(relative_error(vg_grad(w), vg_full(ctx, VG_F32, vg_shape_of(w), 125000)) == 0);
            expect_values(vg_sum(vg_cast(vg_grad(x), VG_F64)), 0, VALUES(3375.0 * 125000));
            assert_in_range(vg_memory_statistics(ctx).peak_bytes, 0, (64 + 16) << 20);
        }
        vg_context_destroy(ctx);
    }
}

static void the_rule_unfolds_where_windows_would_be_mostly_gaps(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu"});
    vg_set_conv_algorithms(ctx, (vg_conv_algorithms){0});
    vg_tensor x = ones(ctx, VG_F32, VG_SHAPE(1, 16, 8, 8, 8)), w = ones(ctx, VG_F32, VG_SHAPE(16, 16, 3, 3, 3));
    vg_conv_options wide = {.padding = {500, 500, 500}, .dilation = {500, 500, 500}};
    vg_tensor mean = vg_mean(vg_conv3d(x, w, VG_NONE, &wide));
    vg_backward(mean);
    expect_values(mean, 0, VALUES(16));
    assert_non_null(strstr(tape_text(mean), "forward: im2col3d  backward: input col2im3d, weight im2col3d"));
    wide.algorithms = direct;
    vg_conv3d(x, w, VG_NONE, &wide);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "conv_forward as direct3d", "[1,16,8,8,8]");
    vg_context_destroy(ctx);
}

// 3.9e9 unfolded entries, so offsets that wrap at 2^31 or 2^32 show. It takes most of a minute.
static void a_huge_unfolding_does_not_wrap(void **state) {
    vg_context *ctx = *state;
    if (!sweep_size(0, 1) || strcmp(vg_device_name(ctx), "cpu") != 0) skip();
    vg_set_verify(ctx, false);
    for (int choice = 0; choice < 2; choice++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor x = ones(ctx, VG_F32, VG_SHAPE(1, 96, 111, 63, 111)),
                  w = ones(ctx, VG_F32, VG_SHAPE(1, 96, 4, 4, 4));
        vg_tensor y =
            vg_conv3d(x, w, VG_NONE,
                      &(vg_conv_options){.dilation = {2, 2, 2}, .algorithms = choice ? unfolding : direct});
        vg_backward(vg_sum(y));
        assert_true(relative_error(y, vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 105, 57, 105), 96 * 64)) == 0);
        assert_true(relative_error(vg_grad(w), vg_full(ctx, VG_F32, vg_shape_of(w), 105 * 57 * 105)) == 0);
        expect_values(vg_sum(vg_cast(vg_grad(x), VG_F64)), 0, VALUES(96.0 * 64 * 105 * 57 * 105));
        vg_scope_end(scope);
    }
}

static void bad_options_are_named(void **state) {
    vg_context *ctx = *state;
    static const struct {
        vg_conv_options options;
        const char *name, *value;
    } cases[] = {{{.stride = {1, 0, 1}}, "stride", "(1,0,1)"},
                 {{.stride = {VG_ZERO, VG_ZERO, VG_ZERO}}, "stride", "(0,0,0)"},
                 {{.stride = {2}}, "stride", "(2,0,0)"},
                 {{.stride = {1, 1, -1}}, "stride", "(1,1,-1)"},
                 {{.dilation = {0, 1, 1}}, "dilation", "(0,1,1)"},
                 {{.dilation = {1, -2, 1}}, "dilation", "(1,-2,1)"},
                 {{.dilation = {1, 1, INT64_MAX}}, "dilation", "9223372036854775807"},
                 {{.padding = {0, -1, 0}}, "padding", "(0,-1,0)"},
                 {{.padding = {INT64_MAX, 0, 0}}, "padding", "9223372036854775807"},
                 {{.groups = VG_ZERO}, "groups", "is 0"},
                 {{.groups = -1}, "groups", "is -1"},
                 {{.output_padding = {0, 1, 0}}, "output_padding", "on H"},
                 {{.algorithms.forward = VG_CONV_WGRAD3D}, "wgrad3d", "forward"},
                 {{.algorithms.input_grad = (vg_conv_algorithm)99}, "input_grad", "99"}};
    vg_tensor x = ones(ctx, VG_F32, VG_SHAPE(1, 1, 1, 1, 1));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_false(vg_is_valid(vg_conv3d(x, x, VG_NONE, &cases[i].options)));
        expect_error(ctx, VG_ERROR_ARGUMENT, "conv3d", cases[i].name, cases[i].value);
        vg_conv_transpose3d(x, x, VG_NONE, &cases[i].options);
        expect_error(ctx, VG_ERROR_ARGUMENT, "conv_transpose3d", cases[i].name, cases[i].value);
    }
    static const int64_t steps[] = {0, -1, INT64_MIN, INT64_MAX};
    for (int axis = 0; axis < 3; axis++)
        for (int i = 0; i < 2 * COUNT_OF(steps); i++) {
            vg_conv_options options = {.stride = {1, 1, 1}, .dilation = {1, 1, 1}};
            (i % 2 ? options.dilation : options.stride)[axis] = steps[i / 2];
            vg_conv3d(x, x, VG_NONE, &options);
            expect_error(ctx, VG_ERROR_ARGUMENT, i % 2 ? "dilation" : "stride");
            vg_conv_transpose3d(x, x, VG_NONE, &options);
            expect_error(ctx, VG_ERROR_ARGUMENT, i % 2 ? "dilation" : "stride");
        }
    expect_values(vg_conv3d(x, x, VG_NONE, NULL), 0, VALUES(1));
}

static void wrong_operands_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = ones(ctx, VG_F32, VG_SHAPE(2, 8, 4, 2, 4)), w = ones(ctx, VG_F32, VG_SHAPE(6, 8, 1, 1, 1));
    vg_conv3d(x, ones(ctx, VG_F32, VG_SHAPE(32, 16, 3, 3, 3)), VG_NONE, NULL);
    expect_error(
        ctx, VG_ERROR_SHAPE,
        "conv3d: weight [32,16,3,3,3] with groups=1 needs 16 input channels, but input is [2,8,4,2,4]");
    vg_conv3d(x, ones(ctx, VG_F32, VG_SHAPE(1, 8, 3, 3, 3)), VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "no output is left on H");
    vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.groups = 4});
    expect_error(ctx, VG_ERROR_SHAPE, "groups=4", "[6,8,1,1,1]");
    vg_conv3d(x, w, ones(ctx, VG_F32, VG_SHAPE(5)), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "bias must be [6]", "[5]");
    vg_conv3d(vg_reshape(x, VG_SHAPE(2, 8, -1)), w, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "[N,C,D,H,W]", "[2,8,32]");
    vg_conv3d(x, vg_cast(w, VG_F64), VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "weight is f64", "input is f32");
    vg_conv3d(VG_NONE, w, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "input is required");
    vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.padding = {1 << 24, 1 << 24, 1 << 24}});
    expect_error(ctx, VG_ERROR_SHAPE, "too large");

    vg_tensor failed = vg_zeros(ctx, VG_F32, VG_SHAPE(-6));
    vg_clear_error(ctx);
    vg_conv3d(x, w, failed, NULL);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "bias is the result of a call that failed");
    expect_values(vg_mean(vg_conv3d(x, w, VG_NONE, NULL)), 1e-6, VALUES(8));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(each_group_sees_only_its_channels),
        EVERYWHERE(a_stride_leaves_the_unread_end_without_gradient),
        EVERYWHERE(dilation_reads_every_other_voxel),
        EVERYWHERE(a_grouped_weight_gradient_steps_through_the_batch),
        EVERYWHERE(an_empty_batch_gives_zero_gradients),
        EVERYWHERE(operands_in_either_layout_give_the_same_result),
        EVERYWHERE(transposed_output_padding_extends_one_end),
        EVERYWHERE(the_largest_stride_and_padding_work),
        cmocka_unit_test(unfolding_stays_under_the_workspace_cap),
        cmocka_unit_test(a_large_kernel_on_a_whole_volume_stays_under_the_default_cap),
        cmocka_unit_test(the_rule_unfolds_where_windows_would_be_mostly_gaps),
        CONTEXT_TEST(a_huge_unfolding_does_not_wrap),
        CONTEXT_TEST(bad_options_are_named),
        CONTEXT_TEST(wrong_operands_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
