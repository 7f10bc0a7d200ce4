// Gradient clipping. New gradients are all made before any replaces the old, so a failure changes none.
#include <math.h>

#include "core/context.h"
#include "core/options.h"
#include "core/tensor/tensor.h"
#include "voxgrad/autograd.h"
#include "voxgrad/optim.h"

static const char *const caller = "clip_grad_norm";

static bool check_arguments(vg_context *ctx, vg_tensors parameters, double max_norm) {
    if (!vg_check_int(ctx, caller, "the number of parameters", parameters.items ? parameters.count : 0, 1,
                      INT32_MAX) ||
        !parameters.items)
        return false;
    for (int64_t i = 0; i < parameters.count; i++) vg_use(ctx, parameters.items[i], caller, "a parameter");
    return max_norm == INFINITY ? vg_ok(ctx) : vg_check_real(ctx, caller, "max_norm", max_norm, VG_POSITIVE);
}

static void scale_all(vg_context *ctx, vg_tensors parameters, double factor) {
    int64_t bytes = parameters.count * (int64_t)sizeof(vg_tensor);
    vg_tensor *changed = vg_take_record(ctx, bytes, caller);
    vg_scope scope = vg_scope_begin(ctx);
    for (int64_t i = 0; changed && i < parameters.count; i++)
        if (vg_has_grad(parameters.items[i])) changed[i] = vg_mul_scalar(vg_grad(parameters.items[i]), factor);
    for (int64_t i = 0; changed && i < parameters.count; i++)
        if (!vg_is_none(changed[i])) vg_set_grad(parameters.items[i], changed[i]);
    vg_scope_end(scope);
    vg_give_record(ctx, changed, bytes);
}

// The total stays on the device until it is whole.
static double total_norm(vg_context *ctx, vg_tensors parameters, bool in_f64) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor total = vg_zeros(ctx, VG_F64, VG_SCALAR);
    for (int64_t i = 0; i < parameters.count; i++) {
        if (!vg_has_grad(parameters.items[i])) continue;
        vg_scope inner = vg_scope_begin(ctx);
        vg_tensor gradient = vg_grad(parameters.items[i]);
        if (in_f64) gradient = vg_cast(gradient, VG_F64);
        total = vg_scope_return(inner, vg_add(total, vg_cast(vg_sum(vg_mul(gradient, gradient)), VG_F64)));
    }
    double squares = vg_item(total);
    vg_scope_end(scope);
    // Squares leave the range of f32 long before gradients do.
    return in_f64 || (squares > 1e-20 && squares < INFINITY) ? sqrt(squares)
                                                             : total_norm(ctx, parameters, true);
}

double vg_clip_grad_norm(vg_context *ctx, vg_tensors parameters, double max_norm) {
    if (!check_arguments(ctx, parameters, max_norm)) return NAN;
    double norm = total_norm(ctx, parameters, false), factor = max_norm / (norm + 1e-6);
    if (isfinite(norm) && factor < 1) scale_all(ctx, parameters, factor);
    return vg_ok(ctx) ? norm : NAN;
}
