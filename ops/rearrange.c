// Slicing, flipping, rolling, permuting and padding. Each copies views of its input, and its gradient goes back
// through the same views.
#include <inttypes.h>

#include "core/options.h"
#include "ops/resample.h"
#include "ops/shapes.h"

static void backward(vg_step *step) {
    vg_call call = {VG_KERNEL_REARRANGE, .in = {step->grad}, .params = step->attributes->params};
    call.params.view.writes_base = true;
    call.params.view.fill = 0;
    vg_step_run(step, 0, call);
}

static vg_tensor finish(vg_op *op, vg_view view, vg_shape shape) {
    op->attributes.params.view = view;
    return vg_op_finish_with(op, (vg_call){VG_KERNEL_REARRANGE, .in = {op->in[0]},
                                           .out = {vg_array_spec(op->in[0].dtype, shape)},
                                           .value_if_empty = view.fill});
}

static int64_t clipped_bound(int64_t bound, int64_t size) {
    return vg_clamp_int(bound < 0 ? bound + size : bound, 0, size);
}

vg_tensor vg_slice(vg_tensor input, int axis, int64_t start, int64_t stop, int64_t step) {
    static const vg_op_rule rule = {"slice", backward, {{"input", VG_INPUT_ANY}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !vg_resolve_axis(op.ctx, rule.name, &op.in[0].shape, &axis) ||
        !vg_check_int(op.ctx, rule.name, "step", step, 1, INT64_MAX))
        return vg_op_failed(&op);
    op.arguments = (vg_op_arguments){axis, .list = (int64_t[]){start, stop, step}, .count = 3};
    vg_shape shape = op.in[0].shape;
    vg_view view = vg_whole_view();
    view.start[axis] = clipped_bound(start, shape.dims[axis]);
    shape.dims[axis] = vg_max(0, vg_ceil_div(clipped_bound(stop, shape.dims[axis]) - view.start[axis], step));
    if (shape.dims[axis] > 1) view.step[axis] = step; // else it may be large enough to overflow an offset
    return finish(&op, view, shape);
}

vg_tensor vg_flip(vg_tensor input, vg_axes axes) {
    static const vg_op_rule rule = {"flip", backward, {{"input", VG_INPUT_ANY}}};
    vg_op op;
    unsigned mask;
    if (!vg_op_begin(&op, &rule, &input, 1) || !vg_resolve_axes(&op, &axes, &mask)) return vg_op_failed(&op);
    vg_view view = vg_whole_view();
    for (int i = 0; i < axes.count; i++) {
        view.start[axes.items[i]] = op.in[0].shape.dims[axes.items[i]] - 1;
        view.step[axes.items[i]] = -1;
    }
    return finish(&op, view, op.in[0].shape);
}

// The elements from index `start` on along `axis`, and after them those before it.
static vg_array rotated(vg_context *ctx, const vg_array *x, int axis, int64_t start, const char **algorithm) {
    int64_t size = x->shape.dims[axis];
    *algorithm = "view";
    if (start == 0 || start == size) return vg_array_share(x);
    const vg_array whole = vg_array_spec(x->dtype, x->shape);
    vg_call join = {VG_KERNEL_CONCAT, .out = {whole}, .params.along.axis = axis};
    for (int i = 0; i < 2; i++) {
        vg_call part = {VG_KERNEL_REARRANGE, .in = {*x}, .out = {whole}, .params.view = vg_whole_view()};
        part.params.view.start[axis] = i ? 0 : start;
        part.out[0].shape.dims[axis] = i ? start : size - start;
        vg_run(ctx, "roll", &part);
        join.in[i] = part.out[0];
    }
    *algorithm = vg_run(ctx, "roll", &join);
    vg_call_drop_inputs(ctx, &join);
    return join.out[0];
}

// The tape keeps a roll as a view of one axis, which wraps around.
static void roll_backward(vg_step *step) {
    const vg_view *view = &step->attributes->params.view;
    int axis = view->order[0];
    vg_array grad = rotated(step->ctx, &step->grad, axis, step->grad.shape.dims[axis] - view->start[0],
                            &step->algorithms[0]);
    if (grad.buffer) step->input_grads[0] = grad;
}

vg_tensor vg_roll(vg_tensor input, int axis, int64_t shift) {
    static const vg_op_rule rule = {"roll", roll_backward, {{"input", VG_INPUT_ANY}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !vg_resolve_axis(op.ctx, rule.name, &op.in[0].shape, &axis))
        return vg_op_failed(&op);
    int64_t size = op.in[0].shape.dims[axis], start = size ? (size - shift % size) % size : 0;
    op.arguments = (vg_op_arguments){axis, .list = &shift, .count = 1};
    op.attributes.params.view = (vg_view){{start}, .order = {(uint8_t)axis}};
    return vg_op_finish(&op, rotated(op.ctx, &op.in[0], axis, start, &op.algorithm));
}

// Gives `seen` a layout in which it lies in memory as `base` does, if there is one. So moving the channels to
// the end and back copies nothing.
static bool find_sharing_layouts(const vg_context *ctx, const vg_view *view, vg_array *seen, vg_array *base) {
    vg_array *unknown = seen->buffer ? base : seen;
    int last = vg_has_channels_last(ctx->backend) ? VG_CHANNELS_LAST : VG_PLANAR;
    for (int layout = VG_PLANAR; layout <= last; layout++) {
        unknown->layout = (vg_layout)layout;
        bool same = true;
        for (int axis = 0; axis < seen->shape.rank; axis++)
            same &= seen->shape.dims[axis] == 1 ||
                    vg_view_along(seen, axis).inner == vg_view_along(base, view->order[axis]).inner;
        if (!same) continue;
        unknown->buffer = seen->buffer ? seen->buffer : base->buffer;
        return true;
    }
    return false;
}

static void permute_backward(vg_step *step) {
    vg_array grad = step->input_grads[0];
    if (find_sharing_layouts(step->ctx, &step->attributes->params.view, &step->grad, &grad))
        vg_step_pass(step, 0, &grad);
    else
        backward(step);
}

vg_tensor vg_permute(vg_tensor input, vg_axes order) {
    static const vg_op_rule rule = {"permute", permute_backward, {{"input", VG_INPUT_ANY}}};
    vg_op op;
    unsigned mask;
    if (!vg_op_begin(&op, &rule, &input, 1) || !vg_resolve_axes(&op, &order, &mask)) return vg_op_failed(&op);
    vg_array *x = &op.in[0], result = vg_array_like(x);
    if (order.count != x->shape.rank) {
        vg_fail(op.ctx, VG_ERROR_ARGUMENT, "permute: order lists %d axes, but input is %s", order.count,
                vg_show_shape(&x->shape).text);
        return vg_op_failed(&op);
    }
    vg_view view = vg_whole_view();
    for (int axis = 0; axis < order.count; axis++) {
        view.order[axis] = (uint8_t)order.items[axis];
        result.shape.dims[axis] = x->shape.dims[order.items[axis]];
    }
    op.attributes.params.view = view;
    return find_sharing_layouts(op.ctx, &view, &result, x) ? vg_op_finish(&op, vg_array_share(&result))
                                                           : finish(&op, view, result.shape);
}

static const vg_op_rule constant_rule = {"pad", backward, {{"input", VG_INPUT_ANY}}};
static const vg_op_rule repeating_rule = {"pad", vg_resample_backward, {{"input", VG_INPUT_REAL}}};

typedef struct padding {
    int64_t before[VG_MAX_RANK], after[VG_MAX_RANK];
    vg_shape result;
} padding;

static bool check_pads(const vg_op *op, int axis, const padding *pads, vg_pad_mode mode) {
    int64_t size = op->in[0].shape.dims[axis], before = pads->before[axis], after = pads->after[axis];
    int64_t cropped = size + vg_min(before, 0) + vg_min(after, 0), widest = vg_max(before, after);
    const char *fault = NULL;
    if (size + before + after < 0 || (cropped < 0 && (mode == VG_PAD_CONSTANT || mode == VG_PAD_CIRCULAR)))
        fault = "crop more than there is";
    else if (mode == VG_PAD_REFLECT && widest > 0 && widest >= size)
        fault = "must be less than the size to reflect";
    else if (mode == VG_PAD_CIRCULAR && widest > cropped)
        fault = "would wrap around more than once";
    else if (mode == VG_PAD_REPLICATE && widest > 0 && size == 0)
        fault = "have nothing to replicate";
    return !fault ||
           vg_fail(op->ctx, VG_ERROR_SHAPE, "pad: pads (%" PRId64 ",%" PRId64 ") on axis %d of input %s %s",
                   before, after, axis, vg_show_shape(&op->in[0].shape).text, fault);
}

static bool read_pads(const vg_op *op, const int64_t *list, int count, vg_pad_mode mode, padding *pads) {
    const int64_t most = (int64_t)1 << 56;
    *pads = (padding){.result = op->in[0].shape};
    int rank = pads->result.rank, axes = mode == VG_PAD_CONSTANT ? rank : (int)vg_min(rank, 3);
    if (count < 0 || count % 2 || count > 2 * axes)
        return vg_fail(op->ctx, VG_ERROR_ARGUMENT,
                       "pad: count must be even and from 0 to %d for input %s in this mode, but is %d",
                       2 * axes, vg_show_shape(&pads->result).text, count);
    if (count && !list) return vg_fail(op->ctx, VG_ERROR_ARGUMENT, "pad: pads is NULL");
    for (int i = 0, axis = rank - 1; i < count; i += 2, axis--) {
        pads->before[axis] = list[i], pads->after[axis] = list[i + 1];
        if (!vg_check_int(op->ctx, "pad", "each pad", list[i], -most, most) ||
            !vg_check_int(op->ctx, "pad", "each pad", list[i + 1], -most, most) ||
            !check_pads(op, axis, pads, mode))
            return false;
        pads->result.dims[axis] += list[i] + list[i + 1];
    }
    return vg_check_shape(op->ctx, "pad", &pads->result);
}

static vg_tensor pad_with_constant(vg_tensor input, const padding *pads, double value) {
    vg_op op;
    if (!vg_op_begin(&op, &constant_rule, &input, 1)) return vg_op_failed(&op);
    vg_view view = vg_whole_view();
    for (int axis = 0; axis < pads->result.rank; axis++) view.start[axis] = -pads->before[axis];
    view.fill = value;
    return finish(&op, view, pads->result);
}

// A circle is made of what cropping leaves. Returns that, and leaves the rest of the work in `pads`.
static vg_tensor crop_first(vg_tensor input, padding *pads) {
    padding crop = {.result = pads->result};
    for (int axis = 0; axis < crop.result.rank; axis++) {
        crop.before[axis] = vg_min(pads->before[axis], 0);
        pads->before[axis] -= crop.before[axis];
        crop.result.dims[axis] -= pads->before[axis] + vg_max(pads->after[axis], 0);
    }
    return vg_shape_equal(crop.result, vg_shape_of(input)) ? input : pad_with_constant(input, &crop, 0);
}

// The last three axes are D, H and W.
static vg_shape as_volume(vg_shape shape) {
    shape = vg_lifted(&shape, (int)vg_max(shape.rank, 5));
    const int64_t *last = shape.dims + shape.rank - 4;
    return VG_SHAPE(vg_shape_span(&shape, 0, shape.rank - 4), last[0], last[1], last[2], last[3]);
}

static vg_tensor pad_by_repeating(vg_tensor input, padding pads, vg_pad_mode mode) {
    if (mode == VG_PAD_CIRCULAR) input = crop_first(input, &pads);
    input = vg_reshape_if_needed(input, as_volume(vg_shape_of(input)));
    vg_op op;
    if (!vg_op_begin(&op, &repeating_rule, &input, 1)) return vg_op_failed(&op);
    vg_resampling *resampling = &op.attributes.params.resampling;
    *resampling = (vg_resampling){.kind = mode == VG_PAD_REFLECT     ? VG_RESAMPLE_REFLECT
                                          : mode == VG_PAD_REPLICATE ? VG_RESAMPLE_REPLICATE
                                                                     : VG_RESAMPLE_CIRCULAR};
    for (int axis = pads.result.rank - 1, i = 2; axis >= 0 && i >= 0; axis--, i--)
        resampling->padding[i] = pads.before[axis];
    vg_shape volume = as_volume(pads.result);
    return vg_reshape_if_needed(vg_resample_finish(&op, volume.dims + 2), pads.result);
}

vg_tensor vg_pad(vg_tensor input, const int64_t *pads, int count, const vg_pad_options *options) {
    vg_pad_options given = options ? *options : (vg_pad_options){0};
    double value = vg_real_option(given.value, 0);
    vg_op op;
    padding read;
    if (!vg_op_begin(&op, given.mode == VG_PAD_CONSTANT ? &constant_rule : &repeating_rule, &input, 1) ||
        !VG_CHECK_RESERVED(op.ctx, "pad", &given) ||
        !vg_check_int(op.ctx, "pad", "mode", given.mode, VG_PAD_CONSTANT, VG_PAD_CIRCULAR) ||
        !read_pads(&op, pads, count, given.mode, &read))
        return vg_op_failed(&op);
    op.arguments = (vg_op_arguments){.mode = given.mode, pads, count, &value};
    if (given.mode == VG_PAD_CONSTANT)
        return vg_op_finish_composed(&op, pad_with_constant(input, &read, value));
    if (value != 0)
        vg_fail(op.ctx, VG_ERROR_ARGUMENT, "pad: value is %g, but only VG_PAD_CONSTANT has one", value);
    vg_scope scope = vg_scope_begin(op.ctx);
    return vg_op_finish_composed(&op, vg_scope_return(scope, pad_by_repeating(input, read, given.mode)));
}
