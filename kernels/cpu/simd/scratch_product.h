// The product of two small matrices in scratch memory (vg_scratch_product in cpu.h). Their depth is often only
// 16, so a tile has no edges and no list of rows.
//
// Tiles are two or three units high, which covers any number of units above one without waste.
#ifndef VG_KERNELS_CPU_SIMD_SCRATCH_PRODUCT_H
#define VG_KERNELS_CPU_SIMD_SCRATCH_PRODUCT_H

#include "kernels/cpu/simd/vector.h"

enum { WIDEST_SCRATCH_TILE = REGISTERS / 8, ROWS_PER_POINTER = 3, MOST_POINTERS = 4 };

// A trip of the loop asks for one address of each stream, which keeps memory evenly busy. It takes about 24
// cycles, or 12 in a tile of one vector, which is more often bound by memory.
INLINE int steps_per_trip(int vectors) {
    return VECTOR_BYTES == 64 ? 1 : REGISTERS == 32 || vectors == 1 ? 2 : 4;
}

typedef struct prefetch_cursors {
    uintptr_t at[VG_PREFETCH_STREAMS], step[VG_PREFETCH_STREAMS];
} prefetch_cursors;

INLINE void prefetch_next(prefetch_cursors *cursors) {
    UNROLLED
    for (int i = 0; i < VG_PREFETCH_STREAMS; i++) {
        __builtin_prefetch((const void *)cursors->at[i], 0, 2); // NOLINT(performance-no-int-to-ptr)
        cursors->at[i] += cursors->step[i];
    }
}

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

typedef vec scratch_sums[ROWS_PER_POINTER * MOST_POINTERS][WIDEST_SCRATCH_TILE];

INLINE void scratch_steps(scratch_sums sums, scratch_operands *o, int steps, int rows, int vectors,
                          bool transposed) {
    const int pointers = transposed ? 0 : (rows + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER;
    UNROLLED
    for (int step = 0; step < steps; step++) {
        vec b_row[WIDEST_SCRATCH_TILE];
        UNROLLED
        for (int v = 0; v < vectors; v++) b_row[v] = load(o->b + v * sizeof(vec));
        UNROLLED
        for (int r = 0; r < rows; r++) {
            const char *row =
                transposed ? o->a[0] : o->a[r / ROWS_PER_POINTER] + r % ROWS_PER_POINTER * o->a_step;
            vec value = broadcast(((const real *)row)[transposed ? r : step]);
            UNROLLED
            for (int v = 0; v < vectors; v++) sums[r][v] = fused(value, b_row[v], sums[r][v]);
        }
        o->b += o->b_step;
        if (transposed) o->a[0] += o->a_step;
        __asm__("" : "+r"(o->a[0]), "+r"(o->b)); // or the compiler keeps a pointer for every step
    }
    UNROLLED
    for (int i = 0; i < pointers; i++) {
        o->a[i] += steps * sizeof(real);
        __asm__("" : "+r"(o->a[i]));
    }
}

INLINE void scratch_tile(const vg_scratch_product *p, const char *a, const char *b, char *c, const char *start,
                         prefetch_cursors *cursors, int rows, int vectors, bool transposed) {
    const int pointers = transposed ? 1 : (rows + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER;
    scratch_operands operands = {.b = b, .a_step = p->a_step, .b_step = p->b_step};
    scratch_sums sums;
    UNROLLED
    for (int i = 0; i < pointers; i++) operands.a[i] = a + i * ROWS_PER_POINTER * p->a_step;
    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int v = 0; v < vectors; v++) sums[r][v] = (vec){0};
    }
    if (start) {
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
    UNROLLED
    for (int r = 0; r < rows; r++, c += p->c_step) {
        UNROLLED
        for (int v = 0; v < vectors; v++) store(c + v * sizeof(vec), sums[r][v]);
    }
}

INLINE void scratch_panel(const vg_scratch_product *p, prefetch_cursors *cursors, int64_t first_byte,
                          int vectors, bool transposed) {
    const int unit = vectors == WIDEST_SCRATCH_TILE ? 2 : 4;
    const int64_t row_step = transposed ? (int64_t)sizeof(real) : p->a_step;
    for (int64_t row = 0, units = (p->rows + unit - 1) / unit; units > 0;) {
        const char *a = p->a + row * row_step, *b = p->b + first_byte;
        const char *start = p->start ? p->start + row * p->start_step + first_byte : NULL;
        char *c = p->c + row * p->c_step + first_byte;
        if (units == 3 || units > 4) {
            scratch_tile(p, a, b, c, start, cursors, 3 * unit, vectors, transposed);
            units -= 3, row += 3 * unit;
        } else {
            scratch_tile(p, a, b, c, start, cursors, 2 * unit, vectors, transposed);
            units -= 2, row += 2 * unit;
        }
    }
}

INLINE prefetch_cursors begin_prefetching(const vg_scratch_product *p) {
    const int64_t vectors = p->row_bytes / (int64_t)sizeof(vec), narrow = vectors % WIDEST_SCRATCH_TILE;
    int64_t trips = vectors / WIDEST_SCRATCH_TILE * trips_of(p, WIDEST_SCRATCH_TILE, 6) +
                    narrow / 2 * trips_of(p, 2, 12) + narrow % 2 * trips_of(p, 1, 12);
    float per_trip = 1 / (float)trips;
    prefetch_cursors cursors;
    UNROLLED
    for (int i = 0; i < VG_PREFETCH_STREAMS; i++) {
        cursors.at[i] = (uintptr_t)p->prefetch[i].start;
        cursors.step[i] =
            (uintptr_t)vg_min(VG_CACHE_LINE, (int64_t)((float)p->prefetch[i].bytes * per_trip + 0.9F));
    }
    return cursors;
}

INLINE void scratch_panels(const vg_scratch_product *p, bool transposed) {
    const int64_t vector_bytes = sizeof(vec), widest_bytes = WIDEST_SCRATCH_TILE * vector_bytes;
    prefetch_cursors cursors = begin_prefetching(p);
    int64_t end = p->row_bytes;
    if (end / vector_bytes % 2) scratch_panel(p, &cursors, end -= vector_bytes, 1, transposed);
    if (WIDEST_SCRATCH_TILE > 2 && end % widest_bytes)
        scratch_panel(p, &cursors, end -= 2 * vector_bytes, 2, transposed);
    while (end > 0) scratch_panel(p, &cursors, end -= widest_bytes, WIDEST_SCRATCH_TILE, transposed);
}

static void multiply_in_scratch(const vg_scratch_product *product) {
    const vg_scratch_product p = *product;
    if (p.transposed)
        scratch_panels(&p, true);
    else
        scratch_panels(&p, false);
}

#endif
