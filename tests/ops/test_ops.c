// Norms, softmax, losses and the basic ops: known answers, edge cases and errors.
#include <float.h>
#include <stdlib.h>

#include "core/context.h"
#include "tests/support/support.h"

static void norm_keeps_a_tiny_variance_under_a_large_mean(vg_context *ctx, vg_dtype dtype) {
    enum { COUNT = 3 * 512 };
    double values[COUNT], expected[COUNT];
    for (int i = 0; i < COUNT; i++) {
        values[i] = 100 + (i % 2 ? -0x1p-7 : 0x1p-7);
        expected[i] = i % 2 ? -0.92694 : 0.92694;
    }
    vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(1, 3, 8, 8, 8), values, COUNT);
    expect_values(vg_instance_norm(x, VG_NONE, VG_NONE, NULL), 1e-5, expected, COUNT);
    expect_values(vg_batch_norm(x, VG_NONE, VG_NONE, VG_NONE, VG_NONE, NULL), 1e-5, expected, COUNT);
    expect_values(vg_group_norm(x, 1, VG_NONE, VG_NONE, NULL), 1e-5, expected, COUNT);
    expect_values(vg_layer_norm(x, VG_SHAPE(8, 8, 8), VG_NONE, VG_NONE, NULL), 1e-5, expected, COUNT);
}

static void norm_applies_weight_bias_and_eps(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(1, 2, 2), VALUES(1, 3, 10, 4));
    vg_tensor weight = tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(2, 5)),
              bias = tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 0));
    expect_values(vg_instance_norm(x, weight, bias, &(vg_norm_options){.eps = VG_ZERO}), 1e-7,
                  VALUES(-1, 3, 5, -5));
    expect_values(vg_instance_norm(x, VG_NONE, VG_NONE, &(vg_norm_options){.eps = 16}), 1e-6,
                  VALUES(-1 / sqrt(17), 1 / sqrt(17), 0.6, -0.6));
}

static void norm_does_not_hide_an_overflow(vg_context *ctx, vg_dtype dtype) {
    vg_tensor y =
        vg_instance_norm(tensor_of(ctx, dtype, VG_SHAPE(1, 1, 2), VALUES(1e25, -1e25)), VG_NONE, VG_NONE, NULL);
    double square = vg_item(vg_mean(vg_mul(y, y)));
    assert_true(isnan(square) || fabs(square - 1) < 1e-6);
}

static void norm_over_one_element_is_an_error_for_any_batch(vg_context *ctx, vg_dtype dtype) {
    for (int batch = 1; batch <= 2; batch++) {
        vg_instance_norm(vg_zeros(ctx, dtype, VG_SHAPE(batch, 3, 1, 1, 1)), VG_NONE, VG_NONE, NULL);
        expect_error(ctx, VG_ERROR_SHAPE, "at least 2 elements per channel", ",3,1,1,1]");
        vg_group_norm(vg_zeros(ctx, dtype, VG_SHAPE(batch, 3, 1, 1, 1)), 3, VG_NONE, VG_NONE, NULL);
        expect_error(ctx, VG_ERROR_SHAPE, "at least 2 elements per group", ",3,1,1,1]");
    }
    vg_batch_norm(vg_zeros(ctx, dtype, VG_SHAPE(1, 3, 1)), VG_NONE, VG_NONE, VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "at least 2 elements per channel", "[1,3,1]");
}

static void leaky_relu_handles_any_slope_and_passes_nan(vg_context *ctx, vg_dtype dtype) {
    static const double slopes[] = {0.25, 0, -2, 3};
    for (int i = 0; i < COUNT_OF(slopes); i++) {
        vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(4), VALUES(2, -4, 0, NAN))),
                  y = vg_leaky_relu(x, slopes[i]);
        vg_backward(vg_sum(y));
        expect_values(y, 0, VALUES(2, -4 * slopes[i], 0, NAN));
        expect_values(vg_grad(x), 0, VALUES(1, slopes[i], slopes[i], slopes[i]));
    }
}

static void softmax_survives_extreme_logits(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x =
        tensor_of(ctx, dtype, VG_SHAPE(5, 2), VALUES(1e4, 1e4, -1e30, 1e30, -INFINITY, 0, NAN, 0, 0, NAN));
    expect_values(vg_softmax(x, -1), 1e-7, VALUES(0.5, 0.5, 0, 1, 0, 1, NAN, NAN, NAN, NAN));
}

