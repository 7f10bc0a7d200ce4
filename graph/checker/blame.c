// Finds the op at fault by looking at each one alone, in traces of whole runs.
//
// When the function's inputs move a little, an op's inputs move by some dx and its output by dy. For any
// gradient g of the output, a right rule gives input gradients with <g, dy> = sum of <gradient, dx>. That needs
// no way to call the op again, and holds whatever the ops before and after it do.
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "graph/checker/checker.h"
#include "graph/debug/trace.h"

static const char *const caller = "gradcheck";

enum { MOST_RUNS = 5 };

// Traced runs that are compared op by op. The first is the one whose ops can be blamed.
typedef struct inquiry {
    vg_checker *check;
    vg_check_run runs[MOST_RUNS];
    double distances[MOST_RUNS];
    int run_count;
    const vg_agreement *agreement;
    vg_list nodes; // behind the first run's result
} inquiry;

// Judges op `index` of the traces, and may add to what `culprit` says.
typedef bool (*accusation)(const inquiry *self, int64_t index, vg_culprit *culprit);

static const vg_traced_op *op_in(const inquiry *self, int run, int64_t index) {
    return VG_LIST_ITEM(self->runs[run].trace, vg_traced_op, index);
}

static void add_run(inquiry *self, const vg_line *line, double distance) {
    self->distances[self->run_count] = distance;
    self->runs[self->run_count++] = vg_check_run_begin(self->check, line, distance, VG_RUN_TRACED);
}

static void end_runs(inquiry *self) {
    while (self->run_count > 0) vg_check_run_end(self->check, &self->runs[--self->run_count]);
}

// False once the runs have taken different branches.
static bool same_in_all_runs(const inquiry *self, int64_t index) {
    const vg_traced_op *first = op_in(self, 0, index);
    for (int run = 1; run < self->run_count; run++) {
        if (index >= self->runs[run].trace.count) return false;
        const vg_traced_op *other = op_in(self, run, index);
        if (strcmp(other->node->rule->name, first->node->rule->name) != 0 ||
            other->node->edge_count != first->node->edge_count ||
            other->node->output_count != first->node->output_count)
            return false;
        for (int i = 0; i < vg_traced_count(first->node); i++)
            if (other->values[i].dtype != first->values[i].dtype ||
                !vg_shape_equal(other->values[i].shape, first->values[i].shape))
                return false;
    }
    return true;
}

static vg_culprit first_accused(inquiry *self, accusation accuses) {
    vg_context *ctx = self->check->ctx;
    vg_culprit culprit = {0};
    self->nodes = vg_check_run_nodes(self->check, &self->runs[0]);
    for (int64_t i = 0; i < self->nodes.count; i++)
        culprit.op_count += vg_node_at(&self->nodes, i)->rule && !vg_node_at(&self->nodes, i)->is_result;
    for (int64_t i = 0, number = 0; i < self->runs[0].trace.count && vg_ok(ctx) && same_in_all_runs(self, i);
         i++) {
        const vg_node *node = op_in(self, 0, i)->node;
        if (vg_find_node(&self->nodes, node) < 0) continue;
        number++;
        if (!accuses(self, i, &culprit)) continue;
        snprintf(culprit.op, sizeof culprit.op, "%s", node->rule->name);
        culprit.number = number;
        break;
    }
    vg_list_free(ctx, &self->nodes);
    return culprit;
}

static vg_array as_doubles(vg_context *ctx, const vg_array *array) {
    return array->buffer && vg_ok(ctx) ? vg_array_on_host(ctx, caller, array, VG_F64) : (vg_array){0};
}

// An op is judged only by the outputs that the function's result depends on. Their nodes follow the op's own.
static bool is_used(const inquiry *self, int64_t index, int output) {
    const vg_node *op = op_in(self, 0, index)->node;
    if (op->output_count == 1) return true;
    for (int64_t i = vg_find_node(&self->nodes, op) + 1; i < self->nodes.count; i++) {
        const vg_node *node = vg_node_at(&self->nodes, i);
        if (node->is_result && node->edges[0].source == op && node->result_index == output) return true;
    }
    return false;
}

