// The self-test of the rows on packed values, against wrong results that the stand-in plants in one kernel at a
// time. All contexts share a kernel cache, since compiling takes most of the time.
#include <string.h>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/driver/embedded.h"
#include "kernels/cuda/driver/nvidia.h"
#include "kernels/cuda/self_test/script.h"
#include "tests/support/stand_in/attach.h"
#include "tests/support/support.h"

static const stand_in_controls *driver;

static int reset(void **state) {
    (void)state;
    unsetenv("STAND_IN_FAULTY");
    unsetenv("STAND_IN_SM");
    unsetenv("VOXGRAD_DEVICE");
    setenv("VOXGRAD_CUDA_NVRTC", "1", 1);
    setenv("VOXGRAD_CUDA_SELF_TEST", "1", 1);
    setenv("VOXGRAD_CUDA_CACHE", scratch_path("kernels").text, 0);
    driver->limit_memory(-1);
    return 0;
}

static vg_context *open_with_wrong(const char *kernels, vg_precision precision) {
    setenv("STAND_IN_WRONG", kernels, 1);
    vg_context *ctx = vg_context_create(&(vg_context_options){.threads = 1});
    vg_set_precision(ctx, precision);
    expect_ok(ctx);
    assert_string_equal(vg_device_name(ctx), "cuda");
    return ctx;
}

static void expect_note(const vg_context *ctx, const char *part) {
    if (!strstr(vg_device_note(ctx), part)) fail_msg("\"%s\" is not in: %s", part, vg_device_note(ctx));
}

// ---- A run that needs the packed kernels ----

enum { STEPS = 3, CHANNELS = 4 };

typedef struct losses {
    double at[STEPS];
} losses;

static vg_tensor convolve(vg_tensor weight, vg_tensor bias) {
    return vg_conv3d(vg_randn(vg_context_of(weight), VG_F32, VG_SHAPE(2, 1, 2, 3, 6)), weight, bias, NULL);
}

static vg_tensor new_weight(vg_context *ctx) {
    return vg_randn(ctx, VG_F32, VG_SHAPE(CHANNELS, 1, 1, 1, 3));
}

// The softmax comes from the second step on, so that a wrong one meets a GPU that holds packed values.
static losses train(vg_context *ctx) {
    vg_tensor leaves[] = {new_weight(ctx), vg_randn(ctx, VG_F32, VG_SHAPE(CHANNELS)),
                          vg_full(ctx, VG_F32, VG_SHAPE(CHANNELS), 1)};
    for (int i = 0; i < VG_COUNT_OF(leaves); i++) vg_set_requires_grad(leaves[i], true);
    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){leaves, VG_COUNT_OF(leaves)}, 0.3, NULL);
    losses result;
    for (int step = 0; step < STEPS; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor x = vg_mul_scalar(convolve(leaves[0], leaves[1]), 2);
        vg_tensor y = vg_relu(vg_group_norm(x, 2, leaves[2], VG_NONE, NULL));
        vg_tensor noise = vg_randn(ctx, VG_F32, VG_SHAPE(2, CHANNELS, 1, 1, 1));
        vg_tensor loss = vg_mean(vg_mul(y, step ? vg_softmax(noise, 1) : vg_exp(noise)));
        vg_backward(loss);
        vg_optimizer_step(sgd);
        result.at[step] = vg_item(loss);
        vg_scope_end(scope);
    }
    return result;
}

static void expect_to_train_right(vg_context *ctx, double share) {
    vg_context *cpu = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
    losses expected = train(cpu), actual = train(ctx);
    expect_ok(cpu);
    expect_ok(ctx);
    for (int step = 0; step < STEPS; step++) expect_near(actual.at[step] / expected.at[step], 1, share);
    vg_context_destroy(cpu);
}

static void a_wrong_kernel_is_set_aside_and_training_ends_right(void **state) {
    (void)state;
    static const char *const wrong[][2] = {{"mma_conv", "mma3d"},
                                           {"norm_factors", "packed_norm"},
                                           {"packed_map", "packed_map"},
                                           {"sum_splits", "mma3d"},
                                           {"mma_wgrad", "mma3d"},
                                           {"fold_taps", "mma3d"},
                                           {"pack_weights", "mma3d"},
                                           {"channel_sums", "packed_sums"},
                                           {"measure_slices", "packed_norm"},
                                           {"packed_norm_grad_sums", "packed_norm"},
                                           {"packed_norm_grad_apply", "packed_norm"}};
    for (int i = 0; i < sweep_size(4, 2 * VG_COUNT_OF(wrong)); i++) {
        vg_precision precision = i < VG_COUNT_OF(wrong) ? VG_PRECISION_MIXED : VG_PRECISION_TF32;
        vg_context *ctx = open_with_wrong(wrong[i % VG_COUNT_OF(wrong)][0], precision);
        expect_to_train_right(ctx, precision == VG_PRECISION_MIXED ? 5e-3 : 1e-3);
        char expected[100];
        snprintf(expected, sizeof expected, "%s in %s failed its self-test and is set aside",
                 wrong[i % VG_COUNT_OF(wrong)][1], vg_precision_name(precision));
        expect_note(ctx, expected);
        assert_true(vg_device_precision(ctx) == precision && vg_device_memory(ctx) > 0);
        vg_context_destroy(ctx);
        assert_int_equal(driver->counters().live_allocations, 0);
    }
}

