// The matmul kernel: by packed GEMM, or without packing where the left side has few rows.
#include "core/arithmetic.h"
#include "kernels/cpu/matmul/gemm.h"

// A task reads about 256 KiB of `b`, but at least 2 KiB of each of its rows.
enum { TASK_BYTES = 256 << 10, RUN_BYTES = 2 << 10 };

static int64_t size_from_end(const vg_array *array, int nth) {
    return array->shape.dims[array->shape.rank - nth];
}

static int64_t matrices_of(const vg_call *call) {
    return vg_shape_span(&call->out[0].shape, 0, call->out[0].shape.rank - 2);
}

static vg_grid grid_of(const vg_array *matrix, bool transposed) {
    int64_t element = vg_dtype_size(matrix->dtype), row = size_from_end(matrix, 1) * element;
    return (vg_grid){vg_array_data(matrix), transposed ? element : row, transposed ? row : element};
}

void vg_cpu_matmul(vg_context *ctx, const vg_call *call) {
    bool transpose_a = call->params.matmul.transpose_a;
    const vg_array *a = &call->in[0], *c = &call->out[0];
    vg_packed b =
        vg_block_packed(vg_simd_for(ctx, call), size_from_end(a, transpose_a ? 2 : 1), size_from_end(c, 1));
    b.matrices = matrices_of(call);
    if (!(b.data = vg_take_data(ctx, vg_packed_bytes(&b), call->op))) return;
    vg_pack_matrix(ctx, &b, grid_of(&call->in[1], call->params.matmul.transpose_b));
    vg_gemm(ctx, size_from_end(c, 2), grid_of(a, transpose_a), &b, grid_of(c, false),
            vg_array_data(&call->in[2]), false);
    vg_give_data(ctx, b.data, vg_packed_bytes(&b));
}

// Packing a transposed `b` costs as much as about a hundred rows of dot products, if those are long enough to
// hide their sums across the vector.
vg_fit vg_cpu_few_rows_fit(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    int64_t most_rows = !call->params.matmul.transpose_b ? 24 : size_from_end(&call->in[0], 1) >= 512 ? 96 : 16;
    return !call->params.matmul.transpose_a && size_from_end(&call->out[0], 2) <= most_rows ? VG_FIT_GOOD
                                                                                            : VG_FIT_NONE;
}

typedef struct few_rows_job {
    const vg_simd *simd;
    vg_thin_product product; // of the first matrices
    int64_t task_columns, strips;
} few_rows_job;

static void few_rows_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const few_rows_job *job = argument;
    vg_thin_product p = job->product;
    int64_t skipped = task / job->strips * job->simd->element_bytes,
            first = task % job->strips * job->task_columns;
    p.a = (const char *)p.a + skipped * p.rows * p.depth;
    p.b = (const char *)p.b + skipped * p.depth * p.columns;
    p.c = (char *)p.c + skipped * p.rows * p.columns;
    job->simd->multiply_few_rows(&p, first, vg_min(first + job->task_columns, p.columns));
}

void vg_cpu_few_rows(vg_context *ctx, const vg_call *call) {
    const vg_array *a = &call->in[0], *c = &call->out[0];
    few_rows_job job = {vg_simd_for(ctx, call),
                        .product = {size_from_end(c, 2), size_from_end(c, 1), size_from_end(a, 1),
                                    vg_array_data(a), vg_array_data(&call->in[1]), vg_array_data(&call->in[2]),
                                    vg_array_data(c), call->params.matmul.transpose_b}};
    int64_t bytes = vg_max(TASK_BYTES / job.product.depth, job.product.transposed ? 1 : RUN_BYTES);
    job.task_columns = vg_round_up(vg_ceil_div(bytes, job.simd->element_bytes), 16);
    job.strips = vg_ceil_div(job.product.columns, job.task_columns);
    vg_parallel(ctx, matrices_of(call) * job.strips, few_rows_task, &job);
}
