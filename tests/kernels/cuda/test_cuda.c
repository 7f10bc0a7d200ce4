// How the cuda back end uses the driver: transfers, waits, memory, failures and fallbacks. Runs on the
// stand-in.
#include <dirent.h>
#include <dlfcn.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cuda/driver/nvidia.h"
#include "tests/support/programs.h"
#include "tests/support/stand_in/control.h"

static void *libcuda;
static const stand_in_controls *driver;

static vg_context *open_gpu(void) {
    return vg_context_create(&(vg_context_options){.device = "cuda"});
}

static void close_and_expect_no_leak(vg_context *ctx) {
    vg_context_destroy(ctx);
    stand_in_counters left = driver->counters();
    assert_int_equal(left.live_allocations + left.live_host_allocations + left.live_modules +
                         left.live_streams + left.live_cublas_handles + left.live_retains,
                     0);
}

static bool has_nvrtc(void) {
    vg_context *ctx = open_gpu();
    FILE *nowhere = fopen("/dev/null", "w");
    bool compiled = vg_print_conv_ptx(ctx, VG_SHAPE(1, 1, 1, 1, 1),
                                      &(vg_conv_ptx_options){.algorithm = VG_CONV_IM2COL3D}, nowhere);
    bool missing = strstr(vg_error_message(ctx), "cannot load libnvrtc");
    fclose(nowhere);
    vg_context_destroy(ctx);
    assert_true(compiled != missing);
    return compiled;
}

static void a_step_copies_and_waits_only_for_its_loss(void **state) {
    (void)state;
    vg_context *ctx = open_gpu();
    vg_module *model = vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 2, .levels = 2});
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-2, 0, NULL);
    for (int step = 0; step < 3; step++) {
        stand_in_counters before = driver->counters();
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor logits = vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 4, 4, 4)));
        vg_tensor labels = vg_randint(ctx, VG_I64, VG_SHAPE(1, 4, 4, 4), 0, 3);
        vg_tensor loss =
            vg_add(vg_soft_dice_loss(logits, labels, NULL), vg_cross_entropy(logits, labels, NULL));
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        assert_int_equal(driver->counters().stream_waits, before.stream_waits);
        assert_true(vg_item(loss) > 0);
        vg_scope_end(scope);
        stand_in_counters after = driver->counters();
        assert_true(after.launches > before.launches && after.gemms > before.gemms);
        assert_int_equal(after.stream_waits + after.event_waits - before.stream_waits - before.event_waits, 1);
        assert_int_equal(after.bytes_to_host - before.bytes_to_host, sizeof(float));
        assert_int_equal(after.bytes_to_device - before.bytes_to_device,
                         64 * (sizeof(float) + sizeof(int64_t)) + sizeof(float));
        if (step > 0)
            assert_int_equal(after.allocations + after.modules_loaded,
                             before.allocations + before.modules_loaded);
    }
    close_and_expect_no_leak(ctx);
}

static void host_and_device_copies_stay_in_step(void **state) {
    (void)state;
    vg_context *ctx = open_gpu();
    vg_tensor x = tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 2)), doubled = vg_add(x, x),
              shared = vg_detach(doubled);
    vg_write(x, VG_F64, VALUES(10, 20)); // while the upload of the old values is still queued
    vg_write(doubled, VG_F64, VALUES(100, 200));
    expect_values(vg_add(vg_add(x, doubled), shared), 0, VALUES(112, 224));
    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){(vg_tensor[]){leaf(x)}, 1}, 1, NULL);
    vg_backward(vg_sum(x));
    vg_optimizer_step(sgd);
    expect_values(x, 0, VALUES(9, 19));
    int64_t copies = driver->counters().copies_to_host;
    vg_assign(doubled, vg_add(x, x));
    assert_int_equal(driver->counters().copies_to_host, copies);
    expect_values(doubled, 0, VALUES(18, 38));
    vg_tensor fresh = vg_full(ctx, VG_F32, VG_SHAPE(2), 7), on_device = vg_add(x, x);
    copies = driver->counters().copies_to_device;
    driver->fail_call(1, VG_CU_ERROR_INVALID_VALUE);
    assert_false(vg_assign(fresh, on_device));
    vg_clear_error(ctx);
    expect_values(fresh, 0, VALUES(7, 7));
    assert_true(vg_assign(fresh, on_device));
    assert_int_equal(driver->counters().copies_to_device, copies);
    expect_values(fresh, 0, VALUES(18, 38));
    test_path path = scratch_path("device.nii");
    vg_nifti_write(vg_reshape(vg_add(x, x), VG_SHAPE(1, 1, 2)), path.text, NULL);
    expect_values(vg_nifti_read(ctx, path.text, NULL, NULL), 0, VALUES(18, 38));

    vg_tensor odd = vg_mul_scalar(tensor_of(ctx, VG_F64, VG_SHAPE(4), VALUES(-1.9, 300, NAN, 1e30)), 1);
    vg_tensor bytes = vg_cast(odd, VG_U8), words = vg_cast(odd, VG_I32);
    expect_values(vg_cast(bytes, VG_F32), 0, VALUES(0, 255, 0, 255));
    expect_values(vg_cast(words, VG_I64), 0, VALUES(-1, 300, 0, INT32_MAX));
    close_and_expect_no_leak(ctx);
}

