// Formulas as the operands of a row, and the way to store one.
#include "kernels/fusion/fusion.h"

#include "core/arithmetic.h"
#include "core/backend/device.h"

_Static_assert(VG_READS_NORMALIZED == 1 << VG_FORMULA_NORMALIZED &&
                   VG_READS_ACTIVATION_GRAD == 1 << VG_FORMULA_ACTIVATION_GRAD &&
                   VG_READS_CONCATENATED == 1 << VG_FORMULA_CONCATENATED &&
                   VG_READS_PACKED == 1 << VG_FORMULA_PACKED && VG_READS_BF16 == 1 << VG_FORMULA_BF16,
               "a formula's kind gives the bit of the rows that read it");

static unsigned bit_of_readers(vg_formula_kind kind) {
    if (kind == VG_FORMULA_CONVOLUTION) return VG_READS_HEAD;
    return kind == VG_FORMULA_LOSS_GRAD ? VG_READS_LOSS_GRAD : 1U << kind;
}

// ---- Reading ----

// NULL if the array is stored, or must be for this row.
static const vg_formula *readable_formula(const vg_kernel_row *row, const vg_array *array) {
    const vg_formula *formula = array->buffer ? array->buffer->formula : NULL;
    if (!formula || !(row->fusions & bit_of_readers(formula->kind))) return NULL;
    return formula->kind == VG_FORMULA_CONVOLUTION ? vg_head_of(array) : vg_formula_of(array, formula->kind);
}

// Of a head's operands only x may stay a formula, and of a loss gradient's none.
static bool may_stay_inside(const vg_formula *formula, int operand) {
    return formula->kind == VG_FORMULA_CONVOLUTION ? operand == 0 : formula->kind != VG_FORMULA_LOSS_GRAD;
}

static void send_operands(vg_context *ctx, const char *op, const vg_kernel_row *row,
                          const vg_formula *formula) {
    for (int i = 0; i < VG_MAX_INPUTS && vg_ok(ctx); i++) {
        const vg_formula *inner =
            may_stay_inside(formula, i) ? readable_formula(row, &formula->operands[i]) : NULL;
        if (inner)
            send_operands(ctx, op, row, inner);
        else
            vg_array_send(ctx, op, &formula->operands[i]);
    }
}

// A norm's gradient finds the activation's signs from the x that it reads anyway.
static bool is_over_own_input(const vg_formula *formula, const vg_call *call) {
    const vg_array *x = &formula->operands[VG_FORMULA_X];
    return x->buffer == call->in[1].buffer && vg_shape_equal(x->shape, call->in[1].shape) &&
           formula->operands[VG_FORMULA_FACTORS].shape.dims[0] == call->in[2].shape.dims[0];
}

void vg_send_input(vg_context *ctx, const vg_kernel_row *row, const vg_call *prepared, int index) {
    const vg_array *input = &prepared->in[index];
    const vg_formula *formula = readable_formula(row, input);
    bool may_stay = vg_has_operand(vg_signature_of(prepared->kernel)->activations_in, index) ||
                    (prepared->kernel == VG_KERNEL_NORM && index == VG_NORM_CHANNEL_MOMENTS);
    if (formula && may_stay &&
        (formula->kind != VG_FORMULA_ACTIVATION_GRAD || (index == 0 && is_over_own_input(formula, prepared))))
        send_operands(ctx, prepared->op, row, formula);
    else
        vg_array_send(ctx, prepared->op, input);
}

const vg_array *vg_spare_operand(const vg_array *input) {
    const vg_formula *formula = vg_formula_of(input, VG_FORMULA_ACTIVATION_GRAD);
    const vg_array *gradient = formula ? &formula->operands[VG_FORMULA_GRADIENT] : NULL;
    return gradient && vg_buffer_is_disposable(gradient->buffer) ? gradient : NULL;
}

// ---- Storing ----

