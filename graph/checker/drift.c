// Compares a run on the tensors as they are stored with one in f64, op by op.
//
// Both runs are traced, and nothing is read until both backward passes are over. Reading a tensor that a back
// end keeps in 16 bits widens it, and the ops after it would then round otherwise than in the user's program.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "graph/checker/checker.h"
#include "graph/debug/trace.h"
#include "voxgrad/cuda.h"

static const char *const caller = "driftcheck";

typedef struct drift {
    double size, tolerance;
    int64_t index; // of the element that differs most
    double found, exact;
} drift;

typedef struct comparison {
    vg_checker *check;
    vg_driftcheck_options options;
    vg_check_run exact, found;
    // The tensor that is reported: an op's result, a variable's gradient, or with neither the function's
    // result.
    drift shown;
    int64_t op, variable;
    int64_t checked, failures;
} comparison;

static vg_array as_doubles(vg_context *ctx, const vg_array *array) {
    const bool has_values = array->buffer && vg_is_floating(array->dtype) && vg_ok(ctx);
    return has_values ? vg_array_on_host(ctx, caller, array, VG_F64) : (vg_array){0};
}

// The root mean square of the finite elements.
static double size_of(vg_context *ctx, const vg_array *array) {
    vg_array copy = as_doubles(ctx, array);
    const double *values = vg_array_data(&copy);
    const int64_t count = values ? vg_array_numel(&copy) : 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) squares += isfinite(values[i]) ? values[i] * values[i] : 0;
    vg_array_drop(ctx, &copy);
    return count ? sqrt(squares / (double)count) : 0;
}

// An f64 tensor that is far below its neighbours is what is left of an exact zero, such as the gradient of a
// bias before a norm. It is judged by their size.
static double size_among(vg_context *ctx, const vg_array *exact, double neighbours) {
    const double own = size_of(ctx, exact);
    return own > 1e-9 * neighbours ? own : neighbours;
}

// The difference over `size`. An absent array counts as zeros.
static drift measure(vg_context *ctx, const vg_array *found, const vg_array *exact, double size) {
    vg_array arrays[] = {as_doubles(ctx, found), as_doubles(ctx, exact)};
    const double *a = vg_array_data(&arrays[0]), *b = vg_array_data(&arrays[1]);
    const int64_t count = (a || b) && vg_ok(ctx) ? vg_array_numel(&arrays[!a]) : 0;
    drift result = {0};
    double squares = 0, largest = -1;
    for (int64_t i = 0; i < count; i++) {
        const double one = a ? a[i] : 0, other = b ? b[i] : 0;
        const double gap = one == other || (isnan(one) && isnan(other)) ? 0
                           : isfinite(one - other)                      ? fabs(one - other)
                                                                        : INFINITY;
        squares += gap * gap;
        if (gap > largest) result = (drift){.index = i, one, other};
        largest = fmax(largest, gap);
    }
    if (squares > 0) result.size = sqrt(squares / (double)count) / size;
    for (int i = 0; i < VG_COUNT_OF(arrays); i++) vg_array_drop(ctx, &arrays[i]);
    return result;
}

static void judge(comparison *self, drift found, double tolerance, int64_t op, int64_t variable) {
    found.tolerance = tolerance;
    const bool fails = found.size > tolerance;
    const bool is_nearer = found.size * self->shown.tolerance > self->shown.size * tolerance;
    if (!self->failures && (fails || is_nearer || !self->checked)) {
        self->shown = found;
        self->op = op;
        self->variable = variable;
    }
    self->checked++;
    self->failures += fails;
}

static const vg_traced_op *op_of(const vg_check_run *run, int64_t index) {
    return VG_LIST_ITEM(run->trace, vg_traced_op, index);
}

static bool are_alike(const vg_node *one, const vg_node *other) {
    if (strcmp(one->rule->name, other->rule->name) != 0 || one->output_count != other->output_count)
        return false;
    for (int i = 0; i < one->output_count; i++)
        if (!vg_shape_equal(one->outputs[i].shape, other->outputs[i].shape)) return false;
    return true;
}

static double size_of_inputs(vg_context *ctx, const vg_traced_op *op) {
    double largest = 0;
    for (int i = 0; i < op->node->edge_count; i++) largest = fmax(largest, size_of(ctx, &op->values[i]));
    return largest;
}

// Returns how many ops were compared, which ends where the runs take different branches.
static int64_t compare_ops(comparison *self) {
    vg_context *ctx = self->check->ctx;
    int64_t index = 0;
    for (; index < self->exact.trace.count && index < self->found.trace.count && vg_ok(ctx); index++) {
        const vg_traced_op *exact = op_of(&self->exact, index), *found = op_of(&self->found, index);
        if (!are_alike(exact->node, found->node)) break;
        const double inputs = size_of_inputs(ctx, exact);
        for (int i = 0; i < exact->node->output_count; i++)
            if (vg_is_floating(exact->node->outputs[i].dtype))
                judge(self,
                      measure(ctx, vg_traced_output(found, i), vg_traced_output(exact, i),
                              size_among(ctx, vg_traced_output(exact, i), inputs)),
                      self->options.tolerance, index, -1);
    }
    return index;
}

