// Reading a convolution's options, for the ops and for the layers that check them ahead of time.
#ifndef VG_OPS_CONV_OPTIONS_H
#define VG_OPS_CONV_OPTIONS_H

#include "voxgrad/ops.h"

// Fills `resolved` with the options, which may be NULL, and their defaults. Fails on a value out of range.
bool vg_resolve_conv_options(vg_context *ctx, const char *caller, const vg_conv_options *options,
                             bool transposed, vg_conv_options *resolved);

#endif
