// Finding an operator, and what its function has of the running instruction.
#include "program/operators.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/text.h"
#include "voxgrad/autograd.h"

static const vg_operator *const tables[] = {
    vg_arithmetic_operators, vg_activation_operators, vg_reduction_operators, vg_shape_operators,
    vg_creation_operators,   vg_index_operators,      vg_window_operators,    vg_resize_operators,
    vg_grid_operators,       vg_norm_operators,       vg_product_operators,   vg_attention_operators,
    vg_search_operators};

const vg_operator *vg_find_operator(const char *name) {
    for (int i = 0; i < VG_COUNT_OF(tables); i++)
        for (const vg_operator *op = tables[i]; op->name; op++)
            if (op->name[0] == name[0] && strcmp(op->name, name) == 0) return op;
    return NULL;
}

const vg_operator *vg_operator_at(int64_t index) {
    for (int i = 0; i < VG_COUNT_OF(tables); i++)
        for (const vg_operator *op = tables[i]; op->name; op++)
            if (!vg_is_own_operator(op) && index-- == 0) return op;
    return NULL;
}

static bool is_setting(const vg_execution *run, int index) {
    return index < 32 && run->instruction->op->settings >> index & 1;
}

vg_tensor vg_apply_operator(vg_execution *run) {
    const vg_operator *op = run->instruction->op;
    vg_tensor result = op->run(run);
    if (!(op->flags & VG_OP_THROUGH_F64) || !vg_ok(run->ctx)) return result;
    vg_dtype dtype = vg_dtype_of(vg_tensor_of_value(run, run->instruction->inputs[0]));
    return !vg_is_floating(dtype) && vg_is_floating(vg_dtype_of(result)) ? vg_cast(result, dtype) : result;
}

// ---- Operands and results ----

vg_tensor vg_tensor_of_value(const vg_execution *run, const vg_value *value) {
    if (value->role == VG_VALUE_PARAMETER) return value->tensor;
    if (value->role != VG_VALUE_CONSTANT) return value->live;
    vg_dtype dtype = vg_type_in_pass(run, value->dtype);
    return dtype == value->dtype ? value->tensor : vg_cast(value->tensor, dtype);
}

vg_tensor vg_operand(const vg_execution *run, int index) {
    const vg_value *value = vg_input_of(run->instruction, index);
    if (!value) return VG_NONE;
    vg_tensor tensor = vg_tensor_of_value(run, value);
    bool widens = run->instruction->op->flags & VG_OP_THROUGH_F64 && !is_setting(run, index) &&
                  vg_traits_of(vg_dtype_of(tensor))->kind == VG_KIND_INTEGER;
    return widens ? vg_cast(tensor, VG_F64) : tensor;
}

bool vg_is_static_scalar(const vg_execution *run, int index, int rank, double *number) {
    const vg_value *value = vg_input_of(run->instruction, index);
    if (!value || !value->is_static) return false;
    vg_tensor tensor = vg_is_constant(value) ? value->tensor : value->live;
    if (vg_numel(tensor) != 1 || vg_shape_of(tensor).rank > rank) return false;
    *number = vg_item(tensor);
    return vg_ok(run->ctx);
}

const void *vg_read_setting(vg_execution *run, int index, vg_dtype dtype, int64_t *count) {
    const vg_value *value = vg_input_of(run->instruction, index);
    *count = -1;
    if (!value) return NULL;
    vg_tensor tensor = vg_tensor_of_value(run, value);
    if (dtype == VG_I64 && vg_is_floating(vg_dtype_of(tensor)))
        vg_refuse(run, VG_ERROR_FORMAT, "input %d must be of an integer type", index);
    run->has_read_values |= !value->is_static && !vg_is_constant(value);
    vg_check_no_gradient(run, tensor, "a size or a setting");
    const void *values = vg_host_values(tensor, dtype);
    *count = vg_ok(run->ctx) ? vg_numel(tensor) : 0;
    return values;
}

vg_ints vg_ints_operand(vg_execution *run, int index) {
    int64_t count;
    const int64_t *values = vg_read_setting(run, index, VG_I64, &count);
    vg_ints list = {.count = count < 0 ? -1 : 0};
    if (count > VG_COUNT_OF(list.items))
        vg_refuse(run, VG_ERROR_UNSUPPORTED,
                  "input %d has %" PRId64 " values, but tensors have at most %d axes", index, count,
                  VG_MAX_RANK);
    else
        for (; values && list.count < count; list.count++) list.items[list.count] = values[list.count];
    return list;
}

double vg_real_operand(vg_execution *run, int index, double fallback) {
    int64_t count;
    const double *values = vg_read_setting(run, index, VG_F64, &count);
    if (count >= 0 && count != 1)
        vg_refuse(run, VG_ERROR_SHAPE, "input %d must be one number, but has %" PRId64, index, count);
    return values && count == 1 ? values[0] : fallback;
}

bool vg_wants_result(const vg_execution *run, int index) {
    const vg_instruction *instruction = run->instruction;
    return index < instruction->output_count && instruction->outputs[index] &&
           instruction->outputs[index]->readers > 0;
}

void vg_give_result(const vg_execution *run, int index, vg_tensor tensor) {
    if (!vg_wants_result(run, index)) return;
    const vg_slot *slot = vg_use(run->ctx, tensor, "forward", "the result");
    if (!slot) return;
    // Each value needs a handle of its own, since it is released on its own.
    if (slot->owner != run->ctx->tensors.depth) tensor = vg_reshape(tensor, vg_shape_of(tensor));
    if (vg_ok(run->ctx)) run->instruction->outputs[index]->live = vg_keep(tensor);
}

