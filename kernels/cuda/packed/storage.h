// Packed values: how the GPU keeps activations and their gradients in the precisions tf32 and mixed.
//
// Tensor cores want channels innermost, and in mixed precision bf16. Users, ops and the plain kernels want
// planar f32. So an array [N, C, D, H, W] stays planar f32 by its description, and its buffer holds a
// VG_FORMULA_PACKED whose bytes are [N][D][H][W][chunk]. A chunk is 16 bytes: 8 channels of bf16, or 4 of f32.
// The last chunk of a voxel is filled up with zeros, so any number of channels is read 16 bytes at a time.
//
// For example, in mixed precision:
//
//   y = vg_conv3d(x, ...)       x is planar, so the row packs a copy of it first. y is packed.
//   z = vg_relu(norm(y))        NORMALIZED over y, as kernels/fusion/fusion.h explains.
//   vg_conv3d(z, ...)           Reads y's bytes, and normalises them on the way.
//   vg_flip(z, ...)             Has no row for packed values. z is unpacked to planar f32, and stays so.
//
// A convolution always packs its result. Other rows that write packed values run only if their input is packed.
#ifndef VG_KERNELS_CUDA_PACKED_STORAGE_H
#define VG_KERNELS_CUDA_PACKED_STORAGE_H

#include "core/backend/formula.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/packed/device/packed.h"

// Whether the precision allows packed values, and the GPU and NVRTC can work on them.
bool vg_gpu_can_pack(const vg_context *ctx);

// Of the values that are packed now.
static inline int vg_packed_element_bytes(const vg_context *ctx) {
    return ctx->precision == VG_PRECISION_MIXED ? 2 : 4;
}

static inline int64_t vg_chunks_for(int64_t channels, int element_bytes) {
    return vg_ceil_div(channels * element_bytes, VG_CHUNK_BYTES);
}

// What a kernel can read, beyond one plain packed tensor.
enum { VG_MAY_BE_NORMALIZED = 1, VG_MAY_BE_IN_PARTS = 2 };

// Whether a kernel can read the array without packing anything, or will once a pending convolution has run.
bool vg_is_packed(const vg_context *ctx, const vg_array *array, unsigned forms);

// An array as a kernel reads it, with whatever had to be packed for that.
typedef struct vg_packed_input {
    vg_packed_operand operand;
    vg_array copies[2];
} vg_packed_input;

// Works for any array of rank 5, however it is held, and leaves it so. End the input even after a failure.
vg_packed_input vg_begin_packed_input(vg_context *ctx, const char *op, const vg_array *array, unsigned forms);
void vg_end_packed_input(vg_context *ctx, vg_packed_input *input);

// A convolution's planar x, with its taps along W as further channels; see vg_fold_arguments.
vg_packed_input vg_begin_folded_input(vg_context *ctx, const char *op, const vg_array *x, const vg_conv *conv);

// What an activation multiplies negative values by.
static inline float vg_leak_of(vg_map activation) {
    return activation.function == VG_MAP_COPY   ? 1
           : activation.function == VG_MAP_RELU ? 0
                                                : (float)activation.constant;
}

// Gives `part` the factors and the activation of a NORMALIZED or ACTIVATION_GRAD formula.
void vg_take_factors(vg_packed_part *part, const vg_formula *formula);

// These give an output of a row with VG_WRITES_PACKED its memory. An absent output gives NULL. If `spare` is
// packed and nothing else holds it, the output takes over its bytes; it may be NULL.
vg_packed_operand vg_packed_output(vg_context *ctx, const char *op, const vg_array *output,
                                   const vg_array *spare);
void *vg_plain_output(vg_context *ctx, const char *op, const vg_array *output);

// Returns a norm's factors, and gives in `padded` those for a vg_packed_part. The norm writes both.
float *vg_factors_output(vg_context *ctx, const char *op, const vg_array *factors, float **padded);

// Channel moments stay as [sample][channel][tile] until a reader needs them combined.
struct vg_tile_moments *vg_tile_moments_output(vg_context *ctx, const char *op, const vg_array *moments,
                                               int64_t tiles, int64_t positions);

// NULL if the moments are absent, or have been combined.
struct vg_tile_moments *vg_tile_moments_of(const vg_array *moments, int64_t *tiles);

// The row of VG_KERNEL_EVALUATE.
void vg_gpu_evaluate(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_evaluate_fit(const vg_context *ctx, const vg_call *call);

// ---- Streaming kernels ----

// The grid for a tensor like `array` with this many chunks, with no more than `most_slices` to a sample.
vg_stream_grid vg_stream_grid_for(const vg_array *array, int64_t chunks, int widest_span, int64_t most_slices);

static inline int64_t vg_blocks_of_grid(const vg_stream_grid *grid) {
    return (int64_t)grid->samples * grid->slices * grid->groups;
}

// Launches a kernel whose only constant is the size of an element.
void vg_launch_packed(vg_context *ctx, vg_family family, const char *kernel, int element_bytes, int64_t blocks,
                      const void *arguments, size_t bytes);

#endif
