// store_plans FOLDER: adds to store_files' folder a file of each kind that version 1.0.0 did not have.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/compat/frozen/storing.h"
#include "tests/support/nnunet_folder.h"

enum { CASES = 6 };

#define SMALL "--width", "2", "--steps", "300", "--rate", "0.02"
#define TRAIN_MASKS(out) "voxgrad", "train", STORED("thick"), "--out", out, SMALL
#define TRAIN_TARGETS(out, column)                                                                      \
    "voxgrad", "train", STORED("thick"), "--targets", STORED("targets.csv"), "--target-column", column, \
        "--out", out, SMALL, "--levels", "1", "--batch", "4"

static void store_text(const char *name, const char *text) {
    FILE *file = fopen(STORED(name), "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void succeed(outcome result) {
    if (result.status) fail_msg("%s", result.err);
}

// Keeps only the model of the run in "whole".
static void keep_model(const char *name) {
    assert_int_equal(rename(STORED("whole/model.safetensors"), STORED(name)), 0);
    succeed(RUN("/bin/rm", "-r", STORED("whole")));
}

// A voxel's intensity is its class, and the even cases have more of the last one.
static void store_scans(void **state) {
    vg_context *ctx = *state;
    const vg_nifti_geometry thick = {.spacing = {1, 1, 4}};
    succeed(RUN("/bin/mkdir", "-p", STORED("thick/imagesTr"), STORED("thick/labelsTr")));
    for (int i = 0; i < CASES; i++) {
        vg_tensor coarse =
            vg_clamp(vg_floor(vg_rand(ctx, VG_F32, VG_SHAPE(1, 1, 2, 4, 4), 0, i % 2 ? 2.5 : 6)), 0, 2);
        vg_tensor image = vg_reshape(vg_interpolate(coarse, &(vg_interpolate_options){.size = {4, 16, 16}}),
                                     VG_SHAPE(4, 16, 16));
        const vg_plan labels = {.classes = 3, .label_values = (const int64_t[]){0, 17, 1002}};
        char name[64];
        snprintf(name, sizeof name, "thick/imagesTr/c%d.nii.gz", i);
        vg_image_write(image, STORED(name), &thick, NULL);
        snprintf(name, sizeof name, "thick/labelsTr/c%d.nii.gz", i);
        vg_image_write(vg_plan_labels(&labels, vg_cast(image, VG_U8)), STORED(name), &thick, NULL);
    }
    store_text("thick/folds.csv", "case,fold\nc0,0\nc1,0\nc2,0\nc3,1\nc4,1\nc5,1\n");
    store_text(
        "targets.csv",
        "case,kind,share\nc0,full,0.7\nc1,thin,0.2\nc2,full,0.6\nc3,thin,0.1\nc4,full,0.8\nc5,thin,0.3\n");

    vg_tensor values = tensor_of(ctx, VG_F32, STORED_SHAPE, STORED_VALUES);
    vg_image_write(values, STORED("values.nrrd"), &stored_geometry, NULL);
    vg_image_write(values, STORED("values.mha"), &stored_geometry, NULL);
    vg_image_write(vg_cast(values, VG_U8), STORED("values.seg.nrrd"), &stored_geometry, NULL);
}

static void store_trained_models(void **state) {
    (void)state;
    store_text("thick/dataset.json", "{\"labels\": {\"background\": 0, \"both\": [17, 1002], \"core\": 1002}, "
                                     "\"regions_class_order\": [17, 1002]}\n");
    succeed(RUN(TRAIN_MASKS(STORED("whole")), "--levels", "2"));
    keep_model("regions.safetensors");
    store_text("thick/dataset.json", "{\"labels\": {\"background\": 0, \"rim\": 17, \"core\": 1002}}\n");
    succeed(RUN(TRAIN_MASKS(STORED("folds")), "--cross-validate", "--deep-supervision"));
    succeed(
        RUN("/usr/bin/find", STORED("folds"), "(", "-name", "*.png", "-o", "-name", "*.svg", ")", "-delete"));
    succeed(RUN("voxgrad", "predict", STORED("folds"), STORED("thick/imagesTr/c0.nii.gz"), "--out",
                STORED("masks")));
    stop_midway(STORED("mixed"), (const char *[]){TRAIN_MASKS(STORED("mixed")), "--residual", "--levels", "2",
                                                  "--precision", "mixed", NULL});
    succeed(RUN(TRAIN_TARGETS(STORED("whole"), "share"), "--task", "regression"));
    keep_model("regressor.safetensors");
    stop_midway(STORED("classifying"), (const char *[]){TRAIN_TARGETS(STORED("classifying"), "kind"), NULL});
}

static void store_converted_models(void **state) {
    vg_context *ctx = *state;
    succeed(RUN("voxgrad", "export", STORED("model.safetensors"), "--out", STORED("exported.onnx")));
    succeed(RUN("voxgrad", "finetune", STORED("exported.onnx"), STORED("data.npz"), "--out", STORED("whole"),
                "--rank", "1", "--steps", "20"));
    assert_int_equal(rename(STORED("whole/model.gguf"), STORED("imported.gguf")), 0);
    succeed(RUN("/bin/rm", "-r", STORED("whole")));
    const vg_plan plan = tiny_nnunet_plan();
    vg_nnunet_save(make_nnunet_folder(ctx, "nnunet"), &plan, STORED("nnunet"), NULL);
    succeed(RUN("voxgrad", "quantize", STORED("nnunet"), "--out", STORED("nnunet.gguf")));

    vg_tensor logits[COUNT_OF(planned_models)];
    for (int i = 0; i < COUNT_OF(logits); i++) logits[i] = planned_logits_of(ctx, folder, planned_models[i]);
    vg_npz_save(ctx, STORED("planned.npz"), planned_models, (vg_tensors){logits, COUNT_OF(logits)}, NULL);
}

static void store_averages(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx);
    vg_optimizer *sgd = vg_sgd(ctx, vg_parameters(model), 0.2, NULL);
    vg_ema *ema = vg_ema_create(model, 0.5, &(vg_ema_options){.warmup = true});
    train_and_average(ctx, model, sgd, ema);
    vg_training_save_with_ema(model, sgd, ema, LATER_STEPS, STORED("ema.safetensors"), NULL);
    vg_tensor output = train_and_average(ctx, model, sgd, ema);
    vg_npz_save(ctx, STORED("averaged.npz"), (const char *[]){"output"}, (vg_tensors){&output, 1}, NULL);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: store_plans FOLDER, after store_files FOLDER\n", stderr);
        return 2;
    }
    folder = argv[1];
    const struct CMUnitTest steps[] = {CONTEXT_TEST(store_scans), cmocka_unit_test(store_trained_models),
                                       CONTEXT_TEST(store_converted_models), CONTEXT_TEST(store_averages)};
    return cmocka_run_group_tests(steps, NULL, NULL);
}