// The function's result need not be on the tape.
static void compare_results(comparison *self) {
    vg_context *ctx = self->check->ctx;
    const int64_t ops = self->exact.trace.count;
    const double inputs = ops ? size_of_inputs(ctx, op_of(&self->exact, ops - 1)) : 0;
    judge(self,
          measure(ctx, &self->found.output, &self->exact.output, size_among(ctx, &self->exact.output, inputs)),
          self->options.tolerance, -1, -1);
}

// The gradient of a bias or of a norm's weight is a few sums whose terms largely cancel, so its own size says
// little of the rounding to expect. It is judged by the parameters beside it too.
static double size_of_gradient(const vg_checker *check, int64_t index, double largest) {
    const vg_array *own = &vg_variable_at(check, index)->grads[0];
    double size = size_among(check->ctx, own, largest);
    if (index < check->inputs.count || own->shape.rank > 1) return size;
    for (int64_t other = index - 1; other <= index + 1; other += 2)
        if (other >= check->inputs.count && other < check->variables.count)
            size = fmax(size, size_of(check->ctx, &vg_variable_at(check, other)->grads[0]));
    return size;
}

// From the last to the first, as backward reaches them.
static void compare_gradients(comparison *self) {
    const vg_checker *check = self->check;
    double largest = 0;
    for (int64_t i = 0; i < check->variables.count; i++)
        largest = fmax(largest, size_of(check->ctx, &vg_variable_at(check, i)->grads[0]));
    for (int64_t i = check->variables.count - 1; i >= 0; i--) {
        const vg_variable *variable = vg_variable_at(check, i);
        if (!variable->is_checked) continue;
        vg_array found = vg_check_gradient(check, i);
        judge(self, measure(check->ctx, &found, &variable->grads[0], size_of_gradient(check, i, largest)),
              self->options.gradient_tolerance, -1, i);
        vg_array_drop(check->ctx, &found);
    }
}

// The module's tensor that an op of the stored run takes, or NULL.
static const vg_variable *parameter_of(const comparison *self, int64_t index) {
    const vg_traced_op *op = op_of(&self->found, index);
    for (int edge = 0; edge < op->node->edge_count; edge++)
        for (int64_t i = self->check->inputs.count; i < self->check->variables.count; i++)
            if (op->values[edge].buffer == vg_variable_at(self->check, i)->stored.buffer)
                return vg_variable_at(self->check, i);
    return NULL;
}

// The tape knows no modules, so a layer goes by the path of its parameters.
static void say_op(const comparison *self, vg_gradcheck_result *result) {
    snprintf(result->op, sizeof result->op, "%s", op_of(&self->found, self->op)->node->rule->name);
    result->op_number = self->op + 1;
    vg_check_say(result, "%s (op %" PRId64 " of %" PRId64 ")", result->op, result->op_number,
                 self->found.trace.count);
    for (int64_t index = self->op; index >= 0; index--) {
        const vg_variable *parameter = parameter_of(self, index);
        if (!parameter) continue;
        memcpy(result->name, parameter->name, sizeof result->name);
        char *last = strrchr(result->name, '.');
        if (last) *last = '\0';
        vg_check_say(result, " %s %s", index == self->op ? "in" : "after", result->name);
        return;
    }
}

static void say_verdict(const comparison *self, int64_t ops_compared, vg_gradcheck_result *result) {
    vg_context *ctx = self->check->ctx;
    const drift *shown = &self->shown;
    *result = (vg_gradcheck_result){.verdict = self->failures ? VG_GRADCHECK_DRIFTS : VG_GRADCHECK_PASSED,
                                    .checked = self->checked,
                                    .failures = self->failures,
                                    .input = self->variable,
                                    .index = shown->index,
                                    .analytic = shown->found,
                                    .numeric = shown->exact,
                                    .drift = shown->size};
    vg_check_say(result, "%s on %s %s", vg_precision_name(vg_device_precision(ctx)), vg_device_name(ctx),
                 self->failures ? "drifts from f64, first at "
                                : "stays near f64; nearest to its tolerance is ");
    if (self->op >= 0) {
        say_op(self, result);
    } else {
        snprintf(result->name, sizeof result->name, "%s",
                 self->variable < 0 ? "the result" : vg_variable_at(self->check, self->variable)->name);
        vg_check_say(result, "%s%s", self->variable < 0 ? "" : "the gradient of ", result->name);
    }
    vg_check_say(result,
                 ": a drift of %.2g, where %.2g is allowed; element %" PRId64 " is %.6g, and %.6g in f64",
                 shown->size, shown->tolerance, shown->index, shown->found, shown->exact);
    vg_check_say(result, "; %" PRId64 " of %" PRId64 " tensors drift", self->failures, self->checked);
    if (ops_compared < self->found.trace.count)
        vg_check_say(result, "; the runs differ in their ops from op %" PRId64 " on", ops_compared + 1);
}

