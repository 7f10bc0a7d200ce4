// What the kernels share. Each family is compiled with `real` defined as float or as double.
#ifndef VG_KERNELS_CUDA_DEVICE_COMMON_CUH
#define VG_KERNELS_CUDA_DEVICE_COMMON_CUH

#include "arguments.h"

// Asking for two resident blocks, not more, keeps the assembler from spilling registers to gain occupancy.
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 2) void
#define INLINE static __device__ __forceinline__

// Any grid covers any count.
#define FOR_EACH(i, count)                                                        \
    for (vg_index i = (vg_index)blockIdx.x * VG_BLOCK + threadIdx.x; i < (count); \
         i += (vg_index)gridDim.x * VG_BLOCK)

// The same with a warp for each item, whose lanes all take the same turns.
#define FOR_EACH_WARP(i, count)                                                               \
    for (vg_index i = (vg_index)blockIdx.x * (VG_BLOCK / 32) + threadIdx.x / 32; i < (count); \
         i += (vg_index)gridDim.x * (VG_BLOCK / 32))

INLINE real value_of(const vg_constant &constant) {
    return sizeof(real) == sizeof(double) ? (real)constant.f64 : (real)constant.f32;
}

// A sum of any length that is as exact as its terms, without f64: Kahan's method carries what each addition
// rounded away into the next.
struct long_sum {
    real sum = 0, excess = 0;

    __device__ void add(real term) {
        real corrected = term - excess, next = sum + corrected;
        if (sizeof(real) < sizeof(double)) excess = isfinite(next) ? next - sum - corrected : 0;
        sum = next;
    }
};

INLINE vg_index smaller(vg_index a, vg_index b) {
    return a < b ? a : b;
}

INLINE vg_index parts_of(vg_index total, vg_index size) {
    return (total + size - 1) / size;
}

INLINE bool within(vg_index index, vg_index size) {
    return (unsigned long long)index < (unsigned long long)size;
}

INLINE vg_index label_at(const vg_labels &labels, vg_index position) {
    if (labels.bytes == 1) return ((const unsigned char *)labels.values)[position];
    return labels.bytes == 4 ? ((const int *)labels.values)[position]
                             : ((const vg_index *)labels.values)[position];
}

INLINE vg_index volume(const vg_index (&size)[3]) {
    return size[0] * size[1] * size[2];
}

INLINE vg_layer layer_of(const vg_conv_arguments &arguments) {
#ifdef LAYER
    return vg_layer LAYER;
#else
    return arguments.layer;
#endif
}

// The elements first <= i < end of one row that this block takes.
struct row_part {
    vg_index row, first, end;
};

INLINE row_part part_of_block(const vg_rows &rows) {
    vg_index size = parts_of(rows.length, rows.parts), first = blockIdx.x % rows.parts * size;
    return {blockIdx.x / rows.parts, first, smaller(first + size, rows.length)};
}

// Every lane gets the total.
template <typename number> INLINE number sum_over_warp(number value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

// Adds two values over the block in a fixed order. Thread 0 gets the totals. A kernel may call this once.
template <typename number> INLINE void sum_over_block(number &first, number &second) {
    __shared__ number warp_sums[VG_BLOCK / 32][2];
    first = sum_over_warp(first);
    second = sum_over_warp(second);
    if (threadIdx.x % 32 == 0) {
        warp_sums[threadIdx.x / 32][0] = first;
        warp_sums[threadIdx.x / 32][1] = second;
    }
    __syncthreads();
    for (int warp = 1; threadIdx.x == 0 && warp < VG_BLOCK / 32; warp++) {
        first += warp_sums[warp][0];
        second += warp_sums[warp][1];
    }
}

template <typename number> INLINE void store_part_sums(const vg_rows &rows, number first, number second) {
    sum_over_block(first, second);
    if (threadIdx.x != 0) return;
    rows.sums[2 * (vg_index)blockIdx.x] = first;
    rows.sums[2 * (vg_index)blockIdx.x + 1] = second;
}

// Adds sums around their own centre to sums around `pivot`.
INLINE void add_moved(double &sum, double &squares, const vg_tile_moments &part, double pivot) {
    double distance = part.centre - pivot;
    sum += part.sum + part.count * distance;
    squares += part.squares + distance * (2 * part.sum + part.count * distance);
}

INLINE double row_total(const vg_rows &rows, vg_index row, int which) {
    double total = 0;
#pragma unroll 4
    for (vg_index part = 0; part < rows.parts; part++)
        total += rows.sums[2 * (row * rows.parts + part) + which];
    return total;
}

#endif
