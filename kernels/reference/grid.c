// Sampling a volume at the positions of a grid. Axes are in the order of a position: W, H, D.
#include <math.h>

#include "kernels/reference/kernels.h"

// A position on one axis in voxels, and its derivative by the grid's value.
typedef struct coordinate {
    double at, slope;
} coordinate;

static coordinate coordinate_of(const vg_grid_sampling *mode, double position, int64_t size) {
    // -1 stands for `low`, and 1 for `low + span`.
    double last = (double)(size - 1), low = mode->align_corners ? 0 : -0.5, span = last - 2 * low;
    coordinate c = {low + (position + 1) / 2 * span, span / 2};
    if (mode->padding == VG_GRID_ZEROS) return c;
    if (mode->padding == VG_GRID_REFLECTION && span > 0) {
        double rest = remainder(c.at - low, 2 * span);
        c = (coordinate){low + fabs(rest), rest < 0 ? -c.slope : c.slope};
    }
    if (c.at <= 0) return (coordinate){0, 0};
    return c.at >= last ? (coordinate){last, 0} : c;
}

// A voxel that a position reads, its weight, and the derivatives of that by the position.
typedef struct corner {
    int64_t voxel;
    double weight, slope[3];
} corner;

// Gives those that are inside the volume, and returns their number.
static int find_corners(const vg_grid_sampling *mode, const vg_shape *volume, const double position[3],
                        corner found[8]) {
    coordinate coordinates[3];
    for (int axis = 0; axis < 3; axis++)
        coordinates[axis] = coordinate_of(mode, position[axis], volume->dims[4 - axis]);
    int count = 0;
    for (int number = 0; number < (mode->nearest ? 1 : 8); number++) {
        corner next = {0, 1, {1, 1, 1}};
        bool is_inside = true;
        for (int axis = 2; axis >= 0; axis--) {
            coordinate c = coordinates[axis];
            int is_upper = number >> axis & 1;
            double index = mode->nearest ? nearbyint(c.at) : floor(c.at) + is_upper;
            is_inside = index >= 0 && index < (double)volume->dims[4 - axis];
            if (!is_inside) break;
            double weight = mode->nearest ? 1 : 1 - fabs(c.at - index);
            double slope = is_upper ? c.slope : -c.slope;
            next.voxel = next.voxel * volume->dims[4 - axis] + (int64_t)index;
            next.weight *= weight;
            for (int by = 0; by < 3; by++) next.slope[by] *= by == axis ? slope : weight;
        }
        if (is_inside) found[count++] = next;
    }
    return count;
}

void vg_reference_grid_sample(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_array *x = &call->in[0];
    int64_t channels = x->shape.dims[1], voxels = vg_array_positions(x),
            positions = vg_array_positions(&call->out[0]);
    for (int64_t i = 0; i < x->shape.dims[0] * positions; i++) {
        corner corners[8];
        int count = find_corners(&call->params.grid, &x->shape, vg_input(call, 1) + 3 * i, corners);
        for (int64_t c = 0; c < channels; c++) {
            int64_t row = i / positions * channels + c;
            double sum = 0;
            for (int k = 0; k < count; k++)
                sum += corners[k].weight * vg_input(call, 0)[row * voxels + corners[k].voxel];
            vg_output(call, 0)[row * positions + i % positions] = sum;
        }
    }
}

void vg_reference_grid_sample_grad(vg_context *ctx, const vg_call *call) {
    double *dx = vg_output(call, 0), *dgrid = vg_output(call, 1);
    const vg_array *x = dx ? &call->out[0] : &call->in[2];
    int64_t channels = x->shape.dims[1], voxels = vg_array_positions(x),
            positions = vg_array_positions(&call->in[0]);
    if (dx) vg_array_fill(ctx, &call->out[0], 0);
    if (dgrid) vg_array_fill(ctx, &call->out[1], 0);
    for (int64_t i = 0; i < x->shape.dims[0] * positions; i++) {
        corner corners[8];
        int count = find_corners(&call->params.grid, &x->shape, vg_input(call, 1) + 3 * i, corners);
        for (int64_t c = 0; c < channels; c++) {
            int64_t row = i / positions * channels + c;
            double dy = vg_input(call, 0)[row * positions + i % positions];
            for (const corner *k = corners; k < corners + count; k++) {
                if (dx) dx[row * voxels + k->voxel] += k->weight * dy;
                for (int axis = 0; axis < 3 && dgrid && !call->params.grid.nearest; axis++)
                    dgrid[3 * i + axis] += k->slope[axis] * dy * vg_input(call, 2)[row * voxels + k->voxel];
            }
        }
    }
}
