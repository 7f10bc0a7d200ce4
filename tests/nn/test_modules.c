// Modules, their parameters and files, and the optimizers' rules.
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/support.h"

static vg_module *small_unet(vg_context *ctx, int64_t width) {
    return vg_unet(ctx, 1, 3, &(vg_unet_options){.width = width, .levels = 2});
}

static void parameters_have_pytorchs_names_and_order(void **state) {
    vg_module *model = small_unet(*state, 4);
    assert_int_equal(vg_parameters(model).count, 22);
    static const char *const names[22] = {"down.0.0.weight",  "down.0.1.weight",    "down.0.1.bias",
                                          "down.0.3.weight",  [12] = "up.0.weight", "up.0.bias",
                                          "merge.0.0.weight", [21] = "head.bias"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (names[i]) assert_string_equal(vg_parameter_name(model, i), names[i]);
    assert_true(vg_shape_equal(vg_shape_of(vg_parameter(model, "up.0.weight")), VG_SHAPE(8, 4, 2, 2, 2)));
    assert_int_equal(vg_parameter(vg_module_child(model, "down.1"), "4.bias").slot,
                     vg_parameters(model).items[11].slot);
    vg_parameter(model, "down.0");
    expect_error(*state, VG_ERROR_ARGUMENT, "no parameter \"down.0\"");
    assert_null(vg_parameter_name(model, 22));
    expect_error(*state, VG_ERROR_ARGUMENT, "at most 21");
}

static void expect_uniform_within(vg_tensor weight, double bound) {
    expect_near(vg_item(vg_mean(weight)), 0, 0.05 * bound);
    expect_near(sqrt(3 * vg_item(vg_mean(vg_mul(weight, weight)))), bound, 0.02 * bound);
}

static void layers_start_as_pytorchs_do(void **state) {
    vg_context *ctx = *state;
    vg_conv_layer_options grouped = {.kernel_size = {3, 3, 1}, .conv.groups = 2};
    expect_uniform_within(vg_parameter(vg_conv3d_layer(ctx, 32, 128, &grouped), "weight"), 1. / 12);
    expect_uniform_within(vg_parameter(vg_conv_transpose3d_layer(ctx, 32, 128, &grouped), "weight"), 1. / 24);
    expect_uniform_within(vg_parameter(vg_linear_layer(ctx, 4, 9000, NULL), "bias"), 0.5);
    vg_module *norm = vg_instance_norm_layer(ctx, 2, &(vg_instance_norm_layer_options){.affine = true});
    expect_values(vg_parameter(norm, "weight"), 0, VALUES(1, 1));
    expect_values(vg_parameter(norm, "bias"), 0, VALUES(0, 0));
    assert_int_equal(vg_parameters(vg_instance_norm_layer(ctx, 2, NULL)).count, 0);
}

static vg_tensor scaled_residual(vg_module *self, vg_tensor x) {
    vg_tensor branch = vg_mul(vg_forward(vg_module_child(self, "body"), x), vg_parameter(self, "gain"));
    return vg_add(vg_mul_scalar(x, *(double *)vg_module_state(self)), branch);
}

static vg_tensor identity(vg_module *self, vg_tensor x) {
    (void)self;
    return x;
}

static void a_module_of_ones_own_owns_its_parts(void **state) {
    vg_context *ctx = *state;
    vg_scope scope = vg_scope_begin(ctx);
    vg_module *block = vg_module_create(ctx, scaled_residual, &(double){10}, sizeof(double));
    vg_module *steps[] = {vg_module_create(ctx, identity, NULL, 0), vg_leaky_relu_layer(ctx, 0.5),
                          vg_module_create(ctx, identity, NULL, 0), vg_leaky_relu_layer(ctx, 0.5)};
    vg_module_add(block, "body", vg_sequential(ctx, steps, COUNT_OF(steps)));
    vg_tensor gain = vg_module_add_parameter(block, "gain", vg_full(ctx, VG_F32, VG_SHAPE(2), 2));
    vg_scope_end(scope);

    vg_tensor y = vg_forward(block, tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, -4)));
    vg_backward(vg_sum(y));
    expect_values(y, 0, VALUES(12, -42));
    expect_values(vg_grad(gain), 0, VALUES(1, -1));
    vg_release(gain);
    expect_error(ctx, VG_ERROR_ARGUMENT, "is a parameter");
    vg_module_destroy(steps[1]);
    expect_error(ctx, VG_ERROR_ARGUMENT, "has a parent");
    vg_module_add(steps[1], "loop", block);
    expect_error(ctx, VG_ERROR_ARGUMENT, "would contain itself");
    vg_module_add_parameter(block, "body", gain);
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"body\" is taken");

    vg_optimizer *sgd = vg_sgd(ctx, vg_parameters(block), 1, NULL);
    vg_module_destroy(block);
    assert_false(vg_optimizer_step(sgd));
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "sgd: parameter 0");
}

