// Runs a group's models over the windows of a scan; see sweep.h.
#include "segment/predict/sweep.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/host_values.h"
#include "nn/module.h"
#include "voxgrad/cuda.h"

// A window's outputs are made in slabs of about this many values, which stay in a server's last cache.
enum { SLAB_VALUES = 1 << 21, LEAST_USUAL_LIMIT = 512 << 20 };
static const char caller[] = "predict";

typedef struct progress {
    int64_t passes_done, passes;
    vg_tensor first_result; // of the first pass, until it is blended
} progress;

// ---- One pass ----

typedef struct cutting {
    const vg_sweep *sweep;
    const vg_pass *pass;
    float *window;
} cutting;

// The task is a plane of a channel. Beyond the grid, a window is 0.
static void cut_plane(const void *argument, int64_t task, int thread) {
    (void)thread;
    const cutting *job = argument;
    const vg_sweep *sweep = job->sweep;
    const int64_t *patch = sweep->group->options.patch, *size = sweep->scan->grid.size;
    const int64_t z = vg_window_position(sweep, job->pass, 0, task % patch[0]);
    const int64_t first_x = vg_window_position(sweep, job->pass, 2, 0), step = job->pass->flips[2] ? -1 : 1;
    float *to = job->window + task * patch[1] * patch[2];
    memset(to, 0, (size_t)(patch[1] * patch[2]) * sizeof *to);
    for (int64_t i = 0; i < patch[1] && z >= 0 && z < size[0]; i++, to += patch[2]) {
        const int64_t y = vg_window_position(sweep, job->pass, 1, i);
        if (y < 0 || y >= size[1]) continue;
        const float *row = sweep->scan->image + ((task / patch[0] * size[0] + z) * size[1] + y) * size[2];
        for (int64_t k = 0, x = first_x; k < patch[2]; k++, x += step)
            if (x >= 0 && x < size[2]) to[k] = row[x];
    }
}

// The model's outputs for the window, or its features if it can stop before its head.
static vg_tensor run_pass(const vg_sweep *sweep, const vg_pass *pass) {
    vg_context *ctx = sweep->ctx;
    const int64_t *patch = sweep->group->options.patch, channels = sweep->scan->channels;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor window = vg_host_tensor(ctx, caller, VG_F32, VG_SHAPE(1, channels, patch[0], patch[1], patch[2]));
    if (vg_ok(ctx))
        vg_parallel(ctx, channels * patch[0], cut_plane, &(cutting){sweep, pass, vg_host_data(window)});
    vg_module *model = pass->model;
    return vg_scope_return(scope, model->body ? vg_forward_part(model, model->body, window)
                                              : vg_forward(model, window));
}

// The shape that the model's outputs for the whole window would have. A head tells that from one voxel.
static vg_shape output_shape(const vg_sweep *sweep, vg_module *model, vg_tensor result) {
    vg_shape shape = vg_shape_of(result);
    if (!model->body || !vg_ok(sweep->ctx)) return shape;
    vg_scope scope = vg_scope_begin(sweep->ctx);
    vg_tensor voxel = vg_zeros(sweep->ctx, VG_F32, VG_SHAPE(1, shape.dims[1], 1, 1, 1));
    shape.dims[1] = vg_shape_of(vg_forward_part(model, model->head, voxel)).dims[1];
    vg_scope_end(scope);
    return shape;
}

