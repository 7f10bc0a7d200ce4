// Finding, reading and checking the cases of a folder, an npz file or a callback.
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/scan_folder.h"

static vg_dataset *open_folder(vg_context *ctx) {
    return vg_dataset_open(ctx, in_folder("").text, NULL);
}

static vg_survey survey_folder(vg_context *ctx) {
    return vg_dataset_survey(open_folder(ctx));
}

// Opens the folder with each text as the file `name`, and expects the message next to it.
static void expect_refusals(vg_context *ctx, const char *name, const char *const (*cases)[2]) {
    for (; (*cases)[0]; cases++) {
        write_text(name, (*cases)[0]);
        assert_null(open_folder(ctx));
        expect_error(ctx, VG_ERROR_FORMAT, name, (*cases)[1]);
    }
}

static void an_untidy_folder_reads_like_a_clean_one(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "untidy");
    write_text("folds.csv", "case,fold\nc0,1\nc1,0\nc2,0\nc3,0\nc4,2\nc5,2\n");
    vg_survey clean = survey_folder(ctx);
    assert_true(clean.cases == SCANS && clean.channels == 1 && clean.classes == 3);
    assert_true(clean.spacing[0] == 2 && clean.spacing[2] == 0.5 && clean.extent[1] == HEIGHT);

    write_text("imagesTr/._c0.nii.gz", "not a scan");
    write_text("labelsTr/._c0.nii.gz", "not a scan");
    write_text("imagesTr/.DS_Store", "");
    write_text("imagesTr/Thumbs.db", "");
    rename_file("imagesTr/c1.nii.gz", "imagesTr/c1.NII.GZ");
    rename_file("labelsTr/c2.nii.gz", "labelsTr/c2.Nii.Gz");
    vg_nifti_geometry geometry;
    vg_tensor as_floats = vg_nifti_read(ctx, in_folder("labelsTr/c3.nii.gz").text, &geometry, NULL);
    vg_nifti_write(as_floats, in_folder("labelsTr/c3.nii.gz").text, &geometry);
    static const char *const folds[] = {
        "\xEF\xBB\xBF\"case\";\"fold\"\r\nc0;1\r\n\"c1.nii.gz\"; 0\r\n;\r\nc2;0.0\r\nc3;0\r\nc4;2\r\nc5;2\r\n",
        "sep=;\nMy split;\n\nVal_Fold;id\n1;c0\n0;c1\n0;c2\n0;c3\n2;c4\n2;c5",
        "case,site,fold\rc5,0,2\rc4,0,2\rc3,\"a, b\",0\rc2,1,0\rc1,,0\rc0,,1\r",
        ",id,,fold\n,c0,,1\n,c1,,0\n,c2,,0\n,c3,,0\n,c4,,2\n,c5,,2\n",
        "case;site;fold\nc0;a, b;1,0\nc1;;0,0\nc2;;0\nc3;;0\nc4;;2\nc5,,2\n",
        "case,note,fold\nc0,a;b,1\nc1,\"two\r\nlines, \"\"quoted\"\"\",0\nc2,5\" wide,0\nc3,,0\nc4,,2\nc5,,2\n",
        "c0\t1\nc1\t0\nc2\t0\nc3\t0\nc4\t2\nc5\t2\n"};
    for (int i = 0; i < COUNT_OF(folds); i++) {
        write_text("folds.csv", folds[i]);
        assert_int_equal(survey_folder(ctx).checksum, clean.checksum);
    }
    assert_int_equal(vg_dataset_count(vg_dataset_held_out(open_folder(ctx), 0)), 3);
    assert_string_equal(vg_dataset_name(vg_dataset_training(open_folder(ctx), 0), 1), "c4");
    assert_string_equal(vg_dataset_warning(open_folder(ctx)), "");

    write_text("folds.csv", "scaffold,0\nc0,0\nc1,1\nc2,1\nc3,1\nc4,1\nc5,1\nc6,1\n");
    assert_int_not_equal(survey_folder(ctx).checksum, clean.checksum);
    assert_non_null(strstr(vg_dataset_warning(open_folder(ctx)), "folds.csv lists 2 case(s) with no scan"));
    assert_null(vg_dataset_held_out(open_folder(ctx), 7));
    expect_error(ctx, VG_ERROR_ARGUMENT, "fold 7 holds out none of the 6 cases");
}

