// im2col3d and col2im3d for convolutions whose kernel is no larger than their stride, such as 1x1x1 and 2x2x2
// with stride 2, channels-last. No voxel of x is used twice, so x is a matrix with a row per position of y and
// a column per tap and channel, and each pass is one matrix product. Most such layers are bound by memory.
//
// A task walks a stretch of rows in short blocks. It uses a block where it lies if that is a plain matrix of
// whole vectors, and else through scratch; meanwhile the next block is fetched. Forward and for the input
// gradient, the task packs the weights of its own range of columns. For the weight gradient it sums a range of
// both sides' columns over a slice of the rows, and a second pass adds the slices in order.
#include <string.h>

#include "kernels/cpu/blocking.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/transpose.h"

// Packed weights and sums stay in the second-level cache, and 256 steps of a panel in the first. 48 rows are
// whole tiles of any height.
enum { WEIGHT_BYTES = 256 << 10, MOST_DEPTH = 256, BLOCK_ROWS = 96, STRIP_COLUMNS = 48, CACHE_LINE = 64 };
enum { BLOCK_ELEMENTS = 48 << 10, MOST_SUM_COLUMNS = 256, FEWEST_TASK_ROWS = 384 };

// x or y as a matrix. Where the kernel is 1x1x1 and the stride 1, all rows are one line.
typedef struct matrix {
    vg_volumes volumes;
    int64_t kernel[3], stride[3], positions[3], channels, columns;
    vg_cut ranges; // of columns: whole taps, or channels of one tap
    int64_t pitch; // of a range in scratch, in bytes
} matrix;

typedef struct patch_job {
    const vg_simd *simd;
    const vg_conv *conv;
    vg_kernel kernel;
    matrix x, y;
    char *weights; // or their gradient
    const char *bias;
    int64_t taps, block_rows, panel_columns, threads;
    vg_cut stretches, depths; // of rows, and of a forward product's sums

    vg_slices slices;
    char *scratch;
    int64_t weight_bytes, thread_bytes;
} patch_job;

// Some rows and columns of a matrix.
typedef struct window {
    const matrix *of;
    int64_t first_row, rows, first_column, columns;
} window;

// ---- Between volumes and matrices ----

// The voxels that one tap has in the window's rows from `row` on, as far as they are one line.
static vg_line line_at(const window *w, int64_t row) {
    const matrix *of = w->of;
    vg_line line = {w->first_row + row, .step = of->stride[2]};
    line.count = vg_min(w->rows - row, of->positions[2] - line.sample % of->positions[2]);
    for (int axis = 2; axis >= 0; line.sample /= of->positions[axis--])
        line.first[axis] = line.sample % of->positions[axis] * of->stride[axis];
    return line;
}

// Reads the window into `scratch`, or writes it from there.
static void move(const window *w, vg_grid scratch, bool writes, const char *bias) {
    const matrix *of = w->of;
    const int64_t element = of->volumes.simd->element_bytes, first_channel = w->first_column % of->channels;
    int64_t first_tap[3];
    for (int64_t axis = 2, tap = w->first_column / of->channels; axis >= 0; tap /= of->kernel[axis--])
        first_tap[axis] = tap % of->kernel[axis];
    for (int64_t row = 0; row < w->rows;) {
        const vg_line corner = line_at(w, row);
        vg_line line = corner;
        int64_t tap[3] = {first_tap[0], first_tap[1], first_tap[2]};
        line.first_channel = first_channel;
        for (int64_t column = 0; column < w->columns; column += line.channels, line.first_channel = 0) {
            vg_grid grid = {scratch.data + row * scratch.row_step + column * element, scratch.row_step,
                            element};
            line.channels = vg_min(w->columns - column, of->channels - line.first_channel);
            for (int axis = 0; axis < 3; axis++) line.first[axis] = corner.first[axis] + tap[axis];
            if (writes)
                vg_write_line(&of->volumes, &line, grid, bias, false);
            else
                vg_read_line(&of->volumes, &line, grid, line.channels);
            for (int axis = 2; axis >= 0 && ++tap[axis] == of->kernel[axis]; axis--) tap[axis] = 0;
        }
        row += corner.count;
    }
}