// Relative to each value, which the comparisons with the reference are not.
static void softmax_is_accurate_far_into_the_tail(vg_context *ctx, vg_dtype dtype) {
    enum { COUNT = 4000 };
    static double logits[2 * COUNT];
    for (int i = 0; i < COUNT; i++) logits[i] = -i / (dtype == VG_F32 ? 64. : 8.);
    double *actual = values_of(vg_softmax(tensor_of(ctx, dtype, VG_SHAPE(2, COUNT), logits, 2 * COUNT), 0)),
           worst = 0;
    for (int i = 0; i < COUNT; i++) worst = fmax(worst, fabs(actual[i] * (1 + exp(-logits[i])) - 1));
    free(actual);
    expect_near(worst, 0, dtype == VG_F32 ? 4 * FLT_EPSILON : 16 * DBL_EPSILON);
}

static void cross_entropy_of_equal_logits_is_the_log_of_their_number(vg_context *ctx, vg_dtype dtype) {
    for (int classes = 1; classes < 200; classes++) {
        vg_tensor loss = vg_cross_entropy(vg_full(ctx, dtype, VG_SHAPE(1, classes), 7),
                                          vg_zeros(ctx, VG_U8, VG_SHAPE(1)), NULL);
        expect_values(loss, 8 * (dtype == VG_F32 ? FLT_EPSILON : DBL_EPSILON), VALUES(log(classes)));
    }
}

static void cross_entropy_takes_large_logits_and_any_integer_labels(vg_context *ctx, vg_dtype dtype) {
    for (vg_dtype label_type = VG_U8; label_type <= VG_I64; label_type++) {
        vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 2), VALUES(1000, -1000, -INFINITY, 5)));
        vg_tensor loss = vg_cross_entropy(x, vg_full(ctx, label_type, VG_SHAPE(2), 1), NULL);
        vg_backward(loss);
        expect_values(loss, 0, VALUES(1000));
        expect_values(vg_grad(x), 0, VALUES(0.5, -0.5, 0, 0));
    }
}

static void dice_scores_the_foreground_of_each_sample(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = vg_zeros(ctx, dtype, VG_SHAPE(2, 2, 2)),
              labels = tensor_of(ctx, VG_I64, VG_SHAPE(2, 2), VALUES(1, 1, 0, 1));
    expect_values(vg_soft_dice_loss(x, labels, &(vg_soft_dice_loss_options){.smooth = VG_ZERO}), 1e-7,
                  VALUES(1 - (2. / 3 + 1. / 2) / 2));
    expect_values(
        vg_soft_dice_loss(x, labels, &(vg_soft_dice_loss_options){.smooth = 1, .include_background = true}),
        1e-7, VALUES(1 - (1. / 2 + 3. / 4 + 2. / 3 + 2. / 3) / 4));
}

static void a_label_out_of_range_is_located(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = vg_zeros(ctx, dtype, VG_SHAPE(2, 3, 2));
    vg_cross_entropy(x, tensor_of(ctx, VG_I32, VG_SHAPE(2, 2), VALUES(0, 1, 3, 2)), NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "cross_entropy: label 3 at [1,0]", "0 to 2");
    vg_soft_dice_loss(x, tensor_of(ctx, VG_I64, VG_SHAPE(2, 2), VALUES(0, -1, 2, 2)), NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "soft_dice_loss: label -1 at [0,1]");
}

static void a_long_sum_does_not_drift(vg_context *ctx, vg_dtype dtype) {
    vg_scope scope = vg_scope_begin(ctx);
    expect_values(vg_mean(vg_full(ctx, dtype, VG_SHAPE(3000001), 0.1F)), 1e-7, VALUES(0.1F));
    vg_scope_end(scope);
}

