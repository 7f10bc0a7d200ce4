// The register-blocked product (vg_product in cpu.h). A tile of rows x vectors sums stays in registers; each
// step loads one panel row of b and broadcasts one value of a per tile row.
//
// Two multiply-add units with a latency of four need 8 sums in flight. 16 registers hold 12 sums beside the
// operands, and 32 hold 24. Each row takes an address register, which allows 10 rows on x86-64.
#ifndef VG_KERNELS_CPU_SIMD_MULTIPLY_H
#define VG_KERNELS_CPU_SIMD_MULTIPLY_H

#include "kernels/cpu/simd/bf16.h"

enum {
    DOT_ROWS = 8,
    MOST_ROWS = 10,
    MOST_VECTORS = REGISTERS == 32 ? 4 : 3,
    MOST_SUMS = REGISTERS == 32 ? 24 : 12
};

#define TILE_ROWS(vectors) \
    ((vectors) > MOST_VECTORS ? 0 : MOST_SUMS / (vectors) > MOST_ROWS ? MOST_ROWS : MOST_SUMS / (vectors))

// How the innermost loop reads a: a value per column, or one value for all that is far from the last, next to
// it, or wherever a list says.
typedef enum a_access { A_LANEWISE, A_STRIDED, A_ADJACENT, A_LISTED } a_access;

typedef vec tile_sums[MOST_ROWS][MOST_VECTORS];

INLINE void multiply_step(tile_sums sums, const char *const *a, int64_t offset, const char *b, int vectors,
                          a_access access) {
    const int rows = TILE_ROWS(vectors);
    vec panel_row[MOST_VECTORS];
    UNROLLED
    for (int v = 0; v < vectors; v++) panel_row[v] = load(b + v * sizeof(vec));
    UNROLLED
    for (int r = 0; r < rows; r++) {
        const real *values = (const real *)(a[r] + offset);
        vec value = broadcast(*values);
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[r][v] =
                fused(access == A_LANEWISE ? load(values + v * LANES) : value, panel_row[v], sums[r][v]);
    }
}

INLINE void multiply_run(tile_sums sums, const char *const *a, int64_t offset, const char *b, int64_t run,
                         int64_t a_step, int vectors, a_access access) {
    const int64_t b_step = vectors * (int64_t)sizeof(vec);
    const char *end = b + run * b_step;
    if (access == A_ADJACENT) a_step = sizeof(real);
    if (access == A_LANEWISE || run % 2) {
        do {
            __asm__("" : "+r"(offset)); // keeps one index for all rows, where the compiler would make several
            multiply_step(sums, a, offset, b, vectors, access);
            offset += a_step;
            b += b_step;
        } while (access == A_LANEWISE && b != end);
    }
    for (; access != A_LANEWISE && b != end;
         b += 2 * b_step, offset += access == A_ADJACENT ? 2 * a_step : a_step) {
        __asm__("" : "+r"(offset));
        multiply_step(sums, a, offset, b, vectors, access);
        if (access == A_STRIDED) {
            offset += a_step;
            __asm__("" : "+r"(offset));
        }
        multiply_step(sums, a, access == A_ADJACENT ? offset + a_step : offset, b + b_step, vectors, access);
    }
}

static void store_bf16_tile(const vg_product *p, int64_t first_row, int64_t rows, const vec *sums) {
    const int64_t *c_rows = p->c_rows + first_row, vectors = p->vectors;
    for (int64_t v = 0; v * LANES < p->columns; v++) {
        const vec bias = p->bias ? load(p->bias + v * sizeof(vec)) : (vec){0};
        char *c = p->c + v * sizeof(bf16_vec);
        for (int64_t r = 0; r < rows; r++) store_bf16(c + c_rows[r], sums[r * vectors + v] + bias);
    }
}

// Takes the sums from memory, to keep the rare tile at an edge out of the unrolled code.
static void store_edge_tile(const vg_product *p, int64_t first_row, int64_t rows, const vec *sums) {
    for (int64_t r = 0; r < rows; r++) {
        real *c = (real *)(p->c + p->c_rows[first_row + r]);
        const real *start = p->accumulate ? c : (const real *)p->bias;
        for (int64_t j = 0; j < p->columns; j += LANES) {
            vec sum = sums[r * p->vectors + j / LANES];
            store_up_to(c + j, start ? sum + load_up_to(start + j, p->columns - j) : sum, p->columns - j);
        }
    }
}

INLINE void store_tile(const vg_product *p, int64_t first_row, tile_sums sums, int vectors, a_access access) {
    const int rows = TILE_ROWS(vectors);
    // A stem's tiles are so short that their stores count. In the others, this code would cost a register.
    const bool narrows_here = REAL_BITS == 32 && access == A_LISTED && p->gives_bf16;
    if (p->rows - first_row < rows || p->columns < vectors * LANES || (p->gives_bf16 && !narrows_here)) {
        vec spilled[MOST_SUMS];
        UNROLLED
        for (int r = 0; r < rows; r++) {
            UNROLLED
            for (int v = 0; v < vectors; v++) spilled[r * vectors + v] = sums[r][v];
        }
        (p->gives_bf16 ? store_bf16_tile : store_edge_tile)(p, first_row, vg_min(rows, p->rows - first_row),
                                                            spilled);
        return;
    }
    static const vec zeros[MOST_VECTORS];
    const char *fixed_start = p->accumulate ? NULL : p->bias ? p->bias : (const char *)zeros;
    const int64_t *c_rows = p->c_rows + first_row;
    char *base = p->c;
    UNROLLED
    for (int r = 0; r < rows; r++) {
        char *c = base + c_rows[r];
        const char *start = fixed_start ? fixed_start : c;
        UNROLLED
        for (int v = 0; v < vectors; v++)
            store_activation(c, v * LANES, sums[r][v] + load(start + v * sizeof(vec)), LANES, narrows_here);
    }
}

