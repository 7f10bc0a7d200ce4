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

// For a `size` whose sign bit is clear.
INLINE vec with_sign_of(vec size, vec x) {
    return (vec)((bit_vec)size | ((bit_vec)x ^ (bit_vec)magnitude(x)));
}

// A half goes to the even neighbour. From `large` on, every number is whole.
INLINE vec round_to_nearest(vec x) {
    const real large = BY_TYPE(0x1p23F, 0x1p52);
    vec size = magnitude(x);
    return choose(size < large, with_sign_of((size + large) - large, x), x);
}

INLINE vec round_down(vec x) {
#if VECTOR_BYTES == 32 && defined(__AVX2__)
    return BY_TYPE(_mm256_floor_ps(x), _mm256_floor_pd(x));
#else
    vec nearest = round_to_nearest(x);
    return nearest - only_where(nearest > x, broadcast(1));
#endif
}

// The sum of coefficients[i] x^i for i below `count`.
INLINE vec polynomial(vec x, const double *coefficients, int count) {
    vec sum = broadcast((real)coefficients[count - 1]);
    UNROLLED
    for (int i = count - 2; i >= 0; i--) sum = fused(sum, x, broadcast((real)coefficients[i]));
    return sum;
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
    return with_sign_of(magnitude(e / (2 + e)), x);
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

// Below 1/2 it is the Taylor series. Above, it is 1 - exp(-x^2) P(u), where u = (x - 3) / (x + 3) and P
// interpolates at Chebyshev's nodes, from 1/2 to where the result rounds to 1: 4 in f32, and 6 in f64.
INLINE vec error_function(vec x) {
    static const double series[] = {1,           -1. / 3,       1. / 10,       -1. / 42,
                                    1. / 216,    -1. / 1320,    1. / 9360,     -1. / 75600,
                                    1. / 685440, -1. / 6894720, 1. / 76204800, -1. / 918086400};
    static const double fit_f32[] = {0.179001155,  -0.326233514,  0.245602682,   -0.150124046,
                                     0.0716920694, -0.0240642814, 0.00524913119, 0.00195771123};
    static const double fit_f64[] = {0.17900115118138996,     -0.3262335600430372,    0.24560380171233046,
                                     -0.15011593650077584,    0.07166583719802848,    -0.024392499318683692,
                                     0.004269136330597769,    0.0007077464357210289,  -0.0005970619034531762,
                                     4.5255423969919495e-05,  6.405618098971091e-05,  -1.2862334869859669e-05,
                                     -7.978221117888306e-06,  2.1308742467012287e-06, 1.2705598670340253e-06,
                                     -3.0371733895345433e-07, -3.000753532160522e-07, -5.78563159403392e-08};
    const real limit = BY_TYPE(4, 6);
    vec size = choose(magnitude(x) > limit, broadcast(limit), magnitude(x));
    vec small = size * (real)M_2_SQRTPI * polynomial(size * size, series, BY_TYPE(6, VG_COUNT_OF(series)));
    vec u = (size - 3) / (size + 3);
    vec scaled_tail = REAL_BITS == 32 ? polynomial(u, fit_f32, VG_COUNT_OF(fit_f32))
                                      : polynomial(u, fit_f64, VG_COUNT_OF(fit_f64));
    return with_sign_of(choose(size < (real)0.5, small, 1 - exp_of_negative(-size * size) * scaled_tail), x);
}

// For the lanes that are set.
static __attribute__((noinline)) vec exact_sine(vec result, int_vec lanes, vec x, int quarter_turns) {
    for (int lane = 0; lane < LANES; lane++)
        if (lanes[lane]) result[lane] = (real)(quarter_turns ? cos(x[lane]) : sin(x[lane]));
    return result;
}

// sin(x + quarter_turns pi / 2), which for one quarter turn is the cosine. The angle is split as n pi / 2 +
// rest, and n modulo 4 picks the series and the sign. pi / 2 has four parts, the first three so short that
// their products with n are exact up to `limit`. Larger angles are rare, and are left to the C library.
static __attribute__((noinline)) vec sine(vec x, int quarter_turns) {
    static const real half_pi[] = {BY_TYPE(0x1.92p0F, 0x1.921fb544p0), BY_TYPE(0x1.fb4p-12F, 0x1.0b4611a6p-34),
                                   BY_TYPE(0x1.444p-24F, 0x1.3198a2ep-69),
                                   BY_TYPE(0x1.68c234p-39F, 0x1.b839a252049c1p-104)};
    static const double sine_series[] = {1,
                                         -1. / 6,
                                         1. / 120,
                                         -1. / 5040,
                                         1. / 362880,
                                         -1. / 39916800,
                                         1. / 6227020800,
                                         -1. / 1307674368000,
                                         1. / 355687428096000};
    static const double cosine_series[] = {1,
                                           -1. / 2,
                                           1. / 24,
                                           -1. / 720,
                                           1. / 40320,
                                           -1. / 3628800,
                                           1. / 479001600,
                                           -1. / 87178291200,
                                           1. / 20922789888000};
    enum { TERMS = BY_TYPE(5, 9) };
    const real limit = BY_TYPE(6400, 1.6e6);
    vec shifted = fused(x, broadcast((real)M_2_PI), broadcast(round_to_whole)), n = shifted - round_to_whole,
        rest = x;
    UNROLLED
    for (int i = 0; i < VG_COUNT_OF(half_pi); i++) rest = fused(n, broadcast(-half_pi[i]), rest);
    bit_vec quadrant = (bit_vec)shifted + (lane_bits)quarter_turns;
    vec result = choose((quadrant & 1) != 0, polynomial(rest * rest, cosine_series, TERMS),
                        rest * polynomial(rest * rest, sine_series, TERMS));
    result = (vec)((bit_vec)result ^ ((quadrant & 2) << (lane_bits)(REAL_BITS - 2)));
    int_vec is_large = magnitude(x) > limit;
    return add_across(only_where(is_large, broadcast(1))) > 0 ? exact_sine(result, is_large, x, quarter_turns)
                                                              : result;
}

#endif
