// The vector type and the few operations that differ between instruction sets. The rest is the compiler's
// vector arithmetic. Without a matching instruction set, any width compiles to portable code.
#ifndef VG_KERNELS_CPU_SIMD_VECTOR_H
#define VG_KERNELS_CPU_SIMD_VECTOR_H

#include <math.h>

#include "core/arithmetic.h"
#include "kernels/cpu/cpu.h"

#if REAL_BITS == 32
typedef float real;
typedef int32_t lane_int;
typedef uint32_t lane_bits;
#define BY_TYPE(for_f32, for_f64) for_f32
#else
typedef double real;
typedef int64_t lane_int;
typedef uint64_t lane_bits;
#define BY_TYPE(for_f32, for_f64) for_f64
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef lane_int int_vec __attribute__((vector_size(VECTOR_BYTES))); // also what comparisons give
typedef lane_bits bit_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t word_vec __attribute__((vector_size(VECTOR_BYTES * 32 / REAL_BITS))); // 32 bits a lane

enum { LANES = VECTOR_BYTES / sizeof(real) };

#if VECTOR_BYTES == 64 || defined(VECTOR_NEON)
enum { REGISTERS = 32 };
#else
enum { REGISTERS = 16 };
#endif

// Like f64, the portable code gets no loops that are only there for speed, which take long to compile.
#if REAL_BITS == 32 && (VECTOR_BYTES > 16 || defined(VECTOR_NEON))
#define IS_TUNED 1
#define IF_TUNED(function) function
#else
#define IS_TUNED 0
#define IF_TUNED(function) NULL
#endif

#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

// For a loaded value with several uses, which the compiler might otherwise load again for each.
#if (VECTOR_BYTES == 64 && defined(__AVX512F__)) || (VECTOR_BYTES == 32 && defined(__AVX2__))
#define KEEP_IN_REGISTER(value) __asm__("" : "+v"(value))
#else
#define KEEP_IN_REGISTER(value) (void)(value)
#endif

// Each set defines: a * b + c, the square root, and loading and storing the first `count` lanes, where
// 0 < count < LANES. Such a load gives zeros in the other lanes and touches no memory for them. So does
// load_each, which takes each lane from an offset of its own, for the lanes whose offset is negative.
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#include <immintrin.h>

INLINE vec fused(vec a, vec b, vec c) {
    return BY_TYPE(_mm512_fmadd_ps, _mm512_fmadd_pd)(a, b, c);
}

INLINE vec square_root(vec x) {
    return BY_TYPE(_mm512_sqrt_ps, _mm512_sqrt_pd)(x);
}

INLINE vec load_part(const real *from, int64_t count) {
    return BY_TYPE(_mm512_maskz_loadu_ps, _mm512_maskz_loadu_pd)((1U << count) - 1, from);
}

INLINE void store_part(real *to, vec x, int64_t count) {
    BY_TYPE(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(to, (1U << count) - 1, x);
}

INLINE vec load_each(const real *from, int_vec offsets) {
    __m512i at = (__m512i)offsets, zero = {0};
    return BY_TYPE(_mm512_mask_i32gather_ps((vec){0}, _mm512_cmpge_epi32_mask(at, zero), at, from, 4),
                   _mm512_mask_i64gather_pd((vec){0}, _mm512_cmpge_epi64_mask(at, zero), at, from, 8));
}

#elif VECTOR_BYTES == 32 && defined(__AVX2__)
#include <immintrin.h>

INLINE vec fused(vec a, vec b, vec c) {
    return BY_TYPE(_mm256_fmadd_ps, _mm256_fmadd_pd)(a, b, c);
}

INLINE vec square_root(vec x) {
    return BY_TYPE(_mm256_sqrt_ps, _mm256_sqrt_pd)(x);
}

INLINE __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count * (REAL_BITS / 32)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_part(const real *from, int64_t count) {
    return BY_TYPE(_mm256_maskload_ps, _mm256_maskload_pd)(from, first_lanes(count));
}

INLINE void store_part(real *to, vec x, int64_t count) {
    BY_TYPE(_mm256_maskstore_ps, _mm256_maskstore_pd)(to, first_lanes(count), x);
}

INLINE vec load_each(const real *from, int_vec offsets) {
    return BY_TYPE(_mm256_mask_i32gather_ps((vec){0}, from, (__m256i)offsets, (vec)~offsets, 4),
                   _mm256_mask_i64gather_pd((vec){0}, from, (__m256i)offsets, (vec)~offsets, 8));
}

#else
#ifdef VECTOR_NEON
#include <arm_neon.h>

INLINE vec fused(vec a, vec b, vec c) {
    return BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b);
}

INLINE vec square_root(vec x) {
    return BY_TYPE(vsqrtq_f32, vsqrtq_f64)(x);
}

#else

INLINE vec fused(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec square_root(vec x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = BY_TYPE(sqrtf, sqrt)(x[lane]);
    return x;
}

#endif

static vec load_part(const real *from, int64_t count) {
    vec x = {0};
    for (int lane = 0; lane < count; lane++) x[lane] = from[lane];
    return x;
}

static void store_part(real *to, vec x, int64_t count) {
    for (int lane = 0; lane < count; lane++) to[lane] = x[lane];
}

INLINE vec load_each(const real *from, int_vec offsets) {
    vec x = {0};
    for (int lane = 0; lane < LANES; lane++) x[lane] = offsets[lane] < 0 ? 0 : from[offsets[lane]];
    return x;
}

#endif

INLINE vec broadcast(real x) {
    return x - (vec){0}; // unlike adding zero, this keeps the sign of -0
}

INLINE vec load(const void *from) {
    return *(const unaligned_vec *)from;
}

INLINE void store(void *to, vec x) {
    *(unaligned_vec *)to = x;
}

// Loading and storing at the end of an array, which has `left` > 0 more elements.
INLINE vec load_up_to(const real *from, int64_t left) {
    return __builtin_expect(left >= LANES, 1) ? load(from) : load_part(from, left);
}

INLINE void store_up_to(real *to, vec x, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        store(to, x);
    else
        store_part(to, x, left);
}

INLINE vec choose(int_vec condition, vec if_true, vec if_false) {
    return (vec)((condition & (int_vec)if_true) | (~condition & (int_vec)if_false));
}

INLINE vec only_where(int_vec condition, vec x) {
    return (vec)(condition & (int_vec)x);
}

// By way of 16-byte parts, which every instruction set can extract and add.
INLINE real add_across(vec x) {
    typedef real part __attribute__((vector_size(16)));
    union {
        vec whole;
        part parts[VECTOR_BYTES / 16];
    } split = {x};
    part sum = split.parts[0];
    UNROLLED
    for (int i = 1; i < VECTOR_BYTES / 16; i++) sum += split.parts[i];
    return BY_TYPE((sum[0] + sum[2]) + (sum[1] + sum[3]), sum[0] + sum[1]);
}

INLINE const real *input(const vg_call *call, int index) {
    return vg_array_data(&call->in[index]);
}

INLINE real *output(const vg_call *call, int index) {
    return vg_array_data(&call->out[index]);
}

#endif
