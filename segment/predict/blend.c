// Blending on the host. The ring is [planes, rows, columns, channels], and plane p lies at p modulo `planes`.
#include <string.h>

#include "core/arithmetic.h"
#include "core/host_values.h"
#include "kernels/dispatch.h"
#include "nn/module.h"
#include "segment/predict/sweep.h"

static const char caller[] = "predict";

static int64_t columns_of(const vg_sweep *sweep) {
    return sweep->scan->grid.size[sweep->axes[VG_COLUMNS]];
}

static int64_t plane_values(const vg_sweep *sweep) {
    return sweep->rows * columns_of(sweep) * sweep->channels;
}

// The tensor as f32 on the host with its channels innermost, in the current scope; NULL on failure.
static vg_tensor channels_last(vg_context *ctx, vg_tensor tensor) {
    const vg_slot *slot = vg_use(ctx, tensor, caller, "the model's output");
    if (!slot) return vg_failed_tensor(ctx);
    vg_array array = vg_converted(ctx, caller, &slot->array, VG_F32, VG_CHANNELS_LAST);
    if (vg_ok(ctx)) vg_array_fetch(ctx, caller, &array);
    return vg_tensor_adopt(ctx, array, NULL);
}

typedef struct clearing {
    const vg_sweep *sweep;
    float *ring;
} clearing;

static void clear_plane(const void *argument, int64_t task, int thread) {
    (void)thread;
    const clearing *job = argument;
    const int64_t values = plane_values(job->sweep);
    memset(job->ring + (job->sweep->cleared + task) % job->sweep->planes * values, 0,
           (size_t)values * sizeof *job->ring);
}

static void begin_layer(vg_sweep *sweep, int64_t start) {
    const int axis = sweep->axes[VG_SWEEP];
    const int64_t end = vg_min(sweep->scan->grid.size[axis], start + sweep->group->options.patch[axis]);
    if (vg_is_none(sweep->ring))
        sweep->ring =
            vg_keep(vg_host_tensor(sweep->ctx, caller, VG_F32, VG_SHAPE(sweep->planes, plane_values(sweep))));
    if (vg_ok(sweep->ctx))
        vg_parallel(sweep->ctx, end - sweep->cleared, clear_plane,
                    &(clearing){sweep, vg_host_data(sweep->ring)});
    sweep->cleared = end;
}

// ---- Adding a pass ----

// Where a voxel of the window goes along one axis, and what it counts.
typedef struct place {
    int64_t offset; // in the ring; negative outside the band
    float weight;
} place;

typedef struct adding {
    float *ring;
    const float *scores;
    int64_t channels, size[3];
    const place *places[3];
} adding;

static const place *places_along(const vg_sweep *sweep, const vg_pass *pass, int role) {
    const int axis = sweep->axes[role];
    const vg_axis_windows *along = &sweep->windows[axis];
    const int64_t side = sweep->group->options.patch[axis], start = along->starts[pass->window[axis]];
    const int64_t first = role == VG_ROWS ? sweep->first_row : 0;
    const int64_t end = role == VG_ROWS ? sweep->end_row : sweep->scan->grid.size[axis];
    place *places = vg_scratch(sweep->ctx, caller, side, sizeof *places);
    for (int64_t i = 0; places && i < side; i++) {
        const int64_t at = vg_window_position(sweep, pass, axis, i);
        places[i].offset = at < first || at >= end ? -1
                           : role == VG_SWEEP      ? at % sweep->planes * plane_values(sweep)
                           : role == VG_ROWS       ? (at - first) * columns_of(sweep) * sweep->channels
                                                   : at * sweep->channels;
        places[i].weight =
            along->weights[pass->window[axis] * side + at - start] * (axis ? 1 : sweep->pass_weight);
    }
    return places;
}

enum { ROWS_PER_TASK = 16 };

