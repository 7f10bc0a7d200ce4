// Layers, the ResNet, training and evaluation, and the summary.
#include <string.h>

#include "tests/support/support.h"

static const vg_pool_options halving = {.kernel_size = {2, 2, 2}};
static const vg_interpolate_options doubling = {.scale_factor = {2, 2, 2}, .mode = VG_INTERPOLATE_TRILINEAR};

static void each_layer_runs_its_op(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 4, 2, 4, 6));
    const vg_gelu_options rough = {.approximate_tanh = true};
    const vg_norm_layer_options loose = {.norm.eps = 0.5};
    const struct {
        vg_module *layer;
        vg_tensor expected;
    } pairs[] = {
        {vg_relu_layer(ctx), vg_relu(x)},
        {vg_elu_layer(ctx, 0.5), vg_elu(x, 0.5)},
        {vg_gelu_layer(ctx, &rough), vg_gelu(x, &rough)},
        {vg_silu_layer(ctx), vg_silu(x)},
        {vg_sigmoid_layer(ctx), vg_sigmoid(x)},
        {vg_tanh_layer(ctx), vg_tanh(x)},
        {vg_prelu_layer(ctx, 4), vg_leaky_relu(x, 0.25)},
        {vg_max_pool3d_layer(ctx, &halving), vg_max_pool3d(x, &halving)},
        {vg_avg_pool3d_layer(ctx, &halving), vg_avg_pool3d(x, &halving)},
        {vg_adaptive_avg_pool3d_layer(ctx, VG_SHAPE(1, 3, 2)), vg_adaptive_avg_pool3d(x, VG_SHAPE(1, 3, 2))},
        {vg_interpolate_layer(ctx, &doubling), vg_interpolate(x, &doubling)},
        {vg_flatten_layer(ctx), vg_reshape(x, VG_SHAPE(2, 192))},
        {vg_group_norm_layer(ctx, 2, 4, &loose), vg_group_norm(x, 2, VG_NONE, VG_NONE, &loose.norm)},
        {vg_layer_norm_layer(ctx, VG_SHAPE(4, 6), &loose),
         vg_layer_norm(x, VG_SHAPE(4, 6), VG_NONE, VG_NONE, &loose.norm)},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (relative_error(vg_forward(pairs[i].layer, x), pairs[i].expected) > 1e-6)
            fail_msg("layer %d: %s", i, vg_error_message(ctx));
}

static void batch_norm_learns_its_statistics_only_in_training(vg_context *ctx, vg_dtype dtype) {
    vg_module *norm =
        vg_batch_norm_layer(ctx, 1, &(vg_batch_norm_layer_options){.eps = VG_ZERO, .momentum = 0.5});
    vg_module *model = vg_sequential(ctx, &norm, 1);
    vg_module_cast(model, dtype);
    vg_module_set_checkpoint(model, true);
    vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(2, 1), VALUES(1, 5)), y = vg_forward(model, x);
    expect_values(y, 1e-6, VALUES(-1, 1));
    vg_backward(vg_sum(y));
    vg_module_set_training(model, false);
    expect_values(vg_forward(model, x), 1e-6, VALUES(-0.5 / sqrt(4.5), 3.5 / sqrt(4.5)));
    expect_values(vg_parameter(model, "0.running_mean"), 1e-6, VALUES(1.5));
    expect_values(vg_parameter(model, "0.num_batches_tracked"), 0, VALUES(1));
    assert_true(vg_parameters(model).count == 2 && vg_module_tensors(model).count == 5);

    vg_module *bare = vg_batch_norm_layer(
        ctx, 1, &(vg_batch_norm_layer_options){.no_affine = true, .no_running_stats = true});
    vg_module_set_training(bare, false);
    expect_values(vg_forward(bare, x), 1e-5, VALUES(-1, 1));
    assert_int_equal(vg_module_tensors(bare).count, 0);
}

static void dropout_rests_in_evaluation(void **state) {
    vg_context *ctx = *state;
    vg_tensor ones = vg_full(ctx, VG_F32, VG_SHAPE(1, 64, 1, 1, 2), 1);
    for (int channels = 0; channels <= 1; channels++) {
        vg_module *layer = (channels ? vg_dropout3d_layer : vg_dropout_layer)(ctx, 0.5);
        vg_seed(ctx, 1);
        vg_tensor dropped = vg_forward(layer, ones);
        vg_seed(ctx, 1);
        assert_true(relative_error(dropped, (channels ? vg_dropout3d : vg_dropout)(ones, 0.5, true)) == 0);
        vg_module_set_training(layer, false);
        assert_true(relative_error(vg_forward(layer, ones), ones) == 0 && relative_error(dropped, ones) == 1);
    }
}

static const char *summary_of(vg_module *model, vg_tensor example) {
    static char text[1 << 15];
    FILE *stream = fmemopen(text, sizeof text, "w");
    assert_true(vg_module_summary(model, example, stream));
    fclose(stream);
    char *to = text;
    for (const char *from = text; *from; from++)
        if (*from != ' ' || from[1] != ' ') *to++ = *from;
    *to = '\0';
    return text;
}