static void a_faulty_case_is_named_with_its_cause(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "faulty");
    write_filled(ctx, "labelsTr/c5.nii.gz", 7);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "labelsTr/c5.nii.gz has class 7", "out of range");
    write_text("dataset.json", "{\"labels\": {\"0\": \"a\", \"1\": \"b\", \"2\": \"c\"}}");
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "labelsTr/c5.nii.gz", "label 7 at x=0 y=0 z=0 is out of range",
                 "classes are 0 to 2");
    write_filled(ctx, "labelsTr/c5.nii.gz", 0.5);
    survey_folder(ctx);
    assert_true(strstr(vg_error_message(ctx), "labelsTr/c5.nii.gz") && strstr(vg_error_message(ctx), "0.5"));
    vg_clear_error(ctx);
    write_filled(ctx, "imagesTr/c4.nii.gz", NAN);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "imagesTr/c4.nii.gz: channel 0 has NaN");
    vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(2, 3, 4)), in_folder("labelsTr/c3.nii.gz").text, NULL);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_SHAPE, "labelsTr/c3.nii.gz is on another grid",
                 "4x3x2 voxels instead of 11x9x6");
    assert_int_equal(truncate(in_folder("imagesTr/c2.nii.gz").text, 150), 0);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "imagesTr/c2.nii.gz", "truncated");
    remove(in_folder("labelsTr/c1.nii.gz").text);
    assert_null(open_folder(ctx));
    expect_error(ctx, VG_ERROR_IO, "labelsTr/c1.nii.gz is missing");
    write_filled(ctx, "imagesTr/c0.nii", 0);
    assert_null(open_folder(ctx));
    expect_error(ctx, VG_ERROR_FORMAT, "case c0 occurs twice");
}

// Voxels of 2 mm, with x = step * column + start.
static void write_placed(vg_context *ctx, const char *name, double step, double start) {
    vg_nifti_geometry geometry = {
        .spacing = {2, 2, 2}, .sform_code = 1, .sform = {{step, 0, 0, start}, {0, 2}, {0, 0, 2}}};
    assert_true(
        vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(DEPTH, HEIGHT, WIDTH)), in_folder(name).text, &geometry));
}

static void labels_must_lie_where_their_scan_does(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "grids");
    write_placed(ctx, "imagesTr/c1.nii.gz", 2, 50);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "labelsTr/c1.nii.gz is on another grid", "0.5x1x2 mm instead of 2x2x2");
    vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(DEPTH, HEIGHT, WIDTH)), in_folder("labelsTr/c1.nii.gz").text,
                   &(vg_nifti_geometry){.spacing = {2, 2, 2}});
    assert_int_equal(survey_folder(ctx).cases, SCANS); // the labels have no transform
    write_placed(ctx, "labelsTr/c1.nii.gz", 2.0001, 50.01);
    assert_int_equal(survey_folder(ctx).cases, SCANS);
    write_placed(ctx, "labelsTr/c1.nii.gz", 2, 51);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "labelsTr/c1.nii.gz is on another grid", "up to 0.5 voxels");
    write_placed(ctx, "labelsTr/c1.nii.gz", -2, 50);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "up to 20 voxels");
}

static void a_malformed_list_of_folds_is_refused(void **state) {
    make_scan_folder(*state, "columns");
    static const char *const bad[][2] = {
        {"c0,0,1\n", "has 3 columns, so it needs a header"},
        {"id,site,fold\nc0,0,1\n", "has 3 columns, so it needs a header"},
        {"case,fold,old_fold\nc0,0,1\n", "has 2 columns with \"fold\""},
        {"c0,0\nc1,0,1\n", "line 2: has 3 columns instead of 2"},
        {"c0,NA\nc1,0\n", "line 1: needs a case and a whole fold number, but has \"c0\" and \"NA\""},
        {"scaffold,NA\nc1,0\n", "line 1: needs a case"},
        {"c0,\nc1,0\n", "line 1: needs a case"},
        {"case,fold\nc0,NA\nc1,0\n", "line 2: needs a case"},
        {"case,fold\nc0,\nc1,0\n", "line 2: needs a case"},
        {"c0,0\nc1,1\n", "no line for case c2"},
        {"c0,0\nc0,1\n", "listed twice"},
        {NULL}};
    expect_refusals(*state, "folds.csv", bad);
}

