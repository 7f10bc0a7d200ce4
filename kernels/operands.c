#include "kernels/operands.h"

#include "kernels/fusion/fusion.h"

// ---- Types and layouts ----

unsigned vg_types_of(const vg_call *call) {
    const vg_kernel_signature *signature = vg_signature_of(call->kernel);
    unsigned types = 0;
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        if (!vg_has_operand(signature->fixed_in, i)) types |= VG_TYPE(call->in[i].dtype);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++)
        if (!vg_has_operand(signature->fixed_out, i)) types |= VG_TYPE(call->out[i].dtype);
    return types & ~VG_TYPE(VG_NO_DTYPE);
}

static bool widen(vg_array *array, unsigned types) {
    return !vg_array_present(array) || (array->dtype = vg_widen_into(array->dtype, types)) != VG_NO_DTYPE;
}

bool vg_describe_in_types(vg_call *call, unsigned types) {
    const vg_kernel_signature *signature = vg_signature_of(call->kernel);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++)
        if (!vg_has_operand(signature->fixed_out, i) && !widen(&call->out[i], types)) return false;
    for (int i = 0; i < VG_MAX_INPUTS; i++) {
        // A quantized weight that the row cannot read takes the type of the arithmetic.
        if (vg_is_quantized(call->in[i].dtype) && !(types & VG_TYPE(call->in[i].dtype)))
            call->in[i].dtype = call->out[0].dtype;
        if (!vg_has_operand(signature->fixed_in, i) && !widen(&call->in[i], types)) return false;
    }
    return true;
}

// Given the choice, channels-last wins: it came from a convolution and will likely go to one.
vg_layout vg_layout_for(const vg_kernel_row *row, const vg_call *call) {
    const vg_kernel_signature *signature = vg_signature_of(call->kernel);
    if (row->layouts != VG_EITHER_LAYOUT) return row->layouts == VG_ONLY_PLANAR ? VG_PLANAR : VG_CHANNELS_LAST;
    if (signature->in_place) return call->out[0].layout;
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        if (vg_has_operand(signature->activations_in, i) && call->in[i].layout == VG_CHANNELS_LAST &&
            call->in[i].shape.rank > 2)
            return VG_CHANNELS_LAST;
    return VG_PLANAR;
}

// ---- Conversions ----

static bool is_already(const vg_array *array, vg_dtype dtype, vg_layout layout) {
    return array->dtype == dtype && vg_array_has_layout(array, layout);
}

// The host converts between any two types, so a type that a device's kernel lacks is only slower there.
static vg_array convert(vg_context *ctx, const char *op, const vg_array *array, vg_dtype dtype,
                        vg_layout layout) {
    if (is_already(array, dtype, layout)) return vg_array_as(ctx, op, array, dtype, layout);
    vg_call call = {vg_is_quantized(array->dtype) ? VG_KERNEL_DEQUANTIZE : VG_KERNEL_CONVERT, .in = {*array},
                    .out = {{.shape = array->shape, .dtype = dtype, .layout = layout}}, .op = op};
    if (call.kernel == VG_KERNEL_CONVERT && !vg_find_row(ctx, &call))
        return vg_array_as(ctx, op, array, dtype, layout);
    if (!vg_run(ctx, op, &call)) return (vg_array){0};
    vg_array result = convert(ctx, op, &call.out[0], dtype, layout); // dequantizing gives a planar array
    vg_array_drop(ctx, &call.out[0]);
    return result;
}

// Values that only the host has may be read there next, so they are not sent to a device for this.
vg_array vg_converted(vg_context *ctx, const char *op, const vg_array *array, vg_dtype dtype,
                      vg_layout layout) {
    if (!array->buffer) return (vg_array){0};
    bool stays_on_host = vg_runs_on_device(ctx) && array->buffer->data && !array->buffer->device_data;
    return (stays_on_host || ctx->delegate ? vg_array_as : convert)(ctx, op, array, dtype, layout);
}

// ---- Around a row ----

static vg_layout layout_of(unsigned activations, int operand, vg_layout of_activations) {
    return vg_has_operand(activations, operand) ? of_activations : VG_PLANAR;
}

