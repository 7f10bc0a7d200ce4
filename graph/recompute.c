// vg_checkpoint trades time for memory by computing values again. Here that is called a recomputation, which
// leaves the word "checkpoint" to the file that training resumes from.
//
// A recomputation's function is recorded like any other, but its nodes lose what they save. When backward
// reaches one of them, the function runs again and the new nodes hand their saved values to the old. So
// backward walks the same tape in the same order as without the recomputation, and gives the same bits.
//
// A recomputation inside another is a plain call in the first pass, and takes effect in the repeat.
#include "graph/recompute.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "voxgrad/autograd.h"

static const char *const caller = "checkpoint";

// What decides the values that ops compute, besides their operands.
typedef struct settings {
    vg_rng rng;
    vg_conv_algorithms conv_algorithms;
    int64_t workspace_limit;
    bool allows_winograd, q4k_exact, replaying;
} settings;

// An input, or a tensor from outside that the function used, such as a parameter.
typedef struct operand {
    vg_tensor handle; // of one from outside
    vg_saved saved;   // the values at the first use
    bool took_gradient;
    bool is_pinned;       // also shared like a tensor, so that a write leaves `saved` as it is
    vg_contents stand_in; // for the repeat
} operand;

// For vg_recompute_recall.
typedef struct reading {
    const bool *flag;
    bool value, recalled;
} reading;

typedef struct vg_recomputation {
    vg_tensor_function function;
    settings settings;
    vg_list inputs, outsiders; // of operand
    vg_list nodes;             // borrowed, and NULL once they have left
    vg_list flags;             // of reading
    int64_t references;
    bool in_first_pass;
    bool last_kept_saved; // see settle_newest
    int64_t state_bytes;
    max_align_t state[];
} recomputation;

// One run of a recomputation's function.
typedef struct vg_recompute_pass {
    recomputation *owner;
    struct vg_recompute_pass *repeat; // this pass, or the repeat that it is a part of, or NULL
    int scope_depth, callback_depth;  // outside the function
    vg_list new_nodes;                // of a repeat, which holds them
    bool newest_keeps_saved;          // of a first pass; see settle_newest
} pass;

static settings settings_of(const vg_context *ctx) {
    return (settings){ctx->rng,       ctx->conv_algorithms, ctx->workspace_limit, ctx->allows_winograd,
                      ctx->q4k_exact, ctx->replaying};
}

static void apply_settings(vg_context *ctx, const settings *given) {
    ctx->rng = given->rng;
    ctx->conv_algorithms = given->conv_algorithms;
    ctx->workspace_limit = given->workspace_limit;
    ctx->allows_winograd = given->allows_winograd;
    ctx->q4k_exact = given->q4k_exact;
    ctx->replaying = given->replaying;
}

static operand *operand_at(const vg_list *operands, int64_t index) {
    return VG_LIST_ITEM(*operands, operand, index);
}

static void unpin(vg_context *ctx, operand *item) {
    vg_array pin = item->saved.array;
    if (item->is_pinned) vg_array_drop(ctx, &pin);
    item->is_pinned = false;
}

static void free_operands(vg_context *ctx, vg_list *operands) {
    for (int64_t i = 0; i < operands->count; i++) {
        unpin(ctx, operand_at(operands, i));
        vg_saved_release(ctx, &operand_at(operands, i)->saved);
    }
    vg_list_free(ctx, operands);
}

static void release(vg_context *ctx, recomputation *self) {
    if (--self->references > 0) return;
    free_operands(ctx, &self->inputs);
    free_operands(ctx, &self->outsiders);
    vg_list_free(ctx, &self->nodes);
    vg_list_free(ctx, &self->flags);
    vg_give_record(ctx, self, (int64_t)sizeof *self + self->state_bytes);
}

static void place_node(recomputation *self, vg_node *node, int64_t place) {
    *VG_LIST_ITEM(self->nodes, vg_node *, place) = node;
    node->recomputation = self;
    node->place = place;
    self->references++;
}

