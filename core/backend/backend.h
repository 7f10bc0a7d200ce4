// The back-end interface. An op describes one kernel call; a back end is a table of rows, and the first row
// that suits the call runs it.
#ifndef VG_CORE_BACKEND_BACKEND_H
#define VG_CORE_BACKEND_BACKEND_H

#include "core/backend/map_functions.h"
#include "core/tensor/array.h"

// Operands in order; those in brackets may be absent. Starred ones are activations, which arrive in the row's
// layout; all others are planar. Floating-point operands share one type. Every operand arrives in a type of the
// row's, unless its type is given here.
typedef enum vg_kernel {
    VG_KERNEL_CONV_FORWARD,     // x*, weight, [bias], [residual*] -> y*, [channel moments]; see vg_call
    VG_KERNEL_CONV_INPUT_GRAD,  // dy*, and the same -> dx*, and the same; it is transposed convolution too
    VG_KERNEL_CONV_WEIGHT_GRAD, // x*, dy*, [weight] -> dweight, [dbias], [dx*]; see VG_GIVES_ALL_GRADIENTS
    VG_KERNEL_MATMUL,           // a*, b*, [bias] -> c*, all matrices, or without a bias equal stacks of them
    VG_KERNEL_Q4K_MATMUL,       // the same where b is Q4_K; a is not transposed, and a bias needs b to be
    VG_KERNEL_DEQUANTIZE,       // Q4_K, [a, b] -> values; other kernels get their Q4_K operands this way
    VG_KERNEL_CONVERT,          // x -> y, in the type and the layout that y is described with
    VG_KERNEL_EVALUATE,         // a formula* -> its values*; a back end without it is given no formulas
    VG_KERNEL_MAP,              // a*, [b*], [c*] -> y*, all of one rank; an input's sizes of 1 broadcast
    VG_KERNEL_REDUCE,           // x* -> y* of the same rank, over the axes where y has size 1
    VG_KERNEL_ARGMAX,           // x* -> indices*: i64, of size 1 along the axis
    VG_KERNEL_DROPOUT,          // x* -> y*
    VG_KERNEL_CONCAT,           // x*, [x*], ... -> y*, of any type
    VG_KERNEL_REARRANGE,        // x* -> y*, of any type
    VG_KERNEL_GATHER,           // x, indices*, [winners] -> y, of any type; see vg_indexing
    VG_KERNEL_SCATTER,          // source, indices*, [x] -> y, [winners], likewise; without x, into zeros
    VG_KERNEL_GRID_SAMPLE,      // x*, grid -> y*
    VG_KERNEL_GRID_SAMPLE_GRAD, // dy*, grid, [x*] -> [dx*], [dgrid]; the last needs x
    VG_KERNEL_RESAMPLE,         // x* -> y*, a weighted sum over each footprint
    VG_KERNEL_RESAMPLE_GRAD,    // dy* -> dx*
    VG_KERNEL_MAX_POOL,         // x* -> y*, [winners*]: i32, each a row-major place in the kernel
    VG_KERNEL_MAX_POOL_GRAD,    // dy*, winners* -> dx*
    VG_KERNEL_NORM,             // x*, [weight], [bias], [mean, variance], [channel moments]
                                // -> y*, statistics, [moments]
    VG_KERNEL_NORM_GRAD,        // dy*, x*, statistics, [weight] -> [dx*], [dweight], [dbias]
    VG_KERNEL_TRACK_MOMENTS,    // moments* -> running mean, running variance, both updated in place
    VG_KERNEL_ROW_NORM,         // x* [M, L], [weight], [bias] -> y*, statistics [M, 2]: mean, 1 / deviation
    VG_KERNEL_ROW_NORM_GRAD,    // dy*, x*, statistics, [weight] -> [dx*], [dy* times the normalised x]
    VG_KERNEL_SOFTMAX,          // x* -> y*
    VG_KERNEL_SOFTMAX_GRAD,     // dy*, y* -> dx*
    VG_KERNEL_CROSS_ENTROPY,    // logits*, labels, [weight] -> loss, total weight: what the sum was divided by
    VG_KERNEL_CROSS_ENTROPY_GRAD, // logits*, labels, [weight], dloss, total weight -> dlogits*
    VG_KERNEL_DICE,               // logits*, labels -> loss, terms [N, 2, C]: numerator, denominator
    VG_KERNEL_DICE_GRAD,          // logits*, labels, absent, dloss, terms -> dlogits*
    VG_KERNEL_SGD,                // gradient* -> parameter*, [velocity*], both updated in place
    VG_KERNEL_ADAMW,              // gradient* -> parameter*, mean*, square*, all updated in place
    VG_KERNEL_SUM_SQUARES,        // gradient* -> total: an f64 scalar, to which it adds in f64
    VG_KERNEL_SCALE,              // gradient* -> the same gradient*, updated in place
    VG_KERNEL_COUNT
} vg_kernel;

