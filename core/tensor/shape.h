// Shapes.
#ifndef VG_CORE_TENSOR_SHAPE_H
#define VG_CORE_TENSOR_SHAPE_H

#include "voxgrad/tensor.h"

// Returned by value so that it can stand in a message's arguments: `vg_show_shape(&shape).text`.
typedef struct vg_shape_text {
    char text[VG_MAX_RANK * 21 + 3];
} vg_shape_text;

vg_shape_text vg_show_shape(const vg_shape *shape);

// The product of dims[first] to dims[last - 1], for a shape that passed vg_check_shape.
static inline int64_t vg_shape_span(const vg_shape *shape, int first, int last) {
    int64_t product = 1;
    for (int axis = first; axis < last; axis++) product *= shape->dims[axis];
    return product;
}

static inline int64_t vg_shape_numel(const vg_shape *shape) {
    return vg_shape_span(shape, 0, shape->rank);
}

// Fails on a bad rank, a negative size, or sizes whose product could overflow an offset.
bool vg_check_shape(vg_context *ctx, const char *caller, const vg_shape *shape);

// Turns a negative axis into a positive one; fails if it is out of range.
bool vg_resolve_axis(vg_context *ctx, const char *caller, const vg_shape *shape, int *axis);

#endif
