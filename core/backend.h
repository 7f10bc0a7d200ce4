// The back-end interface. An op describes one kernel call; a back end is a table of rows, and the first row
// that suits the call runs it.
#ifndef VG_CORE_BACKEND_H
#define VG_CORE_BACKEND_H

#include "core/array.h"

// Operands in order; those in brackets may be absent. Starred ones are activations, which arrive in the row's
// layout; all others are planar. Floating-point operands share one type, and labels are i64.
typedef enum vg_kernel {
    VG_KERNEL_CONV_FORWARD,       // x*, weight, [bias] -> y*
    VG_KERNEL_CONV_INPUT_GRAD,    // dy*, weight, [bias] -> dx*; the bias serves transposed convolution
    VG_KERNEL_CONV_WEIGHT_GRAD,   // x*, dy* -> dweight
    VG_KERNEL_MATMUL,             // a*, b*, [bias] -> c*, all matrices
    VG_KERNEL_Q4K_MATMUL,         // the same where b is Q4_K; a is not transposed, and a bias needs b to be
    VG_KERNEL_DEQUANTIZE,         // Q4_K -> values; other kernels get their Q4_K operands this way
    VG_KERNEL_MAP,                // a*, [b*] -> y*
    VG_KERNEL_SUM,                // x* -> scalar, times `factor`
    VG_KERNEL_SPREAD,             // scalar -> y*, times `factor`
    VG_KERNEL_CHANNEL_SUM,        // x* [N, C, ...] -> [C]
    VG_KERNEL_CONCAT,             // x*, [x*], ... -> y*, of any type
    VG_KERNEL_SLICE,              // x* -> y*, of any type
    VG_KERNEL_NORM,               // x*, [weight], [bias] -> y*, statistics [N, 2, C]: mean, 1 / deviation
    VG_KERNEL_NORM_GRAD,          // dy*, x*, statistics, [weight] -> [dx*], [dweight], [dbias]
    VG_KERNEL_SOFTMAX,            // x* -> y*
    VG_KERNEL_SOFTMAX_GRAD,       // dy*, y* -> dx*
    VG_KERNEL_CROSS_ENTROPY,      // logits*, labels -> loss
    VG_KERNEL_CROSS_ENTROPY_GRAD, // logits*, labels, dloss -> dlogits*
    VG_KERNEL_DICE,               // logits*, labels -> loss, terms [N, 2, C]: numerator, denominator
    VG_KERNEL_DICE_GRAD,          // logits*, labels, dloss, terms -> dlogits*
    VG_KERNEL_SGD,                // gradient* -> parameter*, [velocity*], both updated in place
    VG_KERNEL_ADAMW,              // gradient* -> parameter*, mean*, square*, all updated in place
    VG_KERNEL_COUNT
} vg_kernel;

// A convolution from x to y, whichever pass is asked for.
typedef struct vg_conv {
    int64_t batch, groups;
    int64_t group_in, group_out; // channels per group
    int64_t in[3], out[3], kernel[3], stride[3], padding[3], dilation[3];
} vg_conv;

typedef enum vg_map_function {
    VG_MAP_ADD,   // a + b
    VG_MAP_MUL,   // a * b
    VG_MAP_SCALE, // a * constant
    VG_MAP_LEAK,  // a where b > 0, else a * constant
} vg_map_function;

typedef struct vg_update {
    double learning_rate, weight_decay;
    double momentum; // Adam's beta1
    double beta2, eps;
    int64_t step;       // of this parameter, from 1
    bool nesterov;      // SGD with a velocity: step along gradient + momentum * velocity
    bool coupled_decay; // Adam, not AdamW: the decay is added to the gradient
} vg_update;

typedef union vg_kernel_params {
    vg_conv conv;
    struct {
        bool transpose_a, transpose_b;
        bool rounds_a; // to 8 bits, in blocks of 256 along each row; needs f32 and a transposed b
    } matmul;
    struct {
        vg_map_function function;
        double constant;
    } map;
    struct {
        int axis;
        int64_t start; // of a slice
    } along;
    struct {
        double smooth;
        int64_t first_class;
    } dice;
    vg_update update;
    double factor, eps;
} vg_kernel_params;

enum { VG_MAX_INPUTS = 8, VG_MAX_OUTPUTS = 3 };

// Inputs are borrowed. Outputs are described by the op, allocated by vg_run and then the op's to drop.
typedef struct vg_call {
    vg_kernel kernel;
    vg_array in[VG_MAX_INPUTS], out[VG_MAX_OUTPUTS];
    vg_kernel_params params;
    const char *forced_algorithm;
    bool may_overwrite_input; // out[0] may reuse the buffer of in[0], if nothing else refers to that
    double value_if_empty;    // fills the outputs when the activations have no elements
    double term_size;         // for verification: the size of the terms in a result that may cancel to nothing
} vg_call;

typedef enum vg_row_layout { VG_WANTS_PLANAR, VG_WANTS_CHANNELS_LAST, VG_WANTS_EITHER } vg_row_layout;

// How well a row suits a call. A poor one runs only when it is forced.
typedef enum vg_fit { VG_FIT_NONE, VG_FIT_POOR, VG_FIT_GOOD } vg_fit;

// A kernel records its failure on the context, before it changes any operand that is updated in place.
typedef void (*vg_kernel_function)(vg_context *ctx, const vg_call *call);

typedef struct vg_kernel_row {
    vg_kernel kernel;
    const char *algorithm; // NULL ends the table
    vg_row_layout layout;
    vg_kernel_function run;
    vg_fit (*fit)(const vg_context *ctx, const vg_call *call); // NULL suits every call
} vg_kernel_row;

typedef struct vg_backend {
    const char *name;
    const vg_kernel_row *rows;
} vg_backend;

#endif
