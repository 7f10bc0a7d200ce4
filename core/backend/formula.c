#include "core/backend/formula.h"

vg_array vg_array_defer(vg_context *ctx, const char *caller, const vg_formula *formula) {
    vg_array array = vg_array_like(&formula->result);
    array.layout = VG_CHANNELS_LAST;
    vg_formula *kept = vg_take_record(ctx, sizeof *kept, caller);
    if (!kept || !vg_array_begin(ctx, caller, &array)) {
        vg_give_record(ctx, kept, sizeof *kept);
        return (vg_array){0};
    }
    *kept = *formula;
    kept->result = vg_array_like(&array);
    for (vg_array *operand = kept->operands; operand < kept->operands + VG_MAX_INPUTS; operand++)
        if (vg_array_share(operand).buffer) operand->buffer->formula_references++;
    array.buffer->formula = kept;
    return array;
}

const vg_formula *vg_formula_of(const vg_array *array, vg_formula_kind kind) {
    const vg_formula *formula = array->buffer ? array->buffer->formula : NULL;
    bool matches = formula && formula->kind == kind && vg_shape_equal(formula->result.shape, array->shape) &&
                   (array->layout == VG_CHANNELS_LAST || !vg_layout_matters(array));
    return matches ? formula : NULL;
}

vg_array vg_array_evaluate(vg_context *ctx, const char *caller, const vg_array *array) {
    const vg_formula *formula = array->buffer ? array->buffer->formula : NULL;
    if (!formula) return vg_array_share(array);
    vg_array values = formula->result, result = *array;
    if (vg_array_allocate(ctx, caller, &values)) formula->compute(ctx, formula, &values);
    result.buffer = values.buffer;
    if (!vg_ok(ctx)) vg_array_drop(ctx, &result);
    return result;
}

void vg_formula_drop(vg_context *ctx, vg_buffer *buffer) {
    vg_formula *formula = buffer->formula;
    if (!formula) return;
    buffer->formula = NULL;
    for (vg_array *operand = formula->operands; operand < formula->operands + VG_MAX_INPUTS; operand++) {
        if (operand->buffer) operand->buffer->formula_references--;
        vg_array_drop(ctx, operand);
    }
    vg_give_record(ctx, formula, sizeof *formula);
}
