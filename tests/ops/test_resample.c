// Pooling, resampling, padding and views: edge cases, with PyTorch's answers, and errors.
#include "tests/support/support.h"

// A leaf [1, 1, 1, 1, count].
static vg_tensor line(vg_context *ctx, vg_dtype dtype, const double *values, int64_t count) {
    return leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 1, 1, 1, count), values, count));
}

// The gradient of the sum of `y`, which leaves `x` without one.
static vg_tensor gradient(vg_tensor y, vg_tensor x) {
    vg_backward(vg_sum(y));
    vg_tensor result = vg_grad(x);
    vg_clear_grad(x);
    return result;
}

static void max_pooling_passes_nan_and_picks_the_first_of_equals(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x =
        line(ctx, dtype, VALUES(NAN, 1, 2, 1, NAN, 2, 1, 2, NAN, -INFINITY, -INFINITY, -INFINITY, 5, 5, 5));
    for (int axis = 2; axis < 5; axis++) {
        vg_shape shape = VG_SHAPE(1, 1, 1, 1, 1);
        vg_pool_options options = {.kernel_size = {1, 1, 1}};
        shape.dims[axis] = 15;
        options.kernel_size[axis - 2] = 3;
        vg_tensor y = vg_max_pool3d(vg_reshape(x, shape), &options);
        expect_values(y, 0, VALUES(NAN, NAN, NAN, -INFINITY, 5));
        expect_values(gradient(y, x), 0, VALUES(1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 0));
    }
    x = line(ctx, dtype, VALUES(-INFINITY));
    expect_values(
        gradient(vg_max_pool3d(x, &(vg_pool_options){.kernel_size = {3, 3, 3}, .padding = {1, 1, 1}}), x), 0,
        VALUES(1));
}

// Channel c has its NaN at place c of the window, and the last channel is all -inf.
static void max_pooling_finds_nan_at_each_place_and_in_each_lane(vg_context *ctx, vg_dtype dtype) {
    enum { PLACES = 27, CHANNELS = PLACES + 1, COUNT = CHANNELS * PLACES };
    double values[COUNT], maxima[CHANNELS], chosen[COUNT];
    for (int i = 0; i < COUNT; i++) {
        int channel = i / PLACES, place = i % PLACES;
        maxima[channel] = channel == PLACES ? -INFINITY : NAN;
        chosen[i] = place == channel % PLACES;
        values[i] = channel == PLACES || place == channel ? maxima[channel] : (double)(i * 7 % 11);
    }
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(1, CHANNELS, 3, 3, 3), values, COUNT));
    for (int converted = 0; converted < 2; converted++) {
        vg_tensor input = converted ? leaf(vg_detach(as_conv_output(x))) : x;
        vg_tensor y = vg_max_pool3d(input, &(vg_pool_options){.kernel_size = {3, 3, 3}});
        expect_values(y, 0, maxima, CHANNELS);
        expect_values(gradient(y, input), 0, chosen, COUNT);
    }
}

static void max_pooling_dilates(vg_context *ctx, vg_dtype dtype) {
    vg_pool_options options = {
        .kernel_size = {1, 1, 2}, .stride = {1, 1, 1}, .padding = {0, 0, 1}, .dilation = {1, 1, 2}};
    vg_tensor x = line(ctx, dtype, VALUES(1, 5, 2, 4, 3)), y = vg_max_pool3d(x, &options);
    expect_values(y, 0, VALUES(5, 2, 5, 3, 4));
    expect_values(gradient(y, x), 0, VALUES(0, 2, 1, 1, 1));
    x = line(ctx, dtype, VALUES(7)); // both taps miss it
    y = vg_max_pool3d(x, &options);
    expect_values(y, 0, VALUES(-INFINITY));
    expect_values(gradient(y, x), 0, VALUES(0));
}

static void ceil_mode_makes_no_empty_window(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = line(ctx, dtype, VALUES(1, 2, 3, 4));
    vg_pool_options options = {.kernel_size = {1, 1, 1}, .stride = {2, 2, 2}, .ceil_mode = true};
    for (int axis = 2; axis < 5; axis++)
        for (int averages = 0; averages < 2; averages++) {
            vg_shape shape = VG_SHAPE(1, 1, 1, 1, 1);
            shape.dims[axis] = 4;
            vg_tensor y = (averages ? vg_avg_pool3d : vg_max_pool3d)(vg_reshape(x, shape), &options);
            expect_values(y, 0, VALUES(1, 3));
            expect_values(gradient(y, x), 0, VALUES(1, 0, 1, 0));
        }
}

