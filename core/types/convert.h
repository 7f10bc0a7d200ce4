// Copies runs of elements from one type to another.
#ifndef VG_CORE_TYPES_CONVERT_H
#define VG_CORE_TYPES_CONVERT_H

#include "core/types/traits.h"

typedef struct vg_strided {
    void *data;
    vg_dtype dtype;
    int64_t step; // in elements; 0 repeats the first
} vg_strided;

static inline vg_strided vg_strided_at(vg_strided run, int64_t offset, int64_t step) {
    return (vg_strided){(char *)run.data + offset * vg_dtype_size(run.dtype), run.dtype, step};
}

// Integer targets drop the fraction, clamp, and take 0 for NaN.
void vg_convert(vg_strided target, vg_strided source, int64_t count);

#endif
