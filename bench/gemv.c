// vg-bench gemv: vg_linear with Q4_K weights, over enough matrices that none need stay in cache.
#include <string.h>

#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/parse.h"

// A run has at least this many products, so that waiting for a GPU at its end does not count.
enum { FEWEST_PRODUCTS = 64 };

// Quantizing all of a matrix of 256 MB would take far longer than the measurement.
enum { MOST_DRAWN_ROWS = 1021 };

typedef struct products {
    vg_context *ctx;
    vg_tensor input, *weights;
    int64_t matrices, count;
} products;

static bool run_products(void *work) {
    const products *run = work;
    for (int64_t i = 0; i < run->count; i++)
        vg_release(vg_linear(run->input, run->weights[i % run->matrices], VG_NONE));
    return vg_synchronize(run->ctx);
}

// Quantizes some rows once, repeats them to fill a matrix, and gives each matrix its own copy of those blocks.
static void make_weights(const products *run, vg_shape shape) {
    vg_scope scope = vg_scope_begin(run->ctx);
    vg_shape drawn = VG_SHAPE(shape.dims[0] < MOST_DRAWN_ROWS ? shape.dims[0] : MOST_DRAWN_ROWS, shape.dims[1]);
    vg_tensor quantized = vg_q4k_quantize(vg_mul_scalar(vg_randn(run->ctx, VG_F32, drawn), 0.02));
    int64_t bytes = vg_q4k_bytes(shape), period = vg_q4k_bytes(drawn);
    char *blocks = vg_ok(run->ctx) && bytes > 0 ? malloc((size_t)bytes) : NULL;
    if (!blocks) vg_fail(run->ctx, VG_ERROR_MEMORY, "out of memory for a matrix");
    vg_q4k_read_blocks(quantized, blocks, period);
    for (int64_t at = period; blocks && vg_ok(run->ctx) && at < bytes; at += period)
        memcpy(blocks + at, blocks, (size_t)(bytes - at < period ? bytes - at : period));
    vg_scope_end(scope);
    for (int64_t i = 0; i < run->matrices; i++)
        run->weights[i] = vg_q4k_from_blocks(run->ctx, shape, blocks, bytes);
    free(blocks);
}

int gemv_command(vg_context *ctx, char **arguments) {
    int64_t rows, columns, batch;
    products run = {.ctx = ctx};
    if (!parse_argument("ROWS", arguments[0], 1, &rows) || !parse_argument("COLS", arguments[1], 1, &columns) ||
        !parse_argument("BATCH", arguments[2], 1, &batch) ||
        !parse_argument("MATRICES", arguments[3], 1, &run.matrices))
        return EXIT_USAGE;
    run.count = run.matrices > FEWEST_PRODUCTS ? run.matrices : FEWEST_PRODUCTS;
    if (!(run.weights = calloc((size_t)run.matrices, sizeof *run.weights))) {
        vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for the list of matrices");
        return EXIT_FAILURE;
    }
    make_weights(&run, VG_SHAPE(rows, columns));
    run.input = vg_randn(ctx, VG_F32, VG_SHAPE(batch, columns));
    double ms = fastest_ms(GEMV_EFFORT, run_products, &run);
    if (vg_ok(ctx)) printf("%.4f\n", ms / (double)run.count);
    free(run.weights);
    return EXIT_SUCCESS;
}
