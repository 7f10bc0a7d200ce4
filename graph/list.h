// A growing array in the context's bookkeeping pool. All zeros is an empty list.
#ifndef VG_GRAPH_LIST_H
#define VG_GRAPH_LIST_H

#include "core/context.h"

typedef struct vg_list {
    void *items;
    int64_t count, reserved_bytes;
} vg_list;

// Adds a zeroed item and returns it; NULL on failure. Earlier items may move.
#define VG_LIST_ADD(ctx, list, type) ((type *)vg_list_add(ctx, list, sizeof(type)))
void *vg_list_add(vg_context *ctx, vg_list *list, int64_t item_bytes);

#define VG_LIST_ITEM(list, type, index) ((type *)(list).items + (index))

// Leaves the list empty.
void vg_list_free(vg_context *ctx, vg_list *list);

#endif
