// Forward and the input gradient (see matrix.h). A task packs the weights of its own range of columns.
#include <string.h>

#include "kernels/cpu/conv/blocking.h"
#include "kernels/cpu/conv/patch/matrix.h"
#include "kernels/cpu/conv/weights.h"

// 256 steps of a panel stay in the first-level cache. A thin layer takes more rows into a block.
enum { MOST_DEPTH = 256, BLOCK_ELEMENTS = 48 << 10, MOST_BLOCK_ROWS = 384 };
enum { SCALE_BYTES = VG_MOST_TILE_VECTORS * VG_CACHE_LINE };

typedef struct product_job {
    const vg_simd *simd;
    const vg_int16 *int16; // NULL if the products are of floats
    bool backwards;
    vg_matrix from, to;
    const vg_array *weights;
    const char *bias;
    int64_t panel_columns, block_rows;
    vg_cut stretches, depths;
    char *scratch;
    int64_t weight_bytes, read_bytes, written_bytes, thread_bytes;
} product_job;

// A thread's scratch memory starts with the number of the range whose weights it holds, or -1.
typedef struct thread_memory {
    int64_t *packed_range;
    char *bias, *weights, *read, *written;
} thread_memory;

static thread_memory memory_of(const product_job *job, int64_t thread) {
    char *start = job->scratch + thread * job->thread_bytes,
         *weights = start + VG_CACHE_LINE + vg_round_up(job->to.pitch, VG_CACHE_LINE) + SCALE_BYTES;
    return (thread_memory){(int64_t *)start, start + VG_CACHE_LINE, weights, weights + job->weight_bytes,
                           weights + job->weight_bytes + job->read_bytes};
}

// Copies `count` of the written columns, from `first` on, out of rows with these steps for channels and for
// taps.
static void pack_columns(const product_job *job, vg_grid target, vg_grid source, int64_t tap_step, int64_t rows,
                         int64_t first, int64_t count) {
    const int64_t channels = job->to.channels;
    for (int64_t column = first, run; column < first + count; column += run) {
        vg_grid part = source;
        part.data += column % channels * source.column_step + column / channels * tap_step;
        run = vg_min(first + count - column, channels - column % channels);
        job->simd->pack(target, part, rows, run, run);
        target.data += run * job->simd->element_bytes;
    }
}

// In place, each panel becomes its pairs. Their scales go into the row before them, which the panel before has
// given up.
static void round_weights(const product_job *job, int64_t columns, const thread_memory *memory) {
    const int64_t row_bytes = job->panel_columns * (int64_t)sizeof(float), depth = job->from.columns;
    vg_grid panel = {memory->weights, .row_step = row_bytes};
    for (int64_t done = 0; done < columns; done += job->panel_columns, panel.data += depth * row_bytes)
        job->int16->round_columns(panel, (float *)(panel.data - row_bytes), panel, depth,
                                  vg_min(job->panel_columns, columns - done));
}

// Packs as [panel][depth][panel columns]. The weights are [out][in][tap].
static void pack_weights(const product_job *job, const vg_submatrix *written, const thread_memory *memory) {
    const vg_matrix *x = job->backwards ? &job->to : &job->from;
    const int64_t element = job->simd->element_bytes, row_bytes = job->panel_columns * element,
                  depth = job->from.columns;
    const int64_t taps = vg_volume(x->kernel), out_step = x->columns * element;
    int64_t *offsets = (int64_t *)memory->read;
    char *packed = memory->weights, *weights = vg_array_data(job->weights);
    if (!job->backwards) vg_list_weight_rows(offsets, x->channels, taps, row_bytes, false);
    for (int64_t done = 0; done < written->columns; done += job->panel_columns, packed += depth * row_bytes) {
        int64_t count = vg_min(job->panel_columns, written->columns - done),
                first = written->first_column + done;
        if (count % job->simd->lanes) memset(packed, 0, (size_t)(depth * row_bytes));
        if (job->backwards)
            pack_columns(job, (vg_grid){packed, .row_step = row_bytes},
                         (vg_grid){weights, out_step, taps * element}, element, depth, first, count);
        else
            vg_pack_weights(job->simd, (vg_rows){packed, .offsets = offsets}, job->weights, first, count, 0,
                            depth);
    }
    if (job->int16) round_weights(job, written->columns, memory);
    if (!job->bias) return;
    memset(memory->bias, 0, (size_t)job->to.pitch);
    pack_columns(job, (vg_grid){.data = memory->bias}, (vg_grid){(char *)job->bias, 0, element}, 0, 1,
                 written->first_column, written->columns);
}

