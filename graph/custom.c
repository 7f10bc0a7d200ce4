// Custom ops. A call's record outlives the forward pass as part of its node.
#include "graph/custom.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "graph/debug/nan.h"
#include "voxgrad/autograd.h"

enum { LONGEST_NAME = 63 };
static const char *const caller = "custom_apply";

struct vg_custom_call {
    vg_resource resource; // in the context's list while the state is yet to be released
    vg_context *ctx;
    vg_custom_op op;
    vg_op_rule rule;
    char name[LONGEST_NAME + 1];
    vg_node *node; // made before forward runs, because it describes the inputs and takes what is saved
    bool in_backward;
    uint64_t oldest; // of the nodes that the gradient goes to
    max_align_t state[];
};

static int64_t call_bytes(const vg_custom_op *op) {
    return (int64_t)(sizeof(vg_custom_call) + op->state_bytes);
}

static void release_state(vg_resource *resource) {
    vg_custom_call *call = (vg_custom_call *)resource;
    vg_resource_remove(call->ctx, resource);
    call->op.release(call->state);
    call->op.release = NULL;
}

void vg_custom_call_free(vg_custom_call *call) {
    if (!call) return;
    if (call->op.release) release_state(&call->resource);
    vg_give_record(call->ctx, call, call_bytes(&call->op));
}

static bool check_op(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs) {
    if (!op->name || !*op->name || strlen(op->name) > LONGEST_NAME)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the op's name must have 1 to %d bytes, but is \"%s\"",
                       caller, LONGEST_NAME, op->name ? op->name : "");
    if (!op->forward || (!inputs.items && inputs.count))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is NULL", op->name, op->forward ? "inputs" : "forward");
    return VG_CHECK_RESERVED(ctx, op->name, op) &&
           vg_check_int(ctx, op->name, "the number of inputs", inputs.count, 0, VG_CUSTOM_MAX_INPUTS) &&
           vg_check_int(ctx, op->name, "state_bytes", (int64_t)op->state_bytes, 0, INT32_MAX);
}

static vg_node *create_node(vg_context *ctx, const vg_custom_op *op, int input_count, const void *state) {
    vg_node *node = vg_node_create(ctx, NULL, &(vg_array){0}, input_count);
    vg_custom_call *call = node ? vg_take_record(ctx, call_bytes(op), op->name) : NULL;
    if (!call) {
        vg_history_release(ctx, (vg_history *)node);
        return NULL;
    }
    *call = (vg_custom_call){.ctx = ctx, .op = *op, .rule.name = call->name, .node = node};
    snprintf(call->name, sizeof call->name, "%s", op->name);
    if (state) memcpy(call->state, state, op->state_bytes);
    if (op->release) vg_resource_add(ctx, &call->resource, release_state);
    node->rule = &call->rule;
    node->custom = call;
    node->algorithm = "custom";
    return node;
}

// Fills `arrays` with shares of the inputs. Returns whether one of them takes a gradient.
static bool connect_inputs(vg_context *ctx, vg_node *node, const vg_tensor *inputs, vg_array *arrays) {
    bool takes_gradient = false;
    for (int i = 0; i < node->edge_count; i++) {
        const vg_slot *slot = vg_use_input(ctx, node->rule->name, inputs, i);
        if (!slot) continue;
        arrays[i] = vg_array_share(&slot->array);
        vg_node_connect(node, i, &slot->array, ctx->grad_enabled ? slot->history : NULL);
        takes_gradient |= node->edges[i].source != NULL;
    }
    return takes_gradient;
}

static vg_array run_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_context *ctx = call->ctx;
    if (!vg_ok(ctx)) return (vg_array){0};
    vg_scope scope = vg_no_grad_begin(ctx);
    ctx->tape.callback_depth++;
    vg_tensor result = vg_ok(ctx) ? call->op.forward(call, inputs) : VG_NONE;
    ctx->tape.callback_depth--;
    vg_explain_error(ctx, call->name, "forward");
    const vg_slot *slot = vg_use(ctx, result, call->name, "what forward returned");
    vg_array output = slot ? vg_array_share(&slot->array) : (vg_array){0};
    vg_scope_end(scope);
    return output;
}

vg_tensor vg_custom_apply(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs, const void *state) {
    if (!op) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: op is NULL", caller);
    vg_node *node = op && check_op(ctx, op, inputs) ? create_node(ctx, op, (int)inputs.count, state) : NULL;
    if (!node) return vg_failed_tensor(ctx);
    int64_t bytes = inputs.count * (int64_t)sizeof(vg_array);
    vg_array *arrays = vg_take_record(ctx, bytes, op->name);
    bool takes_gradient = arrays && connect_inputs(ctx, node, inputs.items, arrays);
    vg_array output = run_forward(node->custom, inputs.items);
    vg_detect_in_output(ctx, node->rule, arrays, node->edge_count, &output);
    node->output = vg_array_like(&output);
    if (takes_gradient && vg_ok(ctx) && vg_is_floating(output.dtype)) {
        vg_node_recorded(ctx, node, arrays, &output);
    } else {
        vg_history_release(ctx, &node->history);
        node = NULL;
    }
    for (int64_t i = 0; arrays && i < inputs.count; i++) vg_array_drop(ctx, &arrays[i]);
    vg_give_record(ctx, arrays, bytes);
    return vg_tensor_adopt(ctx, output, (vg_history *)node);
}

