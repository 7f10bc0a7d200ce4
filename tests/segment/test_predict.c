// Sliding-window prediction, and the plans that describe it.
#include <string.h>

#include "tests/support/files.h"

// Class 1 where the image is positive.
static vg_tensor threshold(vg_module *self, vg_tensor input) {
    (void)self;
    return vg_cat(vg_context_of(input), (vg_tensor[]){vg_neg(input), input}, 2, 1);
}

// Gives every voxel the class that the mean of its window suggests.
static vg_tensor by_window_mean(vg_module *self, vg_tensor input) {
    return threshold(self, vg_add(vg_mul_scalar(input, 0), vg_mul_scalar(vg_mean(input), 100)));
}

static vg_module *model_of(vg_context *ctx, vg_forward_function forward) {
    return vg_module_create(ctx, forward, NULL, 0);
}

static const vg_preprocessing as_it_is = {.windows = {{-100, 100, 0, 1}}};

static void the_mask_is_on_the_scans_grid_in_every_orientation(void **state) {
    vg_context *ctx = *state;
    vg_tensor classes = vg_randint(ctx, VG_U8, VG_SHAPE(5, 7, 11), 0, 2);
    vg_tensor image = vg_reshape(vg_sub_scalar(vg_cast(classes, VG_F32), 0.5), VG_SHAPE(1, 5, 7, 11));
    for (int turn = 0; turn < 48; turn++) {
        vg_nifti_geometry geometry = {.sform_code = 1, .sform = {{0, 0.2}, {0, 0, 0.1}}};
        for (int column = 0; column < 3; column++)
            geometry.sform[(turn / 8 % 3 + column * (1 + turn / 24)) % 3][column] =
                (turn >> column & 1 ? -1 : 1) * (1.0 + column);
        vg_predict_options options = {
            .patch = {4, 8, 6}, .preprocessing = as_it_is, .flips = {turn % 3 == 0, false, true}};
        // Three times finer, so that a voxel of the model's grid lies at the centre of each of the scan's.
        for (int axis = 0; turn % 8 == 5 && axis < 3; axis++) {
            double spacing[3];
            vg_voxel_size(&geometry, spacing);
            options.preprocessing.spacing[2 - (turn / 8 % 3 + (2 - axis) * (1 + turn / 24)) % 3] =
                spacing[axis] / 3;
        }
        expect_identical(vg_predict(model_of(ctx, threshold), image, &geometry, &options), classes);
    }
}

// The same anatomy stored backwards, with a transform that says so, must get the same mask.
static void a_model_sees_the_anatomy_and_not_the_order_in_the_file(void **state) {
    vg_context *ctx = *state;
    vg_module *model = vg_conv3d_layer(
        ctx, 1, 4, &(vg_conv_layer_options){.kernel_size = {3, 3, 3}, .conv.padding = {1, 1, 1}});
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(1, 7, 9, 10));
    vg_predict_options options = {.patch = {4, 4, 6}, .preprocessing = as_it_is};
    vg_tensor mask = vg_predict(model, image, NULL, &options);
    vg_nifti_geometry swapped = {.sform_code = 1, .sform = {{0, -1}, {1}, {0, 0, 1}}};
    vg_tensor other =
        vg_predict(model, vg_permute(vg_flip(image, VG_AXES(3)), VG_AXES(0, 1, 3, 2)), &swapped, &options);
    expect_identical(other, vg_permute(vg_flip(mask, VG_AXES(2)), VG_AXES(0, 2, 1)));

    // Averaging over mirror images makes the result symmetric, which this model alone is not.
    for (int mirrors = 0; mirrors < 2; mirrors++) {
        options.flips[2] = mirrors;
        options.patch[2] = 10;
        vg_tensor back = vg_flip(vg_predict(model, vg_flip(image, VG_AXES(3)), NULL, &options), VG_AXES(2));
        vg_tensor direct_mask = vg_predict(model, image, NULL, &options);
        assert_int_equal(vg_item(vg_mse_loss(vg_cast(back, VG_F32), vg_cast(direct_mask, VG_F32), NULL)) == 0,
                         mirrors);
    }
    assert_true(vg_module_is_training(model));
}

