// Small integer helpers for sizes and offsets.
#ifndef VG_CORE_ARITHMETIC_H
#define VG_CORE_ARITHMETIC_H

#include <stdint.h>

#define VG_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t vg_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t vg_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t vg_clamp_int(int64_t value, int64_t low, int64_t high) {
    return vg_max(low, vg_min(value, high));
}

// Both divisions take a numerator of any sign and a positive divisor.
static inline int64_t vg_floor_div(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

static inline int64_t vg_ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b > 0);
}

static inline int64_t vg_round_up(int64_t value, int64_t multiple) {
    return vg_ceil_div(value, multiple) * multiple;
}

static inline int64_t vg_common_divisor(int64_t a, int64_t b) {
    return b ? vg_common_divisor(b, a % b) : a;
}

// The size of equal parts, none above `most`, that cover `total`.
static inline int64_t vg_even_part(int64_t total, int64_t most) {
    return vg_ceil_div(total, vg_max(1, vg_ceil_div(total, vg_max(1, most))));
}

// For sizes: an overflow gives INT64_MAX, which any limit or allocation then refuses.
static inline int64_t vg_saturating_mul(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static inline int64_t vg_volume(const int64_t size[3]) {
    return vg_saturating_mul(vg_saturating_mul(size[0], size[1]), size[2]);
}

#endif
