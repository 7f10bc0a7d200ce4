// Modules whose saved values are computed again in the backward pass.
#include "nn/module.h"
#include "voxgrad/autograd.h"

bool vg_module_set_checkpoint(vg_module *module, bool enabled) {
    if (!module || !vg_ok(module->ctx)) return false;
    if (enabled && module->input_count == 0)
        return vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                       "module_set_checkpoint: the module has no forward function; set it on its children");
    if (enabled && vg_is_none(module->sentinel)) {
        vg_tensor sign = vg_zeros(module->ctx, VG_U8, VG_SHAPE(0));
        if (!vg_ok(module->ctx)) return false;
        vg_tensor_set_owner(sign, VG_OWNER_MODULE);
        module->sentinel = sign;
    }
    module->is_recomputed = enabled;
    return true;
}

typedef struct request {
    vg_module *module;
    int64_t wanted;
} request;

// A new handle with the same history, which outlives the recomputation's scope.
static vg_tensor kept_apart(vg_context *ctx, vg_tensor output) {
    const vg_slot *slot = vg_use(ctx, output, "forward", "an output");
    if (!slot) return vg_failed_tensor(ctx);
    if (slot->history) slot->history->references++;
    return vg_keep(vg_tensor_adopt(ctx, vg_array_share(&slot->array), slot->history));
}

// A recomputation returns one tensor, but covers every op that its function records. So further outputs only
// need another way out of the first pass, which is `first_pass_outputs`. A repeat finds NULL there.
static vg_tensor run(const vg_tensor *inputs, void *state) {
    const request *asked = state;
    vg_module *module = asked->module;
    vg_context *ctx = module->ctx;
    vg_tensor *further = module->first_pass_outputs;
    module->first_pass_outputs = NULL;
    vg_use(ctx, module->sentinel, "forward", "the module");
    int64_t bytes = asked->wanted * (int64_t)sizeof(vg_tensor);
    vg_tensor *outputs = vg_take_record(ctx, bytes, "forward");
    if (!outputs) return vg_failed_tensor(ctx);
    vg_module_run(module, inputs, outputs, asked->wanted);
    for (int64_t i = 1; further && i < asked->wanted; i++) further[i] = kept_apart(ctx, outputs[i]);
    vg_tensor first = outputs[0];
    vg_give_record(ctx, outputs, bytes);
    return first;
}

void vg_module_run_recomputed(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs, int64_t wanted) {
    vg_context *ctx = module->ctx;
    int64_t bytes = wanted * (int64_t)sizeof(vg_tensor);
    vg_tensor *further = vg_take_record(ctx, bytes, "forward");
    if (!further) return;
    module->first_pass_outputs = further;
    outputs[0] = vg_checkpoint(ctx, run, (vg_tensors){inputs, vg_module_input_count(module)},
                               &(request){module, wanted}, sizeof(request));
    module->first_pass_outputs = NULL;
    for (int64_t i = 1; i < wanted; i++) {
        outputs[i] = further[i];
        if (vg_is_valid(further[i])) vg_tensor_set_owner(further[i], ctx->tensors.depth);
    }
    vg_give_record(ctx, further, bytes);
}
