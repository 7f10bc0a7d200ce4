// Q4_K weights, interleaved as core/types/q4k.h describes: [group][block][36 words][16 rows].
//
// q4k_gemv is bound by memory. A thread block takes one group, and a warp two of its blocks at a time. A lane
// takes two sub-blocks of four rows: twelve 16-byte loads that are all in flight at once, and that neighbouring
// lanes complete to 64-byte runs. Each word of inputs then serves four rows.
#include "common.cuh"

enum { GROUP = 16, WORDS = 36, VALUES = 256, WARPS = VG_BLOCK / 32 };

// Only finite halves are stored. The product is exact, for subnormals too.
INLINE float from_half(unsigned bits) {
    return __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * __uint_as_float(239U << 23);
}

// `high` holds the first four scales or minimums, and `low` the low nibbles of the last four.
INLINE int six_bits(unsigned high, unsigned low, int sub) {
    return (sub < 4 ? high : (low & 0x0F0F0F0F) | (high >> 2 & 0x30303030)) >> sub % 4 * 8 & 63;
}

// A thread per word of nibbles and half of it: four values of one sub-block.
KERNEL(VG_BLOCK) q4k_dequantize(vg_q4k_arguments p) {
    FOR_EACH (i, p.count * p.blocks * (VALUES / 4)) {
        int quad = i % (VALUES / 4), sub = quad / 8;
        vg_index block = i / (VALUES / 4) % p.blocks, row = p.first + i / (VALUES / 4) / p.blocks;
        vg_index top = row / GROUP * GROUP, step = smaller(GROUP, p.rows - top),
                 column = block * VALUES + quad * 4;
        const unsigned *words = p.words + (top * p.blocks + block * step) * WORDS + (row - top);
        float scale = from_half(words[0]) * six_bits(words[step], words[3 * step], sub);
        float drop = from_half(words[0] >> 16) * six_bits(words[2 * step], words[3 * step] >> 4, sub);
        unsigned nibbles = words[(4 + sub / 2 * 8 + quad % 8) * step] >> sub % 2 * 4;
        real *values = (real *)p.y + (row - p.first) * p.columns + column;
        for (int k = 0; k < 4; k++)
            if (column + k < p.columns) values[k] = scale * (nibbles >> 8 * k & 15) - drop;
    }
}

// Only f32 inputs are rounded.
#if !defined(REAL_IS_DOUBLE)

// A warp per block of one input. Magnitudes compare as integers, so NaN reaches the result through the step.
KERNEL(VG_BLOCK) q4k_round(vg_q4k_arguments p) {
    FOR_EACH (i, p.count * p.blocks * 32) {
        int lane = i % 32, top = 0, sum = 0;
        vg_index first = i / 32 % p.blocks * VALUES + lane * 8;
        const float *x = (const float *)p.x + i / 32 / p.blocks * p.columns + first;
        float values[8];
#pragma unroll
        for (int k = 0; k < 8; k++) {
            values[k] = first + k < p.columns ? x[k] : 0;
            top = max(top, __float_as_int(values[k]) & 0x7FFFFFFF);
        }
        for (int distance = 16; distance > 0; distance /= 2)
            top = max(top, __shfl_xor_sync(~0U, top, distance));
        bool finite = top < 0x7F800000;
        unsigned packed[2] = {0, 0};
#pragma unroll
        for (int k = 0; k < 8; k++) {
            int level = top && finite ? __float2int_rn(values[k] / __int_as_float(top) * 127) : 0;
            packed[k / 4] |= (unsigned)(level & 255) << k % 4 * 8;
            sum += level;
        }
        sum += __shfl_xor_sync(~0U, sum, 1);
        sum += __shfl_xor_sync(~0U, sum, 2);
        vg_rounded_block *target = p.rounded + i / 32;
        ((uint2 *)target->values)[lane] = make_uint2(packed[0], packed[1]);
        if (lane % 4 == 0) target->sums[lane / 4] = sum;
        if (lane == 0) target->step = finite ? __int_as_float(top) / 127 : __int_as_float(0x7FC00000);
    }
}

