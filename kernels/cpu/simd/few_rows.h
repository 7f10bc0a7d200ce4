// Matrix products whose left side has only a few rows. Packing the right side would cost more than the product,
// so these read it where it is, once, and in the order in which it lies in memory.
#ifndef VG_KERNELS_CPU_SIMD_FEW_ROWS_H
#define VG_KERNELS_CPU_SIMD_FEW_ROWS_H

#include "kernels/cpu/simd/vector.h"

// A tile of 4 x 3 dot products takes 12 of the 16 registers. 4 rows of `b` to a depth of 4 KiB stay in the
// first-level cache while all rows of `a` pass by.
enum { DOT_B_ROWS = 4, DOT_A_ROWS = 3, DOT_DEPTH = 4096 / sizeof(real) };

// `ahead` is `run` elements that a later tile will read.
INLINE void dot_tile(const vg_thin_product *p, int a_rows, const real *a, const real *const b[DOT_B_ROWS],
                     const real *ahead, int64_t run, real *c, int64_t columns) {
    vec sums[DOT_A_ROWS][DOT_B_ROWS] = {0};
    const int64_t depth = p->depth;
    int64_t i = 0;
    for (; i + LANES <= run; i += LANES) {
        __builtin_prefetch(ahead + i, 0, 2);
        UNROLLED
        for (int j = 0; j < DOT_B_ROWS; j++) {
            vec values = load(b[j] + i);
            UNROLLED
            for (int r = 0; r < a_rows; r++) sums[r][j] = fused(load(a + r * depth + i), values, sums[r][j]);
        }
    }
    UNROLLED
    for (int r = 0; r < a_rows; r++) {
        UNROLLED
        for (int j = 0; j < DOT_B_ROWS; j++) {
            real sum = add_across(sums[r][j]);
            for (int64_t k = i; k < run; k++) sum += a[r * depth + k] * b[j][k];
            if (j < columns) c[r * p->columns + j] += sum;
        }
    }
}

static void dot_columns(const vg_thin_product *p, int64_t first, int64_t end) {
    for (int64_t column = first; column < end; column += DOT_B_ROWS) {
        for (int64_t start = 0; start < p->depth; start += DOT_DEPTH) {
            const real *b[DOT_B_ROWS];
            for (int j = 0; j < DOT_B_ROWS; j++)
                b[j] = (const real *)p->b + vg_min(column + j, end - 1) * p->depth + start;
            int64_t run = vg_min(DOT_DEPTH, p->depth - start);
            int64_t next = start + run < p->depth ? run : DOT_B_ROWS * p->depth - start;
            if (column + 2 * DOT_B_ROWS > p->columns) next = 0;
            for (int64_t row = 0; row < p->rows; row += DOT_A_ROWS) {
                const real *a = (const real *)p->a + row * p->depth + start,
                           *ahead = b[row / DOT_A_ROWS % DOT_B_ROWS] + next;
                real *c = (real *)p->c + row * p->columns + column;
                if (p->rows - row == 1)
                    dot_tile(p, 1, a, b, ahead, run, c, end - column);
                else if (p->rows - row == 2)
                    dot_tile(p, 2, a, b, ahead, run, c, end - column);
                else
                    dot_tile(p, DOT_A_ROWS, a, b, ahead, run, c, end - column);
            }
        }
    }
}

// With the row of `c`, that many streams fit in an 8-way cache even if their pitch is a power of two.
enum { ADDED_ROWS = 6 };

// Adds multiples of `b_rows` rows of `b` to each row of `c`, in one sweep along them.
INLINE void add_multiples(const vg_thin_product *p, int b_rows, int64_t start, int64_t first, int64_t end) {
    const int64_t pitch = p->columns;
    const real *b = (const real *)p->b + start * pitch;
    for (int64_t row = 0; row < p->rows; row++) {
        real *c = (real *)p->c + row * pitch;
        vec factors[ADDED_ROWS];
        UNROLLED
        for (int k = 0; k < b_rows; k++)
            factors[k] = broadcast(((const real *)p->a)[row * p->depth + start + k]);
        for (int64_t j = first; j < end; j += LANES) {
            vec sum = {0};
            UNROLLED
            for (int k = 0; k < b_rows; k++)
                sum = fused(factors[k], load_up_to(b + k * pitch + j, end - j), sum);
            store_up_to(c + j, load_up_to(c + j, end - j) + sum, end - j);
        }
    }
}

static void multiply_few_rows(const vg_thin_product *p, int64_t first, int64_t end) {
    for (int64_t row = 0; row < p->rows; row++)
        for (int64_t j = first; j < end; j++)
            ((real *)p->c)[row * p->columns + j] = p->bias ? ((const real *)p->bias)[j] : 0;
    if (p->transposed) {
        dot_columns(p, first, end);
        return;
    }
    int64_t start = 0;
    for (; start + ADDED_ROWS <= p->depth; start += ADDED_ROWS) add_multiples(p, ADDED_ROWS, start, first, end);
    for (; start < p->depth; start++) add_multiples(p, 1, start, first, end);
}

#endif
