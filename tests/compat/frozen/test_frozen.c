// What earlier versions have stored still opens, whole. Each version that changes a format adds a folder here.
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/compat/frozen/contents.h"
#include "tests/support/files.h"
#include "tests/support/programs.h"

static test_path folder;

#define STORED(name) path_within(folder.text, name).text

static void tensors_have_their_values(void **state) {
    vg_context *ctx = *state;
    vg_nifti_geometry geometry;
    vg_safetensors *safetensors = vg_safetensors_open(ctx, STORED("values.safetensors"));
    vg_gguf *gguf = vg_gguf_open(ctx, STORED("values.gguf"));
    const vg_tensor all[] = {vg_npy_read(ctx, STORED("values.npy")),
                             vg_nifti_read(ctx, STORED("values.nii.gz"), &geometry, NULL),
                             vg_safetensors_read(safetensors, "values"), vg_gguf_read(gguf, "values")};
    for (int i = 0; i < COUNT_OF(all); i++)
        expect_identical(all[i], tensor_of(ctx, VG_F32, STORED_SHAPE, STORED_VALUES));
    assert_memory_equal(geometry.sform, stored_geometry.sform, sizeof geometry.sform);
    assert_string_equal(vg_safetensors_metadata(safetensors, "key"), "text");
    assert_string_equal(vg_gguf_metadata(gguf, "key"), "text");
}

static void expect_stored(vg_context *ctx, vg_tensor found, const char *file, const char *name) {
    vg_tensor expected = vg_npz_read(vg_npz_open(ctx, STORED(file)), name);
    double *values = values_of(expected);
    expect_values(found, 1e-4, values, vg_numel(expected));
    free(values);
}

static void models_give_the_logits_that_they_gave(void **state) {
    vg_context *ctx = *state;
    for (int i = 0; i < COUNT_OF(stored_models); i++)
        expect_stored(ctx, logits_of(ctx, folder.text, stored_models[i]), "logits.npz", stored_models[i]);
    vg_plan plan;
    vg_plan_load(ctx, STORED("model.safetensors"), &plan);
    assert_true(plan.preprocessing.windows[0].low == -1 && plan.preprocessing.windows[0].high == 2);
    assert_true(plan.augmentation.deformation == 0.05 && plan.augmentation.shading == 0.5);
}

// Predicts the stored scan, whose mask is called `name`, and returns that mask.
static vg_tensor expect_stored_mask(vg_context *ctx, const char *model, const char *scan, const char *name) {
    const test_path masks = scratch_path("masks");
    expect_outcome(RUN("voxgrad", "predict", STORED(model), STORED(scan), "--out", masks.text, "--overwrite"),
                   0, masks.text, "");
    vg_tensor mask = vg_nifti_read(ctx, path_within(masks.text, name).text, NULL, NULL);
    expect_identical(mask, vg_nifti_read(ctx, path_within(STORED("masks"), name).text, NULL, NULL));
    return mask;
}

static void a_model_gives_the_mask_that_it_gave(void **state) {
    expect_stored_mask(*state, "model.safetensors", "scan.nii.gz", "scan.nii.gz");
}

static void adapters_optimizers_and_schedules_go_on_as_they_did(void **state) {
    vg_context *ctx = *state;
    for (int file = 0; file < COUNT_OF(small_files); file++) {
        vg_module *model = small_model(ctx);
        vg_optimizer *optimizer = file == SGD_FILE ? vg_sgd(ctx, vg_parameters(model), 1, NULL)
                                                   : vg_adam(ctx, vg_parameters(model), 1, 0, NULL);
        if (file == ADAPTER_FILE)
            assert_true(vg_lora_load(model, STORED(small_files[file]), NULL));
        else
            assert_int_equal(vg_training_load(model, optimizer, STORED(small_files[file]), NULL), 2);
        expect_stored(ctx, train_small(ctx, model, optimizer, file == ADAPTER_FILE ? 0 : LATER_STEPS),
                      "outputs.npz", small_files[file]);
    }
}

