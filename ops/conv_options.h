// Reading a convolution's options, for the ops and for the layers that check them ahead of time.
#ifndef VG_OPS_CONV_OPTIONS_H
#define VG_OPS_CONV_OPTIONS_H

#include "voxgrad/ops.h"

// Fills `resolved` with the options, which may be NULL, and their defaults. Fails on a value out of range.
bool vg_resolve_conv_options(vg_context *ctx, const char *caller, const vg_conv_options *options,
                             bool transposed, vg_conv_options *resolved);

// With same_padding, sets the padding ahead of each axis for this weight. The kernels pad the end as far as the
// output reaches.
bool vg_resolve_same_padding(vg_context *ctx, const char *caller, const vg_shape *weight,
                             vg_conv_options *options);

// Resolves one triple. Its default is `least`, and applies only if all three values are left out.
bool vg_resolve_triple(vg_context *ctx, const char *caller, const char *name, int64_t values[3], int64_t least);

#endif