static void children_are_listed_in_the_order_of_adding(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_unet(ctx, 2);
    vg_module_add_buffer(model, "count", vg_zeros(ctx, VG_I64, VG_SCALAR));
    vg_module_add(model, "after", vg_relu_layer(ctx));
    static const char *const names[] = {"down", "up", "merge", "head", "after"};
    assert_int_equal(vg_module_child_count(model), COUNT_OF(names));
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(vg_module_child_name(model, i), names[i]);
        assert_ptr_equal(vg_module_child_at(model, i), vg_module_child(model, names[i]));
    }
    assert_int_equal(vg_module_child_count(vg_module_child(model, "head")) + vg_module_child_count(NULL), 0);
    assert_null(vg_module_child_at(model, 5));
    expect_error(ctx, VG_ERROR_ARGUMENT, "index is 5", "5 children");
    assert_null(vg_module_child_name(model, -1));
    expect_error(ctx, VG_ERROR_ARGUMENT, "index is -1");
}

static void one_module_holds_twenty_thousand_parts(void **state) {
    enum { PARTS = 20000 };
    vg_context *ctx = *state;
    vg_module *model = vg_module_create(ctx, NULL, NULL, 0);
    vg_tensor initial = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1));
    char name[32];
    for (int i = 0; i < PARTS; i++) {
        snprintf(name, sizeof name, "onnx::MatMul_%d", i);
        vg_module_add_weight(model, name, initial, NULL);
    }
    assert_true(vg_lora_add(model, "*7", &(vg_lora_options){.rank = 1}));
    assert_int_equal(vg_parameters(model).count, PARTS + 2 * PARTS / 10);
    assert_true(vg_lora_remove(model));
    vg_tensors parameters = vg_parameters(model);
    assert_int_equal(parameters.count, PARTS);
    for (int i = 0; i < PARTS; i++) {
        snprintf(name, sizeof name, "onnx::MatMul_%d", i);
        assert_int_equal(vg_parameter(model, name).slot, parameters.items[i].slot);
    }
    vg_module_add_parameter(model, "onnx::MatMul_123", initial);
    expect_error(ctx, VG_ERROR_ARGUMENT, "is taken");
}

static void bad_layers_are_named(void **state) {
    vg_context *ctx = *state;
    assert_null(vg_conv3d_layer(ctx, 4, 4, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "kernel must be at least 1");
    assert_null(vg_conv3d_layer(ctx, 4, 4,
                                &(vg_conv_layer_options){.kernel_size = {1, 1, 1}, .conv.stride = {1, 0, 1}}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "conv3d_layer: stride", "(1,0,1)");
    assert_null(
        vg_conv3d_layer(ctx, 4, 6, &(vg_conv_layer_options){.kernel_size = {1, 1, 1}, .conv.groups = 4}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "groups=4", "out_channels=6");
    assert_null(vg_unet(ctx, 1, 2, &(vg_unet_options){.levels = 99}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "levels", "99");
    vg_forward(small_unet(ctx, 2), vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1, 4, 5, 4)));
    expect_error(ctx, VG_ERROR_SHAPE, "multiples of 2", "[1,1,4,5,4]");
}

static bool same_parameters(vg_module *a, vg_module *b) {
    vg_tensors first = vg_parameters(a), second = vg_parameters(b);
    for (int64_t i = 0; i < first.count; i++)
        if (relative_error(first.items[i], second.items[i]) != 0) return false;
    return first.count > 0;
}

static void saved_weights_load_into_either_type(void **state) {
    vg_context *ctx = *state;
    vg_module *saved = small_unet(ctx, 4), *loaded = small_unet(ctx, 4);
    test_path path = scratch_path("unet.safetensors");
    assert_true(vg_module_cast(loaded, VG_F64) && !same_parameters(saved, loaded));
    assert_true(vg_module_save(saved, path.text, NULL) && vg_module_load(loaded, path.text, NULL) &&
                same_parameters(saved, loaded));
    vg_backward(vg_sum(vg_forward(loaded, vg_randn(ctx, VG_F64, VG_SHAPE(1, 1, 4, 4, 4)))));
    assert_int_equal(vg_dtype_of(vg_grad(vg_parameter(loaded, "down.0.0.weight"))), VG_F64);
}

static void loading_between_forward_and_backward_is_an_error(void **state) {
    vg_context *ctx = *state;
    vg_module *layer = vg_linear_layer(ctx, 2, 2, NULL);
    test_path path = scratch_path("linear.safetensors");
    vg_tensor loss = vg_sum(vg_forward(layer, leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2)))));
    assert_true(vg_module_save(layer, path.text, NULL) && vg_module_load(layer, path.text, NULL));
    vg_backward(loss);
    expect_error(ctx, VG_ERROR_TAPE, "[2,2] was changed");
}

