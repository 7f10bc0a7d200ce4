// Data with the flaws that real sets have: each gives the right result, or a message that names the cause.
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define AT(name) scratch_path(name).text
#define DATA in_folder("").text
#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__)
#define TRAIN(out, ...) \
    VOXGRAD("train", DATA, "--out", AT(out), "--width", "2", "--levels", "1", "--steps", __VA_ARGS__)

enum { METRES = 1, MICRONS = 3 }; // as a NIfTI header gives its unit

static void place(vg_context *ctx, const char *name, vg_nifti_geometry geometry) {
    vg_nifti_write(vg_nifti_read(ctx, in_folder(name).text, NULL, NULL), in_folder(name).text, &geometry);
    expect_ok(ctx);
}

static vg_nifti_geometry placed(double x, double origin) {
    return (vg_nifti_geometry){.sform_code = 1, .sform = {{x, 0, 0, origin}, {0, 1, 0, 0}, {0, 0, 2, 0}}};
}

static void channels_go_by_the_order_of_their_names(void **state) {
    make_scan_folder(*state, "channels");
    split_into_channels(*state);
    static const char *const descriptions[] = {"{\"channel_names\": {\"CT\": \"CT\", \"PET\": \"noNorm\"}}",
                                               "{\"channel_names\": {\"1\": \"ct\", \"2\": \"noNorm\"}}",
                                               "{\"modality\": [\"CT\", \"nonorm\"]}",
                                               "{\"channel_names\": {\"1\": \"noNorm\", \"0\": \"CT\"}}"};
    for (int i = 0; i < COUNT_OF(descriptions); i++) {
        write_text("dataset.json", descriptions[i]);
        const outcome result = TRAIN("run", "1", "--overwrite");
        expect_outcome(result, 0, "class", "window    1 to 2 in channel 0");
        expect_part(result.err, "values    of channel 1 as they are");
        assert_int_equal(strstr(result.err, "are out of order") != NULL, i == 3);
    }
    write_text("dataset.json", "{\"channel_names\": {\"0\": \"rescale_to_0_1\", \"1\": \"rgb_to_0_1\"}}");
    const outcome result = VOXGRAD("inspect", DATA);
    expect_part(result.out, "of channel 0 scaled to 0..1");
    expect_part(result.out, "window    0 to 255 in channel 1, then less 0 and over 255");
}

static void finetuning_says_what_the_data_changes(void **state) {
    make_scan_folder(*state, "rescaled");
    write_text("dataset.json", "{\"labels\": {\"liver\": 1, \"cyst\": 2}}");
    expect_outcome(TRAIN("base", "1"), 0, "class", "");
    write_text("dataset.json", "{\"labels\": {\"kidney\": 1, \"cyst\": 2}}");
    expect_outcome(VOXGRAD("finetune", AT("base"), DATA, "--out", AT("renamed"), "--steps", "1"), 0, "class",
                   "\"liver\" now learns \"kidney\"");
    write_text("dataset.json", "{\"modality\": {\"0\": \"CT\"}}");
    expect_outcome(VOXGRAD("finetune", AT("base"), DATA, "--out", AT("tuned"), "--steps", "1"), 0, "class",
                   "channel 0 is scaled otherwise than in the model's training");
}

static void the_list_of_nnunet_v1_stands_for_its_channel_files(void **state) {
    make_scan_folder(*state, "version-1");
    split_into_channels(*state);
    write_text("dataset.json",
               "{\"labels\": {\"0\": \"background\", \"1\": \"a\", \"2\": \"b\"}, \"training\": ["
               "{\"image\": \"./imagesTr/c0.nii.gz\", \"label\": \"./labelsTr/c0.nii.gz\"},"
               "{\"image\": \"./imagesTr/c3.nii.gz\", \"label\": \"./labelsTr/c3.nii.gz\"}]}");
    const outcome result = VOXGRAD("inspect", DATA);
    expect_outcome(result, 0, "cases     2, with 2 channel(s) and 3 classes", "8 scan(s) are not listed");
    expect_part(result.out, "label 2   b: in 2 case(s), with 0.");
    expect_part(result.out, "fold 1    holds out 1 case(s), by their order");
}

