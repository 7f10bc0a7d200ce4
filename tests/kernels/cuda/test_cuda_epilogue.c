// A convolution's epilogue saves launches, and shows in nothing else but rounding.
#include <string.h>

#include "kernels/rows.h"
#include "tests/support/files.h"
#include "tests/support/stand_in/attach.h"

static const stand_in_controls *driver;

enum { NO_NORM, INSTANCE, GROUP, BATCH, NORMS, RESULTS = 8 };

// Bits 0 and 1 of `form` give the norm, and the higher ones the rest. The volume overhangs a tile on each axis.
static vg_dtype run_block(vg_context *ctx, int form, vg_tensor *results) {
    vg_dtype dtype = form % 3 ? VG_F32 : VG_F64;
    bool has_residual = form & 4, has_activation = form & 8, is_transposed = form % 5 == 0;
    vg_seed(ctx, (uint64_t)form);
    vg_tensor x = leaf(vg_randn(ctx, dtype, VG_SHAPE(2, 2, 5, 3, 9)));
    vg_tensor weight =
        leaf(vg_randn(ctx, dtype, is_transposed ? VG_SHAPE(2, 3, 3, 3, 3) : VG_SHAPE(6, 1, 3, 3, 3)));
    vg_tensor skip = leaf(vg_randn(ctx, dtype, VG_SHAPE(2, 6, 5, 3, 9))),
              bias = vg_randn(ctx, dtype, VG_SHAPE(6));
    vg_tensor mean = vg_zeros(ctx, dtype, VG_SHAPE(6)), variance = vg_full(ctx, dtype, VG_SHAPE(6), 1);
    vg_tensor convolved = (is_transposed ? vg_conv_transpose3d : vg_conv3d)(
        x, weight, bias, &(vg_conv_options){.padding = {1, 1, 1}, .groups = 2});
    vg_tensor y = !has_residual ? convolved : form % 2 ? vg_add(convolved, skip) : vg_add(skip, convolved);
    if (has_activation) y = form % 2 ? vg_relu(y) : vg_leaky_relu(y, 0.2);
    vg_tensor z = form % NORMS == INSTANCE ? vg_instance_norm(y, bias, VG_NONE, NULL)
                  : form % NORMS == GROUP  ? vg_group_norm(y, 2, VG_NONE, bias, NULL)
                  : form % NORMS == BATCH  ? vg_batch_norm(y, mean, variance, bias, bias, NULL)
                                           : y;
    vg_backward_from(z, vg_randn(ctx, dtype, vg_shape_of(z)), NULL);
    const vg_tensor all[RESULTS] = {z,        y,          convolved,       mean,
                                    variance, vg_grad(x), vg_grad(weight), has_residual ? vg_grad(skip) : z};
    memcpy(results, all, sizeof all);
    expect_ok(ctx);
    return dtype;
}

static void every_epilogue_agrees_with_the_separate_ops_and_passes_verify_mode(void **state) {
    vg_context *ctx = *state, *reference = open_backend(0);
    for (int form = 0; form < 4 * NORMS; form++) {
        vg_tensor actual[RESULTS], expected[RESULTS];
        vg_set_verify(ctx, form % 7 >= 3);
        double limit = run_block(ctx, form, actual) == VG_F32 ? 5e-6 : 1e-13;
        run_block(reference, form, expected);
        for (int i = 0; i < RESULTS; i++)
            if (!(relative_error(actual[i], expected[i]) <= limit))
                fail_msg("form %d: result %d is off by %g", form, i, relative_error(actual[i], expected[i]));
    }
    vg_context_destroy(reference);
}

static vg_tensor ones(vg_context *ctx, vg_shape shape) {
    return vg_full(ctx, VG_F32, shape, 1);
}

// One voxel of 27.
static vg_tensor convolve_ones(vg_context *ctx) {
    return vg_conv3d(ones(ctx, VG_SHAPE(1, 1, 3, 3, 3)), ones(ctx, VG_SHAPE(1, 1, 3, 3, 3)), VG_NONE, NULL);
}

static void a_residual_and_an_activation_take_no_launch(void **state) {
    vg_context *ctx = *state;
    for (int expected = 1; expected <= 3; expected += 2) {
        int64_t before = driver->counters().launches;
        vg_tensor skip = vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 1, 1, 1), -31);
        expect_values(vg_leaky_relu(vg_add(convolve_ones(ctx), skip), 0.5), 0, VALUES(-2));
        assert_int_equal(driver->counters().launches - before, expected);
        ctx->fusion_rules = NULL;
    }
}

