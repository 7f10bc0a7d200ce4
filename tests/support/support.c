#include "tests/support/support.h"

#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int open_context(void **state) {
    *state = vg_context_create(NULL);
    return vg_ok(*state) ? 0 : -1;
}

int close_context(void **state) {
    bool ok = vg_ok(*state);
    if (!ok) print_error("unexpected error: %s\n", vg_error_message(*state));
    vg_context_destroy(*state);
    return ok ? 0 : -1;
}

static vg_context *open_device(const char *device, const char *isa) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = device, .isa = isa});
    expect_ok(ctx);
    return ctx;
}

vg_context *open_backend(int index) {
    const char *chosen = getenv("VOXGRAD_DEVICE");
    if (index == 0) return open_device("reference", NULL);
    if (chosen && strncmp(chosen, "cuda", 4) == 0) return index == 1 ? open_device(chosen, NULL) : NULL;
    return vg_available_isa(index - 1) ? open_device("cpu", vg_available_isa(index - 1)) : NULL;
}

const vg_conv_algorithms direct = {VG_CONV_DIRECT3D, VG_CONV_DIRECT3D, VG_CONV_WGRAD3D};
const vg_conv_algorithms unfolding = {VG_CONV_IM2COL3D, VG_CONV_COL2IM3D, VG_CONV_IM2COL3D};
const vg_conv_algorithms winograd = {VG_CONV_WINOGRAD3D, VG_CONV_WINOGRAD3D, VG_CONV_WINOGRAD3D};

void run_everywhere(void **state) {
    backend_check check = *(const backend_check *)*state;
    vg_context *ctx;
    for (int index = 0; (ctx = open_backend(index)); index++) {
        for (int family = 0; family < (index ? 2 : 1); family++) { // the reference only unfolds
            // On cuda, direct3d takes only some layers, and the rule picks it for the small ones here.
            bool forces = strcmp(vg_device_name(ctx), "cuda") != 0;
            vg_set_conv_algorithms(ctx, !family ? unfolding : forces ? direct : (vg_conv_algorithms){0});
            check(ctx, VG_F32);
            check(ctx, VG_F64);
        }
        expect_ok(ctx);
        vg_context_destroy(ctx);
    }
}

vg_tensor tensor_of(vg_context *ctx, vg_dtype dtype, vg_shape shape, const double *values, int64_t count) {
    vg_tensor tensor = vg_zeros(ctx, dtype, shape);
    vg_write(tensor, VG_F64, values, count);
    expect_ok(ctx);
    return tensor;
}

vg_tensor as_conv_output(vg_tensor volume) {
    int64_t channels = vg_shape_of(volume).dims[1];
    vg_tensor ones = vg_full(vg_context_of(volume), vg_dtype_of(volume), VG_SHAPE(channels, 1, 1, 1, 1), 1);
    return vg_conv3d(volume, ones, VG_NONE, &(vg_conv_options){.groups = channels});
}

static char printed[1 << 14];

const char *tape_text(vg_tensor tensor) {
    FILE *stream = fmemopen(printed, sizeof printed, "w");
    assert_true(vg_tape_dump(tensor, stream));
    fclose(stream);
    return printed;
}

const char *profile_text(vg_context *ctx) {
    FILE *stream = fmemopen(printed, sizeof printed, "w");
    vg_profile_print(ctx, stream);
    fclose(stream);
    return printed;
}

double *values_of(vg_tensor tensor) {
    int64_t count = vg_numel(tensor);
    double *values = calloc((size_t)count + 1, sizeof *values);
    assert_non_null(values);
    vg_read(tensor, VG_F64, values, count);
    expect_ok(vg_context_of(tensor));
    return values;
}

double relative_rms(vg_tensor actual, vg_tensor expected) {
    assert_true(vg_shape_equal(vg_shape_of(actual), vg_shape_of(expected)));
    double *got = values_of(actual), *wanted = values_of(expected), error = 0, size = 0;
    for (int64_t i = 0; i < vg_numel(expected); i++) {
        error += (got[i] - wanted[i]) * (got[i] - wanted[i]);
        size += wanted[i] * wanted[i];
    }
    free(got);
    free(wanted);
    return sqrt(error / size);
}

void check_ok(vg_context *ctx, const char *file, int line) {
    if (vg_ok(ctx)) return;
    print_error("on %s (%s): %s\n", vg_device_name(ctx), vg_isa_name(ctx), vg_error_message(ctx));
    _fail(file, line);
}

static bool is_near(double actual, double expected, double tolerance) {
    return actual == expected || fabs(actual - expected) <= tolerance || (isnan(actual) && isnan(expected));
}

void check_near(double actual, double expected, double tolerance, const char *file, int line) {
    if (is_near(actual, expected, tolerance)) return;
    print_error("%.17g is not within %g of %.17g\n", actual, tolerance, expected);
    _fail(file, line);
}

void check_values(vg_tensor tensor, double tolerance, const double *values, int64_t count, const char *file,
                  int line) {
    vg_context *ctx = vg_context_of(tensor);
    int64_t numel = vg_numel(tensor), index = 0;
    check_ok(ctx, file, line);
    check_near((double)numel, (double)count, 0, file, line);
    double *actual = values_of(tensor);
    while (index < count && is_near(actual[index], values[index], tolerance)) index++;
    double found = actual[index];
    free(actual);
    if (index == count) return;
    print_error("%s on %s (%s), element %lld: ", vg_dtype_name(vg_dtype_of(tensor)), vg_device_name(ctx),
                vg_isa_name(ctx), (long long)index);
    check_near(found, values[index], tolerance, file, line);
}

void check_error(vg_context *ctx, vg_status status, const char *const *parts, const char *file, int line) {
    while (*parts && strstr(vg_error_message(ctx), *parts)) parts++;
    if (*parts || vg_error(ctx) != status) {
        print_error("wanted error %d with \"%s\", but got %d: \"%s\"\n", (int)status, *parts ? *parts : "",
                    (int)vg_error(ctx), vg_error_message(ctx));
        _fail(file, line);
    }
    vg_clear_error(ctx);
}

static char scratch_folder[512];

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
    (void)status, (void)kind, (void)position;
    return remove(path);
}

static void remove_scratch_folder(void) {
    nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

test_path scratch_path(const char *name) {
    if (!scratch_folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/voxgrad-test-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(scratch_folder));
        assert_int_equal(atexit(remove_scratch_folder), 0);
    }
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder, name);
    return path;
}

test_path source_path(const char *name) {
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", SOURCE_DIR, name);
    return path;
}

test_path shared_path(const char *name) {
    // Under Bazel the sources are links, which lead to the checkout.
    test_path path = source_path("tests/support/support.c");
    char source[PATH_MAX];
    if (!realpath(path.text, source)) skip();
    snprintf(path.text, sizeof path.text, "%s/../../../shared/%s", dirname(source), name);
    if (access(path.text, R_OK) != 0) skip();
    return path;
}

int sweep_size(int quick, int thorough) {
    return getenv("VG_TEST_ALL") ? thorough : quick;
}
