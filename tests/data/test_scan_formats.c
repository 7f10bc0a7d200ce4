// Folders of scans in other formats than NIfTI, the files that are passed over, and headers that are at odds.
#include <string.h>
#include <sys/stat.h>

#include "tests/support/files.h"
#include "tests/support/scan_folder.h"

static void convert(vg_context *ctx, const char *from, const char *to, bool keeps_original) {
    vg_nifti_geometry geometry;
    const vg_tensor volume = vg_image_read(ctx, in_folder(from).text, &geometry, NULL);
    assert_true(vg_image_write(volume, in_folder(to).text, &geometry, NULL));
    if (!keeps_original) assert_int_equal(remove(in_folder(from).text), 0);
}

static vg_dataset *open_folder(vg_context *ctx) {
    return vg_dataset_open(ctx, in_folder("").text, NULL);
}

static void expect_warning(const vg_dataset *dataset, const char *part) {
    if (!strstr(vg_dataset_warning(dataset), part))
        fail_msg("\"%s\" lacks \"%s\"", vg_dataset_warning(dataset), part);
}

static void expect_ending(const char *path, const char *ending) {
    assert_non_null(path);
    assert_string_equal(path + strlen(path) - strlen(ending), ending);
}

static void a_folder_of_mixed_formats_is_the_same_data(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "mixed");
    split_into_channels(ctx);
    write_text("folds.csv", "c0.mha,1\nc1.seg.nrrd,0\nc2,0\nc3,0\nc4,0\nc5,0\n");
    const vg_dataset *before = open_folder(ctx);
    const vg_scan first = vg_dataset_read(ctx, before, 0), second = vg_dataset_read(ctx, before, 1);
    convert(ctx, "imagesTr/c0_0000.nii.gz", "imagesTr/c0_0000.mha", false);
    convert(ctx, "imagesTr/c0_0001.nii.gz", "imagesTr/c0_0001.NRRD", false);
    convert(ctx, "labelsTr/c0.nii.gz", "labelsTr/c0.mha", false);
    convert(ctx, "labelsTr/c1.nii.gz", "labelsTr/c1.seg.nrrd", false);
    const vg_dataset *after = open_folder(ctx);
    expect_identical(vg_dataset_read(ctx, after, 0).image, first.image);
    expect_identical(vg_dataset_read(ctx, after, 0).labels, first.labels);
    expect_identical(vg_dataset_read(ctx, after, 1).labels, second.labels);
    const vg_survey survey = vg_dataset_survey(after);
    assert_true(survey.cases == SCANS && survey.channels == 2 && survey.spacing[0] == 2 &&
                vg_dataset_fold(after, 0) == 1);
    assert_string_equal(vg_dataset_warning(after), "");
}

static void of_two_formats_the_declared_one_is_read_and_else_nifti(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "twins");
    const uint32_t checksum = vg_dataset_survey(open_folder(ctx)).checksum;
    convert(ctx, "imagesTr/c0.nii.gz", "imagesTr/c0.mha", true);
    convert(ctx, "imagesTr/c1.nii.gz", "imagesTr/c1.nrrd", true);
    convert(ctx, "imagesTr/c1.nii.gz", "imagesTr/atlas.mha", true);
    const vg_dataset *dataset = open_folder(ctx);
    assert_int_equal(vg_dataset_survey(dataset).checksum, checksum);
    expect_warning(dataset, "has the same name: c0.mha, c1.nrrd");
    expect_warning(dataset, "atlas.mha");

    write_text("dataset.json", "{\"file_ending\": \".nrrd\"}");
    dataset = open_folder(ctx);
    assert_int_equal(vg_dataset_count(dataset), 1);
    expect_ending(vg_dataset_image_file(dataset, 0, 0), "c1.nrrd");
    expect_warning(dataset, "another file_ending: atlas.mha, c0.mha, c0.nii.gz");

    write_text("dataset.json", "{}");
    convert(ctx, "imagesTr/c0.nii.gz", "imagesTr/c0.nrrd", false);
    open_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "case c0 occurs twice", "c0.mha", "c0.nrrd");
}

static void a_scan_in_a_format_that_is_not_read_is_named(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "foreign");
    const char *const harmless[] = {"imagesTr/notes.txt", "imagesTr/c0.json", "imagesTr/c0.png",
                                    "imagesTr/._x.mgz", "imagesTr/README"};
    for (int i = 0; i < COUNT_OF(harmless); i++) write_text(harmless[i], "text");
    assert_int_equal(mkdir(in_folder("imagesTr/c8").text, 0700), 0);
    assert_string_equal(vg_dataset_warning(open_folder(ctx)), "");
    char dicom[140];
    snprintf(dicom, sizeof dicom, "%128sDICM", "");
    write_text("imagesTr/c8/IM0001", dicom);
    write_text("imagesTr/c6.mgz", "text");
    write_text("imagesTr/c7.unheard", "text");
    const vg_dataset *dataset = open_folder(ctx);
    assert_int_equal(vg_dataset_count(dataset), SCANS);
    expect_warning(dataset, "not read: c6.mgz, c7.unheard, c8; convert DICOM with dcm2niix");
    vg_dataset_open(ctx, in_folder("imagesTr/c8").text, &(vg_dataset_options){.unlabelled = true});
    expect_error(ctx, VG_ERROR_IO, "cannot find scans", "only IM0001", "dcm2niix");
    rename_file("labelsTr/c2.nii.gz", "labelsTr/c2.mnc");
    open_folder(ctx);
    expect_error(ctx, VG_ERROR_IO, "c2.nii.gz has no labels", "c2.mnc", "not read");
}

