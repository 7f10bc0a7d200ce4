#include "data/voxels.h"

#include <math.h>
#include <string.h>

#include "core/options.h"
#include "data/dataset.h"
#include "metrics/components.h"

enum { UNITS_MILLIMETRE = 2, SCANNER_TRANSFORM = 1 };

vg_nifti_geometry vg_geometry_from_lps(const double origin[3], const double spacing[3],
                                       const double direction[9]) {
    vg_nifti_geometry geometry = {.units = UNITS_MILLIMETRE, .sform_code = SCANNER_TRANSFORM};
    for (int row = 0; row < 3; row++) {
        double sign = row < 2 ? -1 : 1; // NIfTI's world points right and to the front
        geometry.spacing[row] = spacing ? spacing[row] : 1;
        geometry.sform[row][3] = origin ? sign * origin[row] : 0;
        for (int column = 0; column < 3; column++)
            geometry.sform[row][column] = sign * (direction ? direction[3 * row + column] : row == column) *
                                          (spacing ? spacing[column] : 1);
    }
    return geometry;
}

bool vg_complete_voxels(vg_context *ctx, const char *caller, vg_voxels *voxels) {
    if (!voxels->values) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the scan's values are NULL", caller);
    voxels->channels = vg_int_option(voxels->channels, 1);
    voxels->slope = vg_real_option(voxels->slope, 1);
    voxels->intercept = vg_real_option(voxels->intercept, 0);
    vg_check_int(ctx, caller, "the scan's type", voxels->type, VG_VOXEL_F32, VG_VOXEL_U8);
    vg_check_int(ctx, caller, "the scan's channels", voxels->channels, 1, INT32_MAX);
    for (int axis = 0; axis < 3; axis++)
        vg_check_int(ctx, caller, "a side of the scan", voxels->size[axis], 1, INT32_MAX);
    vg_check_real(ctx, caller, "the scan's slope", voxels->slope, VG_FINITE);
    vg_check_real(ctx, caller, "the scan's intercept", voxels->intercept, VG_FINITE);
    if (!VG_CHECK_RESERVED(ctx, caller, voxels) || !VG_CHECK_RESERVED(ctx, caller, &voxels->geometry) ||
        !vg_check_int(ctx, caller, "the number of the scan's values",
                      vg_saturating_mul(voxels->channels, vg_volume(voxels->size)), 1, (int64_t)1 << 48) ||
        voxels->type != VG_VOXEL_F32)
        return vg_ok(ctx);
    const int64_t *size = voxels->size;
    vg_tensor image =
        vg_wrap(ctx, VG_F32, VG_SHAPE(voxels->channels, size[0], size[1], size[2]), voxels->values, NULL);
    vg_check_voxels(image, caller);
    vg_release(image);
    return vg_ok(ctx);
}

vg_voxels vg_voxels_of(const vg_scan *scan) {
    vg_shape shape = vg_shape_of(scan->image);
    return (vg_voxels){.values = vg_host_data(scan->image),
                       .type = VG_VOXEL_F32,
                       .channels = shape.dims[0],
                       .size = {shape.dims[1], shape.dims[2], shape.dims[3]},
                       .slope = 1,
                       .geometry = scan->geometry};
}

void vg_load_row(const vg_voxels *voxels, int64_t channel, const vg_box *box, int64_t z, int64_t y,
                 float *row) {
    const int64_t *size = voxels->size, count = box->size[2];
    const int64_t at =
        ((channel * size[0] + box->first[0] + z) * size[1] + box->first[1] + y) * size[2] + box->first[2];
    const int16_t *shorts = voxels->values;
    const uint16_t *words = voxels->values;
    const uint8_t *bytes = voxels->values;
    if (voxels->type == VG_VOXEL_F32)
        memcpy(row, (const float *)voxels->values + at, (size_t)count * sizeof *row);
    else if (voxels->type == VG_VOXEL_I16)
        for (int64_t x = 0; x < count; x++) row[x] = shorts[at + x];
    else if (voxels->type == VG_VOXEL_U16)
        for (int64_t x = 0; x < count; x++) row[x] = words[at + x];
    else
        for (int64_t x = 0; x < count; x++) row[x] = bytes[at + x];
    const double slope = voxels->slope, intercept = voxels->intercept;
    if (slope != 1 || intercept != 0)
        for (int64_t x = 0; x < count; x++) row[x] = (float)(row[x] * slope + intercept);
}

