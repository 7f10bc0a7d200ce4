// Quantizing and adapting the weights of modules that are no built-in layers, and tied weights.
#include <string.h>

#include "ops/adapter.h"
#include "tests/support/support.h"

static const char *const weights[] = {"onnx::Conv_1", "up", "weight"};

static vg_tensor own_forward(vg_module *self, vg_tensor x) {
    vg_conv_options grouped = {.groups = 2, .padding = {1, 0, 0}};
    x = vg_conv3d(x, vg_parameter(self, weights[0]), vg_parameter(self, "shift"), &grouped);
    x = vg_conv_transpose3d(vg_tanh(x), vg_parameter(self, weights[1]), VG_NONE, &grouped);
    return vg_linear(x, vg_parameter(self, weights[2]), VG_NONE);
}

static vg_module *own_module(vg_context *ctx, bool declares) {
    const vg_shape shapes[] = {VG_SHAPE(6, 2, 3, 1, 1), VG_SHAPE(6, 2, 3, 1, 1), VG_SHAPE(5, 3)};
    vg_module *module = vg_module_create(ctx, own_forward, NULL, 0);
    vg_tensor shift = vg_module_add_parameter(module, "shift", vg_randn(ctx, VG_F32, VG_SHAPE(6)));
    const vg_weight_options options[] = {
        {VG_WEIGHT_CONV, 2, .bias = shift}, {VG_WEIGHT_CONV_TRANSPOSE, .groups = 2}, {0}};
    for (int i = 0; i < COUNT_OF(weights); i++) {
        vg_tensor initial = vg_rand(ctx, VG_F32, shapes[i], -0.5, 0.5);
        if (declares)
            vg_module_add_weight(module, weights[i], initial, &options[i]);
        else
            vg_module_add_parameter(module, weights[i], initial);
    }
    return module;
}

static vg_tensor example(vg_context *ctx, vg_dtype dtype) {
    vg_seed(ctx, 5);
    return vg_randn(ctx, dtype, VG_SHAPE(1, 4, 2, 1, 3));
}

static void fill_adapters(vg_module *module) {
    vg_tensors all = vg_select_parameters(module, "*lora_B*");
    for (int64_t i = 0; i < all.count; i++)
        vg_assign(all.items[i], vg_randn(vg_context_of(all.items[i]), VG_F32, vg_shape_of(all.items[i])));
}

static void merging_keeps_the_output_of_an_unchanged_forward_function(void **state) {
    vg_context *ctx = *state;
    for (int declares = 0; declares < 2; declares++) {
        vg_module *module = own_module(ctx, declares);
        assert_int_equal(vg_module_quantize(module, "onnx::Conv_1|weight", NULL)->count, 2);
        assert_true(vg_requires_grad(vg_parameter(module, "shift")) == !declares);
        assert_true(vg_lora_add(module, "*", &(vg_lora_options){.rank = 2, .alpha = 3}));
        assert_true(vg_module_cast(module, VG_F64) && vg_module_tensors(module).count == 4 + 9);
        assert_int_equal(vg_shape_of(vg_parameter(module, "lora_A_up")).dims[0], declares ? 4 : 2);
        assert_true(vg_requires_grad(vg_parameter(module, "lora_A")) &&
                    !vg_requires_grad(vg_parameter(module, "up")));
        vg_tensor x = example(ctx, VG_F64), base = vg_forward(module, x);
        fill_adapters(module);
        vg_gradcheck_options quick = {.mode = VG_GRADCHECK_DIRECTIONS, .directions = 1};
        vg_gradcheck_result result = vg_gradcheck_module(module, NULL, NULL, (vg_tensors){&x, 1}, &quick);
        assert_true(result.passed && !strstr(result.message, "not used"));

        vg_tensor adapted = vg_forward(module, x),
                  effective = vg_effective_weight(vg_parameter(module, weights[0]));
        assert_int_equal(vg_dtype_of(vg_parameter(module, weights[0])), VG_Q4_K);
        assert_true(relative_error(adapted, base) > 0.2 && !vg_requires_grad(effective) &&
                    vg_lora_merge(module));
        assert_true(relative_error(vg_forward(module, x), adapted) < 1e-12);
        assert_true(relative_error(vg_parameter(module, weights[0]), effective) == 0);
        assert_int_equal(vg_module_tensors(module).count, 4);
    }
}