static void empty_tensors_follow_pytorch(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(vg_zeros(ctx, dtype, VG_SHAPE(0, 2, 3))), labels = vg_zeros(ctx, VG_U8, VG_SHAPE(0, 3));
    vg_tensor scale = leaf(vg_full(ctx, dtype, VG_SHAPE(2), 1)),
              matrix = leaf(vg_full(ctx, dtype, VG_SHAPE(1, 3), 1));
    vg_tensor y = vg_softmax(vg_leaky_relu(vg_instance_norm(x, scale, VG_NONE, NULL), 0.1), 1);
    vg_tensor losses = vg_add(vg_cross_entropy(y, labels, NULL), vg_soft_dice_loss(y, labels, NULL));
    vg_tensor sum = vg_sum(vg_linear(vg_cat(ctx, (vg_tensor[]){y, x}, 2, 1), matrix, VG_NONE));
    vg_backward(vg_add(vg_add(losses, sum), vg_mean(x)));
    expect_values(sum, 0, VALUES(0));
    expect_values(losses, 0, VALUES(NAN));
    expect_values(vg_mean(x), 0, VALUES(NAN));
    expect_values(vg_grad(scale), 0, VALUES(0, 0));
    expect_values(vg_grad(matrix), 0, VALUES(0, 0, 0));
}

static void cat_joins_any_number_of_tensors_of_any_type(vg_context *ctx, vg_dtype dtype) {
    enum { COUNT = 70 };
    vg_tensor parts[COUNT];
    double counting[COUNT];
    for (int i = 0; i < COUNT; i++) parts[i] = leaf(vg_full(ctx, dtype, VG_SHAPE(1), counting[i] = i));
    vg_tensor joined = vg_cat(ctx, parts, COUNT, 0);
    expect_values(joined, 0, counting, COUNT);
    vg_backward_from(joined, vg_detach(joined), NULL);
    for (int i = 0; i < COUNT; i++) expect_values(vg_grad(parts[i]), 0, VALUES(i));

    vg_tensor masks[] = {tensor_of(ctx, VG_U8, VG_SHAPE(2, 1), VALUES(1, 2)),
                         vg_zeros(ctx, VG_U8, VG_SHAPE(2, 0)),
                         tensor_of(ctx, VG_U8, VG_SHAPE(2, 2), VALUES(3, 4, 5, 6))};
    expect_values(vg_cat(ctx, masks, 3, -1), 0, VALUES(1, 3, 4, 2, 5, 6));
}

static void linear_folds_leading_axes(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(2, 1, 2), VALUES(1, 2, 3, 4));
    vg_tensor w = tensor_of(ctx, dtype, VG_SHAPE(3, 2), VALUES(1, 0, 0, 1, 10, 100));
    vg_tensor y = vg_linear(x, w, tensor_of(ctx, dtype, VG_SHAPE(3), VALUES(0, 0, 0.5)));
    assert_true(vg_shape_equal(vg_shape_of(y), VG_SHAPE(2, 1, 3)));
    expect_values(y, 0, VALUES(1, 2, 210.5, 3, 4, 430.5));
    expect_values(vg_linear(vg_full(ctx, dtype, VG_SHAPE(2), 1), w, VG_NONE), 0, VALUES(1, 1, 110));
}

static void wrong_operands_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3, 4)), labels = vg_zeros(ctx, VG_U8, VG_SHAPE(2, 4));
    vg_tensor matrix = vg_zeros(ctx, VG_F32, VG_SHAPE(5, 3));
    vg_mul(x, matrix);
    expect_error(ctx, VG_ERROR_SHAPE, "mul", "[2,3,4]", "[5,3]");
    vg_sum(labels);
    expect_error(ctx, VG_ERROR_ARGUMENT, "sum: input must be f32 or f64", "u8");
    vg_linear(x, matrix, VG_NONE);
    expect_error(ctx, VG_ERROR_SHAPE, "linear: weight [5,3]", "[2,3,4]");
    vg_instance_norm(x, matrix, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "weight must be [3]", "[5,3]");
    vg_instance_norm(x, VG_NONE, VG_NONE, &(vg_norm_options){.eps = -1});
    expect_error(ctx, VG_ERROR_ARGUMENT, "eps", "-1");
    vg_leaky_relu(x, NAN);
    expect_error(ctx, VG_ERROR_ARGUMENT, "negative_slope", "nan");
    vg_leaky_relu(x, VG_ZERO);
    expect_error(ctx, VG_ERROR_ARGUMENT, "negative_slope is VG_ZERO");
    vg_mul_scalar(x, VG_ZERO);
    expect_error(ctx, VG_ERROR_ARGUMENT, "factor is VG_ZERO");
    vg_instance_norm(x, VG_NONE, vg_parameter(NULL, "bias"), NULL);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "bias is the result of a call that failed");
    vg_softmax(x, 3);
    expect_error(ctx, VG_ERROR_ARGUMENT, "axis 3", "[2,3,4]");
    vg_reshape(x, VG_SHAPE(5, -1));
    expect_error(ctx, VG_ERROR_SHAPE, "24 elements", "[5,-1]");
    vg_reshape(x, VG_SHAPE(-1, -1));
    expect_error(ctx, VG_ERROR_SHAPE, "[-1,-1]");
    vg_cat(ctx, (vg_tensor[]){x, x, matrix}, 3, 0);
    expect_error(ctx, VG_ERROR_SHAPE, "input 2 is f32 [5,3]");
    vg_cat(ctx, &x, 0, 0);
    expect_error(ctx, VG_ERROR_ARGUMENT, "count must be at least 1");
    vg_cross_entropy(x, vg_reshape(labels, VG_SHAPE(2, 1, 4)), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "need labels [2,4]", "[2,1,4]");
    vg_cross_entropy(x, vg_cast(labels, VG_F32), NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "labels must be of an integer type");
    vg_soft_dice_loss(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 1, 4)), labels, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "C at least 2");
}

