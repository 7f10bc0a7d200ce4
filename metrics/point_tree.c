// Each node halves its points at their median along its longest side, so the tree needs no links: the children
// of node n are 2n + 1 and 2n + 2. A node keeps the tight box around its points rather than the plane that cut
// them. From far away, the planes rule out almost nothing, and the boxes almost everything.
#include "metrics/point_tree.h"

#include <stdbool.h>

#include "core/arithmetic.h"

enum { LEAF_POINTS = 16 };

int64_t vg_point_tree_boxes(int64_t count) {
    int64_t leaves = 1;
    while (leaves * LEAF_POINTS < count) leaves *= 2;
    return 2 * leaves - 1;
}

static vg_point_box box_around(const vg_point *points, int64_t count) {
    vg_point_box box = {{INT32_MAX, INT32_MAX, INT32_MAX}, {0}};
    for (int64_t i = 0; i < count; i++)
        for (int axis = 0; axis < 3; axis++) {
            int32_t at = points[i].at[axis];
            box.low[axis] = at < box.low[axis] ? at : box.low[axis];
            box.high[axis] = at > box.high[axis] ? at : box.high[axis];
        }
    return box;
}

// Moves the `half` lowest points along the axis to the front. Cutting the range of coordinates in two, rather
// than at a point, bounds the number of rounds whatever the order. The inner loop has no branch to mispredict.
static void split_at_median(vg_point *points, int64_t count, int64_t half, int axis, int32_t low,
                            int32_t high) {
    for (int64_t first = 0, end = count; low < high && first < half && half < end;) {
        int32_t middle = low + (high - low) / 2;
        int64_t cut = first;
        for (int64_t i = first; i < end; i++) {
            bool is_low = points[i].at[axis] <= middle;
            vg_point moved = points[i];
            points[i] = points[cut];
            points[cut] = moved;
            cut += is_low;
        }
        if (cut > half)
            end = cut, high = middle;
        else
            first = cut, low = middle + 1;
    }
}

static void build(const vg_point_tree *tree, int64_t node, vg_point *points, int64_t count) {
    vg_point_box box = tree->boxes[node] = box_around(points, count);
    if (count <= LEAF_POINTS) return;
    int longest = 0;
    for (int axis = 1; axis < 3; axis++)
        if ((box.high[axis] - box.low[axis]) * tree->spacing[axis] >
            (box.high[longest] - box.low[longest]) * tree->spacing[longest])
            longest = axis;
    int64_t half = count / 2;
    split_at_median(points, count, half, longest, box.low[longest], box.high[longest]);
    build(tree, 2 * node + 1, points, half);
    build(tree, 2 * node + 2, points + half, count - half);
}

void vg_point_tree_build(const vg_point_tree *tree) {
    build(tree, 0, tree->points, tree->count);
}

typedef struct search {
    const vg_point_tree *tree;
    const int32_t *from;
    float enough, best;
    vg_point_leaf *leaf;
} search;

// Boxes and points share this formula, so rounding never makes a box seem farther than a point in it.
static float square_of(const double *spacing, int32_t dz, int32_t dy, int32_t dx) {
    double z = dz * spacing[0], y = dy * spacing[1], x = dx * spacing[2];
    return (float)(x * x + y * y + z * z);
}

static inline float square_to_box(const search *state, int64_t node) {
    const vg_point_box *box = &state->tree->boxes[node];
    int32_t apart[3];
    for (int axis = 0; axis < 3; axis++)
        apart[axis] =
            (int32_t)vg_clamp_int(state->from[axis], box->low[axis], box->high[axis]) - state->from[axis];
    return square_of(state->tree->spacing, apart[0], apart[1], apart[2]);
}

static void search_leaf(search *state, vg_point_leaf leaf) {
    const int32_t *from = state->from;
    float best = state->best;
    for (int64_t i = leaf.first; i < leaf.first + leaf.count; i++) {
        const int32_t *at = state->tree->points[i].at;
        float square = square_of(state->tree->spacing, at[0] - from[0], at[1] - from[1], at[2] - from[2]);
        best = square < best ? square : best;
    }
    if (best < state->best) *state->leaf = leaf;
    state->best = best;
}

static bool is_worth_a_visit(const search *state, float square) {
    return square < state->best && state->best >= state->enough;
}

static void search_node(search *state, int64_t node, int64_t first, int64_t count) {
    if (count <= LEAF_POINTS) {
        search_leaf(state, (vg_point_leaf){first, count});
        return;
    }
    const int64_t half = count / 2;
    const float squares[2] = {square_to_box(state, 2 * node + 1), square_to_box(state, 2 * node + 2)};
    for (int turn = 0, side = squares[1] < squares[0]; turn < 2; turn++, side = !side)
        if (is_worth_a_visit(state, squares[side]))
            search_node(state, 2 * node + 1 + side, side ? first + half : first, side ? count - half : half);
}

float vg_nearest_square(const vg_point_tree *tree, vg_point from, float enough, float limit,
                        vg_point_leaf *leaf) {
    search state = {tree, from.at, enough, limit, leaf};
    float least = square_to_box(&state, 0);
    if (is_worth_a_visit(&state, least)) search_leaf(&state, *leaf);
    if (is_worth_a_visit(&state, least)) search_node(&state, 0, 0, tree->count);
    return state.best;
}