static void take_gradient(vg_custom_call *call, int index, vg_tensor given) {
    vg_edge *edge = &call->node->edges[index];
    if (vg_is_none(given)) given = vg_zeros(call->ctx, edge->input.dtype, edge->input.shape);
    char culprit[LONGEST_NAME + 40];
    snprintf(culprit, sizeof culprit, "%s: backward, for input %d", call->name, index);
    edge->grad = vg_share_gradient(call->ctx, culprit, &edge->input, given);
    edge->algorithm = "custom";
}

void vg_custom_differentiate(vg_node *node, const vg_array *grad, uint64_t oldest) {
    vg_custom_call *call = node->custom;
    vg_context *ctx = call->ctx;
    if (!call->op.backward) {
        vg_fail(ctx, VG_ERROR_TAPE, "backward: the custom op %s has no backward function", call->name);
        return;
    }
    int64_t bytes = node->edge_count * (int64_t)sizeof(vg_tensor);
    vg_tensor *input_grads = vg_take_record(ctx, bytes, call->name);
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_tensor given = vg_tensor_adopt(ctx, vg_array_share(grad), NULL);
    call->in_backward = true;
    call->oldest = oldest;
    ctx->tape.callback_depth++;
    if (vg_ok(ctx)) call->op.backward(call, given, input_grads);
    ctx->tape.callback_depth--;
    vg_explain_error(ctx, call->name, "backward");
    for (int i = 0; input_grads && i < node->edge_count; i++)
        if (vg_edge_is_live(&node->edges[i], oldest)) take_gradient(call, i, input_grads[i]);
    vg_scope_end(scope);
    vg_give_record(ctx, input_grads, bytes);
}

vg_context *vg_custom_context(const vg_custom_call *call) {
    return call ? call->ctx : NULL;
}

void *vg_custom_state(vg_custom_call *call) {
    return call ? call->state : NULL;
}

int64_t vg_custom_input_count(const vg_custom_call *call) {
    return call ? call->node->edge_count : 0;
}

static bool check_index(const vg_custom_call *call, const char *function, int64_t index, int64_t count,
                        const char *things) {
    return (index >= 0 && index < count) ||
           vg_fail(call->ctx, VG_ERROR_ARGUMENT, "%s: index is %" PRId64 ", but the call has %" PRId64 " %s",
                   function, index, count, things);
}

static const vg_edge *edge_at(const vg_custom_call *call, const char *function, int64_t index) {
    return call && check_index(call, function, index, call->node->edge_count, "inputs")
               ? &call->node->edges[index]
               : NULL;
}

vg_shape vg_custom_input_shape(const vg_custom_call *call, int64_t index) {
    const vg_edge *edge = edge_at(call, "custom_input_shape", index);
    return edge ? edge->input.shape : VG_SCALAR;
}

vg_dtype vg_custom_input_dtype(const vg_custom_call *call, int64_t index) {
    const vg_edge *edge = edge_at(call, "custom_input_dtype", index);
    return edge ? edge->input.dtype : VG_NO_DTYPE;
}

bool vg_custom_needs_grad(const vg_custom_call *call, int64_t index) {
    const vg_edge *edge = edge_at(call, "custom_needs_grad", index);
    return edge && vg_edge_is_live(edge, call->oldest);
}

int64_t vg_custom_save(vg_custom_call *call, vg_tensor tensor) {
    if (!call) return -1;
    vg_context *ctx = call->ctx;
    if (call->in_backward) vg_fail(ctx, VG_ERROR_ARGUMENT, "custom_save: only forward can save tensors");
    const vg_slot *slot = vg_is_none(tensor) ? NULL : vg_use(ctx, tensor, "custom_save", "tensor");
    if (vg_ok(ctx)) vg_saved_add(ctx, &call->node->saved, slot ? &slot->array : &(vg_array){0});
    return vg_ok(ctx) ? call->node->saved.count - 1 : -1;
}

vg_tensor vg_custom_saved(vg_custom_call *call, int64_t index) {
    if (!call || !check_index(call, "custom_saved", index, call->node->saved.count, "saved tensors"))
        return vg_failed_tensor(vg_custom_context(call));
    const vg_array *array = &VG_LIST_ITEM(call->node->saved, vg_saved, index)->array;
    if (!array->buffer) return VG_NONE;
    // With a second tensor on them, a write to the first copies the values and leaves the tape's alone.
    vg_tensor_adopt(call->ctx, vg_array_share(array), NULL);
    return vg_tensor_adopt(call->ctx, vg_array_share(array), NULL);
}
