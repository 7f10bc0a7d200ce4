// Custom ops. A call's record outlives the forward pass as part of its node.
#include "graph/custom.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "core/options.h"
#include "graph/debug/nan.h"
#include "voxgrad/autograd.h"

enum { LONGEST_NAME = 63 };

struct vg_custom_call {
    vg_resource resource; // in the context's list while the state is yet to be released
    vg_context *ctx;
    vg_custom_op op;
    vg_op_rule rule;
    char name[LONGEST_NAME + 1];
    vg_node *node; // made before forward runs, because it describes the inputs and takes what is saved
    bool has_many; // it goes through forward_many and backward_many
    bool in_backward, in_parallel;
    atomic_bool was_nested; // a task has called vg_custom_parallel_for
    vg_list views;          // of vg_array: those whose memory the running callback has been given
    uint64_t oldest;        // of the nodes that the gradient goes to
    max_align_t state[];
};

static int64_t call_bytes(const vg_custom_op *op) {
    return (int64_t)(sizeof(vg_custom_call) + op->state_bytes);
}

static void release_state(vg_resource *resource) {
    vg_custom_call *call = (vg_custom_call *)resource;
    vg_resource_remove(call->ctx, resource);
    call->op.release(call->state);
    call->op.release = NULL;
}

void vg_custom_call_free(vg_custom_call *call) {
    if (!call) return;
    if (call->op.release) release_state(&call->resource);
    vg_give_record(call->ctx, call, call_bytes(&call->op));
}

static bool check_op(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs, bool has_many) {
    const char *caller = has_many ? "custom_apply_many" : "custom_apply";
    if (!op) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: op is NULL", caller);
    if (!op->name || !*op->name || strlen(op->name) > LONGEST_NAME)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the op's name must have 1 to %d bytes, but is \"%s\"",
                       caller, LONGEST_NAME, op->name ? op->name : "");
    if (has_many ? !op->forward_many : !op->forward)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is NULL", op->name,
                       has_many ? "forward_many" : "forward");
    if (!inputs.items && inputs.count) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: inputs is NULL", op->name);
    return VG_CHECK_RESERVED(ctx, op->name, op) &&
           vg_check_int(ctx, op->name, "the number of inputs", inputs.count, 0, VG_CUSTOM_MAX_INPUTS) &&
           vg_check_int(ctx, op->name, "state_bytes", (int64_t)op->state_bytes, 0, INT32_MAX);
}

static vg_node *create_node(vg_context *ctx, const vg_custom_op *op, int input_count, const void *state,
                            bool has_many) {
    vg_node *node = vg_node_create(ctx, NULL, &(vg_array){0}, input_count);
    vg_custom_call *call = node ? vg_take_record(ctx, call_bytes(op), op->name) : NULL;
    if (!call) {
        vg_history_release(ctx, (vg_history *)node);
        return NULL;
    }
    *call =
        (vg_custom_call){.ctx = ctx, .op = *op, .rule.name = call->name, .node = node, .has_many = has_many};
    snprintf(call->name, sizeof call->name, "%s", op->name);
    if (state) memcpy(call->state, state, op->state_bytes);
    if (op->release) vg_resource_add(ctx, &call->resource, release_state);
    node->rule = &call->rule;
    node->custom = call;
    node->algorithm = "custom";
    return node;
}

// Fills `arrays` with shares of the inputs. Returns whether one of them takes a gradient.
static bool connect_inputs(vg_context *ctx, vg_node *node, const vg_tensor *inputs, vg_array *arrays) {
    bool takes_gradient = false;
    for (int i = 0; i < node->edge_count; i++) {
        const vg_slot *slot = vg_use_input(ctx, node->rule->name, inputs, i);
        if (!slot) continue;
        arrays[i] = vg_array_share(&slot->array);
        vg_node_connect(node, i, &slot->array, ctx->grad_enabled ? slot->history : NULL);
        takes_gradient |= node->edges[i].source != NULL;
    }
    return takes_gradient;
}

static void end_callback(vg_custom_call *call, const char *activity) {
    vg_context *ctx = call->ctx;
    ctx->tape.callback_depth--;
    for (int64_t i = 0; i < call->views.count; i++) vg_array_drop(ctx, VG_LIST_ITEM(call->views, vg_array, i));
    vg_list_free(ctx, &call->views);
    vg_explain_error(ctx, call->name, activity);
}

