// Depthwise convolutions of packed values, in f32 arithmetic. CONSTANTS is a vg_depthwise_blocking.
//
// Channels do not mix, so there is no matrix product, and the work is to feed the FMA units. A block takes one
// sector of each voxel (16 channels of bf16, or 8 of f32) from a tile of about 8 x 8 x 8 outputs. It stages the
// tile's halo in shared memory, normalising each value once. A thread then takes one word of that sector, for a
// patch of about 4 x 4 outputs in one plane. With a 3 x 3 x 3 kernel, the 36 words that it reads from a plane
// serve 288 multiplications of bf16.
//
// A warp is the same patch in four planes. Planes are shifted against each other by one sector, so its reads
// meet no bank twice.
#include "packed.cuh"
#include "q4k.cuh"

constexpr vg_depthwise_blocking BLOCKING = CONSTANTS;
constexpr int THREADS = BLOCKING.threads, DEPTH = BLOCKING.depth, PATCHES = 4 * DEPTH;
constexpr int PATCH_H = BLOCKING.axes[1].patch, PATCH_W = BLOCKING.axes[2].patch;
constexpr int TAPS_D = BLOCKING.axes[0].taps, TAPS_H = BLOCKING.axes[1].taps, TAPS_W = BLOCKING.axes[2].taps;
constexpr int TAPS = TAPS_D * TAPS_H * TAPS_W;
constexpr int SECTOR_WORDS = 8, PER_WORD = 4 / ELEMENT_BYTES, CHANNELS = SECTOR_WORDS * PER_WORD;
constexpr bool IS_WGRAD = BLOCKING.is_wgrad;

// Device code may not refer to the object itself. A local copy folds into constants.
#define WITH_BLOCKING(name) constexpr vg_depthwise_blocking name = BLOCKING

extern __shared__ uint4 staged[];

// ---- Tiles ----

// The voxels of a tile's first entry and first output.
struct tile_place {
    int sample, in[3], out[3];
};

INLINE tile_place place_of_tile(unsigned number, const vg_depthwise_walk &walk) {
    WITH_BLOCKING(b);
    tile_place place;
    bool is_gap = false;
    FOR_UNROLLED (i, 3) {
        int axis = 2 - i, outputs = b.axes[axis].patch * (axis ? 2 : DEPTH);
        int tile = divide(number, walk.tiles[axis]);
        place.in[axis] = walk.in.origin[axis] +
                         tile * (outputs * b.axes[axis].stride / b.axes[axis].classes) * walk.in.step[axis];
        place.out[axis] = walk.out.origin[axis] + tile * outputs * walk.out.step[axis];
    }
    if (walk.has_phases)
        FOR_UNROLLED (axis, 3) {
            int gap = divide(number, walk.gaps[axis]), phase = divide(number, walk.phases[axis]);
            place.in[axis] += phase * walk.in.phase_step[axis];
            place.out[axis] += phase * walk.out.phase_step[axis] + gap;
            is_gap |= gap > 0;
        }
    if (is_gap) place.in[0] = walk.in.size[0]; // so that the whole halo is padding
    place.sample = number;
    return place;
}

// ---- Staging ----