// ---- Slicer's segmentations ----

static void name_segments(vg_context *ctx, const char *file, const char *first, const char *second) {
    remove(in_folder(file).text);
    assert_true(
        vg_image_write(vg_full(ctx, VG_U8, VG_SHAPE(DEPTH, HEIGHT, WIDTH), 1), in_folder(file).text,
                       &(vg_nifti_geometry){.spacing = {0.5, 1, 2}},
                       &(vg_image_write_options){(const char *[]){NULL, first, second}, .class_count = 3}));
}

static void segments_name_the_classes_and_must_agree_from_case_to_case(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "segments");
    assert_int_equal(
        remove(in_folder("labelsTr/c0.nii.gz").text) + remove(in_folder("labelsTr/c1.nii.gz").text), 0);
    name_segments(ctx, "labelsTr/c0.seg.nrrd", "Liver", "Segment_1");
    name_segments(ctx, "labelsTr/c1.seg.nrrd", "liver", "a\\b");
    const vg_dataset *dataset = open_folder(ctx);
    assert_string_equal(vg_dataset_class_name(dataset, 1), "Liver");
    assert_string_equal(vg_dataset_class_name(dataset, 2), "a\\b");
    assert_string_equal(vg_dataset_warning(dataset), "");
    name_segments(ctx, "labelsTr/c1.seg.nrrd", "tumour", "liver");
    open_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "\"liver\" is label 2 in", "c1.seg.nrrd, but label 1 in", "c0.seg.nrrd");
    name_segments(ctx, "labelsTr/c1.seg.nrrd", "tumour", NULL);
    expect_warning(open_folder(ctx), "label 1 is \"tumour\" in");
    name_segments(ctx, "labelsTr/c0.seg.nrrd", "node", "node");
    name_segments(ctx, "labelsTr/c1.seg.nrrd", "node", "node");
    assert_non_null(open_folder(ctx));
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"a\": 1, \"b\": 2, \"node\": 3}}");
    open_folder(ctx);
    expect_error(ctx, VG_ERROR_FORMAT, "label 3 in dataset.json");
}

static vg_scan read_with_labels(vg_context *ctx, const char *sizes, const char *origin, const char *rest) {
    char text[400];
    snprintf(text, sizeof text,
             "NRRD0004\ntype: uchar\nencoding: ascii\ndimension: 4\nsizes: %s\nspace: RAS\n"
             "space directions: none (0,2,0) (-1,0,0) (0,0,3)\nspace origin: %s\n%s",
             sizes, origin, rest);
    write_text("labels.nrrd", text);
    const test_path labels = in_folder("labels.nrrd");
    return vg_dataset_read(
        ctx, vg_dataset_open(ctx, in_folder("scan.mha").text, &(vg_dataset_options){.labels = labels.text}), 0);
}

static void a_cropped_segmentation_is_padded_and_one_in_layers_is_refused(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "cropped");
    vg_image_write(
        vg_zeros(ctx, VG_F32, VG_SHAPE(2, 2, 3)), in_folder("scan.mha").text,
        &(vg_nifti_geometry){.sform_code = 1, .sform = {{0, -1, 0, 10}, {2, 0, 0, 20}, {0, 0, 3, 30}}}, NULL);
    expect_values(read_with_labels(ctx, "1 2 1 1", "(9,22,33)", "Segment0_Name:=a\n\n1 2").labels, 0,
                  VALUES(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2));
    read_with_labels(ctx, "1 2 1 1", "(9,22,33)", "\n1 2");
    expect_error(ctx, VG_ERROR_SHAPE, "2x1x1 voxels instead of 3x2x2");
    read_with_labels(ctx, "1 2 1 1", "(9,24,33)", "Segment0_Name:=a\n\n1 2");
    expect_error(ctx, VG_ERROR_SHAPE, "another grid");
    read_with_labels(ctx, "1 2 1 1", "(9.4,22,33)", "Segment0_Name:=a\n\n1 2");
    expect_error(ctx, VG_ERROR_FORMAT, "up to 0.4 voxels away");
    read_with_labels(ctx, "2 1 1 1", "(10,20,30)",
                     "Segment0_Name:=a\nSegment1_Name:=cyst\nSegment1_Layer:=1\n\n1 1");
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "2 layers", "overlap", "\"cyst\"", "labelmap");
}

