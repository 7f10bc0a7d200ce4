// Memory that a task will need next. Products fetch it a share at a time while they multiply, so that the
// copies between them do not wait for it.
#ifndef VG_KERNELS_CPU_CONV_PREFETCH_H
#define VG_KERNELS_CPU_CONV_PREFETCH_H

#include "kernels/cpu/conv/volumes.h"

enum { VG_MOST_PREFETCH_RANGES = 256 };

typedef struct vg_prefetch_list {
    int count, next;
    int64_t bytes, share;
    vg_range ranges[VG_MOST_PREFETCH_RANGES];
} vg_prefetch_list;

static inline void vg_clear_prefetches(vg_prefetch_list *list) {
    list->count = list->next = 0;
    list->bytes = 0;
}

// Adds `rows` lines, which are `row_step` apart along H from `line` on. Leaves out what does not fit in the
// list, and lines that use little of the memory that they span.
void vg_prefetch_lines(vg_prefetch_list *list, const vg_volumes *volumes, const vg_line *line, int64_t rows,
                       int64_t row_step);

// Ends the list, which will be taken in this many shares.
void vg_cut_prefetches(vg_prefetch_list *list, int64_t shares);

// The next of them. After the last it is empty, and starts at `cached`.
vg_range vg_next_prefetch(vg_prefetch_list *list, const char *cached);

// Ends the list, which this many scratch products will share.
void vg_share_prefetches(vg_prefetch_list *list, int64_t products);

// Gives the product its share.
void vg_take_prefetches(vg_prefetch_list *list, vg_scratch_product *product);

#endif
