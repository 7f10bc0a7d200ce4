// Plans for data of any geometry.
#include <string.h>

#include "tests/support/support.h"

static const vg_plan_options by_geometry = {.by_geometry = true, .memory_limit = (int64_t)64 << 30};

static vg_survey survey_of(const double spacing[3], const int64_t size[3]) {
    vg_survey survey = {.cases = 20, .channels = 1, .classes = 3};
    for (int axis = 0; axis < 3; axis++) {
        survey.spacing[axis] = survey.fine_spacing[axis] = spacing[axis];
        survey.extent[axis] = survey.cropped_extent[axis] = spacing[axis] * (double)size[axis];
    }
    return survey;
}

typedef struct triples {
    char text[4 * VG_MAX_UNET_STAGES + 1];
} triples;

// As in "111 122 222".
static triples list_of(const vg_plan *plan, bool of_kernels) {
    triples list = {""};
    for (int64_t i = 0; i < plan->levels; i++) {
        const int64_t same = of_kernels ? 3 : i ? 2 : 1, uniform[3] = {same, same, same}, *sizes = uniform;
        if (plan->architecture)
            sizes =
                of_kernels ? plan->architecture->stages[i].kernel_size : plan->architecture->stages[i].stride;
        for (int axis = 0; axis < 3; axis++) list.text[4 * i + axis] = (char)('0' + sizes[axis]);
        list.text[4 * i + 3] = i + 1 < plan->levels ? ' ' : '\0';
    }
    return list;
}

// The strides and kernels are what the planner of nnU-Net 2.8.1 gives.
static const struct {
    const char *name;
    double spacing[3];
    int64_t patch[3];
    const char *strides, *kernels;
} geometries[] = {
    {"prostate", {4, 0.6, 0.6}, {20, 320, 256}, "111 122 122 222 222 122 122", "133 133 333 333 333 333 333"},
    {"cardiac cine", {10, 1.5, 1.5}, {10, 256, 224}, "111 122 122 222 122 122", "133 133 333 333 333 333"},
    {"whole-body CT", {1.5, 1.5, 1.5}, {128, 128, 128}, "111 222 222 222 222 222", "333 333 333 333 333 333"},
    {"abdominal CT", {2.5, 0.8, 0.8}, {64, 192, 160}, "111 122 222 222 222 222", "133 333 333 333 333 333"},
    {"hippocampus", {1, 1, 1}, {40, 56, 40}, "111 222 222 222", "333 333 333 333"},
    {"left atrium", {1.37, 1.25, 1.25}, {80, 192, 160}, "111 222 222 222 222 122", "333 333 333 333 333 333"},
    {"spleen", {5, 0.8, 0.8}, {40, 224, 224}, "111 122 122 222 222 222", "133 133 333 333 333 333"},
    {"sagittal knee", {0.36, 0.36, 3}, {192, 192, 24}, "111 221 221 221 222 222", "331 331 331 333 333 333"},
    {"coronal stack", {0.9, 6, 0.9}, {160, 16, 192}, "111 212 212 222 222 212", "313 313 333 333 333 333"},
    {"retinal OCT",
     {0.12, 0.004, 0.012},
     {24, 512, 192},
     "111 121 122 122 122 222 222",
     "131 133 133 133 333 333 333"},
    {"a long thin vessel",
     {0.5, 0.5, 0.5},
     {256, 24, 24},
     "111 222 222 211 211 211",
     "333 333 333 333 333 333"},
};

static void a_patch_gets_the_stages_that_nnunet_gives_it(void **state) {
    for (int i = 0; i < COUNT_OF(geometries); i++) {
        const vg_survey survey = survey_of(geometries[i].spacing, geometries[i].patch);
        vg_plan plan = {0};
        memcpy(plan.patch, geometries[i].patch, sizeof plan.patch);
        assert_true(vg_plan_complete(*state, &plan, &survey, &by_geometry));
        assert_string_equal(list_of(&plan, false).text, geometries[i].strides);
        assert_string_equal(list_of(&plan, true).text, geometries[i].kernels);
        assert_int_equal(plan.network == VG_NETWORK_UNET, strcmp(geometries[i].name, "hippocampus") == 0);
        if (plan.levels > 5) assert_int_equal(plan.architecture->stages[plan.levels - 1].width, 320);
    }
}

