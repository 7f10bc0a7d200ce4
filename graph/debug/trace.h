// The values that went into and came out of each recorded op, which the gradient checker compares between runs.
#ifndef VG_GRAPH_DEBUG_TRACE_H
#define VG_GRAPH_DEBUG_TRACE_H

#include "graph/node.h"

typedef struct vg_traced_op {
    vg_node *node;
    vg_array *values; // one per edge, and then the output
} vg_traced_op;

static inline const vg_array *vg_traced_output(const vg_traced_op *op) {
    return &op->values[op->node->edge_count];
}

// Adds the op to `ctx->tape.trace`, a list of vg_traced_op, if that is set.
void vg_trace_notice(vg_context *ctx, vg_node *node, const vg_array *inputs, const vg_array *output);

void vg_trace_free(vg_context *ctx, vg_list *trace);

#endif
