#include "tasks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { THICKNESS = 3, ONE_IN = 3 };

static void invert_and_thicken(float *volume, const int64_t size[3]) {
    int64_t plane = size[1] * size[2];
    for (int64_t first = 0; first < size[0]; first += THICKNESS) {
        int64_t slices = size[0] - first < THICKNESS ? size[0] - first : THICKNESS;
        for (float *voxel = volume + first * plane; voxel < volume + (first + 1) * plane; voxel++) {
            float sum = 0;
            for (int64_t d = 0; d < slices; d++) sum += voxel[d * plane];
            for (int64_t d = 0; d < slices; d++) voxel[d * plane] = -sum / (float)slices;
        }
    }
    standardise(volume, volume_of(size));
}

static void add_shifted(vg_context *ctx, dataset *shifted, const scan *subject) {
    int64_t voxels = volume_of(subject->size);
    scan *copy = &shifted->scans[shifted->count++];
    *copy = *subject;
    copy->image = allocate(ctx, shifted->channels * voxels, sizeof(float));
    copy->labels = allocate(ctx, voxels, 1);
    if (!copy->image || !copy->labels) return;
    memcpy(copy->image, subject->image, (size_t)(shifted->channels * voxels) * sizeof(float));
    memcpy(copy->labels, subject->labels, (size_t)voxels);
    for (int64_t c = 0; c < shifted->channels; c++) invert_and_thicken(copy->image + c * voxels, copy->size);
}

void split_off_shifted_task(vg_context *ctx, dataset *original, dataset *shifted) {
    if (original->count - original->held_out < 2)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "two tasks need two scans to train on, but there are %" PRId64,
                original->count - original->held_out);
    *shifted = (dataset){allocate(ctx, original->count, sizeof(scan)), 0, original->held_out,
                         original->channels, original->classes};
    if (!shifted->scans) return;
    int64_t kept = 0, training = 0;
    for (int64_t i = 0; i < original->count; i++) {
        scan *subject = &original->scans[i];
        bool moves = !subject->held_out && training++ % ONE_IN == 0;
        if (moves || subject->held_out) add_shifted(ctx, shifted, subject);
        if (moves)
            free(subject->image), free(subject->labels);
        else
            original->scans[kept++] = *subject;
    }
    original->count = kept;
}