static void dataset_json_declares_classes_and_cases(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "declared");
    write_text("dataset.json", "\xEF\xBB\xBF{\"labels\": {\"background\": 0, \"Left lung\": 6, \"c\": \"2\"}}");
    assert_true(survey_folder(ctx).classes == 7 && survey_folder(ctx).has_sides);
    assert_string_equal(vg_dataset_class_name(open_folder(ctx), 2), "c");
    rename_file("imagesTr/c3.nii.gz", "imagesTr/c3.NII.GZ");
    write_text("dataset.json",
               "{\"labels\": {\"0\": \"a\", \"4\": \"d\"}, \"modality\": {\"0\": \"CT\"}, \"training\": ["
               "{\"image\": \"./imagesTr/c3.nii.gz\", \"label\": \"./labelsTr/c3.nii.gz\"},"
               "{\"image\": \"./imagesTr/c1.nii.gz\", \"label\": \"./labelsTr/c1.nii.gz\"}]}");
    vg_survey survey = survey_folder(ctx);
    assert_true(survey.cases == 2 && survey.classes == 5 && !survey.has_sides);
    assert_true(survey.windows[0].low == 1 && survey.windows[0].high == 2);
    expect_near(survey.windows[0].mean, 1.5, 0.15);
    static const char *const bad[][2] = {
        {"[]", "the top level must be an object"},
        {"3", "the top level must be an object"},
        {"{\"training\": {}}", "\"training\" must be an array"},
        {"{\"training\": []}", "\"training\" is empty"},
        {"{\"labels\": [0, 1]}", "\"labels\" must be an object"},
        {"{\"labels\": {\"1.5\": \"a\"}}", "label \"1.5\" must be a whole number"},
        {"{\"labels\": {\"a\": 1.5}}", "label \"a\" must be a whole number"},
        {"{\"labels\": {\"a\": 65536}}", "label \"a\" must be a whole number from 0 to 65535"},
        {"{\"labels\": {\"a\": [1, 2]}}", "\"regions_class_order\" must list as many labels"},
        {"{\"labels\": {\"a\": [1, 2]}, \"regions_class_order\": [-1]}", "label \"a\" must be a whole number"},
        {"{\"labels\": {\"a\": []}}", "label \"a\" must be a whole number"},
        {"{\n\"labels\": ", "line 2"},
        {"{\"training\": [{\"image\": \"imagesTr/c0.nii.gz\", \"label\": \"labelsTr/c0.nii.gz\"},"
         "{\"image\": \"./imagesTr/c0.nii.gz\", \"label\": \"labelsTr/c0.nii.gz\"}]}",
         "case c0 occurs twice"},
        {NULL}};
    expect_refusals(ctx, "dataset.json", bad);
}

static void channels_may_be_files_of_their_own(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "nnunet");
    split_into_channels(ctx);
    vg_dataset *dataset = open_folder(ctx);
    assert_string_equal(vg_dataset_name(dataset, 4), "c4");
    vg_scan scan = vg_dataset_read(ctx, dataset, 4);
    expect_values(vg_amax(scan.image, VG_AXES(1, 2, 3), false), 0, VALUES(2, 14));
    assert_int_equal(vg_dataset_count(vg_dataset_open(ctx, in_folder("imagesTr").text,
                                                      &(vg_dataset_options){.unlabelled = true})),
                     SCANS);
    write_filled(ctx, "imagesTr/x.nii.gz", 0);
    assert_null(open_folder(ctx));
    expect_error(ctx, VG_ERROR_IO, "imagesTr/x.nii.gz has no labels");
    rename_file("imagesTr/x.nii.gz", "imagesTr/c1.nii.gz");
    assert_null(open_folder(ctx));
    expect_error(ctx, VG_ERROR_FORMAT, "case c1 occurs twice");
    remove(in_folder("imagesTr/c1.nii.gz").text);
    rename_file("imagesTr/c0_0001.nii.gz", "away");
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_SHAPE, "c0_0000.nii.gz has 1 channel(s), but");
    rename_file("away", "imagesTr/c0_0001.nii.gz");
    remove(in_folder("imagesTr/c3_0001.nii.gz").text);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_SHAPE, "c3_0000.nii.gz has 1 channel(s)");
    remove(in_folder("imagesTr/c2_0000.nii.gz").text);
    assert_null(open_folder(ctx));
    expect_error(ctx, VG_ERROR_IO, "c2_0000 before it is missing");
}

