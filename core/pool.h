// A memory pool. It hands out the first free range that fits, in the order that its segments were reserved, so
// a repeated sequence of requests lands on the same addresses and never needs the system again.
#ifndef VG_CORE_POOL_H
#define VG_CORE_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/holes.h"

// Where a pool gets memory, if not from mmap. `reserve` returns NULL if there is none.
typedef struct vg_pool_source {
    void *(*reserve)(void *owner, size_t bytes);
    void (*release)(void *owner, void *segment, size_t bytes);
    void *owner;
    bool is_host_memory;
} vg_pool_source;

// All zeros is an empty pool of host memory. Bookkeeping lives outside the pooled memory.
typedef struct vg_pool {
    vg_pool_source source;
    int64_t *room; // the bytes that it, and any pool with the same pointer, may still reserve; NULL for any
    vg_pool_range *segments;
    int segment_count;
    vg_holes holes;
    int64_t live_blocks, used_bytes, peak_bytes, reserved_bytes, system_requests;
} vg_pool;

// Returns memory aligned to a cache line, or NULL.
void *vg_pool_take(vg_pool *pool, int64_t bytes);

// `bytes` is the size that the block was taken with. Cannot fail.
void vg_pool_give(vg_pool *pool, void *block, int64_t bytes);

void vg_pool_trim(vg_pool *pool);
void vg_pool_destroy(vg_pool *pool);

#endif
