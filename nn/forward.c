// Running a module.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "nn/module.h"

// A child that cannot run counts as one of each, and is reported when its turn comes.
int64_t vg_module_input_count(const vg_module *module) {
    if (!module || !module->is_sequence || module->child_count == 0) return module ? module->input_count : 0;
    return vg_max(1, vg_module_input_count(vg_child_part(module, 0)->child));
}

int64_t vg_module_output_count(const vg_module *module) {
    if (!module || !module->is_sequence || module->child_count == 0) return module ? module->output_count : 0;
    return vg_max(1, vg_module_output_count(vg_child_part(module, module->child_count - 1)->child));
}

static void append_text(vg_context *ctx, const char *text) {
    size_t used = strlen(ctx->message);
    snprintf(ctx->message + used, sizeof ctx->message - used, "%s", text);
}

static void append_path(const vg_module *module) {
    const vg_module *parent = module->parent;
    if (parent->parent) {
        append_path(parent);
        append_text(module->ctx, ".");
    }
    for (int64_t i = 0; i < parent->part_count; i++)
        if (parent->parts[i].child == module) append_text(module->ctx, parent->parts[i].name);
}

// The innermost module gets here first.
static void name_in_error(const vg_module *module) {
    static const char opening[] = " (in module ";
    if (!module->parent || strstr(module->ctx->message, opening)) return;
    append_text(module->ctx, opening);
    append_path(module);
    append_text(module->ctx, ")");
}

static void check_tensor(vg_context *ctx, vg_tensor tensor, const char *kind, int64_t index) {
    char name[48];
    snprintf(name, sizeof name, "%s %" PRId64, kind, index);
    vg_use(ctx, tensor, "forward", name);
}

// `results` has room for all of the module's outputs, and holds VG_NONE.
static void call_function(vg_module *module, const vg_tensor *inputs, vg_tensor *results, int64_t wanted) {
    vg_context *ctx = module->ctx;
    int64_t outer_wanted = module->outputs_wanted;
    module->outputs_wanted = wanted;
    ctx->forwards_running++;
    if (module->forward)
        results[0] = module->forward(module, inputs[0]);
    else
        module->forward_many(module, inputs, results);
    for (int64_t i = 0; !module->forward && !module->is_sequence && i < wanted; i++)
        check_tensor(ctx, results[i], "the module's output", i);
    ctx->forwards_running--;
    module->outputs_wanted = outer_wanted;
    if (!vg_ok(ctx)) name_in_error(module);
    for (int64_t i = 0; i < vg_min(wanted, module->output_count); i++)
        if (vg_is_valid(results[i]))
            *(i ? &module->further_outputs[i - 1] : &module->last_output) = vg_shape_of(results[i]);
}

// vg_scope_return for `count` results of the scope at `depth`, which it overwrites.
static void end_scope(vg_context *ctx, vg_scope scope, int depth, vg_tensor *results, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (results[i].context == ctx && vg_is_valid(results[i]) &&
            ctx->tensors.slots[results[i].slot].owner >= depth)
            vg_tensor_set_owner(results[i], VG_OWNER_USER);
        else
            results[i] = VG_NONE;
    }
    vg_scope_end(scope);
    for (int64_t i = 0; i < count; i++)
        if (!vg_is_none(results[i])) vg_tensor_set_owner(results[i], ctx->tensors.depth);
}

void vg_module_run(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs, int64_t wanted) {
    vg_context *ctx = module->ctx;
    int64_t count = vg_module_output_count(module), bytes = count * (int64_t)sizeof(vg_tensor);
    vg_tensor only = VG_NONE, *results = count == 1 ? &only : vg_take_record(ctx, bytes, "forward");
    if (!results) return;
    vg_scope scope = vg_scope_begin(ctx);
    int depth = ctx->tensors.depth;
    if (vg_ok(ctx)) call_function(module, inputs, results, wanted);
    memcpy(outputs, results, (size_t)wanted * sizeof *results);
    end_scope(ctx, scope, depth, results, vg_ok(ctx) ? wanted : 0);
    if (results != &only) vg_give_record(ctx, results, bytes);
}

static bool check_call(const vg_module *module, vg_tensors inputs, const vg_tensor *outputs, int64_t wanted) {
    vg_context *ctx = module->ctx;
    int64_t takes = vg_module_input_count(module), gives = vg_module_output_count(module);
    if (takes == 0) return vg_fail(ctx, VG_ERROR_ARGUMENT, "forward: the module has no forward function");
    if (inputs.count != takes)
        return vg_fail(ctx, VG_ERROR_ARGUMENT,
                       "forward: the module takes %" PRId64 " input%s, but got %" PRId64 "%s", takes,
                       takes == 1 ? "" : "s", inputs.count, inputs.count == 1 ? "; see vg_forward_many" : "");
    if (wanted < 1 || wanted > gives)
        return vg_fail(ctx, VG_ERROR_ARGUMENT,
                       "forward: the module gives %" PRId64 " output%s, but %" PRId64 " were asked for", gives,
                       gives == 1 ? "" : "s", wanted);
    if (!inputs.items || !outputs)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "forward: %s is NULL", outputs ? "inputs" : "outputs");
    vg_use(ctx, inputs.items[0], "forward", takes == 1 ? "input" : "input 0");
    for (int64_t i = 1; i < takes; i++)
        if (!vg_is_none(inputs.items[i])) check_tensor(ctx, inputs.items[i], "input", i);
    return vg_ok(ctx);
}

bool vg_forward_many(vg_module *module, vg_tensors inputs, vg_tensor *outputs, int64_t output_count) {
    vg_context *ctx = module ? module->ctx : inputs.items && inputs.count > 0 ? inputs.items[0].context : NULL;
    if (!module)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "forward: the module is NULL");
    else if (check_call(module, inputs, outputs, output_count))
        (module->is_recomputed ? vg_module_run_recomputed : vg_module_run)(module, inputs.items, outputs,
                                                                           output_count);
    for (int64_t i = 0; outputs && i < output_count && !vg_ok(ctx); i++) outputs[i] = vg_failed_tensor(ctx);
    return vg_ok(ctx);
}

vg_tensor vg_forward(vg_module *module, vg_tensor input) {
    vg_tensor output = VG_NONE;
    vg_forward_many(module, (vg_tensors){&input, 1}, &output, 1);
    return output;
}

vg_tensor vg_forward_part(vg_module *module, vg_forward_function part, vg_tensor input) {
    vg_context *ctx = module->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    ctx->forwards_running++;
    vg_tensor output = vg_ok(ctx) ? part(module, input) : vg_failed_tensor(ctx);
    ctx->forwards_running--;
    return vg_scope_return(scope, output);
}
