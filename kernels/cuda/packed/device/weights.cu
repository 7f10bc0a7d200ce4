// Weights into the order in which mma_conv.cu stages them, and weight gradients out of their splits.
#include "packed.cuh"
#include "q4k.cuh"

// After mma.sync, thread t of each four holds columns 2 t and 2 t + 1 of every tile of eight. Rows are shuffled
// so that these are `run` neighbouring channels, which the thread can store at once.
INLINE int place_of_row(int row, int run) {
    int within = row % (4 * run), tile = within / 8, thread = within % 8 / 2;
    return row - within + thread * run + 2 * tile + row % 2;
}

// A thread per step, row and tap, with neighbouring threads on neighbouring taps as in the weight. One launch
// serves many weights: a block belongs to the first job that has not ended before it.
KERNEL(VG_BLOCK) pack_weights(vg_weight_arguments p) {
    int number = 0;
    while (p.jobs[number].end_block <= blockIdx.x) number++;
    const vg_weight_job job = p.jobs[number];
    const vg_weight_order &o = job.order;
    unsigned i = (blockIdx.x - (number ? p.jobs[number - 1].end_block : 0)) * VG_BLOCK + threadIdx.x;
    int taps = o.taps[0] * o.taps[1] * o.taps[2], tap = i % taps;
    int step = i / taps % o.steps, row = i / taps / o.steps;
    if (row >= o.rows) return;
    int kd = o.tap_order[0] >> 4 * (tap / o.taps[2] / o.taps[1]) & 15;
    int kh = o.tap_order[1] >> 4 * (tap / o.taps[2] % o.taps[1]) & 15;
    int kw = o.tap_order[2] >> 4 * (tap % o.taps[2]) & 15;
    int first_tap = ((kd * o.taps[1] + kh) * o.taps[2] + kw) * o.fold, all_taps = taps * o.fold;
    int output = channel_at(place_of_row(row, o.run), o.output_seam, o.outputs);
    int height = o.backwards ? o.inputs : o.outputs;
    int width = (o.backwards ? o.outputs : o.inputs / o.fold) * all_taps;
    uint4 chunks[2];
    FOR_UNROLLED (half, 2) {
        chunk_values values;
        FOR_UNROLLED (j, CHUNK) {
            int input = channel_at((2 * step + half) * CHUNK + j, o.input_seam, o.inputs);
            int channel = o.fold == 1 ? input : input / o.fold, line = o.backwards ? input : output;
            int column = (o.backwards ? output : channel) * all_taps + first_tap + input - channel * o.fold;
            float value = input < 0 || output < 0 ? 0
                          : o.quantized ? q4k_value((const unsigned *)job.from, height, width, line, column)
                                        : ((const float *)job.from)[(vg_index)line * width + column];
            values.at[j] = IS_BF16 ? value : to_tf32(value);
        }
        chunks[half] = narrowed(values);
    }
    // In every other four rows the chunks change places, so that ldmatrix meets no bank twice in eight rows.
    uint4 *to = (uint4 *)job.to + (((vg_index)step * taps + tap) * o.rows + row) * 2;
    to[row / 4 % 2] = chunks[0];
    to[1 - row / 4 % 2] = chunks[1];
}

// A thread adds four neighbouring elements over its share of the splits. The shares are then added in order.
KERNEL(VG_BLOCK) sum_splits(vg_split_sum_arguments p) {
    __shared__ float4 shares[VG_BLOCK];
    int width = VG_BLOCK / p.sharers, sharer = threadIdx.x / width;
    vg_index first = ((vg_index)blockIdx.x * width + threadIdx.x % width) * 4;
    bool is_aligned = p.count % 4 == 0;
    float sums[4] = {};
    if (first < p.count && is_aligned) {
#pragma unroll 8
        for (int split = sharer; split < p.splits; split += p.sharers) {
            float4 four = *(const float4 *)(p.of_splits + split * p.count + first);
            sums[0] += four.x, sums[1] += four.y, sums[2] += four.z, sums[3] += four.w;
        }
    } else {
#pragma unroll 2
        for (int split = sharer; first < p.count && split < p.splits; split += p.sharers)
            FOR_UNROLLED (i, 4) sums[i] += first + i < p.count ? p.of_splits[split * p.count + first + i] : 0;
    }
    shares[threadIdx.x] = {sums[0], sums[1], sums[2], sums[3]};
    __syncthreads();
    if (sharer > 0 || first >= p.count) return;
#pragma unroll 1
    for (int other = 1; other < p.sharers; other++) {
        float4 four = shares[other * width + threadIdx.x];
        sums[0] += four.x, sums[1] += four.y, sums[2] += four.z, sums[3] += four.w;
    }
    if (is_aligned)
        *(float4 *)(p.result + first) = {sums[0], sums[1], sums[2], sums[3]};
    else
        FOR_UNROLLED (i, 4)
            if (first + i < p.count) p.result[first + i] = sums[i];
}
