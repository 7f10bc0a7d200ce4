// Operators that make a tensor out of shapes and numbers.
#include <inttypes.h>
#include <math.h>

#include "core/arithmetic.h"
#include "program/operators.h"

static int64_t bound_within(const vg_execution *run, const char *name, int64_t fallback, int rank) {
    int64_t bound = vg_int_attribute(run->instruction, name, fallback);
    return vg_clamp_int(bound < 0 ? bound + rank : bound, 0, rank);
}

static vg_tensor shape(vg_execution *run) {
    vg_shape sizes = vg_shape_of(vg_operand(run, 0));
    int64_t start = bound_within(run, "start", 0, sizes.rank),
            end = bound_within(run, "end", sizes.rank, sizes.rank);
    return vg_from_data(run->ctx, VG_I64, VG_SHAPE(vg_max(end - start, 0)), sizes.dims + start);
}

static vg_tensor size(vg_execution *run) {
    return vg_from_data(run->ctx, VG_I64, VG_SCALAR, &(int64_t){vg_numel(vg_operand(run, 0))});
}

static vg_tensor constant_of_shape(vg_execution *run) {
    vg_ints sizes = vg_ints_operand(run, 0);
    const vg_attribute *value = vg_find_attribute(run->instruction, "value");
    if (!value) return vg_zeros(run->ctx, run->single, vg_shape_of_ints(run, &sizes));
    if (!value->tensor) return vg_refuse(run, VG_ERROR_FORMAT, "attribute value must be a tensor");
    vg_shape wanted = vg_shape_of_ints(run, &sizes);
    if (!vg_check_shape(run->ctx, "expand", &wanted)) return vg_failed(run);
    return vg_expand(vg_reshape(vg_tensor_of_value(run, value->tensor), VG_SCALAR), wanted);
}

static vg_tensor range(vg_execution *run) {
    double start = vg_real_operand(run, 0, 0), limit = vg_real_operand(run, 1, 0),
           delta = vg_real_operand(run, 2, 1);
    double length = fmax(ceil((limit - start) / delta), 0);
    // Beyond 2^53, f64 would not hold every integer.
    if (!(length < 0x1p53 && fabs(start) < 0x1p53 && fabs(limit) < 0x1p53) || delta == 0)
        return vg_refuse(run, VG_ERROR_ARGUMENT, "cannot count from %g to %g by %g", start, limit, delta);
    vg_tensor result;
    double *values = vg_host_result(run->ctx, VG_F64, VG_SHAPE((int64_t)length), &result);
    for (int64_t i = 0; values && i < (int64_t)length; i++) values[i] = start + (double)i * delta;
    return vg_cast(result, vg_dtype_of(vg_operand(run, 0)));
}

// The column minus the row, for each element of the last two axes of `shape`.
static vg_tensor diagonals(const vg_execution *run, vg_shape shape) {
    if (shape.rank < 2)
        return vg_refuse(run, VG_ERROR_SHAPE, "needs a matrix, but has %s", vg_show_shape(&shape).text);
    int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
    return vg_sub(vg_cast(vg_count_up(run->ctx, VG_SHAPE(columns)), VG_F64),
                  vg_cast(vg_count_up(run->ctx, VG_SHAPE(rows, 1)), VG_F64));
}

static vg_tensor triangle(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), first = vg_full(run->ctx, VG_F64, VG_SCALAR, vg_real_operand(run, 1, 0));
    bool upper = vg_int_attribute(run->instruction, "upper", 1);
    return vg_where((upper ? vg_ge : vg_le)(diagonals(run, vg_shape_of(x)), first), x,
                    vg_zeros(run->ctx, vg_dtype_of(x), VG_SCALAR));
}

static vg_tensor eye_like(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_tensor chosen = vg_full(run->ctx, VG_F64, VG_SCALAR, (double)vg_int_attribute(run->instruction, "k", 0));
    int64_t type = vg_int_attribute(run->instruction, "dtype", 0);
    return vg_cast(vg_eq(diagonals(run, vg_shape_of(x)), chosen),
                   type ? vg_type_in_pass(run, vg_dtype_from_onnx(type)) : vg_dtype_of(x));
}

// Unlike vg_one_hot, this takes any index: one out of range matches no class.
static vg_tensor one_hot(vg_execution *run) {
    vg_tensor indices = vg_cast(vg_cast(vg_operand(run, 0), VG_I64), VG_F64), values = vg_operand(run, 2);
    double depth = trunc(vg_real_operand(run, 1, 0));
    vg_shape given = vg_shape_of(indices), shape = vg_shape_of_ints(run, &(vg_ints){.count = given.rank + 1});
    vg_shape along = shape;
    int axis = vg_axis_attribute(run, -1, shape.rank);
    if (!(depth >= 1 && depth < 0x1p53) || vg_numel(values) != 2)
        return vg_refuse(run, VG_ERROR_ARGUMENT,
                         "needs a positive depth and two values, but has %g and %" PRId64, depth,
                         vg_numel(values));
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = i == axis ? 1 : given.dims[i - (i > axis)];
        along.dims[i] = i == axis ? (int64_t)depth : 1;
    }
    vg_tensor classes = vg_cast(vg_count_up(run->ctx, along), VG_F64), labels = vg_reshape(indices, shape);
    vg_tensor hot = vg_maximum(vg_eq(labels, classes), vg_eq(labels, vg_sub_scalar(classes, depth)));
    values = vg_reshape(values, VG_SHAPE(2));
    return vg_where(hot, vg_slice(values, 0, 1, 2, 1), vg_slice(values, 0, 0, 1, 1));
}

const vg_operator vg_creation_operators[] = {
    // The reader turns this one into a value, so it never runs.
    {"Constant", .attributes = "value value_float value_floats value_int value_ints "},
    {"Shape", shape, 1, 1, VG_OP_READS_SHAPE, .attributes = "start end "},
    {"Size", size, 1, 1, .flags = VG_OP_READS_SHAPE},
    {"ConstantOfShape", constant_of_shape, 1, 1, VG_OP_GROWS, "value ", .settings = 1},
    {"Range", range, 3, 3, .settings = ~0U},
    {"EyeLike", eye_like, 1, 1, VG_OP_READS_SHAPE, .attributes = "dtype k "},
    {"Trilu", triangle, 1, 2, 0, "upper ", .settings = 1 << 1},
    {"OneHot", one_hot, 3, 3, 0, "axis ", .settings = 1 << 1},
    {0}};