// A convolution from x to y, whichever pass is asked for.
typedef struct vg_conv {
    int64_t batch, groups;
    int64_t group_in, group_out; // channels per group
    int64_t in[3], out[3], kernel[3], stride[3], padding[3], dilation[3];
} vg_conv;

typedef struct vg_map {
    vg_map_function function;
    double constant, high;
} vg_map;

// Element i in row-major order, or its channel i of [N, C], is kept if its hash reaches `threshold`. With
// mix(h) = h ^= h >> 16, h *= 0x85EBCA6B, h ^= h >> 13, h *= 0xC2B2AE35, h ^= h >> 16 (MurmurHash3's last
// step), the hash is mix(mix(i + key[0]) ^ key[1]) in 32 bits. Philox would cost more than the memory traffic.
typedef struct vg_dropout_params {
    uint32_t key[2], threshold;
    bool whole_channels;
    double scale; // of what is kept
} vg_dropout_params;

// Index i on axis k of the view stands for index start[k] + i step[k] on axis order[k] of the base. The input
// is the base and the output the view, or the reverse. Output elements that stand for no input get `fill`.
typedef struct vg_view {
    int64_t start[VG_MAX_RANK], step[VG_MAX_RANK];
    uint8_t order[VG_MAX_RANK];
    bool writes_base;
    double fill;
} vg_view;

// A gather reads from a base, which is x, and a scatter writes into one, which is y. The other side is dense:
// its element [i][j][k] belongs to the base's [i][indices[i][j][k]][k], for axis 1. All operands have one rank.
// The indices' sizes of 1 broadcast, and a source may be a single element.
//
// Winners are i64, in the base's shape. Each is 1 plus the row-major number of the element of the source that
// was written there last, or 0 for none. A gather that has them gives 0 for the elements that did not win.
typedef struct vg_indexing {
    int axis;
    bool adds;            // a scatter adds its source, and has no winners; integers wrap around
    bool allows_negative; // indices, which count from the end
    vg_shape given;       // the indices' shape as the user knows it, for the message about a bad one
} vg_indexing;

// A channel of x has fewer than 2^31 voxels, and an axis at most 2^24.
typedef struct vg_grid_sampling {
    vg_grid_padding padding;
    bool nearest, align_corners;
} vg_grid_sampling;

typedef enum vg_resampling_kind {
    VG_RESAMPLE_POOL, // pooling
    VG_RESAMPLE_ADAPTIVE,
    VG_RESAMPLE_NEAREST,
    VG_RESAMPLE_LINEAR,
    VG_RESAMPLE_REFLECT, // the last three are padding
    VG_RESAMPLE_REPLICATE,
    VG_RESAMPLE_CIRCULAR,
} vg_resampling_kind;

// Which inputs each output of a volume reads, on each of D, H and W.
typedef struct vg_resampling {
    vg_resampling_kind kind;
    int64_t kernel[3], stride[3], padding[3], dilation[3];
    double scale[3]; // of interpolation: input voxels per output voxel
    // With align_corners, positions have no shift by half a voxel. VG_RESAMPLE_NEAREST without it is
    // nearest-exact.
    bool align_corners, counts_padding;
    int64_t divisor; // of a pooled sum, or 0 for its size
} vg_resampling;

