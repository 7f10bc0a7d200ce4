// The examples and vg-bench, run as a user would run them.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/program/onnx_files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

// The patch is larger than the scans on one axis and smaller on two.
static outcome train(const char *steps) {
    return RUN("train_unet", in_folder("").text, "--out", in_folder("run").text, "--steps", steps, "--width",
               "8", "--levels", "1", "--patch", "8x6x8");
}

// Training a network of real size takes many minutes under an emulator.
static void skip_if_emulated(void) {
    if (getenv("VG_TEST_EMULATOR") && !sweep_size(0, 1)) skip();
}

static void conv_update_learns_its_filter(void **state) {
    (void)state;
    outcome result = RUN("conv_update");
    expect_outcome(result, 0, "%0 = leaf", "");
    assert_non_null(strstr(result.out, "step 19  loss 0.00"));
}

static void finetune_q4k_recovers_from_a_shift(void **state) {
    skip_if_emulated();
    make_scan_folder(*state, "shifted");
    outcome result = RUN("finetune_q4k", in_folder("").text, "--out", in_folder("run").text, "--pretrain-steps",
                         "10", "--steps", "20", "--rate", "0.05", "--compare");
    expect_outcome(result, 0, "original scans, f32", "2 scans to pretrain on, 2 to finetune on, 2 held out");
    char *rest = strstr(result.out, "\ndice ");
    assert_true(rest && strstr(result.out, "finetuned over f32") && strstr(result.out, "all layers"));
    double before = strtod(rest + 6, &rest), after = strtod(rest, &rest);
    if (after < before + 0.1 || strcmp(rest, "\n") != 0) fail_msg("%s", strstr(result.out, "all layers"));
    expect_outcome(RUN("segment_q4k", in_folder("imagesTr/c0.nii.gz").text, in_folder("mask.nii").text,
                       in_folder("run/base.gguf").text, in_folder("run/adapter.safetensors").text),
                   0, "", "");
    vg_nifti_geometry geometry;
    vg_tensor mask = vg_nifti_read(*state, in_folder("mask.nii").text, &geometry, NULL);
    assert_true(vg_shape_equal(vg_shape_of(mask), VG_SHAPE(1, DEPTH, HEIGHT, WIDTH)) &&
                geometry.spacing[0] == 0.5);
    expect_values(vg_amax(mask, VG_ALL_AXES, false), 0, VALUES(2));
    expect_outcome(RUN("segment_q4k", "scan.nii", "mask.nii", "absent.gguf"), 1, "", "absent.gguf");
    expect_outcome(RUN("finetune_q4k", "--rank", "0"), 2, "", "finetune_q4k: --rank");
    expect_outcome(RUN("finetune_q4k", in_folder("").text, "--out", in_folder("").text, "--base", "absent"), 1,
                   "", "absent");
}

static void finetune_onnx_recovers_from_a_shift(void **state) {
    make_scan_folder(*state, "imported");
    test_path network = in_folder("net.onnx"), tuned = in_folder("tuned.gguf");
    assert_true(write_onnx(network.text, SAMPLE_NETWORK));
    outcome result = RUN("finetune_onnx", network.text, "xyz", in_folder("").text, tuned.text, "80");
    expect_outcome(result, 0, "dice ", "step 80/80");
    char *rest;
    double before = strtod(result.out + strlen("dice "), &rest), after = strtod(rest, NULL);
    if (after < before + 0.3) fail_msg("%s", result.out);
    expect_outcome(RUN("voxgrad", "inspect", tuned.text), 0, "network   imported", "");
    expect_outcome(RUN("finetune_onnx", network.text, "xxx", in_folder("").text, tuned.text), 1, "",
                   "axis_order");
    expect_outcome(RUN("finetune_onnx", network.text), 2, "", "usage: ");
}

static void registration_aligns_pairs_that_it_has_not_seen(void **state) {
    (void)state;
    skip_if_emulated();
    outcome result = RUN("registration");
    expect_outcome(result, 0, "step   0", "");
    char *rest;
    double before = strtod(strrchr(result.out, ':') + 1, &rest), after = strtod(rest, NULL);
    if (!(after < before / 3)) fail_msg("%s", result.out);
}

