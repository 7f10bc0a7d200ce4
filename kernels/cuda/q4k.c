// Products with Q4_K weights: on 8-bit inputs with device/q4k.cu, or exactly, a slab of rows at a time.
#include "core/types/q4k.h"

#include "kernels/cuda/kernels.h"

// Small enough to stay in the second-level cache between decoding and cuBLAS.
enum { SLAB_BYTES = 4 << 20 };

static vg_q4k_arguments arguments_of(const vg_array *weight) {
    vg_q4k_matrix matrix = vg_q4k_matrix_of(weight);
    return (vg_q4k_arguments){(const unsigned *)vg_on_device(weight), matrix.rows, matrix.columns,
                              matrix.blocks, .count = matrix.rows};
}

static void dequantize_rows(vg_context *ctx, vg_dtype dtype, const vg_q4k_arguments *p) {
    int64_t blocks = vg_blocks_for(p->count * p->blocks * (VG_Q4K_BLOCK_VALUES / 4));
    vg_gpu_launch(ctx, (vg_launch){VG_Q4K, "q4k_dequantize", dtype, .blocks = blocks}, p, sizeof *p);
}

void vg_gpu_dequantize(vg_context *ctx, const vg_call *call) {
    vg_q4k_arguments p = arguments_of(&call->in[0]);
    p.y = vg_on_device(&call->out[0]);
    dequantize_rows(ctx, call->out[0].dtype, &p);
}

// All blocks are resident at once, and take equally many groups of rows. No sum depends on how many that is.
static void multiply_one(vg_context *ctx, const vg_q4k_arguments *p) {
    int64_t groups = vg_ceil_div(p->rows, VG_Q4K_GROUP);
    int64_t each = vg_ceil_div(groups, (int64_t)VG_Q4K_GEMV_RESIDENT * vg_gpu_of(ctx)->multiprocessors);
    vg_gpu_launch(
        ctx,
        (vg_launch){VG_Q4K, "q4k_gemv", VG_F32, .blocks = vg_gpu_limit_blocks(ctx, vg_ceil_div(groups, each))},
        p, sizeof *p);
}

void vg_gpu_q4k_integer(vg_context *ctx, const vg_call *call) {
    vg_q4k_arguments p = arguments_of(&call->in[1]);
    p.count = call->in[0].shape.dims[0];
    p.x = vg_on_device(&call->in[0]);
    p.bias = vg_on_device(&call->in[2]);
    p.y = vg_on_device(&call->out[0]);
    if (p.count == 1) {
        multiply_one(ctx, &p);
        return;
    }
    int64_t bytes = vg_saturating_mul(p.count * p.blocks, sizeof *p.rounded);
    if (!(p.rounded = vg_gpu_take(ctx, bytes, "linear"))) return;
    vg_gpu_launch(ctx,
                  (vg_launch){VG_Q4K, "q4k_round", VG_F32, .blocks = vg_blocks_for(p.count * p.blocks * 32)},
                  &p, sizeof p);
    int64_t blocks = vg_ceil_div(p.rows, VG_Q4K_GROUP) * vg_ceil_div(p.count, VG_Q4K_GEMM_INPUTS);
    vg_gpu_launch(ctx, (vg_launch){VG_Q4K, "q4k_gemm", VG_F32, .blocks = blocks}, &p, sizeof p);
    vg_gpu_give(ctx, p.rounded, bytes);
}

void vg_gpu_q4k_exact(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0], *y = &call->out[0], *bias = &call->in[2];
    vg_q4k_arguments p = arguments_of(&call->in[1]);
    int64_t element = vg_dtype_size(x->dtype), batch = x->shape.dims[0], row_bytes = p.columns * element;
    int64_t most = vg_even_part(p.rows, vg_min(SLAB_BYTES, ctx->workspace_limit) / row_bytes);
    if (!(p.y = vg_gpu_take(ctx, most * row_bytes, "linear"))) return;
    if (bias->buffer) vg_gpu_start_from_bias(ctx, y, bias);
    bool forward = call->params.matmul.transpose_b;
    for (p.first = 0; p.first < p.rows && vg_ok(ctx); p.first += most) {
        p.count = vg_min(most, p.rows - p.first);
        dequantize_rows(ctx, x->dtype, &p);
        vg_gpu_matrix slab = {p.y, p.columns, 0, forward};
        vg_gpu_matrix per_row = {.data = vg_on_device(forward ? y : x) + p.first * element, .pitch = p.rows};
        vg_gpu_matrix per_column = {.data = vg_on_device(forward ? x : y), .pitch = p.columns};
        vg_gpu_product product = {batch, p.columns, p.count, 1, per_row, slab, per_column, p.first > 0};
        if (forward)
            product =
                (vg_gpu_product){batch, p.count, p.columns, 1, per_column, slab, per_row, bias->buffer != NULL};
        vg_gpu_gemm(ctx, x->dtype, &product);
    }
    vg_gpu_give(ctx, p.y, most * row_bytes);
}
