// winograd3d: the three passes, channels-last. blocking.h says how the work is cut, and stages.h where it is
// kept.
//
// Forward and for the input gradient, a task takes one block and one range of the channels that are written,
// and adds up chunks and pieces in order. For the weight gradient it takes one chunk and one range over a slice
// of the blocks, and a second pass adds the slices in order.
#include <string.h>

#include "kernels/cpu/conv/winograd/stages.h"
#include "kernels/cpu/move/transpose.h"

typedef struct winograd_job {
    vg_winograd_blocking blocking;
    vg_volumes read, written; // for the weight gradient, x and dy
    char *weights;            // or their gradient
    const char *bias;
    bool is_prefilled;
    int64_t *weight_rows;
    vg_slices slices;
    char *scratch;
    int64_t threads, thread_bytes;
} winograd_job;

// What a task is working on.
typedef struct work {
    const vg_winograd_blocking *blocking;
    vg_winograd_scratch scratch;
    int64_t first_group, groups, first_read, depth, first_written, columns; // channels within a group
    vg_side read, written;
    vg_tiling tiling;
    vg_prefetch_list *prefetches;
} work;

static void select_channels(const winograd_job *job, work *w, int64_t groups, int64_t chunk, int64_t range) {
    const vg_winograd_blocking *blocking = w->blocking;
    w->first_group = groups * blocking->groups.size, w->groups = vg_cut_size(&blocking->groups, groups);
    w->first_read = chunk * blocking->chunks.size, w->depth = vg_cut_size(&blocking->chunks, chunk);
    w->first_written = range * blocking->ranges.size, w->columns = vg_cut_size(&blocking->ranges, range);
    w->read = (vg_side){&job->read,           w->first_group * blocking->chunks.total + w->first_read,
                        w->groups * w->depth, blocking->read_pitch,
                        VG_TRANSFORM_INPUT,   &w->scratch.read};
    w->written = (vg_side){&job->written,
                           w->first_group * blocking->ranges.total + w->first_written,
                           w->groups * w->columns,
                           blocking->written_pitch,
                           job->blocking.of_weights ? VG_TRANSFORM_OUTPUT_GRAD : VG_TRANSFORM_OUTPUT,
                           &w->scratch.written};
}

// Between the task's packed weights and `weights`, which are [out][in][tap].
static void exchange_weights(const winograd_job *job, const work *w, char *weights) {
    const vg_winograd_blocking *blocking = w->blocking;
    const vg_conv *c = blocking->conv;
    const int64_t element = blocking->simd->element_bytes, in_step = blocking->taps * element,
                  out_step = c->group_in * in_step;
    const int64_t row_bytes = blocking->range_pitch * element;
    for (int64_t g = 0; g < w->groups; g++) {
        vg_rows packed = {w->scratch.packed + g * blocking->chunks.size * row_bytes,
                          .offsets = job->weight_rows};
        vg_rows plain = {weights + (w->first_group + g) * c->group_out * out_step,
                         .step = blocking->backwards ? in_step : out_step};
        plain.data +=
            w->first_written * plain.step + w->first_read * (blocking->backwards ? out_step : in_step);
        if (job->blocking.of_weights)
            vg_transpose(plain, packed, w->depth * blocking->taps, w->columns, element);
        else if (!blocking->backwards)
            vg_transpose(packed, plain, w->columns, w->depth * blocking->taps, element);
        else
            vg_transpose_each(packed, row_bytes, plain, out_step, w->depth, w->columns, blocking->taps,
                              element);
    }
}