static void layer_norm_of_one_element_is_its_bias_for_any_batch(vg_context *ctx, vg_dtype dtype) {
    for (int batch = 1; batch <= 2; batch++) {
        vg_tensor y = vg_layer_norm(vg_full(ctx, dtype, VG_SHAPE(batch, 1), 7), VG_SHAPE(1), VG_NONE,
                                    vg_full(ctx, dtype, VG_SHAPE(1), 2), NULL);
        expect_values(y, 0, (double[]){2, 2}, batch);
    }
}

static void batch_norm_tracks_the_unbiased_variance_and_evaluates_by_it(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 2), VALUES(1, 10, 3, 4)));
    vg_tensor mean = tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 2)),
              var = tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 4)), old_mean = vg_detach(mean);
    vg_tensor fixed =
        vg_batch_norm(x, mean, var, VG_NONE, VG_NONE, &(vg_batch_norm_options){.eps = VG_ZERO, .eval = true});
    expect_values(fixed, 0, VALUES(0, 4, 2, 1));
    vg_tensor y = vg_batch_norm(x, mean, var, VG_NONE, VG_NONE, &(vg_batch_norm_options){.momentum = 0.25});
    expect_values(y, 1e-5, VALUES(-1, 1, 1, -1));
    expect_values(mean, 0, VALUES(1.25, 3.25));
    expect_values(var, 0, VALUES(1.25, 7.5));
    expect_values(old_mean, 0, VALUES(1, 2));
    vg_backward(vg_sum(fixed));
    expect_values(vg_grad(x), 0, VALUES(1, 0.5, 1, 0.5));
    vg_batch_norm(x, mean, var, VG_NONE, VG_NONE, NULL);
    expect_values(mean, 1e-6, VALUES(1.325, 3.625));
}

static void running_statistics_ignore_failures_replays_and_empty_batches(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(2, 1), VALUES(5, 9)),
              mean = vg_full(ctx, dtype, VG_SHAPE(1), 2), var = vg_full(ctx, dtype, VG_SHAPE(1), 3);
    vg_batch_norm(x, mean, var, x, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "weight must be [1]");
    assert_false(vg_is_valid(vg_batch_norm(x, mean, mean, VG_NONE, VG_NONE, NULL)));
    expect_error(ctx, VG_ERROR_ARGUMENT, "the same tensor");
    vg_batch_norm(vg_slice(x, 0, 0, 0, 1), mean, var, VG_NONE, VG_NONE, NULL);
    ctx->replaying = true;
    expect_values(vg_batch_norm(x, mean, var, VG_NONE, VG_NONE, NULL), 1e-5, VALUES(-1, 1));
    ctx->replaying = false;
    expect_values(vg_cat(ctx, (vg_tensor[]){mean, var}, 2, 0), 0, VALUES(2, 3));
}

// Also in a row long enough for vectors to run along it.
static void log_softmax_goes_where_softmax_rounds_to_zero(vg_context *ctx, vg_dtype dtype) {
    for (int64_t extra = 0; extra < 40; extra += 39) {
        vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(3, 2), VALUES(0, -1000, -INFINITY, 0, 0, NAN)));
        vg_tensor wide = vg_pad(x, (int64_t[]){0, extra}, 2, &(vg_pad_options){.value = -INFINITY}),
                  y = vg_slice(vg_log_softmax(wide, 1), 1, 0, 2, 1);
        vg_backward(vg_sum(y));
        expect_values(y, 0, VALUES(0, -1000, -INFINITY, 0, NAN, NAN));
        expect_values(vg_grad(x), 0, VALUES(-1, 1, 1, -1, NAN, NAN));
    }
}