static void a_wrong_unit_is_refused_with_both_sizes(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "units");
    expect_outcome(TRAIN("model", "1"), 0, "class", "");
    const struct {
        vg_nifti_geometry geometry;
        int status;
        const char *message;
    } cases[] = {
        {{.spacing = {0.5, 1, 2}, .units = METRES}, 1, "are 2000x1000x500 mm, but the model's are 2x1x0.5 mm"},
        {{.spacing = {0.05, 0.1, 0.2}}, 0, "are 0.2x0.1x0.05 mm, far from the model's 2x1x0.5 mm"},
        {{.spacing = {0.5, 1, 2}, .units = MICRONS}, 1, "are 0.002x0.001x0.0005 mm, but the model's"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        place(ctx, "imagesTr/c0.nii.gz", cases[i].geometry);
        expect_outcome(VOXGRAD("predict", AT("model"), in_folder("imagesTr/c0.nii.gz").text, "--out",
                               AT("masks"), "--overwrite"),
                       cases[i].status, cases[i].status ? "" : AT("masks"), cases[i].message);
    }
    place(ctx, "labelsTr/c0.nii.gz", cases[2].geometry);
    expect_outcome(TRAIN("refused", "1"), 1, "",
                   "c0.nii.gz has voxels of 0.002x0.001x0.0005 mm, but the median is 2x1x0.5");
}

static void a_class_that_resampling_removes_is_named(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "thin");
    uint8_t labels[DEPTH][HEIGHT][WIDTH] = {0};
    memset(labels, 1, sizeof labels / 2);
    memset(labels[4][3], 2, WIDTH);
    for (int i = 0; i < SCANS; i++) {
        char name[32];
        snprintf(name, sizeof name, "labelsTr/c%d.nii.gz", i);
        vg_nifti_write(vg_from_data(ctx, VG_U8, VG_SHAPE(DEPTH, HEIGHT, WIDTH), labels), in_folder(name).text,
                       &(vg_nifti_geometry){.spacing = {0.5, 1, 2}});
    }
    assert_null(strstr(TRAIN("fine", "1").err, "no voxel left"));
    const outcome result = TRAIN("coarse", "1", "--spacing", "4x2x1");
    expect_outcome(result, 0, "class", "class 2 has no voxel left");
    assert_null(strstr(result.err, "class 1 has no voxel"));
}

static void every_faulty_case_is_listed_with_what_differs(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "grids");
    const vg_nifti_geometry faults[] = {placed(0.5, 0), placed(0.7, 180), placed(-0.5, 180)};
    for (int i = 0; i < COUNT_OF(faults); i++) {
        char name[32];
        snprintf(name, sizeof name, "imagesTr/c%d.nii.gz", 2 * i);
        place(ctx, name, placed(0.5, 180));
        snprintf(name, sizeof name, "labelsTr/c%d.nii.gz", 2 * i);
        place(ctx, name, faults[i]);
    }
    const outcome result = VOXGRAD("inspect", DATA);
    expect_outcome(result, 1, "", "3 of the 6 cases cannot be used");
    expect_part(result.err, "away; the origins differ: (0, 0, 0) and (180, 0, 0). If");
    expect_part(result.err, "away; the voxel sizes differ: 0.7x1x2 and 0.5x1x2. If");
    expect_part(result.err, "away; the directions of the axes differ. If");
    expect_part(result.err, "--assume-same-grid");
    expect_outcome(TRAIN("trusting", "1", "--assume-same-grid"), 0, "class", "");
    expect_outcome(VOXGRAD("evaluate", in_folder("imagesTr").text, DATA, "--assume-same-grid"), 0, "class", "");

    assert_int_equal(remove(in_folder("labelsTr/c1.nii.gz").text) +
                         remove(in_folder("labelsTr/c3.nii.gz").text) +
                         remove(in_folder("labelsTr/c5.nii.gz").text),
                     0);
    expect_outcome(VOXGRAD("inspect", DATA), 1, "", "c1.nii.gz is missing; 2 more case(s) have none: c3, c5");
}

static void write_scaled_bytes(vg_context *ctx, const char *name, const uint8_t bytes[3], float slope) {
    enum { SLOPE_OFFSET = 112 };
    vg_nifti_write(vg_from_data(ctx, VG_U8, VG_SHAPE(1, 1, 3), bytes), AT(name), NULL);
    FILE *file = fopen(AT(name), "r+");
    assert_true(file && fseek(file, SLOPE_OFFSET, SEEK_SET) == 0 && fwrite(&slope, sizeof slope, 1, file) == 1);
    assert_int_equal(fclose(file), 0);
}

static vg_tensor labels_in(vg_context *ctx, const char *name) {
    return vg_dataset_read(ctx, vg_dataset_open(ctx, AT(name), &(vg_dataset_options){.labels = AT(name)}), 0)
        .labels;
}

