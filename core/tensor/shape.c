#include "core/tensor/shape.h"

#include <inttypes.h>

#include "core/arithmetic.h"

// Leaves room to multiply a count by an element size or a small factor without another check.
static const int64_t most_elements = (int64_t)1 << 56;

static const struct {
    const char *name;
    int size;
} dtypes[] = {
    [VG_NO_DTYPE] = {"no type", 0}, [VG_F32] = {"f32", 4}, [VG_F64] = {"f64", 8},  [VG_U8] = {"u8", 1},
    [VG_I32] = {"i32", 4},          [VG_I64] = {"i64", 8}, [VG_Q4_K] = {"q4_k", 0}};

static int dtype_index(vg_dtype dtype) {
    return (unsigned)dtype < (unsigned)VG_COUNT_OF(dtypes) ? (int)dtype : VG_NO_DTYPE;
}

const char *vg_dtype_name(vg_dtype dtype) {
    return dtypes[dtype_index(dtype)].name;
}

int vg_dtype_size(vg_dtype dtype) {
    return dtypes[dtype_index(dtype)].size;
}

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

bool vg_check_dtype(vg_context *ctx, const char *caller, vg_dtype dtype) {
    if (vg_dtype_size(dtype)) return vg_ok(ctx);
    if (dtype == VG_Q4_K)
        return vg_fail(
            ctx, VG_ERROR_ARGUMENT,
            "%s: q4_k is only for frozen weights; vg_q4k_quantize makes it, and vg_cast gives its values",
            caller);
    return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: dtype %d is not an element type", caller, (int)dtype);
}

bool vg_resolve_axis(vg_context *ctx, const char *caller, const vg_shape *shape, int *axis) {
    if (*axis < -shape->rank || *axis >= shape->rank)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: axis %d is out of range for shape %s", caller, *axis,
                       vg_show_shape(shape).text);
    if (*axis < 0) *axis += shape->rank;
    return true;
}
