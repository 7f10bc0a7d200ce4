// A run swaps each variable's contents for f64 stand-ins and swaps them back, so the user's tensors, gradients
// and tape are never written to.
#include <math.h>

#include "graph/checker/checker.h"
#include "graph/debug/trace.h"
#include "voxgrad/autograd.h"

// How far the other points lie from the given one: many steps, so that the kinks that they leave are far
// behind.
static const double nudge = 1e-3;

static const double huge = 1e6;

typedef enum purpose { FOR_WEIGHTS, FOR_DIRECTIONS, FOR_POINTS } purpose;

static vg_rng generator(const vg_checker *check, purpose use, uint64_t which, int64_t variable) {
    return (vg_rng){check->options.seed, (uint64_t)use << 62 | which << 32 | (uint64_t)variable, 0};
}

static double away_from_zero(vg_rng *rng) {
    double draw = 2 * vg_rng_uniform(rng) - 1;
    return draw + copysign(0.5, draw);
}

// What a step is relative to.
static double scale_of(double value) {
    return isfinite(value) ? fmax(1, fabs(value)) : 1;
}

vg_array vg_check_weights(const vg_checker *check, vg_shape shape, uint64_t which) {
    vg_array weights = vg_array_spec(VG_F64, shape);
    if (!vg_array_allocate(check->ctx, check->caller, &weights)) return (vg_array){0};
    vg_rng rng = generator(check, FOR_WEIGHTS, which, 0);
    double *values = vg_array_data(&weights);
    for (int64_t i = 0, count = vg_array_numel(&weights); i < count; i++) values[i] = away_from_zero(&rng);
    return weights;
}

vg_change vg_weighted_change(const double *weights, const double *before, const double *after, int64_t count) {
    vg_change change = {0};
    for (int64_t i = 0; weights && before && after && i < count; i++) {
        if (weights[i] == 0) continue;
        double term = weights[i] * (after[i] - before[i]), value = weights[i] * before[i];
        if (after[i] == before[i]) { // also where both are infinite
            if (isfinite(value) && fabs(value) > huge) change.swamped_size += value * value;
            continue;
        }
        change.sum += term;
        change.term_size += term * term;
        change.value_size += value * value;
    }
    return (vg_change){change.sum, sqrt(change.term_size), sqrt(change.value_size), sqrt(change.swamped_size)};
}

static vg_array copy_of(const vg_checker *check, const vg_array *array) {
    vg_context *ctx = check->ctx;
    vg_array copy = vg_array_like(array);
    if (!vg_array_allocate(ctx, check->caller, &copy)) return (vg_array){0};
    vg_array_copy(ctx, &copy, array);
    return copy;
}

// A direction has a length of about 1, so that the derivative along it is as large as one element's.
static vg_array values_along(const vg_checker *check, int64_t index, const vg_line *line, double distance) {
    const vg_variable *variable = vg_variable_at(check, index);
    const vg_array *start = check->runs_as_stored ? &variable->stored : &variable->values[line->point];
    bool whole = line->variable == VG_ALL_THAT_FAILED;
    if (distance == 0 || (whole ? !variable->failed : line->variable != index)) return vg_array_share(start);
    int64_t first = whole ? 0 : line->first, end = whole ? vg_array_numel(start) : line->end;
    vg_array moved = copy_of(check, start);
    double *values = vg_array_data(&moved), each = distance / sqrt((double)(end - first));
    vg_rng rng = generator(check, FOR_DIRECTIONS, (uint64_t)line->direction, index);
    rng.position = (uint64_t)first;
    for (int64_t i = first; values && i < end; i++)
        values[i] += each * scale_of(values[i]) * (end - first == 1 ? 1 : away_from_zero(&rng));
    return moved;
}

static void swap_all(const vg_checker *check) {
    for (int64_t i = 0; i < check->variables.count; i++)
        vg_contents_swap(vg_variable_at(check, i)->tensor, &vg_variable_at(check, i)->stand_in);
}

static vg_array output_of(const vg_checker *check, vg_tensor result) {
    vg_context *ctx = check->ctx;
    const vg_slot *slot = vg_use(ctx, result, check->caller, "the function's result");
    if (!slot) return (vg_array){0};
    if (slot->array.dtype != VG_F64 && !check->runs_as_stored)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the function must compute in f64, but returned %s", check->caller,
                vg_dtype_name(slot->array.dtype));
    if (check->weights.buffer && !vg_shape_equal(slot->array.shape, check->weights.shape))
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: the function returned %s and then %s", check->caller,
                vg_show_shape(&check->weights.shape).text, vg_show_shape(&slot->array.shape).text);
    return vg_ok(ctx) ? vg_array_on_host(ctx, check->caller, &slot->array, VG_F64) : (vg_array){0};
}

