#include "kernels/reference/kernels.h"
#include "kernels/reference/reference.h"

static void convert(vg_context *ctx, const vg_call *call) {
    vg_array_copy(ctx, &call->out[0], &call->in[0]);
}

// These rows take no f32, so dispatch widens it for them.
enum { F64 = VG_TYPE(VG_F64) };

static const vg_kernel_row rows[] = {
    {VG_KERNEL_CONV_FORWARD, "im2col3d", F64, VG_ONLY_PLANAR, .run = vg_reference_conv_forward,
     .algorithm = VG_CONV_IM2COL3D},
    {VG_KERNEL_CONV_INPUT_GRAD, "col2im3d", F64, VG_ONLY_PLANAR, .run = vg_reference_conv_input_grad,
     .algorithm = VG_CONV_COL2IM3D},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "im2col3d_weight_grad", F64, VG_ONLY_PLANAR,
     .run = vg_reference_conv_weight_grad, .algorithm = VG_CONV_IM2COL3D},
    {VG_KERNEL_MATMUL, "openblas_matmul", F64, VG_ONLY_PLANAR, .run = vg_reference_matmul},
    {VG_KERNEL_Q4K_MATMUL, "openblas_q4k_matmul", F64, VG_ONLY_PLANAR, .run = vg_reference_q4k_matmul},
    {VG_KERNEL_DEQUANTIZE, "loops_dequantize", F64 | VG_TYPE(VG_Q4_K), VG_ONLY_PLANAR,
     .run = vg_reference_dequantize},
    {VG_KERNEL_CONVERT, "loops_convert", VG_ANY_TYPE, VG_EITHER_LAYOUT, .run = convert},
    {VG_KERNEL_MAP, "loops_map", F64, VG_ONLY_PLANAR, .run = vg_reference_map},
    {VG_KERNEL_REDUCE, "loops_reduce", F64, VG_ONLY_PLANAR, .run = vg_reference_reduce},
    {VG_KERNEL_ARGMAX, "loops_argmax", F64, VG_ONLY_PLANAR, .run = vg_reference_argmax},
    {VG_KERNEL_DROPOUT, "loops_dropout", F64, VG_ONLY_PLANAR, .run = vg_reference_dropout},
    {VG_KERNEL_CONCAT, "loops_concat", F64 | VG_U8_I32_I64, VG_ONLY_PLANAR, .run = vg_reference_concat},
    {VG_KERNEL_REARRANGE, "loops_rearrange", F64 | VG_U8_I32_I64, VG_ONLY_PLANAR,
     .run = vg_reference_rearrange},
    {VG_KERNEL_GATHER, "loops_gather", F64 | VG_U8_I32_I64, VG_ONLY_PLANAR, .run = vg_reference_gather},
    {VG_KERNEL_SCATTER, "loops_scatter", F64 | VG_U8_I32_I64, VG_ONLY_PLANAR, .run = vg_reference_scatter},
    {VG_KERNEL_GRID_SAMPLE, "loops_grid_sample", F64, VG_ONLY_PLANAR, .run = vg_reference_grid_sample},
    {VG_KERNEL_GRID_SAMPLE_GRAD, "loops_grid_sample_grad", F64, VG_ONLY_PLANAR,
     .run = vg_reference_grid_sample_grad},
    {VG_KERNEL_RESAMPLE, "loops_resample", F64, VG_ONLY_PLANAR, .run = vg_reference_resample},
    {VG_KERNEL_RESAMPLE_GRAD, "loops_resample_grad", F64, VG_ONLY_PLANAR, .run = vg_reference_resample_grad},
    {VG_KERNEL_MAX_POOL, "loops_max_pool", F64, VG_ONLY_PLANAR, .run = vg_reference_max_pool},
    {VG_KERNEL_MAX_POOL_GRAD, "loops_max_pool_grad", F64, VG_ONLY_PLANAR, .run = vg_reference_max_pool_grad},
    {VG_KERNEL_NORM, "loops_norm", F64, VG_ONLY_PLANAR, .run = vg_reference_norm},
    {VG_KERNEL_NORM_GRAD, "loops_norm_grad", F64, VG_ONLY_PLANAR, .run = vg_reference_norm_grad},
    {VG_KERNEL_TRACK_MOMENTS, "loops_track_moments", F64, VG_ONLY_PLANAR, .run = vg_reference_track_moments},
    {VG_KERNEL_ROW_NORM, "loops_row_norm", F64, VG_ONLY_PLANAR, .run = vg_reference_row_norm},
    {VG_KERNEL_ROW_NORM_GRAD, "loops_row_norm_grad", F64, VG_ONLY_PLANAR, .run = vg_reference_row_norm_grad},
    {VG_KERNEL_SOFTMAX, "loops_softmax", F64, VG_ONLY_PLANAR, .run = vg_reference_softmax},
    {VG_KERNEL_SOFTMAX_GRAD, "loops_softmax_grad", F64, VG_ONLY_PLANAR, .run = vg_reference_softmax_grad},
    {VG_KERNEL_CROSS_ENTROPY, "loops_cross_entropy", F64 | VG_TYPE(VG_I64), VG_ONLY_PLANAR,
     .run = vg_reference_cross_entropy},
    {VG_KERNEL_CROSS_ENTROPY_GRAD, "loops_cross_entropy_grad", F64 | VG_TYPE(VG_I64), VG_ONLY_PLANAR,
     .run = vg_reference_cross_entropy_grad},
    {VG_KERNEL_DICE, "loops_dice", F64 | VG_TYPE(VG_I64), VG_ONLY_PLANAR, .run = vg_reference_dice},
    {VG_KERNEL_DICE_GRAD, "loops_dice_grad", F64 | VG_TYPE(VG_I64), VG_ONLY_PLANAR,
     .run = vg_reference_dice_grad},
    {VG_KERNEL_SGD, "loops_sgd", F64, VG_ONLY_PLANAR, .run = vg_reference_sgd},
    {VG_KERNEL_ADAMW, "loops_adamw", F64, VG_ONLY_PLANAR, .run = vg_reference_adamw},
    {VG_KERNEL_SUM_SQUARES, "loops_sum_squares", F64, VG_ONLY_PLANAR, .run = vg_reference_sum_squares},
    {VG_KERNEL_SCALE, "loops_scale", F64, VG_ONLY_PLANAR, .run = vg_reference_scale},
    {0},
};

const vg_backend vg_reference_backend = {"reference", .rows = rows};

void vg_reference_run(vg_context *ctx, const vg_call *call) {
    const vg_kernel_row *row = rows;
    while (row->kernel != call->kernel) row++;
    row->run(ctx, call);
}
