// The gradient checker raises no false alarms, leaves everything as it was, and reports in TAP.
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

static vg_gradcheck_result check(vg_tensor_function function, void *user, vg_tensor input) {
    return vg_gradcheck(vg_context_of(input), function, user, (vg_tensors){&input, 1}, NULL);
}

static vg_tensor mean(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_mean(inputs[0]);
}

// ReLU, plus a term whose slope of `*user` per element the tape does not see.
static vg_tensor relu_with_hidden_slope(const vg_tensor *inputs, void *user) {
    return vg_add(vg_leaky_relu(inputs[0], 0), vg_mul(vg_detach(inputs[0]), *(vg_tensor *)user));
}

static vg_tensor times_captured(const vg_tensor *inputs, void *user) {
    return vg_mul(inputs[0], *(vg_tensor *)user);
}

static vg_tensor in_f32(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_cast(inputs[0], VG_F32);
}

static void an_f32_input_is_checked_in_f64(void **state) {
    vg_tensor x = leaf(tensor_of(*state, VG_F32, VG_SHAPE(6), VALUES(1, 2, 3, 4, 5, 21)));
    vg_gradcheck_result result = check(mean, NULL, x);
    assert_true(result.passed && result.checked == 6 && !vg_has_grad(x));
    expect_values(x, 0, VALUES(1, 2, 3, 4, 5, 21));
    vg_backward(vg_mean(x));
    expect_values(vg_grad(x), 1e-8, VALUES(1. / 6, 1. / 6, 1. / 6, 1. / 6, 1. / 6, 1. / 6));
}

static void a_corner_passes_but_a_small_error_beside_it_fails(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(tensor_of(ctx, VG_F64, VG_SHAPE(4), VALUES(0, -1, 2, 3))),
              hidden = vg_zeros(ctx, VG_F64, VG_SHAPE(4));
    vg_gradcheck_result result = check(relu_with_hidden_slope, &hidden, x);
    assert_true(result.passed && result.kinks == 1);
    assert_non_null(strstr(result.message, "1 of them at kinks"));

    vg_write(hidden, VG_F64, VALUES(0, 0, 1e-3, 0));
    result = check(relu_with_hidden_slope, &hidden, x);
    assert_true(!result.passed && result.failures == 1 && result.kinks == 1 && result.input == 0 &&
                result.index == 2);
    expect_near(result.numeric / result.analytic, 1.001, 1e-8);
    assert_non_null(strstr(result.message, "input 0, element 2"));
    assert_non_null(
        strstr(result.message, "add (op 2 of 2) has an input \"b\" that changes but is not on the tape"));

    vg_write(hidden, VG_F64, VALUES(5, 0, 0, NAN));
    assert_false(check(relu_with_hidden_slope, &hidden, x).passed);
    expect_error(ctx, VG_ERROR_NAN, "element 3 of the function's result");
    vg_write(hidden, VG_F64, VALUES(5, 0, 0, 0)); // outside the corner's two slopes
    assert_int_equal(check(relu_with_hidden_slope, &hidden, x).failures, 1);
}

static vg_tensor pooled_with_hidden_slope(const vg_tensor *inputs, void *user) {
    vg_tensor hidden = vg_mul(vg_detach(inputs[0]), *(vg_tensor *)user);
    return vg_max_pool3d(vg_add(inputs[0], hidden), &(vg_pool_options){.kernel_size = {1, 1, 2}});
}

static void a_tie_passes_but_a_small_error_beside_it_fails(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(tensor_of(ctx, VG_F64, VG_SHAPE(1, 1, 1, 1, 6), VALUES(1, 1, 2, 2, 3, 4)));
    for (vg_gradcheck_mode mode = VG_GRADCHECK_ELEMENTS; mode <= VG_GRADCHECK_DIRECTIONS; mode++) {
        vg_tensor hidden = vg_zeros(ctx, VG_F64, vg_shape_of(x));
        vg_gradcheck_options options = {.mode = mode};
        vg_gradcheck_result result =
            vg_gradcheck(ctx, pooled_with_hidden_slope, &hidden, (vg_tensors){&x, 1}, &options);
        assert_true(result.passed && result.kinks == (mode == VG_GRADCHECK_ELEMENTS ? 4 : 3));
        vg_write(hidden, VG_F64, VALUES(0, 0, 0, 0, 0, 1e-3));
        result = vg_gradcheck(ctx, pooled_with_hidden_slope, &hidden, (vg_tensors){&x, 1}, &options);
        assert_true(result.verdict == VG_GRADCHECK_WRONG_GRADIENT && result.index == 5);
    }
}

