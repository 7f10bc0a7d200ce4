#include "graph/op.h"

#include <inttypes.h>

#include "graph/debug/nan.h"

static bool refuse_quantized(const vg_op *op, int index, const vg_slot *slot) {
    const char *name = op->rule->name, *argument = op->rule->inputs[index].name;
    if (slot->owner != VG_OWNER_MODULE)
        return vg_fail(op->ctx, VG_ERROR_ARGUMENT, "%s: %s is %s, which only a weight may be; see vg_cast",
                       name, argument, vg_dtype_name(slot->array.dtype));
    return vg_fail(
        op->ctx, VG_ERROR_ARGUMENT,
        "%s: %s is %s, which only a weight may be: parameter %s was quantized, so only vg_linear, the "
        "convolutions and vg_embedding take it. Leave it out of the pattern of vg_module_quantize, or see "
        "vg_cast",
        name, argument, vg_dtype_name(slot->array.dtype), vg_show_shape(&slot->array.shape).text);
}

static bool check_type(const vg_op *op, int index, const vg_slot *slot) {
    const char *name = op->rule->name, *argument = op->rule->inputs[index].name;
    vg_input_kind kind = op->rule->inputs[index].kind;
    vg_dtype dtype = op->in[index].dtype, first = op->in[0].dtype;
    if (vg_is_quantized(dtype)) return kind == VG_INPUT_WEIGHT || refuse_quantized(op, index, slot);
    if (kind == VG_INPUT_LABELS)
        return !vg_is_floating(dtype) ||
               vg_fail(op->ctx, VG_ERROR_ARGUMENT, "%s: %s must be of an integer type, but are %s; see vg_cast",
                       name, argument, vg_dtype_name(dtype));
    if (kind != VG_INPUT_ANY && !vg_is_floating(dtype))
        return vg_fail(op->ctx, VG_ERROR_ARGUMENT, "%s: %s must be f32 or f64, but is %s; see vg_cast", name,
                       argument, vg_dtype_name(dtype));
    return dtype == first ||
           vg_fail(op->ctx, VG_ERROR_ARGUMENT, "%s: %s is %s, but %s is %s; see vg_cast", name, argument,
                   vg_dtype_name(dtype), op->rule->inputs[0].name, vg_dtype_name(first));
}

bool vg_op_begin(vg_op *op, const vg_op_rule *rule, const vg_tensor *inputs, int count) {
    *op = (vg_op){.rule = rule, .count = count, .algorithm = "view"};
    for (int i = 0; i < count && !op->ctx; i++) op->ctx = inputs[i].context;
    for (int i = 0; i < count; i++) {
        if (vg_is_none(inputs[i]) && rule->inputs[i].kind == VG_INPUT_OPTIONAL) continue;
        const vg_slot *slot = vg_use(op->ctx, inputs[i], rule->name, rule->inputs[i].name);
        if (!slot || !vg_check_no_adapter(op->ctx, slot, rule->name, rule->inputs[i].name)) return false;
        op->in[i] = slot->array;
        op->sources[i] = op->ctx->grad_enabled ? slot->history : NULL;
        if (!check_type(op, i, slot)) return false;
    }
    vg_op_observer *observer = op->ctx ? op->ctx->tape.observer : NULL;
    if (observer) observer->begin(observer, op, inputs);
    return !observer || vg_ok(op->ctx);
}

bool vg_op_check_vector(const vg_op *op, int index, int64_t length, const char *why) {
    const vg_array *vector = &op->in[index];
    if (!vg_array_present(vector) || vg_shape_equal(vector->shape, VG_SHAPE(length))) return true;
    return vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: %s must be [%" PRId64 "], %s, but is %s", op->rule->name,
                   op->rule->inputs[index].name, length, why, vg_show_shape(&vector->shape).text);
}

void vg_op_run(vg_op *op, vg_call *call) {
    call->params = op->attributes.params;
    op->algorithm = vg_run(op->ctx, op->rule->name, call);
}

static vg_node *record(const vg_op *op, const vg_array *output) {
    vg_node *node = vg_node_create(op->ctx, op->rule, output, op->count);
    if (!node) return NULL;
    node->algorithm = op->algorithm;
    node->attributes = op->attributes;
    for (int i = 0; i < op->count; i++) vg_node_connect(node, i, &op->in[i], op->sources[i]);
    int saved_count = VG_MAX_SAVED;
    while (saved_count > 0 && !op->saved[saved_count - 1].buffer) saved_count--;
    for (int i = 0; i < saved_count; i++) {
        vg_saved *saved = VG_LIST_ADD(op->ctx, &node->saved, vg_saved);
        if (saved) *saved = (op->saved_by_value >> i & 1 ? vg_saved_value : vg_saved_hold)(&op->saved[i]);
    }
    vg_node_recorded(op->ctx, node, op->in, output);
    return node;
}

vg_tensor vg_op_finish(vg_op *op, vg_array output) {
    vg_op_observer *observer = op->ctx->tape.observer;
    if (observer) return observer->finish(observer, op, output);
    vg_detect_in_output(op->ctx, op->rule, op->in, op->count, &output);
    bool takes_gradient = false;
    for (int i = 0; i < op->count; i++) takes_gradient |= op->sources[i] != NULL;
    vg_node *node =
        takes_gradient && vg_ok(op->ctx) && vg_is_floating(output.dtype) ? record(op, &output) : NULL;
    return vg_tensor_adopt(op->ctx, output, (vg_history *)node);
}

vg_tensor vg_op_finish_with(vg_op *op, vg_call call) {
    vg_op_run(op, &call);
    return vg_op_finish(op, call.out[0]);
}

vg_tensor vg_op_finish_composed(const vg_op *op, vg_tensor result) {
    vg_op_observer *observer = op->ctx->tape.observer;
    if (!observer || !vg_ok(op->ctx)) return result;
    vg_array output = vg_array_share(&vg_slot_at(result)->array);
    vg_tensor_destroy(result);
    return observer->finish(observer, op, output);
}

void vg_step_run(vg_step *step, int index, vg_call call) {
    if (!step->needs[index]) return;
    if (!vg_array_present(&call.out[0])) call.out[0] = step->input_grads[index];
    call.gives_gradient = true;
    step->algorithms[index] = vg_run(step->ctx, step->name, &call);
    step->input_grads[index].buffer = call.out[0].buffer;
    step->input_grads[index].layout = call.out[0].layout;
}

void vg_step_pass(vg_step *step, int index, const vg_array *grad) {
    if (!step->needs[index]) return;
    step->input_grads[index] = vg_array_share(grad);
    step->algorithms[index] = "view";
}

void vg_step_done_with(vg_step *step, int index) {
    vg_node *node = step->spent;
    if (!node || index >= node->saved.count) return;
    node->saved_freed = true;
    vg_saved_release(step->ctx, VG_LIST_ITEM(node->saved, vg_saved, index));
}
