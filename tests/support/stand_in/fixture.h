// What the stand-in's own tests share. They link to it directly.
#ifndef VG_TESTS_SUPPORT_STAND_IN_FIXTURE_H
#define VG_TESTS_SUPPORT_STAND_IN_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kernels/cuda/driver/nvidia.h"
#include "tests/support/stand_in/control.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define DECLARE(result, name, parameters) result name parameters;
VG_DRIVER_FUNCTIONS(DECLARE)
VG_CUBLAS_FUNCTIONS(DECLARE)
extern const stand_in_controls stand_in_control;

// A test with a fresh current context and a non-blocking stream.
#define DEVICE_TEST(function) cmocka_unit_test_setup_teardown(function, open_device, close_device)
int open_device(void **state);
int close_device(void **state);
extern vg_cu_stream test_stream;

#define expect_success(call) assert_int_equal(call, 0)

// The call gives this result, and the last fault's text has this part.
#define expect_fault(call, result, part) check_fault(call, result, part, __FILE__, __LINE__)
void check_fault(int actual, int result, const char *part, const char *file, int line);

// New device memory with these bytes, or uninitialised for NULL.
vg_cu_address upload(const void *data, size_t bytes);
void download(void *data, vg_cu_address address, size_t bytes);

typedef struct launch_shape {
    unsigned grid[3], threads, shared_bytes;
} launch_shape;
int launch(vg_cu_module module, const char *name, launch_shape shape, void *arguments, size_t bytes);

// Plants one of the errors of layout_errors.h in the launches that run from now on.
void plant_layout_error(int error);

#endif
