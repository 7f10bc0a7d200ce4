#include "augment.h"

#include <math.h>

static const double MOST_TURN = 0.25, MOST_STRETCH = 0.05, MOST_SHIFT = 2; // radians, a share, voxels

static double within(vg_rng *rng, double limit) {
    return limit * (2 * vg_rng_uniform(rng) - 1);
}

// Rows are the source's axes. The last column is where the centre comes from.
static void draw_transform(vg_rng *rng, double transform[3][4]) {
    for (int axis = 0; axis < 3; axis++) {
        transform[axis][axis] = vg_rng_int(rng, 0, 2) ? 1 : -1;
        transform[axis][axis] *= 1 + within(rng, MOST_STRETCH);
    }
    for (int axis = 0; axis < 3; axis++) {
        double angle = within(rng, MOST_TURN), *first = transform[axis], *second = transform[(axis + 1) % 3];
        for (int column = 0; column < 3; column++) {
            double turned = cos(angle) * first[column] - sin(angle) * second[column];
            second[column] = sin(angle) * first[column] + cos(angle) * second[column];
            first[column] = turned;
        }
        transform[axis][3] = (SIDE - 1) / 2.0 + within(rng, MOST_SHIFT);
    }
}

static float mix(float from, float to, float share) {
    return from + share * (to - from);
}

static float interpolate(const float *volume, const float at[3]) {
    float share[3];
    for (int axis = 0, step = SIDE * SIDE; axis < 3; axis++, step /= SIDE) {
        if (!(at[axis] >= 0 && at[axis] < SIDE - 1)) return 0;
        share[axis] = at[axis] - (float)(int)at[axis];
        volume += (int)at[axis] * step;
    }
    float planes[2];
    for (int d = 0; d < 2; d++, volume += d == 1 ? SIDE * SIDE : 0)
        planes[d] =
            mix(mix(volume[0], volume[1], share[2]), mix(volume[SIDE], volume[SIDE + 1], share[2]), share[1]);
    return mix(planes[0], planes[1], share[0]);
}

void augment(vg_rng *rng, const float *volume, float *result) {
    double transform[3][4] = {0}, centre = (SIDE - 1) / 2.0;
    draw_transform(rng, transform);
    for (int line = 0; line < SIDE * SIDE; line++) {
        float at[3];
        int d = line / SIDE, h = line % SIDE;
        for (int axis = 0; axis < 3; axis++) {
            const double *row = transform[axis];
            at[axis] = (float)(row[0] * (d - centre) + row[1] * (h - centre) - row[2] * centre + row[3]);
        }
        for (int w = 0; w < SIDE; w++) {
            *result++ = interpolate(volume, at);
            for (int axis = 0; axis < 3; axis++) at[axis] += (float)transform[axis][2];
        }
    }
}
