// Plans for networks from ONNX files, and the preprocessing that such networks come with.
#include "nn/module.h"
#include "tests/program/onnx_files.h"
#include "tests/support/files.h"

#define STEM                                                                       \
    "w stem.weight f32 4,1,3,3,3; w stem.bias f32 4; w head.weight f32 3,4,1,1,1;" \
    "w head.bias f32 3; a = Conv x stem.weight stem.bias pads=1,1,1,1,1,1; b = Relu a;"
#define LOGITS STEM "y = Conv b head.weight head.bias;"
#define INPUT "in x f32 1,1,4,6,8;"

static const vg_plan from_monai = {.preprocessing = {.axis_order = "xyz", .keep_orientation = true}};

static test_path file_of(const char *description) {
    test_path path = scratch_path("network.onnx");
    assert_true(write_onnx(path.text, description));
    return path;
}

static vg_module *import(vg_context *ctx, const char *description, vg_plan *plan) {
    vg_plan unused = from_monai;
    return vg_plan_import(ctx, file_of(description).text, plan ? plan : &unused);
}

static vg_module *saved_and_loaded(vg_context *ctx, vg_module *model, vg_plan *plan, char text[VG_PLAN_BYTES]) {
    test_path path = scratch_path("planned.gguf");
    vg_plan_to_json(ctx, plan, text, VG_PLAN_BYTES);
    vg_module_save(model, path.text, &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
    return vg_plan_load(ctx, path.text, plan);
}

// What the model gives for an array [1, D, H, W] that is handed to it as it is.
static vg_tensor labels_of(vg_module *model, vg_tensor array) {
    vg_shape shape = vg_shape_of(array);
    vg_tensor logits = vg_forward(model, vg_reshape(array, VG_SHAPE(1, 1, shape.dims[1], shape.dims[2], -1)));
    return vg_reshape(vg_cast(vg_argmax(logits, VG_AXES(1), false), VG_U8), vg_shape_from(3, shape.dims + 1));
}

static void a_model_gets_the_axes_in_the_order_that_it_states(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = {0};
    assert_null(import(ctx, INPUT LOGITS "out y", &plan));
    expect_error(ctx, VG_ERROR_ARGUMENT, "axis_order", "MONAI");

    plan = from_monai;
    plan.preprocessing.keep_intensities = true;
    vg_module *model = import(ctx, INPUT LOGITS "out y", &plan);
    assert_true(plan.network == VG_NETWORK_IMPORTED && plan.channels == 1 && plan.classes == 3);
    assert_true(plan.patch[0] == 4 && plan.patch[1] == 6 && plan.patch[2] == 8);
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(1, 8, 6, 4));
    vg_tensor as_monai = vg_permute(labels_of(model, vg_permute(image, VG_AXES(0, 3, 2, 1))), VG_AXES(2, 1, 0));
    const vg_nifti_geometry lps = {.sform_code = 1, .sform = {{-1}, {0, -1}, {0, 0, 1}}};
    vg_predict_options options = vg_plan_prediction(&plan);
    expect_identical(vg_predict(model, image, &lps, &options), as_monai);

    memcpy(options.preprocessing.axis_order, "zyx", 3);
    vg_tensor misfed = vg_cast(vg_predict(model, image, &lps, &options), VG_F32);
    assert_true(vg_item(vg_l1_loss(misfed, vg_cast(as_monai, VG_F32), NULL)) > 0.1);
}

static vg_scan read_counting(vg_context *ctx, int64_t index, void *user) {
    (void)index, (void)user;
    static const uint8_t values[] = {0, 1, 2, 3, 4, 5};
    return (vg_scan){.image = vg_from_data(ctx, VG_U8, VG_SHAPE(1, 1, 2, 3), values),
                     .labels = vg_from_data(ctx, VG_U8, VG_SHAPE(1, 2, 3), values)};
}

// The scan is RAS, with 3 voxels along x and 2 along y.
static vg_batch loaded(vg_context *ctx, vg_loader_options options) {
    options.batch = 1;
    return vg_loader_batch(vg_loader_create(vg_dataset_create(ctx, 1, read_counting, NULL, NULL), &options), 0);
}

