// The gradient checker catches planted faults and names the op.
#include <stdlib.h>
#include <string.h>

#include "kernels/dispatch.h"
#include "tests/support/support.h"

static void expect_blame(vg_gradcheck_result result, vg_gradcheck_verdict verdict, const char *op,
                         int64_t number) {
    if (result.passed || result.verdict != verdict || strcmp(result.op, op) != 0 ||
        result.op_number != number || !strstr(result.message, op) || !strstr(result.message, result.name))
        fail_msg("wanted verdict %d for %s, op %d, but got: %s", (int)verdict, op, (int)number, result.message);
}

// ---- A convolution of [N, C, 1, 1, W] whose backward pass is written out, with one fault ----

typedef enum fault {
    NO_FAULT,
    WRONG_SIGN,
    FACTOR_1_001,
    ONE_BORDER_ELEMENT,
    FLIPPED_KERNEL,
    MISSED_ACCUMULATION,
    TRANSPOSED_CHANNELS,
    PADDING_OFF_BY_ONE,
    WRAPPED_BORDER,
    FIRST_SAMPLE_ONLY,
    IGNORED_OUTPUT_GRADIENT,
    BIAS_MEAN_FOR_SUM,
    WEIGHT_LEFT_OUT,
    NAN_IN_ONE_ELEMENT,
    ERROR_OF_1E_4_IN_ONE_WEIGHT,
    FAULT_COUNT
} fault;

enum { N = 2, C = 3, W = 6, TAPS = 3 };
static const vg_conv_options along_w = {.padding = {0, 0, 1}};

static vg_tensor planted_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    vg_custom_save(call, inputs[1]);
    return vg_conv3d(inputs[0], inputs[1], inputs[2], &along_w);
}

static void planted_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    fault kind = *(fault *)vg_custom_state(call);
    double x[N][C][W], w[C][C][TAPS], dy[N][C][W], dx[N][C][W] = {0}, dw[C][C][TAPS] = {0}, db[C] = {0};
    vg_read(vg_custom_saved(call, 0), VG_F64, x, N * C * W);
    vg_read(vg_custom_saved(call, 1), VG_F64, w, C * C * TAPS);
    vg_read(grad, VG_F64, dy, N * C * W);
    for (int i = 0; i < N * C * W; i++) {
        int n = i / (C * W), out = i / W % C, position = i % W;
        double g = kind == IGNORED_OUTPUT_GRADIENT ? 1 : dy[n][out][position];
        db[out] += kind == BIAS_MEAN_FOR_SUM ? g / N : g;
        for (int j = 0; j < C * TAPS; j++) {
            int in = j / TAPS, tap = j % TAPS, source = position + tap - (kind != PADDING_OFF_BY_ONE);
            if (kind == WRAPPED_BORDER) source = (source + W) % W;
            if (source < 0 || source >= W) continue;
            double weight = kind == FLIPPED_KERNEL        ? w[out][in][TAPS - 1 - tap]
                            : kind == TRANSPOSED_CHANNELS ? w[in][out][tap]
                                                          : w[out][in][tap];
            if (kind == MISSED_ACCUMULATION) dx[n][in][source] = 0;
            dx[n][in][source] += g * weight * (kind == WRONG_SIGN ? -1 : kind == FACTOR_1_001 ? 1.001 : 1);
            dw[out][in][tap] += g * x[kind == FIRST_SAMPLE_ONLY ? 0 : n][in][source];
        }
    }
    if (kind == ONE_BORDER_ELEMENT) dx[N - 1][C - 1][W - 1] = 0;
    if (kind == NAN_IN_ONE_ELEMENT) dx[0][1][2] = NAN;
    if (kind == ERROR_OF_1E_4_IN_ONE_WEIGHT) dw[1][2][0] += 1e-4 * (1 + 10 * fabs(dw[1][2][0]));
    const void *grads[] = {dx, dw, db};
    for (int i = 0; i < 3; i++)
        if (i != 1 || kind != WEIGHT_LEFT_OUT)
            input_grads[i] =
                vg_from_data(vg_custom_context(call), VG_F64, vg_custom_input_shape(call, i), grads[i]);
}

