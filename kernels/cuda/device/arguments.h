// What the host and the kernels agree on: block sizes, and the one struct that each kernel takes by value.
// This is both C and CUDA C++ without system headers. Pointers are device addresses.
#ifndef VG_KERNELS_CUDA_DEVICE_ARGUMENTS_H
#define VG_KERNELS_CUDA_DEVICE_ARGUMENTS_H

#include "core/backend/map_functions.h"
#include "kernels/shared/index_tables.h"

enum { VG_BLOCK = 256 };

// vg_dtype again; simple_calls.c asserts that they match.
enum { VG_DEVICE_F32 = 1, VG_DEVICE_F64, VG_DEVICE_U8, VG_DEVICE_I32, VG_DEVICE_I64 };

// For copies alone, an element may be any 16 bytes.
enum { VG_DEVICE_16_BYTES = -1 };

// A number in both precisions. GeForce cards do f64 at a 64th of the rate of f32, so an f32 kernel must not use
// it for each element, not even to convert a constant.
typedef struct vg_constant {
    double f64;
    float f32;
} vg_constant;

// Labels are u8, i32 or i64.
typedef struct vg_labels {
    const void *values;
    int bytes;
} vg_labels;

// The op that was given some labels, for the message about a bad one.
typedef struct vg_label_use {
    char op[32];
    vg_index rule[13]; // a vg_label_rule's bytes
} vg_label_use;

// The first bad label since the host last looked; see labels.c.
typedef struct vg_label_flag {
    unsigned long long position; // all ones until one is found
    vg_index is_set, label;
    vg_label_use use;
} vg_label_flag;

typedef struct vg_label_arguments {
    vg_labels labels;
    vg_index count, lowest, classes, ignored;
    vg_label_flag *flag;
    vg_label_use use;
} vg_label_arguments;

typedef struct vg_map_arguments {
    vg_broadcast_table table;
    const void *a, *b, *c;
    void *y;
    vg_index count;
    int function;
    vg_constant constant, constant_less_one, high;
} vg_map_arguments;

// Element i has the mask's index i / span.
typedef struct vg_dropout_arguments {
    const void *x;
    void *y;
    vg_index count, span;
    unsigned key[2], threshold;
    vg_constant scale;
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

// From [matrices, rows, columns] to [matrices, columns, rows].
typedef struct vg_transpose_arguments {
    const void *from;
    void *to;
    vg_index matrices, rows, columns;
    int element_bytes;
} vg_transpose_arguments;

enum { VG_TRANSPOSE_TILE = 32 };

// One pass, from [outer, length, inner] to the best of every `parts`th element in [outer, parts, inner]. A pass
// after the first gets the indices of its values, and the last leaves only indices.
typedef struct vg_argmax_arguments {
    const void *values;
    const vg_index *indices;
    void *best_values;
    vg_index *best_indices;
    vg_index outer, length, inner, parts;
} vg_argmax_arguments;

typedef struct vg_rearrange_arguments {
    vg_copy_table table;
    vg_index count;
} vg_rearrange_arguments;

// Sums that many threads add to in any order; see fixed_sums.cuh. Both arrays start as zeros.
typedef struct vg_fixed_sums {
    unsigned long long *words; // for each sum, one in f32 and two in f64
    unsigned *exponents;
    int term_bits; // that a term may take of a word
    int pass;      // 0 or 1
} vg_fixed_sums;

// How a scatter's threads treat their elements of the source.
enum {
    VG_SCATTER_WRITE,        // no two have the same place, so they go straight into the base
    VG_SCATTER_COMPETE,      // the words become the winners of core/backend/backend.h
    VG_SCATTER_ADD_INTEGERS, // to the words
    VG_SCATTER_ADD_REALS,
};

// The table is that of kernels/shared/gather_table.h. A scatter's base starts from `start`, or from zeros.
typedef struct vg_gather_arguments {
    vg_broadcast_table table;
    vg_index count, length, stride, base_count;
    vg_labels indices;
    void *base, *dense;
    const void *start;
    vg_fixed_sums sums; // a gather's words are the winners, or NULL
    int element_bytes, allows_negative, method;
} vg_gather_arguments;

// `size` is in the order of a position: W, H, D. A gradient has `dy` in the place of y, and leaves out dgrid if
// that is NULL, and dx if the sums have no words.
typedef struct vg_grid_arguments {
    const void *x, *grid;
    void *y, *dgrid;
    vg_fixed_sums dx;
    vg_index samples, channels, positions, voxels;
    int size[3], nearest, align_corners, clamps, reflects;
} vg_grid_arguments;

typedef struct vg_resample_arguments {
    vg_tap_table table;
    const void *x;
    void *y;
    int *winners;
    vg_index count;
} vg_resample_arguments;

// As many tensors and groups as the 4 KiB of a kernel's arguments hold.
enum { VG_MOST_UPDATED_TENSORS = 90, VG_MOST_UPDATE_GROUPS = 8, VG_UPDATE_BLOCK_ELEMENTS = 2048 };

// A tensor takes the blocks from where the one before it ended. The last of them has `last_length` elements.
typedef struct vg_updated_tensor {
    const void *gradient;
    void *parameter, *mean, *square; // SGD's velocity is `mean`, and may be absent
    unsigned end_block;
    unsigned short last_length, group;
} vg_updated_tensor;

// What tensors with the same settings and the same count of steps share. Adam's rate includes the correction of
// the mean's bias. Scaling multiplies by the rate. AdamW's `decay` is the share of a weight that decay leaves.
typedef struct vg_update_group {
    vg_constant rate, decay, square_bias;
} vg_update_group;

typedef struct vg_update_entry {
    vg_updated_tensor tensor;
    vg_update_group group;
} vg_update_entry;

typedef struct vg_update_arguments {
    const vg_update_entry *uploaded; // if not NULL, this replaces `groups` and `tensors`
    double *block_sums;              // of sum_squares
    int count, nesterov, coupled_decay;
    vg_constant momentum, gradient_share, beta2, square_share, eps; // the shares are 1 - beta1 and 1 - beta2
    vg_update_group groups[VG_MOST_UPDATE_GROUPS];
    vg_updated_tensor tensors[VG_MOST_UPDATED_TENSORS];
} vg_update_arguments;

typedef struct vg_total_arguments {
    const double *terms;
    double *total;
    vg_index count;
} vg_total_arguments;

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
    const double *channel_moments; // may be NULL
    const vg_label_flag *flag;     // likewise
} vg_norm_arguments;

