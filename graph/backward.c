// The backward pass. Ops run newest first, each once all of its consumers have added to its gradient. Leaves
// change only at the very end, so a failure leaves their gradients as they were.
#include "core/backend/device.h"
#include "core/backend/formula.h"
#include "core/options.h"
#include "graph/custom.h"
#include "graph/debug/nan.h"
#include "graph/recompute.h"
#include "voxgrad/autograd.h"

static const char *const caller = "backward";

static bool check_saved(vg_context *ctx, const vg_node *node) {
    if (node->saved_freed)
        return vg_fail(ctx, VG_ERROR_TAPE,
                       "backward: an earlier backward freed what %s saved for its output %s; pass keep_tape to "
                       "go through an op twice",
                       node->rule->name, vg_show_shape(&node->output.shape).text);
    for (int64_t i = 0; i < node->saved.count; i++) {
        const vg_saved *saved = VG_LIST_ITEM(node->saved, vg_saved, i);
        if (vg_saved_changed(saved))
            return vg_fail(
                ctx, VG_ERROR_TAPE,
                "backward: tensor %s was changed, by a write or an optimizer step, after %s saved it",
                vg_show_shape(&saved->array.shape).text, node->rule->name);
    }
    return true;
}

// total += term, in place where nothing else refers to `total`.
static void accumulate(vg_context *ctx, vg_array *total, const vg_array *term) {
    if (!term->buffer) return;
    if (!total->buffer) {
        *total = vg_array_share(term);
        return;
    }
    vg_call add = {VG_KERNEL_MAP, .in = {*total, *term}, .out = {vg_array_like(total)},
                   .params.map.function = VG_MAP_ADD, .may_overwrite_input = true};
    if (!vg_run(ctx, caller, &add)) return;
    vg_array_drop(ctx, total);
    *total = add.out[0];
}

static void run_rule(vg_context *ctx, vg_node *node, const vg_array *grad, bool keep_tape, uint64_t oldest) {
    vg_array saved[VG_MAX_SAVED] = {0};
    for (int64_t i = 0; i < node->saved.count; i++) saved[i] = VG_LIST_ITEM(node->saved, vg_saved, i)->array;
    vg_step step = {ctx,
                    node->rule->name,
                    &node->attributes,
                    saved,
                    *grad,
                    .count = node->edge_count,
                    .spent = keep_tape ? NULL : node};
    for (int i = 0; i < step.count; i++) {
        step.needs[i] = vg_edge_is_live(&node->edges[i], oldest);
        step.input_grads[i] = node->edges[i].input;
    }
    node->rule->backward(&step);
    for (int i = 0; i < step.count; i++) {
        if (!step.needs[i]) continue;
        node->edges[i].grad = step.input_grads[i];
        node->edges[i].algorithm = step.algorithms[i];
    }
}

void vg_node_differentiate(vg_context *ctx, vg_node *node, const vg_array *grads, bool keep_tape,
                           uint64_t oldest) {
    if (!vg_recompute_restore(ctx, node) || !check_saved(ctx, node)) return;
    if (node->custom)
        vg_custom_differentiate(node, grads, oldest);
    else
        run_rule(ctx, node, grads, keep_tape, oldest);
    if (keep_tape || !vg_ok(ctx)) return;
    node->saved_freed = node->saved.count > 0;
    vg_saved_release_all(ctx, &node->saved);
}

// A leaf's gradient is summed over any number of passes, so it must not stay in a form with fewer bits.
static bool store_gradient(vg_context *ctx, const vg_node *leaf) {
    return vg_formula_store(ctx, caller, leaf->pending.buffer);
}

static void tell_listener(vg_context *ctx, vg_node *node) {
    if (!node->listener || node->waiting_consumers > 0 || !vg_ok(ctx) || !store_gradient(ctx, node)) return;
    vg_array gradient = node->pending;
    node->pending = (vg_array){0};
    node->listener->take(node->listener, gradient);
}

static void hand_to_op(vg_node *result, vg_node **ready) {
    vg_node *op = result->edges[0].source;
    op->output_grads[result->result_index] = result->pending;
    result->pending = (vg_array){0};
    vg_walk_arrive(ready, op);
}

