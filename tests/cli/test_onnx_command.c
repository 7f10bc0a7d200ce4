// The voxgrad command with ONNX files, run as a user would run it.
#include <signal.h>
#include <unistd.h>

#include "tests/program/onnx_files.h"
#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define AT(name) in_folder(name).text
#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__)
#define FINETUNE(model, out, ...) "finetune", AT(model), AT(""), "--out", AT(out), __VA_ARGS__
#define PREDICT(model, ...) \
    VOXGRAD("predict", AT(model), AT("imagesTr/c0.nii.gz"), "--out", AT("masks"), "--overwrite", __VA_ARGS__)

// Class 1 where the voxel before, along the network's first axis, is above 0.25.
#define LOOKS_BACK                                                                     \
    "in x f32 1,1,?,?,?; w c.weight f32 2,1,3,1,1 0,0,0,1,0,0; w c.bias f32 2 0.25,0;" \
    "y = Conv x c.weight c.bias pads=1,0,0,1,0,0; out y"

static void make_folder_with(vg_context *ctx, const char *name, const char *network) {
    make_scan_folder(ctx, name);
    assert_true(write_onnx(AT("net.onnx"), network));
}

static vg_tensor mask_after(vg_context *ctx, outcome result) {
    expect_outcome(result, 0, "{", "");
    return vg_nifti_read(ctx, AT("masks/c0.nii.gz"), NULL, NULL);
}

// The scan's voxels above `level`, each moved on by `step` along an axis of [C, z, y, x].
static vg_tensor moved(vg_context *ctx, double level, int axis, int64_t step) {
    vg_tensor scan = vg_nifti_read(ctx, AT("imagesTr/c0.nii.gz"), NULL, NULL);
    int64_t pads[6] = {0};
    pads[2 * (3 - axis)] = step;
    pads[2 * (3 - axis) + 1] = -step;
    return vg_pad(vg_clamp(vg_mul_scalar(vg_sub_scalar(scan, level), 100), 0, 1), pads, 6, NULL);
}

static void the_axis_order_must_be_stated_and_the_rest_is_reported(void **state) {
    vg_context *ctx = *state;
    make_folder_with(ctx, "fed", LOOKS_BACK);
    expect_outcome(PREDICT("net.onnx", "--json"), 1, "", "--axes xyz");
    expect_outcome(PREDICT("net.onnx", "--axes", "xyz"), 1, "", "needs a patch");
    expect_outcome(PREDICT("net.onnx", "--axes", "RAS"), 2, "", "--axes needs xyz");
    expect_outcome(PREDICT("net.onnx", "--orientation", "RAP"), 2, "", "--orientation needs");
    expect_outcome(PREDICT("net.onnx", "--intensities", "range:2,1"), 2, "", "LOW below HIGH");

    outcome result =
        PREDICT("net.onnx", "--json", "--axes", "xyz", "--patch", "11x9x6", "--intensities", "none");
    expect_identical(mask_after(ctx, result), moved(ctx, 0.5, 3, 1));
    expect_part(result.err, "axes      x, y, z of the scan as it is stored\n");
    expect_part(result.err, "assumed   that scans are not resampled");
    expect_part(result.out, "\"assumed\": [\n    \"orientation\",\n    \"spacing\",\n    \"output\"\n");
    result = PREDICT("net.onnx", "--json", "--axes", "zyx", "--patch", "6x9x11", "--intensities", "min-max");
    expect_identical(mask_after(ctx, result), moved(ctx, 0.5, 1, 1));
    result = PREDICT("net.onnx", "--json", "--axes", "xyz", "--orientation", "PIR", "--patch", "9x6x11",
                     "--spacing", "1x2x0.5", "--intensities", "range:0.5,3.5");
    expect_identical(mask_after(ctx, result), moved(ctx, 1.5, 2, -1));
    expect_part(result.out, "\"assumed\": [\n    \"output\"\n");
    expect_outcome(PREDICT("net.onnx", "--json", "--axes", "XYZ", "--orientation", "pir", "--patch", "9x6x11"),
                   0, "{", "x, y, z of the scan after its x, y, z are turned to PIR");
    result =
        PREDICT("net.onnx", "--json", "--axes", "xyz", "--patch", "11x9x6", "--intensities", "window:0,9,1,2");
    expect_identical(mask_after(ctx, result), moved(ctx, 1.5, 3, 1));
}

