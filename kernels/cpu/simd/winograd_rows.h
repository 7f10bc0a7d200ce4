// Winograd's innermost level in one pass (vg_row_convolution in cpu.h): the transform along W, the products at
// its points, and the transform back.
//
// It takes a strip of tiles at a time, as many as a product has rows in registers. The strip's values at the
// points lie as [point][vector of channels][tile], and one panel's sums as [point][tile][vector]. Both stay in
// the first-level cache, and only the filters stream past.
#ifndef VG_KERNELS_CPU_SIMD_WINOGRAD_ROWS_H
#define VG_KERNELS_CPU_SIMD_WINOGRAD_ROWS_H

#include <string.h>

#include "kernels/cpu/simd/factors.h"
#include "kernels/cpu/simd/winograd.h"

enum { SUM_ROW_BYTES = WIDEST_SCRATCH_TILE * sizeof(vec), POINT_SUM_BYTES = VG_STRIP_TILES * SUM_ROW_BYTES };

typedef struct strip {
    _Alignas(vec) char sums[VG_MOST_POINTS * POINT_SUM_BYTES];
    real scales[VG_MOST_POINTS * VG_STRIP_TILES + LANES]; // [point][row], of pairs
    const vg_row_convolution *job;
    int rows, tiles; // rows beyond the tiles repeat the last one
    int64_t point_bytes;
    const char *read[VG_STRIP_TILES];
    char *written[VG_STRIP_TILES];
    prefetch_cursors cursors;
} strip;

// ---- To the points ----

INLINE void spread_with_points(const strip *s, int points) {
    const int64_t voxel_bytes = s->job->read.column_step, point_bytes = s->point_bytes;
    const int64_t step = s->rows * (int64_t)sizeof(vec),
                  bytes = vg_ceil_div(s->job->depth, LANES) * (int64_t)sizeof(vec);
    for (int row = 0; row < s->rows; row++) {
        char *to = s->job->scratch + row * sizeof(vec);
        for (const char *from = s->read[row], *end = from + bytes; from != end;
             from += sizeof(vec), to += step) {
            __asm__("" : "+r"(from), "+r"(to)); // or the compiler keeps a pointer for every line
            transform_vectors(to, point_bytes, from, voxel_bytes, VG_TRANSFORM_INPUT, points, points);
        }
    }
}

static void spread_strip(const strip *s) {
    switch (s->job->points) {
    case 1: spread_with_points(s, 1); break;
    case 3: spread_with_points(s, 3); break;
    case 4: spread_with_points(s, 4); break;
    case 5: spread_with_points(s, 5); break;
    default: spread_with_points(s, 6); break;
    }
}

#ifdef PRODUCTS_OF_PAIRS
// In place: two vectors of floats become one of pairs.
INLINE void round_strip(strip *s, int rows) {
    const int64_t step = rows * (int64_t)sizeof(vec), bytes = vg_ceil_div(s->job->depth, LANES) * step;
    const int points = s->job->points;
    for (int point = 0; point < points; point++) {
        vec squares[VG_STRIP_TILES];
        UNROLLED
        for (int r = 0; r < VG_STRIP_TILES; r++) squares[r] = broadcast(least_square);
        for (const char *from = s->job->scratch + point * s->point_bytes, *end = from + bytes; from != end;
             from += step) {
            UNROLLED
            for (int r = 0; r < rows; r++) squares[r] = add_square(squares[r], load(from + r * sizeof(vec)));
        }
        UNROLLED
        for (int r = 0; r < rows; r += QUAD)
            store_quad(s->scales + point * rows + r, add_across_each(squares + r), QUAD);
    }
    real factors[VG_COUNT_OF(s->scales)];
    for (int i = 0; i < points * rows; i += LANES)
        store(factors + i, factor_for(load(s->scales + i), s->scales + i));
    for (int point = 0; point < points; point++) {
        vec factor[VG_STRIP_TILES];
        UNROLLED
        for (int r = 0; r < rows; r++) factor[r] = broadcast(factors[point * rows + r]);
        char *to = s->job->scratch + point * s->point_bytes;
        const char *from = to, *last = from + bytes - step;
        for (; from < last; from += 2 * step, to += step) {
            UNROLLED
            for (int r = 0; r < rows; r++)
                store(to + r * sizeof(vec), to_int16(load(from + r * sizeof(vec)) * factor[r],
                                                     load(from + step + r * sizeof(vec)) * factor[r]));
        }
        UNROLLED
        for (int r = 0; r < rows; r++)
            if (from == last)
                store(to + r * sizeof(vec), to_int16(load(from + r * sizeof(vec)) * factor[r], (vec){0}));
    }
}
#endif

