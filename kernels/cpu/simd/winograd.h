// Winograd's transforms on one axis (vg_transform in cpu.h), each on whole vectors of channels.
//
// F(m, r) evaluates at m + r - 1 points, in this order: +a, -a, then +b, -b if there are five or six, then
// infinity, then 0 if their number is even. With three or four points a = 1. Otherwise a = 2/3 and b = 3/2,
// which in f32 is ten times as accurate as 1 and 2. Seven points would be ten times less accurate again.
#ifndef VG_KERNELS_CPU_SIMD_WINOGRAD_H
#define VG_KERNELS_CPU_SIMD_WINOGRAD_H

#include "kernels/cpu/simd/vector.h"

typedef vec line_values[VG_MOST_POINTS];

// Runs CALL(points, values) with both as constants, so that each size gets a loop of its own. A transform of
// inputs depends on its points alone, so it passes INPUT_VALUES, and the other cases are not compiled.
// clang-format off
#define SWITCH_ON_SIZES(points, values, CALL) \
    if ((points) == 1) CALL(1, 1);            \
    else if ((values) == 2 && (points) == 3) CALL(3, 2); \
    else if ((values) == 2 && (points) == 4) CALL(4, 2); \
    else if ((values) == 2 && (points) == 5) CALL(5, 2); \
    else if ((values) == 2) CALL(6, 2);                  \
    else if ((values) == 3 && (points) == 4) CALL(4, 3); \
    else if ((values) == 3 && (points) == 5) CALL(5, 3); \
    else if ((values) == 3) CALL(6, 3);                  \
    else if ((values) == 4 && (points) == 5) CALL(5, 4); \
    else if ((values) == 4) CALL(6, 4);                  \
    else CALL(6, 5);
// clang-format on
enum { INPUT_VALUES = 2 };

INLINE int values_taken(vg_transform_kind kind, int points, int values) {
    return kind == VG_TRANSFORM_INPUT ? points : values;
}

INLINE int pairs_among(int points) {
    return (points - 1) / 2;
}

INLINE double pair_point(int points, int pair) {
    return points < 5 ? 1 : pair == 0 ? 2.0 / 3 : 1.5;
}

INLINE vec point_power(int points, int pair, int exponent) {
    double x = pair_point(points, pair), even = exponent < 2 ? 1 : exponent < 4 ? x * x : x * x * x * x;
    return broadcast((real)(exponent % 2 ? even * x : even));
}

// The factor of Lagrange's polynomial for the point: one over the product of its distances from the others.
INLINE real point_scale(int points, int point) {
    if (point == 2 * pairs_among(points)) return 1;
    if (point > 2 * pairs_among(points)) return points < 5 ? -1 : 1;
    double x = pair_point(points, point / 2) * (point % 2 ? -1 : 1), other = pair_point(points, 1 - point / 2);
    return (real)(1 / (2 * x * (points % 2 ? 1 : x) * (points < 5 ? 1 : x * x - other * other)));
}

// The polynomial whose roots are all the pairs, as weights on neighbouring values. a b = 1.
INLINE vec through_all_pairs(const vec *d, int points) {
    if (points < 5) return d[2] - d[0];
    double a = pair_point(points, 0), b = pair_point(points, 1);
    return fused(broadcast((real) - (a * a + b * b)), d[2], d[0] + d[4]);
}

INLINE void transform_input(line_values to, const line_values from, int points) {
    const int pairs = pairs_among(points), has_zero = 1 - points % 2;
    const vec *d = from + has_zero;
    const int unequal_pairs = pairs == 2 ? 2 : 0;
    if (pairs == 1) to[0] = d[1] + d[0], to[1] = d[1] - d[0];
    UNROLLED
    for (int pair = 0; pair < unequal_pairs; pair++) {
        vec x = point_power(points, pair, 1), other_squared = point_power(points, 1 - pair, 2);
        vec even = fused(-other_squared, d[0], d[2]), odd = fused(-other_squared, d[1], d[3]);
        to[2 * pair] = fused(x, even, odd);
        to[2 * pair + 1] = fused(-x, even, odd);
    }
    to[2 * pairs] = through_all_pairs(d, points);
    if (has_zero) to[points - 1] = through_all_pairs(from, points);
}

// The polynomial with these `values` as coefficients, at each point.
INLINE void evaluate_at_points(line_values to, const line_values from, int points, int values) {
    const int pairs = pairs_among(points);
    UNROLLED
    for (int pair = 0; pair < pairs; pair++) {
        vec even = from[0], odd = from[1], x = point_power(points, pair, 1);
        UNROLLED
        for (int i = 2; i < values; i++) {
            vec *sum = i % 2 ? &odd : &even;
            *sum = fused(point_power(points, pair, i - i % 2), from[i], *sum);
        }
        to[2 * pair] = fused(x, odd, even);
        to[2 * pair + 1] = fused(-x, odd, even);
    }
    to[2 * pairs] = from[values - 1];
    if (points % 2 == 0) to[points - 1] = from[0];
}

