// Packed values as programs meet them: through norms, changes of precision and of weights, and failures. Most
// layers here have one geometry, so that they share a few compiled kernels. vg-mma-parity covers the
// geometries.
#include <string.h>

#include "kernels/cuda/driver/nvidia.h"
#include "tests/support/stand_in/attach.h"
#include "tests/support/support.h"

static const stand_in_controls *driver;

static const vg_conv_options same = {.padding = {0, 1, 0}};

static vg_context *open_in(vg_precision precision) {
    vg_context *ctx = vg_context_create(NULL);
    vg_set_precision(ctx, precision);
    expect_ok(ctx);
    return ctx;
}

static void close_and_expect_no_leak(vg_context *ctx) {
    expect_ok(ctx);
    vg_context_destroy(ctx);
    assert_int_equal(driver->counters().live_allocations, 0);
}

static vg_tensor volume(vg_context *ctx, int64_t channels) {
    return vg_randn(ctx, VG_F32, VG_SHAPE(2, channels, 2, 3, 9));
}

static vg_tensor weight_of(vg_context *ctx, int64_t outputs, int64_t inputs) {
    return vg_mul_scalar(vg_randn(ctx, VG_F32, VG_SHAPE(outputs, inputs, 1, 3, 1)), 0.2);
}

static vg_tensor convolve(vg_tensor x, vg_tensor weight) {
    return vg_conv3d(x, weight, VG_NONE, &same);
}

// ---- Norms and activations ----

enum { NORMS = 4, ACTIVATIONS = 5, CHANNELS = 12, RESULTS = 7 };

static vg_tensor normalise(int kind, vg_tensor y, vg_tensor scale, vg_tensor shift,
                           const vg_tensor running[2]) {
    return kind == 0   ? vg_instance_norm(y, scale, shift, NULL)
           : kind == 1 ? vg_group_norm(y, 3, scale, shift, NULL)
                       : vg_batch_norm(y, running[0], running[1], scale, shift,
                                       &(vg_batch_norm_options){.eval = kind == 3});
}

static vg_tensor activate(int kind, vg_tensor z) {
    return kind == 0   ? z
           : kind == 1 ? vg_relu(z)
           : kind == 2 ? vg_leaky_relu(z, 0.1)
           : kind == 3 ? vg_leaky_relu(z, 1.5)
                       : vg_silu(z);
}

typedef void (*interlude)(vg_tensor tensor);

// `between` sees each tensor before the next op does. In odd forms the norm cannot have its moments from the
// convolution. That is exact on its integers, so that no rounding carries a value across a kink.
static void run_block(vg_context *ctx, int form, interlude between, vg_tensor results[RESULTS]) {
    vg_seed(ctx, (uint64_t)form);
    vg_tensor x = leaf(vg_randint(ctx, VG_F32, VG_SHAPE(2, CHANNELS, 2, 3, 9), -2, 3));
    vg_tensor first = leaf(vg_randint(ctx, VG_F32, VG_SHAPE(CHANNELS, CHANNELS, 1, 3, 1), -1, 2));
    vg_tensor second = leaf(weight_of(ctx, CHANNELS, CHANNELS));
    vg_tensor scale = leaf(vg_rand(ctx, VG_F32, VG_SHAPE(CHANNELS), 0.5, 2)),
              shift = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(CHANNELS)));
    vg_tensor running[] = {vg_zeros(ctx, VG_F32, VG_SHAPE(CHANNELS)),
                           vg_full(ctx, VG_F32, VG_SHAPE(CHANNELS), 2)};
    vg_tensor y = convolve(x, first);
    if (form % 2) y = vg_add(y, y);
    if (between) between(y);
    vg_tensor z = activate(form % ACTIVATIONS, normalise(form / 2 % NORMS, y, scale, shift, running));
    if (between) between(y), between(z);
    vg_tensor out = convolve(z, second);
    if (between) between(out);
    vg_backward_from(out, volume(ctx, CHANNELS), NULL);
    const vg_tensor all[RESULTS] = {
        out, running[1], vg_grad(second), vg_grad(x), vg_grad(first), vg_grad(scale), vg_grad(shift)};
    memcpy(results, all, sizeof all);
}

