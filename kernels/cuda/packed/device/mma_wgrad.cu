// A convolution's weight gradient on tensor cores: for each tap, the channels of dy by those of x, summed over
// all positions.
//
// A block takes some channels of each, all taps or those of one depth, and every so-manyth tile of positions: a
// split. It stages a tile of dy and its halo of x. A warp holds M_TILES by N_TILES sums for each tap, which for
// 27 taps is one each and 108 registers. It walks down two columns, or one in TF32, and multiplies each row of
// x with the rows of dy that the taps along H pair it with. K_WARPS warps divide the columns, if channels are
// few.
//
// Positions are the inner axis of both factors, but channels are innermost in memory. ldmatrix can transpose
// bf16. TF32 is read element by element.
#include "mma.cuh"

constexpr int TAPS = BLOCKING.axes[0].taps * BLOCKING.axes[1].taps * BLOCKING.axes[2].taps;
constexpr int OUTPUTS = 16 * M_TILES * M_WARPS, INPUTS = 8 * N_TILES * N_WARPS;
constexpr int TILE_D = BLOCKING.axes[0].tile, TILE_H = BLOCKING.axes[1].tile, TILE_W = BLOCKING.axes[2].tile;
constexpr int DY = BLOCKING.halo.chunks * BLOCKING.halo.pitch, DY_PITCH = TILE_D * TILE_H * TILE_W + 4;
constexpr int COLUMNS_AT_ONCE = IS_BF16 ? 2 : 1, ROWS_AT_ONCE = BLOCKING.row_unroll;

typedef float warp_sums[TAPS][M_TILES][N_TILES][4];

struct warp_place {
    int lane, first_output, first_input, k;

    __device__ warp_place(unsigned thread) {
        unsigned warp = thread / 32;
        lane = thread % 32;
        first_input = warp % N_WARPS * 8 * N_TILES;
        first_output = warp / N_WARPS % M_WARPS * 16 * M_TILES;
        k = warp / N_WARPS / M_WARPS;
    }
};

// ---- The product ----

// Where this lane reads in the first row of a column, or of two, in bytes. In TF32, rows g and g + 8 of a tile
// of sums stand for the channels 2 g and 2 g + 1, which one load fetches.
INLINE int dy_of_lane(const warp_place &warp, int column) {
    unsigned lane = warp.lane, channel = warp.first_output + (IS_BF16 ? lane / 8 % 2 * 8 : lane / 4 * 2);
    if (IS_BF16) column += lane / 16;
    int voxel = depth_of_column(column) * TILE_H * TILE_W + width_of_column(column) + lane % (IS_BF16 ? 8 : 4);
    return (DY + channel / CHUNK * DY_PITCH + voxel) * VG_CHUNK_BYTES + channel % CHUNK * ELEMENT_BYTES;
}

INLINE int x_of_lane(const warp_place &warp, int column) {
    WITH_BLOCKING(b);
    unsigned lane = warp.lane, channel = warp.first_input + (IS_BF16 ? 0 : lane / 4);
    int voxel = IS_BF16 ? halo_of_column(column + lane / 8 % 2) + lane / 16 * b.halo.row + lane % 8
                        : halo_of_column(column) + lane % 4;
    return (channel / CHUNK * b.halo.pitch + voxel) * VG_CHUNK_BYTES + channel % CHUNK * ELEMENT_BYTES;
}

INLINE void load_dy_row(unsigned (&words)[4], int place) {
    if (IS_BF16) return load_matrices_transposed(words, place);
    FOR_UNROLLED (half, 2) {
        uint2 pair = *(const uint2 *)((const char *)staged + place + half * 4 * VG_CHUNK_BYTES);
        words[2 * half] = pair.x, words[2 * half + 1] = pair.y;
    }
}

// Two words for each of two rows, or of one.
INLINE void load_x_rows(unsigned (&words)[4], int place, bool both) {
    WITH_BLOCKING(b);
    if (IS_BF16) return load_matrices_transposed(words, place, both);
    FOR_UNROLLED (i, both ? 4 : 2)
        words[i] = *(const unsigned *)((const char *)staged + place +
                                       (i / 2 * b.halo.row + i % 2 * 4) * VG_CHUNK_BYTES);
}