static const vg_kernel_row *row_that_stores(const vg_context *ctx, vg_formula_kind kind,
                                            const vg_array *result) {
    const vg_kernel_row *row =
        vg_row_with(ctx->backend, VG_KERNEL_EVALUATE, bit_of_readers(kind), result->dtype);
    return row && row->layouts & VG_LAYOUT(result->layout) ? row : NULL;
}

// The row's `fit` decides only whether new formulas are made. It must still store those that exist.
bool vg_can_defer(const vg_context *ctx, vg_formula_kind kind, const vg_array *result) {
    const vg_kernel_row *row = ctx->fusion_rules ? row_that_stores(ctx, kind, result) : NULL;
    return row && (!row->fit || row->fit(ctx, NULL) == VG_FIT_GOOD);
}

// Verify mode evaluates formulas to check the calls that made them, so this call is not checked in its turn.
static vg_array evaluate(vg_context *ctx, const char *caller, const vg_formula *formula) {
    const vg_kernel_row *row = row_that_stores(ctx, formula->kind, &formula->result);
    vg_call call = {VG_KERNEL_EVALUATE, .in = {formula->result}, .out = {formula->result}, .op = caller};
    call.in[0].buffer = &(vg_buffer){.formula = (vg_formula *)formula};
    if (!row && ctx->device && !vg_runs_on_device(ctx)) { // the cpu has taken over from the formula's maker
        const vg_backend *host = ctx->backend;
        ctx->backend = ctx->device->backend;
        vg_array values = evaluate(ctx, caller, formula);
        ctx->backend = host;
        return values;
    }
    if (!row) {
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: the %s back end cannot store %s %s, which another one deferred",
                caller, ctx->backend->name, vg_dtype_name(formula->result.dtype),
                vg_show_shape(&formula->result.shape).text);
        return (vg_array){0};
    }
    send_operands(ctx, caller, row, formula);
    if (vg_array_allocate_for_kernel(ctx, caller, &call.out[0])) row->run(ctx, &call);
    if (!vg_ok(ctx)) vg_array_drop(ctx, &call.out[0]);
    return call.out[0];
}

vg_formula vg_new_formula(vg_formula_kind kind, const vg_array *result) {
    return (vg_formula){kind, vg_array_like(result), .activation.function = VG_MAP_COPY, .evaluate = evaluate};
}

// ---- Writing ----

void vg_allocate_output(vg_context *ctx, const vg_kernel_row *row, const char *op, vg_array *output) {
    (row->fusions & VG_WRITES_PACKED ? vg_array_begin : vg_array_allocate_for_kernel)(ctx, op, output);
}

// An x that had to be converted would be kept a second time, beside the one that the tape saves.
static bool norm_can_wait(const vg_context *ctx, const vg_call *call, const vg_call *prepared) {
    const vg_array *x = &call->in[0], *y = &prepared->out[0];
    return x->shape.rank == 5 && x->layout == y->layout && vg_can_be_operand(x, y->layout) &&
           vg_can_defer(ctx, VG_FORMULA_NORMALIZED, y);
}

static void defer_norm(vg_context *ctx, const vg_kernel_row *row, vg_call *prepared) {
    const vg_array *x = &prepared->in[0];
    vg_formula formula = vg_new_formula(VG_FORMULA_NORMALIZED, &prepared->out[0]);
    vg_array *factors = &formula.operands[VG_FORMULA_FACTORS];
    formula.operands[VG_FORMULA_X] = *x;
    *factors = vg_array_spec(x->dtype, VG_SHAPE(prepared->out[1].shape.dims[0], 3, x->shape.dims[1]));
    vg_allocate_output(ctx, row, prepared->op, factors);
    if (factors->buffer) prepared->out[0] = vg_array_defer(ctx, prepared->op, &formula);
    vg_array_drop(ctx, factors);
}

static bool can_be_written_in_parts(const vg_context *ctx, const vg_array *output) {
    return output->seam > 0 && output->seam < output->shape.dims[1] &&
           vg_can_defer(ctx, VG_FORMULA_CONCATENATED, output);
}

