// The path of a call: a fusion rule if one applies, else the first row that suits it.
#include "kernels/dispatch.h"

#include "core/backend/device.h"
#include "core/backend/formula.h"
#include "kernels/conv_algorithms.h"
#include "kernels/debug/delegate.h"
#include "kernels/debug/profile.h"
#include "kernels/debug/verify.h"
#include "kernels/fusion/fusion.h"
#include "kernels/operands.h"
#include "os/clock.h"

bool vg_has_channels_last(const vg_backend *backend) {
    for (const vg_kernel_row *row = backend->rows; row->name; row++)
        if (row->kernel != VG_KERNEL_CONVERT && row->layouts != VG_ONLY_PLANAR) return true;
    return false;
}

void vg_call_drop_inputs(vg_context *ctx, vg_call *call) {
    for (int i = 0; i < VG_MAX_INPUTS; i++) vg_array_drop(ctx, &call->in[i]);
}

void vg_call_drop_outputs(vg_context *ctx, vg_call *call) {
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) vg_array_drop(ctx, &call->out[i]);
}

// ---- Choosing a row ----

const vg_kernel_row *vg_row_with(const vg_backend *backend, vg_kernel kernel, unsigned fusions,
                                 vg_dtype dtype) {
    for (const vg_kernel_row *row = backend->rows; row->name; row++)
        if (row->kernel == kernel && (row->fusions & fusions) == fusions && row->types & VG_TYPE(dtype))
            return row;
    return NULL;
}

// A row judges the call in the types that it would get.
static vg_fit fit_of(const vg_context *ctx, const vg_kernel_row *row, const vg_call *call, unsigned types) {
    if ((row->types & types) == types) return row->fit ? row->fit(ctx, call) : VG_FIT_GOOD;
    vg_call widened = *call;
    if (call->kernel == VG_KERNEL_CONVERT || !vg_describe_in_types(&widened, row->types)) return VG_FIT_NONE;
    return row->fit ? row->fit(ctx, &widened) : VG_FIT_GOOD;
}

const vg_kernel_row *vg_find_row(vg_context *ctx, const vg_call *call) {
    vg_conv_algorithm forced = call->forced_algorithm;
    unsigned types = vg_types_of(call);
    for (const vg_kernel_row *row = ctx->backend->rows; row->name; row++) {
        if (row->kernel != call->kernel || (forced && forced != row->algorithm)) continue;
        vg_fit fit = fit_of(ctx, row, call, types);
        if (fit == VG_FIT_NONE || (fit == VG_FIT_POOR && !forced)) continue;
        if (!vg_runs_on_device(ctx) || !ctx->device->admits || ctx->device->admits(ctx, row, call)) return row;
        if (!vg_ok(ctx)) return NULL;
        if (!vg_runs_on_device(ctx)) return vg_find_row(ctx, call); // the cpu has taken over
    }
    return NULL;
}

const vg_kernel_row *vg_choose_row(vg_context *ctx, const vg_call *call) {
    const vg_kernel_row *row = vg_find_row(ctx, call);
    if (row) return row;
    const char *forced = vg_forced_conv_name(call->forced_algorithm);
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: the %s back end cannot run %s%s%s on %s %s%s", call->op,
            ctx->backend->name, vg_signature_of(call->kernel)->name, forced ? " as " : "", forced ? forced : "",
            vg_dtype_name(call->in[0].dtype), vg_show_shape(&call->in[0].shape).text,
            vg_conv_algorithm_needs(call->forced_algorithm));
    return NULL;
}

// True if no output has an element, or the activations have none to compute one from.
static bool is_vacuous(const vg_call *call) {
    unsigned activations = vg_signature_of(call->kernel)->activations_in;
    bool has_input = false, has_output = false;
    for (int i = 0; i < VG_MAX_INPUTS && !has_input; i++)
        has_input = vg_has_operand(activations, i) && call->in[i].buffer && vg_array_numel(&call->in[i]) > 0;
    for (int i = 0; i < VG_MAX_OUTPUTS && !has_output; i++)
        has_output = vg_array_present(&call->out[i]) && vg_array_numel(&call->out[i]) > 0;
    return !has_input || !has_output;
}

bool vg_would_fuse(vg_context *ctx, const vg_call *call, unsigned fusions) {
    if (!vg_ok(ctx) || ctx->delegate || is_vacuous(call)) return false;
    const vg_kernel_row *row = vg_row_with(ctx->backend, call->kernel, fusions, call->in[0].dtype);
    return row && fit_of(ctx, row, call, vg_types_of(call)) == VG_FIT_GOOD && vg_find_row(ctx, call) == row;
}

// ---- Running it ----

void vg_observe_begin(vg_context *ctx, const vg_call *call, vg_observation *observation) {
    observation->verifies = vg_verify_begin(ctx, call, &observation->original);
    observation->start = ctx->profiling && vg_synchronize(ctx) ? vg_seconds() : 0;
}

void vg_observe_end(vg_context *ctx, const char *name, const vg_call *call, vg_observation *observation) {
    if (ctx->profiling && vg_synchronize(ctx))
        vg_profile_add(ctx, call->op, name, call, vg_seconds() - observation->start);
    if (observation->verifies) vg_verify_end(ctx, call->op, name, call, &observation->original);
}

bool vg_run_row(vg_context *ctx, const vg_kernel_row *row, vg_call *call) {
    vg_call prepared;
    if (vg_prepare_operands(ctx, row, call, &prepared)) {
        vg_observation observation;
        vg_observe_begin(ctx, &prepared, &observation);
        if (vg_ok(ctx)) row->run(ctx, &prepared);
        for (int i = 0; i < VG_MAX_OUTPUTS && vg_ok(ctx); i++)
            if (prepared.out[i].buffer) vg_array_changed(ctx, &prepared.out[i], vg_runs_on_device(ctx));
        vg_observe_end(ctx, row->name, &prepared, &observation);
    }
    return vg_finish_operands(ctx, &prepared, call);
}

// So no kernel ever meets an empty tensor.
static const char *run_vacuous(vg_context *ctx, vg_call *call) {
    if (vg_signature_of(call->kernel)->in_place) return "empty";
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        call->out[i].layout = VG_PLANAR;
        if (vg_array_present(&call->out[i]) && vg_array_allocate(ctx, call->op, &call->out[i]))
            vg_array_fill(ctx, &call->out[i], call->value_if_empty);
    }
    if (!vg_ok(ctx)) vg_call_drop_outputs(ctx, call);
    return vg_ok(ctx) ? "empty" : NULL;
}

const char *vg_run(vg_context *ctx, const char *op, vg_call *call) {
    if (!vg_ok(ctx)) return NULL;
    if (ctx->delegate) return vg_run_on_delegate(ctx, op, call);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++)
        if (!vg_check_shape(ctx, op, &call->out[i].shape)) return NULL;
    call->op = op;
    if (is_vacuous(call)) return run_vacuous(ctx, call);
    const char *fused = vg_fuse(ctx, call);
    if (fused || !vg_ok(ctx)) return fused;
    const vg_kernel_row *row = vg_choose_row(ctx, call);
    if (!row) return NULL;
    bool done = vg_waits_for_epilogue(ctx, row, call) ? vg_defer_convolution(ctx, row, call)
                                                      : vg_run_row(ctx, row, call);
    return !done ? NULL : row->algorithm ? vg_forced_conv_name(row->algorithm) : row->name;
}
