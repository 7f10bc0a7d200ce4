#include "core/host_values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"

vg_tensor vg_host_tensor(vg_context *ctx, const char *caller, vg_dtype dtype, vg_shape shape) {
    vg_array array = vg_array_spec(dtype, shape);
    return vg_ok(ctx) && vg_array_allocate(ctx, caller, &array) ? vg_tensor_adopt(ctx, array, NULL)
                                                                : vg_failed_tensor(ctx);
}

enum { ZEROS_PER_TASK = 4 << 20 };

static void zero_part(const void *argument, int64_t task, int thread) {
    (void)thread;
    const vg_buffer *buffer = argument;
    const int64_t first = task * ZEROS_PER_TASK;
    memset((char *)buffer->data + first, 0, (size_t)vg_min(ZEROS_PER_TASK, buffer->bytes - first));
}

vg_tensor vg_host_zeros(vg_context *ctx, const char *caller, vg_dtype dtype, vg_shape shape) {
    vg_tensor tensor = vg_host_tensor(ctx, caller, dtype, shape);
    const vg_buffer *buffer = vg_ok(ctx) ? vg_slot_at(tensor)->array.buffer : NULL;
    if (buffer) vg_parallel(ctx, vg_ceil_div(buffer->bytes, ZEROS_PER_TASK), zero_part, buffer);
    return tensor;
}

vg_tensor vg_on_host(vg_context *ctx, const char *caller, const char *argument, vg_tensor tensor,
                     vg_dtype dtype) {
    const vg_slot *slot = vg_use(ctx, tensor, caller, argument);
    if (!slot || !vg_check_dtype(ctx, caller, slot->array.dtype)) return vg_failed_tensor(ctx);
    return vg_tensor_adopt(ctx, vg_array_on_host(ctx, caller, &slot->array, dtype), NULL);
}

void *vg_host_data(vg_tensor tensor) {
    const vg_slot *slot = vg_use(tensor.context, tensor, "host_data", "tensor");
    return slot ? vg_array_data(&slot->array) : NULL;
}

static void refuse_class(vg_tensor tensor, const char *caller, const char *argument, int64_t index,
                         double value, const char *fault) {
    vg_shape shape = vg_shape_of(tensor);
    const int64_t *size = shape.dims;
    char place[96];
    if (shape.rank == 3)
        snprintf(place, sizeof place, "x=%" PRId64 " y=%" PRId64 " z=%" PRId64, index % size[2],
                 index / size[2] % size[1], index / size[2] / size[1]);
    else
        snprintf(place, sizeof place, "position %" PRId64, index);
    vg_fail(tensor.context, VG_ERROR_FORMAT, "%s: %s %g at %s is %s", caller, argument, value, place, fault);
}

// Classes that were stored with a slope, or resampled as floats, are only nearly whole.
static const float class_tolerance = 0.01f;

vg_tensor vg_classes_on_host(vg_context *ctx, const char *caller, const char *argument, vg_tensor tensor,
                             int64_t classes) {
    bool narrow = vg_use(ctx, tensor, caller, argument) && vg_dtype_of(tensor) == VG_U8;
    vg_tensor given = vg_on_host(ctx, caller, argument, tensor, narrow ? VG_U8 : VG_F32);
    vg_tensor result = narrow ? given : vg_host_tensor(ctx, caller, VG_U8, vg_shape_of(given));
    const float *values = narrow ? NULL : vg_host_data(given);
    uint8_t *rounded = vg_host_data(result);
    char beyond[64];
    snprintf(beyond, sizeof beyond, "out of range: the classes are 0 to %" PRId64, classes - 1);
    for (int64_t i = 0, count = rounded ? vg_numel(given) : 0; i < count; i++) {
        float value = values ? values[i] : (float)rounded[i], whole = values ? rintf(value) : value;
        bool is_whole = fabsf(value - whole) <= class_tolerance;
        if (!is_whole || whole < 0 || whole >= (float)classes) {
            refuse_class(given, caller, argument, i, value, is_whole ? beyond : "not a whole number");
            break;
        }
        if (values) rounded[i] = (uint8_t)whole;
    }
    if (!narrow) vg_release(given);
    return vg_ok(ctx) ? result : vg_failed_tensor(ctx);
}

void *vg_scratch(vg_context *ctx, const char *caller, int64_t count, size_t size) {
    int64_t bytes = vg_saturating_mul(vg_max(count, 1), (int64_t)size);
    void *memory = vg_host_data(vg_host_tensor(ctx, caller, VG_U8, VG_SHAPE(bytes)));
    return memory ? memset(memory, 0, (size_t)bytes) : NULL;
}

static int by_value(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double vg_percentile(double *values, int64_t count, double share) {
    if (count == 0) return NAN;
    qsort(values, (size_t)count, sizeof *values, by_value);
    double position = share * (double)(count - 1);
    int64_t below = (int64_t)position;
    return values[below] + (position - (double)below) * (values[vg_min(below + 1, count - 1)] - values[below]);
}