static void running_out_of_device_memory_is_an_ordinary_error(void **state) {
    (void)state;
    vg_context *ctx = open_gpu();
    driver->limit_memory(1 << 20);
    vg_tensor small = vg_full(ctx, VG_F32, VG_SHAPE(4), 1), large = vg_full(ctx, VG_F32, VG_SHAPE(1 << 20), 1);
    vg_sum(large);
    expect_error(ctx, VG_ERROR_MEMORY, "sum: CUDA_ERROR_OUT_OF_MEMORY", "4194304 bytes");
    expect_values(vg_sum(small), 0, VALUES(4));
    driver->limit_memory(-1);
    expect_values(vg_sum(large), 0, VALUES(1 << 20));
    close_and_expect_no_leak(ctx);
}

// d/dw of sum(x w), with x = 3, through a launch, cuBLAS and transfers both ways.
static double small_gradient(vg_context *ctx) {
    vg_tensor w = leaf(vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 2));
    vg_backward(vg_sum(vg_linear(vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 3), w, VG_NONE)));
    return vg_item(vg_grad(w));
}

static void a_fault_on_the_device_loses_the_context(void **state) {
    (void)state;
    vg_context *ctx = open_gpu();
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(2), 1);
    for (int sticky = 0; sticky <= 1; sticky++) {
        driver->fail_call(1, sticky ? VG_CU_ERROR_ILLEGAL_ADDRESS : VG_CU_ERROR_INVALID_VALUE);
        expect_near(vg_item(vg_sum(x)), NAN, 0);
        vg_clear_error(ctx);
        assert_true(vg_is_lost(ctx) == sticky && vg_ok(ctx) == !sticky);
    }
    assert_non_null(strstr(vg_error_message(ctx), "CUDA_ERROR_ILLEGAL_ADDRESS"));
    vg_context_destroy(ctx);
}

static void every_lasting_fault_loses_the_context_even_behind_cublas(void **state) {
    (void)state;
    static const struct {
        int code;
        const char *name;
    } faults[] = {{214, "ECC_UNCORRECTABLE"},     {220, "NVLINK_UNCORRECTABLE"}, {226, "CONTAINED"},
                  {700, "ILLEGAL_ADDRESS"},       {709, "CONTEXT_IS_DESTROYED"}, {721, "TENSOR_MEMORY_LEAK"},
                  {810, "MPS_CLIENT_TERMINATED"}, {911, "EXTERNAL_DEVICE"}};
    for (int i = 0; i < 2 * COUNT_OF(faults); i++) {
        vg_context *ctx = open_gpu();
        vg_tensor x = vg_mul_scalar(vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 1), 2);
        expect_values(vg_linear(x, x, VG_NONE), 0, VALUES(4));
        driver->fault(faults[i / 2].code);
        assert_false(vg_is_valid(i % 2 ? vg_linear(x, x, VG_NONE) : vg_sum(x)));
        assert_true(vg_is_lost(ctx));
        assert_non_null(strstr(vg_error_message(ctx), faults[i / 2].name));
        close_and_expect_no_leak(ctx);
    }
}

static void a_kernel_that_is_loaded_lazily_gets_room(void **state) {
    (void)state;
    vg_context *ctx = open_gpu();
    vg_tensor x = vg_mul_scalar(vg_full(ctx, VG_F32, VG_SHAPE(2), 1), 2);
    int64_t waits = driver->counters().stream_waits;
    driver->fail_call(3, VG_CU_ERROR_OUT_OF_MEMORY); // the lookup, after entering the context and loading
    vg_tensor total = vg_sum(x);
    assert_true(driver->counters().stream_waits > waits);
    expect_values(total, 0, VALUES(4));
    close_and_expect_no_leak(ctx);
}

