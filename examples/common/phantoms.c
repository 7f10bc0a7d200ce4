#include <math.h>

#include "dataset.h"

enum { PHANTOMS = 40, SIDE = 32 };

static void draw_phantom(vg_rng *rng, float *image, uint8_t *labels) {
    double ball[3], box[3], radius = 4 + 3 * vg_rng_uniform(rng), half_side = 3 + 3 * vg_rng_uniform(rng);
    for (int axis = 0; axis < 3; axis++) {
        ball[axis] = 7 + (SIDE - 14) * vg_rng_uniform(rng);
        box[axis] = 7 + (SIDE - 14) * vg_rng_uniform(rng);
    }
    for (int i = 0; i < SIDE * SIDE * SIDE; i++) {
        int at[3] = {i / (SIDE * SIDE), i / SIDE % SIDE, i % SIDE};
        double from_ball = 0, from_box = 0;
        for (int axis = 0; axis < 3; axis++) {
            from_ball = hypot(from_ball, at[axis] - ball[axis]);
            from_box = fmax(from_box, fabs(at[axis] - box[axis]));
        }
        labels[i] = from_ball < radius ? 1 : from_box < half_side ? 2 : 0;
        // The noise is as strong as the contrast, so no threshold on single voxels solves this.
        image[i] = (float)((labels[i] == 1) - (labels[i] == 2) + vg_rng_normal(rng));
    }
}

void make_phantoms(vg_context *ctx, dataset *data) {
    static float image[SIDE * SIDE * SIDE];
    static uint8_t labels[SIDE * SIDE * SIDE];
    vg_shape shape = VG_SHAPE(1, SIDE, SIDE, SIDE);
    vg_rng rng = {.seed = 1};
    for (int index = 0; index < PHANTOMS; index++) {
        char name[32];
        snprintf(name, sizeof name, "phantom_%02d", index);
        draw_phantom(&rng, image, labels);
        vg_scope scope = vg_scope_begin(ctx);
        add_scan(ctx, data, name, vg_from_data(ctx, VG_F32, shape, image),
                 vg_from_data(ctx, VG_U8, shape, labels), &(vg_nifti_geometry){0}, index % 5 == 0);
        vg_scope_end(scope);
    }
}
