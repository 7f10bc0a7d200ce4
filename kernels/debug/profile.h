// Time spent per kernel and shape.
#ifndef VG_KERNELS_DEBUG_PROFILE_H
#define VG_KERNELS_DEBUG_PROFILE_H

#include "core/backend/backend.h"

// `op` and `algorithm` are static strings.
void vg_profile_add(vg_context *ctx, const char *op, const char *algorithm, const vg_call *call,
                    double seconds);

// Starts profiling, and prints the table to stderr when the context is destroyed.
void vg_profile_until_exit(vg_context *ctx);

#endif
