// Operators that find indices. They search on the host, so on a GPU they wait for their operand.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "program/operators.h"

static vg_tensor non_zero(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), result;
    vg_shape shape = vg_shape_of(x);
    const double *values = vg_host_values(x, VG_F64);
    int64_t total = values ? vg_numel(x) : 0, count = 0;
    for (int64_t i = 0; i < total; i++) count += values[i] != 0;
    run->has_read_values |= !run->instruction->is_static; // the result's size depends on them
    int64_t *column = vg_host_result(run->ctx, VG_I64, VG_SHAPE(shape.rank, count), &result);
    for (int64_t i = 0; column && shape.rank && i < total; i++) {
        if (values[i] == 0) continue;
        for (int64_t axis = shape.rank - 1, rest = i; axis >= 0; rest /= shape.dims[axis--])
            column[axis * count] = rest % shape.dims[axis];
        column++;
    }
    return result;
}

typedef struct candidate {
    double rank; // the lowest comes first
    int64_t index;
} candidate;

static int by_rank(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

// Of equal elements the first comes first, and NaN counts as infinity.
static vg_tensor top_k(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), indices, scratch;
    vg_shape shape = vg_shape_of(x);
    int axis = vg_axis_attribute(run, -1, shape.rank);
    int64_t wanted = vg_ints_operand(run, 1).items[0], length = shape.dims[axis];
    double sign = vg_int_attribute(run->instruction, "largest", 1) ? -1 : 1;
    if (!vg_ok(run->ctx) || wanted < 0 || wanted > length)
        return vg_refuse(run, VG_ERROR_SHAPE, "cannot take %" PRId64 " of %" PRId64 " elements", wanted,
                         length);
    int64_t inner = vg_shape_span(&shape, axis + 1, shape.rank), lines = vg_shape_span(&shape, 0, axis) * inner;
    shape.dims[axis] = wanted;
    const double *values = vg_host_values(x, VG_F64);
    candidate *line = vg_host_result(run->ctx, VG_U8, VG_SHAPE(length, sizeof(candidate)), &scratch);
    int64_t *chosen = vg_host_result(run->ctx, VG_I64, shape, &indices);
    for (int64_t n = 0; chosen && line && wanted && n < lines; n++) {
        for (int64_t i = 0; i < length; i++) {
            double value = values[(n / inner * length + i) * inner + n % inner];
            line[i] = (candidate){sign * (isnan(value) ? INFINITY : value), i};
        }
        qsort(line, (size_t)length, sizeof *line, by_rank);
        for (int64_t i = 0; i < wanted; i++)
            chosen[(n / inner * wanted + i) * inner + n % inner] = line[i].index;
    }
    vg_give_result(run, 1, indices);
    return vg_gather(x, axis, indices);
}

const vg_operator vg_search_operators[] = {
    {"NonZero", non_zero, 1, 1, .flags = 0},
    {"TopK", top_k, 2, 2, 0, "axis largest sorted ", 1 << 1, .further_outputs = 1},
    {0}};
