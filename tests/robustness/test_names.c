// Names from files stay text, wherever the library or the command shows them.
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

// With a line break, and ESC and CSI, which each start a terminal's commands.
#define NAME "=a\"b\",<&\n\033[2J\xC2\x9B\xC3\xA9"
#define SHOWN "=a\"b\",<&??[2J??\xC3\xA9"
#define IN_CSV "\"=a\"\"b\"\",<&\n\033[2J\xC2\x9B\xC3\xA9\""
#define IN_JSON "\"=a\\\"b\\\",<&\\n\\u001b[2J\\u009b\\u00e9\""

static void expect_plain(const char *text, const char *part) {
    assert_null(strpbrk(text, "\033\x9B\xFF"));
    if (!strstr(text, part)) fail_msg("\"%s\" is not in \"%s\"", part, text);
}

static void controls_and_broken_utf8_become_question_marks(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {NAME, SHOWN},
        {"\t\r\x7F", "???"},
        {"\xE8\x82\x9D \xF0\x9F\xA7\xA0 \xF4\x8F\xBF\xBF", "\xE8\x82\x9D \xF0\x9F\xA7\xA0 \xF4\x8F\xBF\xBF"},
        {"\xFF.\x80.\xE8\x82.\xF0\x9F", "?.?.??.??"},
        {"\xC0\xAF.\xE0\x80\xAF.\xED\xA0\x80.\xF4\x90\x80\x80.\xF8\x90\x80\x80", "??.???.???.????.????"},
        {"\xE2\x80\xA8.\xE2\x80\xAC.\xE2\x81\xA9", "???.???.???"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[64];
        snprintf(text, sizeof text, "%s", cases[i][0]);
        assert_string_equal(vg_make_printable(text), cases[i][1]);
    }
    assert_null(vg_make_printable(NULL));
}

static vg_module *model_with_the_name(vg_context *ctx) {
    vg_module *model = vg_module_create(ctx, NULL, NULL, 0);
    vg_module_add(model, NAME, vg_module_set_kind(vg_linear_layer(ctx, 256, 2, NULL), NAME "\xFF"));
    return model;
}

static void a_tensors_name_is_stored_exactly_and_shown_as_text(void **state) {
    vg_context *ctx = *state;
    vg_module *model = model_with_the_name(ctx);
    for (int i = 0; i < 2; i++) {
        test_path path = scratch_path(i ? NAME "\xFF.gguf" : NAME "\xFF.safetensors");
        assert_true(vg_module_save(model, path.text, NULL));
        assert_true(vg_module_load(model_with_the_name(ctx), path.text, NULL));
        vg_module_load(vg_linear_layer(ctx, 1, 1, NULL), path.text, NULL);
        expect_error(ctx, VG_ERROR_ARGUMENT, "/" SHOWN "?.", "has tensor \"" SHOWN ".");
    }
    char text[2048];
    FILE *stream = fmemopen(text, sizeof text, "w");
    vg_module_summary(model, VG_NONE, stream);
    vg_quantize_report_print(vg_module_quantize(model, "*", NULL), stream);
    fclose(stream);
    expect_plain(text, SHOWN "  " SHOWN "?");
    expect_plain(text, SHOWN ".weight");
}

static vg_tensor negate(vg_custom_call *call, const vg_tensor *inputs) {
    (void)call;
    return vg_neg(inputs[0]);
}

static void an_ops_name_stays_text_in_dumps_graphs_and_checks(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_zeros(ctx, VG_F32, VG_SCALAR));
    vg_tensor y = vg_custom_apply(ctx, &(vg_custom_op){.name = NAME "\xFF", .forward = negate},
                                  (vg_tensors){&x, 1}, NULL);
    expect_plain(tape_text(y), SHOWN "?(");
    char text[2048];
    FILE *stream = fmemopen(text, sizeof text, "w");
    vg_tape_dot(y, stream);
    vg_gradcheck_suite suite = vg_gradcheck_suite_begin(ctx, stream, 1);
    vg_backward(y);
    expect_plain(vg_error_message(ctx), SHOWN "?");
    vg_gradcheck_suite_report(&suite, NAME "\xFF", (vg_gradcheck_result){0});
    fclose(stream);
    expect_plain(text, "=a\\\"b\\\",<&amp;??[2J??\xC3\xA9?\\n");
    expect_plain(text, "not ok 1 - " SHOWN "?\n");
}