static const vg_kernel_row *sound_norm;
static int measured_norms;

static void count_measured_norms(vg_context *ctx, const vg_call *call) {
    measured_norms += call->in[VG_NORM_CHANNEL_MOMENTS].buffer != NULL;
    sound_norm->run(ctx, call);
}

static void the_norm_gets_the_convolutions_moments_which_hold_far_from_zero(void **state) {
    vg_context *ctx = *state;
    static vg_kernel_row rows[2 * VG_KERNEL_COUNT];
    static vg_backend counting;
    sound_norm = vg_row_with(ctx->backend, VG_KERNEL_NORM, VG_READS_MOMENTS, VG_F64);
    for (int i = 0; ctx->backend->rows[i].name; i++) rows[i] = ctx->backend->rows[i];
    rows[sound_norm - ctx->backend->rows].run = count_measured_norms;
    counting = *ctx->backend;
    counting.rows = rows;
    ctx->backend = &counting;

    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 8, 12, 12)),
              offset = vg_full(ctx, VG_F32, VG_SHAPE(1), 1e5);
    vg_tensor y = vg_conv3d(x, ones(ctx, VG_SHAPE(1, 1, 3, 3, 3)), offset, NULL);
    vg_tensor z = vg_instance_norm(y, VG_NONE, VG_NONE, NULL);
    int64_t before = driver->counters().launches;
    vg_tensor in_f64 = vg_instance_norm(vg_cast(y, VG_F64), VG_NONE, VG_NONE, NULL);
    assert_int_equal(driver->counters().launches - before, 3); // the cast and the norm's two: y was stored
    assert_int_equal(measured_norms, 1);
    assert_true(relative_error(z, in_f64) < 1e-6);
}

// Or a benchmark that releases its result before it synchronises would time nothing.
static void a_convolution_that_nothing_reads_still_runs(void **state) {
    vg_context *ctx = *state;
    int64_t before = driver->counters().launches;
    for (int i = 0; i < 3; i++) vg_release(convolve_ones(ctx));
    assert_true(vg_synchronize(ctx));
    assert_int_equal(driver->counters().launches - before, 3);
    convolve_ones(ctx); // and one that is still waiting ends with its context
}

static void a_later_write_to_an_operand_does_not_reach_the_result(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = ones(ctx, VG_SHAPE(1, 1, 3, 3, 3)), weight = ones(ctx, VG_SHAPE(1, 1, 3, 3, 3));
    float memory = 5;
    vg_tensor skip = ones(ctx, VG_SHAPE(1, 1, 1, 1, 1)),
              wrapped = vg_wrap(ctx, VG_F32, vg_shape_of(skip), &memory, NULL);
    vg_tensor y = vg_conv3d(x, weight, VG_NONE, NULL), sum = vg_add(y, skip);
    vg_write(x, VG_F32, (float[27]){0}, 27);
    vg_write(weight, VG_F32, (float[27]){0}, 27);
    vg_write(skip, VG_F32, (float[1]){0}, 1);
    vg_tensor with_wrapped = vg_add(convolve_ones(ctx), wrapped), twice;
    memory = 0;
    vg_mark_changed(wrapped);
    twice = convolve_ones(ctx);
    twice = vg_add(twice, twice);
    expect_values(vg_cat(ctx, (vg_tensor[]){y, sum, with_wrapped, twice}, 4, 0), 0, VALUES(27, 28, 32, 54));
}

// Each sum takes an earlier convolution that never ran as its residual.
static void a_long_chain_of_waiting_convolutions_is_stored_as_it_grows(void **state) {
    vg_context *ctx = *state;
    vg_tensor total = convolve_ones(ctx);
    for (int i = 1; i < 20; i++) {
        vg_relu(total);
        total = vg_add(convolve_ones(ctx), total);
    }
    int64_t before = driver->counters().launches;
    expect_values(total, 0, VALUES(20 * 27));
    assert_int_equal(driver->counters().launches - before, 1);
}

static void the_parts_run_one_by_one_if_the_row_is_gone_by_then(void **state) {
    vg_context *ctx = *state;
    vg_tensor y =
        vg_leaky_relu(vg_add(convolve_ones(ctx), vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 1, 1, 1), -31)), 0.5);
    vg_backend without_direct = *ctx->backend;
    while (strcmp(without_direct.rows++->name, "direct3d") != 0) continue;
    const vg_backend *whole = ctx->backend;
    ctx->backend = &without_direct;
    int64_t products = driver->counters().gemms;
    expect_values(y, 0, VALUES(-2));
    assert_int_equal(driver->counters().gemms, products + 1);
    ctx->backend = whole;
}