// Fills `outputs` with shares of the results.
static void run_forward(vg_custom_call *call, const vg_tensor *inputs, vg_array *outputs) {
    vg_context *ctx = call->ctx;
    int count = call->node->output_count;
    int64_t bytes = count * (int64_t)sizeof(vg_tensor);
    vg_tensor *results = vg_ok(ctx) ? vg_take_record(ctx, bytes, call->name) : NULL;
    if (!results) return;
    vg_scope scope = vg_no_grad_begin(ctx);
    ctx->tape.callback_depth++;
    if (vg_ok(ctx) && call->has_many) call->op.forward_many(call, inputs, results);
    if (vg_ok(ctx) && !call->has_many) results[0] = call->op.forward(call, inputs);
    end_callback(call, "forward");
    for (int i = 0; i < count; i++) {
        char what[48] = "what forward returned";
        if (call->has_many) snprintf(what, sizeof what, "output %d of forward_many", i);
        const vg_slot *slot = vg_use(ctx, results[i], call->name, what);
        if (slot) outputs[i] = vg_array_share(&slot->array);
    }
    vg_scope_end(scope);
    vg_give_record(ctx, results, bytes);
}

// What the tensor for this output holds of the tape, with a reference of its own.
static vg_history *history_of_output(vg_context *ctx, vg_node *node, int index) {
    if (!vg_ok(ctx) || !vg_is_floating(node->outputs[index].dtype)) return NULL;
    if (node->output_count > 1) return (vg_history *)vg_result_node(ctx, node, index);
    node->history.references++;
    return &node->history;
}

// `arrays` has room for the inputs and then the outputs.
static void run_and_record(vg_node *node, const vg_tensor *inputs, vg_tensor *results, vg_array *arrays) {
    vg_context *ctx = node->custom->ctx;
    vg_array *outputs = arrays + node->edge_count;
    bool takes_gradient = connect_inputs(ctx, node, inputs, arrays), gives_gradient = false;
    run_forward(node->custom, inputs, outputs);
    for (int i = 0; i < node->output_count; i++) {
        vg_detect_in_output(ctx, node->rule, arrays, node->edge_count, &outputs[i]);
        node->outputs[i] = vg_array_like(&outputs[i]);
        gives_gradient |= vg_is_floating(outputs[i].dtype);
    }
    node->output = node->outputs[0];
    bool is_recorded = takes_gradient && gives_gradient && vg_ok(ctx);
    if (is_recorded) vg_node_recorded(ctx, node, arrays, outputs);
    for (int i = 0; i < node->edge_count; i++) vg_array_drop(ctx, &arrays[i]);
    for (int i = 0; i < node->output_count; i++)
        results[i] = vg_tensor_adopt(ctx, outputs[i], is_recorded ? history_of_output(ctx, node, i) : NULL);
}

static bool apply(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs, vg_tensor *results, int count,
                  const void *state, bool has_many) {
    vg_node *node = check_op(ctx, op, inputs, has_many) && op
                        ? create_node(ctx, op, (int)inputs.count, state, has_many)
                        : NULL;
    if (!node) return false;
    int64_t bytes = (inputs.count + count) * (int64_t)sizeof(vg_array);
    vg_array *arrays = vg_node_set_output_count(ctx, node, count) ? vg_take_record(ctx, bytes, op->name) : NULL;
    if (arrays) run_and_record(node, inputs.items, results, arrays);
    for (int i = 0; arrays && i < count && !vg_ok(ctx); i++)
        if (vg_is_valid(results[i])) vg_tensor_destroy(results[i]);
    vg_give_record(ctx, arrays, bytes);
    vg_history_release(ctx, &node->history);
    return vg_ok(ctx);
}

vg_tensor vg_custom_apply(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs, const void *state) {
    vg_tensor result = VG_NONE;
    return apply(ctx, op, inputs, &result, 1, state, false) ? result : vg_failed_tensor(ctx);
}

