#include "data/same_grid.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "data/dataset.h"
#include "os/locale.h"

#define ADVICE ". If they fit voxel for voxel all the same, add --assume-same-grid"

typedef vg_file_volume volume;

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
            return vg_fail(
                ctx, VG_ERROR_FORMAT,
                "%s is on another grid than %s: its voxels are %gx%gx%g mm instead of %gx%gx%g" ADVICE,
                other->path, first->path, b[2], b[1], b[0], a[2], a[1], a[0]);
    return true;
}

// What of the two transforms differs enough to matter at the far corner.
static void tell_differences(const volume *first, const volume *other, char *text, size_t room) {
    double a[3][4], b[3][4], voxel = INFINITY, stretch = 0, turn = 0, sides[2][3];
    vg_nifti_affine(&first->geometry, a);
    vg_nifti_affine(&other->geometry, b);
    for (int axis = 0; axis < 3; axis++) {
        const double steps = (double)(first->shape.dims[3 - axis] - 1);
        const double own = sides[0][axis] = hypot(hypot(a[0][axis], a[1][axis]), a[2][axis]);
        const double others = sides[1][axis] = hypot(hypot(b[0][axis], b[1][axis]), b[2][axis]);
        double apart = 0;
        for (int row = 0; row < 3; row++) apart = hypot(apart, a[row][axis] / own - b[row][axis] / others);
        voxel = fmin(voxel, own);
        stretch += fabs(own - others) * steps;
        turn += apart * own * steps;
    }
    // The three together exceed the tolerance, so one of them exceeds a third of it.
    const double least = grid_tolerance * voxel / 3;
    char origins[160] = "", sizes[160] = "";
    if (hypot(hypot(a[0][3] - b[0][3], a[1][3] - b[1][3]), a[2][3] - b[2][3]) > least)
        snprintf(origins, sizeof origins, "; the origins differ: (%g, %g, %g) and (%g, %g, %g)", b[0][3],
                 b[1][3], b[2][3], a[0][3], a[1][3], a[2][3]);
    if (stretch > least)
        snprintf(sizes, sizeof sizes, "; the voxel sizes differ: %gx%gx%g and %gx%gx%g", sides[1][0],
                 sides[1][1], sides[1][2], sides[0][0], sides[0][1], sides[0][2]);
    snprintf(text, room, "%s%s%s", origins, sizes, turn <= least ? "" : "; the directions of the axes differ");
}

bool vg_check_same_grid(vg_context *ctx, const volume *first, const volume *other, bool by_size_alone) {
    const int64_t *a = first->shape.dims, *b = other->shape.dims;
    if (b[0] != 1)
        return vg_fail(ctx, VG_ERROR_SHAPE, "%s has %" PRId64 " channels instead of 1", other->path, b[0]);
    if (memcmp(a + 1, b + 1, 3 * sizeof *a) != 0)
        return vg_fail(ctx, VG_ERROR_SHAPE,
                       "%s is on another grid than %s: it has %" PRId64 "x%" PRId64 "x%" PRId64
                       " voxels instead of %" PRId64 "x%" PRId64 "x%" PRId64,
                       other->path, first->path, b[3], b[2], b[1], a[3], a[2], a[1]);
    if (by_size_alone) return true;
    if (!is_placed(&first->geometry) || !is_placed(&other->geometry))
        return check_same_spacing(ctx, first, other);
    // Labels that NiBabel has made for a scan have its sform, even a stale one, and no other trace of its
    // header.
    double apart = farthest_apart(first, other, vg_nifti_affine);
    if (apart <= grid_tolerance || farthest_apart(first, other, vg_declared_affine) <= grid_tolerance)
        return true;
    char differences[400];
    const vg_saved_locale before = vg_enter_c_locale();
    tell_differences(first, other, differences, sizeof differences);
    vg_leave_locale(before);
    return vg_fail(ctx, VG_ERROR_FORMAT, "%s is on another grid than %s, up to %.3g voxels away%s" ADVICE,
                   other->path, first->path, apart, differences);
}