// c = bias + a weights for one block, in products that are each a panel wide. The last panel goes first, so
// that whatever it writes past the end of a row is written again.
static void multiply_block(const product_job *job, const vg_submatrix *written, const thread_memory *memory,
                           vg_grid a, vg_grid c, vg_prefetch_list *prefetches) {
    const int64_t element = job->simd->element_bytes, row_bytes = job->panel_columns * element,
                  depth = job->depths.total;
    const vg_cut panels = {written->columns, job->panel_columns,
                           vg_ceil_div(written->columns, job->panel_columns)};
    const vg_cut strips = vg_cut_evenly(written->rows, VG_PATCH_BLOCK_ROWS, VG_WHOLE_TILES);
    vg_share_prefetches(prefetches, strips.count * job->depths.count * panels.count);
    for (int64_t row = 0; row < written->rows; row += strips.size) {
        for (int64_t step = 0; step < depth; step += job->depths.size) {
            for (int64_t panel = panels.count - 1; panel >= 0; panel--) {
                vg_scratch_product product = {
                    .rows = vg_min(strips.size, written->rows - row),
                    .depth = vg_min(job->depths.size, depth - step),
                    .row_bytes = vg_round_up(vg_cut_size(&panels, panel), job->simd->lanes) * element,
                    .a = a.data + row * a.row_step + step * element,
                    .b = memory->weights + (panel * depth + step) * row_bytes,
                    .c = c.data + row * c.row_step + panel * row_bytes,
                    .a_step = a.row_step,
                    .b_step = row_bytes,
                    .c_step = c.row_step,
                    .start = job->bias ? memory->bias + panel * row_bytes : NULL};
                if (step > 0) product.start = product.c, product.start_step = product.c_step;
                vg_take_prefetches(prefetches, &product);
                job->simd->multiply_in_scratch(&product);
            }
        }
    }
}

// The same in integers, as a row of tiles of one voxel each.
static void multiply_integers(const product_job *job, const vg_submatrix *written, const thread_memory *memory,
                              vg_grid a, vg_grid c, vg_prefetch_list *prefetches) {
    const int64_t row_bytes = job->panel_columns * (int64_t)sizeof(float), depth = job->from.columns;
    const int64_t strips = vg_ceil_div(written->rows, 2 * VG_STRIP_TILES);
    vg_row_convolution rows = {1,
                               1,
                               1,
                               .read = {.column_step = a.row_step},
                               .written = {.column_step = c.row_step},
                               .depth = depth,
                               .column_bytes = written->columns * (int64_t)sizeof(float),
                               .filters = memory->weights - row_bytes,
                               .filter_row_bytes = row_bytes,
                               .filter_panel_bytes = depth * row_bytes,
                               .scratch = memory->written + job->written_bytes};
    vg_share_prefetches(prefetches, strips);
    for (int64_t row = 0; row < written->rows; row += rows.row_tiles) {
        rows.row_tiles = vg_min(2 * VG_STRIP_TILES, written->rows - row);
        rows.read.data = a.data + row * a.row_step, rows.written.data = c.data + row * c.row_step;
        for (int i = 0; i < VG_PREFETCH_STREAMS; i++)
            rows.prefetch[i] = vg_next_prefetch(prefetches, rows.scratch);
        job->int16->convolve_rows(&rows);
        const vg_grid sums = {rows.written.data, .row_step = c.row_step};
        if (job->bias)
            job->simd->add(sums, sums, (vg_grid){.data = memory->bias}, rows.row_tiles, written->columns);
    }
}

// A product runs on to the end of a tile and of a vector. It may do so into rows that this task writes later.
static bool can_write_in_place(const product_job *job, const vg_submatrix *w, int64_t end) {
    bool rows_follow =
        job->to.ranges.count == 1 && job->depths.count == 1 && w->first_row + w->rows + job->simd->lanes <= end;
    return w->rows % VG_WHOLE_TILES == 0 && (w->columns % job->simd->lanes == 0 || rows_follow);
}

