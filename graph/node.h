// The tape: what backward needs to know about the ops that have run.
//
// There is no list of ops, only a graph of counted nodes. A tensor that takes a gradient holds the node that
// made it, and a node holds those of its inputs, so the graph behind a tensor lives exactly as long as someone
// could still call backward on it. A leaf is a node without a rule, in which a gradient gathers. Any other node
// has its op's backward rule, the op's attributes, and the arrays that the rule saved.
//
// For example, with a leaf w and an x that takes no gradient:
//
//   h = vg_mul(x, w)    node 1: edges to (nothing, w); saves x, which w's gradient needs
//   a = vg_exp(h)       node 2: an edge to node 1; saves its own output
//   y = vg_add(a, h)    node 3: edges to nodes 2 and 1; saves nothing
//
// vg_backward(y) first walks the graph and counts each node's consumers: node 1 has two. It then runs the
// rules, each once all of its consumers have added their share to its `pending` gradient, and among those that
// are ready the newest first. That fixes the order of every sum: here node 3, node 2, and node 1 with the sum
// of both shares. A rule that has run frees what it saved, so memory falls as backward goes on, and a second
// pass is an error unless the first kept the tape. Leaves take their gradients only at the very end, so that a
// failure on the way changes none.
//
// A custom op may have several results. Its node is then no tensor's own: each result that takes a gradient has
// a small node with one edge to the op's. These count as its consumers and leave their gradients there side by
// side, so the op's rule too runs once, after the last of them.
//
// The tape knows no particular op, and nothing of how an array holds its values. core/tensor/array.h explains
// how it notices a write to something that it saved, and recompute.c how saved arrays can be left out and
// computed again.
#ifndef VG_GRAPH_NODE_H
#define VG_GRAPH_NODE_H

#include "graph/op.h"
#include "graph/saved.h"

typedef struct vg_edge {
    struct vg_node *source; // NULL if the input takes no gradient
    vg_array input;         // described only: no buffer
    vg_array grad;          // from vg_node_differentiate, for its caller to drop
    const char *algorithm;  // that computed this input's gradient
} vg_edge;

// Takes over a leaf's gradient as soon as backward has finished it, in place of the leaf. It may be absent.
typedef struct vg_leaf_listener {
    void (*take)(struct vg_leaf_listener *listener, vg_array gradient);
} vg_leaf_listener;

typedef struct vg_node {
    vg_history history;
    const vg_op_rule *rule;        // NULL for a leaf
    struct vg_custom_call *custom; // set for a custom op, and then holds the rule
    uint64_t sequence;
    vg_array output; // described only; the first, if there are several

    int output_count;
    vg_array *outputs;      // all of them: `&output` if there is just one
    vg_array *output_grads; // during a walk, a gradient for each: likewise `&pending`
    bool is_result;         // the node only stands for one of the outputs of its edge's source,
    int result_index;       // this one

    vg_array grad; // what a leaf has gathered
    bool frozen;   // a former leaf, which older ops still point to
    vg_leaf_listener *listener;

    const char *algorithm;
    vg_op_attributes attributes;
    vg_list saved; // of vg_saved
    bool saved_freed;
    struct vg_recomputation *recomputation; // set while the saved values are left for it to compute again
    int64_t place;                          // among that recomputation's nodes

    // Used during one walk, and clear between walks.
    vg_array pending;
    int64_t waiting_consumers;
    struct vg_node *next_reached, *next_ready;

    int edge_count;
    vg_edge edges[];
} vg_node;

// A node with one reference; NULL on failure.
vg_node *vg_node_create(vg_context *ctx, const vg_op_rule *rule, const vg_array *output, int edge_count);

// Gives the node this many outputs in place of one, all yet to be described.
bool vg_node_set_output_count(vg_context *ctx, vg_node *node, int count);

// The node for one of several outputs of `op`, with one reference; NULL on failure.
vg_node *vg_result_node(vg_context *ctx, vg_node *op, int index);

void vg_node_connect(vg_node *node, int index, const vg_array *input, vg_history *source);

// Ends the recording of an op: `inputs` has one array per edge, and `outputs` one per output.
void vg_node_recorded(vg_context *ctx, vg_node *node, const vg_array *inputs, const vg_array *outputs);

// The name of an input, or its number for a custom op.
typedef struct vg_input_name {
    char text[32];
} vg_input_name;

vg_input_name vg_name_of_input(const vg_op_rule *rule, int index);

// Runs the op's rule on the gradients of its outputs, which the rule may overwrite unless they are shared.
// Among several, some may be absent. Each live edge gets its `grad`; after a failure, only some may have one.
void vg_node_differentiate(vg_context *ctx, vg_node *node, const vg_array *grads, bool keep_tape,
                           uint64_t oldest);

void vg_node_drop_output_grads(vg_context *ctx, vg_node *node);

// True if a gradient flows along this edge, in a walk that ignores nodes before sequence number `oldest`.
static inline bool vg_edge_is_live(const vg_edge *edge, uint64_t oldest) {
    return edge->source && !edge->source->frozen && edge->source->sequence >= oldest;
}

// Links the nodes behind `root` through `next_reached` and counts their consumers. vg_walk_end undoes that.
// Fails, and is then over, if a callback starts it on nodes that a running backward pass may be using.
bool vg_walk_begin(vg_context *ctx, const char *caller, vg_node *root, uint64_t oldest);
void vg_walk_end(vg_context *ctx, vg_node *root);

// Tells `node` that one consumer is done. After the last, it joins `ready`, which is sorted newest first.
void vg_walk_arrive(vg_node **ready, vg_node *node);

// The nodes behind `root`, oldest first, as a list of borrowed pointers.
vg_list vg_list_nodes(vg_context *ctx, const char *caller, vg_node *root, uint64_t oldest);

static inline vg_node *vg_node_at(const vg_list *nodes, int64_t index) {
    return *VG_LIST_ITEM(*nodes, vg_node *, index);
}

// The position of `node` in such a list, or -1.
int64_t vg_find_node(const vg_list *nodes, const vg_node *node);

// vg_backward_from, leaving alone all nodes before sequence number `oldest`.
bool vg_backward_since(vg_tensor output, vg_tensor gradient, bool keep_tape, uint64_t oldest);

// The array of a gradient that the user gave for `array`, shared. Fails unless shape and type are the same.
vg_array vg_share_gradient(vg_context *ctx, const char *caller, const vg_array *array, vg_tensor gradient);

// vg_use for item `index` of a list of inputs, but NULL without an error for VG_NONE.
const vg_slot *vg_use_input(vg_context *ctx, const char *caller, const vg_tensor *inputs, int64_t index);

// The leaf node of a valid tensor, or NULL if it is no leaf.
vg_node *vg_leaf_of(const vg_slot *slot);

// What a handle stands for.
typedef struct vg_contents {
    vg_array array;
    vg_history *history;
} vg_contents;

// A share of `array`, with a new leaf as its history if it is to take a gradient.
vg_contents vg_contents_of(vg_context *ctx, const vg_array *array, bool takes_gradient);
void vg_contents_drop(vg_context *ctx, vg_contents *contents);

// Swaps `contents` with those of the tensor, unless that is dead. Doing it twice restores the tensor exactly.
void vg_contents_swap(vg_tensor tensor, vg_contents *contents);

// Puts "`name`: `activity`: " before the recorded error, if there is one.
void vg_explain_error(vg_context *ctx, const char *name, const char *activity);

#endif
