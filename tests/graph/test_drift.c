// The comparison with f64 passes sound models in each precision, and names the first layer to drift.
#include <string.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"

static const vg_conv_layer_options same = {{3, 3, 3}, .conv.padding = {1, 1, 1}};

static vg_gradcheck_result drift_of(vg_module *model, vg_tensor input, const vg_driftcheck_options *options) {
    return vg_driftcheck_module(model, NULL, NULL, (vg_tensors){&input, 1}, options);
}

static vg_gradcheck_result drift_of_function(vg_tensor_function function, vg_tensor input) {
    return vg_driftcheck(vg_context_of(input), function, NULL, (vg_tensors){&input, 1}, NULL);
}

static void expect_pass(vg_gradcheck_result result) {
    if (!result.passed) fail_msg("%s", result.message);
    print_message("%s\n", result.message);
    assert_true(result.drift > 0 && result.checked > 2 && result.failures == 0);
}

static void sound_models_pass_and_stay_as_they_were(void **state) {
    vg_context *ctx = *state;
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(2, 1, 8, 8, 8));
    vg_module *dropping[] = {vg_conv3d_layer(ctx, 1, 16, &same), vg_batch_norm_layer(ctx, 16, NULL),
                             vg_dropout_layer(ctx, 0.5)};
    vg_module *models[] = {vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 16, .levels = 2}),
                           vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 16, .levels = 2, .checkpoint = true}),
                           vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 16, .levels = 2}),
                           vg_sequential(ctx, dropping, COUNT_OF(dropping))};
    vg_module_quantize(models[2], "down|up|merge", NULL);
    vg_lora_add(models[2], "down|up|merge", NULL);
    for (int i = 0; i < COUNT_OF(models); i++)
        for (vg_precision precision = VG_PRECISION_F32; precision <= VG_PRECISION_MIXED; precision += 2) {
            vg_set_precision(ctx, precision);
            expect_pass(drift_of(models[i], image, NULL));
            assert_true(vg_get_precision(ctx) == precision && !vg_requires_grad(image));
            assert_false(vg_has_grad(vg_parameter(models[i], i < 3 ? "head.weight" : "0.weight")));
        }
    assert_true(vg_item(vg_sum(vg_abs(vg_parameter(models[3], "1.running_mean")))) == 0);
}

static void a_resnet_and_a_linear_layer_in_q4k_raise_no_false_alarm(void **state) {
    vg_context *ctx = *state;
    vg_module *linear =
        vg_sequential(ctx, (vg_module *[]){vg_linear_layer(ctx, 256, 32, NULL), vg_relu_layer(ctx)}, 2);
    vg_module_quantize(linear, "0", NULL);
    expect_pass(drift_of(linear, leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2, 256))), NULL));
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    for (int draw = 0; draw < sweep_size(1, 8); draw++) {
        vg_module *resnet = vg_resnet(ctx, 1, 2, &(vg_resnet_options){.width = 16});
        vg_module_set_training(resnet, false);
        expect_pass(drift_of(resnet, vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 32, 32, 32)), NULL));
    }
}

// With this bias, bf16 has no digits left for the signal, which the norm would bring out again.
static void mixed_drifts_where_a_norm_follows_a_large_bias(void **state) {
    vg_context *ctx = *state;
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    if (vg_device_precision(ctx) != VG_PRECISION_MIXED) skip();
    vg_module *layers[] = {vg_conv3d_layer(ctx, 16, 16, &same), vg_conv3d_layer(ctx, 16, 16, &same),
                           vg_batch_norm_layer(ctx, 16, NULL), vg_conv3d_layer(ctx, 16, 16, &same)};
    vg_module *model = vg_sequential(ctx, layers, COUNT_OF(layers));
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(1, 16, 8, 8, 8));
    vg_assign(vg_parameter(model, "1.bias"), vg_full(ctx, VG_F32, VG_SHAPE(16), 100));
    for (int frozen = 0; frozen < 2; frozen++) {
        vg_module_set_trainable(model, "*", !frozen);
        vg_gradcheck_result result = drift_of(model, image, NULL);
        assert_true(!result.passed && result.verdict == VG_GRADCHECK_DRIFTS && result.drift > 0.1);
        assert_string_equal(result.name, "2");
        assert_string_equal(result.op, "batch_norm");
        expect_part(result.message, "drifts from f64, first at batch_norm (op 3 of 4) in 2: a drift of");
    }
    vg_set_precision(ctx, VG_PRECISION_F32);
    expect_pass(drift_of(model, image, NULL));
}

