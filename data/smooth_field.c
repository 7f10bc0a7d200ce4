#include "data/smooth_field.h"

void vg_draw_smooth_field(vg_smooth_field *field, int cells, const int64_t patch[3], vg_rng *rng) {
    field->cells = cells;
    for (int axis = 0; axis < 3; axis++) field->cells_a_voxel[axis] = (float)cells / (float)patch[axis];
    for (int d = 0; d < cells + 2; d++)
        for (int h = 0; h < cells + 2; h++)
            for (int w = 0; w < cells + 2; w++) field->points[d][h][w] = (float)(2 * vg_rng_uniform(rng) - 1);
}

vg_smooth_row vg_smooth_row_at(const vg_smooth_field *field, int64_t z, int64_t y) {
    vg_smooth_row row = {.cells_a_voxel = field->cells_a_voxel[2]};
    float along_d[3], along_h[3];
    int d = vg_spline_weights(z, field->cells_a_voxel[0], along_d);
    int h = vg_spline_weights(y, field->cells_a_voxel[1], along_h);
    for (int i = 0; i < 9; i++)
        for (int w = 0; w < field->cells + 2; w++)
            row.points[w] += along_d[i / 3] * along_h[i % 3] * field->points[d + i / 3][h + i % 3][w];
    return row;
}
