// The gradient check of a whole module.
#include <inttypes.h>

#include "core/arithmetic.h"
#include "graph/checker/checker.h"
#include "nn/module.h"

// The elements of all floating-point outputs in one row.
static vg_tensor joined(vg_context *ctx, vg_tensor *outputs, int64_t count) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++)
        if (vg_is_floating(vg_dtype_of(outputs[i])))
            outputs[kept++] = vg_reshape(outputs[i], VG_SHAPE(vg_numel(outputs[i])));
    if (kept == 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "gradcheck_module: no output of the module is floating-point");
    return vg_cat(ctx, outputs, kept, 0);
}

static int64_t inputs_taken(const vg_module *module) {
    return vg_max(1, vg_module_input_count(module));
}

static vg_tensor forward(const vg_tensor *inputs, void *user) {
    vg_module *module = user;
    vg_context *ctx = module->ctx;
    int64_t count = vg_max(1, vg_module_output_count(module)), bytes = count * (int64_t)sizeof(vg_tensor);
    vg_tensor *outputs = vg_take_record(ctx, bytes, "gradcheck_module"), result = vg_failed_tensor(ctx);
    if (outputs && vg_forward_many(module, (vg_tensors){inputs, inputs_taken(module)}, outputs, count))
        result = count == 1 ? outputs[0] : joined(ctx, outputs, count);
    vg_give_record(ctx, outputs, bytes);
    return result;
}

vg_gradcheck_result vg_gradcheck_module(vg_module *module, vg_tensor_function function, void *user,
                                        vg_tensors inputs, const vg_gradcheck_options *options) {
    vg_context *ctx = module ? module->ctx : inputs.items && inputs.count > 0 ? inputs.items[0].context : NULL;
    if (!ctx) return (vg_gradcheck_result){.message = "gradcheck_module: the module is NULL"};
    if (!module) vg_fail(ctx, VG_ERROR_ARGUMENT, "gradcheck_module: the module is NULL");
    if (!function && inputs.count != inputs_taken(module))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "gradcheck_module: without a function there must be %" PRId64 " input%s, not %" PRId64,
                inputs_taken(module), inputs_taken(module) == 1 ? "" : "s", inputs.count);
    vg_named_tensors named = {0};
    if (module && vg_module_flatten(module))
        named = (vg_named_tensors){module->flat.tensors, module->flat.paths, module->flat.count,
                                   module->flat.total};
    return vg_check_gradients(ctx, function ? function : forward, function ? user : module, inputs, named,
                              options);
}
