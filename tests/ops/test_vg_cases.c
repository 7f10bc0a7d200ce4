// Runs the vg-cases program as a user would: on cases made here to be right or wrong, and on PyTorch's.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/programs.h"

// ---- Running the program ----

// The program sees only `environment`. A NULL argument is left out.
static outcome run_with(char *const *environment, const char *argument) {
    return run_program(environment, (const char *[]){"vg-cases", argument, NULL});
}

static outcome run(const char *argument) {
    return run_with(environ, argument);
}

// ---- Making cases ----

enum { IN_0, IN_1, OUT, GRAD_OUT, GRAD_0, GRAD_1, IN_2, PARTS };
static const char *const PART_NAMES[PARTS] = {"in.0", "in.1", "out", "grad_out", "grad.0", "grad.1", "in.2"};

typedef struct case_file {
    vg_context *ctx;
    vg_tensor parts[PARTS]; // VG_NONE is left out
    const char *op, *attribute, *value;
} case_file;

static vg_tensor pair(vg_context *ctx, vg_dtype dtype, double first, double second) {
    return tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(first, second));
}

static case_file correct_product(vg_context *ctx) {
    return (case_file){
        .ctx = ctx,
        .op = "mul",
        .parts =
            {
                [IN_0] = pair(ctx, VG_F32, 2, 3),
                [IN_1] = pair(ctx, VG_F32, 5, 7),
                [OUT] = pair(ctx, VG_F64, 10, 21),
                [GRAD_OUT] = pair(ctx, VG_F64, 1, -2),
                [GRAD_0] = pair(ctx, VG_F64, 5, -14),
                [GRAD_1] = pair(ctx, VG_F64, 2, -6),
            },
    };
}

static void save_case(const case_file *file, const char *path) {
    const char *names[PARTS], *metadata[] = {"op", file->op, file->attribute, file->value, NULL};
    vg_tensor tensors[PARTS];
    int count = 0;
    for (int part = 0; part < PARTS; part++) {
        if (vg_is_none(file->parts[part])) continue;
        names[count] = PART_NAMES[part];
        tensors[count++] = file->parts[part];
    }
    vg_safetensors_save(file->ctx, scratch_path(path).text, names, (vg_tensors){tensors, count},
                        &(vg_safetensors_options){.metadata = file->op ? metadata : NULL});
    expect_ok(file->ctx);
}

static test_path make_folder(const char *name) {
    test_path folder = scratch_path(name);
    assert_true(mkdir(folder.text, 0700) == 0 || access(folder.text, W_OK) == 0);
    return folder;
}

// Runs a folder that holds only this case, under the name "case".
static outcome run_alone(const case_file *file) {
    test_path folder = make_folder("alone");
    save_case(file, "alone/case.safetensors");
    return run(folder.text);
}

static outcome run_product_with(vg_context *ctx, int part, vg_tensor replacement) {
    case_file file = correct_product(ctx);
    file.parts[part] = replacement;
    return run_alone(&file);
}

// ---- Verdicts ----

static void a_correct_case_passes(void **state) {
    case_file file = correct_product(*state);
    expect_outcome(run_alone(&file), 0, "pass case\n", "1 passed");
}

static void a_wrong_output_fails(void **state) {
    expect_outcome(run_product_with(*state, OUT, pair(*state, VG_F64, 10, 22)), 1,
                   "FAIL case out in f32: element 1 is 21, not 22\n", "1 failed");
}

static void a_wrong_gradient_of_either_input_fails(void **state) {
    vg_tensor wrong = pair(*state, VG_F64, 5, -6);
    expect_outcome(run_product_with(*state, GRAD_0, wrong), 1, "FAIL case grad.0 in f32: element 1", "");
    expect_outcome(run_product_with(*state, GRAD_1, wrong), 1, "FAIL case grad.1 in f32: element 0", "");
}

static void the_right_values_in_a_wrong_shape_fail(void **state) {
    expect_outcome(run_product_with(*state, OUT, tensor_of(*state, VG_F64, VG_SHAPE(1, 2), VALUES(10, 21))), 1,
                   "FAIL case out in f32: the shape is [2], not [1,2]\n", "");
}

static void nan_fails_even_where_it_is_expected(void **state) {
    case_file file = correct_product(*state);
    file.parts[IN_0] = pair(*state, VG_F32, NAN, 3);
    expect_outcome(run_alone(&file), 1, "FAIL case out in f32: element 0", "");
    file.parts[OUT] = pair(*state, VG_F64, NAN, 21);
    expect_outcome(run_alone(&file), 1, "FAIL case out in f32: element 0", "");
}