static void the_loader_turns_and_scales_scans_as_told(void **state) {
    vg_context *ctx = *state;
    vg_batch batch = loaded(ctx, (vg_loader_options){.patch = {3, 2, 1},
                                                     .preprocessing = {.orientation = "LAS",
                                                                       .axis_order = "xyz",
                                                                       .normalization = VG_NORMALIZE_MIN_MAX}});
    expect_values(batch.labels, 0, VALUES(2, 5, 1, 4, 0, 3));
    expect_values(batch.images, 1e-6, VALUES(0.4, 1, 0.2, 0.8, 0, 0.6));
    batch = loaded(ctx, (vg_loader_options){.patch = {2, 1, 3},
                                            .preprocessing = {.orientation = "LIA",
                                                              .normalization = VG_NORMALIZE_NONZERO_Z_SCORE}});
    expect_values(batch.labels, 0, VALUES(2, 1, 0, 5, 4, 3));
    expect_values(vg_mul_scalar(batch.images, sqrt(2)), 1e-6, VALUES(-1, -2, 0, 2, 1, 0));

    loaded(ctx, (vg_loader_options){.patch = {1, 1, 1}, .preprocessing.orientation = "RLS"});
    expect_error(ctx, VG_ERROR_ARGUMENT, "orientation", "RLS");
    loaded(ctx, (vg_loader_options){.patch = {1, 1, 1}, .preprocessing.axis_order = "xy"});
    expect_error(ctx, VG_ERROR_ARGUMENT, "axis_order", "\"xy\"");
    loaded(ctx, (vg_loader_options){.patch = {1, 1, 1},
                                    .preprocessing = {.keep_orientation = true, .orientation = "LPS"}});
    expect_error(ctx, VG_ERROR_ARGUMENT, "exclude each other");
}

static void a_final_softmax_and_further_outputs_are_left_out(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(3, 1, 4, 6, 8));
    vg_tensor logits = vg_forward(import(ctx, INPUT LOGITS "out y", NULL), x);
    static const char *const alike[] = {
        INPUT LOGITS "p = Softmax y axis:1; out p f32 1,3,4,6,8",
        INPUT LOGITS "p = LogSoftmax y axis:-4; out p",
        INPUT LOGITS "opset 11; t = Transpose y perm=0,4,2,3,1; s = Softmax t axis:4;"
                     "p = Transpose s perm=0,4,2,3,1; out p",
        INPUT LOGITS "w deep.weight f32 3,4,2,2,2; z = Conv b deep.weight strides=2,2,2; out y; out z",
        "in x f32 2,1,4,6,8;" LOGITS "out y f32 2,3,4,6,8"};
    for (int i = 0; i < COUNT_OF(alike); i++) {
        vg_module *model = import(ctx, alike[i], NULL);
        expect_identical(vg_forward(model, x), logits);
        assert_int_equal(vg_parameters(model).count, 4);
        assert_string_equal(vg_onnx_body(model), "stem.weight");
    }
    assert_string_equal(vg_onnx_body(vg_onnx_load(ctx, file_of(alike[3]).text, NULL)), "stem.weight");
}

static void a_sigmoid_or_a_single_output_gives_regions(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 4, 6, 8));
    vg_plan plan = from_monai;
    expect_identical(vg_forward(import(ctx, INPUT LOGITS "p = Sigmoid y; out p", &plan), x),
                     vg_forward(import(ctx, INPUT LOGITS "out y", NULL), x));
    assert_true(plan.sigmoid && plan.classes == 4 && vg_plan_outputs(&plan) == 3);

    plan = (vg_plan){.preprocessing = {.axis_order = "zyx", .keep_intensities = true}};
    vg_module *model =
        import(ctx, INPUT "w head.weight f32 1,1,1,1,1; b = Neg x; y = Conv b head.weight; out y", &plan);
    char text[VG_PLAN_BYTES];
    vg_write(vg_parameter(model, "head.weight"), VG_F64, VALUES(2));
    model = saved_and_loaded(ctx, model, &plan, text);
    assert_true(plan.sigmoid && plan.classes == 2);
    const vg_predict_options options = vg_plan_prediction(&plan);
    expect_identical(vg_predict(model, vg_reshape(x, VG_SHAPE(1, 4, 6, 8)), NULL, &options),
                     vg_reshape(vg_lt(x, vg_zeros(ctx, VG_F32, VG_SCALAR)), VG_SHAPE(4, 6, 8)));

    plan = from_monai;
    plan.sigmoid = true;
    assert_null(import(ctx, INPUT LOGITS "p = Softmax y axis:1; out p", &plan));
    expect_error(ctx, VG_ERROR_ARGUMENT, "ends in a softmax");
}

