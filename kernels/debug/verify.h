// Repeats a kernel call on the reference back end and compares the results.
#ifndef VG_KERNELS_DEBUG_VERIFY_H
#define VG_KERNELS_DEBUG_VERIFY_H

#include "core/backend/backend.h"

// If calls are being verified, keeps the operands as they are before the call in `original` and returns true.
bool vg_verify_begin(vg_context *ctx, const vg_call *call, vg_call *original);

// Records a VG_ERROR_VERIFY if the call's outputs disagree with the reference. Releases `original`.
void vg_verify_end(vg_context *ctx, const char *op, const char *algorithm, const vg_call *call,
                   vg_call *original);

#endif
