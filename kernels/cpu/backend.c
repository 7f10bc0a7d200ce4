#include "core/arithmetic.h"
#include "kernels/cpu/matmul/q4k.h"
#include "kernels/shared/host_checks.h"

static void run_simd(vg_context *ctx, const vg_call *call) {
    vg_simd_for(ctx, call)->kernels[call->kernel](ctx, call);
}

bool vg_cpu_is_mixed(const vg_context *ctx, const vg_call *call) {
    return vg_int16_for(ctx, call);
}

enum {
    WITH_Q4K = VG_F32_F64 | VG_TYPE(VG_Q4_K),
    WITH_LABELS = VG_F32_F64 | VG_TYPE(VG_I64),
    READS_VOLUMES = VG_READS_NORMALIZED | VG_READS_CONCATENATED | VG_READS_BF16 // what conv/volumes.h applies
};

static const vg_kernel_row rows[] = {
    {VG_KERNEL_CONV_FORWARD, "q4k_int8_conv", VG_TYPE(VG_F32) | VG_TYPE(VG_Q4_K), VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_q4k_conv, .fit = vg_cpu_q4k_conv_fit, .fusions = READS_VOLUMES},
    {VG_KERNEL_CONV_FORWARD, "winograd3d_narrow", VG_TYPE(VG_F32), VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_narrow_winograd, .fit = vg_cpu_narrow_winograd_fit, .algorithm = VG_CONV_WINOGRAD3D,
     .fusions = READS_VOLUMES, .gives_bf16 = vg_cpu_is_mixed},
    {VG_KERNEL_CONV_FORWARD, "direct3d_narrow", VG_TYPE(VG_F32), VG_ONLY_CHANNELS_LAST, .run = vg_cpu_narrow,
     .fit = vg_cpu_narrow_fit, .algorithm = VG_CONV_DIRECT3D, .fusions = READS_VOLUMES,
     .gives_bf16 = vg_cpu_is_mixed},
    {VG_KERNEL_CONV_FORWARD, "im2col3d_patch", WITH_Q4K, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_patch_product,
     .fit = vg_cpu_patch_fit, .algorithm = VG_CONV_IM2COL3D, .fusions = READS_VOLUMES,
     .gives_bf16 = vg_cpu_is_mixed},
    {VG_KERNEL_CONV_FORWARD, "winograd3d", WITH_Q4K, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_winograd,
     .fit = vg_cpu_winograd_fit, .algorithm = VG_CONV_WINOGRAD3D, .fusions = READS_VOLUMES,
     .gives_bf16 = vg_cpu_winograd_gives_bf16},
    {VG_KERNEL_CONV_FORWARD, "direct3d", WITH_Q4K, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_direct,
     .fit = vg_cpu_direct_fit, .algorithm = VG_CONV_DIRECT3D, .fusions = READS_VOLUMES,
     .gives_bf16 = vg_cpu_direct_gives_bf16},
    {VG_KERNEL_CONV_FORWARD, "im2col3d", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_im2col_forward,
     .algorithm = VG_CONV_IM2COL3D},
    {VG_KERNEL_CONV_INPUT_GRAD, "winograd3d_narrow_input_grad", VG_TYPE(VG_F32), VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_narrow_winograd, .fit = vg_cpu_narrow_winograd_fit, .algorithm = VG_CONV_WINOGRAD3D,
     .fusions = READS_VOLUMES | VG_WRITES_CONCATENATED, .gives_bf16 = vg_cpu_is_mixed},
    {VG_KERNEL_CONV_INPUT_GRAD, "direct3d_narrow_input_grad", VG_TYPE(VG_F32), VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_narrow, .fit = vg_cpu_narrow_fit, .algorithm = VG_CONV_DIRECT3D,
     .fusions = READS_VOLUMES | VG_WRITES_CONCATENATED, .gives_bf16 = vg_cpu_is_mixed},
    {VG_KERNEL_CONV_INPUT_GRAD, "col2im3d_patch", VG_F32_F64, VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_patch_product, .fit = vg_cpu_patch_fit, .algorithm = VG_CONV_COL2IM3D,
     .fusions = READS_VOLUMES, .gives_bf16 = vg_cpu_is_mixed},
    {VG_KERNEL_CONV_INPUT_GRAD, "winograd3d_input_grad", VG_F32_F64, VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_winograd, .fit = vg_cpu_winograd_fit, .algorithm = VG_CONV_WINOGRAD3D,
     .fusions = READS_VOLUMES | VG_WRITES_CONCATENATED, .gives_bf16 = vg_cpu_winograd_gives_bf16},
    {VG_KERNEL_CONV_INPUT_GRAD, "direct3d_input_grad", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_direct,
     .fit = vg_cpu_direct_fit, .algorithm = VG_CONV_DIRECT3D, .fusions = READS_VOLUMES,
     .gives_bf16 = vg_cpu_direct_gives_bf16},
    {VG_KERNEL_CONV_INPUT_GRAD, "col2im3d", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_col2im,
     .algorithm = VG_CONV_COL2IM3D},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "im2col3d_patch_weight_grad", VG_F32_F64, VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_patch_gradient, .fit = vg_cpu_patch_fit, .algorithm = VG_CONV_IM2COL3D,
     .fusions = READS_VOLUMES},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "winograd3d_weight_grad", VG_F32_F64, VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_winograd, .fit = vg_cpu_winograd_fit, .algorithm = VG_CONV_WINOGRAD3D,
     .fusions = READS_VOLUMES},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "wgrad3d", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_wgrad,
     .fit = vg_cpu_wgrad_fit, .algorithm = VG_CONV_WGRAD3D, .fusions = READS_VOLUMES},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "im2col3d_weight_grad", VG_F32_F64, VG_ONLY_CHANNELS_LAST,
     .run = vg_cpu_im2col_weight_grad, .algorithm = VG_CONV_IM2COL3D},
    {VG_KERNEL_MATMUL, "few_rows", VG_F32_F64, VG_ONLY_PLANAR, .run = vg_cpu_few_rows,
     .fit = vg_cpu_few_rows_fit},
    {VG_KERNEL_MATMUL, "gemm", VG_F32_F64, VG_ONLY_PLANAR, .run = vg_cpu_matmul},
    {VG_KERNEL_Q4K_MATMUL, "q4k_int8", VG_TYPE(VG_F32) | VG_TYPE(VG_Q4_K), VG_ONLY_PLANAR,
     .run = vg_cpu_q4k_integer, .fit = vg_fit_if_rounded},
    {VG_KERNEL_Q4K_MATMUL, "q4k_exact", WITH_Q4K, VG_ONLY_PLANAR, .run = vg_cpu_q4k_exact},
    {VG_KERNEL_DEQUANTIZE, "simd_dequantize", WITH_Q4K, VG_ONLY_PLANAR, .run = vg_cpu_dequantize,
     .fusions = VG_ADDS_LOW_RANK},
    {VG_KERNEL_CONVERT, "copy_convert", VG_ANY_TYPE, VG_EITHER_LAYOUT, .run = vg_cpu_convert},
    {VG_KERNEL_EVALUATE, "simd_evaluate", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_evaluate,
     .fusions = READS_VOLUMES | VG_READS_ACTIVATION_GRAD},
    {VG_KERNEL_MAP, "simd_map_formulas", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_map_formulas,
     .fit = vg_cpu_map_formulas_fit, .fusions = READS_VOLUMES, .gives_bf16 = vg_cpu_map_gives_bf16},
    {VG_KERNEL_MAP, "simd_map", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_REDUCE, "simd_sum_channels", VG_TYPE(VG_F32), VG_ONLY_CHANNELS_LAST, .run = vg_cpu_sum_channels,
     .fit = vg_cpu_sum_channels_fit, .fusions = VG_READS_BF16},
    {VG_KERNEL_REDUCE, "simd_reduce", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_ARGMAX, "simd_argmax", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_DROPOUT, "simd_dropout", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_CONCAT, "copy_concat", VG_F32_F64 | VG_U8_I32_I64, VG_EITHER_LAYOUT, .run = vg_cpu_concat},
    {VG_KERNEL_REARRANGE, "copy_rearrange", VG_F32_F64 | VG_U8_I32_I64, VG_EITHER_LAYOUT,
     .run = vg_cpu_rearrange},
    {VG_KERNEL_GATHER, "copy_gather", VG_F32_F64 | VG_U8_I32_I64, VG_ONLY_PLANAR, .run = vg_cpu_gather},
    {VG_KERNEL_SCATTER, "copy_scatter", VG_F32_F64 | VG_U8_I32_I64, VG_ONLY_PLANAR, .run = vg_cpu_scatter},
    {VG_KERNEL_GRID_SAMPLE, "simd_grid_sample", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_GRID_SAMPLE_GRAD, "simd_grid_sample_grad", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_RESAMPLE, "simd_resample", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_RESAMPLE_GRAD, "simd_resample_grad", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_MAX_POOL, "simd_max_pool", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = run_simd},
    {VG_KERNEL_MAX_POOL_GRAD, "simd_max_pool_grad", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = run_simd},
    {VG_KERNEL_NORM, "simd_norm", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_norm,
     .fusions = VG_READS_BF16 | VG_WRITES_NORMALIZED},
    {VG_KERNEL_NORM_GRAD, "simd_norm_grad", VG_F32_F64, VG_ONLY_CHANNELS_LAST, .run = vg_cpu_norm_grad,
     .fusions = VG_READS_BF16 | VG_READS_ACTIVATION_GRAD, .gives_bf16 = vg_cpu_is_mixed},
    {VG_KERNEL_TRACK_MOMENTS, "simd_track_moments", VG_F32_F64, VG_ONLY_PLANAR, .run = run_simd},
    {VG_KERNEL_ROW_NORM, "simd_row_norm", VG_F32_F64, VG_ONLY_PLANAR, .run = run_simd},
    {VG_KERNEL_ROW_NORM_GRAD, "simd_row_norm_grad", VG_F32_F64, VG_ONLY_PLANAR, .run = run_simd},
    {VG_KERNEL_SOFTMAX, "simd_softmax", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_SOFTMAX_GRAD, "simd_softmax_grad", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_CROSS_ENTROPY, "simd_cross_entropy", WITH_LABELS, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_CROSS_ENTROPY_GRAD, "simd_cross_entropy_grad", WITH_LABELS, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_DICE, "simd_dice", WITH_LABELS, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_DICE_GRAD, "simd_dice_grad", WITH_LABELS, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_SGD, "simd_sgd", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_ADAMW, "simd_adamw", VG_F32_F64, VG_EITHER_LAYOUT, .run = run_simd},
    {VG_KERNEL_SUM_SQUARES, "simd_sum_squares", VG_F32_F64, VG_ONLY_PLANAR, .run = run_simd},
    {VG_KERNEL_SCALE, "simd_scale", VG_F32_F64, VG_ONLY_PLANAR, .run = run_simd},
    {0},
};

const vg_backend vg_cpu_backend = {"cpu", .rows = rows};

// Counts cycles per panel row on a core that issues two loads and two multiply-adds per cycle. Between equal
// counts the wider panel wins, because it loads less.
vg_panels vg_choose_panels(const vg_simd *simd, int64_t columns) {
    vg_panels best = {0};
    double best_cost = 0;
    for (int vectors = 1; vectors <= VG_MOST_TILE_VECTORS && simd->tile_rows[vectors]; vectors++) {
        int tile_rows = simd->tile_rows[vectors];
        int64_t width = vectors * simd->lanes, count = vg_ceil_div(columns, width);
        double cost = (double)(count * vg_max(tile_rows * vectors, tile_rows + vectors)) / tile_rows;
        bool splits_cache_lines = vectors == 3;
        if (best.count && (cost > best_cost || (cost == best_cost && splits_cache_lines))) continue;
        best = (vg_panels){columns, count, width, width * simd->element_bytes, vectors, tile_rows};
        best_cost = cost;
    }
    return best;
}
