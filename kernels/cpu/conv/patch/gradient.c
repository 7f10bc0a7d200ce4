// The weight gradient (see matrix.h). A task sums a range of both sides' columns over a slice of the rows, and
// a second pass adds the slices in order.
#include "kernels/cpu/conv/patch/matrix.h"
#include "kernels/cpu/move/transpose.h"

enum { MOST_X_COLUMNS = 256, DY_STRIP_COLUMNS = 4 * VG_WHOLE_TILES };

typedef struct gradient_job {
    const vg_simd *simd;
    const vg_int16 *int16; // NULL if the products are of floats
    vg_matrix x, dy;
    int64_t taps, panel_columns, block_rows;
    vg_cut stretches;
    vg_slices slices;
    char *scratch;
    int64_t sum_bytes, x_bytes, scale_bytes, thread_bytes;
} gradient_job;

// A submatrix as strips of a few columns.
typedef struct strips {
    const char *data;
    int64_t row_step, strip_step;
    vg_cut columns;
    const float *scales; // of integers, for each column
} strips;

// The product walks down the strips, so those of a wide matrix are each stored on their own. It reads past the
// end of a row, and the last rows have none behind them.
static strips read_strips(const gradient_job *job, vg_submatrix w, int64_t width, char *scratch) {
    const int64_t strip_bytes = width * job->simd->element_bytes, first = w.first_column;
    const vg_cut columns = {w.columns, width, vg_ceil_div(w.columns, width)};
    if (w.of->columns <= MOST_X_COLUMNS) {
        vg_grid whole = vg_submatrix_in_place(&w);
        if (!whole.data || job->int16 ||
            w.first_row + w.rows + vg_max(job->simd->lanes, VG_SCRATCH_SPARE_ROWS) > w.of->rows)
            whole = vg_read_submatrix(&w, scratch, w.of->pitch);
        return (strips){whole.data, whole.row_step, strip_bytes, columns, NULL};
    }
    for (int64_t strip = 0; strip < columns.count; strip++) {
        w.first_column = first + strip * width;
        w.columns = vg_cut_size(&columns, strip);
        vg_read_submatrix(&w, scratch + strip * w.rows * strip_bytes, strip_bytes);
    }
    return (strips){scratch, strip_bytes, w.rows * strip_bytes, columns, NULL};
}

// In place, which for integers is in scratch memory.
static void round_strips(const gradient_job *job, strips *values, int64_t rows, float *scales) {
    for (int64_t i = 0; i < values->columns.count; i++) {
        const vg_grid strip = {(char *)values->data + i * values->strip_step, .row_step = values->row_step};
        job->int16->round_columns(strip, scales + i * values->columns.size, strip, rows,
                                  vg_cut_size(&values->columns, i));
    }
    values->scales = scales;
}

// sums [dy's columns, x's columns] = dy' x, plus what is there if `accumulate` is set.
static void multiply_block(const gradient_job *job, int64_t rows, strips dy, strips x, vg_grid sums,
                           bool accumulate, vg_prefetch_list *prefetches) {
    const int64_t element = job->simd->element_bytes;
    vg_share_prefetches(prefetches, dy.columns.count * x.columns.count);
    for (int64_t i = 0; i < dy.columns.count; i++) {
        for (int64_t j = 0; j < x.columns.count; j++) {
            vg_scratch_product product = {
                .rows = vg_cut_size(&dy.columns, i),
                .depth = job->int16 ? vg_ceil_div(rows, 2) : rows,
                .row_bytes = vg_round_up(vg_cut_size(&x.columns, j), job->simd->lanes) * element,
                .a = dy.data + i * dy.strip_step,
                .b = x.data + j * x.strip_step,
                .c = sums.data + i * dy.columns.size * sums.row_step + j * x.columns.size * element,
                .a_step = dy.row_step,
                .b_step = x.row_step,
                .c_step = sums.row_step,
                .transposed = true};
            if (accumulate) product.start = product.c, product.start_step = product.c_step;
            vg_take_prefetches(prefetches, &product);
            if (job->int16) {
                product.row_scales = dy.scales + i * dy.columns.size;
                product.column_scales = x.scales + j * x.columns.size;
            }
            (job->int16 ? job->int16->multiply : job->simd->multiply_in_scratch)(&product);
        }
    }
}

// `result` is [out][in][tap]. With several taps, a task has all of x's columns.
static void store_sums(const gradient_job *job, int64_t outs, int64_t columns, vg_grid sums, vg_grid result) {
    const int64_t element = job->simd->element_bytes, channels = job->x.channels;
    if (job->taps == 1)
        job->simd->pack(result, sums, outs, columns, columns);
    else
        vg_transpose_each((vg_rows){result.data, .step = job->taps * element}, result.row_step,
                          (vg_rows){sums.data, .step = channels * element}, sums.row_step, outs, job->taps,
                          channels, element);
}

