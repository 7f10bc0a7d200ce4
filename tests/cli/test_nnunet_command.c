// The voxgrad command with nnU-Net's folders and with regions, run as a user would run it.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/nnunet_folder.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define AT(name) scratch_path(name).text
#define DATA in_folder("").text
#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__)
#define FINETUNE(out, ...) "finetune", AT("tiny"), DATA, "--out", AT(out), "--no-augment", __VA_ARGS__

static const char regions[] =
    "{\"labels\": {\"background\": 0, \"all\": [1, 2], \"inner\": 2}, \"regions_class_order\": [1, 2]}";

static double mean_dice(outcome result) {
    expect_outcome(result, 0, "class", "");
    const char *at = strstr(result.out, "mean Dice");
    return at ? strtod(at + strlen("mean Dice"), NULL) : NAN;
}

// Of the last row of a run's log.
static double logged_dice(const char *path) {
    file_bytes log = bytes_of_file(path);
    log.data[log.size - 1] = '\0';
    const char *field = strrchr((const char *)log.data, '\n');
    for (int column = 0; column < 4; column++) field = strchr(field + 1, ',');
    return strtod(field + 1, NULL);
}

static void expect_same_logits(vg_context *ctx, const char *first, const char *second, double tolerance) {
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 8, 4, 4));
    vg_tensor one = vg_forward(vg_plan_load(ctx, AT(first), NULL), x),
              other = vg_forward(vg_plan_load(ctx, AT(second), NULL), x);
    expect_ok(ctx);
    assert_true(relative_rms(one, other) < tolerance);
}

static void inspect_lists_folds_stages_classes_and_regions(void **state) {
    make_nnunet_folder(*state, "tiny");
    edit_text(AT("tiny/dataset.json"), "whole", "who\\u001b[2Jle");
    const outcome result = VOXGRAD("inspect", AT("tiny"));
    expect_outcome(result, 0, "fold      ", "");
    expect_part(result.out, "tiny/fold_0/checkpoint_final.pth\nnetwork   plain U-Net of 3 stages");
    expect_part(result.out, "window    -1 to 3 in channel 0, then less 1 and over 0.5\n");
    expect_part(result.out, "flips     yz\n");
    expect_part(result.out, "stage 1   width   8, kernel 3x3x3, stride 2x2x1");
    expect_part(result.out, "class 2   core\n");
    expect_part(result.out, "le: label(s) 1, 2; output 0, painted as 1\n");
    assert_null(strchr(result.out, '\x1b'));
    expect_part(VOXGRAD("inspect", AT("tiny/fold_0"), "--json").out, "\"kind\": \"nnunet\"");
    expect_outcome(VOXGRAD("inspect", AT("tiny"), "--checkpoint", "other.pth"), 1, "", "has other.pth");
}

static void quantize_and_export_take_one_fold(void **state) {
    vg_context *ctx = *state;
    make_nnunet_folder(ctx, "tiny");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--format", "nnunet", "--out", AT("two")), 0, "saved", "");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--format", "nnunet", "--out", AT("two")), 1, "",
                   "--overwrite");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--format", "nnunet", "--out", AT("tiny"), "--overwrite"), 1,
                   "", "itself");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--format", "nnunet", "--out", AT("two"), "--as-fold", "4"), 0,
                   "saved", "");
    expect_outcome(VOXGRAD("quantize", AT("two"), "--out", AT("small.gguf")), 1, "",
                   "has 2 folds, but this takes one");
    expect_outcome(VOXGRAD("quantize", AT("two"), "--out", AT("small.gguf"), "--folds", "4", "--json"), 0, "{",
                   "");
    expect_same_logits(ctx, "small.gguf", "tiny", 0.5);
    expect_outcome(VOXGRAD("export", AT("small.gguf"), "--out", AT("a.onnx"), "--folds", "0"), 1, "",
                   "--folds does not apply");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--out", AT("a.onnx"), "--axes", "xyz"), 1, "",
                   "its own preprocessing");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--out", AT("a.onnx"), "--format", "nnunet"), 2, "",
                   "--out needs a folder");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--out", AT("a.onnx"), "--format", "torch"), 2, "",
                   "onnx or nnunet");
    expect_outcome(VOXGRAD("export", AT("tiny"), "--out", AT("a.onnx")), 0, "saved", "");
    expect_same_logits(ctx, "a.onnx", "tiny", 1e-5);
    assert_int_equal(vg_module_output_count(vg_onnx_load(ctx, AT("a.onnx"), NULL)), 1);
    expect_outcome(VOXGRAD("export", AT("a.onnx"), "--format", "nnunet", "--out", AT("no")), 1, "",
                   "would not build this network");
}

