// Between channels-last voxels and a row for each channel, in f32.
//
// Four channels of LANES voxels are loaded quad by quad into four vectors, and each square of 4 x 4 is
// transposed. At an edge, the last four channels and the last vector overlap those before.
#ifndef VG_KERNELS_CPU_SIMD_CHANNELS_H
#define VG_KERNELS_CPU_SIMD_CHANNELS_H

#include "kernels/cpu/simd/activation.h"
#include "kernels/cpu/simd/quads.h"

INLINE float *value_at(vg_grid grid, int64_t row, int64_t column) {
    return (float *)(grid.data + row * grid.row_step) + column;
}

// `width` channels of LANES voxels.
INLINE void split_block(vg_grid rows, vg_grid voxels, int64_t voxel, int64_t channel, int width) {
    vec v[QUAD];
    UNROLLED
    for (int i = 0; i < QUAD; i++) {
        quad parts[QUADS];
        UNROLLED
        for (int q = 0; q < QUADS; q++)
            parts[q] = load_quad(value_at(voxels, voxel + q * QUAD + i, channel), width);
        v[i] = from_quads(parts);
    }
    transpose_quads(v);
    UNROLLED
    for (int i = 0; i < width; i++) store(value_at(rows, channel + i, voxel), v[i]);
}

INLINE void join_block(vg_grid voxels, vg_grid rows, int64_t voxel, int64_t channel, int width,
                       const float *bias) {
    vec v[QUAD] = {{0}};
    UNROLLED
    for (int i = 0; i < width; i++) {
        v[i] = load(value_at(rows, channel + i, voxel));
        if (bias) v[i] += bias[channel + i];
    }
    transpose_quads(v);
    quad parts[QUAD][QUADS];
    UNROLLED
    for (int i = 0; i < QUAD; i++) to_quads(parts[i], v[i]);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        store_quad(value_at(voxels, voxel + i, channel), parts[i % QUAD][i / QUAD], width);
}

INLINE void move_blocks(vg_grid rows, vg_grid voxels, int64_t count, int64_t channels, int width,
                        const float *bias, bool joins) {
    for (int64_t j = 0; j < count; j += LANES) {
        for (int64_t c = 0; c < channels; c += QUAD) {
            int64_t voxel = vg_min(j, count - LANES), channel = vg_min(c, channels - width);
            if (joins)
                join_block(voxels, rows, voxel, channel, width, bias);
            else
                split_block(rows, voxels, voxel, channel, width);
        }
    }
}

INLINE void move_channels(vg_grid rows, vg_grid voxels, int64_t count, int64_t channels, const float *bias,
                          bool joins) {
    if (count < LANES || channels == 1) {
        for (int64_t c = 0; c < channels; c++) {
            float *row = value_at(rows, c, 0), shift = bias ? bias[c] : -0.0F;
            int64_t j = 0;
            for (; voxels.row_step == sizeof(float) && j + LANES <= count; j += LANES)
                store(joins ? value_at(voxels, j, c) : row + j,
                      joins ? load(row + j) + shift : load(value_at(voxels, j, c)));
            for (; j < count; j++)
                *(joins ? value_at(voxels, j, c) : row + j) = joins ? row[j] + shift : *value_at(voxels, j, c);
        }
    } else if (channels == 2) {
        move_blocks(rows, voxels, count, 2, 2, bias, joins);
    } else if (channels == 3) {
        move_blocks(rows, voxels, count, 3, 3, bias, joins);
    } else {
        move_blocks(rows, voxels, count, channels, QUAD, bias, joins);
    }
}

static void split_channels(vg_grid rows, vg_grid voxels, int64_t count, int64_t channels) {
    move_channels(rows, voxels, count, channels, NULL, false);
}

static void join_channels(vg_grid voxels, vg_grid rows, int64_t count, int64_t channels, const void *bias) {
    move_channels(rows, voxels, count, channels, bias, true);
}

static void normalize_rows(vg_grid rows, int64_t count, int64_t channels, vg_grid all_factors,
                           const vg_map *activation) {
    const vg_map_function function = activation->function;
    const vec leak = broadcast((real)activation->constant);
    for (int64_t c = 0; c < channels; c++) {
        channel_factors factors = {broadcast(*value_at(all_factors, 0, c)),
                                   broadcast(*value_at(all_factors, 1, c)),
                                   broadcast(*value_at(all_factors, 2, c))};
        float *row = value_at(rows, c, 0);
        for (int64_t j = 0; j < count; j += LANES) {
            vec z = normalize(load_up_to(row + j, count - j), factors);
            store_up_to(row + j, activate(function, leak, z, z), count - j);
        }
    }
}

#endif
