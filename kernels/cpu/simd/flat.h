// Tasks for kernels that take a tensor as one flat array. A task is 16 Ki elements: long enough to hide its
// claim, short enough that a small tensor still spreads over the cores.
#ifndef VG_KERNELS_CPU_SIMD_FLAT_H
#define VG_KERNELS_CPU_SIMD_FLAT_H

#include "kernels/cpu/simd/vector.h"

enum { FLAT_TASK = 1 << 14 };

typedef struct flat_range {
    int64_t first, end;
} flat_range;

INLINE int64_t flat_tasks(const vg_array *array) {
    return vg_ceil_div(vg_array_numel(array), FLAT_TASK);
}

INLINE flat_range flat_range_of(const vg_array *array, int64_t task) {
    return (flat_range){task * FLAT_TASK, vg_min((task + 1) * FLAT_TASK, vg_array_numel(array))};
}

#endif
