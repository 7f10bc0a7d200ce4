// What the host and the kernels on packed values agree on. storage.h explains the form. This is both C and CUDA
// C++ without system headers, and pointers are device addresses.
#ifndef VG_KERNELS_CUDA_PACKED_DEVICE_PACKED_H
#define VG_KERNELS_CUDA_PACKED_DEVICE_PACKED_H

#include "kernels/shared/index_tables.h"

enum { VG_CHUNK_BYTES = 16 };

// A packed tensor. With factors, each value is normalised as it is read, and then multiplied by `leak` if it
// is negative. Factors are [sample][channel][slope, offset], with zeros up to a multiple of 8 channels.
typedef struct vg_packed_part {
    void *values;
    const float *factors; // may be NULL
    int channels, chunks; // of each voxel
    int factor_step;      // in channels, from one sample to the next
    float leak;           // 1 for no activation, 0 for ReLU
} vg_packed_part;

// One tensor, or two whose chunks follow each other. An absent second part is all zeros.
typedef struct vg_packed_operand {
    vg_packed_part parts[2];
} vg_packed_operand;

// n / value is n * multiplier >> shift, for any n below 2^31.
typedef struct vg_divisor {
    unsigned value, multiplier, shift;
} vg_divisor;

// ---- Streaming kernels ----

// A block takes `span` neighbouring chunks, a group, from each voxel in one slice of one sample. A thread keeps
// to one chunk, so whatever belongs to its channels stays in registers.
typedef struct vg_stream_grid {
    vg_index voxels, slice_length;
    int samples, slices, groups, span;
} vg_stream_grid;

enum { VG_WIDEST_SPAN = 32 };

// Between a packed tensor and some channels of a planar one. With a gradient, unpacking gives that gradient,
// taken back through the activation of `packed`.
typedef struct vg_repack_arguments {
    vg_stream_grid grid;
    vg_packed_part packed;
    const void *gradient;
    float *planar;
    vg_index sample_step;
} vg_repack_arguments;

// Channel c * taps + k of voxel w becomes channel c of planar voxel w * stride - padding + k * dilation.
typedef struct vg_fold_arguments {
    const float *planar;
    vg_packed_part packed;
    vg_index samples, lines; // a line is all voxels of one depth and height
    int channels, width, folded_width, taps, stride, padding, dilation;
} vg_fold_arguments;

typedef struct vg_packed_map_arguments {
    vg_stream_grid grid;
    vg_packed_part in[2], out;
    float constant;
} vg_packed_map_arguments;

typedef struct vg_packed_norm_arguments {
    vg_stream_grid grid;
    vg_packed_part x;
    struct vg_tile_moments *tile_moments; // [sample][channel][tile]
    vg_index tiles;
    const float *weight, *bias, *mean, *variance;
    float *factors, *padded_factors, *statistics, *moments;
    int group, over_batch;
    double eps;
} vg_packed_norm_arguments;

// Sums over the voxels. Each block leaves its own, and the last block to end adds them in order.
typedef struct vg_voxel_sums {
    float *of_slices; // [slice][sample][sum][padded channel], followed by one more slice for the totals
    unsigned *ticket; // counts the blocks that have ended, and is zero between launches
} vg_voxel_sums;

// The factors of x are those of the activation that dy still has to pass through.
typedef struct vg_packed_norm_grad_arguments {
    vg_stream_grid grid;
    vg_packed_part x, dy, dx;
    vg_voxel_sums sums;
    const float *statistics, *weight;
    float *coefficients; // [sample][3][channel], of dx = first dy + second x + third
    float *weight_grad, *bias_grad;
    int group, over_batch, fixed;
} vg_packed_norm_grad_arguments;

typedef struct vg_channel_sum_arguments {
    vg_stream_grid grid;
    vg_packed_part x;
    vg_voxel_sums sums;
    float *result;
    int over_batch;
    float divisor;
} vg_channel_sum_arguments;

