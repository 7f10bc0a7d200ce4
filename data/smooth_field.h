// A random function over a patch that varies slowly: a quadratic B-spline with values from -1 to 1.
#ifndef VG_DATA_SMOOTH_FIELD_H
#define VG_DATA_SMOOTH_FIELD_H

#include "voxgrad/random.h"

enum { VG_MOST_FIELD_CELLS = 5, VG_FIELD_POINTS = VG_MOST_FIELD_CELLS + 2 };

typedef struct vg_smooth_field {
    int cells; // along each axis
    float cells_a_voxel[3];
    float points[VG_FIELD_POINTS][VG_FIELD_POINTS][VG_FIELD_POINTS];
} vg_smooth_field;

// The field along one row of the patch.
typedef struct vg_smooth_row {
    float cells_a_voxel, points[VG_FIELD_POINTS];
} vg_smooth_row;

void vg_draw_smooth_field(vg_smooth_field *field, int cells, const int64_t patch[3], vg_rng *rng);
vg_smooth_row vg_smooth_row_at(const vg_smooth_field *field, int64_t z, int64_t y);

// Returns the first of the three control points that the voxel's centre depends on.
static inline int vg_spline_weights(int64_t voxel, float cells_a_voxel, float weights[3]) {
    float position = ((float)voxel + 0.5F) * cells_a_voxel, beyond = position - (float)(int)position;
    weights[0] = (1 - beyond) * (1 - beyond) / 2;
    weights[2] = beyond * beyond / 2;
    weights[1] = 1 - weights[0] - weights[2];
    return (int)position;
}

static inline float vg_smooth_value(const vg_smooth_row *row, int64_t x) {
    float weights[3];
    const float *points = row->points + vg_spline_weights(x, row->cells_a_voxel, weights);
    return weights[0] * points[0] + weights[1] * points[1] + weights[2] * points[2];
}

#endif
