// Normalisation.
#include <inttypes.h>

#include "core/arithmetic.h"
#include "program/operators.h"
#include "voxgrad/autograd.h"

static double epsilon(const vg_execution *run) {
    return vg_real_attribute(run->instruction, "epsilon", 1e-5);
}

static vg_norm_options options_of(const vg_execution *run) {
    return (vg_norm_options){.eps = VG_EXACTLY(epsilon(run))};
}

static vg_tensor instance_norm(vg_execution *run) {
    vg_norm_options options = options_of(run);
    return vg_instance_norm(vg_operand(run, 0), vg_operand(run, 1), vg_operand(run, 2), &options);
}

// A node that was exported in evaluation mode keeps its statistics, like those that the exporter has folded
// into convolutions. One that was exported in training mode follows the module's mode.
static vg_tensor batch_norm(vg_execution *run) {
    const vg_instruction *node = run->instruction;
    bool trains = vg_int_attribute(node, "training_mode", 0) && run->training;
    vg_tensor x = vg_operand(run, 0), statistics[] = {vg_operand(run, 3), vg_operand(run, 4)};
    double keep = vg_real_attribute(node, "momentum", 0.9);
    vg_axes others = {0};
    for (int axis = 0; axis < vg_shape_of(x).rank; axis++)
        if (axis != 1) others.items[others.count++] = axis;
    for (int i = 0; i < 2; i++) {
        if (node->inputs[3 + i]->role != VG_VALUE_PARAMETER) statistics[i] = vg_detach(statistics[i]);
        if (!vg_wants_result(run, 1 + i)) continue;
        // ONNX's own running variance is the biased one.
        vg_tensor now = !trains ? statistics[i]
                        : i     ? vg_var(x, others, 0, false)
                                : vg_mean_axes(x, others, false);
        vg_give_result(run, 1 + i, vg_add(vg_mul_scalar(statistics[i], keep), vg_mul_scalar(now, 1 - keep)));
    }
    vg_batch_norm_options options = {VG_EXACTLY(epsilon(run)), VG_EXACTLY(1 - keep), .eval = !trains};
    return vg_batch_norm(x, statistics[0], statistics[1], vg_operand(run, 1), vg_operand(run, 2), &options);
}

static vg_tensor group_normalization(vg_execution *run) {
    vg_norm_options options = options_of(run);
    return vg_group_norm(vg_operand(run, 0), vg_int_attribute(run->instruction, "num_groups", 0),
                         vg_operand(run, 1), vg_operand(run, 2), &options);
}

// True if the tensor is absent, or broadcasts as one value for each channel of `x`.
static bool is_per_channel(vg_tensor tensor, vg_shape x) {
    if (vg_is_none(tensor)) return true;
    vg_shape shape = vg_shape_of(tensor);
    return shape.rank <= x.rank && vg_lifted(&shape, x.rank).dims[1] == x.dims[1] &&
           vg_numel(tensor) == x.dims[1];
}

static vg_tensor as_vector(vg_tensor tensor) {
    return vg_is_none(tensor) ? tensor : vg_reshape_if_needed(tensor, VG_SHAPE(vg_numel(tensor)));
}

static vg_tensor scale_and_shift(vg_tensor x, vg_tensor weight, vg_tensor bias) {
    if (!vg_is_none(weight)) x = vg_mul(x, weight);
    return vg_is_none(bias) ? x : vg_add(x, bias);
}

// Stands for Reshape(InstanceNormalization(Reshape(x, [0, groups, -1])), shape) * weight + bias, where all but
// x may be absent, and `shape` is then that of x. The pattern cannot always know the shapes, so this checks
// them.
static vg_tensor group_norm(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), weight = vg_operand(run, 1), bias = vg_operand(run, 2);
    vg_norm_options options = options_of(run);
    int64_t groups = vg_int_attribute(run->instruction, "groups", 0);
    vg_ints sizes = vg_ints_operand(run, 3);
    vg_shape shape = vg_shape_of(x), target = sizes.count < 0 ? shape : vg_shape_of_ints(run, &sizes);
    if (shape.rank >= 2 && groups > 0 && shape.dims[1] % groups == 0 && vg_shape_equal(shape, target) &&
        is_per_channel(weight, shape) && is_per_channel(bias, shape))
        return vg_group_norm(x, groups, as_vector(weight), as_vector(bias), &options);
    x = vg_instance_norm(vg_reshape(x, VG_SHAPE(shape.dims[0], groups, -1)), VG_NONE, VG_NONE, &options);
    return scale_and_shift(vg_reshape(x, target), weight, bias);
}

static bool has_no_shape(const vg_instruction *instruction) {
    return !vg_input_of(instruction, 3);
}

static vg_axes axes_from(int first, int rank) {
    vg_axes axes = {0};
    for (int axis = first; axis < rank; axis++) axes.items[axes.count++] = axis;
    return axes;
}

static vg_tensor inverse_root(const vg_execution *run, vg_tensor mean_square) {
    return vg_pow(vg_add_scalar(mean_square, epsilon(run)), -0.5);
}

static vg_tensor layer_norm(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), weight = vg_operand(run, 1), bias = vg_operand(run, 2);
    vg_shape shape = vg_shape_of(x);
    int first = vg_axis_attribute(run, -1, shape.rank);
    vg_axes axes = axes_from(first, shape.rank);
    if (vg_wants_result(run, 1)) vg_give_result(run, 1, vg_mean_axes(x, axes, true));
    if (vg_wants_result(run, 2)) vg_give_result(run, 2, inverse_root(run, vg_var(x, axes, 0, true)));
    vg_shape row = vg_shape_from(axes.count, shape.dims + first);
    vg_norm_options options = options_of(run);
    if (vg_shape_equal(vg_shape_of(weight), row) &&
        (vg_is_none(bias) || vg_shape_equal(vg_shape_of(bias), row)))
        return vg_layer_norm(x, row, weight, bias, &options);
    return scale_and_shift(vg_layer_norm(x, row, VG_NONE, VG_NONE, &options), weight, bias);
}

static vg_tensor rms_norm(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    int rank = vg_shape_of(x).rank;
    vg_axes axes = axes_from(vg_axis_attribute(run, -1, rank), rank);
    return vg_mul(vg_mul(x, inverse_root(run, vg_mean_axes(vg_mul(x, x), axes, true))), vg_operand(run, 1));
}

enum { AFFINE = 1 << 1 | 1 << 2 };

const vg_operator vg_norm_operators[] = {
    {"InstanceNormalization", instance_norm, 3, 3, VG_OP_PER_SAMPLE, "epsilon ", .learned = AFFINE},
    {"BatchNormalization", batch_norm, 5, 5, VG_OP_PER_SAMPLE | VG_OP_HEEDS_MODE,
     "epsilon momentum training_mode ", .learned = AFFINE, .further_outputs = 2},
    {"GroupNormalization", group_normalization, 3, 3, VG_OP_PER_SAMPLE, "epsilon num_groups stash_type ",
     .learned = AFFINE, .since = 21},
    {"voxgrad.GroupNorm", group_norm, 1, 4, 0, "epsilon groups ", 1 << 3, AFFINE,
     .keeps_samples_apart = has_no_shape},
    {"LayerNormalization", layer_norm, 2, 3, 0, "axis epsilon stash_type ", .learned = AFFINE,
     .further_outputs = 2, .keeps_samples_apart = vg_axis_spares_batch},
    {"RMSNormalization", rms_norm, 2, 2, 0, "axis epsilon stash_type ", .learned = 1 << 1, .since = 23,
     .keeps_samples_apart = vg_axis_spares_batch},
    {0}};
