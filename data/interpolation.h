// Linear interpolation between the eight voxels around a point.
#ifndef VG_DATA_INTERPOLATION_H
#define VG_DATA_INTERPOLATION_H

#include <stdint.h>

// The two neighbours along one axis, as offsets into a volume.
typedef struct vg_tap {
    int64_t offsets[2];
    float weights[2];
} vg_tap;

typedef struct vg_cell {
    int64_t offsets[8];
    float weights[8];
} vg_cell;

static inline vg_cell vg_cell_of(const vg_tap *d, const vg_tap *h, const vg_tap *w) {
    vg_cell cell;
    for (int i = 0; i < 8; i++) {
        cell.offsets[i] = d->offsets[i >> 2] + h->offsets[i >> 1 & 1] + w->offsets[i & 1];
        cell.weights[i] = d->weights[i >> 2] * h->weights[i >> 1 & 1] * w->weights[i & 1];
    }
    return cell;
}

static inline float vg_cell_value(const vg_cell *cell, const float *values) {
    float sum = 0;
    for (int i = 0; i < 8; i++) sum += cell->weights[i] * values[cell->offsets[i]];
    return sum;
}

// The class with the most weight, which gives smoother borders than the nearest voxel's. Weight that the cell
// lacks, beyond the volume, goes to the background.
static inline uint8_t vg_cell_label(const vg_cell *cell, const uint8_t *labels) {
    uint8_t around[8], any = 0, best = 0;
    for (int i = 0; i < 8; i++) any |= around[i] = labels[cell->offsets[i]];
    if (!any) return 0;
    float most = 1;
    for (int i = 0; i < 8; i++) most -= around[i] ? cell->weights[i] : 0;
    for (int i = 0; i < 8; i++) {
        if (around[i] == best || !around[i]) continue;
        float weight = 0;
        for (int j = 0; j < 8; j++) weight += around[j] == around[i] ? cell->weights[j] : 0;
        if (weight > most) most = weight, best = around[i];
    }
    return best;
}

#endif
