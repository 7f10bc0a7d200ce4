#include "kernels/cpu/conv/winograd/filters.h"

#include <string.h>

#include "kernels/cpu/conv/weights.h"

vg_channel_block vg_channel_block_at(const vg_winograd_blocking *blocking, int64_t groups, int64_t chunk,
                                     int64_t range) {
    return (vg_channel_block){groups * blocking->groups.size, vg_cut_size(&blocking->groups, groups),
                              chunk * blocking->chunks.size,  vg_cut_size(&blocking->chunks, chunk),
                              range * blocking->ranges.size,  vg_cut_size(&blocking->ranges, range)};
}

int64_t *vg_take_weight_rows(vg_context *ctx, const vg_winograd_blocking *blocking, int64_t tap_bytes) {
    int64_t *rows = vg_take_data(ctx, vg_weight_rows_bytes(blocking), "convolution");
    if (!rows) return NULL;
    vg_place_taps(blocking, rows);
    for (int64_t tap = 0; tap < blocking->taps; tap++) rows[tap] *= tap_bytes;
    for (int64_t i = blocking->taps; i < blocking->chunks.size * blocking->taps; i++)
        rows[i] = rows[i - blocking->taps] + blocking->range_pitch * blocking->simd->element_bytes;
    return rows;
}

static vg_rows packed_group(const vg_winograd_blocking *blocking, const vg_winograd_scratch *scratch,
                            const int64_t *weight_rows, int64_t group) {
    const int64_t matrix_bytes = blocking->chunks.size * blocking->range_pitch * blocking->simd->element_bytes;
    return (vg_rows){scratch->packed + group * matrix_bytes, .offsets = weight_rows};
}

void vg_pack_filters(const vg_winograd_blocking *blocking, const vg_channel_block *block,
                     const vg_winograd_scratch *scratch, const int64_t *weight_rows, const vg_array *weights) {
    const vg_conv *c = blocking->conv;
    const int64_t taps = blocking->taps, row_bytes = blocking->range_pitch * blocking->simd->element_bytes;
    if (block->columns < blocking->range_pitch || block->depth < blocking->chunks.size ||
        block->groups < blocking->groups.size)
        memset(scratch->packed, 0, (size_t)(taps * scratch->tap_bytes));
    for (int64_t g = 0; g < block->groups; g++) {
        const vg_rows packed = packed_group(blocking, scratch, weight_rows, g);
        const int64_t first_output = (block->first_group + g) * c->group_out;
        if (blocking->backwards)
            vg_pack_weights_backwards(c, packed, row_bytes, weights, first_output + block->first_read,
                                      block->depth, block->first_written, block->columns);
        else
            vg_pack_weights(blocking->simd, packed, weights, first_output + block->first_written,
                            block->columns, block->first_read * taps, block->depth * taps);
    }
}

void vg_unpack_gradient(const vg_winograd_blocking *blocking, const vg_channel_block *block,
                        const vg_winograd_scratch *scratch, const int64_t *weight_rows, char *gradient) {
    const vg_conv *c = blocking->conv;
    const int64_t element = blocking->simd->element_bytes, in_step = blocking->taps * element;
    for (int64_t g = 0; g < block->groups; g++) {
        const int64_t output = (block->first_group + g) * c->group_out + block->first_written;
        const vg_rows plain = {gradient + (output * c->group_in + block->first_read) * in_step,
                               .step = c->group_in * in_step};
        vg_transpose(plain, packed_group(blocking, scratch, weight_rows, g), block->depth * blocking->taps,
                     block->columns, element);
    }
}

// ---- The store ----

vg_filter_store vg_filter_store_for(const vg_winograd_blocking *blocking) {
    const vg_simd *simd = blocking->simd;
    const int64_t width = vg_min(simd->scratch_vectors * simd->lanes, blocking->range_pitch);
    vg_filter_store store = {.row_bytes = width * simd->element_bytes,
                             .panels = vg_ceil_div(blocking->range_pitch, width)};
    const int64_t depth = blocking->chunks.size;
    store.point_bytes = (blocking->int16 ? 1 + vg_ceil_div(depth, 2) : depth) * store.row_bytes;
    store.block_bytes = vg_winograd_points(blocking) * store.panels * store.point_bytes;
    store.bytes = vg_saturating_mul(blocking->groups.count * blocking->ranges.count * blocking->chunks.count,
                                    store.block_bytes);
    return store;
}