static void run_node(vg_context *ctx, vg_node *node, bool keep_tape, uint64_t oldest, vg_node **ready) {
    vg_node_differentiate(ctx, node, node->output_grads, keep_tape, oldest);
    vg_node_drop_output_grads(ctx, node);
    for (int i = 0; i < node->edge_count; i++) {
        vg_edge *edge = &node->edges[i];
        if (vg_edge_is_live(edge, oldest)) {
            bool sums = edge->source->pending.buffer;
            vg_detect_in_gradient(ctx, node, i, &edge->grad, false);
            accumulate(ctx, &edge->source->pending, &edge->grad);
            if (sums) vg_detect_in_gradient(ctx, node, i, &edge->source->pending, true);
            vg_walk_arrive(ready, edge->source);
            tell_listener(ctx, edge->source);
        }
        vg_array_drop(ctx, &edge->grad);
    }
}

static void commit_leaves(vg_context *ctx, vg_node *root) {
    for (vg_node *node = root; node && vg_ok(ctx); node = node->next_reached)
        if (!node->rule && store_gradient(ctx, node)) accumulate(ctx, &node->pending, &node->grad);
    for (vg_node *node = root; node && vg_ok(ctx); node = node->next_reached) {
        if (node->rule || node->frozen) continue;
        vg_array_drop(ctx, &node->grad);
        node->grad = vg_array_share(&node->pending);
    }
}

static vg_array first_gradient(vg_context *ctx, const vg_array *output, vg_tensor gradient) {
    if (vg_is_none(gradient)) {
        vg_array one = vg_array_like(output);
        if (vg_array_numel(output) != 1)
            vg_fail(ctx, VG_ERROR_SHAPE,
                    "backward: needs a loss with one element or a gradient, but output is %s",
                    vg_show_shape(&output->shape).text);
        if (vg_array_allocate(ctx, caller, &one)) vg_array_fill(ctx, &one, 1);
        return one;
    }
    return vg_share_gradient(ctx, caller, output, gradient);
}

static bool reaches_a_leaf(const vg_node *root) {
    for (const vg_node *node = root; node; node = node->next_reached)
        if (!node->rule) return true;
    return false;
}

bool vg_backward_since(vg_tensor output, vg_tensor gradient, bool keep_tape, uint64_t oldest) {
    vg_context *ctx = output.context ? output.context : gradient.context;
    const vg_slot *slot = vg_use(ctx, output, caller, "output");
    if (!slot) return false;
    vg_node *root = (vg_node *)slot->history;
    if (!root)
        return vg_fail(ctx, VG_ERROR_TAPE,
                       "backward: output %s has no history: none of its inputs requires a gradient, or it was "
                       "computed in no-grad mode",
                       vg_show_shape(&slot->array.shape).text);
    if (root->sequence < oldest) return true;
    if (ctx->device) vg_report_device_check(ctx); // so that no gradient comes from a loss on bad labels
    if (!vg_ok(ctx)) return false;
    if (!vg_walk_begin(ctx, caller, root, oldest)) return false;
    // Callbacks run during the walk, and may release tensors or start a backward pass of their own.
    root->history.references++;
    uint64_t first_free_node = ctx->tape.first_free_node;
    ctx->tape.first_free_node = ctx->nodes_recorded;
    root->pending = first_gradient(ctx, &slot->array, gradient);
    vg_detect_in_first_gradient(ctx, &root->pending);
    if (oldest == 0 && !reaches_a_leaf(root))
        vg_fail(ctx, VG_ERROR_TAPE,
                "backward: every leaf behind output %s was frozen or cast after the forward pass",
                vg_show_shape(&slot->array.shape).text);
    for (const vg_node *node = root; node && vg_ok(ctx); node = node->next_reached) check_saved(ctx, node);
    for (vg_node *ready = root->rule ? root : NULL; ready && vg_ok(ctx);) {
        vg_node *node = ready;
        ready = node->next_ready;
        if (node->is_result)
            hand_to_op(node, &ready);
        else
            run_node(ctx, node, keep_tape, oldest, &ready);
    }
    tell_listener(ctx, root);
    commit_leaves(ctx, root);
    vg_walk_end(ctx, root);
    ctx->tape.first_free_node = first_free_node;
    vg_history_release(ctx, &root->history);
    return vg_ok(ctx);
}

bool vg_backward_from(vg_tensor output, vg_tensor gradient, const vg_backward_options *options) {
    if (options && !VG_CHECK_RESERVED(output.context, caller, options)) return false;
    return vg_backward_since(output, gradient, options && options->keep_tape, 0);
}

bool vg_backward(vg_tensor loss) {
    return vg_backward_from(loss, VG_NONE, NULL);
}
