// Freezing, quantizing and adapting the layers of a model.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "nn/finetune/patterns.h"
#include "tests/support/support.h"

static const char *const body = "down|up|merge";

static vg_module *small_unet(vg_context *ctx) {
    vg_seed(ctx, 1);
    return vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 2, .levels = 2});
}

static vg_tensor output_of(vg_module *model) {
    vg_tensor weight = vg_parameter(model, "head.bias");
    vg_seed(vg_context_of(weight), 2);
    return vg_forward(model, vg_randn(vg_context_of(weight), vg_dtype_of(weight), VG_SHAPE(1, 1, 2, 4, 2)));
}

// Returns the last loss over the first.
static double train(vg_context *ctx, vg_module *model, int steps) {
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 0.05, 0.1, NULL);
    double first = 0, last = 0;
    for (int step = 0; step < steps; step++) {
        vg_tensor logits = output_of(model);
        vg_tensor loss = vg_cross_entropy(logits, vg_randint(ctx, VG_U8, VG_SHAPE(1, 2, 4, 2), 0, 2), NULL);
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        last = vg_item(loss);
        first = step ? first : last;
    }
    vg_optimizer_destroy(optimizer);
    expect_ok(ctx);
    return last / first;
}

static int64_t file_bytes(const char *path) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static void patterns_select_whole_names(void **state) {
    (void)state;
    const char *selecting[] = {"*",        "down",     "down.10", "down.10.3.weight",
                               "*.weight", "up | *.3", "d*1*t",   "**"};
    const char *others[] = {"",  "dow", "down.1", "down.", "10", "weight", "*.bias", "|", "down.10.3.weight.",
                            NULL};
    for (int i = 0; i < COUNT_OF(selecting); i++)
        assert_true(vg_pattern_selects(selecting[i], "down.10.3.weight"));
    for (int i = 0; i < COUNT_OF(others); i++) assert_false(vg_pattern_selects(others[i], "down.10.3.weight"));
}

static void a_quantized_unet_takes_a_sixth_of_the_space(void **state) {
    vg_context *ctx = *state;
    vg_module *model = vg_unet(ctx, 1, 3, NULL);
    test_path plain = scratch_path("plain.safetensors"), packed = scratch_path("packed.GGUF");
    vg_module_save(model, plain.text, NULL);
    int64_t before = vg_memory_statistics(ctx).used_bytes;
    const vg_quantize_report *report = vg_module_quantize(model, body, NULL);
    assert_true(report->count == 12 && report->bytes_before == 1355456 && report->bytes == 214272);
    assert_true(before - vg_memory_statistics(ctx).used_bytes >= report->bytes_before - report->bytes);
    const vg_quantized_layer *second = &report->layers[1];
    assert_string_equal(second->name, "down.0.3.weight");
    // Uniform weights within 1 / sqrt(432) get steps of about 1/8 of that.
    expect_near(second->relative_error, 0.056, 0.006);
    expect_near(second->rms_error / second->relative_error, 1 / sqrt(3 * 432), 1e-3);
    assert_true(second->largest_error > second->rms_error && second->largest_error < 4 * second->rms_error);
    vg_module_save(model, packed.text, NULL);
    assert_true(6 * file_bytes(packed.text) <= file_bytes(plain.text));

    char table[4096];
    FILE *stream = fmemopen(table, sizeof table, "w");
    vg_quantize_report_print(report, stream);
    fclose(stream);
    assert_true(strstr(table, "[16,16,3,3,3]") && strstr(table, "214272"));
    assert_int_equal(vg_module_quantize(model, "*", NULL)->count, 1);
}

static void frozen_layers_get_no_state_and_record_nothing(void **state) {
    vg_context *ctx = *state;
    vg_module *layers[] = {vg_linear_layer(ctx, 300, 300, NULL), vg_linear_layer(ctx, 300, 2, NULL),
                           vg_linear_layer(ctx, 2, 2, NULL)};
    vg_module *model = vg_sequential(ctx, layers, 3);
    vg_optimizer *early = vg_adamw(ctx, vg_parameters(model), 0.1, 0, NULL);
    vg_module_quantize(model, "0|2", NULL);
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(300)), y = vg_forward(model, x);
    assert_false(vg_requires_grad(vg_forward(layers[0], x)));
    assert_non_null(strstr(tape_text(y), "%3 = linear(input %2, weight [2,2], bias [2])"));
    vg_backward(vg_sum(y));
    assert_true(vg_has_grad(vg_parameter(model, "1.weight")) && !vg_has_grad(vg_parameter(model, "2.bias")));
    vg_optimizer_step(early);
    vg_adamw(ctx, vg_parameters(model), 0.1, 0, NULL);
    assert_true(vg_memory_statistics(ctx).used_bytes < 300 * 300 * 4);

    vg_module_set_trainable(model, "2", true);
    assert_true(vg_requires_grad(vg_parameter(model, "2.bias")) &&
                !vg_requires_grad(vg_parameter(model, "2.weight")));
    assert_false(vg_module_set_trainable(model, "0.weight", true));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"0.weight\" selects no parameter that can train");
}