// Random, but the same at each call. Absent for an output that is not used.
static vg_array weights_of_output(const inquiry *self, int64_t index, int output) {
    if (!is_used(self, index, output)) return (vg_array){0};
    uint64_t which = (uint64_t)(index + 1 + output * self->runs[0].trace.count);
    return vg_check_weights(self->check, op_in(self, 0, index)->node->outputs[output].shape, which);
}

// Runs the op's rule on those weights. Its edges then hold the gradients.
static void apply_rule(const inquiry *self, int run, int64_t index) {
    vg_context *ctx = self->check->ctx;
    vg_node *node = op_in(self, run, index)->node;
    for (int i = 0; i < node->output_count; i++) {
        vg_array weights = weights_of_output(self, index, i);
        node->output_grads[i] = vg_array_as(ctx, caller, &weights, node->outputs[i].dtype, VG_PLANAR);
        vg_array_drop(ctx, &weights);
    }
    if (vg_ok(ctx)) vg_node_differentiate(ctx, node, node->output_grads, true, self->check->oldest);
    vg_node_drop_output_grads(ctx, node);
}

static void drop_gradients(vg_context *ctx, vg_node *node) {
    for (int i = 0; i < node->edge_count; i++) vg_array_drop(ctx, &node->edges[i].grad);
}

// ---- Two runs that should agree ----

vg_difference vg_check_difference(vg_context *ctx, const vg_agreement *agreement, const vg_array *first,
                                  const vg_array *second) {
    vg_array arrays[] = {as_doubles(ctx, first), as_doubles(ctx, second)};
    const double *a = vg_array_data(&arrays[0]), *b = vg_array_data(&arrays[1]);
    vg_difference difference = {0};
    double largest = 0;
    for (int64_t i = 0, count = (a || b) && vg_ok(ctx) ? vg_array_numel(&arrays[!a]) : 0; i < count; i++) {
        double one = a ? a[i] : 0, other = b ? b[i] : 0;
        if (one == other || (isnan(one) && isnan(other))) continue;
        double size = isfinite(one - other) ? fabs(one - other) : INFINITY;
        if (size < INFINITY && size <= agreement->absolute + agreement->relative * fabs(other)) continue;
        difference.count++;
        if (size > largest) difference = (vg_difference){difference.count, i, one, other};
        largest = fmax(largest, size);
    }
    for (int i = 0; i < VG_COUNT_OF(arrays); i++) vg_array_drop(ctx, &arrays[i]);
    return difference;
}

static bool outputs_differ(const inquiry *self, int64_t index, vg_culprit *culprit) {
    culprit->in_forward = true;
    const vg_traced_op *first = op_in(self, 0, index), *second = op_in(self, 1, index);
    for (int i = 0; i < first->node->output_count; i++)
        if (vg_check_difference(self->check->ctx, self->agreement, vg_traced_output(first, i),
                                vg_traced_output(second, i))
                .count)
            return true;
    return false;
}

// A race need not show each time, so a rule gets several chances to differ from itself.
static bool gradients_differ(const inquiry *self, int64_t index, vg_culprit *culprit) {
    (void)culprit;
    vg_context *ctx = self->check->ctx;
    vg_node *first = op_in(self, 0, index)->node, *second = op_in(self, 1, index)->node;
    apply_rule(self, 0, index);
    bool differs = false;
    for (int tries = self->agreement->other ? 1 : 4; tries > 0 && !differs; tries--) {
        ctx->delegate = self->agreement->other;
        apply_rule(self, 1, index);
        ctx->delegate = NULL;
        for (int i = 0; i < first->edge_count; i++)
            differs |=
                vg_check_difference(ctx, self->agreement, &first->edges[i].grad, &second->edges[i].grad).count >
                0;
        drop_gradients(ctx, second);
    }
    drop_gradients(ctx, first);
    return differs;
}