static void open_channels_are_those_of_the_first_convolution(void **state) {
#define OPEN_CHANNELS(stem) \
    "in x f32 ?,?,4,4,4; w a f32 4,2,1,1,1; w b f32 3,4,1,1,1;" stem "y = Conv h b; out y f32 ?,3,4,4,4"
#define QUANTIZE "quantize", AT("net.onnx"), "--out", AT("small.gguf"), "--overwrite", "--axes", "xyz"
    make_folder_with(*state, "channels", OPEN_CHANNELS("h = Conv x a;"));
    expect_outcome(VOXGRAD(QUANTIZE), 0, "weight ", "from 2 channel(s) to 3 classes");
    expect_part(VOXGRAD("gradcheck", AT("net.onnx"), "--json").out, "\"passed\": true");
    assert_true(write_onnx(AT("net.onnx"), OPEN_CHANNELS("t = Tanh x; h = Conv t a;")));
    expect_outcome(VOXGRAD(QUANTIZE), 1, "", "needs 2 input channels");
}

static void a_final_cast_hides_neither_the_softmax_nor_the_head(void **state) {
    make_folder_with(*state, "cast",
                     "in x f32 1,1,4,4,4; w a f32 4,1,1,1,1; w b f32 2,4,1,1,1; h = Conv x a; l = Conv h b;"
                     "p = Softmax l axis:1; y = Cast p to:1; out y");
    expect_outcome(VOXGRAD(FINETUNE("net.onnx", "tuned", "--axes", "xyz", "--steps", "2", "--classes", "5")), 0,
                   "class ", "the head starts anew");
}

static void export_says_if_the_file_takes_doubles_or_one_scan_at_a_time(void **state) {
    make_folder_with(*state, "single",
                     "in x f64 1,1,4,4,4; w a f64 2,1,1,1,1; h = Conv x a; f = Reshape h #2,64; t = Tanh f;"
                     "y = Reshape t #1,2,4,4,4; out y f64 1,2,4,4,4");
    outcome result = VOXGRAD("export", AT("net.onnx"), "--out", AT("again.onnx"), "--axes", "xyz");
    expect_outcome(result, 0, "saved ", "");
    expect_part(result.out, "input     f64 [1,1,D,H,W]");
}

static double dice_in(outcome result) {
    expect_outcome(result, 0, "class ", "");
    return strtod(strstr(result.out, "mean Dice ") + strlen("mean Dice "), NULL);
}

