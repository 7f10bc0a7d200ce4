// Reads the files of one case, and checks that they lie on one grid.
#include <inttypes.h>
#include <math.h>

#include "core/arithmetic.h"
#include "data/dataset.h"
#include "data/same_grid.h"
#include "io/image/image.h"
#include "voxgrad/image.h"

typedef vg_file_volume volume;

static volume read_volume(vg_context *ctx, const char *path, vg_dtype dtype) {
    volume read = {.path = path};
    read.values = vg_image_read(ctx, path, &read.geometry, &(vg_image_read_options){.dtype = dtype});
    read.shape = vg_shape_of(read.values);
    return read;
}

static volume read_channels(vg_context *ctx, const vg_dataset *dataset, const char *path) {
    const volume read = read_volume(ctx, path, VG_F32);
    vg_mend_voxels(dataset, read.values, path);
    return read;
}

// NiBabel spreads floats over the range of an integer type. The labels 0 to 12 as bytes then read as 0.988,
// 1.976 and so on, each within half a step of what it was. A value that is farther off never was whole.
static void undo_scaling(vg_context *ctx, const volume *labels) {
    const vg_image_notes notes = vg_read_image_notes(&(vg_file){ctx, "dataset_read", labels->path});
    json_decref(notes.segments);
    float *values = notes.step > 0 && notes.step < 1 ? vg_host_data(labels->values) : NULL;
    const float reach = 0.501f * (float)notes.step;
    for (int64_t i = 0, count = values ? vg_numel(labels->values) : 0; i < count; i++)
        if (fabsf(values[i] - rintf(values[i])) <= reach) values[i] = rintf(values[i]);
}

// Bytes take a quarter of the memory. Other values are read as floats, for vg_dataset_read to round or refuse.
static volume read_labels(vg_context *ctx, const char *path) {
    bool was_ok = vg_ok(ctx);
    volume labels = read_volume(ctx, path, VG_U8);
    if (was_ok && vg_error(ctx) == VG_ERROR_ARGUMENT) {
        vg_clear_error(ctx);
        labels = read_volume(ctx, path, VG_F32);
        if (vg_check_voxels(labels.values, path)) undo_scaling(ctx, &labels);
    }
    vg_refuse_layers(ctx, &labels);
    return labels;
}

// Takes over the values of `first`.
static vg_tensor stack_channels(vg_context *ctx, const vg_dataset *dataset, const volume *first,
                                const json_t *paths) {
    const int64_t *size = first->shape.dims + 1, voxels = vg_volume(size),
                  channels = (int64_t)json_array_size(paths);
    vg_tensor image =
        vg_host_tensor(ctx, "dataset_read", VG_F32, VG_SHAPE(channels, size[0], size[1], size[2]));
    float *values = vg_host_data(image);
    for (int64_t c = 0; values && c < channels; c++) {
        volume next =
            c ? read_channels(ctx, dataset, json_string_value(json_array_get(paths, (size_t)c))) : *first;
        if (vg_ok(ctx) && vg_check_same_grid(ctx, first, &next, dataset->assume_same_grid))
            vg_read(next.values, VG_F32, values + c * voxels, voxels);
        vg_release(next.values);
    }
    return image;
}

static vg_scan read_case(vg_context *ctx, const vg_dataset *dataset, const json_t *entry, bool is_mask) {
    const json_t *paths = json_object_get(entry, "images");
    const char *path = json_string_value(json_array_get(paths, 0));
    const int64_t files = (int64_t)json_array_size(paths);
    if (files > 1 && dataset->channels && files != dataset->channels)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s is the first of %" PRId64 " channel files of case %s, instead of %" PRId64, path, files,
                vg_case_text(entry, "name"), dataset->channels);
    volume first = is_mask && files == 1 ? read_labels(ctx, path) : read_channels(ctx, dataset, path);
    if (files > 1) first.values = stack_channels(ctx, dataset, &first, paths);
    if (dataset->unlabelled) return (vg_scan){first.values, .geometry = first.geometry};
    volume labels = read_labels(ctx, vg_case_text(entry, "labels"));
    vg_uncrop_segmentation(ctx, &labels, &first);
    if (is_mask && files == 1) vg_uncrop_segmentation(ctx, &first, &labels);
    if (vg_ok(ctx)) vg_check_same_grid(ctx, &first, &labels, dataset->assume_same_grid);
    // If just the labels know that the sform of both is stale, then distances must go by them.
    const bool by_labels = is_mask && labels.geometry.stale_sform && !first.geometry.stale_sform;
    return (vg_scan){first.values, vg_reshape(labels.values, vg_shape_from(3, labels.shape.dims + 1)),
                     .geometry = by_labels ? labels.geometry : first.geometry};
}

vg_scan vg_read_case_files(vg_context *ctx, const vg_dataset *dataset, const json_t *entry) {
    return read_case(ctx, dataset, entry, false);
}

vg_scan vg_read_mask_files(vg_context *ctx, const vg_dataset *dataset, const json_t *entry) {
    return read_case(ctx, dataset, entry, true);
}
