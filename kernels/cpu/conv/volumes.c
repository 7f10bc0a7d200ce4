#include "kernels/cpu/conv/volumes.h"

#include <string.h>

#include "core/arithmetic.h"

static void add_part(vg_volumes *volumes, const vg_array *array) {
    const vg_formula *normalized = vg_formula_of(array, VG_FORMULA_NORMALIZED);
    vg_volume_part *part = &volumes->parts[volumes->part_count++];
    *part = (vg_volume_part){vg_array_data(array), .channels = array->shape.dims[1]};
    if (!normalized) return;
    const vg_array *factors = &normalized->operands[VG_FORMULA_FACTORS];
    part->data = vg_array_data(&normalized->operands[VG_FORMULA_X]);
    part->factors = vg_array_data(factors);
    part->factors_step = factors->shape.dims[0] > 1 ? factors->buffer->bytes / factors->shape.dims[0] : 0;
    part->activation = normalized->activation;
}

vg_volumes vg_volumes_of(const vg_simd *simd, const vg_array *array) {
    vg_volumes volumes = {simd, .size = {1, 1, vg_array_positions(array)}};
    if (array->shape.rank == 5) memcpy(volumes.size, array->shape.dims + 2, sizeof volumes.size);
    const vg_formula *joined = vg_formula_of(array, VG_FORMULA_CONCATENATED);
    if (!joined) add_part(&volumes, array);
    for (int i = 0; joined && i < VG_MAX_INPUTS && joined->operands[i].buffer; i++)
        add_part(&volumes, &joined->operands[i]);
    return volumes;
}

// The line's voxels from `first` to below `first + count` are inside, and the first of them has this number.
typedef struct span {
    int64_t first, count, voxel;
} span;

static span inside_of(const vg_volumes *volumes, const vg_line *line) {
    const int64_t *size = volumes->size, *at = line->first;
    if (at[0] < 0 || at[0] >= size[0] || at[1] < 0 || at[1] >= size[1]) return (span){0};
    int64_t first = at[2] >= 0 ? 0 : line->step == 1 ? -at[2] : vg_ceil_div(-at[2], line->step);
    int64_t end =
        vg_min(line->count, line->step == 1 ? size[2] - at[2] : vg_ceil_div(size[2] - at[2], line->step));
    if (end <= first) return (span){0};
    return (span){first, end - first,
                  ((line->sample * size[0] + at[0]) * size[1] + at[1]) * size[2] + at[2] + first * line->step};
}

// The channels of a line that one part holds: where they start in the part and in the line.
typedef struct segment {
    const vg_volume_part *part;
    int64_t in_part, in_line, channels;
    vg_grid stored;
} segment;

static bool next_segment(const vg_volumes *volumes, const vg_line *line, const span *inside, segment *s) {
    s->in_line += s->channels;
    if (s->in_line == line->channels) return false;
    s->in_part = line->first_channel + s->in_line;
    for (s->part = volumes->parts; s->in_part >= s->part->channels; s->part++) s->in_part -= s->part->channels;
    s->channels = vg_min(s->part->channels - s->in_part, line->channels - s->in_line);
    int64_t element = volumes->simd->element_bytes, voxel_bytes = s->part->channels * element;
    s->stored = (vg_grid){s->part->data + inside->voxel * voxel_bytes + s->in_part * element,
                          line->step * voxel_bytes, element};
    return true;
}

static vg_grid factors_of(const vg_line *line, const segment *s) {
    const int64_t element = s->stored.column_step;
    return (vg_grid){s->part->factors + line->sample * s->part->factors_step + s->in_part * element,
                     s->part->channels * element, element};
}

