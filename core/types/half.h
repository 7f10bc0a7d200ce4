// IEEE 754 half precision.
#ifndef VG_CORE_TYPES_HALF_H
#define VG_CORE_TYPES_HALF_H

#include <math.h>
#include <stdint.h>

#define VG_LARGEST_HALF 65504.0F

static inline float vg_from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                      : exponent == 0 ? (float)fraction * 0x1p-24F
                                      : (float)(1024 + fraction) * 0x1p-25F * (float)(1 << exponent);
    return bits >> 15 ? -magnitude : magnitude;
}

// The largest finite half that is at most `value`, or zero. Adding one to the bits gives the next.
static inline uint16_t vg_half_below(float value) {
    if (!(value >= 0x1p-14F)) return value > 0 ? (uint16_t)(value * 0x1p24F) : 0;
    int exponent;
    float fraction = frexpf(fminf(value, VG_LARGEST_HALF), &exponent);
    return (uint16_t)((exponent + 14) << 10 | ((int)(fraction * 2048) - 1024));
}

#endif
