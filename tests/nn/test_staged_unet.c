// The U-Net from a table of stages.
#include <stdlib.h>

#include "nn/module.h"
#include "tests/support/files.h"

static const vg_unet_stage stages[] = {{2, {1, 3, 3}, .encoder_depth = 1, .decoder_depth = 1},
                                       {3, {3, 3, 3}, {1, 2, 2}, .encoder_depth = 2, .decoder_depth = 1},
                                       {3, {3, 1, 3}, {2, 1, 1}, .encoder_depth = 1}};

// Norms start as the identity and some biases as zeros, which would hide a mix-up of them.
static vg_module *random_net(vg_context *ctx, int64_t stage_count, bool residual) {
    vg_module *model = vg_staged_unet(
        ctx, 2, 3, &(vg_unet_architecture){stages, stage_count, residual, .eps = 0.01, .negative_slope = 0.2});
    const vg_tensors parameters = vg_parameters(model);
    for (int64_t i = 0; i < parameters.count; i++) {
        vg_tensor parameter = parameters.items[i];
        double *values = values_of(vg_randn(ctx, VG_F32, vg_shape_of(parameter)));
        vg_write(parameter, VG_F64, values, vg_numel(parameter));
        free(values);
    }
    return model;
}

static vg_tensor part(vg_module *model, const char *path, const char *name) {
    char whole[128];
    snprintf(whole, sizeof whole, "%s.%s", path, name);
    return vg_module_find(model, whole) ? vg_parameter(model, whole) : VG_NONE;
}

// As PyTorch computes it, with the bias.
static vg_tensor unit(vg_module *model, const char *path, vg_tensor input, int64_t stride) {
    vg_tensor weight = part(model, path, "conv.weight");
    const vg_shape shape = vg_shape_of(weight);
    const vg_conv_options options = {.stride = {1, stride, stride},
                                     .padding = {shape.dims[2] / 2, shape.dims[3] / 2, shape.dims[4] / 2}};
    return vg_instance_norm(vg_conv3d(input, weight, part(model, path, "conv.bias"), &options),
                            part(model, path, "norm.weight"), part(model, path, "norm.bias"),
                            &(vg_norm_options){.eps = 0.01});
}

static vg_tensor leaky(vg_tensor input) {
    return vg_leaky_relu(input, 0.2);
}

static vg_tensor decoded(vg_module *model, vg_tensor skip, vg_tensor below) {
    vg_tensor raised = vg_conv_transpose3d(below, part(model, "decoder.transpconvs.0", "weight"),
                                           part(model, "decoder.transpconvs.0", "bias"),
                                           &(vg_conv_options){.stride = {1, 2, 2}});
    vg_tensor joined = vg_cat(vg_context_of(skip), (vg_tensor[]){raised, skip}, 2, 1);
    return vg_conv3d(leaky(unit(model, "decoder.stages.0.convs.0", joined, 1)),
                     part(model, "decoder.seg_layers.0", "weight"), part(model, "decoder.seg_layers.0", "bias"),
                     NULL);
}

static void a_plain_encoder_is_its_convolutions_in_turn(void **state) {
    vg_context *ctx = *state;
    vg_module *model = random_net(ctx, 2, false);
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 3, 4, 6));
    vg_tensor skip = leaky(unit(model, "encoder.stages.0.0.convs.0", x, 1));
    vg_tensor below = leaky(unit(model, "encoder.stages.1.0.convs.0", skip, 2));
    below = leaky(unit(model, "encoder.stages.1.0.convs.1", below, 1));
    assert_true(relative_rms(vg_forward(model, x), decoded(model, skip, below)) < 1e-5);
    assert_false(vg_requires_grad(vg_parameter(model, "encoder.stages.0.0.convs.0.conv.bias")));
}

static vg_tensor block(vg_module *model, const char *path, vg_tensor input, int64_t stride, vg_tensor skip) {
    char first[64], second[64];
    snprintf(first, sizeof first, "%s.conv1", path);
    snprintf(second, sizeof second, "%s.conv2", path);
    return leaky(vg_add(unit(model, second, leaky(unit(model, first, input, stride)), 1), skip));
}

static void a_residual_skip_is_pooled_and_then_projected(void **state) {
    vg_context *ctx = *state;
    vg_module *model = random_net(ctx, 2, true);
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 3, 4, 6));
    vg_tensor stem = leaky(unit(model, "encoder.stem.convs.0", x, 1));
    vg_tensor skip = block(model, "encoder.stages.0.blocks.0", stem, 1, stem);
    vg_tensor pooled = vg_avg_pool3d(skip, &(vg_pool_options){.kernel_size = {1, 2, 2}});
    vg_tensor below = block(model, "encoder.stages.1.blocks.0", skip, 2,
                            unit(model, "encoder.stages.1.blocks.0.skip.1", pooled, 1));
    below = block(model, "encoder.stages.1.blocks.1", below, 1, below);
    assert_true(relative_rms(vg_forward(model, x), decoded(model, skip, below)) < 1e-5);
    assert_null(vg_module_find(model, "encoder.stages.1.blocks.0.skip.1.conv.bias"));
}

