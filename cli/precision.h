// What the command says about precision, and where it keeps the kernels that a GPU compiles.
#ifndef CLI_PRECISION_H
#define CLI_PRECISION_H

#include "program.h"

// Gives VOXGRAD_CUDA_CACHE the user's cache folder as its default. Call it before any context or thread exists.
// The library makes the folder when it first has a kernel to keep.
void keep_kernels_by_default(void);

bool variable_names_precision(void);

// For a new run of a network whose first level has `width` channels. All ranks get the first one's answer.
vg_precision fastest_precision(vg_context *ctx, int64_t width);

// Prints to stderr the device, the precision, what the device makes of that, and any wait to expect.
void show_device_and_precision(vg_context *ctx);

#endif
