// The gradient check and verify mode catch planted faults, and raise no false alarms.
#include <string.h>

#include "kernels/dispatch.h"
#include "tests/support.h"

static vg_gradcheck_result check(vg_gradcheck_function function, void *user, vg_tensor input) {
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
}

static void a_corner_passes_but_a_small_error_beside_it_fails(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(tensor_of(ctx, VG_F64, VG_SHAPE(4), VALUES(0, -1, 2, 3))),
              hidden = vg_zeros(ctx, VG_F64, VG_SHAPE(4));
    vg_gradcheck_result result = check(relu_with_hidden_slope, &hidden, x);
    assert_true(result.passed && result.kinks == 1);

    vg_write(hidden, VG_F64, VALUES(0, 0, 1e-3, 0));
    result = check(relu_with_hidden_slope, &hidden, x);
    assert_true(!result.passed && result.failures == 1 && result.kinks == 1 && result.input == 0 &&
                result.index == 2);
    expect_near(result.numeric / result.analytic, 1.001, 1e-8);
    assert_non_null(strstr(result.message, "input 0, element 2"));

    vg_write(hidden, VG_F64, VALUES(5, 0, 0, NAN));
    assert_false(check(relu_with_hidden_slope, &hidden, x).passed);
    vg_write(hidden, VG_F64, VALUES(5, 0, 0, 0)); // outside the corner's two slopes
    assert_int_equal(check(relu_with_hidden_slope, &hidden, x).failures, 1);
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

static const vg_kernel_row *sound_row;
static float planted_factor;

static void run_faulty(vg_context *ctx, const vg_call *call) {
    sound_row->run(ctx, call);
    float *values = vg_array_data(&call->out[0]), *largest = values;
    for (int64_t i = 0; i < vg_array_numel(&call->out[0]); i++)
        if (fabsf(values[i]) > fabsf(*largest)) largest = &values[i];
    *largest *= planted_factor;
}

// Calls every kernel.
static void train_one_step(vg_context *ctx) {
    vg_module *model = vg_unet(ctx, 2, 3, &(vg_unet_options){.width = 4, .levels = 2});
    vg_module *linear = vg_linear_layer(ctx, 4, 3, NULL);
    vg_optimizer *optimizers[] = {vg_adamw(ctx, vg_parameters(model), 0.1, 0.1, NULL),
                                  vg_sgd(ctx, vg_parameters(linear), 0.1, &(vg_sgd_options){.momentum = 0.9})};
    vg_tensor logits = vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 4, 6, 4)));
    vg_tensor labels = vg_randint(ctx, VG_U8, VG_SHAPE(2, 4, 6, 4), 0, 3),
              scores = vg_softmax(vg_forward(linear, logits), 2);
    vg_backward(vg_add(vg_add(vg_soft_dice(logits, labels, NULL), vg_cross_entropy(logits, labels, NULL)),
                       vg_mean(vg_mul(scores, scores))));
    for (int i = 0; i < COUNT_OF(optimizers); i++) vg_optimizer_step(optimizers[i]);
}

static void verify_names_a_fault_in_any_kernel(void **state) {
    (void)state;
    static const float factors[] = {1.001F, NAN};
    for (int trial = 0; trial < COUNT_OF(factors) * VG_KERNEL_COUNT; trial++) {
        vg_context *ctx = open_backend(1);
        vg_set_conv_algorithms(ctx, (vg_conv_algorithms){0});
        vg_kernel_row rows[2 * VG_KERNEL_COUNT] = {0};
        vg_kernel kernel = (vg_kernel)(trial % VG_KERNEL_COUNT);
        planted_factor = factors[trial / VG_KERNEL_COUNT];
        sound_row = NULL;
        for (int i = 0; ctx->backend->rows[i].algorithm; i++) {
            rows[i] = ctx->backend->rows[i];
            if (rows[i].kernel != kernel || sound_row) continue;
            sound_row = &ctx->backend->rows[i];
            rows[i].run = run_faulty;
        }
        vg_backend faulty = {"faulty", rows};
        ctx->backend = &faulty;
        vg_set_verify(ctx, true);
        train_one_step(ctx);
        char culprit[80];
        snprintf(culprit, sizeof culprit, ": %s (%s) on faulty", vg_signature_of(kernel)->name,
                 sound_row ? sound_row->algorithm : "");
        expect_error(ctx, VG_ERROR_VERIFY, culprit, "element");
        vg_context_destroy(ctx);
    }
}

static void verify_accepts_a_sound_step(void **state) {
    (void)state;
    vg_context *ctx;
    for (int index = 1; (ctx = open_backend(index)); index++) {
        vg_set_verify(ctx, true);
        train_one_step(ctx);
        expect_ok(ctx);
        vg_context_destroy(ctx);
    }
}

// Each gradient here is zero but for rounding.
static void verify_accepts_results_that_cancel(vg_context *ctx, vg_dtype dtype) {
    vg_set_verify(ctx, true);
    vg_tensor x = leaf(vg_randn(ctx, dtype, VG_SHAPE(2, 3, 10, 10, 10))),
              bias = leaf(vg_randn(ctx, dtype, VG_SHAPE(5)));
    vg_tensor y = vg_conv3d(x, vg_randn(ctx, dtype, VG_SHAPE(5, 3, 3, 3, 3)), bias, NULL);
    vg_backward(vg_sum(vg_leaky_relu(vg_instance_norm(y, VG_NONE, VG_NONE, NULL), 0.1)));
    vg_backward(vg_sum(vg_instance_norm(x, VG_NONE, VG_NONE, NULL)));
    vg_backward(vg_sum(vg_softmax(x, 1)));
    vg_tensor certain = leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 2, 2), VALUES(20, 0, 0, 18)));
    vg_tensor labels = tensor_of(ctx, VG_U8, VG_SHAPE(1, 2), VALUES(0, 1));
    vg_backward(vg_add(vg_cross_entropy(certain, labels, NULL), vg_soft_dice(certain, labels, NULL)));
    expect_values(vg_grad(bias), 1e-3, VALUES(0, 0, 0, 0, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_f32_input_is_checked_in_f64),
        CONTEXT_TEST(a_corner_passes_but_a_small_error_beside_it_fails),
        CONTEXT_TEST(faint_corners_and_large_values_pass),
        CONTEXT_TEST(the_check_leaves_the_callers_tape_alone),
        CONTEXT_TEST(a_check_that_proves_nothing_is_an_error),
        cmocka_unit_test(verify_names_a_fault_in_any_kernel),
        cmocka_unit_test(verify_accepts_a_sound_step),
        EVERYWHERE(verify_accepts_results_that_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
