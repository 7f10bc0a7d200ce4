// An imported network as a module: running, training, finetuning and storing it.
#include <sys/stat.h>
#include <unistd.h>

#include "tests/program/importing.h"
#include "tests/support/programs.h"

static vg_tensor volume(vg_context *ctx, int64_t batch, int64_t side) {
    return vg_randn(ctx, VG_F32, VG_SHAPE(batch, 1, side, 4, 4));
}

// SAMPLE_NETWORK, written by hand on the model's parameters.
static vg_tensor by_hand(vg_module *m, vg_tensor x) {
    const vg_conv_options same = {.padding = {1, 1, 1}}, halving = {.stride = {2, 2, 2}};
    x = vg_conv3d(x, vg_parameter(m, "stem.weight"), vg_parameter(m, "stem.bias"), &same);
    vg_tensor skip = vg_silu(vg_group_norm(x, 2, vg_reshape(vg_parameter(m, "onnx::Mul_7"), VG_SHAPE(4)),
                                           vg_reshape(vg_parameter(m, "onnx::Add_8"), VG_SHAPE(4)), NULL));
    x = vg_conv3d(skip, vg_parameter(m, "down.weight"), VG_NONE, &halving);
    x = vg_prelu(x, vg_reshape(vg_parameter(m, "act.weight"), VG_SHAPE(6)));
    x = vg_conv_transpose3d(x, vg_parameter(m, "up.weight"), VG_NONE, &halving);
    x = vg_cat(vg_context_of(x), (vg_tensor[]){x, skip}, 2, 1);
    return vg_conv3d(x, vg_parameter(m, "head.weight"), vg_parameter(m, "head.bias"), NULL);
}

static void a_network_computes_what_its_ops_do_for_any_batch(void **state) {
    vg_context *ctx = *state;
    vg_module *model = import(ctx, SAMPLE_NETWORK);
    assert_int_equal(vg_parameters(model).count, 9);
    for (int64_t batch = 1; batch <= 3; batch += 2) {
        vg_tensor x = volume(ctx, batch, 4);
        expect_same(vg_forward(model, x), by_hand(model, x), 0);
    }
}

static void declared_sizes_hold_unless_any_size_is_asked_for(void **state) {
    vg_context *ctx = *state;
    vg_module *model = import(ctx, SAMPLE_NETWORK);
    vg_tensor x = volume(ctx, 1, 6);
    vg_forward(model, x);
    expect_error(ctx, VG_ERROR_SHAPE, "\"x\" as [1,1,4,4,4], but it is [1,1,6,4,4]", "any_size");
    vg_forward(model, vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 4, 4, 4)));
    expect_error(ctx, VG_ERROR_ARGUMENT, "must be f32, but is u8");

    model = import_with(ctx, SAMPLE_NETWORK, &(vg_onnx_load_options){.any_size = true});
    vg_module_save(model, scratch_path("open.gguf").text, NULL);
    expect_same(vg_forward(vg_imported_module_load(ctx, scratch_path("open.gguf").text), x), by_hand(model, x),
                0);
    vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(1, 2, 4, 4, 4)));
    expect_error(ctx, VG_ERROR_SHAPE, "[1,2,4,4,4]");
}

static void a_batch_of_one_that_is_written_into_the_graph_does_not_mix_samples(void **state) {
    static const char *const graphs[] = {
        "a = Reshape x #1,-1; y = Softmax a; out y f32 1,9",
        "w grid f32 1,1,3; y = Concat x grid axis:1; out y f32 ?,4,3",
        "w fc f32 9,1; a = Flatten x; b = MatMul a fc; y = Mul x b; out y f32 1,3,3",
        "y = ReduceSum x #1,2 keepdims:0; out y f32 1",
    };
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(3, 3, 3))), alone[3];
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        char text[256];
        snprintf(text, sizeof text, "in x f32 1,3,3; %s", graphs[i]);
        vg_module *model = import(ctx, text);
        for (int n = 0; n < 3; n++) alone[n] = vg_forward(model, vg_slice(x, 0, n, n + 1, 1));
        expect_same(vg_forward(model, x), vg_cat(ctx, alone, 3, 0), 1e-6);
        assert_true(vg_gradcheck_module(model, NULL, NULL, (vg_tensors){&x, 1}, NULL).passed);
    }
    vg_forward(import(ctx, "in x f32 1,3,3; y = Reshape x #9; out y f32 ?"), x);
    expect_error(ctx, VG_ERROR_SHAPE, "no batch axis");
    vg_forward(import(ctx, "in x f32 1,3,3; w s f32 3 1; a = BatchNormalization x s s s s training_mode:1;"
                           "y = Reshape a #1,9; out y f32 1,9"),
               x);
    expect_error(ctx, VG_ERROR_SHAPE, "as [1,3,3]");
}

