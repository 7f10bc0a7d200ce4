// Sliding-window prediction. Windows are cut straight from the scan, layer by layer along D. Their
// probabilities gather in a ring of planes one window deep, and a plane goes to the mask once no later layer
// touches it. If the ring would exceed the limit, the scan is done in bands along H.
#include "voxgrad/predict.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "data/dataset.h"
#include "data/preprocess.h"
#include "nn/module.h"
#include "voxgrad/autograd.h"
#include "voxgrad/ranks.h"

enum { USUAL_MEMORY_LIMIT = 512 << 20, DEVIATIONS_PER_SIDE = 8 };
static const char caller[] = "predict";

// The windows along one axis.
typedef struct axis_windows {
    int64_t count, *starts;
    float *weights; // [count, side]; at each voxel of the grid they sum to 1
    vg_tap *taps;   // into the model's grid, by the scan's voxel
} axis_windows;

typedef struct job {
    vg_context *ctx;
    vg_module *model;
    vg_predict_options options;
    vg_scan_view view;
    axis_windows axes[3];
    int64_t classes;
    vg_tensor first_window; // its probabilities, until they are blended
    uint8_t *mask;
    float *ring; // [planes, rows, W, classes]
    int64_t planes, rows;
    int64_t first_row, end_row;           // of the band, on the model's grid
    int64_t first_scan_row, end_scan_row; // and on the scan's
} job;

static double gaussian(int64_t position, int64_t side) {
    double deviations = ((double)position - (double)(side - 1) / 2) * DEVIATIONS_PER_SIDE / (double)side;
    return exp(-deviations * deviations / 2);
}

static void place_windows(job *work, int axis) {
    vg_context *ctx = work->ctx;
    const vg_model_grid *grid = &work->view.grid;
    axis_windows *along = &work->axes[axis];
    int64_t side = work->options.patch[axis], size = grid->size[axis], slack = size - side;
    int64_t stride = vg_max(1, (int64_t)((double)side * (1 - work->options.overlap)));
    along->count = slack > 0 ? 1 + vg_ceil_div(slack, stride) : 1;
    along->starts = vg_scratch(ctx, caller, along->count, sizeof *along->starts);
    along->weights = vg_scratch(ctx, caller, along->count * side, sizeof *along->weights);
    along->taps = vg_scratch(ctx, caller, grid->scan_size[axis], sizeof *along->taps);
    double *sums = vg_scratch(ctx, caller, size + side, sizeof *sums);
    if (!sums) return;
    for (int64_t i = 0; i < grid->scan_size[axis]; i++)
        along->taps[i] = vg_tap_between(i, grid->scan_size[axis], size);
    for (int64_t k = 0; k < along->count; k++) {
        along->starts[k] = along->count > 1 ? k * slack / (along->count - 1) : slack / 2;
        for (int64_t i = 0; i < side; i++) sums[along->starts[k] - along->starts[0] + i] += gaussian(i, side);
    }
    for (int64_t k = 0; k < along->count; k++)
        for (int64_t i = 0; i < side; i++)
            along->weights[k * side + i] =
                (float)(gaussian(i, side) / sums[along->starts[k] - along->starts[0] + i]);
}

static vg_tensor mirrored(vg_tensor volume, int flips) {
    vg_axes axes = {0};
    for (int axis = 0; axis < 3; axis++)
        if (flips >> axis & 1) axes.items[axes.count++] = 2 + axis;
    return flips ? vg_flip(volume, axes) : volume;
}

static vg_tensor run_model(job *work, vg_tensor window) {
    const int64_t *patch = work->options.patch;
    vg_tensor logits = vg_forward(work->model, window);
    vg_shape shape = vg_shape_of(logits);
    if (!work->classes) work->classes = vg_clamp_int(shape.dims[1], 2, VG_MAX_CLASSES);
    vg_shape wanted = VG_SHAPE(1, work->classes, patch[0], patch[1], patch[2]);
    if (!vg_shape_equal(shape, wanted))
        vg_fail(work->ctx, VG_ERROR_SHAPE,
                "%s: the model must give logits for 2 to %d classes, such as %s, but gives %s", caller,
                VG_MAX_CLASSES, vg_show_shape(&wanted).text, vg_show_shape(&shape).text);
    return vg_softmax(logits, 1);
}

// Summed over the mirror images, in the current scope.
static vg_tensor probabilities_of(job *work, const int64_t corner[3]) {
    vg_context *ctx = work->ctx;
    const int64_t *patch = work->options.patch;
    const bool *allowed = work->options.flips;
    vg_tensor window =
        vg_host_tensor(ctx, caller, VG_F32, VG_SHAPE(1, work->view.channels, patch[0], patch[1], patch[2]));
    if (!vg_ok(ctx)) return window;
    vg_view_box(&work->view, corner, patch, vg_host_data(window), NULL);
    vg_tensor sum = VG_NONE;
    for (int flips = 0; flips < 8; flips++) {
        if (flips & ~(allowed[0] | allowed[1] << 1 | allowed[2] << 2)) continue;
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor earlier = sum, next = mirrored(run_model(work, mirrored(window, flips)), flips);
        sum = vg_scope_return(scope, flips ? vg_add(earlier, next) : next);
        vg_release(earlier);
    }
    return vg_on_host(ctx, caller, "logits", sum, VG_F32);
}

