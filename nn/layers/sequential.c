// The sequential container.
#include <inttypes.h>

#include "core/options.h"
#include "nn/module.h"

// Lets go of each result once the next exists, so that only what the tape saved stays in memory.
vg_tensor vg_run_children(vg_module *module, int64_t end, vg_tensor input) {
    vg_tensor current = input;
    bool made_here = false;
    for (int64_t i = 0; i < end; i++) {
        if (!module->parts[i].child) continue;
        vg_tensor next = vg_forward(module->parts[i].child, current);
        if (next.slot == current.slot) continue;
        if (made_here) vg_release(current);
        current = next;
        made_here =
            vg_is_valid(next) && module->ctx->tensors.slots[next.slot].owner == module->ctx->tensors.depth;
    }
    return current;
}

static vg_tensor sequential_forward(vg_module *module, vg_tensor input) {
    return vg_run_children(module, module->part_count, input);
}

vg_module *vg_sequential(vg_context *ctx, vg_module *const *modules, int64_t count) {
    vg_check_int(ctx, "sequential", "count", count, 0, INT64_MAX);
    for (int64_t i = 0; i < count && vg_ok(ctx); i++) {
        bool repeated = false;
        for (int64_t j = 0; modules && j < i; j++) repeated |= modules[j] == modules[i];
        if (!modules || !modules[i] || modules[i]->ctx != ctx || modules[i]->parent || repeated)
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "sequential: module %" PRId64 " is NULL, of another context or already in use", i);
    }
    vg_module *sequence = vg_module_create(ctx, sequential_forward, NULL, 0);
    for (int64_t i = 0; sequence && modules && i < count; i++) vg_module_add_numbered(sequence, i, modules[i]);
    return vg_module_finish(vg_module_set_kind(sequence, "sequential"));
}
