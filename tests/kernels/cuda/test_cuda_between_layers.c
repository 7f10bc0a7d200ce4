// What lies between the convolutions of a network, on packed values: pooling, upsampling, padding and dropout.
// Also what vg-mma-parity cannot ask of a depthwise layer. The data are small integers, so that the reference's
// results are those of the GPU but for the rounding of what is stored.
#include <stdlib.h>
#include <string.h>

#include "tests/support/conv_problems.h"
#include "tests/support/support.h"

typedef vg_tensor (*layer)(vg_tensor x);

static vg_tensor integers(vg_context *ctx, vg_shape shape) {
    return vg_randint(ctx, VG_F32, shape, -3, 4);
}

// A convolution that changes nothing packs its input, and going backward the gradient.
static vg_tensor packed(vg_tensor x) {
    int64_t channels = vg_shape_of(x).dims[1];
    vg_tensor ones = vg_full(x.context, VG_F32, VG_SHAPE(channels, 1, 1, 1, 1), 1);
    return vg_conv3d(x, ones, VG_NONE, &(vg_conv_options){.groups = channels});
}

static vg_tensor normalized(vg_tensor x) {
    vg_context *ctx = x.context;
    vg_shape shape = VG_SHAPE(vg_shape_of(x).dims[1]);
    vg_tensor mean = integers(ctx, shape), shift = integers(ctx, shape);
    x = vg_batch_norm(x, mean, vg_zeros(ctx, VG_F32, shape), vg_full(ctx, VG_F32, shape, -2), shift,
                      &(vg_batch_norm_options){.eval = true, .eps = 1});
    return vg_leaky_relu(x, 0.5);
}

static vg_tensor max_pool(vg_tensor x) {
    return vg_max_pool3d(x, &(vg_pool_options){{2, 3, 3}, {2, 2, 1}, {0, 1, 1}, {1, 1, 2}, .ceil_mode = true});
}

static vg_tensor average_pool(vg_tensor x) {
    return vg_avg_pool3d(x, &(vg_pool_options){{2, 2, 2}, .padding = {0, 1, 0}});
}

static vg_tensor adaptive_pool(vg_tensor x) {
    return vg_adaptive_avg_pool3d(x, VG_SHAPE(2, 1, 3));
}

static vg_tensor global_pool(vg_tensor x) {
    return vg_avg_pool3d(x, &(vg_pool_options){.kernel_size = {3, 4, 5}});
}

static vg_tensor nearest(vg_tensor x) {
    return vg_interpolate(x, &(vg_interpolate_options){.scale_factor = {1, 2, 1.5}});
}

static vg_tensor trilinear(vg_tensor x) {
    return vg_interpolate(x, &(vg_interpolate_options){.scale_factor = {2, 2, 2}, VG_INTERPOLATE_TRILINEAR});
}

static vg_tensor reflect(vg_tensor x) {
    return vg_pad(x, (const int64_t[]){2, 1, 0, 1, 1, 0}, 6, &(vg_pad_options){.mode = VG_PAD_REFLECT});
}

static vg_tensor dropout(vg_tensor x) {
    return vg_dropout(x, 0.75, true);
}

static vg_tensor channel_dropout(vg_tensor x) {
    return vg_dropout3d(x, 0.5, true);
}

// The layer's forward and backward rows, and whether its results are integers that bf16 holds.
static const struct {
    layer run;
    const char *rows[2];
    bool is_exact;
} layers[] = {{max_pool, {"packed_max_pool ", "packed_max_pool_grad "}, true},
              {average_pool, {"packed_resample ", "packed_resample_grad "}, true},
              {adaptive_pool, {"packed_resample ", "packed_resample_grad "}, false},
              {nearest, {"packed_resample ", "packed_resample_grad "}, true},
              {trilinear, {"packed_resample ", "packed_resample_grad "}, false},
              {reflect, {"packed_resample ", "packed_resample_grad "}, true},
              {dropout, {"packed_dropout ", "packed_dropout "}, true},
              {channel_dropout, {"packed_dropout ", "packed_dropout "}, true}};

