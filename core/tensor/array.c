#include "core/tensor/array.h"

#include <string.h>

#include "core/arithmetic.h"
#include "core/backend/device.h"
#include "core/backend/formula.h"
#include "core/tensor/borrowed.h"
#include "core/tensor/draw.h"
#include "core/tensor/wrap.h"
#include "core/types/convert.h"
#include "core/types/q4k.h"

// A transposition moves 32 channels of 256 positions at a time, which stay in the first two cache levels.
enum { ELEMENTS_PER_TASK = 1 << 16, BLOCK_CHANNELS = 32, BLOCK_POSITIONS = 256 };

static void **copy_on(vg_buffer *buffer, bool on_device) {
    return on_device ? &buffer->device_data : &buffer->data;
}

// Gives the buffer memory on a side where it has none. The contents are undefined.
static bool take_copy(vg_context *ctx, const char *caller, vg_buffer *buffer, bool on_device) {
    if (!vg_ok(ctx)) return false;
    *copy_on(buffer, on_device) = (on_device ? ctx->device->take : vg_take_data)(ctx, buffer->bytes, caller);
    return *copy_on(buffer, on_device);
}

bool vg_array_begin(vg_context *ctx, const char *caller, vg_array *array) {
    if (!vg_check_dtype(ctx, caller, array->dtype) || !vg_check_shape(ctx, caller, &array->shape)) return false;
    vg_collect_returned(ctx);
    vg_buffer *buffer = vg_take_record(ctx, sizeof *buffer, caller);
    if (!buffer) return false;
    *buffer = (vg_buffer){.bytes = vg_array_numel(array) * vg_dtype_size(array->dtype), .references = 1};
    buffer->version = ++ctx->versions;
    array->buffer = buffer;
    array->seam = 0;
    return true;
}

static bool allocate(vg_context *ctx, const char *caller, vg_array *array, bool on_device) {
    if (!vg_array_begin(ctx, caller, array)) return false;
    if (take_copy(ctx, caller, array->buffer, on_device)) return true;
    vg_give_record(ctx, array->buffer, sizeof *array->buffer);
    array->buffer = NULL;
    return false;
}

bool vg_array_allocate(vg_context *ctx, const char *caller, vg_array *array) {
    return allocate(ctx, caller, array, false);
}

bool vg_array_allocate_for_kernel(vg_context *ctx, const char *caller, vg_array *array) {
    return allocate(ctx, caller, array, vg_runs_on_device(ctx));
}

static void drop_copy(vg_context *ctx, vg_buffer *buffer, bool on_device) {
    void **copy = copy_on(buffer, on_device);
    if (!on_device && buffer->wrapping) vg_unwrap(buffer);
    if (*copy) (on_device ? ctx->device->give : vg_give_data)(ctx, *copy, buffer->bytes);
    *copy = NULL;
}

static bool bring(vg_context *ctx, const char *caller, vg_buffer *buffer, bool to_device) {
    if (!buffer || *copy_on(buffer, to_device)) return true;
    if (buffer->undrawn && !vg_draw_now(ctx, caller, buffer)) return false;
    if (!vg_formula_store(ctx, caller, buffer)) return false;
    if (*copy_on(buffer, to_device)) return true;
    if (!take_copy(ctx, caller, buffer, to_device)) return false;
    if (to_device) {
        ctx->device->upload(ctx, buffer->device_data, buffer->data, buffer->bytes);
    } else {
        ctx->device->download(ctx, buffer->data, buffer->device_data, buffer->bytes);
        vg_report_device_check(ctx);
    }
    if (!vg_ok(ctx)) drop_copy(ctx, buffer, to_device);
    return vg_ok(ctx);
}

bool vg_array_fetch(vg_context *ctx, const char *caller, const vg_array *array) {
    return bring(ctx, caller, array->buffer, false);
}

bool vg_array_send(vg_context *ctx, const char *caller, const vg_array *array) {
    return bring(ctx, caller, array->buffer, vg_runs_on_device(ctx));
}

static void drop_measured(vg_context *ctx, vg_buffer *buffer) {
    if (!buffer->measured) return;
    vg_array_drop(ctx, &buffer->measured->moments);
    vg_give_record(ctx, buffer->measured, sizeof *buffer->measured);
    buffer->measured = NULL;
}

void vg_array_changed(vg_context *ctx, const vg_array *array, bool on_device) {
    drop_measured(ctx, array->buffer);
    array->buffer->version = ++ctx->versions;
    drop_copy(ctx, array->buffer, !on_device);
}

