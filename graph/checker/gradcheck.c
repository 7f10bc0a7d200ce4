// A check has three parts, and stops at the first that fails: runs repeat themselves, derivatives fit slopes,
// and the second back end agrees.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "graph/checker/checker.h"
#include "voxgrad/autograd.h"

static const char *const caller = "gradcheck";

// Element by element is chosen while the number of elements, times those that a run computes, stays below this.
static const double most_work = 1 << 25;
enum { REPEATED_RUNS = 2 };

// ---- Wording ----

// Fills in and words the place that `result->input` and `result->index` give.
static void say_where(const vg_checker *check, vg_gradcheck_result *result) {
    const vg_variable *variable = result->input < 0 ? NULL : vg_variable_at(check, result->input);
    snprintf(result->name, sizeof result->name, "%s", variable ? variable->name : "the result");
    vg_shape shape = variable ? variable->values[0].shape : check->weights.shape, position = shape;
    vg_check_say(result, "%s, ", variable ? variable->name : "the result");
    if (result->index < 0) {
        vg_check_say(result, "along a random direction: ");
        return;
    }
    int64_t rest = result->index;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        position.dims[axis] = rest % shape.dims[axis];
        rest /= shape.dims[axis];
    }
    vg_check_say(result, "element %" PRId64, result->index);
    if (shape.rank > 1)
        vg_check_say(result, " at %s of %s", vg_show_shape(&position).text, vg_show_shape(&shape).text);
    vg_check_say(result, ": ");
}

static void say_who(vg_gradcheck_result *result, const vg_culprit *culprit, const char *fault) {
    if (!culprit->number) {
        vg_check_say(result, "; no single op on the tape accounts for it");
        return;
    }
    memcpy(result->op, culprit->op, sizeof result->op);
    result->op_number = culprit->number;
    vg_check_say(result, "; %s (op %" PRId64 " of %" PRId64 ") ", culprit->op, culprit->number,
                 culprit->op_count);
    if (*culprit->cut_input.text)
        vg_check_say(result, "has an input \"%s\" that changes but is not on the tape",
                     culprit->cut_input.text);
    else
        vg_check_say(result, "is the first whose %s", fault);
}

// ---- Two runs against each other ----

// Runs again, and notes the first array that differs from the earlier run at that point.
static bool runs_agree(vg_checker *check, const vg_agreement *agreement, vg_gradcheck_result *result) {
    vg_context *ctx = check->ctx;
    if (!vg_check_prepare_point(check, agreement->point)) return true;
    ctx->delegate = agreement->other;
    vg_array again = vg_check_differentiate(check, agreement->point);
    ctx->delegate = NULL;
    vg_difference difference = vg_check_difference(ctx, agreement, &check->outputs[agreement->point], &again);
    vg_array_drop(ctx, &again);
    int64_t input = -1;
    while (!difference.count && ++input < check->variables.count) {
        again = vg_check_gradient(check, input);
        difference =
            vg_check_difference(ctx, agreement, &vg_variable_at(check, input)->grads[agreement->point], &again);
        vg_array_drop(ctx, &again);
    }
    if (!difference.count) return true;
    result->failures = difference.count;
    result->input = input;
    result->index = difference.index;
    result->analytic = difference.first;
    result->numeric = difference.second;
    return false;
}

static void say_difference(vg_checker *check, const vg_agreement *agreement, vg_gradcheck_result *result) {
    const vg_context *other = agreement->other;
    result->verdict = other ? VG_GRADCHECK_BACK_ENDS_DIFFER : VG_GRADCHECK_NOT_DETERMINISTIC;
    result->message[0] = '\0';
    vg_check_say(result, "%s: %s", other ? "the back ends differ" : "not deterministic",
                 result->input < 0 ? "" : "the gradient of ");
    say_where(check, result);
    if (other)
        vg_check_say(result, "%.10g on %s, %.10g on %s", result->analytic, vg_device_name(check->ctx),
                     result->numeric, vg_device_name(other));
    else
        vg_check_say(result, "%.17g, and then %.17g", result->analytic, result->numeric);
    vg_culprit culprit = vg_blame_difference(check, agreement);
    say_who(result, &culprit, culprit.in_forward ? "forward differs" : "backward differs");
}

