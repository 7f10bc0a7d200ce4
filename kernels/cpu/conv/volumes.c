#include "kernels/cpu/conv/volumes.h"

#include <string.h>

#include "core/arithmetic.h"

vg_volume_part vg_stored_part(const vg_array *array) {
    const vg_formula *narrow = vg_formula_of(array, VG_FORMULA_BF16);
    if (narrow)
        return (vg_volume_part){vg_array_data(narrow->operands), array->shape.dims[1], .element_bytes = 2};
    return (vg_volume_part){vg_array_data(array), array->shape.dims[1],
                            .element_bytes = vg_dtype_size(array->dtype)};
}

static void add_part(vg_volumes *volumes, const vg_array *array) {
    const vg_formula *normalized = vg_formula_of(array, VG_FORMULA_NORMALIZED);
    vg_volume_part *part = &volumes->parts[volumes->part_count++];
    *part = vg_stored_part(normalized ? &normalized->operands[VG_FORMULA_X] : array);
    if (!normalized) return;
    const vg_array *factors = &normalized->operands[VG_FORMULA_FACTORS];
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
    int64_t element = s->part->element_bytes, voxel_bytes = s->part->channels * element;
    s->stored = (vg_grid){s->part->data + inside->voxel * voxel_bytes + s->in_part * element,
                          line->step * voxel_bytes, element};
    return true;
}

static vg_grid factors_of(const vg_volumes *volumes, const vg_line *line, const segment *s) {
    const int64_t element = volumes->simd->element_bytes;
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
        const bool is_bf16 = vg_part_is_bf16(s.part);
        if (!is_bf16 && !s.part->factors) {
            simd->pack(to, s.stored, inside.count, s.channels, room);
            continue;
        }
        if (is_bf16) simd->widen(to, s.stored, inside.count, s.channels);
        if (s.part->factors)
            simd->pack_normalized(to, is_bf16 ? to : s.stored, inside.count, s.channels, room,
                                  factors_of(volumes, line, &s), &s.part->activation);
        int64_t written = s.part->factors ? vg_round_up(s.channels, simd->lanes) : s.channels;
        to.data += written * element;
        if (written < room) simd->pack(to, to, inside.count, 0, room - written);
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
        const char *shifts = bias ? bias + (line->first_channel + s.in_line) * element : NULL;
        if (vg_part_is_bf16(s.part))
            simd->narrow(s.stored, from, inside.count, s.channels, shifts);
        else if (accumulate)
            simd->add(s.stored, s.stored, from, inside.count, s.channels);
        else if (bias)
            simd->add(s.stored, (vg_grid){.data = (char *)shifts}, from, inside.count, s.channels);
        else
            simd->pack(s.stored, from, inside.count, s.channels, s.channels);
    }
}

void vg_transform_lines(const vg_volumes *volumes, const vg_line *line, int64_t plane_step,
                        const vg_plane_transform *transform) {
    vg_plane_transform t = *transform;
    vg_line first = *line;
    for (int plane = t.values - 1; plane >= 0; plane--) {
        const int64_t depth = line->first[0] + plane * plane_step;
        if (depth < 0 || depth >= volumes->size[0]) continue;
        t.planes |= 1U << plane;
        t.first_plane = plane, first.first[0] = depth;
    }
    const span inside = inside_of(volumes, &first);
    const int64_t voxel_bytes = t.slots.row_step, end = inside.first + inside.count;
    for (int point = 0; point < t.points && t.kind != VG_TRANSFORM_OUTPUT && inside.count < line->count;
         point++) {
        char *slot = t.slots.data + point * t.slot_step;
        memset(slot, 0, (size_t)(inside.first * voxel_bytes));
        memset(slot + end * voxel_bytes, 0, (size_t)((line->count - end) * voxel_bytes));
    }
    t.voxels = inside.count;
    for (segment s = {0}; inside.count && next_segment(volumes, line, &inside, &s);) {
        const int64_t skipped = s.in_line * (int64_t)sizeof(float);
        t.stored = s.stored, t.channels = s.channels, t.is_bf16 = vg_part_is_bf16(s.part);
        t.plane_step =
            plane_step * volumes->size[1] * volumes->size[2] * s.part->channels * s.part->element_bytes;
        t.slots.data = transform->slots.data + inside.first * voxel_bytes + skipped;
        t.factors = s.part->factors ? factors_of(volumes, line, &s) : (vg_grid){0};
        t.activation = s.part->activation;
        if (t.bias) t.bias = transform->bias + line->first_channel * sizeof(float) + skipped;
        volumes->simd->transform_planes(&t);
    }
}

