#include "io/nifti/contradiction.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "core/text.h"

// The codes of the scanner's space and of another scan's. All above them are templates.
enum { SCANNER_SPACE = 1, ALIGNED_SPACE = 2 };

// As ratios of sizes. The first is far above any rounding, and the second above what a tilt or the registration
// of two scans brings about.
static const double rounded_ratio = 1.01, meant_ratio = 1.5;

// The cosine of an angle that is no longer a right one, and of one of about a degree.
static const double sheared_cosine = 0.01, parallel_cosine = 0.9998;

double vg_sform_step(const vg_nifti_geometry *geometry, int axis) {
    const double(*sform)[4] = geometry->sform;
    const double length = hypot(hypot(sform[0][axis], sform[1][axis]), sform[2][axis]);
    return isfinite(length) ? length : 0;
}

typedef struct transform {
    double rows[3][4];
} transform;

static double cosine_between(const transform *a, int axis_of_a, const transform *b, int axis_of_b) {
    double product = 0, length_of_a = 0, length_of_b = 0;
    for (int row = 0; row < 3; row++) {
        product += a->rows[row][axis_of_a] * b->rows[row][axis_of_b];
        length_of_a = hypot(length_of_a, a->rows[row][axis_of_a]);
        length_of_b = hypot(length_of_b, b->rows[row][axis_of_b]);
    }
    return product / (length_of_a * length_of_b);
}

static bool is_sheared(const transform *map) {
    for (int axis = 0; axis < 3; axis++)
        if (fabs(cosine_between(map, axis, map, (axis + 1) % 3)) > sheared_cosine) return true;
    return false;
}

static double determinant_of(const transform *map) {
    const double(*m)[4] = map->rows;
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += m[0][i] * (m[1][(i + 1) % 3] * m[2][(i + 2) % 3] - m[1][(i + 2) % 3] * m[2][(i + 1) % 3]);
    return sum;
}

static bool differ(double a, double b, double ratio) {
    return a > b * ratio || b > a * ratio;
}

static bool has_unit_qform(const vg_nifti_geometry *geometry) {
    for (int axis = 0; axis < 3; axis++)
        if (geometry->quaternion[axis] != 0 || geometry->qform_offset[axis] != 0) return false;
    return true;
}

// How far the sform's sizes may be from pixdim. Sizes of just 1 are a default, and no result of a registration.
static double allowed_ratio(const vg_nifti_geometry *geometry, const transform *sform) {
    bool has_unit_steps = true;
    for (int axis = 0; axis < 3; axis++) has_unit_steps &= fabs(vg_sform_step(geometry, axis) - 1) < 1e-5;
    const bool has_two_spaces = geometry->qform_code > 0 && geometry->sform_code != geometry->qform_code &&
                                geometry->sform_code != SCANNER_SPACE && !has_unit_steps;
    if (has_two_spaces && geometry->sform_code > ALIGNED_SPACE) return INFINITY;
    return has_two_spaces || is_sheared(sform) ? meant_ratio : rounded_ratio;
}

// Programs put anything into pixdim for an axis of one voxel.
static vg_contradiction_kind compare_sizes(const vg_nifti_geometry *geometry, const vg_shape *shape,
                                           const transform *sform) {
    const double ratio = allowed_ratio(geometry, sform);
    bool any_differs = false, is_pixdim_set = geometry->qform_code > 0 && !has_unit_qform(geometry);
    for (int axis = 0; axis < 3; axis++) {
        const double step = vg_sform_step(geometry, axis);
        if (step == 0) return VG_STALE_SFORM;
        if (shape->dims[3 - axis] == 1 || !differ(step, geometry->spacing[axis], ratio)) continue;
        any_differs = true;
        is_pixdim_set |= geometry->spacing[axis] != 1;
    }
    return !any_differs ? VG_NO_CONTRADICTION : is_pixdim_set ? VG_STALE_SFORM : VG_STALE_PIXDIM;
}

VG_PRINTF(2) static vg_contradiction described(vg_contradiction_kind kind, const char *format, ...) {
    vg_contradiction found = {.kind = kind};
    va_list arguments;
    va_start(arguments, format);
    vg_format_message(found.text, sizeof found.text, format, arguments);
    va_end(arguments);
    return found;
}

// No registration mirrors a patient. Beyond that, only two transforms into the same space must agree.
static vg_contradiction compare_transforms(const vg_nifti_geometry *geometry, const vg_shape *shape,
                                           const transform *sform) {
    vg_nifti_geometry without_sform = *geometry;
    without_sform.sform_code = 0;
    transform qform;
    vg_nifti_affine(&without_sform, qform.rows);
    if (shape->dims[1] > 1 && determinant_of(&qform) * determinant_of(sform) < 0)
        return described(VG_TRANSFORMS_DIFFER,
                         "the qform is a mirror image of the sform, so left and right are "
                         "in doubt; the sform is used");
    if (geometry->qform_code != geometry->sform_code || is_sheared(sform)) return (vg_contradiction){0};
    double apart = 0, smallest_side = INFINITY;
    for (int axis = 0; axis < 3; axis++) {
        const double cosine = cosine_between(&qform, axis, sform, axis);
        if (shape->dims[3 - axis] > 1 && cosine < parallel_cosine)
            return described(VG_TRANSFORMS_DIFFER,
                             "the qform's %c axis is %.0f degrees from the sform's; the sform is used",
                             "xyz"[axis], 180 * acos(fmax(cosine, -1)) / acos(-1));
        apart = hypot(apart, qform.rows[axis][3] - sform->rows[axis][3]);
        smallest_side = fmin(smallest_side, geometry->spacing[axis]);
    }
    if (!(apart > smallest_side / 2)) return (vg_contradiction){0};
    return described(VG_TRANSFORMS_DIFFER,
                     "the origins of the qform and the sform are %g apart; the sform is used", apart);
}

vg_contradiction vg_find_contradiction(const vg_nifti_geometry *geometry, const vg_shape *shape) {
    if (geometry->sform_code <= 0) return (vg_contradiction){0};
    transform sform;
    memcpy(sform.rows, geometry->sform, sizeof sform.rows);
    const vg_contradiction_kind kind = compare_sizes(geometry, shape, &sform);
    if (kind == VG_NO_CONTRADICTION)
        return geometry->qform_code > 0 ? compare_transforms(geometry, shape, &sform) : (vg_contradiction){0};
    const double *pixdim = geometry->spacing;
    return described(kind, "pixdim gives voxels of %gx%gx%g, but the sform %gx%gx%g; %s used", pixdim[0],
                     pixdim[1], pixdim[2], vg_sform_step(geometry, 0), vg_sform_step(geometry, 1),
                     vg_sform_step(geometry, 2),
                     kind == VG_STALE_PIXDIM    ? "the sform is"
                     : geometry->qform_code > 0 ? "pixdim and the qform are"
                                                : "pixdim is");
}