// Groups go in order, because each product may write past its own place into the next one's.
static void multiply_at(const work *w, int point) {
    const vg_winograd_blocking *blocking = w->blocking;
    const int64_t element = blocking->simd->element_bytes, tiles = vg_volume(w->tiling.tiles);
    vg_grid read = {vg_slot_at(&w->scratch.read, 2, point), .row_step = blocking->read_pitch * element};
    vg_grid written = {vg_slot_at(&w->scratch.written, 2, point),
                       .row_step = blocking->written_pitch * element};
    vg_grid filters = {vg_slot_at(&w->scratch.filters, 2, point), .row_step = blocking->range_pitch * element};
    const vg_grid *b = blocking->of_weights ? &written : &filters,
                  *c = blocking->of_weights ? &filters : &written;
    for (int64_t g = 0; g < w->groups; g++) {
        vg_scratch_product product = {.rows = blocking->of_weights ? w->depth : tiles,
                                      .depth = blocking->of_weights ? tiles : w->depth,
                                      .row_bytes = vg_round_up(w->columns, blocking->simd->lanes) * element,
                                      .a = read.data,
                                      .b = b->data,
                                      .c = c->data,
                                      .a_step = read.row_step,
                                      .b_step = b->row_step,
                                      .c_step = c->row_step,
                                      .transposed = blocking->of_weights};
        vg_take_prefetches(w->prefetches, &product);
        blocking->simd->multiply_in_scratch(&product);
        read.data += w->depth * element;
        written.data += w->columns * element;
        filters.data += blocking->chunks.size * filters.row_step;
    }
}

// Lists what follows the current piece: its own output, then the input of the next piece or of `next_block`.
static void list_prefetches(const work *w, int64_t block, int64_t piece, int64_t next_block) {
    const vg_winograd_blocking *blocking = w->blocking;
    const bool writes = w->written.kind == VG_TRANSFORM_OUTPUT, is_last = piece + 1 == blocking->pieces;
    vg_tiling next = w->tiling;
    vg_clear_prefetches(w->prefetches);
    if (!is_last || next_block < blocking->blocks) {
        vg_next_tiling(blocking, is_last ? next_block : block, is_last ? 0 : piece + 1, &next);
        vg_prefetch_planes(blocking, &next, &w->read, w->prefetches);
        if (!writes && is_last) vg_prefetch_planes(blocking, &next, &w->written, w->prefetches);
    }
    if (writes && (piece == 0 || blocking->backwards))
        vg_prefetch_planes(blocking, &w->tiling, &w->written, w->prefetches);
    const int *points = w->tiling.points;
    vg_share_prefetches(w->prefetches, w->groups * points[0] * points[1] * points[2]);
}

// ---- Forward, and the input gradient ----

static void convolve_from(const work *w, int axis, int above, char *filters) {
    const vg_tiling *t = &w->tiling;
    if (axis > 0) vg_cross_axis(w->blocking, t, &w->read, axis, above);
    vg_cross_filters(w->blocking, t, &w->scratch, VG_TRANSFORM_FILTER, axis, filters);
    for (int point = 0; point < t->points[axis]; point++) {
        if (axis == 2)
            multiply_at(w, point);
        else
            convolve_from(w, axis + 1, point, vg_slot_at(&w->scratch.filters, axis, point));
    }
    if (axis > 0) vg_cross_axis(w->blocking, t, &w->written, axis, above);
}

static bool writes_first(const vg_winograd_blocking *blocking, const vg_tiling *t) {
    for (int axis = 0; axis < 3; axis++)
        if (t->pieces[axis]->first_tap > 0 || (!blocking->backwards && t->pieces[axis]->phase > 0))
            return false;
    return true;
}