INLINE void multiply_columns(warp_sums &sums, int dy, int x) {
    WITH_BLOCKING(b);
    constexpr int STRIDE = b.axes[1].stride, HALO_ROWS = b.halo.extent[1] - (TILE_H - ROWS_AT_ONCE) * STRIDE;
    constexpr int TAPS_D = b.axes[0].taps, TAPS_H = b.axes[1].taps, TAPS_W = b.axes[2].taps;
    unsigned dy_rows[ROWS_AT_ONCE][M_TILES][4];
    FOR_UNROLLED (pair, (HALO_ROWS + 1) / 2) {
        FOR_UNROLLED (half, 2) {
            int h = (2 * pair + half) / STRIDE;
            if ((2 * pair + half) % STRIDE == 0 && h < ROWS_AT_ONCE)
                FOR_UNROLLED (m, M_TILES)
                    load_dy_row(dy_rows[h][m], dy + (16 / CHUNK * m * DY_PITCH + h * TILE_W) * VG_CHUNK_BYTES);
        }
        FOR_UNROLLED (i, TAPS_D * TAPS_W * N_TILES) {
            int n = i % N_TILES, kw = i / N_TILES % TAPS_W, kd = i / N_TILES / TAPS_W;
            int place = 8 / CHUNK * n * b.halo.pitch +
                        (kd * b.axes[0].spacing * b.halo.extent[1] + 2 * pair) * b.halo.row +
                        place_of_entry(b.halo, kw * b.axes[2].spacing);
            unsigned x_rows[4];
            load_x_rows(x_rows, x + place * VG_CHUNK_BYTES, 2 * pair + 1 < HALO_ROWS);
            FOR_UNROLLED (j, 2 * TAPS_H) {
                int half = j / TAPS_H, kh = j % TAPS_H, entry = 2 * pair + half - kh * b.axes[1].spacing;
                if (entry >= 0 && entry % STRIDE == 0 && entry / STRIDE < ROWS_AT_ONCE)
                    FOR_UNROLLED (m, M_TILES)
                        multiply_add(sums[(kd * TAPS_H + kh) * TAPS_W + kw][m][n], dy_rows[entry / STRIDE][m],
                                     x_rows + 2 * half);
            }
        }
    }
}

// A turn moves on by whole planes, or along the only one. So it adds constants to the addresses.
INLINE void multiply_staged(warp_sums &sums, indices own) {
    warp_place warp(own.thread);
    constexpr int COLUMNS = TILE_D * TILE_W / 8, STEP = K_WARPS * COLUMNS_AT_ONCE;
    int base = IS_BF16 ? address_of(staged) : 0;
    int dy = base + dy_of_lane(warp, warp.k * COLUMNS_AT_ONCE),
        x = base + x_of_lane(warp, warp.k * COLUMNS_AT_ONCE);
    WITH_BLOCKING(b);
    constexpr bool STEPS_ALONG_W = STEP < TILE_W / 8;
    constexpr int PLANES = STEP / (TILE_W / 8);
    FOR_ROLLED (column, COLUMNS, STEP, COLUMNS > STEP, own) {
        FOR_ROLLED (h, TILE_H, ROWS_AT_ONCE, TILE_H > ROWS_AT_ONCE, own)
            multiply_columns(sums, dy + h * TILE_W * VG_CHUNK_BYTES,
                             x + h * b.axes[1].stride * b.halo.row * VG_CHUNK_BYTES);
        dy += (STEPS_ALONG_W ? 8 * STEP : PLANES * TILE_H * TILE_W) * VG_CHUNK_BYTES;
        x += (STEPS_ALONG_W ? 8 * STEP : PLANES * b.axes[0].stride * b.halo.extent[1] * b.halo.row) *
             VG_CHUNK_BYTES;
    }
}

// ---- The result ----

// The sums pass through shared memory as [output][input][tap], so that they leave in the weight's own order.
// These pitches, and half of the lanes taking their two inputs in the other order, keep the banks apart.
constexpr int INPUT_PITCH = TAPS | 1, OUTPUT_PITCH = (INPUTS * INPUT_PITCH + 31) / 32 * 32 + (IS_BF16 ? 8 : 4);

