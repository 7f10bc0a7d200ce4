#include "core/pool.h"

#include <stdlib.h>
#include <string.h>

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
    if (needed <= pool->hole_capacity) return true;
    vg_pool_range *holes = realloc(pool->holes, (size_t)(4 * needed) * sizeof *holes);
    if (!holes) return false;
    pool->holes = holes;
    pool->hole_capacity = 4 * needed;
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
    pool->holes[pool->hole_count++] = segment;
    pool->reserved_bytes += bytes;
    pool->system_requests++;
    return true;
}

static void remove_hole(vg_pool *pool, int64_t index) {
    pool->hole_count--;
    memmove(pool->holes + index, pool->holes + index + 1,
            (size_t)(pool->hole_count - index) * sizeof *pool->holes);
}

void *vg_pool_take(vg_pool *pool, int64_t bytes) {
    if (bytes < 0 || bytes > largest_block || !reserve_holes(pool)) return NULL;
    int64_t needed = block_bytes(pool, bytes), index = 0;
    while (index < pool->hole_count && pool->holes[index].bytes < needed) index++;
    if (index == pool->hole_count && !add_segment(pool, needed)) return NULL;
    vg_pool_range *hole = &pool->holes[index];
    char *block = hole->start;
    hole->start += needed;
    hole->bytes -= needed;
    if (hole->bytes == 0) remove_hole(pool, index);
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

static int64_t first_hole_after(const vg_pool *pool, const vg_pool_range *range) {
    int64_t low = 0, high = pool->hole_count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        const vg_pool_range *hole = &pool->holes[middle];
        if (hole->segment == range->segment ? hole->start < range->start : hole->segment < range->segment)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool touches(const vg_pool_range *first, const vg_pool_range *second) {
    return first->segment == second->segment && first->start + first->bytes == second->start;
}

void vg_pool_give(vg_pool *pool, void *block, int64_t bytes) {
    if (!block) return;
    vg_pool_range freed = {block, block_bytes(pool, bytes), segment_of(pool, block)};
    poison(pool, block, freed.bytes, true);
    pool->live_blocks--;
    pool->used_bytes -= freed.bytes;
    int64_t index = first_hole_after(pool, &freed);
    vg_pool_range *next = pool->holes + index;
    bool joins_previous = index > 0 && touches(next - 1, &freed);
    bool joins_next = index < pool->hole_count && touches(&freed, next);
    if (joins_next) freed.bytes += next->bytes;
    if (joins_previous) {
        next[-1].bytes += freed.bytes;
        if (joins_next) remove_hole(pool, index);
        return;
    }
    if (!joins_next) memmove(next + 1, next, (size_t)(pool->hole_count++ - index) * sizeof *next);
    *next = freed;
}

void vg_pool_trim(vg_pool *pool) {
    for (int64_t index = pool->hole_count - 1; index >= 0; index--) {
        vg_pool_range *segment = &pool->segments[pool->holes[index].segment];
        if (pool->holes[index].bytes != segment->bytes) continue;
        unmap_segment(pool, segment);
        remove_hole(pool, index);
    }
    while (pool->segment_count > 0 && !pool->segments[pool->segment_count - 1].start) pool->segment_count--;
}

void vg_pool_destroy(vg_pool *pool) {
    for (int index = 0; index < pool->segment_count; index++) unmap_segment(pool, &pool->segments[index]);
    free(pool->segments);
    free(pool->holes);
    *pool = (vg_pool){0};
}
