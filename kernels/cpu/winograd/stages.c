#include "kernels/cpu/winograd/stages.h"

#include <string.h>

// A transform walks up to twelve slots in step. This distance puts them in different sets of the cache.
enum { PAGE_BYTES = 4096, SLOT_STAGGER = 5 * 64 };

static int64_t extent(const vg_tiling *t, int axis, vg_transform_kind kind) {
    return t->tiles[axis] * t->outputs[axis] + (kind == VG_TRANSFORM_INPUT ? t->taps[axis] - 1 : 0);
}

// The most that any piece of a block needs on each level.
typedef struct level_sizes {
    int64_t voxels[3], taps[3], points[3];
} level_sizes;

static level_sizes measure_levels(const vg_winograd_plan *plan) {
    level_sizes most = {0};
    vg_tiling t;
    for (int64_t piece = 0; piece < plan->pieces; piece++) {
        vg_next_tiling(plan, 0, piece, &t);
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

vg_winograd_scratch vg_winograd_scratch_in(const vg_winograd_plan *plan, char *memory, bool keeps_both) {
    const int64_t element = plan->simd->element_bytes, row_bytes = plan->range_pitch * element;
    vg_winograd_scratch s = {.packed_source = (int64_t *)memory,
                             .bytes = 64,
                             .tap_bytes = plan->groups.size * plan->chunks.size * row_bytes};
    level_sizes most = measure_levels(plan);
    s.filters =
        take_levels(memory, &s.bytes, most.taps, s.tap_bytes, VG_SCRATCH_SPARE_ROWS * row_bytes, most.points);
    int64_t written_bytes = plan->written_pitch * element;
    int64_t read_bytes = vg_max(plan->read_pitch * element, keeps_both ? 0 : written_bytes);
    most.points[2] += !keeps_both;
    s.read = s.written =
        take_levels(memory, &s.bytes, most.voxels, read_bytes, VG_SCRATCH_SPARE_ROWS * read_bytes, most.points);
    if (keeps_both)
        s.written = take_levels(memory, &s.bytes, most.voxels, written_bytes, 0, most.points);
    else if (memory) // each product goes to the slot that the one before it has read
        s.read.slots[2] += s.read.slot_bytes[2];
    s.packed = memory ? memory + s.bytes : NULL;
    s.bytes = vg_round_up(s.bytes + vg_saturating_mul(plan->taps, s.tap_bytes), PAGE_BYTES);
    return s;
}

static vg_transform transform_on(const vg_tiling *t, int axis, vg_transform_kind kind) {
    bool of_filters = kind == VG_TRANSFORM_FILTER || kind == VG_TRANSFORM_FILTER_GRAD;
    return (vg_transform){kind, t->points[axis], of_filters ? t->taps[axis] : t->outputs[axis],
                          .counts = {1, 1}};
}

// Visits each row of the planes: its line in the volumes at each depth, and its transform in place.
typedef struct plane_walk {
    vg_line line;
    vg_lattice lattice;
    vg_transform transform;
    int64_t next_row, height;
    int depths;         // of the untransformed row that belong to the block
    int64_t tile_first; // the position of the first of them
} plane_walk;

static plane_walk begin_walk(const vg_winograd_plan *plan, const vg_tiling *t, const vg_side *side) {
    plane_walk walk = {.line = {.count = extent(t, 2, side->kind),
                                .first_channel = side->first_channel,
                                .channels = side->channels},
                       .transform = transform_on(t, 0, side->kind),
                       .height = extent(t, 1, side->kind),
                       .depths = side->kind == VG_TRANSFORM_INPUT ? t->points[0] : t->outputs[0]};
    walk.transform.run_bytes = walk.line.count * side->pitch * plan->simd->element_bytes;
    walk.transform.plain.line_step = side->levels->slot_bytes[0];
    return walk;
}

static bool next_row(const vg_winograd_plan *plan, const vg_tiling *t, const vg_side *side, plane_walk *walk) {
    int64_t row = walk->next_row++, tile = row / walk->height, h = row % walk->height;
    if (tile == t->tiles[0]) return false;
    if (h == 0) {
        walk->lattice =
            vg_lattice_of(plan, t, t->first_volume + tile / t->volume_tiles, side->kind == VG_TRANSFORM_INPUT);
        walk->tile_first = t->first[0] + tile % t->volume_tiles * t->outputs[0];
        walk->line.sample = walk->lattice.sample;
        walk->line.step = walk->lattice.step[2];
        walk->line.first[2] = walk->lattice.first[2] + t->first[2] * walk->lattice.step[2];
    }
    walk->line.first[1] = walk->lattice.first[1] + (t->first[1] + h) * walk->lattice.step[1];
    walk->transform.plain.data = side->levels->slots[0] + row * walk->transform.run_bytes;
    walk->transform.at_points = walk->transform.plain;
    return true;
}

// Points the walk's line at one depth of the row, and returns where that lies in the planes.
static char *select_depth(plane_walk *walk, int depth) {
    walk->line.first[0] = walk->lattice.first[0] + (walk->tile_first + depth) * walk->lattice.step[0];
    return walk->transform.plain.data + depth * walk->transform.plain.line_step;
}

void vg_load_planes(const vg_winograd_plan *plan, const vg_tiling *tiling, const vg_side *side) {
    for (plane_walk walk = begin_walk(plan, tiling, side); next_row(plan, tiling, side, &walk);) {
        for (int depth = 0; depth < walk.depths; depth++) {
            char *row = select_depth(&walk, depth);
            vg_read_line(side->volumes, &walk.line, row, side->pitch);
        }
        plan->simd->transform(&walk.transform);
    }
}

// Blocks are whole tiles, so whatever lies beyond a block lies beyond the volume too, and is not written.
void vg_store_planes(const vg_winograd_plan *plan, const vg_tiling *tiling, const vg_side *side,
                     const char *bias, bool accumulate) {
    for (plane_walk walk = begin_walk(plan, tiling, side); next_row(plan, tiling, side, &walk);) {
        plan->simd->transform(&walk.transform);
        for (int depth = 0; depth < walk.depths; depth++) {
            vg_grid row = {select_depth(&walk, depth), .row_step = side->pitch * plan->simd->element_bytes};
            vg_write_line(side->volumes, &walk.line, row, bias, accumulate);
        }
    }
}

void vg_cross_axis(const vg_winograd_plan *plan, const vg_tiling *t, const vg_side *side, int axis, int point) {
    int64_t voxel_bytes = side->pitch * plan->simd->element_bytes,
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
    plan->simd->transform(&transform);
}

void vg_cross_filters(const vg_winograd_plan *plan, const vg_tiling *t, const vg_winograd_scratch *scratch,
                      vg_transform_kind kind, int axis, char *plain) {
    vg_transform transform = transform_on(t, axis, kind);
    transform.run_bytes = scratch->tap_bytes;
    for (int later = axis + 1; later < 3; later++) transform.run_bytes *= t->taps[later];
    transform.plain = (vg_lines){plain, .line_step = transform.run_bytes};
    transform.at_points =
        (vg_lines){scratch->filters.slots[axis], .line_step = scratch->filters.slot_bytes[axis]};
    plan->simd->transform(&transform);
}

int64_t *vg_take_weight_rows(vg_context *ctx, const vg_winograd_plan *plan, int64_t tap_bytes) {
    int64_t *rows = vg_take_data(ctx, vg_weight_rows_bytes(plan), "convolution");
    if (!rows) return NULL;
    vg_place_taps(plan, rows);
    for (int64_t tap = 0; tap < plan->taps; tap++) rows[tap] *= tap_bytes;
    for (int64_t i = plan->taps; i < plan->chunks.size * plan->taps; i++)
        rows[i] = rows[i - plan->taps] + plan->range_pitch * plan->simd->element_bytes;
    return rows;
}