void vg_array_drop(vg_context *ctx, vg_array *array) {
    vg_buffer *buffer = array->buffer;
    array->buffer = NULL;
    array->dtype = VG_NO_DTYPE;
    if (!buffer || --buffer->references > 0) return;
    vg_formula_drop(ctx, buffer);
    if (buffer->undrawn) vg_forget_draw(ctx, buffer);
    drop_measured(ctx, buffer);
    for (vg_derived *derived = buffer->derived, *next; derived; derived = next) {
        next = derived->next;
        derived->end(ctx, derived);
    }
    drop_copy(ctx, buffer, false);
    drop_copy(ctx, buffer, true);
    vg_give_record(ctx, buffer, sizeof *buffer);
}

typedef struct copy_job {
    vg_strided target, source;
    int64_t count;               // for a flat copy
    int64_t channels, positions; // for a transposition
    bool to_channels_last;
} copy_job;

static void copy_flat(const void *argument, int64_t task, int thread) {
    (void)thread;
    const copy_job *job = argument;
    int64_t first = task * ELEMENTS_PER_TASK;
    vg_convert(vg_strided_at(job->target, first, 1),
               vg_strided_at(job->source, first * job->source.step, job->source.step),
               vg_min(ELEMENTS_PER_TASK, job->count - first));
}

static void copy_transposed(const void *argument, int64_t task, int thread) {
    (void)thread;
    const copy_job *job = argument;
    int64_t channels = job->channels, positions = job->positions;
    int64_t channel_blocks = vg_ceil_div(channels, BLOCK_CHANNELS),
            runs = vg_ceil_div(positions, BLOCK_POSITIONS);
    int64_t first_channel = task % channel_blocks * BLOCK_CHANNELS;
    int64_t first = task / channel_blocks % runs * BLOCK_POSITIONS;
    int64_t sample = task / channel_blocks / runs * channels * positions;
    for (int64_t c = first_channel; c < vg_min(first_channel + BLOCK_CHANNELS, channels); c++) {
        int64_t planar = sample + c * positions + first, last = sample + first * channels + c;
        int64_t count = vg_min(BLOCK_POSITIONS, positions - first);
        if (job->to_channels_last)
            vg_convert(vg_strided_at(job->target, last, channels), vg_strided_at(job->source, planar, 1),
                       count);
        else
            vg_convert(vg_strided_at(job->target, planar, 1), vg_strided_at(job->source, last, channels),
                       count);
    }
}

static vg_strided elements_of(const vg_array *array) {
    return (vg_strided){vg_array_data(array), array->dtype, 1};
}

void vg_array_fill(vg_context *ctx, const vg_array *array, double value) {
    copy_job job = {elements_of(array), {&value, VG_F64, 0}, .count = vg_array_numel(array)};
    vg_parallel(ctx, vg_ceil_div(job.count, ELEMENTS_PER_TASK), copy_flat, &job);
}

static void dequantize(vg_context *ctx, const vg_array *target, const vg_array *source) {
    if (vg_array_has_layout(target, VG_PLANAR)) {
        vg_q4k_dequantize(ctx, target, source);
        return;
    }
    vg_array planar = vg_array_as(ctx, "copy", source, VG_F32, VG_PLANAR);
    if (planar.buffer) vg_array_copy(ctx, target, &planar);
    vg_array_drop(ctx, &planar);
}

void vg_array_copy(vg_context *ctx, const vg_array *target, const vg_array *source) {
    if (vg_array_numel(target) == 0 || !vg_array_fetch(ctx, "copy", source)) return;
    if (source->dtype == VG_Q4_K) {
        dequantize(ctx, target, source);
        return;
    }
    copy_job job = {elements_of(target), elements_of(source), .count = vg_array_numel(target)};
    if (vg_array_has_layout(target, source->layout)) {
        vg_parallel(ctx, vg_ceil_div(job.count, ELEMENTS_PER_TASK), copy_flat, &job);
        return;
    }
    job.channels = target->shape.dims[1];
    job.positions = vg_array_positions(target);
    job.to_channels_last = target->layout == VG_CHANNELS_LAST;
    int64_t blocks = vg_ceil_div(job.channels, BLOCK_CHANNELS) * vg_ceil_div(job.positions, BLOCK_POSITIONS);
    vg_parallel(ctx, target->shape.dims[0] * blocks, copy_transposed, &job);
}

// The device only copies bytes here. Whatever changes the type or the order of elements goes through the host.
static bool is_copied_on_device(const vg_array *target, const vg_array *source) {
    return !source->buffer->data && source->buffer->device_data && target->dtype == source->dtype &&
           vg_array_has_layout(source, target->layout);
}

