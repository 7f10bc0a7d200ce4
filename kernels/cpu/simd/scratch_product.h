// The product of two small matrices in scratch memory (vg_scratch_product in cpu.h). Their depth is often only
// 16, so a tile does nothing but multiply and store: it has no edges, no list of rows and nothing to add.
//
// Tiles are two or three units high, which covers any number of units above one without waste.
#ifndef VG_KERNELS_CPU_SIMD_SCRATCH_PRODUCT_H
#define VG_KERNELS_CPU_SIMD_SCRATCH_PRODUCT_H

#include "kernels/cpu/simd/vector.h"

enum { WIDEST_SCRATCH_TILE = REGISTERS / 8, ROWS_PER_POINTER = 3, MOST_POINTERS = 4 };

// An address adds a step once or twice to a pointer, so one pointer serves three rows.
INLINE void scratch_tile(const vg_scratch_product *p, const char *a, const char *b, char *c, int rows,
                         int vectors, bool transposed) {
    const int64_t row_step = transposed ? (int64_t)sizeof(real) : p->a_step;
    const int64_t depth_step = transposed ? p->a_step : (int64_t)sizeof(real), b_step = p->b_step;
    const int pointer_count = transposed ? 1 : (rows + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER;
    const char *pointers[MOST_POINTERS];
    vec sums[VG_SCRATCH_SPARE_ROWS][WIDEST_SCRATCH_TILE];
    UNROLLED
    for (int i = 0; i < pointer_count; i++) pointers[i] = a + i * ROWS_PER_POINTER * row_step;
    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int v = 0; v < vectors; v++) sums[r][v] = (vec){0};
    }
    const char *end = b + p->depth * b_step;
    do {
        vec b_row[WIDEST_SCRATCH_TILE];
        UNROLLED
        for (int v = 0; v < vectors; v++) b_row[v] = load(b + v * sizeof(vec));
        UNROLLED
        for (int r = 0; r < rows; r++) {
            const char *row = transposed ? pointers[0] + r * row_step
                                         : pointers[r / ROWS_PER_POINTER] + r % ROWS_PER_POINTER * row_step;
            vec value = broadcast(*(const real *)row);
            UNROLLED
            for (int v = 0; v < vectors; v++) sums[r][v] = fused(value, b_row[v], sums[r][v]);
        }
        UNROLLED
        for (int i = 0; i < pointer_count; i++) {
            pointers[i] += depth_step;
            __asm__("" : "+r"(pointers[i]));
        }
        b += b_step;
    } while (b != end);
    const int64_t c_step = p->c_step;
    UNROLLED
    for (int r = 0; r < rows; r++, c += c_step) {
        UNROLLED
        for (int v = 0; v < vectors; v++) store(c + v * sizeof(vec), sums[r][v]);
    }
}

INLINE void scratch_panel(const vg_scratch_product *p, int64_t first_byte, int vectors, bool transposed) {
    const int unit = vectors == WIDEST_SCRATCH_TILE ? 2 : 4;
    const int64_t row_step = transposed ? (int64_t)sizeof(real) : p->a_step;
    const char *a = p->a, *b = p->b + first_byte;
    char *c = p->c + first_byte;
    int64_t units = (p->rows + unit - 1) / unit;
    for (; units == 3 || units > 4; units -= 3, a += 3 * unit * row_step, c += 3 * unit * p->c_step)
        scratch_tile(p, a, b, c, 3 * unit, vectors, transposed);
    for (; units > 0; units -= 2, a += 2 * unit * row_step, c += 2 * unit * p->c_step)
        scratch_tile(p, a, b, c, 2 * unit, vectors, transposed);
}

INLINE void scratch_panels(const vg_scratch_product *p, bool transposed) {
    int64_t first = 0;
    for (; first + WIDEST_SCRATCH_TILE * sizeof(vec) <= (size_t)p->row_bytes;
         first += WIDEST_SCRATCH_TILE * sizeof(vec))
        scratch_panel(p, first, WIDEST_SCRATCH_TILE, transposed);
    if (WIDEST_SCRATCH_TILE > 2 && first + 2 * sizeof(vec) <= (size_t)p->row_bytes) {
        scratch_panel(p, first, 2, transposed);
        first += 2 * sizeof(vec);
    }
    if (first < p->row_bytes) scratch_panel(p, first, 1, transposed);
}

static void multiply_in_scratch(const vg_scratch_product *product) {
    const vg_scratch_product p = *product;
    if (p.transposed)
        scratch_panels(&p, true);
    else
        scratch_panels(&p, false);
}

#endif