static int64_t plane_values(const job *work) {
    return work->rows * work->view.grid.size[2] * work->classes;
}

static void blend(const job *work, const int64_t index[3], const int64_t corner[3],
                  const float *probabilities) {
    const int64_t *patch = work->options.patch, *size = work->view.grid.size, voxels = vg_volume(patch);
    const float *weights[3];
    for (int axis = 0; axis < 3; axis++) weights[axis] = work->axes[axis].weights + index[axis] * patch[axis];
    int64_t first_x = vg_max(0, -corner[2]), end_x = vg_min(patch[2], size[2] - corner[2]);
    for (int64_t z = vg_max(0, -corner[0]); z < vg_min(patch[0], size[0] - corner[0]); z++)
        for (int64_t y = vg_max(0, work->first_row - corner[1]);
             y < vg_min(patch[1], work->end_row - corner[1]); y++) {
            float *row = work->ring + (corner[0] + z) % work->planes * plane_values(work) +
                         (corner[1] + y - work->first_row) * size[2] * work->classes;
            const float *from = probabilities + (z * patch[1] + y) * patch[2];
            for (int64_t x = first_x; x < end_x; x++)
                for (int64_t c = 0; c < work->classes; c++)
                    row[(corner[2] + x) * work->classes + c] +=
                        weights[0][z] * weights[1][y] * weights[2][x] * from[c * voxels + x];
        }
}

static void run_window(job *work, const int64_t index[3]) {
    int64_t corner[3];
    for (int axis = 0; axis < 3; axis++) corner[axis] = work->axes[axis].starts[index[axis]];
    if (corner[1] >= work->end_row || corner[1] + work->options.patch[1] <= work->first_row) return;
    vg_scope scope = vg_scope_begin(work->ctx);
    bool is_known = !(index[0] | index[1] | index[2]) && vg_is_valid(work->first_window);
    const float *probabilities = vg_host_data(is_known ? work->first_window : probabilities_of(work, corner));
    if (probabilities) blend(work, index, corner, probabilities);
    if (vg_is_valid(work->first_window)) vg_release(work->first_window);
    vg_scope_end(scope);
}

// Interpolates probabilities and not classes, so that borders stay smooth on a finer grid.
static void label_plane(const job *work, int64_t z) {
    const vg_model_grid *grid = &work->view.grid;
    vg_tap d = work->axes[0].taps[z];
    for (int side = 0; side < 2; side++) d.offsets[side] = d.offsets[side] % work->planes * plane_values(work);
    for (int64_t y = work->first_scan_row; y < work->end_scan_row; y++) {
        vg_tap h = work->axes[1].taps[y];
        for (int side = 0; side < 2; side++)
            h.offsets[side] = (h.offsets[side] - work->first_row) * grid->size[2] * work->classes;
        uint8_t *row = work->mask + grid->scan_origin + z * grid->scan_strides[0] + y * grid->scan_strides[1];
        for (int64_t x = 0; x < grid->scan_size[2]; x++) {
            vg_tap w = work->axes[2].taps[x];
            for (int side = 0; side < 2; side++) w.offsets[side] *= work->classes;
            vg_cell cell = vg_cell_of(&d, &h, &w);
            float most = -1;
            for (int64_t c = 0; c < work->classes; c++) {
                float value =
                    grid->resampled ? vg_cell_value(&cell, work->ring + c) : work->ring[cell.offsets[0] + c];
                if (value > most) most = value, row[x * grid->scan_strides[2]] = (uint8_t)c;
            }
            if (most < 0) vg_fail(work->ctx, VG_ERROR_NAN, "%s: the model gives NaN", caller);
        }
    }
}

static void run_band(job *work) {
    const vg_model_grid *grid = &work->view.grid;
    const axis_windows *layers = &work->axes[0];
    int64_t cleared = 0, labelled = 0, index[3];
    for (index[0] = 0; index[0] < layers->count && vg_ok(work->ctx); index[0]++) {
        for (; cleared < vg_min(grid->size[0], layers->starts[index[0]] + work->options.patch[0]); cleared++)
            memset(work->ring + cleared % work->planes * plane_values(work), 0,
                   (size_t)plane_values(work) * sizeof(float));
        for (index[1] = 0; index[1] < work->axes[1].count; index[1]++)
            for (index[2] = 0; index[2] < work->axes[2].count; index[2]++) run_window(work, index);
        int64_t complete = index[0] + 1 < layers->count ? layers->starts[index[0] + 1] : grid->size[0];
        for (; labelled < grid->scan_size[0] && layers->taps[labelled].offsets[1] < complete; labelled++)
            label_plane(work, labelled);
    }
}