static void a_checkpoint_loses_nothing_on_its_way_through_an_optimizer(void **state) {
    vg_context *ctx = *state;
    vg_plan plan;
    test_path stored = path_within(folder.text, "training/checkpoint.safetensors"),
              again = scratch_path("again.safetensors");
    vg_module *model = vg_plan_load(ctx, stored.text, &plan);
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1, 0, NULL);
    vg_training_save(model, optimizer, vg_training_load(model, optimizer, stored.text, NULL), again.text, NULL);
    vg_safetensors *before = vg_safetensors_open(ctx, stored.text),
                   *after = vg_safetensors_open(ctx, again.text);
    assert_int_equal(vg_safetensors_count(before), 3 * vg_parameters(model).count);
    for (int64_t i = 0; i < vg_safetensors_count(before); i++) {
        const char *name = vg_safetensors_name(before, i);
        expect_identical(vg_safetensors_read(after, name), vg_safetensors_read(before, name));
    }
    assert_string_equal(vg_safetensors_metadata(after, "voxgrad.training"),
                        vg_safetensors_metadata(before, "voxgrad.training"));
}

static void copy_file(const char *from, const char *to) {
    FILE *source = fopen(from, "r"), *copy = fopen(to, "w");
    assert_true(source && copy);
    for (int byte; (byte = getc(source)) != EOF;) putc(byte, copy);
    assert_true(fclose(source) == 0 && fclose(copy) == 0);
}

static test_path copy_of(const char *run, const char *checkpoint) {
    static int copies; // each version's run needs a folder of its own
    char name[64];
    snprintf(name, sizeof name, "%s-%d", run, copies++);
    test_path copy = scratch_path(name);
    mkdir(copy.text, 0700);
    copy_file(path_within(STORED(run), checkpoint).text, path_within(copy.text, checkpoint).text);
    copy_file(path_within(STORED(run), "log.csv").text, path_within(copy.text, "log.csv").text);
    return copy;
}

static void expect_resumed_and_trained(outcome result) {
    expect_outcome(result, 0, "class ", "resuming after step");
    assert_true(strtod(strstr(result.out, "mean Dice ") + strlen("mean Dice "), NULL) > 0.95);
}

static void stopped_runs_resume(void **state) {
    (void)state;
    expect_resumed_and_trained(RUN("voxgrad", "train", STORED("data.npz"), "--out",
                                   copy_of("training", "checkpoint.safetensors").text, "--resume"));
    setenv("VOXGRAD_PRECISION", "mixed", 1); // which meant nothing when the run began
    outcome tuned = RUN("voxgrad", "finetune", STORED("model.safetensors"), STORED("data.npz"), "--out",
                        copy_of("finetuning", "checkpoint.gguf").text, "--resume");
    unsetenv("VOXGRAD_PRECISION");
    expect_resumed_and_trained(tuned);
    assert_non_null(strstr(tuned.err, "\nprecision f32\n"));
}

// ---- From version 1.1.0 on ----

static void images_have_their_values_and_places(void **state) {
    vg_context *ctx = *state;
    const char *const names[] = {"values.nrrd", "values.mha", "values.seg.nrrd"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        vg_nifti_geometry geometry;
        vg_tensor values = tensor_of(ctx, VG_F32, STORED_SHAPE, STORED_VALUES);
        if (strstr(names[i], ".seg.")) values = vg_cast(vg_cast(values, VG_U8), VG_F32);
        expect_identical(vg_image_read(ctx, STORED(names[i]), &geometry, NULL), values);
        for (int at = 0; at < 12; at++)
            expect_near(geometry.sform[at / 4][at % 4], stored_geometry.sform[at / 4][at % 4], 1e-12);
    }
}

static void planned_models_give_the_logits_that_they_gave(void **state) {
    vg_context *ctx = *state;
    for (int i = 0; i < COUNT_OF(planned_models); i++)
        expect_stored(ctx, planned_logits_of(ctx, folder.text, planned_models[i]), "planned.npz",
                      planned_models[i]);
}

