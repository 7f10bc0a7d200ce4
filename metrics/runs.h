// Masks are mostly long runs of one value, which are cheaper to step over than voxel by voxel.
#ifndef VG_METRICS_RUNS_H
#define VG_METRICS_RUNS_H

#include <stdint.h>
#include <string.h>

static inline uint64_t vg_eight_voxels(const uint8_t *first) {
    uint64_t voxels;
    memcpy(&voxels, first, sizeof voxels);
    return voxels;
}

// The first position after `start` with another value, or `length` if there is none.
static inline int64_t vg_run_end(const uint8_t *row, int64_t start, int64_t length) {
    uint64_t repeated = row[start] * UINT64_C(0x0101010101010101);
    int64_t end = start + 1;
    while (end + 8 <= length && vg_eight_voxels(row + end) == repeated) end += 8;
    while (end < length && row[end] == row[start]) end++;
    return end;
}

#endif
