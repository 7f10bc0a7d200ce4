#include "data/preprocess.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/options.h"
#include "data/normalize.h"

enum { LARGEST_SIDE = 1 << 16, LARGEST_PATCH_SIDE = 4096, UNITS_MASK = 7, UNITS_METRE = 1, UNITS_MICRON = 3 };

// In a unit of the geometry's.
static double millimetres(const vg_nifti_geometry *geometry) {
    int units = geometry ? geometry->units & UNITS_MASK : 0;
    return units == UNITS_METRE ? 1e3 : units == UNITS_MICRON ? 1e-3 : 1;
}

void vg_voxel_size(const vg_nifti_geometry *geometry, double spacing[3]) {
    double affine[3][4];
    vg_nifti_affine(geometry, affine);
    for (int column = 0; spacing && column < 3; column++)
        spacing[2 - column] =
            hypot(hypot(affine[0][column], affine[1][column]), affine[2][column]) * millimetres(geometry);
}

// The two directions of each axis of the world, forwards and then backwards.
static const char directions[] = "SIAPRL";

// True if `text` is empty, or names each of three axes once. `letters` has `per_axis` names for each.
static bool names_each_axis(const char text[4], const char *letters, int per_axis) {
    unsigned named = 0;
    for (int i = 0; i < 3 && text[i] && strchr(letters, text[i]); i++)
        named |= 1U << (strchr(letters, text[i]) - letters) / per_axis;
    return !text[0] || (named == 7 && !text[3]);
}

bool vg_check_named_steps(vg_context *ctx, const char *caller, const vg_preprocessing *steps) {
    if (!names_each_axis(steps->orientation, directions, 2))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: orientation must have one each of R or L, A or P, and S or I, but is \"%.4s\"", caller,
                steps->orientation);
    if (!names_each_axis(steps->axis_order, "xyz", 1))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: axis_order must have each of x, y and z once, but is \"%.4s\"",
                caller, steps->axis_order);
    vg_check_int(ctx, caller, "normalization", steps->normalization, VG_NORMALIZE_Z_SCORE, VG_NORMALIZE_NONE);
    for (int c = 0; c < VG_MAX_WINDOWS; c++)
        vg_check_int(ctx, caller, "a channel's normalization", steps->channel_normalizations[c],
                     VG_NORMALIZE_Z_SCORE, VG_NORMALIZE_NONE);
    vg_check_int(ctx, caller, "convention", steps->convention, VG_CONVENTION_VOXGRAD, VG_CONVENTION_NNUNET);
    if (steps->keep_orientation && *steps->orientation)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: keep_orientation and an orientation exclude each other", caller);
    if (steps->keep_intensities && steps->normalization != VG_NORMALIZE_Z_SCORE)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: keep_intensities and a normalization exclude each other", caller);
    return vg_ok(ctx);
}

bool vg_check_preprocessing(vg_context *ctx, const char *caller, const vg_preprocessing *steps) {
    vg_check_named_steps(ctx, caller, steps);
    for (int axis = 0; axis < 3; axis++)
        vg_check_real(ctx, caller, "spacing", steps->spacing[axis], VG_NOT_NEGATIVE);
    for (const vg_intensity_window *window = steps->windows; window < steps->windows + VG_MAX_WINDOWS;
         window++) {
        if (vg_window_is_set(window))
            vg_check_real(ctx, caller, "a window's high - low", window->high - window->low, VG_POSITIVE);
        vg_check_real(ctx, caller, "a window's mean", window->mean, VG_FINITE);
        vg_check_real(ctx, caller, "a window's deviation", window->deviation, VG_NOT_NEGATIVE);
    }
    return VG_CHECK_RESERVED(ctx, caller, steps);
}

bool vg_check_patch(vg_context *ctx, const char *caller, const int64_t patch[3]) {
    for (int axis = 0; axis < 3; axis++)
        vg_check_int(ctx, caller, "a side of the patch", patch[axis], 1, LARGEST_PATCH_SIDE);
    return vg_ok(ctx);
}

// Where the model's axis points, as a place in `directions`.
static int direction_of(const vg_preprocessing *steps, int axis) {
    return (int)(strchr(directions, vg_orientation(steps)[vg_axis_order(steps)[axis] - 'x']) - directions);
}

int vg_world_axis(const vg_preprocessing *steps, int axis) {
    return direction_of(steps, axis) / 2;
}

