// The self-test and vg_check_gpu, against wrong results that the stand-in plants in one kernel at a time.
#include <string.h>
#include <unistd.h>

#include "core/context.h"
#include "kernels/cuda/driver/embedded.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"
#include "tests/support/stand_in/attach.h"
#include "tests/support/support.h"

static const stand_in_controls *driver;

static int reset(void **state) {
    (void)state;
    unsetenv("STAND_IN_WRONG");
    unsetenv("STAND_IN_FAULTY");
    unsetenv("VOXGRAD_DEVICE");
    unsetenv("VOXGRAD_CUDA_SELF_TEST");
    setenv("VOXGRAD_CUDA_NVRTC", "0", 1);
    driver->limit_memory(-1);
    return 0;
}

static vg_context *open_with_wrong(const char *kernels, const char *device) {
    setenv("STAND_IN_WRONG", kernels, 1);
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = device, .threads = 1});
    expect_ok(ctx);
    assert_string_equal(vg_device_name(ctx), device ? device : "cuda");
    return ctx;
}

static bool says(const vg_context *ctx, const char *part) {
    return strstr(vg_device_note(ctx), part);
}

// ---- A run that needs every kernel ----

enum { STEPS = 3, CHANNELS = 3 };

typedef struct losses {
    double at[STEPS];
} losses;

// The kernels that a U-Net does not need. They come from the second step on, so that the cpu takes over from a
// GPU that holds parameters, optimizer state and a tape.
static vg_tensor further_loss(vg_context *ctx, vg_tensor logits, vg_module *rest, vg_tensor q4k) {
    const vg_pool_options halving = {.kernel_size = {2, 2, 2}};
    vg_tensor pooled = vg_add(vg_max_pool3d(logits, &halving), vg_avg_pool3d(logits, &halving));
    pooled = vg_grid_sample(pooled, vg_tanh(vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 2, 2, 3))), NULL);
    pooled = vg_index_select(pooled, 1, vg_randint(ctx, VG_I64, VG_SHAPE(CHANNELS), 0, CHANNELS));
    vg_tensor rows = vg_reshape(vg_forward(rest, vg_cast(vg_cast(pooled, VG_F64), VG_F32)), VG_SHAPE(2, -1));
    vg_tensor several = vg_linear(vg_softmax(rows, 1), q4k, VG_NONE);
    vg_tensor one = vg_linear(vg_slice(rows, 0, 0, 1, 1), q4k, VG_NONE);
    vg_tensor winners = vg_cast(vg_argmax(vg_randn(ctx, VG_F32, VG_SHAPE(2500)), VG_AXES(0), false), VG_F32);
    vg_tensor constants = vg_add(vg_mul_scalar(winners, 1e-3), vg_mean(vg_mul(logits, logits)));
    return vg_add(constants, vg_mul_scalar(vg_add(vg_mean(several), vg_mean(one)), 1e-2));
}

static losses train(vg_context *ctx) {
    vg_module *unet = vg_unet(ctx, 1, CHANNELS, &(vg_unet_options){.width = 2, .levels = 2});
    vg_module *rest =
        vg_sequential(ctx,
                      (vg_module *[]){vg_batch_norm_layer(ctx, CHANNELS, NULL), vg_dropout_layer(ctx, 0.2),
                                      vg_layer_norm_layer(ctx, VG_SHAPE(2, 2, 2), NULL)},
                      3);
    vg_tensor q4k = vg_q4k_quantize(vg_randn(ctx, VG_F32, VG_SHAPE(4, CHANNELS * 8)));
    // A large eps keeps Adam from blowing the rounding error of a tiny gradient up to a whole step.
    vg_optimizer *adamw = vg_adamw(ctx, vg_parameters(unet), 0.05, 0.1, &(vg_adam_options){.eps = 0.1});
    vg_optimizer *sgd = vg_sgd(ctx, vg_parameters(rest), 0.1, &(vg_sgd_options){.momentum = 0.9});
    losses result;
    for (int step = 0; step < STEPS; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor logits = vg_forward(unet, vg_randn(ctx, VG_F32, VG_SHAPE(2, 1, 4, 4, 4)));
        vg_tensor labels = vg_randint(ctx, VG_U8, VG_SHAPE(2, 4, 4, 4), 0, CHANNELS);
        vg_tensor loss =
            vg_add(vg_soft_dice_loss(logits, labels, NULL), vg_cross_entropy(logits, labels, NULL));
        if (step > 0) loss = vg_add(loss, further_loss(ctx, logits, rest, q4k));
        vg_backward(loss);
        if (step > 0) vg_clip_grad_norm(ctx, vg_parameters(unet), 0.1);
        vg_optimizer_step(adamw);
        if (step > 0) vg_optimizer_step(sgd);
        result.at[step] = vg_item(loss);
        vg_scope_end(scope);
    }
    return result;
}

