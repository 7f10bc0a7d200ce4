// The values that went into and came out of each recorded op, which the gradient checker compares between runs.
#ifndef VG_GRAPH_DEBUG_TRACE_H
#define VG_GRAPH_DEBUG_TRACE_H

#include "graph/node.h"

typedef struct vg_traced_op {
    vg_node *node;
    vg_array *values; // one per edge, and then one per output
} vg_traced_op;

static inline int vg_traced_count(const vg_node *node) {
    return node->edge_count + node->output_count;
}

static inline const vg_array *vg_traced_output(const vg_traced_op *op, int index) {
    return &op->values[op->node->edge_count + index];
}

// Adds the op to `ctx->tape.trace`, a list of vg_traced_op, if that is set.
void vg_trace_notice(vg_context *ctx, vg_node *node, const vg_array *inputs, const vg_array *outputs);

void vg_trace_free(vg_context *ctx, vg_list *trace);

#endif
