// Expanding and tiling. Both copy their input as it broadcasts to a larger shape, and their gradients are sums.
#include "core/options.h"
#include "ops/map.h"
#include "ops/shapes.h"

static bool resolve_expansion(const vg_op *op, vg_shape *shape) {
    const vg_shape asked = *shape, *own = &op->in[0].shape;
    if (!vg_check_int(op->ctx, "expand", "the shape's rank", asked.rank, 0, VG_MAX_RANK)) return false;
    bool fits = asked.rank >= own->rank;
    for (int i = 0, axis = asked.rank - own->rank; fits && i < own->rank; i++, axis++) {
        if (asked.dims[axis] == -1) shape->dims[axis] = own->dims[i];
        fits = own->dims[i] == 1 || own->dims[i] == shape->dims[axis];
    }
    if (fits) return vg_check_shape(op->ctx, "expand", shape);
    return vg_fail(op->ctx, VG_ERROR_SHAPE, "expand: input %s does not broadcast to shape %s",
                   vg_show_shape(own).text, vg_show_shape(&asked).text);
}

vg_tensor vg_expand(vg_tensor input, vg_shape shape) {
    static const vg_op_rule rule = {"expand", vg_map_backward, {{"input", VG_INPUT_ANY}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !resolve_expansion(&op, &shape)) return vg_op_failed(&op);
    op.attributes.params.map = (vg_map){.function = VG_MAP_COPY};
    if (vg_shape_numel(&shape) == vg_array_numel(&op.in[0]))
        return vg_op_finish(&op, vg_reshaped(op.ctx, rule.name, &op.in[0], shape));
    return vg_map_finish_as(&op, op.attributes.params.map, shape);
}

// Tiling is a broadcast along new axes: [5, 6, 7] becomes [5, 12, 7] as [5, 1, 42] becomes [5, 2, 42]. Each
// axis that repeats takes two of a shape's, so one pass repeats only so many.
enum { AXES_PER_PASS = (VG_MAX_RANK - 1) / 2 };

typedef struct tiling {
    vg_shape once, repeated;
} tiling;

static tiling tiling_of(const vg_shape *input, const vg_shape *output) {
    vg_shape sizes = vg_lifted(input, output->rank);
    tiling t = {VG_SHAPE(1), VG_SHAPE(1)};
    for (int axis = 0; axis < sizes.rank; axis++) {
        if (output->dims[axis] != sizes.dims[axis]) {
            int added = t.once.rank;
            t.once.dims[added] = t.once.dims[added + 1] = 1;
            t.repeated.dims[added] = output->dims[axis] / sizes.dims[axis];
            t.once.rank = t.repeated.rank = added + 2;
        }
        int last = t.once.rank - 1;
        t.repeated.dims[last] = t.once.dims[last] *= sizes.dims[axis];
    }
    return t;
}

static void tile_backward(vg_step *step) {
    tiling t = tiling_of(&step->input_grads[0].shape, &step->grad.shape);
    vg_array terms = vg_reshaped(step->ctx, step->name, &step->grad, t.repeated);
    vg_step_sum(step, 0, &terms, t.once);
    vg_array_drop(step->ctx, &terms);
}

static const vg_op_rule tile_rule = {"tile", tile_backward, {{"input", VG_INPUT_ANY}}};

static vg_tensor tile_in_one_pass(vg_tensor input, vg_shape shape) {
    vg_op op;
    if (!vg_op_begin(&op, &tile_rule, &input, 1)) return vg_op_failed(&op);
    if (vg_shape_numel(&shape) == vg_array_numel(&op.in[0]))
        return vg_op_finish(&op, vg_reshaped(op.ctx, tile_rule.name, &op.in[0], shape));
    tiling t = tiling_of(&op.in[0].shape, &shape);
    vg_call call = {VG_KERNEL_MAP, .in = {vg_reshaped(op.ctx, tile_rule.name, &op.in[0], t.once)},
                    .out = {vg_array_spec(op.in[0].dtype, t.repeated)}, .params.map.function = VG_MAP_COPY};
    vg_map_run(&op, &call);
    vg_call_drop_inputs(op.ctx, &call);
    vg_array result = vg_reshaped(op.ctx, tile_rule.name, &call.out[0], shape);
    vg_call_drop_outputs(op.ctx, &call);
    return vg_op_finish(&op, result);
}

static bool find_tiled_shape(const vg_op *op, const vg_shape *repeats, vg_shape *shape) {
    if (!vg_check_int(op->ctx, "tile", "the number of repeats", repeats->rank, 0, VG_MAX_RANK)) return false;
    *shape = vg_lifted(&op->in[0].shape, (int)vg_max(op->in[0].shape.rank, repeats->rank));
    for (int i = 0, axis = shape->rank - repeats->rank; i < repeats->rank; i++, axis++) {
        if (!vg_check_int(op->ctx, "tile", "each of the repeats", repeats->dims[i], 0, INT64_MAX)) return false;
        shape->dims[axis] = vg_saturating_mul(shape->dims[axis], repeats->dims[i]);
    }
    return vg_check_shape(op->ctx, "tile", shape);
}

// Axes that are repeated no times go first, so that no pass is larger than the result.
vg_tensor vg_tile(vg_tensor input, vg_shape repeats) {
    vg_op op;
    vg_shape result;
    if (!vg_op_begin(&op, &tile_rule, &input, 1) || !find_tiled_shape(&op, &repeats, &result))
        return vg_op_failed(&op);
    vg_shape shape = vg_lifted(&op.in[0].shape, result.rank);
    vg_scope scope = vg_scope_begin(op.ctx);
    do {
        int changed = 0;
        for (int grows = 0; grows < 2; grows++)
            for (int axis = shape.rank - 1; axis >= 0 && changed < AXES_PER_PASS; axis--) {
                if (shape.dims[axis] == result.dims[axis] || (!grows && result.dims[axis] > 0)) continue;
                shape.dims[axis] = result.dims[axis];
                changed++;
            }
        input = tile_in_one_pass(input, shape);
    } while (!vg_shape_equal(shape, result));
    return vg_op_finish_composed(&op, vg_scope_return(scope, input));
}