static void the_device_keeps_to_its_limit(void **state) {
    (void)state;
    vg_context *ctx =
        vg_context_create(&(vg_context_options){.device = "cuda", .device_memory_limit = 1 << 20});
    vg_sum(vg_zeros(ctx, VG_F32, VG_SHAPE(1 << 19)));
    expect_error(ctx, VG_ERROR_MEMORY, "2097152 bytes on the GPU");
    expect_values(vg_sum(vg_full(ctx, VG_F32, VG_SHAPE(1000), 1)), 0, VALUES(1000));
    assert_in_range(driver->counters().live_bytes, 1, 1 << 20);
    close_and_expect_no_leak(ctx);
}

static void every_failed_driver_call_becomes_an_error(void **state) {
    (void)state;
    int64_t first_call = driver->counters().calls;
    vg_context *ctx = open_gpu();
    expect_near(small_gradient(ctx), 3, 0);
    int64_t calls = driver->counters().calls - first_call;
    close_and_expect_no_leak(ctx);
    for (int64_t nth = 1; nth <= calls; nth++) {
        driver->fail_call(nth, VG_CU_ERROR_INVALID_VALUE);
        ctx = open_gpu();
        expect_near(small_gradient(ctx), NAN, 0);
        if (!strstr(vg_error_message(ctx), "CUDA_ERROR_INVALID_VALUE") &&
            !strstr(vg_error_message(ctx), "CUBLAS_STATUS_"))
            fail_msg("call %d failed, but the error is \"%s\"", (int)nth, vg_error_message(ctx));
        vg_clear_error(ctx);
        expect_near(small_gradient(ctx), 3, 0);
        close_and_expect_no_leak(ctx);
    }
}

static void a_step_that_the_device_refused_can_be_repeated(void **state) {
    (void)state;
    for (int nth = 1; nth <= 10; nth++) {
        vg_context *ctx = open_gpu();
        vg_tensor p[] = {leaf(vg_full(ctx, VG_F32, VG_SCALAR, 1)), leaf(vg_full(ctx, VG_F32, VG_SCALAR, 1))};
        vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){p, 2}, 0.5, NULL);
        for (int i = 0; i < 2; i++) vg_backward(p[i]);
        driver->fail_call(nth, VG_CU_ERROR_INVALID_VALUE);
        assert_false(vg_optimizer_step(sgd));
        vg_clear_error(ctx);
        vg_optimizer_step(sgd);
        for (int i = 0; i < 2; i++) expect_values(p[i], 0, VALUES(0.5));
        close_and_expect_no_leak(ctx);
    }
}

static void running_statistics_move_together_and_on_the_device(void **state) {
    (void)state;
    bool moved = false;
    for (int nth = 1; !moved; nth++) {
        vg_context *ctx = open_gpu();
        vg_tensor x = tensor_of(ctx, VG_F32, VG_SHAPE(2, 1), VALUES(1, 3));
        vg_tensor mean = vg_zeros(ctx, VG_F32, VG_SHAPE(1)), var = vg_zeros(ctx, VG_F32, VG_SHAPE(1));
        stand_in_counters before = driver->counters();
        driver->fail_call(nth, VG_CU_ERROR_INVALID_VALUE);
        moved =
            vg_is_valid(vg_batch_norm(x, mean, var, VG_NONE, VG_NONE, &(vg_batch_norm_options){.momentum = 1}));
        driver->fail_call(0, VG_CU_SUCCESS);
        vg_clear_error(ctx);
        assert_int_equal(driver->counters().bytes_to_host, before.bytes_to_host);
        double first = vg_item(mean);
        expect_values(var, 0, VALUES(first));
        expect_near(first, moved ? 2 : 0, 0);
        close_and_expect_no_leak(ctx);
    }
}

static void buffers_without_a_pool_end_with_their_context(void **state) {
    (void)state;
    setenv("VOXGRAD_CUDA_POOL", "0", 1);
    vg_context *ctx = open_gpu();
    unsetenv("VOXGRAD_CUDA_POOL");
    expect_near(small_gradient(ctx), 3, 0);
    close_and_expect_no_leak(ctx);
}

static void the_callers_cuda_context_is_restored(void **state) {
    (void)state;
    vg_cu_result (*get_current)(vg_cu_context *);
    void *address = dlsym(libcuda, "cuCtxGetCurrent");
    memcpy(&get_current, &address, sizeof address);
    vg_context *ctx = open_gpu();
    expect_near(small_gradient(ctx), 3, 0);
    vg_cu_context current;
    assert_int_equal(get_current(&current), VG_CU_SUCCESS);
    assert_null(current);
    close_and_expect_no_leak(ctx);
}

