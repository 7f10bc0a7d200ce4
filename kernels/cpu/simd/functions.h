// Elementary functions, to within a few units in the last place unless a comment says otherwise.
#ifndef VG_KERNELS_CPU_SIMD_FUNCTIONS_H
#define VG_KERNELS_CPU_SIMD_FUNCTIONS_H

#include <float.h>

#include "kernels/cpu/simd/vector.h"

enum { MANTISSA_BITS = BY_TYPE(23, 52), EXPONENT_BIAS = BY_TYPE(127, 1023) };

// Adding this rounds to a whole number, which then sits in the low bits of the sum.
static const real round_to_whole = BY_TYPE(0x1.8p23F, 0x1.8p52);

// ln 2 in two parts, the first so short that its product with an exponent is exact.
static const real ln2_high = BY_TYPE(0x1.63p-1F, 0x1.62e42feep-1);
static const real ln2_low = BY_TYPE(-2.12194440e-4F, 1.90821492927058770002e-10);

INLINE vec magnitude(vec x) {
    return (vec)((bit_vec)x & ~(bit_vec)broadcast((real)-0.0));
}

// 0 for NaN.
INLINE vec sign(vec x) {
    return only_where(x > 0, broadcast(1)) - only_where(x < 0, broadcast(1));
}

// For a whole number that is the exponent of a normal number.
INLINE vec power_of_two(vec exponent) {
    return (vec)(((bit_vec)(exponent + round_to_whole) + (lane_bits)EXPONENT_BIAS) << (lane_bits)MANTISSA_BITS);
}

// exp(x) = 2^exponent (1 + rest slope).
typedef struct exponential {
    vec exponent, rest, slope;
} exponential;