static void wrong_packing_leaves_the_gpu_in_f32(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        vg_context *ctx = open_with_wrong(i ? "pack" : "unpack", VG_PRECISION_MIXED);
        assert_int_equal(vg_device_precision(ctx), VG_PRECISION_MIXED);
        expect_to_train_right(ctx, 1e-5);
        expect_note(ctx, "mixed is set aside for f32, since packing failed its self-test");
        assert_true(vg_device_precision(ctx) == VG_PRECISION_F32 && vg_device_memory(ctx) > 0);
        vg_set_precision(ctx, VG_PRECISION_TF32); // which has a verdict of its own
        assert_int_equal(vg_device_precision(ctx), VG_PRECISION_TF32);
        vg_context_destroy(ctx);
    }
}

static void an_empty_batch_passes_through_a_head_that_was_set_aside(void **state) {
    (void)state;
    vg_context *ctx = open_with_wrong("mma_wgrad,unpack", VG_PRECISION_MIXED);
    for (int64_t batch = 1; batch >= 0; batch--) {
        vg_tensor weight = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(3, 8, 1, 1, 1)));
        vg_backward(
            vg_sum(vg_conv3d(vg_full(ctx, VG_F32, VG_SHAPE(batch, 8, 1, 1, 2), 1), weight, VG_NONE, NULL)));
        expect_values(vg_mean(vg_grad(weight)), 0, VALUES(2 * (double)batch));
    }
    vg_context_destroy(ctx);
}

static void several_wrong_kernels_set_the_precision_aside(void **state) {
    (void)state;
    vg_context *ctx = open_with_wrong("packed_map,norm_factors,mma_wgrad", VG_PRECISION_MIXED);
    vg_group_norm(convolve(new_weight(ctx), VG_NONE), 2, VG_NONE, VG_NONE, NULL);
    assert_int_equal(vg_device_precision(ctx), VG_PRECISION_MIXED);
    vg_seed(ctx, 0);
    expect_to_train_right(ctx, 5e-3);
    expect_note(ctx, "mixed is set aside for f32");
    assert_int_equal(vg_device_precision(ctx), VG_PRECISION_F32);
    vg_context_destroy(ctx);
}

static void the_cpu_can_take_over_from_packed_values(void **state) {
    (void)state;
    vg_context *ctx = open_with_wrong("softmax", VG_PRECISION_MIXED);
    expect_to_train_right(ctx, 5e-3);
    expect_note(ctx, "the cpu took over");
    vg_context_destroy(ctx);
}

// The driver's calls fail in turn, until the one that loads the first module does.
static void a_kernel_that_the_driver_refuses_is_set_aside(void **state) {
    (void)state;
    bool was_set_aside = false;
    for (int64_t nth = 1; !was_set_aside; nth++) {
        assert_in_range(nth, 1, 200);
        vg_context *ctx = open_with_wrong("", VG_PRECISION_MIXED);
        driver->fail_call(nth, VG_CU_ERROR_INVALID_PTX);
        vg_cat(ctx, (vg_tensor[]){new_weight(ctx), new_weight(ctx)}, 2, 1);
        driver->fail_call(0, 0);
        was_set_aside = strstr(vg_device_note(ctx), "packing failed its self-test (cuda: loading the repack");
        vg_seed(ctx, 0);
        if (was_set_aside) expect_to_train_right(ctx, 1e-5);
        vg_context_destroy(ctx);
    }
}

// ---- Outcomes that are errors ----

static void a_forced_algorithm_is_not_replaced(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        vg_context *ctx = open_with_wrong(i ? "pack" : "mma_conv", VG_PRECISION_MIXED);
        vg_set_conv_algorithms(ctx, (vg_conv_algorithms){.forward = VG_CONV_MMA3D});
        convolve(new_weight(ctx), VG_NONE);
        expect_error(ctx, VG_ERROR_DEVICE, "mma3d was asked for", "in mixed it failed its self-test");
        vg_context_destroy(ctx);
    }
}

static void a_kernel_that_faults_is_named(void **state) {
    (void)state;
    setenv("STAND_IN_FAULTY", "mma_conv", 1);
    vg_context *ctx = open_with_wrong("", VG_PRECISION_MIXED);
    convolve(new_weight(ctx), VG_NONE);
    assert_true(vg_is_lost(ctx));
    assert_non_null(
        strstr(vg_error_message(ctx),
               "mma3d in mixed faulted the GPU in its self-test, so run with VOXGRAD_PRECISION=f32"));
    vg_context_destroy(ctx);
}