static void parameters_that_an_exporter_has_disguised_are_found(void **state) {
    vg_context *ctx = *state;
    vg_module *model =
        import(ctx, "in x f32 1,2,1,1,3; w val_1 f32 3,3; w val_2 f32 2,1,1,1; w /n/Constant f32 3 1;"
                    "w c.parametrizations.weight.original1 f32 3; a = MatMul x val_1; b = MatMul a val_1;"
                    "c = Mul b val_2; d = LayerNormalization c /n/Constant;"
                    "y = Mul d c.parametrizations.weight.original1; out y");
    assert_int_equal(vg_parameters(model).count, 3);
    assert_true(vg_requires_grad(vg_parameter(model, "c.parametrizations.weight.original1")));
    assert_false(vg_requires_grad(vg_parameter(model, "val_2")));
    assert_int_equal(vg_module_quantize(model, "*", NULL)->count, 1);
}

static void what_follows_from_shapes_is_computed_once_for_each_shape(void **state) {
    vg_context *ctx = *state;
    vg_module *model = import(
        ctx, "in x f32 ?; s = Size x; r = Range %0 s %1; f = Cast r to:1; e = Mul f f; y = Add x e; out y");
    for (int run = 0; run < 4; run++) {
        vg_set_profile(ctx, true);
        vg_tensor y = vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(run < 2 ? 3 : 4)));
        expect_values(y, 0, (const double[]){0, 1, 4, 9}, run < 2 ? 3 : 4);
        assert_int_equal(strstr(profile_text(ctx), "mul") != NULL, run % 2 == 0);
    }
    vg_set_profile(ctx, false);
}

static void a_size_that_follows_from_values_is_never_cached(void **state) {
    vg_context *ctx = *state;
    vg_module *model = import(ctx, "in n i64 1; a = ConstantOfShape n; y = Size a; out y");
    for (int size = 2; size < 5; size++)
        expect_values(vg_forward(model, vg_full(ctx, VG_I32, VG_SHAPE(1), size)), 0, VALUES(size));
}

static void an_output_that_is_not_asked_for_is_not_computed(void **state) {
    vg_context *ctx = *state;
    vg_module *model =
        import(ctx, "in a f32 2; in b f32 2; y = Sub a b; z = Reshape y #5; out y; out a; out z");
    vg_tensor inputs[] = {tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(5, 7)),
                          tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 2))};
    vg_tensor outputs[3];
    assert_true(vg_forward_many(model, (vg_tensors){inputs, 2}, outputs, 2));
    expect_values(outputs[0], 0, VALUES(4, 5));
    expect_values(outputs[1], 0, VALUES(5, 7));
    assert_false(vg_forward_many(model, (vg_tensors){inputs, 2}, outputs, 3));
    expect_error(ctx, VG_ERROR_SHAPE, "node \"z\"");
}

static void use_and_name_decide_what_trains(void **state) {
    vg_context *ctx = *state;
    vg_module *model =
        import(ctx, "in x f32 2,2,3; w a.weight f32 2 1; w a.bias f32 2 0; w a.running_mean f32 2; w val_1 f32 "
                    "2 1; w val_2 f32 2 0;"
                    "w cls_token f32 3; w warp.grid f32 3; w table f32 3; b.weight = Identity a.weight;"
                    "a = BatchNormalization x a.weight a.bias a.running_mean a.weight; b = "
                    "InstanceNormalization a b.weight a.bias;"
                    "c = InstanceNormalization b val_1 val_2; y = Sum c cls_token warp.grid table; out y");
    static const char *const trained[] = {"a.weight", "a.bias", "b.weight", "cls_token"};
    for (int i = 0; i < COUNT_OF(trained); i++) assert_true(vg_requires_grad(vg_parameter(model, trained[i])));
    assert_false(vg_requires_grad(vg_parameter(model, "warp.grid")));
    // The second norm's bias and the first one's variance were stored as the tensors that they equal.
    assert_int_equal(vg_parameters(model).count, 6);
    assert_int_equal(vg_module_tensors(model).count, 8);

    vg_tensor mean = vg_detach(vg_parameter(model, "a.running_mean")),
              x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 3));
    vg_tensor in_training = vg_forward(model, x);
    expect_same(vg_parameter(model, "a.running_mean"), mean, 0);
    vg_module_set_training(model, false);
    expect_same(vg_forward(model, x), in_training, 0);
}

