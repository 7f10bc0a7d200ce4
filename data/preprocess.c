#include "data/preprocess.h"

#include <math.h>
#include <string.h>

#include "core/host_values.h"
#include "core/options.h"

enum { LARGEST_SIDE = 1 << 16, LARGEST_PATCH_SIDE = 4096, UNITS_MASK = 7, UNITS_METRE = 1, UNITS_MICRON = 3 };

void vg_voxel_size(const vg_nifti_geometry *geometry, double spacing[3]) {
    double affine[3][4];
    vg_nifti_affine(geometry, affine);
    int units = geometry ? geometry->units & UNITS_MASK : 0;
    for (int column = 0; spacing && column < 3; column++)
        spacing[2 - column] = hypot(hypot(affine[0][column], affine[1][column]), affine[2][column]) *
                              (units == UNITS_METRE    ? 1e3
                               : units == UNITS_MICRON ? 1e-3
                                                       : 1);
}

static bool is_set(const vg_intensity_window *window) {
    return window->low != 0 || window->high != 0;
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
    vg_check_int(ctx, caller, "normalization", steps->normalization, VG_NORMALIZE_Z_SCORE,
                 VG_NORMALIZE_MIN_MAX);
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
        if (is_set(window))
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

bool vg_make_model_grid(vg_context *ctx, const char *caller, const int64_t size[3],
                        const vg_nifti_geometry *geometry, const vg_preprocessing *steps, vg_model_grid *grid) {
    *grid = (vg_model_grid){0};
    if (!vg_ok(ctx)) return false;
    double spacing[3];
    int axes[3] = {0, 1, 2};
    bool reversed[3];
    vg_voxel_size(geometry, spacing);
    if (!find_orientation(geometry, spacing, axes, reversed))
        return vg_fail(ctx, VG_ERROR_FORMAT,
                       "%s: the scan's transform has no inverse; its voxels are %g x %g x %g mm", caller,
                       spacing[2], spacing[1], spacing[0]);
    const int64_t strides[3] = {size[1] * size[2], size[2], 1};
    for (int axis = 0; axis < 3; axis++) {
        int world = vg_world_axis(steps, axis), own = steps->keep_orientation ? world : axes[world];
        bool backwards = !steps->keep_orientation && reversed[world] != direction_of(steps, axis) % 2;
        double extent = (double)size[own] * spacing[own],
               wanted = vg_real_option(steps->spacing[axis], spacing[own]);
        if (!(extent / wanted <= LARGEST_SIDE))
            return vg_fail(ctx, VG_ERROR_SHAPE, "%s: a side of %g mm would have more than %d voxels of %g mm",
                           caller, extent, LARGEST_SIDE, wanted);
        grid->size[axis] = vg_max(1, llround(extent / wanted));
        grid->spacing[axis] = extent / (double)grid->size[axis];
        grid->scan_size[axis] = size[own];
        grid->scan_strides[axis] = backwards ? -strides[own] : strides[own];
        grid->scan_origin += backwards ? (size[own] - 1) * strides[own] : 0;
        grid->resampled |= grid->size[axis] != size[own];
    }
    return true;
}

vg_tap vg_tap_between(int64_t index, int64_t from, int64_t to) {
    double position = fmin(fmax(((double)index + 0.5) * (double)to / (double)from - 0.5, 0), (double)(to - 1));
    int64_t below = (int64_t)position;
    float beyond = (float)(position - (double)below);
    return (vg_tap){{below, below + (beyond > 0)}, {1 - beyond, beyond}};
}

static vg_intensity_window z_score(const float *values, int64_t count, bool skips_zeros) {
    double mean = 0, squares = 0;
    int64_t taken = count;
    for (int64_t i = 0; skips_zeros && i < count; i++) taken -= values[i] == 0;
    for (int64_t i = 0; i < count; i++) mean += values[i];
    mean /= (double)vg_max(taken, 1);
    for (int64_t i = 0; i < count; i++)
        if (!skips_zeros || values[i] != 0) squares += (values[i] - mean) * (values[i] - mean);
    return (vg_intensity_window){-INFINITY, INFINITY, mean, squares > 0 ? sqrt(squares / (double)taken) : 1};
}

static vg_intensity_window min_max(const float *values, int64_t count) {
    float low = values[0], high = low;
    for (int64_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    return (vg_intensity_window){low, high, low, high > low ? (double)high - low : 1};
}

static vg_channel_scaling scaling_for(const vg_preprocessing *steps, int64_t channel, const float *values,
                                      int64_t count) {
    vg_channel_scaling scaling = {.window = {-INFINITY, INFINITY, 0, 1}};
    vg_intensity_window *window = &scaling.window;
    if (channel < VG_MAX_WINDOWS && is_set(&steps->windows[channel])) {
        *window = steps->windows[channel];
        if (window->deviation > 0) return scaling;
        window->mean = (window->low + window->high) / 2;
        window->deviation = (window->high - window->low) / 2;
    } else if (steps->normalization == VG_NORMALIZE_MIN_MAX) {
        *window = min_max(values, count);
    } else if (!steps->keep_intensities) {
        scaling.keeps_zeros = steps->normalization == VG_NORMALIZE_NONZERO_Z_SCORE;
        *window = z_score(values, count, scaling.keeps_zeros);
    }
    return scaling;
}

bool vg_view_scan(vg_context *ctx, const char *caller, const vg_scan *scan, const vg_preprocessing *steps,
                  vg_scan_view *view) {
    vg_shape shape = vg_shape_of(scan->image);
    *view = (vg_scan_view){.channels = shape.dims[0], .image = vg_host_data(scan->image)};
    if (vg_is_valid(scan->labels) && vg_shape_of(scan->labels).rank == 3)
        view->labels = vg_host_data(scan->labels);
    const vg_model_grid *grid = &view->grid;
    if (!vg_make_model_grid(ctx, caller, shape.dims + 1, &scan->geometry, steps, &view->grid)) return false;
    int64_t voxels = vg_volume(grid->scan_size);
    view->scalings = vg_scratch(ctx, caller, view->channels, sizeof *view->scalings);
    for (int64_t c = 0; view->scalings && c < view->channels; c++)
        view->scalings[c] = scaling_for(steps, c, view->image + c * voxels, voxels);
    for (int axis = 0; axis < 3; axis++) {
        vg_tap *taps = view->taps[axis] = vg_scratch(ctx, caller, grid->size[axis], sizeof *taps);
        for (int64_t i = 0; taps && i < grid->size[axis]; i++) {
            taps[i] = vg_tap_between(i, grid->size[axis], grid->scan_size[axis]);
            for (int side = 0; side < 2; side++)
                taps[i].offsets[side] =
                    taps[i].offsets[side] * grid->scan_strides[axis] + (axis ? 0 : grid->scan_origin);
        }
    }
    return vg_ok(ctx);
}

static float normalised(const vg_channel_scaling *scaling, double value) {
    const vg_intensity_window *window = &scaling->window;
    if (scaling->keeps_zeros && value == 0) return 0;
    value = value < window->low ? window->low : value > window->high ? window->high : value;
    return (float)((value - window->mean) / window->deviation);
}

void vg_view_box(const vg_scan_view *view, const int64_t corner[3], const int64_t size[3], float *image,
                 uint8_t *labels) {
    int64_t voxels = vg_volume(size), scan_voxels = vg_volume(view->grid.scan_size), first[3], end[3];
    for (int axis = 0; axis < 3; axis++) {
        first[axis] = vg_max(0, corner[axis]);
        end[axis] = vg_min(view->grid.size[axis], corner[axis] + size[axis]);
    }
    memset(image, 0, (size_t)(view->channels * voxels) * sizeof *image);
    if (labels) memset(labels, 0, (size_t)voxels);
    for (int64_t z = first[0]; z < end[0]; z++)
        for (int64_t y = first[1]; y < end[1]; y++)
            for (int64_t x = first[2]; x < end[2]; x++) {
                const vg_tap *d = &view->taps[0][z], *h = &view->taps[1][y], *w = &view->taps[2][x];
                int64_t at = ((z - corner[0]) * size[1] + y - corner[1]) * size[2] + x - corner[2];
                if (view->grid.resampled) {
                    vg_cell cell = vg_cell_of(d, h, w);
                    for (int64_t c = 0; c < view->channels; c++)
                        image[c * voxels + at] =
                            normalised(&view->scalings[c], vg_cell_value(&cell, view->image + c * scan_voxels));
                    if (labels) labels[at] = vg_cell_label(&cell, view->labels);
                } else {
                    int64_t voxel = d->offsets[0] + h->offsets[0] + w->offsets[0];
                    for (int64_t c = 0; c < view->channels; c++)
                        image[c * voxels + at] =
                            normalised(&view->scalings[c], view->image[c * scan_voxels + voxel]);
                    if (labels) labels[at] = view->labels[voxel];
                }
            }
}