// The transpose of that.
INLINE void gather_from_points(line_values to, const line_values from, int points, int values) {
    const int pairs = pairs_among(points);
    UNROLLED
    for (int i = 0; i < values; i++) {
        bool takes_infinity = i == values - 1, takes_zero = i == 0 && points % 2 == 0;
        vec sum = from[takes_zero ? points - 1 : 2 * pairs];
        UNROLLED
        for (int pair = 0; pair < pairs; pair++) {
            vec both = i % 2 ? from[2 * pair] - from[2 * pair + 1] : from[2 * pair] + from[2 * pair + 1];
            vec power = point_power(points, pair, i);
            if (pair == 0 && !takes_infinity && !takes_zero)
                sum = power * both;
            else
                sum = i == 0 ? sum + both : fused(power, both, sum);
        }
        to[i] = sum;
    }
}

INLINE void scale_points(line_values values, int points) {
    UNROLLED
    for (int point = 0; point < points; point++) values[point] *= point_scale(points, point);
}

INLINE void transform_values(line_values to, line_values from, vg_transform_kind kind, int points, int values) {
    if (kind == VG_TRANSFORM_FILTER_GRAD) scale_points(from, points);
    if (points == 1)
        to[0] = from[0];
    else if (kind == VG_TRANSFORM_INPUT)
        transform_input(to, from, points);
    else if (vg_transform_gathers(kind))
        gather_from_points(to, from, points, values);
    else
        evaluate_at_points(to, from, points, values);
    if (kind == VG_TRANSFORM_FILTER) scale_points(to, points);
}

INLINE void transform_vectors(char *target, int64_t target_step, const char *source, int64_t source_step,
                              vg_transform_kind kind, int points, int values) {
    const bool gathers = vg_transform_gathers(kind);
    const int loaded = gathers ? points : values, stored = gathers ? values : points;
    line_values from, to;
    UNROLLED
    for (int i = 0; i < loaded; i++) {
        from[i] = load(source + i * source_step);
        KEEP_IN_REGISTER(from[i]);
    }
    transform_values(to, from, kind, points, values);
    UNROLLED
    for (int i = 0; i < stored; i++) store(target + i * target_step, to[i]);
}

INLINE void transform_lines(const vg_transform *t, vg_transform_kind kind, int points, int values) {
    const vg_lines from = vg_transform_gathers(kind) ? t->at_points : t->plain;
    const vg_lines to = vg_transform_gathers(kind) ? t->plain : t->at_points;
    const int64_t run_bytes = t->run_bytes, inner = t->counts[1];
    for (int64_t i = 0; i < t->counts[0]; i++) {
        const char *source = from.data + i * from.steps[0];
        char *target = to.data + i * to.steps[0];
        for (int64_t j = 0; j < inner; j++) {
            for (const char *end = source + run_bytes; source != end;
                 source += sizeof(vec), target += sizeof(vec)) {
                __asm__("" : "+r"(source), "+r"(target)); // or the compiler keeps a pointer for every line
                transform_vectors(target, to.line_step, source, from.line_step, kind, points, values);
            }
            source += from.steps[1] - run_bytes;
            target += to.steps[1] - run_bytes;
        }
    }
}

INLINE void transform_of_kind(const vg_transform *t, vg_transform_kind kind) {
#define TRANSFORM(points, values) transform_lines(t, kind, points, values_taken(kind, points, values))
    SWITCH_ON_SIZES(t->points, kind == VG_TRANSFORM_INPUT ? INPUT_VALUES : t->values, TRANSFORM)
#undef TRANSFORM
}

static inline void transform(const vg_transform *t) {
    if (t->points == 1 && t->plain.data == t->at_points.data) return;
    switch (t->kind) {
    case VG_TRANSFORM_INPUT: transform_of_kind(t, VG_TRANSFORM_INPUT); break;
    case VG_TRANSFORM_FILTER: transform_of_kind(t, VG_TRANSFORM_FILTER); break;
    case VG_TRANSFORM_OUTPUT_GRAD: transform_of_kind(t, VG_TRANSFORM_OUTPUT_GRAD); break;
    case VG_TRANSFORM_OUTPUT: transform_of_kind(t, VG_TRANSFORM_OUTPUT); break;
    case VG_TRANSFORM_FILTER_GRAD: transform_of_kind(t, VG_TRANSFORM_FILTER_GRAD); break;
    }
}

#endif
