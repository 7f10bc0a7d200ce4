// Q4_K weights, interleaved as core/types/q4k.h describes: [group][block][36 words][16 rows].
//
// The products are bound by memory. A thread block takes one group at a time, and in one turn 16 of its blocks.
// A lane takes two sub-blocks of four rows: twelve 16-byte loads that are all in flight at once, and that
// neighbouring lanes complete to 64-byte runs. Each word of inputs then serves four rows. A turn is 36 KB,
// about what a multiprocessor of an H100 must have in flight, and two thread blocks or more are resident.
//
// q4k_gemv rounds its one input into shared memory itself, while its first weights are on their way. That costs
// about as many instructions as one group, so the grid is no larger than the GPU holds, and a thread block
// goes on to further groups. Only rows of more than PANEL blocks are rounded again for each group, a panel at a
// time. For several inputs, q4k_round runs first and q4k_gemm reads its results.
#include "q4k.cuh"

enum { WARPS = VG_BLOCK / 32, TURN = VG_BLOCK / 16, PANEL = 8 * TURN };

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

struct lane_inputs {
    float of[8];
};

// A lane's share of one block of the input `x`, with zeros beyond its end.
INLINE lane_inputs load_inputs(const float *x, vg_index columns, vg_index block) {
    vg_index first = block * VALUES + threadIdx.x % 32 * 8;
    if (first + 8 <= columns && (unsigned long long)x % sizeof(float4) == 0) {
        float4 low = __ldg((const float4 *)(x + first)), high = __ldg((const float4 *)(x + first + 4));
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    lane_inputs values;
#pragma unroll
    for (int k = 0; k < 8; k++) values.of[k] = first + k < columns ? x[first + k] : 0;
    return values;
}

// A warp rounds one block. Magnitudes compare as integers, so NaN reaches the result through the step.
INLINE void round_block(const float (&values)[8], vg_rounded_block *target) {
    int lane = threadIdx.x % 32, top = 0, sum = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) top = max(top, __float_as_int(values[k]) & 0x7FFFFFFF);
    for (int distance = 16; distance > 0; distance /= 2) top = max(top, __shfl_xor_sync(~0U, top, distance));
    bool finite = top < 0x7F800000;
    unsigned packed[2] = {0, 0};
    if (top && finite) {
#pragma unroll
        for (int k = 0; k < 8; k++) {
            int level = __float2int_rn(values[k] / __int_as_float(top) * 127);
            packed[k / 4] |= (unsigned)(level & 255) << k % 4 * 8;
            sum += level;
        }
    }
    sum += __shfl_xor_sync(~0U, sum, 1);
    sum += __shfl_xor_sync(~0U, sum, 2);
    ((uint2 *)target->values)[lane] = make_uint2(packed[0], packed[1]);
    if (lane % 4 == 0) target->sums[lane / 4] = sum;
    if (lane == 0) target->step = finite ? __int_as_float(top) / 127 : __int_as_float(0x7FC00000);
}

KERNEL(VG_BLOCK) q4k_round(vg_q4k_arguments p) {
    FOR_EACH_WARP (i, p.count * p.blocks)
        round_block(load_inputs((const float *)p.x + i / p.blocks * p.columns, p.columns, i % p.blocks).of,
                    p.rounded + i);
}

INLINE int dot4(unsigned a, unsigned b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

struct alignas(16) four_words {
    unsigned of[4];
};

// A lane's share of one block, for each of its four rows: the four words of scales, and eight of nibbles.
struct lane_weights {
    four_words words[12];
};

INLINE int pair_of_lane() {
    return threadIdx.x / 4 % 4;
}

// The last group may have fewer rows, and its words are then not aligned. Rows beyond it repeat its last.
INLINE lane_weights load_weights(const vg_q4k_arguments &p, vg_index top, vg_index block) {
    int row = threadIdx.x % 4 * 4, skipped = pair_of_lane() * 8, step = (int)smaller(GROUP, p.rows - top);
    const unsigned *words = p.words + (top * p.blocks + block * step) * WORDS;
    lane_weights loaded;
    if (step == GROUP) {
#pragma unroll
        for (int w = 0; w < 12; w++) {
            uint4 four = __ldg((const uint4 *)(words + row + (w < 4 ? 0 : skipped * GROUP)) + w * GROUP / 4);
            loaded.words[w] = {{four.x, four.y, four.z, four.w}};
        }
        return loaded;
    }
#pragma unroll
    for (int w = 0; w < 12; w++) {
#pragma unroll
        for (int r = 0; r < 4; r++)
            loaded.words[w].of[r] = words[(w < 4 ? w : w + skipped) * step + min(row + r, step - 1)];
    }
    return loaded;
}

INLINE void add_block(const lane_weights &weights, const vg_rounded_block &x, float (&sums)[4]) {
    const four_words *head = weights.words, *nibbles = weights.words + 4;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int sub = 2 * pair_of_lane() + half, total = x.sums[sub];
        four_words values[2] = {((const four_words *)x.values)[2 * sub],
                                ((const four_words *)x.values)[2 * sub + 1]};
#pragma unroll
        for (int r = 0; r < 4; r++) {
            int dot = 0;
#pragma unroll
            for (int w = 0; w < 8; w++)
                dot = dot4(nibbles[w].of[r] >> 4 * half & 0x0F0F0F0F, values[w / 4].of[w % 4], dot);
            float scale = from_half(head[0].of[r]) * six_bits(head[1].of[r], head[3].of[r], sub);
            float drop = from_half(head[0].of[r] >> 16) * six_bits(head[2].of[r], head[3].of[r] >> 4, sub);
            sums[r] += x.step * (scale * dot - drop * total);
        }
    }
}