static void a_refused_weight_is_named_and_nothing_changes(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_unet(ctx);
    vg_tensor last = vg_parameter(model, "head.weight");
    vg_write(last, VG_F64, VALUES(1, NAN, 1, 1));
    assert_null(vg_module_quantize(model, "*", NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"head.weight\"", "element 1");
    assert_true(vg_requires_grad(vg_parameter(model, "down.0.0.weight")) &&
                vg_requires_grad(vg_parameter(model, "up.0.bias")));
    assert_null(vg_module_quantize(model, "down.0.1", NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"down.0.1\" selects no linear or convolution layer");
    assert_false(vg_lora_add(model, NULL, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "pattern is NULL");
    assert_false(vg_lora_add(model, "*", &(vg_lora_options){.rank = -1}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "rank", "-1");
    assert_false(vg_lora_merge(model));
    expect_error(ctx, VG_ERROR_ARGUMENT, "no adapter");
    vg_lora_add(model, "head", NULL);
    int64_t count = vg_parameters(model).count;
    assert_false(vg_lora_add(model, "*", NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"head.weight\" has an adapter already");
    assert_int_equal(vg_parameters(model).count, count);
}

static void an_adapter_adds_its_scaled_product(void **state) {
    vg_context *ctx = *state;
    vg_module *layer = vg_linear_layer(ctx, 2, 1, &(vg_linear_layer_options){.no_bias = true});
    vg_lora_add(layer, "*", &(vg_lora_options){.rank = 2, .alpha = 6});
    vg_write(vg_parameter(layer, "weight"), VG_F64, VALUES(1, 2));
    vg_write(vg_parameter(layer, "lora_A"), VG_F64, VALUES(1, 0, 4, 5));
    vg_write(vg_parameter(layer, "lora_B"), VG_F64, VALUES(10, 100));
    expect_values(vg_forward(layer, tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, -1))), 0, VALUES(-271));
    vg_lora_merge(layer);
    expect_values(vg_parameter(layer, "weight"), 0, VALUES(1231, 1502));
    assert_int_equal(vg_module_tensors(layer).count, 1);
}

static void merging_keeps_the_output_of_every_kind_of_layer(vg_context *ctx, vg_dtype dtype) {
    vg_conv_layer_options grouped = {{3, 2, 1},
                                     .conv = {.stride = {2, 1, 1}, .padding = {1, 1, 0}, .groups = 2}};
    vg_module *layers[] = {vg_conv3d_layer(ctx, 4, 6, &grouped), vg_conv_transpose3d_layer(ctx, 6, 2, &grouped),
                           vg_linear_layer(ctx, 3, 5, NULL)};
    vg_module *model = vg_sequential(ctx, layers, 3);
    vg_set_q4k_exact(ctx, true);
    vg_module_quantize(model, "0|2", NULL);
    vg_module_cast(model, dtype);
    vg_tensor x = vg_randn(ctx, dtype, VG_SHAPE(2, 4, 3, 2, 3)), base = vg_forward(model, x);
    vg_lora_add(model, "*", &(vg_lora_options){.rank = 2, .alpha = 3});
    assert_true(relative_error(vg_forward(model, x), base) == 0);
    for (int i = 0; i < COUNT_OF(layers); i++) {
        vg_tensor b = vg_parameter(layers[i], "lora_B");
        vg_assign(b, vg_randn(ctx, dtype, vg_shape_of(b)));
    }
    vg_tensor adapted = vg_forward(model, x);
    assert_true(relative_error(adapted, base) > 0.5 && vg_lora_merge(model));
    assert_true(relative_error(vg_forward(model, x), adapted) < (dtype == VG_F32 ? 1e-5 : 1e-13));
    assert_true(vg_module_tensors(model).count == 6 && vg_dtype_of(vg_parameter(model, "0.weight")) == dtype);
}

static void finetuning_learns_and_is_saved_apart_from_its_base(void **state) {
    vg_context *ctx = *state;
    test_path base = scratch_path("base.gguf"), adapter = scratch_path("adapter.safetensors");
    vg_module *model = small_unet(ctx),
              *fresh = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 2, .levels = 2});
    vg_module_quantize(model, body, NULL);
    vg_module_save(model, base.text, NULL);
    vg_lora_add(model, body, &(vg_lora_options){.rank = 2, .alpha = 5});
    assert_true(train(ctx, model, 12) < 0.7);
    vg_lora_save(model, adapter.text, NULL);
    vg_safetensors *file = vg_safetensors_open(ctx, adapter.text);
    assert_true(vg_safetensors_has(file, "head.bias") && !vg_safetensors_has(file, "up.0.bias"));

    assert_true(vg_module_load(fresh, base.text, NULL));
    for (int64_t i = 0; i < vg_parameters(fresh).count; i++) {
        vg_tensor loaded = vg_parameters(fresh).items[i],
                  trained = vg_parameter(model, vg_parameter_name(fresh, i));
        assert_true(vg_dtype_of(loaded) == vg_dtype_of(trained) &&
                    vg_requires_grad(loaded) == vg_requires_grad(trained));
        assert_true((relative_error(loaded, trained) == 0) == !vg_requires_grad(trained));
    }
    for (int again = 0; again < 2; again++) {
        assert_true(vg_lora_load(fresh, adapter.text, NULL));
        assert_true(relative_error(output_of(fresh), output_of(model)) == 0);
    }
}

static void an_adapter_for_another_model_changes_nothing(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("other.safetensors");
    vg_module *model = small_unet(ctx),
              *other = vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 2, .levels = 2});
    vg_lora_add(other, body, NULL);
    vg_lora_save(other, path.text, NULL);
    vg_tensor before = output_of(model);
    int64_t count = vg_module_tensors(model).count;
    vg_tensors parameters = vg_parameters(model);
    assert_false(vg_lora_load(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "head.weight");
    assert_non_null(vg_sgd(ctx, parameters, 1, NULL));
    assert_true(vg_module_tensors(model).count == count &&
                vg_requires_grad(vg_parameter(model, "up.0.weight")));
    assert_true(relative_error(output_of(model), before) == 0);
    assert_false(vg_module_load(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "vg_lora_load");
    vg_safetensors_save(ctx, path.text, (const char *[]){"head.lora_B"}, (vg_tensors){&before, 1}, NULL);
    assert_false(vg_lora_load(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "head.weight", "lora_A");
}

static vg_module *loaded_unet(vg_context *ctx, const char *base, const char *adapter) {
    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 2, .levels = 2});
    assert_true(vg_module_load(model, base, NULL) && vg_lora_load(model, adapter, NULL));
    return model;
}