static void average_pooling_counts_padding_but_not_overhang(vg_context *ctx, vg_dtype dtype) {
    vg_pool_options options = {
        .kernel_size = {1, 1, 3}, .stride = {1, 1, 2}, .padding = {0, 0, 1}, .ceil_mode = true};
    vg_tensor x = line(ctx, dtype, VALUES(1, 2, 3, 4)), y = vg_avg_pool3d(x, &options);
    expect_values(y, 1e-6, VALUES(1, 3, 2));
    expect_values(gradient(y, x), 1e-6, VALUES(1. / 3, 2. / 3, 1. / 3, 5. / 6));
    options.count_exclude_pad = true;
    y = vg_avg_pool3d(x, &options);
    expect_values(y, 1e-6, VALUES(1.5, 3, 4));
    expect_values(gradient(y, x), 1e-6, VALUES(0.5, 5. / 6, 1. / 3, 4. / 3));
    options.divisor_override = 2;
    expect_values(vg_avg_pool3d(x, &options), 0, VALUES(1.5, 4.5, 2));
}

static void adaptive_windows_overlap(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = line(ctx, dtype, VALUES(1, 2, 4, 8, 16)), y = vg_adaptive_avg_pool3d(x, VG_SHAPE(1, 1, 3));
    expect_values(y, 1e-6, VALUES(1.5, 14. / 3, 12));
    expect_values(gradient(y, x), 1e-6, VALUES(0.5, 5. / 6, 1. / 3, 5. / 6, 0.5));
    expect_values(vg_adaptive_avg_pool3d(x, VG_SHAPE(1, 1, 1)), 1e-6, VALUES(6.2));
}

static void interpolation_places_its_samples_as_pytorch_does(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = line(ctx, dtype, VALUES(0, 3));
    vg_interpolate_options options = {.size = {1, 1, 4}, .mode = VG_INTERPOLATE_TRILINEAR};
    expect_values(vg_interpolate(x, &options), 0, VALUES(0, 0.75, 2.25, 3));
    options.align_corners = true;
    expect_values(vg_interpolate(x, &options), 1e-6, VALUES(0, 1, 2, 3));
    x = line(ctx, dtype, VALUES(0, 6, 12));
    options = (vg_interpolate_options){.scale_factor = {1, 1, 1.5}};
    expect_values(vg_interpolate(x, &options), 0, VALUES(0, 0, 6, 12));
    expect_values(gradient(vg_interpolate(x, &options), x), 0, VALUES(2, 1, 1));
    options.mode = VG_INTERPOLATE_TRILINEAR;
    expect_values(vg_interpolate(x, &options), 1e-6, VALUES(0, 3, 7, 11));
}

static void the_exact_nearest_mode_reads_at_the_centres(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = line(ctx, dtype, VALUES(0, 1, 2, 3, 4, 5, 6));
    vg_interpolate_options options = {.scale_factor = {1, 1, 1.5}, .mode = VG_INTERPOLATE_NEAREST_EXACT};
    expect_values(vg_interpolate(x, &options), 0, VALUES(0, 1, 1, 2, 3, 3, 4, 5, 5, 6));
    expect_values(gradient(vg_interpolate(x, &options), x), 0, VALUES(1, 2, 1, 2, 1, 2, 1));
    options.scale_factor[2] = 1.1;
    expect_values(vg_interpolate(x, &options), 0, VALUES(0, 1, 2, 3, 4, 5, 5));
    options.scale_factor[2] = 0.5;
    expect_values(vg_interpolate(x, &options), 0, VALUES(1, 3, 5));
}

// Each label must land where its own position does, when that is resampled as a real number.
static void labels_keep_every_bit(vg_context *ctx, vg_dtype dtype) {
    enum { COUNT = 2 * 3 * 2 * 3 * 2, RESAMPLED = 2 * 3 * 3 * 2 * 5 };
    static const struct {
        vg_dtype dtype;
        int64_t lowest, largest;
    } types[] = {{VG_U8, 0, UINT8_MAX}, {VG_I32, INT32_MIN, INT32_MAX}, {VG_I64, INT64_MIN, INT64_MAX}};
    int64_t positions[COUNT], labels[COUNT], sources[RESAMPLED], actual[RESAMPLED];
    for (int i = 0; i < COUNT; i++) positions[i] = i;
    const vg_shape shape = VG_SHAPE(2, 3, 2, 3, 2);
    for (int t = 0; t < 2 * COUNT_OF(types); t++) {
        vg_interpolate_options options = {
            .size = {3, 2, 5}, .mode = t % 2 ? VG_INTERPOLATE_NEAREST_EXACT : VG_INTERPOLATE_NEAREST};
        vg_tensor real = vg_cast(vg_from_data(ctx, VG_I64, shape, positions), dtype);
        assert_true(vg_read(vg_interpolate(real, &options), VG_I64, sources, RESAMPLED));
        for (int i = 0; i < COUNT; i++) labels[i] = i % 5 ? types[t / 2].largest - i : types[t / 2].lowest + i;
        // Flipping twice leaves the labels on a GPU.
        vg_tensor x = vg_cast(vg_from_data(ctx, VG_I64, shape, labels), types[t / 2].dtype);
        vg_tensor y = vg_interpolate(t % 2 ? vg_flip(vg_flip(x, VG_AXES(4)), VG_AXES(4)) : x, &options);
        assert_int_equal(vg_dtype_of(y), types[t / 2].dtype);
        assert_true(vg_read(y, VG_I64, actual, RESAMPLED));
        for (int i = 0; i < RESAMPLED; i++) assert_int_equal(actual[i], labels[sources[i]]);
    }
}

