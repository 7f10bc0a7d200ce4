#include "kernels/dispatch.h"

#include <string.h>

#include "core/backend/formula.h"
#include "kernels/debug/delegate.h"
#include "kernels/debug/profile.h"
#include "kernels/debug/verify.h"
#include "os/clock.h"

static const vg_kernel_signature signatures[VG_KERNEL_COUNT] = {
    [VG_KERNEL_CONV_FORWARD] = {"conv_forward", 0x1, 0x1, false},
    [VG_KERNEL_CONV_INPUT_GRAD] = {"conv_input_grad", 0x1, 0x1, false},
    [VG_KERNEL_CONV_WEIGHT_GRAD] = {"conv_weight_grad", 0x3, 0, false},
    [VG_KERNEL_MATMUL] = {"matmul", 0x3, 0x1, false},
    [VG_KERNEL_Q4K_MATMUL] = {"q4k_matmul", 0x1, 0x1, false},
    [VG_KERNEL_DEQUANTIZE] = {"dequantize", 0x1, 0x1, false},
    [VG_KERNEL_MAP] = {"map", 0x7, 0x1, false},
    [VG_KERNEL_REDUCE] = {"reduce", 0x1, 0x1, false},
    [VG_KERNEL_ARGMAX] = {"argmax", 0x1, 0x1, false},
    [VG_KERNEL_DROPOUT] = {"dropout", 0x1, 0x1, false},
    [VG_KERNEL_CONCAT] = {"concat", 0xFF, 0x1, false},
    [VG_KERNEL_REARRANGE] = {"rearrange", 0x1, 0x1, false},
    [VG_KERNEL_RESAMPLE] = {"resample", 0x1, 0x1, false},
    [VG_KERNEL_RESAMPLE_GRAD] = {"resample_grad", 0x1, 0x1, false},
    [VG_KERNEL_MAX_POOL] = {"max_pool", 0x1, 0x3, false},
    [VG_KERNEL_MAX_POOL_GRAD] = {"max_pool_grad", 0x3, 0x1, false},
    [VG_KERNEL_NORM] = {"norm", 0x1, 0x1, false},
    [VG_KERNEL_NORM_GRAD] = {"norm_grad", 0x3, 0x1, false},
    [VG_KERNEL_TRACK_MOMENTS] = {"track_moments", 0x1, 0, true},
    [VG_KERNEL_ROW_NORM] = {"row_norm", 0x1, 0x1, false},
    [VG_KERNEL_ROW_NORM_GRAD] = {"row_norm_grad", 0x3, 0x3, false},
    [VG_KERNEL_SOFTMAX] = {"softmax", 0x1, 0x1, false},
    [VG_KERNEL_SOFTMAX_GRAD] = {"softmax_grad", 0x3, 0x1, false},
    [VG_KERNEL_CROSS_ENTROPY] = {"cross_entropy", 0x1, 0, false},
    [VG_KERNEL_CROSS_ENTROPY_GRAD] = {"cross_entropy_grad", 0x1, 0x1, false},
    [VG_KERNEL_DICE] = {"dice", 0x1, 0, false},
    [VG_KERNEL_DICE_GRAD] = {"dice_grad", 0x1, 0x1, false},
    [VG_KERNEL_SGD] = {"sgd", 0x1, 0x3, true},
    [VG_KERNEL_ADAMW] = {"adamw", 0x1, 0x7, true},
};

const vg_kernel_signature *vg_signature_of(vg_kernel kernel) {
    return &signatures[kernel];
}

bool vg_has_channels_last(const vg_backend *backend) {
    const vg_kernel_row *row = backend->rows;
    while (row->algorithm && row->layout == VG_WANTS_PLANAR) row++;
    return row->algorithm;
}

void vg_call_drop_inputs(vg_context *ctx, vg_call *call) {
    for (int i = 0; i < VG_MAX_INPUTS; i++) vg_array_drop(ctx, &call->in[i]);
}

void vg_call_drop_outputs(vg_context *ctx, vg_call *call) {
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) vg_array_drop(ctx, &call->out[i]);
}

