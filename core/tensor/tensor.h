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

typedef struct vg_slot {
    vg_array array;
    vg_history *history; // NULL unless the tensor requires a gradient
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

// Like vg_slot_of, but also NULL while an error is recorded.
static inline vg_slot *vg_use(vg_context *ctx, vg_tensor tensor, const char *caller, const char *argument) {
    if (!ctx) return NULL;
    vg_slot *slot = vg_ok(ctx) ? vg_slot_of(ctx, tensor, caller, argument) : NULL;
    if (slot && ctx->tape.on_use) ctx->tape.on_use(tensor, slot);
    return slot;
}

// Both take a valid tensor.
void vg_tensor_set_owner(vg_tensor tensor, int owner);
void vg_tensor_destroy(vg_tensor tensor);

// For the end of a context whose buffers are not all in pools.
void vg_destroy_all_tensors(vg_context *ctx);

#endif
