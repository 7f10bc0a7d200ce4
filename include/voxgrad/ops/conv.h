// Convolution.
#ifndef VOXGRAD_OPS_CONV_H
#define VOXGRAD_OPS_CONV_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

typedef enum vg_conv_algorithm {
    VG_CONV_AUTO = 0,        // chosen by a rule on the shapes
    VG_CONV_IM2COL3D = 1,    // forward or weight gradient: unfold, then GEMM
    VG_CONV_DIRECT3D = 2,    // forward or input gradient
    VG_CONV_COL2IM3D = 3,    // input gradient: GEMM, then gather
    VG_CONV_WGRAD3D = 4,     // weight gradient, direct
    VG_CONV_WINOGRAD3D = 5,  // any pass, on cpu: fewer multiplications, and more rounding
    VG_CONV_MMA3D = 6,       // any pass, on a GPU's tensor cores; needs the precision tf32 or mixed
    VG_CONV_DEPTHWISE3D = 7, // any pass, on a GPU, with a group for each channel; needs tf32 or mixed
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
    bool same_padding; // instead of `padding`: keep the size, with an odd zero at the end; needs stride 1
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

// Allows the automatic choice to be VG_CONV_WINOGRAD3D, as it does at first unless VOXGRAD_WINOGRAD=0. Without
// it, convolutions only multiply and add the given values: they are exact on small integers, and a NaN or an
// infinity reaches only the outputs whose kernel covers it. Returns the former setting.
VG_API bool vg_set_winograd(vg_context *ctx, bool allowed);

VG_END_C

#endif