// Entries in shared memory, as [depth][height][width][sector]. Neighbouring threads read planes that are
// `stride` apart, and each of those starts one sector further round the banks.
template <int PLANES, int HEIGHT, int WIDTH, int STRIDE> struct box {
    static constexpr int PITCH = (HEIGHT * WIDTH + 3) / 4 * 4, CHUNKS = 2 * PLANES * (PITCH + 1);
    uint4 *memory;

    __device__ uint4 *plane_at(unsigned plane) const {
        return memory + 2 * (plane * PITCH + plane / STRIDE);
    }

    __device__ const unsigned *word_at(int plane, int h, int w) const {
        return (const unsigned *)plane_at(plane) + (h * WIDTH + w) * SECTOR_WORDS + threadIdx.x % SECTOR_WORDS;
    }

    // A thread takes one chunk of some places in every plane, and has a batch of loads in flight. Padding is
    // not normalised, and so stays zero.
    __device__ void stage(const vg_packed_part &part, const vg_depthwise_side &side, int sample,
                          const int (&first)[3], int sector) const {
        constexpr int BATCHES = (PLANES + (IS_WGRAD ? 7 : 9)) / (IS_WGRAD ? 8 : 10),
                      BATCH = (PLANES + BATCHES - 1) / BATCHES;
        int chunk = 2 * sector + threadIdx.x % 2, plane_chunks = side.size[1] * side.size[2] * part.chunks;
        const normalizer normalize(part, sample, chunk);
#pragma unroll 1
        for (unsigned place = threadIdx.x / 2; place < HEIGHT * WIDTH; place += THREADS / 2) {
            unsigned h = first[1] + place / WIDTH * side.step[1], w = first[2] + place % WIDTH * side.step[2];
            unsigned depth = h < side.size[1] && w < side.size[2] && chunk < part.chunks ? side.size[0] : 0;
            const uint4 *from = (const uint4 *)part.values +
                                ((vg_index)sample * side.size[0] + first[0]) * plane_chunks +
                                ((h * side.size[2] + w) * part.chunks + chunk);
#pragma unroll 1
            for (int plane = 0; plane < PLANES; plane += BATCH) {
                uint4 loaded[BATCH] = {};
                bool exists[BATCH];
                FOR_UNROLLED (i, BATCH) {
                    exists[i] = first[0] + (plane + i) * side.step[0] < depth &&
                                (PLANES % BATCH == 0 || plane + i < PLANES);
                    if (exists[i]) loaded[i] = __ldg(from);
                    from += (vg_index)side.step[0] * plane_chunks;
                }
                if (normalize.applies)
                    FOR_UNROLLED (i, BATCH)
                        if (exists[i]) loaded[i] = narrowed(normalize.read(loaded[i]));
                FOR_UNROLLED (i, BATCH)
                    if (PLANES % BATCH == 0 || plane + i < PLANES)
                        plane_at(plane + i)[2 * place + threadIdx.x % 2] = loaded[i];
            }
        }
    }
};

constexpr int HALO_W = BLOCKING.axes[2].halo;
using halo_box = box<BLOCKING.axes[0].halo, BLOCKING.axes[1].halo, HALO_W, BLOCKING.axes[0].stride>;

// ---- Patches ----

// Patch `group` of each four neighbouring planes. The groups go round a plane first, and then deeper.
struct patch_place {
    int plane, h, w;

    __device__ patch_place(unsigned group)
        : plane(group / 4 * 4 + threadIdx.x / SECTOR_WORDS % 4), h(group / 2 % 2 * PATCH_H),
          w(group % 2 * PATCH_W) {}
};

// Reads each entry of one plane that the patch needs once, and calls multiply(output h, w, tap h, w, channel of
// the word, value) for each product that the entry is part of.
template <typename function>
INLINE void for_each_product(const patch_place &patch, int plane, function multiply) {
    WITH_BLOCKING(b);
    constexpr vg_depthwise_axis H = b.axes[1], W = b.axes[2];
    const unsigned *words =
        halo_box{staged}.word_at(plane, patch.h / H.classes * H.stride, patch.w / W.classes * W.stride);
    FOR_UNROLLED (entry_h, H.halo - H.patch * H.stride / H.classes)
        FOR_UNROLLED (entry_w, W.halo - W.patch * W.stride / W.classes) {
            unsigned word = words[(entry_h * HALO_W + entry_w) * SECTOR_WORDS];
            FOR_UNROLLED (h, PATCH_H) {
                int kh = entry_h * H.classes + H.skip - h * H.stride;
                if (kh < 0 || kh >= TAPS_H) continue;
                FOR_UNROLLED (w, PATCH_W) {
                    int kw = entry_w * W.classes + W.skip - w * W.stride;
                    if (kw < 0 || kw >= TAPS_W) continue;
                    FOR_UNROLLED (i, PER_WORD) multiply(h, w, kh, kw, i, element_of(&word, i));
                }
            }
        }
}

