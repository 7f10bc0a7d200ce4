// Finding and starting cuBLAS and NVRTC. A test makes a folder as pip or conda would, and links the stand-in's
// libraries into it under the names of CUDA 12, which the loader's path does not have.
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/cuda/driver/nvidia.h"
#include "tests/support/stand_in/attach.h"
#include "tests/support/support.h"

static const stand_in_controls *driver;
static const char *const variables[] = {"VOXGRAD_CUDA_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX",
                                        "VIRTUAL_ENV"};

static int restore_environment(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(variables); i++) unsetenv(variables[i]);
    unsetenv("STAND_IN_DRIVER_VERSION");
    unsetenv("STAND_IN_SM");
    unsetenv("STAND_IN_DRY");
    unsetenv("VOXGRAD_CUDA_CUBIN");
    driver->limit_memory(-1);
    return setenv("VOXGRAD_CUDA_NVRTC", "0", 1) || setenv("VOXGRAD_DEVICE", "cuda", 1);
}

// Makes the folders of `place`/`file` in the scratch folder, and returns the file's path.
static test_path make_folders(const char *place, const char *file) {
    char name[256];
    snprintf(name, sizeof name, "%s/%s", place, file);
    test_path path = scratch_path(name);
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path.text, 0700);
        *slash = '/';
    }
    return path;
}

static void install(const char *stand_in, const char *place, const char *file) {
    char name[2048];
    Dl_info own;
    assert_true(dladdr(driver, &own));
    snprintf(name, sizeof name, "%.*s/%s", (int)(strrchr(own.dli_fname, '/') - own.dli_fname), own.dli_fname,
             stand_in);
    char *target = realpath(name, NULL);
    assert_true(target && symlink(target, make_folders(place, file).text) == 0);
    free(target);
}

static vg_tensor square_of_3(vg_context *ctx) {
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 3);
    return vg_linear(x, x, VG_NONE);
}

static void act_as_cuda_12_without_cublas(void) {
    if (dlopen("libcublas.so.12", RTLD_LAZY) || access("/usr/local/cuda/lib64/libcublas.so.12", F_OK) == 0)
        skip();
    setenv("STAND_IN_DRIVER_VERSION", "12040", 1);
}

static void cublas_is_found_in_each_layout_and_through_each_variable(void **state) {
    act_as_cuda_12_without_cublas();
    static const char *const files[] = {"libcublas.so.12",
                                        "lib64/libcublas.so.12",
                                        "lib/libcublas.so.12",
                                        "nvidia/cublas/lib/libcublas.so.12",
                                        "nvidia/cu13/lib/libcublas.so.12",
                                        "torch/lib/libcublas.so.12",
                                        "lib/python3.12/site-packages/nvidia/cublas/lib/libcublas.so.12"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        char place[32], list[4096];
        snprintf(place, sizeof place, "layout%d", i);
        install("libcublas.so.13", place, files[i]);
        snprintf(list, sizeof list, "%s::%s", scratch_path("nothing").text, scratch_path(place).text);
        for (int v = 0; v < COUNT_OF(variables); v++) {
            restore_environment(state);
            setenv("STAND_IN_DRIVER_VERSION", "12040", 1);
            setenv(variables[v], v == 0 ? list : scratch_path(place).text, 1);
            vg_context *ctx = vg_context_create(NULL);
            expect_values(square_of_3(ctx), 0, VALUES(9));
            vg_context_destroy(ctx);
        }
    }
}

// Another library under cuBLAS's name shows by its error that it was the one taken.
static void only_the_users_folders_come_before_the_loaders_path(void **state) {
    (void)state;
    install("libcuda.so.1", "impostor", "libcublas.so.13");
    setenv("CUDA_HOME", scratch_path("impostor").text, 1);
    vg_context *usual = vg_context_create(NULL);
    setenv("VOXGRAD_CUDA_PATH", scratch_path("impostor").text, 1);
    vg_context *directed = vg_context_create(NULL);
    expect_values(square_of_3(usual), 0, VALUES(9));
    square_of_3(directed);
    expect_error(directed, VG_ERROR_UNSUPPORTED, "cuBLAS is too old", "cublasCreate_v2");
    vg_context_destroy(usual);
    vg_context_destroy(directed);
}

static void cublaslt_is_loaded_from_the_folder_of_cublas(void **state) {
    (void)state;
    install("libcublas.so.13", "pair", "libcublas.so.13");
    install("libnccl.so.2", "pair", "libcublasLt.so.13");
    assert_null(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD));
    setenv("VOXGRAD_CUDA_PATH", scratch_path("pair").text, 1);
    vg_context_destroy(vg_context_create(NULL));
    assert_non_null(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD));
}

static void a_missing_cublas_fails_the_first_product_and_says_what_was_tried(void **state) {
    (void)state;
    act_as_cuda_12_without_cublas();
    setenv("CONDA_PREFIX", scratch_path("broken").text, 1);
    vg_context *ctx = vg_context_create(NULL);
    expect_values(vg_sum(vg_full(ctx, VG_F32, VG_SHAPE(2), 1)), 0, VALUES(2));
    square_of_3(ctx);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "cannot load libcublas.so.12; install it", "VOXGRAD_CUDA_PATH",
                 "the loader's path, CONDA_PREFIX=", "broken, /usr/local/cuda");
    FILE *empty = fopen(make_folders("broken", "lib/libcublas.so.12").text, "w");
    assert_true(empty && fclose(empty) == 0);
    square_of_3(ctx);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "broken/lib/libcublas.so.12: file too short");
    vg_context_destroy(ctx);

    unsetenv("VOXGRAD_DEVICE");
    ctx = vg_context_create(NULL);
    assert_string_equal(vg_device_name(ctx), "cpu");
    assert_non_null(strstr(vg_device_note(ctx), "cannot load libcublas.so.12"));
    assert_int_equal(driver->counters().live_streams + driver->counters().live_retains, 0);
    vg_context_destroy(ctx);
}