static void expect_to_train_right(vg_context *ctx) {
    vg_context *cpu = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
    losses expected = train(cpu), actual = train(ctx);
    expect_ok(cpu);
    expect_ok(ctx);
    for (int step = 0; step < STEPS; step++) expect_near(actual.at[step], expected.at[step], 1e-3);
    vg_context_destroy(cpu);
}

static void expect_to_be_caught(const char *kernel) {
    vg_context *ctx = open_with_wrong(kernel, NULL);
    expect_to_train_right(ctx);
    if (!says(ctx, "failed its self-test")) fail_msg("a wrong %s went unnoticed", kernel);
    bool fell_back = strcmp(vg_device_name(ctx), "cpu") == 0;
    assert_int_equal(fell_back, says(ctx, "the cpu took over"));
    assert_int_equal(fell_back, vg_device_memory(ctx) == 0);
    vg_context_destroy(ctx);
    assert_int_equal(driver->counters().live_allocations, 0);

    ctx = open_with_wrong(kernel, "cuda");
    if (fell_back) {
        train(ctx);
        expect_error(ctx, VG_ERROR_DEVICE, "failed its self-test", "VOXGRAD_DEVICE=cpu");
    } else {
        expect_to_train_right(ctx);
        assert_true(says(ctx, "set aside"));
    }
    assert_string_equal(vg_device_name(ctx), "cuda");
    vg_context_destroy(ctx);
}

// The first kernel of each family, or with VG_TEST_ALL each kernel.
static void a_wrong_kernel_is_caught_and_training_ends_right(void **state) {
    (void)state;
    for (int family = 0; family < VG_FAMILY_COUNT; family++) {
        const char *at = vg_family_texts[family].f32_ptx;
        char kernel[80];
        for (int i = 0; at && i < sweep_size(1, 100) && (at = strstr(at + 1, ".entry ")); i++) {
            assert_int_equal(sscanf(at, ".entry %79[^(]", kernel), 1);
            expect_to_be_caught(kernel);
        }
    }
    expect_to_be_caught("cublas");
}

// ---- Each outcome ----

static vg_tensor convolve(vg_context *ctx, vg_dtype dtype) {
    return vg_sum(vg_conv3d(vg_full(ctx, dtype, VG_SHAPE(1, 1, 3, 3, 4), 1),
                            vg_full(ctx, dtype, VG_SHAPE(2, 1, 3, 3, 3), 1), VG_NONE, NULL));
}

static void faster_algorithms_are_set_aside_and_the_gpu_goes_on(void **state) {
    (void)state;
    vg_context *ctx = open_with_wrong("direct3d,wgrad3d,q4k_gemv", NULL);
    expect_to_train_right(ctx);
    assert_string_equal(vg_device_name(ctx), "cuda");
    assert_true(says(ctx, "direct3d in f32 failed its self-test and is set aside"));
    vg_set_conv_algorithms(ctx, direct);
    vg_item(convolve(ctx, VG_F32));
    expect_error(ctx, VG_ERROR_DEVICE, "direct3d was asked for", "failed its self-test");
    vg_context_destroy(ctx);
}

