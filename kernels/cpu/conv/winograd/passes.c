// winograd3d: the three passes, channels-last. blocking.h says how the work is cut, and stages.h where it is
// kept.
//
// Forward and for the input gradient, a task takes one block and one range of the channels that are written,
// and adds up chunks and pieces in order. For the weight gradient it takes one chunk and one range over a slice
// of the blocks, and a second pass adds the slices in order.
#include "kernels/cpu/conv/winograd/filters.h"

typedef struct winograd_job {
    vg_winograd_blocking blocking;
    vg_volumes read, written; // for the weight gradient, x and dy
    const vg_array *weights;  // or their gradient
    const char *bias;
    bool is_prefilled;
    int64_t *weight_rows;
    vg_filter_store store;
    vg_slices slices;
    char *scratch;
    int64_t threads, thread_bytes;
} winograd_job;

// What a task is working on.
typedef struct work {
    const vg_winograd_blocking *blocking;
    const vg_filter_store *store;
    vg_winograd_scratch scratch;
    vg_channel_block channels;
    vg_side read, written;
    vg_tiling tiling;
    vg_prefetch_list *prefetches;
    const char *stored; // the next of the stored filters, if there are any
    // For a weight gradient in integers: those of x's and dy's channels at each point.
    float scales[2][VG_MOST_POINTS][VG_MOST_ROUNDED_COLUMNS + VG_SCRATCH_SPARE_ROWS];
} work;

static void select_channels(const winograd_job *job, work *w, int64_t groups, int64_t chunk, int64_t range) {
    const vg_winograd_blocking *blocking = w->blocking;
    const vg_channel_block c = w->channels = vg_channel_block_at(blocking, groups, chunk, range);
    w->read = (vg_side){&job->read,         c.first_group * blocking->chunks.total + c.first_read,
                        c.groups * c.depth, blocking->read_pitch,
                        VG_TRANSFORM_INPUT, &w->scratch.read};
    w->written = (vg_side){&job->written,
                           c.first_group * blocking->ranges.total + c.first_written,
                           c.groups * c.columns,
                           blocking->written_pitch,
                           job->blocking.of_weights ? VG_TRANSFORM_OUTPUT_GRAD : VG_TRANSFORM_OUTPUT,
                           &w->scratch.written};
}

// The product of the first group at the first point along W.
static vg_scratch_product first_product(const work *w) {
    const vg_winograd_blocking *blocking = w->blocking;
    const int64_t element = blocking->simd->element_bytes, tiles = vg_volume(w->tiling.tiles);
    const vg_grid written = {w->scratch.written.slots[2], .row_step = blocking->written_pitch * element};
    const vg_grid filters = {w->scratch.filters.slots[2], .row_step = blocking->range_pitch * element};
    const vg_grid *b = blocking->of_weights ? &written : &filters,
                  *c = blocking->of_weights ? &filters : &written;
    return (vg_scratch_product){.rows = blocking->of_weights ? w->channels.depth : tiles,
                                .depth = blocking->of_weights ? tiles : w->channels.depth,
                                .row_bytes = vg_round_up(w->channels.columns, blocking->simd->lanes) * element,
                                .a = w->scratch.read.slots[2],
                                .b = b->data,
                                .c = c->data,
                                .a_step = blocking->read_pitch * element,
                                .b_step = b->row_step,
                                .c_step = c->row_step,
                                .transposed = blocking->of_weights};
}

// Moves the product to this point and group.
static void place_product(const work *w, int point, int64_t group, vg_scratch_product *product) {
    const vg_winograd_blocking *blocking = w->blocking;
    const int64_t element = blocking->simd->element_bytes;
    char *written = vg_slot_at(&w->scratch.written, 2, point) + group * w->channels.columns * element;
    char *filters = vg_slot_at(&w->scratch.filters, 2, point) +
                    group * blocking->chunks.size * blocking->range_pitch * element;
    product->a = vg_slot_at(&w->scratch.read, 2, point) + group * w->channels.depth * element;
    product->b = blocking->of_weights ? written : filters;
    product->c = blocking->of_weights ? filters : written;
    vg_take_prefetches(w->prefetches, product);
}

