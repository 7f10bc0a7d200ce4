// The losses' options, each against the same formula in plain ops, with its gradient.
#include "tests/support/support.h"

enum { CLASSES = 3 };

typedef struct batch {
    vg_tensor leaf, logits;
    vg_tensor labels;  // up to CLASSES, which is no class
    vg_tensor counted; // [N, 1, ...]: 0 where the label is the ignored one, else 1
    vg_tensor targets; // one-hot where a position counts, else 0
} batch;

// Labels beyond the classes occur only if they are the ignored ones.
static batch draw(vg_context *ctx, vg_dtype dtype, int64_t ignored, bool after_conv) {
    batch b = {.leaf = leaf(vg_randn(ctx, dtype, VG_SHAPE(2, CLASSES, 1, 3, 7)))};
    b.logits = after_conv ? as_conv_output(b.leaf) : b.leaf;
    b.labels = vg_randint(ctx, VG_U8, VG_SHAPE(2, 1, 3, 7), 0, CLASSES + (ignored == CLASSES));
    vg_tensor hot = vg_one_hot(b.labels, CLASSES + 1, 1, dtype);
    b.counted = vg_add_scalar(vg_neg(vg_slice(hot, 1, ignored, ignored + 1, 1)), 1);
    b.targets = vg_mul(vg_slice(hot, 1, 0, CLASSES, 1), b.counted);
    return b;
}

static void expect_alike(vg_tensor actual, vg_tensor expected, vg_tensor input) {
    vg_context *ctx = vg_context_of(input);
    double tolerance = vg_dtype_of(input) == VG_F32 ? 1e-5 : 1e-12;
    vg_tensor seed = vg_rand(ctx, vg_dtype_of(input), vg_shape_of(expected), 1, 2), gradients[2];
    for (int i = 0; i < 2; i++) {
        vg_backward_from(i ? expected : actual, seed, &(vg_backward_options){.keep_tape = true});
        gradients[i] = vg_grad(input);
        vg_clear_grad(input);
    }
    expect_ok(ctx);
    expect_near(relative_error(actual, expected), 0, tolerance);
    expect_near(relative_error(gradients[0], gradients[1]), 0, tolerance);
}

static vg_tensor plain_dice(vg_tensor p, const batch *b, bool over_batch, int64_t first_class) {
    vg_axes axes = over_batch ? VG_AXES(0, 2, 3, 4) : VG_AXES(2, 3, 4);
    p = vg_mul(p, b->counted);
    vg_tensor numerator = vg_add_scalar(vg_mul_scalar(vg_sum_axes(vg_mul(p, b->targets), axes, true), 2), 0.5);
    vg_tensor scores = vg_div(numerator, vg_add_scalar(vg_sum_axes(vg_add(p, b->targets), axes, true), 0.5));
    return vg_add_scalar(vg_neg(vg_mean(vg_slice(scores, 1, first_class, CLASSES, 1))), 1);
}

static void dice_ignores_a_label_and_sums_over_the_batch(vg_context *ctx, vg_dtype dtype) {
    for (int number = 0; number < 4; number++) {
        int64_t ignored = number / 2 ? CLASSES : 0;
        batch b = draw(ctx, dtype, ignored, number % 3 == 0);
        vg_soft_dice_loss_options options = {.smooth = 0.5,
                                             .include_background = number == 2,
                                             .ignore_index = VG_EXACTLY(ignored),
                                             .over_batch = number % 2};
        expect_alike(vg_soft_dice_loss(b.logits, b.labels, &options),
                     plain_dice(vg_softmax(b.logits, 1), &b, options.over_batch, !options.include_background),
                     b.leaf);
    }
}

static void an_ignored_position_may_hold_anything(vg_context *ctx, vg_dtype dtype) {
    vg_tensor logits = leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 2, 2), VALUES(NAN, 0, 1, 0)));
    vg_tensor labels = tensor_of(ctx, VG_I64, VG_SHAPE(1, 2), VALUES(-1, 1));
    vg_tensor dice =
        vg_soft_dice_loss(logits, labels, &(vg_soft_dice_loss_options){.smooth = VG_ZERO, .ignore_index = -1});
    expect_values(dice, 1e-6, VALUES(1.0 / 3));
    vg_backward(dice);
    expect_values(vg_grad(logits), 1e-6, VALUES(0, 2.0 / 9, 0, -2.0 / 9));
    vg_cross_entropy_options each = {.ignore_index = -1, .reduction = VG_REDUCTION_NONE};
    expect_values(vg_cross_entropy(logits, labels, &each), 1e-6, VALUES(0, log(2)));
    vg_soft_dice_loss(logits, labels, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "label -1 at [0,0]");
}

static void sigmoid_dice_scores_each_channel_under_a_mask(vg_context *ctx, vg_dtype dtype) {
    for (int over_batch = 0; over_batch < 2; over_batch++) {
        batch b = draw(ctx, dtype, CLASSES, over_batch);
        vg_tensor regions = vg_randint(ctx, VG_U8, vg_shape_of(b.logits), 0, 2);
        b.targets = vg_mul(vg_cast(regions, dtype), b.counted);
        vg_sigmoid_dice_loss_options options = {
            .smooth = 0.5, .mask = vg_cast(b.counted, VG_U8), .over_batch = over_batch};
        expect_alike(vg_sigmoid_dice_loss(b.logits, regions, &options),
                     plain_dice(vg_sigmoid(b.logits), &b, over_batch, 0), b.leaf);
    }
    vg_tensor targets = tensor_of(ctx, dtype, VG_SHAPE(1, 2), VALUES(1, 0));
    expect_values(vg_sigmoid_dice_loss(vg_zeros(ctx, dtype, VG_SHAPE(1, 2)), targets, NULL), 1e-4,
                  VALUES(2.0 / 3));
}

