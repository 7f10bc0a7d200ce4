// Ready-made networks.
#ifndef VOXGRAD_NN_MODELS_H
#define VOXGRAD_NN_MODELS_H

#include "voxgrad/nn/module.h"

VG_BEGIN_C

typedef struct vg_unet_options {
    int64_t width;   // channels of the first level, doubled at each further one; 16
    int64_t levels;  // 3; input sizes must be multiples of 2^(levels - 1)
    bool checkpoint; // compute most values again in backward: less memory, more time, the same gradients
    uint64_t reserved[16];
} vg_unet_options;

// A U-Net from [N, in_channels, D, H, W] to logits [N, classes, D, H, W]. A stage is twice a 3x3x3 convolution,
// instance norm and leaky ReLU. Its children are "down.i" (stages, of stride 2 after the first), "up.i" (2x2x2
// transposed convolutions), "merge.i" (stages on the concatenation) and "head" (a 1x1x1 convolution).
VG_API vg_module *vg_unet(vg_context *ctx, int64_t in_channels, int64_t classes,
                          const vg_unet_options *options);

#define VG_MAX_UNET_STAGES 12

// One resolution of a U-Net. Triples are along D, H and W.
typedef struct vg_unet_stage {
    int64_t width;          // its channels; required
    int64_t kernel_size[3]; // odd; 3
    int64_t stride[3];      // from the stage before; 2. That of the first stage is 1
    int64_t encoder_depth;  // convolutions, or blocks of a residual encoder; 2
    int64_t decoder_depth;  // convolutions; 2. The last stage has no decoder, and ignores this
    uint64_t reserved[7];
} vg_unet_stage;

typedef struct vg_unet_architecture {
    const vg_unet_stage *stages; // from the finest to the coarsest
    int64_t stage_count;         // from 2 to VG_MAX_UNET_STAGES
    bool residual;               // the encoder is a stem and then residual blocks of two convolutions
    bool no_bias;                // only the heads have one
    double eps;                  // of the instance norms; 1e-5
    double negative_slope;       // of the leaky ReLUs; 0.01. VG_ZERO gives ReLUs
    uint64_t reserved[8];
} vg_unet_architecture;

// nnU-Net's PlainConvUNet or ResidualEncoderUNet, from [N, in_channels, D, H, W] to logits [N, outputs, D, H,
// W]. Each side must be a multiple of the product of its strides. Every stage but the last has a head:
// vg_forward computes only the finest, and vg_forward_many gives ever coarser ones after it, for deep
// supervision.
//
// Parameters have nnU-Net's names, such as "encoder.stages.1.0.convs.0.conv.weight" and
// "decoder.seg_layers.2.bias", and start as those of any layer do. A norm cancels the bias of the convolution
// before it, so that bias is frozen and never added.
VG_API vg_module *vg_staged_unet(vg_context *ctx, int64_t in_channels, int64_t outputs,
                                 const vg_unet_architecture *architecture);

typedef struct vg_resnet_options {
    int64_t width;          // channels of the stem and the first stage, doubled at each further one; 64
    int blocks[4];          // per stage; {2, 2, 2, 2}, which is ResNet-18. A zero after the first ends the list
    bool bottleneck;        // blocks of three convolutions and four times the output channels, as in ResNet-50
    int64_t stem_kernel[3]; // {7, 7, 7}
    int64_t stem_stride[3]; // {2, 2, 2}
    bool no_max_pool;       // leave out the 3x3x3 pooling of stride 2 after the stem
    bool checkpoint;        // make each block a checkpoint
    uint64_t reserved[16];
} vg_resnet_options;

// A ResNet from [N, in_channels, D, H, W] to logits [N, classes], with batch norm. Stages after the first start
// with stride 2. Names and initial values are those of torchvision's ResNet: "conv1", "bn1", "layer1.0.conv1",
// "layer2.0.downsample.0" and "fc".
VG_API vg_module *vg_resnet(vg_context *ctx, int64_t in_channels, int64_t classes,
                            const vg_resnet_options *options);

VG_END_C

#endif