// Each key of the stored text, which a later version may add to, comes back with its value.
static bool holds_all_of(json_t *found, json_t *stored) {
    if (!json_is_object(stored)) return json_equal(found, stored);
    for (void *at = json_object_iter(stored); at; at = json_object_iter_next(stored, at))
        if (!holds_all_of(json_object_get(found, json_object_iter_key(at)), json_object_iter_value(at)))
            return false;
    return true;
}

static void plans_lose_nothing(void **state) {
    vg_context *ctx = *state;
    static char before[VG_MAX_PLAN_BYTES], after[VG_MAX_PLAN_BYTES];
    for (int i = 0; i < COUNT_OF(planned_models); i++) {
        if (!strstr(planned_models[i], ".safetensors") && !strstr(planned_models[i], ".gguf")) continue;
        vg_plan plan;
        vg_plan_load(ctx, STORED(planned_models[i]), &plan);
        vg_read_metadata(ctx, STORED(planned_models[i]), VG_PLAN_KEY, before, sizeof before);
        assert_true(vg_plan_to_json(ctx, &plan, after, sizeof after));
        json_t *stored = json_loads(before, 0, NULL), *found = json_loads(after, 0, NULL);
        if (!holds_all_of(found, stored)) fail_msg("%s\nbecame\n%s", before, after);
        json_decref(stored);
        json_decref(found);
    }
}

static void a_cross_validation_gives_the_labels_that_it_gave(void **state) {
    vg_tensor mask = expect_stored_mask(*state, "folds", "thick/imagesTr/c0.nii.gz", "c0.nii.gz");
    assert_true(vg_item(vg_amax(mask, VG_ALL_AXES, false)) == 1002);
}

static void averages_go_on_as_they_did(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx);
    vg_optimizer *sgd = vg_sgd(ctx, vg_parameters(model), 1, NULL);
    vg_ema *ema = vg_ema_create(model, 0, NULL);
    assert_int_equal(vg_training_load_with_ema(model, sgd, ema, STORED("ema.safetensors"), NULL), LATER_STEPS);
    expect_stored(ctx, train_and_average(ctx, model, sgd, ema), "averaged.npz", "output");
}

static void runs_in_mixed_and_on_targets_resume(void **state) {
    (void)state;
    outcome result = RUN("voxgrad", "train", STORED("thick"), "--out",
                         copy_of("mixed", "checkpoint.safetensors").text, "--resume");
    expect_outcome(result, 0, "class ", "resuming after step");
    expect_part(result.err, "\nprecision mixed");
    expect_part(result.out, "1002");
    result = RUN("voxgrad", "train", STORED("thick"), "--targets", STORED("targets.csv"), "--target-column",
                 "kind", "--out", copy_of("classifying", "checkpoint.safetensors").text, "--resume", "--json");
    expect_outcome(result, 0, "{", "resuming after step");
    expect_part(result.out, "\"auc\": 1.0");
}

int main(void) {
    static const char *const versions[] = {"tests/compat/frozen/1.0.0", "tests/compat/frozen/1.1.0"};
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(tensors_have_their_values),
        CONTEXT_TEST(models_give_the_logits_that_they_gave),
        CONTEXT_TEST(a_model_gives_the_mask_that_it_gave),
        CONTEXT_TEST(adapters_optimizers_and_schedules_go_on_as_they_did),
        CONTEXT_TEST(a_checkpoint_loses_nothing_on_its_way_through_an_optimizer),
        cmocka_unit_test(stopped_runs_resume),
    };
    const struct CMUnitTest later_tests[] = {
        CONTEXT_TEST(images_have_their_values_and_places),
        CONTEXT_TEST(planned_models_give_the_logits_that_they_gave),
        CONTEXT_TEST(plans_lose_nothing),
        CONTEXT_TEST(a_cross_validation_gives_the_labels_that_it_gave),
        CONTEXT_TEST(averages_go_on_as_they_did),
        cmocka_unit_test(runs_in_mixed_and_on_targets_resume),
    };
    int failures = 0;
    for (int i = 0; i < COUNT_OF(versions); i++) {
        folder = source_path(versions[i]);
        failures += cmocka_run_group_tests(tests, NULL, NULL);
        if (i > 0) failures += cmocka_run_group_tests(later_tests, NULL, NULL);
    }
    return failures != 0;
}
