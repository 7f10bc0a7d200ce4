// Reads the files of one case, and checks that they lie on one grid.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "data/dataset.h"
#include "data/segmentations.h"
#include "voxgrad/image.h"

typedef vg_file_volume volume;

static volume read_volume(vg_context *ctx, const char *path, vg_dtype dtype) {
    volume read = {.path = path};
    read.values = vg_image_read(ctx, path, &read.geometry, &(vg_image_read_options){.dtype = dtype});
    read.shape = vg_shape_of(read.values);
    if (dtype == VG_F32) vg_check_voxels(read.values, path);
    return read;
}

// Bytes take a quarter of the memory. Other values are read as floats, for vg_dataset_read to round or refuse.
static volume read_labels(vg_context *ctx, const char *path) {
    bool was_ok = vg_ok(ctx);
    volume labels = read_volume(ctx, path, VG_U8);
    if (was_ok && vg_error(ctx) == VG_ERROR_ARGUMENT) {
        vg_clear_error(ctx);
        labels = read_volume(ctx, path, VG_F32);
    }
    vg_refuse_layers(ctx, &labels);
    return labels;
}

static bool is_placed(const vg_nifti_geometry *geometry) {
    return geometry->sform_code > 0 || geometry->qform_code > 0;
}

// In units of the shortest side of a voxel. Two affine maps are farthest apart at a corner.
static double farthest_apart(const volume *first, const volume *second,
                             void (*affine_of)(const vg_nifti_geometry *, double[3][4])) {
    double a[3][4], b[3][4], voxel = INFINITY, farthest = 0;
    affine_of(&first->geometry, a);
    affine_of(&second->geometry, b);
    for (int axis = 0; axis < 3; axis++) voxel = fmin(voxel, hypot(hypot(a[0][axis], a[1][axis]), a[2][axis]));
    for (int corner = 0; corner < 8; corner++) {
        double distance = 0;
        for (int row = 0; row < 3; row++) {
            double apart = a[row][3] - b[row][3];
            for (int axis = 0; axis < 3; axis++)
                if (corner >> axis & 1)
                    apart += (a[row][axis] - b[row][axis]) * (double)(first->shape.dims[3 - axis] - 1);
            distance = hypot(distance, apart);
        }
        farthest = fmax(farthest, distance);
    }
    return farthest / voxel;
}

// In voxels. It allows for the rounding in headers.
static const double grid_tolerance = 0.25;

// A file with no transform may lie anywhere, but it still has a voxel size.
static bool check_same_spacing(vg_context *ctx, const volume *first, const volume *other) {
    double a[3], b[3];
    vg_voxel_size(&first->geometry, a);
    vg_voxel_size(&other->geometry, b);
    for (int axis = 0; axis < 3; axis++)
        if (fabs(a[axis] - b[axis]) * (double)(first->shape.dims[1 + axis] - 1) > grid_tolerance * a[axis])
            return vg_fail(ctx, VG_ERROR_FORMAT,
                           "%s is on another grid than %s: its voxels are %gx%gx%g mm instead of %gx%gx%g",
                           other->path, first->path, b[2], b[1], b[0], a[2], a[1], a[0]);
    return true;
}

static bool check_same_grid(vg_context *ctx, const volume *first, const volume *other) {
    const int64_t *a = first->shape.dims, *b = other->shape.dims;
    if (b[0] != 1)
        return vg_fail(ctx, VG_ERROR_SHAPE, "%s has %" PRId64 " channels instead of 1", other->path, b[0]);
    if (memcmp(a + 1, b + 1, 3 * sizeof *a) != 0)
        return vg_fail(ctx, VG_ERROR_SHAPE,
                       "%s is on another grid than %s: it has %" PRId64 "x%" PRId64 "x%" PRId64
                       " voxels instead of %" PRId64 "x%" PRId64 "x%" PRId64,
                       other->path, first->path, b[3], b[2], b[1], a[3], a[2], a[1]);
    if (!is_placed(&first->geometry) || !is_placed(&other->geometry))
        return check_same_spacing(ctx, first, other);
    // Labels that NiBabel has made for a scan have its sform, even a stale one, and no other trace of its
    // header.
    double apart = farthest_apart(first, other, vg_nifti_affine);
    return apart <= grid_tolerance || farthest_apart(first, other, vg_declared_affine) <= grid_tolerance ||
           vg_fail(ctx, VG_ERROR_FORMAT, "%s is on another grid than %s, up to %.3g voxels away", other->path,
                   first->path, apart);
}

// Takes over the values of `first`.
static vg_tensor stack_channels(vg_context *ctx, const volume *first, const json_t *paths) {
    const int64_t *size = first->shape.dims + 1, voxels = vg_volume(size),
                  channels = (int64_t)json_array_size(paths);
    vg_tensor image =
        vg_host_tensor(ctx, "dataset_read", VG_F32, VG_SHAPE(channels, size[0], size[1], size[2]));
    float *values = vg_host_data(image);
    for (int64_t c = 0; values && c < channels; c++) {
        volume next =
            c ? read_volume(ctx, json_string_value(json_array_get(paths, (size_t)c)), VG_F32) : *first;
        if (vg_ok(ctx) && check_same_grid(ctx, first, &next))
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
    volume first = is_mask && files == 1 ? read_labels(ctx, path) : read_volume(ctx, path, VG_F32);
    if (files > 1) first.values = stack_channels(ctx, &first, paths);
    if (dataset->unlabelled) return (vg_scan){first.values, .geometry = first.geometry};
    volume labels = read_labels(ctx, vg_case_text(entry, "labels"));
    vg_uncrop_segmentation(ctx, &labels, &first);
    if (is_mask && files == 1) vg_uncrop_segmentation(ctx, &first, &labels);
    if (vg_ok(ctx)) check_same_grid(ctx, &first, &labels);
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