static void check_determinism(vg_checker *check, vg_gradcheck_result *result) {
    vg_agreement agreement = {.absolute = check->options.nondeterminism_tolerance};
    for (int run = 0; run < REPEATED_RUNS && result->verdict == VG_GRADCHECK_PASSED; run++)
        if (!runs_agree(check, &agreement, result)) say_difference(check, &agreement, result);
}

// At a tie, rounding decides where the gradient goes, so there the comparison moves to a point nearby.
static void check_second_back_end(vg_checker *check, vg_gradcheck_result *result) {
    vg_agreement agreement = {check->options.compare_with, 0, check->options.absolute_tolerance,
                              check->options.relative_tolerance};
    for (int64_t i = 0; i < check->variables.count; i++)
        if (vg_variable_at(check, i)->is_checked)
            agreement.absolute = fmin(agreement.absolute, vg_variable_at(check, i)->absolute_tolerance);
    vg_gradcheck_result outcome = *result;
    bool agree = runs_agree(check, &agreement, &outcome);
    if (!agree && outcome.input >= 0 && result->kinks) {
        agreement.point = 1;
        agree = runs_agree(check, &agreement, &outcome);
    }
    if (agree) {
        vg_check_say(result, "; %s agrees", vg_device_name(agreement.other));
        return;
    }
    *result = outcome;
    say_difference(check, &agreement, result);
}

// ---- Derivatives against slopes ----

static int64_t elements_of(const vg_variable *variable) {
    return variable->is_checked ? vg_array_numel(&variable->values[0]) : 0;
}

static vg_gradcheck_mode choose_mode(vg_checker *check) {
    if (check->options.mode) return check->options.mode;
    vg_check_run run = vg_check_run_begin(check, &(vg_line){0}, 0, VG_RUN_RECORDED);
    vg_list nodes = vg_check_run_nodes(check, &run);
    double checked = 0, computed = 0;
    for (int64_t i = 0; i < check->variables.count; i++)
        checked += (double)elements_of(vg_variable_at(check, i));
    for (int64_t i = 0; i < nodes.count; i++)
        computed += (double)vg_array_numel(&vg_node_at(&nodes, i)->output);
    vg_list_free(check->ctx, &nodes);
    vg_check_run_end(check, &run);
    return checked * fmax(checked, computed) <= most_work ? VG_GRADCHECK_ELEMENTS : VG_GRADCHECK_DIRECTIONS;
}

// A fixed absolute tolerance would pass anything where a mean over many voxels makes all gradients small.
static double tightened(double tolerance, const vg_array *grad) {
    const double *values = vg_array_data(grad);
    int64_t count = values ? vg_array_numel(grad) : 0;
    double mean_square = 0;
    for (int64_t i = 0; i < count; i++) mean_square += values[i] * values[i] / (double)count;
    return tolerance * fmax(1e-3, fmin(1, sqrt(mean_square)));
}

static bool is_all_zeros(const vg_variable *variable) {
    const double *values = vg_array_data(&variable->values[0]);
    int64_t count = elements_of(variable), zeros = 0;
    while (zeros < count && values[zeros] == 0) zeros++;
    return count > 0 && zeros == count;
}

static bool is_worse(const vg_comparison *one, const vg_comparison *other) {
    return one->finding != other->finding ? one->finding > other->finding : one->share > other->share;
}

