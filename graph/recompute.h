// What the tape and modules need of recomputations.
#ifndef VG_GRAPH_RECOMPUTE_H
#define VG_GRAPH_RECOMPUTE_H

#include "graph/node.h"

// For each new node: if a recomputation's function is running, takes away what the node saved.
void vg_recompute_notice(vg_context *ctx, vg_node *node, const vg_array *output);

// If a recomputation took the node's saved values, runs its function again and gives all of its nodes theirs.
bool vg_recompute_restore(vg_context *ctx, vg_node *node);

// Takes the node out of its recomputation, if it is in one. The recomputation ends with its last node.
void vg_recompute_leave(vg_context *ctx, vg_node *node);

// Returns `*flag`; but when a recomputation repeats its function, the value that it had the first time.
bool vg_recompute_recall(vg_context *ctx, const bool *flag);

#endif
