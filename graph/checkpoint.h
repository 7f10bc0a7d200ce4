// What the tape and modules need of checkpoints.
#ifndef VG_GRAPH_CHECKPOINT_H
#define VG_GRAPH_CHECKPOINT_H

#include "graph/node.h"

// For each new node: if a checkpoint's function is running, takes away what the node saved.
void vg_checkpoint_notice(vg_context *ctx, vg_node *node);

// If a checkpoint took the node's saved values, runs its function again and gives all of its nodes theirs.
bool vg_checkpoint_restore(vg_context *ctx, vg_node *node);

// Takes the node out of its checkpoint, if it is in one. The checkpoint ends with its last node.
void vg_checkpoint_leave(vg_context *ctx, vg_node *node);

// Returns `*flag`; but when a checkpoint repeats its function, the value that it had the first time.
bool vg_checkpoint_recall(vg_context *ctx, const bool *flag);

#endif
