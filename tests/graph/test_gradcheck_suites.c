// What a user's CI relies on: functions with several results, and JUnit XML that never shows a false pass.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"

// `*user` of the last result's slope is hidden from the tape.
static void three_results(const vg_tensor *inputs, vg_tensor *outputs, void *user) {
    outputs[0] = vg_sum(inputs[0]);
    outputs[1] = vg_argmax(inputs[0], VG_AXES(0), false);
    outputs[2] = vg_add(vg_exp(inputs[0]), vg_mul_scalar(vg_detach(inputs[0]), *(double *)user));
}

static vg_gradcheck_result check_three(vg_context *ctx, double hidden, int64_t output_count) {
    vg_tensor x = leaf(tensor_of(ctx, VG_F32, VG_SHAPE(3), VALUES(1, -1, 0.5)));
    return vg_gradcheck_many(ctx, three_results, &hidden, (vg_tensors){&x, 1}, output_count, NULL);
}

static void each_of_several_results_is_checked(void **state) {
    vg_context *ctx = *state;
    assert_true(check_three(ctx, 0, 3).passed);
    assert_int_equal(check_three(ctx, 1e-3, 3).verdict, VG_GRADCHECK_WRONG_GRADIENT);
    assert_false(check_three(ctx, 0, 4).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "gradcheck_many", "output 3");
    assert_false(check_three(ctx, 0, 0).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "output_count", "0");
}

static void expect_in_file(const char *path, const char *part) {
    file_bytes bytes = bytes_of_file(path);
    add_bytes(&bytes, NULL, 1);
    expect_part((const char *)bytes.data, part);
}

static void junit_has_each_outcome_and_keeps_names_as_text(void **state) {
    vg_context *ctx = *state;
    const test_path path = scratch_path("suite.xml");
    FILE *tap = tmpfile();
    vg_gradcheck_suite suite = vg_gradcheck_suite_begin_with(
        ctx, tap, 3, &(vg_gradcheck_suite_options){.junit = path.text, .name = "a&b"});
    vg_gradcheck_suite_report(&suite, "\"/><x>\n\xff\xEF\xBF\xBF\xC3\xA9", check_three(ctx, 0, 3));
    expect_in_file(path.text, "tests=\"1\" failures=\"0\" errors=\"1\"");
    expect_in_file(path.text, "<error message=\"the program stopped before");
    vg_gradcheck_suite_report(&suite, "wrong", check_three(ctx, 1, 3));
    vg_gradcheck_suite_report(&suite, "broken", check_three(ctx, 0, 4));
    assert_int_equal(vg_gradcheck_suite_end(&suite), 1);
    expect_in_file(path.text, "<testsuite name=\"a&#38;b\" tests=\"3\" failures=\"1\" errors=\"1\"");
    expect_in_file(path.text, "name=\"&#34;/&#62;&#60;x&#62;???\xC3\xA9\"");
    expect_in_file(path.text, "<failure message=\"wrong gradient of input 0");
    expect_in_file(path.text, "<error message=\"gradcheck_many: output 3");
    fclose(tap);
}

static int run_suite(vg_context *ctx, int64_t planned, int checks) {
    FILE *tap = tmpfile();
    vg_gradcheck_suite suite = vg_gradcheck_suite_begin(ctx, tap, planned);
    for (int i = 0; i < checks; i++) vg_gradcheck_suite_report(&suite, "right", check_three(ctx, 0, 3));
    const int status = vg_gradcheck_suite_end(&suite);
    fclose(tap);
    return status;
}

static void the_variable_s_file_agrees_with_the_exit_status(void **state) {
    vg_context *ctx = *state;
    const test_path path = scratch_path("variable.xml");
    setenv("VOXGRAD_JUNIT", path.text, 1);
    assert_int_equal(run_suite(ctx, 0, 5), 0);
    expect_in_file(path.text, ".f32\" tests=\"5\" failures=\"0\" errors=\"0\"");
    assert_int_equal(run_suite(ctx, 2, 1), 1);
    expect_in_file(path.text, "<error message=\"planned 2 checks, but ran 1\"");
    assert_int_equal(run_suite(ctx, 0, 0), 1);
    expect_in_file(path.text, "<error message=\"no check ran\"");
    vg_fail(ctx, VG_ERROR_DEVICE, "no GPU");
    assert_int_equal(run_suite(ctx, 1, 0), 1);
    expect_in_file(path.text, "<error message=\"no GPU\"");
    vg_clear_error(ctx);

    setenv("VOXGRAD_JUNIT", scratch_path("missing/suite.xml").text, 1);
    assert_int_equal(run_suite(ctx, 1, 0), 1);
    expect_error(ctx, VG_ERROR_IO, "missing/suite.xml", "No such file");
    const test_path link = scratch_path("link.xml"), fifo = scratch_path("fifo");
    assert_true(symlink(path.text, link.text) == 0 && mkfifo(fifo.text, 0600) == 0);
    setenv("VOXGRAD_JUNIT", link.text, 1);
    assert_int_equal(run_suite(ctx, 0, 2), 0);
    expect_in_file(path.text, "tests=\"2\"");
    setenv("VOXGRAD_JUNIT", fifo.text, 1);
    assert_int_equal(run_suite(ctx, 1, 0), 1);
    expect_error(ctx, VG_ERROR_IO, "needs a regular file");
    unsetenv("VOXGRAD_JUNIT");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_of_several_results_is_checked),
        CONTEXT_TEST(junit_has_each_outcome_and_keeps_names_as_text),
        CONTEXT_TEST(the_variable_s_file_agrees_with_the_exit_status),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