static void convolve_task(const void *argument, int64_t task, int thread) {
    const winograd_job *job = argument;
    const vg_winograd_blocking *blocking = &job->blocking;
    vg_prefetch_list prefetches;
    work w = {blocking, vg_winograd_scratch_in(blocking, job->scratch + thread * job->thread_bytes, false),
              .prefetches = &prefetches};
    int64_t block = task % blocking->blocks, channels = task / blocking->blocks;
    for (int64_t chunk = 0; chunk < blocking->chunks.count; chunk++) {
        select_channels(job, &w, channels / blocking->ranges.count, chunk, channels % blocking->ranges.count);
        if (*w.scratch.packed_source != channels * blocking->chunks.count + chunk) {
            if (w.columns < blocking->range_pitch || w.depth < blocking->chunks.size ||
                w.groups < blocking->groups.size)
                memset(w.scratch.packed, 0, (size_t)(blocking->taps * w.scratch.tap_bytes));
            exchange_weights(job, &w, job->weights);
            *w.scratch.packed_source = channels * blocking->chunks.count + chunk;
        }
        for (int64_t piece = 0; piece < blocking->pieces; piece++) {
            vg_next_tiling(blocking, block, piece, &w.tiling);
            vg_load_planes(blocking, &w.tiling, &w.read);
            list_prefetches(&w, block, piece, block + job->threads); // if the threads keep taking turns
            convolve_from(&w, 0, 0, w.scratch.packed + w.tiling.first_tap * w.scratch.tap_bytes);
            vg_store_planes(blocking, &w.tiling, &w.written, job->bias,
                            job->is_prefilled || chunk > 0 || !writes_first(blocking, &w.tiling));
        }
    }
}

// ---- The weight gradient ----

// Leaves the gradient at each point of `axis` in that level's slots.
static void correlate_from(const work *w, int axis) {
    const vg_tiling *t = &w->tiling;
    for (int point = 0; point < t->points[axis]; point++) {
        if (axis == 2) {
            multiply_at(w, point);
            continue;
        }
        vg_cross_axis(w->blocking, t, &w->read, axis + 1, point);
        vg_cross_axis(w->blocking, t, &w->written, axis + 1, point);
        correlate_from(w, axis + 1);
        vg_cross_filters(w->blocking, t, &w->scratch, VG_TRANSFORM_FILTER_GRAD, axis + 1,
                         vg_slot_at(&w->scratch.filters, axis, point));
    }
}

// Takes the gradient back along D, in place unless it is the first, and adds it to the task's sums.
static void add_to_sums(const work *w, bool is_first) {
    const vg_tiling *t = &w->tiling;
    const vg_levels *filters = &w->scratch.filters;
    const vg_simd *simd = w->blocking->simd;
    int64_t plane_bytes = t->taps[1] * t->taps[2] * w->scratch.tap_bytes;
    vg_grid sums = {w->scratch.packed + t->first_tap * w->scratch.tap_bytes, .row_step = plane_bytes};
    if (is_first) {
        vg_cross_filters(w->blocking, t, &w->scratch, VG_TRANSFORM_FILTER_GRAD, 0, sums.data);
        return;
    }
    vg_lines slots = {filters->slots[0], .line_step = filters->slot_bytes[0]};
    simd->transform(
        &(vg_transform){VG_TRANSFORM_FILTER_GRAD, t->points[0], t->taps[0], slots, slots, {1, 1}, plane_bytes});
    simd->add(sums, sums, (vg_grid){slots.data, .row_step = slots.line_step}, t->taps[0],
              plane_bytes / simd->element_bytes);
}

static void correlate_task(const void *argument, int64_t task, int thread) {
    const winograd_job *job = argument;
    const vg_winograd_blocking *blocking = &job->blocking;
    vg_prefetch_list prefetches;
    work w = {blocking, vg_winograd_scratch_in(blocking, job->scratch + thread * job->thread_bytes, true),
              .prefetches = &prefetches};
    int64_t range = task % blocking->ranges.count,
            chunk = task / blocking->ranges.count % blocking->chunks.count;
    int64_t rest = task / blocking->ranges.count / blocking->chunks.count,
            slice = rest / blocking->groups.count;
    select_channels(job, &w, rest % blocking->groups.count, chunk, range);
    int64_t first_block = slice * blocking->blocks / blocking->slices,
            end_block = (slice + 1) * blocking->blocks / blocking->slices;
    for (int64_t block = first_block; block < end_block; block++) {
        for (int64_t piece = 0; piece < blocking->pieces; piece++) {
            vg_next_tiling(blocking, block, piece, &w.tiling);
            vg_load_planes(blocking, &w.tiling, &w.read);
            vg_load_planes(blocking, &w.tiling, &w.written);
            list_prefetches(&w, block, piece,
                            block + 1 < end_block
                                ? block + 1
                                : (slice + job->threads) * blocking->blocks / blocking->slices);
            correlate_from(&w, 0);
            add_to_sums(&w, block == first_block);
        }
    }
    exchange_weights(job, &w, vg_slice_at(&job->slices, slice));
}

