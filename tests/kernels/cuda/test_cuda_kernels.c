// What the cuda kernels must do to suit a real GPU: labels checked without a wait, little f64, many threads.
#include "tests/support/files.h"
#include "tests/support/stand_in/attach.h"

static const stand_in_controls *driver;

// ---- Labels ----

// Labels [2, 3] that only the device holds.
static vg_tensor labels_on_device(vg_context *ctx, vg_dtype dtype, const double *values, int64_t count) {
    vg_tensor labels = tensor_of(ctx, dtype, VG_SHAPE(2, 3), values, count);
    return vg_cat(ctx, &labels, 1, 0);
}

static void
a_bad_label_on_the_device_is_reported_by_the_next_read_or_backward_and_changes_nothing(void **state) {
    vg_context *ctx = *state;
    static const vg_dtype types[] = {VG_U8, VG_I32, VG_I64};
    for (int i = 0; i < 2 * COUNT_OF(types); i++) {
        vg_tensor weight = leaf(vg_full(ctx, VG_F32, VG_SHAPE(2, 4, 3), 1)),
                  mean = vg_zeros(ctx, VG_F32, VG_SHAPE(4));
        vg_optimizer *optimizer = i % 2 ? vg_sgd(ctx, (vg_tensors){&weight, 1}, 1, NULL)
                                        : vg_adamw(ctx, (vg_tensors){&weight, 1}, 1, 0.5, NULL);
        vg_tensor good = labels_on_device(ctx, types[i / 2], VALUES(0, 1, 2, 3, 0, 1));
        vg_tensor bad = labels_on_device(ctx, types[i / 2], VALUES(0, 1, 2, 3, 200, 4));
        vg_tensor worse = labels_on_device(ctx, types[i / 2], VALUES(9, 9, 9, 9, 9, 9));
        int64_t downloads = driver->counters().copies_to_host;
        vg_tensor loss = vg_cross_entropy(weight, good, NULL);
        loss = vg_add(loss, i % 2 ? vg_soft_dice_loss(weight, bad, NULL) : vg_cross_entropy(weight, bad, NULL));
        loss = vg_add(loss, vg_focal_loss(weight, worse, NULL));
        vg_batch_norm(weight, mean, vg_zeros(ctx, VG_F32, VG_SHAPE(4)), VG_NONE, VG_NONE, NULL);
        expect_ok(ctx);
        assert_int_equal(driver->counters().copies_to_host, downloads);
        assert_false(i % 3 == 0 ? vg_synchronize(ctx) : i % 3 == 1 ? !isnan(vg_item(loss)) : vg_backward(loss));
        vg_optimizer_step(optimizer);
        expect_error(ctx, VG_ERROR_ARGUMENT, i % 2 ? "soft_dice_loss: " : "cross_entropy: ",
                     "label 200 at [1,1] is not a class of logits [2,4,3], 0 to 3");
        expect_identical(weight, vg_full(ctx, VG_F32, VG_SHAPE(2, 4, 3), 1));
        expect_values(mean, 0, VALUES(0, 0, 0, 0));
        assert_false(vg_has_grad(weight));

        vg_backward(vg_cross_entropy(weight, bad, &(vg_cross_entropy_options){.ignore_index = 200}));
        expect_error(ctx, VG_ERROR_ARGUMENT, "label 4 at [1,2]");
        vg_backward(vg_cross_entropy(weight, good, NULL));
        vg_optimizer_step(optimizer);
        assert_true(vg_item(vg_amax(vg_abs(vg_add_scalar(weight, -1)), VG_AXES(0, 1, 2), false)) > 0.01);
    }
}

static void a_check_that_is_never_read_ends_with_its_context(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(NULL);
    vg_cross_entropy(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 2, 3)),
                     labels_on_device(ctx, VG_U8, VALUES(0, 0, 7, 0, 0, 0)), NULL);
    expect_ok(ctx);
    vg_context_destroy(ctx);
    assert_int_equal(driver->counters().live_allocations, 0);
}

// The labels are many enough for several tasks, and the same buffer is used throughout.
static void labels_that_passed_are_checked_again_when_they_or_the_loss_change(void **state) {
    vg_context *ctx = *state;
    enum { COUNT = 70000 };
    static const vg_dtype types[] = {VG_U8, VG_I32, VG_I64};
    static double values[COUNT];
    vg_tensor three = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 3, COUNT)),
              two = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 2, COUNT));
    for (int i = 0; i < COUNT_OF(types); i++) {
        values[COUNT - 1] = 2;
        vg_tensor labels = tensor_of(ctx, types[i], VG_SHAPE(1, COUNT), values, COUNT);
        vg_cross_entropy(three, labels, NULL);
        expect_ok(ctx);
        vg_cross_entropy(two, labels, NULL);
        expect_error(ctx, VG_ERROR_ARGUMENT, "label 2 at [0,69999]");
        values[COUNT - 1] = i ? -1 : 255;
        vg_write(labels, VG_F64, values, COUNT);
        vg_cross_entropy(three, labels, NULL);
        expect_error(ctx, VG_ERROR_ARGUMENT, i ? "label -1 at [0,69999]" : "label 255 at [0,69999]");
        vg_cross_entropy(three, labels, &(vg_cross_entropy_options){.ignore_index = i ? -1 : 255});
        expect_ok(ctx);
        vg_soft_dice_loss(three, labels, NULL);
        expect_error(ctx, VG_ERROR_ARGUMENT, "soft_dice_loss: label", "at [0,69999]");
    }
}

