#include "tests/ops/cases/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/cases/ops.h"

// As shares of the largest expected magnitude.
static const double F32_TOLERANCE = 5e-5, NARROW_TOLERANCE = 2e-2, F64_TOLERANCE = 1e-10;

static double tolerance_for(const vg_context *ctx, vg_dtype dtype) {
    if (dtype != VG_F32) return F64_TOLERANCE;
    return vg_get_precision(ctx) == VG_PRECISION_F32 ? F32_TOLERANCE : NARROW_TOLERANCE;
}

typedef struct shape_text {
    char text[VG_MAX_RANK * 21 + 1];
} shape_text;

static shape_text show_sizes(vg_shape shape) {
    shape_text shown = {""};
    for (int axis = 0, used = 0; axis < shape.rank; axis++)
        used += snprintf(shown.text + used, sizeof shown.text - (size_t)used, "%s%" PRId64, axis ? "," : "",
                         shape.dims[axis]);
    return shown;
}

// The element that is furthest outside the tolerance, or -1 if none is. The first NaN on either side wins.
static int64_t worst_element(const double *actual, const double *expected, int64_t count, double tolerance) {
    double scale = 0; // an infinity must be matched exactly, and must not excuse the other elements
    for (int64_t i = 0; i < count; i++)
        if (isfinite(expected[i])) scale = fmax(scale, fabs(expected[i]));
    int64_t worst = -1;
    double worst_error = tolerance * scale;
    for (int64_t i = 0; i < count; i++) {
        double error = actual[i] == expected[i] ? 0 : fabs(actual[i] - expected[i]);
        if (isnan(error)) return i;
        if (error <= worst_error) continue;
        worst = i;
        worst_error = error;
    }
    return worst;
}

static void check_elements(vg_context *ctx, const char *label, vg_tensor actual, vg_tensor expected) {
    int64_t count = vg_numel(expected);
    double *got = calloc(2 * (size_t)count + 1, sizeof *got);
    if (!got) {
        vg_fail(ctx, VG_ERROR_MEMORY, "there is no memory to compare %s", label);
        return;
    }
    double *wanted = got + count, tolerance = tolerance_for(ctx, vg_dtype_of(actual));
    vg_read(actual, VG_F64, got, count);
    vg_read(expected, VG_F64, wanted, count);
    int64_t worst = worst_element(got, wanted, count, tolerance);
    if (worst >= 0)
        vg_fail(ctx, VG_ERROR_VERIFY, "%s: element %" PRId64 " is %.15g, not %.15g", label, worst, got[worst],
                wanted[worst]);
    free(got);
}

static void check_tensor(vg_context *ctx, const char *name, vg_dtype dtype, vg_tensor actual,
                         vg_tensor expected) {
    char label[48];
    snprintf(label, sizeof label, "%s in %s", name, vg_dtype_name(dtype));
    vg_shape shape = vg_shape_of(actual), expected_shape = vg_shape_of(expected);
    if (!vg_shape_equal(shape, expected_shape))
        vg_fail(ctx, VG_ERROR_VERIFY, "%s: the shape is [%s], not [%s]", label, show_sizes(shape).text,
                show_sizes(expected_shape).text);
    if (vg_dtype_of(actual) != dtype)
        vg_fail(ctx, VG_ERROR_VERIFY, "%s: the type is %s", label, vg_dtype_name(vg_dtype_of(actual)));
    if (vg_ok(ctx)) check_elements(ctx, label, actual, expected);
}

static void check_both_passes(op_case *self, const case_op *op, vg_dtype dtype) {
    vg_tensor output = run_op(op, self);
    reject_unused(self);
    check_tensor(self->ctx, "out", dtype, output, self->expected_output);
    if (vg_is_none(self->output_grad) || !vg_backward_from(output, self->output_grad, NULL)) return;
    for (int index = 0; index < self->input_count; index++) {
        const case_input *leaf = &self->inputs[index];
        if (vg_is_none(leaf->expected_grad)) continue;
        char name[24];
        snprintf(name, sizeof name, "grad.%d", index);
        check_tensor(self->ctx, name, dtype, vg_grad(leaf->value), leaf->expected_grad);
    }
}

// An output stored in f32 is too coarse to judge a run in f64, and Q4_K cases are defined in f32.
static void check_types(vg_context *ctx, vg_safetensors *file, const char *name) {
    const case_op *op = find_op(name);
    op_case loaded;
    if (load_case(&loaded, ctx, file, VG_F32)) check_both_passes(&loaded, op, VG_F32);
    if (!vg_ok(ctx) || vg_dtype_of(loaded.expected_output) == VG_F32 || strncmp(name, "q4k_", 4) == 0) return;
    if (load_case(&loaded, ctx, file, VG_F64)) check_both_passes(&loaded, op, VG_F64);
}

void check_case(vg_context *ctx, const char *path) {
    vg_safetensors *file = vg_safetensors_open(ctx, path);
    if (!file) return;
    vg_scope scope = vg_scope_begin(ctx);
    const char *name = vg_safetensors_metadata(file, "op");
    if (!name)
        vg_fail(ctx, VG_ERROR_FORMAT, "the metadata name no op");
    else if (!find_op(name))
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "there is no op %s", name);
    else
        check_types(ctx, file, name);
    vg_scope_end(scope);
    vg_safetensors_close(file);
}