// The limit is on the Euclidean norm.
static void expect_block(vg_context *ctx, int form, interlude between, double limit) {
    vg_context *reference = open_backend(0);
    vg_tensor actual[RESULTS], expected[RESULTS];
    run_block(ctx, form, between, actual);
    run_block(reference, form, NULL, expected);
    expect_ok(ctx);
    for (int i = 0; i < RESULTS; i++) {
        double *got = values_of(actual[i]), *wanted = values_of(expected[i]), error = 0, size = 0;
        for (int64_t j = 0; j < vg_numel(expected[i]); j++)
            error = hypot(error, got[j] - wanted[j]), size = hypot(size, wanted[j]);
        free(got), free(wanted);
        if (!(error <= limit * size)) fail_msg("form %d: result %d is off by %g", form, i, error / size);
    }
    vg_context_destroy(reference);
}

static void every_norm_and_activation_passes_verify_mode_and_agrees_with_the_reference(void **state) {
    (void)state;
    for (vg_precision precision = VG_PRECISION_TF32; precision <= VG_PRECISION_MIXED; precision++) {
        vg_context *ctx = open_in(precision);
        for (int form = 0; form < 2 * NORMS * ACTIVATIONS; form++) {
            vg_set_verify(ctx, form % 3 == 0);
            expect_block(ctx, form, NULL, precision == VG_PRECISION_MIXED ? 1e-2 : 2e-3);
        }
        close_and_expect_no_leak(ctx);
    }
}

static void verify_mode_catches_a_wrong_kernel_in_mixed(void **state) {
    (void)state;
    const char *const kernels[] = {"mma_conv", "mma_wgrad", "norm_factors", "packed_norm_grad_apply"};
    for (int i = 0; i < COUNT_OF(kernels); i++) {
        setenv("STAND_IN_WRONG", kernels[i], 1);
        vg_context *ctx = open_in(VG_PRECISION_MIXED);
        vg_set_verify(ctx, true);
        run_block(ctx, 0, NULL, (vg_tensor[RESULTS]){0});
        unsetenv("STAND_IN_WRONG");
        expect_error(ctx, VG_ERROR_VERIFY, "disagrees with the reference");
        close_and_expect_no_leak(ctx);
    }
}

static void statistics_hold_far_from_zero(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_TF32);
    vg_tensor y = vg_conv3d(volume(ctx, CHANNELS), weight_of(ctx, CHANNELS, CHANNELS),
                            vg_full(ctx, VG_F32, VG_SHAPE(CHANNELS), 3000), &same);
    vg_tensor from_epilogue = vg_instance_norm(y, VG_NONE, VG_NONE, NULL);
    vg_tensor measured_apart = vg_instance_norm(vg_add(y, y), VG_NONE, VG_NONE, NULL);
    vg_tensor in_f64 = vg_instance_norm(vg_cast(y, VG_F64), VG_NONE, VG_NONE, NULL);
    assert_true(relative_error(from_epilogue, in_f64) < 2e-4 && relative_error(measured_apart, in_f64) < 2e-4);
    close_and_expect_no_leak(ctx);
}

static void look_at(vg_tensor tensor) {
    free(values_of(tensor));
}

static void change_precision(vg_tensor tensor) {
    vg_context *ctx = vg_context_of(tensor);
    vg_set_precision(ctx, (vg_precision)((vg_get_precision(ctx) + 2) % 3));
}