static vg_tensor faint_relu(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_add(vg_mul_scalar(vg_leaky_relu(inputs[0], 0), 5e-4), vg_mul(inputs[0], inputs[0]));
}

static void faint_corners_and_large_values_pass(void **state) {
    vg_gradcheck_result result =
        check(faint_relu, NULL, leaf(tensor_of(*state, VG_F64, VG_SHAPE(3), VALUES(0, 1.2e6, 1e11))));
    assert_true(result.passed && result.kinks == 1);
}

static vg_tensor square_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    return vg_mul(inputs[0], inputs[0]);
}

static void square_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    input_grads[0] = vg_mul_scalar(vg_mul(grad, vg_custom_saved(call, 0)), *(double *)vg_custom_state(call));
}

// x + gate x^2, where the square's rule has the factor `*user`.
static vg_tensor gated_square(const vg_tensor *inputs, void *user) {
    static const vg_custom_op square = {"square", square_forward, square_backward,
                                        .state_bytes = sizeof(double)};
    return vg_add(inputs[0], vg_mul(inputs[1], vg_custom_apply(vg_context_of(inputs[0]), &square,
                                                               (vg_tensors){inputs, 1}, user)));
}

static void a_wrong_rule_is_found_behind_zeros(void **state) {
    for (int trial = 0; trial < 4; trial++) {
        vg_tensor inputs[2];
        for (int i = 0; i < 2; i++)
            inputs[i] = leaf(vg_mul_scalar(vg_rand(*state, VG_F32, VG_SHAPE(9), 1, 2), i == trial % 2));
        vg_gradcheck_options options = {.mode = trial < 2 ? VG_GRADCHECK_ELEMENTS : VG_GRADCHECK_DIRECTIONS};
        assert_true(vg_gradcheck(*state, gated_square, &(double){2}, (vg_tensors){inputs, 2}, &options).passed);
        vg_gradcheck_result result =
            vg_gradcheck(*state, gated_square, &(double){-2}, (vg_tensors){inputs, 2}, &options);
        assert_int_equal(result.verdict, VG_GRADCHECK_WRONG_GRADIENT);
        assert_string_equal(result.op, "square");
    }
}

static vg_tensor masked(const vg_tensor *inputs, void *user) {
    return vg_log_softmax(vg_add(inputs[0], *(vg_tensor *)user), 0);
}

static void masks_blame_no_op(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_randn(ctx, VG_F64, VG_SHAPE(3))),
              mask = tensor_of(ctx, VG_F64, VG_SHAPE(3), VALUES(0, -INFINITY, 0));
    assert_true(check(masked, &mask, x).passed);
    vg_write(mask, VG_F64, VALUES(0, -1e30, 0));
    vg_gradcheck_result result = check(masked, &mask, x);
    assert_true(result.verdict == VG_GRADCHECK_TOO_ROUGH && !*result.op && strstr(result.message, "huge"));
    mask = vg_cast(mask, VG_F32);
    assert_non_null(strstr(check(masked, &mask, x).message, "pass constants as inputs"));
    expect_error(ctx, VG_ERROR_ARGUMENT, "f32");
}

static void unused_parameters_are_pointed_out(void **state) {
    vg_context *ctx = *state;
    vg_module *layer = vg_linear_layer(ctx, 2, 2, NULL);
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2));
    assert_false(vg_gradcheck_module(layer, mean, NULL, (vg_tensors){&x, 1}, NULL).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "uses none of the module's");
    leaf(x);
    assert_non_null(strstr(vg_gradcheck_module(layer, mean, NULL, (vg_tensors){&x, 1}, NULL).message,
                           "weight is not used"));
}