// ---- The kernel ----

static void run_tasks(vg_context *ctx, winograd_job *job) {
    const vg_winograd_blocking *blocking = &job->blocking;
    if (blocking->of_weights) {
        vg_parallel(ctx, vg_winograd_tasks(blocking), correlate_task, job);
        return;
    }
    for (int thread = 0; thread < ctx->thread_count; thread++)
        *(int64_t *)(job->scratch + thread * job->thread_bytes) = -1;
    job->is_prefilled = blocking->backwards && !vg_winograd_covers(blocking);
    if (job->is_prefilled) vg_fill_volumes(ctx, &job->written, blocking->conv->batch, job->bias);
    vg_parallel(ctx, vg_winograd_tasks(blocking), convolve_task, job);
}

void vg_cpu_winograd(vg_context *ctx, const vg_call *call) {
    winograd_job job = {.bias = vg_array_data(&call->in[2])};
    vg_block_winograd(ctx, call, &job.blocking);
    vg_spread_winograd(&job.blocking, ctx->thread_count);
    const vg_array *weights = job.blocking.of_weights ? &call->out[0] : &call->in[1];
    job.read = vg_volumes_of(job.blocking.simd, &call->in[0]);
    job.written = vg_volumes_of(job.blocking.simd, job.blocking.of_weights ? &call->in[1] : &call->out[0]);
    vg_winograd_scratch sizes = vg_winograd_scratch_in(&job.blocking, NULL, job.blocking.of_weights);
    job.weights = vg_array_data(weights);
    job.threads = ctx->thread_count;
    job.thread_bytes = sizes.bytes;
    job.scratch = vg_take_data(ctx, job.threads * job.thread_bytes, "convolution");
    job.weight_rows = vg_take_weight_rows(ctx, &job.blocking, sizes.tap_bytes);
    if (vg_begin_slices(ctx, &job.slices, weights, job.blocking.of_weights ? job.blocking.slices : 1))
        run_tasks(ctx, &job);
    vg_end_slices(ctx, &job.slices, job.blocking.simd);
    vg_give_data(ctx, job.weight_rows, vg_weight_rows_bytes(&job.blocking));
    vg_give_data(ctx, job.scratch, job.threads * job.thread_bytes);
}

// It has to be clearly faster, since it rounds more. That matters most going forward, where rounding can flip
// an activation. With few positions, the time goes into transforming weights, which the estimate knows least
// well.
static double allowed_share_of_time(const vg_call *call) {
    enum { FEW_POSITIONS = 64 };
    const vg_conv *c = &call->params.conv;
    if (call->kernel != VG_KERNEL_CONV_FORWARD) return 0.95;
    return c->batch * vg_volume(c->out) <= FEW_POSITIONS ? 0.7 : 0.9;
}

// f64 is for checking, which wants the least rounding.
vg_fit vg_cpu_winograd_fit(const vg_context *ctx, const vg_call *call) {
    bool is_wanted = ctx->allows_winograd && call->in[0].dtype == VG_F32;
    vg_winograd_blocking blocking;
    if ((!is_wanted && !call->forced_algorithm) || !vg_block_winograd(ctx, call, &blocking)) return VG_FIT_NONE;
    if (vg_winograd_scratch_in(&blocking, NULL, blocking.of_weights).bytes > ctx->workspace_limit)
        return VG_FIT_POOR;
    return vg_winograd_cycles(&blocking) < allowed_share_of_time(call) * vg_direct_cycles(&blocking)
               ? VG_FIT_GOOD
               : VG_FIT_POOR;
}