// The grid lies over y. Winners are planar.
typedef struct vg_packed_resample_arguments {
    vg_stream_grid grid;
    vg_packed_part x, y;
    vg_tap_table table;
    vg_divisor height, width; // of y
    int *winners;
} vg_packed_resample_arguments;

typedef struct vg_packed_dropout_arguments {
    vg_stream_grid grid;
    vg_packed_part x, y;
    unsigned key[2], threshold;
    int whole_channels;
    float scale;
} vg_packed_dropout_arguments;

// From [splits, count] to [count].
typedef struct vg_split_sum_arguments {
    const float *of_splits;
    float *result;
    vg_index count;
    int splits, sharers; // the latter: how many threads divide the splits of an element
} vg_split_sum_arguments;

// ---- A head and its losses ----

// Sums over the voxels of one sample, for one class. All that either loss needs follows from them.
typedef struct vg_class_sums {
    float probability;                 // at every voxel
    float count, overlap, information; // at the voxels of that class: of 1, of p and of -log p
} vg_class_sums;

// One loss from the sums. Without `labels`, there is none.
typedef struct vg_head_loss {
    const void *labels;
    int label_bytes, is_dice;
    const float *class_weight;
    float *value, *terms;
    vg_index first_class, ignored;
    double smooth;
    int together;   // the samples in one Dice score
    int takes_mean; // of cross-entropy, and not the sum
} vg_head_loss;

// A block takes one slice of a sample, and `span` lanes take one voxel. Without x, the logits are given.
typedef struct vg_head_arguments {
    vg_stream_grid grid;
    vg_packed_part x;
    const float *weight, *bias;
    float *logits;
    vg_voxel_sums sums; // [slice][sample][class] of vg_class_sums
    vg_head_loss loss;
} vg_head_arguments;

// With labels, `planar` holds the logits, and dy is the gradient of the losses that have a scale. Otherwise it
// holds dy. Any of the results may be NULL. x has values only if the weight's gradient is wanted.
typedef struct vg_head_grad_arguments {
    vg_stream_grid grid;
    vg_packed_part x;
    const float *weight, *planar;
    const void *labels;
    int label_bytes;
    const float *entropy_scale, *class_weight, *total_weight, *dice_scale, *dice_terms;
    vg_index first_class, ignored;
    void *dx;
    float *weight_grad, *bias_grad;
    vg_voxel_sums
        sums; // [block][class][padded channel], and four more in each row of which the first is the bias's
} vg_head_grad_arguments;

// ---- Depthwise convolutions ----

// With tap k, output u of a tile reads entry (u * stride + k - skip) / classes of its halo, if that is a whole
// number. Going forward there is one class. Going backward the stride is 1, and the taps are reversed.
typedef struct vg_depthwise_axis {
    int taps, stride, classes, skip;
    int patch, halo; // the outputs of a thread, and the entries of a block
} vg_depthwise_axis;

// The constants of depthwise.cu. A tile is `depth` patches deep, and two high and wide.
typedef struct vg_depthwise_blocking {
    int element_bytes, is_wgrad, depth, threads;
    vg_depthwise_axis axes[3];
} vg_depthwise_blocking;

// Entry or output i of a phase is voxel origin + phase * phase_step + i * step. depthwise.c explains phases.
typedef struct vg_depthwise_side {
    int size[3], origin[3], step[3], phase_step[3];
} vg_depthwise_side;

typedef struct vg_depthwise_walk {
    vg_depthwise_side in, out;
    vg_divisor tiles[3], phases[3], gaps[3];
    int has_phases;
} vg_depthwise_walk;

typedef struct vg_depthwise_arguments {
    vg_depthwise_walk walk;
    vg_packed_part x, y;
    vg_divisor sectors;
    int sample_tiles, backwards, quantized;
    float leak;
    const void *weight, *residual;
    const float *bias;
    struct vg_tile_moments *tile_moments;
} vg_depthwise_arguments;

typedef struct vg_depthwise_wgrad_arguments {
    vg_depthwise_walk walk;
    vg_packed_part x, dy;
    vg_divisor sectors;
    int tile_count, splits;
    float *result; // [split][the weight's shape]
} vg_depthwise_wgrad_arguments;

