// Rank 0's values for a list of tensors, in one message.
#include <string.h>

#include "core/types/q4k.h"
#include "nn/replica/replica.h"

// Planar and on the host; absent on failure.
static vg_array values_of(vg_context *ctx, const char *caller, vg_tensor tensor) {
    const vg_slot *slot = vg_use(ctx, tensor, caller, "a tensor of the model");
    return slot ? vg_array_on_host(ctx, caller, &slot->array, slot->array.dtype) : (vg_array){0};
}

// A new buffer, because Q4_K values never change in place.
static void take_values(vg_context *ctx, const char *caller, vg_tensor tensor, const char *bytes) {
    vg_slot *slot = vg_use(ctx, tensor, caller, "a tensor of the model");
    if (!slot) return;
    vg_array next = vg_array_spec(slot->array.dtype, slot->array.shape);
    if (next.dtype == VG_Q4_K)
        next = vg_q4k_allocate(ctx, caller, next.shape);
    else
        vg_array_allocate(ctx, caller, &next);
    if (!next.buffer) return;
    memcpy(vg_array_data(&next), bytes, (size_t)next.buffer->bytes);
    vg_array_outdate(ctx, &slot->array);
    vg_array_drop(ctx, &slot->array);
    slot->array = next;
}

// Fills the message, or takes from it; with none, only counts. Returns its length.
static int64_t go_through(vg_context *ctx, const char *caller, vg_tensors tensors, char *message, bool fills) {
    int64_t length = 0;
    for (int64_t i = 0; i < tensors.count; i++) {
        vg_array values = values_of(ctx, caller, tensors.items[i]);
        size_t bytes = values.buffer ? (size_t)values.buffer->bytes : 0;
        if (bytes && message && fills) memcpy(message + length, vg_array_data(&values), bytes);
        bool differs =
            bytes && message && !fills && memcmp(message + length, vg_array_data(&values), bytes) != 0;
        vg_array_drop(ctx, &values);
        if (differs) take_values(ctx, caller, tensors.items[i], message + length);
        length += (int64_t)bytes;
    }
    return length;
}

bool vg_broadcast_tensors(vg_context *ctx, const char *caller, vg_tensors tensors) {
    if (vg_rank_count(ctx) == 1 || tensors.count == 0) return vg_ok(ctx);
    int64_t bytes = go_through(ctx, caller, tensors, NULL, false);
    char *message = vg_take_data(ctx, bytes, caller);
    if (ctx->rank == 0) go_through(ctx, caller, tensors, message, true);
    if (vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_BROADCAST, caller, message, .count = bytes}) &&
        ctx->rank != 0)
        go_through(ctx, caller, tensors, message, false);
    vg_give_data(ctx, message, bytes);
    return vg_ok(ctx);
}