static void a_failed_load_changes_no_parameter(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_unet(ctx, 4);
    vg_seed(ctx, 0);
    vg_module *twin = small_unet(ctx, 4);
    test_path path = scratch_path("other.safetensors");
    vg_module_load(model, path.text, NULL);
    expect_error(ctx, VG_ERROR_IO, "other.safetensors", "No such file");

    vg_module_save(vg_unet(ctx, 1, 5, &(vg_unet_options){.width = 4, .levels = 2}), path.text, NULL);
    vg_module_load(model, path.text, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "\"head.weight\" is [3,4,1,1,1]", "[5,4,1,1,1]");
    vg_module_save(vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 4, .levels = 1}), path.text, NULL);
    vg_module_load(model, path.text, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "no tensor for parameter \"down.1.0.weight\"");
    vg_module_save(vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 4, .levels = 3}), path.text, NULL);
    vg_module_load(model, path.text, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "no parameter of the module");
    vg_module_save(small_unet(ctx, 4), path.text, NULL);
    assert_int_equal(truncate(path.text, 9000), 0);
    vg_module_load(model, path.text, NULL);
    expect_error(ctx, VG_ERROR_FORMAT, "truncated");
    assert_true(same_parameters(model, twin));
}

static void step_with_gradient(vg_optimizer *optimizer, vg_tensor parameter, double gradient) {
    vg_backward(vg_sum(vg_mul_scalar(parameter, gradient)));
    assert_true(vg_optimizer_step(optimizer));
    assert_false(vg_has_grad(parameter));
}

static void sgd_applies_momentum_and_decay(vg_context *ctx, vg_dtype dtype) {
    vg_tensor p[] = {leaf(vg_full(ctx, dtype, VG_SHAPE(1), 8)), leaf(vg_full(ctx, dtype, VG_SHAPE(1), 8))},
              before = vg_detach(p[0]);
    vg_optimizer *sgd =
        vg_sgd(ctx, (vg_tensors){p, 2}, 0.5, &(vg_sgd_options){.momentum = 0.5, .weight_decay = 0.25});
    step_with_gradient(sgd, p[0], 2); // velocity 4
    vg_optimizer_set_learning_rate(sgd, 1);
    step_with_gradient(sgd, p[0], 1); // velocity 2 + 1 + 1.5
    expect_values(p[0], 0, VALUES(1.5));
    expect_values(p[1], 0, VALUES(8));
    expect_values(before, 0, VALUES(8));
}

static void adamw_corrects_its_bias_and_decays_apart(vg_context *ctx, vg_dtype dtype) {
    vg_tensor p = leaf(vg_full(ctx, dtype, VG_SHAPE(1), 10));
    vg_optimizer *adamw =
        vg_adamw(ctx, (vg_tensors){&p, 1}, 0.1, 0.5, &(vg_adam_options){.beta1 = VG_ZERO, .beta2 = 0.5});
    step_with_gradient(adamw, p, 5);
    expect_values(p, 1e-6, VALUES(9.4));
    step_with_gradient(adamw, p, -1); // the corrected square is (25 / 4 + 1 / 2) / (3 / 4) = 9
    expect_values(p, 1e-6, VALUES(9.4 * 0.95 + 0.1 / 3));
}