static void check_variable(vg_checker *check, int64_t index, vg_gradcheck_result *result,
                           vg_comparison *worst) {
    vg_variable *variable = vg_variable_at(check, index);
    int64_t count = elements_of(variable);
    bool by_element = result->mode == VG_GRADCHECK_ELEMENTS || count <= check->options.directions;
    check->output_moved = false;
    for (int64_t i = 0; i < (by_element ? count : check->options.directions) && vg_ok(check->ctx); i++) {
        vg_line line = by_element ? (vg_line){0, index, i, i + 1, 0} : (vg_line){0, index, 0, count, (int)i};
        vg_comparison comparison = vg_check_line(check, line);
        bool fails = comparison.finding == VG_UNCLEAR || comparison.finding == VG_DIFFERS;
        result->checked++;
        result->kinks += comparison.finding == VG_KINK;
        result->failures += fails;
        variable->failed |= fails;
        if (comparison.finding != VG_KINK && is_worse(&comparison, worst)) *worst = comparison;
    }
    if (count && index < check->inputs.count && !variable->grads[0].buffer && !check->output_moved)
        vg_fail(check->ctx, VG_ERROR_ARGUMENT,
                "gradcheck: the function ignores input %" PRId64
                "; it must compute from the copies that it is passed. For a module's parameters, see "
                "vg_gradcheck_module",
                index);
}

static void say_values(const vg_checker *check, const vg_comparison *shown, vg_gradcheck_result *result) {
    result->input = shown->line.variable;
    result->index = shown->line.end - shown->line.first == 1 ? shown->line.first : -1;
    result->analytic = shown->analytic;
    result->numeric = shown->numeric;
    say_where(check, result);
    vg_check_say(result, "analytic %.10g, numeric %.10g%s", shown->analytic, shown->numeric,
                 shown->line.point ? " at a point nearby" : "");
}

static void check_slopes(vg_checker *check, vg_gradcheck_result *result) {
    vg_comparison worst = {.share = -1};
    result->mode = choose_mode(check);
    const vg_variable *unused = NULL;
    bool any_used = false;
    for (int64_t i = 0; i < check->variables.count; i++) {
        const vg_variable *variable = vg_variable_at(check, i);
        check_variable(check, i, result, &worst);
        bool used = variable->grads[0].buffer || check->output_moved;
        any_used |= used;
        if (!used && !unused && elements_of(variable)) unused = variable;
    }
    if (!any_used)
        vg_fail(check->ctx, VG_ERROR_ARGUMENT,
                "gradcheck: nothing to check: the function uses none of the module's trainable parameters");
    if (!vg_ok(check->ctx)) return;
    const char *unit = result->mode == VG_GRADCHECK_ELEMENTS ? "elements" : "directions";
    if (worst.finding == VG_AGREES) {
        vg_check_say(result, "%" PRId64 " %s passed, %" PRId64 " of them at kinks", result->checked, unit,
                     result->kinks);
        if (unused) vg_check_say(result, "; %s is not used", unused->name);
        if (worst.share < 0) return;
        vg_check_say(result, "; the worst is ");
        say_values(check, &worst, result);
        return;
    }
    bool wrong = worst.finding == VG_DIFFERS;
    result->verdict = wrong ? VG_GRADCHECK_WRONG_GRADIENT : VG_GRADCHECK_TOO_ROUGH;
    if (wrong) worst = vg_check_narrow(check, worst);
    vg_check_say(result, "%s", wrong ? "wrong gradient of " : "no step gives a clear slope for ");
    say_values(check, &worst, result);
    vg_culprit culprit = wrong ? vg_blame_rule(check, &worst) : vg_blame_precision(check);
    if (wrong || culprit.number)
        say_who(result, &culprit, wrong ? "backward does not fit its forward" : "result is f32");
    else
        vg_check_say(result, "; does a custom op round to f32, or is part of the result huge?");
    vg_check_say(result, "; %" PRId64 " of %" PRId64 " %s failed", result->failures, result->checked, unit);
}

// ---- Setting up and ending ----

