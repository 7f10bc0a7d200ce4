#include "core/tensor/shape.h"

#include <inttypes.h>

#include "core/arithmetic.h"

// Leaves room to multiply a count by an element size or a small factor without another check.
static const int64_t most_elements = (int64_t)1 << 56;

vg_shape vg_shape_from(int rank, const int64_t *dims) {
    vg_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank && axis < VG_MAX_RANK; axis++) shape.dims[axis] = dims ? dims[axis] : -1;
    return shape;
}

bool vg_shape_equal(vg_shape a, vg_shape b) {
    for (int axis = 0; axis < a.rank && axis < VG_MAX_RANK; axis++)
        if (a.dims[axis] != b.dims[axis]) return false;
    return a.rank == b.rank;
}

vg_shape_text vg_show_shape(const vg_shape *shape) {
    vg_shape_text shown = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank && axis < VG_MAX_RANK; axis++)
        length += (size_t)snprintf(shown.text + length, sizeof shown.text - length, "%s%" PRId64,
                                   axis ? "," : "", shape->dims[axis]);
    shown.text[length] = ']';
    return shown;
}

bool vg_check_shape(vg_context *ctx, const char *caller, const vg_shape *shape) {
    if (shape->rank < 0 || shape->rank > VG_MAX_RANK)
        return vg_fail(ctx, VG_ERROR_SHAPE, "%s: a shape has 0 to %d axes, but this one has %d", caller,
                       VG_MAX_RANK, shape->rank);
    int64_t product = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return vg_fail(ctx, VG_ERROR_SHAPE, "%s: shape %s has a negative size", caller,
                           vg_show_shape(shape).text);
        product = vg_saturating_mul(product, vg_max(shape->dims[axis], 1));
    }
    if (product > most_elements)
        return vg_fail(ctx, VG_ERROR_SHAPE, "%s: shape %s is too large: the limit is 2^56 elements", caller,
                       vg_show_shape(shape).text);
    return vg_ok(ctx);
}

bool vg_resolve_axis(vg_context *ctx, const char *caller, const vg_shape *shape, int *axis) {
    if (*axis < -shape->rank || *axis >= shape->rank)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: axis %d is out of range for shape %s", caller, *axis,
                       vg_show_shape(shape).text);
    if (*axis < 0) *axis += shape->rank;
    return true;
}
