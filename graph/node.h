// The tape is a graph of counted nodes: a tensor holds the node that made it, and a node those of its inputs.
#ifndef VG_GRAPH_NODE_H
#define VG_GRAPH_NODE_H

#include "graph/op.h"

typedef struct vg_edge {
    struct vg_node *source; // NULL if the input takes no gradient
    vg_array input;         // described only: no buffer
    const char *algorithm;  // that computed this input's gradient
} vg_edge;

typedef struct vg_node {
    vg_history history;
    const vg_op_rule *rule; // NULL for a leaf
    uint64_t sequence;
    vg_array output; // described only

    vg_array grad; // what a leaf has gathered
    bool frozen;   // a former leaf, which older ops still point to

    const char *algorithm;
    vg_op_attributes attributes;
    vg_array saved[VG_MAX_SAVED];
    uint64_t saved_versions[VG_MAX_SAVED];
    bool saved_freed;

    // Used during one walk, and clear between walks.
    vg_array pending;
    int64_t waiting_consumers;
    struct vg_node *next_reached, *next_ready;

    int edge_count;
    vg_edge edges[];
} vg_node;

// A node with one reference; NULL on failure.
vg_node *vg_node_create(vg_context *ctx, const vg_op_rule *rule, const vg_array *output, int edge_count);

void vg_node_free_saved(vg_context *ctx, vg_node *node);

// True if a gradient flows along this edge, in a walk that ignores nodes before sequence number `oldest`.
static inline bool vg_edge_is_live(const vg_edge *edge, uint64_t oldest) {
    return edge->source && !edge->source->frozen && edge->source->sequence >= oldest;
}

// Links the nodes behind `root` through `next_reached` and counts their consumers. vg_walk_end undoes that.
void vg_walk_begin(vg_node *root, uint64_t oldest);
void vg_walk_end(vg_context *ctx, vg_node *root);

// Tells `node` that one consumer is done. After the last, it joins `ready`, which is sorted newest first.
void vg_walk_arrive(vg_node **ready, vg_node *node);

// vg_backward_from, leaving alone all nodes before sequence number `oldest`.
bool vg_backward_since(vg_tensor output, vg_tensor gradient, bool keep_tape, uint64_t oldest);

// The array of a gradient that the user gave for `array`, shared. Fails unless shape and type are the same.
vg_array vg_share_gradient(vg_context *ctx, const char *caller, const vg_array *array, vg_tensor gradient);

// The leaf node of a valid tensor, or NULL if it is no leaf.
vg_node *vg_leaf_of(const vg_slot *slot);

#endif
