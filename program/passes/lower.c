// Expands our own operators into standard ones, in the forms that the patterns recognise again.
#include "program/operators.h"
#include "program/passes/passes.h"

// Numbers must have the type of what they are combined with.
static vg_value *filled(const vg_instruction *at, vg_shape shape, double number) {
    vg_program *program = at->program;
    vg_dtype dtype = VG_F32;
    for (int i = program->input_count - 1; i >= 0; i--)
        if (vg_is_floating(program->inputs[i]->dtype)) dtype = program->inputs[i]->dtype;
    for (int i = 0; i < at->input_count; i++)
        if (at->inputs[i] && vg_is_floating(at->inputs[i]->dtype)) dtype = at->inputs[i]->dtype;
    vg_tensor tensor = vg_full(program->ctx, dtype, shape, number);
    vg_value *value = vg_add_constant(program, NULL, tensor);
    vg_release(tensor);
    return value;
}

static vg_value *emit_pair(vg_instruction *before, const char *op, vg_value *a, vg_value *b) {
    return b ? vg_emit(before->program, before, op, VG_VALUES(a, b)) : a;
}

static vg_value *emit_swap(vg_instruction *before, vg_value *x, int64_t rank) {
    int64_t order[VG_MAX_RANK];
    if (rank < 2 || rank > VG_MAX_RANK) return x;
    for (int64_t i = 0; i < rank; i++) order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    vg_value *swapped = vg_emit(before->program, before, "Transpose", VG_VALUES(x));
    vg_set_ints_attribute(vg_producer(swapped), "perm", order, rank);
    return swapped;
}

static vg_value *lower_group_norm(vg_instruction *at) {
    vg_program *program = at->program;
    int64_t groups = vg_int_attribute(at, "groups", 1);
    vg_value *x = at->inputs[0], *shape = vg_input_of(at, 3);
    vg_value *y = emit_pair(at, "Reshape", x, vg_add_ints(program, (int64_t[]){0, groups, -1}, 3));
    vg_value *ones = filled(at, VG_SHAPE(groups), 1), *zeros = filled(at, VG_SHAPE(groups), 0);
    y = vg_emit(program, at, "InstanceNormalization", VG_VALUES(y, ones, zeros));
    vg_set_real_attribute(vg_producer(y), "epsilon", vg_real_attribute(at, "epsilon", 1e-5));
    y = emit_pair(at, "Reshape", y, shape ? shape : vg_emit(program, at, "Shape", VG_VALUES(x)));
    return emit_pair(at, "Add", emit_pair(at, "Mul", y, vg_input_of(at, 1)), vg_input_of(at, 2));
}

static vg_value *lower_attention(vg_instruction *at) {
    double scale = vg_real_attribute(at, "scale", 1);
    vg_value *y =
        emit_pair(at, "MatMul", at->inputs[0], emit_swap(at, at->inputs[1], vg_int_attribute(at, "rank", 0)));
    y = emit_pair(at, "Mul", y, scale == 1 ? NULL : filled(at, VG_SCALAR, scale));
    y = emit_pair(at, "Add", y, vg_input_of(at, 3));
    y = vg_emit(at->program, at, "Softmax", VG_VALUES(y));
    // A row that the bias masks wholly is NaN after a softmax, but 0 in our attention.
    if (vg_input_of(at, 3)) {
        vg_value *is_masked = vg_emit(at->program, at, "IsNaN", VG_VALUES(y)), *zero = filled(at, VG_SCALAR, 0);
        y = vg_emit(at->program, at, "Where", VG_VALUES(is_masked, zero, y));
    }
    return emit_pair(at, "MatMul", y, at->inputs[2]);
}

// Returns the last value of the expansion.
static vg_value *expand(vg_instruction *at) {
    vg_value *x = at->inputs[0];
    if (vg_is_op(at, "voxgrad.GroupNorm")) return lower_group_norm(at);
    if (vg_is_op(at, "voxgrad.Attention")) return lower_attention(at);
    if (vg_is_op(at, "voxgrad.Silu"))
        return emit_pair(at, "Mul", x, vg_emit(at->program, at, "Sigmoid", VG_VALUES(x)));
    return emit_pair(at, "Add", emit_pair(at, "MatMul", x, emit_swap(at, at->inputs[1], 2)),
                     vg_input_of(at, 2));
}

void vg_lower(vg_program *program) {
    for (vg_instruction *at = program->first; at && vg_ok(program->ctx); at = at->next) {
        if (!vg_is_own_operator(at->op)) continue;
        // The expansion's last instruction moves into this one's place, so that the result keeps its name.
        const vg_instruction *last = vg_producer(expand(at));
        if (!last || !vg_ok(program->ctx)) return;
        vg_rewrite(at, last->op->name, last->inputs, last->input_count);
    }
    vg_program_tidy(program);
}
