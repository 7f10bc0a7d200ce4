// The command on scans in other formats than NIfTI, on DICOM folders, and on headers that contradict
// themselves.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define PREDICT(scans, ...)                                                                 \
    RUN("voxgrad", "predict", in_folder("model.gguf").text, in_folder(scans).text, "--out", \
        in_folder("masks").text, __VA_ARGS__)

static const vg_nifti_geometry oblique = {.sform_code = 1,
                                          .sform = {{0.3, -0.8, 0, 9}, {0.4, 0.6, 0, -8}, {0, 0, -2, 7}}};

static void make_folder(const char *name) {
    assert_int_equal(mkdir(in_folder(name).text, 0700), 0);
}

static bool has_file(const char *name) {
    return access(in_folder(name).text, F_OK) == 0;
}

static void save_model(vg_context *ctx) {
    const vg_plan plan = {.channels = 1,
                          .classes = 3,
                          .width = 2,
                          .levels = 1,
                          .patch = {4, 4, 4},
                          .batch = 1,
                          .steps = 1,
                          .class_names = (const char *[]){"background", "liver", "cyst"}};
    char text[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, &plan, text, sizeof text);
    assert_true(vg_module_save(vg_plan_model(ctx, &plan), in_folder("model.gguf").text,
                               &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}}));
}

static void expect_same_affine(const vg_nifti_geometry *first, const vg_nifti_geometry *second,
                               double tolerance) {
    double a[3][4], b[3][4];
    vg_nifti_affine(first, a);
    vg_nifti_affine(second, b);
    for (int i = 0; i < 12; i++) expect_near(a[i / 4][i % 4], b[i / 4][i % 4], tolerance);
}

static void expect_in_output(outcome result, const char *part) {
    if (result.status != 0 || !strstr(result.out, part))
        fail_msg("no \"%s\" in\n%s%s", part, result.out, result.err);
}

static void a_mask_comes_back_in_its_scans_format_on_its_grid(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "formats");
    save_model(ctx);
    make_folder("scans");
    const vg_tensor scan = vg_randn(ctx, VG_F32, VG_SHAPE(3, 5, 7));
    const char *const files[][2] = {{"scans/a.nii", "masks/a.nii.gz"},
                                    {"scans/b c.NRRD", "masks/b c.nrrd"},
                                    {"scans/d.mha", "masks/d.mha"}};
    for (int i = 0; i < COUNT_OF(files); i++) vg_image_write(scan, in_folder(files[i][0]).text, &oblique, NULL);
    write_text("scans/e.mhd",
               "NDims = 2\nDimSize = 2 2\nElementType = MET_UCHAR\nElementDataFile = voxels.raw\n");
    write_text("scans/f.nhdr",
               "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 2 2\nencoding: raw\ndata file: voxels.raw\n");
    write_text("scans/voxels.raw", "abcd");
    write_text("scans/g.mgz", "");
    expect_outcome(PREDICT("scans", "--probabilities", "--per-class", "--png"), 0,
                   in_folder("masks/a.nii.gz").text, "not read: g.mgz\n");
    const vg_tensor first = vg_image_read(ctx, in_folder(files[0][1]).text, NULL, NULL);
    for (int i = 0; i < COUNT_OF(files); i++) {
        vg_nifti_geometry geometry;
        expect_identical(vg_image_read(ctx, in_folder(files[i][1]).text, &geometry, NULL), first);
        expect_same_affine(&geometry, &oblique, 1e-6);
    }
    assert_true(has_file("masks/e.mha") && has_file("masks/f.nrrd") && has_file("masks/classes/d/liver.mha"));
    assert_int_equal(
        vg_shape_of(vg_image_read(ctx, in_folder("masks/probabilities/b c.nrrd").text, NULL, NULL)).dims[0], 3);
    expect_outcome(PREDICT("scans", "--resume", "--volumes"), 0, "", "5 scans done");

    const outcome scores = RUN("voxgrad", "evaluate", in_folder("masks").text, in_folder("masks").text);
    expect_outcome(scores, 0, "class ", "");
    assert_string_equal(scores.err, "");
    assert_int_equal(remove(in_folder("masks/d.mha").text), 0);
    expect_outcome(PREDICT("scans/d.mha", "--format", "seg.nrrd", "--per-class"), 0,
                   in_folder("masks/d.seg.nrrd").text, "");
    assert_true(has_file("masks/classes/d/cyst.nrrd"));
    expect_in_output(RUN("voxgrad", "inspect", in_folder("masks/d.seg.nrrd").text),
                     "segment   1 liver\nsegment   2 cyst\n");
    expect_outcome(
        RUN("voxgrad", "evaluate", in_folder("masks/d.seg.nrrd").text, in_folder("masks/a.nii.gz").text), 0,
        "class ", "");
    expect_outcome(PREDICT("scans", "--format", "mhd"), 2, "", "nii.gz, nrrd, seg.nrrd or mha");
    expect_outcome(PREDICT("scans", "--series", "1"), 1, "", "DICOM");
    expect_outcome(RUN("voxgrad", "inspect", in_folder("scans").text, "--series", "1"), 1, "", "DICOM");
}

