// The checks of a whole module, and of a function with several results.
#include <inttypes.h>

#include "core/arithmetic.h"
#include "core/options.h"
#include "graph/checker/checker.h"
#include "nn/module.h"

enum { MOST_OUTPUTS = 65536 };

// A function with several results, or a module, as the checker's function with one.
typedef struct joined_function {
    vg_context *ctx;
    const char *caller;
    vg_tensor_many_function function;
    void *user;
    int64_t output_count;
} joined_function;

// The elements of all floating-point outputs in one row.
static vg_tensor joined(const joined_function *self, vg_tensor *outputs) {
    int64_t kept = 0;
    for (int64_t i = 0; i < self->output_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "output %" PRId64, i);
        if (!vg_use(self->ctx, outputs[i], self->caller, name) || !vg_is_floating(vg_dtype_of(outputs[i])))
            continue;
        if (kept && vg_dtype_of(outputs[i]) != vg_dtype_of(outputs[0]))
            vg_fail(self->ctx, VG_ERROR_ARGUMENT, "%s: %s is %s, but an earlier one is %s", self->caller, name,
                    vg_dtype_name(vg_dtype_of(outputs[i])), vg_dtype_name(vg_dtype_of(outputs[0])));
        outputs[kept++] = vg_reshape(outputs[i], VG_SHAPE(vg_numel(outputs[i])));
    }
    if (kept == 0) vg_fail(self->ctx, VG_ERROR_ARGUMENT, "%s: no output is floating-point", self->caller);
    return vg_cat(self->ctx, outputs, kept, 0);
}

static vg_tensor run_joined(const vg_tensor *inputs, void *user) {
    const joined_function *self = user;
    const int64_t bytes = self->output_count * (int64_t)sizeof(vg_tensor);
    vg_tensor *outputs = vg_take_record(self->ctx, bytes, self->caller), result = vg_failed_tensor(self->ctx);
    if (outputs) self->function(inputs, outputs, self->user);
    if (outputs && vg_ok(self->ctx)) result = self->output_count == 1 ? outputs[0] : joined(self, outputs);
    vg_give_record(self->ctx, outputs, bytes);
    return result;
}

vg_gradcheck_result vg_gradcheck_many(vg_context *ctx, vg_tensor_many_function function, void *user,
                                      vg_tensors inputs, int64_t output_count,
                                      const vg_gradcheck_options *options) {
    joined_function all = {ctx, "gradcheck_many", function, user, output_count};
    vg_check_int(ctx, all.caller, "output_count", output_count, 1, MOST_OUTPUTS);
    return vg_gradcheck(ctx, function ? run_joined : NULL, &all, inputs, options);
}

static int64_t inputs_taken(const vg_module *module) {
    return vg_max(1, vg_module_input_count(module));
}

static int64_t outputs_given(const vg_module *module) {
    return vg_max(1, vg_module_output_count(module));
}

static void forward(const vg_tensor *inputs, vg_tensor *outputs, void *module) {
    vg_forward_many(module, (vg_tensors){inputs, inputs_taken(module)}, outputs, outputs_given(module));
}

// What both kinds of check need to know of a module. `whole.ctx` is NULL if there is nowhere to report to.
typedef struct checked_module {
    joined_function whole;
    vg_named_tensors named;
} checked_module;

static checked_module describe(const char *caller, vg_module *module, bool has_function, vg_tensors inputs) {
    vg_context *ctx = module ? module->ctx : inputs.items && inputs.count > 0 ? inputs.items[0].context : NULL;
    checked_module self = {.whole = {ctx, caller, forward, module, outputs_given(module)}};
    if (!module) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the module is NULL", caller);
    if (!has_function && inputs.count != inputs_taken(module))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: without a function there must be %" PRId64 " input%s, not %" PRId64, caller,
                inputs_taken(module), inputs_taken(module) == 1 ? "" : "s", inputs.count);
    if (module && vg_module_flatten(module))
        self.named = (vg_named_tensors){module->flat.tensors, module->flat.paths, module->flat.count,
                                        module->flat.total};
    return self;
}

vg_gradcheck_result vg_gradcheck_module(vg_module *module, vg_tensor_function function, void *user,
                                        vg_tensors inputs, const vg_gradcheck_options *options) {
    checked_module self = describe("gradcheck_module", module, function != NULL, inputs);
    if (!self.whole.ctx) return (vg_gradcheck_result){.message = "gradcheck_module: the module is NULL"};
    return vg_check_gradients(self.whole.ctx, function ? function : run_joined, function ? user : &self.whole,
                              inputs, self.named, options);
}

vg_gradcheck_result vg_driftcheck_module(vg_module *module, vg_tensor_function function, void *user,
                                         vg_tensors inputs, const vg_driftcheck_options *options) {
    checked_module self = describe("driftcheck_module", module, function != NULL, inputs);
    if (!self.whole.ctx) return (vg_gradcheck_result){.message = "driftcheck_module: the module is NULL"};
    return vg_check_drift(self.whole.ctx, function ? function : run_joined, function ? user : &self.whole,
                          inputs, self.named, options);
}
