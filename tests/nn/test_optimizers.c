// Optimizers, groups, schedules and clipping.
#include "tests/support/support.h"

enum { NESTEROV, ADAM, GROUPS_ON_A_COSINE, CLIPPED_POLYNOMIAL, WARMED_COSINE, WARMUP, RECIPES };

// a and b after six steps in PyTorch 2.10, in f64. Its schedules were CosineAnnealingLR, PolynomialLR and
// LinearLR.
static const double pytorch_results[RECIPES][3] = {
    {0.880248127908487, -2.5489293073447, 3.22288258448914},
    {0.422032331281334, -2.602741857518, 3.5971188291408},
    {0.523392845961895, -2.00028137392006, 3.08767527253987},
    {0.905202817962902, -2.46864015289505, 3.20031829240463},
    {0.904571889202142, -2.49380821814562, 3.21466918981538},
    {0.883015082947642, -2.64808628075688, 3.28924986744691},
};

static vg_optimizer *make_optimizer(vg_context *ctx, int recipe, vg_tensors both) {
    if (recipe == NESTEROV) return vg_sgd(ctx, both, 0.002, &(vg_sgd_options){0.9, 0.1, .nesterov = true});
    if (recipe == ADAM) return vg_adam(ctx, both, 0.1, 0.5, NULL);
    vg_optimizer *optimizer = recipe == GROUPS_ON_A_COSINE
                                  ? vg_adamw(ctx, both, 0.1, 0.5, NULL)
                                  : vg_sgd(ctx, both, recipe == CLIPPED_POLYNOMIAL ? 0.1 : 0.01, NULL);
    if (recipe == GROUPS_ON_A_COSINE) {
        vg_optimizer_set_group(optimizer, (vg_tensors){both.items + 1, 1},
                               &(vg_group_options){.rate_factor = 0.25, .weight_decay = VG_ZERO});
        vg_schedule_cosine(optimizer, 6, NULL);
    }
    if (recipe == CLIPPED_POLYNOMIAL) vg_schedule_polynomial(optimizer, 4, 0.9, NULL);
    if (recipe == WARMED_COSINE)
        vg_schedule_cosine(optimizer, 6, &(vg_decay_options){.warmup_steps = 2, .final_factor = 0.1});
    if (recipe == WARMUP) vg_schedule_warmup(optimizer, 3);
    return optimizer;
}

static void six_steps_end_where_pytorchs_do(vg_context *ctx, vg_dtype dtype) {
    for (int recipe = 0; recipe < RECIPES; recipe++) {
        vg_tensor a = leaf(tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, -2))),
                  b = leaf(vg_full(ctx, dtype, VG_SHAPE(1), 3));
        vg_tensors both = {(vg_tensor[]){a, b}, 2};
        vg_optimizer *optimizer = make_optimizer(ctx, recipe, both);
        for (int step = 0; step < 6; step++) {
            // Two halves of the loss, to accumulate.
            for (int half = 0; half < 2; half++)
                vg_backward(vg_mul_scalar(vg_mul(vg_sum(vg_mul(vg_mul(a, a), a)), vg_sum(vg_mul(b, b))), 0.05));
            if (recipe == CLIPPED_POLYNOMIAL) vg_clip_grad_norm(ctx, both, 2);
            vg_optimizer_step(optimizer);
        }
        expect_values(vg_cat(ctx, both.items, 2, 0), dtype == VG_F32 ? 1e-5 : 1e-12, pytorch_results[recipe],
                      3);
    }
}

static void clipping_measures_gradients_of_any_size(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2))), unused = leaf(vg_zeros(ctx, VG_F64, VG_SHAPE(1)));
    vg_tensors both = {(vg_tensor[]){x, unused}, 2};
    expect_near(vg_clip_grad_norm(ctx, both, 1), 0, 0);
    static const double sizes[] = {1e-30, 0.1, 10, 1e30};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        vg_set_grad(x, tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(3 * sizes[i], -4 * sizes[i])));
        expect_near(vg_clip_grad_norm(ctx, both, INFINITY) / sizes[i], 5, 1e-5);
        expect_near(vg_clip_grad_norm(ctx, both, 5) / sizes[i], 5, 1e-5);
        expect_values(vg_mul_scalar(vg_grad(x), 1 / fmin(1, sizes[i])), 1e-5, VALUES(3, -4));
    }
    vg_set_grad(x, tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(INFINITY, 7)));
    assert_true(isinf(vg_clip_grad_norm(ctx, both, 1)) && !vg_has_grad(unused));
    expect_values(vg_grad(x), 0, VALUES(INFINITY, 7));
}