static void cross_entropy_weighs_ignores_and_smooths(vg_context *ctx, vg_dtype dtype) {
    static const int64_t ignored[] = {255, -100, -1, ((int64_t)1 << 32) + 1, 0};
    vg_tensor weight = tensor_of(ctx, dtype, VG_SHAPE(3), VALUES(1, 2, 0.5));
    for (int i = 0; i < COUNT_OF(ignored); i++) {
        vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(3, 3), VALUES(1, 2, 3, 0, 0, 0, 2, -1, 0.5)));
        vg_cross_entropy_options options = {.weight = weight,
                                            .ignore_index = ignored[i] == -100 ? 0 : VG_EXACTLY(ignored[i]),
                                            .label_smoothing = 0.1};
        vg_tensor loss = vg_cross_entropy(
            x, tensor_of(ctx, VG_I64, VG_SHAPE(3), VALUES(2, (double)ignored[i], 1)), &options);
        vg_backward(loss);
        expect_values(loss, 1e-6, VALUES(2.580729));
        expect_values(vg_grad(x), 1e-6,
                      VALUES(0.007073597, 0.02880512, -0.03587872, 0, 0, 0, 0.5889577, -0.7166804, 0.1277226));
        vg_cross_entropy(x, tensor_of(ctx, VG_I64, VG_SHAPE(3), VALUES((double)ignored[i], 254, 1)), &options);
        expect_error(ctx, VG_ERROR_ARGUMENT, "label 254 at [1]");
    }
}

static void ignoring_every_label_gives_nan_and_no_gradient(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 2), VALUES(1, 2, 3, 5))),
              labels = vg_zeros(ctx, VG_U8, VG_SHAPE(2));
    vg_tensor losses[] = {
        vg_cross_entropy(x, labels,
                         &(vg_cross_entropy_options){.ignore_index = VG_ZERO, .label_smoothing = 0.1}),
        vg_focal_loss(x, labels, &(vg_focal_loss_options){.ignore_index = VG_ZERO})};
    for (int i = 0; i < COUNT_OF(losses); i++) {
        vg_backward(losses[i]);
        expect_values(losses[i], 0, VALUES(NAN));
        expect_values(vg_grad(x), 0, VALUES(0, 0, 0, 0));
    }
}

static void focal_and_logistic_losses_stay_finite_when_certain(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 2), VALUES(1000, -1000, 1000, 0)));
    vg_tensor loss = vg_focal_loss(x, tensor_of(ctx, VG_U8, VG_SHAPE(2), VALUES(0, 1)),
                                   &(vg_focal_loss_options){.gamma = 0.5});
    vg_backward(loss);
    expect_values(loss, 0, VALUES(500));
    expect_values(vg_grad(x), 0, VALUES(0, 0, 0.5, -0.5));
    vg_clear_grad(x);
    vg_tensor targets = tensor_of(ctx, dtype, VG_SHAPE(2, 2), VALUES(0, 1, 1, 0.25));
    loss = vg_binary_cross_entropy_with_logits(x, targets, &(vg_loss_options){.reduction = VG_REDUCTION_NONE});
    vg_backward(vg_sum(loss));
    expect_values(loss, 1e-6, VALUES(1000, 1000, 0, M_LN2));
    expect_values(vg_grad(x), 0, VALUES(1, -1, 0, 0.25));
}

static void distance_losses_reduce_as_asked(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 3))),
              target = vg_full(ctx, dtype, VG_SHAPE(2), 1);
    vg_backward(vg_l1_loss(x, target, NULL));
    expect_values(vg_grad(x), 0, VALUES(0, 0.5));
    expect_values(vg_mse_loss(x, target, NULL), 0, VALUES(2));
    expect_values(vg_mse_loss(x, target, &(vg_loss_options){.reduction = VG_REDUCTION_SUM}), 0, VALUES(4));
}

