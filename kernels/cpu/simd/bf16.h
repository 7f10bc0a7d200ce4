// Activations that are kept as bf16, the upper half of an f32. All arithmetic on them is in f32.
#ifndef VG_KERNELS_CPU_SIMD_BF16_H
#define VG_KERNELS_CPU_SIMD_BF16_H

#include <string.h>

#include "kernels/cpu/simd/vector.h"

typedef uint16_t bf16_vec __attribute__((vector_size(LANES * sizeof(uint16_t)), aligned(2), may_alias));

// Each set loads and stores the upper halves of a vector's lanes.
#if REAL_BITS == 32 && VECTOR_BYTES == 32 && defined(__AVX2__)
INLINE vec load_bf16(const void *from) {
    const bit_vec places = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                            0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
    return (vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(from)), (__m256i)places);
}

INLINE void store_upper_halves(void *to, vec x) {
    const bit_vec places = {0x07060302, 0x0F0E0B0A, 0, 0, 0x07060302, 0x0F0E0B0A, 0, 0};
    __m256i halves = _mm256_shuffle_epi8((__m256i)x, (__m256i)places);
    _mm_storeu_si128(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 8)));
}

#elif REAL_BITS == 32 && VECTOR_BYTES == 64 && defined(__AVX512F__)
INLINE vec load_bf16(const void *from) {
    return (vec)((bit_vec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
}

INLINE void store_upper_halves(void *to, vec x) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)((bit_vec)x >> 16)));
}

#else
INLINE vec load_bf16(const void *from) {
    return (vec)(__builtin_convertvector(*(const bf16_vec *)from, bit_vec) << (REAL_BITS - 16));
}

INLINE void store_upper_halves(void *to, vec x) {
    *(bf16_vec *)to = __builtin_convertvector((bit_vec)x >> (REAL_BITS - 16), bf16_vec);
}

#endif

// Adding half of the last place that is kept rounds to the nearest, with ties away from zero. As a sum of
// floats it leaves infinities and NaNs what they are, which a sum of integers would not.
INLINE void store_bf16(void *to, vec x) {
    vec power_of_two = (vec)((bit_vec)x & (bit_vec)broadcast(-INFINITY));
    store_upper_halves(to, fused(power_of_two, broadcast(0x1p-8F), x));
}

// Element `index` of an array of either type, which has `left` more. An array of bf16 has whole vectors.
INLINE vec load_activation(const void *from, int64_t index, int64_t left, bool is_bf16) {
    if (REAL_BITS == 32 && is_bf16) return load_bf16((const uint16_t *)from + index);
    return load_up_to((const real *)from + index, left);
}

INLINE void store_activation(void *to, int64_t index, vec x, int64_t left, bool is_bf16) {
    if (REAL_BITS == 32 && is_bf16)
        store_bf16((uint16_t *)to + index, x);
    else
        store_up_to((real *)to + index, x, left);
}

#if REAL_BITS == 32
static void widen_rows(vg_grid target, vg_grid source, int64_t rows, int64_t columns) {
    if (source.row_step == 2 * columns && target.row_step == 4 * columns) columns *= rows, rows = 1;
    const int64_t whole = columns / LANES * LANES;
    for (int64_t row = 0; row < rows; row++) {
        float *to = (float *)(target.data + row * target.row_step);
        const uint16_t *from = (const uint16_t *)(source.data + row * source.row_step);
        for (int64_t j = 0; j < whole; j += LANES) store(to + j, load_bf16(from + j));
        for (int64_t j = whole; j < columns; j++) memcpy(to + j, &(uint32_t){(uint32_t)from[j] << 16}, 4);
    }
}

static void narrow_rows(vg_grid target, vg_grid source, int64_t rows, int64_t columns, const void *bias) {
    const int64_t whole = columns / LANES * LANES, left = columns - whole;
    const float *shifts = bias;
    for (int64_t row = 0; row < rows; row++) {
        uint16_t *to = (uint16_t *)(target.data + row * target.row_step), last[LANES];
        const float *from = (const float *)(source.data + row * source.row_step);
        for (int64_t j = 0; j < whole; j += LANES)
            store_bf16(to + j, shifts ? load(from + j) + load(shifts + j) : load(from + j));
        if (!left) continue;
        vec values = load_part(from + whole, left);
        store_bf16(last, shifts ? values + load_part(shifts + whole, left) : values);
        memcpy(to + whole, last, (size_t)left * sizeof *last);
    }
}
#endif

#endif