// Two parameters and a tensor share one gradient, the tape has saved another, and one parameter is listed
// twice.
static void clipping_scales_each_gradient_once_and_nothing_that_shares_it(void **state) {
    vg_context *ctx = *state;
    vg_tensor x[4], shared = tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(3, 4));
    for (int i = 0; i < 4; i++) x[i] = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2)));
    vg_set_grad(x[0], shared);
    vg_set_grad(x[1], shared);
    vg_scope scope = vg_scope_begin(ctx);
    vg_set_grad(x[2], vg_neg(shared));
    vg_tensor product = vg_scope_return(scope, vg_sum(vg_mul(x[3], vg_grad(x[2]))));
    expect_near(vg_clip_grad_norm(ctx, (vg_tensors){(vg_tensor[]){x[0], x[1], x[2], x[0]}, 4}, 1), 10, 1e-9);
    vg_backward(product);
    for (int i = 0; i < 2; i++) expect_values(vg_grad(x[i]), 1e-6, VALUES(0.3, 0.4));
    expect_values(vg_grad(x[2]), 1e-6, VALUES(-0.3, -0.4));
    expect_values(vg_grad(x[3]), 0, VALUES(-3, -4));
    expect_values(shared, 0, VALUES(3, 4));
}

static void clipping_measures_a_gradient_of_many_parts(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_full(ctx, VG_F32, VG_SHAPE(211, 211), 3));
    vg_set_grad(x, vg_detach(x));
    expect_near(vg_clip_grad_norm(ctx, (vg_tensors){&x, 1}, 211), 633, 1e-9);
    expect_near(vg_item(vg_amax(vg_abs(vg_add_scalar(vg_grad(x), -1)), VG_AXES(0, 1), false)), 0, 1e-6);
}

static void a_group_is_picked_by_name(void **state) {
    vg_context *ctx = *state;
    vg_module *layer = vg_linear_layer(ctx, 1, 1, NULL);
    vg_tensor weight = vg_parameter(layer, "weight"), bias = vg_parameter(layer, "bias");
    double weight_before = vg_item(weight), bias_before = vg_item(bias);
    vg_optimizer *optimizer = vg_sgd(ctx, vg_parameters(layer), 1, NULL);
    vg_optimizer_set_group(optimizer, vg_select_parameters(layer, "*bias"),
                           &(vg_group_options){.rate_factor = 3});
    vg_backward(vg_forward(layer, vg_full(ctx, VG_F32, VG_SHAPE(1), 1)));
    vg_optimizer_step(optimizer);
    expect_near(vg_item(weight), weight_before - 1, 1e-6);
    expect_near(vg_item(bias), bias_before - 3, 1e-6);
    assert_int_equal(vg_select_parameters(layer, "head").count, 0);
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"head\" selects no parameter");
}

static void bad_settings_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2))), other = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2)));
    vg_tensors list = {&x, 1};
    assert_null(vg_sgd(ctx, list, 1, &(vg_sgd_options){.nesterov = true}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "nesterov needs a momentum");
    assert_null(vg_adam(ctx, list, 1, -1, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "adam: weight_decay");
    vg_optimizer *optimizer = vg_sgd(ctx, list, 1, NULL);
    assert_false(vg_optimizer_set_group(optimizer, (vg_tensors){(vg_tensor[]){x, other}, 2}, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "parameter 1 is not");
    assert_false(vg_schedule_cosine(optimizer, 5, &(vg_decay_options){.warmup_steps = 5}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "warmup_steps", "5");
    assert_false(vg_schedule_polynomial(optimizer, 5, 0, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "power");
    assert_true(isnan(vg_clip_grad_norm(ctx, list, NAN)));
    expect_error(ctx, VG_ERROR_ARGUMENT, "max_norm");
    expect_near(vg_optimizer_learning_rate(optimizer), 1, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(six_steps_end_where_pytorchs_do),
        CONTEXT_TEST(clipping_measures_gradients_of_any_size),
        CONTEXT_TEST(clipping_scales_each_gradient_once_and_nothing_that_shares_it),
        CONTEXT_TEST(clipping_measures_a_gradient_of_many_parts),
        CONTEXT_TEST(a_group_is_picked_by_name),
        CONTEXT_TEST(bad_settings_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
