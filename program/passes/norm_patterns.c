// Group norm, which PyTorch exports as an instance norm between two reshapes, and the layer norm of opsets
// before 17.
#include "program/passes/passes.h"

enum { X, WEIGHT, BIAS, SHAPE };

static bool is_shape_of(const vg_value *shape, const vg_value *x) {
    const vg_instruction *asks = vg_produced_by(shape, "Shape");
    if (asks)
        return asks->inputs[0] == x && vg_int_attribute(asks, "start", 0) == 0 &&
               !vg_find_attribute(asks, "end");
    vg_ints sizes = vg_constant_ints(shape);
    bool same = sizes.count >= 0 && sizes.count == x->shape.rank;
    for (int axis = 0; same && axis < sizes.count; axis++)
        same = sizes.items[axis] > 0 && sizes.items[axis] == x->shape.dims[axis];
    return same;
}

static void restore_group_norm(vg_instruction *last) {
    const vg_instruction *norm = vg_produced_by(last->inputs[0], "InstanceNormalization");
    const vg_instruction *first = vg_produced_by(vg_input_of(norm, 0), "Reshape");
    if (!first || vg_int_attribute(first, "allowzero", 0)) return;
    vg_ints sizes = vg_constant_ints(first->inputs[1]);
    if (sizes.count != 3 || sizes.items[0] != 0 || sizes.items[1] < 1 || sizes.items[2] != -1 ||
        !vg_is_filled_with(norm->inputs[WEIGHT], 1) || !vg_is_filled_with(norm->inputs[BIAS], 0) ||
        vg_shape_numel(&norm->inputs[WEIGHT]->shape) != sizes.items[1])
        return;
    vg_value *x = first->inputs[0], *shape = last->inputs[1];
    vg_rewrite(last, "voxgrad.GroupNorm", VG_VALUES(x, NULL, NULL, is_shape_of(shape, x) ? NULL : shape));
    vg_set_int_attribute(last, "groups", sizes.items[1]);
    vg_set_real_attribute(last, "epsilon", vg_real_attribute(norm, "epsilon", 1e-5));
}

// A constant vector, perhaps with further axes of size 1.
static bool is_vector(const vg_value *value) {
    const vg_instruction *lift = vg_produced_by(value, "Unsqueeze");
    if (lift) value = lift->inputs[0];
    if (!vg_is_constant(value)) return false;
    int long_axes = 0;
    for (int axis = 0; axis < value->shape.rank; axis++) long_axes += value->shape.dims[axis] > 1;
    return long_axes == 1;
}

// Makes `last`, which multiplies a norm's result by `vector` or adds that, the norm itself.
static bool absorb(vg_instruction *last, const vg_value *normalized, vg_value *vector, int role) {
    const vg_instruction *norm = vg_produced_by(normalized, "voxgrad.GroupNorm");
    if (!norm) norm = vg_produced_by(normalized, "LayerNormalization");
    if (!norm || normalized->uses != 1 || vg_input_of(norm, role) || vg_input_of(norm, BIAS) ||
        !is_vector(vector))
        return false;
    // The weight of a layer norm runs along the last axis.
    if (vg_is_op(norm, "LayerNormalization") && !(vg_is_constant(vector) && vector->shape.rank == 1))
        return false;
    last->op = norm->op;
    last->attributes = norm->attributes;
    last->input_count = 0;
    for (int i = norm->input_count - 1; i >= 0; i--) vg_set_input(last, i, norm->inputs[i]);
    vg_set_input(last, role, vector);
    return true;
}

// The x of ReduceMean(x) over the last axis, which stays; else NULL.
static vg_value *averaged(const vg_value *value) {
    const vg_instruction *mean = vg_produced_by(value, "ReduceMean");
    vg_ints axes = vg_constant_ints(vg_input_of(mean, 1));
    return axes.count == 1 && axes.items[0] == -1 && vg_int_attribute(mean, "keepdims", 1)
               ? vg_input_of(mean, 0)
               : NULL;
}

static bool is_square_of(const vg_value *value, const vg_value *x) {
    const vg_instruction *power = vg_produced_by(value, "Pow"), *pair = vg_produced_by(value, "Mul");
    return (power && power->inputs[0] == x && vg_equals_number(power->inputs[1], 2)) ||
           (pair && pair->inputs[0] == x && pair->inputs[1] == x);
}

// (x - mean) / sqrt(variance + eps) * weight
static bool restore_layer_norm(vg_instruction *last, const vg_value *normalized, vg_value *weight) {
    const vg_instruction *quotient = vg_produced_by(normalized, "Div");
    const vg_instruction *centre = vg_produced_by(vg_input_of(quotient, 0), "Sub");
    const vg_instruction *root = vg_produced_by(vg_input_of(quotient, 1), "Sqrt");
    double eps = -1;
    if (!centre || !root || !vg_is_constant(weight) || weight->shape.rank != 1 ||
        averaged(centre->inputs[1]) != centre->inputs[0] ||
        !is_square_of(averaged(vg_without_term(root->inputs[0], &eps)), centre->outputs[0]) || eps < 0)
        return false;
    vg_rewrite(last, "LayerNormalization", VG_VALUES(centre->inputs[0], weight));
    vg_set_real_attribute(last, "epsilon", eps);
    return true;
}

void vg_restore_norm(vg_instruction *instruction) {
    if (vg_is_op(instruction, "Reshape")) restore_group_norm(instruction);
    bool scales = vg_is_op(instruction, "Mul");
    for (int i = 0; i < 2 && (scales || vg_is_op(instruction, "Add")); i++) {
        vg_value *normalized = instruction->inputs[i], *vector = instruction->inputs[1 - i];
        if (absorb(instruction, normalized, vector, scales ? WEIGHT : BIAS) ||
            (scales && restore_layer_norm(instruction, normalized, vector)))
            return;
    }
}