static void gradient_task(const void *argument, int64_t task, int thread) {
    const gradient_job *job = argument;
    const int64_t element = job->simd->element_bytes, x_range = task % job->x.ranges.count;
    const int64_t dy_range = task / job->x.ranges.count % job->dy.ranges.count,
                  slice = task / job->x.ranges.count / job->dy.ranges.count;
    const int64_t begin = slice * job->stretches.size, end = begin + vg_cut_size(&job->stretches, slice);
    const int64_t outs = vg_cut_size(&job->dy.ranges, dy_range), columns = vg_cut_size(&job->x.ranges, x_range);
    char *memory = job->scratch + thread * job->thread_bytes, *x_scratch = memory + job->sum_bytes;
    vg_grid result = {vg_slice_at(&job->slices, slice), job->x.columns * element, element};
    result.data += dy_range * job->dy.ranges.size * result.row_step + x_range * job->x.ranges.size * element;
    // A single block of whole tiles needs no sums of its own.
    bool in_place = job->taps == 1 && end - begin <= job->block_rows && outs % VG_SCRATCH_SPARE_ROWS == 0 &&
                    columns % job->simd->lanes == 0;
    vg_grid sums = in_place ? result : (vg_grid){memory, job->x.pitch, element};
    vg_prefetch_list prefetches;
    for (int64_t first = begin; first < end; first += job->block_rows) {
        int64_t next = vg_min(end, first + job->block_rows), after = vg_min(end, next + job->block_rows);
        strips x =
            read_strips(job, vg_submatrix_at(&job->x, x_range, first, next), job->panel_columns, x_scratch);
        strips dy = read_strips(job, vg_submatrix_at(&job->dy, dy_range, first, next), DY_STRIP_COLUMNS,
                                x_scratch + job->x_bytes);
        if (job->int16) {
            float *scales = (float *)(memory + job->thread_bytes - job->scale_bytes);
            round_strips(job, &x, next - first, scales);
            round_strips(job, &dy, next - first, scales + columns);
        }
        vg_clear_prefetches(&prefetches);
        vg_prefetch_submatrix(&prefetches, vg_submatrix_at(&job->x, x_range, next, after));
        vg_prefetch_submatrix(&prefetches, vg_submatrix_at(&job->dy, dy_range, next, after));
        multiply_block(job, next - first, dy, x, sums, first > begin, &prefetches);
    }
    if (!in_place) store_sums(job, outs, columns, sums, result);
}

// With room for a last strip that is not full.
static int64_t block_bytes(const gradient_job *job, const vg_matrix *of) {
    int64_t strip_bytes = vg_max(DY_STRIP_COLUMNS, job->panel_columns) * job->simd->element_bytes;
    return vg_round_up((job->block_rows + 1) * (of->pitch + strip_bytes), 2 * VG_CACHE_LINE);
}

static int64_t ranges_of(const gradient_job *job) {
    return job->x.ranges.count * job->dy.ranges.count;
}

static void blocking(gradient_job *job, int64_t threads) {
    const int64_t rows = job->x.rows,
                  weight_bytes = job->x.columns * job->dy.columns * job->simd->element_bytes;
    job->panel_columns = job->simd->scratch_vectors * job->simd->lanes;
    vg_cut_columns(&job->x, job->taps > 1 ? job->x.columns : MOST_X_COLUMNS, job->panel_columns);
    vg_cut_columns(&job->dy, vg_max(DY_STRIP_COLUMNS, VG_PATCH_WEIGHT_BYTES / job->x.pitch + 16), 16);
    int64_t slices = vg_count_slices(weight_bytes, vg_ceil_div(rows, VG_PATCH_TASK_ROWS), ranges_of(job));
    job->stretches = vg_cut_evenly(rows, vg_ceil_div(rows, slices), 1);
    job->block_rows = vg_even_part(job->stretches.size, VG_PATCH_BLOCK_ROWS);
    int64_t parts = vg_ceil_div(2 * threads, job->stretches.count * ranges_of(job));
    vg_cut_columns(&job->dy, vg_ceil_div(job->dy.ranges.size, parts), 16);

    job->sum_bytes =
        vg_round_up((job->dy.ranges.size + VG_SCRATCH_SPARE_ROWS) * job->x.pitch, 2 * VG_CACHE_LINE);
    job->x_bytes = block_bytes(job, &job->x);
    job->scale_bytes = vg_round_up(job->x.pitch + job->dy.pitch + VG_CACHE_LINE, 2 * VG_CACHE_LINE);
    job->thread_bytes = job->sum_bytes + job->x_bytes + block_bytes(job, &job->dy) + job->scale_bytes;
}

void vg_cpu_patch_gradient(vg_context *ctx, const vg_call *call) {
    const int64_t taps = vg_volume(call->params.conv.kernel);
    gradient_job job = {vg_simd_for_columns(ctx, call, taps * call->params.conv.group_in),
                        vg_patch_int16(ctx, call), .taps = taps};
    vg_open_matrix(call, job.simd, &call->in[0], true, &job.x);
    vg_open_matrix(call, job.simd, &call->in[1], false, &job.dy);
    blocking(&job, ctx->thread_count);
    job.scratch = vg_take_data(ctx, ctx->thread_count * job.thread_bytes, "convolution");
    if (vg_begin_slices(ctx, &job.slices, &call->out[0], job.stretches.count))
        vg_parallel(ctx, job.stretches.count * ranges_of(&job), gradient_task, &job);
    vg_end_slices(ctx, &job.slices, job.simd);
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.thread_bytes);
}
