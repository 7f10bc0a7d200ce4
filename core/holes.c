// The holes form a treap: a binary search tree in which no node has a higher priority than its parent. The
// priorities are as good as random, which keeps the tree balanced whatever order the holes come in.
//
// Each node also knows the largest hole in its subtree. So the first hole of at least 100 bytes is found by
// going left while the left subtree has one, stopping at a node that is one, and else going right.
//
// Nodes are numbered from 1. Node 0 is all zeros, and stands for an empty subtree.
#include "core/holes.h"

#include <stdlib.h>

#include "core/arithmetic.h"

enum { LEFT, RIGHT };

typedef struct vg_hole {
    vg_pool_range range;
    int64_t largest;
    int64_t children[2]; // a spare node has the next spare one on its left
} vg_hole;

bool vg_holes_reserve(vg_holes *holes, int64_t capacity) {
    vg_hole *nodes = realloc(holes->nodes, (size_t)(capacity + 1) * sizeof *nodes);
    if (!nodes) return false;
    nodes[0] = (vg_hole){0};
    holes->nodes = nodes;
    holes->capacity = capacity;
    return true;
}

void vg_holes_free(vg_holes *holes) {
    free(holes->nodes);
    *holes = (vg_holes){0};
}

// ---- The tree ----

static uint64_t priority_of(int64_t node) {
    uint64_t mixed = (uint64_t)node * 0x9E3779B97F4A7C15U;
    return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93U;
}

// The side of `hole` on which `range` belongs.
static int side_for(const vg_hole *hole, const vg_pool_range *range) {
    return hole->range.segment == range->segment ? hole->range.start < range->start
                                                 : hole->range.segment < range->segment;
}

// This function and the next three return the node that is then at the top of the subtree.
static int64_t with_child(vg_hole *nodes, int64_t node, int side, int64_t child) {
    vg_hole *hole = &nodes[node];
    hole->children[side] = child;
    hole->largest = vg_max(hole->range.bytes,
                           vg_max(nodes[hole->children[LEFT]].largest, nodes[hole->children[RIGHT]].largest));
    return node;
}

static int64_t joined(vg_hole *nodes, int64_t left, int64_t right) {
    if (!left || !right) return left ? left : right;
    if (priority_of(left) > priority_of(right))
        return with_child(nodes, left, RIGHT, joined(nodes, nodes[left].children[RIGHT], right));
    return with_child(nodes, right, LEFT, joined(nodes, left, nodes[right].children[LEFT]));
}

// The new node starts as a leaf, and is rotated up past those of a lower priority.
static int64_t inserted(vg_hole *nodes, int64_t top, int64_t node) {
    if (!top) return node;
    const int side = side_for(&nodes[top], &nodes[node].range);
    const int64_t child = inserted(nodes, nodes[top].children[side], node);
    if (child != node || priority_of(node) <= priority_of(top)) return with_child(nodes, top, side, child);
    return with_child(nodes, node, !side, with_child(nodes, top, side, nodes[node].children[!side]));
}

// Follows a change of the node's range, which must have kept its place in the order. An empty one is removed.
static int64_t updated(vg_holes *holes, int64_t top, int64_t node) {
    vg_hole *nodes = holes->nodes, *hole = &nodes[top];
    if (top != node) {
        const int side = side_for(hole, &nodes[node].range);
        return with_child(nodes, top, side, updated(holes, hole->children[side], node));
    }
    if (hole->range.bytes > 0) return with_child(nodes, node, LEFT, hole->children[LEFT]);
    const int64_t rest = joined(nodes, hole->children[LEFT], hole->children[RIGHT]);
    hole->children[LEFT] = holes->first_spare;
    holes->first_spare = node;
    return rest;
}

static void resize(vg_holes *holes, int64_t node, int64_t bytes) {
    holes->nodes[node].range.bytes = bytes;
    holes->root = updated(holes, holes->root, node);
}

// The last hole before the range's start, and the first from there on; 0 for none.
static void find_neighbours(const vg_holes *holes, const vg_pool_range *range, int64_t neighbours[2]) {
    neighbours[LEFT] = neighbours[RIGHT] = 0;
    for (int64_t node = holes->root; node;) {
        const int side = side_for(&holes->nodes[node], range);
        neighbours[!side] = node;
        node = holes->nodes[node].children[side];
    }
}

// ---- Holes ----

static bool touches(const vg_pool_range *first, const vg_pool_range *second) {
    return first->segment == second->segment && first->start + first->bytes == second->start;
}

static void insert(vg_holes *holes, vg_pool_range range) {
    const int64_t node = holes->first_spare ? holes->first_spare : ++holes->ever_used;
    if (holes->first_spare) holes->first_spare = holes->nodes[node].children[LEFT];
    holes->nodes[node] = (vg_hole){range, .largest = range.bytes};
    holes->root = inserted(holes->nodes, holes->root, node);
}

void vg_holes_add(vg_holes *holes, vg_pool_range range) {
    int64_t neighbours[2];
    find_neighbours(holes, &range, neighbours);
    vg_pool_range *before = &holes->nodes[neighbours[LEFT]].range,
                  *after = &holes->nodes[neighbours[RIGHT]].range;
    const bool joins_before = neighbours[LEFT] && touches(before, &range),
               joins_after = neighbours[RIGHT] && touches(&range, after);
    const int64_t bytes = range.bytes + (joins_after ? after->bytes : 0);
    if (joins_after) {
        after->start = range.start;
        resize(holes, neighbours[RIGHT], joins_before ? 0 : bytes);
    }
    if (joins_before) resize(holes, neighbours[LEFT], before->bytes + bytes);
    if (!joins_before && !joins_after) insert(holes, range);
}

char *vg_holes_take(vg_holes *holes, int64_t bytes) {
    vg_hole *nodes = holes->nodes;
    int64_t node = holes->root;
    if (!node || nodes[node].largest < bytes) return NULL;
    for (;;) {
        const bool goes_left = nodes[nodes[node].children[LEFT]].largest >= bytes;
        if (!goes_left && nodes[node].range.bytes >= bytes) break;
        node = nodes[node].children[goes_left ? LEFT : RIGHT];
    }
    char *block = nodes[node].range.start;
    nodes[node].range.start += bytes;
    resize(holes, node, nodes[node].range.bytes - bytes);
    return block;
}

bool vg_holes_remove(vg_holes *holes, vg_pool_range range) {
    int64_t neighbours[2];
    find_neighbours(holes, &range, neighbours);
    const vg_pool_range *found = neighbours[RIGHT] ? &holes->nodes[neighbours[RIGHT]].range : NULL;
    if (!found || found->start != range.start || found->bytes != range.bytes) return false;
    resize(holes, neighbours[RIGHT], 0);
    return true;
}