static void tf32_is_off_until_asked_for(void **state) {
    (void)state;
    vg_context *ctx = open_gpu();
    vg_tensor fine = vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 1 + 0x1p-16),
              one = vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 1);
    expect_values(vg_linear(fine, one, VG_NONE), 0, VALUES(1 + 0x1p-16));
    vg_set_tf32(ctx, true);
    expect_values(vg_linear(fine, one, VG_NONE), 0, VALUES(1));
    close_and_expect_no_leak(ctx);
}

static void the_default_takes_a_gpu_or_says_why_not(void **state) {
    (void)state;
    static const struct {
        const char *variable, *value, *reason;
    } faults[] = {{"STAND_IN_DEVICES", "0", "CUDA_ERROR_NO_DEVICE"},
                  {"STAND_IN_DRIVER_VERSION", "11080", "CUDA 11.8"}};
    for (int i = 0; i < COUNT_OF(faults); i++) {
        setenv(faults[i].variable, faults[i].value, 1);
        vg_context *asked = open_gpu(), *by_default = vg_context_create(NULL);
        unsetenv(faults[i].variable);
        expect_error(asked, VG_ERROR_UNSUPPORTED, faults[i].reason);
        assert_string_equal(vg_device_name(by_default), "cpu");
        assert_non_null(strstr(vg_device_note(by_default), faults[i].reason));
        expect_near(small_gradient(by_default), 3, 0);
        vg_context_destroy(asked);
        close_and_expect_no_leak(by_default);
    }
    vg_context *second = vg_context_create(&(vg_context_options){.device = "cuda:1"}),
               *ctx = vg_context_create(NULL);
    expect_error(second, VG_ERROR_UNSUPPORTED, "no GPU 1");
    assert_string_equal(vg_device_name(ctx), "cuda");
    assert_string_equal(vg_device_note(ctx), "voxgrad stand-in, sm_80");
    vg_context_destroy(second);
    close_and_expect_no_leak(ctx);
}

// Returns how many modules it loaded.
static int64_t convolve_ones(vg_context *ctx, int64_t channels, int64_t depth) {
    int64_t before = driver->counters().modules_loaded;
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(1, channels, depth, 3, 3), 1),
              w = vg_full(ctx, VG_F32, VG_SHAPE(1, channels, 3, 3, 3), 1);
    vg_tensor y = vg_conv3d(x, w, VG_NONE, NULL);
    assert_true(relative_error(y, vg_full(ctx, VG_F32, vg_shape_of(y), 27 * (double)channels)) == 0);
    return driver->counters().modules_loaded - before;
}

static int cut_files_short(const char *folder) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, NULL), files = 0;
    for (int i = 0; i < count; i++) {
        char path[2048];
        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        files += truncate(path, 500) == 0;
        free(entries[i]);
    }
    if (count >= 0) free(entries);
    return files;
}

static void each_layer_is_specialised_once_and_a_damaged_cache_is_ignored(void **state) {
    (void)state;
    if (!has_nvrtc()) skip();
    test_path cache = scratch_path("kernels");
    for (int run = 0; run < 3; run++) { // an empty cache, a full one, a damaged one
        if (run == 2) assert_int_equal(cut_files_short(cache.text), 2);
        setenv("VOXGRAD_CUDA_NVRTC", "1", 1);
        setenv("VOXGRAD_CUDA_CACHE", cache.text, 1);
        vg_context *ctx = open_gpu();
        setenv("VOXGRAD_CUDA_NVRTC", "0", 1);
        assert_int_equal(convolve_ones(ctx, 2, 3), 1);
        assert_int_equal(convolve_ones(ctx, 2, 5), 0);
        assert_int_equal(convolve_ones(ctx, 3, 3), 1);
        close_and_expect_no_leak(ctx);
    }
}

static void generic_kernels_take_over_when_specialising_fails(void **state) {
    (void)state;
    unsetenv("VOXGRAD_CUDA_NVRTC");
    vg_context *ctx = open_gpu();
    setenv("VOXGRAD_CUDA_NVRTC", "0", 1);
    vg_tensor x = vg_mul_scalar(vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 3, 3, 3), 1), 2);
    // Entering the context is the first call, and loading a module the second. Without NVRTC that is not
    // reached.
    if (has_nvrtc()) driver->fail_call(2, VG_CU_ERROR_UNSUPPORTED_PTX_VERSION);
    expect_values(vg_conv3d(x, x, VG_NONE, NULL), 0, VALUES(108));
    assert_non_null(strstr(vg_device_note(ctx), "generic kernels: cuda: "));
    close_and_expect_no_leak(ctx);
}