static void the_window_whose_centre_is_nearer_counts_more(void **state) {
    vg_context *ctx = *state;
    vg_tensor image =
        tensor_of(ctx, VG_F32, VG_SHAPE(1, 1, 1, 12), VALUES(1, 1, 1, 1, 0, 0, 0, 0, -1, -1, -1, -1));
    vg_tensor mask = vg_predict(model_of(ctx, by_window_mean), image, NULL,
                                &(vg_predict_options){.patch = {1, 1, 8}, .preprocessing = as_it_is});
    expect_values(mask, 0, VALUES(1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0));
}

static void a_memory_limit_holds_and_changes_no_voxel(void **state) {
    vg_context *ctx = *state;
    vg_module *model = vg_conv3d_layer(
        ctx, 2, 64, &(vg_conv_layer_options){.kernel_size = {1, 1, 3}, .conv.padding = {0, 0, 1}});
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(2, 39, 40, 30));
    vg_predict_options options = {
        .patch = {4, 8, 8}, .preprocessing.spacing = {1.3, 0.8, 1}, .overlap = 0.25, .memory_limit = 400000};
    vg_tensor in_bands = vg_predict(model, image, NULL, &options);
    int64_t limited_peak = vg_memory_statistics(ctx).peak_bytes;
    options.memory_limit = 0;
    expect_identical(in_bands, vg_predict(model, image, NULL, &options));
    assert_true(vg_memory_statistics(ctx).peak_bytes > limited_peak + 1000000);
    options.memory_limit = 1000;
    vg_predict(model, image, NULL, &options);
    expect_error(ctx, VG_ERROR_MEMORY, "memory_limit");
}

static void a_bad_image_or_model_is_an_error(void **state) {
    vg_context *ctx = *state;
    vg_predict_options options = {.patch = {2, 2, 2}};
    vg_tensor image = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 2, 2, 2));
    vg_predict(model_of(ctx, threshold), vg_full(ctx, VG_F32, VG_SHAPE(1, 2, 2, 2), NAN), NULL, &options);
    expect_error(ctx, VG_ERROR_FORMAT, "NaN");
    vg_predict(model_of(ctx, threshold), vg_zeros(ctx, VG_F32, VG_SHAPE(2, 2, 2)), NULL, &options);
    expect_error(ctx, VG_ERROR_SHAPE, "[C,D,H,W]");
    vg_predict(vg_leaky_relu_layer(ctx, 0.1), image, NULL, &options);
    expect_error(ctx, VG_ERROR_SHAPE, "but gives [1,1,2,2,2]");
    vg_module *broken = vg_conv3d_layer(ctx, 1, 2, &(vg_conv_layer_options){.kernel_size = {1, 1, 1}});
    vg_write(vg_parameter(broken, "bias"), VG_F64, VALUES(NAN, NAN));
    vg_predict(broken, image, NULL, &options);
    expect_error(ctx, VG_ERROR_NAN, "the model gives NaN");
}

