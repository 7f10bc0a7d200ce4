// A task multiplies a block of rows by one panel, 256 steps of depth at a time: that much of a panel is 16 KiB
// with AVX2, and stays in the first-level cache while the rows pass by. 120 rows are whole tiles of any height.
#include "kernels/cpu/matmul/gemm.h"

#include "core/arithmetic.h"

enum { BLOCK_ROWS = 120, BLOCK_DEPTH = 256 };

vg_packed vg_block_packed(const vg_simd *simd, int64_t depth, int64_t columns) {
    return (vg_packed){simd, vg_choose_panels(simd, columns), depth, 1, NULL};
}

int64_t vg_packed_bytes(const vg_packed *packed) {
    return vg_saturating_mul(packed->matrices * packed->panels.count * packed->panels.row_bytes, packed->depth);
}

static char *panel_row(const vg_packed *packed, int64_t matrix, int64_t panel, int64_t step) {
    return packed->data +
           ((matrix * packed->panels.count + panel) * packed->depth + step) * packed->panels.row_bytes;
}

typedef struct pack_job {
    const vg_packed *packed;
    vg_grid source;
} pack_job;

static void pack_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const pack_job *job = argument;
    const vg_packed *packed = job->packed;
    const vg_panels *panels = &packed->panels;
    int64_t panel = task % panels->count, blocks = vg_ceil_div(packed->depth, BLOCK_DEPTH);
    int64_t first = task / panels->count % blocks * BLOCK_DEPTH, matrix = task / panels->count / blocks;
    vg_grid source = job->source;
    source.data += matrix * packed->depth * panels->columns * packed->simd->element_bytes +
                   first * source.row_step + panel * panels->width * source.column_step;
    packed->simd->pack(
        (vg_grid){.data = panel_row(packed, matrix, panel, first), .row_step = panels->row_bytes}, source,
        vg_min(BLOCK_DEPTH, packed->depth - first), vg_panel_columns(panels, panel), panels->width);
}

void vg_pack_matrix(vg_context *ctx, const vg_packed *packed, vg_grid source) {
    vg_parallel(ctx, packed->matrices * packed->panels.count * vg_ceil_div(packed->depth, BLOCK_DEPTH),
                pack_task, &(pack_job){packed, source});
}

typedef struct gemm_job {
    int64_t rows;
    vg_grid a, c;
    const vg_packed *b;
    const char *bias;
    bool accumulate;
    int64_t a_rows[BLOCK_ROWS], c_rows[BLOCK_ROWS], last_a_rows[BLOCK_ROWS];
} gemm_job;

static void gemm_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const gemm_job *job = argument;
    const vg_panels *panels = &job->b->panels;
    int64_t panel = task % panels->count, blocks = vg_ceil_div(job->rows, BLOCK_ROWS);
    int64_t first_row = task / panels->count % blocks * BLOCK_ROWS, matrix = task / panels->count / blocks;
    int64_t column_bytes = job->rows * job->b->simd->element_bytes;
    const char *a = job->a.data + matrix * job->b->depth * column_bytes;
    char *c = job->c.data + matrix * panels->columns * column_bytes;
    vg_product product = {.rows = vg_min(BLOCK_ROWS, job->rows - first_row),
                          .c = c + first_row * job->c.row_step + panel * panels->row_bytes,
                          .a_rows = job->rows - first_row < BLOCK_ROWS ? job->last_a_rows : job->a_rows,
                          .c_rows = job->c_rows,
                          .loops = {{.count = 1}, {.count = 1}, {.count = 1}},
                          .a_run_step = job->a.column_step,
                          .vectors = panels->vectors,
                          .columns = vg_panel_columns(panels, panel),
                          .bias = job->bias ? job->bias + panel * panels->row_bytes : NULL};
    for (int64_t first = 0; first < job->b->depth; first += BLOCK_DEPTH) {
        product.a = a + first_row * job->a.row_step + first * job->a.column_step;
        product.b = panel_row(job->b, matrix, panel, first);
        product.run = vg_min(BLOCK_DEPTH, job->b->depth - first);
        product.accumulate = job->accumulate || first > 0;
        job->b->simd->multiply(&product);
    }
}

void vg_gemm(vg_context *ctx, int64_t rows, vg_grid a, const vg_packed *b, vg_grid c, const char *bias,
             bool accumulate) {
    gemm_job job = {rows, a, c, b, bias, .accumulate = accumulate};
    for (int64_t row = 0; row < BLOCK_ROWS; row++) {
        job.a_rows[row] = row * a.row_step;
        job.c_rows[row] = row * c.row_step;
        job.last_a_rows[row] = row < rows % BLOCK_ROWS ? job.a_rows[row] : 0;
    }
    vg_parallel(ctx, b->matrices * vg_ceil_div(rows, BLOCK_ROWS) * b->panels.count, gemm_task, &job);
}
