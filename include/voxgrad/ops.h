// Differentiable operations, with PyTorch's shapes and meaning. Each returns a new tensor in the current scope.
// Floating-point inputs share one type, f32 or f64; only the weight of a convolution or of vg_linear may be
// Q4_K instead. A wrong type, shape or option is an error that names it.
#ifndef VOXGRAD_OPS_H
#define VOXGRAD_OPS_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// ---- Convolution ----

typedef enum vg_conv_algorithm {
    VG_CONV_AUTO = 0,     // chosen by a rule on the shapes
    VG_CONV_IM2COL3D = 1, // forward or weight gradient: unfold, then GEMM
    VG_CONV_DIRECT3D = 2, // forward or input gradient
    VG_CONV_COL2IM3D = 3, // input gradient: GEMM, then gather
    VG_CONV_WGRAD3D = 4,  // weight gradient, direct
} vg_conv_algorithm;

// The algorithm for each pass of a Conv3d. A transposed convolution runs `input_grad` forward and `forward`
// backward. Forcing one that the pass or the back end lacks is an error.
typedef struct vg_conv_algorithms {
    vg_conv_algorithm forward, input_grad, weight_grad;
} vg_conv_algorithms;

// Triples are in D, H, W order, and each value is at most 2^24. A stride or dilation is either left out on all
// three axes or at least 1 on each.
typedef struct vg_conv_options {
    int64_t stride[3];             // 1
    int64_t padding[3];            // zeros added on both sides
    int64_t dilation[3];           // 1
    int64_t groups;                // 1
    int64_t output_padding[3];     // transposed convolution only; less than the stride or the dilation
    vg_conv_algorithms algorithms; // default: the context's
    uint64_t reserved[8];
} vg_conv_options;

// input [N, Cin, D, H, W], weight [Cout, Cin / groups, kD, kH, kW], bias [Cout] or VG_NONE. Each output size is
// (size + 2 padding - dilation (k - 1) - 1) / stride + 1.
VG_API vg_tensor vg_conv3d(vg_tensor input, vg_tensor weight, vg_tensor bias, const vg_conv_options *options);

// input [N, Cin, D, H, W], weight [Cin, Cout / groups, kD, kH, kW], bias [Cout] or VG_NONE. Each output size is
// (size - 1) stride - 2 padding + dilation (k - 1) + output_padding + 1.
VG_API vg_tensor vg_conv_transpose3d(vg_tensor input, vg_tensor weight, vg_tensor bias,
                                     const vg_conv_options *options);

// Forces algorithms for each later convolution whose options do not. VOXGRAD_CONV sets the first choice, as
// three names: "im2col3d,col2im3d,auto".
VG_API bool vg_set_conv_algorithms(vg_context *ctx, vg_conv_algorithms algorithms);

// ---- Layers' arithmetic ----

// input [..., In] times the transpose of weight [Out, In], plus bias [Out] or VG_NONE. Gives [..., Out].
VG_API vg_tensor vg_linear(vg_tensor input, vg_tensor weight, vg_tensor bias);

typedef struct vg_norm_options {
    double eps; // 1e-5, added to the variance
    uint64_t reserved[8];
} vg_norm_options;

// Gives each channel of each sample of input [N, C, ...] mean 0 and variance 1, then applies weight [C] and
// bias [C], either of which may be VG_NONE. Fails unless a channel has at least two elements.
VG_API vg_tensor vg_instance_norm(vg_tensor input, vg_tensor weight, vg_tensor bias,
                                  const vg_norm_options *options);

// x where x > 0, else negative_slope * x.
VG_API vg_tensor vg_leaky_relu(vg_tensor input, double negative_slope);

// exp(x) / sum(exp(x)) along `axis`. A negative axis counts from the end.
VG_API vg_tensor vg_softmax(vg_tensor input, int axis);

// ---- Elementwise and reductions ----

// a + b, for equal shapes.
VG_API vg_tensor vg_add(vg_tensor a, vg_tensor b);

// a * b, for equal shapes.
VG_API vg_tensor vg_mul(vg_tensor a, vg_tensor b);

// input * factor.
VG_API vg_tensor vg_mul_scalar(vg_tensor input, double factor);

// The sum of all elements, as a scalar.
VG_API vg_tensor vg_sum(vg_tensor input);

// The mean of all elements, as a scalar; NaN if there are none.
VG_API vg_tensor vg_mean(vg_tensor input);

// ---- Shape and type: these take integer tensors too ----

// The same elements in row-major order under another shape. One size may be -1, and is then inferred.
VG_API vg_tensor vg_reshape(vg_tensor input, vg_shape shape);

// Joins `count` tensors along `axis`; their other sizes must be equal. A negative axis counts from the end.
VG_API vg_tensor vg_cat(vg_context *ctx, const vg_tensor *inputs, int64_t count, int axis);

// Converts to another type, or from Q4_K to f32 or f64. Gradients pass between f32 and f64 only.
VG_API vg_tensor vg_cast(vg_tensor input, vg_dtype dtype);

// ---- Losses: logits [N, C, ...] and integer labels [N, ...] give a scalar ----
// A label outside 0 to C - 1 is an error that gives its value and position.

typedef struct vg_cross_entropy_options {
    uint64_t reserved[16];
} vg_cross_entropy_options;

// The mean over all positions of -log softmax(logits)[label].
VG_API vg_tensor vg_cross_entropy(vg_tensor logits, vg_tensor labels, const vg_cross_entropy_options *options);

typedef struct vg_soft_dice_options {
    double smooth;           // 1e-5
    bool include_background; // score class 0 too
    uint64_t reserved[8];
} vg_soft_dice_options;

// 1 - the mean over samples and foreground classes of (2 sum(p t) + smooth) / (sum(p) + sum(t) + smooth), where
// p is softmax(logits) and t is 1 at the label.
VG_API vg_tensor vg_soft_dice(vg_tensor logits, vg_tensor labels, const vg_soft_dice_options *options);

VG_END_C

#endif
