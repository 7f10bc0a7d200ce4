// Blending and labelling on a GPU, through the public ops, so that only labels come back to the host. The ring
// is a tensor [1, channels, D, H, W] that covers the band, and slides along the sweep axis.
#include <math.h>

#include "core/arithmetic.h"
#include "core/host_values.h"
#include "nn/module.h"
#include "segment/predict/sweep.h"

// The outputs on the scan's grid are made in slabs of about this many values.
enum { SLAB_VALUES = 1 << 25 };
static const char caller[] = "predict";

// The ring's place on the grid, along the model's axes.
static vg_box ring_box(const vg_sweep *sweep) {
    vg_box box = vg_whole_box(sweep->scan->grid.size);
    box.first[sweep->axes[VG_SWEEP]] = sweep->ring_origin;
    box.size[sweep->axes[VG_SWEEP]] = sweep->planes;
    box.first[sweep->axes[VG_ROWS]] = sweep->first_row;
    box.size[sweep->axes[VG_ROWS]] = sweep->end_row - sweep->first_row;
    return box;
}

// A volume that starts at `corner` on the grid, cropped and padded with zeros to the box.
static vg_tensor fitted(vg_tensor volume, const int64_t corner[3], const vg_box *box) {
    const vg_shape shape = vg_shape_of(volume);
    int64_t pads[6];
    for (int axis = 0; axis < 3; axis++) {
        pads[4 - 2 * axis] = corner[axis] - box->first[axis];
        pads[5 - 2 * axis] = box->size[axis] - shape.dims[2 + axis] - pads[4 - 2 * axis];
    }
    return vg_pad(volume, pads, 6, NULL);
}

// A value for each place along one axis of a volume, or with `axis` -1 for each channel.
static vg_tensor line_along(vg_context *ctx, int axis, const float *values, int64_t count) {
    vg_shape shape = VG_SHAPE(1, 1, 1, 1, 1);
    shape.dims[2 + axis] = count;
    return vg_from_data(ctx, VG_F32, shape, values);
}

static void replace_ring(vg_sweep *sweep, vg_tensor ring) {
    vg_release(sweep->ring);
    sweep->ring = vg_keep(ring);
}

static void begin_layer(vg_sweep *sweep, int64_t start) {
    const vg_box old = ring_box(sweep);
    sweep->ring_origin = vg_max(0, start - 1);
    const vg_box box = ring_box(sweep);
    replace_ring(sweep, start > 0
                            ? fitted(sweep->ring, old.first, &box)
                            : vg_zeros(sweep->ctx, VG_F32,
                                       VG_SHAPE(1, sweep->channels, box.size[0], box.size[1], box.size[2])));
}

// The sweep gives a device whole windows.
static void add(vg_sweep *sweep, const vg_pass *pass, vg_tensor scores, int64_t first_z) {
    (void)first_z;
    const vg_box box = ring_box(sweep);
    vg_tensor weights = vg_full(sweep->ctx, VG_F32, VG_SCALAR, sweep->pass_weight);
    vg_axes mirrored = {0};
    int64_t corner[3];
    for (int axis = 0; axis < 3; axis++) {
        const vg_axis_windows *along = &sweep->windows[axis];
        const int64_t side = sweep->group->options.patch[axis];
        corner[axis] = along->starts[pass->window[axis]];
        weights =
            vg_mul(weights, line_along(sweep->ctx, axis, along->weights + pass->window[axis] * side, side));
        if (pass->flips[axis]) mirrored.items[mirrored.count++] = 2 + axis;
    }
    if (vg_dtype_of(scores) != VG_F32) scores = vg_cast(scores, VG_F32);
    if (mirrored.count) scores = vg_flip(scores, mirrored);
    replace_ring(sweep, vg_add(sweep->ring, fitted(vg_mul(scores, weights), corner, &box)));
}

// Interpolates a volume that starts at the grid's voxel `origin` to the scan's voxels in the slab, along one
// axis.
static vg_tensor to_scan(const vg_sweep *sweep, vg_tensor volume, int axis, int64_t origin,
                         const vg_box *slab) {
    vg_context *ctx = sweep->ctx;
    const vg_axis_return *back = &sweep->returns[axis];
    const int64_t first = slab->first[axis], count = slab->size[axis];
    vg_scope scope = vg_scope_begin(ctx);
    int64_t *near = vg_scratch(ctx, caller, 2 * count, sizeof *near);
    bool is_between = false;
    for (int64_t i = 0, voxel = origin; near && i < count; i++) {
        while (back->firsts[voxel + 1] <= first + i) voxel++;
        near[i] = voxel - origin;
        near[count + i] = near[i] + (back->beyond[first + i] > 0);
        is_between |= near[count + i] > near[i];
    }
    vg_tensor result = vg_index_select(volume, 2 + axis, vg_from_data(ctx, VG_I64, VG_SHAPE(count), near));
    if (is_between) {
        vg_tensor far =
            vg_index_select(volume, 2 + axis, vg_from_data(ctx, VG_I64, VG_SHAPE(count), near + count));
        result =
            vg_add(result, vg_mul(vg_sub(far, result), line_along(ctx, axis, back->beyond + first, count)));
    }
    return vg_scope_return(scope, result);
}