static void a_folder_of_nrrd_and_metaimage_trains_to_the_same_bits_as_nifti(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "training");
    const char *const runs[] = {"first", "second"};
    for (int run = 0; run < COUNT_OF(runs); run++) {
        for (int i = 0; run == 1 && i < 2 * SCANS; i++) {
            char from[40], to[40];
            snprintf(from, sizeof from, "%sTr/c%d.nii.gz", i % 2 ? "labels" : "images", i / 2);
            snprintf(to, sizeof to, i % 2 ? "labelsTr/c%d.seg.nrrd" : "imagesTr/c%d_0000.mha", i / 2);
            vg_nifti_geometry geometry;
            const vg_tensor volume = vg_image_read(ctx, in_folder(from).text, &geometry, NULL);
            assert_true(vg_image_write(volume, in_folder(to).text, &geometry, NULL) &&
                        remove(in_folder(from).text) == 0);
        }
        expect_outcome(RUN("voxgrad", "train", in_folder("").text, "--out", in_folder(runs[run]).text,
                           "--steps", "2", "--width", "2", "--levels", "1", "--patch", "4x4x4"),
                       0, "class ", "");
    }
    expect_identical(vg_detach(vg_parameter(vg_plan_load(ctx, in_folder("first/model.safetensors").text, NULL),
                                            "head.weight")),
                     vg_detach(vg_parameter(vg_plan_load(ctx, in_folder("second/model.safetensors").text, NULL),
                                            "head.weight")));
}

static void distances_go_by_pixdim_if_the_sform_is_stale(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "stale");
    const vg_nifti_geometry stale = {{0.5, 0.5, 3},
                                     .qform_code = 1,
                                     .sform_code = 1,
                                     .sform = {{1}, {0, 1}, {0, 0, 1}}},
                            copied = {.sform_code = 2, .sform = {{1}, {0, 1}, {0, 0, 1}}};
    const test_path labels = in_folder("labels.nii"), mask = in_folder("mask.nii");
    vg_nifti_write(tensor_of(ctx, VG_U8, VG_SHAPE(3, 1, 1), VALUES(1, 0, 0)), labels.text, &stale);
    for (int i = 0; i < 2; i++) {
        vg_nifti_write(tensor_of(ctx, VG_U8, VG_SHAPE(3, 1, 1), VALUES(0, 1, 0)), mask.text,
                       i ? &copied : &stale);
        const outcome result = RUN("voxgrad", "evaluate", mask.text, labels.text);
        expect_outcome(result, 0, "class ", "contradicts itself");
        expect_in_output(result, "0.0000     3.00");
    }
    const outcome result = RUN("voxgrad", "inspect", labels.text);
    expect_outcome(result, 0, "size ", "labels.nii contradicts itself: pixdim");
    expect_in_output(result, "transform: qform");
}

// ---- DICOM ----

// In the explicit little-endian syntax, whose values have an even length.
static void add_element(file_bytes *file, uint32_t tag, const char *type, const void *value, size_t size) {
    add_number(file, tag >> 16, 2);
    add_number(file, tag, 2);
    add_bytes(file, type, 2);
    if (strcmp(type, "OW") == 0) add_number(file, 0, 2);
    add_number(file, size + size % 2, strcmp(type, "OW") == 0 ? 4 : 2);
    add_bytes(file, value, size);
    add_bytes(file, strcmp(type, "UI") == 0 ? "" : " ", size % 2);
}