// At each point along W. Groups go in order, because each product may write past its own place into the next
// one's.
static void multiply_points(const work *w) {
    vg_scratch_product product = first_product(w);
    for (int point = 0; point < w->tiling.points[2]; point++) {
        for (int64_t group = 0; group < w->channels.groups; group++) {
            place_product(w, point, group, &product);
            w->blocking->simd->multiply_in_scratch(&product);
        }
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
    const int64_t products = points[0] * points[1] * (blocking->in_strips ? 1 : w->channels.groups * points[2]);
    vg_cut_prefetches(w->prefetches, blocking->stores_filters ? products : VG_PREFETCH_STREAMS * products);
}

// ---- Forward, and the input gradient ----

static void convolve_strips(work *w, int point) {
    const vg_winograd_blocking *blocking = w->blocking;
    const vg_filter_store *store = w->store;
    const vg_tiling *t = &w->tiling;
    vg_row_convolution rows = {t->points[2],
                               t->outputs[2],
                               t->tiles[0] * t->tiles[1],
                               t->tiles[2],
                               vg_rows_at(blocking, t, &w->read, point),
                               vg_rows_at(blocking, t, &w->written, point),
                               w->channels.depth,
                               vg_round_up(w->channels.columns, blocking->simd->lanes) * (int64_t)sizeof(float),
                               w->stored,
                               store->row_bytes,
                               store->point_bytes,
                               t->points[2] * store->point_bytes,
                               w->scratch.strip,
                               {vg_next_prefetch(w->prefetches, w->scratch.strip), {0}}};
    if (w->stored) {
        w->stored += store->panels * rows.filter_panel_bytes;
    } else if (blocking->int16) {
        char *target = w->scratch.rounded_filters;
        rows.filters = target;
        for (int64_t first = 0; first < rows.column_bytes;
             first += store->row_bytes, target += rows.filter_panel_bytes)
            vg_store_panel(blocking, store, target, &w->scratch.filters, rows.points, rows.depth, first);
    } else {
        rows.filters = w->scratch.filters.slots[2];
        rows.filter_row_bytes = blocking->range_pitch * (int64_t)sizeof(float);
        rows.filter_point_bytes = w->scratch.filters.slot_bytes[2];
        rows.filter_panel_bytes = store->row_bytes;
    }
    rows.prefetch[1] = w->stored ? (vg_range){w->stored, store->panels * rows.filter_panel_bytes}
                                 : vg_next_prefetch(w->prefetches, w->scratch.strip);
    (blocking->int16 ? blocking->int16->convolve_rows : blocking->simd->convolve_rows)(&rows);
}

static void convolve_from(work *w, int axis, int above, char *filters) {
    const vg_tiling *t = &w->tiling;
    if (!w->stored) vg_cross_filters(w->blocking, t, &w->scratch, VG_TRANSFORM_FILTER, axis, filters);
    if (axis == 2 && w->blocking->in_strips) {
        convolve_strips(w, above);
        return;
    }
    if (axis > 0) vg_cross_axis(w->blocking, t, &w->read, axis, above);
    if (axis == 2) multiply_points(w);
    for (int point = 0; point < t->points[axis] && axis < 2; point++)
        convolve_from(w, axis + 1, point, vg_slot_at(&w->scratch.filters, axis, point));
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
    work w = {blocking, &job->store,
              vg_winograd_scratch_in(blocking, job->scratch + thread * job->thread_bytes),
              .prefetches = &prefetches};
    int64_t block = task % blocking->blocks, channels = task / blocking->blocks;
    for (int64_t chunk = 0; chunk < blocking->chunks.count; chunk++) {
        const int64_t groups = channels / blocking->ranges.count, range = channels % blocking->ranges.count;
        select_channels(job, &w, groups, chunk, range);
        if (blocking->stores_filters) {
            w.stored = vg_stored_block(blocking, &job->store, groups, chunk, range);
        } else if (*w.scratch.packed_source != channels * blocking->chunks.count + chunk) {
            vg_pack_filters(blocking, &w.channels, &w.scratch, job->weight_rows, job->weights);
            *w.scratch.packed_source = channels * blocking->chunks.count + chunk;
        }
        for (int64_t piece = 0; piece < blocking->pieces; piece++) {
            vg_next_tiling(blocking, block, piece, &w.tiling);
            vg_arrange_levels(blocking, &w.tiling, &w.scratch);
            vg_load_planes(blocking, &w.tiling, &w.read);
            list_prefetches(&w, block, piece, block + job->threads); // if the threads keep taking turns
            convolve_from(&w, 0, 0, w.scratch.packed + w.tiling.first_tap * w.scratch.tap_bytes);
            vg_store_planes(blocking, &w.tiling, &w.written, job->bias,
                            job->is_prefilled || chunk > 0 || !writes_first(blocking, &w.tiling));
        }
    }
}

// ---- The weight gradient ----

// From slot `above` of the rows to the gradient at each point along W.
static void correlate_integers(work *w, int above) {
    const vg_winograd_blocking *blocking = w->blocking;
    const vg_side *sides[] = {&w->read, &w->written};
    for (int i = 0; i < 2; i++) {
        const vg_transform transform = vg_axis_transform(blocking, &w->tiling, sides[i], 2, above);
        blocking->int16->transform_and_round(
            &transform, (vg_grid){(char *)w->scales[i], .row_step = sizeof **w->scales}, w->scratch.strip);
    }
    vg_scratch_product product = first_product(w);
    product.depth = vg_ceil_div(product.depth, 2);
    for (int point = 0; point < w->tiling.points[2]; point++) {
        place_product(w, point, 0, &product);
        product.row_scales = w->scales[0][point], product.column_scales = w->scales[1][point];
        blocking->int16->multiply(&product);
    }
}

// Leaves the gradient at each point of `axis` in that level's slots.
static void correlate_from(work *w, int axis, int above) {
    const vg_tiling *t = &w->tiling;
    if (axis == 2 && w->blocking->int16) {
        correlate_integers(w, above);
        return;
    }
    if (axis > 0) vg_cross_axis(w->blocking, t, &w->read, axis, above);
    if (axis > 0) vg_cross_axis(w->blocking, t, &w->written, axis, above);
    if (axis == 2) multiply_points(w);
    for (int point = 0; point < t->points[axis] && axis < 2; point++) {
        correlate_from(w, axis + 1, point);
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
    work w = {blocking, &job->store,
              vg_winograd_scratch_in(blocking, job->scratch + thread * job->thread_bytes),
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
            vg_arrange_levels(blocking, &w.tiling, &w.scratch);
            vg_load_planes(blocking, &w.tiling, &w.read);
            vg_load_planes(blocking, &w.tiling, &w.written);
            list_prefetches(&w, block, piece,
                            block + 1 < end_block
                                ? block + 1
                                : (slice + job->threads) * blocking->blocks / blocking->slices);
            correlate_from(&w, 0, 0);
            add_to_sums(&w, block == first_block);
        }
    }
    vg_unpack_gradient(blocking, &w.channels, &w.scratch, job->weight_rows, vg_slice_at(&job->slices, slice));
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
    vg_winograd_scratch sizes = vg_winograd_scratch_in(&job.blocking, NULL);
    job.weights = weights;
    job.threads = ctx->thread_count;
    job.thread_bytes = sizes.bytes;
    job.store = job.blocking.stores_filters ? vg_store_filters(ctx, &job.blocking, job.weights)
                                            : vg_filter_store_for(&job.blocking);
    job.scratch = vg_take_data(ctx, job.threads * job.thread_bytes, "convolution");
    if (!job.blocking.stores_filters)
        job.weight_rows = vg_take_weight_rows(ctx, &job.blocking, sizes.tap_bytes);
    if (vg_begin_slices(ctx, &job.slices, weights, job.blocking.of_weights ? job.blocking.slices : 1))
        run_tasks(ctx, &job);
    vg_end_slices(ctx, &job.slices, job.blocking.simd);
    vg_give_data(ctx, job.weight_rows, vg_weight_rows_bytes(&job.blocking));
    vg_give_data(ctx, job.scratch, job.threads * job.thread_bytes);
    vg_give_data(ctx, job.store.data, job.store.bytes);
}

// Partial sums are added up in the output, so bf16 takes a layer that has none.
bool vg_cpu_winograd_gives_bf16(const vg_context *ctx, const vg_call *call) {
    vg_winograd_blocking blocking;
    if (!vg_cpu_is_mixed(ctx, call) || !vg_block_winograd(ctx, call, &blocking)) return false;
    vg_tiling tiling;
    for (int64_t piece = 0; piece < blocking.pieces; piece++) {
        vg_next_tiling(&blocking, 0, piece, &tiling);
        if (!writes_first(&blocking, &tiling)) return false;
    }
    return blocking.chunks.count == 1 && (!blocking.backwards || vg_winograd_covers(&blocking));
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
    if (vg_winograd_scratch_in(&blocking, NULL).bytes > ctx->workspace_limit) return VG_FIT_POOR;
    return vg_winograd_cycles(&blocking) < allowed_share_of_time(call) * vg_direct_cycles(&blocking)
               ? VG_FIT_GOOD
               : VG_FIT_POOR;
}
