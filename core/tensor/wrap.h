// Buffers whose host copy is the caller's memory. The library never writes to it: to the code that changes
// values, such a buffer counts as shared.
#ifndef VG_CORE_TENSOR_WRAP_H
#define VG_CORE_TENSOR_WRAP_H

#include "core/tensor/array.h"

// vg_wrap for another public call.
vg_tensor vg_wrap_as(vg_context *ctx, const char *caller, vg_array spec, const void *values,
                     vg_wrap_options options);

// Hands a wrapped buffer's memory back, and leaves the buffer without a host copy.
void vg_unwrap(vg_buffer *buffer);

#endif
