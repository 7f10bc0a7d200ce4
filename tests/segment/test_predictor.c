// The predictor, as a product that embeds it would use it.
#include "tests/support/files.h"

// A model whose output k is weights[k] * intensity + biases[k].
static vg_module *linear_model(vg_context *ctx, const double *weights, int64_t outputs, const double *biases) {
    vg_module *model = vg_conv3d_layer(ctx, 1, outputs, &(vg_conv_layer_options){.kernel_size = {1, 1, 1}});
    vg_write(vg_parameter(model, "weight"), VG_F64, weights, outputs);
    vg_write(vg_parameter(model, "bias"), VG_F64, biases, outputs);
    return model;
}

static const vg_plan two_classes = {
    .channels = 1, .classes = 2, .patch = {1, 1, 2}, .preprocessing.keep_intensities = true};

// Class 1 where the intensity is above the level.
static vg_predictor *threshold_at(vg_context *ctx, double level) {
    vg_predictor *predictor = vg_predictor_create(ctx, NULL);
    vg_predictor_add(predictor, linear_model(ctx, VALUES(0, 1), (double[]){0, -level}), &two_classes);
    return predictor;
}

static const int16_t ramp_values[] = {-3, -1, 1, 3, 5, 7};
static const vg_voxels ramp = {ramp_values, VG_VOXEL_I16, .size = {1, 1, 6}};

static void the_callers_buffer_gets_a_mask_on_its_own_grid(void **state) {
    vg_context *ctx = *state;
    vg_predictor *predictor = threshold_at(ctx, 0);
    vg_voxels scan = ramp;
    scan.intercept = -4;
    scan.geometry = vg_geometry_from_lps((double[]){5, 6, 7}, NULL, NULL);
    const vg_prediction result = vg_predictor_run(predictor, &scan, NULL);
    expect_values(result.mask, 0, VALUES(0, 0, 0, 0, 1, 1));
    assert_true(vg_is_none(result.probabilities) && result.geometry.sform[1][3] == -6);
    assert_true(vg_predictor_model_count(predictor) == 1 && vg_predictor_plan(predictor)->classes == 2);
}

static void calling_again_takes_no_more_memory(void **state) {
    vg_context *ctx = *state;
    vg_predictor *predictor = threshold_at(ctx, 0);
    vg_memory_stats after[3];
    for (int i = 0; i < 3; i++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_prediction result =
            vg_predictor_run(predictor, &ramp, &(vg_prediction_options){.probabilities = true});
        expect_near(vg_item(vg_sum(result.probabilities)), 6, 1e-5);
        vg_scope_end(scope);
        assert_false(vg_is_valid(result.mask) || vg_is_valid(result.probabilities));
        after[i] = vg_memory_statistics(ctx);
    }
    assert_true(after[2].used_bytes == after[1].used_bytes &&
                after[2].system_requests == after[1].system_requests);
}

typedef struct listener {
    int calls, stop_at;
    double last;
} listener;

static bool hear(void *user, double share) {
    listener *self = user;
    assert_true(self->calls ? share > self->last : share == 0);
    self->last = share;
    return ++self->calls != self->stop_at;
}

static void progress_runs_from_0_to_1_and_can_cancel_at_any_point(void **state) {
    vg_context *ctx = *state;
    vg_predictor *predictor = vg_predictor_create(ctx, NULL);
    vg_module *model = linear_model(ctx, VALUES(0, 1), (double[]){0, 0});
    vg_predictor_add(predictor, model, &two_classes);
    listener whole = {0};
    vg_predictor_run(predictor, &ramp, &(vg_prediction_options){.progress = hear, .user = &whole});
    assert_true(whole.calls == 1 + 5 + 1 && whole.last == 1);
    const int64_t used = vg_memory_statistics(ctx).used_bytes;
    for (int stop_at = 1; stop_at <= whole.calls; stop_at++) {
        listener stopping = {.stop_at = stop_at};
        const vg_prediction result = vg_predictor_run(
            predictor, &ramp,
            &(vg_prediction_options){.probabilities = true, .progress = hear, .user = &stopping});
        expect_error(ctx, VG_ERROR_CANCELLED, "cancelled");
        assert_false(vg_is_valid(result.mask) || vg_is_valid(result.probabilities));
        assert_true(stopping.calls == stop_at && vg_module_is_training(model));
        assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
    }
    expect_values(vg_predictor_run(predictor, &ramp, NULL).mask, 0, VALUES(0, 0, 1, 1, 1, 1));
}

