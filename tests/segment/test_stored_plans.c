// What a stored plan holds beyond version 1.0.0: stages, conventions, class names and regions.
#include <string.h>

#include "tests/support/files.h"
#include "tests/support/nnunet_folder.h"
#include "tests/support/scan_folder.h"

static char text[VG_MAX_PLAN_BYTES];

static const char *text_of(vg_context *ctx, const vg_plan *plan) {
    vg_plan_to_json(ctx, plan, text, sizeof text);
    return text;
}

static vg_module *load_with(vg_context *ctx, vg_module *model, const char *stored, vg_plan *plan) {
    const test_path path = scratch_path("planned.gguf");
    vg_module_save(model, path.text,
                   &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, stored, NULL}});
    return vg_plan_load(ctx, path.text, plan);
}

static vg_plan plain_plan(void) {
    return (vg_plan){
        .channels = 2, .classes = 3, .width = 2, .levels = 2, .patch = {4, 4, 4}, .batch = 1, .steps = 1};
}

static void a_staged_plan_comes_back_whole(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = tiny_nnunet_plan(), loaded;
    vg_unet_architecture architecture = *plan.architecture;
    architecture.residual = architecture.no_bias = true;
    architecture.negative_slope = VG_ZERO;
    plan.architecture = &architecture;
    plan.channels = 3;
    plan.lora_rank = 2;
    plan.preprocessing.channel_normalizations[1] = VG_NORMALIZE_MASKED_Z_SCORE;
    plan.preprocessing.channel_normalizations[2] = VG_NORMALIZE_NONE;
    vg_module *model = vg_plan_model(ctx, &plan), *again = load_with(ctx, model, text_of(ctx, &plan), &loaded);
    assert_non_null(strstr(text, "\"network\":\"staged-unet\""));
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 3, 8, 4, 4));
    expect_identical(vg_forward(again, x), vg_forward(model, x));
    assert_memory_equal(loaded.architecture->stages, architecture.stages, 3 * sizeof(vg_unet_stage));
    assert_memory_equal(loaded.preprocessing.channel_normalizations, plan.preprocessing.channel_normalizations,
                        VG_MAX_WINDOWS);
    assert_int_equal(loaded.preprocessing.convention, VG_CONVENTION_NNUNET);
    assert_true(loaded.sigmoid && loaded.region_count == 2 && !loaded.class_names[1]);
    assert_string_equal(loaded.class_names[2], "core");
    assert_string_equal(loaded.regions[0].name, "whole");
    assert_memory_equal(loaded.regions[0].members, ((int64_t[]){1, 2}), 2 * sizeof(int64_t));
    assert_int_equal(loaded.regions[1].label, 2);
}

static void what_version_1_would_misread_goes_under_another_name(void **state) {
    vg_context *ctx = *state;
    vg_plan plans[5];
    for (int i = 0; i < COUNT_OF(plans); i++) plans[i] = plain_plan();
    plans[0].class_names = (const char *[]){"air", "bone", "fat"};
    plans[1].sigmoid = true;
    plans[2].preprocessing.convention = VG_CONVENTION_NNUNET;
    plans[3].preprocessing.channel_normalizations[1] = VG_NORMALIZE_MIN_MAX;
    plans[4].preprocessing.normalization = VG_NORMALIZE_NONE;
    for (int i = 0; i < COUNT_OF(plans); i++) {
        vg_plan loaded;
        vg_module *model = load_with(ctx, vg_plan_model(ctx, &plans[i]), text_of(ctx, &plans[i]), &loaded);
        assert_non_null(strstr(text, i == 0 ? "\"network\":\"unet\"" : "\"network\":\"unet-2\""));
        assert_int_equal(vg_numel(vg_parameter(model, "head.bias")), i == 1 ? 2 : 3);
        assert_int_equal(loaded.preprocessing.normalization, plans[i].preprocessing.normalization);
    }
}

static void all_classes_fit_with_long_names_up_to_a_stated_limit(void **state) {
    vg_context *ctx = *state;
    static char letters[VG_MAX_CLASSES][256];
    const char *names[VG_MAX_CLASSES];
    for (int i = 0; i < VG_MAX_CLASSES; i++) {
        snprintf(letters[i], sizeof letters[i], "\"\n\xC3\xA4%0200d", i);
        names[i] = letters[i];
    }
    vg_plan plan = plain_plan(), loaded;
    plan.classes = VG_MAX_CLASSES;
    plan.class_names = names;
    assert_non_null(load_with(ctx, vg_plan_model(ctx, &plan), text_of(ctx, &plan), &loaded));
    assert_string_equal(loaded.class_names[255], names[255]);
    for (int i = 0; i < VG_MAX_CLASSES; i++) memset(letters[i], 'x', 255);
    assert_null(vg_plan_model(ctx, &plan));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "class names and regions take", "the limit is 57344");
}