// ---- Forward, and the input gradient ----

typedef float patch_values[PATCH_H][PATCH_W][PER_WORD];

// An odd distance between channels puts them into different banks.
constexpr int WEIGHT_PITCH = TAPS | 1;

INLINE void stage_weights(const vg_depthwise_arguments &p, int sector, float *weights) {
    auto put = [&](unsigned i, float value) {
        weights[i / TAPS * WEIGHT_PITCH + (p.backwards ? TAPS - 1 - i % TAPS : i % TAPS)] = value;
    };
    unsigned first = sector * CHANNELS, count = (p.x.channels - first) * TAPS;
    if (p.quantized) {
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < CHANNELS * TAPS; i += THREADS)
            put(i, i < count
                       ? q4k_value((const unsigned *)p.weight, p.x.channels, TAPS, first + i / TAPS, i % TAPS)
                       : 0);
    } else {
#pragma unroll 8
        for (int turn = 0; turn < (CHANNELS * TAPS + THREADS - 1) / THREADS; turn++) {
            unsigned i = turn * THREADS + threadIdx.x;
            float value =
                i < min(count, CHANNELS * TAPS) ? __ldg((const float *)p.weight + first * TAPS + i) : 0;
            if (i < CHANNELS * TAPS) put(i, value);
        }
    }
}

// Calls work(values, their word of the plane, whether that exists).
template <typename function>
INLINE void for_each_output(const vg_depthwise_arguments &p, const tile_place &tile, const patch_place &patch,
                            const void *plane, patch_values &values, function work) {
    const vg_depthwise_side &side = p.walk.out;
    int first_h = tile.out[1] + patch.h * side.step[1], first_w = tile.out[2] + patch.w * side.step[2];
    vg_index voxel = p.y.chunks * VG_CHUNK_BYTES, line = voxel * side.size[2];
    char *row = (char *)plane + first_h * line + first_w * voxel;
    FOR_UNROLLED (h, PATCH_H) {
        char *at = row;
        FOR_UNROLLED (w, PATCH_W) {
            work(values[h][w], (unsigned *)at,
                 (unsigned)(first_h + h * side.step[1]) < side.size[1] &&
                     (unsigned)(first_w + w * side.step[2]) < side.size[2]);
            at += side.step[2] * voxel;
        }
        row += side.step[1] * line;
    }
}

// Adds the residual, activates and stores. Each channel's moments are taken of the values as they are stored,
// around the first of them: count, centre, sum and squares.
INLINE void finish_patch(const vg_depthwise_arguments &p, const tile_place &tile, const patch_place &patch,
                         int plane, int word, patch_values &values, float4 (&moments)[PER_WORD]) {
    const vg_depthwise_side &side = p.walk.out;
    int words = 4 * p.y.chunks, d = tile.out[0] + plane * side.step[0];
    if ((unsigned)d >= side.size[0] || word >= words) return;
    vg_index first = ((vg_index)tile.sample * side.size[0] + d) * (side.size[1] * side.size[2] * words) + word;
    if (p.residual)
        for_each_output(p, tile, patch, (const unsigned *)p.residual + first, values,
                        [&](float *own, unsigned *at, bool exists) {
                            unsigned residual = exists ? __ldg(at) : 0;
                            FOR_UNROLLED (i, PER_WORD) own[i] += element_of(&residual, i);
                        });
    if (p.leak != 1) activate((float(&)[PATCH_H * PATCH_W * PER_WORD]) values, p.leak);
    for_each_output(p, tile, patch, (unsigned *)p.y.values + first, values,
                    [&](float *own, unsigned *at, bool exists) {
                        unsigned stored = word_of(own, 0);
                        if (exists) *at = stored;
                    });
    if (p.tile_moments)
        for_each_output(p, tile, patch, nullptr, values, [&](float *own, unsigned *, bool exists) {
            unsigned stored = word_of(own, 0);
            bool is_first = moments[0].x == 0;
            FOR_UNROLLED (i, PER_WORD) {
                float4 &m = moments[i];
                if (is_first) m.y = element_of(&stored, i);
                float distance = element_of(&stored, i) - m.y;
                if (exists) m.x++, m.z += distance, m.w += distance * distance;
            }
        });
}