static void numbers_in_names_are_channels_or_cases(void **state) {
    vg_context *ctx = *state;
    const char *paths[] = {"a/c_0001.nii", "b/c_0000.nii.gz", "x.nii", "c_0007.nii"};
    vg_dataset *files = vg_dataset_of_files(ctx, paths, 3, NULL);
    assert_true(vg_dataset_count(files) == 2 && vg_dataset_fold(files, 0) == -1);
    assert_string_equal(vg_dataset_name(files, 0), "c");
    assert_string_equal(vg_dataset_image_file(files, 0, 1), paths[0]);
    assert_true(!vg_dataset_image_file(files, 0, 2) && !vg_dataset_label_file(files, 0));
    assert_string_equal(vg_dataset_name(vg_dataset_of_files(ctx, paths, 1, NULL), 0), "c_0001");
    assert_int_equal(vg_dataset_count(vg_dataset_of_files(ctx, paths, 4, NULL)), 4);
}

static void nearly_whole_labels_are_rounded_and_others_refused(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "floats");
    static const double near[] = {1.0000153, 0.996, -0.004};
    for (int i = 0; i < COUNT_OF(near); i++) {
        write_filled(ctx, "labelsTr/c0.nii.gz", near[i]);
        expect_identical(vg_dataset_read(ctx, open_folder(ctx), 0).labels,
                         vg_full(ctx, VG_U8, VG_SHAPE(DEPTH, HEIGHT, WIDTH), near[i] > 0));
    }
    static const struct {
        double value;
        const char *fault;
    } bad[] = {{300, "label 300 at x=0 y=0 z=0 is out of range"},
               {-1, "label -1 at x=0 y=0 z=0 is out of range"},
               {1.02, "label 1.02 at x=0 y=0 z=0 is not a whole number"},
               {NAN, "NaN"}};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        write_filled(ctx, "labelsTr/c0.nii.gz", bad[i].value);
        survey_folder(ctx);
        expect_error(ctx, VG_ERROR_FORMAT, "labelsTr/c0.nii.gz", bad[i].fault);
    }
}

static void a_top_class_in_just_one_case_must_be_declared(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "stray");
    write_filled(ctx, "labelsTr/c2.nii.gz", 3);
    survey_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "labelsTr/c2.nii.gz has class 3", "--classes or in dataset.json");
    assert_int_equal(vg_dataset_survey(vg_dataset_select(open_folder(ctx), (int64_t[]){0, 1, 2}, 3)).classes,
                     4);
    assert_int_equal(
        vg_dataset_survey(vg_dataset_open(ctx, in_folder("").text, &(vg_dataset_options){.classes = 4}))
            .classes,
        4);
    write_filled(ctx, "labelsTr/c3.nii.gz", 3);
    assert_int_equal(survey_folder(ctx).classes, 4);
}

static void files_that_belong_to_no_case_get_a_warning(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "unused");
    remove(in_folder("imagesTr/c2.nii.gz").text);
    const char *warning = vg_dataset_warning(open_folder(ctx));
    assert_true(strstr(warning, "1 file(s) of labels have no scan") && strstr(warning, "labelsTr/c2.nii.gz"));
    write_text("dataset.JSON",
               "{\"training\": [{\"image\": \"imagesTr/c0.nii.gz\", \"label\": \"labelsTr/c0.nii.gz\"}]}");
    write_text("Folds.CSV", "c0,3\nc1,0\n");
    vg_dataset *listed = open_folder(ctx);
    assert_true(vg_dataset_count(listed) == 1 && vg_dataset_fold(listed, 0) == 3);
    warning = vg_dataset_warning(listed);
    assert_true(strstr(warning, "4 scan(s) are not listed") && strstr(warning, "1 case(s) with no scan"));
}

static void an_npz_file_has_a_case_in_each_row(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("cases.npz");
    vg_tensor arrays[] = {
        vg_randn(ctx, VG_F64, VG_SHAPE(3, 2, 4, 5, 6)), vg_randint(ctx, VG_I64, VG_SHAPE(3, 4, 5, 6), 0, 3),
        tensor_of(ctx, VG_U8, VG_SHAPE(3, 1), VALUES(1, 1, 1)), vg_zeros(ctx, VG_U8, VG_SHAPE(2))};
    vg_npz_save(ctx, path.text, (const char *[]){"images", "labels", "kinds", "short"}, (vg_tensors){arrays, 4},
                NULL);
    vg_scan scan = vg_dataset_read(ctx, vg_dataset_open(ctx, path.text, NULL), 2);
    expect_identical(scan.image,
                     vg_cast(vg_reshape(vg_slice(arrays[0], 0, 2, 3, 1), VG_SHAPE(2, 4, 5, 6)), VG_F32));
    expect_identical(scan.labels,
                     vg_cast(vg_reshape(vg_slice(arrays[1], 0, 2, 3, 1), VG_SHAPE(4, 5, 6)), VG_U8));

    vg_dataset *classified = vg_dataset_open(ctx, path.text, &(vg_dataset_options){.labels = "kinds"});
    expect_values(
        vg_loader_batch(vg_loader_create(classified, &(vg_loader_options){.patch = {4, 4, 4}}), 0).labels, 0,
        VALUES(1, 1));
    assert_null(vg_dataset_open(ctx, path.text, &(vg_dataset_options){.labels = "short"}));
    expect_error(ctx, VG_ERROR_SHAPE, "cases.npz", "but are [2]");
    vg_dataset_read(ctx, classified, 3);
    expect_error(ctx, VG_ERROR_ARGUMENT, "index");
}