static vg_tensor there_and_back(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_exp(vg_sub_scalar(vg_add_scalar(inputs[0], 1 << 23), 1 << 23));
}

static vg_tensor log_of_exp(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_log(vg_exp(inputs[0]));
}

static void the_drift_is_the_relative_rms_at_the_first_op_that_loses_digits(void **state) {
    vg_context *ctx = *state;
    vg_gradcheck_result result =
        drift_of_function(there_and_back, tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(3, 1.25)));
    assert_true(result.op_number == 2 && result.index == 1 && result.analytic == 1 && result.numeric == 1.25);
    assert_true(result.checked == 4 && result.failures == 3 && result.input == -1);
    expect_near(result.drift, 0.25 / 3.25, 1e-12);

    result = drift_of_function(log_of_exp, tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 100)));
    assert_true(result.verdict == VG_GRADCHECK_DRIFTS && isinf(result.drift) && result.index == 1);
    assert_string_equal(result.op, "exp");
}

// The gradient passes through 1e-50, which f32 cannot hold.
static vg_tensor vanishing(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_mul_scalar(vg_mul_scalar(vg_mul_scalar(inputs[0], 1e25), 1e-25), 1e-25);
}

static void a_gradient_can_drift_alone(void **state) {
    vg_tensor x = tensor_of(*state, VG_F32, VG_SHAPE(2), VALUES(1, 2));
    assert_true(drift_of_function(vanishing, x).passed);
    vg_gradcheck_result result = drift_of_function(vanishing, leaf(x));
    assert_true(!result.passed && result.input == 0 && result.drift == 1 && !*result.op);
    expect_part(result.message, "first at the gradient of input 0");
}

static void f64_may_run_on_another_back_end_and_must_differ_in_something(void **state) {
    vg_context *ctx = *state, *reference = vg_context_create(&(vg_context_options){.device = "reference"});
    vg_module *model = vg_conv3d_layer(ctx, 2, 2, &same);
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 5, 5, 5));
    vg_set_profile(reference, true);
    expect_pass(drift_of(model, image, &(vg_driftcheck_options){.compare_with = reference}));
    expect_part(profile_text(reference), "conv");
    assert_false(drift_of(model, image, &(vg_driftcheck_options){.tolerance = 1e-12}).passed);
    vg_context_destroy(reference);

    assert_false(drift_of(model, image, &(vg_driftcheck_options){.gradient_tolerance = -1}).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "driftcheck", "gradient_tolerance", "-1");
    assert_false(drift_of_function(log_of_exp, vg_cast(image, VG_F64)).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "driftcheck: nothing to compare");
    assert_false(drift_of_function(log_of_exp, vg_full(ctx, VG_F32, VG_SCALAR, NAN)).passed);
    expect_error(ctx, VG_ERROR_NAN, "driftcheck: element 0");
    assert_false(drift_of(NULL, image, NULL).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "driftcheck_module: the module is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(sound_models_pass_and_stay_as_they_were),
        CONTEXT_TEST(a_resnet_and_a_linear_layer_in_q4k_raise_no_false_alarm),
        CONTEXT_TEST(mixed_drifts_where_a_norm_follows_a_large_bias),
        CONTEXT_TEST(the_drift_is_the_relative_rms_at_the_first_op_that_loses_digits),
        CONTEXT_TEST(a_gradient_can_drift_alone),
        CONTEXT_TEST(f64_may_run_on_another_back_end_and_must_differ_in_something),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