enum { X, FIRST_WEIGHT, WEIGHT, BIAS, LAST_WEIGHT, CHAIN_INPUTS };

static vg_tensor planted(const char *name, vg_tensor x, const vg_tensor *inputs, fault kind) {
    vg_custom_op op = {name, planted_forward, planted_backward, .state_bytes = sizeof kind};
    return vg_custom_apply(vg_context_of(x), &op,
                           (vg_tensors){(vg_tensor[]){x, inputs[WEIGHT], inputs[BIAS]}, 3}, &kind);
}

static vg_tensor chain(const vg_tensor *inputs, void *faults) {
    vg_tensor y = vg_leaky_relu(vg_conv3d(inputs[X], inputs[FIRST_WEIGHT], VG_NONE, &along_w), 0.1);
    y = planted("early", vg_instance_norm(y, VG_NONE, VG_NONE, NULL), inputs, ((fault *)faults)[0]);
    y = planted("late", vg_leaky_relu(y, 0.1), inputs, ((fault *)faults)[1]);
    return vg_softmax(vg_conv3d(vg_mul_scalar(y, 0.3), inputs[LAST_WEIGHT], VG_NONE, &along_w), 1);
}

static vg_tensor checkpointed_chain(const vg_tensor *inputs, void *faults) {
    return vg_checkpoint(vg_context_of(inputs[0]), chain, (vg_tensors){inputs, CHAIN_INPUTS}, faults,
                         2 * sizeof(fault));
}

// Every third seed starts with a sample of zeros, which puts the first activation at its kink.
static vg_gradcheck_result check_chain(vg_context *ctx, int seed, vg_gradcheck_mode mode, fault early,
                                       fault late) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_seed(ctx, (uint64_t)seed);
    vg_tensor inputs[CHAIN_INPUTS];
    for (int i = 0; i < CHAIN_INPUTS; i++)
        inputs[i] = vg_rand(ctx, VG_F32,
                            i == X      ? VG_SHAPE(N, C, 1, 1, W)
                            : i == BIAS ? VG_SHAPE(C)
                                        : VG_SHAPE(C, C, 1, 1, TAPS),
                            -1, 1);
    double *x = values_of(inputs[X]);
    for (int i = 0; seed % 3 == 2 && i < C * W; i++) x[i] *= i % W > 2;
    vg_write(inputs[X], VG_F64, x, N * C * W);
    free(x);
    for (int i = 0; i < CHAIN_INPUTS; i++) leaf(inputs[i]);
    vg_gradcheck_result result = vg_gradcheck(ctx, seed % 2 ? checkpointed_chain : chain,
                                              (fault[]){early, late}, (vg_tensors){inputs, CHAIN_INPUTS},
                                              &(vg_gradcheck_options){.seed = (uint64_t)seed, .mode = mode});
    vg_scope_end(scope);
    return result;
}

static void each_planted_fault_is_caught_and_its_op_named(void **state) {
    for (int seed = 0; seed < sweep_size(3, 100); seed++)
        for (vg_gradcheck_mode mode = VG_GRADCHECK_ELEMENTS; mode <= VG_GRADCHECK_DIRECTIONS; mode++) {
            vg_gradcheck_result sound = check_chain(*state, seed, mode, NO_FAULT, NO_FAULT);
            if (!sound.passed || (sound.kinks > 0) != (seed % 3 == 2))
                fail_msg("seed %d: %s", seed, sound.message);
            for (fault kind = WRONG_SIGN; kind < FAULT_COUNT; kind++) {
                vg_gradcheck_result result = check_chain(*state, seed, mode, NO_FAULT, kind);
                expect_blame(result, VG_GRADCHECK_WRONG_GRADIENT, "late", 6);
                if (result.index < 0 || result.analytic == result.numeric)
                    fail_msg("seed %d, fault %d: %s", seed, (int)kind, result.message);
                if (kind == ERROR_OF_1E_4_IN_ONE_WEIGHT)
                    assert_true(result.input == WEIGHT && result.index == 15);
            }
        }
}

static void the_first_of_two_faults_is_named_even_if_it_is_the_smaller(void **state) {
    for (int seed = 0; seed < sweep_size(3, 100); seed++)
        expect_blame(check_chain(*state, seed, VG_GRADCHECK_AUTO, FACTOR_1_001, WRONG_SIGN),
                     VG_GRADCHECK_WRONG_GRADIENT, "early", 4);
}