static void cross_entropy_comes_per_position_and_as_a_sum(vg_context *ctx, vg_dtype dtype) {
    for (int number = 0; number < 2; number++) {
        batch b = draw(ctx, dtype, CLASSES, number);
        vg_cross_entropy_options options = {vg_rand(ctx, dtype, VG_SHAPE(CLASSES), 1, 2), CLASSES,
                                            .label_smoothing = 0.3 * number};
        vg_tensor shares = vg_add(vg_mul_scalar(b.targets, 1 - options.label_smoothing),
                                  vg_mul_scalar(b.counted, options.label_smoothing / CLASSES));
        shares = vg_mul(shares, vg_reshape(options.weight, VG_SHAPE(CLASSES, 1, 1, 1)));
        vg_tensor each = vg_neg(vg_sum_axes(vg_mul(shares, vg_log_softmax(b.logits, 1)), VG_AXES(1), false));
        options.reduction = VG_REDUCTION_NONE;
        expect_alike(vg_cross_entropy(b.logits, b.labels, &options), each, b.leaf);
        options.reduction = VG_REDUCTION_SUM;
        expect_alike(vg_cross_entropy(b.logits, b.labels, &options), vg_sum(each), b.leaf);
    }
    vg_cross_entropy_options sum = {.reduction = VG_REDUCTION_SUM};
    for (int count = 0; count < 2; count++)
        expect_values(vg_cross_entropy(vg_zeros(ctx, dtype, VG_SHAPE(count, 2)),
                                       vg_full(ctx, VG_I32, VG_SHAPE(count), -100), &sum),
                      0, VALUES(0));
}

static void soft_targets_that_are_one_hot_give_cross_entropy(vg_context *ctx, vg_dtype dtype) {
    batch b = draw(ctx, dtype, 0, false);
    vg_tensor hot = vg_one_hot(b.labels, CLASSES, 1, VG_U8);
    vg_cross_entropy_options options = {vg_rand(ctx, dtype, VG_SHAPE(CLASSES), 1, 2), .label_smoothing = 0.2,
                                        .reduction = VG_REDUCTION_NONE};
    vg_tensor each = vg_cross_entropy(b.logits, b.labels, &options);
    expect_alike(vg_soft_cross_entropy(b.logits, hot, &options), each, b.leaf);
    options.reduction = VG_REDUCTION_MEAN;
    expect_alike(vg_soft_cross_entropy(b.logits, hot, &options), vg_mean(each), b.leaf);
    vg_tensor targets = leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 2), VALUES(0.25, 0.75)));
    vg_tensor loss =
        vg_soft_cross_entropy(tensor_of(ctx, dtype, VG_SHAPE(1, 2), VALUES(0, log(3))), targets, NULL);
    expect_values(loss, 1e-6, VALUES(-0.25 * log(0.25) - 0.75 * log(0.75)));
    vg_backward(loss);
    expect_values(vg_grad(targets), 1e-6, VALUES(-log(0.25), -log(0.75)));
}

static void pos_weight_scales_the_positive_term(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 2), VALUES(0, 0, -200, 200)));
    vg_loss_options options = {VG_REDUCTION_NONE,
                               .pos_weight = tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(3, 0.5))};
    vg_tensor loss = vg_binary_cross_entropy_with_logits(
        x, tensor_of(ctx, dtype, VG_SHAPE(2, 2), VALUES(1, 0.5, 1, 0)), &options);
    expect_values(loss, 1e-6, VALUES(3 * log(2), 0.75 * log(2), 600, 200));
    vg_backward(vg_sum(loss));
    expect_values(vg_grad(x), 1e-6, VALUES(-1.5, 0.125, -3, 1));
}

static void options_that_do_not_fit_are_refused(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3, 4)), labels = vg_zeros(ctx, VG_U8, VG_SHAPE(2, 4));
    vg_loss_options per_class = {.pos_weight = vg_zeros(ctx, VG_F32, VG_SHAPE(3))};
    vg_binary_cross_entropy_with_logits(x, x, &per_class);
    expect_error(ctx, VG_ERROR_SHAPE, "pos_weight [3] does not broadcast to input [2,3,4]");
    vg_mse_loss(x, x, &per_class);
    expect_error(ctx, VG_ERROR_ARGUMENT, "mse_loss: pos_weight is only for");
    vg_cross_entropy(x, labels, &(vg_cross_entropy_options){.reduction = (vg_reduction)3});
    expect_error(ctx, VG_ERROR_ARGUMENT, "cross_entropy: reduction");
    vg_soft_cross_entropy(x, labels, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "soft_cross_entropy", "logits is [2,3,4] and targets is [2,4]");
    vg_soft_cross_entropy(x, x, &(vg_cross_entropy_options){.ignore_index = 2});
    expect_error(ctx, VG_ERROR_ARGUMENT, "ignore_index needs labels");
    vg_sigmoid_dice_loss(x, vg_cast(x, VG_F64), NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "targets must be f32 like logits");
    vg_sigmoid_dice_loss(x, x, &(vg_sigmoid_dice_loss_options){.mask = labels});
    expect_error(ctx, VG_ERROR_SHAPE, "mask must be [2,1,4] or [2,3,4], but is [2,4]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(dice_ignores_a_label_and_sums_over_the_batch),
        EVERYWHERE(an_ignored_position_may_hold_anything),
        EVERYWHERE(sigmoid_dice_scores_each_channel_under_a_mask),
        EVERYWHERE(cross_entropy_comes_per_position_and_as_a_sum),
        EVERYWHERE(soft_targets_that_are_one_hot_give_cross_entropy),
        EVERYWHERE(pos_weight_scales_the_positive_term),
        CONTEXT_TEST(options_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