// A thread per channel joins the moments of the patches.
INLINE void store_moments(const vg_depthwise_arguments &p, int sample, unsigned tile, int sector,
                          const float4 (&moments)[PER_WORD]) {
    float4 *of_patches = (float4 *)staged;
    __syncthreads();
    FOR_UNROLLED (i, PER_WORD)
        of_patches[threadIdx.x / SECTOR_WORDS * CHANNELS + i * SECTOR_WORDS + threadIdx.x % SECTOR_WORDS] =
            moments[i];
    __syncthreads();
    int channel = sector * CHANNELS + threadIdx.x % SECTOR_WORDS * PER_WORD + threadIdx.x / SECTOR_WORDS;
    if (threadIdx.x >= CHANNELS || channel >= p.y.channels) return;
    float4 all = {};
#pragma unroll 4
    for (int patch = 0; patch < PATCHES; patch++) {
        float4 next = of_patches[patch * CHANNELS + threadIdx.x];
        if (all.x == 0 && next.x > 0) all.y = next.y;
        float distance = next.x > 0 ? next.y - all.y : 0;
        all = {all.x + next.x, all.y, all.z + next.z + next.x * distance,
               all.w + next.w + distance * (2 * next.z + next.x * distance)};
    }
    double2 *to = (double2 *)(p.tile_moments + ((vg_index)sample * p.y.channels + channel) * p.sample_tiles +
                              (tile - sample * p.sample_tiles));
    to[0] = {all.x, all.y}, to[1] = {all.z, all.w};
}

// The sectors of a tile are neighbours in the grid, so that they share the cache's lines.
KERNEL(THREADS) depthwise(vg_depthwise_arguments p) {
    if (IS_WGRAD) return;
    WITH_BLOCKING(b);
    constexpr vg_depthwise_axis D = b.axes[0];
    unsigned number = blockIdx.x;
    int sector = divide(number, p.sectors), word = sector * SECTOR_WORDS + threadIdx.x % SECTOR_WORDS;
    tile_place tile = place_of_tile(number, p.walk);
    float *weights = (float *)(staged + halo_box::CHUNKS), bias[PER_WORD];
    FOR_UNROLLED (i, PER_WORD)
        bias[i] = p.bias && word * PER_WORD + i < p.y.channels ? p.bias[word * PER_WORD + i] : 0;
    stage_weights(p, sector, weights);
    halo_box{staged}.stage(p.x, p.walk.in, tile.sample, tile.in, sector);
    __syncthreads();
    const patch_place patch(threadIdx.x / 32);
    float4 moments[PER_WORD] = {};
#pragma unroll 1
    for (int plane = 0; plane < D.classes; plane++) {
        patch_values sums;
        FOR_UNROLLED (i, PATCH_H * PATCH_W * PER_WORD) (&sums[0][0][0])[i] = bias[i % PER_WORD];
#pragma unroll 1
        for (int kd = (unsigned)(D.skip + D.classes - plane) % D.classes; kd < TAPS_D; kd += D.classes) {
            const float *own =
                weights + threadIdx.x % SECTOR_WORDS * PER_WORD * WEIGHT_PITCH + kd * TAPS_H * TAPS_W;
            for_each_product(patch, patch.plane * D.stride + (unsigned)(plane + kd - D.skip) / D.classes,
                             [&](int h, int w, int kh, int kw, int i, float value) {
                                 sums[h][w][i] =
                                     fmaf(value, own[i * WEIGHT_PITCH + kh * TAPS_W + kw], sums[h][w][i]);
                             });
        }
        finish_patch(p, tile, patch, patch.plane * D.classes + plane, word, sums, moments);
    }
    if (p.tile_moments) store_moments(p, tile.sample, number, sector, moments);
}

