// The operators' values and gradients, and their errors.
#include "tests/program/importing.h"
#include "tests/program/operator_examples.h"

static vg_module *import_nodes(vg_context *ctx, const char *nodes) {
    char text[1024];
    snprintf(text, sizeof text, EXAMPLE_START "%s; out y", nodes);
    return import(ctx, text);
}

static vg_tensor example_input(vg_context *ctx, vg_dtype dtype) {
    return tensor_of(ctx, dtype, VG_SHAPE(2, 3), VALUES(1, -2, 3, 4, 5, -6));
}

static void check_values_of(const operator_example *example, vg_tensor y) {
    vg_context *ctx = vg_context_of(y);
    double actual[16];
    if (vg_numel(y) > COUNT_OF(actual) || !vg_read(y, VG_F64, actual, vg_numel(y)))
        fail_msg("%s: %s", example->nodes, vg_error_message(ctx));
    char *rest = (char *)example->values;
    for (int64_t i = 0; i < vg_numel(y); i++) {
        double expected = *rest ? strtod(rest, &rest) : NAN;
        if (!(fabs(actual[i] - expected) <= 1e-5 * fmax(1, fabs(expected))))
            fail_msg("%s: element %d is %.7g, not %.7g", example->nodes, (int)i, actual[i], expected);
    }
    if (*rest) fail_msg("%s: it has only %d elements", example->nodes, (int)vg_numel(y));
}

static void each_example_gives_its_values_also_from_the_cache_and_in_f64(void **state) {
    vg_context *ctx = *state;
    for (const operator_example *e = operator_examples; e < operator_examples + COUNT_OF(operator_examples);
         e++) {
        vg_module *model = import_nodes(ctx, e->nodes);
        vg_scope scope = vg_scope_begin(ctx);
        for (int run = 0; run < 3; run++) {
            if (run == 2) vg_module_cast(model, VG_F64);
            check_values_of(e, vg_forward(model, example_input(ctx, run == 2 ? VG_F64 : VG_F32)));
        }
        vg_scope_end(scope);
        vg_module_destroy(model);
    }
}

static void each_example_with_a_gradient_passes_the_check(void **state) {
    vg_context *ctx = *state;
    int checked = 0;
    for (const operator_example *e = operator_examples; e < operator_examples + COUNT_OF(operator_examples);
         e++) {
        vg_module *model = import_nodes(ctx, e->nodes);
        vg_module_cast(model, VG_F64);
        vg_tensor x = leaf(vg_add_scalar(example_input(ctx, VG_F64), 0.0137));
        if (vg_requires_grad(vg_forward(model, x))) {
            vg_gradcheck_result result = vg_gradcheck_module(model, NULL, NULL, (vg_tensors){&x, 1}, NULL);
            if (!result.passed) fail_msg("%s: %s", e->nodes, result.message);
            checked++;
        }
        expect_ok(ctx);
        vg_module_destroy(model);
    }
    assert_true(checked > 45);
}

static void operands_that_do_not_fit_are_errors_that_name_the_node(void **state) {
    static const struct {
        const char *nodes;
        vg_status status;
        const char *part;
    } faults[] = {
        {"y = Reshape x #4,-1", VG_ERROR_SHAPE, "node \"y\": Reshape: reshape: input [2,3]"},
        {"y = Reshape x x", VG_ERROR_FORMAT, "integer type"},
        {"y = Reshape x #1,1,1,1,1,1,1,1,6", VG_ERROR_UNSUPPORTED, "9 axes"},
        {"y = Softmax x axis:2", VG_ERROR_SHAPE, "axis 2 is out of range"},
        {"y = LeakyRelu x alpha:1", VG_ERROR_FORMAT, "alpha must be a float"},
        {"y = Transpose x perm=1,1", VG_ERROR_SHAPE, "listed twice"},
        {"y = Squeeze x #0", VG_ERROR_SHAPE, "not of size 1"},
        {"a,y = Split x #1,1 axis:1", VG_ERROR_SHAPE, "do not add up"},
        {"y = Slice x #0 #1 #0 #0", VG_ERROR_ARGUMENT, "step is 0"},
        {"y = Pad x #1,1 mode'edge", VG_ERROR_SHAPE, "2 pads for 2 axes"},
        {"y = Pad x #1,1,1,1 mode'mirror", VG_ERROR_UNSUPPORTED, "mode=\"mirror\""},
        {"y = Gather x %2", VG_ERROR_ARGUMENT, "2"},
        {"y = GatherND x #0,3", VG_ERROR_ARGUMENT, "index 3 is out of range for axis 1"},
        {"y = ScatterND x #0 x", VG_ERROR_SHAPE, "updates must be [3]"},
        {"y = Conv image pair", VG_ERROR_SHAPE, "does not fit input"},
        {"y = Conv signal pair strides=0", VG_ERROR_ARGUMENT, "strides must be from 1"},
        {"y = MaxPool x kernel_shape=2", VG_ERROR_UNSUPPORTED, "1 to 3 axes"},
        {"y = Resize x", VG_ERROR_SHAPE, "either scales or sizes"},
        {"y = Einsum x equation'ijk", VG_ERROR_FORMAT, "does not fit"},
        {"y = Range %0 %5 %0", VG_ERROR_ARGUMENT, "cannot count"},
        {"y = Add n #1,2", VG_ERROR_SHAPE, "do not broadcast"},
        {"y = Mod x $2 fmod:1", VG_ERROR_UNSUPPORTED, "Mod has no gradient"},
        {"a = ReduceMax x keepdims:0; y = Pad x #1,1,1,1 a", VG_ERROR_UNSUPPORTED, "setting has no gradient"},
    };
    vg_context *ctx = *state;
    vg_tensor x = leaf(example_input(ctx, VG_F32));
    for (int i = 0; i < COUNT_OF(faults); i++) {
        vg_module *model = import_nodes(ctx, faults[i].nodes);
        expect_ok(ctx);
        vg_forward(model, x);
        vg_synchronize(ctx);
        expect_error(ctx, faults[i].status, faults[i].part);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_example_gives_its_values_also_from_the_cache_and_in_f64),
        CONTEXT_TEST(each_example_with_a_gradient_passes_the_check),
        CONTEXT_TEST(operands_that_do_not_fit_are_errors_that_name_the_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
