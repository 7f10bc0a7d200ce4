// Products of 16-bit integers (vg_int16 in cpu.h), which x86 multiplies in pairs and so up to twice as fast as
// floats.
//
// Each row of a and each column of b is scaled to a Euclidean norm just below 2^15 and rounded. No sum of their
// products can then pass 2^30, so it is exact in 32 bits however long it is, and its order changes nothing. The
// two scales turn it back into a float. A value's error is at most 2^-16 of its row's norm.
//
// Norms come from squares in f32. One above 1e19 overflows and gives NaNs, and one below 1e-19 counts as that.
#ifndef VG_KERNELS_CPU_SIMD_INT16_H
#define VG_KERNELS_CPU_SIMD_INT16_H

#include "kernels/cpu/simd/quads.h"

// Each set defines:
//   add_pairs  adds the products of both halves of each lane to `sums`, for a row of a tile
//   to_int16   two vectors, rounded, one after the other
#if VECTOR_BYTES == 64 && defined(__AVX512VNNI__)
INLINE void add_pairs(vec *sums, vec a, const vec *b, int vectors) {
    UNROLLED
    for (int v = 0; v < vectors; v++) // around the intrinsic, GCC copies every sum twice
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sums[v]) : "v"(a), "v"(b[v]));
}

INLINE vec to_int16(vec first, vec second) {
    __m512i mixed = _mm512_packs_epi32(_mm512_cvtps_epi32(first), _mm512_cvtps_epi32(second));
    return (vec)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), mixed);
}

#elif VECTOR_BYTES == 32 && defined(__AVX2__)
INLINE void add_pairs(vec *sums, vec a, const vec *b, int vectors) {
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        sums[v] = (vec)_mm256_add_epi32((__m256i)sums[v], _mm256_madd_epi16((__m256i)a, (__m256i)b[v]));
        KEEP_IN_REGISTER(sums[v]); // or the compiler adds all products at the end, and spills them until then
    }
}

INLINE vec to_int16(vec first, vec second) {
    __m256i mixed = _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
    return (vec)_mm256_permute4x64_epi64(mixed, 0xD8);
}

#else
INLINE void add_pairs(vec *sums, vec a, const vec *b, int vectors) {
    const int_vec a_low = (int_vec)((bit_vec)a << 16) >> 16, a_high = (int_vec)a >> 16;
    for (int v = 0; v < vectors; v++)
        sums[v] = (vec)((bit_vec)sums[v] + (bit_vec)(a_low * ((int_vec)((bit_vec)b[v] << 16) >> 16)) +
                        (bit_vec)(a_high * ((int_vec)b[v] >> 16)));
}

INLINE vec to_int16(vec first, vec second) {
    uint16_t values[2 * LANES];
    const bit_vec low = (bit_vec)(first + 0x1.8p23F), high = (bit_vec)(second + 0x1.8p23F);
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = (uint16_t)low[lane], values[LANES + lane] = (uint16_t)high[lane];
    return load(values);
}

#endif

// A little below 2^15, for the norm's own rounding.
static const float largest_norm = 32760;

// Sums of squares start here, which keeps them out of the slow subnormal range and a row of zeros from dividing
// by zero.
static const float least_square = 0x1p-126F;

INLINE vec add_square(vec sum, vec x) {
    KEEP_IN_REGISTER(x);
    return fused(x, x, sum);
}

// What to multiply values by whose squares have this sum. `scale` gets what turns them back.
INLINE vec factor_for(vec squares, float *scale) {
    vec step = square_root(squares) * (1 / largest_norm);
    store(scale, step);
    return 1 / step;
}

#define PRODUCTS_OF_PAIRS
#include "kernels/cpu/simd/scratch_product.h"
#include "kernels/cpu/simd/winograd_rows.h"

// ---- Rounding columns ----

// Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
INLINE vec pair_up(vec low, vec high, vec factor) {
    const vec shift = broadcast(0x1.8p23F);
    bit_vec first = (bit_vec)fused(low, factor, shift), second = (bit_vec)fused(high, factor, shift) << 16;
#if VECTOR_BYTES == 32 && defined(__AVX2__)
    return (vec)_mm256_blend_epi16((__m256i)first, (__m256i)second, 0xAA);
#else
    return (vec)((first & 0xFFFF) | second);
#endif
}

