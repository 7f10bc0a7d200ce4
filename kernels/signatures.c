#include "kernels/signatures.h"

static const vg_kernel_signature signatures[VG_KERNEL_COUNT] = {
    [VG_KERNEL_CONV_FORWARD] = {"conv_forward", 0x9, 0x1, .fixed_out = 0x2},
    [VG_KERNEL_CONV_INPUT_GRAD] = {"conv_input_grad", 0x9, 0x1, .fixed_out = 0x2},
    [VG_KERNEL_CONV_WEIGHT_GRAD] = {"conv_weight_grad", 0x3, .activations_out = 0x4},
    [VG_KERNEL_MATMUL] = {"matmul", 0x3, .activations_out = 0x1},
    [VG_KERNEL_Q4K_MATMUL] = {"q4k_matmul", 0x1, .activations_out = 0x1},
    [VG_KERNEL_DEQUANTIZE] = {"dequantize", 0x1, .activations_out = 0x1},
    [VG_KERNEL_CONVERT] = {"convert", 0x1, .activations_out = 0x1},
    [VG_KERNEL_EVALUATE] = {"evaluate", 0x1, .activations_out = 0x1},
    [VG_KERNEL_MAP] = {"map", 0x7, .activations_out = 0x1},
    [VG_KERNEL_REDUCE] = {"reduce", 0x1, .activations_out = 0x1},
    [VG_KERNEL_ARGMAX] = {"argmax", 0x1, 0x1, .fixed_out = 0x1},
    [VG_KERNEL_DROPOUT] = {"dropout", 0x1, .activations_out = 0x1},
    [VG_KERNEL_CONCAT] = {"concat", 0xFF, .activations_out = 0x1},
    [VG_KERNEL_REARRANGE] = {"rearrange", 0x1, .activations_out = 0x1},
    [VG_KERNEL_RESAMPLE] = {"resample", 0x1, .activations_out = 0x1},
    [VG_KERNEL_RESAMPLE_GRAD] = {"resample_grad", 0x1, .activations_out = 0x1},
    [VG_KERNEL_MAX_POOL] = {"max_pool", 0x1, 0x3, .fixed_out = 0x2},
    [VG_KERNEL_MAX_POOL_GRAD] = {"max_pool_grad", 0x3, 0x1, .fixed_in = 0x2},
    [VG_KERNEL_NORM] = {"norm", 0x1, 0x1, .fixed_in = 1 << VG_NORM_CHANNEL_MOMENTS},
    [VG_KERNEL_NORM_GRAD] = {"norm_grad", 0x3, .activations_out = 0x1},
    [VG_KERNEL_TRACK_MOMENTS] = {"track_moments", 0x1, 0, .in_place = true},
    [VG_KERNEL_ROW_NORM] = {"row_norm", 0x1, .activations_out = 0x1},
    [VG_KERNEL_ROW_NORM_GRAD] = {"row_norm_grad", 0x3, .activations_out = 0x3},
    [VG_KERNEL_SOFTMAX] = {"softmax", 0x1, .activations_out = 0x1},
    [VG_KERNEL_SOFTMAX_GRAD] = {"softmax_grad", 0x3, .activations_out = 0x1},
    [VG_KERNEL_CROSS_ENTROPY] = {"cross_entropy", 0x1, .activations_out = 0, .has_labels = true},
    [VG_KERNEL_CROSS_ENTROPY_GRAD] = {"cross_entropy_grad", 0x1, .activations_out = 0x1, .has_labels = true},
    [VG_KERNEL_DICE] = {"dice", 0x1, .activations_out = 0, .has_labels = true},
    [VG_KERNEL_DICE_GRAD] = {"dice_grad", 0x1, .activations_out = 0x1, .has_labels = true},
    [VG_KERNEL_SGD] = {"sgd", 0x1, 0x3, .in_place = true},
    [VG_KERNEL_ADAMW] = {"adamw", 0x1, 0x7, .in_place = true},
    [VG_KERNEL_SUM_SQUARES] = {"sum_squares", 0x1, 0, .fixed_out = 0x1, .in_place = true},
    [VG_KERNEL_SCALE] = {"scale", 0x1, 0x1, .in_place = true},
};

const vg_kernel_signature *vg_signature_of(vg_kernel kernel) {
    return &signatures[kernel];
}
