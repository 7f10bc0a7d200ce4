// The free ranges of a memory pool. Loading a model of many small tensors leaves tens of thousands of them, so
// each call here takes a time that grows only with the logarithm of their number.
#ifndef VG_CORE_HOLES_H
#define VG_CORE_HOLES_H

#include <stdbool.h>
#include <stdint.h>

typedef struct vg_pool_range {
    char *start;
    int64_t bytes;
    int segment;
} vg_pool_range;

// In the order of their segments, and then of their addresses. All zeros is empty.
typedef struct vg_holes {
    struct vg_hole *nodes;
    int64_t capacity;
    int64_t root, first_spare, ever_used;
} vg_holes;

// Makes room for `capacity` holes, which must be more than there is room for. No other call allocates.
bool vg_holes_reserve(vg_holes *holes, int64_t capacity);
void vg_holes_free(vg_holes *holes);

// Joins the range with the holes of its segment that it touches.
void vg_holes_add(vg_holes *holes, vg_pool_range range);

// Cuts `bytes`, which are above 0, off the start of the first hole that has as many; NULL if none does.
char *vg_holes_take(vg_holes *holes, int64_t bytes);

// Removes the hole that is exactly this range; false if there is none.
bool vg_holes_remove(vg_holes *holes, vg_pool_range range);

#endif
