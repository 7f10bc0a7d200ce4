// Sums over the voxels of a packed tensor, for each sample and channel, in one launch and in a fixed order.
#include "packed.cuh"

// Adds each thread's sums over the rows of the block, and calls take(sum, channel, total) for each, padding
// included. A kernel may call this once.
template <int SUMS, typename function>
INLINE void sum_over_rows(const stream &s, int span, int chunks, const chunk_values (&sums)[SUMS],
                          function take) {
    __shared__ float of_threads[SUMS * CHUNK * (VG_BLOCK + VG_WIDEST_SPAN)];
    int pitch = VG_BLOCK + span; // so that neighbouring threads read neighbouring banks below
    FOR_UNROLLED (j, SUMS * CHUNK) of_threads[j * pitch + threadIdx.x] = sums[j / CHUNK].at[j % CHUNK];
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < SUMS * CHUNK * span; i += VG_BLOCK) {
        int j = i / span, chunk = s.first_chunk + i % span;
        float total = 0;
#pragma unroll 8
        for (int row = 0; row < s.rows; row++) total += of_threads[j * pitch + row * span + i % span];
        if (chunk < chunks) take(j / CHUNK, chunk * CHUNK + j % CHUNK, total);
    }
}

// True in the one block that ends last. That block then sees all that the others have written. The ticket only
// chooses who adds, and never the order of the sum.
INLINE bool is_last_block(unsigned *ticket) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicInc(ticket, gridDim.x - 1) == gridDim.x - 1;
    __syncthreads();
    if (is_last) __threadfence();
    return is_last;
}

// From [slices][quads] to one more slice after them, by one block. Threads divide the slices if they can.
INLINE void sum_over_slices(float4 *of_slices, int slices, int quads) {
    __shared__ float4 shares[VG_BLOCK];
    int width = quads < VG_BLOCK ? quads : VG_BLOCK, sharers = VG_BLOCK / width, sharer = threadIdx.x / width;
#pragma unroll 1
    for (int first = 0; first < quads; first += width) {
        int quad = first + threadIdx.x % width;
        float4 sum = {0, 0, 0, 0};
        auto add = [&](float4 term) { sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w}; };
        if (quad < quads && sharer < sharers) {
#pragma unroll 8
            for (int slice = sharer; slice < slices; slice += sharers)
                add(__ldcg(of_slices + (vg_index)slice * quads + quad));
        }
        shares[threadIdx.x] = sum;
        __syncthreads();
        if (quad < quads && sharer == 0) {
#pragma unroll 1
            for (int other = 1; other < sharers; other++) add(shares[other * width + threadIdx.x]);
            of_slices[(vg_index)slices * quads + quad] = sum;
        }
        __syncthreads();
    }
}

// The totals as [sample][sum][padded channel] in the block that ends last, and NULL in all others.
template <int SUMS>
INLINE const float *sum_over_voxels(const stream &s, const vg_stream_grid &grid, int chunks,
                                    const chunk_values (&sums)[SUMS], const vg_voxel_sums &memory) {
    int padded = chunks * CHUNK, count = grid.samples * SUMS * padded;
    float *own = memory.of_slices + (vg_index)s.slice * count + s.sample * SUMS * padded;
    sum_over_rows(s, grid.span, chunks, sums,
                  [&](int sum, int channel, float total) { own[sum * padded + channel] = total; });
    if (!is_last_block(memory.ticket)) return nullptr;
    sum_over_slices((float4 *)memory.of_slices, grid.slices, count / 4);
    return memory.of_slices + (vg_index)grid.slices * count;
}
