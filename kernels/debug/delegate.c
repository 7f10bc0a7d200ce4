#include "kernels/debug/delegate.h"

#include <string.h>

#include "kernels/dispatch.h"

// A planar copy that belongs to `to`, made as bytes because Q4_K has no elements to copy. A description stays
// one.
static vg_array copy_between(vg_context *from, vg_context *to, const char *op, const vg_array *array) {
    vg_array result = vg_array_spec(array->dtype, array->shape);
    if (!array->buffer || !vg_ok(from) || !vg_ok(to)) return result;
    vg_array planar = vg_array_on_host(from, op, array, array->dtype);
    vg_array bytes = vg_array_spec(VG_U8, VG_SHAPE(array->buffer->bytes));
    if (planar.buffer && vg_array_allocate(to, op, &bytes))
        memcpy(vg_array_data(&bytes), vg_array_data(&planar), (size_t)bytes.buffer->bytes);
    vg_array_drop(from, &planar);
    result.buffer = bytes.buffer;
    return result;
}

static void take_outputs(vg_context *ctx, const char *op, vg_call *call, const vg_call *remote) {
    bool in_place = vg_signature_of(call->kernel)->in_place;
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        vg_array output = copy_between(ctx->delegate, ctx, op, &remote->out[i]);
        if (!in_place) {
            call->out[i] = output;
            continue;
        }
        if (output.buffer) vg_array_overwrite(ctx, op, &call->out[i], &output);
        vg_array_drop(ctx, &output);
    }
    if (!in_place && !(vg_ok(ctx) && vg_ok(ctx->delegate))) vg_call_drop_outputs(ctx, call);
}

const char *vg_run_on_delegate(vg_context *ctx, const char *op, vg_call *call) {
    vg_context *other = ctx->delegate;
    vg_call remote = *call;
    remote.forced_algorithm = VG_CONV_AUTO; // which the other back end may lack
    for (int i = 0; i < VG_MAX_INPUTS; i++) remote.in[i] = copy_between(ctx, other, op, &call->in[i]);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) remote.out[i] = copy_between(ctx, other, op, &call->out[i]);
    const char *algorithm = vg_ok(ctx) ? vg_run(other, op, &remote) : NULL;
    if (algorithm) take_outputs(ctx, op, call, &remote);
    vg_call_drop_inputs(other, &remote);
    vg_call_drop_outputs(other, &remote);
    if (!vg_ok(other))
        vg_fail(ctx, vg_error(other), "on %s: %s", vg_device_name(other), vg_error_message(other));
    vg_clear_error(other);
    return vg_ok(ctx) ? algorithm : NULL;
}