// Class 1 is the brighter.
static void write_shapes(vg_context *ctx, const char *path, double label) {
    vg_tensor labels = tensor_of(ctx, VG_F32, VG_SHAPE(4, 1, 1, 1), VALUES(0, label, 0, label));
    vg_tensor images = vg_add(vg_rand(ctx, VG_F32, VG_SHAPE(4, 5, 6, 7), 0, 55), vg_mul_scalar(labels, 200));
    vg_tensor pair[] = {vg_cast(images, VG_U8), vg_cast(labels, VG_U8)};
    const char *names[] = {"train_images", "train_labels", "val_images",
                           "val_labels",   "test_images",  "test_labels"};
    vg_npz_save(ctx, path, names,
                (vg_tensors){(vg_tensor[]){pair[0], pair[1], pair[0], pair[1], pair[0], pair[1]}, 6},
                &(vg_npz_options){.compressed = true});
}

static void classify_learns_from_an_npz(void **state) {
    skip_if_emulated();
    test_path file = scratch_path("shapes.npz"), out = scratch_path("classifier");
    write_shapes(*state, file.text, 1);
    outcome result = RUN("classify", file.text, "--out", out.text, "--epochs", "3");
    expect_outcome(result, 0, "epoch ", "4 shapes to train on");
    assert_non_null(strstr(result.out, "\nauc 1.0000\n"));
    write_shapes(*state, file.text, 2);
    expect_outcome(RUN("classify", file.text), 1, "", "train_labels[1] is 2");
    write_shapes(*state, file.text, 0);
    expect_outcome(RUN("classify", file.text), 1, "", "both 0 and 1");
}

static void vg_bench_times_a_quantized_product(void **state) {
    (void)state;
    outcome result = RUN("vg-bench", "gemv", "40", "300", "2", "3");
    assert_true(result.status == 0 && strtod(result.out, NULL) > 0);
    expect_outcome(RUN("vg-bench", "gemv", "40", "0", "2", "3"), 2, "", "COLS");
}

static void vg_bench_times_grid_sampling(void **state) {
    (void)state;
    outcome result = RUN("vg-bench", "grid", "2", "1", "4x4x4");
    assert_true(result.status == 0 && strtod(result.out, NULL) > 0);
}

static void train_unet_learns_a_folder_and_saves_its_results(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "plain");
    write_text("imagesTr/._c0.nii.gz", "not a scan");
    outcome result = train("150");
    expect_outcome(result, 0, "dice 0.9", "4 scans to train on, 2 held out; 3 classes");
    assert_non_null(strstr(result.err, "step 150/150"));

    vg_nifti_geometry geometry;
    vg_tensor mask = vg_nifti_read(ctx, in_folder("run/c0_mask.nii.gz").text, &geometry, NULL);
    vg_tensor wrong =
        vg_add(mask, vg_mul_scalar(vg_nifti_read(ctx, in_folder("labelsTr/c0.nii.gz").text, NULL, NULL), -1));
    expect_values(vg_mean(vg_mul(wrong, wrong)), 0.1, VALUES(0));
    expect_near(geometry.spacing[2], 2, 0);
    assert_true(vg_module_load(vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 8, .levels = 1}),
                               in_folder("run/weights.safetensors").text, NULL));
}

static void train_unet_checks_its_output_and_patch(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "options");
    test_path out = in_folder("a/b/c");
    char device[512];
    if (strcmp(vg_device_name(ctx), "cuda") == 0)
        snprintf(device, sizeof device, "; cuda (%s)\n", vg_device_note(ctx));
    else
        snprintf(device, sizeof device, "; cpu (%s), ", vg_isa_name(ctx));
    expect_outcome(RUN("train_unet", in_folder("").text, "--out", out.text, "--steps", "1", "--patch", "4x4x8"),
                   0, "dice ", device);
    assert_int_equal(access(in_folder("a/b/c/weights.safetensors").text, R_OK), 0);
    expect_outcome(RUN("train_unet", in_folder("nowhere").text), 1, "", "No such file");
    expect_outcome(RUN("train_unet", "--steps", "many"), 2, "", "--steps needs a whole number");
    expect_outcome(RUN("train_unet", in_folder("").text, "--out", in_folder("a/b/c/weights.safetensors").text),
                   1, "", "cannot write to folder");
    expect_outcome(RUN("train_unet", "--out", ""), 2, "", "--out needs a folder");

    const char *wanted = "3 levels need a patch whose sides are multiples of 4, one of them at least 8";
    expect_outcome(RUN("train_unet", in_folder("").text, "--out", out.text, "--patch", "4x4x4"), 1, "", wanted);
    expect_outcome(RUN("train_unet", in_folder("").text, "--out", out.text, "--patch", "8x2x8"), 1, "", wanted);
    expect_outcome(RUN("train_unet", in_folder("").text, "--out", out.text, "--levels", "5"), 1, "",
                   "but it is 16x16x16");

    // run_program sends standard output to this path.
    test_path captured = scratch_path("stdout");
    assert_int_equal(remove(captured.text), 0);
    assert_int_equal(symlink("/dev/full", captured.text), 0);
    outcome result = train("1");
    remove(captured.text);
    expect_outcome(result, 1, "", "cannot write to standard output");
}