static void nodes_that_were_exported_in_training_follow_the_mode(void **state) {
    vg_context *ctx = *state;
    vg_module *model = import(
        ctx,
        "in x f32 4,1; w n.weight f32 1 1; w n.bias f32 1 0; w n.mean f32 1 0; w n.var f32 1 1; w on bool . 1;"
        "a = BatchNormalization x n.weight n.bias n.mean n.var training_mode:1 momentum~0.75 epsilon~0;"
        "y = Dropout a $1 on; out y");
    vg_tensor x = tensor_of(ctx, VG_F32, VG_SHAPE(4, 1), VALUES(1, 3, 5, 7));
    vg_module_set_training(model, false);
    expect_same(vg_forward(model, x), x, 1e-6);
    vg_module_set_training(model, true);
    expect_values(vg_forward(model, x), 0, VALUES(0, 0, 0, 0));
    expect_values(vg_parameter(model, "n.mean"), 1e-6, VALUES(1));
}

static double train(vg_context *ctx, vg_module *model, vg_tensor x, int steps) {
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 0.02, 0, NULL);
    vg_tensor labels = vg_reshape(vg_gt(x, vg_zeros(ctx, VG_F32, VG_SCALAR)), VG_SHAPE(-1, 4, 4, 4));
    double first = 0, last = 0;
    for (int step = 0; step < steps; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor loss = vg_cross_entropy(vg_forward(model, x), labels, NULL);
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        last = vg_item(loss);
        if (step == 0) first = last;
        vg_scope_end(scope);
    }
    vg_optimizer_destroy(optimizer);
    return last / first;
}

static void it_finetunes_over_q4k_and_comes_back_from_one_file(void **state) {
    vg_context *ctx = *state;
    vg_module *model = import(ctx, SAMPLE_NETWORK);
    vg_tensor x = volume(ctx, 2, 4);
    assert_int_equal(vg_module_quantize(model, "stem|down|up", NULL)->count, 3);
    assert_true(vg_lora_add(model, "stem|down|up", &(vg_lora_options){.rank = 2}));
    assert_true(train(ctx, model, x, 20) < 0.6);
    assert_true(vg_module_save(model, scratch_path("tuned.gguf").text, NULL));

    vg_module *again = vg_imported_module_load(ctx, scratch_path("tuned.gguf").text);
    expect_same(vg_forward(again, x), vg_forward(model, x), 0);
    assert_int_equal(vg_dtype_of(vg_parameter(again, "up.weight")), VG_Q4_K);
    for (int64_t i = 0; i < vg_parameters(model).count; i++)
        assert_int_equal(vg_requires_grad(vg_parameter(again, vg_parameter_name(model, i))),
                         vg_requires_grad(vg_parameters(model).items[i]));
    assert_true(vg_module_load(model, scratch_path("tuned.gguf").text, NULL));

    vg_module_save(vg_linear_layer(ctx, 1, 1, NULL), scratch_path("plain.gguf").text, NULL);
    assert_null(vg_imported_module_load(ctx, scratch_path("plain.gguf").text));
    expect_error(ctx, VG_ERROR_FORMAT, "no imported network");
}

static void it_passes_the_gradient_check_and_takes_checkpoints(void **state) {
    vg_context *ctx = *state;
    vg_module *model =
        import(ctx, SAMPLE_NETWORK "t = Shape y; z = ConstantOfShape t; v = Add z y; out v f32 1,3,4,4,4");
    vg_tensor x = leaf(volume(ctx, 1, 4)), outputs[2], gradients[2];
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        vg_module_set_checkpoint(model, recomputes);
        vg_forward_many(model, (vg_tensors){&x, 1}, outputs, 2);
        vg_forward(model, volume(ctx, 2, 4)); // which empties the cache
        vg_backward(vg_sum(vg_mul(outputs[1], outputs[1])));
        gradients[recomputes] = vg_grad(x);
        vg_clear_grad(x);
    }
    expect_same(gradients[1], gradients[0], 0);
    vg_module_set_checkpoint(model, false);
    vg_gradcheck_result result = vg_gradcheck_module(model, NULL, NULL, (vg_tensors){&x, 1}, NULL);
    if (!result.passed) fail_msg("%s", result.message);
}

static void tying_two_of_its_weights_takes_effect(void **state) {
    vg_context *ctx = *state;
    vg_module *model =
        import(ctx, "in x f32 1; w a.weight f32 1 2; w b.weight f32 1 3; y = Sum x a.weight b.weight; out y");
    vg_module_tie(model, "b.weight", "a.weight");
    expect_values(vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(1))), 0, VALUES(4));
}