static void each_pad_mode_pads_and_crops(vg_context *ctx, vg_dtype dtype) {
    static const double outputs[][5] = {{-1, -1, 1, 2, 3}, {3, 2, 1, 2, 3}, {1, 1, 1, 2, 3}, {2, 3, 1, 2, 3}};
    static const double gradients[][4] = {{1, 1, 1, 0}, {1, 2, 2, 0}, {3, 1, 1, 0}, {1, 2, 2, 0}};
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 4), VALUES(1, 2, 3, 4)));
    for (vg_pad_mode mode = VG_PAD_CONSTANT; mode <= VG_PAD_CIRCULAR; mode++) {
        vg_tensor y = vg_pad(x, (int64_t[]){2, -1}, 2, &(vg_pad_options){.mode = mode, .value = mode ? 0 : -1});
        expect_values(y, 0, outputs[mode], 5);
        expect_values(gradient(y, x), 0, gradients[mode], 4);
    }
    expect_values(vg_pad(x, (int64_t[]){-4, 2}, 2, &(vg_pad_options){.value = NAN}), 0, VALUES(NAN, NAN));
}

static void views_take_any_type_and_clip_like_python(vg_context *ctx, vg_dtype dtype) {
    const vg_dtype types[] = {dtype, VG_U8, VG_I32, VG_I64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        vg_tensor x = tensor_of(ctx, types[i], VG_SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6));
        expect_values(vg_flip(x, VG_AXES(-1)), 0, VALUES(3, 2, 1, 6, 5, 4));
        expect_values(vg_permute(x, VG_AXES(1, 0)), 0, VALUES(1, 4, 2, 5, 3, 6));
        expect_values(vg_slice(x, 1, INT64_MIN, INT64_MAX, 2), 0, VALUES(1, 3, 4, 6));
        expect_values(vg_slice(x, 0, -1, 9, INT64_MAX), 0, VALUES(4, 5, 6));
        expect_values(vg_pad(x, (int64_t[]){-2, 1, 1, -1}, 4, &(vg_pad_options){.value = 255}), 0,
                      VALUES(255, 255, 3, 255));
    }
}

static void empty_tensors_pass_through(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = line(ctx, dtype, VALUES(1, 2)), nothing = vg_slice(x, 4, 2, 1, 1);
    vg_tensor y = vg_pad(vg_flip(nothing, VG_AXES(4)), (int64_t[]){1, 0}, 2, &(vg_pad_options){.value = 3});
    expect_values(y, 0, VALUES(3));
    expect_values(gradient(y, x), 0, VALUES(0, 0));
    vg_pool_options options = {.kernel_size = {1, 1, 2}};
    y = vg_interpolate(vg_max_pool3d(vg_slice(x, 0, 0, 0, 1), &options),
                       &(vg_interpolate_options){.size = {1, 3, 4}});
    y = vg_permute(vg_dropout3d(vg_avg_pool3d(y, &options), 0.5, true), VG_AXES(4, 3, 2, 1, 0));
    assert_true(vg_shape_equal(vg_shape_of(y), VG_SHAPE(2, 3, 1, 1, 0)));
    expect_values(gradient(y, x), 0, VALUES(0, 0));
}

static void same_padding_puts_the_odd_zero_at_the_end(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = line(ctx, dtype, VALUES(1, 2, 3)), weight = line(ctx, dtype, VALUES(1, 10, 100, 1000));
    vg_tensor y = vg_conv3d(x, weight, VG_NONE, &(vg_conv_options){.same_padding = true});
    expect_values(y, 0, VALUES(3210, 321, 32));
    expect_values(gradient(y, x), 0, VALUES(11, 111, 1110));
    expect_values(vg_grad(weight), 0, VALUES(3, 6, 5, 3));
}