// Formulas that the row cannot read are all stored before it starts. Storing one frees its operands, which the
// row may be reading through another view.
static void prepare_inputs(vg_context *ctx, const vg_kernel_row *row, const vg_call *call, vg_call *prepared,
                           vg_layout layout) {
    unsigned activations = vg_signature_of(call->kernel)->activations_in;
    for (int i = 0; i < VG_MAX_INPUTS; i++) {
        if (!vg_array_present(&call->in[i])) continue;
        prepared->in[i] = call->kernel == VG_KERNEL_CONVERT
                              ? vg_array_share(&call->in[i])
                              : convert(ctx, call->op, &call->in[i], prepared->in[i].dtype,
                                        layout_of(activations, i, layout));
    }
    if (call->kernel == VG_KERNEL_NORM && !call->in[VG_NORM_CHANNEL_MOMENTS].buffer)
        prepared->in[VG_NORM_CHANNEL_MOMENTS] = vg_measured_moments(row, call);
    for (int i = 0; i < VG_MAX_INPUTS && vg_ok(ctx); i++)
        if (prepared->in[i].buffer) vg_send_input(ctx, row, prepared, i);
}

// The memory that holds the first input, if nothing else will miss it.
static const vg_array *spare_input(const vg_context *ctx, const vg_call *prepared) {
    const vg_array *input = &prepared->in[0];
    if (!prepared->may_overwrite_input || ctx->verify) return NULL;
    return input->buffer->formula ? vg_spare_operand(input) : input->buffer->wrapping ? NULL : input;
}

bool vg_prepare_operands(vg_context *ctx, const vg_kernel_row *row, const vg_call *call, vg_call *prepared) {
    const vg_kernel_signature *signature = vg_signature_of(call->kernel);
    vg_layout layout = call->kernel == VG_KERNEL_CONVERT ? call->out[0].layout : vg_layout_for(row, call);
    bool is_sole_holder = call->in[0].buffer && call->in[0].buffer->references == 1;
    *prepared = *call;
    vg_describe_in_types(prepared, row->types);
    prepare_inputs(ctx, row, call, prepared, layout);
    prepared->may_overwrite_input &= is_sole_holder || prepared->in[0].buffer != call->in[0].buffer;
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        vg_array *output = &prepared->out[i];
        if (!vg_array_present(output)) continue;
        output->layout = layout_of(signature->activations_out, i, layout);
        if (signature->in_place) {
            *output = convert(ctx, call->op, &call->out[i], output->dtype, output->layout);
            if (vg_ok(ctx)) vg_array_send(ctx, call->op, output);
            continue;
        }
        if (!vg_ok(ctx) || (i == 0 && vg_give_output_a_formula(ctx, row, call, prepared))) continue;
        const vg_array *spare =
            i == 0 && !(row->fusions & VG_WRITES_PACKED) ? spare_input(ctx, prepared) : NULL;
        if (spare)
            output->buffer = vg_array_share(spare).buffer, output->seam = 0;
        else
            vg_allocate_output(ctx, row, call->op, output);
    }
    return vg_ok(ctx);
}

// Results that were updated in converted copies go back into their own buffers. All that needs memory comes
// first, so that running out of it changes none of them.
static void update_in_place(vg_context *ctx, vg_call *prepared, vg_call *call) {
    for (int i = 0; i < VG_MAX_OUTPUTS && vg_ok(ctx); i++) {
        if (prepared->out[i].buffer == call->out[i].buffer) continue;
        vg_array values = convert(ctx, call->op, &prepared->out[i], call->out[i].dtype, call->out[i].layout);
        vg_array_drop(ctx, &prepared->out[i]);
        prepared->out[i] = values;
    }
    for (int i = 0; i < VG_MAX_OUTPUTS && vg_ok(ctx); i++)
        if (prepared->out[i].buffer != call->out[i].buffer)
            vg_array_overwrite(ctx, call->op, &call->out[i], &prepared->out[i]);
    vg_call_drop_outputs(ctx, prepared);
}

bool vg_finish_operands(vg_context *ctx, vg_call *prepared, vg_call *call) {
    vg_call_drop_inputs(ctx, prepared);
    if (vg_signature_of(call->kernel)->in_place) {
        update_in_place(ctx, prepared, call);
        return vg_ok(ctx);
    }
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        vg_array *result = &prepared->out[i];
        if (result->dtype == call->out[i].dtype || !vg_ok(ctx)) {
            call->out[i] = *result;
            continue;
        }
        call->out[i] = convert(ctx, call->op, result, call->out[i].dtype, result->layout);
        vg_array_drop(ctx, result);
    }
    if (!vg_ok(ctx)) vg_call_drop_outputs(ctx, call);
    return vg_ok(ctx);
}