static void such_a_model_is_saved_loaded_and_shared(void **state) {
    vg_context *ctx = *state, *other = vg_context_create(NULL);
    test_path base = scratch_path("own.gguf"), adapter = scratch_path("own.safetensors");
    vg_set_q4k_exact(ctx, true);
    vg_set_q4k_exact(other, true);
    for (int declares = 0; declares < 2; declares++) {
        vg_module *module = own_module(ctx, declares), *loaded = own_module(ctx, declares);
        vg_module_quantize(module, "*", NULL);
        vg_module_save(module, base.text, NULL);
        vg_lora_add(module, "up|weight", &(vg_lora_options){.rank = 1});
        fill_adapters(module);
        assert_true(vg_lora_save(module, adapter.text, NULL));
        assert_true(vg_module_load(loaded, base.text, NULL) && vg_lora_load(loaded, adapter.text, NULL));
        assert_int_equal(vg_dtype_of(vg_parameter(loaded, "up")), declares ? VG_Q4_K : VG_F32);
        vg_tensor expected = vg_forward(module, example(ctx, VG_F32));
        assert_true(relative_error(vg_forward(loaded, example(ctx, VG_F32)), expected) < 1e-5);

        vg_module *borrower = own_module(other, declares);
        vg_lora_add(borrower, "up|weight", &(vg_lora_options){.rank = 1});
        assert_true(vg_module_share(borrower, module) && vg_replicate(borrower, NULL));
        vg_module_set_checkpoint(borrower, true);
        vg_tensor output = vg_forward(borrower, example(other, VG_F32));
        assert_true(relative_error(output, expected) == 0 && vg_backward(vg_sum(output)));
    }
    vg_context_destroy(other);
}

static vg_tensor misuse(vg_module *self, vg_tensor x) {
    vg_tensor table = vg_parameter(self, "table");
    switch (*(int *)vg_module_state(self)) {
    case 0: return vg_matmul(x, table);
    case 1: return vg_linear(x, vg_detach(table), VG_NONE);
    case 2: return vg_linear(x, vg_cat(vg_context_of(x), &table, 1, 0), VG_NONE);
    default: return vg_linear(table, table, VG_NONE);
    }
}