// Plane by plane, so that neighbouring lines join. A window of a few columns leaves it to the hardware.
static void prefetch(vg_prefetch_list *list, window w) {
    const matrix *of = w.of;
    for (int64_t plane = 0; plane < of->kernel[0] && 2 * w.columns >= of->columns; plane++) {
        for (int64_t row = 0; row < w.rows;) {
            vg_line line = line_at(&w, row);
            row += line.count;
            line.first[0] += plane;
            line.channels = of->channels;
            if (of->kernel[2] == of->stride[2]) line.count *= line.step, line.step = 1;
            vg_prefetch_lines(list, &of->volumes, &line, of->kernel[1], 1);
        }
    }
}

// The window in the volumes themselves, or no data if it is not a plain matrix there. Unless the product may
// overrun it, its rows must be whole vectors.
static vg_grid in_place(const patch_job *job, const window *w, bool may_overrun) {
    const matrix *of = w->of;
    const int64_t element = job->simd->element_bytes;
    bool is_dense = vg_volume(of->stride) == 1 && vg_volumes_are_plain(&of->volumes);
    if (!is_dense || w->rows != job->block_rows || (!may_overrun && w->columns % job->simd->lanes))
        return (vg_grid){0};
    return (vg_grid){of->volumes.parts[0].data + (w->first_row * of->columns + w->first_column) * element,
                     of->columns * element, element};
}

static vg_grid read_window(const window *w, vg_grid found, char *scratch) {
    if (found.data) return found;
    move(w, (vg_grid){scratch, .row_step = w->of->pitch}, false, NULL);
    return (vg_grid){scratch, .row_step = w->of->pitch};
}

// With room for a last strip that is not full.
static int64_t block_bytes(const patch_job *job, const matrix *of) {
    int64_t strip_bytes = vg_max(STRIP_COLUMNS, job->panel_columns) * job->simd->element_bytes;
    return vg_round_up((job->block_rows + VG_SCRATCH_SPARE_ROWS) * (of->pitch + strip_bytes), CACHE_LINE);
}

static window columns_of(const matrix *of, int64_t range) {
    return (window){of, .first_column = range * of->ranges.size, .columns = vg_cut_size(&of->ranges, range)};
}

static window with_rows(const patch_job *job, window w, int64_t first, int64_t end) {
    w.first_row = first;
    w.rows = vg_clamp_int(end - first, 0, job->block_rows);
    return w;
}

// ---- Forward, and the input gradient ----

// Packs as [panel][depth][panel columns]. The weights are [out][in][tap].
static void pack_weights(const patch_job *job, const window *written, int64_t depth, char *packed,
                         int64_t *offsets) {
    const int64_t element = job->simd->element_bytes, row_bytes = job->panel_columns * element;
    const int64_t channels = job->x.channels, out_step = job->x.columns * element;
    if (job->kernel == VG_KERNEL_CONV_FORWARD)
        vg_list_weight_rows(offsets, channels, job->taps, row_bytes, false);
    for (int64_t first = 0; first < written->columns;
         first += job->panel_columns, packed += depth * row_bytes) {
        int64_t count = vg_min(job->panel_columns, written->columns - first),
                column = written->first_column + first;
        if (count % job->simd->lanes) memset(packed, 0, (size_t)(depth * row_bytes));
        if (job->kernel == VG_KERNEL_CONV_FORWARD) {
            vg_transpose((vg_rows){packed, .offsets = offsets},
                         (vg_rows){job->weights + column * out_step, .step = out_step}, count, depth, element);
            continue;
        }
        for (int64_t done = 0, run; done < count; done += run) {
            int64_t tap = (column + done) / channels, channel = (column + done) % channels;
            run = vg_min(count - done, channels - channel);
            vg_grid source = {job->weights + (channel * job->taps + tap) * element, out_step,
                              job->taps * element};
            job->simd->pack((vg_grid){packed + done * element, .row_step = row_bytes}, source, depth, run, run);
        }
    }
}

