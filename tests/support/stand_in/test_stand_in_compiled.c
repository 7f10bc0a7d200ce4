// Compiles samples.cu with a real NVRTC and runs it on the stand-in. Arguments: NVRTC's path, the source's
// path.
#include <dlfcn.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/stand_in/fixture.h"

typedef struct arguments {
    vg_cu_address out, in, weight;
    long long count;
    double scale;
    int sizes[4];
} arguments;

enum { COUNT = 1000, SIDE = 37, VOXELS = SIDE * SIDE * SIDE };
static char *ptx;

static bool compile(const char *library_path, const char *source_path) {
    static char source[1 << 16];
    void *library = dlopen(library_path, RTLD_NOW);
    FILE *file = library ? fopen(source_path, "r") : NULL;
    if (!file) return false;
    source[fread(source, 1, sizeof source - 1, file)] = 0;
    fclose(file);
    struct {
#define MEMBER(result, name, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
        VG_NVRTC_FUNCTIONS(MEMBER)
#define FIND(result, name, parameters) dlsym(library, #name),
    } nvrtc = {VG_NVRTC_FUNCTIONS(FIND)};
    int major = 0, minor = 0;
    size_t bytes = 0;
    vg_nvrtc_program program = NULL;
    nvrtc.nvrtcVersion(&major, &minor);
    const char *target = major >= 13 ? "-arch=compute_80" : "-arch=compute_75";
    bool failed = nvrtc.nvrtcCreateProgram(&program, source, "samples.cu", 0, NULL, NULL) ||
                  nvrtc.nvrtcCompileProgram(program, 1, &target) || nvrtc.nvrtcGetPTXSize(program, &bytes);
    ptx = failed ? NULL : malloc(bytes);
    if (ptx) nvrtc.nvrtcGetPTX(program, ptx);
    nvrtc.nvrtcDestroyProgram(&program);
    return ptx;
}

static void run(const char *name, launch_shape shape, arguments a) {
    vg_cu_module module = NULL;
    expect_success(cuModuleLoadDataEx(&module, ptx, 0, NULL, NULL));
    expect_success(launch(module, name, shape, &a, sizeof a));
}

static void a_tiled_convolution_is_exact(void **state) {
    (void)state;
    static float in[VOXELS], out[VOXELS], weight[28];
    for (int index = 0; index < VOXELS; index++) in[index] = (float)(index * 7 % 11 - 5);
    for (int index = 0; index < 27; index++) weight[index] = (float)(index * 5 % 7 - 3);
    arguments a = {upload(NULL, sizeof out), upload(in, sizeof in), upload(weight, sizeof weight),
                   .sizes = {SIDE}};
    run("convolve", (launch_shape){{5, 5, 10}, 256, 0}, a);
    download(out, a.out, sizeof out);
    for (int index = 0; index < VOXELS; index++) {
        float sum = 0;
        for (int tap = 0; tap < 27; tap++) {
            unsigned x = index % SIDE + tap % 3 - 1, y = index / SIDE % SIDE + tap / 3 % 3 - 1;
            unsigned z = index / SIDE / SIDE + tap / 9 - 1;
            if (x < SIDE && y < SIDE && z < SIDE) sum += weight[tap] * in[(z * SIDE + y) * SIDE + x];
        }
        assert_true(out[index] == sum);
    }
}

static double input(int index) {
    return (index * 37 % 1009 - 500.5) / 64;
}

// Runs the kernel on input(), in the precision that its name has.
static void expect_results(const char *name, bool single, unsigned blocks, const double *expected) {
    float singles[COUNT];
    double doubles[COUNT];
    for (int index = 0; index < COUNT; index++) singles[index] = (float)(doubles[index] = input(index));
    void *data = single ? (void *)singles : (void *)doubles;
    size_t bytes = single ? sizeof singles : sizeof doubles;
    arguments a = {upload(NULL, bytes), upload(data, bytes), 0, COUNT, 0.75, {3, -7, 1000, 10}};
    run(name, (launch_shape){{blocks, 1, 1}, 256, 0}, a);
    download(data, a.out, bytes);
    for (int index = 0; index < COUNT; index++) {
        double actual = single ? singles[index] : doubles[index], error = fabs(actual - expected[index]);
        if (!(error <= (single ? 1e-6 : 4e-15) * fabs(expected[index])))
            fail_msg("%s[%d] is %.17g, not %.17g", name, index, actual, expected[index]);
    }
}

static void softmax_reduces_across_the_block(void **state) {
    (void)state;
    double expected[COUNT];
    long double sum = 0;
    for (int index = 0; index < COUNT; index++) sum += exp(input(index));
    for (int index = 0; index < COUNT; index++) expected[index] = input(index) - log((double)sum);
    expect_results("log_softmax_f32", true, 1, expected);
    expect_results("log_softmax_f64", false, 1, expected);
}

static double pointwise(int index) {
    static const int divisors[] = {3, -7, 1000, 10};
    double x = input(index);
    long long quotient = (long long)(x * 1e9) / divisors[index / 10 % 4];
    const double results[] = {exp(x),
                              log(fabs(x)),
                              -0.75 * x / (fabs(x) + 0x1p-10),
                              (unsigned char)(int)x,
                              (double)quotient,
                              tanh(x),
                              pow(fabs(x), 0.75),
                              erf(x),
                              log1p(fabs(x)),
                              floor(x) + 1 / x};
    return results[index % 10];
}

static void the_maths_library_is_accurate(void **state) {
    (void)state;
    double expected[COUNT];
    for (int index = 0; index < COUNT; index++) expected[index] = pointwise(index);
    expect_results("pointwise_f32", true, 4, expected);
    expect_results("pointwise_f64", false, 4, expected);
}

static void an_atomic_finds_the_first_index(void **state) {
    (void)state;
    double in[COUNT] = {[300] = -1, [513] = -1, [999] = -1};
    uint64_t first = UINT64_MAX;
    arguments a = {upload(&first, sizeof first), upload(in, sizeof in), .count = COUNT};
    run("find_negative", (launch_shape){{1, 1, 1}, 256, 0}, a);
    download(&first, a.out, sizeof first);
    assert_int_equal(first, 300);
}

int main(int argc, char **argv) {
    if (argc != 3 || !compile(argv[1], argv[2])) {
        fputs("usage: test_stand_in_compiled libnvrtc.so samples.cu, and the two must compile\n", stderr);
        return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_tiled_convolution_is_exact),
        DEVICE_TEST(softmax_reduces_across_the_block),
        DEVICE_TEST(the_maths_library_is_accurate),
        DEVICE_TEST(an_atomic_finds_the_first_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
