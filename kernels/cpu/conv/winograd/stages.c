#include "kernels/cpu/conv/winograd/stages.h"

#include <string.h>

// A transform walks up to twelve slots in step. This distance puts them in different sets of the cache, and
// a line more does the same for taps.
enum { PAGE_BYTES = 4096, SLOT_STAGGER = 5 * VG_CACHE_LINE };

static int64_t extent(const vg_tiling *t, int axis, vg_transform_kind kind) {
    return t->tiles[axis] * t->outputs[axis] + (kind == VG_TRANSFORM_INPUT ? t->taps[axis] - 1 : 0);
}

// The most that any piece of a block needs on each level.
typedef struct level_sizes {
    int64_t voxels[3], taps[3], points[3];
} level_sizes;

static level_sizes measure_levels(const vg_winograd_blocking *blocking) {
    level_sizes most = {0};
    vg_tiling t;
    for (int64_t piece = 0; piece < blocking->pieces; piece++) {
        vg_next_tiling(blocking, 0, piece, &t);
        int64_t height = extent(&t, 1, VG_TRANSFORM_INPUT), width = extent(&t, 2, VG_TRANSFORM_INPUT);
        const int64_t voxels[] = {t.tiles[0] * height * width, t.tiles[0] * t.tiles[1] * width,
                                  vg_volume(t.tiles)};
        const int64_t taps[] = {t.taps[1] * t.taps[2], t.taps[2], 1};
        for (int axis = 0; axis < 3; axis++) {
            most.voxels[axis] = vg_max(most.voxels[axis], voxels[axis]);
            most.taps[axis] = vg_max(most.taps[axis], taps[axis]);
            most.points[axis] = vg_max(most.points[axis], t.points[axis]);
        }
    }
    return most;
}

static vg_levels take_levels(char *memory, int64_t *used, const int64_t items[3], int64_t item_bytes,
                             int64_t spare_bytes, const int64_t slots[3]) {
    vg_levels levels;
    for (int axis = 0; axis < 3; axis++) {
        levels.slots[axis] = memory ? memory + *used : NULL;
        levels.slot_bytes[axis] =
            vg_round_up(items[axis] * item_bytes + spare_bytes, PAGE_BYTES) + SLOT_STAGGER;
        *used += slots[axis] * levels.slot_bytes[axis];
    }
    return levels;
}

vg_winograd_scratch vg_winograd_scratch_in(const vg_winograd_blocking *blocking, char *memory,
                                           bool keeps_both) {
    const int64_t element = blocking->simd->element_bytes, row_bytes = blocking->range_pitch * element;
    vg_winograd_scratch s = {.packed_source = (int64_t *)memory,
                             .bytes = VG_CACHE_LINE,
                             .tap_bytes =
                                 blocking->groups.size * blocking->chunks.size * row_bytes + VG_CACHE_LINE};
    level_sizes most = measure_levels(blocking);
    s.filters =
        take_levels(memory, &s.bytes, most.taps, s.tap_bytes, VG_SCRATCH_SPARE_ROWS * row_bytes, most.points);
    int64_t written_bytes = blocking->written_pitch * element;
    int64_t read_bytes = vg_max(blocking->read_pitch * element, keeps_both ? 0 : written_bytes);
    most.points[2] += !keeps_both;
    s.read = s.written =
        take_levels(memory, &s.bytes, most.voxels, read_bytes, VG_SCRATCH_SPARE_ROWS * read_bytes, most.points);
    if (keeps_both)
        s.written = take_levels(memory, &s.bytes, most.voxels, written_bytes, 0, most.points);
    else if (memory) // each product goes to the slot that the one before it has read
        s.read.slots[2] += s.read.slot_bytes[2];
    s.packed = memory ? memory + s.bytes : NULL;
    s.bytes = vg_round_up(s.bytes + vg_saturating_mul(blocking->taps, s.tap_bytes), PAGE_BYTES);
    return s;
}

static vg_transform transform_on(const vg_tiling *t, int axis, vg_transform_kind kind) {
    bool of_filters = kind == VG_TRANSFORM_FILTER || kind == VG_TRANSFORM_FILTER_GRAD;
    return (vg_transform){kind, t->points[axis], of_filters ? t->taps[axis] : t->outputs[axis],
                          .counts = {1, 1}};
}

// The planes of one tile along D: their first line in the volumes, and the steps to the next plane and row.
typedef struct slab {
    vg_line line;
    int64_t depth_step, row_step;
} slab;

