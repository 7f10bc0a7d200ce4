// Quads, groups of four floats. Every instruction set can move one between memory and any part of a vector, and
// shuffle within them.
#ifndef VG_KERNELS_CPU_SIMD_QUADS_H
#define VG_KERNELS_CPU_SIMD_QUADS_H

#include "kernels/cpu/simd/vector.h"

enum { QUAD = 4, QUADS = LANES / QUAD };

typedef float quad __attribute__((vector_size(16)));
typedef float unaligned_quad __attribute__((vector_size(16), aligned(sizeof(float)), may_alias));

// zip takes the lower or the upper halves of each quad of a and b, and alternates their values.
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
INLINE vec from_quads(const quad q[QUADS]) {
    vec half = _mm512_insertf32x4(_mm512_castps128_ps512(q[0]), q[1], 1);
    return _mm512_insertf32x4(_mm512_insertf32x4(half, q[2], 2), q[3], 3);
}

INLINE void to_quads(quad q[QUADS], vec x) {
    q[0] = _mm512_castps512_ps128(x), q[1] = _mm512_extractf32x4_ps(x, 1);
    q[2] = _mm512_extractf32x4_ps(x, 2), q[3] = _mm512_extractf32x4_ps(x, 3);
}

INLINE vec zip(vec a, vec b, bool upper) {
    return upper ? _mm512_unpackhi_ps(a, b) : _mm512_unpacklo_ps(a, b);
}

#elif VECTOR_BYTES == 32 && defined(__AVX2__)
INLINE vec from_quads(const quad q[QUADS]) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(q[0]), q[1], 1);
}

INLINE void to_quads(quad q[QUADS], vec x) {
    q[0] = _mm256_castps256_ps128(x), q[1] = _mm256_extractf128_ps(x, 1);
}

INLINE vec zip(vec a, vec b, bool upper) {
    return upper ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
}

#else
INLINE vec from_quads(const quad q[QUADS]) {
    return load(q);
}

INLINE void to_quads(quad q[QUADS], vec x) {
    store(q, x);
}

INLINE vec zip(vec a, vec b, bool upper) {
    vec result = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = (lane % 2 ? b : a)[lane / QUAD * QUAD + 2 * upper + lane % QUAD / 2];
    return result;
}

#endif

INLINE void transpose_quads(vec v[QUAD]) {
    vec a = zip(v[0], v[2], false), b = zip(v[1], v[3], false);
    vec c = zip(v[0], v[2], true), d = zip(v[1], v[3], true);
    v[0] = zip(a, b, false), v[1] = zip(a, b, true), v[2] = zip(c, d, false), v[3] = zip(c, d, true);
}

INLINE quad load_quad(const float *from, int width) {
    if (width == QUAD) return *(const unaligned_quad *)from;
    return (quad){from[0], width > 1 ? from[1] : 0, width > 2 ? from[2] : 0, 0};
}

INLINE void store_quad(float *to, quad x, int width) {
    if (width == QUAD) *(unaligned_quad *)to = x;
    UNROLLED
    for (int i = 0; i < width % QUAD; i++) to[i] = x[i];
}

// The sums of four vectors' lanes.
INLINE quad add_across_each(const vec v[QUAD]) {
    vec even = zip(v[0], v[2], false) + zip(v[0], v[2], true),
        odd = zip(v[1], v[3], false) + zip(v[1], v[3], true);
    quad parts[QUADS];
    to_quads(parts, zip(even, odd, false) + zip(even, odd, true));
    UNROLLED
    for (int i = 1; i < QUADS; i++) parts[0] += parts[i];
    return parts[0];
}

#endif
