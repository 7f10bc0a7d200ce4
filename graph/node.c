#include "graph/node.h"

#include <inttypes.h>
#include <string.h>

#include "graph/custom.h"
#include "graph/debug/trace.h"
#include "graph/recompute.h"

static int64_t node_bytes(int edge_count) {
    return (int64_t)(sizeof(vg_node) + (size_t)edge_count * sizeof(vg_edge));
}

// Their descriptions, and then their gradients.
static int64_t outputs_bytes(int count) {
    return 2 * (int64_t)sizeof(vg_array) * count;
}

// A work list instead of recursion, because a chain of ops can be longer than the stack is deep.
static void destroy(vg_context *ctx, vg_history *history) {
    vg_node *doomed = (vg_node *)history;
    doomed->next_ready = NULL;
    while (doomed) {
        vg_node *node = doomed;
        doomed = node->next_ready;
        for (int i = 0; i < node->edge_count; i++) {
            vg_node *source = node->edges[i].source;
            if (!source || --source->history.references > 0) continue;
            source->next_ready = doomed;
            doomed = source;
        }
        vg_recompute_leave(ctx, node);
        vg_custom_call_free(node->custom);
        vg_saved_release_all(ctx, &node->saved);
        vg_list_free(ctx, &node->saved);
        vg_array_drop(ctx, &node->grad);
        if (node->output_count > 1) vg_give_record(ctx, node->outputs, outputs_bytes(node->output_count));
        vg_give_record(ctx, node, node_bytes(node->edge_count));
    }
}

vg_node *vg_node_create(vg_context *ctx, const vg_op_rule *rule, const vg_array *output, int edge_count) {
    vg_node *node = vg_take_record(ctx, node_bytes(edge_count), "tape");
    if (!node) return NULL;
    node->history = (vg_history){1, destroy};
    node->rule = rule;
    node->sequence = ctx->nodes_recorded++;
    node->output = vg_array_like(output);
    node->output_count = 1;
    node->outputs = &node->output;
    node->output_grads = &node->pending;
    node->edge_count = edge_count;
    return node;
}

bool vg_node_set_output_count(vg_context *ctx, vg_node *node, int count) {
    if (count == 1) return true;
    vg_array *arrays = vg_take_record(ctx, outputs_bytes(count), "tape");
    if (!arrays) return false;
    node->output_count = count;
    node->outputs = arrays;
    node->output_grads = arrays + count;
    return true;
}

vg_node *vg_result_node(vg_context *ctx, vg_node *op, int index) {
    static const vg_op_rule rule = {.name = "result"};
    vg_node *node = vg_node_create(ctx, &rule, &op->outputs[index], 1);
    if (!node) return NULL;
    node->is_result = true;
    node->result_index = index;
    vg_node_connect(node, 0, &op->outputs[index], &op->history);
    return node;
}

void vg_node_drop_output_grads(vg_context *ctx, vg_node *node) {
    for (int i = 0; i < node->output_count; i++) vg_array_drop(ctx, &node->output_grads[i]);
}

void vg_node_connect(vg_node *node, int index, const vg_array *input, vg_history *source) {
    node->edges[index] = (vg_edge){.source = (vg_node *)source, .input = vg_array_like(input)};
    if (source) source->references++;
}

void vg_node_recorded(vg_context *ctx, vg_node *node, const vg_array *inputs, const vg_array *outputs) {
    vg_recompute_notice(ctx, node, &outputs[0]);
    vg_trace_notice(ctx, node, inputs, outputs);
}

vg_input_name vg_name_of_input(const vg_op_rule *rule, int index) {
    vg_input_name name;
    if (index < VG_MAX_INPUTS && rule->inputs[index].name)
        snprintf(name.text, sizeof name.text, "%s", rule->inputs[index].name);
    else
        snprintf(name.text, sizeof name.text, "%d", index);
    return name;
}

const vg_slot *vg_use_input(vg_context *ctx, const char *caller, const vg_tensor *inputs, int64_t index) {
    char name[32];
    snprintf(name, sizeof name, "input %" PRId64, index);
    const vg_slot *slot = vg_is_none(inputs[index]) ? NULL : vg_use(ctx, inputs[index], caller, name);
    return slot && vg_check_no_adapter(ctx, slot, caller, name) ? slot : NULL;
}

vg_node *vg_leaf_of(const vg_slot *slot) {
    vg_node *node = (vg_node *)slot->history;
    return node && !node->rule ? node : NULL;
}

vg_array vg_share_gradient(vg_context *ctx, const char *caller, const vg_array *array, vg_tensor gradient) {
    const vg_slot *given = vg_use(ctx, gradient, caller, "gradient");
    if (!given) return (vg_array){0};
    bool same_shape = vg_shape_equal(given->array.shape, array->shape);
    if (same_shape && given->array.dtype == array->dtype) return vg_array_snapshot(ctx, caller, &given->array);
    vg_fail(ctx, same_shape ? VG_ERROR_ARGUMENT : VG_ERROR_SHAPE,
            "%s: the tensor is %s %s, but gradient is %s %s", caller, vg_dtype_name(array->dtype),
            vg_show_shape(&array->shape).text, vg_dtype_name(given->array.dtype),
            vg_show_shape(&given->array.shape).text);
    return (vg_array){0};
}

vg_contents vg_contents_of(vg_context *ctx, const vg_array *array, bool takes_gradient) {
    return (vg_contents){vg_array_share(array),
                         takes_gradient ? (vg_history *)vg_node_create(ctx, NULL, array, 0) : NULL};
}

void vg_contents_drop(vg_context *ctx, vg_contents *contents) {
    vg_array_drop(ctx, &contents->array);
    vg_history_release(ctx, contents->history);
    contents->history = NULL;
}

void vg_contents_swap(vg_tensor tensor, vg_contents *contents) {
    if (!vg_is_valid(tensor) || !contents->array.buffer) return;
    vg_slot *slot = &tensor.context->tensors.slots[tensor.slot];
    vg_contents former = {slot->array, slot->history};
    slot->array = contents->array;
    slot->history = contents->history;
    *contents = former;
}

void vg_explain_error(vg_context *ctx, const char *name, const char *activity) {
    if (vg_ok(ctx)) return;
    char cause[sizeof ctx->message];
    memcpy(cause, ctx->message, sizeof cause);
    int length = snprintf(ctx->message, sizeof ctx->message, "%.100s: %.100s: ", name, activity);
    snprintf(ctx->message + length, sizeof ctx->message - (size_t)length, "%s", cause);
    vg_make_printable(ctx->message);
}
