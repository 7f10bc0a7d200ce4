// Handles and scopes.
#include <string.h>

#include "core/backend/formula.h"
#include "core/tensor/draw.h"
#include "core/tensor/tensor.h"

enum { FIRST_CAPACITY = 256 };

static bool grow_table(vg_context *ctx) {
    vg_slot_table *table = &ctx->tensors;
    if (table->capacity > UINT32_MAX / 2)
        return vg_fail(ctx, VG_ERROR_MEMORY, "more than 2^31 tensors are alive");
    uint32_t old = table->capacity, capacity = old ? 2 * old : FIRST_CAPACITY;
    vg_slot *slots = vg_take_record(ctx, capacity * (int64_t)sizeof *slots, "tensor table");
    if (!slots) return false;
    if (old) memcpy(slots, table->slots, old * sizeof *slots);
    vg_give_record(ctx, table->slots, old * (int64_t)sizeof *slots);
    for (uint32_t index = capacity - 1; index >= old && index > 0; index--) {
        slots[index].older = table->first_free;
        table->first_free = index;
    }
    table->slots = slots;
    table->capacity = capacity;
    return true;
}

// Slot 0 absorbs the links at both ends of the list.
static void enter_owner(vg_slot_table *table, uint32_t index, int owner) {
    vg_slot *slot = &table->slots[index];
    slot->owner = owner;
    if (owner <= 0) return;
    slot->older = table->newest_scoped;
    slot->newer = 0;
    table->slots[slot->older].newer = index;
    table->newest_scoped = index;
}

static void leave_owner(vg_slot_table *table, uint32_t index) {
    const vg_slot *slot = &table->slots[index];
    if (slot->owner <= 0) return;
    table->slots[slot->older].newer = slot->newer;
    table->slots[slot->newer].older = slot->older;
    if (table->newest_scoped == index) table->newest_scoped = slot->older;
}

static void destroy_slot(vg_context *ctx, uint32_t index) {
    vg_slot_table *table = &ctx->tensors;
    vg_slot *slot = &table->slots[index];
    leave_owner(table, index);
    vg_array_drop(ctx, &slot->array);
    vg_history_release(ctx, slot->history);
    slot->history = NULL;
    slot->adapter = NULL;
    if (++slot->generation == UINT32_MAX) return; // retired, so that no old handle comes back to life
    slot->older = table->first_free;
    table->first_free = index;
}

vg_tensor vg_tensor_adopt(vg_context *ctx, vg_array array, vg_history *history) {
    if (!ctx) return vg_failed_tensor(ctx);
    vg_slot_table *table = &ctx->tensors;
    if (!vg_ok(ctx) || (!table->first_free && !grow_table(ctx))) {
        vg_array_drop(ctx, &array);
        vg_history_release(ctx, history);
        return vg_failed_tensor(ctx);
    }
    uint32_t index = table->first_free;
    vg_slot *slot = &table->slots[index];
    table->first_free = slot->older;
    slot->array = array;
    slot->history = history;
    enter_owner(table, index, table->depth);
    return (vg_tensor){ctx, index, slot->generation};
}

bool vg_is_none(vg_tensor tensor) {
    return !tensor.context && !tensor.generation;
}

bool vg_is_valid(vg_tensor tensor) {
    if (!tensor.context || tensor.slot == 0 || tensor.slot >= tensor.context->tensors.capacity) return false;
    const vg_slot *slot = &tensor.context->tensors.slots[tensor.slot];
    return slot->generation == tensor.generation && slot->array.buffer;
}

vg_slot *vg_slot_of(vg_context *ctx, vg_tensor tensor, const char *caller, const char *argument) {
    if (vg_is_none(tensor))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is required, but is VG_NONE", caller, argument);
    else if (tensor.context && tensor.context != ctx)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s belongs to another context", caller, argument);
    else if (tensor.slot == 0)
        vg_fail(ctx, VG_ERROR_DEAD_TENSOR, "%s: %s is the result of a call that failed", caller, argument);
    else if (!vg_is_valid(tensor))
        vg_fail(ctx, VG_ERROR_DEAD_TENSOR,
                "%s: %s is a dead tensor: it was released, or its scope or model has ended (vg_keep and "
                "vg_scope_return let a tensor outlive its scope)",
                caller, argument);
    else
        return &ctx->tensors.slots[tensor.slot];
    return NULL;
}