static bool is_activation(unsigned mask, int operand) {
    return mask >> operand & 1;
}

static const vg_kernel_row *choose_row(vg_context *ctx, const char *op, const vg_call *call) {
    const char *forced = call->forced_algorithm;
    for (const vg_kernel_row *row = ctx->backend->rows; row->algorithm; row++) {
        if (row->kernel != call->kernel || (forced && strcmp(forced, row->algorithm) != 0)) continue;
        vg_fit fit = row->fit ? row->fit(ctx, call) : VG_FIT_GOOD;
        if (fit == VG_FIT_GOOD || (forced && fit == VG_FIT_POOR)) return row;
    }
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: the %s back end cannot run %s%s%s on %s %s", op, ctx->backend->name,
            signatures[call->kernel].name, forced ? " as " : "", forced ? forced : "",
            vg_dtype_name(call->in[0].dtype), vg_show_shape(&call->in[0].shape).text);
    return NULL;
}

static const vg_fusion *choose_fusion(const vg_context *ctx, const vg_call *call) {
    const vg_fusion *fusion = vg_context_fuses(ctx) ? ctx->backend->fusions : NULL;
    for (; fusion && fusion->algorithm; fusion++)
        if (fusion->kernel == call->kernel && fusion->suits(ctx, call)) return fusion;
    return NULL;
}

// Given the choice, channels-last wins: it came from a convolution and will likely go to one.
static vg_layout choose_layout(const vg_kernel_row *row, const vg_call *call) {
    const vg_kernel_signature *signature = &signatures[call->kernel];
    if (row->layout != VG_WANTS_EITHER) return row->layout == VG_WANTS_PLANAR ? VG_PLANAR : VG_CHANNELS_LAST;
    if (signature->in_place) return call->out[0].layout;
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        if (is_activation(signature->activations_in, i) && call->in[i].layout == VG_CHANNELS_LAST &&
            call->in[i].shape.rank > 2)
            return VG_CHANNELS_LAST;
    return VG_PLANAR;
}

// True if no output has an element, or the activations have none to compute one from.
static bool is_vacuous(const vg_call *call) {
    unsigned activations = signatures[call->kernel].activations_in;
    bool has_input = false, has_output = false;
    for (int i = 0; i < VG_MAX_INPUTS && !has_input; i++)
        has_input = is_activation(activations, i) && call->in[i].buffer && vg_array_numel(&call->in[i]) > 0;
    for (int i = 0; i < VG_MAX_OUTPUTS && !has_output; i++)
        has_output = vg_array_present(&call->out[i]) && vg_array_numel(&call->out[i]) > 0;
    return !has_input || !has_output;
}

// A Q4_K weight reaches a kernel that cannot read one as a copy that lasts for this call.
static vg_array owned_input(vg_context *ctx, const char *op, const vg_call *call, int index, vg_layout layout) {
    const vg_array *given = &call->in[index];
    if (given->dtype != VG_Q4_K || call->kernel == VG_KERNEL_Q4K_MATMUL || call->kernel == VG_KERNEL_DEQUANTIZE)
        return vg_array_as(ctx, op, given, given->dtype, layout);
    vg_call expand = {VG_KERNEL_DEQUANTIZE, .in = {*given},
                      .out = {vg_array_spec(call->out[0].dtype, given->shape)}};
    return vg_run(ctx, op, &expand) ? expand.out[0] : (vg_array){0};
}

// Convolutions apply some formulas as they read. All others are stored before the kernel starts, since storing
// one frees its operands, which the kernel may be reading through another view.
static bool can_stay_a_formula(const vg_call *call, int index) {
    const vg_array *input = &call->in[index];
    return call->kernel <= VG_KERNEL_CONV_WEIGHT_GRAD &&
           is_activation(signatures[call->kernel].activations_in, index) &&
           (vg_formula_of(input, VG_FORMULA_NORMALIZED) || vg_formula_of(input, VG_FORMULA_CONCATENATED));
}

