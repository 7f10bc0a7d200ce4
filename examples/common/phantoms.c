#include <math.h>
#include <stdlib.h>

#include "training.h"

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

static vg_scan read_phantom(vg_context *ctx, int64_t index, void *user) {
    (void)user;
    float *image = allocate(ctx, SIDE * SIDE * SIDE, sizeof *image);
    uint8_t *labels = allocate(ctx, SIDE * SIDE * SIDE, 1);
    if (image && labels) draw_phantom(&(vg_rng){.seed = 1, .stream = (uint64_t)index}, image, labels);
    vg_scan scan = {.image = vg_from_data(ctx, VG_F32, VG_SHAPE(1, SIDE, SIDE, SIDE), image),
                    .labels = vg_from_data(ctx, VG_U8, VG_SHAPE(SIDE, SIDE, SIDE), labels)};
    free(image);
    free(labels);
    return scan;
}

vg_dataset *make_phantoms(vg_context *ctx) {
    return vg_dataset_create(ctx, PHANTOMS, read_phantom, NULL, NULL);
}
