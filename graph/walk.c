// Finding the nodes behind a tensor, and putting them in order.
#include <stdlib.h>

#include "graph/node.h"

bool vg_walk_begin(vg_context *ctx, const char *caller, vg_node *root, uint64_t oldest) {
    uint64_t first_free = ctx->tape.first_free_node;
    bool allowed = root->sequence >= first_free;
    vg_node *last = root;
    for (vg_node *node = root; node && allowed; node = node->next_reached)
        for (int i = 0; i < node->edge_count && allowed; i++) {
            vg_node *source = node->edges[i].source;
            if (!vg_edge_is_live(&node->edges[i], oldest)) continue;
            allowed = source->sequence >= first_free;
            if (allowed && source->waiting_consumers++ == 0) last = last->next_reached = source;
        }
    if (allowed) return true;
    if (root->sequence >= first_free) vg_walk_end(ctx, root);
    return vg_fail(
        ctx, VG_ERROR_TAPE,
        "%s: tensor %s depends on one whose history is older than the backward pass that is running; "
        "use vg_detach",
        caller, vg_show_shape(&root->output.shape).text);
}

void vg_walk_end(vg_context *ctx, vg_node *root) {
    for (vg_node *node = root, *next; node; node = next) {
        next = node->next_reached;
        vg_node_drop_output_grads(ctx, node);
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

static int oldest_first(const void *a, const void *b) {
    uint64_t first = (*(vg_node *const *)a)->sequence, second = (*(vg_node *const *)b)->sequence;
    return (first > second) - (first < second);
}

vg_list vg_list_nodes(vg_context *ctx, const char *caller, vg_node *root, uint64_t oldest) {
    vg_list nodes = {0};
    if (!root || root->sequence < oldest || !vg_walk_begin(ctx, caller, root, oldest)) return nodes;
    for (vg_node *node = root, **item; node && (item = VG_LIST_ADD(ctx, &nodes, vg_node *));) {
        *item = node;
        node = node->next_reached;
    }
    vg_walk_end(ctx, root);
    if (!vg_ok(ctx)) vg_list_free(ctx, &nodes);
    if (nodes.count) qsort(nodes.items, (size_t)nodes.count, sizeof(vg_node *), oldest_first);
    return nodes;
}

int64_t vg_find_node(const vg_list *nodes, const vg_node *node) {
    vg_node **items = nodes->items;
    vg_node **found =
        items ? bsearch(&node, items, (size_t)nodes->count, sizeof(vg_node *), oldest_first) : NULL;
    return found ? found - items : -1;
}