bool vg_custom_apply_many(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs, vg_tensor *outputs,
                          int64_t output_count, const void *state) {
    const char *caller = "custom_apply_many";
    if (!outputs) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: outputs is NULL", caller);
    if (vg_check_int(ctx, caller, "output_count", output_count, 1, VG_CUSTOM_MAX_OUTPUTS) &&
        apply(ctx, op, inputs, outputs, (int)output_count, state, true))
        return true;
    for (int64_t i = 0; output_count <= VG_CUSTOM_MAX_OUTPUTS && i < output_count; i++)
        outputs[i] = vg_failed_tensor(ctx);
    return false;
}

static void take_gradient(vg_custom_call *call, int index, vg_tensor given) {
    vg_edge *edge = &call->node->edges[index];
    if (vg_is_none(given)) given = vg_zeros(call->ctx, edge->input.dtype, edge->input.shape);
    char culprit[LONGEST_NAME + 40];
    snprintf(culprit, sizeof culprit, "%s: backward, for input %d", call->name, index);
    edge->grad = vg_share_gradient(call->ctx, culprit, &edge->input, given);
    edge->algorithm = "custom";
}

static vg_tensor gradient_of_output(vg_context *ctx, const vg_array *output, const vg_array *grad) {
    if (!vg_is_floating(output->dtype)) return VG_NONE;
    return grad->buffer ? vg_tensor_adopt(ctx, vg_array_share(grad), NULL)
                        : vg_zeros(ctx, output->dtype, output->shape);
}

void vg_custom_differentiate(vg_node *node, const vg_array *grads, uint64_t oldest) {
    vg_custom_call *call = node->custom;
    vg_context *ctx = call->ctx;
    if (call->has_many ? !call->op.backward_many : !call->op.backward) {
        vg_fail(ctx, VG_ERROR_TAPE, "backward: the custom op %s has no %s function", call->name,
                call->has_many ? "backward_many" : "backward");
        return;
    }
    int64_t bytes = (node->edge_count + node->output_count) * (int64_t)sizeof(vg_tensor);
    vg_tensor *input_grads = vg_take_record(ctx, bytes, call->name);
    if (!input_grads) return;
    vg_tensor *given = input_grads + node->edge_count;
    vg_scope scope = vg_no_grad_begin(ctx);
    for (int i = 0; i < node->output_count; i++)
        given[i] = gradient_of_output(ctx, &node->outputs[i], &grads[i]);
    call->in_backward = true;
    call->oldest = oldest;
    ctx->tape.callback_depth++;
    if (vg_ok(ctx) && call->has_many) call->op.backward_many(call, given, input_grads);
    if (vg_ok(ctx) && !call->has_many) call->op.backward(call, given[0], input_grads);
    end_callback(call, "backward");
    for (int i = 0; i < node->edge_count; i++)
        if (vg_edge_is_live(&node->edges[i], oldest)) take_gradient(call, i, input_grads[i]);
    vg_scope_end(scope);
    vg_give_record(ctx, input_grads, bytes);
}

vg_context *vg_custom_context(const vg_custom_call *call) {
    return call ? call->ctx : NULL;
}

void *vg_custom_state(vg_custom_call *call) {
    return call ? call->state : NULL;
}

int64_t vg_custom_input_count(const vg_custom_call *call) {
    return call ? call->node->edge_count : 0;
}

int64_t vg_custom_output_count(const vg_custom_call *call) {
    return call ? call->node->output_count : 0;
}

static bool check_index(const vg_custom_call *call, const char *function, int64_t index, int64_t count,
                        const char *things) {
    return (index >= 0 && index < count) ||
           vg_fail(call->ctx, VG_ERROR_ARGUMENT, "%s: index is %" PRId64 ", but the call has %" PRId64 " %s",
                   function, index, count, things);
}

static const vg_edge *edge_at(const vg_custom_call *call, const char *function, int64_t index) {
    return call && check_index(call, function, index, call->node->edge_count, "inputs")
               ? &call->node->edges[index]
               : NULL;
}

vg_shape vg_custom_input_shape(const vg_custom_call *call, int64_t index) {
    const vg_edge *edge = edge_at(call, "custom_input_shape", index);
    return edge ? edge->input.shape : VG_SCALAR;
}

vg_dtype vg_custom_input_dtype(const vg_custom_call *call, int64_t index) {
    const vg_edge *edge = edge_at(call, "custom_input_dtype", index);
    return edge ? edge->input.dtype : VG_NO_DTYPE;
}

