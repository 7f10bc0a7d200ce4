// Moving rows of a matrix, for the convolution and GEMM drivers.
#ifndef VG_KERNELS_CPU_SIMD_PACK_H
#define VG_KERNELS_CPU_SIMD_PACK_H

#include "kernels/cpu/simd/vector.h"

INLINE real *grid_row(vg_grid grid, int64_t row) {
    return (real *)(grid.data + row * grid.row_step);
}

// The compiler makes this one shuffle.
INLINE vec reversed(vec x) {
    vec result = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) result[lane] = x[LANES - 1 - lane];
    return result;
}

static void pack(vg_grid target, vg_grid source, int64_t rows, int64_t columns, int64_t width) {
    const int64_t row_bytes = width * (int64_t)sizeof(real);
    if (source.column_step == sizeof(real) && columns == width && source.row_step == row_bytes &&
        target.row_step == row_bytes) {
        const real *from = grid_row(source, 0);
        real *to = grid_row(target, 0);
        int64_t count = rows * width, j = 0;
        for (; j + LANES <= count; j += LANES) store(to + j, load(from + j));
        if (j < count) store_part(to + j, load_part(from + j, count - j), count - j);
    } else if (source.column_step == -(int64_t)sizeof(real) && columns == width && width >= LANES) {
        for (int64_t row = 0; row < rows; row++) {
            real *to = grid_row(target, row);
            const real *last = grid_row(source, row) - (LANES - 1);
            for (int64_t j = 0; j < width - LANES; j += LANES) store(to + j, reversed(load(last - j)));
            store(to + width - LANES, reversed(load(last - (width - LANES))));
        }
    } else if (source.column_step != sizeof(real) || width < LANES / 2) {
        int64_t step = source.column_step / (int64_t)sizeof(real);
        for (int64_t row = 0; row < rows; row++) {
            real *to = grid_row(target, row);
            const real *from = grid_row(source, row);
            for (int64_t j = 0; j < width; j++) to[j] = j < columns ? from[j * step] : 0;
        }
    } else if (columns == width && width >= LANES) { // the last vector overlaps, which is faster than a mask
        for (int64_t row = 0; row < rows; row++) {
            real *to = grid_row(target, row);
            const real *from = grid_row(source, row);
            for (int64_t j = 0; j < width - LANES; j += LANES) store(to + j, load(from + j));
            store(to + width - LANES, load(from + width - LANES));
        }
    } else {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t j = 0; j < width; j += LANES) {
                vec values = j < columns ? load_up_to(grid_row(source, row) + j, columns - j) : (vec){0};
                store_up_to(grid_row(target, row) + j, values, width - j);
            }
    }
}

static void add_rows(vg_grid target, vg_grid a, vg_grid b, int64_t rows, int64_t columns) {
    const int64_t whole = columns / LANES * LANES;
    for (int64_t row = 0; row < rows; row++) {
        real *to = grid_row(target, row);
        const real *left = grid_row(a, row), *right = grid_row(b, row);
        for (int64_t j = 0; j < whole; j += LANES) store(to + j, load(left + j) + load(right + j));
        if (whole == columns) continue;
        vec last = load_part(left + whole, columns - whole) + load_part(right + whole, columns - whole);
        store_part(to + whole, last, columns - whole);
    }
}

INLINE void add_to_vectors(real *y, vg_grid rows, const real *factors, int64_t count, int vectors,
                           int64_t left) {
    vec sums[8] = {{0}};
    for (int64_t row = 0; row < count; row++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[v] =
                fused(broadcast(factors[row]), load_up_to(grid_row(rows, row) + v * LANES, left), sums[v]);
    }
    UNROLLED
    for (int v = 0; v < vectors; v++)
        store_up_to(y + v * LANES, load_up_to(y + v * LANES, left) + sums[v], left);
}

static void add_combination(void *y, vg_grid rows, const void *factors, int64_t count, int64_t columns) {
    for (int64_t j = 0, step; j < columns; j += step, rows.data += step * sizeof(real)) {
        step = columns - j >= 8 * LANES ? 8 * LANES : LANES;
        if (step > LANES)
            add_to_vectors((real *)y + j, rows, factors, count, 8, LANES);
        else
            add_to_vectors((real *)y + j, rows, factors, count, 1, columns - j);
    }
}

#endif