static bool read_options(vg_checker *check) {
    vg_context *ctx = check->ctx;
    vg_gradcheck_options *options = &check->options;
    options->step = vg_real_option(options->step, 1e-6);
    options->absolute_tolerance = vg_real_option(options->absolute_tolerance, 1e-6);
    options->relative_tolerance = vg_real_option(options->relative_tolerance, 1e-5);
    options->nondeterminism_tolerance = vg_real_option(options->nondeterminism_tolerance, 0);
    options->directions = (int)vg_int_option(options->directions, 3);
    return VG_CHECK_RESERVED(ctx, caller, options) &&
           vg_check_int(ctx, caller, "mode", options->mode, VG_GRADCHECK_AUTO, VG_GRADCHECK_DIRECTIONS) &&
           vg_check_int(ctx, caller, "directions", options->directions, 1, 1 << 20) &&
           vg_check_real(ctx, caller, "step", options->step, VG_POSITIVE) &&
           vg_check_real(ctx, caller, "absolute_tolerance", options->absolute_tolerance, VG_NOT_NEGATIVE) &&
           vg_check_real(ctx, caller, "relative_tolerance", options->relative_tolerance, VG_NOT_NEGATIVE) &&
           vg_check_real(ctx, caller, "nondeterminism_tolerance", options->nondeterminism_tolerance,
                         VG_NOT_NEGATIVE);
}

static void require_elements(const vg_checker *check, bool has_module) {
    int64_t elements = 0;
    for (int64_t i = 0; i < check->variables.count; i++) elements += elements_of(vg_variable_at(check, i));
    if (!elements)
        vg_fail(check->ctx, VG_ERROR_ARGUMENT,
                "gradcheck: nothing to check: no element of an input%s requires a gradient",
                has_module ? " or a parameter" : "");
}

static void check_all(vg_checker *check, bool tightens, vg_gradcheck_result *result) {
    vg_context *ctx = check->ctx;
    // Only at the given point is a NaN a fault: a step may leave the function's domain.
    bool detects_nan = ctx->tape.detects_nan;
    vg_check_prepare_point(check, 0);
    ctx->tape.detects_nan = false;
    vg_check_not_nan(check, &check->outputs[0]);
    for (int64_t i = 0; i < check->variables.count; i++) {
        vg_variable *variable = vg_variable_at(check, i);
        double tolerance = check->options.absolute_tolerance;
        variable->absolute_tolerance = tightens ? tightened(tolerance, &variable->grads[0]) : tolerance;
        check->has_closed_gate |= vg_ok(ctx) && is_all_zeros(variable);
    }
    result->verdict = VG_GRADCHECK_PASSED;
    if (vg_ok(ctx)) check_determinism(check, result);
    if (vg_ok(ctx) && result->verdict == VG_GRADCHECK_PASSED) check_slopes(check, result);
    if (vg_ok(ctx) && result->verdict == VG_GRADCHECK_PASSED && check->options.compare_with)
        check_second_back_end(check, result);
    ctx->tape.detects_nan = detects_nan;
}

// Returns the former setting. `ctx` may be NULL.
static vg_precision exchange_precision(vg_context *ctx, vg_precision precision) {
    vg_precision former = vg_get_precision(ctx);
    if (precision != former) vg_set_precision(ctx, precision);
    return former;
}

vg_gradcheck_result vg_check_gradients(vg_context *ctx, vg_tensor_function function, void *user,
                                       vg_tensors inputs, vg_named_tensors named,
                                       const vg_gradcheck_options *options) {
    vg_checker check = {ctx, caller, function, user, .options = options ? *options : (vg_gradcheck_options){0}};
    bool tightens = check.options.absolute_tolerance == 0;
    vg_gradcheck_result result = {0};
    if (read_options(&check) && vg_check_begin(&check, inputs, named)) {
        // A part of the function may compute in f32, and narrower arithmetic there would change the verdict.
        vg_precision own = exchange_precision(ctx, VG_PRECISION_F32),
                     others = exchange_precision(check.options.compare_with, VG_PRECISION_F32);
        require_elements(&check, named.count > 0);
        check_all(&check, tightens, &result);
        exchange_precision(check.options.compare_with, others);
        exchange_precision(ctx, own);
    }
    return vg_check_end(&check, result);
}

vg_gradcheck_result vg_gradcheck(vg_context *ctx, vg_tensor_function function, void *user, vg_tensors inputs,
                                 const vg_gradcheck_options *options) {
    return vg_check_gradients(ctx, function, user, inputs, (vg_named_tensors){0}, options);
}