VG_PRINTF(4) static void add_text(file_bytes *file, uint32_t tag, const char *type, const char *format, ...) {
    char text[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    add_element(file, tag, type, text, strlen(text));
}

// Slices of 6 x 4 pixels of 0.5 mm, 3 mm apart, in which all values are the number of the series.
static void write_slice(const char *folder, int series, const char *description, int slice) {
    enum { ROWS = 4, COLUMNS = 6 };
    file_bytes file = {0};
    add_bytes(&file, NULL, 128);
    add_bytes(&file, "DICM", 4);
    add_element(&file, 0x00020000, "UL", &(uint32_t){28}, 4);
    add_text(&file, 0x00020010, "UI", "1.2.840.10008.1.2.1");
    add_text(&file, 0x00080018, "UI", "1.2.3.%d.%d", series, slice);
    add_text(&file, 0x00080060, "CS", "CT");
    add_text(&file, 0x0008103E, "LO", "%s", description);
    add_text(&file, 0x00180050, "DS", "3");
    add_text(&file, 0x0020000E, "UI", "1.2.3.%d", series);
    add_text(&file, 0x00200011, "IS", "%d", series);
    add_text(&file, 0x00200013, "IS", "%d", slice + 1);
    add_text(&file, 0x00200032, "DS", "10\\20\\%d", 30 + 3 * slice);
    add_text(&file, 0x00200037, "DS", "1\\0\\0\\0\\1\\0");
    const uint16_t numbers[][2] = {{0x0002, 1},  {0x0010, ROWS}, {0x0011, COLUMNS},
                                   {0x0100, 16}, {0x0101, 16},   {0x0103, 1}};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        if (numbers[i][0] == 0x0100) add_text(&file, 0x00280030, "DS", "0.5\\0.5");
        add_element(&file, 0x00280000U + numbers[i][0], "US", &numbers[i][1], 2);
    }
    int16_t pixels[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) pixels[i] = (int16_t)series;
    add_element(&file, 0x7FE00010, "OW", pixels, sizeof pixels);
    char name[128];
    snprintf(name, sizeof name, "%s/IM%d_%d", folder, series, slice);
    assert_int_equal(rename(file_of_bytes(&file), in_folder(name).text), 0);
}

static void write_series(const char *folder, int series, const char *description) {
    for (int slice = 0; slice < 5; slice++) write_slice(folder, series, description, slice);
}

static void need_dcm2niix(void) {
    if (access("/usr/bin/dcm2niix", X_OK) != 0) skip();
}

// The command's temporary files go there.
static void use_temporary_folder(void) {
    make_folder("tmp");
    assert_int_equal(setenv("TMPDIR", in_folder("tmp").text, 1), 0);
}

static void expect_no_temporary_files(void) {
    assert_int_equal(unsetenv("TMPDIR"), 0);
    assert_int_equal(rmdir(in_folder("tmp").text), 0);
}

static void a_dicom_folder_gets_a_mask_under_its_name(void **state) {
    vg_context *ctx = *state;
    need_dcm2niix();
    make_scan_folder(ctx, "dicom");
    save_model(ctx);
    use_temporary_folder();
    make_folder("-a $(b); 'c' %d");
    make_folder("-a $(b); 'c' %d/below");
    write_series("-a $(b); 'c' %d/below", 7, "Axial");
    make_folder("two");
    write_series("two", 2, "Arterial phase");
    write_series("two", 12, "Venous phase");
    const outcome both = PREDICT("two", in_folder("-a $(b); 'c' %d/").text, "--png");
    expect_outcome(both, 1, in_folder("masks/-a $(b); 'c' %d.nii.gz").text,
                   "2 series; choose one with --series");
    assert_true(strstr(both.err, "Arterial phase\n  12 ") && !has_file("masks/two.nii.gz"));
    vg_nifti_geometry geometry;
    const vg_tensor mask = vg_image_read(ctx, in_folder("masks/-a $(b); 'c' %d.nii.gz").text, &geometry, NULL);
    assert_true(vg_shape_equal(vg_shape_of(mask), VG_SHAPE(1, 5, 4, 6)));
    // dcm2niix stores the rows from the last to the first.
    expect_same_affine(
        &geometry,
        &(vg_nifti_geometry){.sform_code = 1, .sform = {{-0.5, 0, 0, -10}, {0, 0.5, 0, -21.5}, {0, 0, 3, 30}}},
        1e-5);

    expect_outcome(PREDICT("two", "--series", "12"), 0, in_folder("masks/two.nii.gz").text, "");
    expect_in_output(RUN("voxgrad", "inspect", in_folder("two").text, "--series", "2"), "values    2 to 2");
    expect_in_output(RUN("voxgrad", "inspect", in_folder("two").text, "--series", "VENOUS"),
                     "values    12 to 12");
    expect_outcome(RUN("voxgrad", "inspect", in_folder("two").text, "--series", "phase"), 1, "",
                   "fits 2 of the 2 series");
    expect_outcome(RUN("voxgrad", "inspect", in_folder("two").text, "--series", "1"), 1, "",
                   "fits 0 of the 2 series");
    expect_outcome(PREDICT("two", in_folder("two/.").text), 1, "", "the same name");
    expect_outcome(RUN("voxgrad", "predict", in_folder("model.gguf").text, in_folder("two").text, "--out",
                       in_folder("two").text),
                   1, "", "a folder of their own");
    expect_no_temporary_files();
}

