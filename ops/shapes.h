// What several ops do with shapes: broadcasting, summing a gradient back, and lists of axes.
#ifndef VG_OPS_SHAPES_H
#define VG_OPS_SHAPES_H

#include "graph/op.h"

// The same elements in row-major order under another shape, shared unless the layout is in the way. An absent
// array stays absent.
vg_array vg_reshaped(vg_context *ctx, const char *caller, const vg_array *array, vg_shape shape);

// The input itself if it has this shape, which spares the tape a node.
static inline vg_tensor vg_reshape_if_needed(vg_tensor input, vg_shape shape) {
    return vg_shape_equal(vg_shape_of(input), shape) ? input : vg_reshape(input, shape);
}

static inline vg_tensor vg_expand_if_needed(vg_tensor input, vg_shape shape) {
    return vg_shape_equal(vg_shape_of(input), shape) ? input : vg_expand(input, shape);
}

// The shape with sizes of 1 put in front, up to `rank`.
vg_shape vg_lifted(const vg_shape *shape, int rank);

// False if the shapes do not broadcast.
bool vg_broadcast_shapes(const vg_shape *a, const vg_shape *b, vg_shape *result);

// Input `index` was broadcast as `kept`, which has the rank of `terms`: its gradient is their sum to that
// shape.
void vg_step_sum(vg_step *step, int index, const vg_array *terms, vg_shape kept);

// The same for an input that has one value per channel of `terms`.
void vg_step_sum_channels(vg_step *step, int index, const vg_array *terms);

// Makes the axes positive and gives a bit for each in `mask`. Fails on one that is out of range or repeated.
bool vg_resolve_axes(const vg_op *op, vg_axes *axes, unsigned *mask);

// Fails unless the first input is [N, C, D, H, W] with D, H and W at least 1.
bool vg_check_volume(const vg_op *op);

// The view in which each index stands for itself.
static inline vg_view vg_whole_view(void) {
    vg_view view = {0};
    for (int axis = 0; axis < VG_MAX_RANK; axis++) view.step[axis] = 1, view.order[axis] = (uint8_t)axis;
    return view;
}

#endif