static void values_may_be_read_and_the_precision_changed_at_any_point(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    for (int form = 0; form < 2 * NORMS; form++) {
        vg_set_precision(ctx, VG_PRECISION_MIXED);
        expect_block(ctx, form, look_at, 1e-2);
        for (vg_precision first = VG_PRECISION_F32; first <= VG_PRECISION_MIXED; first++) {
            vg_set_precision(ctx, first);
            expect_block(ctx, form, change_precision, 1e-2);
        }
    }
    close_and_expect_no_leak(ctx);
}

static void it_works_without_fusion(void **state) {
    (void)state;
    setenv("VOXGRAD_FUSION", "0", 1);
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    unsetenv("VOXGRAD_FUSION");
    expect_block(ctx, 0, NULL, 1e-2);
    expect_block(ctx, 2, NULL, 1e-2);
    close_and_expect_no_leak(ctx);
}

// Zero weights times an infinity would leave NaN in the channels that only fill up a chunk.
static void an_infinity_that_relu_removes_leaves_no_trace(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    vg_shape shape = VG_SHAPE(2, CHANNELS, 2, 3, 9);
    vg_tensor ones = vg_full(ctx, VG_F32, VG_SHAPE(CHANNELS, CHANNELS, 1, 3, 1), 1);
    vg_tensor y = vg_relu(vg_conv3d(vg_full(ctx, VG_F32, shape, -INFINITY), ones, VG_NONE, &same));
    expect_values(vg_sum(vg_abs(convolve(y, ones))), 0, VALUES(0));
    close_and_expect_no_leak(ctx);
}

static void a_leafs_gradient_is_summed_in_f32(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    vg_tensor x = leaf(volume(ctx, CHANNELS)), weight = weight_of(ctx, CHANNELS, CHANNELS),
              dy = volume(ctx, CHANNELS);
    vg_tensor once = leaf(vg_detach(x));
    vg_backward_from(convolve(once, weight), dy, NULL);
    for (int pass = 0; pass < 21; pass++) vg_backward_from(convolve(x, weight), dy, NULL);
    assert_true(relative_error(vg_grad(x), vg_mul_scalar(vg_grad(once), 21)) == 0);
    close_and_expect_no_leak(ctx);
}

static void a_plain_tensor_keeps_its_bits_in_a_sum_with_a_convolution(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    vg_tensor x = volume(ctx, CHANNELS), zeros = vg_zeros(ctx, VG_F32, VG_SHAPE(CHANNELS, CHANNELS, 1, 3, 1));
    assert_true(relative_error(vg_add(convolve(x, zeros), x), x) == 0);
    assert_true(relative_error(vg_sub(x, convolve(x, zeros)), x) == 0);
    close_and_expect_no_leak(ctx);
}

// ---- Weights ----

static int64_t launches_to_convolve(vg_tensor x, vg_tensor weight) {
    int64_t before = driver->counters().launches;
    convolve(x, weight);
    vg_synchronize(vg_context_of(x));
    return driver->counters().launches - before;
}

static void weights_are_packed_once_and_all_that_changed_together(void **state) {
    (void)state;
    enum { COUNT = 70 }; // more than one launch takes
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    vg_tensor weights[COUNT], x = convolve(volume(ctx, CHANNELS), weight_of(ctx, CHANNELS, CHANNELS));
    for (int i = 0; i < COUNT; i++) weights[i] = weight_of(ctx, CHANNELS, CHANNELS);
    for (int i = 0; i < COUNT; i++) assert_int_equal(launches_to_convolve(x, weights[i]), 2);
    assert_int_equal(launches_to_convolve(x, weights[0]), 1);
    for (int i = 0; i < COUNT; i++) vg_assign(weights[i], weight_of(ctx, CHANNELS, CHANNELS));
    vg_synchronize(ctx);
    for (int i = 0; i < COUNT; i++) assert_int_equal(launches_to_convolve(x, weights[i]), i == 0 ? 3 : 1);
    for (int i = 0; i < COUNT; i += 23)
        assert_true(relative_error(convolve(x, weights[i]), convolve(x, vg_mul_scalar(weights[i], 1))) == 0);
    close_and_expect_no_leak(ctx);
}