static void running_out_of_memory_is_no_verdict(void **state) {
    (void)state;
    int refusals = 0;
    setenv("VOXGRAD_CUDA_POOL", "0", 1);
    vg_context *ctx = open_with_wrong("", VG_PRECISION_MIXED);
    unsetenv("VOXGRAD_CUDA_POOL");
    vg_tensor weight = new_weight(ctx);
    for (int64_t bytes = 0;; bytes = bytes + bytes / sweep_size(1, 16) + 2048, refusals++) {
        driver->limit_memory(bytes);
        convolve(weight, VG_NONE);
        if (vg_synchronize(ctx)) break;
        assert_int_equal(vg_error(ctx), VG_ERROR_MEMORY);
        vg_clear_error(ctx);
    }
    assert_true(refusals > 3 && !strstr(vg_device_note(ctx), "self-test"));
    vg_context_destroy(ctx);
    assert_int_equal(driver->counters().live_allocations, 0);
}

// ---- When all is right ----

static void a_test_that_passes_changes_no_bit_and_runs_once(void **state) {
    (void)state;
    losses results[2];
    int64_t launches[2][2];
    for (int tests = 0; tests < 2; tests++) {
        setenv("VOXGRAD_CUDA_SELF_TEST", tests ? "1" : "0", 1);
        vg_context *ctx = open_with_wrong("", VG_PRECISION_MIXED);
        for (int round = 0; round < 2; round++) {
            launches[tests][round] = -driver->counters().launches;
            results[tests] = train(ctx);
            launches[tests][round] += driver->counters().launches;
        }
        expect_ok(ctx);
        assert_null(strstr(vg_device_note(ctx), "self-test"));
        vg_context_destroy(ctx);
    }
    assert_memory_equal(&results[0], &results[1], sizeof(losses));
    assert_true(launches[1][0] > launches[0][0] && launches[1][1] == launches[0][1]);
}

static void every_packed_row_has_a_script(void **state) {
    (void)state;
    for (const vg_kernel_row *row = vg_cuda_backend.rows; row->name; row++)
        if (row->fusions & VG_READS_PACKED && !vg_script_of(row->name)) fail_msg("%s has none", row->name);
}

// ---- With VG_TEST_ALL, since they compile dozens of kernels ----

static void the_report_covers_both_precisions(void **state) {
    (void)state;
    if (!sweep_size(0, 1)) skip();
    static char text[1 << 16];
    for (int is_old = 0; is_old < 2; is_old++) {
        setenv("STAND_IN_SM", is_old ? "75" : "80", 1);
        vg_context *ctx = open_with_wrong("", VG_PRECISION_F32);
        FILE *stream = fmemopen(text, sizeof text, "w");
        vg_check_gpu(ctx, stream);
        fclose(stream);
        if (!vg_ok(ctx)) fail_msg("%s", text);
        assert_int_equal(strstr(text, "skip tf32 and mixed: they need sm_80") != NULL, is_old);
        assert_int_equal(strstr(text, " mixed error ") && strstr(text, " tf32  error "), !is_old);
        assert_int_equal(vg_get_precision(ctx), VG_PRECISION_F32);
        vg_context_destroy(ctx);
    }
}

static bool some_script_fails(vg_context *ctx) {
    vg_trial trial = {0};
    for (int number = 0; number < 20; number++) // the first example of each, and then the second
        for (const vg_script *script = vg_scripts; script->name && !vg_trial_failed(&trial); script++) {
            vg_script_example example = {.name = ""};
            if (script->example ? script->example(number, &example) : number == 0)
                vg_try_script(ctx, script, &example.call, false, &trial);
        }
    return vg_trial_failed(&trial);
}

static void every_compiled_kernel_fails_a_script_if_it_is_wrong(void **state) {
    (void)state;
    if (!sweep_size(0, 1)) skip();
    int count = 0;
    for (int family = 0; family < VG_FAMILY_COUNT; family++)
        for (vg_kernel_cursor kernel = {.family = family}; vg_next_compiled_kernel(&kernel); count++) {
            vg_context *ctx = open_with_wrong(kernel.name, VG_PRECISION_MIXED);
            if (!some_script_fails(ctx))
                fail_msg("a wrong %s went unnoticed. %s", kernel.name, vg_error_message(ctx));
            vg_context_destroy(ctx);
        }
    assert_true(count >= 13);
}

#define TEST(function) cmocka_unit_test_setup(function, reset)

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        TEST(a_wrong_kernel_is_set_aside_and_training_ends_right),
        TEST(wrong_packing_leaves_the_gpu_in_f32),
        TEST(several_wrong_kernels_set_the_precision_aside),
        TEST(an_empty_batch_passes_through_a_head_that_was_set_aside),
        TEST(the_cpu_can_take_over_from_packed_values),
        TEST(a_kernel_that_the_driver_refuses_is_set_aside),
        TEST(a_forced_algorithm_is_not_replaced),
        TEST(a_kernel_that_faults_is_named),
        TEST(running_out_of_memory_is_no_verdict),
        TEST(a_test_that_passes_changes_no_bit_and_runs_once),
        TEST(every_packed_row_has_a_script),
        TEST(the_report_covers_both_precisions),
        TEST(every_compiled_kernel_fails_a_script_if_it_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
