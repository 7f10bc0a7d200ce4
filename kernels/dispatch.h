// Runs kernel calls on the context's back end.
#ifndef VG_KERNELS_DISPATCH_H
#define VG_KERNELS_DISPATCH_H

#include "core/backend/backend.h"

typedef struct vg_kernel_signature {
    const char *name;
    unsigned activations_in, activations_out; // one bit per operand
    bool in_place;                            // the outputs exist before the call, which updates them
} vg_kernel_signature;

const vg_kernel_signature *vg_signature_of(vg_kernel kernel);

// Picks a row, brings the operands into its layout, allocates the outputs and runs it. Returns the algorithm's
// name. On failure returns NULL and allocates nothing. `op` opens any error message.
// Operands that are updated in place must share one layout and have buffers of their own.
const char *vg_run(vg_context *ctx, const char *op, vg_call *call);

// False if every array of this back end is planar.
bool vg_has_channels_last(const vg_backend *backend);

void vg_call_drop_inputs(vg_context *ctx, vg_call *call);
void vg_call_drop_outputs(vg_context *ctx, vg_call *call);

#endif