static void each_type_has_a_test_of_its_own(void **state) {
    (void)state;
    vg_context *ctx = open_with_wrong("", NULL);
    expect_values(convolve(ctx, VG_F32), 0, VALUES(108));
    setenv("STAND_IN_WRONG", "direct3d", 1);
    expect_values(convolve(ctx, VG_F64), 0, VALUES(108));
    assert_true(says(ctx, "direct3d in f64") && !says(ctx, "f32"));
    vg_context_destroy(ctx);
}

// Without NVRTC, cuBLAS is all that rounds.
static void plain_rows_are_tried_in_f32_whatever_the_precision(void **state) {
    (void)state;
    vg_context *ctx = open_with_wrong("", NULL);
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    vg_tensor ones = vg_full(ctx, VG_F32, VG_SHAPE(1, 2), 1);
    expect_values(vg_linear(ones, ones, VG_NONE), 0, VALUES(2));
    assert_true(!says(ctx, "self-test") && vg_get_precision(ctx) == VG_PRECISION_MIXED);
    vg_context_destroy(ctx);
}

// The embedded PTX is for sm_75, and NVRTC's for the stand-in's sm_80.
static void wrong_specialised_kernels_give_way_to_the_generic_ones(void **state) {
    (void)state;
    unsetenv("VOXGRAD_CUDA_NVRTC");
    vg_context *ctx = open_with_wrong("direct3d@80", NULL);
    expect_values(convolve(ctx, VG_F32), 0, VALUES(108));
    bool has_nvrtc = !says(ctx, "generic kernels");
    assert_int_equal(says(ctx, "specialised direct3d in f32 failed its self-test"), has_nvrtc);
    vg_context_destroy(ctx);
    if (!has_nvrtc) skip();
    setenv("VOXGRAD_CUDA_NVRTC", "1", 1);
    ctx = open_with_wrong("direct3d@80", NULL);
    convolve(ctx, VG_F32);
    expect_error(ctx, VG_ERROR_DEVICE, "specialised direct3d", "VOXGRAD_CUDA_NVRTC=1");
    vg_context_destroy(ctx);
}

static void a_kernel_that_faults_is_named(void **state) {
    (void)state;
    setenv("STAND_IN_FAULTY", "direct3d", 1);
    vg_context *ctx = open_with_wrong("", NULL);
    assert_true(isnan(vg_item(convolve(ctx, VG_F32))));
    assert_true(vg_is_lost(ctx));
    assert_non_null(strstr(vg_error_message(ctx), "direct3d in f32 faulted the GPU in its self-test"));
    vg_context_destroy(ctx);
}

static void running_out_of_memory_is_no_verdict(void **state) {
    (void)state;
    vg_context *ctx = open_with_wrong("direct3d", NULL);
    driver->limit_memory(0);
    convolve(ctx, VG_F32);
    expect_error(ctx, VG_ERROR_MEMORY, "self-test");
    assert_false(says(ctx, "self-test"));
    driver->limit_memory(-1);
    expect_values(convolve(ctx, VG_F32), 0, VALUES(108));
    assert_true(says(ctx, "set aside"));
    vg_context_destroy(ctx);
}

static int64_t profiled_lines(vg_context *ctx) {
    int64_t lines = 0;
    for (const char *c = profile_text(ctx); *c; c++) lines += *c == '\n';
    return lines;
}

static void a_test_that_passes_leaves_no_trace(void **state) {
    (void)state;
    losses results[2];
    int64_t lines[2], launches[2];
    for (int tests = 0; tests < 2; tests++) {
        setenv("VOXGRAD_CUDA_SELF_TEST", tests ? "1" : "0", 1);
        vg_context *ctx = open_with_wrong("", NULL);
        vg_set_tf32(ctx, true);
        vg_set_workspace_limit(ctx, 4096);
        vg_set_profile(ctx, true);
        launches[tests] = -driver->counters().launches;
        results[tests] = train(ctx);
        launches[tests] += driver->counters().launches;
        expect_ok(ctx);
        lines[tests] = profiled_lines(ctx);
        assert_true(vg_set_tf32(ctx, false) && ctx->workspace_limit == 4096 && !says(ctx, "self-test"));
        vg_context_destroy(ctx);
    }
    assert_memory_equal(&results[0], &results[1], sizeof(losses));
    assert_int_equal(lines[0], lines[1]);
    assert_in_range(launches[1] - launches[0], 1, 300);
}