static void faults_in_the_new_fields_are_refused(void **state) {
    vg_context *ctx = *state;
    static const char *const messages[] = {
        "needs regions and sigmoid", "a region's label",     "a region's member",     "member_count",
        "multiples of 4x2x2",        "and larger than that", "needs an architecture", "needs the network"};
    vg_plan plans[COUNT_OF(messages)];
    for (int i = 0; i < COUNT_OF(plans); i++) plans[i] = tiny_nnunet_plan();
    plans[0].sigmoid = false;
    plans[1].classes = 2;
    plans[1].regions++;
    plans[1].region_count = 1;
    plans[2].classes = 2;
    plans[3].regions = (vg_region[]){{.label = 1, .member_count = 1}, {.label = 2}};
    plans[4].patch[0] = 6;
    memcpy(plans[5].patch, (int64_t[]){4, 2, 2}, sizeof plans[5].patch);
    plans[6].architecture = NULL;
    plans[7].network = VG_NETWORK_IMPORTED;
    for (int i = 0; i < COUNT_OF(plans); i++) {
        assert_null(vg_plan_model(ctx, &plans[i]));
        expect_error(ctx, VG_ERROR_ARGUMENT, messages[i]);
    }
}

static void damaged_texts_are_refused(void **state) {
    vg_context *ctx = *state;
    static const struct {
        const char *from, *to, *message;
        vg_status status;
    } edits[] = {{"\"nnunet\"", "\"other\"", "convention \"other\"", VG_ERROR_UNSUPPORTED},
                 {"\"sigmoid\":true", "\"sigmoid\":1", "must be a boolean", VG_ERROR_FORMAT},
                 {",null,", ",", "\"class_names\" in its metadata must have 3", VG_ERROR_FORMAT},
                 {",null,", ",7,", "text or null", VG_ERROR_FORMAT},
                 {"\"members\":[1,2]", "\"members\":[1,2.5]", "whole numbers", VG_ERROR_FORMAT},
                 {"\"stages\"", "\"levels\"", "2 to 12 \"stages\"", VG_ERROR_FORMAT},
                 {"\"kernel_size\":[3,", "\"kernel_size\":[0,", "kernel_size", VG_ERROR_ARGUMENT},
                 {"\"width\":8", "\"width\":4096", "cannot hold", VG_ERROR_FORMAT},
                 {"\"sigmoid\"", "\"channel_normalizations\":{\"16\":\"none\"},\"sigmoid\"",
                  "channels below 16", VG_ERROR_FORMAT}};
    const vg_plan plan = tiny_nnunet_plan();
    vg_module *model = vg_plan_model(ctx, &plan);
    for (int i = 0; i < COUNT_OF(edits); i++) {
        const char *at = strstr(text_of(ctx, &plan), edits[i].from);
        char edited[VG_PLAN_BYTES];
        assert_non_null(at);
        snprintf(edited, sizeof edited, "%.*s%s%s", (int)(at - text), text, edits[i].to,
                 at + strlen(edits[i].from));
        assert_null(load_with(ctx, model, edited, NULL));
        expect_error(ctx, edits[i].status, edits[i].message);
    }
}

static void completing_keeps_the_preprocessing_and_the_flips_of_nnunet(void **state) {
    vg_context *ctx = *state;
    const vg_survey survey = {9, 1, 3, {3, 3, 3}, {40, 40, 40}, .windows = {{-9, 9, 0, 2}}, .has_sides = true};
    vg_plan plan = tiny_nnunet_plan();
    plan.preprocessing.windows[0] = (vg_intensity_window){0};
    assert_true(vg_plan_complete(ctx, &plan, &survey, NULL));
    assert_true(plan.preprocessing.windows[0].high == 0 && plan.preprocessing.spacing[1] == 0.5);
    assert_memory_equal(plan.augmentation.flips, ((bool[]){true, false, true}), 3);
    assert_true(plan.augmentation.scaling > 0 && plan.steps > 0 && plan.batch == 2);
}

static void data_with_other_classes_gives_new_names_and_new_heads(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "named");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 1, \"b\": 2, \"c\": 3}}");
    vg_plan plan = tiny_nnunet_plan();
    vg_module *model = vg_plan_model(ctx, &plan);
    plan.classes = 4;
    assert_true(vg_plan_name_classes(ctx, &plan, vg_dataset_open(ctx, in_folder("").text, NULL)));
    assert_true(!plan.sigmoid && plan.region_count == 0 && vg_plan_refit(model, &plan));
    assert_string_equal(plan.class_names[3], "c");
    assert_true(vg_shape_equal(vg_shape_of(vg_parameter(model, "decoder.seg_layers.0.weight")),
                               VG_SHAPE(4, 8, 1, 1, 1)));
    assert_int_equal(vg_shape_of(vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 8, 4, 4)))).dims[1], 4);

    write_text("dataset.json",
               "{\"labels\": {\"background\": 0, \"all\": [3, 1, 1]}, \"regions_class_order\": [2]}");
    assert_true(vg_plan_name_classes(ctx, &plan, vg_dataset_open(ctx, in_folder("").text, NULL)));
    assert_true(plan.sigmoid && vg_plan_outputs(&plan) == 1);
    assert_true(plan.regions[0].label == 2 && plan.regions[0].member_count == 2 &&
                plan.regions[0].members[0] == 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_staged_plan_comes_back_whole),
        CONTEXT_TEST(what_version_1_would_misread_goes_under_another_name),
        CONTEXT_TEST(all_classes_fit_with_long_names_up_to_a_stated_limit),
        CONTEXT_TEST(faults_in_the_new_fields_are_refused),
        CONTEXT_TEST(damaged_texts_are_refused),
        CONTEXT_TEST(completing_keeps_the_preprocessing_and_the_flips_of_nnunet),
        CONTEXT_TEST(data_with_other_classes_gives_new_names_and_new_heads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