INLINE int dot4(unsigned a, unsigned b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

struct four_words {
    unsigned of[4];
};

INLINE four_words load_four(const unsigned *from) {
    uint4 words = __ldg((const uint4 *)from);
    return {{words.x, words.y, words.z, words.w}};
}

// The last group may have fewer rows, and its words are then not aligned.
template <bool whole> INLINE four_words load_rows(const unsigned *from, int rows) {
    if (whole) return load_four(from);
    return {{rows > 0 ? from[0] : 0, rows > 1 ? from[1] : 0, rows > 2 ? from[2] : 0, rows > 3 ? from[3] : 0}};
}

template <int inputs, bool whole>
INLINE void add_blocks(const vg_q4k_arguments &p, vg_index top, vg_index first_input,
                       float (&sums)[inputs][4]) {
    int row = threadIdx.x % 4 * 4, pair = threadIdx.x / 4 % 4, step = whole ? GROUP : p.rows - top;
#pragma unroll 1
    for (vg_index block = threadIdx.x / 16; block < p.blocks; block += VG_BLOCK / 16) {
        const unsigned *words = p.words + (top * p.blocks + block * step) * WORDS + row;
        four_words head[4], nibbles[8];
#pragma unroll
        for (int w = 0; w < 4; w++) head[w] = load_rows<whole>(words + w * step, step - row);
#pragma unroll
        for (int w = 0; w < 8; w++)
            nibbles[w] = load_rows<whole>(words + (4 + pair * 8 + w) * step, step - row);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int sub = 2 * pair + half;
#pragma unroll
            for (int i = 0; i < inputs; i++) {
                const vg_rounded_block *x =
                    p.rounded + smaller(first_input + i, p.count - 1) * p.blocks + block;
                four_words values[2] = {load_four(x->values + sub * 8), load_four(x->values + sub * 8 + 4)};
                float unit = __ldg(&x->step);
                int total = __ldg(&x->sums[sub]);
#pragma unroll
                for (int r = 0; r < 4; r++) {
                    int dot = 0;
#pragma unroll
                    for (int w = 0; w < 8; w++)
                        dot = dot4(nibbles[w].of[r] >> 4 * half & 0x0F0F0F0F, values[w / 4].of[w % 4], dot);
                    float scale = from_half(head[0].of[r]) * six_bits(head[1].of[r], head[3].of[r], sub);
                    float drop =
                        from_half(head[0].of[r] >> 16) * six_bits(head[2].of[r], head[3].of[r] >> 4, sub);
                    sums[i][r] += unit * (scale * dot - drop * total);
                }
            }
        }
    }
}

template <int inputs> INLINE void multiply(const vg_q4k_arguments &p) {
    __shared__ float warp_sums[WARPS][inputs][GROUP];
    vg_index passes = parts_of(p.count, inputs), top = blockIdx.x / passes * GROUP,
             first = blockIdx.x % passes * inputs;
    float sums[inputs][4] = {};
    if (top + GROUP <= p.rows)
        add_blocks<inputs, true>(p, top, first, sums);
    else
        add_blocks<inputs, false>(p, top, first, sums);
#pragma unroll
    for (int i = 0; i < inputs; i++) {
#pragma unroll
        for (int r = 0; r < 4; r++) {
            for (int distance = 16; distance >= 4; distance /= 2)
                sums[i][r] += __shfl_xor_sync(~0U, sums[i][r], distance);
            if (threadIdx.x % 32 < 4) warp_sums[threadIdx.x / 32][i][threadIdx.x % 4 * 4 + r] = sums[i][r];
        }
    }
    __syncthreads();
    int input = threadIdx.x / GROUP, row = threadIdx.x % GROUP;
    if (input >= inputs || first + input >= p.count || top + row >= p.rows) return;
    float sum = p.bias ? ((const float *)p.bias)[top + row] : 0;
    for (int warp = 0; warp < WARPS; warp++) sum += warp_sums[warp][input][row];
    ((float *)p.y)[(first + input) * p.rows + top + row] = sum;
}

KERNEL(VG_BLOCK) q4k_gemv(vg_q4k_arguments p) {
    multiply<1>(p);
}

// Its sums and operands need the registers of two resident blocks.
extern "C" __global__ __launch_bounds__(VG_BLOCK, 1) void q4k_gemm(vg_q4k_arguments p) {
    multiply<VG_Q4K_GEMM_INPUTS>(p);
}

#endif
