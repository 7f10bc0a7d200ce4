// Sums that many threads add to in any order, and that still have the same bits on every run.
//
// A floating-point sum depends on the order of its terms, but an integer sum does not. So a kernel makes its
// terms twice. In pass 0, each sum learns the largest exponent among its own terms. In pass 1, each term is
// scaled by the power of two that brings that largest one just below 2^term_bits, rounded to an integer, and
// added. The host picks term_bits so that even all terms together cannot overflow a word. A last kernel scales
// the sums back.
//
// For example, with term_bits = 40 and the terms 3, 0.1 and -1.5: all are below 2^2, so they are added as
// multiples of 2^-38. A neighbouring sum whose terms are near 1e-30 has its own scale, and is just as exact.
//
// In f64 a second word takes what the rounding left over. Where a term is not finite, the finite ones do not
// matter, and the first word only notes which infinities there were; NaN counts as both.
#include "common.cuh"

#ifdef REAL_IS_FLOAT
enum { WORDS = 1, BIAS = 127 };

INLINE unsigned exponent_of(float value) {
    return __float_as_uint(value) >> 23 & 0xFF;
}

INLINE float two_to_the(int power) {
    return __uint_as_float((unsigned)(power + BIAS) << 23);
}
#else
enum { WORDS = 2, BIAS = 1023 };

INLINE unsigned exponent_of(double value) {
    return (unsigned)(__double_as_longlong(value) >> 52) & 0x7FF;
}

INLINE double two_to_the(int power) {
    return __longlong_as_double((long long)(power + BIAS) << 52);
}
#endif

enum { NOT_FINITE = 2 * BIAS + 1, PLUS_INFINITY = 1, MINUS_INFINITY = 2 };

// In two steps, because 2^power itself may be out of range.
INLINE real scaled_by(real value, int power) {
    return value * two_to_the(power >> 1) * two_to_the(power - (power >> 1));
}

INLINE int scale_of(const vg_fixed_sums &sums, unsigned exponent) {
    return sums.term_bits - ((int)exponent - BIAS + 1);
}

INLINE void add_term(const vg_fixed_sums &sums, vg_index place, real term) {
    if (term == 0) return;
    if (sums.pass == 0) {
        atomicMax(sums.exponents + place, exponent_of(term));
        return;
    }
    unsigned long long *words = sums.words + WORDS * place;
    unsigned exponent = sums.exponents[place];
    if (exponent == NOT_FINITE) {
        if (exponent_of(term) == NOT_FINITE)
            atomicOr(words, (term < 0 ? 0 : PLUS_INFINITY) | (term > 0 ? 0 : MINUS_INFINITY));
        return;
    }
    real scaled = scaled_by(term, scale_of(sums, exponent)), whole = rint(scaled);
    atomicAdd(words, (unsigned long long)(long long)whole);
    if (WORDS == 2)
        atomicAdd(words + 1,
                  (unsigned long long)(long long)rint((scaled - whole) * two_to_the(sums.term_bits)));
}

INLINE real sum_at(const vg_fixed_sums &sums, vg_index place) {
    const long long *words = (const long long *)sums.words + WORDS * place;
    unsigned exponent = sums.exponents[place];
    if (exponent == NOT_FINITE) {
        real infinity = two_to_the(BIAS + 1);
        return (words[0] & PLUS_INFINITY ? infinity : 0) - (words[0] & MINUS_INFINITY ? infinity : 0);
    }
    real sum = (real)words[0];
    if (WORDS == 2) sum += (real)words[1] * two_to_the(-sums.term_bits);
    return scaled_by(sum, -scale_of(sums, exponent));
}