static vg_tensor only_captured(const vg_tensor *inputs, void *user) {
    (void)inputs;
    return vg_sum(*(vg_tensor *)user);
}

static void the_check_leaves_the_callers_tape_alone(void **state) {
    vg_context *ctx = *state;
    vg_tensor weight = leaf(vg_full(ctx, VG_F64, VG_SHAPE(2), 3)), square = vg_mul(weight, weight);
    vg_scope scope = vg_no_grad_begin(ctx);
    assert_true(check(times_captured, &square, weight).passed);
    vg_scope_end(scope);
    assert_false(vg_has_grad(weight));
    vg_backward(vg_sum(square));
    expect_values(vg_grad(weight), 0, VALUES(6, 6));
}

static void a_check_that_proves_nothing_is_an_error(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F64, VG_SHAPE(2));
    assert_false(check(mean, NULL, x).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "nothing to check");
    assert_false(check(in_f32, NULL, leaf(x)).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "must compute in f64");
    assert_false(check(only_captured, &x, x).passed);
    expect_error(ctx, VG_ERROR_ARGUMENT, "ignores input 0");
}

static void bad_options_are_named(void **state) {
    vg_context *ctx = *state, *broken = vg_context_create(&(vg_context_options){.device = "abacus"});
    vg_tensor x = leaf(vg_zeros(ctx, VG_F64, VG_SHAPE(2)));
    const struct {
        vg_gradcheck_options options;
        const char *part;
    } cases[] = {{{.step = -1}, "step"},
                 {{.mode = (vg_gradcheck_mode)3}, "mode"},
                 {{.directions = VG_ZERO}, "directions"},
                 {{.nondeterminism_tolerance = NAN}, "nondeterminism_tolerance"},
                 {{.compare_with = ctx}, "another context"},
                 {{.reserved = {1}}, "reserved"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_gradcheck_result result = vg_gradcheck(ctx, mean, NULL, (vg_tensors){&x, 1}, &cases[i].options);
        assert_true(result.verdict == VG_GRADCHECK_ERROR && strstr(result.message, cases[i].part));
        expect_error(ctx, VG_ERROR_ARGUMENT, cases[i].part);
    }
    vg_gradcheck(ctx, mean, NULL, (vg_tensors){&x, 1}, &(vg_gradcheck_options){.compare_with = broken});
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "compare_with", "abacus");
    vg_gradcheck_module(NULL, NULL, NULL, (vg_tensors){&x, 1}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "module is NULL");
    vg_gradcheck_module(vg_linear_layer(ctx, 2, 2, NULL), NULL, NULL, (vg_tensors){0}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "1 input, not 0");
    assert_false(vg_gradcheck(NULL, mean, NULL, (vg_tensors){&x, 1}, NULL).passed);
    vg_context_destroy(broken);
}

// ---- Functions that are hard to measure ----

static vg_tensor identity(const vg_tensor *inputs, void *user) {
    (void)user;
    return inputs[0];
}

static vg_tensor on_a_high_plateau(const vg_tensor *inputs, void *user) {
    return vg_add(inputs[0],
                  vg_full(vg_context_of(inputs[0]), VG_F64, vg_shape_of(inputs[0]), *(double *)user));
}

static vg_tensor cancelling(const vg_tensor *inputs, void *user) {
    return vg_sum(vg_softmax(vg_mul_scalar(inputs[0], *(double *)user), 1));
}

static vg_tensor saturated_loss(const vg_tensor *inputs, void *user) {
    vg_tensor labels = vg_zeros(vg_context_of(inputs[0]), VG_U8, VG_SHAPE(1));
    return vg_cross_entropy(vg_mul_scalar(inputs[0], *(double *)user), labels, NULL);
}

static void rounding_is_no_failure_and_no_kink(void **state) {
    vg_tensor x = leaf(tensor_of(*state, VG_F64, VG_SHAPE(1, 3), VALUES(1, 0.1, -0.3)));
    for (int i = 0; i < 60; i++) {
        const vg_gradcheck_result results[] = {check(identity, NULL, x), check(cancelling, &(double){i}, x),
                                               check(on_a_high_plateau, &(double){pow(1.35, i)}, x),
                                               check(saturated_loss, &(double){i}, x)};
        for (int j = 0; j < COUNT_OF(results); j++)
            if (!results[j].passed || results[j].kinks) fail_msg("%d, %d: %s", i, j, results[j].message);
    }
}