INLINE void pair_rows(vg_grid target, vg_grid source, int64_t rows, vec factor) {
    const char *from = source.data, *end = from + rows / 2 * 2 * source.row_step;
    for (; from != end; from += 2 * source.row_step, target.data += target.row_step)
        store(target.data, pair_up(load(from), load(from + source.row_step), factor));
    if (rows % 2) store(target.data, pair_up(load(from), (vec){0}, factor));
}

static void round_columns(vg_grid target, float *scales, vg_grid source, int64_t rows, int64_t columns) {
    enum { SUMS = 8 }; // enough to hide a multiply-add's latency
    for (int64_t j = 0; j < columns; j += LANES, source.data += sizeof(vec), target.data += sizeof(vec)) {
        vec squares[SUMS], total = broadcast(least_square);
        const char *from = source.data;
        UNROLLED
        for (int i = 0; i < SUMS; i++) squares[i] = total;
        for (int64_t row = SUMS; row <= rows; row += SUMS) {
            UNROLLED
            for (int i = 0; i < SUMS; i++, from += source.row_step)
                squares[i] = add_square(squares[i], load(from));
        }
        for (int64_t i = 0; i < rows % SUMS; i++, from += source.row_step)
            total = add_square(total, load(from));
        UNROLLED
        for (int i = 0; i < SUMS / 2; i++) total += squares[2 * i] + squares[2 * i + 1];
        pair_rows(target, source, rows, factor_for(total, scales + j));
    }
}

// One vector of channels at a time, whose values at all points wait for their scales as [tile][point].
INLINE void transform_column(const vg_transform *t, int64_t byte, vg_grid scales, char *scratch,
                             vg_transform_kind kind, int points, int values) {
    const vg_lines plain = t->plain;
    vec squares[VG_MOST_POINTS], *kept = (vec *)scratch;
    UNROLLED
    for (int i = 0; i < points; i++) squares[i] = broadcast(least_square);
    for (int64_t row = 0, rows = t->counts[0], tiles = t->counts[1]; row < rows; row++) {
        const char *source = plain.data + row * plain.steps[0] + byte;
        for (vec *end = kept + tiles * points; kept != end; kept += points, source += plain.steps[1]) {
            line_values from, to;
            __asm__("" : "+r"(source)); // or the compiler keeps a pointer for every line
            UNROLLED
            for (int i = 0; i < values; i++) from[i] = load(source + i * plain.line_step);
            transform_values(to, from, kind, points, values);
            UNROLLED
            for (int i = 0; i < points; i++)
                store(kept + i, to[i]), squares[i] = fused(to[i], to[i], squares[i]);
        }
    }
    vec factors[VG_MOST_POINTS];
    UNROLLED
    for (int i = 0; i < points; i++) {
        factors[i] = factor_for(squares[i], (float *)(scales.data + i * scales.row_step + byte));
        store(kept + i, (vec){0}); // to pair with an odd last tile
    }
    const vg_lines pairs = t->at_points;
    char *target = pairs.data + byte;
    for (const vec *from = (vec *)scratch; from < kept; from += 2 * points, target += pairs.steps[1]) {
        __asm__("" : "+r"(target));
        UNROLLED
        for (int i = 0; i < points; i++)
            store(target + i * pairs.line_step, pair_up(load(from + i), load(from + points + i), factors[i]));
    }
}

INLINE void transform_columns(const vg_transform *t, vg_grid scales, char *scratch, vg_transform_kind kind) {
    for (int64_t byte = 0; byte < t->run_bytes; byte += sizeof(vec)) {
#define TRANSFORM(points, values) \
    transform_column(t, byte, scales, scratch, kind, points, values_taken(kind, points, values))
        SWITCH_ON_SIZES(t->points, kind == VG_TRANSFORM_INPUT ? INPUT_VALUES : t->values, TRANSFORM)
#undef TRANSFORM
    }
}

static void transform_and_round(const vg_transform *t, vg_grid scales, char *scratch) {
    if (t->kind == VG_TRANSFORM_INPUT)
        transform_columns(t, scales, scratch, VG_TRANSFORM_INPUT);
    else
        transform_columns(t, scales, scratch, VG_TRANSFORM_OUTPUT_GRAD);
}

#endif