// The counts are those of the same networks in PyTorch.
static void resnets_have_pytorchs_names_and_sizes(void **state) {
    vg_context *ctx = *state;
    vg_module *model = vg_resnet(ctx, 1, 3, &(vg_resnet_options){.width = 8});
    assert_int_equal(vg_module_tensors(model).count, 122);
    assert_true(vg_shape_equal(vg_shape_of(vg_parameter(model, "layer2.0.downsample.0.weight")),
                               VG_SHAPE(16, 8, 1, 1, 1)));
    vg_tensor weight = vg_parameter(model, "layer4.0.conv1.weight");
    expect_near(vg_item(vg_mean(vg_mul(weight, weight))) * 64 * 27, 2, 0.05);
    const char *text = summary_of(model, vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 16, 32, 32)));
    assert_true(vg_module_is_training(vg_module_child(model, "bn1")));
    assert_non_null(strstr(text, "\nmodel resnet [1,3] 521771 521771 "));
    assert_non_null(strstr(text, " maxpool max_pool3d [1,8,4,8,8] 0 0 0\n"));
    expect_values(vg_parameter(model, "bn1.num_batches_tracked"), 0, VALUES(0));
    expect_values(vg_amax(vg_parameter(model, "bn1.running_var"), VG_ALL_AXES, false), 0, VALUES(1));

    model = vg_resnet(ctx, 1, 3, &(vg_resnet_options){.width = 4, .blocks = {3, 4, 6, 3}, .bottleneck = true});
    vg_module_set_trainable(model, "fc", false);
    assert_non_null(strstr(summary_of(model, VG_NONE), "\nmodel resnet 185079 184692 "));
}

static void a_resnet_trains_and_is_restored_from_either_format(vg_context *ctx, vg_dtype dtype) {
    vg_resnet_options options = {
        .width = 2, .blocks = {1, 1}, .stem_kernel = {1, 3, 3}, .stem_stride = {1, 1, 1}};
    vg_tensor x = vg_randn(ctx, dtype, VG_SHAPE(3, 1, 2, 6, 4)),
              labels = tensor_of(ctx, VG_U8, VG_SHAPE(3), VALUES(0, 1, 0));
    vg_module *models[2];
    for (int checkpoint = 0; checkpoint <= 1; checkpoint++) {
        options.checkpoint = checkpoint;
        vg_seed(ctx, 5);
        vg_module_cast(models[checkpoint] = vg_resnet(ctx, 1, 2, &options), dtype);
        vg_optimizer *adam = vg_adam(ctx, vg_parameters(models[checkpoint]), 0.05, 0, NULL);
        double losses[3];
        for (int step = 0; step < COUNT_OF(losses); step++) {
            vg_tensor loss = vg_cross_entropy(vg_forward(models[checkpoint], x), labels, NULL);
            vg_backward(loss);
            vg_optimizer_step(adam);
            losses[step] = vg_item(loss);
        }
        assert_true(losses[2] < 0.9 * losses[0]);
        vg_module_set_training(models[checkpoint], false);
    }
    for (int gguf = 0; gguf <= 1; gguf++) {
        test_path path = scratch_path(gguf ? "resnet.gguf" : "resnet.safetensors");
        vg_module *restored = vg_resnet(ctx, 1, 2, &options);
        vg_module_cast(restored, dtype);
        assert_true(vg_module_save(models[0], path.text, NULL) && vg_module_load(restored, path.text, NULL));
        vg_module_set_training(restored, false);
        assert_true(relative_error(vg_forward(restored, x), vg_forward(models[1], x)) == 0);
        expect_values(vg_parameter(restored, "layer2.0.bn2.num_batches_tracked"), 0, VALUES(3));
    }
}

static void bad_settings_are_named(void **state) {
    vg_context *ctx = *state;
    assert_null(vg_group_norm_layer(ctx, 3, 4, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "groups=3", "channels=4");
    assert_null(vg_dropout3d_layer(ctx, NAN));
    expect_error(ctx, VG_ERROR_ARGUMENT, "dropout3d_layer: p");
    assert_null(vg_batch_norm_layer(ctx, 2, &(vg_batch_norm_layer_options){.momentum = 2}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "momentum");
    assert_null(vg_layer_norm_layer(ctx, VG_SHAPE(-2), NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "[-2]");
    assert_null(vg_resnet(ctx, 1, 2, &(vg_resnet_options){.blocks = {1, 0, 1}}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "after a zero");
    assert_null(vg_resnet(ctx, 1, 2, &(vg_resnet_options){.stem_stride = {2, 0, 2}}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "stem_stride");
    vg_forward(vg_flatten_layer(ctx), vg_zeros(ctx, VG_F32, VG_SHAPE(3)));
    expect_error(ctx, VG_ERROR_SHAPE, "flatten", "[3]");
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(each_layer_runs_its_op),
                                       EVERYWHERE(batch_norm_learns_its_statistics_only_in_training),
                                       CONTEXT_TEST(dropout_rests_in_evaluation),
                                       CONTEXT_TEST(resnets_have_pytorchs_names_and_sizes),
                                       EVERYWHERE(a_resnet_trains_and_is_restored_from_either_format),
                                       CONTEXT_TEST(bad_settings_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