// Unless the rule knows how many outputs there are, the first model says.
static bool check_outputs(const vg_sweep *sweep, vg_module *model, vg_tensor result) {
    vg_mask_rule *rule = &sweep->state->rule;
    const int64_t *patch = sweep->group->options.patch;
    const int least = rule->sigmoid ? 1 : 2, most = VG_MAX_CLASSES - rule->sigmoid;
    vg_shape shape = output_shape(sweep, model, result);
    if (!rule->outputs) rule->outputs = vg_clamp_int(shape.dims[1], least, most);
    vg_shape wanted = VG_SHAPE(1, rule->outputs, patch[0], patch[1], patch[2]);
    if (!vg_shape_equal(shape, wanted))
        vg_fail(sweep->ctx, VG_ERROR_SHAPE,
                "%s: the model must give logits for %d to %d %s, such as %s, but gives %s%s", caller, least,
                most, rule->sigmoid ? "regions" : "classes", vg_show_shape(&wanted).text,
                vg_show_shape(&shape).text,
                shape.dims[1] == 1 && !rule->sigmoid ? "; a single logit needs the option sigmoid" : "");
    return vg_ok(sweep->ctx);
}

static void blend_pass(vg_sweep *sweep, const vg_pass *pass, vg_tensor result) {
    vg_context *ctx = sweep->ctx;
    vg_module *model = pass->model;
    const int64_t *patch = sweep->group->options.patch;
    const int64_t plane_values = patch[1] * patch[2] * sweep->channels;
    // A GPU has the memory, and would rather have few launches.
    const int64_t depth =
        sweep->late_head || ctx->device ? patch[0] : vg_even_part(patch[0], SLAB_VALUES / plane_values);
    for (int64_t z = 0; z < patch[0] && vg_ok(ctx); z += depth) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor scores = depth < patch[0] ? vg_slice(result, 2, z, vg_min(z + depth, patch[0]), 1) : result;
        if (model->body && !sweep->late_head) scores = vg_forward_part(model, model->head, scores);
        if (!sweep->blends_logits)
            scores = sweep->state->rule.sigmoid ? vg_sigmoid(scores) : vg_softmax(scores, 1);
        if (vg_ok(ctx)) sweep->blender->add(sweep, pass, scores, z);
        vg_scope_end(scope);
    }
}

static void report(const vg_sweep *sweep, double share_of_sweep) {
    vg_report_progress(sweep->ctx, sweep->state, sweep->state->done + sweep->share * share_of_sweep);
}

static int mirror_images(const vg_predict_options *options) {
    return 1 << (options->flips[0] + options->flips[1] + options->flips[2]);
}

static void run_window(vg_sweep *sweep, vg_pass pass, progress *so_far) {
    vg_context *ctx = sweep->ctx;
    const vg_model_group *group = sweep->group;
    const int images = mirror_images(&group->options);
    for (int64_t i = 0; i < group->count * images && vg_ok(ctx); i++) {
        pass.model = group->models[i / images];
        for (int axis = 0, bit = 0; axis < 3; axis++)
            pass.flips[axis] = group->options.flips[axis] && (i % images) >> bit++ & 1;
        vg_tensor result = so_far->passes_done ? run_pass(sweep, &pass) : so_far->first_result;
        if (check_outputs(sweep, pass.model, result)) blend_pass(sweep, &pass, result);
        vg_release(result);
        // The labelling that follows the last pass counts as one more.
        report(sweep, (double)++so_far->passes_done / (double)(so_far->passes + 1));
    }
}

// ---- Bands ----

// Moves on to the next band, or from all zeros to the first. Returns false after the last.
static bool next_band(vg_sweep *sweep) {
    const int axis = sweep->axes[VG_ROWS];
    const int64_t size = sweep->scan->grid.size[axis];
    sweep->first_row = sweep->end_labelled_row;
    sweep->end_row = vg_min(sweep->first_row + sweep->rows, size);
    sweep->end_labelled_row = sweep->end_row - sweep->returns[axis].reaches[sweep->end_row - 1];
    sweep->cleared = sweep->labelled = 0;
    return sweep->first_row < size;
}

static bool is_in_band(const vg_sweep *sweep, int64_t window) {
    const int axis = sweep->axes[VG_ROWS];
    const int64_t start = sweep->windows[axis].starts[window];
    return start < sweep->end_row && start + sweep->group->options.patch[axis] > sweep->first_row;
}

