// Verify mode catches planted faults, and raises no false alarms.
#include <string.h>

#include "core/backend/formula.h"
#include "kernels/dispatch.h"
#include "tests/support/support.h"

static const vg_kernel_row *sound_row;
static float planted_factor;

static void run_faulty(vg_context *ctx, const vg_call *call) {
    sound_row->run(ctx, call);
    const vg_formula *formula = call->out[0].buffer->formula;
    const vg_array *written = formula ? &formula->operands[1] : &call->out[0]; // the factors, or a part
    if (written->dtype == VG_I64) {
        ++*(int64_t *)vg_array_data(written);
        return;
    }
    if (call->kernel == VG_KERNEL_SUM_SQUARES) {
        *(double *)vg_array_data(written) *= planted_factor;
        return;
    }
    float *values = vg_array_data(written), *largest = values;
    for (int64_t i = 0; i < vg_array_numel(written); i++)
        if (fabsf(values[i]) > fabsf(*largest)) largest = &values[i];
    *largest *= planted_factor;
}

static void pool_and_normalise(vg_context *ctx) {
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2, 3, 4, 4, 6)));
    vg_tensor y = vg_batch_norm(vg_dropout(x, 0.2, true), vg_full(ctx, VG_F32, VG_SHAPE(3), 2),
                                vg_full(ctx, VG_F32, VG_SHAPE(3), 1), VG_NONE, VG_NONE, NULL);
    y = vg_max_pool3d(vg_layer_norm(y, VG_SHAPE(6), VG_NONE, VG_NONE, NULL),
                      &(vg_pool_options){.kernel_size = {2, 2, 2}});
    y = vg_interpolate(y, &(vg_interpolate_options){.size = {3, 3, 4}, .mode = VG_INTERPOLATE_TRILINEAR});
    vg_argmax(y, VG_AXES(1), false);
    vg_add(vg_instance_norm(as_conv_output(x), VG_NONE, VG_NONE, NULL), x);
    vg_backward(vg_sum(vg_matmul(vg_exp(y), vg_randn(ctx, VG_F32, VG_SHAPE(3, 4, 2)))));
}

static void sample_and_select(vg_context *ctx) {
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 3, 3, 4)));
    vg_tensor y = vg_grid_sample(x, vg_tanh(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 2, 3, 3))), NULL);
    vg_backward(vg_sum(vg_index_select(y, 4, vg_randint(ctx, VG_I64, VG_SHAPE(4), 0, 3))));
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
    vg_backward(vg_add(vg_add(vg_soft_dice_loss(logits, labels, NULL), vg_cross_entropy(logits, labels, NULL)),
                       vg_mean(vg_mul(scores, scores))));
    vg_tensor frozen = vg_q4k_quantize(vg_parameter(linear, "weight"));
    vg_linear(logits, frozen, VG_NONE);
    vg_cast(frozen, VG_F32);
    vg_cat(ctx, (vg_tensor[]){logits, logits}, 2, 2);
    pool_and_normalise(ctx);
    sample_and_select(ctx);
    vg_clip_grad_norm(ctx, vg_parameters(model), 0.01);
    for (int i = 0; i < COUNT_OF(optimizers); i++) vg_optimizer_step(optimizers[i]);
}

static vg_fit suits_if_forced(const vg_context *ctx, const vg_call *call) {
    return !sound_row->fit || sound_row->fit(ctx, call) != VG_FIT_NONE ? VG_FIT_GOOD : VG_FIT_NONE;
}

static void expect_culprit(vg_context *ctx, const vg_backend *faulty, vg_kernel kernel, const char *algorithm) {
    char culprit[80];
    snprintf(culprit, sizeof culprit, ": %s (%s) on faulty", vg_signature_of(kernel)->name, algorithm);
    ctx->backend = faulty;
    vg_set_verify(ctx, true);
    train_one_step(ctx);
    expect_error(ctx, VG_ERROR_VERIFY, culprit, "element");
    vg_context_destroy(ctx);
}

// No fault is planted in these, which f32 never reaches. test_mixed.c checks their results.
static bool runs_only_in_mixed(const vg_kernel_row *row) {
    return row->name &&
           (strcmp(row->name, "simd_sum_channels") == 0 || strcmp(row->name, "q4k_int8_conv") == 0);
}

// The fault is in the first row of each kernel, and in every row of a convolution or a map.
static void verify_names_a_fault_in_any_kernel(void **state) {
    (void)state;
    static const float factors[] = {1.001F, NAN};
    int kernels_seen = 0;
    for (int trial = 0;; trial++) {
        vg_context *ctx = open_backend(1);
        vg_set_conv_algorithms(ctx, (vg_conv_algorithms){0});
        vg_kernel_row rows[2 * VG_KERNEL_COUNT] = {0};
        const vg_kernel_row *sound = ctx->backend->rows;
        int index = trial / COUNT_OF(factors);
        planted_factor = factors[trial % COUNT_OF(factors)];
        sound_row = &sound[index];
        bool is_first =
            index == 0 || sound[index - 1].kernel != sound_row->kernel || runs_only_in_mixed(&sound[index - 1]);
        bool is_convolution = sound_row->kernel <= VG_KERNEL_CONV_WEIGHT_GRAD;
        // Formulas are evaluated in order to verify the calls that made them, and the fault is blamed on those.
        if (!sound_row->name || runs_only_in_mixed(sound_row) || sound_row->kernel == VG_KERNEL_EVALUATE ||
            !(is_first || ((is_convolution || sound_row->kernel == VG_KERNEL_MAP) && !ctx->device))) {
            vg_context_destroy(ctx);
            if (sound_row->name) continue;
            break;
        }
        for (int i = 0; sound[i].name; i++) {
            rows[i] = sound[i];
        }
        rows[index].run = run_faulty;
        if (is_convolution && !ctx->device) { // it goes first, wherever it can run
            rows[index].fit = suits_if_forced;
            vg_kernel_row first = rows[0];
            rows[0] = rows[index];
            rows[index] = first;
        }
        expect_culprit(ctx, &(vg_backend){"faulty", .rows = rows}, sound_row->kernel, sound_row->name);
        kernels_seen += is_first;
    }
    assert_int_equal(kernels_seen, COUNT_OF(factors) * (VG_KERNEL_COUNT - 1));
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
    vg_backward(vg_add(vg_cross_entropy(certain, labels, NULL), vg_soft_dice_loss(certain, labels, NULL)));
    expect_values(vg_grad(bias), 1e-3, VALUES(0, 0, 0, 0, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(verify_names_a_fault_in_any_kernel),
        cmocka_unit_test(verify_accepts_a_sound_step),
        EVERYWHERE(verify_accepts_results_that_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