static void no_other_op_takes_a_quantized_or_adapted_parameter(void **state) {
    vg_context *ctx = *state;
    vg_module *module = vg_module_create(ctx, misuse, &(int){0}, sizeof(int));
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2)), table = vg_module_add_parameter(module, "table", x);
    vg_module_add(module, "layer", vg_linear_layer(ctx, 2, 2, NULL));
    vg_module_add(module, "norm", vg_layer_norm_layer(ctx, VG_SHAPE(2, 2), NULL));
    assert_true(vg_module_quantize(module, "*", NULL)->count == 1 && vg_dtype_of(table) == VG_F32);
    assert_null(vg_module_quantize(module, "norm", NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"norm\" selects no");

    assert_true(vg_lora_add(module, "table", NULL));
    for (int way = 3; way >= 0; way--) {
        *(int *)vg_module_state(module) = way;
        vg_forward(module, x);
        expect_error(ctx, VG_ERROR_ARGUMENT, "\"table\", whose adapter would be ignored");
    }
    vg_neg(table);
    expect_error(ctx, VG_ERROR_ARGUMENT, "neg", "\"table\", whose adapter");
    assert_true(relative_error(vg_detach(table), x) == 0);
    assert_false(vg_lora_add(module, "lora_A_table", NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "selects no");

    assert_true(vg_lora_remove(module) && vg_is_valid(vg_forward(module, x)));
    vg_module_quantize(module, "table", NULL);
    vg_forward(module, x);
    expect_error(ctx, VG_ERROR_ARGUMENT, "matmul", "was quantized", "vg_module_quantize");
}

static void a_declared_weight_must_suit_its_op(void **state) {
    vg_context *ctx = *state;
    vg_module *module = vg_module_create(ctx, NULL, NULL, 0);
    vg_tensor kernel = vg_zeros(ctx, VG_F32, VG_SHAPE(3, 1, 1, 1, 1));
    vg_module_add_weight(module, "w", kernel, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "\"w\" is [3,1,1,1,1]", "rank 2");
    vg_module_add_weight(module, "w", kernel, &(vg_weight_options){VG_WEIGHT_CONV, .groups = 2});
    expect_error(ctx, VG_ERROR_SHAPE, "groups=2");
    vg_module_add_weight(module, "w", kernel, &(vg_weight_options){VG_WEIGHT_CONV, .bias = kernel});
    expect_error(ctx, VG_ERROR_ARGUMENT, "is no parameter");
    vg_module_add_weight(module, "w", kernel, &(vg_weight_options){.use = VG_WEIGHT_CONV});
    vg_module_add_parameter(module, "lora_B_w", kernel);
    assert_false(vg_lora_add(module, "w", NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"lora_B_w\" is taken");
    assert_true(vg_module_tensors(module).count == 2 && vg_requires_grad(vg_parameter(module, "w")));
}

// ---- Tied weights ----

static vg_module *two_layers(vg_context *ctx, bool tied) {
    vg_module *layers[] = {vg_linear_layer(ctx, 2, 2, NULL), vg_linear_layer(ctx, 2, 2, NULL)};
    vg_module *model = vg_sequential(ctx, layers, 2);
    if (tied) vg_module_tie(model, "1.weight", "0.weight");
    return model;
}

static void a_tied_weight_is_listed_counted_and_stepped_once(void **state) {
    vg_context *ctx = *state;
    vg_module *model = two_layers(ctx, true);
    vg_tensor weight = vg_parameter(model, "1.weight");
    assert_true(vg_parameters(model).count == 3 && vg_parameters(model).items[0].slot == weight.slot);
    assert_string_equal(vg_parameter_name(model, 2), "1.bias");
    assert_true(vg_parameters(vg_module_child(model, "1")).count == 2 &&
                vg_select_parameters(model, "*.weight").count == 1);
    char text[1024];
    FILE *stream = fmemopen(text, sizeof text, "w");
    vg_module_summary(model, VG_NONE, stream);
    fclose(stream);
    assert_non_null(strstr(text, " 8           8           32\n"));

    vg_write(weight, VG_F64, VALUES(2, 0, 0, 3));
    vg_write(vg_parameter(model, "0.bias"), VG_F64, VALUES(0, 0));
    vg_backward(vg_sum(vg_forward(model, tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 0)))));
    vg_optimizer_step(vg_sgd(ctx, vg_parameters(model), 1, NULL));
    expect_values(weight, 0, VALUES(2 - 4, 0, 0 - 5, 3));
}

static void a_tied_weight_is_quantized_and_adapted_once(void **state) {
    vg_context *ctx = *state;
    vg_module *model = two_layers(ctx, true);
    vg_set_q4k_exact(ctx, true);
    assert_int_equal(vg_module_quantize(model, "1", NULL)->count, 1);
    assert_false(vg_requires_grad(vg_parameter(model, "0.bias")) ||
                 vg_requires_grad(vg_parameter(model, "1.bias")));
    assert_true(vg_lora_add(model, "*", NULL) && vg_module_tensors(model).count == 3 + 3);
    fill_adapters(model);
    vg_module_tie(model, "again", "0.weight");
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"0.weight\" has an adapter");
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(3, 2)), adapted = vg_forward(model, x);
    assert_true(vg_lora_merge(vg_module_child(model, "1")) && vg_module_tensors(model).count == 3);
    assert_true(relative_error(vg_forward(model, x), adapted) < 1e-5);
}

static void an_adapter_is_loaded_beside_any_name_of_a_tied_weight(void **state) {
    vg_context *ctx = *state;
    test_path base = scratch_path("base.safetensors"), tuned = scratch_path("tuned.safetensors");
    vg_module *model = two_layers(ctx, true), *loaded = two_layers(ctx, true);
    assert_true(vg_module_save(model, base.text, NULL) && vg_module_load(loaded, base.text, NULL));
    assert_true(vg_lora_add(vg_module_child(model, "1"), "weight", NULL));
    fill_adapters(model);
    assert_true(vg_lora_save(model, tuned.text, NULL));
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(3, 2));
    for (int time = 0; time < 2; time++) { // the second finds the adapter there
        assert_true(vg_lora_load(loaded, tuned.text, NULL));
        assert_true(relative_error(vg_forward(loaded, x), vg_forward(model, x)) == 0);
    }
    assert_false(vg_lora_load(loaded, base.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"1.weight\" has an adapter");
}

