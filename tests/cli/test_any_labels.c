// Labels that skip numbers, exceed a byte or mark voxels to ignore, from the data to the masks and the scores.
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define AT(name) scratch_path(name).text
#define DATA in_folder("").text
#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__)
#define SMALL "--width", "4", "--levels", "1", "--rate", "0.05", "--no-augment"
#define TRAIN(out, ...) VOXGRAD("train", DATA, "--out", AT(out), SMALL, __VA_ARGS__)

static const char sparse[] = "{\"labels\": {\"background\": 0, \"cortex\": 1002, \"inner\": 17}}";

static vg_tensor with_values(vg_tensor classes, double first, double second) {
    vg_context *ctx = vg_context_of(classes);
    return vg_where(vg_eq(classes, vg_full(ctx, VG_F32, VG_SCALAR, 2)), vg_full(ctx, VG_F32, VG_SCALAR, second),
                    vg_mul_scalar(classes, first));
}

// Gives the classes 1 and 2 other labels. With an `ignored` one, that replaces every other slice.
static void relabel(vg_context *ctx, double first, double second, double ignored) {
    for (int i = 0; i < SCANS; i++) {
        char name[32];
        snprintf(name, sizeof name, "labelsTr/c%d.nii.gz", i);
        vg_nifti_geometry grid;
        vg_tensor labels = with_values(vg_nifti_read(ctx, in_folder(name).text, &grid, NULL), first, second);
        vg_tensor odd =
            vg_from_data(ctx, VG_U8, VG_SHAPE(DEPTH, 1, 1), (const uint8_t[DEPTH]){0, 1, 0, 1, 0, 1});
        if (ignored > 0) labels = vg_where(odd, vg_full(ctx, VG_F32, VG_SCALAR, ignored), labels);
        vg_nifti_write(vg_cast(labels, VG_I32), in_folder(name).text, &grid);
    }
    expect_ok(ctx);
}

static double number_at(outcome result, const char *within, int place, const char *key) {
    expect_outcome(result, 0, "{", "");
    json_t *root = json_loads(result.out, 0, NULL), *part = *within ? json_object_get(root, within) : root;
    if (place >= 0) part = json_array_get(json_object_get(part, "classes"), (size_t)place);
    const json_t *value = json_object_get(part, key);
    const double number = json_is_number(value) ? json_number_value(value) : NAN;
    json_decref(root);
    return number;
}

static void expect_same_weights(vg_context *ctx, const char *first, const char *second) {
    const vg_tensors one = vg_parameters(vg_plan_load(ctx, AT(first), NULL)),
                     other = vg_parameters(vg_plan_load(ctx, AT(second), NULL));
    assert_true(one.count > 0 && one.count == other.count);
    for (int64_t i = 0; i < one.count; i++) expect_identical(one.items[i], other.items[i]);
}

static void sparse_labels_train_to_the_same_bits_and_come_back_in_masks(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "sparse");
    expect_outcome(TRAIN("plain", "--steps", "40"), 0, "class", "to 3 classes");
    expect_outcome(VOXGRAD("predict", AT("plain"), DATA, "--out", AT("plain-masks")), 0, AT("plain-masks"), "");
    relabel(ctx, 17, 1002, 0);
    expect_outcome(TRAIN("undeclared", "--steps", "1"), 1, "", "label 1002");
    write_text("dataset.json", sparse);
    const outcome trained = TRAIN("mapped", "--steps", "40", "--json");
    expect_part(trained.err, "label 1002 cortex: in 6 case(s)");
    expect_near(number_at(trained, "held_out", 1, "class"), 1002, 0);
    assert_true(isnan(number_at(trained, "held_out", 2, "class")));
    expect_same_weights(ctx, "plain/model.safetensors", "mapped/model.safetensors");
    expect_outcome(TRAIN("mapped", "--resume"), 0, "class", "resuming after step 40");
    expect_part(VOXGRAD("inspect", AT("mapped")).out, "class 1002 cortex");

    expect_outcome(VOXGRAD("predict", AT("mapped"), DATA, "--out", AT("masks"), "--png"), 0, AT("masks"), "");
    vg_tensor mask = vg_nifti_read(ctx, AT("masks/c0.nii.gz"), NULL, NULL);
    expect_identical(mask, with_values(vg_nifti_read(ctx, AT("plain-masks/c0.nii.gz"), NULL, NULL), 17, 1002));
    assert_true(vg_item(vg_sum(mask)) > 1002);
    const outcome volumes =
        VOXGRAD("predict", AT("mapped"), DATA, "--out", AT("masks"), "--resume", "--volumes", "--json");
    expect_part(volumes.out, "\"class\": 1002,\n        \"name\": \"cortex\"");
    expect_outcome(VOXGRAD("predict", AT("mapped"), DATA, "--out", AT("no"), "--ensemble", AT("plain")), 1, "",
                   "the label 17 in the first model, but 1 in this one");

    // With the declaration, and with a folder of labels that has none.
    const outcome declared = VOXGRAD("evaluate", AT("masks"), DATA, "--fold", "0", "--json");
    expect_near(number_at(declared, "", 1, "dice"), number_at(trained, "held_out", 1, "dice"), 1e-9);
    const outcome found = VOXGRAD("evaluate", AT("masks"), in_folder("labelsTr").text, "--json");
    expect_near(number_at(found, "", 1, "class"), 1002, 0);
    expect_near(number_at(found, "", -1, "mean_dice"),
                number_at(VOXGRAD("evaluate", AT("masks"), DATA, "--json"), "", -1, "mean_dice"), 0);
}

