#include "io/pytorch/growing.h"

#include <string.h>

#include "core/arithmetic.h"

enum { FIRST_BYTES = 1024 };

void *vg_grow(const vg_file *file, vg_growing *array, int64_t count, int64_t size) {
    int64_t used = array->count * size, needed = used + count * size;
    if (!array->items || needed > array->memory_bytes) {
        int64_t bytes = vg_max(needed, vg_max(FIRST_BYTES, 2 * array->memory_bytes));
        void *items = vg_take_record(file->ctx, bytes, file->caller);
        if (!items) return NULL;
        if (array->items) memcpy(items, array->items, (size_t)used);
        vg_give_record(file->ctx, array->items, array->memory_bytes);
        *array = (vg_growing){items, array->count, bytes};
    }
    array->count += count;
    return (char *)array->items + used;
}

void vg_growing_free(vg_context *ctx, vg_growing *array) {
    vg_give_record(ctx, array->items, array->memory_bytes);
    *array = (vg_growing){0};
}
