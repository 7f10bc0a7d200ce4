// Gathering and scattering.
#include <inttypes.h>
#include <math.h>

#include "program/operators.h"
#include "voxgrad/autograd.h"

static vg_tensor gather(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_shape shape = vg_shape_of(x);
    int axis = vg_axis_attribute(run, 0, shape.rank);
    double index, size = (double)shape.dims[axis];
    if (!vg_is_static_scalar(run, 1, 0, &index) || !(index >= -size && index < size))
        return vg_index_select(x, axis, vg_operand(run, 1));
    // Exporters write x[i] like this. A slice is the cheaper way, most of all going backward.
    int64_t start = (int64_t)(index < 0 ? index + size : index);
    for (int i = axis + 1; i < shape.rank; i++) shape.dims[i - 1] = shape.dims[i];
    return vg_reshape(vg_slice(x, axis, start, start + 1, 1), vg_shape_from(shape.rank - 1, shape.dims));
}

static vg_tensor gather_elements(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    return vg_gather(x, vg_axis_attribute(run, 0, vg_shape_of(x).rank), vg_operand(run, 1));
}

// Each row of `indices` names one slice of `data` by its leading axes, of which the first `batch_axes` are
// those of `indices` itself. Gives the slices' numbers in row-major order.
static vg_tensor slice_numbers(const vg_execution *run, vg_shape data, vg_tensor indices, int64_t batch_axes) {
    vg_shape shape = vg_shape_of(indices);
    bool fits = batch_axes >= 0 && batch_axes < shape.rank && !vg_is_floating(vg_dtype_of(indices)) &&
                shape.dims[shape.rank - 1] <= data.rank - batch_axes;
    for (int axis = 0; fits && axis < batch_axes; axis++) fits = shape.dims[axis] == data.dims[axis];
    if (!fits)
        return vg_refuse(run, VG_ERROR_SHAPE, "%s indices %s with %" PRId64 " batch axes do not fit data %s",
                         vg_dtype_name(vg_dtype_of(indices)), vg_show_shape(&shape).text, batch_axes,
                         vg_show_shape(&data).text);
    int64_t depth = shape.dims[--shape.rank], per_batch = vg_shape_span(&shape, (int)batch_axes, shape.rank);
    const int64_t *index = vg_host_values(indices, VG_I64), *sizes = data.dims + batch_axes;
    vg_tensor result;
    int64_t *numbers = vg_host_result(run->ctx, VG_I64, vg_shape_from(shape.rank, shape.dims), &result);
    for (int64_t row = 0, rows = numbers ? vg_shape_numel(&shape) : 0; row < rows; row++) {
        numbers[row] = row / per_batch;
        for (int64_t k = 0; k < depth; k++, index++) {
            if (*index < -sizes[k] || *index >= sizes[k])
                return vg_refuse(run, VG_ERROR_ARGUMENT,
                                 "index %" PRId64 " is out of range for axis %" PRId64 " of %s", *index,
                                 batch_axes + k, vg_show_shape(&data).text);
            numbers[row] = numbers[row] * sizes[k] + (*index < 0 ? *index + sizes[k] : *index);
        }
    }
    return result;
}

// The shape of as many slices as `numbers` has, each without the first `depth` axes of `data`.
static vg_shape shape_of_slices(const vg_execution *run, vg_shape numbers, vg_shape data, int depth) {
    vg_ints sizes = {0};
    for (int axis = 0; axis < numbers.rank; axis++) sizes.items[sizes.count++] = numbers.dims[axis];
    for (int axis = depth; axis < data.rank; axis++) sizes.items[sizes.count++] = data.dims[axis];
    return vg_shape_of_ints(run, &sizes);
}

static vg_tensor as_rows(vg_tensor x, int depth) {
    vg_shape shape = vg_shape_of(x);
    return vg_reshape(x, VG_SHAPE(vg_shape_span(&shape, 0, depth), vg_shape_span(&shape, depth, shape.rank)));
}

