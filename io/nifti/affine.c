// From a scan's geometry to one voxel-to-world matrix.
#include "voxgrad/nifti.h"

#include <math.h>
#include <string.h>

#include "io/nifti/contradiction.h"

// A smaller square of the quaternion's real part is what rounding to f32 leaves of a half turn.
static const double half_turn_threshold = 1e-7;

// The file holds the imaginary parts of a unit quaternion, whose real part is not negative.
static void rotation_of(const double quaternion[3], double rotation[3][3]) {
    double b = quaternion[0], c = quaternion[1], d = quaternion[2], imaginary = b * b + c * c + d * d;
    double a = 1 - imaginary < half_turn_threshold ? 0 : sqrt(1 - imaginary);
    double s = 2 / (a * a + imaginary);
    const double matrix[3][3] = {{1 - s * (c * c + d * d), s * (b * c - a * d), s * (b * d + a * c)},
                                 {s * (b * c + a * d), 1 - s * (b * b + d * d), s * (c * d - a * b)},
                                 {s * (b * d - a * c), s * (c * d + a * b), 1 - s * (b * b + c * c)}};
    memcpy(rotation, matrix, sizeof matrix);
}

static double spacing_of(const vg_nifti_geometry *geometry, int axis) {
    return geometry->spacing[axis] != 0 ? geometry->spacing[axis] : 1;
}

// Keeps the sform's directions and origin, as ITK does. False if it has no directions.
static bool scale_sform(const vg_nifti_geometry *geometry, double affine[3][4]) {
    for (int axis = 0; axis < 3; axis++) {
        const double length = vg_sform_step(geometry, axis);
        if (length == 0) return false;
        for (int row = 0; row < 3; row++)
            affine[row][axis] = geometry->sform[row][axis] / length * spacing_of(geometry, axis);
        affine[axis][3] = geometry->sform[axis][3];
    }
    return true;
}

void vg_nifti_affine(const vg_nifti_geometry *geometry, double affine[3][4]) {
    static const vg_nifti_geometry unset;
    if (!affine) return;
    if (!geometry) geometry = &unset;
    if (geometry->sform_code > 0 && !geometry->stale_sform) {
        memmove(affine, geometry->sform, sizeof geometry->sform);
        return;
    }
    if (geometry->sform_code > 0 && geometry->qform_code <= 0 && scale_sform(geometry, affine)) return;
    const vg_nifti_geometry *qform = geometry->qform_code > 0 ? geometry : &unset;
    double rotation[3][3];
    rotation_of(qform->quaternion, rotation);
    for (int axis = 0; axis < 3; axis++) {
        double step = spacing_of(geometry, axis);
        if (axis == 2 && qform->qfac < 0) step = -step;
        for (int row = 0; row < 3; row++) affine[row][axis] = rotation[row][axis] * step;
        affine[axis][3] = qform->qform_offset[axis];
    }
}