static int64_t count_passes(vg_sweep sweep) {
    const vg_axis_windows *windows = sweep.windows;
    int64_t rows = 0;
    while (next_band(&sweep))
        for (int64_t row = 0; row < windows[sweep.axes[VG_ROWS]].count; row++) rows += is_in_band(&sweep, row);
    return rows * windows[sweep.axes[VG_SWEEP]].count * windows[sweep.axes[VG_COLUMNS]].count *
           mirror_images(&sweep.group->options) * sweep.group->count;
}

static void run_band(vg_sweep *sweep, progress *so_far) {
    const int *axes = sweep->axes;
    const vg_axis_windows *layers = &sweep->windows[axes[VG_SWEEP]];
    const int64_t columns = sweep->windows[axes[VG_COLUMNS]].count;
    for (int64_t layer = 0; layer < layers->count && vg_ok(sweep->ctx); layer++) {
        sweep->blender->begin_layer(sweep, layers->starts[layer]);
        for (int64_t i = 0; i < sweep->windows[axes[VG_ROWS]].count * columns; i++) {
            vg_pass pass = {0};
            pass.window[axes[VG_SWEEP]] = layer;
            pass.window[axes[VG_ROWS]] = i / columns;
            pass.window[axes[VG_COLUMNS]] = i % columns;
            if (is_in_band(sweep, i / columns)) run_window(sweep, pass, so_far);
        }
        if (vg_ok(sweep->ctx))
            sweep->blender->label(sweep, layer + 1 < layers->count ? layers->starts[layer + 1]
                                                                   : sweep->scan->grid.size[axes[VG_SWEEP]]);
    }
}

// ---- The ring's size ----

// One more plane than a window has: a plane of the scan may lie between two layers.
static int64_t ring_planes(const vg_sweep *sweep, int axis) {
    return vg_min(sweep->group->options.patch[axis] + 1, sweep->scan->grid.size[axis]);
}

// The choice follows from shapes alone, because it decides the order of the sums.
static void choose_axes(vg_sweep *sweep) {
    const int64_t *size = sweep->scan->grid.size;
    int best = 0;
    for (int axis = 1; axis < 3; axis++)
        if (ring_planes(sweep, axis) * size[best] < ring_planes(sweep, best) * size[axis]) best = axis;
    sweep->axes[VG_SWEEP] = best;
    sweep->axes[VG_ROWS] = best == 0 ? 1 : 0;
    sweep->axes[VG_COLUMNS] = best == 2 ? 1 : 2;
    sweep->planes = ring_planes(sweep, best);
}

// `network_peak` is the most that the host's pool held during the first pass. Under a limit, the ring may need
// a segment of its own, and a quarter of what is left is set aside for the holes between the pool's blocks.
static int64_t usual_limit(vg_context *ctx, int64_t network_peak) {
    if (ctx->device) return vg_device_memory(ctx) / 2;
    const int64_t limit = vg_max(LEAST_USUAL_LIMIT, vg_machine_memory() / 4);
    if (!ctx->memory_limit) return limit;
    vg_trim_memory(ctx);
    return vg_min(limit, vg_min(ctx->memory_limit - network_peak, ctx->memory_room) / 4 * 3);
}

static void choose_rows(vg_sweep *sweep, int64_t network_peak) {
    const int64_t *size = sweep->scan->grid.size, all = size[sweep->axes[VG_ROWS]], least = vg_min(2, all);
    const int64_t row_bytes =
        sweep->planes * size[sweep->axes[VG_COLUMNS]] * sweep->channels * (int64_t)sizeof(float);
    const int64_t given = sweep->group->options.memory_limit;
    const int64_t usual = given ? 0 : usual_limit(sweep->ctx, network_peak) / sweep->blender->ring_copies;
    sweep->rows = vg_min(all, given ? given / row_bytes : vg_max(least, usual / row_bytes));
    if (sweep->rows < least)
        vg_fail(sweep->ctx, VG_ERROR_MEMORY,
                "%s: this scan needs a memory_limit of %" PRId64 " bytes, but it is %" PRId64, caller,
                least * row_bytes, given);
}

