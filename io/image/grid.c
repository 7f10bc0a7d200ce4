#include "io/image/grid.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/text_input.h"

enum { SCANNER_TRANSFORM = 1 };

double vg_step_length(const double step[3]) {
    return hypot(hypot(step[0], step[1]), step[2]);
}

// Adding zero turns -0 into 0, which a header would show and a checksum would tell apart.
static double between_lps_and_ras(double value, int row) {
    return (row < 2 ? -value : value) + 0.0;
}

static bool check_grid(const vg_file *file, const vg_lps_grid *grid, vg_status status) {
    for (int axis = 0; axis < 3; axis++) {
        const double *step = grid->steps[axis], length = vg_step_length(step);
        if (axis < grid->axes && !(length > 0 && isfinite(length)))
            return vg_file_fail(file, status,
                                "the step between voxels along %c is (%g,%g,%g), which is no length",
                                "xyz"[axis], step[0], step[1], step[2]);
        if (!isfinite(grid->origin[axis]))
            return vg_file_fail(file, status, "the origin is (%g,%g,%g), which is no place", grid->origin[0],
                                grid->origin[1], grid->origin[2]);
    }
    return true;
}

// The unit vector at right angles to two others; `fallback` if they are parallel.
static void set_normal(double normal[3], const double a[3], const double b[3], int fallback) {
    for (int i = 0; i < 3; i++) normal[i] = a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3];
    const double length = vg_step_length(normal);
    for (int i = 0; i < 3; i++) normal[i] = length > 0 && isfinite(length) ? normal[i] / length : i == fallback;
}

// As in ITK, a picture in the plane of x and y has its third axis along z, however it is mirrored.
static void add_missing_axes(vg_lps_grid *grid) {
    static const double up[3] = {0, 0, 1};
    double(*steps)[3] = grid->steps;
    if (grid->axes < 2) set_normal(steps[1], up, steps[0], 1);
    if (grid->axes == 3) return;
    set_normal(steps[2], steps[0], steps[1], 2);
    if (steps[0][2] == 0 && steps[1][2] == 0) memcpy(steps[2], up, sizeof up);
}

bool vg_geometry_of_grid(const vg_file *file, const vg_lps_grid *grid, vg_nifti_geometry *geometry) {
    if (!check_grid(file, grid, VG_ERROR_FORMAT)) return false;
    vg_lps_grid whole = *grid;
    add_missing_axes(&whole);
    *geometry = (vg_nifti_geometry){
        .units = grid->units, .qfac = 1, .sform_code = SCANNER_TRANSFORM, .axes = grid->axes % 3};
    for (int axis = 0; axis < 3; axis++) {
        geometry->spacing[axis] = vg_step_length(whole.steps[axis]);
        geometry->sform[axis][3] = between_lps_and_ras(whole.origin[axis], axis);
        for (int row = 0; row < 3; row++)
            geometry->sform[row][axis] = between_lps_and_ras(whole.steps[axis][row], row);
    }
    return true;
}

// Whether a file with just the first `axes` axes, in a world of as many, would give the same grid again.
static bool fits_in_axes(const vg_lps_grid *grid, const vg_shape *shape, int axes) {
    for (int axis = axes; axis < 3; axis++) {
        if (shape->dims[3 - axis] > 1 || grid->origin[axis] != 0) return false;
        for (int other = 0; other < 3; other++)
            if (grid->steps[axis][other] != (other == axis) || grid->steps[other][axis] != (other == axis))
                return false;
    }
    return true;
}

bool vg_grid_of_geometry(const vg_file *file, const vg_nifti_geometry *geometry, const vg_shape *shape,
                         vg_lps_grid *grid) {
    double affine[3][4];
    vg_nifti_affine(geometry, affine);
    *grid = (vg_lps_grid){.axes = 3, .units = geometry->units & VG_SPACE_UNITS};
    for (int row = 0; row < 3; row++) {
        grid->origin[row] = between_lps_and_ras(affine[row][3], row);
        for (int axis = 0; axis < 3; axis++)
            grid->steps[axis][row] = between_lps_and_ras(affine[row][axis], row);
    }
    if ((geometry->axes == 1 || geometry->axes == 2) && fits_in_axes(grid, shape, (int)geometry->axes))
        grid->axes = (int)geometry->axes;
    return check_grid(file, grid, VG_ERROR_ARGUMENT);
}

bool vg_parse_unit(const vg_file *file, const char *name, int *units) {
    static const struct {
        int code;
        const char *names[10];
    } known[] = {
        {VG_MILLIMETRES,
         {"mm", "millimeter", "millimeters", "millimetre", "millimetres", "", "?", "???", "pixel", "pixels"}},
        {VG_METRES, {"m", "meter", "meters", "metre", "metres"}},
        {VG_MICRONS,
         {"um", "\xC2\xB5m", "\xCE\xBCm", "micron", "microns", "micrometer", "micrometers", "micrometre",
          "micrometres"}}};
    for (int i = 0; i < VG_COUNT_OF(known); i++)
        for (int k = 0; k < VG_COUNT_OF(known[i].names) && known[i].names[k]; k++)
            if (vg_is_same_name(name, known[i].names[k])) {
                *units = known[i].code;
                return true;
            }
    return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                        "its lengths are in \"%.40s\", but only mm, m and um are supported", name);
}