void vg_read_line(const vg_volumes *volumes, const vg_line *line, vg_grid target, int64_t width) {
    const vg_simd *simd = volumes->simd;
    const int64_t element = simd->element_bytes, voxel_bytes = target.row_step;
    span inside = inside_of(volumes, line);
    int64_t end = inside.first + inside.count;
    if (inside.first) memset(target.data, 0, (size_t)(inside.first * voxel_bytes));
    if (end < line->count)
        memset(target.data + end * voxel_bytes, 0, (size_t)((line->count - end) * voxel_bytes));
    for (segment s = {0}; inside.count && next_segment(volumes, line, &inside, &s);) {
        vg_grid to = {target.data + inside.first * voxel_bytes + s.in_line * element, voxel_bytes, element};
        int64_t room = s.in_line + s.channels == line->channels ? width - s.in_line : s.channels;
        if (!s.part->factors) {
            simd->pack(to, s.stored, inside.count, s.channels, room);
            continue;
        }
        simd->pack_normalized(to, s.stored, inside.count, s.channels, room, factors_of(line, &s),
                              &s.part->activation);
        int64_t written = vg_round_up(s.channels, simd->lanes);
        to.data += written * element;
        if (written < room) simd->pack(to, s.stored, inside.count, 0, room - written);
    }
}

void vg_write_line(const vg_volumes *volumes, const vg_line *line, vg_grid source, const char *bias,
                   bool accumulate) {
    const vg_simd *simd = volumes->simd;
    const int64_t element = simd->element_bytes;
    span inside = inside_of(volumes, line);
    for (segment s = {0}; inside.count && next_segment(volumes, line, &inside, &s);) {
        vg_grid from = {source.data + inside.first * source.row_step + s.in_line * element, source.row_step,
                        element};
        if (accumulate)
            simd->add(s.stored, s.stored, from, inside.count, s.channels);
        else if (bias)
            simd->add(s.stored, (vg_grid){.data = (char *)bias + (line->first_channel + s.in_line) * element},
                      from, inside.count, s.channels);
        else
            simd->pack(s.stored, from, inside.count, s.channels, s.channels);
    }
}

static vg_grid planar_rows(vg_grid rows, const span *inside, const segment *s) {
    rows.data += s->in_line * rows.row_step + inside->first * s->stored.column_step;
    return rows;
}

void vg_read_line_planar(const vg_volumes *volumes, const vg_line *line, vg_grid target) {
    const vg_simd *simd = volumes->simd;
    span inside = inside_of(volumes, line);
    for (segment s = {0}; inside.count && next_segment(volumes, line, &inside, &s);) {
        vg_grid rows = planar_rows(target, &inside, &s);
        simd->split_channels(rows, s.stored, inside.count, s.channels);
        if (s.part->factors)
            simd->normalize_rows(rows, inside.count, s.channels, factors_of(line, &s), &s.part->activation);
    }
}

void vg_write_line_planar(const vg_volumes *volumes, const vg_line *line, vg_grid source, const char *bias) {
    const vg_simd *simd = volumes->simd;
    span inside = inside_of(volumes, line);
    for (segment s = {0}; inside.count && next_segment(volumes, line, &inside, &s);)
        simd->join_channels(s.stored, planar_rows(source, &inside, &s), inside.count, s.channels,
                            bias ? bias + (line->first_channel + s.in_line) * simd->element_bytes : NULL);
}

typedef struct fill_job {
    const vg_volumes *volumes;
    const char *bias;
} fill_job;

// A task is one plane.
static void fill_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const fill_job *job = argument;
    const vg_volumes *x = job->volumes;
    const int64_t element = x->simd->element_bytes, voxels = x->size[1] * x->size[2];
    char *bias = (char *)job->bias;
    for (const vg_volume_part *part = x->parts; part < x->parts + x->part_count; part++) {
        int64_t voxel_bytes = part->channels * element;
        vg_grid plane = {part->data + task * voxels * voxel_bytes, voxel_bytes, element};
        if (!bias) {
            memset(plane.data, 0, (size_t)(voxels * voxel_bytes));
            continue;
        }
        x->simd->pack(plane, (vg_grid){bias, 0, element}, voxels, part->channels, part->channels);
        bias += voxel_bytes;
    }
}

void vg_fill_volumes(vg_context *ctx, const vg_volumes *volumes, int64_t samples, const char *bias) {
    vg_parallel(ctx, samples * volumes->size[0], fill_task, &(fill_job){volumes, bias});
}
