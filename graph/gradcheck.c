// The output is summed with random weights to one number, so one backward pass gives every derivative, and a
// wrong entry of the Jacobian cannot hide behind another.
#include "voxgrad/gradcheck.h"

#include <inttypes.h>
#include <math.h>

#include "core/options.h"
#include "graph/node.h"
#include "voxgrad/autograd.h"

static const char *const caller = "gradcheck";

typedef struct checker {
    vg_context *ctx;
    vg_gradcheck_function function;
    void *user;
    double step, absolute_tolerance, relative_tolerance;
    vg_tensor *inputs;
    vg_array weights, centre; // per output element: its weight, and its value at the unmoved inputs
    double worst_share;       // of its tolerance that an element has used
    bool output_moved;        // by the input being checked
    vg_gradcheck_result result;
} checker;

static vg_array planar_f64(vg_context *ctx, vg_tensor tensor, const char *argument) {
    const vg_slot *slot = vg_use(ctx, tensor, caller, argument);
    return slot ? vg_array_on_host(ctx, caller, &slot->array, VG_F64) : (vg_array){0};
}

static vg_tensor copy_input(vg_context *ctx, vg_tensor input) {
    const vg_slot *slot = vg_use(ctx, input, caller, "an input");
    if (!slot || !vg_is_floating(slot->array.dtype)) return input;
    bool checked = slot->history;
    return vg_set_requires_grad(vg_tensor_adopt(ctx, planar_f64(ctx, input, "an input"), NULL), checked);
}

// Leaves the analytic gradients on the copied inputs. Nodes before `oldest` are the caller's and stay
// untouched.
static void run_backward(checker *check, uint64_t seed, uint64_t oldest) {
    vg_context *ctx = check->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    vg_set_grad_enabled(ctx, true);
    vg_tensor output = check->function(check->inputs, check->user);
    check->centre = planar_f64(ctx, output, "the function's result");
    if (vg_ok(ctx) && vg_dtype_of(output) != VG_F64)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "gradcheck: the function must compute in f64, but returned %s",
                vg_dtype_name(vg_dtype_of(output)));
    check->weights = vg_array_like(&check->centre);
    if (vg_array_allocate(ctx, caller, &check->weights)) {
        vg_rng rng = {.seed = seed};
        double *weights = vg_array_data(&check->weights);
        // Away from zero, so that no output escapes the check.
        for (int64_t i = 0, count = vg_array_numel(&check->weights); i < count; i++)
            weights[i] = copysign(0.5 + vg_rng_uniform(&rng), (double)vg_rng_int(&rng, -1, 1));
        vg_tensor gradient = vg_tensor_adopt(ctx, vg_array_share(&check->weights), NULL);
        if (vg_requires_grad(output)) vg_backward_since(output, gradient, false, oldest);
    }
    vg_scope_end(scope);
}

static void set_element(vg_context *ctx, vg_tensor input, int64_t index, double value) {
    vg_slot *slot = vg_use(ctx, input, caller, "an input");
    if (!slot || !vg_array_unshare(ctx, caller, &slot->array)) return;
    ((double *)vg_array_data(&slot->array))[index] = value;
    vg_array_changed(ctx, &slot->array, false);
}

// The slope of the weighted output when one element moves from `value` by `step`.
static double one_sided_slope(checker *check, vg_tensor input, int64_t index, double value, double step) {
    vg_context *ctx = check->ctx;
    set_element(ctx, input, index, value + step);
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_array moved = planar_f64(ctx, check->function(check->inputs, check->user), "the function's result");
    if (vg_ok(ctx) && !vg_shape_equal(moved.shape, check->centre.shape))
        vg_fail(ctx, VG_ERROR_SHAPE, "gradcheck: the function returned %s and then %s",
                vg_show_shape(&check->centre.shape).text, vg_show_shape(&moved.shape).text);
    const double *after = vg_array_data(&moved), *before = vg_array_data(&check->centre);
    const double *weights = vg_array_data(&check->weights);
    double change = 0;
    for (int64_t i = 0, count = vg_ok(ctx) ? vg_array_numel(&moved) : 0; i < count; i++)
        change += weights[i] * (after[i] - before[i]);
    vg_array_drop(ctx, &moved);
    vg_scope_end(scope);
    set_element(ctx, input, index, value);
    return change / (value + step - value);
}

// Curvature parts the two slopes by an amount that shrinks with the step. At a corner the gap stays.
static bool is_corner(checker *check, vg_tensor input, int64_t index, double value, double step, double gap) {
    double closer = one_sided_slope(check, input, index, value, step / 8) -
                    one_sided_slope(check, input, index, value, -step / 8);
    return fabs(closer) > gap / 2;
}