static void run_both(comparison *self) {
    vg_checker *check = self->check;
    vg_context *ctx = check->ctx;
    bool has_gradients = false;
    for (int64_t i = 0; i < check->variables.count; i++) has_gradients |= vg_variable_at(check, i)->is_checked;
    // Only recorded ops are traced, and this makes the tape record frozen layers too.
    vg_variable *first = check->inputs.count ? vg_variable_at(check, 0) : NULL;
    const bool is_forced = first && !first->is_checked && vg_is_floating(first->stored.dtype);
    if (is_forced) first->is_checked = true;

    ctx->delegate = self->options.compare_with;
    self->exact = vg_check_run_begin(check, &(vg_line){0}, 0, VG_RUN_TRACED);
    if (has_gradients) vg_check_run_backward(check, &self->exact);
    ctx->delegate = NULL;
    for (int64_t i = 0; i < check->variables.count; i++)
        vg_variable_at(check, i)->grads[0] = vg_check_gradient(check, i);

    check->runs_as_stored = true;
    self->found = vg_check_run_begin(check, &(vg_line){0}, 0, VG_RUN_TRACED);
    if (has_gradients) vg_check_run_backward(check, &self->found);
    if (is_forced) first->is_checked = false;
}

static void check_runs(const comparison *self) {
    const vg_checker *check = self->check;
    bool has_f32 = false;
    for (int64_t i = 0; i < check->variables.count; i++)
        has_f32 |= vg_variable_at(check, i)->stored.dtype == VG_F32;
    if (!has_f32 && !self->options.compare_with)
        vg_fail(check->ctx, VG_ERROR_ARGUMENT,
                "%s: nothing to compare: no input or parameter is f32, and compare_with is not set", caller);
    if (vg_ok(check->ctx) && !vg_shape_equal(self->exact.output.shape, self->found.output.shape))
        vg_fail(check->ctx, VG_ERROR_SHAPE, "%s: the function returned %s in f64, and otherwise %s", caller,
                vg_show_shape(&self->exact.output.shape).text, vg_show_shape(&self->found.output.shape).text);
    vg_check_not_nan(check, &self->exact.output);
}

static double usual_tolerance(const vg_checker *check) {
    static const double tolerances[] = {
        [VG_PRECISION_F32] = 1e-3, [VG_PRECISION_TF32] = 2e-2, [VG_PRECISION_MIXED] = 1e-1};
    // A linear layer in Q4_K rounds its input to 8 bits, which is about as coarse as bf16.
    for (int64_t i = 0; i < check->variables.count && !check->ctx->q4k_exact; i++) {
        const vg_array *stored = &vg_variable_at(check, i)->stored;
        if (stored->dtype == VG_Q4_K && stored->shape.rank == 2) return tolerances[VG_PRECISION_MIXED];
    }
    return tolerances[vg_device_precision(check->ctx)];
}

static bool read_options(const vg_checker *check, vg_driftcheck_options *options) {
    vg_context *ctx = check->ctx;
    options->tolerance = vg_real_option(options->tolerance, usual_tolerance(check));
    options->gradient_tolerance = vg_real_option(options->gradient_tolerance, 2 * sqrt(options->tolerance));
    return VG_CHECK_RESERVED(ctx, caller, options) &&
           vg_check_real(ctx, caller, "tolerance", options->tolerance, VG_NOT_NEGATIVE) &&
           vg_check_real(ctx, caller, "gradient_tolerance", options->gradient_tolerance, VG_NOT_NEGATIVE);
}

vg_gradcheck_result vg_check_drift(vg_context *ctx, vg_tensor_function function, void *user, vg_tensors inputs,
                                   vg_named_tensors named, const vg_driftcheck_options *options) {
    const vg_driftcheck_options given = options ? *options : (vg_driftcheck_options){0};
    vg_checker check = {ctx, caller, function, user,
                        .options = {.seed = given.seed, .compare_with = given.compare_with}};
    comparison self = {&check, .options = given};
    vg_gradcheck_result result = {0};
    if (vg_check_begin(&check, inputs, named) && read_options(&check, &self.options)) {
        run_both(&self);
        check_runs(&self);
        const int64_t ops_compared = compare_ops(&self);
        compare_results(&self);
        compare_gradients(&self);
        if (vg_ok(ctx)) say_verdict(&self, ops_compared, &result);
        vg_check_run_end(&check, &self.found);
        vg_check_run_end(&check, &self.exact);
    }
    return vg_check_end(&check, result);
}

vg_gradcheck_result vg_driftcheck(vg_context *ctx, vg_tensor_function function, void *user, vg_tensors inputs,
                                  const vg_driftcheck_options *options) {
    return vg_check_drift(ctx, function, user, inputs, (vg_named_tensors){0}, options);
}