static void wrong_norms_and_losses_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3, 4)), labels = vg_zeros(ctx, VG_U8, VG_SHAPE(2, 4));
    vg_tensor v = vg_zeros(ctx, VG_F32, VG_SHAPE(3)), trained = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(3)));
    vg_group_norm(x, 2, VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "groups=2", "[2,3,4]");
    vg_group_norm(x, 0, VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "groups must be at least 1");
    vg_layer_norm(x, VG_SHAPE(3), VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "normalized_shape [3]", "[2,3,4]");
    vg_layer_norm(x, VG_SHAPE(4), VG_NONE, v, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "bias must be [4]");
    vg_batch_norm(v, VG_NONE, VG_NONE, VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "[N,C,...]", "[3]");
    vg_batch_norm(x, v, VG_NONE, VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "running_var is VG_NONE", "pair");
    vg_batch_norm(x, VG_NONE, VG_NONE, VG_NONE, VG_NONE, &(vg_batch_norm_options){.eval = true});
    expect_error(ctx, VG_ERROR_ARGUMENT, "running_mean is VG_NONE", "eval");
    vg_batch_norm(x, v, trained, VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "running_var requires a gradient");
    vg_batch_norm(x, v, x, VG_NONE, VG_NONE, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "running_var must be [3]");
    vg_batch_norm(x, VG_NONE, VG_NONE, VG_NONE, VG_NONE, &(vg_batch_norm_options){.momentum = 2});
    expect_error(ctx, VG_ERROR_ARGUMENT, "momentum must be from 0 to 1");
    vg_cross_entropy(x, labels, &(vg_cross_entropy_options){.weight = x});
    expect_error(ctx, VG_ERROR_SHAPE, "weight must be [3], one per class");
    vg_cross_entropy(x, labels, &(vg_cross_entropy_options){.weight = trained});
    expect_error(ctx, VG_ERROR_ARGUMENT, "weight requires a gradient");
    vg_cross_entropy(x, labels, &(vg_cross_entropy_options){.label_smoothing = -0.1});
    expect_error(ctx, VG_ERROR_ARGUMENT, "label_smoothing", "-0.1");
    vg_focal_loss(x, labels, &(vg_focal_loss_options){.gamma = -1});
    expect_error(ctx, VG_ERROR_ARGUMENT, "gamma", "-1");
    vg_focal_loss(x, vg_full(ctx, VG_U8, VG_SHAPE(2, 4), 3), NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "focal_loss: label 3");
    vg_mse_loss(x, vg_sum(x), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "mse_loss: shapes must be equal", "target is []");
    vg_l1_loss(x, x, &(vg_loss_options){.reduction = (vg_reduction)3});
    expect_error(ctx, VG_ERROR_ARGUMENT, "reduction", "3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(norm_keeps_a_tiny_variance_under_a_large_mean),
        EVERYWHERE(norm_applies_weight_bias_and_eps),
        EVERYWHERE(norm_does_not_hide_an_overflow),
        EVERYWHERE(norm_over_one_element_is_an_error_for_any_batch),
        EVERYWHERE(leaky_relu_handles_any_slope_and_passes_nan),
        EVERYWHERE(softmax_survives_extreme_logits),
        EVERYWHERE(softmax_is_accurate_far_into_the_tail),
        EVERYWHERE(cross_entropy_of_equal_logits_is_the_log_of_their_number),
        EVERYWHERE(cross_entropy_takes_large_logits_and_any_integer_labels),
        EVERYWHERE(dice_scores_the_foreground_of_each_sample),
        EVERYWHERE(a_label_out_of_range_is_located),
        EVERYWHERE(a_long_sum_does_not_drift),
        EVERYWHERE(empty_tensors_follow_pytorch),
        EVERYWHERE(cat_joins_any_number_of_tensors_of_any_type),
        EVERYWHERE(linear_folds_leading_axes),
        EVERYWHERE(layer_norm_of_one_element_is_its_bias_for_any_batch),
        EVERYWHERE(batch_norm_tracks_the_unbiased_variance_and_evaluates_by_it),
        EVERYWHERE(running_statistics_ignore_failures_replays_and_empty_batches),
        EVERYWHERE(log_softmax_goes_where_softmax_rounds_to_zero),
        EVERYWHERE(cross_entropy_weighs_ignores_and_smooths),
        EVERYWHERE(ignoring_every_label_gives_nan_and_no_gradient),
        EVERYWHERE(focal_and_logistic_losses_stay_finite_when_certain),
        EVERYWHERE(distance_losses_reduce_as_asked),
        CONTEXT_TEST(wrong_norms_and_losses_are_named),
        CONTEXT_TEST(wrong_operands_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
