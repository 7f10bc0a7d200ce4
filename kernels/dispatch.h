// Runs kernel calls on the context's back end.
#ifndef VG_KERNELS_DISPATCH_H
#define VG_KERNELS_DISPATCH_H

#include "kernels/signatures.h"

// Picks a row, brings the operands into its types and layout, allocates the outputs and runs it. Returns the
// name of the row or fusion rule, or for a convolution that of its algorithm. On failure returns NULL and
// allocates nothing. `op` opens any error message. Operands that are updated in place must share one layout and
// have buffers of their own.
const char *vg_run(vg_context *ctx, const char *op, vg_call *call);

// Whether vg_run would give the call to the back end's first row with these fusions.
bool vg_would_fuse(vg_context *ctx, const vg_call *call, unsigned fusions);

// updates.c: runs a kernel for each of many parameters, together where a row can, and marks those that ran. The
// arrays of a part must share one type and layout, and be where the kernels run (vg_array_send).
void vg_run_updates(vg_context *ctx, const char *op, const vg_updates *step);

// The array in this type and layout: shared if it is so already, else a copy that is made where the values
// are. Absent on failure.
vg_array vg_converted(vg_context *ctx, const char *op, const vg_array *array, vg_dtype dtype, vg_layout layout);

// False if every array of this back end is planar.
bool vg_has_channels_last(const vg_backend *backend);

void vg_call_drop_inputs(vg_context *ctx, vg_call *call);
void vg_call_drop_outputs(vg_context *ctx, vg_call *call);

#endif
