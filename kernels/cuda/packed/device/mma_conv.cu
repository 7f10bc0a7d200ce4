// A convolution, or its input gradient, as an implicit product on tensor cores: positions by output channels,
// summed over taps and input channels.
//
// A block takes a tile of positions, such as 8 x 8 x 8, and some output channels. For one or a few steps of
// input channels at a time, it stages the tile's halo and the weights. Each tap is then only another offset
// into the halo, so the input is fetched once and not once per tap. Where all taps along D would not fit, it
// stages them one by one.
//
// A warp takes M_TILES rows of two columns, and N_TILES times 8 channels. With 4 and 4, a 3 x 3 x 3 kernel
// reads 6 rows and 6 pairs of weight tiles for each 48 products, since the three taps along H share their rows.
//
// The input gradient at stride 2 is a small convolution for each class of even or odd voxels, and they share
// their input. A warp holds the sums of all classes along H and W, and a block takes one class along D. So no
// product is wasted on a zero, and nothing is scattered.
#include "mma.cuh"

constexpr int STEPS = BLOCKING.halo.chunks / 2, ROWS = 8 * N_TILES * N_WARPS;
constexpr int CLASSES_H = BLOCKING.axes[1].classes, CLASSES_W = BLOCKING.axes[2].classes;
constexpr int CLASSES = CLASSES_H * CLASSES_W, PLANE_TAPS = BLOCKING.axes[1].taps * BLOCKING.axes[2].taps;
constexpr int STAGED_TAPS = BLOCKING.axes[0].taps * PLANE_TAPS;
constexpr int WEIGHTS = BLOCKING.halo.chunks * BLOCKING.halo.pitch; // where they begin: [step][tap][row][2]

typedef float warp_sums[CLASSES][M_TILES][N_TILES][4];

// Which of the tile's positions and channels a warp takes.
struct warp_place {
    int lane, first_column, first_row, first_channel, m;

    __device__ warp_place(unsigned thread) {
        WITH_BLOCKING(b);
        unsigned warp = thread / 32, row_groups = b.axes[1].tile / M_TILES;
        lane = thread % 32;
        m = warp / N_WARPS;
        first_column = warp / N_WARPS / row_groups * 2;
        first_row = warp / N_WARPS % row_groups * M_TILES;
        first_channel = warp % N_WARPS * 8 * N_TILES;
    }
};

// ---- The product ----

INLINE void stage_weights(const vg_mma_conv_arguments &p, unsigned thread, int first_step, int first_tap,
                          int taps, int first_row) {
    constexpr int TAP_CHUNKS = 2 * ROWS, TAPS_AT_ONCE = THREADS / TAP_CHUNKS;
    unsigned chunk = thread % TAP_CHUNKS, tap = thread / TAP_CHUNKS;
    FOR_UNROLLED (step, STEPS) {
        bool exists = first_step + step < p.steps && first_row + chunk / 2 < p.rows;
        const uint4 *from =
            (const uint4 *)p.weight + 2 * first_row + chunk +
            ((vg_index)(first_step + step) * p.depth_taps * PLANE_TAPS + first_tap + tap) * 2 * p.rows;
        unsigned to = address_of(staged + WEIGHTS + step * STAGED_TAPS * TAP_CHUNKS + thread);
        FOR_UNROLLED (turn, (STAGED_TAPS + TAPS_AT_ONCE - 1) / TAPS_AT_ONCE) {
            if (tap + turn * TAPS_AT_ONCE < taps)
                start_copy(to + turn * THREADS * VG_CHUNK_BYTES, from, exists);
            from += TAPS_AT_ONCE * 2 * p.rows;
        }
    }
}

// With one class the tap may be a variable, and a table that is indexed by one would lie in memory.
template <int AXIS> INLINE int offset_of_tap(int tap) {
    WITH_BLOCKING(b);
    if constexpr (b.axes[AXIS].classes == 1)
        return tap * b.axes[AXIS].spacing;
    else
        return b.axes[AXIS].offset[tap];
}

template <int AXIS> INLINE int class_of_tap(int tap) {
    WITH_BLOCKING(b);
    if constexpr (b.axes[AXIS].classes == 1)
        return 0;
    else
        return b.axes[AXIS].class_of[tap];
}

