// What the tests of ONNX import share.
#ifndef VG_TESTS_PROGRAM_IMPORTING_H
#define VG_TESTS_PROGRAM_IMPORTING_H

#include "tests/program/onnx_files.h"
#include "tests/support/support.h"

// Loads the model that onnx_files.h makes of the text.
static inline vg_module *import_with(vg_context *ctx, const char *description,
                                     const vg_onnx_load_options *options) {
    assert_true(write_onnx(scratch_path("model.onnx").text, description));
    return vg_onnx_load(ctx, scratch_path("model.onnx").text, options);
}

static inline vg_module *import(vg_context *ctx, const char *description) {
    return import_with(ctx, description, NULL);
}

#define expect_same(actual, expected, tolerance)                \
    do {                                                        \
        vg_tensor got = (actual), wanted = (expected);          \
        expect_ok(vg_context_of(wanted));                       \
        expect_near(relative_error(got, wanted), 0, tolerance); \
    } while (0)

#endif