bool vg_check_no_adapter(vg_context *ctx, const vg_slot *slot, const char *caller, const char *argument) {
    if (!slot->adapter || !slot->adapter->is_mandatory) return true;
    return vg_fail(
        ctx, VG_ERROR_ARGUMENT,
        "%s: %s is the parameter \"%s\", whose adapter would be ignored: only vg_linear, vg_conv3d and "
        "vg_conv_transpose3d apply it, to their weight. Leave it out of the pattern of vg_lora_add",
        caller, *argument ? argument : "an input", slot->adapter->name);
}

bool vg_prepare_use(vg_context *ctx, const vg_slot *slot, const char *caller, const char *argument) {
    if (ctx->forwards_running && !vg_check_no_adapter(ctx, slot, caller, argument)) return false;
    return !slot->array.buffer->undrawn || vg_draw_now(ctx, caller, slot->array.buffer);
}

void vg_tensor_set_owner(vg_tensor tensor, int owner) {
    leave_owner(&tensor.context->tensors, tensor.slot);
    enter_owner(&tensor.context->tensors, tensor.slot, owner);
}

void vg_tensor_destroy(vg_tensor tensor) {
    destroy_slot(tensor.context, tensor.slot);
}

void vg_destroy_all_tensors(vg_context *ctx) {
    vg_set_pending(ctx, NULL);
    for (uint32_t index = 1; index < ctx->tensors.capacity; index++)
        if (ctx->tensors.slots[index].array.buffer) destroy_slot(ctx, index);
}

vg_tensor vg_keep(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "keep", "tensor");
    if (slot && slot->owner > 0) vg_tensor_set_owner(tensor, VG_OWNER_USER);
    return tensor;
}

void vg_release(vg_tensor tensor) {
    const vg_slot *slot = tensor.slot ? vg_slot_of(tensor.context, tensor, "release", "tensor") : NULL;
    if (slot && slot->owner == VG_OWNER_MODULE)
        vg_fail(tensor.context, VG_ERROR_ARGUMENT, "release: tensor %s is a parameter, which its module frees",
                vg_show_shape(&slot->array.shape).text);
    else if (slot)
        vg_tensor_destroy(tensor);
}

vg_scope vg_scope_begin(vg_context *ctx) {
    if (!ctx) return (vg_scope){0};
    vg_slot_table *table = &ctx->tensors;
    if (table->depth == VG_MAX_SCOPE_DEPTH) {
        vg_fail(ctx, VG_ERROR_ARGUMENT, "scope_begin: %d scopes are open already; is a vg_scope_end missing?",
                VG_MAX_SCOPE_DEPTH);
        return (vg_scope){0};
    }
    table->scopes[table->depth++] = (vg_open_scope){++table->scopes_opened, ctx->grad_enabled};
    return (vg_scope){ctx, table->scopes_opened};
}

vg_tensor vg_scope_return(vg_scope scope, vg_tensor result) {
    vg_context *ctx = scope.context;
    if (!ctx) return result;
    vg_slot_table *table = &ctx->tensors;
    int depth = table->depth;
    while (depth > 0 && table->scopes[depth - 1].id != scope.id) depth--;
    if (depth == 0) {
        vg_fail(ctx, VG_ERROR_ARGUMENT, "scope_end: the scope has already ended");
        return result;
    }
    bool moves = result.context == ctx && vg_is_valid(result) && table->slots[result.slot].owner >= depth;
    if (moves) vg_tensor_set_owner(result, VG_OWNER_USER);
    while (table->newest_scoped && table->slots[table->newest_scoped].owner >= depth)
        destroy_slot(ctx, table->newest_scoped);
    table->depth = depth - 1;
    ctx->grad_enabled = table->scopes[depth - 1].outer_grad_enabled;
    if (moves) vg_tensor_set_owner(result, table->depth);
    return result;
}

void vg_scope_end(vg_scope scope) {
    vg_scope_return(scope, VG_NONE);
}
