// What the library reads and writes is the same in every locale. The locales are compiled for the test.
#include <locale.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/scan_folder.h"

static const vg_plan plan = {.channels = 1,
                             .classes = 3,
                             .width = 2,
                             .levels = 2,
                             .patch = {4, 4, 4},
                             .batch = 1,
                             .steps = 1234567,
                             .learning_rate = 0.00125,
                             .weight_decay = 1.5e-7,
                             .preprocessing.spacing = {0.5, 1.25, 2.75}};

static void append_file(FILE *record, const char *path) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    for (int byte; (byte = getc(file)) != EOF;) putc(byte, record);
    fclose(file);
}

static void append_error(FILE *record, vg_context *ctx, const char *part) {
    fputs(vg_error_message(ctx), record);
    expect_error(ctx, vg_error(ctx), part);
}

static void use_model_files(FILE *record, vg_context *ctx) {
    char text[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, &plan, text, sizeof text);
    vg_save_options options = {.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}};
    vg_module *model = vg_plan_model(ctx, &plan);
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 0.25, 0.5, NULL);
    test_path checkpoint = scratch_path("run.safetensors"), small = scratch_path("SMALL.GGUF");
    vg_training_save(model, optimizer, 1234, checkpoint.text, &options);
    vg_optimizer_set_learning_rate(optimizer, 1);
    assert_int_equal(vg_training_load(model, optimizer, checkpoint.text, NULL), 1234);
    assert_true(vg_optimizer_learning_rate(optimizer) == 0.25);
    vg_quantize_report_print(vg_module_quantize(model, "down.1.*", NULL), record);
    vg_module_save(model, small.text, &options);
    vg_plan loaded;
    vg_module_summary(vg_plan_load(ctx, small.text, &loaded), VG_NONE, record);
    expect_ok(ctx);
    assert_true(loaded.weight_decay == plan.weight_decay && loaded.preprocessing.spacing[1] == 1.25);
    append_file(record, checkpoint.text);
    append_file(record, small.text);
}

static void use_data_files(FILE *record, vg_context *ctx) {
    vg_dataset *dataset = vg_dataset_open(ctx, in_folder("").text, NULL);
    expect_ok(ctx);
    for (int64_t i = 0; i < SCANS; i++)
        fprintf(record, "%s %d\n", vg_dataset_name(dataset, i), (int)vg_dataset_fold(dataset, i));
    fprintf(record, "%s %u\n", vg_dataset_class_name(dataset, 2),
            (unsigned)vg_dataset_survey(dataset).checksum);
    test_path array = scratch_path("array.npy"), scan = scratch_path("SCAN.NII");
    vg_npy_write(vg_full(ctx, VG_I32, VG_SHAPE(1200), 2), array.text);
    expect_values(vg_sum(vg_cast(vg_npy_read(ctx, array.text), VG_F32)), 0, VALUES(2400));
    append_file(record, array.text);
    vg_nifti_write(vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 1), 0.5), scan.text, NULL);
    vg_nifti_read(ctx, scan.text, NULL, &(vg_nifti_read_options){.dtype = VG_U8});
    append_error(record, ctx, "is 0.5");
    const char *const with_text_headers[] = {"SCAN.SEG.NRRD", "SCAN.MHA"};
    for (int i = 0; i < COUNT_OF(with_text_headers); i++) {
        vg_nifti_geometry geometry = {.spacing = {0.5, 1.25, 1200.5}};
        scan = scratch_path(with_text_headers[i]);
        vg_image_write(vg_full(ctx, VG_U8, VG_SHAPE(1, 1, 1), 1), scan.text, &geometry, NULL);
        vg_image_read(ctx, scan.text, &geometry, NULL);
        assert_true(geometry.spacing[2] == 1200.5);
        append_file(record, scan.text);
    }
}

static vg_tensor with_a_wrong_gradient(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_mul(inputs[0], vg_detach(inputs[0]));
}