void vg_recompute_leave(vg_context *ctx, vg_node *node) {
    recomputation *self = node->recomputation;
    if (!self) return;
    *VG_LIST_ITEM(self->nodes, vg_node *, node->place) = NULL;
    node->recomputation = NULL;
    release(ctx, self);
}

// ---- While the function runs ----

static pass *first_pass(const vg_context *ctx) {
    pass *current = ctx->tape.pass;
    return current && current != current->repeat ? current : NULL;
}

// What a custom op records for itself is no part of the recomputation around it.
static bool records_for(const vg_context *ctx, const pass *running) {
    return running && running->callback_depth == ctx->tape.callback_depth;
}

static bool keeps_saved_alive(const vg_array *array, const vg_node *node) {
    for (int64_t i = 0; i < node->saved.count; i++)
        if (vg_array_keeps_alive(array, VG_LIST_ITEM(node->saved, vg_saved, i)->array.buffer)) return true;
    return false;
}

// Taking a node's saved values away frees nothing while its output keeps them alive. If that output is the
// function's `result`, the repeat would even make a second copy. So such a node keeps them until it is known
// not to be the last. The last then leaves the recomputation, and frees them before the repeat starts. With
// several ranks it stays: a repeat may call collectives, so all must start it at the same point, however each
// one's arrays hold their values. `result` is NULL while the function runs.
static void settle_newest(vg_context *ctx, pass *current, const vg_array *result) {
    const vg_list *nodes = &current->owner->nodes;
    vg_node *node = current->newest_keeps_saved ? vg_node_at(nodes, nodes->count - 1) : NULL;
    current->newest_keeps_saved = false;
    if (!node) return;
    if (!result || !keeps_saved_alive(result, node))
        vg_saved_release_all(ctx, &node->saved);
    else if (ctx->rank_count == 1)
        vg_recompute_leave(ctx, node);
    else
        current->owner->last_kept_saved = true;
}

void vg_recompute_notice(vg_context *ctx, vg_node *node, const vg_array *output) {
    pass *current = ctx->tape.pass;
    if (!current || !node->saved.count) return;
    bool is_first_pass = records_for(ctx, first_pass(ctx));
    if (is_first_pass) settle_newest(ctx, current, NULL);
    if (is_first_pass && VG_LIST_ADD(ctx, &current->owner->nodes, vg_node *)) {
        place_node(current->owner, node, current->owner->nodes.count - 1);
        current->newest_keeps_saved = keeps_saved_alive(output, node);
        if (!current->newest_keeps_saved) vg_saved_release_all(ctx, &node->saved);
    }
    vg_node **item =
        records_for(ctx, current->repeat) ? VG_LIST_ADD(ctx, &current->repeat->new_nodes, vg_node *) : NULL;
    if (!item) return;
    *item = node;
    node->history.references++;
}

// Takes the readings of each flag in turn, because the function may change it on its way.
static bool first_value(const vg_list *readings, const bool *flag) {
    bool value = *flag;
    for (int64_t i = 0; i < readings->count; i++) {
        reading *item = VG_LIST_ITEM(*readings, reading, i);
        if (item->flag != flag) continue;
        value = item->value;
        if (item->recalled) continue;
        item->recalled = true;
        break;
    }
    return value;
}

bool vg_recompute_recall(vg_context *ctx, const bool *flag) {
    pass *repeat = ctx->tape.pass ? ctx->tape.pass->repeat : NULL, *first = first_pass(ctx);
    bool value = repeat ? first_value(&repeat->owner->flags, flag) : *flag;
    reading *item = first ? VG_LIST_ADD(ctx, &first->owner->flags, reading) : NULL;
    if (item) *item = (reading){flag, .value = value};
    return value;
}