INLINE void multiply_tiles(const vg_product *p, int vectors, a_access access) {
    const int rows = TILE_ROWS(vectors);
    const vg_loop outer = p->loops[0], middle = p->loops[1], inner = p->loops[2];
    const int64_t run = p->run, a_step = p->a_run_step;
    const int64_t trips =
        access != A_LISTED && run > 0 && middle.count > 0 && inner.count > 0 ? outer.count : 0;
    for (int64_t first_row = 0; first_row < p->rows; first_row += rows) {
        const char *a[MOST_ROWS];
        tile_sums sums;
        UNROLLED
        for (int r = 0; r < rows; r++) {
            a[r] = p->a + p->a_rows[first_row + r];
            __asm__("" : "+r"(a[r])); // or the compiler keeps the sum's terms apart, and spills them
            UNROLLED
            for (int v = 0; v < vectors; v++) sums[r][v] = (vec){0};
        }
        if (access == A_LISTED && first_row + 3 * rows <= p->rows) { // a tile is too short to hide its stores
            UNROLLED
            for (int r = 0; r < rows; r++) __builtin_prefetch(p->c + p->c_rows[first_row + 2 * rows + r], 1);
        }
        for (int64_t step = 0; access == A_LISTED && step < run; step++)
            multiply_step(sums, a, p->a_steps[step], p->b + step * vectors * sizeof(vec), vectors, access);
        for (int64_t i = 0; i < trips; i++)
            for (int64_t j = 0; j < middle.count; j++)
                for (int64_t k = 0; k < inner.count; k++)
                    multiply_run(sums, a, i * outer.a_step + j * middle.a_step + k * inner.a_step,
                                 p->b + i * outer.b_step + j * middle.b_step + k * inner.b_step, run, a_step,
                                 vectors, access);
        store_tile(p, first_row, sums, vectors, access);
    }
}

INLINE void multiply_with_width(const vg_product *p, int vectors) {
    if (p->lanewise)
        multiply_tiles(p, vectors, A_LANEWISE);
    else if (p->a_steps)
        multiply_tiles(p, vectors, A_LISTED);
    else if (p->a_run_step == sizeof(real))
        multiply_tiles(p, vectors, A_ADJACENT);
    else
        multiply_tiles(p, vectors, A_STRIDED);
}

INLINE void dot_run(vec sums[DOT_ROWS], const char *const *a, int64_t offset, const char *b, int64_t run) {
    for (; run > 0; run -= LANES, offset += sizeof(vec), b += sizeof(vec)) {
        vec weights = load_up_to((const real *)b, run);
        UNROLLED
        for (int r = 0; r < DOT_ROWS; r++)
            sums[r] = fused(load_up_to((const real *)(a[r] + offset), run), weights, sums[r]);
    }
}

// For a panel of one column: the vectors run along the innermost loop, and are summed across at the end.
static void multiply_by_column(const vg_product *p) {
    const vg_loop outer = p->loops[0], middle = p->loops[1], inner = p->loops[2];
    for (int64_t first_row = 0; first_row < p->rows; first_row += DOT_ROWS) {
        const char *a[DOT_ROWS];
        vec sums[DOT_ROWS];
        UNROLLED
        for (int r = 0; r < DOT_ROWS; r++) a[r] = p->a + p->a_rows[first_row + r], sums[r] = (vec){0};
        for (int64_t i = 0; i < outer.count; i++)
            for (int64_t j = 0; j < middle.count; j++)
                for (int64_t k = 0; k < inner.count; k++)
                    dot_run(sums, a, i * outer.a_step + j * middle.a_step + k * inner.a_step,
                            p->b + i * outer.b_step + j * middle.b_step + k * inner.b_step, p->run);
        real totals[DOT_ROWS];
        UNROLLED
        for (int r = 0; r < DOT_ROWS; r++) totals[r] = add_across(sums[r]);
        for (int r = 0; r < vg_min(DOT_ROWS, p->rows - first_row); r++) {
            real *c = (real *)(p->c + p->c_rows[first_row + r]);
            *c = totals[r] + (p->accumulate ? *c : p->bias ? *(const real *)p->bias : 0);
        }
    }
}

static void multiply(const vg_product *p) {
    if (p->vectors == 0)
        multiply_by_column(p);
    else if (p->vectors == 1)
        multiply_with_width(p, 1);
    else if (p->vectors == 2)
        multiply_with_width(p, 2);
    else if (p->vectors == MOST_VECTORS)
        multiply_with_width(p, MOST_VECTORS);
    else
        multiply_with_width(p, 3);
}

#endif