static void finetuning_learns_regions_and_is_written_back(void **state) {
    vg_context *ctx = *state;
    make_nnunet_folder(ctx, "tiny");
    make_scan_folder(ctx, "regions");
    write_text("dataset.json", regions);
    const double before = mean_dice(VOXGRAD(FINETUNE("brief", "--steps", "1")));
    const double after = mean_dice(VOXGRAD(FINETUNE("tuned", "--steps", "150", "--rate", "0.03")));
    if (!(before < 0.6 && after > 0.85)) fail_msg("the Dice goes from %g to %g", before, after);
    assert_true(logged_dice(AT("tuned/log.csv")) > 0.8);
    expect_outcome(VOXGRAD("export", AT("tuned"), "--format", "nnunet", "--out", AT("back")), 0, "saved", "");
    expect_same_logits(ctx, "back", "tuned/model.gguf", 1e-2);
    vg_plan plan;
    assert_non_null(vg_plan_load(ctx, AT("back"), &plan));
    assert_string_equal(plan.regions[1].name, "inner");
    assert_string_equal(plan.preprocessing.axis_order, "yxz");
}

static void the_data_decides_on_the_heads(void **state) {
    vg_context *ctx = *state;
    make_nnunet_folder(ctx, "tiny");
    make_scan_folder(ctx, "classes");
    vg_plan plan;
    expect_outcome(VOXGRAD("finetune", AT("tiny"), DATA, "--out", AT("kept"), "--steps", "1"), 0, "class",
                   "flips: yz");
    assert_true(vg_plan_load(ctx, AT("kept/model.gguf"), &plan) && plan.region_count == 2);
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 1, \"b\": 2, \"c\": 3}}");
    expect_outcome(VOXGRAD(FINETUNE("four", "--steps", "1")), 0, "class",
                   "2 regions and the data 4 classes, so the head starts anew");
    assert_true(vg_plan_load(ctx, AT("four/model.gguf"), &plan) && !plan.sigmoid);
    assert_string_equal(plan.class_names[3], "c");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": [1, 2], \"b\": 1, \"c\": 2, \"d\": [1, "
                               "2]}, \"regions_class_order\": [1, 1, 2, 2]}");
    expect_outcome(VOXGRAD("finetune", AT("four"), DATA, "--out", AT("again"), "--steps", "1"), 0, "class",
                   "4 classes and the data 4 regions, so the head starts anew");
    expect_outcome(VOXGRAD("finetune", AT("tiny"), DATA, "--out", AT("tiny")), 1, "", "a folder of its own");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 1, \"b\": 2, \"ignore\": 3}}");
    expect_outcome(VOXGRAD(FINETUNE("ignoring", "--steps", "1")), 0, "class", "label 3   is ignored");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 1, \"b\": 2, \"c\": 9}}");
    expect_outcome(VOXGRAD(FINETUNE("sparse", "--steps", "1")), 0, "class", "");
    expect_outcome(VOXGRAD("export", AT("sparse"), "--format", "nnunet", "--out", AT("none")), 1, "",
                   "needs consecutive labels");
}

