// The exponential and the logarithm, to within a few units in the last place, on the ranges that softmax needs.
#ifndef VG_KERNELS_CPU_SIMD_FUNCTIONS_H
#define VG_KERNELS_CPU_SIMD_FUNCTIONS_H

#include "kernels/cpu/simd/vector.h"

enum { MANTISSA_BITS = BY_TYPE(23, 52), EXPONENT_BIAS = BY_TYPE(127, 1023) };

// Adding this rounds to a whole number, which then sits in the low bits of the sum.
static const real round_to_whole = BY_TYPE(0x1.8p23F, 0x1.8p52);

// ln 2 in two parts, the first so short that its product with an exponent is exact.
static const real ln2_high = BY_TYPE(0x1.63p-1F, 0x1.62e42feep-1);
static const real ln2_low = BY_TYPE(-2.12194440e-4F, 1.90821492927058770002e-10);

// For x <= 0 or NaN. Results too small to be normal numbers become 0.
INLINE vec exp_of_negative(vec x) {
    static const double inverse_factorials[] = {
        1,         1,          1. / 2,      1. / 6,       1. / 24,       1. / 120,       1. / 720,
        1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    enum { DEGREE = BY_TYPE(7, 13) };
    int_vec underflows = x < (real)BY_TYPE(-86.5, -707.5);
    x = choose(underflows, (vec){0}, x);
    vec shifted = fused(x, broadcast((real)M_LOG2E), broadcast(round_to_whole)),
        exponent = shifted - round_to_whole;
    vec rest = fused(exponent, broadcast(-ln2_low), fused(exponent, broadcast(-ln2_high), x));
    vec series = broadcast((real)inverse_factorials[DEGREE]);
    UNROLLED
    for (int power = DEGREE - 1; power >= 0; power--)
        series = fused(series, rest, broadcast((real)inverse_factorials[power]));
    vec scale = (vec)(((bit_vec)shifted + (lane_bits)EXPONENT_BIAS) << (lane_bits)MANTISSA_BITS);
    return choose(underflows, (vec){0}, series * scale);
}

// For finite x >= 1 or NaN. With x = m 2^e and m within sqrt 2 of 1, ln m = 2 atanh((m - 1) / (m + 1)).
INLINE vec log_of_at_least_one(vec x) {
    enum { TERMS = BY_TYPE(5, 11) };
    bit_vec whole = ((bit_vec)x - (bit_vec)broadcast((real)M_SQRT1_2)) >> (lane_bits)MANTISSA_BITS;
    vec m = (vec)((bit_vec)x - (whole << (lane_bits)MANTISSA_BITS));
    vec exponent = (vec)((bit_vec)broadcast(round_to_whole) + whole) - round_to_whole;
    vec z = (m - 1) / (m + 1), series = {0};
    UNROLLED
    for (int term = TERMS - 1; term >= 0; term--)
        series = fused(series, z * z, broadcast(2 / (real)(2 * term + 1)));
    return choose(x >= 1, fused(exponent, broadcast((real)M_LN2), series * z), x);
}

#endif