static void watch(vg_tensor tensor, const vg_slot *slot) {
    vg_context *ctx = tensor.context;
    const pass *first = first_pass(ctx);
    if (!first || slot->owner > first->scope_depth) return;
    vg_list *outsiders = &first->owner->outsiders;
    for (int64_t i = 0; i < outsiders->count; i++) {
        vg_tensor known = operand_at(outsiders, i)->handle;
        if (known.slot == tensor.slot && known.generation == tensor.generation) return;
    }
    operand *item = VG_LIST_ADD(ctx, outsiders, operand);
    if (!item) return;
    *item = (operand){tensor, vg_saved_hold(&slot->array), slot->history != NULL, .is_pinned = true};
    vg_array_share(&slot->array);
}

// Each run gets the state as it was given.
static vg_tensor call_function(vg_context *ctx, const recomputation *self, const vg_tensor *inputs) {
    void *state = self->state_bytes ? vg_take_record(ctx, self->state_bytes, caller) : NULL;
    if (state) memcpy(state, self->state, (size_t)self->state_bytes);
    vg_tensor result = vg_ok(ctx) ? self->function(inputs, state) : vg_failed_tensor(ctx);
    vg_give_record(ctx, state, self->state_bytes);
    return vg_use(ctx, result, caller, "the function's result") ? result : vg_failed_tensor(ctx);
}

static vg_tensor run_pass(vg_context *ctx, pass *current, const vg_tensor *inputs) {
    pass *outer = ctx->tape.pass;
    current->callback_depth = ctx->tape.callback_depth;
    ctx->tape.pass = current;
    ctx->tape.on_use = watch;
    vg_tensor result = call_function(ctx, current->owner, inputs);
    ctx->tape.pass = outer;
    ctx->tape.on_use = outer ? watch : NULL;
    return result;
}

// ---- The first pass ----

// A tensor that the function itself changed, such as a running mean, stays pinned: the repeat sees its old
// values, and later changes do not matter.
static void settle_outsiders(vg_context *ctx, recomputation *self) {
    for (int64_t i = 0; i < self->outsiders.count; i++) {
        operand *item = operand_at(&self->outsiders, i);
        if (!vg_is_valid(item->handle))
            item->handle = VG_NONE;
        else if (ctx->tensors.slots[item->handle.slot].array.buffer != item->saved.array.buffer)
            continue;
        unpin(ctx, item);
        if (vg_is_none(item->handle)) vg_saved_release(ctx, &item->saved);
    }
}

// The function gets handles of its own to the inputs, so that they do not count as tensors from outside.
static vg_tensor run_first(vg_context *ctx, recomputation *self, vg_tensors inputs) {
    pass current = {self, ctx->tape.pass, .scope_depth = ctx->tensors.depth};
    vg_scope scope = vg_scope_begin(ctx);
    vg_list handles = {0};
    for (int64_t i = 0; i < inputs.count; i++) {
        const vg_slot *slot = vg_use_input(ctx, caller, inputs.items, i);
        operand *item = VG_LIST_ADD(ctx, &self->inputs, operand);
        vg_tensor *handle = VG_LIST_ADD(ctx, &handles, vg_tensor);
        if (!slot || !item || !handle) continue;
        *item = (operand){.saved = vg_saved_hold(&slot->array), .took_gradient = slot->history != NULL};
        if (slot->history) slot->history->references++;
        *handle = vg_tensor_adopt(ctx, vg_array_share(&slot->array), slot->history);
    }
    self->in_first_pass = true;
    vg_tensor result = run_pass(ctx, &current, handles.items);
    self->in_first_pass = false;
    bool has_result = vg_is_valid(result) && result.context == ctx;
    settle_newest(ctx, &current, has_result ? &ctx->tensors.slots[result.slot].array : NULL);
    for (int64_t i = 0; i < handles.count && vg_ok(ctx); i++)
        if (VG_LIST_ITEM(handles, vg_tensor, i)->slot == result.slot) result = inputs.items[i];
    vg_list_free(ctx, &handles);
    vg_scope_return(scope, result);
    settle_outsiders(ctx, self);
    return result;
}