void vg_store_panel(const vg_winograd_blocking *blocking, const vg_filter_store *store, char *target,
                    const vg_levels *filters, int points, int64_t depth, int64_t first_byte) {
    const int64_t pitch = blocking->range_pitch * (int64_t)sizeof(float);
    const int64_t columns = vg_min(store->row_bytes, pitch - first_byte) / (int64_t)sizeof(float);
    for (int point = 0; point < points; point++, target += store->point_bytes) {
        const vg_grid source = {vg_slot_at(filters, 2, point) + first_byte, pitch, sizeof(float)};
        if (blocking->int16)
            blocking->int16->round_columns((vg_grid){target + store->row_bytes, .row_step = store->row_bytes},
                                           (float *)target, source, depth, columns);
        else
            blocking->simd->pack((vg_grid){target, .row_step = store->row_bytes}, source, depth, columns,
                                 columns);
    }
}

// A task transforms one panel of a chunk, as a block whose range is that narrow would.
typedef struct store_job {
    const vg_winograd_blocking *whole;
    vg_winograd_blocking narrow;
    vg_filter_store store;
    const vg_array *weights;
    char *scratch;
    int64_t *weight_rows, thread_bytes;
} store_job;

typedef struct panel_work {
    const store_job *job;
    vg_winograd_scratch scratch;
    vg_tiling tiling;
    int64_t panel, depth;
    char *next; // in the store
} panel_work;

static void store_from(panel_work *w, int axis, char *plain) {
    const vg_filter_store *store = &w->job->store;
    const int points = w->tiling.points[axis];
    vg_cross_filters(&w->job->narrow, &w->tiling, &w->scratch, VG_TRANSFORM_FILTER, axis, plain);
    for (int point = 0; point < points && axis < 2; point++)
        store_from(w, axis + 1, vg_slot_at(&w->scratch.filters, axis, point));
    if (axis < 2) return;
    vg_store_panel(&w->job->narrow, store, w->next + w->panel * points * store->point_bytes,
                   &w->scratch.filters, points, w->depth, 0);
    w->next += store->panels * points * store->point_bytes;
}

static void store_task(const void *argument, int64_t task, int thread) {
    const store_job *job = argument;
    const vg_winograd_blocking *whole = job->whole;
    const int64_t panel = task % job->store.panels, chunk = task / job->store.panels % whole->chunks.count;
    const int64_t rest = task / job->store.panels / whole->chunks.count, width = job->narrow.range_pitch;
    const int64_t group = rest / whole->ranges.count, range = rest % whole->ranges.count;
    vg_channel_block block = vg_channel_block_at(whole, group, chunk, range);
    block.first_written += panel * width;
    block.columns = vg_min(width, block.columns - panel * width);
    if (block.columns <= 0) return;
    panel_work w = {job, vg_winograd_scratch_in(&job->narrow, job->scratch + thread * job->thread_bytes),
                    .panel = panel, .depth = block.depth,
                    .next = vg_stored_block(whole, &job->store, group, chunk, range)};
    vg_pack_filters(&job->narrow, &block, &w.scratch, job->weight_rows, job->weights);
    for (int64_t piece = 0; piece < whole->pieces; piece++) {
        vg_next_tiling(whole, 0, piece, &w.tiling);
        vg_arrange_levels(&job->narrow, &w.tiling, &w.scratch);
        store_from(&w, 0, w.scratch.packed + w.tiling.first_tap * w.scratch.tap_bytes);
    }
}

vg_filter_store vg_store_filters(vg_context *ctx, const vg_winograd_blocking *blocking,
                                 const vg_array *weights) {
    store_job job = {blocking, *blocking, vg_filter_store_for(blocking), .weights = weights};
    job.narrow.stores_filters = false;
    job.narrow.range_pitch = job.store.row_bytes / blocking->simd->element_bytes;
    job.narrow.read_pitch = job.narrow.written_pitch = 0;
    const vg_winograd_scratch sizes = vg_winograd_scratch_in(&job.narrow, NULL);
    job.thread_bytes = sizes.bytes;
    job.store.data = vg_take_data(ctx, job.store.bytes, "convolution");
    job.scratch = vg_take_data(ctx, ctx->thread_count * job.thread_bytes, "convolution");
    job.weight_rows = vg_take_weight_rows(ctx, &job.narrow, sizes.tap_bytes);
    if (vg_ok(ctx))
        vg_parallel(ctx, job.store.bytes / job.store.block_bytes * job.store.panels, store_task, &job);
    vg_give_data(ctx, job.weight_rows, vg_weight_rows_bytes(&job.narrow));
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.thread_bytes);
    return job.store;
}
