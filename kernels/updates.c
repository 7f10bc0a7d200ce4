// The updates of an optimizer's step, and the passes that clip its gradients. Each is a call like any other,
// but a network has dozens, most of them tiny, and on a GPU a launch costs more than such an update. So a row
// may offer to run them all together.
#include "core/backend/formula.h"
#include "kernels/debug/profile.h"
#include "kernels/debug/verify.h"
#include "kernels/rows.h"
#include "os/clock.h"

static vg_call call_for(const char *op, const vg_updates *step, const vg_update_part *part) {
    return (vg_call){step->kernel, .in = {*part->gradient},
                     .out = {*part->out[0], *part->out[1], *part->out[2]}, .params.update = part->settings,
                     .op = op};
}

static bool has_work(const vg_update_part *part) {
    return part->gradient && vg_array_numel(part->gradient) > 0;
}

// The row that takes every part together and as it is, or NULL. Such a row judges a call by its type alone.
static const vg_kernel_row *common_row(vg_context *ctx, const char *op, const vg_updates *step) {
    const vg_kernel_row *common = NULL;
    unsigned types = 0;
    for (const vg_update_part *part = step->parts; part < step->parts + step->count; part++) {
        if (!has_work(part)) continue;
        if (!vg_array_has_layout(part->gradient, VG_PLANAR)) return NULL;
        if (types & VG_TYPE(part->gradient->dtype)) continue;
        types |= VG_TYPE(part->gradient->dtype);
        vg_call call = call_for(op, step, part);
        const vg_kernel_row *row = vg_find_row(ctx, &call);
        if (!row || !row->run_updates || (row->types & types) != types || (common && row != common))
            return NULL;
        common = row;
    }
    return common;
}

// Returns what verification needs of each part from before the step, or NULL if there is none.
static vg_call *begin_verifying(vg_context *ctx, const char *op, const vg_updates *step) {
    vg_call *originals = ctx->verify ? vg_take_record(ctx, step->count * (int64_t)sizeof *originals, op) : NULL;
    for (int64_t i = 0; originals && i < step->count; i++) {
        if (!has_work(&step->parts[i])) continue;
        vg_call call = call_for(op, step, &step->parts[i]);
        vg_verify_begin(ctx, &call, &originals[i]);
    }
    return originals;
}

// The profile shares the time out among the parts by their sizes.
static void end_observing(vg_context *ctx, const char *op, const char *name, const vg_updates *step,
                          double start, vg_call *originals) {
    double seconds = ctx->profiling && vg_synchronize(ctx) ? vg_seconds() - start : 0, elements = 0;
    for (int64_t i = 0; i < step->count; i++)
        if (has_work(&step->parts[i])) elements += (double)vg_array_numel(step->parts[i].gradient);
    for (int64_t i = 0; i < step->count; i++) {
        if (!has_work(&step->parts[i])) continue;
        vg_call call = call_for(op, step, &step->parts[i]);
        if (ctx->profiling && vg_ok(ctx))
            vg_profile_add(ctx, op, name, &call, seconds * (double)vg_array_numel(&call.in[0]) / elements);
        if (originals) vg_verify_end(ctx, op, name, &call, &originals[i]);
    }
    vg_give_record(ctx, originals, step->count * (int64_t)sizeof *originals);
}

static void run_together(vg_context *ctx, const char *op, const vg_kernel_row *row, const vg_updates *step) {
    vg_call *originals = begin_verifying(ctx, op, step);
    double start = ctx->profiling && vg_synchronize(ctx) ? vg_seconds() : 0;
    if (vg_ok(ctx)) row->run_updates(ctx, op, step);
    for (vg_update_part *part = step->parts; part < step->parts + step->count; part++) {
        if (part->gradient && !has_work(part)) part->is_done = vg_ok(ctx);
        for (int i = 0; i < VG_MAX_OUTPUTS && part->is_done; i++)
            if (part->out[i]->buffer) vg_array_changed(ctx, part->out[i], vg_runs_on_device(ctx));
    }
    if (originals || ctx->profiling) end_observing(ctx, op, row->name, step, start, originals);
}

void vg_run_updates(vg_context *ctx, const char *op, const vg_updates *step) {
    if (!vg_ok(ctx) || !vg_store_pending(ctx)) return;
    // Verification must see the total between one part and the next.
    bool one_by_one = ctx->delegate || (ctx->verify && step->kernel == VG_KERNEL_SUM_SQUARES);
    const vg_kernel_row *row = one_by_one ? NULL : common_row(ctx, op, step);
    if (row) run_together(ctx, op, row, step);
    for (vg_update_part *part = step->parts; !row && part < step->parts + step->count; part++) {
        if (!part->gradient) continue;
        vg_call call = call_for(op, step, part);
        part->is_done = vg_run(ctx, op, &call) != NULL;
    }
}
