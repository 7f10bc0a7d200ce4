// What the tape needs of custom ops.
#ifndef VG_GRAPH_CUSTOM_H
#define VG_GRAPH_CUSTOM_H

#include "graph/node.h"
#include "voxgrad/custom.h"

// vg_node_differentiate for a custom op.
void vg_custom_differentiate(vg_node *node, const vg_array *grads, uint64_t oldest);

// NULL is ignored.
void vg_custom_call_free(vg_custom_call *call);

#endif