vg_tensor vg_checkpoint(vg_context *ctx, vg_tensor_function function, vg_tensors inputs, const void *state,
                        size_t state_bytes) {
    const char *missing = !function                       ? "function"
                          : !inputs.items && inputs.count ? "inputs"
                          : !state && state_bytes         ? "state"
                                                          : NULL;
    if (missing) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is NULL", caller, missing);
    if (missing || !vg_check_int(ctx, caller, "the number of inputs", inputs.count, 0, INT32_MAX) ||
        !vg_check_int(ctx, caller, "state_bytes", (int64_t)state_bytes, 0, INT32_MAX))
        return vg_failed_tensor(ctx);
    recomputation *self = vg_take_record(ctx, (int64_t)(sizeof *self + state_bytes), caller);
    if (!self) return vg_failed_tensor(ctx);
    *self = (recomputation){function, settings_of(ctx), .references = 1, .state_bytes = (int64_t)state_bytes};
    if (state) memcpy(self->state, state, state_bytes);
    vg_tensor result;
    if (ctx->grad_enabled && !first_pass(ctx)) {
        result = run_first(ctx, self, inputs);
    } else {
        vg_scope scope = vg_scope_begin(ctx);
        result = vg_scope_return(scope, call_function(ctx, self, inputs.items));
    }
    release(ctx, self);
    return result;
}

bool vg_is_replaying(const vg_context *ctx) {
    return ctx && ctx->replaying;
}

// ---- The repeat ----

static void check_operands(vg_context *ctx, const vg_list *operands, const char *kind) {
    for (int64_t i = 0; i < operands->count; i++) {
        const operand *item = operand_at(operands, i);
        const vg_shape *shape = &item->saved.array.shape;
        if (!vg_is_none(item->handle) && !vg_is_valid(item->handle))
            vg_fail(
                ctx, VG_ERROR_DEAD_TENSOR,
                "backward: a checkpoint used tensor %s, which is dead now: its scope or model has ended. Pass "
                "it as an input, or keep it until backward",
                vg_show_shape(shape).text);
        if (vg_saved_changed(&item->saved))
            vg_fail(ctx, VG_ERROR_TAPE,
                    "backward: %s %s was changed, by a write or an optimizer step, after a checkpoint used it",
                    kind, vg_show_shape(shape).text);
    }
}

// Runs the function on the tensors as they were, and puts back what it touches. The new nodes only have to save
// the same values as the old, so each tensor that took a gradient is a fresh leaf.
static void run_again(vg_context *ctx, pass *current) {
    recomputation *self = current->owner;
    vg_scope scope = vg_scope_begin(ctx);
    vg_list handles = {0};
    for (int64_t i = 0; i < self->inputs.count; i++) {
        const operand *item = operand_at(&self->inputs, i);
        vg_tensor *handle = VG_LIST_ADD(ctx, &handles, vg_tensor);
        if (!handle || !item->saved.array.buffer) continue;
        vg_contents contents = vg_contents_of(ctx, &item->saved.array, item->took_gradient);
        *handle = vg_tensor_adopt(ctx, contents.array, contents.history);
    }
    for (int64_t i = 0; i < self->outsiders.count; i++) {
        operand *item = operand_at(&self->outsiders, i);
        item->stand_in = vg_contents_of(ctx, &item->saved.array, item->took_gradient);
        vg_contents_swap(item->handle, &item->stand_in);
    }
    for (int64_t i = 0; i < self->flags.count; i++) VG_LIST_ITEM(self->flags, reading, i)->recalled = false;
    settings present = settings_of(ctx);
    apply_settings(ctx, &self->settings);
    ctx->replaying = ctx->grad_enabled = true;
    run_pass(ctx, current, handles.items);
    apply_settings(ctx, &present);
    for (int64_t i = 0; i < self->outsiders.count; i++) {
        operand *item = operand_at(&self->outsiders, i);
        vg_contents_swap(item->handle, &item->stand_in);
        vg_contents_drop(ctx, &item->stand_in);
    }
    vg_list_free(ctx, &handles);
    vg_scope_end(scope);
    vg_explain_error(ctx, "backward", "repeating a checkpoint");
}