static void a_chosen_patch_fits_its_limits(void **state) {
    for (int i = 0; i < COUNT_OF(geometries); i++) {
        const vg_survey survey = survey_of(geometries[i].spacing, geometries[i].patch);
        for (int64_t memory = (int64_t)1 << 24; memory < (int64_t)1 << 36; memory *= 16) {
            vg_plan plan = {0};
            assert_true(vg_plan_complete(*state, &plan, &survey,
                                         &(vg_plan_options){memory, 500000, .by_geometry = true}));
            assert_true(plan.batch == 2 && 2 * vg_plan_patch_bytes(&plan) <= memory);
            assert_true(plan.patch[0] * plan.patch[1] * plan.patch[2] <= 500000);
        }
    }
}

static void a_chosen_patch_is_the_nearest_that_the_levels_can_halve(void **state) {
    vg_survey survey = survey_of((double[]){1, 1, 1}, (int64_t[]){36, 50, 37});
    survey.cases = 100;
    vg_plan plan = {0}, plain = {0};
    assert_true(vg_plan_complete(*state, &plan, &survey, &by_geometry) && plan.levels == 4);
    assert_memory_equal(plan.patch, ((int64_t[]){32, 48, 40}), sizeof plan.patch);
    assert_int_equal(plan.steps, 2200); // 40 passes over 66,600 voxels a case, at 122,880 a step
    assert_true(vg_plan_complete(*state, &plain, &survey, NULL) && plain.steps == 3000);
    assert_memory_equal(plain.patch, ((int64_t[]){40, 56, 40}), sizeof plain.patch);
}

static void few_thick_slices_take_the_finer_spacing(void **state) {
    vg_survey survey = survey_of((double[]){4, 0.6, 0.6}, (int64_t[]){20, 320, 320});
    survey.fine_spacing[0] = 3;
    vg_plan plan = {0}, plain = {0};
    assert_true(vg_plan_complete(*state, &plan, &survey, &by_geometry) && plan.preprocessing.spacing[0] == 3);
    // Without the option, a program gets the plain U-Net on the median spacing.
    assert_true(vg_plan_complete(*state, &plain, &survey, NULL) && plain.preprocessing.spacing[0] == 4);
    assert_true(plain.network == VG_NETWORK_UNET && plain.levels == 3);
}

static void single_slices_get_a_flat_network(void **state) {
    const vg_survey survey = survey_of((double[]){0.1, 1, 1}, (int64_t[]){1, 30, 60});
    vg_plan plan = {0};
    assert_true(vg_plan_complete(*state, &plan, &survey, &by_geometry));
    assert_string_equal(list_of(&plan, false).text, "111 122 122 122");
    assert_string_equal(list_of(&plan, true).text, "133 133 133 133");
    assert_true(plan.batch == 16 && plan.preprocessing.spacing[0] == 0);
    assert_true(plan.augmentation.rotation[0] > 0 &&
                plan.augmentation.rotation[1] + plan.augmentation.rotation[2] == 0);
}

static void the_residual_preset_has_nnunets_blocks(void **state) {
    const vg_survey survey = survey_of((double[]){1, 1, 1}, (int64_t[]){64, 64, 64});
    vg_plan plan = {0}, tiny = {.patch = {4, 4, 4}};
    assert_true(vg_plan_complete(*state, &plan, &survey, &(vg_plan_options){.residual = true}));
    assert_true(plan.architecture->residual && plan.levels == 5);
    for (int i = 0; i < 5; i++) assert_int_equal(plan.architecture->stages[i].encoder_depth, "13466"[i] - '0');
    vg_plan_complete(*state, &tiny, &survey, &(vg_plan_options){.residual = true});
    expect_error(*state, VG_ERROR_ARGUMENT, "need two levels or more");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_patch_gets_the_stages_that_nnunet_gives_it),
        CONTEXT_TEST(a_chosen_patch_fits_its_limits),
        CONTEXT_TEST(a_chosen_patch_is_the_nearest_that_the_levels_can_halve),
        CONTEXT_TEST(few_thick_slices_take_the_finer_spacing),
        CONTEXT_TEST(single_slices_get_a_flat_network),
        CONTEXT_TEST(the_residual_preset_has_nnunets_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
