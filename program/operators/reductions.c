// Reductions and running sums.
#include <math.h>

#include "program/operators.h"
#include "voxgrad/autograd.h"

typedef enum reduction { SUM, MEAN, MAX, MIN, PRODUCT, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP } reduction;

static vg_tensor product(const vg_execution *run, vg_tensor x, vg_axes axes) {
    for (int i = 0; i < axes.count && vg_ok(run->ctx); i++) {
        int axis = axes.items[i];
        vg_shape shape = vg_shape_of(x);
        int64_t size = shape.dims[axis];
        shape.dims[axis] = 1;
        if (size == 0) x = vg_full(run->ctx, vg_dtype_of(x), shape, 1);
        // Halving keeps the number of ops, and so the tape, small.
        for (int64_t half; (half = size / 2) > 0; size -= half) {
            vg_tensor parts[] = {vg_mul(vg_slice(x, axis, 0, half, 1), vg_slice(x, axis, half, 2 * half, 1)),
                                 vg_slice(x, axis, 2 * half, size, 1)};
            x = vg_cat(run->ctx, parts, 2, axis);
        }
    }
    return x;
}

// As in PyTorch, a vector of zeros gets a gradient of 0, where the root's own would make it NaN.
static vg_tensor length_from_square(vg_tensor square) {
    vg_tensor zero = vg_zeros(square.context, vg_dtype_of(square), VG_SCALAR), is_zero = vg_eq(square, zero);
    return vg_where(is_zero, zero, vg_sqrt(vg_where(is_zero, vg_add_scalar(zero, 1), square)));
}

// The axes stay, with size 1.
static vg_tensor reduce_keeping(const vg_execution *run, reduction kind, vg_tensor x, vg_axes axes,
                                vg_shape kept) {
    if (vg_numel(x) == 0 && (kind == MAX || kind == MIN || kind == LOG_SUM_EXP))
        return vg_full(run->ctx, vg_dtype_of(x), kept, kind == MIN ? INFINITY : -INFINITY);
    switch (kind) {
    case SUM: return vg_sum_axes(x, axes, true);
    case MEAN: return vg_mean_axes(x, axes, true);
    case MAX: return vg_amax(x, axes, true);
    case MIN: return vg_amin(x, axes, true);
    case PRODUCT: return product(run, x, axes);
    case L1: return vg_sum_axes(vg_abs(x), axes, true);
    case L2: return length_from_square(vg_sum_axes(vg_mul(x, x), axes, true));
    case SUM_SQUARE: return vg_sum_axes(vg_mul(x, x), axes, true);
    case LOG_SUM: return vg_log(vg_sum_axes(x, axes, true));
    case LOG_SUM_EXP: break;
    }
    // The shift must be finite, or infinities would cancel to NaN.
    double largest = vg_traits_of(vg_dtype_of(x))->largest;
    vg_tensor shift = vg_clamp(vg_amax(vg_detach(x), axes, true), -largest, largest);
    return vg_add(vg_log(vg_sum_axes(vg_exp(vg_sub(x, shift)), axes, true)), shift);
}

static vg_tensor reduce(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_ints listed = vg_ints_operand(run, 1);
    vg_shape shape = vg_shape_of(x), kept = shape, dropped = {0};
    if (listed.count <= 0)
        listed.count = vg_int_attribute(run->instruction, "noop_with_empty_axes", 0) ? 0 : -1;
    vg_axes axes = vg_axes_within(run, &listed, shape.rank);
    if (!vg_ok(run->ctx)) return vg_failed(run);
    reduction kind = (reduction)run->instruction->op->variant;
    // With no axis, each element is reduced alone, which still squares it for example.
    if (axes.count == 0) {
        vg_shape column = VG_SHAPE(vg_numel(x), 1);
        return vg_reshape(reduce_keeping(run, kind, vg_reshape(x, column), VG_AXES(1), column), shape);
    }
    for (int i = 0; i < axes.count; i++) kept.dims[axes.items[i]] = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (kept.dims[axis] >= 0) dropped.dims[dropped.rank++] = kept.dims[axis];
        if (kept.dims[axis] < 0) kept.dims[axis] = 1;
    }
    vg_tensor result = reduce_keeping(run, kind, x, axes, kept);
    return vg_int_attribute(run->instruction, "keepdims", 1) ? result : vg_reshape(result, dropped);
}