static double rounding_of(vg_context *ctx) {
    return vg_get_precision(ctx) == VG_PRECISION_MIXED ? 1.0 / 256 : rounding_tolerance(VG_F32);
}

// Gives the output and the input's gradient.
static void run_layer(vg_context *ctx, layer run, vg_shape shape, bool normalizes, vg_tensor results[2]) {
    vg_seed(ctx, 5);
    vg_tensor x = leaf(integers(ctx, shape));
    results[0] = packed(run(normalizes ? normalized(packed(x)) : packed(x)));
    vg_backward_from(results[0], integers(ctx, vg_shape_of(results[0])), NULL);
    results[1] = vg_grad(x);
}

static void check_layer(vg_context *ctx, vg_context *reference, int index, vg_shape shape, bool normalizes) {
    vg_scope scopes[] = {vg_scope_begin(ctx), vg_scope_begin(reference)};
    vg_tensor actual[2], expected[2];
    vg_set_profile(ctx, true);
    run_layer(ctx, layers[index].run, shape, normalizes, actual);
    run_layer(reference, layers[index].run, shape, normalizes, expected);
    const char *profile = profile_text(ctx);
    vg_set_profile(ctx, false);
    expect_ok(ctx);
    for (int i = 0; i < 2; i++) {
        double error = relative_error(actual[i], expected[i]);
        if (!(error <= (layers[index].is_exact ? 0 : rounding_of(ctx))) ||
            !strstr(profile, layers[index].rows[i]) || strstr(profile, "cuda_"))
            fail_msg("layer %d on %d channels, pass %d: error %g\n%s", index, (int)shape.dims[1], i, error,
                     profile);
    }
    vg_scope_end(scopes[0]);
    vg_scope_end(scopes[1]);
}

static void each_layer_keeps_values_packed_and_agrees_with_the_reference(void **state) {
    vg_context *ctx = *state, *reference = open_yardstick();
    const vg_shape shapes[] = {VG_SHAPE(2, 11, 3, 4, 5), VG_SHAPE(1, 40, 4, 9, 13), VG_SHAPE(3, 2, 7, 12, 17),
                               VG_SHAPE(2, 272, 2, 3, 6)};
    for (int precision = 0; precision < sweep_size(1, 2); precision++) {
        vg_set_precision(ctx, precision ? VG_PRECISION_TF32 : VG_PRECISION_MIXED);
        for (int shape = 0; shape < sweep_size(2, COUNT_OF(shapes)); shape++)
            for (int index = 0; index < COUNT_OF(layers); index++)
                for (int form = 0; form < sweep_size(1, 2); form++)
                    check_layer(ctx, reference, index, shapes[shape], (shape + form) % 2 == 0);
    }
    vg_context_destroy(reference);
}

static void planar_inputs_and_single_positions_are_left_to_the_plain_kernels(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = integers(ctx, VG_SHAPE(1, 4, 3, 4, 5));
    vg_set_profile(ctx, true);
    global_pool(packed(x));
    dropout(average_pool(max_pool(x)));
    const char *profile = profile_text(ctx);
    assert_non_null(strstr(profile, "cuda_resample"));
    if (strstr(profile, "packed_")) fail_msg("%s", profile);
}

// ---- Depthwise layers ----

