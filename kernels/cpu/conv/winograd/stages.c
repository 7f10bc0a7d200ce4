#include "kernels/cpu/conv/winograd/stages.h"

#include <string.h>

// A transform walks up to twelve slots in step. This distance puts them in different sets of the cache, and
// a line more does the same for taps.
enum { PAGE_BYTES = 4096, SLOT_STAGGER = 5 * VG_CACHE_LINE };

static int64_t extent(const vg_tiling *t, int axis, vg_transform_kind kind) {
    return t->tiles[axis] * t->outputs[axis] + (kind == VG_TRANSFORM_INPUT ? t->taps[axis] - 1 : 0);
}

// Puts a level for each axis at `*used` bytes into the memory, and moves that on.
static vg_levels take_levels(char *memory, int64_t *used, const int64_t items[3], int64_t item_bytes,
                             int64_t spare_bytes, const int slots[3]) {
    vg_levels levels;
    for (int axis = 0; axis < 3; axis++) {
        levels.slots[axis] = memory ? memory + *used : NULL;
        levels.slot_bytes[axis] =
            vg_round_up(items[axis] * item_bytes + spare_bytes, PAGE_BYTES) + SLOT_STAGGER;
        *used += slots[axis] * levels.slot_bytes[axis];
    }
    return levels;
}

// What the kernels of the last level need for themselves.
static int64_t strip_bytes(const vg_winograd_blocking *blocking, int64_t tiles) {
    if (blocking->in_strips)
        return VG_MOST_POINTS * VG_STRIP_TILES * blocking->read_pitch * (int64_t)sizeof(float);
    return blocking->int16 ? VG_MOST_POINTS * (tiles + 1) * blocking->simd->lanes * (int64_t)sizeof(float) : 0;
}

int64_t vg_arrange_levels(const vg_winograd_blocking *blocking, const vg_tiling *t, vg_winograd_scratch *s) {
    const int64_t element = blocking->simd->element_bytes, row_bytes = blocking->range_pitch * element;
    const int64_t height = extent(t, 1, VG_TRANSFORM_INPUT), width = extent(t, 2, VG_TRANSFORM_INPUT);
    const int64_t tiles = vg_volume(t->tiles), taps[] = {t->taps[1] * t->taps[2], t->taps[2], 1};
    const int64_t voxels[] = {t->tiles[0] * height * width, t->tiles[0] * t->tiles[1] * width,
                              blocking->int16 ? vg_ceil_div(tiles, 2) : tiles};
    const bool keeps_both = blocking->of_weights;
    const int slots[] = {t->points[0], t->points[1], blocking->in_strips ? 0 : t->points[2] + !keeps_both};
    int64_t used = vg_round_up(strip_bytes(blocking, tiles), VG_CACHE_LINE);
    s->rounded_filters = s->strip ? s->strip + used : NULL;
    if (blocking->in_strips && blocking->int16 && !blocking->stores_filters)
        used += VG_MOST_POINTS * (blocking->chunks.size / 2 + 2) * vg_round_up(row_bytes, 4 * VG_CACHE_LINE);
    s->filters = take_levels(s->strip, &used, taps, s->tap_bytes, VG_SCRATCH_SPARE_ROWS * row_bytes, t->points);

    const int64_t read_bytes = blocking->read_pitch * element,
                  written_bytes = blocking->written_pitch * element;
    const int64_t voxel_bytes = keeps_both ? read_bytes : vg_max(read_bytes, written_bytes);
    s->read = s->written =
        take_levels(s->strip, &used, voxels, voxel_bytes, VG_SCRATCH_SPARE_ROWS * voxel_bytes, slots);
    if (keeps_both)
        s->written = take_levels(s->strip, &used, voxels, written_bytes, 0, slots);
    else if (s->strip && blocking->in_strips) // wider voxels are written behind those still to be read
        s->read.slots[1] += voxels[1] * (voxel_bytes - read_bytes);
    else if (s->strip) // each product goes to the slot that the one before it has read
        s->read.slots[2] += s->read.slot_bytes[2];
    return used;
}

vg_winograd_scratch vg_winograd_scratch_in(const vg_winograd_blocking *blocking, char *memory) {
    const int64_t matrix_bytes = blocking->chunks.size * blocking->range_pitch * blocking->simd->element_bytes;
    vg_winograd_scratch s = {.packed_source = (int64_t *)memory,
                             .packed = memory ? memory + VG_CACHE_LINE : NULL};
    if (!blocking->stores_filters) s.tap_bytes = blocking->groups.size * matrix_bytes + VG_CACHE_LINE;
    const int64_t packed_bytes = vg_round_up(vg_saturating_mul(blocking->taps, s.tap_bytes), VG_CACHE_LINE);
    s.strip = memory ? s.packed + packed_bytes : NULL;
    vg_tiling t;
    for (int64_t piece = 0; piece < blocking->pieces && !memory; piece++) { // the first block is the largest
        vg_next_tiling(blocking, 0, piece, &t);
        s.bytes = vg_max(s.bytes, vg_arrange_levels(blocking, &t, &s));
    }
    s.bytes = vg_round_up(VG_CACHE_LINE + packed_bytes + s.bytes, PAGE_BYTES);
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

// Whether one pass can both move and transform the side's rows.
static bool moves_in_registers(const vg_simd *simd, const vg_side *side) {
    bool suits =
        simd->transform_planes && side->first_channel % simd->lanes == 0 && side->channels % simd->lanes == 0;
    for (int i = 0; i < side->volumes->part_count; i++) {
        const vg_volume_part *part = &side->volumes->parts[i];
        suits &= part->channels % simd->lanes == 0 && (side->kind == VG_TRANSFORM_INPUT || !part->factors);
    }
    return suits;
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
    const bool in_registers = moves_in_registers(blocking->simd, side);
    vg_plane_transform at_once = {side->kind,
                                  t->points[0],
                                  planes_per_slab(t, side),
                                  .slots.row_step = voxel_bytes,
                                  .slot_step = transform.plain.line_step,
                                  .bias = bias,
                                  .accumulates = accumulate};
    for (int64_t tile = 0; tile < t->tiles[0]; tile++) {
        slab s = slab_at(blocking, t, side, tile);
        for (int64_t h = 0; h < height;
             h++, s.line.first[1] += s.row_step, transform.plain.data += transform.run_bytes) {
            if (in_registers) {
                at_once.slots.data = transform.plain.data;
                vg_transform_lines(side->volumes, &s.line, s.depth_step, &at_once);
                continue;
            }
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

vg_grid vg_rows_at(const vg_winograd_blocking *blocking, const vg_tiling *t, const vg_side *side, int point) {
    const int64_t voxel_bytes = side->pitch * blocking->simd->element_bytes;
    return (vg_grid){vg_slot_at(side->levels, 1, point), extent(t, 2, side->kind) * voxel_bytes, voxel_bytes};
}

vg_transform vg_axis_transform(const vg_winograd_blocking *blocking, const vg_tiling *t, const vg_side *side,
                               int axis, int point) {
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
    return transform;
}

void vg_cross_axis(const vg_winograd_blocking *blocking, const vg_tiling *t, const vg_side *side, int axis,
                   int point) {
    const vg_transform transform = vg_axis_transform(blocking, t, side, axis, point);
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