static void product_task(const void *argument, int64_t task, int thread) {
    const product_job *job = argument;
    const thread_memory memory = memory_of(job, thread);
    const int64_t range = task / job->stretches.count, stretch = task % job->stretches.count;
    const int64_t begin = stretch * job->stretches.size, end = begin + vg_cut_size(&job->stretches, stretch);
    vg_prefetch_list prefetches;
    for (int64_t first = begin; first < end; first += job->block_rows) {
        int64_t next = vg_min(end, first + job->block_rows), after = vg_min(end, next + job->block_rows);
        vg_submatrix read = vg_submatrix_at(&job->from, 0, first, next),
                     written = vg_submatrix_at(&job->to, range, first, next);
        if (*memory.packed_range != range) pack_weights(job, &written, &memory);
        *memory.packed_range = range;
        vg_grid a = vg_submatrix_in_place(&read), c = vg_submatrix_in_place(&written);
        if (!a.data || first + vg_round_up(read.rows, VG_WHOLE_TILES) > job->from.rows)
            a = vg_read_submatrix(&read, memory.read, job->from.pitch);
        bool in_place = c.data && can_write_in_place(job, &written, end);
        if (!in_place) c = (vg_grid){memory.written, .row_step = job->to.pitch};
        vg_clear_prefetches(&prefetches);
        vg_prefetch_submatrix(&prefetches, in_place ? vg_submatrix_at(&job->to, range, next, after) : written);
        vg_prefetch_submatrix(&prefetches, vg_submatrix_at(&job->from, 0, next, after));
        (job->int16 ? multiply_integers : multiply_block)(job, &written, &memory, a, c, &prefetches);
        if (!in_place) vg_write_submatrix(&written, c);
    }
}

// Rows are cut first, since each range of columns reads all of them again.
static void blocking(product_job *job, int64_t threads) {
    const int64_t element = job->simd->element_bytes, lanes = job->simd->lanes, rows = job->to.rows,
                  depth = job->from.columns;
    const int64_t most_stretches = vg_ceil_div(rows, VG_PATCH_TASK_ROWS),
                  wanted_ranges = vg_ceil_div(2 * threads, most_stretches);
    job->panel_columns =
        vg_min(job->simd->scratch_vectors * lanes,
               vg_round_up(vg_ceil_div(job->to.columns, vg_ceil_div(wanted_ranges, 2)), lanes));
    if (job->int16) job->panel_columns = job->simd->scratch_vectors * lanes;
    job->depths = vg_cut_evenly(depth, MOST_DEPTH, 16);
    vg_cut_columns(&job->from, depth, 1);
    vg_cut_columns(
        &job->to,
        vg_min(VG_PATCH_WEIGHT_BYTES / (depth * element), vg_ceil_div(job->to.columns, wanted_ranges)),
        job->panel_columns);
    int64_t stretches = vg_min(most_stretches, vg_ceil_div(vg_tasks_for(threads), job->to.ranges.count));
    job->stretches =
        vg_cut_evenly(rows, vg_round_up(vg_ceil_div(rows, stretches), VG_WHOLE_TILES), VG_WHOLE_TILES);
    int64_t block_rows =
        vg_clamp_int(BLOCK_ELEMENTS / (depth + job->to.columns), VG_PATCH_BLOCK_ROWS, MOST_BLOCK_ROWS);
    job->block_rows = vg_cut_evenly(job->stretches.size, block_rows, VG_WHOLE_TILES).size;

    int64_t scratch_rows = job->block_rows + VG_SCRATCH_SPARE_ROWS;
    job->weight_bytes =
        vg_round_up(vg_round_up(job->to.ranges.size, job->panel_columns) * depth * element, VG_CACHE_LINE);
    job->read_bytes = vg_round_up(scratch_rows * job->from.pitch, VG_CACHE_LINE);
    job->written_bytes = vg_round_up(scratch_rows * job->to.pitch, VG_CACHE_LINE);
    const int64_t strip_bytes = job->int16 ? VG_STRIP_TILES * depth * element : 0;
    job->thread_bytes = vg_round_up(2 * VG_CACHE_LINE + job->to.pitch + SCALE_BYTES + job->weight_bytes +
                                        job->read_bytes + job->written_bytes + strip_bytes,
                                    2 * VG_CACHE_LINE);
}

static bool covers_x(const vg_conv *c) {
    for (int axis = 0; axis < 3; axis++)
        if (c->out[axis] * c->kernel[axis] != c->in[axis]) return false;
    return true;
}

void vg_cpu_patch_product(vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    const bool backwards = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    product_job job = {
        vg_simd_for_columns(ctx, call, backwards ? vg_volume(c->kernel) * c->group_in : c->group_out),
        vg_patch_int16(ctx, call), backwards, .weights = &call->in[1], .bias = vg_array_data(&call->in[2])};
    vg_open_matrix(call, job.simd, &call->in[0], !backwards, &job.from);
    vg_open_matrix(call, job.simd, &call->out[0], backwards, &job.to);
    blocking(&job, ctx->thread_count);
    job.scratch = vg_take_data(ctx, ctx->thread_count * job.thread_bytes, "convolution");
    if (!job.scratch) return;
    for (int thread = 0; thread < ctx->thread_count; thread++) *memory_of(&job, thread).packed_range = -1;
    if (backwards && !covers_x(c)) vg_fill_volumes(ctx, &job.to.volumes, c->batch, job.bias);
    vg_parallel(ctx, job.to.ranges.count * job.stretches.count, product_task, &job);
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.thread_bytes);
}