static void an_import_is_quantized_finetuned_and_exported_and_then_needs_no_flags(void **state) {
    vg_context *ctx = *state;
    make_folder_with(ctx, "whole", SAMPLE_NETWORK);
    outcome result = VOXGRAD("quantize", AT("net.onnx"), "--out", AT("small.gguf"), "--axes", "xyz",
                             "--intensities", "range:0,2", "--patch", "12x10x6");
    expect_outcome(result, 0, "weight ", "network   imported, from 1 channel(s) to 3 classes");
    assert_true(strstr(result.out, "up.weight") && !strstr(result.out, "head.weight"));
    expect_outcome(PREDICT("small.gguf", "--axes", "zyx"), 1, "", "so --axes does not apply");
    assert_int_equal(remove(AT("net.onnx")), 0);

    result = VOXGRAD(
        FINETUNE("small.gguf", "tuned", "--steps", "60", "--rate", "0.05", "--no-augment", "--flips", "x"));
    assert_true(dice_in(result) > 0.9);
    expect_part(VOXGRAD("inspect", AT("tuned"), "--json").out, "\"flips\": [\n      true,\n      false");
    expect_outcome(VOXGRAD("gradcheck", AT("tuned"), "--json"), 0, "{", "");

    vg_tensor mask = mask_after(ctx, PREDICT("tuned", "--json"));
    result = VOXGRAD("export", AT("tuned"), "--out", AT("tuned.onnx"));
    expect_outcome(result, 0, "saved ", "");
    expect_part(result.out, "axes      x, y, z of the scan as it is stored\npatch     12x10x6");
    expect_part(result.out, "window    0 to 2 in channel 0, then less 0 and over 2");
    expect_identical(mask_after(ctx, PREDICT("tuned.onnx", "--json")), mask);
    expect_outcome(VOXGRAD("inspect", AT("tuned.onnx")), 0, "network   imported", "");

    expect_outcome(VOXGRAD("export", AT("tuned"), "--out", AT("tuned.onnx")), 1, "", "--overwrite");
    expect_outcome(VOXGRAD("export", AT("tuned.onnx"), "--out", AT("tuned.onnx"), "--overwrite"), 1, "",
                   "itself");
    expect_outcome(VOXGRAD("export", AT("tuned"), "--out", AT("tuned.gguf")), 2, "", "ends in .onnx");
    // The plan of an exported file gives way to that of a later export.
    expect_outcome(VOXGRAD(FINETUNE("tuned.onnx", "wider", "--steps", "2", "--classes", "5")), 0, "class ",
                   "the head starts anew");
    expect_outcome(VOXGRAD("export", AT("wider"), "--out", AT("wider.onnx")), 0, "saved ", "");
    result = VOXGRAD("inspect", AT("wider.onnx"));
    expect_part(result.out, "to 5 classes");
    expect_part(result.out, "training  2 steps");
}

static void an_exported_run_gives_the_runs_masks(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "exported");
    expect_outcome(VOXGRAD("train", AT(""), "--out", AT("run"), "--width", "4", "--levels", "2", "--patch",
                           "4x8x8", "--rate", "0.03", "--steps", "20"),
                   0, "class ", "");
    outcome result = VOXGRAD("export", AT("run"), "--out", AT("run.onnx"));
    expect_outcome(result, 0, "saved ", "");
    expect_part(result.out, "input     f32 [N,1,D,H,W]");
    expect_part(result.out, "axes      z, y, x of the scan after its x, y, z are turned to RAS");
    vg_tensor mask = mask_after(ctx, PREDICT("run", "--json"));
    expect_identical(mask_after(ctx, PREDICT("run.onnx", "--json")), mask);
}

static void a_stopped_finetuning_of_an_import_resumes_to_the_same_bits(void **state) {
    make_folder_with(*state, "stopped", SAMPLE_NETWORK);
#define RECIPE "--axes", "xyz", "--steps", "40", "--classes", "4"
    expect_outcome(VOXGRAD(FINETUNE("net.onnx", "tuned", RECIPE)), 0, "class ", "assumed   that intensities");
    pid_t child = start_program(
        environ, (const char *[]){"voxgrad", FINETUNE("net.onnx", "again", RECIPE, "--save-every", "1"), NULL});
    for (int waits = 0; waits < 600000 && access(AT("again/checkpoint.gguf"), F_OK) != 0; waits++) usleep(100);
    kill(child, SIGKILL);
    wait_for_program(child);
    expect_outcome(VOXGRAD(FINETUNE("net.onnx", "again", "--resume", "--axes", "zyx")), 1, "",
                   "change \"axis_order\"");
    expect_outcome(VOXGRAD(FINETUNE("net.onnx", "again", "--resume", "--intensities", "range:0,1")), 1, "",
                   "change \"windows\"");
    expect_outcome(VOXGRAD(FINETUNE("net.onnx", "again", "--resume", RECIPE)), 0, "class ",
                   "resuming after step");
    assert_true(same_files(AT("tuned/checkpoint.gguf"), AT("again/checkpoint.gguf")));
}