static void cublas_starts_before_the_pool_can_fill_the_device(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(NULL);
    assert_true(driver->counters().live_cublas_handles == 1 && driver->counters().live_bytes == 0);
    vg_context_destroy(ctx);
}

static void cublas_gets_the_memory_that_the_pool_does_not_use(void **state) {
    (void)state;
    driver->limit_memory(0);
    vg_context *ctx = vg_context_create(NULL);
    assert_true(vg_ok(ctx) && driver->counters().live_cublas_handles == 0);
    driver->limit_memory(-1);
    vg_tensor x = vg_mul_scalar(vg_full(ctx, VG_F32, VG_SHAPE(1, 1), 1), 3);
    driver->limit_memory(driver->counters().live_bytes);
    vg_linear(x, x, VG_NONE);
    expect_error(ctx, VG_ERROR_MEMORY, "CUBLAS_STATUS_NOT_INITIALIZED", "memory is full");

    driver->limit_memory(-1);
    vg_scope scope = vg_scope_begin(ctx);
    vg_sum(vg_zeros(ctx, VG_F32, VG_SHAPE(1 << 18)));
    vg_scope_end(scope);
    driver->limit_memory(driver->counters().live_bytes);
    expect_values(vg_linear(x, x, VG_NONE), 0, VALUES(9));

    static const int results[] = {VG_CU_ERROR_OUT_OF_MEMORY, VG_CU_ERROR_NOT_INITIALIZED};
    for (int i = 0; i < COUNT_OF(results); i++) {
        int64_t waits = driver->counters().stream_waits;
        driver->fail_call(3, results[i]); // the product, after entering the context and setting the mode
        vg_tensor square = vg_linear(x, x, VG_NONE);
        assert_true(driver->counters().stream_waits > waits);
        expect_values(square, 0, VALUES(9));
    }
    vg_context_destroy(ctx);
}

static void a_kernel_is_looked_up_once(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(NULL);
    vg_tensor x = vg_full(ctx, VG_F32, VG_SCALAR, 1), y = vg_full(ctx, VG_F64, VG_SCALAR, 1);
    int64_t before = driver->counters().function_lookups;
    for (int i = 0; i < 3; i++) x = vg_add(x, x), y = vg_add(y, y);
    assert_int_equal(driver->counters().function_lookups - before, 2);
    expect_values(x, 0, VALUES(8));
    expect_values(y, 0, VALUES(8));
    vg_context_destroy(ctx);
}

static bool nvrtc_knows(int sm) {
    vg_context *ctx = vg_context_create(NULL);
    FILE *nowhere = fopen("/dev/null", "w");
    bool compiled = vg_print_conv_ptx(ctx, VG_SHAPE(1, 1, 1, 1, 1),
                                      &(vg_conv_ptx_options){.algorithm = VG_CONV_IM2COL3D, .sm = sm}, nowhere);
    fclose(nowhere);
    vg_context_destroy(ctx);
    return compiled;
}

static stand_in_counters specialise_for(const char *sm) {
    setenv("STAND_IN_SM", sm, 1);
    setenv("VOXGRAD_CUDA_NVRTC", "1", 1);
    vg_context *ctx = vg_context_create(NULL);
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 1, 1, 1), 3), y = vg_conv3d(x, x, VG_NONE, NULL);
    if (getenv("VOXGRAD_CUDA_CUBIN"))
        expect_error(ctx, VG_ERROR_DEVICE, "CUDA_ERROR_NO_BINARY_FOR_GPU");
    else
        expect_values(y, 0, VALUES(9));
    vg_context_destroy(ctx);
    return driver->counters();
}

static void a_gpu_that_nvrtc_does_not_know_gets_the_newest_ptx_that_it_can_run(void **state) {
    (void)state;
    if (!nvrtc_knows(90)) skip();
    setenv("STAND_IN_DRIVER_VERSION", "13090", 1);
    assert_int_equal(specialise_for("85").last_ptx_sm, 80);
    int newest = (int)specialise_for("990").last_ptx_sm;
    assert_in_range(newest, 90, 989);
    for (int sm = newest + 1; sm < newest + 32; sm++) assert_false(nvrtc_knows(sm));
}

static void machine_code_can_be_forced_and_is_for_the_gpus_own_architecture(void **state) {
    (void)state;
    if (!nvrtc_knows(90)) skip();
    setenv("VOXGRAD_CUDA_CUBIN", "1", 1);
    assert_int_equal(specialise_for("86").last_cubin_sm, 86);
    assert_int_equal(specialise_for("90").last_cubin_sm, 90);
}

#define FRESH_TEST(function) cmocka_unit_test_setup(function, restore_environment)

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        FRESH_TEST(a_missing_cublas_fails_the_first_product_and_says_what_was_tried),
        FRESH_TEST(cublas_is_found_in_each_layout_and_through_each_variable),
        FRESH_TEST(only_the_users_folders_come_before_the_loaders_path),
        FRESH_TEST(cublaslt_is_loaded_from_the_folder_of_cublas),
        FRESH_TEST(cublas_starts_before_the_pool_can_fill_the_device),
        FRESH_TEST(cublas_gets_the_memory_that_the_pool_does_not_use),
        FRESH_TEST(a_kernel_is_looked_up_once),
        FRESH_TEST(a_gpu_that_nvrtc_does_not_know_gets_the_newest_ptx_that_it_can_run),
        FRESH_TEST(machine_code_can_be_forced_and_is_for_the_gpus_own_architecture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
