// Estimates of the time on one core, in cycles. Each is a sum of counted work, with weights fitted to random
// layers on Zen 4, whose vectors do 16 multiply-adds per cycle with either instruction set. The rate for
// integers is that of AVX2, measured on Zen 3.
#include <math.h>

#include "kernels/cpu/conv/winograd/blocking.h"

// Summed over an axis's pieces: the points of all tiles, those of one tile, and the voxels that the tiles span.
typedef struct axis_load {
    double rows, points, voxels;
} axis_load;

static axis_load load_of(const vg_winograd_axis *axis, const vg_cut *box) {
    axis_load load = {0};
    for (int i = 0; i < axis->piece_count; i++) {
        int taps = axis->pieces[i].taps, outputs = vg_tile_outputs(axis, &axis->pieces[i]),
            points = outputs + taps - 1;
        int64_t tiles = vg_ceil_div(box->total, outputs);
        load.rows += (double)(tiles * points);
        load.points += (double)(box->count * points);
        load.voxels += (double)(tiles * outputs) + (double)(box->count * (taps - 1)) / 2;
    }
    return load;
}

double vg_winograd_cycles(const vg_winograd_blocking *blocking) {
    axis_load d = load_of(&blocking->axes[0], &blocking->box[0]),
              h = load_of(&blocking->axes[1], &blocking->box[1]),
              w = load_of(&blocking->axes[2], &blocking->box[2]);
    const double volumes = (double)blocking->volumes.total,
                 pitches = (double)(blocking->read_pitch + blocking->written_pitch);
    const double filters = (double)(blocking->groups.size * blocking->chunks.size * blocking->range_pitch);
    double products = (double)blocking->volumes.count * d.points * h.points * w.points;
    double rows = volumes * d.rows * h.rows * w.rows, planes = volumes * d.rows * h.voxels;
    double multiplying = filters * fmax(rows + products, 4 * products);
    double transforming = pitches * (rows + (planes + volumes * d.rows * h.rows) * w.voxels);
    double copying = pitches * planes * w.voxels, lines = planes * (double)blocking->box[2].count;
    // Stored filters are transformed once, but go through memory.
    const double filter_points =
        blocking->stores_filters ? 2.0 * (double)vg_winograd_points(blocking) : products;
    double cycles = multiplying / (blocking->int16 ? 23 : 15) +
                    filters * (0.3 * filter_points + 1.5 * (double)blocking->taps) + 0.22 * transforming +
                    1.1 * copying + 30 * lines;
    return cycles * (double)(blocking->groups.count * blocking->chunks.count * blocking->ranges.count);
}

// The share of an axis's taps that meet more than padding, which the direct kernels mostly skip.
static double reach_of(const vg_conv *c, int axis) {
    double reached = 0;
    for (int64_t tap = 0; tap < c->kernel[axis]; tap++) {
        int64_t shift = tap * c->dilation[axis] - c->padding[axis];
        int64_t first = vg_max(0, vg_ceil_div(-shift, c->stride[axis]));
        reached +=
            (double)vg_max(0, vg_min(c->out[axis], vg_ceil_div(c->in[axis] - shift, c->stride[axis])) - first);
    }
    return reached / (double)(c->kernel[axis] * c->out[axis]);
}

double vg_direct_cycles(const vg_winograd_blocking *blocking) {
    const vg_conv *c = blocking->conv;
    const bool lanewise = c->group_in == 1 && c->group_out == 1;
    int64_t lanes = blocking->simd->lanes, columns = vg_round_up(blocking->ranges.total, lanes);
    if (blocking->chunks.total % lanes == 0)
        columns = vg_min(columns, 2 * blocking->ranges.total); // summed along the vector
    double filters = (double)(lanewise ? 2 * c->groups : c->groups * blocking->chunks.total * columns) *
                     (double)blocking->taps;
    double outputs = (double)(c->batch * vg_volume(c->out)), inputs = (double)(c->batch * vg_volume(c->in));
    double reach = reach_of(c, 0) * reach_of(c, 1) * reach_of(c, 2);
    double elements = (double)c->groups * (inputs * (double)c->group_in + outputs * (double)c->group_out);
    return filters * (outputs * reach / 13.5 + 2) + 0.8 * elements +
           (lanewise ? 0 : 11 * (double)c->groups) * (inputs + outputs);
}