static void regions_are_painted_in_their_order(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = two_classes;
    plan.classes = 10;
    plan.sigmoid = true;
    plan.regions = (const vg_region[]){{.label = 9}, {.label = 4}};
    plan.region_count = 2;
    for (int convention = 0; convention < 2; convention++) {
        vg_predictor *predictor = vg_predictor_create(ctx, NULL);
        plan.preprocessing.convention = (vg_convention)convention;
        vg_predictor_add(predictor, linear_model(ctx, VALUES(1, 1), (double[]){0, -4}), &plan);
        expect_values(vg_predictor_run(predictor, &ramp, NULL).mask, 0, VALUES(0, 0, 9, 9, 4, 4));
    }
}

static void what_is_cropped_away_is_background(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = two_classes;
    plan.preprocessing.convention = VG_CONVENTION_NNUNET;
    vg_predictor *predictor = vg_predictor_create(ctx, NULL);
    vg_predictor_add(predictor, linear_model(ctx, VALUES(0, 0), (double[]){0, log(3)}), &plan);
    const vg_voxels scan = {(const uint8_t[]){0, 0, 0, 0, 0, 7, 0, 7}, VG_VOXEL_U8, .size = {2, 1, 4}};
    const vg_prediction result =
        vg_predictor_run(predictor, &scan, &(vg_prediction_options){.probabilities = true});
    expect_values(result.mask, 0, VALUES(0, 0, 0, 0, 0, 1, 1, 1));
    expect_values(result.probabilities, 1e-6,
                  VALUES(1, 1, 1, 1, 1, 0.25, 0.25, 0.25, 0, 0, 0, 0, 0, 0.75, 0.75, 0.75));
}

// The first and the third model share their windows, and the second has a patch of its own.
static void every_model_of_an_ensemble_counts_the_same(void **state) {
    vg_context *ctx = *state;
    static const double levels[] = {-2, 6, 5};
    vg_predictor *predictor = vg_predictor_create(ctx, NULL);
    double expected[12] = {0};
    for (int i = 0; i < 3; i++) {
        vg_plan plan = two_classes;
        plan.patch[2] = i == 1 ? 5 : 2;
        vg_predictor_add(predictor, linear_model(ctx, VALUES(0, 1), (double[]){0, -levels[i]}), &plan);
        for (int x = 0; x < 6; x++) expected[6 + x] += 1 / (1 + exp(levels[i] - ramp_values[x])) / 3;
    }
    for (int x = 0; x < 6; x++) expected[x] = 1 - expected[6 + x];
    expect_values(
        vg_predictor_run(predictor, &ramp, &(vg_prediction_options){.probabilities = true}).probabilities, 1e-6,
        expected, 12);
    const vg_prediction result = vg_predictor_run(predictor, &ramp, NULL);
    expect_values(result.mask, 0, VALUES(0, 0, 0, 0, 1, 1));
    assert_true(vg_is_none(result.probabilities));
}

static void a_model_of_another_task_is_refused(void **state) {
    vg_context *ctx = *state;
    vg_predictor *predictor = vg_predictor_create(ctx, NULL);
    vg_predictor_run(predictor, &ramp, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "has no model");
    vg_plan plan = two_classes;
    plan.class_names = (const char *[]){"background", "liver"};
    assert_true(vg_predictor_add(predictor, linear_model(ctx, VALUES(0, 1), (double[]){0, 0}), &plan));
    vg_module *other = linear_model(ctx, VALUES(0, 1, 2), (double[]){0, 0, 0});
    plan.class_names = (const char *[]){"background", "spleen"};
    assert_false(vg_predictor_add(predictor, other, &plan));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"liver\"", "\"spleen\"");
    plan = two_classes;
    plan.classes = 3;
    assert_false(vg_predictor_add(predictor, other, &plan));
    expect_error(ctx, VG_ERROR_SHAPE, "to 2 classes", "to 3 classes");
    assert_false(vg_predictor_load(predictor, "missing.gguf", NULL));
    expect_error(ctx, VG_ERROR_IO, "missing.gguf");
    assert_int_equal(vg_predictor_model_count(predictor), 1);

    // A plan that is wrong about its model is found out at the first window.
    assert_true(vg_predictor_add(predictor, other, &two_classes));
    vg_predictor_run(predictor, &ramp, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "but gives [1,3,1,1,2]");
}

