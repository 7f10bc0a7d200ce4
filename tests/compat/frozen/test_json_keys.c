// Scripts read --json, so each key keeps its place and its type. Keys may be added here, but never removed.
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/program/onnx_files.h"
#include "tests/support/files.h"
#include "tests/support/nnunet_folder.h"
#include "tests/support/programs.h"
#include "tests/support/target_folder.h"

#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__, "--json")
#define STORED_MODEL source_path("tests/compat/frozen/1.0.0/model.safetensors").text

static const char score_keys[] =
    "mean_dice:number classes.0.class:number classes.0.name:string classes.0.dice:number classes.0.iou:number "
    "classes.0.hausdorff95:number classes.0.cases:number classes.0.distance_cases:number "
    "classes.0.surface_dice:number";

static const char *type_of(const json_t *value) {
    if (json_is_number(value)) return "number";
    if (json_is_string(value)) return "string";
    if (json_is_boolean(value)) return "boolean";
    if (json_is_array(value)) return "array";
    if (json_is_object(value)) return "object";
    return value ? "null" : "absent";
}

// `path` has dots between its keys and indices.
static json_t *follow(json_t *value, const char *path) {
    char steps[64], *rest = steps;
    snprintf(steps, sizeof steps, "%s", path);
    for (const char *step; *path && (step = strsep(&rest, "."));)
        value = json_is_array(value) ? json_array_get(value, strtoul(step, NULL, 10))
                                     : json_object_get(value, step);
    return value;
}

// `keys` is a list of PATH:TYPE, with paths that start at `within`.
static void expect_keys(const outcome *result, const char *within, const char *keys) {
    json_t *root = json_loads(result->out, 0, NULL);
    if (!root) fail_msg("no JSON came, and stderr has: %s", result->err);
    char path[64], type[16];
    for (int length = 0; *keys; keys += length) {
        assert_int_equal(sscanf(keys, " %63[^:]:%15s%n", path, type, &length), 2);
        const char *found = type_of(follow(follow(root, within), path));
        if (strcmp(found, type) != 0) fail_msg("%s is %s, not %s, in %s", path, found, type, result->out);
    }
    json_decref(root);
}

static void training_predicting_and_scoring(void **state) {
    make_scan_folder(*state, "trained");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"outer\": 1, \"inner\": 2}}");
    outcome result = VOXGRAD("train", in_folder("").text, "--out", in_folder("run").text, "--width", "4",
                             "--levels", "2", "--patch", "4x8x8", "--rate", "0.03", "--steps", "120");
    expect_keys(&result, "",
                "model:string plan:object seconds:number waiting_share:number precision:string "
                "device_precision:string");
    expect_keys(&result, "held_out", score_keys);
    result = VOXGRAD("train", in_folder("").text, "--dry-run", "--width", "1");
    expect_keys(&result, "",
                "plan:object stages.0.width:number stages.0.kernel_size.2:number stages.0.stride.2:number "
                "seconds:number seconds_per_step:number step_bytes:number");
    result = VOXGRAD("train", in_folder("").text, "--cross-validate", "--out", in_folder("folds").text,
                     "--width", "1", "--steps", "1");
    expect_keys(
        &result, "",
        "model:string mean_dice:number dice_deviation:number folds.0.fold:number folds.0.held_out:object");
    result = VOXGRAD("inspect", in_folder("run/checkpoint.safetensors").text);
    expect_keys(&result, "",
                "kind:string plan:object parameters:number bytes:number steps_done:number precision:string");
    write_text("broken.nii", "");
    result = VOXGRAD("predict", in_folder("run").text, in_folder("imagesTr").text, in_folder("broken.nii").text,
                     "--out", in_folder("masks").text);
    expect_keys(&result, "", "masks.0:string failed.0:string precision:string device_precision:string");
    result = VOXGRAD("predict", in_folder("run").text, in_folder("imagesTr").text, "--out",
                     in_folder("masks").text, "--resume", "--volumes");
    expect_keys(&result, "", "kept.0:string models:number");
    expect_keys(&result, "volumes.c0.0", "class:number name:string voxels:number millilitres:number");
    result = VOXGRAD("evaluate", in_folder("masks").text, in_folder("").text);
    expect_keys(&result, "", score_keys);
    expect_keys(&result, "cases.0", score_keys);
    expect_keys(&result, "cases.0", "name:string");
    expect_keys(&result, "", "tolerance:number missing:array");
}

