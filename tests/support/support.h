// What the tests share, on top of cmocka.
#ifndef VG_TESTS_SUPPORT_SUPPORT_H
#define VG_TESTS_SUPPORT_SUPPORT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/support/difference.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// A list of numbers as two arguments: the values and their count.
#define VALUES(...) (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__}))

// A test that finds a fresh context in `*state`, and fails if it leaves an error there.
#define CONTEXT_TEST(function) cmocka_unit_test_setup_teardown(function, open_context, close_context)
int open_context(void **state);
int close_context(void **state);

// The `index`th of: reference, then cpu on each instruction set of this machine, or else cuda if VOXGRAD_DEVICE
// names it. NULL after the last.
vg_context *open_backend(int index);

// A test that runs on each of those contexts, in f32 and in f64, with each family of convolution algorithms.
typedef void (*backend_check)(vg_context *ctx, vg_dtype dtype);
#define EVERYWHERE(check)                                      \
    {                                                          \
#check, run_everywhere, NULL, NULL, &(backend_check) { \
            check                                              \
        }                                                      \
    }
void run_everywhere(void **state);

extern const vg_conv_algorithms direct, unfolding, winograd;

vg_tensor tensor_of(vg_context *ctx, vg_dtype dtype, vg_shape shape, const double *values, int64_t count);

// Marks the tensor as requiring a gradient.
static inline vg_tensor leaf(vg_tensor tensor) {
    return vg_set_requires_grad(tensor, true);
}

// The same values [N, C, D, H, W] after a convolution, and so in the layout that the back end prefers.
vg_tensor as_conv_output(vg_tensor volume);

// What vg_tape_dump and vg_profile_print write, in a buffer that the next call reuses.
const char *tape_text(vg_tensor tensor);
const char *profile_text(vg_context *ctx);

// The elements in memory that the caller frees.
double *values_of(vg_tensor tensor);

// The RMS difference over the RMS of what is expected; NaN if both are zero.
double relative_rms(vg_tensor actual, vg_tensor expected);

#define expect_ok(ctx) check_ok(ctx, __FILE__, __LINE__)
void check_ok(vg_context *ctx, const char *file, int line);

// Each element is within `tolerance` of its value: expect_values(tensor, 1e-6, VALUES(1, 2)). NaN matches NaN.
#define expect_values(tensor, tolerance, ...) check_values(tensor, tolerance, __VA_ARGS__, __FILE__, __LINE__)
void check_values(vg_tensor tensor, double tolerance, const double *values, int64_t count, const char *file,
                  int line);

#define expect_near(actual, expected, tolerance) check_near(actual, expected, tolerance, __FILE__, __LINE__)
void check_near(double actual, double expected, double tolerance, const char *file, int line);

// The context holds an error of this kind whose message has each of the given parts. Clears it.
#define expect_error(ctx, status, ...) \
    check_error(ctx, status, (const char *[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)
void check_error(vg_context *ctx, vg_status status, const char *const *parts, const char *file, int line);

typedef struct test_path {
    char text[1024];
} test_path;

// A path in a folder that is removed when the program ends.
test_path scratch_path(const char *name);

// A path in the checkout.
test_path source_path(const char *name);

// A path under ../shared. Skips the test if it does not exist.
test_path shared_path(const char *name);

// How many cases a sweep draws: `quick` by default, `thorough` when VG_TEST_ALL is set.
int sweep_size(int quick, int thorough);

#endif