// ---- Weights ----

// A weight as one pass multiplies by it: [step][tap][row][2 chunks], where a row is an output channel of that
// pass and a step is two chunks of its input channels. A seam is where a second part begins, or the count.
typedef struct vg_weight_order {
    int outputs, output_seam, inputs, input_seam, rows, steps;
    unsigned tap_order[3];   // on each axis, a hexadecimal digit for each tap: its index in the weight
    unsigned char taps[3];   // after folding
    unsigned char fold;      // taps along W that have become input channels; 1 for none
    unsigned char backwards; // the weight's first axis is the pass's input
    unsigned char run;       // neighbouring outputs whose sums one thread is to hold
    unsigned char quantized, element_bytes;
} vg_weight_order;

typedef struct vg_weight_job {
    const void *from;
    void *to;
    vg_weight_order order;
    unsigned end_block;
} vg_weight_job;

enum { VG_MOST_WEIGHT_JOBS = 64 }; // which fill the 4 KiB that a kernel's arguments may have

typedef struct vg_weight_arguments {
    vg_weight_job jobs[VG_MOST_WEIGHT_JOBS];
} vg_weight_arguments;

// ---- Convolutions on tensor cores ----

enum { VG_MOST_TAPS = 8, VG_MOST_CLASSES = 4 }; // on each axis

// A box of voxels in shared memory, stored as [chunk][depth][height][place]. Along W the entries are sorted by
// their remainder over `stride`, so that those which one tap reads for neighbouring outputs are neighbours too.
typedef struct vg_box {
    int extent[3], step[3]; // entries, and the tensor's voxels from one entry to the next
    int stride, row;        // the latter counts the places
    int chunks, pitch;      // the latter is from one chunk to the next, in units of 16 bytes
} vg_box;

// Position i of a tile reads entry i * stride + offset[k] of the halo with tap k, for its output
// i * classes + class_of[k]. With one class, and along D, offset[k] is k * spacing and the tables are unused.
typedef struct vg_mma_axis {
    int tile, stride, spacing, taps, classes;
    int offset[VG_MOST_TAPS], class_of[VG_MOST_TAPS];
} vg_mma_axis;

// The constants of mma_conv.cu and mma_wgrad.cu, which say what they mean. Channel counts and sizes are not
// among them, so that layers can share a kernel.
typedef struct vg_mma_blocking {
    int element_bytes;
    int m_tiles, n_tiles;          // of each warp
    int m_warps, n_warps, k_warps; // of each block
    int resident;                  // blocks on a multiprocessor at once, which share its registers
    int step_unroll, width_unroll; // mma_conv
    int row_unroll, fold;          // mma_wgrad
    vg_box halo;
    vg_mma_axis axes[3];
} vg_mma_blocking;

// The taps along D that one class of output planes has, and the plane that the first reads for position 0.
typedef struct vg_mma_planes {
    int first_tap, taps, origin;
} vg_mma_planes;

// How the halo tiles lie over the input.
typedef struct vg_mma_walk {
    int size[3], origin[3]; // origin[0] is unused
    vg_mma_planes planes[VG_MOST_CLASSES];
    int plane_spacing;
    vg_divisor tiles[3];
} vg_mma_walk;

typedef struct vg_mma_conv_arguments {
    vg_mma_walk walk;
    vg_packed_operand x, y;
    int out[3], rows, steps, depth_taps;
    vg_divisor row_blocks;
    const void *weight, *residual;
    const float *bias;
    float leak;
    struct vg_tile_moments *tile_moments;
} vg_mma_conv_arguments;

typedef struct vg_mma_wgrad_arguments {
    vg_mma_walk walk;
    vg_packed_operand x, dy;
    int out[3], tile_count, splits, depth_taps;
    vg_divisor m_blocks, n_blocks, plane_blocks;
    float *result; // [split][the weight's shape]
    vg_index weight_count;
} vg_mma_wgrad_arguments;

#endif
