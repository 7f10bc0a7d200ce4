// Modules whose saved values are computed again in the backward pass.
#include "nn/module.h"
#include "voxgrad/autograd.h"

bool vg_module_set_checkpoint(vg_module *module, bool enabled) {
    if (!module || !vg_ok(module->ctx)) return false;
    if (enabled && !module->forward)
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

static vg_tensor run(const vg_tensor *inputs, void *state) {
    vg_module *module = *(vg_module **)state;
    vg_use(module->ctx, module->sentinel, "forward", "the module");
    return vg_module_run(module, inputs[0]);
}

vg_tensor vg_module_run_recomputed(vg_module *module, vg_tensor input) {
    return vg_checkpoint(module->ctx, run, (vg_tensors){&input, 1}, &module, sizeof(vg_module *));
}
