// A convolution that waits one call, in case that call can become its epilogue. fusion.h has an example.
#include <string.h>

#include "core/backend/device.h"
#include "kernels/fusion/fusion.h"

// ---- Running a convolution that has waited ----

static vg_call call_of(const vg_formula *formula) {
    vg_call call = {formula->convolution.kernel,
                    .out = {formula->result},
                    .params.conv = formula->convolution.conv,
                    .activation = formula->activation,
                    .forced_algorithm = formula->convolution.forced_algorithm,
                    .op = formula->convolution.op};
    for (int i = 0; i <= VG_CONV_RESIDUAL; i++) call.in[i] = formula->operands[i];
    return call;
}

static unsigned epilogue_of(const vg_call *call) {
    return (call->in[VG_CONV_RESIDUAL].buffer ? VG_EPILOGUE_RESIDUAL : 0) |
           (call->activation.function != VG_MAP_COPY ? VG_EPILOGUE_ACTIVATION : 0) |
           (vg_array_present(&call->out[1]) ? VG_EPILOGUE_MOMENTS : 0);
}

// Replaces `values` by the function of them and of `other`.
static void map_in_place(vg_context *ctx, const char *op, vg_array *values, vg_map map, vg_array other) {
    vg_call call = {VG_KERNEL_MAP,     .in = {*values, other},      .out = {vg_array_like(values)},
                    .params.map = map, .may_overwrite_input = true, .op = op};
    const vg_kernel_row *row = vg_ok(ctx) ? vg_choose_row(ctx, &call) : NULL;
    if (row) vg_run_row(ctx, row, &call);
    vg_array_drop(ctx, values);
    *values = call.out[0];
}

// The row that was chosen may have been set aside since. Then the parts run one by one, and nothing is
// measured.
static void run_in_parts(vg_context *ctx, const vg_kernel_row *row, vg_call *call) {
    vg_array residual = call->in[VG_CONV_RESIDUAL];
    vg_map activation = call->activation;
    call->in[VG_CONV_RESIDUAL] = call->out[1] = (vg_array){0};
    call->activation = (vg_map){.function = VG_MAP_COPY};
    vg_run_row(ctx, row, call);
    if (residual.buffer) map_in_place(ctx, call->op, &call->out[0], (vg_map){.function = VG_MAP_ADD}, residual);
    if (activation.function != VG_MAP_COPY)
        map_in_place(ctx, call->op, &call->out[0], activation, (vg_array){0});
}

// `moments` is absent or described. It comes back with a buffer, or absent.
static vg_array convolve(vg_context *ctx, const vg_formula *formula, vg_array *moments) {
    vg_call call = call_of(formula);
    call.out[1] = *moments;
    *moments = (vg_array){0};
    const vg_kernel_row *row = vg_ok(ctx) ? vg_choose_row(ctx, &call) : NULL;
    if (!row) return (vg_array){0};
    if ((row->fusions & epilogue_of(&call)) == epilogue_of(&call))
        vg_run_row(ctx, row, &call);
    else
        run_in_parts(ctx, row, &call);
    vg_array values = vg_converted(ctx, call.op, &call.out[0], formula->result.dtype, formula->result.layout);
    if (values.buffer) *moments = vg_array_share(&call.out[1]);
    vg_call_drop_outputs(ctx, &call);
    return values;
}

static vg_array evaluate(vg_context *ctx, const char *caller, const vg_formula *formula) {
    (void)caller; // errors name the convolution
    return convolve(ctx, formula, &(vg_array){0});
}

// ---- Waiting ----

// The owner of wrapped memory may change it before the convolution runs, so the formula gets a copy. Running at
// once instead would lose the epilogue, and a model with shared weights would round otherwise than its owner.
static vg_array lasting_operand(vg_context *ctx, const char *op, const vg_array *operand) {
    if (!operand->buffer || !operand->buffer->wrapping) return vg_array_share(operand);
    vg_array copy = *operand, bytes = vg_array_spec(VG_U8, VG_SHAPE(operand->buffer->bytes));
    if (!vg_array_send(ctx, op, operand) || !vg_array_allocate_for_kernel(ctx, op, &bytes))
        return (vg_array){0};
    copy.buffer = bytes.buffer;
    if (vg_runs_on_device(ctx))
        ctx->device->copy(ctx, copy.buffer->device_data, operand->buffer->device_data, copy.buffer->bytes);
    else
        memcpy(copy.buffer->data, operand->buffer->data, (size_t)copy.buffer->bytes);
    return copy;
}

// An operand that is itself a convolution is run, so that chains of them stay short.
static bool make_pending(vg_context *ctx, vg_formula *formula, vg_call *call) {
    for (int i = 0; i <= VG_CONV_RESIDUAL; i++) {
        if (vg_ok(ctx)) vg_formula_convolve(ctx, call->op, formula->operands[i].buffer);
        formula->operands[i] = lasting_operand(ctx, call->op, &formula->operands[i]);
    }
    if (vg_ok(ctx)) call->out[0] = vg_array_defer(ctx, call->op, formula);
    if (vg_ok(ctx)) vg_set_pending(ctx, call->out[0].buffer);
    for (int i = 0; i <= VG_CONV_RESIDUAL; i++) vg_array_drop(ctx, &formula->operands[i]);
    return vg_ok(ctx);
}