vg_box vg_whole_box(const int64_t size[3]) {
    return (vg_box){.size = {size[0], size[1], size[2]}};
}

// ---- What is not zero ----

// The least and the greatest index along each axis. It is empty while `low` is above `high`.
typedef struct bounds {
    int64_t low[3], high[3];
} bounds;

static const bounds no_bounds = {{INT64_MAX, INT64_MAX, INT64_MAX}, {-1, -1, -1}};

static void widen(bounds *all, const bounds *part) {
    for (int axis = 0; axis < 3; axis++) {
        all->low[axis] = vg_min(all->low[axis], part->low[axis]);
        all->high[axis] = vg_max(all->high[axis], part->high[axis]);
    }
}

typedef struct nonzero_job {
    const vg_voxels *voxels;
    vg_box box;
    float *rows;    // one for each thread
    bounds *planes; // for vg_nonzero_box,
    uint8_t *mask;  // and for vg_nonzero_mask
} nonzero_job;

static void bound_plane(const void *argument, int64_t z, int thread) {
    const nonzero_job *job = argument;
    const int64_t width = job->box.size[2];
    float *row = job->rows + thread * width;
    bounds found = no_bounds;
    for (int64_t c = 0; c < job->voxels->channels; c++)
        for (int64_t y = 0; y < job->box.size[1]; y++) {
            vg_load_row(job->voxels, c, &job->box, z, y, row);
            int64_t first = 0, last = width - 1;
            while (first < width && row[first] == 0) first++;
            while (last > first && row[last] == 0) last--;
            if (first < width) widen(&found, &(bounds){{z, y, first}, {z, y, last}});
        }
    job->planes[z] = found;
}

vg_box vg_nonzero_box(vg_context *ctx, const char *caller, const vg_voxels *voxels) {
    vg_scope scope = vg_scope_begin(ctx);
    nonzero_job job = {.voxels = voxels, .box = vg_whole_box(voxels->size)};
    job.rows = vg_scratch(ctx, caller, ctx->thread_count * voxels->size[2], sizeof *job.rows);
    job.planes = vg_scratch(ctx, caller, voxels->size[0], sizeof *job.planes);
    bounds all = no_bounds;
    if (job.planes) vg_parallel(ctx, voxels->size[0], bound_plane, &job);
    for (int64_t z = 0; job.planes && z < voxels->size[0]; z++) widen(&all, &job.planes[z]);
    vg_scope_end(scope);
    for (int axis = 0; axis < 3 && all.high[0] >= 0; axis++) {
        job.box.first[axis] = all.low[axis];
        job.box.size[axis] = all.high[axis] + 1 - all.low[axis];
    }
    return job.box;
}

static void mark_plane(const void *argument, int64_t z, int thread) {
    const nonzero_job *job = argument;
    const int64_t height = job->box.size[1], width = job->box.size[2];
    float *row = job->rows + thread * width;
    for (int64_t c = 0; c < job->voxels->channels; c++)
        for (int64_t y = 0; y < height; y++) {
            uint8_t *marks = job->mask + (z * height + y) * width;
            vg_load_row(job->voxels, c, &job->box, z, y, row);
            for (int64_t x = 0; x < width; x++) marks[x] |= row[x] != 0;
        }
}

uint8_t *vg_nonzero_mask(vg_context *ctx, const char *caller, const vg_voxels *voxels, const vg_box *box) {
    nonzero_job job = {.voxels = voxels, .box = *box};
    job.rows = vg_scratch(ctx, caller, ctx->thread_count * box->size[2], sizeof *job.rows);
    job.mask = vg_scratch(ctx, caller, vg_volume(box->size), 1);
    if (!job.mask) return NULL;
    vg_parallel(ctx, box->size[0], mark_plane, &job);
    return vg_fill_holes(ctx, caller, job.mask, box->size) ? job.mask : NULL;
}
