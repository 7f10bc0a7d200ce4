// Distances come from an exact Euclidean transform (Felzenszwalb and Huttenlocher, 2012) of the box that holds
// the class in both masks, so the cost is linear in that box.
#include "metrics/hausdorff.h"

#include <math.h>

#include "core/arithmetic.h"
#include "core/host_values.h"

static const char caller[] = "score_mask";

typedef struct box {
    int64_t first[3], size[3];
} box;

static box bounds_of(const uint8_t *const masks[2], const int64_t size[3], int label) {
    int64_t low[3] = {size[0], size[1], size[2]}, high[3] = {0}, at[3], i = 0;
    for (at[0] = 0; at[0] < size[0]; at[0]++)
        for (at[1] = 0; at[1] < size[1]; at[1]++)
            for (at[2] = 0; at[2] < size[2]; at[2]++, i++) {
                if (masks[0][i] != label && masks[1][i] != label) continue;
                for (int axis = 0; axis < 3; axis++) {
                    low[axis] = vg_min(low[axis], at[axis]);
                    high[axis] = vg_max(high[axis], at[axis] + 1);
                }
            }
    return (box){{low[0], low[1], low[2]}, {high[0] - low[0], high[1] - low[1], high[2] - low[2]}};
}

// Marks the voxels of the class that have a face outside it, and counts them.
static int64_t mark_surface(const uint8_t *mask, const int64_t size[3], const box *within, int label,
                            bool *marks) {
    const int64_t strides[3] = {size[1] * size[2], size[2], 1};
    int64_t count = 0, at[3];
    for (at[0] = 0; at[0] < within->size[0]; at[0]++)
        for (at[1] = 0; at[1] < within->size[1]; at[1]++)
            for (at[2] = 0; at[2] < within->size[2]; at[2]++, marks++) {
                const uint8_t *voxel = mask;
                for (int axis = 0; axis < 3; axis++) voxel += (within->first[axis] + at[axis]) * strides[axis];
                for (int axis = 0; axis < 3 && *voxel == label; axis++)
                    *marks |= at[axis] == 0 || at[axis] == within->size[axis] - 1 ||
                              voxel[-strides[axis]] != label || voxel[strides[axis]] != label;
                count += *marks;
            }
    return count;
}

// The squared distance to one point of a line, which is the lowest of all from `start` on.
typedef struct parabola {
    double centre, height, start;
} parabola;

static void transform_line(float *line, int64_t length, int64_t stride, double spacing, parabola *hull) {
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        parabola next = {(double)i * spacing, line[i * stride], -INFINITY};
        if (isinf(next.height)) continue;
        for (; count > 0; count--) {
            const parabola *last = &hull[count - 1];
            next.start =
                ((next.height - last->height) / (next.centre - last->centre) + next.centre + last->centre) / 2;
            if (next.start > last->start) break;
        }
        hull[count++] = next;
    }
    for (int64_t i = 0, lowest = 0; count > 0 && i < length; i++) {
        double position = (double)i * spacing;
        while (lowest + 1 < count && hull[lowest + 1].start < position) lowest++;
        double apart = position - hull[lowest].centre;
        line[i * stride] = (float)(apart * apart + hull[lowest].height);
    }
}

static double directed_distance(vg_context *ctx, const bool *from, int64_t from_count, const bool *to,
                                const int64_t size[3], const double spacing[3]) {
    vg_scope scope = vg_scope_begin(ctx);
    int64_t voxels = vg_volume(size);
    float *squares = vg_scratch(ctx, caller, voxels, sizeof *squares);
    double *distances = vg_scratch(ctx, caller, from_count, sizeof *distances), result = NAN;
    parabola *hull = vg_scratch(ctx, caller, size[0] + size[1] + size[2], sizeof *hull);
    if (squares && distances && hull) {
        for (int64_t i = 0; i < voxels; i++) squares[i] = to[i] ? 0 : INFINITY;
        for (int64_t axis = 2, stride = 1; axis >= 0; stride *= size[axis--])
            for (int64_t line = 0; line < voxels / size[axis]; line++)
                transform_line(squares + line / stride * stride * size[axis] + line % stride, size[axis],
                               stride, spacing[axis], hull);
        for (int64_t i = 0, found = 0; i < voxels; i++)
            if (from[i]) distances[found++] = sqrt((double)squares[i]);
        result = vg_percentile(distances, from_count, 0.95);
    }
    vg_scope_end(scope);
    return result;
}

double vg_hausdorff95(vg_context *ctx, const uint8_t *const masks[2], const int64_t size[3],
                      const double spacing[3], int label) {
    vg_scope scope = vg_scope_begin(ctx);
    box within = bounds_of(masks, size, label);
    int64_t voxels = vg_volume(within.size), counts[2];
    bool *surfaces = vg_scratch(ctx, caller, 2 * voxels, sizeof *surfaces);
    double distance = NAN;
    for (int i = 0; surfaces && i < 2; i++)
        counts[i] = mark_surface(masks[i], size, &within, label, surfaces + i * voxels);
    for (int i = 0; surfaces && i < 2; i++)
        distance = fmax(distance, directed_distance(ctx, surfaces + i * voxels, counts[i],
                                                    surfaces + (1 - i) * voxels, within.size, spacing));
    vg_scope_end(scope);
    return vg_ok(ctx) ? distance : NAN;
}