// Statistics are [N, 2, C], or [1, 2, C] over the batch: each channel's mean and 1 / deviation. Moments are
// [2, C]: the batch's mean and unbiased variance. Channel moments are f64 [N, 2, C]: the mean and the biased
// variance of each channel of each sample, which save a norm its first pass over x.
typedef struct vg_norm {
    double eps;
    double momentum; // the moments' share in the running values
    int64_t group;   // neighbouring channels that share their statistics
    bool over_batch;
    bool fixed; // the inputs give the mean and the variance
} vg_norm;

// Dice over the batch gives every sample the same terms: the batch's, divided by the number of samples. The
// gradient of the samples' mean score is then that of the batch's score, so its kernel need not know.
typedef struct vg_class_loss {
    int64_t ignored;          // a label that is skipped; 0 for a Dice without `ignores`, which scores it
    double smoothing, gamma;  // of cross-entropy; at most one is not zero
    double smooth;            // of Dice
    int64_t first_class;      // likewise
    bool ignores, over_batch; // likewise
    vg_reduction reduction;   // of cross-entropy; with VG_REDUCTION_NONE, loss and dloss have the labels' shape
} vg_class_loss;

// The label whose positions Dice skips. Without one this is -1, which the check of the labels refuses.
static inline int64_t vg_dice_ignored(const vg_class_loss *loss) {
    return loss->ignores ? loss->ignored : -1;
}

typedef struct vg_update {
    double learning_rate, weight_decay;
    double momentum; // Adam's beta1
    double beta2, eps;
    int64_t step;       // of this parameter, from 1
    bool nesterov;      // SGD with a velocity: step along gradient + momentum * velocity
    bool coupled_decay; // Adam, not AdamW: the decay is added to the gradient
    double factor;      // of VG_KERNEL_SCALE, which reads nothing else
} vg_update;

typedef union vg_kernel_params {
    vg_conv conv;
    struct {
        bool transpose_a, transpose_b;
        bool rounds_a; // to 8 bits, in blocks of 256 along each row; needs f32 and a transposed b
    } matmul;
    vg_map map;
    struct {
        bool takes_max; // else the sum, over `divisor`
        double divisor;
        unsigned axes; // a bit for each, which only the backward rules need
    } reduce;
    struct {
        int axis;
        bool logarithm; // of a softmax
    } along;
    vg_dropout_params dropout;
    vg_view view;
    vg_indexing indexing;
    vg_grid_sampling grid;
    vg_resampling resampling;
    vg_norm norm;
    vg_class_loss loss;
    vg_update update;
} vg_kernel_params;

enum { VG_MAX_INPUTS = 8, VG_MAX_OUTPUTS = 3 };
enum { VG_CONV_RESIDUAL = 3, VG_NORM_CHANNEL_MOMENTS = 5 }; // among the inputs

// Inputs are borrowed. Outputs are described by the op, allocated by vg_run and then the op's to drop.
typedef struct vg_call {
    vg_kernel kernel;
    vg_array in[VG_MAX_INPUTS], out[VG_MAX_OUTPUTS];
    vg_kernel_params params;
    // A convolution's epilogue makes y = activation(convolution + bias + residual), and measures that y. The
    // activation is VG_MAP_COPY, VG_MAP_RELU or VG_MAP_LEAKY_RELU. Only fusion asks for any of it.
    vg_map activation;
    vg_conv_algorithm forced_algorithm;
    bool gives_gradient;      // the call is part of a backward pass
    bool may_overwrite_input; // out[0] may reuse the buffer of in[0], if nothing else refers to that
    double value_if_empty;    // fills the outputs when the activations have no elements
    double term_size;         // for verification: the size of the terms in a result that may cancel to nothing
    const char *op;           // set by vg_run, for a kernel's messages
} vg_call;

// One parameter's call of an optimizer's kernel, or of one that clips gradients. All arrays are borrowed.
typedef struct vg_update_part {
    const vg_array *gradient;            // NULL leaves the parameter out
    const vg_array *out[VG_MAX_OUTPUTS]; // never NULL, but a state may be absent
    vg_update settings;                  // only the rate, the decay and the step may differ between the parts
    bool is_done;                        // false until the parameter has been updated
} vg_update_part;

typedef struct vg_updates {
    vg_kernel kernel;
    vg_update_part *parts;
    int64_t count; // at least 1
} vg_updates;