static vg_tensor arg_extreme(vg_execution *run) {
    vg_tensor x = vg_detach(vg_operand(run, 0));
    vg_shape shape = vg_shape_of(x);
    int axis = vg_axis_attribute(run, 0, shape.rank);
    bool keeps = vg_int_attribute(run->instruction, "keepdims", 1);
    if (run->instruction->op->variant == MIN) x = vg_neg(x);
    if (!vg_int_attribute(run->instruction, "select_last_index", 0)) return vg_argmax(x, VG_AXES(axis), keeps);
    vg_tensor from_end = vg_cast(vg_argmax(vg_flip(x, VG_AXES(axis)), VG_AXES(axis), keeps), VG_F64);
    return vg_cast(vg_add_scalar(vg_neg(from_end), (double)shape.dims[axis] - 1), VG_I64);
}

static vg_tensor global_pool(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_axes axes = {0};
    for (int axis = 2; axis < vg_shape_of(x).rank; axis++) axes.items[axes.count++] = axis;
    if (axes.count == 0) return x;
    return (run->instruction->op->variant == MAX ? vg_amax : vg_mean_axes)(x, axes, true);
}

// Moves the elements towards the end of the axis, and fills in zeros.
static vg_tensor shifted(vg_tensor x, int axis, int64_t places) {
    int64_t pads[2 * VG_MAX_RANK] = {0};
    int count = 2 * (vg_shape_of(x).rank - axis);
    if (count < 2) return x;
    pads[count - 2] = places;
    pads[count - 1] = -places;
    return vg_pad(x, pads, count, NULL);
}

static vg_tensor running_sum(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_shape shape = vg_shape_of(x);
    int axis = vg_axis_within(run, vg_ints_operand(run, 1).items[0], shape.rank);
    if (!vg_ok(run->ctx) || vg_numel(x) == 0) return x;
    bool backwards = vg_int_attribute(run->instruction, "reverse", 0);
    if (backwards) x = vg_flip(x, VG_AXES(axis));
    if (vg_int_attribute(run->instruction, "exclusive", 0)) x = shifted(x, axis, 1);
    for (int64_t reach = 1; reach < shape.dims[axis]; reach *= 2) x = vg_add(x, shifted(x, axis, reach));
    return backwards ? vg_flip(x, VG_AXES(axis)) : x;
}

#define REDUCTION(name, kind) \
    { name, reduce, 1, 2, VG_OP_THROUGH_F64, "keepdims noop_with_empty_axes ", 1 << 1, .variant = (kind) }

const vg_operator vg_reduction_operators[] = {
    REDUCTION("ReduceSum", SUM),
    REDUCTION("ReduceMean", MEAN),
    REDUCTION("ReduceMax", MAX),
    REDUCTION("ReduceMin", MIN),
    REDUCTION("ReduceProd", PRODUCT),
    REDUCTION("ReduceL1", L1),
    REDUCTION("ReduceL2", L2),
    REDUCTION("ReduceSumSquare", SUM_SQUARE),
    REDUCTION("ReduceLogSum", LOG_SUM),
    REDUCTION("ReduceLogSumExp", LOG_SUM_EXP),
    {"ArgMax", arg_extreme, 1, 1, VG_OP_THROUGH_F64, "axis keepdims select_last_index ", .variant = MAX,
     .keeps_samples_apart = vg_axis_spares_batch},
    {"ArgMin", arg_extreme, 1, 1, VG_OP_THROUGH_F64, "axis keepdims select_last_index ", .variant = MIN,
     .keeps_samples_apart = vg_axis_spares_batch},
    {"GlobalAveragePool", global_pool, 1, 1, VG_OP_PER_SAMPLE, .variant = MEAN},
    {"GlobalMaxPool", global_pool, 1, 1, VG_OP_PER_SAMPLE, .variant = MAX},
    {"CumSum", running_sum, 2, 2, VG_OP_THROUGH_F64, "exclusive reverse ", .settings = 1 << 1},
    {0}};