vg_check_run vg_check_run_begin(vg_checker *check, const vg_line *line, double distance, vg_run_kind kind) {
    vg_context *ctx = check->ctx;
    vg_check_run run = {.scope = vg_scope_begin(ctx)};
    for (int64_t i = 0; i < check->variables.count && vg_ok(ctx); i++) {
        vg_variable *variable = vg_variable_at(check, i);
        vg_array values = values_along(check, i, line, distance);
        vg_contents_drop(ctx, &variable->stand_in);
        variable->stand_in = vg_contents_of(ctx, &values, variable->is_checked && kind != VG_RUN_PLAIN);
        if (i == line->variable) run.moved = vg_array_share(&values);
        vg_array_drop(ctx, &values);
    }
    if (!vg_ok(ctx)) return run;
    vg_list *outer_trace = ctx->tape.trace;
    ctx->tape.trace = kind == VG_RUN_TRACED ? &run.trace : NULL;
    ctx->grad_enabled = kind != VG_RUN_PLAIN;
    ctx->rng = check->rng;
    swap_all(check);
    run.result = check->function(check->inputs.items, check->user);
    // The result may be a variable itself, so it gets a handle that the swap leaves alone.
    const vg_slot *slot = vg_use(ctx, run.result, check->caller, "the function's result");
    if (slot && slot->history) slot->history->references++;
    if (slot) run.result = vg_tensor_adopt(ctx, vg_array_share(&slot->array), slot->history);
    swap_all(check);
    ctx->tape.trace = outer_trace;
    run.output = output_of(check, run.result);
    return run;
}

void vg_check_run_end(vg_checker *check, vg_check_run *run) {
    vg_trace_free(check->ctx, &run->trace);
    vg_array_drop(check->ctx, &run->moved);
    vg_array_drop(check->ctx, &run->output);
    vg_scope_end(run->scope);
}

vg_list vg_check_run_nodes(const vg_checker *check, const vg_check_run *run) {
    const vg_slot *slot = vg_use(check->ctx, run->result, check->caller, "the function's result");
    return vg_list_nodes(check->ctx, check->caller, slot ? (vg_node *)slot->history : NULL, check->oldest);
}

// An infinite element, such as a masked logit, has no slope, so it is left out of the sum.
static vg_array weights_for(const vg_checker *check, const vg_array *output) {
    vg_array weights = vg_check_weights(check, output->shape, 0);
    double *values = vg_array_data(&weights);
    const double *results = vg_array_data(output);
    int64_t count = values && results ? vg_array_numel(output) : 0, infinite = 0;
    for (int64_t i = 0; i < count; i++)
        if (isinf(results[i])) values[i] = 0, infinite++;
    if (count && infinite == count)
        vg_fail(check->ctx, VG_ERROR_NAN, "%s: every element of the function's result is infinite",
                check->caller);
    return weights;
}

void vg_check_run_backward(vg_checker *check, const vg_check_run *run) {
    vg_context *ctx = check->ctx;
    if (vg_ok(ctx) && !check->weights.buffer) check->weights = weights_for(check, &run->output);
    if (!vg_ok(ctx) || !vg_requires_grad(run->result)) return;
    vg_array weights = vg_array_as(ctx, check->caller, &check->weights, vg_dtype_of(run->result), VG_PLANAR);
    vg_backward_since(run->result, vg_tensor_adopt(ctx, weights, NULL), false, check->oldest);
}

vg_array vg_check_differentiate(vg_checker *check, int point) {
    vg_check_run run = vg_check_run_begin(check, &(vg_line){.point = point}, 0, VG_RUN_RECORDED);
    vg_check_run_backward(check, &run);
    vg_array output = vg_array_share(&run.output);
    vg_check_run_end(check, &run);
    return output;
}

vg_array vg_check_gradient(const vg_checker *check, int64_t variable) {
    const vg_node *leaf = (const vg_node *)vg_variable_at(check, variable)->stand_in.history;
    return leaf && vg_ok(check->ctx) ? vg_array_on_host(check->ctx, check->caller, &leaf->grad, VG_F64)
                                     : (vg_array){0};
}

// Values move away from zero, which keeps them in the domain of a logarithm or a root.
static vg_array nudged(const vg_checker *check, int64_t index, int point) {
    const vg_variable *variable = vg_variable_at(check, index);
    if (!variable->is_checked) return vg_array_share(&variable->values[0]);
    vg_array moved = copy_of(check, &variable->values[0]);
    double *values = vg_array_data(&moved);
    vg_rng rng = generator(check, FOR_POINTS, (uint64_t)point, index);
    for (int64_t i = 0, count = values ? vg_array_numel(&moved) : 0; i < count; i++) {
        double shift = nudge * scale_of(values[i]) * away_from_zero(&rng);
        values[i] += values[i] == 0 ? shift : copysign(shift, values[i]);
    }
    return moved;
}

bool vg_check_prepare_point(vg_checker *check, int point) {
    if (check->outputs[point].buffer || !vg_ok(check->ctx)) return vg_ok(check->ctx);
    for (int64_t i = 0; point > 0 && i < check->variables.count; i++)
        vg_variable_at(check, i)->values[point] = nudged(check, i, point);
    check->outputs[point] = vg_check_differentiate(check, point);
    for (int64_t i = 0; i < check->variables.count; i++)
        vg_variable_at(check, i)->grads[point] = vg_check_gradient(check, i);
    return vg_ok(check->ctx);
}