static void bytes_on_the_host_are_checked_at_once(void **state) {
    vg_context *ctx = *state;
    vg_tensor logits = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 2, 3)),
              labels = tensor_of(ctx, VG_U8, VG_SHAPE(1, 3), VALUES(1, 255, 0));
    expect_near(vg_item(vg_cross_entropy(logits, labels, &(vg_cross_entropy_options){.ignore_index = 255})),
                log(2), 1e-6);
    static const int64_t not_255[] = {-1, 254, 511};
    for (int i = 0; i < COUNT_OF(not_255); i++) {
        assert_false(vg_is_valid(
            vg_cross_entropy(logits, labels, &(vg_cross_entropy_options){.ignore_index = not_255[i]})));
        expect_error(ctx, VG_ERROR_ARGUMENT, "label 255 at [0,1]");
    }
}

// ---- f64 in f32 kernels ----

static void expect_little_f64(vg_context *ctx, const char *what, int64_t elements) {
    static int64_t before;
    assert_true(vg_synchronize(ctx));
    double per_element = (double)(driver->counters().f64_instructions - before) / (double)elements;
    before = driver->counters().f64_instructions;
    if (what && per_element > 0.75) fail_msg("%s: %.2f f64 instructions per element", what, per_element);
}

// What remains is the sums with which each thread ends, and a few constants.
static void f32_kernels_do_not_use_f64_for_each_element(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 8, 32, 32)));
    vg_tensor labels = vg_randint(ctx, VG_U8, VG_SHAPE(1, 8, 32, 32), 0, 2);
    vg_optimizer *adamw = vg_adamw(ctx, (vg_tensors){&x, 1}, 0.1, 0.1, NULL);
    int64_t count = vg_numel(x);
    expect_little_f64(ctx, NULL, count);
    vg_backward_from(vg_dropout(vg_pow(vg_clamp(x, 0.1, 2), 1.5), 0.5, true), x, NULL);
    vg_optimizer_step(adamw);
    expect_little_f64(ctx, "maps and AdamW", count);
    vg_backward(vg_mean(
        vg_interpolate(x, &(vg_interpolate_options){.size = {8, 20, 40}, .mode = VG_INTERPOLATE_TRILINEAR})));
    expect_little_f64(ctx, "resampling and a mean", count);
    vg_backward_from(vg_layer_norm(x, VG_SHAPE(32, 32), VG_NONE, VG_NONE, NULL), x, NULL);
    expect_little_f64(ctx, "layer norm", count);
    vg_tensor y = vg_instance_norm(x, VG_NONE, VG_NONE, NULL);
    expect_little_f64(ctx, "instance norm", count);
    vg_backward_from(y, x, NULL);
    expect_little_f64(ctx, "its gradient", count);
    vg_backward(vg_cross_entropy(x, labels, &(vg_cross_entropy_options){.label_smoothing = 0.1}));
    expect_little_f64(ctx, "cross-entropy", count);
    vg_backward(vg_soft_dice_loss(x, labels, NULL));
    expect_little_f64(ctx, "Dice", count);
}

static void a_norm_in_f32_holds_beside_an_outlier_and_far_from_zero(void **state) {
    vg_context *ctx = *state;
    enum { COUNT = 20000 };
    static float values[COUNT];
    vg_read(vg_randn(ctx, VG_F32, VG_SHAPE(COUNT)), VG_F32, values, COUNT);
    for (int i = 0; i < COUNT; i++) values[i] += i ? 1e4F : 1.1e4F;
    vg_tensor x = vg_from_data(ctx, VG_F32, VG_SHAPE(1, 1, COUNT), values);
    vg_tensor expected = vg_instance_norm(vg_cast(x, VG_F64), VG_NONE, VG_NONE, NULL);
    assert_true(relative_error(vg_instance_norm(x, VG_NONE, VG_NONE, NULL), expected) < 1e-6);
    assert_true(relative_error(vg_layer_norm(x, VG_SHAPE(COUNT), VG_NONE, VG_NONE, NULL), expected) < 1e-6);
}

// ---- argmax ----

static void argmax_of_a_long_axis_takes_several_passes_and_keeps_the_first_best(void **state) {
    vg_context *ctx = *state;
    enum { LENGTH = 5000, COLUMNS = 4 };
    static float values[LENGTH][COLUMNS];
    for (int i = 0; i < LENGTH; i++) values[i][0] = -INFINITY;
    values[4999][1] = values[4000][1] = values[83][1] = values[1657][1] = 3;
    values[5][2] = INFINITY, values[4998][2] = values[2222][2] = values[3001][2] = NAN;
    values[4999][3] = 1e-30F;
    vg_tensor x = vg_from_data(ctx, VG_F32, VG_SHAPE(LENGTH, COLUMNS), values);
    int64_t before = driver->counters().launches;
    expect_values(vg_argmax(x, VG_AXES(0), false), 0, VALUES(0, 83, 2222, 4999));
    assert_int_equal(driver->counters().launches - before, 3);
    expect_values(vg_argmax(vg_permute(x, VG_AXES(1, 0)), VG_AXES(1), false), 0, VALUES(0, 83, 2222, 4999));
    expect_values(vg_argmax(x, VG_AXES(0, 1), false), 0, VALUES(2222 * COLUMNS + 2));
}

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_bad_label_on_the_device_is_reported_by_the_next_read_or_backward_and_changes_nothing),
        cmocka_unit_test(a_check_that_is_never_read_ends_with_its_context),
        CONTEXT_TEST(labels_that_passed_are_checked_again_when_they_or_the_loss_change),
        CONTEXT_TEST(bytes_on_the_host_are_checked_at_once),
        CONTEXT_TEST(f32_kernels_do_not_use_f64_for_each_element),
        CONTEXT_TEST(a_norm_in_f32_holds_beside_an_outlier_and_far_from_zero),
        CONTEXT_TEST(argmax_of_a_long_axis_takes_several_passes_and_keeps_the_first_best),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
