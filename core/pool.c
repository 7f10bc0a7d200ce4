#include "core/pool.h"

#include <stdlib.h>

#include "core/arithmetic.h"
#include "os/pages.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define VG_ADDRESS_SANITIZER
#endif
#endif

// Under AddressSanitizer, free ranges and a gap behind each block are poisoned, so the pool hides no overrun.
#if defined(__SANITIZE_ADDRESS__) || defined(VG_ADDRESS_SANITIZER)
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 64 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
enum { GUARD_BYTES = 0 };
#endif

// A device's libraries pick their fastest kernels for blocks that are aligned like its own allocations.
enum { HOST_ALIGNMENT = 64, DEVICE_ALIGNMENT = 256 };
enum { SMALLEST_SEGMENT = 256 << 10, LARGEST_GROWTH = 256 << 20 };
static const int64_t largest_block = (int64_t)1 << 56;

static bool is_for_device(const vg_pool *pool) {
    return pool->source.reserve && !pool->source.is_host_memory;
}

static int64_t block_bytes(const vg_pool *pool, int64_t bytes) {
    return vg_round_up(vg_max(bytes, 1) + GUARD_BYTES, is_for_device(pool) ? DEVICE_ALIGNMENT : HOST_ALIGNMENT);
}

// Holes never outnumber blocks plus segments, so making room when taking means that giving cannot fail.
static bool reserve_holes(vg_pool *pool) {
    int64_t needed = pool->live_blocks + pool->segment_count + 2;
    if (needed <= pool->holes.capacity) return true;
    if (!vg_holes_reserve(&pool->holes, 4 * needed)) return false;
    pool->system_requests++;
    return true;
}

static void poison(const vg_pool *pool, void *start, int64_t bytes, bool poisoned) {
    if (is_for_device(pool)) return;
    if (poisoned) ASAN_POISON_MEMORY_REGION(start, (size_t)bytes);
    if (!poisoned) ASAN_UNPOISON_MEMORY_REGION(start, (size_t)bytes);
}

static char *map_segment(const vg_pool *pool, int64_t bytes) {
    if (pool->source.reserve) return pool->source.reserve(pool->source.owner, (size_t)bytes);
    return vg_map_pages(bytes);
}

static void unmap_segment(vg_pool *pool, vg_pool_range *segment) {
    if (!segment->start) return;
    poison(pool, segment->start, segment->bytes, false);
    if (pool->source.release)
        pool->source.release(pool->source.owner, segment->start, (size_t)segment->bytes);
    else
        vg_unmap_pages(segment->start, segment->bytes);
    pool->reserved_bytes -= segment->bytes;
    if (pool->room) *pool->room += segment->bytes;
    *segment = (vg_pool_range){0};
}

// Segments grow fast so that few exist and holes can merge. Pages that are never touched cost nothing, but
// under a limit they count, and other pools need their part of it.
static bool add_segment(vg_pool *pool, int64_t needed) {
    vg_pool_range *segments = realloc(pool->segments, (size_t)(pool->segment_count + 1) * sizeof *segments);
    if (!segments) return false;
    pool->segments = segments;
    int64_t room = pool->room ? *pool->room : INT64_MAX, least = vg_round_up(needed, SMALLEST_SEGMENT);
    if (least > room) return false;
    int64_t generous = vg_min(vg_min(4 * vg_max(needed, pool->reserved_bytes), LARGEST_GROWTH), room / 4);
    int64_t bytes = vg_min(vg_max(least, vg_round_up(generous, SMALLEST_SEGMENT)), room);
    char *start = map_segment(pool, bytes);
    if (!start) start = map_segment(pool, bytes = least);
    if (!start) return false;
    if (pool->room) *pool->room -= bytes;
    poison(pool, start, bytes, true);
    vg_pool_range segment = {start, bytes, pool->segment_count};
    pool->segments[pool->segment_count++] = segment;
    vg_holes_add(&pool->holes, segment);
    pool->reserved_bytes += bytes;
    pool->system_requests++;
    return true;
}

void *vg_pool_take(vg_pool *pool, int64_t bytes) {
    if (bytes < 0 || bytes > largest_block || !reserve_holes(pool)) return NULL;
    int64_t needed = block_bytes(pool, bytes);
    char *block = vg_holes_take(&pool->holes, needed);
    if (!block && add_segment(pool, needed)) block = vg_holes_take(&pool->holes, needed);
    if (!block) return NULL;
    pool->live_blocks++;
    pool->used_bytes += needed;
    pool->peak_bytes = vg_max(pool->peak_bytes, pool->used_bytes);
    poison(pool, block, bytes, false);
    return block;
}

static int segment_of(const vg_pool *pool, const void *block) {
    int index = 0;
    while ((uintptr_t)block - (uintptr_t)pool->segments[index].start >= (uintptr_t)pool->segments[index].bytes)
        index++;
    return index;
}

void vg_pool_give(vg_pool *pool, void *block, int64_t bytes) {
    if (!block) return;
    vg_pool_range freed = {block, block_bytes(pool, bytes), segment_of(pool, block)};
    poison(pool, block, freed.bytes, true);
    pool->live_blocks--;
    pool->used_bytes -= freed.bytes;
    vg_holes_add(&pool->holes, freed);
}

void vg_pool_trim(vg_pool *pool) {
    for (int index = pool->segment_count - 1; index >= 0; index--) {
        vg_pool_range *segment = &pool->segments[index];
        if (segment->start && vg_holes_remove(&pool->holes, *segment)) unmap_segment(pool, segment);
    }
    while (pool->segment_count > 0 && !pool->segments[pool->segment_count - 1].start) pool->segment_count--;
}

void vg_pool_destroy(vg_pool *pool) {
    for (int index = 0; index < pool->segment_count; index++) unmap_segment(pool, &pool->segments[index]);
    free(pool->segments);
    vg_holes_free(&pool->holes);
    *pool = (vg_pool){0};
}
