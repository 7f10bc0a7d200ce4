#include "graph/list.h"

#include <string.h>

enum { FIRST_CAPACITY = 4 };

void *vg_list_add(vg_context *ctx, vg_list *list, int64_t item_bytes) {
    int64_t used = list->count * item_bytes;
    if (used == list->reserved_bytes) {
        int64_t bytes = used ? 2 * used : FIRST_CAPACITY * item_bytes;
        void *items = vg_take_record(ctx, bytes, "tape");
        if (!items) return NULL;
        if (used) memcpy(items, list->items, (size_t)used);
        vg_give_record(ctx, list->items, used);
        *list = (vg_list){items, list->count, bytes};
    }
    list->count++;
    return (char *)list->items + used;
}

void vg_list_free(vg_context *ctx, vg_list *list) {
    vg_give_record(ctx, list->items, list->reserved_bytes);
    *list = (vg_list){0};
}