// For each axis of the world, the scan's that runs most nearly along it, and whether that runs backwards.
// Returns false if the transform is flat.
static bool find_orientation(const vg_nifti_geometry *geometry, const double spacing[3], int axes[3],
                             bool reversed[3]) {
    static const int orders[6][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    static const int signs[6] = {1, -1, -1, 1, 1, -1};
    double affine[3][4], best = 0, determinant = 0;
    vg_nifti_affine(geometry, affine);
    for (int i = 0; i < 6; i++) {
        double product = 1;
        for (int axis = 0; axis < 3; axis++)
            product *= affine[2 - axis][2 - orders[i][axis]] / spacing[orders[i][axis]];
        determinant += signs[i] * product;
        if (!(fabs(product) > best)) continue;
        best = fabs(product);
        memcpy(axes, orders[i], sizeof orders[i]);
    }
    for (int axis = 0; axis < 3; axis++) reversed[axis] = affine[2 - axis][2 - axes[axis]] < 0;
    return fabs(determinant) > 1e-6 * best;
}

// nnU-Net's readers go by the header's voxel size and not by the transform. The two differ by rounding, which
// decides the grid's size whenever that would be a whole number and a half.
static void declared_voxel_size(const vg_nifti_geometry *geometry, double spacing[3]) {
    for (int column = 0; column < 3; column++)
        if (geometry->spacing[column] > 0)
            spacing[2 - column] = geometry->spacing[column] * millimetres(geometry);
}

static bool has_thick_slices(const double spacing[3]) {
    return fmax(fmax(spacing[0], spacing[1]), spacing[2]) / fmin(fmin(spacing[0], spacing[1]), spacing[2]) > 3;
}

// nnU-Net asks first whether the old grid has thick slices, and then the new. Their axis must be the only one
// that is so coarse.
static int thick_axis(const double from[3], const double to[3]) {
    const double *spacing = has_thick_slices(from) ? from : to;
    for (int axis = 0; axis < 3 && has_thick_slices(spacing); axis++)
        if (spacing[axis] > fmax(spacing[(axis + 1) % 3], spacing[(axis + 2) % 3])) return axis;
    return -1;
}

bool vg_has_other_unit(const double spacing[3], const double usual[3]) {
    int compared = 0, larger = 0, smaller = 0;
    for (int axis = 0; axis < 3; axis++) {
        compared += usual[axis] > 0;
        larger += usual[axis] > 0 && spacing[axis] >= VG_WRONG_UNIT_RATIO * usual[axis];
        smaller += usual[axis] >= VG_WRONG_UNIT_RATIO * spacing[axis];
    }
    return compared > 0 && (larger == compared || smaller == compared);
}

bool vg_make_model_grid(vg_context *ctx, const char *caller, const vg_voxels *voxels,
                        const vg_preprocessing *steps, vg_model_grid *grid) {
    *grid = (vg_model_grid){0};
    if (!vg_ok(ctx)) return false;
    const bool is_nnunet = steps->convention == VG_CONVENTION_NNUNET;
    double spacing[3], given[3], wanted[3];
    int axes[3] = {0, 1, 2};
    bool reversed[3];
    vg_voxel_size(&voxels->geometry, spacing);
    if (!find_orientation(&voxels->geometry, spacing, axes, reversed))
        return vg_fail(ctx, VG_ERROR_FORMAT,
                       "%s: the scan's transform has no inverse; its voxels are %g x %g x %g mm", caller,
                       spacing[2], spacing[1], spacing[0]);
    // Its two readers that reorient assume different directions then, and a plan does not say which it had.
    if (is_nnunet && *steps->orientation && voxels->geometry.sform_code <= 0 &&
        voxels->geometry.qform_code <= 0)
        return vg_fail(ctx, VG_ERROR_FORMAT,
                       "%s: this model of nnU-Net turns each scan to %s, but the scan has no transform, so its "
                       "left and right are unknown",
                       caller, vg_orientation(steps));
    if (is_nnunet) declared_voxel_size(&voxels->geometry, spacing);
    grid->box = is_nnunet || steps->crop ? vg_nonzero_box(ctx, caller, voxels) : vg_whole_box(voxels->size);
    const int64_t strides[3] = {voxels->size[1] * voxels->size[2], voxels->size[2], 1};
    for (int axis = 0; axis < 3; axis++) {
        int world = vg_world_axis(steps, axis), own = steps->keep_orientation ? world : axes[world];
        bool backwards = !steps->keep_orientation && reversed[world] != direction_of(steps, axis) % 2;
        const int64_t side = grid->box.size[own];
        const double extent = (double)side * spacing[own];
        given[axis] = spacing[own];
        wanted[axis] = vg_real_option(steps->spacing[axis], spacing[own]);
        if (!(extent / wanted[axis] <= LARGEST_SIDE))
            return vg_fail(ctx, VG_ERROR_SHAPE, "%s: a side of %g mm would have more than %d voxels of %g mm",
                           caller, extent, LARGEST_SIDE, wanted[axis]);
        // Python rounds a half to the even number.
        grid->size[axis] = vg_max(1, is_nnunet ? llrint(given[axis] / wanted[axis] * (double)side)
                                               : llround(extent / wanted[axis]));
        grid->spacing[axis] = extent / (double)grid->size[axis];
        grid->scan_axes[axis] = own;
        grid->scan_size[axis] = side;
        grid->scan_strides[axis] = backwards ? -strides[own] : strides[own];
        grid->scan_origin += (grid->box.first[own] + (backwards ? side - 1 : 0)) * strides[own];
        grid->resampled |= grid->size[axis] != side;
    }
    grid->nearest_axis = is_nnunet ? thick_axis(given, wanted) : -1;
    grid->nearest_axis_back = is_nnunet ? thick_axis(wanted, given) : -1;
    return vg_ok(ctx);
}

vg_tap vg_tap_between(int64_t index, int64_t from, int64_t to, bool nearest) {
    // The nearest voxel is found in nnU-Net's order of operations, whose rounding settles ties.
    double position = nearest ? floor((double)to / (double)from * ((double)index + 0.5) - 0.5 + 0.5)
                              : ((double)index + 0.5) * (double)to / (double)from - 0.5;
    position = fmin(fmax(position, 0), (double)(to - 1));
    int64_t below = (int64_t)position;
    float beyond = (float)(position - (double)below);
    return (vg_tap){{below, below + (beyond > 0)}, {1 - beyond, beyond}};
}