static void a_bad_scan_is_an_error(void **state) {
    vg_context *ctx = *state;
    vg_predictor *predictor = threshold_at(ctx, 0);
    const struct {
        vg_voxels scan;
        vg_status status;
        const char *cause;
    } cases[] = {{{NULL, VG_VOXEL_I16, .size = {1, 1, 1}}, VG_ERROR_ARGUMENT, "values are NULL"},
                 {{ramp_values, .size = {1, 1, 6}}, VG_ERROR_ARGUMENT, "type"},
                 {{ramp_values, VG_VOXEL_I16, .size = {1, 6}}, VG_ERROR_ARGUMENT, "a side of the scan"},
                 {{ramp_values, VG_VOXEL_I16, 2, .size = {1, 1, 3}},
                  VG_ERROR_SHAPE,
                  "2 channel(s), but the model takes 1"},
                 {{ramp_values, VG_VOXEL_I16, .size = {1, 1, 6}, .slope = NAN}, VG_ERROR_ARGUMENT, "slope"},
                 {{ramp_values, VG_VOXEL_I16, .size = {1, 1, 6}, .geometry.sform_code = 1},
                  VG_ERROR_FORMAT,
                  "no inverse"},
                 {{(const float[]){0, NAN}, VG_VOXEL_F32, .size = {1, 1, 2}}, VG_ERROR_FORMAT, "NaN"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_false(vg_is_valid(vg_predictor_run(predictor, &cases[i].scan, NULL).mask));
        expect_error(ctx, cases[i].status, cases[i].cause);
    }
}

// Case i has i voxels above zero, and case 3 cannot be read.
static vg_scan read_numbered(vg_context *ctx, int64_t index, void *user) {
    vg_context **readers = user;
    readers[index] = ctx;
    if (index == 3) vg_fail(ctx, VG_ERROR_IO, "the third case is broken");
    const float values[] = {-0.5f, -1.5f, -2.5f, -3.5f, -4.5f, -5.5f};
    return (vg_scan){.image =
                         vg_add_scalar(vg_from_data(ctx, VG_F32, VG_SHAPE(1, 1, 1, 6), values), (double)index)};
}

static void the_next_case_is_read_meanwhile(void **state) {
    vg_context *ctx = *state, *readers[6] = {0};
    vg_predictor *predictor = threshold_at(ctx, 0);
    vg_dataset *cases =
        vg_dataset_create(ctx, 6, read_numbered, readers, &(vg_dataset_options){.unlabelled = true});
    static const int order[] = {0, 1, 2, 3, 4, 5, 1, 4};
    for (int i = 0; i < COUNT_OF(order); i++) {
        const int index = order[i];
        vg_tensor mask =
            vg_predictor_run_case(predictor, cases, index, &(vg_prediction_options){.read_ahead = true}).mask;
        if (index == 3)
            expect_error(ctx, VG_ERROR_IO, "the third case is broken");
        else
            expect_near(vg_item(vg_sum(vg_cast(mask, VG_F32))), index, 0);
        assert_true((readers[index] != ctx) == (i == 1 || i == 2 || i == 5));
    }
    // The last case is still being read, which neither of these may disturb.
    vg_dataset_destroy(cases);
    vg_predictor_destroy(predictor);
}

static void a_context_may_end_while_a_case_is_read(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(NULL), *readers[2] = {0};
    vg_predictor *predictor = threshold_at(ctx, 0);
    vg_predictor_run_case(
        predictor, vg_dataset_create(ctx, 2, read_numbered, readers, &(vg_dataset_options){.unlabelled = true}),
        0, &(vg_prediction_options){.read_ahead = true});
    expect_ok(ctx);
    vg_context_destroy(ctx);
    assert_non_null(readers[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_callers_buffer_gets_a_mask_on_its_own_grid),
        CONTEXT_TEST(calling_again_takes_no_more_memory),
        CONTEXT_TEST(progress_runs_from_0_to_1_and_can_cancel_at_any_point),
        CONTEXT_TEST(regions_are_painted_in_their_order),
        CONTEXT_TEST(what_is_cropped_away_is_background),
        CONTEXT_TEST(every_model_of_an_ensemble_counts_the_same),
        CONTEXT_TEST(a_model_of_another_task_is_refused),
        CONTEXT_TEST(a_bad_scan_is_an_error),
        CONTEXT_TEST(the_next_case_is_read_meanwhile),
        cmocka_unit_test(a_context_may_end_while_a_case_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