// ---- The square, with a backward pass that is wrong at zero or differs between runs ----

typedef enum quirk { WRONG_AT_ZERO, LAST_BIT_OF_BACKWARD, LAST_BIT_OF_FORWARD } quirk;

static double changing_factor(void) {
    static int calls;
    return 1 + calls++ % 7 * 0x1p-52;
}

static vg_tensor square_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    bool changes = *(quirk *)vg_custom_state(call) == LAST_BIT_OF_FORWARD;
    return vg_mul_scalar(vg_mul(inputs[0], inputs[0]), changes ? changing_factor() : 1);
}

static void square_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    quirk kind = *(quirk *)vg_custom_state(call);
    double x[3];
    vg_read(vg_custom_saved(call, 0), VG_F64, x, 3);
    for (int i = 0; i < 3; i++) x[i] = kind == WRONG_AT_ZERO && x[i] == 0 ? 1 : 2 * x[i];
    vg_tensor slopes = vg_from_data(vg_custom_context(call), VG_F64, VG_SHAPE(3), x);
    input_grads[0] = vg_mul_scalar(vg_mul(grad, slopes), kind == LAST_BIT_OF_BACKWARD ? changing_factor() : 1);
}

static vg_tensor quirky(const vg_tensor *inputs, void *kind) {
    static const vg_custom_op square = {"square", square_forward, square_backward,
                                        .state_bytes = sizeof(quirk)};
    vg_tensor doubled = vg_add(inputs[0], inputs[0]);
    return vg_mul_scalar(vg_custom_apply(vg_context_of(doubled), &square, (vg_tensors){&doubled, 1}, kind), 2);
}

static vg_gradcheck_result check_quirk(vg_context *ctx, quirk kind, vg_gradcheck_options options) {
    vg_tensor x = leaf(tensor_of(ctx, VG_F64, VG_SHAPE(3), VALUES(1, 0, -2)));
    return vg_gradcheck(ctx, quirky, &kind, (vg_tensors){&x, 1}, &options);
}

static void a_rule_that_is_wrong_at_one_smooth_point_is_no_kink(void **state) {
    vg_gradcheck_result result = check_quirk(*state, WRONG_AT_ZERO, (vg_gradcheck_options){0});
    expect_blame(result, VG_GRADCHECK_WRONG_GRADIENT, "square", 2);
    assert_true(result.index == 1 && result.failures == 1 && result.kinks == 0);
}

static void a_change_in_the_last_bit_between_runs_is_caught(void **state) {
    for (quirk kind = LAST_BIT_OF_BACKWARD; kind <= LAST_BIT_OF_FORWARD; kind++) {
        vg_gradcheck_result result = check_quirk(*state, kind, (vg_gradcheck_options){0});
        expect_blame(result, VG_GRADCHECK_NOT_DETERMINISTIC, "square", 2);
        assert_int_equal(result.input, kind == LAST_BIT_OF_FORWARD ? -1 : 0);
        assert_non_null(
            strstr(result.message, kind == LAST_BIT_OF_FORWARD ? "forward differs" : "backward differs"));
        assert_true(
            check_quirk(*state, kind, (vg_gradcheck_options){.nondeterminism_tolerance = 1e-12}).passed);
    }
}

// ---- Faults in the library's own kernels ----

static const vg_backend *sound_backend;
static int64_t faulty_channels;

static void run_with_factor(vg_context *ctx, const vg_call *call) {
    const vg_kernel_row *row = sound_backend->rows;
    while (row->kernel != call->kernel) row++;
    row->run(ctx, call);
    double *values = vg_array_data(&call->out[0]);
    if (call->out[0].shape.dims[1] != faulty_channels) return;
    for (int64_t i = 0; i < vg_array_numel(&call->out[0]); i++) values[i] *= 1.001;
}