// One voxel of class 1, at the left end or, in every `period`th case, at the right.
static vg_scan read_dot(vg_context *ctx, int64_t index, void *period) {
    uint8_t row[5] = {0};
    row[index % *(int *)period ? 0 : 4] = 1;
    return (vg_scan){.image = vg_from_data(ctx, VG_U8, VG_SHAPE(1, 1, 1, 5), row),
                     .labels = vg_from_data(ctx, VG_U8, VG_SHAPE(1, 1, 5), row)};
}

static void a_survey_notices_a_class_that_keeps_to_one_side(void **state) {
    assert_true(vg_dataset_survey(vg_dataset_create(*state, 20, read_dot, &(int){10}, NULL)).has_sides);
    assert_false(vg_dataset_survey(vg_dataset_create(*state, 20, read_dot, &(int){3}, NULL)).has_sides);
}

static void images_that_are_masks_are_read_as_bytes(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "masks");
    vg_scan pair = vg_dataset_read_mask(ctx, vg_dataset_open(ctx, in_folder("").text, NULL), 1);
    expect_identical(pair.image, pair.labels);
    pair = vg_dataset_read_mask(ctx, vg_dataset_create(ctx, 1, read_dot, &(int){1}, NULL), 0);
    expect_identical(pair.image, pair.labels);
    split_into_channels(ctx);
    vg_dataset_read_mask(ctx, vg_dataset_open(ctx, in_folder("").text, NULL), 1);
    expect_error(ctx, VG_ERROR_SHAPE, "c1_0000.nii.gz has 2 channel(s) instead of 1");
}

// Two faults, far enough apart for different threads to find.
static vg_scan read_faults(vg_context *ctx, int64_t index, void *user) {
    (void)user;
    static float values[100 * 100 * 100];
    values[400321] = index ? 2.5f : NAN;
    values[999999] = index ? 256 : INFINITY;
    vg_tensor volume = vg_from_data(ctx, VG_F32, VG_SHAPE(100, 100, 100), values);
    return (vg_scan){.image = vg_reshape(volume, VG_SHAPE(1, 100, 100, 100)), .labels = volume};
}

static void the_first_fault_of_a_large_scan_is_the_one_named(void **state) {
    vg_dataset *faulty = vg_dataset_create(*state, 2, read_faults, NULL, NULL);
    vg_dataset_read(*state, faulty, 0);
    expect_error(*state, VG_ERROR_FORMAT, "NaN voxels, the first at x=21 y=3 z=40");
    vg_dataset_read(*state, faulty, 1);
    expect_error(*state, VG_ERROR_FORMAT, "label 2.5 at x=21 y=3 z=40 is not a whole number");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_untidy_folder_reads_like_a_clean_one),
        CONTEXT_TEST(a_faulty_case_is_named_with_its_cause),
        CONTEXT_TEST(labels_must_lie_where_their_scan_does),
        CONTEXT_TEST(a_malformed_list_of_folds_is_refused),
        CONTEXT_TEST(dataset_json_declares_classes_and_cases),
        CONTEXT_TEST(channels_may_be_files_of_their_own),
        CONTEXT_TEST(numbers_in_names_are_channels_or_cases),
        CONTEXT_TEST(nearly_whole_labels_are_rounded_and_others_refused),
        CONTEXT_TEST(a_top_class_in_just_one_case_must_be_declared),
        CONTEXT_TEST(files_that_belong_to_no_case_get_a_warning),
        CONTEXT_TEST(an_npz_file_has_a_case_in_each_row),
        CONTEXT_TEST(a_survey_notices_a_class_that_keeps_to_one_side),
        CONTEXT_TEST(images_that_are_masks_are_read_as_bytes),
        CONTEXT_TEST(the_first_fault_of_a_large_scan_is_the_one_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