static vg_tensor partly_f32(const vg_tensor *inputs, void *user) {
    (void)user;
    return vg_cast(vg_softmax(vg_cast(vg_mul(inputs[0], inputs[0]), VG_F32), 0), VG_F64);
}

static vg_tensor cut_off_in_f32(const vg_tensor *inputs, void *user) {
    return vg_detach(partly_f32(inputs, user));
}

static void a_part_in_f32_is_named_and_does_not_pass(void **state) {
    vg_gradcheck_result result = check(partly_f32, NULL, leaf(vg_randn(*state, VG_F64, VG_SHAPE(6))));
    if (result.verdict != VG_GRADCHECK_TOO_ROUGH) fail_msg("%s", result.message);
    assert_non_null(strstr(result.message, "cast (op 2 of 4) is the first whose result is f32"));
    result = check(cut_off_in_f32, NULL, leaf(vg_rand(*state, VG_F64, VG_SHAPE(3), 1, 1.2)));
    assert_int_equal(result.failures, 3);
}

// ---- Whole modules ----

static vg_tensor relu_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    return vg_relu(inputs[0]);
}

static void backward_times_1_001(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    vg_set_grad_enabled(vg_custom_context(call), true);
    vg_tensor x = leaf(vg_custom_saved(call, 0));
    vg_backward_from(vg_relu(x), grad, NULL);
    input_grads[0] = vg_mul_scalar(vg_grad(x), 1.001);
}

static vg_tensor relu_and_pool(vg_module *self, vg_tensor input) {
    static const vg_custom_op wrong_relu = {"wrong_relu", relu_forward, .backward = backward_times_1_001};
    bool wrong = *(bool *)vg_module_state(self);
    return vg_max_pool3d(wrong
                             ? vg_custom_apply(vg_context_of(input), &wrong_relu, (vg_tensors){&input, 1}, NULL)
                             : vg_relu(input),
                         &(vg_pool_options){.kernel_size = {2, 2, 2}});
}

static vg_module *pooling_network(vg_context *ctx, int64_t width, bool wrong) {
    vg_conv_layer_options conv = {.kernel_size = {3, 3, 3}, .conv.padding = {1, 1, 1}};
    vg_module *layers[5];
    layers[0] = vg_conv3d_layer(ctx, 1, width, &conv);
    layers[1] = vg_module_create(ctx, relu_and_pool, &wrong, sizeof wrong);
    layers[2] = vg_conv3d_layer(ctx, width, width, &conv);
    layers[3] = vg_module_create(ctx, relu_and_pool, &(bool){false}, sizeof(bool));
    layers[4] = vg_conv3d_layer(ctx, width, 2, &(vg_conv_layer_options){.kernel_size = {1, 1, 1}});
    return vg_sequential(ctx, layers, COUNT_OF(layers));
}

static vg_tensor loss_of_model(const vg_tensor *inputs, void *model) {
    return vg_cross_entropy(vg_forward(model, inputs[0]), inputs[1], NULL);
}

// Odd seeds have small whole numbers everywhere, so that exact zeros and ties abound.
static int64_t check_pooling_network(vg_context *ctx, int seed, int64_t width, int64_t size,
                                     vg_gradcheck_mode mode, bool wrong) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_seed(ctx, (uint64_t)seed);
    vg_module *model = pooling_network(ctx, width, wrong);
    vg_shape shape = VG_SHAPE(1, 1, size, size, size);
    vg_tensor inputs[2] = {
        leaf(seed % 2 ? vg_randint(ctx, VG_F32, shape, 0, 2) : vg_randn(ctx, VG_F32, shape))};
    inputs[1] = vg_randint(ctx, VG_U8, VG_SHAPE(1, size / 4, size / 4, size / 4), 0, 2);
    vg_tensors parameters = vg_parameters(model);
    for (int64_t i = 0; seed % 2 && i < parameters.count; i++)
        vg_assign(parameters.items[i], vg_randint(ctx, VG_F32, vg_shape_of(parameters.items[i]), -1, 2));
    bool with_loss = seed / 2 % 2;
    vg_gradcheck_result result =
        vg_gradcheck_module(model, with_loss ? loss_of_model : NULL, model, (vg_tensors){inputs, 1 + with_loss},
                            &(vg_gradcheck_options){.seed = (uint64_t)seed, .mode = mode});
    if (wrong ? strcmp(result.op, "wrong_relu") != 0 : !result.passed)
        fail_msg("seed %d, width %d, mode %d: %s", seed, (int)width, (int)mode, result.message);
    vg_module_destroy(model);
    vg_scope_end(scope);
    return result.kinks;
}