// A set of layouts has a bit for each.
#define VG_LAYOUT(layout) (1U << (layout))
enum {
    VG_ONLY_PLANAR = VG_LAYOUT(VG_PLANAR),
    VG_ONLY_CHANNELS_LAST = VG_LAYOUT(VG_CHANNELS_LAST),
    VG_EITHER_LAYOUT = VG_ONLY_PLANAR | VG_ONLY_CHANNELS_LAST
};

// What a row can do beyond its plain kernel. kernels/fusion/ has the rules that use it, and formula.h the
// formulas.
enum {
    // An activation that it reads may be such a formula. The bits are in the order of vg_formula_kind.
    VG_READS_NORMALIZED = 1 << 0,
    VG_READS_ACTIVATION_GRAD = 1 << 1, // as a norm's dy, where the formula is over that norm's own x
    VG_READS_CONCATENATED = 1 << 2,
    VG_READS_PACKED = 1 << 3, // also inside the others, and as a norm's channel moments
    VG_READS_BF16 = 1 << 4,   // also inside the others
    // Its first output may be such a formula, and it then writes the factors, or the parts.
    VG_WRITES_NORMALIZED = 1 << 5,
    VG_WRITES_CONCATENATED = 1 << 6,
    // Its outputs, or their parts, arrive without memory. It gives each one memory or a packed formula.
    VG_WRITES_PACKED = 1 << 7,
    // The parts of a convolution's epilogue, and a norm's use of the last.
    VG_EPILOGUE_RESIDUAL = 1 << 8,
    VG_EPILOGUE_ACTIVATION = 1 << 9,
    VG_EPILOGUE_MOMENTS = 1 << 10,
    VG_READS_MOMENTS = 1 << 11,
    VG_WHOLE_EPILOGUE = VG_EPILOGUE_RESIDUAL | VG_EPILOGUE_ACTIVATION | VG_EPILOGUE_MOMENTS,
    // In a backward pass, the tape's sum of two gradients may become the residual.
    VG_EPILOGUE_GRADIENT_SUM = 1 << 12,
    // A head waits for a loss, whose row reads that formula: it runs the head too, and stores the logits.
    VG_WAITS_FOR_LOSS = 1 << 13,
    VG_READS_HEAD = 1 << 14,
    VG_READS_LOSS_GRAD = 1 << 15,
    // A weight gradient's row gives the convolution's other gradients in the same pass. No other row is asked
    // to.
    VG_GIVES_ALL_GRADIENTS = 1 << 16,
    // A row that dequantizes adds an adapter's b a, each a matrix by its first axis. No other row is asked to.
    VG_ADDS_LOW_RANK = 1 << 17
};

// How well a row suits a call. A poor one runs only when it is forced.
typedef enum vg_fit { VG_FIT_NONE, VG_FIT_POOR, VG_FIT_GOOD } vg_fit;

// A kernel records its failure on the context, before it changes any operand that is updated in place.
typedef void (*vg_kernel_function)(vg_context *ctx, const vg_call *call);

// A row states what it takes, and dispatch converts whatever else it is given.
typedef struct vg_kernel_row {
    vg_kernel kernel;
    const char *name; // which no other row of the back end has; NULL ends the table
    unsigned types;   // a set of VG_TYPE
    unsigned layouts; // a set of VG_LAYOUT, for its activations
    vg_kernel_function run;
    vg_fit (*fit)(const vg_context *ctx, const vg_call *call); // NULL suits every call
    vg_conv_algorithm algorithm;                               // that forces this row, if it is a convolution's
    unsigned fusions;
    // A row of the kernels in vg_update_part may run all parameters' calls together, on planar arrays. It skips
    // those that are empty.
    void (*run_updates)(vg_context *ctx, const char *op, const vg_updates *step);
    // If set, says whether the first output may arrive as VG_FORMULA_BF16, for the row to write that.
    bool (*gives_bf16)(const vg_context *ctx, const vg_call *call);
} vg_kernel_row;

typedef struct vg_backend {
    const char *name;
    const vg_kernel_row *rows;
    bool on_device; // its kernels read and write the memory of the context's device
} vg_backend;

static inline bool vg_runs_on_device(const vg_context *ctx) {
    return ctx->backend && ctx->backend->on_device;
}

#endif
