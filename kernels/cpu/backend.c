#include "core/arithmetic.h"
#include "kernels/cpu/matmul/q4k.h"
#include "kernels/shared/host_checks.h"

static void run_simd(vg_context *ctx, const vg_call *call) {
    vg_simd_for(ctx, call)->kernels[call->kernel](ctx, call);
}

static const vg_kernel_row rows[] = {
    {VG_KERNEL_CONV_FORWARD, "im2col3d", VG_WANTS_CHANNELS_LAST, vg_cpu_patch_product, vg_cpu_patch_fit},
    {VG_KERNEL_CONV_FORWARD, "winograd3d", VG_WANTS_CHANNELS_LAST, vg_cpu_winograd, vg_cpu_winograd_fit},
    {VG_KERNEL_CONV_FORWARD, "direct3d", VG_WANTS_CHANNELS_LAST, vg_cpu_direct, vg_cpu_direct_fit},
    {VG_KERNEL_CONV_FORWARD, "im2col3d", VG_WANTS_CHANNELS_LAST, vg_cpu_im2col_forward, NULL},
    {VG_KERNEL_CONV_INPUT_GRAD, "col2im3d", VG_WANTS_CHANNELS_LAST, vg_cpu_patch_product, vg_cpu_patch_fit},
    {VG_KERNEL_CONV_INPUT_GRAD, "winograd3d", VG_WANTS_CHANNELS_LAST, vg_cpu_winograd, vg_cpu_winograd_fit},
    {VG_KERNEL_CONV_INPUT_GRAD, "direct3d", VG_WANTS_CHANNELS_LAST, vg_cpu_direct, vg_cpu_direct_fit},
    {VG_KERNEL_CONV_INPUT_GRAD, "col2im3d", VG_WANTS_CHANNELS_LAST, vg_cpu_col2im, NULL},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "im2col3d", VG_WANTS_CHANNELS_LAST, vg_cpu_patch_gradient, vg_cpu_patch_fit},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "winograd3d", VG_WANTS_CHANNELS_LAST, vg_cpu_winograd, vg_cpu_winograd_fit},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "wgrad3d", VG_WANTS_CHANNELS_LAST, vg_cpu_wgrad, vg_cpu_wgrad_fit},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "im2col3d", VG_WANTS_CHANNELS_LAST, vg_cpu_im2col_weight_grad, NULL},
    {VG_KERNEL_MATMUL, "few_rows", VG_WANTS_PLANAR, vg_cpu_few_rows, vg_cpu_few_rows_fit},
    {VG_KERNEL_MATMUL, "gemm", VG_WANTS_PLANAR, vg_cpu_matmul, NULL},
    {VG_KERNEL_Q4K_MATMUL, "q4k_int8", VG_WANTS_PLANAR, vg_cpu_q4k_integer, vg_fit_if_rounded},
    {VG_KERNEL_Q4K_MATMUL, "q4k_exact", VG_WANTS_PLANAR, vg_cpu_q4k_exact, NULL},
    {VG_KERNEL_DEQUANTIZE, "simd", VG_WANTS_PLANAR, vg_cpu_dequantize, NULL},
    {VG_KERNEL_MAP, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_REDUCE, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_ARGMAX, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_DROPOUT, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_CONCAT, "copy", VG_WANTS_EITHER, vg_cpu_concat, NULL},
    {VG_KERNEL_REARRANGE, "copy", VG_WANTS_EITHER, vg_cpu_rearrange, NULL},
    {VG_KERNEL_RESAMPLE, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_RESAMPLE_GRAD, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_MAX_POOL, "simd", VG_WANTS_CHANNELS_LAST, run_simd, NULL},
    {VG_KERNEL_MAX_POOL_GRAD, "simd", VG_WANTS_CHANNELS_LAST, run_simd, NULL},
    {VG_KERNEL_NORM, "simd", VG_WANTS_CHANNELS_LAST, vg_cpu_norm, NULL},
    {VG_KERNEL_NORM_GRAD, "simd", VG_WANTS_CHANNELS_LAST, vg_cpu_norm_grad, NULL},
    {VG_KERNEL_TRACK_MOMENTS, "simd", VG_WANTS_PLANAR, run_simd, NULL},
    {VG_KERNEL_ROW_NORM, "simd", VG_WANTS_PLANAR, run_simd, NULL},
    {VG_KERNEL_ROW_NORM_GRAD, "simd", VG_WANTS_PLANAR, run_simd, NULL},
    {VG_KERNEL_SOFTMAX, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_SOFTMAX_GRAD, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_CROSS_ENTROPY, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_CROSS_ENTROPY_GRAD, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_DICE, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_DICE_GRAD, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_SGD, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {VG_KERNEL_ADAMW, "simd", VG_WANTS_EITHER, run_simd, NULL},
    {0},
};

const vg_backend vg_cpu_backend = {"cpu", rows, vg_cpu_fusions};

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
