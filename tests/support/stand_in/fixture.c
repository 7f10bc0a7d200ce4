#include "tests/support/stand_in/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

vg_cu_stream test_stream;

int open_device(void **state) {
    (void)state;
    vg_cu_context context = NULL;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context) ||
           cuStreamCreate(&test_stream, VG_CU_STREAM_NON_BLOCKING);
}

int close_device(void **state) {
    (void)state;
    return cuCtxPopCurrent_v2(NULL) || cuDevicePrimaryCtxRelease_v2(0);
}

void check_fault(int actual, int result, const char *part, const char *file, int line) {
    const char *text = stand_in_control.last_fault();
    if (actual == result && strstr(text, part)) return;
    print_error("expected %d with \"%s\", but got %d with \"%s\"\n", result, part, actual, text);
    _fail(file, line);
}

vg_cu_address upload(const void *data, size_t bytes) {
    vg_cu_address address = 0;
    expect_success(cuMemAlloc_v2(&address, bytes));
    if (data) expect_success(cuMemcpyHtoDAsync_v2(address, data, bytes, test_stream));
    return address;
}

void download(void *data, vg_cu_address address, size_t bytes) {
    expect_success(cuMemcpyDtoHAsync_v2(data, address, bytes, test_stream));
}

int launch(vg_cu_module module, const char *name, launch_shape shape, void *arguments, size_t bytes) {
    vg_cu_function function = NULL;
    expect_success(cuModuleGetFunction(&function, module, name));
    void *extra[] = {VG_CU_LAUNCH_PARAM_BUFFER_POINTER, arguments, VG_CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                     VG_CU_LAUNCH_PARAM_END};
    return cuLaunchKernel(function, shape.grid[0], shape.grid[1], shape.grid[2], shape.threads, 1, 1,
                          shape.shared_bytes, test_stream, NULL, extra);
}

void plant_layout_error(int error) {
    char number[16];
    snprintf(number, sizeof number, "%d", error);
    setenv("STAND_IN_LAYOUT_ERROR", number, 1);
}