// A model does not say how many classes it has, so the first window runs before the ring is made.
static void run_first_window(job *work) {
    int64_t corner[3];
    for (int axis = 0; axis < 3; axis++) corner[axis] = work->axes[axis].starts[0];
    vg_scope scope = vg_scope_begin(work->ctx);
    work->first_window = vg_scope_return(scope, probabilities_of(work, corner));
}

static void run_bands(job *work) {
    const vg_model_grid *grid = &work->view.grid;
    for (int axis = 0; axis < 3; axis++) place_windows(work, axis);
    if (vg_ok(work->ctx)) run_first_window(work);
    if (!vg_ok(work->ctx)) return;
    // One more plane than a window has: a scan's plane may lie between two layers.
    work->planes = vg_min(work->options.patch[0] + 1, grid->size[0]);
    int64_t row_bytes = work->planes * grid->size[2] * work->classes * (int64_t)sizeof(float);
    work->rows = vg_min(grid->size[1], work->options.memory_limit / vg_max(1, row_bytes));
    if (work->rows < vg_min(2, grid->size[1]))
        vg_fail(work->ctx, VG_ERROR_MEMORY,
                "%s: this scan needs a memory_limit of %" PRId64 " bytes, but it is %" PRId64, caller,
                2 * row_bytes, work->options.memory_limit);
    work->ring = vg_scratch(work->ctx, caller, work->rows, (size_t)row_bytes);
    const vg_tap *taps = work->axes[1].taps;
    while (work->end_scan_row < grid->scan_size[1] && vg_ok(work->ctx)) {
        work->first_scan_row = work->end_scan_row;
        work->first_row = taps[work->first_scan_row].offsets[0];
        while (work->end_scan_row < grid->scan_size[1] &&
               taps[work->end_scan_row].offsets[1] < work->first_row + work->rows)
            work->end_row = taps[work->end_scan_row++].offsets[1] + 1;
        run_band(work);
    }
}

static bool complete_options(vg_context *ctx, vg_predict_options *options) {
    options->overlap = vg_real_option(options->overlap, 0.5);
    options->memory_limit = vg_int_option(options->memory_limit, USUAL_MEMORY_LIMIT);
    return vg_check_patch(ctx, caller, options->patch) &&
           vg_check_preprocessing(ctx, caller, &options->preprocessing) &&
           vg_check_real(ctx, caller, "overlap", options->overlap, VG_FRACTION) &&
           VG_CHECK_RESERVED(ctx, caller, options);
}

vg_tensor vg_predict(vg_module *model, vg_tensor image, const vg_nifti_geometry *geometry,
                     const vg_predict_options *options) {
    vg_context *ctx = model ? model->ctx : image.context;
    job work = {.ctx = ctx, .model = model};
    if (options) work.options = *options;
    if (!model) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the model is NULL", caller);
    if (!model || !complete_options(ctx, &work.options)) return vg_failed_tensor(ctx);
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_scan scan = {.image = vg_on_host(ctx, caller, "image", image, VG_F32)};
    if (geometry) scan.geometry = *geometry;
    vg_shape shape = vg_shape_of(scan.image);
    if (shape.rank != 4 || vg_shape_numel(&shape) == 0)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: image must be [C,D,H,W] and not empty, but is %s", caller,
                vg_show_shape(&shape).text);
    vg_tensor mask = vg_host_tensor(ctx, caller, VG_U8, vg_shape_from(3, shape.dims + 1));
    work.mask = vg_host_data(mask);
    if (vg_check_voxels(scan.image, caller) &&
        vg_view_scan(ctx, caller, &scan, &work.options.preprocessing, &work.view)) {
        vg_evaluate_for_now(model, true);
        run_bands(&work);
        vg_evaluate_for_now(model, false);
    }
    return vg_scope_return(scope, vg_ok(ctx) ? mask : vg_failed_tensor(ctx));
}

bool vg_evaluate(vg_module *model, const vg_dataset *dataset, int64_t classes, vg_class_score *means,
                 const vg_predict_options *options) {
    vg_context *ctx = model ? model->ctx : dataset ? dataset->ctx : NULL;
    if (!dataset || !means)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "evaluate: %s is NULL", means ? "the dataset" : "means");
    vg_check_int(ctx, "evaluate", "classes", classes, 1, VG_MAX_CLASSES);
    vg_portion own = vg_own_portion(ctx, vg_dataset_count(dataset));
    vg_scope whole = vg_scope_begin(ctx);
    vg_class_score *scores =
        vg_ok(ctx) ? vg_scratch(ctx, "evaluate", own.count * classes, sizeof *scores) : NULL;
    for (int64_t i = 0; i < own.count && scores && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_scan scan = vg_dataset_read(ctx, dataset, own.first + i);
        vg_score_options scoring = {0};
        vg_voxel_size(&scan.geometry, scoring.spacing);
        vg_score_mask(vg_predict(model, scan.image, &scan.geometry, options), scan.labels, classes,
                      scores + i * classes, &scoring);
        vg_scope_end(scope);
    }
    vg_ranks_mean_scores(ctx, scores, own.count, classes, means);
    vg_scope_end(whole);
    return vg_ok(ctx);
}
