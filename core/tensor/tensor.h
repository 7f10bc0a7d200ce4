// The table that turns handles into arrays. A slot's generation moves on when its tensor dies, which is how a
// dead handle is recognised after the slot is reused.
#ifndef VG_CORE_TENSOR_TENSOR_H
#define VG_CORE_TENSOR_TENSOR_H

#include "core/tensor/array.h"

// The first member of a tape node: all that the core knows of the tape.
typedef struct vg_history {
    int64_t references;
    void (*destroy)(vg_context *ctx, struct vg_history *history);
} vg_history;

// A slot's owner is the depth of its scope, or one of these.
enum { VG_OWNER_USER = 0, VG_OWNER_MODULE = -1 };

// A low-rank adapter (LoRA), with which a weight counts as weight + alpha / rank * B A. With the weight as
// [rows, ...], A is [groups * rank, ...] and B is [rows, rank], padded with sizes of 1. A module owns it, and
// ops/adapter.h applies it.
typedef struct vg_adapter {
    vg_tensor a, b, alpha;
    int64_t groups;
    const char *name;  // of the weight
    bool is_mandatory; // an op that cannot apply it must refuse the weight
} vg_adapter;

typedef struct vg_slot {
    vg_array array;
    vg_history *history;       // NULL unless the tensor requires a gradient
    const vg_adapter *adapter; // belongs to this handle alone, and not to others with the same values
    uint32_t generation;
    int owner;
    uint32_t older, newer; // scoped tensors in the order of their scopes; `older` also links free slots
} vg_slot;

// The generation tells it from VG_NONE even without a context.
static inline vg_tensor vg_failed_tensor(vg_context *ctx) {
    return (vg_tensor){.context = ctx, .generation = 1};
}

static inline void vg_history_release(vg_context *ctx, vg_history *history) {
    if (history && --history->references == 0) history->destroy(ctx, history);
}

// Takes over `array` and `history` as a tensor of the current scope. If an error is recorded, releases them
// and returns a failed tensor.
vg_tensor vg_tensor_adopt(vg_context *ctx, vg_array array, vg_history *history);

// The tensor's slot, which moves when another tensor is made. If the tensor is absent, failed, dead or not of
// `ctx`, records an error that names `caller` and `argument` and returns NULL.
vg_slot *vg_slot_of(vg_context *ctx, vg_tensor tensor, const char *caller, const char *argument);

// Fails if the tensor has an adapter that must not be ignored.
bool vg_check_no_adapter(vg_context *ctx, const vg_slot *slot, const char *caller, const char *argument);

// The rare part of vg_use.
bool vg_prepare_use(vg_context *ctx, const vg_slot *slot, const char *caller, const char *argument);

// Like vg_slot_of, for a caller that needs the values; also NULL while an error is recorded. It draws random
// values that were put off. Inside a module's forward function it refuses a weight with a mandatory adapter, so
// that no way of reading the weight leaves the adapter out unnoticed.
static inline vg_slot *vg_use(vg_context *ctx, vg_tensor tensor, const char *caller, const char *argument) {
    if (!ctx) return NULL;
    vg_slot *slot = vg_ok(ctx) ? vg_slot_of(ctx, tensor, caller, argument) : NULL;
    if (slot && (slot->adapter || slot->array.buffer->undrawn) && !vg_prepare_use(ctx, slot, caller, argument))
        return NULL;
    if (slot && ctx->tape.on_use) ctx->tape.on_use(tensor, slot);
    return slot;
}

// The slot of a valid tensor.
static inline vg_slot *vg_slot_at(vg_tensor tensor) {
    return &tensor.context->tensors.slots[tensor.slot];
}

// Both take a valid tensor.
void vg_tensor_set_owner(vg_tensor tensor, int owner);
void vg_tensor_destroy(vg_tensor tensor);

// For the end of a context whose buffers are not all in pools.
void vg_destroy_all_tensors(vg_context *ctx);

#endif
