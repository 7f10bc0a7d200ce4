// Two tasks from one set of scans. They share the held-out scans, and no others.
#include <inttypes.h>
#include <stdlib.h>

#include "training.h"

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
}

static vg_scan read_shifted(vg_context *ctx, int64_t index, void *original) {
    vg_scan scan = vg_dataset_read(ctx, original, index);
    vg_shape shape = vg_shape_of(scan.image);
    int64_t count = vg_numel(scan.image);
    float *values = allocate(ctx, count, sizeof *values);
    if (values && vg_read(scan.image, VG_F32, values, count))
        for (int64_t c = 0; c < shape.dims[0]; c++)
            invert_and_thicken(values + c * (count / shape.dims[0]), shape.dims + 1);
    scan.image = vg_from_data(ctx, VG_F32, shape, values);
    free(values);
    return scan;
}

static vg_dataset *shifted(vg_context *ctx, vg_dataset *original) {
    return vg_dataset_create(ctx, vg_dataset_count(original), read_shifted, original, NULL);
}

task split_off_shifted_task(vg_context *ctx, task *original) {
    int64_t count = vg_dataset_count(original->training), moved = 0, kept = 0;
    if (count < 2)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "two tasks need two scans to train on, but there are %" PRId64, count);
    int64_t *indices = allocate(ctx, 2 * count, sizeof *indices);
    if (!indices) return (task){0};
    for (int64_t i = 0; i < count; i++) indices[i % ONE_IN ? kept++ : count + moved++] = i;
    task other = {shifted(ctx, vg_dataset_select(original->training, indices + count, moved)),
                  shifted(ctx, original->held_out)};
    original->training = vg_dataset_select(original->training, indices, kept);
    free(indices);
    return other;
}