// The weight and the output's gradient each come from views, and then from their values written afresh.
static void a_convolution_takes_views_like_their_copies(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(vg_randn(ctx, dtype, VG_SHAPE(2, 3, 3, 4, 5))), results[2][3];
    vg_tensor weight =
        vg_permute(vg_slice(vg_randn(ctx, dtype, VG_SHAPE(4, 3, 3, 6, 3)), 3, 1, 6, 2), VG_AXES(0, 4, 1, 2, 3));
    vg_tensor grad =
        vg_permute(vg_slice(vg_randn(ctx, dtype, VG_SHAPE(2, 1, 2, 3, 6)), 4, 1, 5, 1), VG_AXES(0, 4, 1, 2, 3));
    for (int copied = 0; copied < 2; copied++) {
        results[copied][0] = vg_conv3d(x, leaf(weight), VG_NONE, NULL);
        vg_backward_from(results[copied][0], grad, NULL);
        results[copied][1] = vg_grad(x), results[copied][2] = vg_grad(weight);
        vg_clear_grad(x);
        for (int i = 0; i < 2; i++) {
            vg_tensor *view = i ? &grad : &weight;
            double values[4 * 3 * 27];
            vg_read(*view, VG_F64, values, vg_numel(*view));
            *view = tensor_of(ctx, dtype, vg_shape_of(*view), values, vg_numel(*view));
        }
    }
    for (int i = 0; i < 3; i++) assert_true(relative_error(results[0][i], results[1][i]) == 0);
}

static void wrong_pooling_and_resampling_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1, 2, 3, 4));
    static const struct {
        vg_tensor (*pool)(vg_tensor input, const vg_pool_options *options);
        vg_pool_options options;
        const char *message;
    } poolings[] = {
        {vg_max_pool3d, {.ceil_mode = true}, "must give a kernel_size"},
        {vg_max_pool3d, {.kernel_size = {2, 0, 2}}, "(2,0,2)"},
        {vg_max_pool3d, {.kernel_size = {1, 1, 1}, .stride = {1, -1, 1}}, "stride"},
        {vg_max_pool3d, {.kernel_size = {1 << 11, 1 << 11, 1 << 11}}, "volume"},
        {vg_max_pool3d, {.kernel_size = {1, 3, 1}, .padding = {0, 2, 0}}, "padding 2 on H is more than half"},
        {vg_max_pool3d, {.kernel_size = {1, 1, 1}, .count_exclude_pad = true}, "for average pooling"},
        {vg_avg_pool3d, {.kernel_size = {1, 1, 1}, .dilation = {1, 2, 1}}, "for max pooling"},
        {vg_avg_pool3d,
         {.kernel_size = {1, 1, 1}, .divisor_override = VG_ZERO},
         "divisor_override must be at least 1"},
    };
    for (int i = 0; i < COUNT_OF(poolings); i++) {
        poolings[i].pool(x, &poolings[i].options);
        expect_error(ctx, VG_ERROR_ARGUMENT, poolings[i].message);
    }
    vg_avg_pool3d(x, &(vg_pool_options){.kernel_size = {3, 1, 1}});
    expect_error(ctx, VG_ERROR_SHAPE, "no output is left on D", "[1,1,2,3,4]");
    vg_adaptive_avg_pool3d(x, VG_SHAPE(1));
    expect_error(ctx, VG_ERROR_SHAPE, "output_size must be [D,H,W]");
    vg_adaptive_avg_pool3d(vg_sum(x), VG_SHAPE(1, 1, 1));
    expect_error(ctx, VG_ERROR_SHAPE, "[N,C,D,H,W]");
    static const struct {
        vg_interpolate_options options;
        const char *message;
    } resamplings[] = {
        {{.mode = VG_INTERPOLATE_TRILINEAR}, "either size or scale_factor"},
        {{.size = {1, 1, 1}, .scale_factor = {2, 2, 2}}, "either size or scale_factor"},
        {{.size = {1, 0, 1}}, "each size must be at least 1"},
        {{.scale_factor = {0.1, 1, 1}}, "times its scale_factor must be at least 1"},
        {{.scale_factor = {1, NAN, 1}}, "scale_factor must be finite"},
        {{.size = {1, 1, 1}, .align_corners = true}, "align_corners"},
        {{.size = {1, 1, 1}, .mode = VG_INTERPOLATE_NEAREST_EXACT, .align_corners = true},
         "mode is VG_INTERPOLATE_NEAREST_EXACT"},
        {{.size = {1, 1, 1}, .mode = (vg_interpolation)3}, "mode"},
    };
    for (int i = 0; i < COUNT_OF(resamplings); i++) {
        vg_interpolate(x, &resamplings[i].options);
        expect_error(ctx, VG_ERROR_ARGUMENT, resamplings[i].message);
    }
    vg_interpolate(vg_cast(x, VG_U8),
                   &(vg_interpolate_options){.size = {1, 1, 1}, .mode = VG_INTERPOLATE_TRILINEAR});
    expect_error(ctx, VG_ERROR_ARGUMENT, "interpolate: input must be f32 or f64", "is u8");
    vg_interpolate(x, &(vg_interpolate_options){.scale_factor = {1, 1, 1e300}});
    expect_error(ctx, VG_ERROR_SHAPE, "too large");
}

