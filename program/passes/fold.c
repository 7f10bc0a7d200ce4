// Folds arithmetic on small constants, so that patterns see numbers, and takes out the instructions that do
// nothing. Larger constants are left to the first run, which caches them: loading a file then takes no more
// memory than the file accounts for.
#include "core/arithmetic.h"
#include "program/operators.h"
#include "program/passes/passes.h"
#include "program/run.h"

enum { SMALL = 64 };

static bool is_small(const vg_value *value) {
    return vg_is_constant(value) && vg_shape_numel(&value->shape) <= SMALL &&
           !(vg_is_floating(value->dtype) && vg_is_users_name(value->name));
}

static bool grows_little(const vg_instruction *instruction) {
    vg_ints sizes = vg_constant_ints(instruction->inputs[instruction->input_count - 1]);
    int64_t product = 1;
    for (int i = 0; i < sizes.count; i++) product = vg_saturating_mul(product, vg_max(sizes.items[i], 1));
    return sizes.count >= 0 && product <= SMALL;
}

static bool can_fold(const vg_instruction *instruction) {
    unsigned flags = instruction->op->flags;
    if (flags & VG_OP_READS_SHAPE) return vg_is_constant(instruction->inputs[0]);
    if (!(flags & (VG_OP_FOLDS | VG_OP_GROWS))) return false;
    for (int i = 0; i < instruction->input_count; i++)
        if (instruction->inputs[i] && !is_small(instruction->inputs[i])) return false;
    return flags & VG_OP_FOLDS || grows_little(instruction);
}

static bool does_nothing(const vg_instruction *instruction) {
    const vg_value *x = vg_input_of(instruction, 0);
    if (vg_is_op(instruction, "Cast"))
        return vg_is_constant(x) &&
               vg_int_attribute(instruction, "to", 0) == vg_onnx_type_of(x->dtype, x->is_bool);
    if (!vg_is_op(instruction, "Dropout")) return vg_is_op(instruction, "Identity");
    const vg_value *training = vg_input_of(instruction, 2);
    const vg_value *mask = instruction->output_count > 1 ? instruction->outputs[1] : NULL;
    return (!training || vg_is_filled_with(training, 0)) && !(mask && mask->uses);
}

void vg_fold_constants(vg_program *program) {
    vg_context *ctx = program->ctx;
    vg_program_tidy(program);
    for (vg_instruction *at = program->first; at && vg_ok(ctx); at = at->next) {
        vg_follow_replacements(at);
        vg_value *x = at->inputs[0], *result = at->outputs[0];
        vg_scope scope = vg_scope_begin(ctx);
        // PyTorch stores equal parameters once, and gives the others their names through Identity.
        if (vg_is_op(at, "Identity") && vg_is_constant(x) && result->name[0] != '/') {
            vg_set_constant(result, x->tensor);
        } else if (does_nothing(at) && !result->is_output) {
            result->replacement = x;
        } else if (can_fold(at)) {
            vg_tensor folded = vg_evaluate_constant(at);
            if (vg_ok(ctx) && vg_numel(folded) <= SMALL) vg_set_constant(result, folded);
        }
        vg_scope_end(scope);
    }
    vg_program_tidy(program);
}