static bool alike(const vg_array *a, const vg_array *b) {
    return a->dtype == b->dtype && vg_shape_equal(a->shape, b->shape);
}

static bool saved_alike(const vg_node *old, const vg_node *again) {
    bool same = strcmp(old->rule->name, again->rule->name) == 0 && old->output_count == again->output_count &&
                old->saved.count == again->saved.count;
    for (int i = 0; same && i < old->output_count; i++) same = alike(&old->outputs[i], &again->outputs[i]);
    for (int64_t i = 0; same && i < old->saved.count; i++)
        same = alike(&VG_LIST_ITEM(old->saved, vg_saved, i)->array,
                     &VG_LIST_ITEM(again->saved, vg_saved, i)->array);
    return same;
}

static void check_repeat(vg_context *ctx, const vg_list *nodes, const vg_list *new_nodes) {
    static const char *const fault = "backward: a checkpoint's function must do the same each time, but";
    for (int64_t i = 0; i < vg_min(nodes->count, new_nodes->count); i++) {
        const vg_node *old = vg_node_at(nodes, i), *again = vg_node_at(new_nodes, i);
        if (old && !saved_alike(old, again))
            vg_fail(ctx, VG_ERROR_TAPE, "%s it ran %s for a result %s, and then %s for %s or from other inputs",
                    fault, old->rule->name, vg_show_shape(&old->output.shape).text, again->rule->name,
                    vg_show_shape(&again->output.shape).text);
    }
    if (nodes->count != new_nodes->count)
        vg_fail(ctx, VG_ERROR_TAPE, "%s it ran %" PRId64 " ops that save values, and then %" PRId64, fault,
                nodes->count, new_nodes->count);
}

// If the new node is in an inner recomputation, the old one takes its place there.
static void hand_over(vg_context *ctx, vg_node *old, vg_node *again) {
    const recomputation *outer = old->recomputation;
    if (outer->last_kept_saved && old->place == outer->nodes.count - 1) {
        vg_recompute_leave(ctx, old);
        return;
    }
    vg_list described = old->saved;
    old->saved = again->saved;
    again->saved = described;
    vg_recompute_leave(ctx, old);
    recomputation *inner = again->recomputation;
    if (!inner) return;
    place_node(inner, old, again->place);
    again->recomputation = NULL;
    release(ctx, inner);
}

static void repeat(vg_context *ctx, recomputation *self) {
    pass current = {self, .repeat = &current};
    self->references++;
    check_operands(ctx, &self->inputs, "input");
    check_operands(ctx, &self->outsiders, "tensor");
    if (vg_ok(ctx)) run_again(ctx, &current);
    check_repeat(ctx, &self->nodes, &current.new_nodes);
    for (int64_t i = 0; i < current.new_nodes.count; i++) {
        vg_node *again = vg_node_at(&current.new_nodes, i);
        if (vg_ok(ctx) && vg_node_at(&self->nodes, i)) hand_over(ctx, vg_node_at(&self->nodes, i), again);
        vg_history_release(ctx, &again->history);
    }
    vg_list_free(ctx, &current.new_nodes);
    release(ctx, self);
}

bool vg_recompute_restore(vg_context *ctx, vg_node *node) {
    while (node->recomputation && vg_ok(ctx)) {
        if (node->recomputation->in_first_pass)
            return vg_fail(ctx, VG_ERROR_TAPE,
                           "backward: %s is part of a checkpoint whose function is still running",
                           node->rule->name);
        repeat(ctx, node->recomputation);
    }
    return vg_ok(ctx);
}