// Gives the output, its norm, and the input's gradient. The bias is far from zero, which the moments must bear.
static void run_frozen_layer(vg_context *ctx, vg_tensor results[3]) {
    enum { CHANNELS = 19 };
    const vg_conv_options options = {.padding = {1, 0, 0}, .groups = CHANNELS};
    vg_seed(ctx, 6);
    vg_tensor x = leaf(integers(ctx, VG_SHAPE(2, CHANNELS, 9, 5, 10)));
    vg_tensor weight = vg_q4k_quantize(vg_randn(ctx, VG_F32, VG_SHAPE(CHANNELS, 1, 3, 1, 1)));
    results[0] = vg_conv3d(x, weight, vg_full(ctx, VG_F32, VG_SHAPE(CHANNELS), 30), &options);
    results[1] = vg_instance_norm(results[0], VG_NONE, VG_NONE, NULL);
    vg_backward_from(results[0], integers(ctx, vg_shape_of(results[0])), NULL);
    results[2] = vg_grad(x);
}

static void a_depthwise_layer_reads_q4k_weights_and_measures_its_output(void **state) {
    vg_context *ctx = *state;
    vg_context *reference = open_yardstick();
    vg_tensor actual[3], expected[3];
    vg_set_profile(ctx, true);
    run_frozen_layer(ctx, actual);
    run_frozen_layer(reference, expected);
    const char *profile = profile_text(ctx);
    assert_non_null(strstr(profile, "depthwise3d_input_grad"));
    assert_null(strstr(profile, "dequantize"));
    assert_true(relative_error(actual[0], expected[0]) <= rounding_of(ctx));
    assert_true(relative_error(actual[2], expected[2]) <= rounding_of(ctx));
    // The norm is that of the values as they were stored.
    double *stored = values_of(actual[0]);
    vg_tensor y = tensor_of(reference, VG_F32, vg_shape_of(actual[0]), stored, vg_numel(actual[0]));
    assert_true(relative_error(actual[1], vg_instance_norm(y, VG_NONE, VG_NONE, NULL)) <= 2e-5);
    free(stored);
    vg_context_destroy(reference);
}

static void depthwise3d_refuses_other_layers_and_precisions(void **state) {
    vg_context *ctx = *state;
    vg_conv_options options = {.groups = 2, .algorithms.forward = VG_CONV_DEPTHWISE3D};
    vg_tensor x = integers(ctx, VG_SHAPE(1, 2, 1, 1, 9));
    vg_conv3d(x, integers(ctx, VG_SHAPE(4, 1, 1, 1, 1)), VG_NONE, &options);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "as depthwise3d");
    vg_conv3d(x, integers(ctx, VG_SHAPE(2, 1, 1, 1, 9)), VG_NONE, &options);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "as depthwise3d");
    vg_set_precision(ctx, VG_PRECISION_F32);
    vg_conv3d(x, integers(ctx, VG_SHAPE(2, 1, 1, 1, 1)), VG_NONE, &options);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "as depthwise3d");
}

// A norm's result is a formula, whose values bf16 does not hold. The gradient must still find the smallest.
static void the_smallest_of_normalized_values_has_a_gradient(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 8, 1, 2, 3))),
              shift = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(8)));
    vg_tensor y = vg_instance_norm(packed(x), VG_NONE, shift, NULL);
    assert_true(vg_backward(vg_sum(vg_amin(y, VG_AXES(2, 3, 4), false))));
    expect_values(vg_grad(shift), 1e-2, VALUES(1, 1, 1, 1, 1, 1, 1, 1));
}

// The tests share one context, and so the kernels that it has compiled.
static int reset_context(void **state) {
    vg_set_profile(*state, false);
    vg_set_precision(*state, VG_PRECISION_MIXED);
    return !vg_ok(*state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(each_layer_keeps_values_packed_and_agrees_with_the_reference, reset_context),
        cmocka_unit_test_setup(planar_inputs_and_single_positions_are_left_to_the_plain_kernels, reset_context),
        cmocka_unit_test_setup(a_depthwise_layer_reads_q4k_weights_and_measures_its_output, reset_context),
        cmocka_unit_test_setup(the_smallest_of_normalized_values_has_a_gradient, reset_context),
        cmocka_unit_test_setup(depthwise3d_refuses_other_layers_and_precisions, reset_context),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