static void a_weight_that_the_host_changes_is_packed_again(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    static float values[CHANNELS * CHANNELS * 3];
    vg_tensor x = volume(ctx, CHANNELS), owned = weight_of(ctx, CHANNELS, CHANNELS);
    vg_tensor wrapped = vg_wrap(ctx, VG_F32, vg_shape_of(owned), values, NULL);
    for (int round = 1; round <= 2; round++) {
        for (int i = 0; i < COUNT_OF(values); i++) values[i] = (float)(round + i % 3);
        vg_write(owned, VG_F32, values, COUNT_OF(values));
        vg_mark_changed(wrapped);
        vg_tensor expected = convolve(x, vg_from_data(ctx, VG_F32, vg_shape_of(owned), values));
        assert_true(relative_error(convolve(x, owned), expected) == 0);
        assert_true(relative_error(convolve(x, wrapped), expected) == 0);
    }
    close_and_expect_no_leak(ctx);
}

// 19 rows are a whole group and a part of one, and 270 columns a whole block and a part of one.
static void q4k_weights_are_decoded_straight_into_the_packed_order_and_not_kept(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    vg_tensor frozen = vg_q4k_quantize(weight_of(ctx, 19, 90)), weights[] = {frozen, vg_cast(frozen, VG_F32)};
    vg_tensor x = volume(ctx, 90), dy = volume(ctx, 19), y[2], dx[2];
    for (int i = 0; i < 2; i++) {
        vg_tensor own = leaf(vg_detach(x));
        y[i] = convolve(own, weights[i]);
        vg_backward_from(y[i], dy, NULL);
        dx[i] = vg_grad(own);
    }
    assert_true(relative_error(y[0], y[1]) == 0 && relative_error(dx[0], dx[1]) == 0);
    assert_int_equal(launches_to_convolve(x, frozen), 3); // packing x, decoding, and the product
    assert_int_equal(launches_to_convolve(x, weights[1]), 2);
    close_and_expect_no_leak(ctx);
}

// ---- Where it cannot run ----

static void without_tensor_cores_or_nvrtc_convolutions_stay_in_f32(void **state) {
    (void)state;
    static const char *const settings[][3] = {
        {"STAND_IN_SM", "75", "80"}, {"VOXGRAD_CUDA_NVRTC", "0", "1"}, {"VOXGRAD_PRECISION", "f32", ""}};
    for (int i = 0; i < COUNT_OF(settings); i++) {
        setenv("VOXGRAD_PRECISION", "mixed", 1);
        setenv(settings[i][0], settings[i][1], 1);
        vg_context *ctx = vg_context_create(NULL);
        vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 3, 3, 3), 1 + 0x1p-16),
                  ones = vg_full(ctx, VG_F32, vg_shape_of(x), 1);
        expect_values(vg_conv3d(x, ones, VG_NONE, NULL), 0, VALUES(27 + 27 * 0x1p-16));
        vg_conv3d(x, ones, VG_NONE, &(vg_conv_options){.algorithms.forward = VG_CONV_MMA3D});
        expect_error(ctx, VG_ERROR_UNSUPPORTED, "as mma3d", "tf32 or mixed");
        close_and_expect_no_leak(ctx);
        setenv(settings[i][0], settings[i][2], 1);
        unsetenv("VOXGRAD_PRECISION");
    }
}

static void f64_is_never_narrowed(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    vg_tensor x = vg_full(ctx, VG_F64, VG_SHAPE(1, 1, 3, 3, 3), 1 + 0x1p-40);
    expect_values(vg_conv3d(x, vg_full(ctx, VG_F64, vg_shape_of(x), 1), VG_NONE, NULL), 0,
                  VALUES(27 + 27 * 0x1p-40));
    close_and_expect_no_leak(ctx);
}