// c = a weights + bias for one block, in products that are each a panel wide and at most BLOCK_ROWS high. The
// last panel goes first, so that whatever it writes past the end of a row is written again.
static void multiply_block(const patch_job *job, const window *written, vg_grid a, const char *packed,
                           vg_grid c, const char *bias, vg_prefetch_list *prefetches) {
    const int64_t element = job->simd->element_bytes, row_bytes = job->panel_columns * element,
                  depth = job->depths.total;
    const int64_t panels = vg_ceil_div(written->columns, job->panel_columns);
    vg_share_prefetches(prefetches, vg_ceil_div(written->rows, BLOCK_ROWS) * job->depths.count * panels);
    for (int64_t row = 0; row < written->rows; row += BLOCK_ROWS) {
        for (int64_t step = 0; step < depth; step += job->depths.size) {
            for (int64_t panel = panels - 1; panel >= 0; panel--) {
                int64_t columns = vg_min(job->panel_columns, written->columns - panel * job->panel_columns);
                vg_scratch_product product = {.rows = vg_min(BLOCK_ROWS, written->rows - row),
                                              .depth = vg_min(job->depths.size, depth - step),
                                              .row_bytes = vg_round_up(columns, job->simd->lanes) * element,
                                              .a = a.data + row * a.row_step + step * element,
                                              .b = packed + (panel * depth + step) * row_bytes,
                                              .c = c.data + row * c.row_step + panel * row_bytes,
                                              .a_step = a.row_step,
                                              .b_step = row_bytes,
                                              .c_step = c.row_step,
                                              .start = bias ? bias + panel * row_bytes : NULL};
                if (step > 0) product.start = product.c, product.start_step = product.c_step;
                vg_take_prefetches(prefetches, &product);
                job->simd->multiply_in_scratch(&product);
            }
        }
    }
}

static void product_task(const void *argument, int64_t task, int thread) {
    const patch_job *job = argument;
    const matrix *from = job->kernel == VG_KERNEL_CONV_FORWARD ? &job->x : &job->y,
                 *to = from == &job->x ? &job->y : &job->x;
    const int64_t range = task / job->stretches.count, stretch = task % job->stretches.count;
    int64_t *packed_range = (int64_t *)(job->scratch + thread * job->thread_bytes);
    char *packed = (char *)packed_range + CACHE_LINE, *a_scratch = packed + job->weight_bytes;
    char *bias = a_scratch - vg_round_up(to->pitch, CACHE_LINE); // in whole vectors
    vg_grid c_scratch = {a_scratch + block_bytes(job, from), .row_step = to->pitch};
    window read = columns_of(from, 0), written = columns_of(to, range);
    if (*packed_range != range) pack_weights(job, &written, from->columns, packed, (int64_t *)a_scratch);
    if (job->bias && to->columns == to->channels) {
        const int64_t element = job->simd->element_bytes;
        job->simd->pack((vg_grid){.data = bias},
                        (vg_grid){(char *)job->bias + written.first_column * element, 0, element}, 1,
                        written.columns, vg_round_up(written.columns, job->simd->lanes));
    }
    *packed_range = range;

    vg_prefetch_list prefetches;
    for (int64_t first = stretch * job->stretches.size, end = first + vg_cut_size(&job->stretches, stretch);
         first < end; first += job->block_rows) {
        read = with_rows(job, read, first, end), written = with_rows(job, written, first, end);
        vg_grid a = read_window(&read, in_place(job, &read, true), a_scratch);
        bool next_rows_follow = to->ranges.count == 1 && job->depths.count == 1 &&
                                first + job->block_rows + job->simd->lanes <= end;
        vg_grid c = in_place(job, &written, next_rows_follow);
        vg_clear_prefetches(&prefetches);
        prefetch(&prefetches, with_rows(job, written, c.data ? first + job->block_rows : first, end));
        prefetch(&prefetches, with_rows(job, read, first + job->block_rows, end));
        multiply_block(job, &written, a, packed, c.data ? c : c_scratch, c.data && job->bias ? bias : NULL,
                       &prefetches);
        if (!c.data) move(&written, c_scratch, true, job->bias);
    }
}

