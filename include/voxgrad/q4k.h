// Weights in ggml's Q4_K format: 256 values in 144 bytes. A tensor of type VG_Q4_K is read-only and takes no
// gradient. vg_linear, vg_conv3d and vg_conv_transpose3d accept one as their weight, beside f32 or f64 inputs;
// vg_cast and vg_read give its values.
//
// A row is all that follows one index of the first axis; a tensor with one axis is one row. Each row is padded
// to whole blocks, and the padding's values are never used.
#ifndef VOXGRAD_Q4K_H
#define VOXGRAD_Q4K_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

#define VG_Q4K_BLOCK_VALUES 256
#define VG_Q4K_BLOCK_BYTES 144

// The bytes that a Q4_K tensor of this shape takes; 0 if there can be no such tensor.
VG_API int64_t vg_q4k_bytes(vg_shape shape);

// Quantizes an f32 or f64 tensor into the current scope, with scales chosen for the least squared error. Fails
// on a value that is not finite or is outside -4,126,752 to 57,774,528, and gives its position.
VG_API vg_tensor vg_q4k_quantize(vg_tensor weight);

// A tensor in the current scope, from a copy of `bytes` == vg_q4k_bytes(shape) bytes of blocks in ggml's order.
// Fails if a block's `d` or `dmin` is not finite.
VG_API vg_tensor vg_q4k_from_blocks(vg_context *ctx, vg_shape shape, const void *blocks, int64_t bytes);

// Copies the blocks out in ggml's order. `bytes` must be vg_storage_bytes(tensor).
VG_API bool vg_q4k_read_blocks(vg_tensor tensor, void *blocks, int64_t bytes);

// With a Q4_K weight, vg_linear rounds an f32 input to 8 bits and multiplies integers, unless this mode is on.
// In the precision mixed, so does a small convolution on the cpu. Gradients and f64 never do.
// VOXGRAD_Q4K_EXACT=1 turns it on from the start, as does the reference back end. Returns the setting that it
// replaces.
VG_API bool vg_set_q4k_exact(vg_context *ctx, bool exact);

VG_END_C

#endif