// A cpu context on which the kernel's results with that size on axis 1 are too large by a factor of 1.001.
static vg_context *open_faulty(vg_kernel kernel, int64_t channels) {
    static vg_kernel_row rows[4 * VG_KERNEL_COUNT];
    static const vg_backend faulty = {"faulty", .rows = rows};
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu"});
    vg_set_conv_algorithms(ctx, (vg_conv_algorithms){0});
    sound_backend = ctx->backend;
    faulty_channels = channels;
    bool planted_already = false;
    for (int i = 0; sound_backend->rows[i].name; i++) {
        rows[i] = sound_backend->rows[i];
        if (rows[i].kernel != kernel || planted_already) continue;
        rows[i].run = run_with_factor;
        planted_already = true;
    }
    ctx->backend = &faulty;
    return ctx;
}

static vg_tensor unet_loss(const vg_tensor *inputs, void *model) {
    vg_tensor logits = vg_forward(model, inputs[0]);
    return vg_add(vg_soft_dice_loss(logits, inputs[1], NULL), vg_cross_entropy(logits, inputs[1], NULL));
}

static vg_gradcheck_result check_unet(vg_context *ctx, vg_unet_options shape, bool with_loss,
                                      vg_gradcheck_options options) {
    vg_module *model = vg_unet(ctx, 1, 3, &shape);
    vg_tensor inputs[] = {vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 4, 8, 8)),
                          vg_randint(ctx, VG_U8, VG_SHAPE(1, 4, 8, 8), 0, 3)};
    vg_gradcheck_result result = vg_gradcheck_module(model, with_loss ? unet_loss : NULL, model,
                                                     (vg_tensors){inputs, 1 + with_loss}, &options);
    vg_module_destroy(model);
    return result;
}

static void the_unet_passes_but_not_with_a_factor_of_1_001(void **state) {
    vg_unet_options shape = {.width = 16, .levels = 3};
    for (int seed = 0; seed < sweep_size(1, 6); seed++) {
        vg_gradcheck_options options = {.seed = (uint64_t)seed, .directions = sweep_size(1, 3)};
        bool with_loss = seed % 2 == 0;
        vg_gradcheck_result result = check_unet(*state, shape, with_loss, options);
        if (!result.passed || result.mode != VG_GRADCHECK_DIRECTIONS) fail_msg("%s", result.message);
        // Only the deepest stage has norms of 64 channels.
        vg_context *ctx = open_faulty(VG_KERNEL_NORM_GRAD, 64);
        result = check_unet(ctx, shape, with_loss, options);
        expect_blame(result, VG_GRADCHECK_WRONG_GRADIENT, "instance_norm", 14);
        assert_true(result.index >= 0 && strncmp(result.name, "down.", 5) == 0);
        vg_context_destroy(ctx);
    }
}

static void a_second_back_end_that_differs_is_named_with_the_op(void **state) {
    vg_context *ctx = *state, *other = open_backend(0);
    vg_unet_options shape = {.width = 2, .levels = 2, .checkpoint = true};
    vg_gradcheck_options options = {.mode = VG_GRADCHECK_DIRECTIONS, .directions = 1, .compare_with = other};
    vg_gradcheck_result result = check_unet(ctx, shape, true, options);
    if (!result.passed) fail_msg("%s", result.message);
    vg_context_destroy(other);
    for (int backward = 0; backward < 2; backward++) {
        options.compare_with = open_faulty(backward ? VG_KERNEL_NORM_GRAD : VG_KERNEL_NORM, 4);
        result = check_unet(ctx, shape, false, options);
        expect_blame(result, VG_GRADCHECK_BACK_ENDS_DIFFER, "instance_norm", 8);
        assert_non_null(strstr(result.message, backward ? "backward differs" : "forward differs"));
        assert_non_null(strstr(result.message, " on faulty"));
        vg_context_destroy(options.compare_with);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_planted_fault_is_caught_and_its_op_named),
        CONTEXT_TEST(the_first_of_two_faults_is_named_even_if_it_is_the_smaller),
        CONTEXT_TEST(a_rule_that_is_wrong_at_one_smooth_point_is_no_kink),
        CONTEXT_TEST(a_change_in_the_last_bit_between_runs_is_caught),
        CONTEXT_TEST(the_unet_passes_but_not_with_a_factor_of_1_001),
        CONTEXT_TEST(a_second_back_end_that_differs_is_named_with_the_op),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
