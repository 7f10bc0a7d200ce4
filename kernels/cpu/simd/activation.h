// The part of a norm and its activation that each element needs alone. Whatever applies a formula of
// core/backend/formula.h uses these, so that all give the same bits.
#ifndef VG_KERNELS_CPU_SIMD_ACTIVATION_H
#define VG_KERNELS_CPU_SIMD_ACTIVATION_H

#include "kernels/cpu/simd/vector.h"

typedef struct channel_factors {
    vec mean, slope, shift;
} channel_factors;

// `factors` has three rows, `step` elements apart, with `left` more channels in each.
INLINE channel_factors load_factors(const real *factors, int64_t step, int64_t left) {
    return (channel_factors){load_up_to(factors, left), load_up_to(factors + step, left),
                             load_up_to(factors + 2 * step, left)};
}

INLINE vec normalize(vec x, channel_factors factors) {
    return fused(x - factors.mean, factors.slope, factors.shift);
}

// `value` as the activation passes it on, where the activation's input is `z`.
INLINE vec activate(vg_map_function function, vec leak, vec value, vec z) {
    if (function == VG_MAP_RELU) return only_where(~(z <= 0), value);
    return function == VG_MAP_LEAKY_RELU ? choose(z > 0, value, value * leak) : value;
}

INLINE void normalize_columns(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows,
                              int64_t columns, int64_t width, channel_factors factors, vg_map_function function,
                              vec leak) {
    for (int64_t row = 0; row < rows; row++, to += to_step, from += from_step) {
        vec z = normalize(load_up_to((const real *)from, columns), factors);
        store_up_to((real *)to, activate(function, leak, z, z), width);
    }
}

enum { MOST_FLAT_COLUMNS = 64 };

// Rows that are no whole vectors, but have no gaps on either side, are one flat array. Its factors repeat, so a
// vector finds its own at some place in a table that goes a vector beyond the last channel.
static void normalize_flat(real *to, const real *from, int64_t count, int64_t columns, vg_grid all_factors,
                           vg_map_function function, vec leak) {
    enum { PITCH = MOST_FLAT_COLUMNS + 2 * LANES };
    real table[3 * PITCH];
    for (int row = 0; row < 3; row++) {
        const real *factors = (const real *)(all_factors.data + row * all_factors.row_step);
        for (int64_t i = 0, c = 0; i < columns + LANES; i++, c = c + 1 < columns ? c + 1 : 0)
            table[row * PITCH + i] = factors[c];
    }
    const int64_t advance = LANES % columns;
    for (int64_t i = 0, c = 0; i < count; i += LANES, c += advance - (c + advance < columns ? 0 : columns)) {
        vec z = normalize(load_up_to(from + i, count - i), load_factors(table + c, PITCH, LANES));
        store_up_to(to + i, activate(function, leak, z, z), count - i);
    }
}

// A few rows at a time, so that the factors stay in registers while memory is read nearly in order.
static void pack_normalized(vg_grid target, vg_grid source, int64_t rows, int64_t columns, int64_t width,
                            vg_grid all_factors, const vg_map *activation) {
    enum { BLOCK_ROWS = 16, FEWEST_FLAT_ROWS = 128 };
    const vg_map_function function = activation->function;
    const vec leak = broadcast((real)activation->constant);
    const int64_t row_bytes = columns * (int64_t)sizeof(real);
    if (columns % LANES && columns <= MOST_FLAT_COLUMNS && rows >= FEWEST_FLAT_ROWS &&
        target.row_step == row_bytes && source.row_step == row_bytes) {
        normalize_flat((real *)target.data, (const real *)source.data, rows * columns, columns, all_factors,
                       function, leak);
        return;
    }
    for (int64_t first = 0; first < rows; first += BLOCK_ROWS) {
        int64_t count = vg_min(BLOCK_ROWS, rows - first);
        for (int64_t j = 0; j < columns; j += LANES) {
            char *to = target.data + first * target.row_step + j * sizeof(real);
            const char *from = source.data + first * source.row_step + j * sizeof(real);
            channel_factors factors = load_factors((const real *)all_factors.data + j,
                                                   all_factors.row_step / (int64_t)sizeof(real), columns - j);
            if (columns - j >= LANES && function == VG_MAP_LEAKY_RELU)
                normalize_columns(to, target.row_step, from, source.row_step, count, LANES, LANES, factors,
                                  VG_MAP_LEAKY_RELU, leak);
            else if (columns - j >= LANES && function == VG_MAP_RELU)
                normalize_columns(to, target.row_step, from, source.row_step, count, LANES, LANES, factors,
                                  VG_MAP_RELU, leak);
            else
                normalize_columns(to, target.row_step, from, source.row_step, count, columns - j, width - j,
                                  factors, function, leak);
        }
    }
}

#endif