INLINE exponential split_exponential(vec x) {
    static const double inverse_factorials[] = {
        1,         1,          1. / 2,      1. / 6,       1. / 24,       1. / 120,       1. / 720,
        1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    enum { DEGREE = BY_TYPE(7, 13) };
    vec exponent = fused(x, broadcast((real)M_LOG2E), broadcast(round_to_whole)) - round_to_whole;
    vec rest = fused(exponent, broadcast(-ln2_low), fused(exponent, broadcast(-ln2_high), x));
    vec slope = broadcast((real)inverse_factorials[DEGREE]);
    UNROLLED
    for (int power = DEGREE - 1; power >= 1; power--)
        slope = fused(slope, rest, broadcast((real)inverse_factorials[power]));
    return (exponential){exponent, rest, slope};
}

static const real least_normal_logarithm = BY_TYPE(-86.5F, -707.5);

// For x <= 0 or NaN. Results too small to be normal numbers become 0.
INLINE vec exp_of_negative(vec x) {
    int_vec in_range = ~(x < least_normal_logarithm);
    exponential e = split_exponential(only_where(in_range, x));
    return only_where(in_range, fused(e.slope, e.rest, broadcast(1)) * power_of_two(e.exponent));
}

// exp(x) - 1 for x <= 0 or NaN.
INLINE vec expm1_of_negative(vec x) {
    exponential e = split_exponential(choose(x < least_normal_logarithm, broadcast(least_normal_logarithm), x));
    vec scale = power_of_two(e.exponent);
    return fused(e.slope * e.rest, scale, scale - 1);
}

// Scales in two steps, so that the result overflows and underflows as it should.
INLINE vec exp_of_any(vec x) {
    const real limit = BY_TYPE(110, 750);
    exponential e =
        split_exponential(choose(x < -limit, broadcast(-limit), choose(x > limit, broadcast(limit), x)));
    vec half = fused(e.exponent, broadcast(0.5F), broadcast(round_to_whole)) - round_to_whole;
    return fused(e.slope, e.rest, broadcast(1)) * power_of_two(half) * power_of_two(e.exponent - half);
}

// ln((1 + z) / (1 - z)) = 2 atanh z, by as many terms of its series.
INLINE vec log_of_ratio(vec z, int terms) {
    vec series = {0};
    UNROLLED
    for (int term = terms - 1; term >= 0; term--)
        series = fused(series, z * z, broadcast(2 / (real)(2 * term + 1)));
    return series * z;
}

// For a positive normal number, or NaN. It is split as m 2^e, with m within sqrt 2 of 1.
INLINE vec log_of_normal(vec x) {
    const bit_vec one = (bit_vec)broadcast(1);
    bit_vec biased = ((bit_vec)x + (one - (bit_vec)broadcast((real)M_SQRT1_2))) >> (lane_bits)MANTISSA_BITS;
    vec m = (vec)((bit_vec)x + one - (biased << (lane_bits)MANTISSA_BITS));
    vec exponent = (vec)((bit_vec)broadcast(round_to_whole) + biased) - (round_to_whole + (real)EXPONENT_BIAS);
    return choose(x > 0,
                  fused(exponent, broadcast((real)M_LN2), log_of_ratio((m - 1) / (m + 1), BY_TYPE(5, 11))), x);
}

INLINE vec log_of_any(vec x) {
    int_vec is_tiny = x < BY_TYPE(FLT_MIN, DBL_MIN);
    vec result = log_of_normal(choose(is_tiny, x * (real)0x1p64, x)) -
                 only_where(is_tiny, broadcast((real)(64 * M_LN2)));
    vec outside = choose(x == 0, broadcast(-INFINITY), choose(x < 0, broadcast(NAN), x));
    return choose((x > 0) & (x < INFINITY), result, outside);
}

// ln(1 + x) for x from -1/2 to 1.
INLINE vec log1p_of_small(vec x) {
    return log_of_ratio(x / (2 + x), BY_TYPE(7, 16));
}

// x^k for a finite k, with the special cases of C's pow. The error grows with |k ln x|.
static vec general_power(vec x, double k) {
    double size = k < 0 ? -k : k;
    bool is_whole = size >= 0x1p53 || size == (double)(int64_t)size;
    if (size > 16 && is_whole) {
        for (int lane = 0; lane < LANES; lane++) x[lane] = (real)pow(x[lane], k);
        return x;
    }
    if (!is_whole) x = choose(x == -INFINITY, -x, x) + 0;
    if (size > 16 || 2 * size != (int)(2 * size)) return exp_of_any((real)k * log_of_any(x));
    vec result = is_whole ? broadcast(1) : square_root(x);
    for (int bits = (int)size; bits; bits /= 2, x *= x)
        if (bits % 2) result *= x;
    return k < 0 ? 1 / result : result;
}

// A square and its derivative are common, and need no call.
INLINE vec power(vec x, double k) {
    return k == 2 ? x * x : k == 1 ? x : general_power(x, k);
}

INLINE vec sigmoid(vec x) {
    vec small = exp_of_negative(-magnitude(x));
    return choose(x > 0, broadcast(1), small) / (1 + small);
}

INLINE vec hyperbolic_tangent(vec x) {
    vec e = expm1_of_negative(-2 * magnitude(x));
    return (vec)((bit_vec)magnitude(e / (2 + e)) | ((bit_vec)x ^ (bit_vec)magnitude(x)));
}

// The standard normal distribution, given bell = exp(-x^2 / 2). In f32 its tail is bell t P(t), where
// t = 1 / (1 + 0.3 |x|) and P is a least-squares fit whose relative error is below 2e-7 up to |x| = 14.
INLINE vec normal_cdf(vec x, vec bell) {
    static const float fit[] = {0.119625871F,   0.120812099F, 0.0995140032F, 0.130003404F,
                                -0.0566420608F, 0.20981651F,  -0.159352787F, 0.0362229567F};
    if (REAL_BITS == 64) {
        for (int lane = 0; lane < LANES; lane++) x[lane] = (real)(erfc(-x[lane] * M_SQRT1_2) / 2);
        return x;
    }
    vec t = 1 / fused(magnitude(x), broadcast(0.3F), broadcast(1)),
        series = broadcast(fit[VG_COUNT_OF(fit) - 1]);
    UNROLLED
    for (int i = VG_COUNT_OF(fit) - 2; i >= 0; i--) series = fused(series, t, broadcast(fit[i]));
    vec tail = bell * t * series;
    return choose(x > 0, 1 - tail, tail);
}

#endif