static void a_file_has_a_tied_weight_under_any_of_its_names(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("tied.safetensors");
    vg_module *model = two_layers(ctx, true), *loaded = two_layers(ctx, true), *untied = two_layers(ctx, false);
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2)), weight = vg_parameter(loaded, "0.weight");
    assert_true(vg_module_save(model, path.text, NULL) && vg_module_load(loaded, path.text, NULL));
    assert_true(relative_error(vg_forward(loaded, x), vg_forward(model, x)) == 0);
    assert_int_equal(vg_safetensors_count(vg_safetensors_open(ctx, path.text)), 3);

    vg_module_save(untied, path.text, NULL);
    assert_false(vg_module_load(loaded, path.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"0.weight\" and \"1.weight\" differ");
    assert_true(vg_module_load(loaded, path.text, &(vg_load_options){.skip = "0.weight"}));
    assert_true(relative_error(weight, vg_parameter(untied, "1.weight")) == 0);
    vg_assign(vg_parameter(untied, "1.weight"), vg_parameter(untied, "0.weight"));
    assert_true(vg_module_save(untied, path.text, NULL) && vg_module_load(loaded, path.text, NULL));
    assert_true(relative_error(vg_forward(loaded, x), vg_forward(untied, x)) == 0);

    vg_context *other = vg_context_create(NULL);
    assert_true(vg_module_share(two_layers(other, true), model));
    assert_false(vg_module_share(two_layers(other, true), untied));
    expect_error(other, VG_ERROR_ARGUMENT, "\"1.weight\" is tied to \"0.weight\"");
    vg_context_destroy(other);
}

static void any_layers_tensor_can_be_tied_to_one_like_it(void **state) {
    vg_context *ctx = *state;
    vg_module *layers[] = {vg_batch_norm_layer(ctx, 2, NULL), vg_prelu_layer(ctx, 2),
                           vg_linear_layer(ctx, 2, 2, NULL)};
    vg_module *model = vg_sequential(ctx, layers, 3);
    vg_tensor replaced = vg_parameter(model, "0.weight");
    vg_module_tie(model, "0.weight", "2.bias");
    vg_module_tie(model, "1.weight", "0.weight");
    vg_tensor shared = vg_module_tie(model, "gain", "1.weight");
    assert_true(!vg_is_valid(replaced) && vg_parameters(model).count == 3);
    assert_string_equal(vg_parameter_name(model, 0), "gain");
    assert_true(vg_backward(vg_sum(vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(4, 2))))) &&
                vg_has_grad(shared));
    vg_module_tie(model, "2.weight", "gain");
    expect_error(ctx, VG_ERROR_SHAPE, "[2,2]", "\"gain\" is a parameter [2]");
    vg_module_tie(model, "0.running_mean", "gain");
    expect_error(ctx, VG_ERROR_ARGUMENT, "is a buffer");
    vg_module_tie(model, "3.weight", "gain");
    expect_error(ctx, VG_ERROR_ARGUMENT, "no child \"3\"");
    vg_module_tie(model, "copy", "2");
    expect_error(ctx, VG_ERROR_ARGUMENT, "no parameter or buffer \"2\"");
    vg_module_destroy(model);
    assert_false(vg_is_valid(shared));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(merging_keeps_the_output_of_an_unchanged_forward_function),
        CONTEXT_TEST(such_a_model_is_saved_loaded_and_shared),
        CONTEXT_TEST(no_other_op_takes_a_quantized_or_adapted_parameter),
        CONTEXT_TEST(a_declared_weight_must_suit_its_op),
        CONTEXT_TEST(a_tied_weight_is_listed_counted_and_stepped_once),
        CONTEXT_TEST(a_tied_weight_is_quantized_and_adapted_once),
        CONTEXT_TEST(an_adapter_is_loaded_beside_any_name_of_a_tied_weight),
        CONTEXT_TEST(a_file_has_a_tied_weight_under_any_of_its_names),
        CONTEXT_TEST(any_layers_tensor_can_be_tied_to_one_like_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