// ---- The products ----

// Returns where `b` goes on.
INLINE const char *strip_steps(scratch_sums sums, const char *a, const char *b, int64_t b_step, int steps,
                               int rows, int vectors) {
    if (HAS_ASSEMBLY_TILE && vectors == 2)
        return assembly_steps(sums, a, b_step, b, b_step, steps, rows, A_BY_VECTORS);
    UNROLLED
    for (int step = 0; step < steps; step++, a += sizeof(real), b += b_step) {
        vec b_row[WIDEST_SCRATCH_TILE];
        __asm__ volatile("" : "+r"(b) : : "memory"); // or the compiler loads all steps first, and spills
        UNROLLED
        for (int v = 0; v < vectors; v++) b_row[v] = load(b + v * sizeof(vec));
        UNROLLED
        for (int r = 0; r < rows; r++) add_to_row(sums[r], a + r * sizeof(vec), b_row, vectors);
    }
    return b;
}

// Of a product's loop, between two prefetches. It divides the lanes of a vector.
enum { STRIP_TRIP = VECTOR_BYTES == 64 ? 2 : 4 };

// In the first row.
INLINE const char *value_of_step(const char *a, int64_t step, int rows) {
    return a + (step & -LANES) * rows * sizeof(real) + (step & (LANES - 1)) * sizeof(real);
}

INLINE int64_t steps_of(const vg_row_convolution *job) {
    return OF_PAIRS ? (job->depth + 1) / 2 : job->depth;
}

INLINE void multiply_panel(strip *s, const char *filters, int rows, int vectors) {
    const vg_row_convolution *job = s->job;
    const int64_t b_step = job->filter_row_bytes, steps = steps_of(job);
    prefetch_cursors cursors = s->cursors;
    for (int point = 0; point < job->points; point++, filters += job->filter_point_bytes) {
        const char *a = job->scratch + point * s->point_bytes, *b = filters + OF_PAIRS * b_step;
        scratch_sums sums;
        clear_sums(sums, rows, vectors);
        int64_t step = 0;
        for (; step + STRIP_TRIP <= steps; step += STRIP_TRIP) {
            prefetch_next(&cursors);
            b = strip_steps(sums, value_of_step(a, step, rows), b, b_step, STRIP_TRIP, rows, vectors);
        }
        for (; step < steps; step++) {
            __asm__("" : "+r"(step)); // keeps this rare loop short
            b = strip_steps(sums, value_of_step(a, step, rows), b, b_step, 1, rows, vectors);
        }
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            const vec column_scale = OF_PAIRS ? load(filters + v * sizeof(vec)) : (vec){0};
            UNROLLED
            for (int r = 0; r < rows; r++) {
                const real row_scale = OF_PAIRS ? s->scales[point * rows + r] : 0;
                store(s->sums + point * POINT_SUM_BYTES + r * SUM_ROW_BYTES + v * sizeof(vec),
                      as_float(sums[r][v], column_scale, row_scale));
            }
        }
    }
    s->cursors = cursors;
}

// ---- Back from the points ----