static vg_tensor choices_of(const vg_sweep *sweep, vg_tensor scores) {
    vg_context *ctx = sweep->ctx;
    const vg_mask_rule *rule = &sweep->state->rule;
    if (!rule->sigmoid) return vg_cast(vg_argmax(scores, VG_AXES(1), false), VG_U8);
    float numbers[VG_MAX_CLASSES];
    for (int c = 0; c < VG_MAX_CLASSES; c++) numbers[c] = (float)c + 1;
    vg_tensor above =
        vg_cast(vg_gt(scores, vg_full(ctx, VG_F32, VG_SCALAR, vg_sigmoid_threshold(sweep))), VG_F32);
    return vg_cast(vg_amax(vg_mul(above, line_along(ctx, -1, numbers, rule->outputs)), VG_AXES(1), false),
                   VG_U8);
}

typedef struct storing {
    const vg_sweep *sweep;
    const vg_box *slab;
    const uint8_t *choices;
    const float *probabilities; // NULL unless they are wanted
} storing;

static void store_row(const void *argument, int64_t row, int thread) {
    (void)thread;
    const storing *job = argument;
    const vg_sweep *sweep = job->sweep;
    const vg_mask_rule *rule = &sweep->state->rule;
    const int64_t *first = job->slab->first, *size = job->slab->size, *strides = sweep->scan->grid.scan_strides;
    const int64_t at = sweep->scan->grid.scan_origin + (first[0] + row / size[1]) * strides[0] +
                       (first[1] + row % size[1]) * strides[1] + first[2] * strides[2];
    for (int64_t x = 0; x < size[2]; x++)
        sweep->state->mask[at + x * strides[2]] = rule->labels[job->choices[row * size[2] + x]];
    for (int64_t c = 0; job->probabilities && c < rule->outputs; c++) {
        const float *from = job->probabilities + c * vg_volume(size) + row * size[2];
        float *to = sweep->probabilities + c * vg_volume(sweep->scan->scan_size) + at;
        for (int64_t x = 0; x < size[2]; x++) to[x * strides[2]] += sweep->share * from[x];
    }
}

// The slab is of the scan's voxels, along the model's axes.
static void label_slab(const vg_sweep *sweep, const vg_box *slab) {
    vg_context *ctx = sweep->ctx;
    const vg_box box = ring_box(sweep);
    const int *axes = sweep->axes;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor scores = to_scan(sweep, sweep->ring, axes[VG_SWEEP], sweep->ring_origin, slab);
    if (sweep->late_head) scores = vg_forward_part(sweep->late_head, sweep->late_head->head, scores);
    if (isnan(vg_item(vg_sum(vg_sub(scores, scores))))) vg_fail_not_finite(ctx);
    for (int role = VG_ROWS; role <= VG_COLUMNS; role++)
        scores = to_scan(sweep, scores, axes[role], box.first[axes[role]], slab);
    storing job = {sweep, slab,
                   vg_host_data(vg_on_host(ctx, caller, "labels", choices_of(sweep, scores), VG_U8)), NULL};
    if (sweep->probabilities) {
        if (sweep->blends_logits)
            scores = sweep->state->rule.sigmoid ? vg_sigmoid(scores) : vg_softmax(scores, 1);
        job.probabilities = vg_host_data(vg_on_host(ctx, caller, "probabilities", scores, VG_F32));
    }
    if (vg_ok(ctx)) vg_parallel(ctx, slab->size[0] * slab->size[1], store_row, &job);
    vg_scope_end(scope);
}

static void label(vg_sweep *sweep, int64_t complete) {
    const int along = sweep->axes[VG_SWEEP], rows = sweep->axes[VG_ROWS];
    const vg_axis_return *back = &sweep->returns[along];
    vg_box slab = vg_whole_box(sweep->scan->grid.scan_size);
    slab.first[rows] = sweep->returns[rows].firsts[sweep->first_row];
    slab.size[rows] = sweep->returns[rows].firsts[sweep->end_labelled_row] - slab.first[rows];
    slab.first[along] = back->firsts[sweep->labelled];
    slab.size[along] = 1;
    sweep->labelled = complete - back->reaches[complete - 1];
    if (slab.size[rows] == 0) return;
    const int64_t end = back->firsts[sweep->labelled];
    const int64_t most = vg_max(1, SLAB_VALUES / (vg_volume(slab.size) * sweep->state->rule.outputs));
    for (; slab.first[along] < end && vg_ok(sweep->ctx); slab.first[along] += most) {
        slab.size[along] = vg_min(most, end - slab.first[along]);
        label_slab(sweep, &slab);
    }
}

// Adding a window takes the ring, the padded window and their sum.
const vg_blender vg_device_blender = {begin_layer, add, label, .ring_copies = 3};
