// What the precisions are called, and how much they may round.
#ifndef VG_KERNELS_PRECISION_H
#define VG_KERNELS_PRECISION_H

#include "core/context.h"

// Sets the precision that `text` names, in any case. `caller` opens the error message.
bool vg_parse_precision(vg_context *ctx, const char *caller, const char *text);

// What the host's back end computes in under the context's setting.
vg_precision vg_host_precision(const vg_context *ctx);

// How far a kernel's result may be from the reference's, as a share of its largest element: a few roundings to
// TF32's 11 bits, or to bf16's 8. For f32 it is 0, which leaves the tolerance of the type.
static inline double vg_precision_tolerance(vg_precision precision) {
    return precision == VG_PRECISION_MIXED ? 1e-2 : precision == VG_PRECISION_TF32 ? 2e-3 : 0;
}

#endif
