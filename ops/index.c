// Ops that are steered by indices. Each is one gather or one scatter, and its gradient is the other.
#include <inttypes.h>

#include "core/options.h"
#include "ops/shapes.h"

enum { INPUT, INDEX, SOURCE };
enum { SAVED_INDEX, SAVED_WINNERS };

// ---- Shapes ----

// The kernels check each index, but they do not run for an empty tensor.
static bool resolve_indexed_axis(const vg_op *op, int *axis) {
    const vg_shape *input = &op->in[INPUT].shape;
    if (!vg_resolve_axis(op->ctx, op->rule->name, input, axis)) return false;
    return input->dims[*axis] > 0 || vg_array_numel(&op->in[INDEX]) == 0 ||
           vg_fail(op->ctx, VG_ERROR_ARGUMENT, "%s: axis %d of %s %s is empty, so any index is out of range",
                   op->rule->name, *axis, op->rule->inputs[INPUT].name, vg_show_shape(input).text);
}

static bool check_index_shape(const vg_op *op, int axis) {
    const vg_shape *input = &op->in[INPUT].shape, *index = &op->in[INDEX].shape;
    bool fits = index->rank == input->rank;
    for (int other = 0; other < input->rank && fits; other++)
        fits = other == axis || index->dims[other] <= input->dims[other];
    return fits || vg_fail(op->ctx, VG_ERROR_SHAPE,
                           "%s: index %s must have the rank of input %s, and be no larger except on axis %d",
                           op->rule->name, vg_show_shape(index).text, vg_show_shape(input).text, axis);
}

// `shape` with the `removed` axes from `axis` on replaced by those of `inserted`.
static bool splice(const vg_op *op, const vg_shape *shape, int axis, int removed, const vg_shape *inserted,
                   vg_shape *result) {
    int rank = shape->rank - removed + inserted->rank;
    if (rank > VG_MAX_RANK)
        return vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: the result would have %d axes, but the most is %d",
                       op->rule->name, rank, VG_MAX_RANK);
    *result = vg_shape_from(axis, shape->dims);
    for (int i = 0; i < inserted->rank; i++) result->dims[result->rank++] = inserted->dims[i];
    for (int i = axis + removed; i < shape->rank; i++) result->dims[result->rank++] = shape->dims[i];
    return vg_check_shape(op->ctx, op->rule->name, result);
}

static vg_shape ones(int rank) {
    return vg_lifted(&(vg_shape){0}, rank);
}

// ---- Running a call ----

// A scatter's source that has this value for every index. The caller drops it.
static vg_array single_element(vg_context *ctx, const char *caller, const vg_array *like, double value) {
    vg_array element = vg_array_spec(like->dtype, ones(like->shape.rank));
    if (vg_ok(ctx) && vg_array_allocate(ctx, caller, &element)) vg_array_fill(ctx, &element, value);
    return element;
}

// The call gets the op's indices in the shape `seen`, and the result has the shape `shown`. The tape keeps the
// indices by value, so a program may load the next ones before backward.
static vg_tensor finish(vg_op *op, vg_call call, const vg_array *given, vg_shape seen, vg_shape shown) {
    vg_array kept = vg_array_snapshot(op->ctx, op->rule->name, given);
    vg_array indices = vg_reshaped(op->ctx, op->rule->name, &kept, seen);
    op->attributes.params.indexing.given = given->shape;
    op->saved[SAVED_INDEX] = call.in[1] = indices;
    op->saved_by_value = 1 << SAVED_INDEX;
    vg_op_run(op, &call);
    op->saved[SAVED_WINNERS] = call.out[1];
    call.out[0].shape = shown;
    vg_tensor result = vg_op_finish(op, call.out[0]);
    vg_array_drop(op->ctx, &call.out[1]);
    vg_array_drop(op->ctx, &indices);
    vg_array_drop(op->ctx, &kept);
    return result;
}

// ---- Gathers ----

