// Transposition, for bringing weights into the order of a kernel and their gradients back.
#ifndef VG_KERNELS_CPU_MOVE_TRANSPOSE_H
#define VG_KERNELS_CPU_MOVE_TRANSPOSE_H

#include <stdint.h>

// Rows of adjacent elements. Row i is `offsets[i]` bytes on, or without offsets `i * step`.
typedef struct vg_rows {
    char *data;
    int64_t step;
    const int64_t *offsets;
} vg_rows;

// Element j of the source's row i becomes element i of the target's row j. Elements have 4 or 8 bytes.
void vg_transpose(vg_rows target, vg_rows source, int64_t rows, int64_t columns, int64_t element_bytes);

// The same for `count` matrices, each so many bytes after the last.
void vg_transpose_each(vg_rows target, int64_t target_step, vg_rows source, int64_t source_step, int64_t count,
                       int64_t rows, int64_t columns, int64_t element_bytes);

#endif