// The rows' channels are the classes.
typedef struct vg_class_arguments {
    vg_rows rows;
    const void *x, *y, *weight, *scale;
    vg_labels labels;
    void *result, *terms;
    vg_index first_class, ignored;
    vg_index together; // the samples in one Dice score
    int logarithm;
    int takes_mean, per_position; // of cross-entropy
    double smooth;
    vg_constant spread, unsmoothed, gamma; // smoothing / classes, and 1 - smoothing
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

enum { VG_Q4K_GEMM_INPUTS = 4, VG_Q4K_GEMV_RESIDENT = 2 }; // the latter: blocks on each multiprocessor

// The constants of a layer. A specialised kernel gets them as the macro LAYER, in this order.
typedef struct vg_layer {
    vg_index groups, group_in, group_out;
    vg_index kernel[3], stride[3], padding[3], dilation[3];
    vg_index reversed; // direct3d only: the weights are those of the opposite pass
} vg_layer;

// Of one channel in one tile of a convolution's output: the number of values, and the sums of their distances
// from `centre` and of the squares of those.
typedef struct vg_tile_moments {
    double count, centre, sum, squares;
} vg_tile_moments;

// From [samples, channels, tiles] of those to channel moments.
typedef struct vg_moments_arguments {
    const vg_tile_moments *tile_moments;
    double *channel_moments;
    vg_index channels, tiles, positions;
} vg_moments_arguments;

typedef struct vg_conv_arguments {
    vg_layer layer;
    vg_index batch, in[3], out[3];
    const void *x, *weight, *bias, *dy;
    void *result;
    vg_index first, count;   // im2col3d and col2im3d: the tile of output positions
    vg_index first_d, end_d; // col2im3d: the input planes that it reaches
    vg_index splits, split_length;
    const void *residual; // direct3d's epilogue: these may be NULL, and VG_MAP_COPY
    vg_tile_moments *tile_moments;
    int activation;
    vg_constant slope;
} vg_conv_arguments;

enum { VG_DIRECT_THREADS = 128, VG_DIRECT_D = 4, VG_DIRECT_H = 8, VG_DIRECT_W = 8, VG_DIRECT_CHANNELS = 16 };
enum { VG_DIRECT_HALO = 4096 }; // elements of shared memory for the input

// The input that `size` outputs of a 3x3x3 kernel read on one axis. Rows get an odd pitch, to spread over
// banks.
#define VG_DIRECT_EXTENT(layer, axis, size) (((size)-1) * (layer).stride[axis] + 2 * (layer).dilation[axis] + 1)
#define VG_DIRECT_PITCH(layer) (VG_DIRECT_EXTENT(layer, 2, VG_DIRECT_W) | 1)

enum { VG_WGRAD_OUTPUTS = 32, VG_WGRAD_COLUMNS = 128, VG_WGRAD_STEP = 32 };

#endif
