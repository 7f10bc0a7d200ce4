// Q4_K weights in floating point. A product decodes one block of a few rows into a tile that stays in cache,
// and runs the tile product on that, for up to 120 inputs.
#include <string.h>

#include "kernels/cpu/matmul/q4k.h"

// The transposed product sums over the tile's rows, so it takes more of them.
enum { TASK_INPUTS = 120, TRANSPOSED_ROWS = 64, DEQUANTIZED_PER_TASK = 1 << 14 };

typedef struct exact_job {
    const vg_simd *simd;
    vg_q4k_matrix weight;
    int64_t batch, task_rows, block_bytes, thread_bytes;
    const char *x, *bias;
    char *y, *scratch;
    const vg_array *a, *b; // of an adapter that dequantizing adds; they may be absent
} exact_job;

static exact_job job_for(const vg_context *ctx, const vg_array *weight, const vg_array *result) {
    exact_job job = {vg_simd_of(ctx, result->dtype), vg_q4k_matrix_of(weight), .y = vg_array_data(result)};
    job.block_bytes = VG_Q4K_BLOCK_VALUES * job.simd->element_bytes;
    return job;
}

static void decode(const exact_job *job, void *target, int64_t row, int64_t index) {
    vg_q4k_block block = vg_q4k_block_at(&job->weight, row, index);
    job->simd->decode_q4k(target, block.words, block.step);
}

static void dequantize_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const exact_job *job = argument;
    int64_t element = job->simd->element_bytes, end = vg_min((task + 1) * job->task_rows, job->weight.rows);
    for (int64_t row = task * job->task_rows; row < end; row++) {
        for (int64_t block = 0; block < job->weight.blocks; block++) {
            char *target = job->y + row * job->weight.columns * element + block * job->block_bytes;
            int64_t bytes = vg_q4k_block_length(&job->weight, block) * element;
            double spare[VG_Q4K_BLOCK_VALUES];
            decode(job, bytes == job->block_bytes ? (void *)target : spare, row, block);
            if (bytes < job->block_bytes) memcpy(target, spare, (size_t)bytes);
        }
        if (!job->a->buffer) continue;
        const int64_t rank = job->a->shape.dims[0], row_bytes = job->weight.columns * element;
        job->simd->add_combination(
            job->y + row * row_bytes, (vg_grid){vg_array_data(job->a), row_bytes, element},
            (char *)vg_array_data(job->b) + row * rank * element, rank, job->weight.columns);
    }
}

void vg_cpu_dequantize(vg_context *ctx, const vg_call *call) {
    exact_job job = job_for(ctx, &call->in[0], &call->out[0]);
    job.a = &call->in[1], job.b = &call->in[2];
    job.task_rows = vg_round_up(vg_ceil_div(DEQUANTIZED_PER_TASK, job.weight.columns), VG_Q4K_GROUP);
    vg_parallel(ctx, vg_ceil_div(job.weight.rows, job.task_rows), dequantize_task, &job);
}

// Rows beyond `count` repeat the first, as the tile product wants.
static void list_rows(int64_t *offsets, int64_t room, int64_t count, int64_t step) {
    for (int64_t row = 0; row < room; row++) offsets[row] = row < count ? row * step : 0;
}

