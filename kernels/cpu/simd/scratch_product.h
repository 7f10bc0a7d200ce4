// The product of two small matrices in scratch memory (vg_scratch_product in cpu.h). Their depth is often only
// 16, so a tile has no edges and no list of rows.
//
// Tiles are two or three units high, which covers any number of units above one without waste.
#ifndef VG_KERNELS_CPU_SIMD_SCRATCH_PRODUCT_H
#define VG_KERNELS_CPU_SIMD_SCRATCH_PRODUCT_H

#include "kernels/cpu/simd/factors.h"

enum { ROWS_PER_POINTER = 3, MOST_POINTERS = MOST_TILE_ROWS / ROWS_PER_POINTER };

INLINE int64_t trips_of(const vg_scratch_product *p, int vectors, int64_t tile_rows) {
    const uint64_t depth = (uint64_t)p->depth, steps = (uint64_t)steps_per_trip(vectors);
    return (int64_t)(depth / steps + depth % steps) * ((p->rows + tile_rows - 1) / tile_rows);
}

// An address adds a step once or twice to a pointer, so one pointer serves three rows. A transposed `a` needs
// one.
typedef struct scratch_operands {
    const char *a[MOST_POINTERS], *b;
    int64_t a_step, b_step;
} scratch_operands;

INLINE void scratch_steps(scratch_sums sums, scratch_operands *o, int steps, int rows, int vectors,
                          bool transposed) {
    const int pointers = transposed ? 0 : (rows + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER;
    if (HAS_ASSEMBLY_TILE && vectors == 2) {
        o->b = assembly_steps(sums, o->a[0], o->a_step, o->b, o->b_step, steps, rows,
                              transposed ? A_BY_STEPS : A_BY_ROWS);
        o->a[0] += steps * (transposed ? o->a_step : (int64_t)sizeof(real));
        return;
    }
    UNROLLED
    for (int step = 0; step < steps; step++) {
        vec b_row[WIDEST_SCRATCH_TILE];
        UNROLLED
        for (int v = 0; v < vectors; v++) b_row[v] = load(o->b + v * sizeof(vec));
        UNROLLED
        for (int r = 0; r < rows; r++) {
            const char *row =
                transposed ? o->a[0] : o->a[r / ROWS_PER_POINTER] + r % ROWS_PER_POINTER * o->a_step;
            add_to_row(sums[r], row + (transposed ? r : step) * sizeof(real), b_row, vectors);
        }
        o->b += o->b_step;
        if (transposed) o->a[0] += o->a_step;
        // Without this, the compiler keeps a pointer or an offset for every step.
        __asm__("" : "+r"(o->a[0]), "+r"(o->b), "+r"(o->a_step));
    }
    UNROLLED
    for (int i = 0; i < pointers; i++) {
        o->a[i] += steps * sizeof(real);
        __asm__("" : "+r"(o->a[i]));
    }
}

INLINE void scratch_tile(const vg_scratch_product *p, int64_t row, int64_t first_byte,
                         prefetch_cursors *cursors, int rows, int vectors, bool transposed) {
    const char *a = p->a + row * (transposed ? (int64_t)sizeof(real) : p->a_step), *b = p->b + first_byte;
    const char *start = p->start ? p->start + row * p->start_step + first_byte : NULL;
    char *c = p->c + row * p->c_step + first_byte;
    const int pointers = transposed ? 1 : (rows + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER;
    scratch_operands operands = {.b = b, .a_step = p->a_step, .b_step = p->b_step};
    scratch_sums sums;
    UNROLLED
    for (int i = 0; i < pointers; i++) operands.a[i] = a + i * ROWS_PER_POINTER * p->a_step;
    clear_sums(sums, rows, vectors);
    if (start && !OF_PAIRS) {
        UNROLLED
        for (int r = 0; r < rows; r++, start += p->start_step) {
            UNROLLED
            for (int v = 0; v < vectors; v++) sums[r][v] = load(start + v * sizeof(vec));
        }
    }
    int64_t left = p->depth;
    const int steps = steps_per_trip(vectors);
    for (; left >= steps; left -= steps) {
        scratch_steps(sums, &operands, steps, rows, vectors, transposed);
        prefetch_next(cursors);
    }
    for (; steps > 1 && left > 0; left--) {
        __asm__("" : "+r"(left)); // keeps this rare loop short
        scratch_steps(sums, &operands, 1, rows, vectors, transposed);
        prefetch_next(cursors);
    }
    vec scales[WIDEST_SCRATCH_TILE] = {0};
    UNROLLED
    for (int v = 0; v < vectors; v++)
        if (OF_PAIRS) scales[v] = load((const char *)p->column_scales + first_byte + v * sizeof(vec));
    UNROLLED
    for (int r = 0; r < rows; r++, c += p->c_step) {
        const real scale = OF_PAIRS ? p->row_scales[row + r] : 0;
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            vec sum = as_float(sums[r][v], scales[v], scale);
            if (OF_PAIRS && start) sum += load(start + r * p->start_step + v * sizeof(vec));
            store(c + v * sizeof(vec), sum);
        }
    }
}

INLINE void scratch_panel(const vg_scratch_product *p, prefetch_cursors *cursors, int64_t first_byte,
                          int vectors, bool transposed) {
    const int unit = vectors == WIDEST_SCRATCH_TILE ? 2 : 4;
    for (int64_t row = 0, units = (p->rows + unit - 1) / unit; units > 0;) {
        if (units == 3 || units > 4) {
            scratch_tile(p, row, first_byte, cursors, 3 * unit, vectors, transposed);
            units -= 3, row += 3 * unit;
        } else {
            scratch_tile(p, row, first_byte, cursors, 2 * unit, vectors, transposed);
            units -= 2, row += 2 * unit;
        }
    }
}

INLINE int64_t all_trips_of(const vg_scratch_product *p) {
    const int64_t vectors = p->row_bytes / (int64_t)sizeof(vec), narrow = vectors % WIDEST_SCRATCH_TILE;
    return vectors / WIDEST_SCRATCH_TILE * trips_of(p, WIDEST_SCRATCH_TILE, 6) +
           narrow / 2 * trips_of(p, 2, 12) + narrow % 2 * trips_of(p, 1, 12);
}

INLINE void scratch_panels(const vg_scratch_product *p, bool transposed) {
    const int64_t vector_bytes = sizeof(vec), widest_bytes = WIDEST_SCRATCH_TILE * vector_bytes;
    prefetch_cursors cursors = begin_prefetching(p->prefetch, all_trips_of(p));
    int64_t end = p->row_bytes;
    if (end / vector_bytes % 2) scratch_panel(p, &cursors, end -= vector_bytes, 1, transposed);
    if (WIDEST_SCRATCH_TILE > 2 && end % widest_bytes)
        scratch_panel(p, &cursors, end -= 2 * vector_bytes, 2, transposed);
    while (end > 0) scratch_panel(p, &cursors, end -= widest_bytes, WIDEST_SCRATCH_TILE, transposed);
}

static void multiply_in_scratch(const vg_scratch_product *product) {
    const vg_scratch_product p = *product;
    if (p.transposed || OF_PAIRS)
        scratch_panels(&p, true);
    else
        scratch_panels(&p, false);
}

#endif