static void whatever_has_changed_is_saved_even_if_frozen(void **state) {
    vg_context *ctx = *state;
    test_path base = scratch_path("base.gguf"), adapter = scratch_path("adapter.safetensors");
    vg_module *model = small_unet(ctx);
    vg_module_quantize(model, "down|up", NULL);
    vg_module_save(model, base.text, NULL);
    vg_lora_add(model, body, &(vg_lora_options){.rank = 1});
    vg_module_set_trainable(model, "up.0.bias", true);
    train(ctx, model, 3);
    vg_tensor expected = output_of(model);
    vg_module_set_trainable(model, "*", false);
    vg_module_save(model, scratch_path("snapshot.gguf").text, NULL);
    for (int stage = 0; stage < 3; stage++) { // as trained, as loaded, and merged
        if (stage == 2) vg_lora_merge(model);
        vg_lora_save(model, adapter.text, NULL);
        assert_true(vg_safetensors_has(vg_safetensors_open(ctx, adapter.text), "merge.0.0.weight") ==
                    (stage == 2));
        model = loaded_unet(ctx, base.text, adapter.text);
        assert_true(relative_error(output_of(model), expected) < 1e-5);
    }
}

static void adapters_do_not_mix(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("head.safetensors");
    vg_module *model = small_unet(ctx), *other = small_unet(ctx);
    vg_lora_add(other, "head", NULL);
    vg_lora_save(other, path.text, NULL);
    vg_lora_add(model, body, NULL);
    assert_false(vg_lora_load(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "down.0.0.weight", "vg_lora_remove");
    assert_true(vg_lora_remove(model) && vg_lora_load(model, path.text, NULL));
    assert_int_equal(vg_parameters(model).count, vg_parameters(other).count);
    vg_safetensors_save(ctx, path.text, NULL, (vg_tensors){0}, NULL);
    assert_false(vg_lora_load(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "no tensor");
}

static void a_base_loads_without_its_head(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("two_classes.gguf");
    vg_module *base = small_unet(ctx), *model = vg_unet(ctx, 1, 5, &(vg_unet_options){.width = 2, .levels = 2});
    vg_module_save(base, path.text, &(vg_save_options){.metadata = (const char *[]){"task", "liver", NULL}});
    assert_string_equal(vg_gguf_metadata(vg_gguf_open(ctx, path.text), "task"), "liver");
    assert_false(vg_module_load(model, path.text, &(vg_load_options){.skip = "head|haed"}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"haed\" selects no");
    assert_true(vg_module_load(model, path.text, &(vg_load_options){.skip = "head"}));
    assert_true(relative_error(vg_parameter(model, "up.0.weight"), vg_parameter(base, "up.0.weight")) == 0);
}

static void a_module_of_ones_own_keeps_its_tensors_apart(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("own.gguf");
    vg_module *own = vg_module_create(ctx, NULL, NULL, 0), *model = small_unet(ctx);
    float values[] = {1, 2};
    vg_module_add_parameter(own, "packed", vg_q4k_quantize(vg_randn(ctx, VG_F32, VG_SHAPE(2, 9))));
    vg_tensor wrapped =
        vg_module_add_parameter(own, "wrapped", vg_wrap(ctx, VG_F32, VG_SHAPE(2), values, NULL));
    vg_tensor mask = vg_module_add_buffer(own, "mask", vg_full(ctx, VG_U8, VG_SCALAR, 200));
    vg_module_add_buffer(own, "average", vg_parameter(model, "head.weight"));
    values[0] = 100;
    vg_tensor loss = vg_sum(output_of(model));
    assert_true(vg_module_save(own, path.text, NULL) && vg_module_load(own, path.text, NULL) &&
                vg_backward(loss));
    expect_values(wrapped, 0, VALUES(1, 2));
    assert_true(vg_dtype_of(mask) == VG_U8 && vg_item(mask) == 200);

    vg_tensors first = vg_select_parameters(own, "packed"), second = vg_select_parameters(own, "wrapped");
    assert_true(vg_dtype_of(first.items[0]) == VG_Q4_K && vg_dtype_of(second.items[0]) == VG_F32);
    assert_ptr_equal(vg_select_parameters(own, "packed").items, first.items);

    vg_module *bare = vg_linear_layer(ctx, 2, 2, &(vg_linear_layer_options){.no_bias = true});
    assert_true(vg_module_cast(bare, VG_F64) && vg_module_quantize(bare, "*", NULL) &&
                vg_lora_add(bare, "*", NULL));
    assert_int_equal(vg_dtype_of(vg_parameter(bare, "lora_A")), VG_F64);
}

static void weights_move_between_q4k_and_safetensors(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("weights.safetensors");
    vg_module *model = small_unet(ctx);
    vg_module_save(model, path.text, NULL);
    vg_module_quantize(model, body, NULL);
    vg_tensor quantized = output_of(model), weight = vg_parameter(model, "up.0.weight");
    assert_false(vg_module_save(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "down.0.0.weight", ".gguf");
    assert_true(vg_module_load(model, path.text, NULL) && vg_dtype_of(weight) == VG_Q4_K);
    assert_true(vg_module_dequantize(model) && vg_dtype_of(weight) == VG_F32 && !vg_requires_grad(weight));
    assert_true(relative_error(output_of(model), quantized) == 0 && vg_module_save(model, path.text, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_select_whole_names),
        CONTEXT_TEST(a_quantized_unet_takes_a_sixth_of_the_space),
        CONTEXT_TEST(frozen_layers_get_no_state_and_record_nothing),
        CONTEXT_TEST(a_refused_weight_is_named_and_nothing_changes),
        CONTEXT_TEST(an_adapter_adds_its_scaled_product),
        EVERYWHERE(merging_keeps_the_output_of_every_kind_of_layer),
        CONTEXT_TEST(finetuning_learns_and_is_saved_apart_from_its_base),
        CONTEXT_TEST(an_adapter_for_another_model_changes_nothing),
        CONTEXT_TEST(whatever_has_changed_is_saved_even_if_frozen),
        CONTEXT_TEST(adapters_do_not_mix),
        CONTEXT_TEST(a_base_loads_without_its_head),
        CONTEXT_TEST(a_module_of_ones_own_keeps_its_tensors_apart),
        CONTEXT_TEST(weights_move_between_q4k_and_safetensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