// Two cases and a class have the name, and so do labels that belong to no scan.
static void make_named_folder(vg_context *ctx, const char *folder) {
    make_scan_folder(ctx, folder);
    rename_file("imagesTr/c0.nii.gz", "imagesTr/" NAME ".nii.gz");
    rename_file("labelsTr/c0.nii.gz", "labelsTr/" NAME ".nii.gz");
    rename_file("imagesTr/c1.nii.gz", "imagesTr/x\"\xFF.nii.gz");
    rename_file("labelsTr/c1.nii.gz", "labelsTr/x\"\xFF.nii.gz");
    write_filled(ctx, "labelsTr/" NAME "2.nii.gz", 0);
    write_text("folds.csv", "case,fold\n" IN_CSV ",0\nx\"\xFF,0\nc2,1\nc3,1\nc4,1\nc5,1\n");
    write_text("dataset.json", "{\"labels\": {\"air\": 0, " IN_JSON ": 1, \"rib\": 2}}");
}

static void a_folder_gives_its_names_exactly_and_warns_in_one_line(void **state) {
    make_named_folder(*state, "read");
    vg_dataset *dataset = vg_dataset_open(*state, in_folder("").text, NULL),
               *fold = vg_dataset_held_out(dataset, 0);
    expect_ok(*state);
    assert_string_equal(vg_dataset_name(fold, 0), NAME);
    assert_string_equal(vg_dataset_name(fold, 1), "x\"\xFF");
    assert_string_equal(vg_dataset_class_name(dataset, 1), NAME);
    expect_plain(vg_dataset_warning(dataset), SHOWN "2");
    assert_null(strchr(vg_dataset_warning(dataset), '\n'));
}

static void expect_plain_outcome(outcome result, int status, const char *out_part, const char *err_part) {
    expect_plain(result.err, err_part);
    expect_plain(result.out, out_part);
    assert_int_equal(result.status, status);
}

static void the_command_prints_names_as_text(void **state) {
    make_named_folder(*state, "command");
    test_path data = in_folder(""), run = in_folder(NAME), masks = in_folder("masks");
    expect_plain_outcome(RUN("voxgrad", "train", data.text, "--out", run.text, "--width", "2", "--levels", "2",
                             "--patch", "4x8x8", "--steps", "1"),
                         0, "  " SHOWN, SHOWN "/model.safetensors");
    // No name reaches the log, where a spreadsheet would act on it. The chart has it as plain text.
    const file_bytes log = bytes_of_file(in_folder(NAME "/log.csv").text);
    assert_true(log.size > 0 && !memmem(log.data, log.size, "[2J", 3));
    file_bytes chart = bytes_of_file(in_folder(NAME "/curves.svg").text);
    add_bytes(&chart, NULL, 1);
    expect_plain((const char *)chart.data, "?[2J");
    expect_plain_outcome(RUN("voxgrad", "predict", run.text, data.text, "--fold", "0", "--out", masks.text), 0,
                         "masks/" SHOWN ".nii.gz\n", "");
    outcome scored = RUN("voxgrad", "evaluate", masks.text, data.text, "--fold", "0", "--json");
    expect_plain_outcome(scored, 0, "", "");
    json_t *root = json_loads(scored.out, 0, NULL);
    const char *first, *second, *class_name;
    assert_int_equal(json_unpack(root, "{s:[{s:s},{s:s}], s:[{s:s}]}", "cases", "name", &first, "name", &second,
                                 "classes", "name", &class_name),
                     0);
    assert_string_equal(first, NAME);
    assert_string_equal(second, "x\"?");
    assert_string_equal(class_name, NAME);
    json_decref(root);

    write_text("imagesTr/" NAME ".nii.gz", "no scan");
    expect_plain_outcome(
        RUN("voxgrad", "predict", run.text, data.text, "--fold", "0", "--out", masks.text, "--overwrite"), 1,
        "x\"?.nii.gz\n", "no mask for " SHOWN ": ");
    expect_plain_outcome(RUN("voxgrad", "inspect", data.text), 1, "", SHOWN ".nii.gz");
    expect_plain_outcome(RUN("voxgrad", "inspect", data.text, NAME), 2, "", SHOWN);
    expect_plain_outcome(RUN("voxgrad", NAME), 2, "", SHOWN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(controls_and_broken_utf8_become_question_marks),
        CONTEXT_TEST(a_tensors_name_is_stored_exactly_and_shown_as_text),
        CONTEXT_TEST(an_ops_name_stays_text_in_dumps_graphs_and_checks),
        CONTEXT_TEST(a_folder_gives_its_names_exactly_and_warns_in_one_line),
        CONTEXT_TEST(the_command_prints_names_as_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
