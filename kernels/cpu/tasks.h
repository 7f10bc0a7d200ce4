// Cutting work into tasks. A sum is split into parts by the tensor's shape, never by the thread count, so that
// its rounding is the same on any size of machine. Work whose parts are independent is split by the thread
// count.
#ifndef VG_KERNELS_CPU_TASKS_H
#define VG_KERNELS_CPU_TASKS_H

#include "core/arithmetic.h"
#include "kernels/cpu/cpu.h"

// Enough for 64 cores, where the shape allows it.
enum { VG_WANTED_TASKS = 64 };

// Several tasks for each thread even out their ends, and cores that are shared.
static inline int64_t vg_tasks_for(int64_t threads) {
    return vg_max(16, 4 * threads);
}

// `total` things in `count` parts of `size`, but for the last.
typedef struct vg_cut {
    int64_t total, size, count;
} vg_cut;

// The size is `total`, or a multiple of `multiple` that is at most `most` if that allows one.
static inline vg_cut vg_cut_evenly(int64_t total, int64_t most, int64_t multiple) {
    most = vg_max(1, most);
    if (most >= total) return (vg_cut){total, total, 1};
    int64_t size = vg_min(total, multiple * vg_even_part(vg_ceil_div(total, multiple), most / multiple));
    return (vg_cut){total, size, vg_ceil_div(total, size)};
}

static inline int64_t vg_cut_size(const vg_cut *cut, int64_t index) {
    return vg_min(cut->size, cut->total - index * cut->size);
}

// Partial sums of a weight gradient. The first slice is the result itself.
typedef struct vg_slices {
    char *first, *later;
    int64_t count, bytes;
} vg_slices;

// How many slices, up to `most`, make enough tasks if each has `tasks_per_slice`. They cost memory and a second
// pass, so they stop at 8 MiB in all.
int64_t vg_count_slices(int64_t slice_bytes, int64_t most, int64_t tasks_per_slice);

static inline char *vg_slice_at(const vg_slices *slices, int64_t index) {
    return index ? slices->later + (index - 1) * slices->bytes : slices->first;
}

// Returns whether the context is still free of errors. Ending adds the slices if it is, and frees them.
bool vg_begin_slices(vg_context *ctx, vg_slices *slices, const vg_array *result, int64_t count);
void vg_end_slices(vg_context *ctx, const vg_slices *slices, const vg_simd *simd);

#endif