static void a_plan_fits_the_data_and_the_memory(void **state) {
    vg_context *ctx = *state;
    vg_survey small = {260, 1, 3, {1, 1, 1}, .extent = {36, 50, 35}};
    vg_plan plan = {0};
    assert_true(vg_plan_complete(ctx, &plan, &small, NULL));
    assert_true(plan.patch[0] == 40 && plan.patch[1] == 56 && plan.patch[2] == 40 && plan.batch == 2 &&
                plan.augmentation.flips[2]);

    vg_survey large = {41, 1, 2, {5, 0.8, 0.8}, {450, 410, 410}, {{-40, 170, 99, 39}}, .has_sides = true};
    vg_plan roomy = {0}, tight = {0};
    vg_plan_complete(ctx, &roomy, &large, &(vg_plan_options){.memory_limit = (int64_t)64 << 30});
    vg_plan_complete(ctx, &tight, &large, &(vg_plan_options){.memory_limit = 1 << 28});
    assert_in_range(roomy.patch[0] * roomy.patch[1] * roomy.patch[2], 1 << 20, 1 << 21);
    assert_in_range(tight.patch[0] * tight.patch[1] * tight.patch[2], 1 << 15, 1 << 17);
    assert_true(roomy.patch[0] < roomy.patch[1] / 4 && roomy.preprocessing.windows[0].high == 170);
    assert_true(roomy.augmentation.rotation[0] > 0 && roomy.augmentation.rotation[1] == 0 &&
                !roomy.augmentation.flips[2]);

    assert_false(vg_plan_complete(ctx, &(vg_plan){.levels = 3, .patch = {8, 6, 8}}, &small, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "multiples of 4", "8x6x8");
    assert_false(vg_plan_complete(ctx, &(vg_plan){.learning_rate = -1}, &small, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "learning_rate");
    char text[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, &(vg_plan){.seed = VG_ZERO, .learning_rate = VG_ZERO}, text, sizeof text);
    assert_true(strstr(text, "\"seed\":0,") && strstr(text, "\"learning_rate\":0.0,"));
    assert_false(vg_plan_complete(ctx, &(vg_plan){.channels = 2}, &small, NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "2 channel(s)");
}

static void a_file_of_weights_carries_its_plan(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = {.width = 2,
                    .lora_rank = 1,
                    .weight_decay = VG_ZERO,
                    .augmentation = {.noise = 0.1, .spatial_share = VG_ZERO, .intensity_share = 0.2}},
            loaded;
    vg_plan_complete(
        ctx, &plan, &(vg_survey){9, 2, 3, {0.1, 0.7, 1}, {1, 9, 9}, .windows = {{0}, {-1.1, 2, 0.3, 4}}}, NULL);
    char text[VG_PLAN_BYTES];
    test_path path = scratch_path("planned.safetensors");
    const vg_save_options options = {.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}};
    vg_module *model = vg_plan_model(ctx, &plan);
    assert_true(vg_plan_to_json(ctx, &plan, text, sizeof text) && vg_module_save(model, path.text, &options));
    expect_identical(vg_parameter(vg_plan_load(ctx, path.text, &loaded), "down.0.0.lora_A"),
                     vg_parameter(model, "down.0.0.lora_A"));
    char again[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, &loaded, again, sizeof again);
    assert_string_equal(again, text);
    assert_true(loaded.preprocessing.spacing[0] == 0.1 && loaded.preprocessing.windows[1].low == -1.1 &&
                loaded.augmentation.spatial_share == VG_ZERO && loaded.weight_decay == VG_ZERO);
    loaded.steps = 100;
    expect_near(vg_optimizer_learning_rate(vg_plan_optimizer(ctx, &loaded, model)), loaded.learning_rate / 6,
                1e-12);

    strstr(text, "\"version\":1")[strlen("\"version\":")] = '2';
    vg_module_save(model, path.text, &options);
    assert_null(vg_plan_load(ctx, path.text, &loaded));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "planned.safetensors", "format version 2");
    vg_module_save(model, path.text, NULL);
    assert_null(vg_plan_load(ctx, path.text, &loaded));
    expect_error(ctx, VG_ERROR_FORMAT, "has no \"voxgrad.plan\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_mask_is_on_the_scans_grid_in_every_orientation),
        CONTEXT_TEST(a_model_sees_the_anatomy_and_not_the_order_in_the_file),
        CONTEXT_TEST(the_window_whose_centre_is_nearer_counts_more),

        CONTEXT_TEST(a_memory_limit_holds_and_changes_no_voxel),
        CONTEXT_TEST(a_bad_image_or_model_is_an_error),
        CONTEXT_TEST(a_plan_fits_the_data_and_the_memory),
        CONTEXT_TEST(a_file_of_weights_carries_its_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
