// Concatenation, and splitting.
#include <inttypes.h>

#include "core/options.h"
#include "ops/shapes.h"
#include "voxgrad/autograd.h"

// Checks the whole list, so that messages give the caller's own indices however it is then split.
static bool check_pieces(vg_context *ctx, const vg_tensor *inputs, int64_t count, int *axis) {
    const vg_array *first = NULL;
    for (int64_t i = 0; i < count; i++) {
        char name[32] = "";
        if (!vg_is_valid(inputs[i]) || inputs[i].context != ctx)
            snprintf(name, sizeof name, "input %" PRId64, i);
        const vg_slot *slot = vg_use(ctx, inputs[i], "cat", name);
        if (slot && !vg_check_no_adapter(ctx, slot, "cat", name)) return false;
        if (!slot || (!first && !vg_resolve_axis(ctx, "cat", &slot->array.shape, axis))) return false;
        if (!first) first = &slot->array;
        vg_shape others = slot->array.shape;
        others.dims[*axis] = first->shape.dims[*axis];
        bool fits = vg_shape_equal(others, first->shape);
        if (!fits || slot->array.dtype != first->dtype)
            return vg_fail(
                ctx, fits ? VG_ERROR_ARGUMENT : VG_ERROR_SHAPE,
                "cat: inputs may differ only in the size of axis %d, but input 0 is %s %s and input %" PRId64
                " is %s %s",
                *axis, vg_dtype_name(first->dtype), vg_show_shape(&first->shape).text, i,
                vg_dtype_name(slot->array.dtype), vg_show_shape(&slot->array.shape).text);
    }
    return true;
}

static void cat_backward(vg_step *step) {
    int axis = step->attributes->params.along.axis;
    vg_call call = {VG_KERNEL_REARRANGE, .in = {step->grad}, .params.view = vg_whole_view()};
    for (int i = 0; i < step->count; i++) {
        vg_step_run(step, i, call);
        call.params.view.start[axis] += step->input_grads[i].shape.dims[axis];
    }
}

static const vg_op_rule cat_rule = {"cat",
                                    cat_backward,
                                    {{"0", VG_INPUT_ANY},
                                     {"1", VG_INPUT_ANY},
                                     {"2", VG_INPUT_ANY},
                                     {"3", VG_INPUT_ANY},
                                     {"4", VG_INPUT_ANY},
                                     {"5", VG_INPUT_ANY},
                                     {"6", VG_INPUT_ANY},
                                     {"7", VG_INPUT_ANY}}};

// A list longer than one kernel call takes is joined as a tree.
static vg_tensor join(vg_context *ctx, const vg_tensor *inputs, int64_t count, int axis) {
    if (count > VG_MAX_INPUTS) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor parts[VG_MAX_INPUTS];
        int64_t size = vg_max(VG_MAX_INPUTS, vg_ceil_div(count, VG_MAX_INPUTS)), made = 0;
        for (int64_t first = 0; first < count; first += size)
            parts[made++] = join(ctx, inputs + first, vg_min(size, count - first), axis);
        return vg_scope_return(scope, join(ctx, parts, made, axis));
    }
    vg_op op;
    if (!vg_op_begin(&op, &cat_rule, inputs, (int)count)) return vg_op_failed(&op);
    op.attributes.params.along.axis = axis;
    vg_call call = {VG_KERNEL_CONCAT, .in = {op.in[0]}, .out = {vg_array_like(&op.in[0])}};
    for (int i = 1; i < op.count; i++) {
        call.in[i] = op.in[i];
        call.out[0].shape.dims[axis] += op.in[i].shape.dims[axis];
    }
    return vg_op_finish_with(&op, call);
}

vg_tensor vg_cat(vg_context *ctx, const vg_tensor *inputs, int64_t count, int axis) {
    if (!inputs) vg_fail(ctx, VG_ERROR_ARGUMENT, "cat: inputs is NULL");
    if (!inputs || !vg_check_int(ctx, "cat", "count", count, 1, INT64_MAX) ||
        !check_pieces(ctx, inputs, count, &axis))
        return vg_failed_tensor(ctx);
    return join(ctx, inputs, count, axis);
}

typedef struct splitting {
    int axis;
    const int64_t *sizes; // or NULL, if every part has `equal_size`
    int64_t equal_size;
    vg_tensor *outputs;
} splitting;

// The gradient of each slice has the size of the whole. So while there is one to take, a long list is cut as a
// tree, or the backward pass would take time in proportion to the number of parts.
static void cut(const splitting *split, vg_tensor input, int64_t first, int64_t end) {
    enum { WIDEST = 8 };
    bool is_recorded = vg_is_valid(input) && input.context->grad_enabled && vg_requires_grad(input);
    int64_t group = is_recorded ? vg_ceil_div(end - first, WIDEST) : 1;
    for (int64_t start = 0; first < end; first += group) {
        int64_t count = vg_min(group, end - first), stop = start;
        for (int64_t i = first; i < first + count; i++)
            stop += split->sizes ? split->sizes[i] : split->equal_size;
        vg_tensor part = vg_slice(input, split->axis, start, stop, 1);
        start = stop;
        if (count == 1) {
            split->outputs[first] = part;
        } else {
            cut(split, part, first, first + count);
            if (vg_is_valid(part)) vg_tensor_destroy(part);
        }
    }
}

static bool check_sizes(const vg_op *op, int axis, const int64_t *sizes, int64_t count) {
    const vg_shape *shape = &op->in[0].shape;
    if (!sizes)
        return shape->dims[axis] % count == 0 ||
               vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "split: axis %d of input %s does not divide into %" PRId64 " equal parts", axis,
                       vg_show_shape(shape).text, count);
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!vg_check_int(op->ctx, "split", "each size", sizes[i], 0, INT64_MAX)) return false;
        total += vg_min(sizes[i], INT64_MAX - total);
    }
    return total == shape->dims[axis] ||
           vg_fail(op->ctx, VG_ERROR_SHAPE,
                   "split: the sizes add up to %" PRId64 ", but axis %d of input %s has %" PRId64, total, axis,
                   vg_show_shape(shape).text, shape->dims[axis]);
}

bool vg_split(vg_tensor input, int axis, const int64_t *sizes, int64_t count, vg_tensor *outputs) {
    static const vg_op_rule rule = {"split", NULL, {{"input", VG_INPUT_ANY}}};
    vg_op op;
    if (!outputs) return vg_fail(input.context, VG_ERROR_ARGUMENT, "split: outputs is NULL");
    if (vg_op_begin(&op, &rule, &input, 1) && vg_check_int(op.ctx, rule.name, "count", count, 1, INT64_MAX) &&
        vg_resolve_axis(op.ctx, rule.name, &op.in[0].shape, &axis) && check_sizes(&op, axis, sizes, count)) {
        cut(&(splitting){axis, sizes, op.in[0].shape.dims[axis] / count, outputs}, input, 0, count);
        if (vg_ok(op.ctx)) return true;
    }
    for (int64_t i = 0; i < count; i++) outputs[i] = vg_op_failed(&op);
    return false;
}