vg_tensor vg_refuse(const vg_execution *run, vg_status status, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vg_format_message(text, sizeof text, format, arguments);
    va_end(arguments);
    vg_fail(run->ctx, status, "%s", text);
    return vg_failed(run);
}

// ---- Axes and shapes ----

int vg_axis_within(const vg_execution *run, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    vg_refuse(run, VG_ERROR_SHAPE, "axis %" PRId64 " is out of range for %d axes", axis, rank);
    return 0;
}

vg_axes vg_axes_within(const vg_execution *run, const vg_ints *list, int rank) {
    vg_axes axes = {0};
    unsigned seen = 0;
    for (int i = 0; i < (list->count < 0 ? rank : list->count) && vg_ok(run->ctx); i++) {
        int axis = list->count < 0 ? i : vg_axis_within(run, list->items[i], rank);
        if (seen >> axis & 1)
            vg_refuse(run, VG_ERROR_SHAPE, "axis %d is listed twice", axis);
        else
            axes.items[axes.count++] = axis;
        seen |= 1U << axis;
    }
    return axes;
}

int vg_axis_attribute(const vg_execution *run, int64_t fallback, int rank) {
    return vg_axis_within(run, vg_int_attribute(run->instruction, "axis", fallback), rank);
}

vg_shape vg_shape_of_ints(const vg_execution *run, const vg_ints *list) {
    if (list->count >= 0 && list->count <= VG_MAX_RANK) return vg_shape_from(list->count, list->items);
    vg_refuse(run, VG_ERROR_UNSUPPORTED, "the result has %d axes, but tensors have at most %d", list->count,
              VG_MAX_RANK);
    return VG_SCALAR;
}

vg_shape vg_common_shape(const vg_execution *run, vg_shape a, vg_shape b) {
    vg_shape common;
    if (vg_broadcast_shapes(&a, &b, &common)) return common;
    vg_refuse(run, VG_ERROR_SHAPE, "shapes %s and %s do not broadcast", vg_show_shape(&a).text,
              vg_show_shape(&b).text);
    return VG_SCALAR;
}

vg_tensor vg_permute_if_needed(vg_tensor tensor, vg_axes order) {
    bool moves = order.count != vg_shape_of(tensor).rank;
    for (int i = 0; i < order.count; i++) moves |= order.items[i] != i;
    return moves ? vg_permute(tensor, order) : tensor;
}

vg_tensor vg_swap_last_axes(vg_tensor tensor) {
    vg_axes order = {.count = (int)vg_max(vg_shape_of(tensor).rank, 2)};
    for (int i = 0; i < order.count; i++) order.items[i] = i < order.count - 2 ? i : 2 * order.count - 3 - i;
    return vg_permute(tensor, order);
}

vg_tensor vg_as_volume(const vg_execution *run, vg_tensor tensor) {
    vg_shape shape = vg_shape_of(tensor);
    if (shape.rank < 3 || shape.rank > 5)
        return vg_refuse(run, VG_ERROR_UNSUPPORTED, "needs 1 to 3 axes after batch and channels, but has %s",
                         vg_show_shape(&shape).text);
    vg_shape volume = VG_SHAPE(shape.dims[0], shape.dims[1], 1, 1, 1);
    for (int axis = 2; axis < shape.rank; axis++) volume.dims[axis + 5 - shape.rank] = shape.dims[axis];
    return vg_reshape_if_needed(tensor, volume);
}

vg_tensor vg_from_volume(vg_tensor volume, int rank) {
    vg_shape shape = vg_shape_of(volume);
    if (shape.rank != 5 || rank < 3 || rank >= 5) return volume;
    for (int axis = 2; axis < rank; axis++) shape.dims[axis] = shape.dims[axis + 5 - rank];
    return vg_reshape(volume, vg_shape_from(rank, shape.dims));
}

bool vg_axis_spares_batch(const vg_instruction *instruction) {
    int64_t axis = vg_int_attribute(instruction, "axis", 0);
    return axis > 0 || axis == -1;
}

// ---- Computing on the host ----

// A tensor of the scope holds the array, so that no caller has to drop it.
static void *held_by_scope(vg_context *ctx, vg_array array, vg_tensor *holder) {
    void *values = vg_array_data(&array);
    *holder = vg_tensor_adopt(ctx, array, NULL);
    return vg_ok(ctx) ? values : NULL;
}

const void *vg_host_values(vg_tensor tensor, vg_dtype dtype) {
    vg_context *ctx = tensor.context;
    const vg_slot *slot = vg_use(ctx, tensor, "forward", "an operand");
    vg_tensor holder;
    return slot ? held_by_scope(ctx, vg_array_on_host(ctx, "forward", &slot->array, dtype), &holder) : NULL;
}

void *vg_host_result(vg_context *ctx, vg_dtype dtype, vg_shape shape, vg_tensor *result) {
    vg_array array = vg_array_spec(dtype, shape);
    if (vg_ok(ctx)) vg_array_allocate(ctx, "forward", &array);
    return held_by_scope(ctx, array, result);
}

vg_tensor vg_count_up(vg_context *ctx, vg_shape shape) {
    vg_tensor result;
    int64_t *numbers = vg_host_result(ctx, VG_I64, shape, &result);
    for (int64_t i = 0, count = numbers ? vg_shape_numel(&shape) : 0; i < count; i++) numbers[i] = i;
    return result;
}

bool vg_check_no_gradient(const vg_execution *run, vg_tensor tensor, const char *what) {
    if (run->ctx->grad_enabled && vg_is_valid(tensor) && vg_requires_grad(tensor))
        vg_refuse(run, VG_ERROR_UNSUPPORTED,
                  "%s has no gradient, but an operand needs one; see vg_no_grad_begin", what);
    return vg_ok(run->ctx);
}