static void scatter_gradient(vg_step *step, const vg_array *grad) {
    vg_call call = {VG_KERNEL_SCATTER, .in = {*grad, step->saved[SAVED_INDEX]},
                    .params = step->attributes->params};
    call.params.indexing.adds = true;
    vg_step_run(step, INPUT, call);
}

static void gather_backward(vg_step *step) {
    scatter_gradient(step, &step->grad);
}

vg_tensor vg_gather(vg_tensor input, int axis, vg_tensor index) {
    static const vg_op_rule rule = {
        "gather", gather_backward, {{"input", VG_INPUT_ANY}, {"indices", VG_INPUT_LABELS}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){input, index}, 2) || !resolve_indexed_axis(&op, &axis) ||
        !check_index_shape(&op, axis))
        return vg_op_failed(&op);
    vg_shape shape = op.in[INDEX].shape;
    op.attributes.params.indexing = (vg_indexing){axis, .allows_negative = true};
    vg_call call = {VG_KERNEL_GATHER, .in = {op.in[INPUT]}, .out = {vg_array_spec(op.in[INPUT].dtype, shape)}};
    return finish(&op, call, &op.in[INDEX], shape, shape);
}

static void select_backward(vg_step *step) {
    vg_shape flat = step->input_grads[INPUT].shape;
    flat.dims[step->attributes->params.indexing.axis] = vg_array_numel(&step->saved[SAVED_INDEX]);
    vg_array grad = vg_reshaped(step->ctx, step->name, &step->grad, flat);
    scatter_gradient(step, &grad);
    vg_array_drop(step->ctx, &grad);
}

// The kernel sees the indices as one list along the axis, which is broadcast over the others.
static vg_tensor select_slices(vg_op *op, int axis, bool allows_negative) {
    const vg_array *input = &op->in[INPUT], *index = &op->in[INDEX];
    vg_shape shape, flat = input->shape, list = ones(flat.rank);
    if (!resolve_indexed_axis(op, &axis) || !splice(op, &input->shape, axis, 1, &index->shape, &shape))
        return vg_op_failed(op);
    flat.dims[axis] = list.dims[axis] = vg_array_numel(index);
    op->attributes.params.indexing = (vg_indexing){axis, .allows_negative = allows_negative};
    vg_dtype dtype = vg_is_quantized(input->dtype) ? VG_F32 : input->dtype;
    return finish(op, (vg_call){VG_KERNEL_GATHER, .in = {*input}, .out = {vg_array_spec(dtype, flat)}}, index,
                  list, shape);
}

vg_tensor vg_index_select(vg_tensor input, int axis, vg_tensor index) {
    static const vg_op_rule rule = {
        "index_select", select_backward, {{"input", VG_INPUT_ANY}, {"indices", VG_INPUT_LABELS}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){input, index}, 2)) return vg_op_failed(&op);
    return select_slices(&op, axis, true);
}

vg_tensor vg_embedding(vg_tensor indices, vg_tensor weight) {
    static const vg_op_rule rule = {
        "embedding", select_backward, {{"weight", VG_INPUT_WEIGHT}, {"indices", VG_INPUT_LABELS}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){weight, indices}, 2)) return vg_op_failed(&op);
    if (op.in[INPUT].shape.rank == 2) return select_slices(&op, 0, false);
    vg_fail(op.ctx, VG_ERROR_SHAPE, "embedding: weight must be [V,E], but is %s",
            vg_show_shape(&op.in[INPUT].shape).text);
    return vg_op_failed(&op);
}

// ---- Scatters ----

// The input's gradient is the output's, but for zeros where it was overwritten.
static void scatter_backward(vg_step *step) {
    const vg_array *index = &step->saved[SAVED_INDEX];
    const vg_kernel_params *params = &step->attributes->params;
    vg_step_run(
        step, SOURCE,
        (vg_call){VG_KERNEL_GATHER, .in = {step->grad, *index, step->saved[SAVED_WINNERS]}, .params = *params});
    if (params->indexing.adds || vg_array_numel(index) == 0) {
        vg_step_pass(step, INPUT, &step->grad);
    } else if (step->needs[INPUT]) {
        vg_array zero = single_element(step->ctx, step->name, &step->grad, 0);
        vg_step_run(step, INPUT,
                    (vg_call){VG_KERNEL_SCATTER, .in = {zero, *index, step->grad}, .params = *params});
        vg_array_drop(step->ctx, &zero);
    }
}