// Nothing follows a convolution that gives a gradient but the tape's own sums, and waiting keeps operands that
// its rule may go on to free. So it waits only if its row asks for that, and not when it is written in parts.
bool vg_waits_for_epilogue(const vg_context *ctx, const vg_kernel_row *row, const vg_call *call) {
    bool may_wait = !call->gives_gradient || (row->fusions & VG_EPILOGUE_GRADIENT_SUM && !call->out[0].seam);
    return row->fusions & (VG_WHOLE_EPILOGUE | VG_WAITS_FOR_LOSS) && ctx->fusion_rules && may_wait &&
           row->types & VG_TYPE(call->out[0].dtype);
}

bool vg_defer_convolution(vg_context *ctx, const vg_kernel_row *row, vg_call *call) {
    vg_formula formula = {
        VG_FORMULA_CONVOLUTION,
        call->out[0],
        {call->in[0], call->in[1], call->in[2]},
        {.function = VG_MAP_COPY},
        evaluate,
        .convolution = {call->kernel, call->params.conv, call->forced_algorithm, call->op, row->fusions}};
    formula.result.layout = vg_layout_for(row, call);
    return make_pending(ctx, &formula, call);
}

// ---- The calls that an epilogue can take ----

// The pending convolution, if that is what the array holds and its row has this part of an epilogue.
static const vg_formula *pending_with(const vg_context *ctx, const vg_array *array, unsigned part) {
    const vg_formula *formula =
        array->buffer == ctx->pending ? vg_formula_of(array, VG_FORMULA_CONVOLUTION) : NULL;
    return formula && formula->convolution.fusions & part ? formula : NULL;
}

static const char *add_residual(vg_context *ctx, vg_call *call) {
    int own = call->in[1].buffer == ctx->pending;
    const vg_formula *pending = pending_with(ctx, &call->in[own], VG_EPILOGUE_RESIDUAL);
    const vg_array *residual = &call->in[!own];
    if (!pending || pending->operands[VG_CONV_RESIDUAL].buffer || pending->activation.function != VG_MAP_COPY ||
        residual->buffer == ctx->pending || !vg_shape_equal(residual->shape, pending->result.shape))
        return NULL;
    // A plain tensor may hold coordinates or a running total, which the sum must not round to bf16.
    if (pending->convolution.fusions & VG_WRITES_PACKED && ctx->precision == VG_PRECISION_MIXED &&
        !residual->buffer->formula)
        return NULL;
    vg_formula sum = *pending;
    sum.operands[VG_CONV_RESIDUAL] = *residual;
    vg_set_pending(ctx, NULL); // or storing the residual would run it
    return make_pending(ctx, &sum, call) ? "epilogue_residual" : NULL;
}

// With a second input, the same map function is the activation's gradient.
static const char *add_activation(vg_context *ctx, vg_call *call) {
    const vg_formula *pending = pending_with(ctx, &call->in[0], VG_EPILOGUE_ACTIVATION);
    if (!pending || pending->activation.function != VG_MAP_COPY || call->in[1].buffer) return NULL;
    vg_formula activated = *pending;
    activated.activation = call->params.map;
    return make_pending(ctx, &activated, call) ? "epilogue_activation" : NULL;
}

// The moments stay with the values. So a norm that runs on them again, as in a recomputation, gives the same
// bits.
static void measure_for_norm(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0];
    const vg_formula *pending = call->params.norm.fixed ? NULL : pending_with(ctx, x, VG_EPILOGUE_MOMENTS);
    const vg_kernel_row *row = pending ? vg_find_row(ctx, call) : NULL;
    if (!row || !(row->fusions & VG_READS_MOMENTS) || !x->buffer->formula) return;
    vg_measured *measured = vg_take_record(ctx, sizeof *measured, call->op);
    if (!measured) return;
    vg_set_pending(ctx, NULL);
    *measured = (vg_measured){vg_array_spec(VG_F64, VG_SHAPE(x->shape.dims[0], 2, x->shape.dims[1])),
                              pending->result.layout};
    vg_array values = convolve(ctx, pending, &measured->moments);
    if (values.buffer) vg_formula_replace(ctx, x->buffer, &values);
    if (measured->moments.buffer)
        x->buffer->measured = measured;
    else
        vg_give_record(ctx, measured, sizeof *measured);
}

vg_array vg_measured_moments(const vg_kernel_row *row, const vg_call *call) {
    const vg_array *x = &call->in[0];
    const vg_measured *measured = row->fusions & VG_READS_MOMENTS ? x->buffer->measured : NULL;
    bool holds = measured && !call->params.norm.fixed && vg_array_has_layout(x, measured->layout) &&
                 vg_shape_equal(measured->moments.shape, VG_SHAPE(x->shape.dims[0], 2, x->shape.dims[1]));
    return holds ? vg_array_share(&measured->moments) : (vg_array){0};
}

const char *vg_fuse_into_epilogue(vg_context *ctx, vg_call *call) {
    if (call->kernel == VG_KERNEL_NORM) measure_for_norm(ctx, call);
    if (call->kernel == VG_KERNEL_CROSS_ENTROPY || call->kernel == VG_KERNEL_DICE)
        vg_leave_head_to_loss(ctx, call);
    if (call->kernel != VG_KERNEL_MAP) return NULL;
    switch (call->params.map.function) {
    case VG_MAP_ADD: return add_residual(ctx, call);
    case VG_MAP_RELU:
    case VG_MAP_LEAKY_RELU: return add_activation(ctx, call);
    default: return NULL;
    }
}