static void labels_stored_with_a_slope_are_whole_again(void **state) {
    vg_context *ctx = *state;
    write_scaled_bytes(ctx, "organs.nii", (const uint8_t[]){2, 124, 255}, 117.0f / 255); // 0.92 and 56.89
    expect_values(labels_in(ctx, "organs.nii"), 0, VALUES(1, 57, 117));
    write_scaled_bytes(ctx, "shares.nii", (const uint8_t[]){0, 250, 255}, 1.0f / 255);
    labels_in(ctx, "shares.nii");
    expect_error(ctx, VG_ERROR_FORMAT, "0.98", "not a whole number");
}

static void nan_voxels_are_filled_on_request(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "nan");
    expect_outcome(TRAIN("net", "20"), 0, "class", "");
    vg_nifti_geometry grid;
    vg_tensor clean = vg_add_scalar(vg_nifti_read(ctx, in_folder("imagesTr/c0.nii.gz").text, &grid, NULL), 5);
    vg_tensor is_least = vg_eq(clean, vg_full(ctx, VG_F32, VG_SCALAR, 5));
    vg_tensor in_first_slice = vg_from_data(ctx, VG_U8, VG_SHAPE(DEPTH, 1, 1), (const uint8_t[DEPTH]){1});
    vg_tensor holed =
        vg_where(in_first_slice, vg_where(is_least, vg_full(ctx, VG_F32, VG_SCALAR, NAN), clean), clean);
    vg_nifti_write(clean, AT("clean.nii"), &grid);
    vg_nifti_write(holed, AT("holed.nii"), &grid);
    expect_outcome(VOXGRAD("predict", AT("net"), AT("holed.nii"), "--out", AT("filled")), 1, "", "--fill-nan");
    expect_outcome(VOXGRAD("predict", AT("net"), AT("holed.nii"), AT("clean.nii"), "--out", AT("filled"),
                           "--fill-nan", "--probabilities"),
                   0, AT("filled"), "");
    assert_true(same_files(AT("filled/probabilities/holed.nii.gz"), AT("filled/probabilities/clean.nii.gz")));
    write_filled(ctx, "imagesTr/c1.nii.gz", NAN);
    expect_outcome(VOXGRAD("inspect", DATA, "--fill-nan"), 1, "", "c1.nii.gz: channel 0 has NaN voxels");
}

static void the_mask_of_a_scan_without_a_transform_points_as_itk_takes_that(void **state) {
    make_scan_folder(*state, "bare");
    expect_outcome(TRAIN("any", "1"), 0, "class", "");
    expect_outcome(VOXGRAD("predict", AT("any"), in_folder("imagesTr/c0.nii.gz").text, "--out", AT("itk"),
                           "--format", "mha"),
                   0, AT("itk"), "");
    const file_bytes file = bytes_of_file(AT("itk/c0.mha"));
    static const char identity[] = "TransformMatrix = 1 0 0 0 1 0 0 0 1\n";
    assert_non_null(memmem(file.data, file.size, identity, strlen(identity)));
}

static void predicting_on_training_cases_is_pointed_out(void **state) {
    make_scan_folder(*state, "seen");
    expect_outcome(TRAIN("trained", "1", "--fold", "1"), 0, "class", "");
    expect_outcome(VOXGRAD("predict", AT("trained"), DATA, "--out", AT("all")), 0, AT("all"),
                   "trained on 5 of these cases");
    assert_null(
        strstr(VOXGRAD("predict", AT("trained"), DATA, "--out", AT("one"), "--fold", "1").err, "warning"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(channels_go_by_the_order_of_their_names),
        CONTEXT_TEST(finetuning_says_what_the_data_changes),
        CONTEXT_TEST(the_list_of_nnunet_v1_stands_for_its_channel_files),
        CONTEXT_TEST(a_wrong_unit_is_refused_with_both_sizes),
        CONTEXT_TEST(a_class_that_resampling_removes_is_named),
        CONTEXT_TEST(every_faulty_case_is_listed_with_what_differs),
        CONTEXT_TEST(labels_stored_with_a_slope_are_whole_again),
        CONTEXT_TEST(nan_voxels_are_filled_on_request),
        CONTEXT_TEST(the_mask_of_a_scan_without_a_transform_points_as_itk_takes_that),
        CONTEXT_TEST(predicting_on_training_cases_is_pointed_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
