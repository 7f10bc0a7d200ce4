// An array that the tape holds. The hold does not make a write copy the values, so the version tells of one.
#ifndef VG_GRAPH_SAVED_H
#define VG_GRAPH_SAVED_H

#include "core/tensor/array.h"
#include "graph/list.h"

typedef struct vg_saved {
    vg_array array;
    uint64_t version;
    bool by_value; // held as a tensor holds it, so that a write goes to a copy
} vg_saved;

static inline vg_saved vg_saved_hold(const vg_array *array) {
    if (!array->buffer) return (vg_saved){0};
    array->buffer->tape_references++;
    return (vg_saved){vg_array_share(array), .version = array->buffer->version};
}

static inline vg_saved vg_saved_value(const vg_array *array) {
    return (vg_saved){vg_array_share(array), .by_value = true};
}

static inline bool vg_saved_changed(const vg_saved *saved) {
    return saved->array.buffer && !saved->by_value && saved->array.buffer->version != saved->version;
}

// Lets go of the values and keeps their description.
static inline void vg_saved_release(vg_context *ctx, vg_saved *saved) {
    vg_array held = saved->array;
    if (held.buffer && !saved->by_value) held.buffer->tape_references--;
    vg_array_drop(ctx, &held);
    saved->array.buffer = NULL;
}

// Holds `array`, which may be absent, as the last item of a list of vg_saved.
static inline void vg_saved_add(vg_context *ctx, vg_list *list, const vg_array *array) {
    vg_saved *saved = VG_LIST_ADD(ctx, list, vg_saved);
    if (saved) *saved = vg_saved_hold(array);
}

static inline void vg_saved_release_all(vg_context *ctx, const vg_list *list) {
    for (int64_t i = 0; i < list->count; i++) vg_saved_release(ctx, VG_LIST_ITEM(*list, vg_saved, i));
}

#endif