static void any_network_is_inspected_and_checked(void **state) {
    make_folder_with(
        *state, "any",
        "in x f32 ?,2,64,64,64; in age f32 ?,1; w c.weight f32 3,2,4,4,4; a = Conv x c.weight strides=4,4,4;"
        "b = Tanh a; c = GlobalAveragePool b; d = Flatten c; e = Mul d age; y = Tanh e; out y f32 ?,3");
    outcome result = VOXGRAD("inspect", AT("net.onnx"));
    expect_outcome(result, 0, "plan      none", "");
    expect_part(result.out, "input     age: f32 [?,1]\noutput    y: f32 [?,3]\noperators     1 Conv\n");
    expect_part(result.out, " 2 Tanh\n");
    expect_part(VOXGRAD("inspect", AT("net.onnx"), "--json").out, "\"parameters\": 384");
    expect_part(VOXGRAD("gradcheck", AT("net.onnx"), "--json").out, "\"passed\": true");
    expect_outcome(PREDICT("net.onnx", "--axes", "xyz"), 1, "", "takes 2 inputs");
    write_text("net.onnx", "GGUF");
    expect_outcome(VOXGRAD("gradcheck", AT("net.onnx")), 1, "", "not ONNX");
    expect_outcome(VOXGRAD("inspect", AT("net.onnx")), 1, "", "not ONNX");
}

// The figures are those of the mask that ONNX Runtime gives for the same input.
static void meshnet_labels_its_scan_as_onnx_runtime_does(void **state) {
    vg_context *ctx = *state;
    if (!sweep_size(0, 1)) skip();
    test_path model = shared_path("models/meshnet/model.onnx"),
              scan = shared_path("models/meshnet/t1_crop.nii.gz");
    expect_outcome(VOXGRAD("predict", model.text, scan.text, "--out", scratch_path("brain").text, "--json",
                           "--axes", "zyx", "--orientation", "LIA", "--spacing", "1x1x1", "--intensities",
                           "min-max"),
                   0, "{", "");
    enum { SIDE = 256 };
    double *mask = values_of(vg_nifti_read(ctx, scratch_path("brain/t1_crop.nii.gz").text, NULL, NULL));
    double found[3][4] = {0}; // by class: its voxels, and the sums of their z, y and x
    for (int i = 0; i < SIDE * SIDE * SIDE; i++) {
        const int terms[4] = {1, i / (SIDE * SIDE), i / SIDE % SIDE, i % SIDE};
        for (int k = 0; k < 4; k++) found[(int)mask[i]][k] += terms[k];
    }
    free(mask);
    static const double wanted[2][4] = {{518540, 111.993, 124.954, 127.918},
                                        {735212, 109.127, 131.105, 127.718}};
    for (int c = 1; c < 3; c++) {
        assert_true(fabs(found[c][0] - wanted[c - 1][0]) <= 50);
        for (int k = 1; k < 4; k++) assert_true(fabs(found[c][k] / found[c][0] - wanted[c - 1][k]) < 0.005);
    }
}

static void a_foreign_classifier_is_refused_before_axes_are_asked_for(void **state) {
    make_folder_with(*state, "classifier", SAMPLE_CLASSIFIER);
    expect_outcome(PREDICT("net.onnx", "--json"), 1, "", "is a classifier, which the command takes only if");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_axis_order_must_be_stated_and_the_rest_is_reported),
        CONTEXT_TEST(a_foreign_classifier_is_refused_before_axes_are_asked_for),
        CONTEXT_TEST(open_channels_are_those_of_the_first_convolution),
        CONTEXT_TEST(a_final_cast_hides_neither_the_softmax_nor_the_head),
        CONTEXT_TEST(export_says_if_the_file_takes_doubles_or_one_scan_at_a_time),
        CONTEXT_TEST(an_import_is_quantized_finetuned_and_exported_and_then_needs_no_flags),
        CONTEXT_TEST(an_exported_run_gives_the_runs_masks),
        CONTEXT_TEST(a_stopped_finetuning_of_an_import_resumes_to_the_same_bits),
        CONTEXT_TEST(any_network_is_inspected_and_checked),
        CONTEXT_TEST(meshnet_labels_its_scan_as_onnx_runtime_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
