// Begins and ends a check of either kind.
#include "graph/checker/checker.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"

void vg_check_say(vg_gradcheck_result *result, const char *format, ...) {
    size_t used = strlen(result->message);
    va_list arguments;
    va_start(arguments, format);
    vg_format_message(result->message + used, sizeof result->message - used, format, arguments);
    va_end(arguments);
}

static vg_variable *add_variable(vg_checker *check, vg_tensor tensor, const vg_slot *slot) {
    vg_context *ctx = check->ctx;
    vg_variable *variable = VG_LIST_ADD(ctx, &check->variables, vg_variable);
    if (!variable || !slot) return variable;
    variable->tensor = tensor;
    variable->stored = vg_array_share(&slot->array);
    variable->is_checked = slot->history != NULL;
    variable->values[0] = vg_is_floating(slot->array.dtype)
                              ? vg_array_on_host(ctx, check->caller, &slot->array, VG_F64)
                              : vg_array_share(&slot->array);
    return variable;
}

// An input gets a handle of its own, so that the function can still use the original as a constant.
static void add_variables(vg_checker *check, vg_tensors inputs, vg_named_tensors named) {
    vg_context *ctx = check->ctx;
    for (int64_t i = 0; i < inputs.count && vg_ok(ctx); i++) {
        vg_tensor *handle = VG_LIST_ADD(ctx, &check->inputs, vg_tensor);
        if (!handle) return;
        if (vg_use_input(ctx, check->caller, inputs.items, i)) *handle = vg_detach(inputs.items[i]);
        vg_variable *variable = add_variable(check, *handle, vg_use_input(ctx, check->caller, inputs.items, i));
        if (variable) snprintf(variable->name, sizeof variable->name, "input %" PRId64, i);
    }
    for (int64_t i = 0; i < named.count && vg_ok(ctx); i++) {
        vg_variable *variable =
            add_variable(check, named.tensors[i], vg_use(ctx, named.tensors[i], check->caller, named.names[i]));
        if (!variable) return;
        snprintf(variable->name, sizeof variable->name, "%s", named.names[i]);
        variable->is_checked &= i < named.parameter_count;
    }
}

bool vg_check_begin(vg_checker *check, vg_tensors inputs, vg_named_tensors named) {
    vg_context *ctx = check->ctx, *other = check->options.compare_with;
    const char *caller = check->caller;
    if (!check->function || (!inputs.items && inputs.count))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is NULL", caller,
                       check->function ? "inputs" : "function");
    if (other == ctx)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: compare_with must be another context", caller);
    if (other && !vg_ok(other))
        return vg_fail(ctx, vg_error(other), "%s: compare_with has an error: %s", caller,
                       vg_error_message(other));
    if (!vg_check_int(ctx, caller, "the number of inputs", inputs.count, 0, INT32_MAX) || !vg_ok(ctx))
        return false;
    check->has_begun = true;
    check->was_replaying = ctx->replaying;
    check->rng = ctx->rng;
    check->oldest = ctx->nodes_recorded;
    ctx->replaying = true;
    check->scope = vg_scope_begin(ctx);
    add_variables(check, inputs, named);
    return vg_ok(ctx);
}

void vg_check_not_nan(const vg_checker *check, const vg_array *output) {
    const double *values = vg_array_data(output);
    for (int64_t i = 0, count = values ? vg_array_numel(output) : 0; i < count && vg_ok(check->ctx); i++)
        if (isnan(values[i]))
            vg_fail(check->ctx, VG_ERROR_NAN,
                    "%s: element %" PRId64
                    " of the function's result is NaN; vg_set_detect_nan finds its source",
                    check->caller, i);
}

static void free_checker(vg_checker *check) {
    vg_context *ctx = check->ctx;
    for (int64_t i = 0; i < check->variables.count; i++) {
        vg_variable *variable = vg_variable_at(check, i);
        vg_array_drop(ctx, &variable->stored);
        vg_contents_drop(ctx, &variable->stand_in);
        for (int point = 0; point < VG_CHECK_POINTS; point++) {
            vg_array_drop(ctx, &variable->values[point]);
            vg_array_drop(ctx, &variable->grads[point]);
        }
    }
    for (int point = 0; point < VG_CHECK_POINTS; point++) vg_array_drop(ctx, &check->outputs[point]);
    vg_array_drop(ctx, &check->weights);
    vg_list_free(ctx, &check->variables);
    vg_list_free(ctx, &check->inputs);
}

vg_gradcheck_result vg_check_end(vg_checker *check, vg_gradcheck_result result) {
    vg_context *ctx = check->ctx;
    if (check->has_begun) {
        free_checker(check);
        vg_scope_end(check->scope);
        ctx->replaying = check->was_replaying;
        ctx->rng = check->rng;
    }
    if (!vg_ok(ctx)) {
        result = (vg_gradcheck_result){.verdict = VG_GRADCHECK_ERROR};
        vg_check_say(&result, "%s", vg_error_message(ctx));
        if (strstr(result.message, " f32") && strstr(result.message, " f64"))
            vg_check_say(&result,
                         " (the check runs in f64, so pass constants as inputs, or make them buffers)");
    }
    result.passed = result.verdict == VG_GRADCHECK_PASSED;
    return result;
}