// Replaces the borrowed inputs by owned ones in the right layout, and gives the outputs their buffers.
static void prepare(vg_context *ctx, const char *op, vg_call *call, const vg_kernel_row *row) {
    vg_layout layout = row ? choose_layout(row, call) : VG_PLANAR;
    const vg_kernel_signature *signature = &signatures[call->kernel];
    const vg_buffer *given = call->in[0].buffer;
    bool unshared = vg_buffer_is_disposable(given);
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        if (vg_array_present(&call->in[i]))
            call->in[i] =
                owned_input(ctx, op, call, i, is_activation(signature->activations_in, i) ? layout : VG_PLANAR);
    for (int i = 0; i < VG_MAX_INPUTS && row; i++) {
        if (!call->in[i].buffer) continue;
        if (call->in[i].buffer->formula && !can_stay_a_formula(call, i)) vg_array_fetch(ctx, op, &call->in[i]);
        vg_array_send(ctx, op, &call->in[i]);
    }
    for (int i = 0; i < VG_MAX_OUTPUTS && row; i++) vg_array_send(ctx, op, &call->out[i]);
    bool overwrite =
        row && call->may_overwrite_input && !ctx->verify && (unshared || call->in[0].buffer != given);
    for (int i = 0; i < VG_MAX_OUTPUTS && !signature->in_place; i++) {
        if (!vg_array_present(&call->out[i])) continue;
        call->out[i].layout = is_activation(signature->activations_out, i) ? layout : VG_PLANAR;
        if (i == 0 && overwrite)
            call->out[0] = vg_array_share(&call->in[0]);
        else
            (row ? vg_array_allocate_for_kernel : vg_array_allocate)(ctx, op, &call->out[i]);
    }
}

// Runs the row or else the fusion. A fusion's outputs are new or shared, so it changes none.
static void execute(vg_context *ctx, const vg_kernel_row *row, const vg_fusion *fusion, vg_call *call) {
    const char *algorithm = row ? row->algorithm : fusion->algorithm;
    vg_call original;
    bool verifies = vg_verify_begin(ctx, call, &original);
    double start = ctx->profiling && vg_synchronize(ctx) ? vg_seconds() : 0;
    if (vg_ok(ctx)) row ? row->run(ctx, call) : fusion->run(ctx, call);
    for (int i = 0; i < VG_MAX_OUTPUTS && row && vg_ok(ctx); i++)
        if (call->out[i].buffer) vg_array_changed(ctx, &call->out[i], ctx->device);
    if (ctx->profiling && vg_synchronize(ctx))
        vg_profile_add(ctx, call->op, algorithm, call, vg_seconds() - start);
    if (verifies) vg_verify_end(ctx, call->op, algorithm, call, &original);
}

const char *vg_run(vg_context *ctx, const char *op, vg_call *call) {
    if (!vg_ok(ctx)) return NULL;
    if (ctx->delegate) return vg_run_on_delegate(ctx, op, call);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++)
        if (!vg_check_shape(ctx, op, &call->out[i].shape)) return NULL;
    call->op = op;
    bool vacuous = is_vacuous(call);
    const vg_fusion *fusion = vacuous ? NULL : choose_fusion(ctx, call);
    if (fusion) {
        execute(ctx, NULL, fusion, call);
        if (!vg_ok(ctx)) vg_call_drop_outputs(ctx, call);
        return vg_ok(ctx) ? fusion->algorithm : NULL;
    }
    const vg_kernel_row *row = vacuous ? NULL : choose_row(ctx, op, call);
    if (!vg_ok(ctx)) return NULL;

    vg_call prepared = *call;
    prepare(ctx, op, &prepared, row);
    if (vg_ok(ctx) && row) execute(ctx, row, NULL, &prepared);
    for (int i = 0; i < VG_MAX_OUTPUTS && vacuous; i++)
        if (vg_array_data(&prepared.out[i])) vg_array_fill(ctx, &prepared.out[i], call->value_if_empty);
    vg_call_drop_inputs(ctx, &prepared);
    if (!vg_ok(ctx) && !signatures[call->kernel].in_place) vg_call_drop_outputs(ctx, &prepared);
    memcpy(call->out, prepared.out, sizeof call->out);
    return !vg_ok(ctx) ? NULL : row ? row->algorithm : "empty";
}
