#include "nn/host_values.h"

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

vg_tensor vg_classes_on_host(vg_context *ctx, const char *caller, const char *argument, vg_tensor tensor,
                             int64_t classes) {
    bool narrow = vg_use(ctx, tensor, caller, argument) && vg_dtype_of(tensor) == VG_U8;
    vg_tensor checked = vg_on_host(ctx, caller, argument, tensor, narrow ? VG_U8 : VG_F32);
    const void *values = vg_host_data(checked);
    for (int64_t i = 0, count = values ? vg_numel(checked) : 0; i < count; i++) {
        float value = narrow ? (float)((const uint8_t *)values)[i] : ((const float *)values)[i];
        if (value >= 0 && value < (float)classes && value == (float)(int)value) continue;
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s: %s has the value %g at position %" PRId64 ", but the classes are 0 to %" PRId64, caller,
                argument, value, i, classes - 1);
        break;
    }
    vg_tensor result = vg_on_host(ctx, caller, argument, checked, VG_U8);
    vg_release(checked);
    return result;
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