static void copy_on_side(vg_context *ctx, const vg_array *target, const vg_array *source, bool on_device) {
    if (on_device)
        ctx->device->copy(ctx, target->buffer->device_data, source->buffer->device_data, source->buffer->bytes);
    else
        vg_array_copy(ctx, target, source);
}

static vg_array copy_as(vg_context *ctx, const char *caller, const vg_array *array, vg_dtype dtype,
                        vg_layout layout) {
    vg_array copy = {.shape = array->shape, .dtype = dtype, .layout = layout};
    if (!vg_formula_store(ctx, caller, array->buffer)) return (vg_array){0};
    bool on_device = is_copied_on_device(&copy, array);
    if (!allocate(ctx, caller, &copy, on_device)) return (vg_array){0};
    copy_on_side(ctx, &copy, array, on_device);
    if (!vg_ok(ctx)) vg_array_drop(ctx, &copy);
    return copy;
}

vg_array vg_array_as(vg_context *ctx, const char *caller, const vg_array *array, vg_dtype dtype,
                     vg_layout layout) {
    if (!vg_array_present(array)) return (vg_array){0};
    if (array->dtype != dtype || !vg_array_has_layout(array, layout))
        return copy_as(ctx, caller, array, dtype, layout);
    vg_array shared = vg_array_share(array);
    shared.layout = layout;
    return shared;
}

vg_array vg_array_on_host(vg_context *ctx, const char *caller, const vg_array *array, vg_dtype dtype) {
    return vg_array_fetch(ctx, caller, array) ? vg_array_as(ctx, caller, array, dtype, VG_PLANAR)
                                              : (vg_array){0};
}

static bool has_one_tensor(const vg_buffer *buffer) {
    return buffer->references - buffer->tape_references - buffer->formula_references == 1;
}

// When a write moves the last tensor off memory that is wrapped or that a formula reads, the tape must notice,
// as it does any other write.
static void abandon(vg_context *ctx, vg_array *array) {
    vg_array_outdate(ctx, array);
    vg_array_drop(ctx, array);
}

bool vg_array_unshare(vg_context *ctx, const char *caller, vg_array *array) {
    vg_collect_returned(ctx);
    if (!vg_formula_store(ctx, caller, array->buffer)) return false;
    if (has_one_tensor(array->buffer) && !array->buffer->wrapping && !array->buffer->formula_references)
        return true;
    vg_array copy = copy_as(ctx, caller, array, array->dtype, array->layout);
    if (!copy.buffer) return false;
    abandon(ctx, array);
    *array = copy;
    return true;
}

vg_array vg_array_snapshot(vg_context *ctx, const char *caller, const vg_array *array) {
    return array->buffer->wrapping ? copy_as(ctx, caller, array, array->dtype, array->layout)
                                   : vg_array_share(array);
}

// Copies on the side where the source is. The other side's copy goes last, so a failure loses no values.
static bool overwrite(vg_context *ctx, const char *caller, vg_array *target, const vg_array *source) {
    if (!vg_check_dtype(ctx, caller, target->dtype) || !vg_formula_store(ctx, caller, source->buffer) ||
        !vg_array_unshare(ctx, caller, target))
        return false;
    bool on_device = is_copied_on_device(target, source);
    bool is_new = !*copy_on(target->buffer, on_device);
    if (is_new && !take_copy(ctx, caller, target->buffer, on_device)) return false;
    copy_on_side(ctx, target, source, on_device);
    if (vg_ok(ctx))
        vg_array_changed(ctx, target, on_device);
    else if (is_new)
        drop_copy(ctx, target->buffer, on_device);
    return vg_ok(ctx);
}

// Wrapped memory is held until the end, because the source may lie in it.
bool vg_array_overwrite(vg_context *ctx, const char *caller, vg_array *target, const vg_array *source) {
    vg_array held = target->buffer->wrapping ? vg_array_share(target) : (vg_array){0};
    bool ok = overwrite(ctx, caller, target, source);
    abandon(ctx, &held);
    return ok;
}

vg_axis_view vg_view_along(const vg_array *array, int axis) {
    const vg_shape *shape = &array->shape;
    vg_axis_view view = {vg_shape_span(shape, 0, axis), shape->dims[axis],
                         vg_shape_span(shape, axis + 1, shape->rank)};
    if (array->layout == VG_PLANAR || axis == 0) return view;
    if (axis == 1) return (vg_axis_view){view.outer * view.inner, view.length, 1};
    return (vg_axis_view){shape->dims[0] * vg_shape_span(shape, 2, axis), view.length,
                          view.inner * shape->dims[1]};
}

void vg_array_outdate(vg_context *ctx, const vg_array *array) {
    if (array->buffer && has_one_tensor(array->buffer)) array->buffer->version = ++ctx->versions;
}