// A head that is padded or wider than a voxel cannot run on parts of a window, and must not be taken for one.
static void only_a_head_of_single_voxels_runs_apart(void **state) {
    vg_context *ctx = *state;
    static const char *const networks[] = {
        INPUT LOGITS "p = Softmax y axis:1; out p",
        INPUT STEM "w wide.weight f32 3,4,3,1,1; y = Conv b wide.weight pads=1,0,0,1,0,0; out y",
        INPUT STEM
        "c = MaxPool b kernel_shape=3,1,1; y = Conv c head.weight head.bias pads=1,0,0,1,0,0; out y"};
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(1, 4, 6, 8));
    for (int i = 0; i < COUNT_OF(networks); i++) {
        vg_plan plan = {.preprocessing = {.axis_order = "zyx", .keep_intensities = true}};
        vg_module *model = import(ctx, networks[i], &plan);
        assert_true(model && (model->head != NULL) == (i == 0));
        const vg_predict_options options = vg_plan_prediction(&plan);
        for (int again = 0; again < 2; again++)
            expect_identical(vg_predict(model, image, NULL, &options), labels_of(model, image));
    }
}

static void whatever_is_not_logits_for_each_voxel_is_refused(void **state) {
    vg_context *ctx = *state;
    static const char *const cases[][2] = {
        {INPUT LOGITS "p = Sigmoid y; q = Mul p $0.5; out q f32 1,3,4,6,8", "through Sigmoid"},
        {INPUT LOGITS "p = Softmax y axis:4; out p", "through Softmax"},
        {INPUT LOGITS "p = Softmax y axis:1; q = Mul p $0.5; out q", "through Softmax"},
        {INPUT LOGITS "p = ArgMax y axis:1; q = Cast p to:1; out q", "ArgMax, and so is labels"},
        {INPUT LOGITS "p = Greater y $0; q = Cast p to:1; out q", "Greater, and so is labels"},
        {INPUT LOGITS "p = GlobalAveragePool y; q = Flatten p; out q f32 1,3", "[1,3], as a classifier's is"},
        {INPUT STEM "w many.weight f32 257,4,1,1,1; y = Conv b many.weight; out y", "257 channels"},
        {INPUT STEM "y = Conv b head.weight strides=2,2,2; out y", "is [1,3,2,3,4]"},
        {INPUT "in other f32 1,1,4,6,8;" LOGITS "z = Add y other; out z", "takes 2 inputs"},
        {"in x f32 1,2,8,8; y = Relu x; out y", "with 4 axes"},
        {"in x f32 2,1,4,6,8;" LOGITS "z = Reshape y #2,3,4,6,8; out z", "batches of exactly 2"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_plan plan = from_monai;
        assert_null(import(ctx, cases[i][0], &plan));
        expect_error(ctx, VG_ERROR_UNSUPPORTED, "network.onnx", cases[i][1]);
        assert_true(plan.classes == 0 && plan.patch[0] == 0);
    }
}

static void a_patch_comes_from_the_file_or_must_suit_the_network(void **state) {
    vg_context *ctx = *state;
    assert_null(import(ctx, "in x f32 ?,1,?,?,?;" LOGITS "out y", NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "needs a patch");
    vg_plan plan = from_monai;
    plan.patch[0] = plan.patch[1] = plan.patch[2] = 6;
    assert_null(import(ctx, INPUT LOGITS "z = Reshape y #1,3,4,6,8; out z f32 1,3,4,6,8", &plan));
    expect_error(ctx, VG_ERROR_SHAPE, "cannot take the patch [1,1,6,6,6]", "exported for [1,1,4,6,8]");
    char text[VG_PLAN_BYTES];
    vg_module *model = saved_and_loaded(ctx, import(ctx, SAMPLE_NETWORK, &plan), &plan, text);
    vg_tensor logits = vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(2, 1, 6, 6, 6)));
    assert_true(vg_shape_equal(vg_shape_of(logits), VG_SHAPE(2, 3, 6, 6, 6)));
    plan.patch[0] = 5;
    assert_false(vg_plan_refit(model, &plan));
    expect_error(ctx, VG_ERROR_SHAPE, "cannot take the patch [1,1,5,6,6]", "Concat");
}

