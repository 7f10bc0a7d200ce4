#include "kernels/cpu/conv/patch/matrix.h"

#include <string.h>

void vg_open_matrix(const vg_call *call, const vg_simd *simd, const vg_array *array, bool is_x, vg_matrix *m) {
    const vg_conv *c = &call->params.conv;
    m->volumes = vg_volumes_of(simd, array);
    for (int axis = 0; axis < 3; axis++) {
        m->kernel[axis] = is_x ? c->kernel[axis] : 1;
        m->stride[axis] = is_x ? c->stride[axis] : 1;
        m->positions[axis] = c->out[axis];
    }
    if (vg_volume(m->stride) == 1) {
        vg_flatten_volumes(&m->volumes);
        memcpy(m->positions, m->volumes.size, sizeof m->positions);
    }
    m->rows = c->batch * vg_volume(c->out);
    m->channels = array->shape.dims[1];
    m->columns = m->channels * vg_volume(m->kernel);
}

// An odd number of cache lines spreads a block's rows over all sets.
void vg_cut_columns(vg_matrix *m, int64_t most, int64_t multiple) {
    const vg_simd *simd = m->volumes.simd;
    m->ranges = vg_cut_evenly(m->columns, most, multiple);
    int64_t bytes = vg_round_up(m->ranges.size, simd->lanes) * simd->element_bytes;
    m->pitch = bytes % (4 * VG_CACHE_LINE) ? bytes : bytes + VG_CACHE_LINE;
}

vg_grid vg_submatrix_in_place(const vg_submatrix *submatrix) {
    const vg_matrix *of = submatrix->of;
    const int64_t element = of->volumes.simd->element_bytes;
    if (vg_volume(of->stride) > 1 || !vg_volumes_are_plain(&of->volumes)) return (vg_grid){0};
    return (vg_grid){of->volumes.parts[0].data +
                         (submatrix->first_row * of->columns + submatrix->first_column) * element,
                     of->columns * element, element};
}

// The voxels that one tap has in the submatrix's rows from `row` on, as far as they are one line.
static vg_line line_at(const vg_submatrix *submatrix, int64_t row) {
    const vg_matrix *of = submatrix->of;
    vg_line line = {submatrix->first_row + row, .step = of->stride[2]};
    line.count = vg_min(submatrix->rows - row, of->positions[2] - line.sample % of->positions[2]);
    for (int axis = 2; axis >= 0; line.sample /= of->positions[axis--])
        line.first[axis] = line.sample % of->positions[axis] * of->stride[axis];
    return line;
}

// Reads the submatrix into `scratch`, or writes it from there.
static void move(const vg_submatrix *submatrix, vg_grid scratch, bool writes) {
    const vg_matrix *of = submatrix->of;
    const int64_t element = of->volumes.simd->element_bytes,
                  first_channel = submatrix->first_column % of->channels;
    int64_t first_tap[3];
    for (int64_t axis = 2, tap = submatrix->first_column / of->channels; axis >= 0; tap /= of->kernel[axis--])
        first_tap[axis] = tap % of->kernel[axis];
    for (int64_t row = 0; row < submatrix->rows;) {
        const vg_line corner = line_at(submatrix, row);
        vg_line line = corner;
        int64_t tap[3] = {first_tap[0], first_tap[1], first_tap[2]};
        line.first_channel = first_channel;
        for (int64_t column = 0; column < submatrix->columns; column += line.channels, line.first_channel = 0) {
            vg_grid grid = {scratch.data + row * scratch.row_step + column * element, scratch.row_step,
                            element};
            line.channels = vg_min(submatrix->columns - column, of->channels - line.first_channel);
            for (int axis = 0; axis < 3; axis++) line.first[axis] = corner.first[axis] + tap[axis];
            if (writes)
                vg_write_line(&of->volumes, &line, grid, NULL, false);
            else
                vg_read_line(&of->volumes, &line, grid, line.channels);
            for (int axis = 2; axis >= 0 && ++tap[axis] == of->kernel[axis]; axis--) tap[axis] = 0;
        }
        row += corner.count;
    }
}

// Plane by plane, so that neighbouring lines join. A submatrix of a few columns leaves it to the hardware.
void vg_prefetch_submatrix(vg_prefetch_list *list, vg_submatrix submatrix) {
    const vg_matrix *of = submatrix.of;
    for (int64_t plane = 0; plane < of->kernel[0] && 2 * submatrix.columns >= of->columns; plane++) {
        for (int64_t row = 0; row < submatrix.rows;) {
            vg_line line = line_at(&submatrix, row);
            row += line.count;
            line.first[0] += plane;
            line.channels = of->channels;
            if (of->kernel[2] == of->stride[2]) line.count *= line.step, line.step = 1;
            vg_prefetch_lines(list, &of->volumes, &line, of->kernel[1], 1);
        }
    }
}

vg_grid vg_read_submatrix(const vg_submatrix *submatrix, char *scratch, int64_t pitch) {
    vg_grid grid = {scratch, pitch, submatrix->of->volumes.simd->element_bytes};
    move(submatrix, grid, false);
    return grid;
}

void vg_write_submatrix(const vg_submatrix *submatrix, vg_grid scratch) {
    move(submatrix, scratch, true);
}

const vg_int16 *vg_patch_int16(const vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    const int64_t lanes = vg_simd_for(ctx, call)->lanes, columns = vg_volume(c->kernel) * c->group_in;
    const bool suits = columns % lanes == 0 && c->group_out % lanes == 0 &&
                       vg_min(columns, c->group_out) >= 32 &&
                       c->batch * vg_volume(c->out) >= VG_PATCH_BLOCK_ROWS / 2;
    return suits ? vg_int16_for(ctx, call) : NULL;
}

// Few channels with many taps would be gathered a value at a time.
vg_fit vg_cpu_patch_fit(const vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    for (int axis = 0; axis < 3; axis++)
        if (c->kernel[axis] > c->stride[axis] || c->padding[axis] != 0 ||
            (c->kernel[axis] > 1 && c->dilation[axis] > 1))
            return VG_FIT_NONE;
    int64_t row_bytes = (vg_volume(c->kernel) * c->group_in + c->group_out) * vg_dtype_size(call->in[0].dtype);
    if (c->groups > 1 || row_bytes > ctx->workspace_limit / (3 * VG_PATCH_BLOCK_ROWS)) return VG_FIT_NONE;
    return c->group_in >= 4 || vg_volume(c->kernel) == 1 ? VG_FIT_GOOD : VG_FIT_POOR;
}