static void a_correct_relu_and_max_pool_network_never_fails(void **state) {
    int64_t element_kinks = 0, direction_kinks = 0;
    for (int seed = 0; seed < sweep_size(24, 1000); seed++) {
        element_kinks += check_pooling_network(*state, seed, 2, 4, VG_GRADCHECK_ELEMENTS, false);
        direction_kinks += check_pooling_network(*state, seed, 4, 8, VG_GRADCHECK_DIRECTIONS, false);
    }
    for (int seed = 0; seed < sweep_size(0, 8); seed++)
        check_pooling_network(*state, seed, 16, 32, VG_GRADCHECK_AUTO, false);
    assert_true(element_kinks > 100 && direction_kinks > 100);
}

static void a_wrong_relu_is_named_among_its_own_kinks(void **state) {
    for (int seed = 0; seed < sweep_size(4, 100); seed++)
        check_pooling_network(*state, seed, 8, sweep_size(8, 16), VG_GRADCHECK_DIRECTIONS, true);
}

// Scales by a random mask, and counts its calls in a buffer whatever the context says.
static vg_tensor noisy_forward(vg_module *self, vg_tensor input) {
    vg_context *ctx = vg_context_of(input);
    vg_tensor *calls = vg_module_state(self);
    vg_assign(*calls, vg_add(*calls, vg_full(ctx, vg_dtype_of(input), VG_SCALAR, 1)));
    return vg_mul_scalar(vg_mul(input, vg_randint(ctx, vg_dtype_of(input), vg_shape_of(input), 0, 2)),
                         vg_item(*calls));
}

static void a_module_is_left_as_it_was(vg_context *ctx, vg_dtype dtype) {
    vg_module *noisy = vg_module_create(ctx, noisy_forward, &(vg_tensor){0}, sizeof(vg_tensor));
    vg_tensor calls = vg_module_add_buffer(noisy, "calls", vg_zeros(ctx, VG_F32, VG_SCALAR));
    *(vg_tensor *)vg_module_state(noisy) = calls;
    vg_module *model = vg_sequential(
        ctx, (vg_module *[]){vg_linear_layer(ctx, 3, 4, NULL), noisy, vg_linear_layer(ctx, 4, 2, NULL)}, 3);
    vg_module_cast(model, dtype);
    vg_module_set_checkpoint(model, dtype == VG_F64);
    vg_tensor x = vg_randn(ctx, dtype, VG_SHAPE(5, 3)), weight = vg_parameter(model, "0.weight");
    vg_set_requires_grad(vg_parameter(model, "2.bias"), false);
    vg_backward(vg_sum(vg_forward(model, x)));
    vg_tensor pending = vg_sum(vg_forward(model, x));
    double *values = values_of(weight), *grad = values_of(vg_grad(weight));
    vg_seed(ctx, 5);
    double next_draw = vg_item(vg_randn(ctx, dtype, VG_SCALAR));
    vg_seed(ctx, 5);

    vg_gradcheck_result result = vg_gradcheck_module(model, NULL, NULL, (vg_tensors){&x, 1}, NULL);
    if (!result.passed) fail_msg("%s", result.message);
    assert_true(result.checked == 12 + 4 + 8 && result.mode == VG_GRADCHECK_ELEMENTS);
    assert_string_equal(result.name, vg_parameter_name(model, result.input - 1));
    assert_true(vg_dtype_of(weight) == dtype && vg_dtype_of(calls) == dtype && !vg_is_replaying(ctx));
    expect_values(weight, 0, values, 12);
    expect_values(vg_grad(weight), 0, grad, 12);
    expect_values(calls, 0, VALUES(2));
    expect_values(vg_randn(ctx, dtype, VG_SCALAR), 0, VALUES(next_draw));
    assert_true(vg_backward(pending));
    free(values);
    free(grad);
}