// One step of channels, one tap along D, and some taps along W. A row of the halo is loaded when a tap first
// needs it, and serves all taps that read it.
INLINE void multiply_taps(warp_sums &sums, unsigned halo, unsigned weights, int step) {
    WITH_BLOCKING(b);
    constexpr int HALO_ROWS = b.halo.extent[1] - (b.axes[1].tile - M_TILES) * b.axes[1].stride;
    unsigned rows[HALO_ROWS][4];
    bool is_loaded[HALO_ROWS];
    FOR_UNROLLED (kw, b.width_unroll) {
        if (kw == 0 || offset_of_tap<2>(kw) != offset_of_tap<2>(kw - 1))
            FOR_UNROLLED (row, HALO_ROWS) is_loaded[row] = false;
        int first = 2 * step * b.halo.pitch + place_of_entry(b.halo, offset_of_tap<2>(kw));
        FOR_UNROLLED (kh, b.axes[1].taps) {
            auto &of_class = sums[class_of_tap<1>(kh) * CLASSES_W + class_of_tap<2>(kw)];
            int tap = step * STAGED_TAPS + kh * b.axes[2].taps + kw;
            FOR_UNROLLED (pair, (N_TILES + 1) / 2) {
                unsigned tiles[4];
                load_matrices(tiles, weights + (tap * ROWS + 16 * pair) * 2 * VG_CHUNK_BYTES, N_TILES > 1);
                FOR_UNROLLED (m, M_TILES) {
                    int row = m * b.axes[1].stride + offset_of_tap<1>(kh);
                    if (!is_loaded[row])
                        load_matrices(rows[row], halo + (first + row * b.halo.row) * VG_CHUNK_BYTES);
                    is_loaded[row] = true;
                    FOR_UNROLLED (n, N_TILES > 1 ? 2 : 1)
                        multiply_add(of_class[m][2 * pair + n], rows[row], tiles + 2 * n);
                }
            }
        }
    }
}

// The host says how many steps and taps along W are unrolled, which bounds the size of the code.
INLINE void multiply_staged(warp_sums &sums, indices own, int planes) {
    WITH_BLOCKING(b);
    constexpr int TAP_BYTES = ROWS * 2 * VG_CHUNK_BYTES;
    warp_place warp(own.thread);
    unsigned lane = warp.lane, row = warp.first_channel + lane / 16 * 8 * (N_TILES > 1) + lane % 8;
    unsigned halo =
        address_of(staged + lane / 16 * b.halo.pitch + halo_of_column(warp.first_column + lane / 8 % 2) +
                   warp.first_row * b.axes[1].stride * b.halo.row + lane % 8);
    unsigned weights = address_of(staged + WEIGHTS + 2 * row + ((lane / 8 ^ lane / 4) & 1));
    FOR_ROLLED (kd, planes, 1, b.axes[0].taps > 1, own)
        FOR_ROLLED (first_step, STEPS, b.step_unroll, STEPS > b.step_unroll, own)
            FOR_ROLLED (kw, b.axes[2].taps, b.width_unroll, b.axes[2].taps > b.width_unroll, own) {
                int place = 2 * first_step * b.halo.pitch +
                            kd * b.axes[0].spacing * b.halo.extent[1] * b.halo.row +
                            place_of_entry(b.halo, kw * b.axes[2].spacing);
                int tap = first_step * STAGED_TAPS + kd * PLANE_TAPS + kw;
                FOR_UNROLLED (step, b.step_unroll)
                    multiply_taps(sums, halo + place * VG_CHUNK_BYTES, weights + tap * TAP_BYTES, step);
            }
}

// ---- The epilogue ----

// A thread holds runs of neighbouring channels (see weights.cu), for VOXELS output voxels.
constexpr int RUN = 2 * N_TILES < CHUNK ? 2 * N_TILES : CHUNK, RUNS = 2 * N_TILES / RUN;
constexpr int RUN_WORDS = RUN * ELEMENT_BYTES / 4, VOXELS = 2 * M_TILES * CLASSES;

struct alignas(4 * RUN_WORDS) run_words {
    unsigned at[RUN_WORDS];
};

typedef float run_values[VOXELS][RUN];

// Voxel v is in column v % 2, in row v / 2 % M_TILES, and of class v / 2 / M_TILES.
struct output_voxels {
    vg_index of_column[2];
    int width;
    unsigned inside; // a bit for each