static void a_parameter_and_its_gradient_may_differ_in_layout(vg_context *ctx, vg_dtype dtype) {
    vg_tensor counting = tensor_of(ctx, dtype, VG_SHAPE(1, 2, 1, 1, 3), VALUES(1, 2, 3, 4, 5, 6));
    vg_tensor p[] = {leaf(as_conv_output(counting)), leaf(vg_detach(counting))};
    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){p, 2}, 2, &(vg_sgd_options){.momentum = 0.5});
    vg_backward_from(p[0], counting, NULL);
    vg_backward_from(p[1], as_conv_output(counting), NULL);
    vg_optimizer_step(sgd);
    for (int i = 0; i < 2; i++) expect_values(p[i], 0, VALUES(-1, -2, -3, -4, -5, -6));
}

static void one_cycle_rises_and_falls(void **state) {
    vg_context *ctx = *state;
    vg_tensor p = leaf(vg_zeros(ctx, VG_F32, VG_SCALAR));
    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){&p, 1}, 1, NULL);
    vg_schedule_one_cycle(
        sgd, 6, &(vg_one_cycle_options){.warmup_fraction = 0.5, .start_divisor = 5, .final_divisor = 2});
    static const double rates[] = {0.2, 0.6, 1, 0.775, 0.325, 0.1, 0.1};
    for (int step = 0; step < COUNT_OF(rates); step++) {
        expect_near(vg_optimizer_learning_rate(sgd), rates[step], 1e-15);
        vg_optimizer_step(sgd);
    }
}

static void an_optimizer_does_nothing_after_an_error(void **state) {
    vg_context *ctx = *state;
    vg_tensor p = leaf(vg_full(ctx, VG_F32, VG_SCALAR, 3));
    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){&p, 1}, 1, NULL);
    vg_backward(p);
    vg_fail(ctx, VG_ERROR_IO, "a batch is missing");
    assert_false(vg_optimizer_step(sgd));
    vg_optimizer_clear_grads(sgd);
    expect_error(ctx, VG_ERROR_IO, "a batch is missing");
    assert_true(vg_optimizer_step(sgd));
    expect_values(p, 0, VALUES(3));
}

static void bad_optimizers_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor p = leaf(vg_zeros(ctx, VG_F32, VG_SCALAR));
    assert_null(vg_sgd(ctx, (vg_tensors){&p, 1}, -1, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "learning_rate", "-1");
    assert_null(vg_adamw(ctx, (vg_tensors){&p, 1}, 1, 0, &(vg_adam_options){.beta2 = 1}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "beta2", "below 1");
    assert_null(vg_sgd(ctx, (vg_tensors){(vg_tensor[]){p, p}, 2}, 1, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "0 and 1 are the same");
    assert_null(vg_sgd(ctx, (vg_tensors){(vg_tensor[]){vg_add(p, p)}, 1}, 1, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "not a leaf");
    assert_null(vg_sgd(ctx, (vg_tensors){(vg_tensor[]){vg_detach(p)}, 1}, 1, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "no parameter requires a gradient");
}

static void an_error_names_the_innermost_module(void **state) {
    vg_context *ctx = *state;
    vg_module *model = vg_unet(ctx, 2, 2, &(vg_unet_options){.width = 1, .levels = 1});
    vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(1, 3, 2, 2, 2)));
    expect_error(ctx, VG_ERROR_SHAPE, "but input is [1,3,2,2,2] (in module down.0.0)");
    assert_null(vg_module_add(model, "a|b", vg_relu_layer(ctx)));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"a|b\"", "one of |*!");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(parameters_have_pytorchs_names_and_order),
        CONTEXT_TEST(layers_start_as_pytorchs_do),
        CONTEXT_TEST(a_module_of_ones_own_owns_its_parts),
        CONTEXT_TEST(bad_layers_are_named),
        CONTEXT_TEST(children_are_listed_in_the_order_of_adding),
        CONTEXT_TEST(one_module_holds_twenty_thousand_parts),
        CONTEXT_TEST(an_error_names_the_innermost_module),
        CONTEXT_TEST(saved_weights_load_into_either_type),
        CONTEXT_TEST(loading_between_forward_and_backward_is_an_error),
        CONTEXT_TEST(a_failed_load_changes_no_parameter),
        EVERYWHERE(sgd_applies_momentum_and_decay),
        EVERYWHERE(adamw_corrects_its_bias_and_decays_apart),
        EVERYWHERE(a_parameter_and_its_gradient_may_differ_in_layout),
        CONTEXT_TEST(one_cycle_rises_and_falls),
        CONTEXT_TEST(an_optimizer_does_nothing_after_an_error),
        CONTEXT_TEST(bad_optimizers_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