static void check_element(checker *check, int64_t input, int64_t index, double value, double analytic) {
    vg_tensor tensor = check->inputs[input];
    double step = check->step * fmax(1, fabs(value));
    double right = one_sided_slope(check, tensor, index, value, step),
           left = one_sided_slope(check, tensor, index, value, -step);
    double numeric = (left + right) / 2, error = fabs(analytic - numeric), gap = fabs(left - right);
    double allowed = check->absolute_tolerance + check->relative_tolerance * fabs(numeric);
    vg_gradcheck_result *result = &check->result;
    result->checked++;
    check->output_moved |= left != 0 || right != 0;
    if (error > allowed && error <= gap / 2 + allowed && is_corner(check, tensor, index, value, step, gap)) {
        result->kinks++;
        return;
    }
    double share = error == 0 ? 0 : isfinite(error) ? error / allowed : INFINITY;
    result->failures += share > 1;
    if (share <= check->worst_share) return;
    check->worst_share = share;
    result->input = input;
    result->index = index;
    result->analytic = analytic;
    result->numeric = numeric;
}

static void check_input(checker *check, int64_t input) {
    vg_context *ctx = check->ctx;
    vg_tensor tensor = check->inputs[input];
    if (!vg_requires_grad(tensor)) return;
    vg_array values = planar_f64(ctx, tensor, "an input");
    vg_array gradient = vg_has_grad(tensor) ? planar_f64(ctx, vg_grad(tensor), "a gradient") : (vg_array){0};
    const double *start = vg_array_data(&values), *analytic = vg_array_data(&gradient);
    check->output_moved = false;
    for (int64_t index = 0; vg_ok(ctx) && index < vg_array_numel(&values); index++)
        check_element(check, input, index, start[index], analytic ? analytic[index] : 0);
    if (!analytic && !check->output_moved)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "gradcheck: the function ignores input %" PRId64
                "; it must compute from the copies that it is passed, not from the original tensors or a "
                "module that holds them",
                input);
    vg_array_drop(ctx, &values);
    vg_array_drop(ctx, &gradient);
}

static bool read_options(checker *check, vg_tensors inputs, const vg_gradcheck_options *options) {
    vg_context *ctx = check->ctx;
    check->step = vg_real_option(options->step, 1e-6);
    check->absolute_tolerance = vg_real_option(options->absolute_tolerance, 1e-6);
    check->relative_tolerance = vg_real_option(options->relative_tolerance, 1e-5);
    if (!check->function || !inputs.items)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "gradcheck: %s is NULL",
                       check->function ? "inputs" : "function");
    return VG_CHECK_RESERVED(ctx, caller, options) &&
           vg_check_int(ctx, caller, "the number of inputs", inputs.count, 1, INT32_MAX) &&
           vg_check_real(ctx, caller, "step", check->step, VG_POSITIVE) &&
           vg_check_real(ctx, caller, "absolute_tolerance", check->absolute_tolerance, VG_NOT_NEGATIVE) &&
           vg_check_real(ctx, caller, "relative_tolerance", check->relative_tolerance, VG_NOT_NEGATIVE);
}

static void run(checker *check, vg_tensors inputs, uint64_t seed) {
    vg_context *ctx = check->ctx;
    int64_t bytes = inputs.count * (int64_t)sizeof(vg_tensor);
    if (!(check->inputs = vg_take_record(ctx, bytes, caller))) return;
    vg_scope scope = vg_scope_begin(ctx);
    uint64_t oldest = ctx->nodes_recorded;
    for (int64_t i = 0; i < inputs.count; i++) check->inputs[i] = copy_input(ctx, inputs.items[i]);
    if (vg_ok(ctx)) run_backward(check, seed, oldest);
    for (int64_t i = 0; i < inputs.count && vg_ok(ctx); i++) check_input(check, i);
    if (check->result.checked == 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "gradcheck: nothing to check: no element of an input requires a gradient");
    vg_array_drop(ctx, &check->weights);
    vg_array_drop(ctx, &check->centre);
    vg_scope_end(scope);
    vg_give_record(ctx, check->inputs, bytes);
}

vg_gradcheck_result vg_gradcheck(vg_context *ctx, vg_gradcheck_function function, void *user, vg_tensors inputs,
                                 const vg_gradcheck_options *options) {
    vg_gradcheck_options given = options ? *options : (vg_gradcheck_options){0};
    checker check = {ctx, function, user, .worst_share = -1};
    if (read_options(&check, inputs, &given)) run(&check, inputs, given.seed);
    vg_gradcheck_result result = check.result;
    result.passed = vg_ok(ctx) && result.failures == 0;
    if (!vg_ok(ctx))
        snprintf(result.message, sizeof result.message, "%s", vg_error_message(ctx));
    else
        snprintf(result.message, sizeof result.message,
                 "%" PRId64 " of %" PRId64 " elements failed, %" PRId64
                 " not differentiable; worst is input %" PRId64 ", element %" PRId64
                 ": analytic %.10g, numeric %.10g",
                 result.failures, result.checked, result.kinks, result.input, result.index, result.analytic,
                 result.numeric);
    return result;
}
