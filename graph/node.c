#include "graph/node.h"

static int64_t node_bytes(int edge_count) {
    return (int64_t)(sizeof(vg_node) + (size_t)edge_count * sizeof(vg_edge));
}

void vg_node_free_saved(vg_context *ctx, vg_node *node) {
    for (int i = 0; i < VG_MAX_SAVED; i++) {
        if (!node->saved[i].buffer) continue;
        node->saved[i].buffer->tape_references--;
        vg_array_drop(ctx, &node->saved[i]);
        node->saved_freed = true;
    }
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
        vg_node_free_saved(ctx, node);
        vg_array_drop(ctx, &node->grad);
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
    node->edge_count = edge_count;
    return node;
}

void vg_walk_begin(vg_node *root, uint64_t oldest) {
    vg_node *last = root;
    for (vg_node *node = root; node; node = node->next_reached)
        for (int i = 0; i < node->edge_count; i++)
            if (vg_edge_is_live(&node->edges[i], oldest) && node->edges[i].source->waiting_consumers++ == 0)
                last = last->next_reached = node->edges[i].source;
}

void vg_walk_end(vg_context *ctx, vg_node *root) {
    for (vg_node *node = root, *next; node; node = next) {
        next = node->next_reached;
        vg_array_drop(ctx, &node->pending);
        node->waiting_consumers = 0;
        node->next_reached = node->next_ready = NULL;
    }
}

void vg_walk_arrive(vg_node **ready, vg_node *node) {
    if (--node->waiting_consumers > 0 || !node->rule) return;
    while (*ready && (*ready)->sequence > node->sequence) ready = &(*ready)->next_ready;
    node->next_ready = *ready;
    *ready = node;
}

vg_node *vg_leaf_of(const vg_slot *slot) {
    vg_node *node = (vg_node *)slot->history;
    return node && !node->rule ? node : NULL;
}

vg_array vg_share_gradient(vg_context *ctx, const char *caller, const vg_array *array, vg_tensor gradient) {
    const vg_slot *given = vg_use(ctx, gradient, caller, "gradient");
    if (!given) return (vg_array){0};
    bool same_shape = vg_shape_equal(given->array.shape, array->shape);
    if (same_shape && given->array.dtype == array->dtype) return vg_array_share(&given->array);
    vg_fail(ctx, same_shape ? VG_ERROR_ARGUMENT : VG_ERROR_SHAPE,
            "%s: the tensor is %s %s, but gradient is %s %s", caller, vg_dtype_name(array->dtype),
            vg_show_shape(&array->shape).text, vg_dtype_name(given->array.dtype),
            vg_show_shape(&given->array.shape).text);
    return (vg_array){0};
}