static void train_unet_runs_on_phantoms(void **state) {
    (void)state;
    expect_outcome(RUN("train_unet", "--steps", "2", "--width", "2", "--out", scratch_path("phantoms").text), 0,
                   "dice ", "patches of 32x32x32");
}

static void train_unet_reads_the_hippocampus_folder(void **state) {
    (void)state;
    test_path data = shared_path("data/hippocampus"), out = scratch_path("hippocampus");
    if (!sweep_size(0, 1)) {
        expect_outcome(
            RUN("train_unet", data.text, "--out", out.text, "--steps", "1", "--width", "1", "--levels", "1"), 0,
            "dice ", "208 scans to train on, 52 held out; 3 classes");
        return;
    }
    outcome result = RUN("train_unet", data.text, "--out", out.text);
    expect_outcome(result, 0, "dice ", "");
    char *rest;
    double anterior = strtod(result.out + strlen("dice "), &rest), posterior = strtod(rest, NULL);
    print_message("%s", result.out);
    assert_true((anterior + posterior) / 2 >= 0.875);
}

static int count_positive_numbers(const char *text) {
    int count = 0;
    for (char *end; strtod(text, &end) > 0; text = end) count++;
    return count;
}

static void vg_bench_prints_three_figures(void **state) {
    make_scan_folder(*state, "bench");
    write_text("shapes.txt", "# a comment\nsmall 1 4 4 6x6x6 3x3x3 1x1x1 1x1x1 1x1x1 2\n");
    outcome conv = RUN("vg-bench", "conv", in_folder("shapes.txt").text);
    expect_outcome(conv, 0, "small ", "");
    assert_int_equal(count_positive_numbers(conv.out + strlen("small")), 3);
    assert_int_equal(count_positive_numbers(RUN("vg-bench", "step", "2", "2", "1", "4x4x4").out), 3);
    assert_int_equal(count_positive_numbers(RUN("vg-bench", "infer", "2", "2", "1", "4x4x4").out), 3);
    outcome errors = RUN("vg-bench", "error", in_folder("shapes.txt").text);
    expect_outcome(errors, 0, "small direct ", "");
    assert_int_equal(count_positive_numbers(strstr(errors.out, "winograd ") + strlen("winograd")), 3);
    write_text("shapes.txt", "\nsmall 1 4 4 6x6x6 3x3x3 0x0x0 1x1x1 1x1x1 2\n");
    expect_outcome(RUN("vg-bench", "conv", in_folder("shapes.txt").text), 1, "", "stride");
}

static void the_profile_variable_prints_a_table_at_the_end(void **state) {
    (void)state;
    outcome result = run_program((char *[]){"VOXGRAD_PROFILE=1", NULL}, (const char *[]){"conv_update", NULL});
    expect_outcome(result, 0, "%0", "GFLOP/s");
    // Which row computes it depends on the instruction set.
    const char *kernel = strstr(result.err, "conv_weight_grad ");
    char calls[8] = "";
    assert_true(kernel && sscanf(kernel, "%*s %*s %7s", calls) == 1);
    assert_string_equal(calls, "20");
    assert_string_equal(run_program((char *[]){NULL}, (const char *[]){"conv_update", NULL}).err, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conv_update_learns_its_filter),
        CONTEXT_TEST(finetune_q4k_recovers_from_a_shift),
        CONTEXT_TEST(finetune_onnx_recovers_from_a_shift),
        cmocka_unit_test(registration_aligns_pairs_that_it_has_not_seen),
        CONTEXT_TEST(classify_learns_from_an_npz),
        cmocka_unit_test(vg_bench_times_a_quantized_product),
        cmocka_unit_test(vg_bench_times_grid_sampling),
        CONTEXT_TEST(train_unet_learns_a_folder_and_saves_its_results),
        CONTEXT_TEST(train_unet_checks_its_output_and_patch),
        cmocka_unit_test(train_unet_runs_on_phantoms),
        cmocka_unit_test(train_unet_reads_the_hippocampus_folder),
        CONTEXT_TEST(vg_bench_prints_three_figures),
        cmocka_unit_test(the_profile_variable_prints_a_table_at_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