// ---- The weight gradient ----

static void store_sums(const patch_job *job, const window *x, const window *dy, char *sums, char *result) {
    const int64_t element = job->simd->element_bytes, channels = job->x.channels,
                  out_step = job->x.columns * element;
    result += dy->first_column * out_step;
    if (job->taps == 1) {
        job->simd->pack((vg_grid){result + x->first_column * element, .row_step = out_step},
                        (vg_grid){sums, job->x.pitch, element}, dy->columns, x->columns, x->columns);
        return;
    }
    vg_transpose_each((vg_rows){result, .step = job->taps * element}, out_step,
                      (vg_rows){sums, .step = channels * element}, job->x.pitch, dy->columns, job->taps,
                      channels, element);
}

// A window as strips of a few columns.
typedef struct strips {
    const char *data;
    int64_t row_step, strip_step;
} strips;

// The gradient walks down the strips, so those of a wide matrix are each stored on their own.
static strips read_strips(const patch_job *job, window w, int64_t width, vg_grid found, char *scratch) {
    const int64_t strip_bytes = width * job->simd->element_bytes;
    if (w.of->columns <= MOST_SUM_COLUMNS) {
        vg_grid whole = read_window(&w, found, scratch);
        return (strips){whole.data, whole.row_step, strip_bytes};
    }
    for (int64_t first = w.first_column, end = first + w.columns; w.first_column < end;
         w.first_column += width) {
        w.columns = vg_min(width, end - w.first_column);
        char *strip = scratch + (w.first_column - first) / width * w.rows * strip_bytes;
        move(&w, (vg_grid){strip, .row_step = strip_bytes}, false, NULL);
    }
    return (strips){scratch, strip_bytes, w.rows * strip_bytes};
}

static void gradient_task(const void *argument, int64_t task, int thread) {
    const patch_job *job = argument;
    const int64_t ranges = job->x.ranges.count * job->y.ranges.count, slice = task / ranges;

    char *sums = job->scratch + thread * job->thread_bytes + CACHE_LINE, *x_scratch = sums + job->weight_bytes,
         *dy_scratch = x_scratch + block_bytes(job, &job->x);
    window x = columns_of(&job->x, task % job->x.ranges.count),
           dy = columns_of(&job->y, task % ranges / job->x.ranges.count);
    int64_t begin = slice * job->stretches.size,
            end = vg_min(begin + job->stretches.size, job->stretches.total);
    vg_prefetch_list prefetches;
    for (int64_t first = begin; first < end; first += job->block_rows) {
        x = with_rows(job, x, first, end), dy = with_rows(job, dy, first, end);
        // The last block has no rows behind it to run over into.
        bool has_room =
            first + job->block_rows + vg_max(job->simd->lanes, VG_SCRATCH_SPARE_ROWS) <= job->stretches.total;
        strips b = read_strips(job, x, job->panel_columns, in_place(job, &x, has_room), x_scratch);
        strips a =
            read_strips(job, dy, STRIP_COLUMNS, has_room ? in_place(job, &dy, true) : (vg_grid){0}, dy_scratch);
        vg_clear_prefetches(&prefetches);
        prefetch(&prefetches, with_rows(job, x, first + job->block_rows, end));
        prefetch(&prefetches, with_rows(job, dy, first + job->block_rows, end));
        int64_t panels = vg_ceil_div(x.columns, job->panel_columns),
                a_strips = vg_ceil_div(dy.columns, STRIP_COLUMNS);
        vg_share_prefetches(&prefetches, panels * a_strips);
        for (int64_t i = 0; i < a_strips; i++) {
            for (int64_t j = 0; j < panels; j++) {
                const int64_t element = job->simd->element_bytes,
                              columns = vg_min(job->panel_columns, x.columns - j * job->panel_columns);
                vg_scratch_product product = {vg_min(STRIP_COLUMNS, dy.columns - i * STRIP_COLUMNS),
                                              x.rows,
                                              vg_round_up(columns, job->simd->lanes) * element,
                                              a.data + i * a.strip_step,
                                              b.data + j * b.strip_step,
                                              sums + i * STRIP_COLUMNS * job->x.pitch +
                                                  j * job->panel_columns * element,
                                              a.row_step,
                                              b.row_step,
                                              job->x.pitch,
                                              .transposed = true};
                if (first > begin) product.start = product.c, product.start_step = product.c_step;
                vg_take_prefetches(&prefetches, &product);
                job->simd->multiply_in_scratch(&product);
            }
        }
    }
    store_sums(job, &x, &dy, sums, vg_slice_at(&job->slices, slice));
}