static vg_tensor normed_and_dropped(const vg_tensor *inputs, void *user) {
    const vg_tensor *running = user;
    return vg_dropout(vg_gelu(vg_batch_norm(inputs[0], running[0], running[1], VG_NONE, VG_NONE, NULL), NULL),
                      0.5, true);
}

static void dropout_repeats_its_mask_and_batch_norm_keeps_its_statistics(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(vg_randn(ctx, dtype, VG_SHAPE(3, 2, 2)));
    vg_tensor running[] = {vg_zeros(ctx, VG_F64, VG_SHAPE(2)), vg_full(ctx, VG_F64, VG_SHAPE(2), 1)};
    assert_true(check(normed_and_dropped, running, x).passed);
    expect_values(running[0], 0, VALUES(0, 0));
    expect_values(running[1], 0, VALUES(1, 1));
}

static void q4k_weights_stay_frozen_on_both_back_ends(void **state) {
    vg_context *ctx = *state, *reference = open_backend(0);
    vg_module *model = vg_linear_layer(ctx, 256, 3, NULL);
    assert_non_null(vg_module_quantize(model, "*", NULL));
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 256)));
    vg_gradcheck_options options = {.mode = VG_GRADCHECK_DIRECTIONS, .compare_with = reference};
    vg_gradcheck_result result = vg_gradcheck_module(model, NULL, NULL, (vg_tensors){&x, 1}, &options);
    if (!result.passed || !strstr(result.message, "reference agrees")) fail_msg("%s", result.message);
    assert_int_equal(vg_dtype_of(vg_parameter(model, "weight")), VG_Q4_K);
    int64_t after_first = vg_memory_statistics(reference).used_bytes;
    assert_true(vg_gradcheck_module(model, NULL, NULL, (vg_tensors){&x, 1}, &options).passed);
    assert_true(vg_memory_statistics(reference).used_bytes == after_first &&
                vg_memory_statistics(reference).peak_bytes > after_first);
    vg_context_destroy(reference);
}

// ---- TAP ----

static void a_suite_prints_tap_and_goes_on_after_an_error(void **state) {
    vg_context *ctx = *state;
    char text[2048];
    FILE *stream = fmemopen(text, sizeof text, "w");
    vg_tensor x = leaf(vg_full(ctx, VG_F64, VG_SHAPE(1), 2));
    vg_gradcheck_result wrong = {.verdict = VG_GRADCHECK_WRONG_GRADIENT,
                                 .name = "head.bias",
                                 .index = 3,
                                 .analytic = NAN,
                                 .numeric = 0.5,
                                 .op = "mine",
                                 .message = "a \"b\"\nc"};
    vg_gradcheck_suite suite = vg_gradcheck_suite_begin(ctx, stream, 3);
    assert_false(vg_gradcheck_suite_report(&suite, "wrong # TODO\nok", wrong));
    assert_false(vg_gradcheck_suite_report(&suite, "error", check(NULL, NULL, x)));
    assert_true(vg_gradcheck_suite_report(&suite, "mean", check(mean, NULL, x)));
    assert_int_equal(vg_gradcheck_suite_end(&suite), 1);
    fclose(stream);
    assert_string_equal(text, "TAP version 13\n1..3\n"
                              "not ok 1 - wrong \\# TODO?ok\n"
                              "  ---\n  message: \"a \\\"b\\\"?c\"\n  input: \"head.bias\"\n  index: 3\n"
                              "  analytic: .nan\n  numeric: 0.5\n  op: \"mine\"\n  ...\n"
                              "not ok 2 - error\n"
                              "  ---\n  message: \"gradcheck: function is NULL\"\n  ...\n"
                              "ok 3 - mean\n");
}

