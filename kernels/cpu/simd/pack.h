// Moving rows of a matrix, for the convolution and GEMM drivers.
#ifndef VG_KERNELS_CPU_SIMD_PACK_H
#define VG_KERNELS_CPU_SIMD_PACK_H

#include "kernels/cpu/simd/vector.h"

INLINE real *grid_row(vg_grid grid, int64_t row) {
    return (real *)(grid.data + row * grid.row_step);
}

static void pack(vg_grid target, vg_grid source, int64_t rows, int64_t columns, int64_t width) {
    if (source.column_step != sizeof(real) || width < LANES / 2) {
        int64_t step = source.column_step / (int64_t)sizeof(real);
        for (int64_t row = 0; row < rows; row++) {
            real *to = grid_row(target, row);
            const real *from = grid_row(source, row);
            for (int64_t j = 0; j < width; j++) to[j] = j < columns ? from[j * step] : 0;
        }
    } else if (columns == width && width % LANES == 0) {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t j = 0; j < width; j += LANES)
                store(grid_row(target, row) + j, load(grid_row(source, row) + j));
    } else {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t j = 0; j < width; j += LANES) {
                vec values = j < columns ? load_up_to(grid_row(source, row) + j, columns - j) : (vec){0};
                store_up_to(grid_row(target, row) + j, values, width - j);
            }
    }
}

static void add_rows(vg_grid target, vg_grid source, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        real *to = grid_row(target, row);
        const real *from = grid_row(source, row);
        int64_t j = 0;
        for (; j + LANES <= columns; j += LANES) store(to + j, load(to + j) + load(from + j));
        for (; j < columns; j++) to[j] += from[j];
    }
}

#endif