vg_culprit vg_blame_difference(vg_checker *check, const vg_agreement *agreement) {
    inquiry self = {check, .agreement = agreement};
    vg_line line = {.point = agreement->point};
    add_run(&self, &line, 0);
    check->ctx->delegate = agreement->other;
    add_run(&self, &line, 0);
    check->ctx->delegate = NULL;
    vg_culprit culprit = first_accused(&self, outputs_differ);
    if (!culprit.number) culprit = first_accused(&self, gradients_differ);
    end_runs(&self);
    return culprit;
}

// ---- A rule against its forward pass ----

// How operand `operand` of an op, counting its outputs last, changes from the first run to another.
static vg_change change_of(const inquiry *self, int run, int64_t index, int operand, const vg_array *weights) {
    vg_context *ctx = self->check->ctx;
    if (!weights->buffer) return (vg_change){0};
    vg_array arrays[] = {as_doubles(ctx, weights), as_doubles(ctx, &op_in(self, 0, index)->values[operand]),
                         as_doubles(ctx, &op_in(self, run, index)->values[operand])};
    vg_change change = vg_weighted_change(vg_array_data(&arrays[0]), vg_array_data(&arrays[1]),
                                          vg_array_data(&arrays[2]), vg_array_numel(weights));
    for (int i = 0; i < VG_COUNT_OF(arrays); i++) vg_array_drop(ctx, &arrays[i]);
    return change;
}

static vg_change change_of_outputs(const inquiry *self, int run, int64_t index) {
    const vg_node *node = op_in(self, 0, index)->node;
    vg_change total = {0};
    for (int i = 0; i < node->output_count; i++) {
        vg_array weights = weights_of_output(self, index, i);
        vg_change change = change_of(self, run, index, node->edge_count + i, &weights);
        total.sum += change.sum;
        total.term_size = hypot(total.term_size, change.term_size);
        total.value_size = hypot(total.value_size, change.value_size);
        vg_array_drop(self->check->ctx, &weights);
    }
    return total;
}

static void find_cut_input(const inquiry *self, int64_t index, vg_culprit *culprit) {
    const vg_traced_op *still = op_in(self, 0, index), *moved = op_in(self, 1, index);
    for (int i = 0; i < still->node->edge_count; i++)
        if (vg_is_floating(still->values[i].dtype) &&
            !vg_edge_is_live(&still->node->edges[i], self->check->oldest) &&
            vg_check_difference(self->check->ctx, &(vg_agreement){0}, &still->values[i], &moved->values[i])
                .count)
            culprit->cut_input = vg_name_of_input(still->node->rule, i);
}

// A wrong rule misses by the same slope on both sides and at both steps. Kinks, curvature and rounding do not.
static bool rule_misses(const inquiry *self, int64_t index, vg_culprit *culprit) {
    vg_context *ctx = self->check->ctx;
    vg_node *node = op_in(self, 0, index)->node;
    apply_rule(self, 0, index);
    double lowest = INFINITY, highest = -INFINITY, allowed = 0;
    bool not_finite = false;
    for (int run = 1; run < self->run_count; run++) {
        vg_change output = change_of_outputs(self, run, index);
        double miss = output.sum, distance = self->distances[run];
        for (int i = 0; i < node->edge_count; i++)
            miss -= change_of(self, run, index, i, &node->edges[i].grad).sum;
        not_finite |= isfinite(output.sum) && !isfinite(miss);
        lowest = fmin(lowest, miss / distance);
        highest = fmax(highest, miss / distance);
        allowed = fmax(allowed, (self->check->options.relative_tolerance / 10 * output.term_size +
                                 4 * DBL_EPSILON * output.value_size) /
                                    fabs(distance));
    }
    drop_gradients(ctx, node);
    bool misses = not_finite || (isfinite(highest - lowest) &&
                                 fabs(lowest + highest) / 2 > allowed + 30 * (highest - lowest));
    if (misses) find_cut_input(self, index, culprit);
    return misses;
}