// Adds the lanes' sums for the group at row `top`, and stores the results of the inputs from `first` on. A
// thread block that comes here again must use the other `warp_sums`, since these may still be read.
template <int inputs>
INLINE void store_sums(const vg_q4k_arguments &p, vg_index top, vg_index first, float (&sums)[inputs][4],
                       float (&warp_sums)[WARPS][inputs][GROUP]) {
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

// Starts a turn's weights on their way to the second-level cache. Loading them instead would not overlap with
// the rounding, whose own loads would wait behind them.
INLINE void prefetch_turn(const vg_q4k_arguments &p, vg_index top, vg_index first) {
    enum { LINE_WORDS = 32 };
    int step = (int)smaller(GROUP, p.rows - top), count = (int)smaller(TURN, p.blocks - first) * step * WORDS;
    const unsigned *words = p.words + (top * p.blocks + first * step) * WORDS;
#pragma unroll 1
    for (int i = threadIdx.x * LINE_WORDS; i < count; i += VG_BLOCK * LINE_WORDS)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(words + i)));
}

// A warp loads its next block while it rounds one.
INLINE void round_panel(const vg_q4k_arguments &p, vg_index first, vg_rounded_block *panel) {
    int i = threadIdx.x / 32, count = (int)smaller(PANEL, p.blocks - first);
    lane_inputs next = load_inputs((const float *)p.x, p.columns, first + i);
#pragma unroll 1
    for (; i < count; i += WARPS) {
        lane_inputs values = next;
        next = load_inputs((const float *)p.x, p.columns, first + i + WARPS);
        round_block(values.of, &panel[i]);
    }
}

extern "C" __global__ __launch_bounds__(VG_BLOCK, VG_Q4K_GEMV_RESIDENT) void q4k_gemv(vg_q4k_arguments p) {
    __shared__ alignas(16) vg_rounded_block panel[PANEL];
    __shared__ float warp_sums[2][WARPS][1][GROUP];
    int visits = 0;
#pragma unroll 1
    for (vg_index top = (vg_index)blockIdx.x * GROUP; top < p.rows;
         top += (vg_index)gridDim.x * GROUP, visits++) {
        float sums[1][4] = {};
#pragma unroll 1
        for (vg_index first = 0; first < p.blocks; first += TURN) {
            if (first % PANEL == 0 && (visits == 0 || p.blocks > PANEL)) {
                prefetch_turn(p, top, first);
                if (first > 0) __syncthreads(); // the panel before this may still be read
                round_panel(p, first, panel);
                __syncthreads();
            }
            vg_index block = first + threadIdx.x / 16;
            if (block < p.blocks)
                add_block(load_weights(p, top, block), panel[(unsigned)block % PANEL], sums[0]);
        }
        store_sums(p, top, 0, sums, warp_sums[visits % 2]);
    }
}

// Its sums and operands need the registers of two resident blocks.
extern "C" __global__ __launch_bounds__(VG_BLOCK, 1) void q4k_gemm(vg_q4k_arguments p) {
    enum { INPUTS = VG_Q4K_GEMM_INPUTS };
    __shared__ float warp_sums[WARPS][INPUTS][GROUP];
    vg_index passes = parts_of(p.count, INPUTS), top = blockIdx.x / passes * GROUP,
             first = blockIdx.x % passes * INPUTS;
    float sums[INPUTS][4] = {};
#pragma unroll 1
    for (vg_index block = threadIdx.x / 16; block < p.blocks; block += TURN) {
        lane_weights weights = load_weights(p, top, block);
#pragma unroll
        for (int i = 0; i < INPUTS; i++)
            add_block(weights, p.rounded[smaller(first + i, p.count - 1) * p.blocks + block], sums[i]);
    }
    store_sums(p, top, first, sums, warp_sums);
}

#endif
