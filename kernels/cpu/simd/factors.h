// What the products in scratch memory multiply: floats, or, where simd/int16.h has defined PRODUCTS_OF_PAIRS,
// pairs of 16-bit integers. A pair takes the place of a float, so the loops are the same for both.
#ifndef VG_KERNELS_CPU_SIMD_FACTORS_H
#define VG_KERNELS_CPU_SIMD_FACTORS_H

#include "kernels/cpu/simd/avx2_tile.h"

enum { WIDEST_SCRATCH_TILE = REGISTERS / 8 };

#ifdef PRODUCTS_OF_PAIRS
enum { OF_PAIRS = true };

INLINE void add_to_row(vec *sums, const char *a, const vec *b, int vectors) {
    typedef int32_t pair __attribute__((may_alias));
    add_pairs(sums, (vec)(*(const pair *)a + (int_vec){0}), b, vectors);
}

#else
enum { OF_PAIRS = false };

INLINE void add_to_row(vec *sums, const char *a, const vec *b, int vectors) {
    vec value = broadcast(*(const real *)a);
    UNROLLED
    for (int v = 0; v < vectors; v++) sums[v] = fused(value, b[v], sums[v]);
}

#endif

enum { MOST_TILE_ROWS = 12 };
typedef vec scratch_sums[MOST_TILE_ROWS][WIDEST_SCRATCH_TILE];

INLINE void clear_sums(scratch_sums sums, int rows, int vectors) {
    UNROLLED
    for (int r = 0; r < (HAS_ASSEMBLY_TILE && rows < 6 ? 6 : rows); r++) {
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            sums[r][v] = (vec){0};
#if (VECTOR_BYTES == 64 && defined(__AVX512F__)) || (VECTOR_BYTES == 32 && defined(__AVX2__))
            // To GCC, sums that start from the same zero are related, and it copies them in every trip of a
            // loop.
            __asm__ volatile("" : "+v"(sums[r][v]));
#endif
        }
    }
}

// Only a sum of pairs needs its scales.
INLINE vec as_float(vec sum, vec column_scale, real row_scale) {
    return OF_PAIRS ? __builtin_convertvector((int_vec)sum, vec) * column_scale * row_scale : sum;
}

// A trip of a product's loop asks for one address of each stream, which keeps memory evenly busy. It takes
// about 24 cycles, or 12 in a tile of one vector, which is more often bound by memory.
INLINE int steps_per_trip(int vectors) {
    return VECTOR_BYTES == 64 ? 1 : REGISTERS == 32 || vectors == 1 ? 2 : 4;
}

typedef struct prefetch_cursors {
    uintptr_t at[VG_PREFETCH_STREAMS], step[VG_PREFETCH_STREAMS];
} prefetch_cursors;

INLINE prefetch_cursors begin_prefetching(const vg_range ranges[VG_PREFETCH_STREAMS], int64_t trips) {
    float per_trip = 1 / (float)trips;
    prefetch_cursors cursors;
    UNROLLED
    for (int i = 0; i < VG_PREFETCH_STREAMS; i++) {
        cursors.at[i] = (uintptr_t)ranges[i].start;
        cursors.step[i] = (uintptr_t)vg_min(VG_CACHE_LINE, (int64_t)((float)ranges[i].bytes * per_trip + 0.9F));
    }
    return cursors;
}

INLINE void prefetch_next(prefetch_cursors *cursors) {
    UNROLLED
    for (int i = 0; i < VG_PREFETCH_STREAMS; i++) {
        __builtin_prefetch((const void *)cursors->at[i], 0, 2); // NOLINT(performance-no-int-to-ptr)
        cursors->at[i] += cursors->step[i];
    }
}

#endif