// y = x weight'. A task owns one group of rows, and takes each input as a panel of one column.
static void forward_task(const void *argument, int64_t task, int thread) {
    const exact_job *job = argument;
    int64_t element = job->simd->element_bytes, passes = vg_ceil_div(job->batch, TASK_INPUTS);
    int64_t first_row = task / passes * VG_Q4K_GROUP, first = task % passes * TASK_INPUTS;
    int64_t end = vg_min(first + TASK_INPUTS, job->batch), a_rows[VG_Q4K_GROUP], c_rows[VG_Q4K_GROUP];
    char *tile = job->scratch + thread * job->thread_bytes;
    vg_product product = {vg_min(VG_Q4K_GROUP, job->weight.rows - first_row), tile, .a_rows = a_rows,
                          .c_rows = c_rows, .loops = {{.count = 1}, {.count = 1}, {.count = 1}}};
    list_rows(a_rows, VG_Q4K_GROUP, product.rows, job->block_bytes);
    list_rows(c_rows, VG_Q4K_GROUP, product.rows, element);
    for (int64_t block = 0; block < job->weight.blocks; block++) {
        for (int64_t row = 0; row < product.rows; row++)
            decode(job, tile + a_rows[row], first_row + row, block);
        product.run = vg_q4k_block_length(&job->weight, block);
        product.accumulate = block > 0 || job->bias;
        for (int64_t input = first; input < end; input++) {
            product.b = job->x + input * job->weight.columns * element + block * job->block_bytes;
            product.c = job->y + (input * job->weight.rows + first_row) * element;
            if (block == 0 && job->bias)
                memcpy(product.c, job->bias + first_row * element, (size_t)(product.rows * element));
            job->simd->multiply(&product);
        }
    }
}

// y = x weight. A task owns one block of columns.
static void transposed_task(const void *argument, int64_t task, int thread) {
    const exact_job *job = argument;
    int64_t element = job->simd->element_bytes, block = task % job->weight.blocks;
    int64_t first = task / job->weight.blocks * TASK_INPUTS, a_rows[TASK_INPUTS], c_rows[TASK_INPUTS];
    vg_panels panels = vg_choose_panels(job->simd, vg_q4k_block_length(&job->weight, block));
    char *tile = job->scratch + thread * job->thread_bytes, *packed = tile + TRANSPOSED_ROWS * job->block_bytes;
    vg_product product = {vg_min(TASK_INPUTS, job->batch - first),
                          .b = packed,
                          .a_rows = a_rows,
                          .c_rows = c_rows,
                          .loops = {{.count = 1}, {.count = 1}, {.count = 1}},
                          .a_run_step = element,
                          .vectors = panels.vectors};
    list_rows(a_rows, TASK_INPUTS, product.rows, job->weight.rows * element);
    list_rows(c_rows, TASK_INPUTS, product.rows, job->weight.columns * element);
    for (int64_t first_row = 0; first_row < job->weight.rows; first_row += TRANSPOSED_ROWS) {
        product.run = vg_min(TRANSPOSED_ROWS, job->weight.rows - first_row);
        product.a = job->x + (first * job->weight.rows + first_row) * element;
        product.accumulate = first_row > 0;
        for (int64_t row = 0; row < product.run; row++)
            decode(job, tile + row * job->block_bytes, first_row + row, block);
        for (int64_t panel = 0; panel < panels.count; panel++) {
            product.columns = vg_panel_columns(&panels, panel);
            product.c = job->y + first * job->weight.columns * element + block * job->block_bytes +
                        panel * panels.row_bytes;
            job->simd->pack((vg_grid){.data = packed, .row_step = panels.row_bytes},
                            (vg_grid){tile + panel * panels.row_bytes, job->block_bytes, element}, product.run,
                            product.columns, panels.width);
            job->simd->multiply(&product);
        }
    }
}

void vg_cpu_q4k_exact(vg_context *ctx, const vg_call *call) {
    exact_job job = job_for(ctx, &call->in[1], &call->out[0]);
    bool forward = call->params.matmul.transpose_b;
    job.batch = call->in[0].shape.dims[0];
    job.x = vg_array_data(&call->in[0]);
    job.bias = vg_array_data(&call->in[2]);
    int64_t panel_row_bytes = VG_MOST_TILE_VECTORS * job.simd->lanes * job.simd->element_bytes;
    job.thread_bytes =
        forward ? VG_Q4K_GROUP * job.block_bytes : TRANSPOSED_ROWS * (job.block_bytes + panel_row_bytes);
    if (!(job.scratch = vg_take_data(ctx, ctx->thread_count * job.thread_bytes, "linear"))) return;
    int64_t parts = forward ? vg_ceil_div(job.weight.rows, VG_Q4K_GROUP) : job.weight.blocks;
    vg_parallel(ctx, parts * vg_ceil_div(job.batch, TASK_INPUTS), forward ? forward_task : transposed_task,
                &job);
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.thread_bytes);
}
