#include "core/host_values.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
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

void vg_refuse_class(vg_tensor tensor, const char *caller, const char *argument, int64_t index, double value,
                     const char *fault) {
    vg_shape shape = vg_shape_of(tensor);
    bool is_one_channel = shape.rank == 4 && shape.dims[0] == 1;
    const int64_t *size = shape.dims + is_one_channel;
    char place[96];
    if (shape.rank == 3 || is_one_channel)
        snprintf(place, sizeof place, "x=%" PRId64 " y=%" PRId64 " z=%" PRId64, index % size[2],
                 index / size[2] % size[1], index / size[2] / size[1]);
    else
        snprintf(place, sizeof place, "position %" PRId64, index);
    vg_fail(tensor.context, VG_ERROR_FORMAT, "%s: %s %g at %s is %s", caller, argument, value, place, fault);
}

typedef struct search {
    vg_span_check is_sound;
    const void *job;
    int64_t count;
    atomic_bool *has_fault;
} search;

enum { SPAN = 1 << 18 };

static void check_span(const void *job, int64_t span, int thread) {
    (void)thread;
    const search *all = job;
    if (!all->is_sound(all->job, span * SPAN, vg_min(SPAN, all->count - span * SPAN)))
        atomic_store(all->has_fault, true);
}

int64_t vg_first_fault(vg_context *ctx, int64_t count, vg_span_check is_sound, const void *job) {
    atomic_bool has_fault = false;
    vg_parallel(ctx, vg_ceil_div(count, SPAN), check_span, &(search){is_sound, job, count, &has_fault});
    if (!has_fault) return -1;
    int64_t first = 0;
    while (first + SPAN < count && is_sound(job, first, SPAN)) first += SPAN;
    while (first + 1 < count && is_sound(job, first, 1)) first++;
    return first;
}

typedef struct rounding {
    const float *values; // NULL if the classes came as bytes
    uint8_t *rounded;
    int64_t classes;
} rounding;

static bool check_bytes(const void *job, int64_t first, int64_t count) {
    const rounding *of = job;
    uint8_t largest = 0;
    for (int64_t i = first; i < first + count; i++)
        largest = of->rounded[i] > largest ? of->rounded[i] : largest;
    return largest < of->classes;
}

// A value out of range is clamped to a class, and then is too far from it.
static bool round_floats(const void *job, int64_t first, int64_t count) {
    const rounding *of = job;
    const float *restrict values = of->values + first, highest = (float)of->classes - 0.5f;
    uint8_t *restrict rounded = of->rounded + first;
    int faults = 0;
    for (int64_t i = 0; i < count; i++) {
        float raised = values[i] + 0.5f, positive = raised > 0 ? raised : 0;
        int32_t whole = (int32_t)(positive < highest ? positive : highest);
        faults |= !(fabsf(values[i] - (float)whole) <= VG_CLASS_TOLERANCE);
        rounded[i] = (uint8_t)whole;
    }
    return !faults;
}

vg_tensor vg_classes_on_host(vg_context *ctx, const char *caller, const char *argument, vg_tensor tensor,
                             int64_t classes) {
    bool narrow = vg_use(ctx, tensor, caller, argument) && vg_dtype_of(tensor) == VG_U8;
    vg_tensor given = vg_on_host(ctx, caller, argument, tensor, narrow ? VG_U8 : VG_F32);
    vg_tensor result = narrow ? given : vg_host_tensor(ctx, caller, VG_U8, vg_shape_of(given));
    rounding job = {narrow ? NULL : vg_host_data(given), vg_host_data(result), classes};
    int64_t fault = -1;
    if (job.rounded && (job.values || classes <= UINT8_MAX))
        fault = vg_first_fault(ctx, vg_numel(given), job.values ? round_floats : check_bytes, &job);
    if (fault >= 0) {
        float value = job.values ? job.values[fault] : (float)job.rounded[fault];
        char beyond[64];
        snprintf(beyond, sizeof beyond, "out of range: the classes are 0 to %" PRId64, classes - 1);
        vg_refuse_class(given, caller, argument, fault, value,
                        fabsf(value - rintf(value)) <= VG_CLASS_TOLERANCE ? beyond : "not a whole number");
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