static void an_ensemble_takes_folds_where_it_can_and_needs_the_same_regions(void **state) {
    make_nnunet_folder(*state, "tiny");
    make_nnunet_folder(*state, "other");
    make_scan_folder(*state, "ensemble");
    expect_outcome(VOXGRAD("quantize", AT("tiny"), "--out", AT("one.gguf"), "--json"), 0, "{", "");
    expect_outcome(
        VOXGRAD("predict", AT("one.gguf"), DATA, "--ensemble", AT("tiny"), "--folds", "0", "--out", AT("both")),
        0, AT("both"), "of 2 models");
    expect_outcome(VOXGRAD("predict", AT("one.gguf"), DATA, "--ensemble", AT("one.gguf"), "--folds", "0",
                           "--out", AT("none")),
                   1, "", "--folds does not apply");
    edit_text(AT("other/dataset.json"), "whole", "kidney");
    expect_outcome(VOXGRAD("predict", AT("tiny"), DATA, "--ensemble", AT("other"), "--out", AT("none")), 1, "",
                   "\"whole\" to the first model, and \"kidney\"");
}

static void a_model_that_reorients_refuses_a_scan_without_a_transform(void **state) {
    vg_context *ctx = *state;
    make_nnunet_folder(ctx, "tiny");
    vg_nifti_write(vg_randn(ctx, VG_F32, VG_SHAPE(4, 4, 4)), AT("bare.nii"),
                   &(vg_nifti_geometry){.spacing = {1, 1, 1}});
    expect_outcome(VOXGRAD("predict", AT("tiny"), AT("bare.nii"), "--out", AT("bare")), 0, AT("bare"), "");
    edit_text(AT("tiny/plans.json"), "SimpleITKIO", "NibabelIOWithReorient");
    expect_outcome(VOXGRAD("predict", AT("tiny"), AT("bare.nii"), "--out", AT("turned")), 1, "",
                   "has no transform");
}

static void a_stopped_finetuning_resumes_to_the_same_model(void **state) {
    vg_context *ctx = *state;
    make_nnunet_folder(ctx, "tiny");
    make_scan_folder(ctx, "resumed");
    expect_outcome(VOXGRAD(FINETUNE("whole", "--steps", "60")), 0, "class", "");
    const pid_t child = start_program(
        environ, (const char *[]){"voxgrad", FINETUNE("parts", "--steps", "60", "--save-every", "1"), NULL});
    for (int waited = 0; waited < 60000 && access(AT("parts/checkpoint.gguf"), F_OK) != 0; waited++)
        usleep(1000);
    kill(child, SIGTERM);
    wait_for_program(child);
    expect_outcome(VOXGRAD(FINETUNE("parts", "--steps", "60", "--resume")), 0, "class", "resuming after");
    assert_true(same_files(AT("parts/model.gguf"), AT("whole/model.gguf")));
    edit_text(AT("tiny/plans.json"), "\"std\": 0.5", "\"std\": 0.6");
    expect_outcome(VOXGRAD(FINETUNE("parts", "--steps", "60", "--resume")), 1, "", "from another model");
}

static void train_gives_data_with_regions_a_sigmoid_for_each(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "trained");
    write_text("dataset.json", regions);
    const outcome result = VOXGRAD("train", DATA, "--out", AT("run"), "--steps", "100", "--width", "4",
                                   "--rate", "0.03", "--no-augment");
    expect_part(result.err, "3 classes by 2 sigmoid(s)");
    assert_true(mean_dice(result) > 0.85);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(inspect_lists_folds_stages_classes_and_regions),
        CONTEXT_TEST(quantize_and_export_take_one_fold),
        CONTEXT_TEST(finetuning_learns_regions_and_is_written_back),
        CONTEXT_TEST(the_data_decides_on_the_heads),
        CONTEXT_TEST(an_ensemble_takes_folds_where_it_can_and_needs_the_same_regions),
        CONTEXT_TEST(a_model_that_reorients_refuses_a_scan_without_a_transform),
        CONTEXT_TEST(a_stopped_finetuning_resumes_to_the_same_model),
        CONTEXT_TEST(train_gives_data_with_regions_a_sigmoid_for_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