static vg_grid planar_rows(vg_grid rows, const span *inside, const segment *s) {
    rows.data += s->in_line * rows.row_step + inside->first * sizeof(float);
    return rows;
}

// Reads the rows, or with `writes` adds the bias to them and stores them, by way of a block of floats.
static void move_bf16(const vg_simd *simd, vg_grid rows, vg_grid stored, int64_t count, int64_t channels,
                      bool writes, const char *bias) {
    enum { SIDE = 32 };
    float block[SIDE * SIDE];
    const vg_grid floats = {(char *)block, SIDE * sizeof *block, sizeof *block};
    for (int64_t j = 0; j < count; j += SIDE) {
        for (int64_t c = 0; c < channels; c += SIDE) {
            const int64_t height = vg_min(SIDE, count - j), width = vg_min(SIDE, channels - c);
            vg_grid voxels = stored, planar = rows;
            voxels.data += j * stored.row_step + c * stored.column_step;
            planar.data += c * rows.row_step + j * sizeof(float);
            if (writes) {
                simd->join_channels(floats, planar, height, width, bias ? bias + c * sizeof(float) : NULL);
                simd->narrow(voxels, floats, height, width, NULL);
            } else {
                simd->widen(floats, voxels, height, width);
                simd->split_channels(planar, floats, height, width);
            }
        }
    }
}

void vg_read_line_planar(const vg_volumes *volumes, const vg_line *line, vg_grid target) {
    const vg_simd *simd = volumes->simd;
    span inside = inside_of(volumes, line);
    for (segment s = {0}; inside.count && next_segment(volumes, line, &inside, &s);) {
        vg_grid rows = planar_rows(target, &inside, &s);
        if (vg_part_is_bf16(s.part))
            move_bf16(simd, rows, s.stored, inside.count, s.channels, false, NULL);
        else
            simd->split_channels(rows, s.stored, inside.count, s.channels);
        if (s.part->factors)
            simd->normalize_rows(rows, inside.count, s.channels, factors_of(volumes, line, &s),
                                 &s.part->activation);
    }
}

void vg_write_line_planar(const vg_volumes *volumes, const vg_line *line, vg_grid source, const char *bias) {
    const vg_simd *simd = volumes->simd;
    span inside = inside_of(volumes, line);
    for (segment s = {0}; inside.count && next_segment(volumes, line, &inside, &s);) {
        const vg_grid rows = planar_rows(source, &inside, &s);
        const char *shifts = bias ? bias + (line->first_channel + s.in_line) * simd->element_bytes : NULL;
        if (vg_part_is_bf16(s.part))
            move_bf16(simd, rows, s.stored, inside.count, s.channels, true, shifts);
        else
            simd->join_channels(s.stored, rows, inside.count, s.channels, shifts);
    }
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
        int64_t voxel_bytes = part->channels * part->element_bytes;
        vg_grid plane = {part->data + task * voxels * voxel_bytes, voxel_bytes, part->element_bytes};
        if (!bias) {
            memset(plane.data, 0, (size_t)(voxels * voxel_bytes));
            continue;
        }
        if (vg_part_is_bf16(part))
            x->simd->narrow(plane, (vg_grid){bias, 0, element}, voxels, part->channels, NULL);
        else
            x->simd->pack(plane, (vg_grid){bias, 0, element}, voxels, part->channels, part->channels);
        bias += part->channels * element;
    }
}

void vg_fill_volumes(vg_context *ctx, const vg_volumes *volumes, int64_t samples, const char *bias) {
    vg_parallel(ctx, samples * volumes->size[0], fill_task, &(fill_job){volumes, bias});
}