// ---- The whole sweep ----

// What was cropped away is certainly background.
static void begin_probabilities(vg_sweep *sweep) {
    vg_prediction_state *state = sweep->state;
    const int64_t *size = sweep->scan->scan_size;
    const vg_box *box = &sweep->scan->grid.box;
    if (vg_is_none(state->probabilities))
        state->probabilities = vg_keep(vg_host_zeros(sweep->ctx, caller, VG_F32,
                                                     VG_SHAPE(state->rule.outputs, size[0], size[1], size[2])));
    float *row = sweep->probabilities = vg_host_data(state->probabilities);
    for (int64_t z = 0; row && !state->rule.sigmoid && z < size[0]; z++)
        for (int64_t y = 0; y < size[1]; y++, row += size[2]) {
            bool crosses = z >= box->first[0] && z < box->first[0] + box->size[0] && y >= box->first[1] &&
                           y < box->first[1] + box->size[1];
            for (int64_t x = 0; x < size[2]; x++)
                if (!crosses || x < box->first[2] || x >= box->first[2] + box->size[2]) row[x] += sweep->share;
        }
}

// A model does not say how many outputs and features it has, so the first pass runs before the ring is made.
static void run_first_pass(vg_sweep *sweep, progress *so_far) {
    vg_pool *pool = &sweep->ctx->data;
    vg_module *model = sweep->group->models[0];
    const int64_t earlier_peak = pool->peak_bytes;
    pool->peak_bytes = pool->used_bytes;
    so_far->first_result = run_pass(sweep, &(vg_pass){.model = model});
    // Values may come later than their op, and only then take their memory.
    const vg_slot *result = vg_use(sweep->ctx, so_far->first_result, caller, "the model's output");
    if (result) vg_array_send(sweep->ctx, caller, &result->array);
    const int64_t peak = pool->peak_bytes, before = pool->used_bytes;
    pool->peak_bytes = vg_max(earlier_peak, peak);
    if (!check_outputs(sweep, model, so_far->first_result)) return;

    const int64_t features = vg_shape_of(so_far->first_result).dims[1], outputs = sweep->state->rule.outputs;
    if (sweep->blends_logits && sweep->group->count == 1 && features < outputs) sweep->late_head = model;
    sweep->channels = sweep->late_head ? features : outputs;
    if (sweep->state->wants_probabilities) begin_probabilities(sweep);
    choose_rows(sweep, peak + pool->used_bytes - before);
}

void vg_sweep_scan(vg_context *ctx, const vg_model_group *group, const vg_prepared_scan *scan, double share,
                   vg_prediction_state *state) {
    vg_sweep sweep = {.ctx = ctx,
                      .group = group,
                      .scan = scan,
                      .state = state,
                      .blender = ctx->device ? &vg_device_blender : &vg_host_blender,
                      .blends_logits = group->options.preprocessing.convention == VG_CONVENTION_NNUNET,
                      .pass_weight = 1 / (float)(group->count * mirror_images(&group->options)),
                      .share = (float)share};
    progress so_far = {0};
    vg_scope scope = vg_scope_begin(ctx);
    for (int64_t i = 0; i < group->count; i++) vg_evaluate_for_now(group->models[i], true);
    vg_place_windows(&sweep);
    choose_axes(&sweep);
    report(&sweep, 0);
    if (vg_ok(ctx)) run_first_pass(&sweep, &so_far);
    if (vg_ok(ctx)) so_far.passes = count_passes(sweep);
    while (vg_ok(ctx) && next_band(&sweep)) run_band(&sweep, &so_far);
    for (int64_t i = 0; i < group->count; i++) vg_evaluate_for_now(group->models[i], false);
    vg_release(sweep.ring);
    vg_release(sweep.last_plane);
    vg_scope_end(scope);
    state->done += share;
}