// Whole vectors of any instruction set. This also leaves logits of a few classes and displacements in f32.
static bool suits_bf16(const vg_array *array) {
    enum { CHANNEL_MULTIPLE = 16 };
    return array->shape.rank == 5 && array->shape.dims[1] % CHANNEL_MULTIPLE == 0;
}

static void allocate_bf16(vg_context *ctx, const char *op, vg_array *output) {
    vg_formula formula = vg_new_formula(VG_FORMULA_BF16, output);
    vg_array *bytes = formula.operands;
    *bytes = vg_array_spec(VG_U8, VG_SHAPE(vg_saturating_mul(vg_array_numel(output), sizeof(uint16_t))));
    if (vg_array_allocate(ctx, op, bytes)) *output = vg_array_defer(ctx, op, &formula);
    vg_array_drop(ctx, bytes);
}

// The bf16 that holds the first input or the gradient in its formula, if nothing else will miss it.
static const vg_array *spare_bf16(const vg_context *ctx, const vg_call *prepared) {
    if (!prepared->may_overwrite_input || ctx->verify) return NULL;
    const vg_formula *formula = vg_formula_of(&prepared->in[0], VG_FORMULA_ACTIVATION_GRAD);
    const vg_array *spare = formula ? &formula->operands[VG_FORMULA_GRADIENT] : &prepared->in[0];
    return vg_formula_of(spare, VG_FORMULA_BF16) && (!formula || spare->buffer->references == 1) ? spare : NULL;
}

static void write_as_bf16(vg_context *ctx, vg_call *prepared) {
    const vg_array *spare = spare_bf16(ctx, prepared);
    if (spare)
        prepared->out[0].buffer = vg_array_share(spare).buffer, prepared->out[0].seam = 0;
    else
        allocate_bf16(ctx, prepared->op, &prepared->out[0]);
}

static void write_in_parts(vg_context *ctx, const vg_kernel_row *row, vg_call *prepared, bool gives_bf16) {
    const vg_array whole = prepared->out[0];
    vg_formula formula = vg_new_formula(VG_FORMULA_CONCATENATED, &whole);
    for (int i = 0; i < 2; i++) {
        formula.operands[i] = whole;
        formula.operands[i].shape.dims[1] = i ? whole.shape.dims[1] - whole.seam : whole.seam;
        if (gives_bf16 && suits_bf16(&formula.operands[i]))
            allocate_bf16(ctx, prepared->op, &formula.operands[i]);
        else
            vg_allocate_output(ctx, row, prepared->op, &formula.operands[i]);
    }
    if (vg_ok(ctx)) prepared->out[0] = vg_array_defer(ctx, prepared->op, &formula);
    for (int i = 0; i < 2; i++) vg_array_drop(ctx, &formula.operands[i]);
}

bool vg_give_output_a_formula(vg_context *ctx, const vg_kernel_row *row, const vg_call *call,
                              vg_call *prepared) {
    if (call->out[0].dtype != prepared->out[0].dtype) return false; // narrowing it would store it at once
    const bool gives_bf16 = ctx->precision == VG_PRECISION_MIXED && row->gives_bf16 &&
                            vg_can_defer(ctx, VG_FORMULA_BF16, &prepared->out[0]) &&
                            row->gives_bf16(ctx, prepared);
    if (row->fusions & VG_WRITES_NORMALIZED && norm_can_wait(ctx, call, prepared))
        defer_norm(ctx, row, prepared);
    else if (row->fusions & VG_WRITES_CONCATENATED && can_be_written_in_parts(ctx, &prepared->out[0]))
        write_in_parts(ctx, row, prepared, gives_bf16);
    else if (gives_bf16 && suits_bf16(&prepared->out[0]))
        write_as_bf16(ctx, prepared);
    else
        return false;
    return true;
}