static void wrong_views_and_padding_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1, 2, 3, 4));
    static const struct {
        int64_t pads[8];
        int count;
        vg_pad_options options;
        vg_status status;
        const char *message;
    } paddings[] = {
        {{1}, 1, {0}, VG_ERROR_ARGUMENT, "count must be even"},
        {{1}, 8, {.mode = VG_PAD_REFLECT}, VG_ERROR_ARGUMENT, "from 0 to 6"},
        {{INT64_MAX, 1}, 2, {0}, VG_ERROR_ARGUMENT, "each pad"},
        {{-3, -2}, 2, {0}, VG_ERROR_SHAPE, "(-3,-2) on axis 4 of input [1,1,2,3,4] crop more"},
        {{0, 4}, 2, {.mode = VG_PAD_REFLECT}, VG_ERROR_SHAPE, "less than the size"},
        {{-1, 4}, 2, {.mode = VG_PAD_CIRCULAR}, VG_ERROR_SHAPE, "more than once"},
        {{1, 1}, 2, {.mode = VG_PAD_CIRCULAR, .value = 2}, VG_ERROR_ARGUMENT, "value is 2"},
        {{1, 1}, 2, {.mode = (vg_pad_mode)4}, VG_ERROR_ARGUMENT, "mode"},
    };
    for (int i = 0; i < COUNT_OF(paddings); i++) {
        vg_pad(x, paddings[i].pads, paddings[i].count, &paddings[i].options);
        expect_error(ctx, paddings[i].status, paddings[i].message);
    }
    vg_pad(x, NULL, 2, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "pads is NULL");
    vg_pad(vg_slice(x, 4, 0, 0, 1), (int64_t[]){1, 1}, 2, &(vg_pad_options){.mode = VG_PAD_REPLICATE});
    expect_error(ctx, VG_ERROR_SHAPE, "nothing to replicate");
    vg_slice(x, 0, 0, 1, -1);
    expect_error(ctx, VG_ERROR_ARGUMENT, "slice: step", "-1");
    vg_flip(x, VG_AXES(5));
    expect_error(ctx, VG_ERROR_ARGUMENT, "flip: axis 5");
    vg_permute(x, VG_AXES(1, 0));
    expect_error(ctx, VG_ERROR_ARGUMENT, "lists 2 axes", "[1,1,2,3,4]");
    vg_conv3d(x, x, VG_NONE, &(vg_conv_options){.stride = {1, 2, 1}, .same_padding = true});
    expect_error(ctx, VG_ERROR_ARGUMENT, "same_padding", "H has stride 2");
    vg_conv_transpose3d(x, x, VG_NONE, &(vg_conv_options){.same_padding = true});
    expect_error(ctx, VG_ERROR_ARGUMENT, "has no same_padding");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(max_pooling_passes_nan_and_picks_the_first_of_equals),
        EVERYWHERE(max_pooling_finds_nan_at_each_place_and_in_each_lane),
        EVERYWHERE(max_pooling_dilates),
        EVERYWHERE(ceil_mode_makes_no_empty_window),
        EVERYWHERE(average_pooling_counts_padding_but_not_overhang),
        EVERYWHERE(adaptive_windows_overlap),
        EVERYWHERE(interpolation_places_its_samples_as_pytorch_does),
        EVERYWHERE(the_exact_nearest_mode_reads_at_the_centres),
        EVERYWHERE(labels_keep_every_bit),
        EVERYWHERE(each_pad_mode_pads_and_crops),
        EVERYWHERE(views_take_any_type_and_clip_like_python),
        EVERYWHERE(empty_tensors_pass_through),
        EVERYWHERE(same_padding_puts_the_odd_zero_at_the_end),
        EVERYWHERE(a_convolution_takes_views_like_their_copies),
        CONTEXT_TEST(wrong_pooling_and_resampling_are_named),
        CONTEXT_TEST(wrong_views_and_padding_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
