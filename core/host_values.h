// Plain memory for code that works on voxels outside the kernels. All of it lasts until the current scope ends,
// and every pointer is NULL if an error is recorded.
#ifndef VG_CORE_HOST_VALUES_H
#define VG_CORE_HOST_VALUES_H

#include "core/tensor/tensor.h"

// A new tensor whose values the caller fills in, at vg_host_data.
vg_tensor vg_host_tensor(vg_context *ctx, const char *caller, vg_dtype dtype, vg_shape shape);

// The same, filled with zeros by all threads, which share the cost of touching fresh pages.
vg_tensor vg_host_zeros(vg_context *ctx, const char *caller, vg_dtype dtype, vg_shape shape);

// The tensor in this type, planar and on the host. It is not copied if it is so already.
vg_tensor vg_on_host(vg_context *ctx, const char *caller, const char *argument, vg_tensor tensor,
                     vg_dtype dtype);

// The same in u8. Fails unless every value is within 0.01 of a whole number below `classes`. `argument`
// is what a message calls one value.
vg_tensor vg_classes_on_host(vg_context *ctx, const char *caller, const char *argument, vg_tensor tensor,
                             int64_t classes);

// Classes that were resampled as floats are only nearly whole.
#define VG_CLASS_TOLERANCE 0.01f

// Fails with the place of element `index`, its value, and the `fault` that it has.
void vg_refuse_class(vg_tensor tensor, const char *caller, const char *argument, int64_t index, double value,
                     const char *fault);

// For a tensor from one of those.
void *vg_host_data(vg_tensor tensor);

// The first of `count` elements that `is_sound` refuses, or -1. It is asked about long spans on the context's
// threads, so its loop needs no early exit and can be vectorised; only after a fault is it asked again.
typedef bool (*vg_span_check)(const void *job, int64_t first, int64_t count);
int64_t vg_first_fault(vg_context *ctx, int64_t count, vg_span_check is_sound, const void *job);

// Zeroed room for `count` elements of `size` bytes.
void *vg_scratch(vg_context *ctx, const char *caller, int64_t count, size_t size);

// Sorts the values and gives the one that `share` of them lie below, interpolated as numpy.percentile does.
double vg_percentile(double *values, int64_t count, double share);

#endif