INLINE void add_to_staged(const warp_sums &sums, const warp_place &warp, bool is_first) {
    unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, swapped = g / 4;
    float *first = (float *)staged + (warp.first_output + (IS_BF16 ? g : 2 * g)) * OUTPUT_PITCH +
                   (warp.first_input + 2 * t) * INPUT_PITCH;
    float *of_turn[] = {first + swapped * INPUT_PITCH, first + (1 - swapped) * INPUT_PITCH};
    FOR_UNROLLED (tap, TAPS)
        FOR_UNROLLED (i, M_TILES * N_TILES * 4) {
            int m = i / 4 / N_TILES, n = i / 4 % N_TILES, half = i / 2 % 2;
            float &to =
                of_turn[i % 2][(16 * m + (IS_BF16 ? 8 : 1) * half) * OUTPUT_PITCH + 8 * n * INPUT_PITCH + tap];
            float value = swapped ? sums[tap][m][n][i % 4 ^ 1] : sums[tap][m][n][i % 4];
            to = is_first ? value : to + value;
        }
}

INLINE void store_staged(const vg_mma_wgrad_arguments &p, int split, int first_output, int first_input,
                         int first_tap) {
    WITH_BLOCKING(b);
    int all_taps = p.depth_taps * b.axes[1].taps * b.axes[2].taps;
    vg_index line = (vg_index)channels_of(p.x) * all_taps;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < INPUTS * TAPS; i += THREADS) {
        int input = channel_at(first_input + i / TAPS, p.x);
        if (input < 0) continue;
        float *to = p.result + split * p.weight_count +
                    (input / b.fold * all_taps + first_tap + i % TAPS) * b.fold + input % b.fold;
        const float *from = (const float *)staged + i / TAPS * INPUT_PITCH + i % TAPS;
#pragma unroll 4
        for (int m = 0; m < OUTPUTS; m++) {
            int output = channel_at(first_output + m, p.dy);
            if (output >= 0) to[output * line] = from[m * OUTPUT_PITCH];
        }
    }
}

// Which sums a block takes.
struct block_place {
    unsigned split;
    int first_input, first_output, kd;

    __device__ block_place(const vg_mma_wgrad_arguments &p, unsigned number) : split(number) {
        first_input = divide(split, p.n_blocks) * INPUTS;
        first_output = divide(split, p.m_blocks) * OUTPUTS;
        kd = divide(split, p.plane_blocks);
    }
};

INLINE stager x_stager(const vg_mma_wgrad_arguments &p, unsigned number, indices own) {
    block_place block(p, own.block);
    return halo_stager(own.thread, p.walk, p.x, block.first_input / CHUNK, place_of_tile(number, p.walk),
                       p.walk.planes[0].origin + block.kd * p.walk.plane_spacing);
}

INLINE stager dy_stager(const vg_mma_wgrad_arguments &p, unsigned number, indices own) {
    constexpr vg_box box = {{TILE_D, TILE_H, TILE_W}, {1, 1, 1}, 1, TILE_W, OUTPUTS / CHUNK, DY_PITCH};
    tile_place tile = place_of_tile(number, p.walk);
    return stager(own.thread, box, staged + DY, p.dy, block_place(p, own.block).first_output / CHUNK, p.out,
                  tile.sample, tile.first[0], tile.first[1], tile.first[2]);
}

MMA_KERNEL mma_wgrad(vg_mma_wgrad_arguments p) {
    warp_sums sums = {};
    unsigned number = block_place(p, blockIdx.x).split;
#pragma unroll 1
    do {
        dy_stager(p, number, indices(number)).start();
        stager halo = x_stager(p, number, indices(number));
        halo.start();
        halo.finish();
        if (!IS_BF16 || p.dy.parts[0].factors || p.dy.parts[1].factors)
            dy_stager(p, number, indices(number + 1)).finish();
        __syncthreads();
        multiply_staged(sums, indices(number + 2));
        __syncthreads();
    } while ((number += p.splits) < p.tile_count);
    indices own(p.splits);
    warp_place warp(own.thread);
#pragma unroll 1
    for (int k = 0; k < K_WARPS; k++) {
        if (warp.k == k) add_to_staged(sums, warp, k == 0);
        __syncthreads();
    }
    block_place block(p, own.block);
    store_staged(p, block.split, block.first_output, block.first_input, block.kd * TAPS);
}