static void a_missing_or_damaged_slice_is_not_passed_over_in_silence(void **state) {
    need_dcm2niix();
    make_scan_folder(*state, "gaps");
    make_folder("gap");
    write_series("gap", 1, "Axial");
    assert_int_equal(remove(in_folder("gap/IM1_2").text), 0);
    const outcome result = RUN("voxgrad", "inspect", in_folder("gap").text);
    expect_outcome(result, 0, "size ", "unevenly spaced");
    expect_in_output(result, "z 3 mm");
    make_folder("cut");
    write_series("cut", 1, "Axial");
    assert_int_equal(
        truncate(in_folder("cut/IM1_4").text, (off_t)bytes_of_file(in_folder("cut/IM1_4").text).size - 20), 0);
    expect_outcome(RUN("voxgrad", "inspect", in_folder("cut").text), 1, "", "dcm2niix cannot convert");
}

static void without_dcm2niix_the_message_names_the_package(void **state) {
    make_scan_folder(*state, "absent");
    make_folder("series");
    write_series("series", 1, "Axial");
    char path[1100];
    snprintf(path, sizeof path, "PATH=%s", in_folder("").text);
    expect_outcome(run_program((char *[]){path, NULL},
                               (const char *[]){"voxgrad", "inspect", in_folder("series").text, NULL}),
                   1, "", "install the package dcm2niix");
    expect_outcome(RUN("voxgrad", "inspect", in_folder("series/IM1_0").text), 1, "",
                   "it is a DICOM file; give its folder");
}

static void series_of_scanners_give_the_expected_volumes(void **state) {
    (void)state;
    need_dcm2niix();
    const char *const names[] = {"ge", "siemens-implicit", "rle", "jpeg-lossless", "jpeg-2000"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        char name[64];
        snprintf(name, sizeof name, "data/formats/dicom/%s", names[i]);
        const outcome found = RUN("voxgrad", "inspect", shared_path(name).text);
        snprintf(name, sizeof name, "data/formats/dicom/%s.nii.gz", names[i]);
        const outcome expected = RUN("voxgrad", "inspect", shared_path(name).text);
        expect_outcome(found, 0, "size ", "");
        // The expected files have their axes in another order.
        const char *values = strstr(expected.out, "values");
        assert_non_null(values);
        assert_memory_equal(strstr(found.out, "values"), values, strcspn(values, "\n"));
    }
    expect_outcome(RUN("voxgrad", "inspect", shared_path("data/formats/dicom/tilted").text), 0, "size ",
                   "gantry tilt of 14 degrees");
    const outcome result = RUN("voxgrad", "inspect", shared_path("data/formats/dicom/jpeg-ls").text);
    if (result.status != 0)
        expect_outcome(result, 1, "", "Unsupported transfer syntax '1.2.840.10008.1.2.4.80'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_mask_comes_back_in_its_scans_format_on_its_grid),
        CONTEXT_TEST(a_folder_of_nrrd_and_metaimage_trains_to_the_same_bits_as_nifti),
        CONTEXT_TEST(distances_go_by_pixdim_if_the_sform_is_stale),
        CONTEXT_TEST(a_dicom_folder_gets_a_mask_under_its_name),
        CONTEXT_TEST(a_missing_or_damaged_slice_is_not_passed_over_in_silence),
        CONTEXT_TEST(without_dcm2niix_the_message_names_the_package),
        CONTEXT_TEST(series_of_scanners_give_the_expected_volumes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