static void classes_and_values_of_scans(void **state) {
    static const char of_classes[] =
        "task:string count:number auc:number accuracy:number balanced_accuracy:number "
        "classes.0.name:string classes.0.cases:number classes.0.recall:number";
    make_target_folder(*state, "targets");
    const test_path scans = in_folder("scans"), table = in_folder("targets.csv"), run = in_folder("run"),
                    out = in_folder("out");
    outcome result =
        VOXGRAD("train", scans.text, "--targets", table.text, "--target-column", "size", "--out", run.text,
                "--width", "4", "--batch", "2", "--levels", "1", "--steps", "1", "--subject-column", "none");
    expect_keys(&result, "held_out", of_classes);
    result = VOXGRAD("predict", run.text, scans.text, "--out", out.text);
    expect_keys(&result, "",
                "table:string plan.task:string predictions.0.name:string predictions.0.prediction:string "
                "predictions.0.probabilities.2:number");
    result = VOXGRAD("evaluate", out.text, table.text, "--target-column", "size");
    expect_keys(&result, "", of_classes);
    result = VOXGRAD("train", scans.text, "--targets", table.text, "--target-column", "depth", "--task",
                     "regression", "--out", in_folder("folds").text, "--width", "4", "--batch", "2", "--levels",
                     "1", "--steps", "1", "--cross-validate");
    expect_keys(
        &result, "",
        "mean.mae:number deviation.rmse:number folds.0.held_out.r2:number folds.0.plan.target_mean:number "
        "folds.0.plan.target_deviation:number");
    result = VOXGRAD("inspect", scans.text, "--targets", table.text, "--target-column", "size");
    expect_keys(&result, "targets",
                "task:string case_column:string target_column:string subject_column:string fold_column:null "
                "classes.0.name:string classes.0.cases:number min:null max:null");
}

static void inspecting_data(void **state) {
    make_scan_folder(*state, "inspected");
    outcome result = VOXGRAD("inspect", in_folder("imagesTr/c0.nii.gz").text);
    expect_keys(&result, "",
                "kind:string size_xyz.2:number channels:number spacing_xyz.2:number orientation:string "
                "transform:string affine.2.3:number min:number max:number mean:number not_finite:number "
                "segments:array");
    result = VOXGRAD("inspect", in_folder("").text);
    expect_keys(&result, "",
                "kind:string cases:number channels:number classes:number median_extent.2:number "
                "median_spacing.2:number checksum:number class_sizes.0.class:number class_sizes.0.cases:number "
                "class_sizes.0.millilitres:number folds.0.fold:number folds.0.held_out:number");
}

static void inspecting_a_folder_of_nnunet(void **state) {
    make_nnunet_folder(*state, "tiny");
    const outcome result = VOXGRAD("inspect", scratch_path("tiny").text);
    expect_keys(&result, "", "kind:string folds.0:string plan:object parameters:number bytes:number");
}

static void quantizing_checking_and_listing_devices(void **state) {
    (void)state;
    outcome result = VOXGRAD("quantize", STORED_MODEL, "--out", scratch_path("small.gguf").text);
    expect_keys(&result, "",
                "model:string bytes_before:number bytes:number layers.0.name:string layers.0.bytes:number "
                "layers.0.relative_error:number");
    result = VOXGRAD("gradcheck");
    expect_keys(&result, "", "passed:boolean checked:number failures:number op:string message:string");
    result = VOXGRAD("devices");
    expect_keys(
        &result, "",
        "devices.0.name:string devices.0.usable:boolean devices.0.note:string instruction_sets.0:string "
        "in_use:string");
}

static void onnx_files(void **state) {
    make_scan_folder(*state, "onnx");
    test_path network = in_folder("net.onnx"), exported = in_folder("planned.onnx");
    assert_true(write_onnx(network.text, SAMPLE_NETWORK));
    static const char feeding[] = "assumed.0:string plan.axis_order:string plan.normalization:string";
    outcome result = VOXGRAD("predict", network.text, in_folder("imagesTr/c0.nii.gz").text, "--out",
                             in_folder("masks").text, "--axes", "xyz");
    expect_keys(&result, "", feeding);
    result = VOXGRAD("quantize", network.text, "--out", in_folder("small.gguf").text, "--axes", "xyz");
    expect_keys(&result, "", feeding);
    result = VOXGRAD("finetune", network.text, in_folder("").text, "--out", in_folder("tuned").text, "--steps",
                     "1", "--axes", "xyz");
    expect_keys(&result, "", feeding);
    result = VOXGRAD("export", network.text, "--out", exported.text, "--axes", "xyz", "--orientation", "LPS");
    expect_keys(&result, "", feeding);
    expect_keys(&result, "", "model:string plan.orientation:string");
    result = VOXGRAD("inspect", exported.text);
    expect_keys(
        &result, "",
        "kind:string plan:object parameters:number bytes:number operators.Conv:number inputs.0.name:string "
        "inputs.0.type:string inputs.0.shape.1:number outputs.0.name:string outputs.0.type:string "
        "outputs.0.shape.1:number");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(training_predicting_and_scoring),
        CONTEXT_TEST(classes_and_values_of_scans),
        CONTEXT_TEST(inspecting_data),
        CONTEXT_TEST(inspecting_a_folder_of_nnunet),
        cmocka_unit_test(quantizing_checking_and_listing_devices),
        CONTEXT_TEST(onnx_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