    static __device__ int down(int v) {
        return v / 2 % M_TILES * CLASSES_H + v / 2 / M_TILES / CLASSES_W;
    }

    static __device__ int along(int v) {
        return v / 2 / M_TILES % CLASSES_W;
    }

    __device__ output_voxels(const vg_mma_conv_arguments &p, const tile_place &tile, const warp_place &warp,
                             int class_d) {
        WITH_BLOCKING(b);
        width = p.out[2], inside = 0;
        FOR_UNROLLED (half, 2) {
            int d = (tile.first[0] + depth_of_column(warp.first_column + half)) * b.axes[0].classes + class_d;
            int h = (tile.first[1] + warp.first_row) * CLASSES_H;
            int w =
                (tile.first[2] + width_of_column(warp.first_column + half) + threadIdx.x % 32 / 4) * CLASSES_W;
            of_column[half] = (((vg_index)tile.sample * p.out[0] + d) * p.out[1] + h) * width + w;
            FOR_UNROLLED (i, VOXELS / 2)
                inside |= (unsigned)(d < p.out[0] && h + down(2 * i) < p.out[1] && w + along(2 * i) < width)
                          << (2 * i + half);
        }
    }

    __device__ bool has(int v) const {
        return inside >> v & 1;
    }

    // `first` is the run's place in voxel 0 of a tensor.
    __device__ run_words *run_at(int v, const char *first, int chunks) const {
        return (run_words *)((const uint4 *)first + of_column[v % 2] * chunks +
                             (down(v) * width + along(v)) * chunks);
    }
};

// Leaves the values as they were stored.
INLINE void finish_run(const vg_mma_conv_arguments &p, const output_voxels &voxels, int place,
                       run_values &values) {
    int chunk = place / CHUNK;
    vg_packed_part part = part_with(p.y, chunk);
    int first = chunk * CHUNK + place % CHUNK;
    if (chunk >= part.chunks) return;
    if (p.bias)
        FOR_UNROLLED (i, RUN) {
            int channel = channel_at(place + i, p.y);
            float bias = channel < 0 ? 0 : p.bias[channel];
            FOR_UNROLLED (v, VOXELS) values[v][i] += bias;
        }
    if (p.residual)
        FOR_UNROLLED (v, VOXELS) {
            run_words words = {};
            if (voxels.has(v))
                words = *voxels.run_at(v, (const char *)p.residual + first * ELEMENT_BYTES, part.chunks);
            FOR_UNROLLED (i, RUN) values[v][i] += element_of(words.at, i);
        }
    if (p.leak != 1) activate((float(&)[VOXELS * RUN]) values, p.leak);
    if (first + RUN > part.channels)
        FOR_UNROLLED (v, VOXELS)
            FOR_UNROLLED (i, RUN) values[v][i] = first + i < part.channels ? values[v][i] : 0;
    FOR_UNROLLED (v, VOXELS) {
        run_words words;
        FOR_UNROLLED (i, RUN_WORDS) words.at[i] = word_of(values[v], i);
        if (voxels.has(v))
            *voxels.run_at(v, (const char *)part.values + first * ELEMENT_BYTES, part.chunks) = words;
        FOR_UNROLLED (i, RUN) values[v][i] = element_of(words.at, i);
    }
}

// Over the eight lanes that hold the same channels.
INLINE float sum_over_voxel_lanes(float value) {
    FOR_UNROLLED (i, 3) value += __shfl_xor_sync(~0U, value, 4 << i);
    return value;
}

// A warp's moments of each channel, around its first voxel so that a large mean does not swamp the variance:
// count, centre, sum and squares. Lane 4 i + t leaves those of channel i of its run.
INLINE void measure_run(const output_voxels &voxels, const run_values &values, float4 *of_lanes) {
    unsigned lane = threadIdx.x % 32;
    float count = sum_over_voxel_lanes(__popc(voxels.inside));
    float4 own;
    FOR_UNROLLED (i, RUN) {
        float centre = __shfl_sync(~0U, values[0][i], lane % 4), sum = 0, squares = 0;
        FOR_UNROLLED (v, VOXELS) {
            float distance = voxels.has(v) ? values[v][i] - centre : 0;
            sum += distance, squares += distance * distance;
        }
        sum = sum_over_voxel_lanes(sum), squares = sum_over_voxel_lanes(squares);
        if (i == 0 || lane / 4 == i) own = {count, centre, sum, squares};
    }
    if (lane / 4 < RUN) of_lanes[lane] = own;
}

