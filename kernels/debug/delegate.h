// Runs one context's kernels on another's back end, so that the same function or model can be tried on both.
#ifndef VG_KERNELS_DEBUG_DELEGATE_H
#define VG_KERNELS_DEBUG_DELEGATE_H

#include "core/backend/backend.h"

// vg_run on `ctx->delegate`. Operands and results are copied through the host, and an error becomes that of
// `ctx`.
const char *vg_run_on_delegate(vg_context *ctx, const char *op, vg_call *call);

#endif