// ---- The kernel ----

static bool open_matrix(vg_context *ctx, const vg_call *call, const patch_job *job, const vg_array *array,
                        matrix *m) {
    const vg_conv *c = job->conv;
    if (!vg_open_volumes(ctx, call->op, job->simd, array, &m->volumes)) return false;
    for (int axis = 0; axis < 3; axis++) {
        m->kernel[axis] = m == &job->x ? c->kernel[axis] : 1;
        m->stride[axis] = m == &job->x ? c->stride[axis] : 1;
        m->positions[axis] = c->out[axis];
    }
    if (vg_volume(m->stride) == 1) {
        vg_flatten_volumes(&m->volumes);
        memcpy(m->positions, m->volumes.size, sizeof m->positions);
    }
    m->channels = array->shape.dims[1];
    m->columns = m->channels * vg_volume(m->kernel);
    return true;
}

// An odd number of cache lines spreads a block's rows over all sets.
static void cut_columns(const patch_job *job, matrix *m, int64_t most, int64_t multiple) {
    m->ranges = vg_cut_evenly(m->columns, most, multiple);
    int64_t bytes = vg_round_up(m->ranges.size, job->simd->lanes) * job->simd->element_bytes;
    m->pitch = bytes % (4 * CACHE_LINE) ? bytes : bytes + CACHE_LINE;
}

static int64_t plan_product(patch_job *job, int64_t rows) {
    matrix *from = job->kernel == VG_KERNEL_CONV_FORWARD ? &job->x : &job->y,
           *to = from == &job->x ? &job->y : &job->x;
    const int64_t element = job->simd->element_bytes, wanted = vg_tasks_for(job->threads);
    job->panel_columns = vg_min(job->panel_columns, vg_round_up(to->columns, job->simd->lanes));
    job->block_rows =
        BLOCK_ROWS * vg_clamp_int(BLOCK_ELEMENTS / BLOCK_ROWS / (from->columns + to->columns), 1, 4);
    job->depths = vg_cut_evenly(from->columns, MOST_DEPTH, 16);
    int64_t most_stretches = vg_ceil_div(rows, FEWEST_TASK_ROWS);
    int64_t columns =
        vg_min(WEIGHT_BYTES / (from->columns * element), to->columns * most_stretches / wanted + 1);
    cut_columns(job, from, from->columns, 1);
    cut_columns(job, to, columns, job->panel_columns);
    job->stretches =
        vg_cut_evenly(rows, vg_ceil_div(rows, vg_min(most_stretches, vg_ceil_div(wanted, to->ranges.count))),
                      job->block_rows);
    job->weight_bytes =
        vg_round_up(vg_round_up(to->ranges.size, job->panel_columns) * from->columns * element, CACHE_LINE) +
        vg_round_up(to->pitch, CACHE_LINE);
    return to->ranges.count * job->stretches.count;
}

