#include "dataset.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool standardise(float *values, int64_t count) {
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < count; i++) mean += values[i];
    mean /= (double)count;
    for (int64_t i = 0; i < count; i++) variance += (values[i] - mean) * (values[i] - mean);
    double scale = variance > 0 ? 1 / sqrt(variance / (double)count) : 0;
    for (int64_t i = 0; i < count; i++) values[i] = (float)((values[i] - mean) * scale);
    return isfinite(mean);
}

static void check_shapes(vg_context *ctx, const dataset *data, const char *name, const int64_t *image,
                         const int64_t *labels) {
    if (labels[0] != 1 || memcmp(image + 1, labels + 1, 3 * sizeof *image) != 0)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s: the image has %" PRId64 "x%" PRId64 "x%" PRId64 " voxels, but its labels %" PRId64
                "x%" PRId64 "x%" PRId64 " in %" PRId64 " channel(s)",
                name, image[3], image[2], image[1], labels[3], labels[2], labels[1], labels[0]);
    if (data->count > 0 && image[0] != data->channels)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s has %" PRId64 " channel(s), but %s has %" PRId64, name, image[0],
                data->scans[0].name, data->channels);
}

void add_scan(vg_context *ctx, dataset *data, const char *name, vg_tensor image, vg_tensor labels,
              const vg_nifti_geometry *geometry, bool held_out) {
    vg_shape shape = vg_shape_of(image), label_shape = vg_shape_of(labels);
    check_shapes(ctx, data, name, shape.dims, label_shape.dims);
    scan *scans = vg_ok(ctx) ? realloc(data->scans, (size_t)(data->count + 1) * sizeof *scans) : NULL;
    if (!scans) {
        vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for %s", name);
        return;
    }
    data->scans = scans;
    data->channels = shape.dims[0];
    data->held_out += held_out;
    scan *added = &scans[data->count++];
    *added = (scan){
        .size = {shape.dims[1], shape.dims[2], shape.dims[3]}, .geometry = *geometry, .held_out = held_out};
    snprintf(added->name, sizeof added->name, "%s", name);

    int64_t voxels = volume_of(added->size);
    added->image = allocate(ctx, data->channels * voxels, sizeof(float));
    added->labels = allocate(ctx, voxels, 1);
    if (!vg_read(image, VG_F32, added->image, data->channels * voxels) ||
        !vg_read(labels, VG_U8, added->labels, voxels))
        return;
    for (int64_t channel = 0; channel < data->channels; channel++)
        if (!standardise(added->image + channel * voxels, voxels))
            vg_fail(ctx, VG_ERROR_FORMAT, "%s: channel %" PRId64 " has NaN or infinite voxels", name, channel);
    for (int64_t i = 0; i < voxels; i++)
        if (added->labels[i] >= data->classes) data->classes = added->labels[i] + 1;
}

void free_dataset(dataset *data) {
    for (int64_t i = 0; i < data->count; i++) {
        free(data->scans[i].image);
        free(data->scans[i].labels);
    }
    free(data->scans);
}