// ---- The weight gradient ----

// Many sums need many registers, and so leave room for fewer blocks on a multiprocessor.
constexpr int WGRAD_BLOCKS = TAPS_H * TAPS_W * PER_WORD > 32 ? 1 : TAPS_H *TAPS_W > 9 || THREADS > 192 ? 2 : 3;
#define WGRAD_KERNEL extern "C" __global__ __launch_bounds__(THREADS, WGRAD_BLOCKS) void

// A block walks over the tiles of one split. A warp keeps the sums of one plane of taps, and the warps that
// have the same plane divide the patches.
WGRAD_KERNEL depthwise_wgrad(vg_depthwise_wgrad_arguments p) {
    if (!IS_WGRAD) return;
    WITH_BLOCKING(b);
    constexpr int SHARERS = THREADS / 32 / TAPS_D;
    const box<DEPTH, 2 * PATCH_H, 2 * PATCH_W, 1> gradients{staged + halo_box::CHUNKS};
    unsigned split = blockIdx.x;
    int sector = divide(split, p.sectors), kd = threadIdx.x / 32 % TAPS_D, sharer = threadIdx.x / 32 / TAPS_D;
    float sums[TAPS_H][TAPS_W][PER_WORD] = {};
#pragma unroll 1
    for (unsigned number = split; number < p.tile_count; number += p.splits) {
        tile_place tile = place_of_tile(number, p.walk);
        halo_box{staged}.stage(p.x, p.walk.in, tile.sample, tile.in, sector);
        gradients.stage(p.dy, p.walk.out, tile.sample, tile.out, sector);
        __syncthreads();
#pragma unroll 1
        for (int group = sharer; group < DEPTH; group += SHARERS) {
            const patch_place patch(group);
            const unsigned *dy = gradients.word_at(patch.plane, patch.h, patch.w);
            for_each_product(patch, patch.plane * b.axes[0].stride + kd,
                             [&](int h, int w, int kh, int kw, int i, float value) {
                                 sums[kh][kw][i] =
                                     fmaf(value, element_of(dy + (h * 2 * PATCH_W + w) * SECTOR_WORDS, i),
                                          sums[kh][kw][i]);
                             });
        }
        __syncthreads();
    }
    float *of_sharers = (float *)staged;
    FOR_UNROLLED (i, PER_WORD) {
        int channel = threadIdx.x % SECTOR_WORDS * PER_WORD + i;
        FOR_UNROLLED (tap, TAPS_H * TAPS_W) {
            float sum = sums[tap / TAPS_W][tap % TAPS_W][i];
            sum += __shfl_xor_sync(~0U, sum, 8);
            sum += __shfl_xor_sync(~0U, sum, 16);
            if (threadIdx.x % 32 < SECTOR_WORDS)
                of_sharers[(sharer * CHANNELS + channel) * TAPS + kd * TAPS_H * TAPS_W + tap] = sum;
        }
    }
    __syncthreads();
    float *to = p.result + ((vg_index)split * p.x.channels + sector * CHANNELS) * TAPS;
#pragma unroll 1
    for (int i = threadIdx.x; i < min(CHANNELS, p.x.channels - sector * CHANNELS) * TAPS; i += THREADS) {
        float total = 0;
        FOR_UNROLLED (other, SHARERS) total += of_sharers[other * CHANNELS * TAPS + i];
        to[i] = total;
    }
}