static vg_culprit blame_along(vg_checker *check, vg_line line, double step) {
    const double distances[MOST_RUNS] = {0, step, -step, step / 8, -step / 8};
    inquiry self = {.check = check};
    for (int run = 0; run < MOST_RUNS; run++) add_run(&self, &line, distances[run]);
    vg_culprit culprit = first_accused(&self, rule_misses);
    end_runs(&self);
    return culprit;
}

// Moving all that failed reaches every op that can be at fault. Kinks that a step crosses can hide one, and so
// can many right elements around a wrong one, so a smaller step and the failing line itself are tried too.
vg_culprit vg_blame_rule(vg_checker *check, const vg_comparison *failure) {
    vg_line line = failure->line;
    if (line.point == 0 && !failure->only_here) line.point = 1;
    vg_line all = {line.point, VG_ALL_THAT_FAILED, .direction = 0};
    vg_culprit first = {0};
    for (int attempt = 0; attempt < 4 && vg_check_prepare_point(check, line.point); attempt++) {
        all.direction = attempt;
        vg_culprit found =
            blame_along(check, attempt < 2 ? all : line, check->options.step / (attempt % 2 ? 100 : 1));
        if (found.number && (!first.number || found.number < first.number)) first = found;
    }
    return first;
}

static bool is_narrower_than_f64(const inquiry *self, int64_t index, vg_culprit *culprit) {
    (void)culprit;
    const vg_node *node = op_in(self, 0, index)->node;
    for (int i = 0; i < node->output_count; i++)
        if (is_used(self, index, i) && node->outputs[i].dtype != VG_F64) return true;
    return false;
}

vg_culprit vg_blame_precision(vg_checker *check) {
    inquiry self = {.check = check};
    add_run(&self, &(vg_line){0}, 0);
    vg_culprit culprit = first_accused(&self, is_narrower_than_f64);
    end_runs(&self);
    return culprit;
}

// The second difference of a smooth op shrinks with the square of the step, and that at a corner with the step.
static bool output_bends(const inquiry *self, int64_t index, int output) {
    vg_context *ctx = self->check->ctx;
    vg_array arrays[3];
    for (int run = 0; run < 3; run++)
        arrays[run] = as_doubles(ctx, vg_traced_output(op_in(self, run, index), output));
    const double *centre = vg_array_data(&arrays[0]), *right = vg_array_data(&arrays[1]),
                 *left = vg_array_data(&arrays[2]);
    double first = self->distances[1], second = 0;
    for (int64_t i = 0, count = vg_ok(ctx) ? vg_array_numel(&arrays[0]) : 0; i < count; i++) {
        first = fmax(first, fabs(right[i] - left[i]));
        second = fmax(second, fabs(right[i] - 2 * centre[i] + left[i]) - 8 * DBL_EPSILON * fabs(centre[i]));
    }
    for (int run = 0; run < 3; run++) vg_array_drop(ctx, &arrays[run]);
    return second > 1e-4 * first;
}

static bool op_bends(const inquiry *self, int64_t index, vg_culprit *culprit) {
    (void)culprit;
    for (int i = 0; i < op_in(self, 0, index)->node->output_count; i++)
        if (is_used(self, index, i) && output_bends(self, index, i)) return true;
    return false;
}

bool vg_check_bends(vg_checker *check, const vg_line *line, double step) {
    inquiry self = {.check = check};
    add_run(&self, line, 0);
    add_run(&self, line, step);
    add_run(&self, line, -step);
    bool bends = first_accused(&self, op_bends).number > 0;
    end_runs(&self);
    return bends;
}