static vg_tensor scatter(const vg_op_rule *rule, vg_tensor input, vg_indexing indexing, vg_tensor index,
                         vg_tensor source) {
    vg_op op;
    if (!vg_op_begin(&op, rule, (vg_tensor[]){input, index, source}, 3) ||
        !resolve_indexed_axis(&op, &indexing.axis) || !check_index_shape(&op, indexing.axis))
        return vg_op_failed(&op);
    const vg_array *base = &op.in[INPUT], *indices = &op.in[INDEX];
    if (!vg_shape_equal(op.in[SOURCE].shape, indices->shape)) {
        vg_fail(op.ctx, VG_ERROR_SHAPE, "%s: source must have the shape of index %s, but is %s", rule->name,
                vg_show_shape(&indices->shape).text, vg_show_shape(&op.in[SOURCE].shape).text);
        return vg_op_failed(&op);
    }
    op.attributes.params.indexing = indexing;
    if (vg_array_numel(indices) == 0) { // dispatch would fill the result with zeros
        op.saved[SAVED_INDEX] = *indices;
        return vg_op_finish(&op, vg_array_snapshot(op.ctx, rule->name, base));
    }
    vg_call call = {VG_KERNEL_SCATTER, .in = {op.in[SOURCE], [2] = *base},
                    .out = {vg_array_spec(base->dtype, base->shape)}};
    if (op.sources[SOURCE] && !indexing.adds) call.out[1] = vg_array_spec(VG_I64, base->shape);
    return finish(&op, call, indices, indices->shape, base->shape);
}

vg_tensor vg_scatter(vg_tensor input, int axis, vg_tensor index, vg_tensor source) {
    static const vg_op_rule rule = {
        "scatter",
        scatter_backward,
        {{"input", VG_INPUT_ANY}, {"indices", VG_INPUT_LABELS}, {"source", VG_INPUT_ANY}}};
    return scatter(&rule, input, (vg_indexing){axis, .allows_negative = true}, index, source);
}

vg_tensor vg_scatter_add(vg_tensor input, int axis, vg_tensor index, vg_tensor source) {
    static const vg_op_rule rule = {
        "scatter_add",
        scatter_backward,
        {{"input", VG_INPUT_ANY}, {"indices", VG_INPUT_LABELS}, {"source", VG_INPUT_ANY}}};
    return scatter(&rule, input, (vg_indexing){axis, .adds = true, .allows_negative = true}, index, source);
}

vg_tensor vg_one_hot(vg_tensor labels, int64_t classes, int axis, vg_dtype dtype) {
    static const vg_op_rule rule = {"one_hot", NULL, {{"labels", VG_INPUT_LABELS}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &labels, 1)) return vg_op_failed(&op);
    int rank = op.in[0].shape.rank;
    if (!vg_check_int(op.ctx, rule.name, "classes", classes, 1, INT64_MAX) ||
        !vg_check_int(op.ctx, rule.name, "axis", axis, -rank - 1, rank) ||
        !vg_check_dtype(op.ctx, rule.name, dtype))
        return vg_op_failed(&op);
    if (axis < 0) axis += rank + 1;
    vg_array result = {.dtype = dtype};
    if (!splice(&op, &op.in[0].shape, axis, 0, &(vg_shape){1, {classes}}, &result.shape))
        return vg_op_failed(&op);
    vg_shape seen = result.shape;
    seen.dims[axis] = 1;
    op.attributes.params.indexing = (vg_indexing){.axis = axis};
    vg_array one = single_element(op.ctx, rule.name, &result, 1);
    vg_tensor hot =
        finish(&op, (vg_call){VG_KERNEL_SCATTER, .in = {one}, .out = {result}}, &op.in[0], seen, result.shape);
    vg_array_drop(op.ctx, &one);
    return hot;
}