static void vg_models_passes_a_right_file_and_fails_a_wrong_one(void **state) {
    vg_context *ctx = *state;
    const test_path folder = scratch_path("models");
    assert_int_equal(mkdir(folder.text, 0700), 0);
    expect_outcome(RUN("vg-models", folder.text), 1, "", "0 of 0");
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(5));
    const vg_tensor tensors[] = {x, vg_mul_scalar(x, 3), vg_mul_scalar(x, 9)};
    vg_safetensors_save(ctx, scratch_path("models/v1.2.safetensors").text,
                        (const char *[]){"in.0", "out.0", "grad.0"}, (vg_tensors){tensors, 3}, NULL);
    assert_true(write_onnx(scratch_path("models/v1.2.a.onnx").text, "in x f32 5; y = Mul x $3; out y"));
    expect_outcome(RUN("vg-models", folder.text), 0, "pass v1.2.a.onnx\n", "1 of 1");

    assert_true(write_onnx(scratch_path("models/v1.2.b.onnx").text, "in x f32 5; y = Mul x $3.001; out y"));
    // Rounding to a fine grid keeps the values, but has no gradient.
    assert_true(write_onnx(scratch_path("models/v1.2.c.onnx").text,
                           "in x f32 5; a = Mul x $3e6; b = Round a; y = Div b $1e6; out y"));
    outcome result = RUN("vg-models", folder.text);
    expect_outcome(result, 1, "pass v1.2.a.onnx\nFAIL v1.2.b.onnx out.0 is off", "1 of 3");
    assert_non_null(strstr(result.out, "FAIL v1.2.c.onnx grad.0 is off"));
}

static void a_classifier_gets_a_head_for_other_classes_and_is_exported_with_it(void **state) {
    vg_context *ctx = *state;
    vg_module *model = import(ctx, SAMPLE_CLASSIFIER);
    vg_tensor x = volume(ctx, 3, 4), stem = vg_detach(vg_parameter(model, "stem.weight"));
    assert_true(vg_onnx_replace_head(model, 5) && vg_onnx_output(model, 0).shape.dims[1] == 5);
    vg_tensor logits = vg_forward(model, x);
    assert_true(vg_shape_equal(vg_shape_of(logits), VG_SHAPE(3, 5)) && vg_backward(vg_sum(logits)));
    expect_values(vg_grad(vg_parameter(model, "fc.bias")), 0, VALUES(3, 3, 3, 3, 3));
    expect_same(vg_parameter(model, "stem.weight"), stem, 0);
    vg_onnx_save(model, scratch_path("five.onnx").text, (vg_tensors){0}, NULL);
    vg_module_save(model, scratch_path("five.gguf").text, NULL);
    expect_same(vg_forward(vg_onnx_load(ctx, scratch_path("five.onnx").text, NULL), x), logits, 1e-6);
    expect_same(vg_forward(vg_imported_module_load(ctx, scratch_path("five.gguf").text), x), logits, 0);

    vg_onnx_replace_head(model, 0);
    expect_error(ctx, VG_ERROR_ARGUMENT, "outputs", "0");
    vg_onnx_replace_head(import(ctx, "in x f32 1,2; w w f32 2,2; a = Gemm x w; y = Relu a; out y f32 1,2"), 3);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "ends in Relu");
    vg_onnx_replace_head(vg_relu_layer(ctx), 3);
    expect_error(ctx, VG_ERROR_ARGUMENT, "not an imported one");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_network_computes_what_its_ops_do_for_any_batch),
        CONTEXT_TEST(declared_sizes_hold_unless_any_size_is_asked_for),
        CONTEXT_TEST(a_batch_of_one_that_is_written_into_the_graph_does_not_mix_samples),
        CONTEXT_TEST(what_follows_from_shapes_is_computed_once_for_each_shape),
        CONTEXT_TEST(a_size_that_follows_from_values_is_never_cached),
        CONTEXT_TEST(an_output_that_is_not_asked_for_is_not_computed),
        CONTEXT_TEST(parameters_that_an_exporter_has_disguised_are_found),
        CONTEXT_TEST(use_and_name_decide_what_trains),
        CONTEXT_TEST(nodes_that_were_exported_in_training_follow_the_mode),
        CONTEXT_TEST(it_finetunes_over_q4k_and_comes_back_from_one_file),
        CONTEXT_TEST(it_passes_the_gradient_check_and_takes_checkpoints),
        CONTEXT_TEST(tying_two_of_its_weights_takes_effect),
        CONTEXT_TEST(a_classifier_gets_a_head_for_other_classes_and_is_exported_with_it),
        CONTEXT_TEST(vg_models_passes_a_right_file_and_fails_a_wrong_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
