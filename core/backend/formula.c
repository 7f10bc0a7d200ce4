#include "core/backend/formula.h"

bool vg_formula_attach(vg_context *ctx, const char *caller, const vg_array *array, const vg_formula *formula) {
    vg_formula *kept = vg_take_record(ctx, sizeof *kept, caller);
    if (!kept) return false;
    *kept = *formula;
    kept->result = vg_array_like(array);
    for (vg_array *operand = kept->operands; operand < kept->operands + VG_MAX_INPUTS; operand++)
        if (vg_array_share(operand).buffer) operand->buffer->formula_references++;
    array->buffer->formula = kept;
    return true;
}

vg_array vg_array_defer(vg_context *ctx, const char *caller, const vg_formula *formula) {
    vg_array array = vg_array_like(&formula->result);
    if (vg_array_begin(ctx, caller, &array) && vg_formula_attach(ctx, caller, &array, formula)) return array;
    vg_array_drop(ctx, &array);
    return (vg_array){0};
}

const vg_formula *vg_formula_of(const vg_array *array, vg_formula_kind kind) {
    const vg_formula *formula = array->buffer ? array->buffer->formula : NULL;
    bool matches = formula && formula->kind == kind && vg_shape_equal(formula->result.shape, array->shape) &&
                   vg_array_has_layout(array, formula->result.layout);
    return matches ? formula : NULL;
}

vg_array vg_array_evaluate(vg_context *ctx, const char *caller, const vg_array *array) {
    const vg_formula *formula = array->buffer ? array->buffer->formula : NULL;
    if (!formula) return vg_array_share(array);
    vg_array result = *array;
    result.buffer = formula->evaluate(ctx, caller, formula).buffer;
    if (!vg_formula_store(ctx, caller, result.buffer)) vg_array_drop(ctx, &result);
    return result.buffer ? result : (vg_array){0};
}

static bool evaluate_once(vg_context *ctx, const char *caller, vg_buffer *buffer) {
    // Evaluating runs a kernel, which would store the pending formula first.
    if (ctx->pending == buffer) vg_set_pending(ctx, NULL);
    vg_array values = buffer->formula->evaluate(ctx, caller, buffer->formula);
    if (!values.buffer) return false;
    vg_formula_replace(ctx, buffer, &values);
    return true;
}

bool vg_formula_store(vg_context *ctx, const char *caller, vg_buffer *buffer) {
    while (buffer && buffer->formula)
        if (!evaluate_once(ctx, caller, buffer)) return false;
    return true;
}

bool vg_formula_convolve(vg_context *ctx, const char *caller, vg_buffer *buffer) {
    bool is_convolution = buffer && buffer->formula && buffer->formula->kind == VG_FORMULA_CONVOLUTION;
    return !is_convolution || evaluate_once(ctx, caller, buffer);
}

void vg_formula_replace(vg_context *ctx, vg_buffer *buffer, vg_array *values) {
    vg_formula *next = values->buffer->formula;
    buffer->data = values->buffer->data;
    buffer->device_data = values->buffer->device_data;
    values->buffer->data = values->buffer->device_data = NULL;
    values->buffer->formula = NULL;
    vg_array_drop(ctx, values);
    vg_formula_drop(ctx, buffer);
    buffer->formula = next;
}

static void release(vg_context *ctx, vg_buffer *buffer) {
    if (!buffer) return;
    buffer->formula_references--;
    vg_array_drop(ctx, &(vg_array){.buffer = buffer});
}

void vg_formula_drop(vg_context *ctx, vg_buffer *buffer) {
    vg_formula *formula = buffer->formula;
    if (!formula) return;
    buffer->formula = NULL;
    for (int i = 0; i < VG_MAX_INPUTS; i++) release(ctx, formula->operands[i].buffer);
    vg_give_record(ctx, formula, sizeof *formula);
}

void vg_set_pending(vg_context *ctx, vg_buffer *buffer) {
    vg_buffer *former = ctx->pending;
    ctx->pending = buffer;
    if (buffer) buffer->references++, buffer->formula_references++;
    release(ctx, former);
}

// Values that nothing else holds are computed only for the sake of timings, so lacking memory for them is no
// error of the call that happens to come next.
bool vg_store_pending(vg_context *ctx) {
    vg_buffer *buffer = ctx->pending;
    if (!buffer || !vg_ok(ctx)) return vg_ok(ctx);
    ctx->pending = NULL;
    if (!vg_formula_convolve(ctx, "synchronize", buffer) && buffer->references == 1 &&
        vg_error(ctx) == VG_ERROR_MEMORY)
        vg_clear_error(ctx);
    release(ctx, buffer);
    return vg_ok(ctx);
}

bool vg_array_keeps_alive(const vg_array *array, const vg_buffer *buffer) {
    const vg_formula *formula = array->buffer ? array->buffer->formula : NULL;
    if (!formula || formula->kind == VG_FORMULA_CONVOLUTION) return false; // which is about to be stored
    for (int i = 0; buffer && i < VG_MAX_INPUTS; i++)
        if (formula->operands[i].buffer == buffer) return true;
    return false;
}