static void a_label_that_is_not_declared_is_named(void **state) {
    make_scan_folder(*state, "stray");
    relabel(*state, 17, 53, 0);
    write_text("dataset.json", sparse);
    expect_outcome(VOXGRAD("inspect", DATA), 1, "", "is none of the labels that are declared");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 17, \"b\": 65536}}");
    expect_outcome(VOXGRAD("inspect", DATA), 1, "", "from 0 to 65535");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 17, \"b\": 53, \"ignore\": 53}}");
    expect_outcome(VOXGRAD("inspect", DATA), 1, "", "a number that no class has");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 17, \"ignore\": 53}}");
    expect_outcome(VOXGRAD("inspect", DATA, "--classes", "60"), 1, "", "would be one of the 60 classes");
    write_text("dataset.json", "{\"labels\": {\"17\": \"a\", \"53\": \"ignore\"}}");
    expect_outcome(VOXGRAD("inspect", DATA), 0, "cases", "is a class like any other");
}

static void a_model_with_an_output_for_each_number_keeps_its_head(void **state) {
    make_scan_folder(*state, "gaps");
    relabel(*state, 2, 4, 0);
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 2, \"b\": 4}}");
    expect_outcome(TRAIN("dense", "--steps", "1"), 0, "class", "to 3 classes");
    expect_outcome(TRAIN("wide", "--steps", "1", "--classes", "5"), 0, "class", "to 5 classes");
    const outcome result = VOXGRAD("finetune", AT("wide"), DATA, "--out", AT("tuned"), "--steps", "1");
    expect_outcome(result, 0, "class", "to 5 classes");
    assert_null(strstr(result.err, "starts anew"));
    expect_outcome(VOXGRAD("finetune", AT("wide"), DATA, "--out", AT("tuned"), "--resume"), 0, "class",
                   "resuming");
    // A program of version 1.0.0 asks for no mapping, and gets none.
    assert_int_equal(vg_dataset_survey(vg_dataset_open(*state, DATA, NULL)).classes, 5);
}

// A model that took the ignored slices for background, or for a class, would miss half of each structure.
static void ignored_voxels_are_neither_learnt_nor_scored(void **state) {
    vg_context *ctx = *state;
    static const char *const descriptions[] = {
        "{\"labels\": {\"background\": 0, \"a\": 1, \"b\": 300, \"ignore\": 301}}",
        "{\"labels\": {\"background\": 0, \"a\": [1, 300], \"b\": 300, \"ignore\": 301}, "
        "\"regions_class_order\": [1, 300]}"};
    make_scan_folder(ctx, "ignoring");
    vg_tensor whole = with_values(vg_nifti_read(ctx, in_folder("labelsTr/c0.nii.gz").text, NULL, NULL), 1, 300);
    relabel(ctx, 1, 300, 301);
    for (int i = 0; i < COUNT_OF(descriptions); i++) {
        write_text("dataset.json", descriptions[i]);
        // Some patches of one slice have no labelled voxel at all.
        const outcome result = TRAIN("run", "--steps", "200", "--patch", "1x9x11", "--overwrite", "--json");
        expect_part(result.err, "label 301 is ignored");
        assert_true(number_at(result, "held_out", -1, "mean_dice") > 0.9);
        expect_outcome(VOXGRAD("predict", AT("run"), DATA, "--out", AT("all"), "--overwrite"), 0, AT("all"),
                       "");
        assert_string_equal(VOXGRAD("evaluate", AT("all"), in_folder("labelsTr").text).out,
                            VOXGRAD("evaluate", AT("all"), DATA).out);
        vg_tensor mask = vg_nifti_read(ctx, AT("all/c0.nii.gz"), NULL, NULL);
        assert_true(vg_item(vg_mean(vg_cast(vg_eq(mask, whole), VG_F32))) > 0.9);
        expect_near(
            number_at(VOXGRAD("evaluate", AT("all"), DATA, "--fold", "0", "--json"), "", -1, "mean_dice"),
            number_at(result, "held_out", -1, "mean_dice"), 1e-9);
    }
}

static void a_plan_maps_a_mask_to_its_labels(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = {.classes = 3, .label_values = (const int64_t[]){0, 17, 255}};
    vg_tensor mask = vg_from_data(ctx, VG_U8, VG_SHAPE(3), (const uint8_t[]){2, 0, 1});
    expect_values(vg_plan_labels(&plan, mask), 0, VALUES(255, 0, 17));
    assert_int_equal(vg_dtype_of(vg_plan_labels(&plan, mask)), VG_U8);
    plan.label_values = (const int64_t[]){0, 17, 65535};
    expect_values(vg_plan_labels(&plan, mask), 0, VALUES(65535, 0, 17));
    plan.label_values = (const int64_t[]){0, 17, 17};
    vg_plan_labels(&plan, mask);
    expect_error(ctx, VG_ERROR_ARGUMENT, "item 2 is 17");
    plan.classes = 2;
    vg_plan_labels(&plan, mask);
    expect_error(ctx, VG_ERROR_FORMAT, "out of range");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(sparse_labels_train_to_the_same_bits_and_come_back_in_masks),
        CONTEXT_TEST(a_label_that_is_not_declared_is_named),
        CONTEXT_TEST(a_model_with_an_output_for_each_number_keeps_its_head),
        CONTEXT_TEST(ignored_voxels_are_neither_learnt_nor_scored),
        CONTEXT_TEST(a_plan_maps_a_mask_to_its_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