static slab slab_at(const vg_winograd_blocking *blocking, const vg_tiling *t, const vg_side *side,
                    int64_t tile) {
    vg_lattice lattice =
        vg_lattice_of(blocking, t, t->first_volume + tile / t->volume_tiles, side->kind == VG_TRANSFORM_INPUT);
    slab s = {
        {lattice.sample, {0}, lattice.step[2], extent(t, 2, side->kind), side->first_channel, side->channels},
        lattice.step[0],
        lattice.step[1]};
    for (int axis = 0; axis < 3; axis++)
        s.line.first[axis] = lattice.first[axis] + t->first[axis] * lattice.step[axis];
    s.line.first[0] += tile % t->volume_tiles * t->outputs[0] * s.depth_step;
    return s;
}

static int planes_per_slab(const vg_tiling *t, const vg_side *side) {
    return side->kind == VG_TRANSFORM_INPUT ? t->points[0] : t->outputs[0];
}

// Row by row, so that the transform, which works in place, finds each in the first-level cache. Blocks are
// whole tiles, so whatever lies beyond a block lies beyond the volume too, and is not written.
static void move_planes(const vg_winograd_blocking *blocking, const vg_tiling *t, const vg_side *side,
                        const char *bias, bool accumulate) {
    const int64_t height = extent(t, 1, side->kind), voxel_bytes = side->pitch * blocking->simd->element_bytes;
    const bool stores = side->kind == VG_TRANSFORM_OUTPUT;
    vg_transform transform = transform_on(t, 0, side->kind);
    transform.run_bytes = extent(t, 2, side->kind) * voxel_bytes;
    transform.plain = (vg_lines){side->levels->slots[0], .line_step = side->levels->slot_bytes[0]};
    for (int64_t tile = 0; tile < t->tiles[0]; tile++) {
        slab s = slab_at(blocking, t, side, tile);
        for (int64_t h = 0; h < height;
             h++, s.line.first[1] += s.row_step, transform.plain.data += transform.run_bytes) {
            transform.at_points = transform.plain;
            if (stores) blocking->simd->transform(&transform);
            vg_line line = s.line;
            for (int depth = 0; depth < planes_per_slab(t, side); depth++, line.first[0] += s.depth_step) {
                vg_grid row = {transform.plain.data + depth * transform.plain.line_step,
                               .row_step = voxel_bytes};
                if (stores)
                    vg_write_line(side->volumes, &line, row, bias, accumulate);
                else
                    vg_read_line(side->volumes, &line, row, side->pitch);
            }
            if (!stores) blocking->simd->transform(&transform);
        }
    }
}

void vg_load_planes(const vg_winograd_blocking *blocking, const vg_tiling *tiling, const vg_side *side) {
    move_planes(blocking, tiling, side, NULL, false);
}

void vg_store_planes(const vg_winograd_blocking *blocking, const vg_tiling *tiling, const vg_side *side,
                     const char *bias, bool accumulate) {
    move_planes(blocking, tiling, side, bias, accumulate);
}

void vg_prefetch_planes(const vg_winograd_blocking *blocking, const vg_tiling *t, const vg_side *side,
                        vg_prefetch_list *list) {
    for (int64_t tile = 0; tile < t->tiles[0]; tile++) {
        slab s = slab_at(blocking, t, side, tile);
        for (int depth = 0; depth < planes_per_slab(t, side); depth++, s.line.first[0] += s.depth_step)
            vg_prefetch_lines(list, side->volumes, &s.line, extent(t, 1, side->kind), s.row_step);
    }
}

void vg_cross_axis(const vg_winograd_blocking *blocking, const vg_tiling *t, const vg_side *side, int axis,
                   int point) {
    int64_t voxel_bytes = side->pitch * blocking->simd->element_bytes,
            row_bytes = extent(t, 2, side->kind) * voxel_bytes;
    vg_transform transform = transform_on(t, axis, side->kind);
    int64_t run = transform.run_bytes = axis == 1 ? row_bytes : voxel_bytes;
    transform.counts[0] = axis == 1 ? t->tiles[0] : t->tiles[0] * t->tiles[1];
    transform.counts[1] = t->tiles[axis];
    transform.plain = (vg_lines){vg_slot_at(side->levels, axis - 1, point),
                                 run,
                                 {extent(t, axis, side->kind) * run, t->outputs[axis] * run}};
    transform.at_points =
        (vg_lines){side->levels->slots[axis], side->levels->slot_bytes[axis], {t->tiles[axis] * run, run}};
    blocking->simd->transform(&transform);
}

void vg_cross_filters(const vg_winograd_blocking *blocking, const vg_tiling *t,
                      const vg_winograd_scratch *scratch, vg_transform_kind kind, int axis, char *plain) {
    vg_transform transform = transform_on(t, axis, kind);
    transform.run_bytes = scratch->tap_bytes;
    for (int later = axis + 1; later < 3; later++) transform.run_bytes *= t->taps[later];
    transform.plain = (vg_lines){plain, .line_step = transform.run_bytes};
    transform.at_points =
        (vg_lines){scratch->filters.slots[axis], .line_step = scratch->filters.slot_bytes[axis]};
    blocking->simd->transform(&transform);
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