static void a_suite_succeeds_only_if_it_ran_as_planned(void **state) {
    vg_context *ctx = *state;
    static const struct {
        int planned, run, status;
        const char *part;
    } cases[] = {{2, 2, 0, "1..2\nok 1"},
                 {0, 1, 0, "ok 1 - a\n1..1\n"},
                 {2, 1, 1, "planned 2"},
                 {0, 0, 1, "1..0"},
                 {-1, 1, 1, "Bail out!"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[256];
        FILE *stream = fmemopen(text, sizeof text, "w");
        vg_gradcheck_suite suite = vg_gradcheck_suite_begin(ctx, stream, cases[i].planned);
        for (int run = 0; run < cases[i].run; run++)
            vg_gradcheck_suite_report(&suite, "a", (vg_gradcheck_result){.passed = true});
        assert_int_equal(vg_gradcheck_suite_end(&suite), cases[i].status);
        fclose(stream);
        assert_non_null(strstr(text, cases[i].part));
    }
    expect_error(ctx, VG_ERROR_ARGUMENT, "planned");
}

// It is `mean`, except that it fails unless its context and the one in `user` both work in f32.
static vg_tensor mean_if_exact(const vg_tensor *inputs, void *user) {
    vg_context *ctx = vg_context_of(inputs[0]);
    if (vg_get_precision(ctx) != VG_PRECISION_F32 || vg_get_precision(user) != VG_PRECISION_F32)
        vg_fail(ctx, VG_ERROR_VERIFY, "the precision is narrow");
    return vg_mean(inputs[0]);
}

static void a_check_runs_in_full_precision_and_restores_the_setting(void **state) {
    vg_context *ctx = *state, *other = open_backend(0);
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    vg_set_precision(other, VG_PRECISION_TF32);
    vg_tensor x = leaf(tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 2)));
    const vg_gradcheck_options options = {.compare_with = other};
    assert_true(vg_gradcheck(ctx, mean_if_exact, other, (vg_tensors){&x, 1}, &options).passed);
    assert_true(vg_get_precision(ctx) == VG_PRECISION_MIXED && vg_get_precision(other) == VG_PRECISION_TF32);
    vg_write(x, VG_F64, VALUES(1, NAN));
    assert_false(vg_gradcheck(ctx, mean_if_exact, other, (vg_tensors){&x, 1}, &options).passed);
    expect_error(ctx, VG_ERROR_NAN, "is NaN");
    assert_true(vg_get_precision(ctx) == VG_PRECISION_MIXED && vg_get_precision(other) == VG_PRECISION_TF32);
    vg_context_destroy(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_f32_input_is_checked_in_f64),
        CONTEXT_TEST(a_corner_passes_but_a_small_error_beside_it_fails),
        CONTEXT_TEST(a_tie_passes_but_a_small_error_beside_it_fails),
        CONTEXT_TEST(faint_corners_and_large_values_pass),
        CONTEXT_TEST(the_check_leaves_the_callers_tape_alone),
        CONTEXT_TEST(a_check_that_proves_nothing_is_an_error),
        CONTEXT_TEST(bad_options_are_named),
        CONTEXT_TEST(a_check_runs_in_full_precision_and_restores_the_setting),
        CONTEXT_TEST(rounding_is_no_failure_and_no_kink),
        CONTEXT_TEST(a_part_in_f32_is_named_and_does_not_pass),
        CONTEXT_TEST(a_correct_relu_and_max_pool_network_never_fails),
        CONTEXT_TEST(a_wrong_rule_is_found_behind_zeros),
        CONTEXT_TEST(masks_blame_no_op),
        CONTEXT_TEST(unused_parameters_are_pointed_out),
        CONTEXT_TEST(a_wrong_relu_is_named_among_its_own_kinks),
        EVERYWHERE(a_module_is_left_as_it_was),
        EVERYWHERE(dropout_repeats_its_mask_and_batch_norm_keeps_its_statistics),
        CONTEXT_TEST(q4k_weights_stay_frozen_on_both_back_ends),
        CONTEXT_TEST(a_suite_prints_tap_and_goes_on_after_an_error),
        CONTEXT_TEST(a_suite_succeeds_only_if_it_ran_as_planned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