// ---- The report ----

static void the_report_covers_every_row_kernel_and_map_function(void **state) {
    (void)state;
    static char text[1 << 15];
    vg_context *ctx = open_with_wrong("max_pool_grad", "cuda");
    FILE *stream = fmemopen(text, sizeof text, "w");
    assert_false(vg_check_gpu(ctx, stream));
    fclose(stream);
    expect_error(ctx, VG_ERROR_VERIFY, "check_gpu: 2 of");
    assert_non_null(strstr(text, "FAIL cuda_max_pool_grad"));
    assert_non_null(strstr(text, "pass cuda_map TARGET_GRAD"));
    assert_non_null(strstr(text, "skip tf32 and mixed: NVRTC is off"));
    vg_context_destroy(ctx);

    ctx = open_with_wrong("", "cpu");
    assert_false(vg_check_gpu(ctx, stdout));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "has no GPU");
    vg_context_destroy(ctx);
}

// ---- The command ----

static void devices_check_ends_with_the_status_of_its_report(void **state) {
    (void)state;
    setenv("STAND_IN_FAULTY", "im2col3d", 1);
    outcome checked = RUN("voxgrad", "devices", "--check");
    expect_outcome(checked, 1, "voxgrad ", "CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_true(strstr(checked.out, "pass direct3d") && strstr(checked.out, "FAIL im2col3d"));
    assert_non_null(strstr(checked.out, "this kernel did not run"));
    setenv("STAND_IN_DEVICES", "0", 1);
    expect_outcome(RUN("voxgrad", "devices", "--check"), 1, "", "no usable GPU");
    unsetenv("STAND_IN_DEVICES");
}

static void the_command_says_that_the_cpu_took_over(void **state) {
    vg_context *ctx = open_with_wrong("cublas,norm_apply", "cpu");
    (void)state;
    make_scan_folder(ctx, "scans");
    vg_context_destroy(ctx);
    outcome listed = RUN("voxgrad", "devices");
    expect_outcome(listed, 0, "cuda:0     not usable", "cublas in f32 failed its self-test");
    assert_non_null(strstr(listed.out, "in use: cpu"));
    expect_outcome(RUN("voxgrad", "train", in_folder("").text, "--out", scratch_path("run").text, "--fold",
                       "all", "--steps", "2", "--width", "4", "--levels", "2", "--patch", "4x8x8", "--json"),
                   0, "{", "the cpu took over");
}

#define TEST(function) cmocka_unit_test_setup(function, reset)

int main(void) {
    driver = attach_stand_in();
    unsetenv("STAND_IN_REQUIRE_LAUNCH"); // not every program that this one starts finds a GPU
    const struct CMUnitTest tests[] = {
        TEST(a_wrong_kernel_is_caught_and_training_ends_right),
        TEST(faster_algorithms_are_set_aside_and_the_gpu_goes_on),
        TEST(each_type_has_a_test_of_its_own),
        TEST(plain_rows_are_tried_in_f32_whatever_the_precision),
        TEST(wrong_specialised_kernels_give_way_to_the_generic_ones),
        TEST(a_kernel_that_faults_is_named),
        TEST(running_out_of_memory_is_no_verdict),
        TEST(a_test_that_passes_leaves_no_trace),
        TEST(the_report_covers_every_row_kernel_and_map_function),
        TEST(devices_check_ends_with_the_status_of_its_report),
        TEST(the_command_says_that_the_cpu_took_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
