// An array that grows at its end, in the context's memory.
#ifndef VG_IO_PYTORCH_GROWING_H
#define VG_IO_PYTORCH_GROWING_H

#include "io/file.h"

// All zeros is an empty array. Its user may lower `count`.
typedef struct vg_growing {
    void *items;
    int64_t count, memory_bytes;
} vg_growing;

// Adds `count` items of `size` bytes, which may move the others. Returns the first of them, or NULL on failure.
// An item that was never there before is zeroed.
void *vg_grow(const vg_file *file, vg_growing *array, int64_t count, int64_t size);

void vg_growing_free(vg_context *ctx, vg_growing *array);

#endif
