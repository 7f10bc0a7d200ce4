// Which tensors take a gradient, and access to it.
#include "graph/node.h"
#include "voxgrad/autograd.h"

vg_tensor vg_set_requires_grad(vg_tensor tensor, bool required) {
    vg_context *ctx = tensor.context;
    vg_slot *slot = vg_use(ctx, tensor, "set_requires_grad", "tensor");
    if (!slot) return vg_failed_tensor(ctx);
    vg_node *leaf = vg_leaf_of(slot);
    if (slot->history && !leaf) {
        vg_fail(ctx, VG_ERROR_TAPE, "set_requires_grad: tensor %s is the result of %s; use vg_detach first",
                vg_show_shape(&slot->array.shape).text, ((vg_node *)slot->history)->rule->name);
    } else if (required && !vg_is_floating(slot->array.dtype)) {
        vg_fail(ctx, VG_ERROR_ARGUMENT, "set_requires_grad: tensor must be f32 or f64, but is %s",
                vg_dtype_name(slot->array.dtype));
    } else if (required && !leaf) {
        slot->history = (vg_history *)vg_node_create(ctx, NULL, &slot->array, 0);
    } else if (!required && leaf) {
        leaf->frozen = true;
        vg_array_drop(ctx, &leaf->grad);
        vg_history_release(ctx, slot->history);
        slot->history = NULL;
    }
    return vg_ok(ctx) ? tensor : vg_failed_tensor(ctx);
}

bool vg_requires_grad(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "requires_grad", "tensor");
    return slot && slot->history;
}

vg_tensor vg_detach(vg_tensor tensor) {
    const vg_slot *slot = vg_use(tensor.context, tensor, "detach", "tensor");
    return slot ? vg_tensor_adopt(tensor.context, vg_array_share(&slot->array), NULL)
                : vg_failed_tensor(tensor.context);
}

bool vg_set_grad_enabled(vg_context *ctx, bool enabled) {
    if (!ctx) return false;
    bool previous = ctx->grad_enabled;
    ctx->grad_enabled = enabled;
    return previous;
}

vg_scope vg_no_grad_begin(vg_context *ctx) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_set_grad_enabled(scope.context, false);
    return scope;
}

static vg_node *find_leaf(vg_tensor tensor, const char *caller) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, caller, "leaf");
    return slot ? vg_leaf_of(slot) : NULL;
}

bool vg_has_grad(vg_tensor leaf) {
    const vg_node *node = find_leaf(leaf, "has_grad");
    return node && node->grad.buffer;
}

vg_tensor vg_grad(vg_tensor leaf) {
    const vg_node *node = find_leaf(leaf, "grad");
    if (node && node->grad.buffer) return vg_tensor_adopt(leaf.context, vg_array_share(&node->grad), NULL);
    vg_shape shape = vg_shape_of(leaf);
    vg_fail(leaf.context, VG_ERROR_TAPE, "grad: tensor %s %s", vg_show_shape(&shape).text,
            node ? "has no gradient: no backward has reached it since the last optimizer step or vg_clear_grad"
                 : "is not a leaf: only tensors marked with vg_set_requires_grad keep a gradient");
    return vg_failed_tensor(leaf.context);
}

bool vg_set_grad(vg_tensor leaf, vg_tensor gradient) {
    vg_context *ctx = leaf.context ? leaf.context : gradient.context;
    const vg_slot *slot = vg_use(ctx, leaf, "set_grad", "leaf");
    vg_node *node = slot ? vg_leaf_of(slot) : NULL;
    if (!slot) return false;
    if (!node)
        return vg_fail(ctx, VG_ERROR_TAPE, "set_grad: tensor %s is not a leaf",
                       vg_show_shape(&slot->array.shape).text);
    vg_array values = vg_share_gradient(ctx, "set_grad", &slot->array, gradient);
    if (!values.buffer) return false;
    vg_array_drop(ctx, &node->grad);
    node->grad = values;
    return true;
}

void vg_clear_grad(vg_tensor leaf) {
    vg_node *node = find_leaf(leaf, "clear_grad");
    if (node) vg_array_drop(leaf.context, &node->grad);
}
