// The names of the convolution algorithms, and the passes that each can run.
#ifndef VG_KERNELS_CONV_ALGORITHMS_H
#define VG_KERNELS_CONV_ALGORITHMS_H

#include "core/backend/backend.h"

// Its name in messages and in VOXGRAD_CONV; NULL for VG_CONV_AUTO.
const char *vg_forced_conv_name(vg_conv_algorithm algorithm);

// The end of a message that says that the algorithm cannot run a call. It may be empty.
const char *vg_conv_algorithm_needs(vg_conv_algorithm algorithm);

// Fails if an algorithm is unknown or cannot run its pass.
bool vg_check_conv_algorithms(vg_context *ctx, const char *caller, const vg_conv_algorithms *algorithms);

// Sets the context's algorithms from three names separated by commas.
bool vg_parse_conv_algorithms(vg_context *ctx, const char *caller, const char *text);

#endif
