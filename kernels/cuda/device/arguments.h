// What the host and the kernels agree on: block sizes, and the one struct that each kernel takes by value.
// This is both C and CUDA C++ without system headers. Pointers are device addresses.
#ifndef VG_KERNELS_CUDA_DEVICE_ARGUMENTS_H
#define VG_KERNELS_CUDA_DEVICE_ARGUMENTS_H

#include "core/backend/map_functions.h"
#include "kernels/shared/index_tables.h"

enum { VG_BLOCK = 256 };

// vg_dtype again; backend.c asserts that they match.
enum { VG_DEVICE_F32 = 1, VG_DEVICE_F64, VG_DEVICE_U8, VG_DEVICE_I32, VG_DEVICE_I64 };

typedef struct vg_map_arguments {
    vg_broadcast_table table;
    const void *a, *b, *c;
    void *y;
    vg_index count;
    int function;
    double constant, high;
} vg_map_arguments;

// Element i has the mask's index i / span.
typedef struct vg_dropout_arguments {
    const void *x;
    void *y;
    vg_index count, span;
    unsigned key[2], threshold;
    double scale;
} vg_dropout_arguments;

// y[i] = values[i / inner % period], or zero without values.
typedef struct vg_fill_arguments {
    const void *values;
    void *y;
    vg_index count, inner, period;
} vg_fill_arguments;

// Copies `count` elements to rows of `length` that are `pitch` apart, converting their type.
typedef struct vg_copy_arguments {
    const void *from;
    void *to;
    vg_index count, length, pitch;
    int from_type, to_type;
} vg_copy_arguments;

typedef struct vg_rearrange_arguments {
    vg_copy_table table;
    vg_index count;
} vg_rearrange_arguments;

typedef struct vg_resample_arguments {
    vg_tap_table table;
    const void *x;
    void *y;
    int *winners;
    vg_index count;
} vg_resample_arguments;

typedef struct vg_update_arguments {
    const void *gradient;
    void *parameter, *mean, *square; // SGD's velocity is `mean`, and may be absent
    vg_index count;
    double learning_rate, weight_decay, momentum, beta2, eps, mean_bias, square_bias;
    int nesterov, coupled_decay;
} vg_update_arguments;

// A tensor as samples x channels rows of `length` elements. A block takes one of a row's `parts`, and leaves
// two sums for it.
typedef struct vg_rows {
    vg_index samples, channels, length, parts;
    double *sums;
} vg_rows;

// Over the batch, there is one sample whose rows are each in pieces of `positions`. Row norm has no channels or
// parts.
typedef struct vg_norm_arguments {
    vg_rows rows;
    const void *x, *dy, *weight, *bias;
    void *mean, *variance; // that are given, or tracked
    void *statistics, *moments, *result, *weight_grad, *bias_grad;
    vg_index positions, group;
    int fixed;
    double eps, momentum;
} vg_norm_arguments;

// The rows' channels are the classes.
typedef struct vg_class_arguments {
    vg_rows rows;
    const void *x, *y, *weight, *scale;
    const vg_index *labels;
    void *result, *terms;
    vg_index first_class, ignored;
    int logarithm;
    double smooth, smoothing, gamma;
} vg_class_arguments;

// 256 inputs as 8-bit multiples of `step`, with the sum of each 32. The size keeps 16-byte loads aligned.
typedef struct vg_rounded_block {
    unsigned values[64];
    int sums[8];
    float step, unused[3];
} vg_rounded_block;

typedef struct vg_q4k_arguments {
    const unsigned *words;
    vg_index rows, columns, blocks;
    vg_index first, count; // the rows to dequantize, or 0 and the number of inputs
    const void *x, *bias;
    void *y;
    vg_rounded_block *rounded; // [input][block]
} vg_q4k_arguments;

enum { VG_Q4K_GEMM_INPUTS = 4 };

// The constants of a layer. A specialised kernel gets them as the macro LAYER, in this order.
typedef struct vg_layer {
    vg_index groups, group_in, group_out;
    vg_index kernel[3], stride[3], padding[3], dilation[3];
    vg_index reversed; // direct3d only: the weights are those of the opposite pass
} vg_layer;

typedef struct vg_conv_arguments {
    vg_layer layer;
    vg_index batch, in[3], out[3];
    const void *x, *weight, *bias, *dy;
    void *result;
    vg_index first, count;   // im2col3d and col2im3d: the tile of output positions
    vg_index first_d, end_d; // col2im3d: the input planes that it reaches
    vg_index splits, split_length;
} vg_conv_arguments;

enum { VG_DIRECT_THREADS = 128, VG_DIRECT_D = 4, VG_DIRECT_H = 8, VG_DIRECT_W = 8, VG_DIRECT_CHANNELS = 16 };
enum { VG_DIRECT_HALO = 4096 }; // elements of shared memory for the input

// The input that `size` outputs of a 3x3x3 kernel read on one axis. Rows get an odd pitch, to spread over
// banks.
#define VG_DIRECT_EXTENT(layer, axis, size) (((size)-1) * (layer).stride[axis] + 2 * (layer).dilation[axis] + 1)
#define VG_DIRECT_PITCH(layer) (VG_DIRECT_EXTENT(layer, 2, VG_DIRECT_W) | 1)

enum { VG_WGRAD_OUTPUTS = 32, VG_WGRAD_COLUMNS = 128, VG_WGRAD_STEP = 32 };

#endif
