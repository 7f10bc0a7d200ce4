// Where windows lie on the model's grid, and where the scan's voxels do.
#include <math.h>

#include "core/arithmetic.h"
#include "core/host_values.h"
#include "segment/predict/sweep.h"

enum { DEVIATIONS_PER_SIDE = 8 };
static const char caller[] = "predict";

// nnU-Net's peaks on a voxel, which in an even side is half a voxel beyond the middle.
static double gaussian(int64_t position, int64_t side, bool is_nnunet) {
    double centre = is_nnunet ? floor((double)side / 2) : (double)(side - 1) / 2;
    double deviations = ((double)position - centre) * DEVIATIONS_PER_SIDE / (double)side;
    return exp(-deviations * deviations / 2);
}

// Both conventions spread the windows evenly, and differ in how they round.
static vg_axis_windows windows_along(vg_context *ctx, int64_t size, int64_t side, double overlap,
                                     bool is_nnunet) {
    const int64_t slack = size - side;
    const double exact = (double)side * (1 - overlap), step = fmax(1, is_nnunet ? exact : floor(exact));
    vg_axis_windows along = {.count = slack > 0 ? 1 + (int64_t)ceil((double)slack / step) : 1};
    along.starts = vg_scratch(ctx, caller, along.count, sizeof *along.starts);
    along.weights = vg_scratch(ctx, caller, along.count * side, sizeof *along.weights);
    double *sums = vg_scratch(ctx, caller, size + side, sizeof *sums);
    for (int64_t k = 0; sums && k < along.count; k++) {
        along.starts[k] = along.count == 1 ? slack / 2
                          : is_nnunet      ? llrint((double)slack / (double)(along.count - 1) * (double)k)
                                           : k * slack / (along.count - 1);
        for (int64_t i = 0; i < side; i++)
            sums[along.starts[k] - along.starts[0] + i] += gaussian(i, side, is_nnunet);
    }
    for (int64_t k = 0; sums && k < along.count; k++)
        for (int64_t i = 0; i < side; i++)
            along.weights[k * side + i] =
                (float)(gaussian(i, side, is_nnunet) / sums[along.starts[k] - along.starts[0] + i]);
    return along;
}

static vg_axis_return return_along(vg_context *ctx, const vg_model_grid *grid, int axis) {
    const int64_t size = grid->size[axis], scan_size = grid->scan_size[axis];
    vg_axis_return back;
    back.firsts = vg_scratch(ctx, caller, size + 1, sizeof *back.firsts);
    back.beyond = vg_scratch(ctx, caller, scan_size, sizeof *back.beyond);
    back.reaches = vg_scratch(ctx, caller, size, sizeof *back.reaches);
    if (!back.reaches) return back;
    for (int64_t i = 0; i < scan_size; i++) {
        vg_tap tap = vg_tap_between(i, scan_size, size, axis == grid->nearest_axis_back);
        back.firsts[tap.offsets[0] + 1]++;
        back.beyond[i] = tap.weights[1];
        back.reaches[tap.offsets[0]] |= tap.weights[1] > 0;
    }
    for (int64_t i = 0; i < size; i++) back.firsts[i + 1] += back.firsts[i];
    return back;
}

void vg_place_windows(vg_sweep *sweep) {
    const vg_predict_options *options = &sweep->group->options;
    const vg_model_grid *grid = &sweep->scan->grid;
    for (int axis = 0; axis < 3; axis++) {
        sweep->windows[axis] =
            windows_along(sweep->ctx, grid->size[axis], options->patch[axis], options->overlap,
                          options->preprocessing.convention == VG_CONVENTION_NNUNET);
        sweep->returns[axis] = return_along(sweep->ctx, grid, axis);
    }
}