static vg_tensor gather_slices(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), indices = vg_operand(run, 1);
    int64_t batch_axes = vg_int_attribute(run->instruction, "batch_dims", 0);
    vg_tensor numbers = slice_numbers(run, vg_shape_of(x), indices, batch_axes);
    if (!vg_ok(run->ctx)) return vg_failed(run);
    vg_shape rows = vg_shape_of(numbers);
    int depth = (int)(batch_axes + vg_shape_of(indices).dims[rows.rank]);
    return vg_reshape(vg_index_select(as_rows(x, depth), 0, vg_reshape(numbers, VG_SHAPE(vg_numel(numbers)))),
                      shape_of_slices(run, rows, vg_shape_of(x), depth));
}

typedef enum combining { REPLACE, ADD, MULTIPLY, LARGER, SMALLER } combining;

static vg_tensor scatter(const vg_execution *run, vg_tensor x, int axis, vg_tensor index, vg_tensor updates) {
    combining how = (combining)vg_choice_attribute(run->instruction, "reduction",
                                                   VG_CHOICES("none", "add", "mul", "max", "min"));
    if (how <= ADD) return (how == ADD ? vg_scatter_add : vg_scatter)(x, axis, index, updates);
    vg_check_no_gradient(run, x, "this reduction");
    vg_check_no_gradient(run, updates, "this reduction");
    vg_shape shape = vg_shape_of(x);
    const int64_t *places = vg_host_values(vg_gather(vg_count_up(run->ctx, shape), axis, index), VG_I64);
    const double *old = vg_host_values(x, VG_F64);
    const double *given = vg_host_values(vg_reshape(updates, vg_shape_of(index)), VG_F64);
    vg_tensor result;
    double *values = vg_host_result(run->ctx, VG_F64, shape, &result);
    for (int64_t i = 0, count = values ? vg_numel(x) : 0; i < count; i++) values[i] = old[i];
    for (int64_t i = 0, count = values ? vg_numel(index) : 0; i < count; i++) {
        double *value = &values[places[i]];
        if (how == MULTIPLY)
            *value *= given[i];
        else if (isnan(given[i]) || (how == LARGER ? given[i] > *value : given[i] < *value))
            *value = given[i];
    }
    return vg_cast(result, vg_dtype_of(x));
}

static vg_tensor scatter_elements(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    return scatter(run, x, vg_axis_attribute(run, 0, vg_shape_of(x).rank), vg_operand(run, 1),
                   vg_operand(run, 2));
}

// Exporters write x[..., i] = y with a full set of coordinates for every voxel. The slices' numbers are a
// fraction of that, so they are what is cached.
static vg_tensor scatter_slices(vg_execution *run) {
    vg_instruction *instruction = run->instruction;
    vg_tensor x = vg_operand(run, 0), updates = vg_operand(run, 2), numbers = instruction->memo;
    vg_shape shape = vg_shape_of(x), given = vg_shape_of(updates);
    if (!run->caches || !vg_is_valid(numbers)) {
        vg_tensor indices = vg_operand(run, 1);
        numbers = slice_numbers(run, shape, indices, 0);
        if (!vg_ok(run->ctx)) return vg_failed(run);
        vg_shape rows = vg_shape_of(numbers);
        vg_shape wanted = shape_of_slices(run, rows, shape, (int)vg_shape_of(indices).dims[rows.rank]);
        if (!vg_shape_equal(given, wanted))
            return vg_refuse(run, VG_ERROR_SHAPE, "the updates must be %s, but are %s",
                             vg_show_shape(&wanted).text, vg_show_shape(&given).text);
        if (run->caches && instruction->inputs[1]->is_static) instruction->memo = vg_keep(vg_detach(numbers));
    }
    int row_axes = vg_shape_of(numbers).rank;
    updates = as_rows(updates, row_axes);
    vg_tensor index = vg_expand_if_needed(as_rows(numbers, row_axes), vg_shape_of(updates));
    return vg_reshape(scatter(run, as_rows(x, shape.rank - (given.rank - row_axes)), 0, index, updates), shape);
}

const vg_operator vg_index_operators[] = {
    {"Gather", gather, 2, 2, VG_OP_FOLDS, .attributes = "axis "},
    {"GatherElements", gather_elements, 2, 2, .attributes = "axis "},
    {"GatherND", gather_slices, 2, 2, .attributes = "batch_dims "},
    {"ScatterElements", scatter_elements, 3, 3, .attributes = "axis reduction "},
    {"ScatterND", scatter_slices, 3, 3, VG_OP_MEMOIZES, .attributes = "reduction "},
    {0}};