static void an_expected_infinity_does_not_widen_the_tolerance(void **state) {
    case_file file = correct_product(*state);
    file.parts[IN_0] = pair(*state, VG_F32, INFINITY, 3);
    file.parts[OUT] = pair(*state, VG_F64, INFINITY, 22);
    expect_outcome(run_alone(&file), 1, "FAIL case out in f32: element 1", "");
}

static void each_precision_has_its_tolerance_relative_to_the_largest_value(void **state) {
    const struct {
        vg_dtype stored;
        double error;
        const char *verdict;
    } rows[] = {
        {VG_F64, 0.9e-10, "pass case"},
        {VG_F64, 1.1e-10, "FAIL case out in f64"},
        {VG_F32, 4.9e-5, "pass case"}, // because an output stored in f32 is not run in f64
        {VG_F32, 5.1e-5, "FAIL case out in f32"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        vg_tensor out = pair(*state, rows[i].stored, 10 + 21 * rows[i].error, 21);
        expect_outcome(run_product_with(*state, OUT, out), rows[i].verdict[0] == 'F', rows[i].verdict, "");
    }
}

static void narrow_precisions_widen_the_tolerance_of_f32_only(void **state) {
    const struct {
        vg_dtype stored;
        double error;
        const char *verdict;
    } rows[] = {{VG_F32, 1.9e-2, "pass case"},
                {VG_F32, 2.1e-2, "FAIL case out in f32"},
                {VG_F64, 1.1e-10, "FAIL case out in f64"}};
    char *const settings[] = {"VOXGRAD_PRECISION=tf32", "VOXGRAD_PRECISION=mixed"};
    test_path folder = make_folder("alone");
    for (int i = 0; i < COUNT_OF(rows); i++) {
        case_file file = correct_product(*state);
        file.parts[OUT] = pair(*state, rows[i].stored, 10 + 21 * rows[i].error, 21);
        save_case(&file, "alone/case.safetensors");
        for (int setting = 0; setting < COUNT_OF(settings); setting++)
            expect_outcome(run_with((char *[]){settings[setting], NULL}, folder.text),
                           rows[i].verdict[0] == 'F', rows[i].verdict, "");
    }
}

static void what_the_interface_cannot_express_is_unsupported(void **state) {
    case_file file = correct_product(*state);
    file.attribute = "alpha";
    file.value = "2";
    expect_outcome(run_alone(&file), 1, "unsupported case\n", "attribute alpha");
    file.op = "no_such_op";
    expect_outcome(run_alone(&file), 1, "unsupported case\n", "op no_such_op");
    expect_outcome(run_product_with(*state, IN_2, pair(*state, VG_F32, 1, 1)), 1, "unsupported case\n", "in.2");
}

static void an_attribute_of_zero_is_not_taken_for_the_default(void **state) {
    case_file file = {.ctx = *state, .op = "instance_norm", .attribute = "eps", .value = "0"};
    file.parts[IN_0] = tensor_of(*state, VG_F32, VG_SHAPE(1, 1, 2), VALUES(-0x1p-8, 0x1p-8));
    file.parts[OUT] = tensor_of(*state, VG_F64, VG_SHAPE(1, 1, 2), VALUES(-1, 1));
    expect_outcome(run_alone(&file), 0, "pass case\n", "");
}

static void a_malformed_attribute_fails(void **state) {
    vg_tensor one = vg_full(*state, VG_F32, VG_SHAPE(1, 1, 1, 1, 1), 1);
    case_file file = {
        .ctx = *state, .op = "conv3d", .attribute = "stride", .value = "2", .parts = {one, one, one}};
    expect_outcome(run_alone(&file), 0, "pass case\n", "");
    const char *const values[] = {"", "1,1", "1,1,1,1", "1,1,", "1.5", "1x1x1", "1e30", "nan"};
    for (int i = 0; i < COUNT_OF(values); i++) {
        file.value = values[i];
        expect_outcome(run_alone(&file), 1, "FAIL case attribute stride must be", "");
    }
}

static void an_incomplete_case_fails(void **state) {
    const int needed[] = {IN_0, OUT, GRAD_OUT};
    for (int i = 0; i < COUNT_OF(needed); i++)
        expect_outcome(run_product_with(*state, needed[i], VG_NONE), 1, "FAIL case ", "");
    case_file file = correct_product(*state);
    file.op = NULL;
    expect_outcome(run_alone(&file), 1, "FAIL case the metadata name no op\n", "");
}

// ---- Folders and arguments ----

static void subfolders_run_in_order_and_a_broken_file_stops_nothing(void **state) {
    test_path folder = make_folder("tree");
    make_folder("tree/b");
    case_file file = correct_product(*state);
    const char *const paths[] = {"tree/c.safetensors", "tree/b/2.safetensors", "tree/b/1.safetensors",
                                 "tree/a.safetensors", "tree/not-a-case.txt"};
    for (int i = 0; i < COUNT_OF(paths); i++) save_case(&file, paths[i]);
    assert_string_equal(run(folder.text).out, "pass a\npass b/1\npass b/2\npass c\n");
    assert_string_equal(run(scratch_path("tree/b/").text).out, "pass 1\npass 2\n");

    assert_int_equal(truncate(scratch_path("tree/a.safetensors").text, 20), 0);
    expect_outcome(run(folder.text), 1, "FAIL a ", "3 passed, 1 failed");
}

static void finding_no_case_is_a_failure(void **state) {
    (void)state;
    expect_outcome(run(make_folder("empty").text), 1, "", "found no");
    expect_outcome(run(scratch_path("missing").text), 1, "", "cannot read");
}

static void bad_usage_exits_with_2_and_a_bad_variable_with_1(void **state) {
    (void)state;
    expect_outcome(run("--help"), 0, "Usage:", "");
    expect_outcome(run(NULL), 2, "", "Usage:");
    expect_outcome(run("--quick"), 2, "", "Usage:");
    expect_outcome(run_with((char *[]){"VOXGRAD_DEVICE=abacus", NULL}, make_folder("empty").text), 1, "",
                   "abacus");
}

static void the_shared_cases_pass_on_every_backend(void **state) {
    (void)state;
    test_path folder = shared_path("cases");
    expect_outcome(run_with((char *[]){"VOXGRAD_DEVICE=reference", NULL}, folder.text), 0, "pass ",
                   "on reference");
    for (int index = 0; vg_available_isa(index); index++) {
        char isa[64];
        snprintf(isa, sizeof isa, "VOXGRAD_ISA=%s", vg_available_isa(index));
        expect_outcome(run_with((char *[]){"VOXGRAD_DEVICE=cpu", isa, NULL}, folder.text), 0, "pass ",
                       vg_available_isa(index));
    }
}

static void the_shared_cases_pass_with_each_algorithm_forced(void **state) {
    (void)state;
    static char *const choices[] = {"VOXGRAD_CONV=winograd3d,winograd3d,winograd3d",
                                    "VOXGRAD_CONV=direct3d,direct3d,wgrad3d",
                                    "VOXGRAD_CONV=im2col3d,col2im3d,im2col3d"};
    test_path folder = shared_path("cases");
    for (int index = 0; index < sweep_size(1, 99) && vg_available_isa(index); index++) {
        char isa[64];
        snprintf(isa, sizeof isa, "VOXGRAD_ISA=%s", vg_available_isa(index));
        for (int i = 0; i < COUNT_OF(choices); i++)
            expect_outcome(run_with((char *[]){"VOXGRAD_DEVICE=cpu", isa, choices[i], NULL}, folder.text), 0,
                           "pass ", "");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_correct_case_passes),
        CONTEXT_TEST(a_wrong_output_fails),
        CONTEXT_TEST(a_wrong_gradient_of_either_input_fails),
        CONTEXT_TEST(the_right_values_in_a_wrong_shape_fail),
        CONTEXT_TEST(nan_fails_even_where_it_is_expected),
        CONTEXT_TEST(an_expected_infinity_does_not_widen_the_tolerance),
        CONTEXT_TEST(each_precision_has_its_tolerance_relative_to_the_largest_value),
        CONTEXT_TEST(narrow_precisions_widen_the_tolerance_of_f32_only),
        CONTEXT_TEST(what_the_interface_cannot_express_is_unsupported),
        CONTEXT_TEST(an_attribute_of_zero_is_not_taken_for_the_default),
        CONTEXT_TEST(a_malformed_attribute_fails),
        CONTEXT_TEST(an_incomplete_case_fails),
        CONTEXT_TEST(subfolders_run_in_order_and_a_broken_file_stops_nothing),
        cmocka_unit_test(finding_no_case_is_a_failure),
        cmocka_unit_test(bad_usage_exits_with_2_and_a_bad_variable_with_1),
        cmocka_unit_test(the_shared_cases_pass_on_every_backend),
        cmocka_unit_test(the_shared_cases_pass_with_each_algorithm_forced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
