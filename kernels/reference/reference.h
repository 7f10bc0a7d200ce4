// The reference back end: planar layout, plain loops and OpenBLAS, on one thread. All arithmetic is f64; an f32
// call is widened first and rounded once at the end. It shares no arithmetic with the back ends that it checks.
#ifndef VG_KERNELS_REFERENCE_REFERENCE_H
#define VG_KERNELS_REFERENCE_REFERENCE_H

#include "core/backend/backend.h"

extern const vg_backend vg_reference_backend;

// Runs a call whose operands are planar, allocated, and in the types of this back end's rows. In a build
// without this back end, which then has no rows, it only records that.
void vg_reference_run(vg_context *ctx, const vg_call *call);

#endif