static void the_kernel_of_a_layer_can_be_printed(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu"});
    vg_conv_ptx_options options = {.algorithm = VG_CONV_MMA3D};
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    assert_false(vg_print_conv_ptx(ctx, VG_SHAPE(16, 16, 1, 1, 1), &options, stream));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "tf32 or mixed");
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    assert_true(vg_print_conv_ptx(ctx, VG_SHAPE(16, 16, 1, 1, 1), &options, stream));
    fclose(stream);
    assert_non_null(strstr(text, "mma.sync.aligned.m16n8k16"));
    free(text);
    vg_context_destroy(ctx);
}

// ---- Failures ----

// Without a pool, each allocation is a call to the driver.
static void any_failed_driver_call_is_an_error_after_which_the_same_bits_come(void **state) {
    (void)state;
    vg_context *ctx = open_in(VG_PRECISION_MIXED);
    vg_tensor expected[RESULTS], actual[RESULTS];
    for (int form = 1; form <= 2; form++) {
        run_block(ctx, form, NULL, expected);
        for (int i = 0; i < RESULTS; i++) look_at(expected[i]);
        int64_t live = driver->counters().live_allocations, errors = 0, calls = INT64_MAX;
        for (int64_t nth = 1; nth <= calls; nth += sweep_size(5, 1)) {
            vg_scope scope = vg_scope_begin(ctx);
            int64_t before = driver->counters().calls;
            driver->fail_call(nth, nth % 2 ? VG_CU_ERROR_OUT_OF_MEMORY : VG_CU_ERROR_INVALID_VALUE);
            run_block(ctx, form, NULL, actual);
            vg_synchronize(ctx);
            driver->fail_call(0, VG_CU_SUCCESS);
            if (vg_ok(ctx)) calls = driver->counters().calls - before;
            errors += !vg_ok(ctx);
            if (!vg_ok(ctx)) vg_clear_error(ctx), run_block(ctx, form, NULL, actual);
            for (int i = 0; i < RESULTS; i++) assert_true(relative_error(actual[i], expected[i]) == 0);
            vg_scope_end(scope);
            // A failure to enter the driver's context loses the block that was to be freed.
            assert_in_range(driver->counters().live_allocations, live, live + 1);
            live = driver->counters().live_allocations;
        }
        assert_true(errors > 20);
    }
    vg_context_destroy(ctx);
}

int main(void) {
    driver = attach_stand_in();
    setenv("VOXGRAD_CUDA_NVRTC", "1", 1);
    setenv("VOXGRAD_CUDA_POOL", "0", 1);
    setenv("VOXGRAD_CUDA_CACHE", scratch_path("kernels").text, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_norm_and_activation_passes_verify_mode_and_agrees_with_the_reference),
        cmocka_unit_test(verify_mode_catches_a_wrong_kernel_in_mixed),
        cmocka_unit_test(statistics_hold_far_from_zero),
        cmocka_unit_test(values_may_be_read_and_the_precision_changed_at_any_point),
        cmocka_unit_test(it_works_without_fusion),
        cmocka_unit_test(an_infinity_that_relu_removes_leaves_no_trace),
        cmocka_unit_test(a_leafs_gradient_is_summed_in_f32),
        cmocka_unit_test(a_plain_tensor_keeps_its_bits_in_a_sum_with_a_convolution),
        cmocka_unit_test(weights_are_packed_once_and_all_that_changed_together),
        cmocka_unit_test(a_weight_that_the_host_changes_is_packed_again),
        cmocka_unit_test(q4k_weights_are_decoded_straight_into_the_packed_order_and_not_kept),
        cmocka_unit_test(without_tensor_cores_or_nvrtc_convolutions_stay_in_f32),
        cmocka_unit_test(f64_is_never_narrowed),
        cmocka_unit_test(the_kernel_of_a_layer_can_be_printed),
        cmocka_unit_test(any_failed_driver_call_is_an_error_after_which_the_same_bits_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
