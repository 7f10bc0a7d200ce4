// Choosing a row for a call, and running it. This is the part of dispatch that the fusion rules use too.
#ifndef VG_KERNELS_ROWS_H
#define VG_KERNELS_ROWS_H

#include "kernels/dispatch.h"

// The first row of the kernel that has all of these fusions and takes this type as it is, or NULL.
const vg_kernel_row *vg_row_with(const vg_backend *backend, vg_kernel kernel, unsigned fusions, vg_dtype dtype);

// The first row that suits the call, or NULL, which is no error. A device may test
// the row first, and that can fail, or change the context's back end.
const vg_kernel_row *vg_find_row(vg_context *ctx, const vg_call *call);

// The same, where finding none is an error.
const vg_kernel_row *vg_choose_row(vg_context *ctx, const vg_call *call);

// The layout in which the row would get the call's activations.
vg_layout vg_layout_for(const vg_kernel_row *row, const vg_call *call);

// Converts the operands, allocates the outputs, runs the row, and converts the results back. On failure it
// allocates nothing.
bool vg_run_row(vg_context *ctx, const vg_kernel_row *row, vg_call *call);

// Verification and profiling around the work of a row or a fusion rule.
typedef struct vg_observation {
    bool verifies;
    double start;
    vg_call original;
} vg_observation;

void vg_observe_begin(vg_context *ctx, const vg_call *call, vg_observation *observation);
void vg_observe_end(vg_context *ctx, const char *name, const vg_call *call, vg_observation *observation);

#endif
