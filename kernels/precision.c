// The context's precision. Rows read it when they judge a call.
#include "kernels/precision.h"

#include "core/arithmetic.h"
#include "core/backend/formula.h"
#include "core/words.h"
#include "kernels/cpu/cpu.h"

static const char *const names[] = {
    [VG_PRECISION_F32] = "f32", [VG_PRECISION_TF32] = "tf32", [VG_PRECISION_MIXED] = "mixed"};

const char *vg_precision_name(vg_precision precision) {
    return (unsigned)precision < (unsigned)VG_COUNT_OF(names) ? names[precision] : NULL;
}

vg_precision vg_get_precision(const vg_context *ctx) {
    return ctx ? ctx->precision : VG_PRECISION_F32;
}

vg_precision vg_host_precision(const vg_context *ctx) {
    bool is_mixed =
        vg_get_precision(ctx) == VG_PRECISION_MIXED && ctx->backend == &vg_cpu_backend && ctx->isa->int16();
    return is_mixed ? VG_PRECISION_MIXED : VG_PRECISION_F32;
}

bool vg_set_precision(vg_context *ctx, vg_precision precision) {
    if (!ctx) return false;
    if (!vg_precision_name(precision))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "set_precision: precision %d does not exist", (int)precision);
    vg_store_pending(ctx); // under the setting that it was called with
    ctx->precision = precision;
    return vg_ok(ctx);
}

bool vg_parse_precision(vg_context *ctx, const char *caller, const char *text) {
    for (int i = 0; i < VG_COUNT_OF(names); i++)
        if (vg_is_word(text, names[i])) return vg_set_precision(ctx, (vg_precision)i);
    return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s is \"%s\", but must be f32, tf32 or mixed", caller, text);
}