static int64_t plan_gradient(patch_job *job, int64_t rows) {
    const int64_t element = job->simd->element_bytes;
    job->block_rows = BLOCK_ROWS;
    cut_columns(job, &job->x, job->taps > 1 ? job->x.columns : MOST_SUM_COLUMNS, job->panel_columns);
    cut_columns(job, &job->y, vg_max(STRIP_COLUMNS, WEIGHT_BYTES / job->x.pitch + 16), 16);
    int64_t ranges = job->x.ranges.count * job->y.ranges.count;
    int64_t slices =
        vg_count_slices(job->x.columns * job->y.columns * element, vg_ceil_div(rows, FEWEST_TASK_ROWS), ranges);
    job->stretches = vg_cut_evenly(rows, vg_ceil_div(rows, slices), job->block_rows);
    job->weight_bytes = vg_round_up((job->y.ranges.size + VG_SCRATCH_SPARE_ROWS) * job->x.pitch, CACHE_LINE);
    return ranges * job->stretches.count;
}

static bool covers_x(const vg_conv *c) {
    for (int axis = 0; axis < 3; axis++)
        if (c->out[axis] * c->kernel[axis] != c->in[axis]) return false;
    return true;
}

void vg_cpu_patch(vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    const bool forward = call->kernel == VG_KERNEL_CONV_FORWARD,
               of_weights = call->kernel == VG_KERNEL_CONV_WEIGHT_GRAD;
    const int64_t taps = vg_volume(c->kernel);
    const vg_array *weights = of_weights ? &call->out[0] : &call->in[1];
    patch_job job = {vg_simd_for_columns(ctx, call, forward ? c->group_out : taps * c->group_in),
                     c,
                     call->kernel,
                     .weights = vg_array_data(weights),
                     .bias = vg_array_data(&call->in[2]),
                     .taps = taps,
                     .threads = ctx->thread_count};
    job.panel_columns = job.simd->scratch_vectors * job.simd->lanes;
    if (!open_matrix(ctx, call, &job, forward || of_weights ? &call->in[0] : &call->out[0], &job.x) ||
        !open_matrix(ctx, call, &job, forward ? &call->out[0] : &call->in[of_weights], &job.y))
        return;
    int64_t tasks = (of_weights ? plan_gradient : plan_product)(&job, c->batch * vg_volume(c->out));
    job.thread_bytes = vg_round_up(
        CACHE_LINE + job.weight_bytes + block_bytes(&job, &job.x) + block_bytes(&job, &job.y), 2 * CACHE_LINE);
    job.scratch = vg_take_data(ctx, job.threads * job.thread_bytes, "convolution");
    if (vg_begin_slices(ctx, &job.slices, weights, of_weights ? job.stretches.count : 1)) {
        for (int64_t thread = 0; thread < job.threads; thread++)
            *(int64_t *)(job.scratch + thread * job.thread_bytes) = -1;
        if (!forward && !of_weights && !covers_x(c)) vg_fill_volumes(ctx, &job.x.volumes, c->batch, job.bias);
        vg_parallel(ctx, tasks, of_weights ? gradient_task : product_task, &job);
    }
    vg_end_slices(ctx, &job.slices, job.simd);
    vg_give_data(ctx, job.scratch, job.threads * job.thread_bytes);
}

// Few channels with many taps would be gathered a value at a time.
vg_fit vg_cpu_patch_fit(const vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    for (int axis = 0; axis < 3; axis++)
        if (c->kernel[axis] > c->stride[axis] || c->padding[axis] != 0 ||
            (c->kernel[axis] > 1 && c->dilation[axis] > 1))
            return VG_FIT_NONE;
    int64_t row_bytes = (vg_volume(c->kernel) * c->group_in + c->group_out) * vg_dtype_size(call->in[0].dtype);
    if (c->groups > 1 || row_bytes > ctx->workspace_limit / (4 * BLOCK_ROWS)) return VG_FIT_NONE;
    return c->group_in >= 4 || vg_volume(c->kernel) == 1 ? VG_FIT_GOOD : VG_FIT_POOR;
}