static void slicers_own_files_pair_with_their_scan(void **state) {
    vg_context *ctx = *state;
    const test_path scan = shared_path("data/formats/slicer/CTChest4.nrrd"),
                    plain = shared_path("data/formats/slicer/Segmentation.seg.nrrd"),
                    layered = shared_path("data/formats/slicer/SegmentationOverlapping.seg.nrrd");
    const vg_dataset *pair = vg_dataset_open(ctx, scan.text, &(vg_dataset_options){.labels = plain.text});
    assert_int_equal(vg_dataset_survey(pair).classes, 8);
    assert_string_equal(vg_dataset_class_name(pair, 5), "right lung");
    vg_dataset_survey(vg_dataset_open(ctx, scan.text, &(vg_dataset_options){.labels = layered.text}));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "\"overlapping sphere\"");
    const vg_dataset *folder = vg_dataset_open(ctx, shared_path("data/formats/slicer").text,
                                               &(vg_dataset_options){.unlabelled = true});
    assert_int_equal(vg_dataset_count(folder), 1);
    expect_warning(folder, "they are segmentations: Segmentation.seg.nrrd");
}

// ---- Headers that contradict themselves ----

static void place_case(vg_context *ctx, const char *name, vg_nifti_geometry geometry) {
    assert_true(
        vg_nifti_write(vg_nifti_read(ctx, in_folder(name).text, NULL, NULL), in_folder(name).text, &geometry));
}

static void each_kind_of_contradiction_is_a_warning(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "contradictions");
    const struct {
        vg_nifti_geometry header;
        const char *warning;
    } cases[] = {
        {{{0.5, 1, 2}, .qform_code = 1, .sform_code = 1, .sform = {{1}, {0, 1}, {0, 0, 1}}},
         "0.5x1x2, but the sform 1x1x1; pixdim and the qform are used"},
        {{{1, 1, 1}, .sform_code = 2, .sform = {{0.5}, {0, 1}, {0, 0, 2}}},
         "1x1x1, but the sform 0.5x1x2; the sform is used"},
        {{{1, 1, 1}, .qform_code = 1, .sform_code = 4, .sform = {{-1}, {0, 1}, {0, 0, 1}}}, "left and right"},
        {{{1, 1, 1}, .qform_code = 1, .sform_code = 1, .sform = {{0, -1}, {1}, {0, 0, 1}}},
         "x axis is 90 degrees"},
        {{{1, 1, 1}, .qform_code = 1, .sform_code = 1, .sform = {{1, 0, 0, 5}, {0, 1}, {0, 0, 1}}},
         "are 5 apart"},
        {{{1, 1, 1}, .qform_code = 1, .sform_code = 2, .sform = {{0, -1, 0, 5}, {1}, {0, 0, 1}}}, NULL},
        {{{1, 1, 1}, .qform_code = 1, .sform_code = 1, .sform = {{1}, {0, 1, 0.3}, {0, 0, 1}}}, NULL}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        place_case(ctx, "imagesTr/c3.nii.gz", cases[i].header);
        place_case(ctx, "labelsTr/c3.nii.gz", cases[i].header);
        const vg_dataset *dataset = open_folder(ctx);
        if (cases[i].warning) {
            expect_warning(dataset, "imagesTr/c3.nii.gz contradicts itself (and so do 1 more)");
            expect_warning(dataset, cases[i].warning);
        } else {
            assert_string_equal(vg_dataset_warning(dataset), "");
        }
    }
}

// A stopped run resumes only if the checksum is the same, and version 1.0.0 took it over the sform.
static void a_stale_sform_changes_the_voxel_size_but_not_the_checksum(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "stale");
    vg_nifti_geometry header = {{1, 1, 1}, .sform_code = 2, .sform = {{1}, {0, 1}, {0, 0, 1}}};
    place_case(ctx, "imagesTr/c0.nii.gz", header);
    place_case(ctx, "labelsTr/c0.nii.gz", header);
    const vg_survey sound = vg_dataset_survey(vg_dataset_held_out(open_folder(ctx), 0));
    header.spacing[2] = 4;
    place_case(ctx, "imagesTr/c0.nii.gz", header);
    const vg_survey stale = vg_dataset_survey(vg_dataset_held_out(open_folder(ctx), 0));
    expect_ok(ctx);
    assert_true(stale.checksum == sound.checksum && sound.spacing[0] == 1.5 && stale.spacing[0] == 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_folder_of_mixed_formats_is_the_same_data),
        CONTEXT_TEST(of_two_formats_the_declared_one_is_read_and_else_nifti),
        CONTEXT_TEST(a_scan_in_a_format_that_is_not_read_is_named),
        CONTEXT_TEST(segments_name_the_classes_and_must_agree_from_case_to_case),
        CONTEXT_TEST(a_cropped_segmentation_is_padded_and_one_in_layers_is_refused),
        CONTEXT_TEST(slicers_own_files_pair_with_their_scan),
        CONTEXT_TEST(each_kind_of_contradiction_is_a_warning),
        CONTEXT_TEST(a_stale_sform_changes_the_voxel_size_but_not_the_checksum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