static void add_rows(const void *argument, int64_t task, int thread) {
    (void)thread;
    const adding *job = argument;
    const int64_t channels = job->channels,
                  end = vg_min((task + 1) * ROWS_PER_TASK, job->size[0] * job->size[1]);
    for (int64_t row = task * ROWS_PER_TASK; row < end; row++) {
        const place d = job->places[0][row / job->size[1]], h = job->places[1][row % job->size[1]];
        for (int64_t x = 0; x < job->size[2] && d.offset >= 0 && h.offset >= 0; x++) {
            const place w = job->places[2][x];
            if (w.offset < 0) continue;
            const float weight = d.weight * h.weight * w.weight;
            const float *restrict from = job->scores + (row * job->size[2] + x) * channels;
            float *restrict to = job->ring + d.offset + h.offset + w.offset;
            for (int64_t c = 0; c < channels; c++) to[c] += weight * from[c];
        }
    }
}

static void add(vg_sweep *sweep, const vg_pass *pass, vg_tensor scores, int64_t first_z) {
    const vg_shape shape = vg_shape_of(scores);
    adding job = {.ring = vg_host_data(sweep->ring),
                  .scores = vg_host_data(channels_last(sweep->ctx, scores)),
                  .channels = sweep->channels,
                  .size = {shape.dims[2], shape.dims[3], shape.dims[4]}};
    for (int role = 0; role < 3; role++) job.places[sweep->axes[role]] = places_along(sweep, pass, role);
    if (!vg_ok(sweep->ctx)) return;
    job.places[0] += first_z;
    vg_parallel(sweep->ctx, vg_ceil_div(job.size[0] * job.size[1], ROWS_PER_TASK), add_rows, &job);
}

// ---- Finished planes ----

static const float *ring_plane(const vg_sweep *sweep, int64_t index) {
    return (const float *)vg_host_data(sweep->ring) + index % sweep->planes * plane_values(sweep);
}

// Kept out of all scopes.
static vg_tensor through_head(const vg_sweep *sweep, const float *plane) {
    vg_context *ctx = sweep->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    vg_array array = vg_array_spec(
        VG_F32, VG_SHAPE(1, sweep->channels, 1, sweep->end_row - sweep->first_row, columns_of(sweep)));
    array.layout = VG_CHANNELS_LAST;
    if (vg_array_allocate(ctx, caller, &array))
        memcpy(vg_array_data(&array), plane, (size_t)vg_array_numel(&array) * sizeof *plane);
    vg_tensor features = vg_tensor_adopt(ctx, array, NULL);
    vg_tensor outputs =
        vg_keep(channels_last(ctx, vg_forward_part(sweep->late_head, sweep->late_head->head, features)));
    vg_scope_end(scope);
    return outputs;
}

static void label(vg_sweep *sweep, int64_t complete) {
    vg_context *ctx = sweep->ctx;
    const uint8_t *reaches = sweep->returns[sweep->axes[VG_SWEEP]].reaches;
    const int64_t voxels = sweep->rows * columns_of(sweep);
    vg_scope scope = vg_scope_begin(ctx);
    uint8_t *choices = vg_scratch(ctx, caller, 2 * voxels, 1);
    vg_score_plane before = {0};
    if (choices && sweep->labelled && reaches[sweep->labelled - 1]) {
        before.scores =
            sweep->late_head ? vg_host_data(sweep->last_plane) : ring_plane(sweep, sweep->labelled - 1);
        before.choices = choices + (sweep->labelled - 1) % 2 * voxels;
        vg_choose_plane(sweep, &before);
    }
    for (; sweep->labelled < complete && vg_ok(ctx); sweep->labelled++) {
        const int64_t index = sweep->labelled;
        vg_score_plane plane = {ring_plane(sweep, index), choices + index % 2 * voxels};
        vg_tensor older = sweep->last_plane;
        if (sweep->late_head)
            plane.scores = vg_host_data(sweep->last_plane = through_head(sweep, plane.scores));
        if (vg_ok(ctx) && vg_choose_plane(sweep, &plane)) {
            if (index && reaches[index - 1]) vg_label_between(sweep, index - 1, &before, &plane);
            if (!reaches[index]) vg_label_between(sweep, index, &plane, &plane);
        }
        vg_release(older);
        before = plane;
    }
    vg_scope_end(scope);
}

const vg_blender vg_host_blender = {begin_layer, add, label, .ring_copies = 1};