// A thread per channel joins the warps' moments.
INLINE void store_moments(const vg_mma_conv_arguments &p, int sample, int first_row) {
    WITH_BLOCKING(b);
    int lane = threadIdx.x % (4 * RUN), place = threadIdx.x - lane + lane % 4 * RUN + lane / 4;
    int channel = threadIdx.x < ROWS ? channel_at(first_row + place, p.y) : -1;
    if (channel < 0) return;
    const float4 *of_warps = (const float4 *)staged + threadIdx.x;
    float4 all = *of_warps;
    FOR_UNROLLED (m, M_WARPS - 1) {
        float4 next = of_warps[(m + 1) * ROWS];
        float distance = next.x > 0 ? next.y - all.y : 0;
        all = {all.x + next.x, all.y, all.z + next.z + next.x * distance,
               all.w + next.w + distance * (2 * next.z + next.x * distance)};
    }
    unsigned tiles = b.axes[0].classes * p.walk.tiles[0].value * p.walk.tiles[1].value * p.walk.tiles[2].value;
    unsigned tile = blockIdx.x;
    divide(tile, p.row_blocks);
    double2 *to = (double2 *)(p.tile_moments + ((vg_index)sample * channels_of(p.y) + channel) * tiles +
                              (tile - sample * tiles));
    to[0] = {all.x, all.y}, to[1] = {all.z, all.w};
}

// Blocks that share a halo are neighbours in the grid, so that all but the first find it in the cache.
struct block_place {
    int first_row, class_d;
    tile_place tile;

    __device__ block_place(const vg_mma_conv_arguments &p, unsigned number) {
        WITH_BLOCKING(b);
        first_row = divide(number, p.row_blocks) * ROWS;
        class_d = number % b.axes[0].classes;
        tile = place_of_tile(number / b.axes[0].classes, p.walk);
    }
};

// Stages the taps along D from `kd` on, and returns how many.
INLINE int stage(const vg_mma_conv_arguments &p, int step, int kd) {
    WITH_BLOCKING(b);
    indices own(step + kd);
    block_place block(p, own.block);
    const vg_mma_planes &planes = p.walk.planes[block.class_d];
    int count = b.axes[0].classes > 1 && b.axes[0].taps > 1 ? planes.taps : b.axes[0].taps;
    stage_weights(p, own.thread, step, (planes.first_tap + kd) * PLANE_TAPS, count * PLANE_TAPS,
                  block.first_row);
    stager halo =
        halo_stager(own.thread, p.walk, p.x, 2 * step, block.tile, planes.origin + kd * p.walk.plane_spacing);
    halo.start();
    halo.finish();
    return count;
}

MMA_KERNEL mma_conv(vg_mma_conv_arguments p) {
    WITH_BLOCKING(b);
    warp_sums sums = {};
    int depth_taps = p.walk.planes[block_place(p, blockIdx.x).class_d].taps, kd = 0;
#pragma unroll 1
    for (int step = 0; step < p.steps && depth_taps > 0;) {
        int planes = stage(p, step, kd);
        __syncthreads();
        multiply_staged(sums, indices(step + kd + 1), planes);
        __syncthreads();
        if (b.axes[0].taps > 1 || ++kd == depth_taps) kd = 0, step += STEPS;
    }
    warp_place warp(threadIdx.x);
    block_place block(p, indices(p.steps).block);
    const tile_place &tile = block.tile;
    int first_row = block.first_row;
    output_voxels voxels(p, tile, warp, block.class_d);
    FOR_UNROLLED (run, RUNS) {
        run_values values;
        FOR_UNROLLED (v, VOXELS)
            FOR_UNROLLED (i, RUN)
                values[v][i] = sums[v / 2 / M_TILES][v / 2 % M_TILES][(run * RUN + i) / 2][v % 2 * 2 + i % 2];
        int first = warp.first_channel + 4 * run * RUN;
        finish_run(p, voxels, first_row + first + threadIdx.x % 4 * RUN, values);
        if (p.tile_moments) measure_run(voxels, values, (float4 *)staged + warp.m * ROWS + first);
    }
    if (!p.tile_moments) return;
    __syncthreads();
    store_moments(p, tile.sample, first_row);
}