static void other_classes_get_a_new_head_where_that_is_a_plain_convolution(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = from_monai;
    vg_module *model = import(ctx, INPUT LOGITS "p = Softmax y axis:1; out p f32 1,3,4,6,8", &plan);
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 4, 6, 8));
    vg_backward(vg_mean(vg_forward(model, x)));
    plan.classes = 5;
    assert_true(vg_plan_refit(model, &plan));
    vg_backward(vg_mean(vg_forward(model, x)));
    expect_values(vg_grad(vg_parameter(model, "head.bias")), 1e-6, VALUES(0.2, 0.2, 0.2, 0.2, 0.2));
    char text[VG_PLAN_BYTES];
    expect_identical(vg_forward(saved_and_loaded(ctx, model, &plan, text), x), vg_forward(model, x));

    plan = from_monai;
    model = import(ctx, INPUT STEM "w up.weight f32 4,3,1,1,1; y = ConvTranspose b up.weight; out y", &plan);
    plan.classes = 2;
    assert_true(vg_plan_refit(model, &plan));
    assert_int_equal(vg_shape_of(vg_forward(model, x)).dims[1], 2);

    plan = from_monai;
    model = import(ctx, INPUT LOGITS "z = Add y x; out z", &plan);
    plan.classes = 2;
    assert_false(vg_plan_refit(model, &plan));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "2 classes need a new head", "ends in Add");
}

static void a_plan_that_1_0_0_would_misread_names_another_network(void **state) {
    vg_context *ctx = *state;
    const vg_survey survey = {9, 1, 3, {5, 1, 1}, {40, 8, 8}, .windows = {{-40, 170, 99, 39}}};
    char text[VG_PLAN_BYTES];
    vg_plan plan = {.width = 1, .levels = 1, .preprocessing = {.orientation = "RAS", .axis_order = "zyx"}};
    vg_plan_complete(ctx, &plan, &survey, NULL);
    saved_and_loaded(ctx, vg_plan_model(ctx, &plan), &plan, text);
    assert_true(strstr(text, "\"network\":\"unet\"") && !strstr(text, "axis_order"));

    plan = (vg_plan){.width = 1, .levels = 1, .preprocessing.axis_order = "xyz"};
    vg_plan_complete(ctx, &plan, &survey, NULL);
    saved_and_loaded(ctx, vg_plan_model(ctx, &plan), &plan, text);
    assert_non_null(strstr(text, "\"network\":\"unet-2\""));
    assert_string_equal(plan.preprocessing.axis_order, "xyz");
    assert_true(plan.preprocessing.spacing[2] == 5 && plan.augmentation.flips[0] &&
                !plan.augmentation.flips[2]);

    // An imported network takes neither the data's voxel size nor its window.
    plan = from_monai;
    plan.preprocessing.normalization = VG_NORMALIZE_MIN_MAX;
    saved_and_loaded(ctx, import(ctx, SAMPLE_NETWORK, &plan), &plan, text);
    assert_non_null(strstr(text, "\"network\":\"imported\""));
    assert_null(vg_plan_optimizer(ctx, &plan, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "no steps");
    assert_true(vg_plan_complete(ctx, &plan, &survey, NULL));
    const vg_preprocessing *steps = &plan.preprocessing;
    assert_true(steps->normalization == VG_NORMALIZE_MIN_MAX && steps->spacing[0] == 0 &&
                steps->windows[0].high == 0);
    assert_true(plan.steps > 0 && plan.weight_decay > 0 && plan.augmentation.gamma > 0 &&
                !plan.augmentation.flips[0]);
    expect_near(plan.augmentation.shading, 0.125, 0);
    assert_null(vg_plan_model(ctx, &plan));
    expect_error(ctx, VG_ERROR_ARGUMENT, "imported");
    assert_null(vg_plan_load(ctx, file_of(SAMPLE_NETWORK).text, &plan));
    expect_error(ctx, VG_ERROR_FORMAT, "see vg_plan_import");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_model_gets_the_axes_in_the_order_that_it_states),
        CONTEXT_TEST(the_loader_turns_and_scales_scans_as_told),
        CONTEXT_TEST(a_final_softmax_and_further_outputs_are_left_out),
        CONTEXT_TEST(a_sigmoid_or_a_single_output_gives_regions),
        CONTEXT_TEST(only_a_head_of_single_voxels_runs_apart),
        CONTEXT_TEST(whatever_is_not_logits_for_each_voxel_is_refused),
        CONTEXT_TEST(a_patch_comes_from_the_file_or_must_suit_the_network),
        CONTEXT_TEST(other_classes_get_a_new_head_where_that_is_a_plain_convolution),
        CONTEXT_TEST(a_plan_that_1_0_0_would_misread_names_another_network),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