static void coarser_heads_run_only_when_asked_for(void **state) {
    vg_context *ctx = *state;
    vg_module *model = random_net(ctx, 3, false);
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 4, 4, 6)), finest = vg_forward(model, x), both[2];
    assert_true(vg_module_child(model, "decoder.seg_layers.0")->last_output.rank < 0);
    assert_int_equal(vg_module_output_count(model), 2);
    assert_true(vg_forward_many(model, (vg_tensors){&x, 1}, both, 2));
    expect_identical(both[0], finest);
    assert_true(vg_shape_equal(vg_shape_of(both[1]), VG_SHAPE(1, 3, 4, 2, 3)));
    assert_true(relative_rms(model->head(model, model->body(model, x)), finest) < 1e-6);
}

static void gradients_of_all_heads_are_right(void **state) {
    vg_context *ctx = *state;
    for (int residual = 0; residual < 2; residual++) {
        vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 4, 4, 4)));
        const vg_gradcheck_result result =
            vg_gradcheck_module(random_net(ctx, 3, residual), NULL, NULL, (vg_tensors){&x, 1},
                                &(vg_gradcheck_options){.mode = VG_GRADCHECK_DIRECTIONS, .directions = 1});
        if (!result.passed) fail_msg("%s", result.message);
    }
}

static void inference_holds_three_tensors_of_the_finest_stage(void **state) {
    (void)state;
    const vg_unet_stage wide[] = {{.width = 32, .kernel_size = {1, 1, 3}},
                                  {.width = 32, .kernel_size = {1, 1, 3}}};
    for (int residual = 0; residual < 2; residual++) {
        vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
        vg_module *model = vg_staged_unet(ctx, 1, 2, &(vg_unet_architecture){wide, 2, .residual = residual});
        vg_no_grad_begin(ctx);
        vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 32, 64, 64));
        assert_true(isfinite(vg_item(vg_sum(vg_forward(model, x)))));
        const double tensors =
            (double)vg_memory_statistics(ctx).peak_bytes / (double)(32 * vg_storage_bytes(x));
        if (tensors > 3.5) fail_msg("it holds %g tensors", tensors);
        vg_context_destroy(ctx);
    }
}

static void faulty_tables_and_inputs_are_refused(void **state) {
    vg_context *ctx = *state;
    static const struct {
        vg_unet_stage stages[2];
        const char *message;
    } faults[] = {{{{.width = 2}, {.width = 0}}, "stage 1: width"},
                  {{{.width = 2, .kernel_size = {3, 2, 3}}, {.width = 2}}, "kernel_size must be odd, but is 2"},
                  {{{.width = 2, .stride = {1, 1, 2}}, {.width = 2}}, "stage 0: stride"},
                  {{{.width = 2}, {.width = 2, .encoder_depth = VG_ZERO}}, "stage 1: encoder_depth"},
                  {{{.width = 2, .decoder_depth = -1}, {.width = 2}}, "stage 0: decoder_depth"},
                  {{{.width = 2, .reserved = {1}}, {.width = 2}}, "reserved"}};
    for (int i = 0; i < COUNT_OF(faults); i++) {
        assert_null(vg_staged_unet(ctx, 1, 2, &(vg_unet_architecture){faults[i].stages, .stage_count = 2}));
        expect_error(ctx, VG_ERROR_ARGUMENT, faults[i].message);
    }
    assert_null(vg_staged_unet(ctx, 1, 2, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "needs an architecture");
    assert_null(vg_staged_unet(ctx, 1, 2, &(vg_unet_architecture){stages, .stage_count = 1}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "stage_count");
    vg_forward(random_net(ctx, 3, true), vg_zeros(ctx, VG_F32, VG_SHAPE(1, 2, 3, 4, 4)));
    expect_error(ctx, VG_ERROR_SHAPE, "multiples of 2, 2 and 2", "[1,2,3,4,4]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_plain_encoder_is_its_convolutions_in_turn),
        CONTEXT_TEST(a_residual_skip_is_pooled_and_then_projected),
        CONTEXT_TEST(coarser_heads_run_only_when_asked_for),
        CONTEXT_TEST(gradients_of_all_heads_are_right),
        cmocka_unit_test(inference_holds_three_tensors_of_the_finest_stage),
        CONTEXT_TEST(faulty_tables_and_inputs_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