INLINE void gather_with_sizes(const strip *s, int64_t first_byte, int64_t bytes, int points, int values) {
    const int64_t voxel_bytes = s->job->written.column_step;
    for (int row = 0, tiles = s->tiles; row < tiles; row++) {
        char *to = s->written[row] + first_byte;
        UNROLLED
        for (int v = 0; v < WIDEST_SCRATCH_TILE; v++)
            if (v * (int64_t)sizeof(vec) < bytes)
                transform_vectors(to + v * sizeof(vec), voxel_bytes,
                                  s->sums + row * SUM_ROW_BYTES + v * sizeof(vec), POINT_SUM_BYTES,
                                  VG_TRANSFORM_OUTPUT, points, values);
    }
}

static void gather_strip(const strip *s, int64_t first_byte, int64_t bytes){
#define GATHER(points, values) gather_with_sizes(s, first_byte, bytes, points, values)
    SWITCH_ON_SIZES(s->job->points, s->job->outputs, GATHER)
#undef GATHER
}

// ---- Strips ----

INLINE void convolve_strip(strip *s, int rows) {
    const vg_row_convolution *job = s->job;
    spread_strip(s);
#ifdef PRODUCTS_OF_PAIRS
    round_strip(s, rows);
#endif
    const char *filters = job->filters;
    for (int64_t first = 0; first < job->column_bytes;
         first += SUM_ROW_BYTES, filters += job->filter_panel_bytes) {
        const int64_t bytes = vg_min(SUM_ROW_BYTES, job->column_bytes - first);
        if (bytes == sizeof(vec) || rows > VG_STRIP_TILES / 2)
            multiply_panel(s, filters, rows, 1);
        else if (bytes == SUM_ROW_BYTES)
            multiply_panel(s, filters, rows, WIDEST_SCRATCH_TILE);
        else if (WIDEST_SCRATCH_TILE > 2 && bytes == 2 * sizeof(vec))
            multiply_panel(s, filters, rows, 2);
        else if (WIDEST_SCRATCH_TILE > 2)
            multiply_panel(s, filters, rows, WIDEST_SCRATCH_TILE - 1);
        gather_strip(s, first, bytes);
    }
}

// Strips are two or three units high, which covers any number of units above one without waste. With a single
// vector of columns, it takes twice the rows to keep the multipliers busy.
static void convolve_rows(const vg_row_convolution *job) {
    const int unit = job->column_bytes == sizeof(vec) ? 4 : 2;
    const int64_t tiles = job->rows * job->row_tiles, vectors = vg_ceil_div(job->depth, LANES);
    const int64_t trips = vg_ceil_div(tiles, 3 * unit) * vg_ceil_div(job->column_bytes, SUM_ROW_BYTES) *
                          job->points * vg_ceil_div(steps_of(job), STRIP_TRIP);
    strip s;
    memset(s.scales, 0, OF_PAIRS * sizeof s.scales);
    s.job = job, s.cursors = begin_prefetching(job->prefetch, trips);
    for (int64_t left = tiles, row = 0, tile = 0; left > 0; left -= s.rows) {
        s.rows = left <= 2 * unit || (left > 3 * unit && left <= 4 * unit) ? 2 * unit : 3 * unit;
        s.tiles = (int)vg_min(s.rows, left);
        s.point_bytes = vectors * s.rows * (int64_t)sizeof(vec);
        for (int i = 0; i < s.rows; i++) {
            s.read[i] = job->read.data + row * job->read.row_step + tile * job->outputs * job->read.column_step;
            s.written[i] = job->written.data + row * job->written.row_step +
                           tile * job->outputs * job->written.column_step;
            if (i + 1 < left && ++tile == job->row_tiles) tile = 0, row++;
        }
        switch (s.rows) {
        case 4: convolve_strip(&s, 4); break;
        case 6: convolve_strip(&s, 6); break;
        case 8: convolve_strip(&s, 8); break;
        default: convolve_strip(&s, 12); break;
        }
    }
}

#endif