static vg_tensor normalize(const vg_tensor *inputs, void *state) {
    (void)state;
    return vg_tanh(vg_instance_norm(inputs[0], VG_NONE, VG_NONE, NULL));
}

static void a_checkpoint_that_starts_with_a_measured_norm_gives_the_same_bits(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 7, 11, 11)), grads[2];
    vg_tensor weight = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(4, 2, 3, 3, 3)));
    for (int i = 0; i < 2; i++) {
        vg_tensor y = vg_conv3d(x, weight, VG_NONE, NULL);
        vg_backward(
            vg_sum(i ? vg_checkpoint(ctx, normalize, (vg_tensors){&y, 1}, NULL, 0) : normalize(&y, NULL)));
        grads[i] = vg_grad(weight);
        vg_clear_grad(weight);
    }
    expect_identical(grads[0], grads[1]);
}

static void moments_serve_no_other_shape_and_no_later_values(void **state) {
    vg_context *ctx = *state;
    vg_tensor y = vg_conv3d(vg_randn(ctx, VG_F32, VG_SHAPE(2, 1, 4, 4, 5)),
                            vg_randn(ctx, VG_F32, VG_SHAPE(3, 1, 3, 3, 3)), VG_NONE, NULL);
    normalize(&y, NULL);
    vg_set_verify(ctx, true);
    vg_tensor regrouped = vg_reshape(y, VG_SHAPE(2, 6, 6));
    normalize(&regrouped, NULL);
    vg_release(regrouped);
    vg_assign(y, vg_randn(ctx, VG_F32, vg_shape_of(y)));
    assert_true(vg_is_valid(normalize(&y, NULL)));
}

static void a_convolution_whose_scope_has_ended_holds_and_costs_no_memory(void **state) {
    (void)state;
    unsetenv("VOXGRAD_CUDA_POOL"); // the limit is the pool's
    vg_context *ctx = vg_context_create(&(vg_context_options){.device_memory_limit = 8 << 20});
    setenv("VOXGRAD_CUDA_POOL", "0", 1);
    for (int trims = 0; trims < 2; trims++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_conv3d(ones(ctx, VG_SHAPE(1, 1, 64, 64, 64)), ones(ctx, VG_SHAPE(32, 1, 3, 3, 3)), VG_NONE, NULL);
        vg_scope_end(scope);
        if (trims) vg_trim_memory(ctx);
        if (!trims) expect_values(vg_neg(ones(ctx, VG_SCALAR)), 0, VALUES(-1));
        assert_in_range(vg_memory_statistics(ctx).used_bytes, 0, 1 << 19);
    }
    vg_context_destroy(ctx);
}

static void the_profile_lists_a_convolution_that_was_still_waiting(void **state) {
    vg_context *ctx = *state;
    for (int stops = 0; stops < 2; stops++) {
        vg_set_profile(ctx, true);
        convolve_ones(ctx);
        if (stops) vg_set_profile(ctx, false);
        assert_non_null(strstr(profile_text(ctx), "direct3d"));
    }
}

static void nothing_is_left_on_the_device(void **state) {
    (void)state;
    assert_int_equal(driver->counters().live_allocations, 0);
}

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_epilogue_agrees_with_the_separate_ops_and_passes_verify_mode),
        CONTEXT_TEST(a_residual_and_an_activation_take_no_launch),
        CONTEXT_TEST(the_norm_gets_the_convolutions_moments_which_hold_far_from_zero),
        CONTEXT_TEST(a_convolution_that_nothing_reads_still_runs),
        CONTEXT_TEST(a_later_write_to_an_operand_does_not_reach_the_result),
        CONTEXT_TEST(a_long_chain_of_waiting_convolutions_is_stored_as_it_grows),
        CONTEXT_TEST(the_parts_run_one_by_one_if_the_row_is_gone_by_then),
        CONTEXT_TEST(a_checkpoint_that_starts_with_a_measured_norm_gives_the_same_bits),
        CONTEXT_TEST(moments_serve_no_other_shape_and_no_later_values),
        cmocka_unit_test(a_convolution_whose_scope_has_ended_holds_and_costs_no_memory),
        CONTEXT_TEST(the_profile_lists_a_convolution_that_was_still_waiting),
        cmocka_unit_test(nothing_is_left_on_the_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