bool vg_custom_needs_grad(const vg_custom_call *call, int64_t index) {
    const vg_edge *edge = edge_at(call, "custom_needs_grad", index);
    return edge && vg_edge_is_live(edge, call->oldest);
}

int64_t vg_custom_save(vg_custom_call *call, vg_tensor tensor) {
    if (!call) return -1;
    vg_context *ctx = call->ctx;
    if (call->in_backward) vg_fail(ctx, VG_ERROR_ARGUMENT, "custom_save: only forward can save tensors");
    const vg_slot *slot = vg_is_none(tensor) ? NULL : vg_use(ctx, tensor, "custom_save", "tensor");
    if (vg_ok(ctx)) vg_saved_add(ctx, &call->node->saved, slot ? &slot->array : &(vg_array){0});
    return vg_ok(ctx) ? call->node->saved.count - 1 : -1;
}

vg_tensor vg_custom_saved(vg_custom_call *call, int64_t index) {
    if (!call || !check_index(call, "custom_saved", index, call->node->saved.count, "saved tensors"))
        return vg_failed_tensor(vg_custom_context(call));
    const vg_array *array = &VG_LIST_ITEM(call->node->saved, vg_saved, index)->array;
    if (!array->buffer) return VG_NONE;
    // With a second tensor on them, a write to the first copies the values and leaves the tape's alone.
    vg_tensor_adopt(call->ctx, vg_array_share(array), NULL);
    return vg_tensor_adopt(call->ctx, vg_array_share(array), NULL);
}

// ---- Kernels in plain C ----

// Takes over `array`. The call holds it, so that its memory outlasts any scope that the callback opens, and any
// write to its tensor.
static void *keep_in_view(vg_custom_call *call, vg_array array) {
    vg_array *held = vg_ok(call->ctx) ? VG_LIST_ADD(call->ctx, &call->views, vg_array) : NULL;
    if (!held) {
        vg_array_drop(call->ctx, &array);
        return NULL;
    }
    *held = array;
    return vg_array_data(held);
}

const void *vg_custom_view(vg_custom_call *call, vg_tensor tensor, vg_dtype dtype) {
    const char *caller = "custom_view";
    const vg_slot *slot = vg_use(vg_custom_context(call), tensor, caller, "tensor");
    if (!call || !slot || !vg_check_dtype(call->ctx, caller, dtype)) return NULL;
    return keep_in_view(call, vg_array_on_host(call->ctx, caller, &slot->array, dtype));
}

void *vg_custom_allocate(vg_custom_call *call, vg_dtype dtype, vg_shape shape, vg_tensor *tensor) {
    const char *caller = "custom_allocate";
    vg_context *ctx = vg_custom_context(call);
    if (!tensor) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: tensor is NULL", caller);
    if (tensor) *tensor = vg_failed_tensor(ctx);
    vg_array array = vg_array_spec(dtype, shape);
    if (!call || !tensor || !vg_ok(ctx) || !vg_array_allocate(ctx, caller, &array)) return NULL;
    vg_array_fill(ctx, &array, 0);
    void *values = keep_in_view(call, vg_array_share(&array));
    *tensor = vg_tensor_adopt(ctx, array, NULL);
    return vg_ok(ctx) ? values : NULL;
}

typedef struct parallel_job {
    vg_custom_task function;
    void *job;
} parallel_job;

static void run_task(const void *argument, int64_t task, int thread) {
    const parallel_job *given = argument;
    given->function(given->job, task, thread);
}

bool vg_custom_parallel_for(vg_custom_call *call, int64_t count, vg_custom_task function, void *job) {
    const char *caller = "custom_parallel_for";
    if (!call) return false;
    // The pool's calls do not nest, and a task cannot record an error while others run.
    if (call->in_parallel) {
        atomic_store(&call->was_nested, true);
        return false;
    }
    if (!function) return vg_fail(call->ctx, VG_ERROR_ARGUMENT, "%s: function is NULL", caller);
    if (!vg_check_int(call->ctx, caller, "count", count, 0, INT64_MAX)) return false;
    call->in_parallel = true;
    vg_parallel(call->ctx, count, run_task, &(parallel_job){function, job});
    call->in_parallel = false;
    return !atomic_exchange(&call->was_nested, false) ||
           vg_fail(call->ctx, VG_ERROR_ARGUMENT, "%s: a task must not start tasks of its own", caller);
}