static void use_reports(FILE *record, vg_context *ctx) {
    vg_rand(ctx, VG_F32, VG_SCALAR, 2.5, 1.5);
    append_error(record, ctx, "2.5 and 1.5");
    vg_tensor x = leaf(vg_full(ctx, VG_F64, VG_SHAPE(1), 0.75));
    vg_gradcheck_suite suite = vg_gradcheck_suite_begin(ctx, record, 1);
    vg_gradcheck_suite_report(&suite, "square",
                              vg_gradcheck(ctx, with_a_wrong_gradient, NULL, (vg_tensors){&x, 1}, NULL));
    vg_gradcheck_suite_end(&suite);
    vg_set_profile(ctx, true);
    vg_tape_dot(vg_exp(leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2000)))), record);
    // Times differ, so only their form can be compared.
    assert_int_equal(strspn(strstr(profile_text(ctx), "all kernels"), "alkerns 0123456789.\n"),
                     strlen(strstr(profile_text(ctx), "all kernels")));
    if (!sweep_size(0, 1)) return;
    vg_print_conv_ptx(ctx, VG_SHAPE(1024, 2, 3, 3, 3), &(vg_conv_ptx_options){.algorithm = VG_CONV_IM2COL3D},
                      record);
    if (!vg_ok(ctx)) append_error(record, ctx, "libnvrtc");
}

// Uses the library in the present locale, and puts all that came of it into a file.
static test_path record_of(const char *name) {
    test_path path = scratch_path(name);
    FILE *record = fopen(path.text, "wb");
    assert_non_null(record);
    vg_context *ctx = vg_context_create(NULL);
    expect_ok(ctx);
    fputs(vg_isa_name(ctx), record);
    use_model_files(record, ctx);
    use_data_files(record, ctx);
    use_reports(record, ctx);
    expect_ok(ctx);
    vg_context_destroy(ctx);
    fclose(record);
    return path;
}

// Skips the test without localedef or the locale's source, which Debian has in the package "locales".
static void enter_locale(const char *source, const char *charmap) {
    test_path folder = scratch_path(source);
    const char *line[] = {"localedef", "-i", source, "-f", charmap, folder.text, NULL};
    pid_t child;
    int status;
    if (posix_spawnp(&child, "localedef", NULL, NULL, (char *const *)line, environ) != 0 ||
        waitpid(child, &status, 0) != child)
        skip();
    setenv("LOCPATH", scratch_path("").text, 1);
    if (!setlocale(LC_ALL, source)) skip();
}

static void expect_no_change_in(const char *source, const char *charmap, const char *half) {
    test_path expected = record_of("in-c");
    enter_locale(source, charmap);
    assert_true(same_files(record_of("in-the-process").text, expected.text));
    locale_t own = duplocale(LC_GLOBAL_LOCALE);
    setlocale(LC_ALL, "C");
    uselocale(own);
    assert_true(same_files(record_of("in-the-thread").text, expected.text));
    char text[16];
    snprintf(text, sizeof text, "%.1f", 0.5);
    freelocale(uselocale(LC_GLOBAL_LOCALE));
    assert_string_equal(text, half); // the program's own numbers still follow its locale
}

static void a_decimal_comma_and_a_dotless_i_change_nothing(void **state) {
    (void)state;
    expect_no_change_in("tr_TR", "ISO-8859-9", "0,5");
}

static void a_decimal_point_of_two_bytes_changes_nothing(void **state) {
    (void)state;
    expect_no_change_in("ps_AF", "UTF-8", "0\u066B5");
}

// With a capital I wherever case does not count, and names that a locale would sort in another order.
static int make_inputs(void **state) {
    open_context(state);
    make_scan_folder(*state, "scans");
    rename_file("imagesTr/c1.nii.gz", "imagesTr/Z.NII.GZ");
    rename_file("labelsTr/c1.nii.gz", "labelsTr/Z.NII.GZ");
    write_text("FOLDS.CSV", "ID;SPLIT_FOLD\nc0;1,0\nZ.NII.GZ;0.0\nc2;0\nc3;2\nc4;1\nc5;2\n");
    write_text("dataset.json", "{\"labels\": {\"air\": 0, \"LIVER\": 1.0, \"RIB\": 0.2e1}}");
    setenv("VOXGRAD_DEVICE", "CPU", 1);
    setenv("VOXGRAD_ISA", "PORTABLE", 1);
    setenv("VOXGRAD_WINOGRAD", "OFF", 1);
    return close_context(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decimal_comma_and_a_dotless_i_change_nothing),
        cmocka_unit_test(a_decimal_point_of_two_bytes_changes_nothing),
    };
    return cmocka_run_group_tests(tests, make_inputs, NULL);
}