static void compiling_leaves_the_programs_locale_alone(void **state) {
    (void)state;
    if (!setlocale(LC_NUMERIC, "C.UTF-8")) skip();
    bool compiled = has_nvrtc(), kept = strcmp(setlocale(LC_NUMERIC, NULL), "C.UTF-8") == 0;
    setlocale(LC_NUMERIC, "C");
    if (!compiled) skip();
    assert_true(kept && uselocale((locale_t)0) == LC_GLOBAL_LOCALE);
}

static void the_command_prints_ptx_for_a_layer_and_an_sm(void **state) {
    (void)state;
    if (!has_nvrtc()) skip();
    const char *arguments[] = {"vg-bench", "ptx",   "direct3d", "f32",   "90", "16", "32",
                               "3x3x3",    "1x1x1", "0x0x0",    "1x1x1", "1",  NULL};
    char *const bare[] = {NULL};
    outcome result = run_program(bare, arguments);
    assert_true(result.status == 0 && strstr(result.out, ".target sm_90") &&
                strstr(result.out, ".entry direct3d"));
    arguments[7] = "5x5x5";
    expect_outcome(run_program(bare, arguments), 1, "", "needs a 3x3x3 kernel");
}

static void the_shared_cases_pass_as_on_cpu(void **state) {
    (void)state;
    test_path cases = shared_path("cases");
    const char *arguments[] = {"vg-cases", cases.text, NULL};
    outcome on_cpu = run_program((char *[]){"VOXGRAD_DEVICE=cpu", NULL}, arguments);
    setenv("VOXGRAD_DEVICE", "cuda", 1);
    setenv("VOXGRAD_CUDA_POOL", "0", 1);
    outcome on_cuda = run_program(environ, arguments);
    unsetenv("VOXGRAD_DEVICE");
    unsetenv("VOXGRAD_CUDA_POOL");
    assert_true(strstr(on_cuda.err, "on cuda") && strstr(on_cuda.out, "pass unet/conv3d-00") &&
                !strstr(on_cuda.out, "FAIL"));
    assert_string_equal(on_cuda.out, on_cpu.out);
}

int main(void) {
    libcuda = dlopen("libcuda.so.1", RTLD_NOW);
    driver = libcuda ? dlsym(libcuda, STAND_IN_CONTROL_SYMBOL) : NULL;
    if (!driver) {
        fputs("test_cuda needs the stand-in driver in LD_LIBRARY_PATH\n", stderr);
        return 1;
    }
    unsetenv("VOXGRAD_DEVICE");
    setenv("VOXGRAD_CUDA_NVRTC", "0", 1);
    setenv("VOXGRAD_CUDA_SELF_TEST", "0", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_copies_and_waits_only_for_its_loss),
        cmocka_unit_test(host_and_device_copies_stay_in_step),
        cmocka_unit_test(running_out_of_device_memory_is_an_ordinary_error),
        cmocka_unit_test(a_fault_on_the_device_loses_the_context),
        cmocka_unit_test(every_lasting_fault_loses_the_context_even_behind_cublas),
        cmocka_unit_test(a_kernel_that_is_loaded_lazily_gets_room),
        cmocka_unit_test(the_device_keeps_to_its_limit),
        cmocka_unit_test(every_failed_driver_call_becomes_an_error),
        cmocka_unit_test(a_step_that_the_device_refused_can_be_repeated),
        cmocka_unit_test(running_statistics_move_together_and_on_the_device),
        cmocka_unit_test(buffers_without_a_pool_end_with_their_context),
        cmocka_unit_test(generic_kernels_take_over_when_specialising_fails),
        cmocka_unit_test(the_callers_cuda_context_is_restored),
        cmocka_unit_test(tf32_is_off_until_asked_for),
        cmocka_unit_test(the_default_takes_a_gpu_or_says_why_not),
        cmocka_unit_test(each_layer_is_specialised_once_and_a_damaged_cache_is_ignored),
        cmocka_unit_test(compiling_leaves_the_programs_locale_alone),
        cmocka_unit_test(the_command_prints_ptx_for_a_layer_and_an_sm),
        cmocka_unit_test(the_shared_cases_pass_as_on_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
