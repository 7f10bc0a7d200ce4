// direct3d, for 3x3x3 kernels. A block computes 4 x 8 x 8 positions of 16 output channels. It stages the input
// halo tile and the weights of up to 4 input channels at a time in shared memory. A thread keeps 4 neighbouring
// positions of 8 channels in registers: per kernel row, 96 multiply-adds take 6 inputs, and 24 weights that its
// whole warp shares. The input gradient at stride 1 is the same with `reversed` weights. The sums leave through
// shared memory, where the epilogue finds each channel's values together.
#include "common.cuh"

enum { TAPS = 27, STAGE = 4, THREAD_W = 4, THREAD_CHANNELS = 8 };
enum { POSITIONS = VG_DIRECT_D * VG_DIRECT_H * VG_DIRECT_W };
static_assert(POSITIONS * VG_DIRECT_CHANNELS <= VG_DIRECT_HALO, "the sums fit where the input was");

struct halo_tile_shape {
    int depth, height, width, pitch, elements;
};

// Where a block is: its first output channel within the group, and its first output position.
struct block_place {
    vg_index slab, group, first_out, d, h, w; // a slab is one group of one sample
};

INLINE block_place place_of_block(const vg_conv_arguments &p, const vg_layer &layer) {
    unsigned rest = blockIdx.x;
    unsigned counts[] = {(unsigned)parts_of(layer.group_out, VG_DIRECT_CHANNELS),
                         (unsigned)parts_of(p.out[2], VG_DIRECT_W), (unsigned)parts_of(p.out[1], VG_DIRECT_H),
                         (unsigned)parts_of(p.out[0], VG_DIRECT_D)};
    vg_index at[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        at[i] = rest % counts[i];
        rest /= counts[i];
    }
    return {rest,
            rest % (unsigned)layer.groups,
            at[0] * VG_DIRECT_CHANNELS,
            at[3] * VG_DIRECT_D,
            at[2] * VG_DIRECT_H,
            at[1] * VG_DIRECT_W};
}

INLINE void stage_halo_tile(const vg_conv_arguments &p, const vg_layer &layer, const block_place &at,
                            const halo_tile_shape &shape, vg_index first_in, int channels, real *halo_tile) {
    const real *x = (const real *)p.x + (at.slab * layer.group_in + first_in) * volume(p.in);
    for (unsigned i = threadIdx.x; i < shape.depth * shape.height * shape.width; i += VG_DIRECT_THREADS) {
        unsigned line = i / shape.width, column = i % shape.width;
        vg_index d = at.d * layer.stride[0] - layer.padding[0] + line / shape.height;
        vg_index h = at.h * layer.stride[1] - layer.padding[1] + line % shape.height;
        vg_index w = at.w * layer.stride[2] - layer.padding[2] + column;
        bool inside = within(d, p.in[0]) && within(h, p.in[1]) && within(w, p.in[2]);
#pragma unroll
        for (int c = 0; c < STAGE; c++)
            if (c < channels)
                halo_tile[c * shape.elements + line * shape.pitch + column] =
                    inside ? x[c * volume(p.in) + (d * p.in[1] + h) * p.in[2] + w] : 0;
    }
}

INLINE void stage_weights(const vg_conv_arguments &p, const vg_layer &layer, const block_place &at,
                          vg_index first_in, int channels, real *weights) {
    const real *group = (const real *)p.weight + at.group * layer.group_in * layer.group_out * TAPS;
    for (unsigned i = threadIdx.x; i < channels * TAPS * VG_DIRECT_CHANNELS; i += VG_DIRECT_THREADS) {
        unsigned tap = i / VG_DIRECT_CHANNELS % TAPS;
        vg_index out = at.first_out + i % VG_DIRECT_CHANNELS, in = first_in + i / VG_DIRECT_CHANNELS / TAPS;
        vg_index index = layer.reversed ? (in * layer.group_out + out + 1) * TAPS - 1 - tap
                                        : (out * layer.group_in + in) * TAPS + tap;
        weights[i] = out < layer.group_out ? group[index] : 0;
    }
}

// The place in a channel's volume of the block's position `i`, or -1 if that lies outside.
INLINE vg_index voxel_of(const vg_conv_arguments &p, const block_place &at, int i) {
    vg_index d = at.d + i / (VG_DIRECT_H * VG_DIRECT_W), h = at.h + i / VG_DIRECT_W % VG_DIRECT_H,
             w = at.w + i % VG_DIRECT_W;
    return d < p.out[0] && h < p.out[1] && w < p.out[2] ? (d * p.out[1] + h) * p.out[2] + w : -1;
}

// A warp stores one channel of the block, and measures it around its own mean if that is asked for.
INLINE void finish_channel(const vg_conv_arguments &p, const vg_layer &layer, const block_place &at,
                           vg_index out, real *values) {
    vg_index row = at.slab * layer.group_out + out, start = row * volume(p.out);
    real bias = p.bias ? ((const real *)p.bias)[at.group * layer.group_out + out] : 0, count = 0, sum = 0;
#pragma unroll 1
    for (int i = threadIdx.x % 32; i < POSITIONS; i += 32) {
        vg_index voxel = voxel_of(p, at, i);
        if (voxel < 0) continue;
        real value = values[i] + bias;
        if (p.residual) value += ((const real *)p.residual)[start + voxel];
        if (p.activation == VG_MAP_RELU) value = value <= 0 ? 0 : value;
        if (p.activation == VG_MAP_LEAKY_RELU) value = value > 0 ? value : value * value_of(p.slope);
        ((real *)p.result)[start + voxel] = values[i] = value;
        count++, sum += value;
    }
    if (!p.tile_moments) return;
    count = sum_over_warp(count);
    real centre = sum_over_warp(sum) / count, offsets = 0, squares = 0;
#pragma unroll 1
    for (int i = threadIdx.x % 32; i < POSITIONS; i += 32) {
        real offset = voxel_of(p, at, i) < 0 ? 0 : values[i] - centre;
        offsets += offset, squares += offset * offset;
    }
    offsets = sum_over_warp(offsets), squares = sum_over_warp(squares);
    vg_index across = parts_of(p.out[2], VG_DIRECT_W), down = parts_of(p.out[1], VG_DIRECT_H);
    vg_index tile =
        ((row * parts_of(p.out[0], VG_DIRECT_D) + at.d / VG_DIRECT_D) * down + at.h / VG_DIRECT_H) * across +
        at.w / VG_DIRECT_W;
    if (threadIdx.x % 32 == 0) p.tile_moments[tile] = {count, centre, offsets, squares};
}

KERNEL(VG_DIRECT_THREADS) direct3d(vg_conv_arguments p) {
    __shared__ __align__(16) real halo_tile[VG_DIRECT_HALO];
    __shared__ __align__(16) real weights[STAGE * TAPS * VG_DIRECT_CHANNELS];
    const vg_layer layer = layer_of(p);
    const block_place at = place_of_block(p, layer);
    halo_tile_shape shape = {(int)VG_DIRECT_EXTENT(layer, 0, VG_DIRECT_D),
                             (int)VG_DIRECT_EXTENT(layer, 1, VG_DIRECT_H),
                             (int)VG_DIRECT_EXTENT(layer, 2, VG_DIRECT_W), (int)VG_DIRECT_PITCH(layer)};
    shape.elements = shape.depth * shape.height * shape.pitch;
    const int most_staged = (int)smaller(STAGE, VG_DIRECT_HALO / shape.elements);

    // The two halves of a block take 8 channels each.
    const int w = threadIdx.x % 2 * THREAD_W, h = threadIdx.x / 2 % VG_DIRECT_H,
              d = threadIdx.x / 16 % VG_DIRECT_D;
    const int first_channel = threadIdx.x / 64 * THREAD_CHANNELS;
    const int corner =
        (int)((d * layer.stride[0] * shape.height + h * layer.stride[1]) * shape.pitch + w * layer.stride[2]);
    const bool has_output =
        at.first_out + first_channel < layer.group_out && at.d + d < p.out[0] && at.h + h < p.out[1];

    real sums[THREAD_CHANNELS][THREAD_W] = {};
    for (vg_index first_in = 0; first_in < layer.group_in; first_in += most_staged) {
        int channels = (int)smaller(most_staged, layer.group_in - first_in);
        stage_halo_tile(p, layer, at, shape, first_in, channels, halo_tile);
        stage_weights(p, layer, at, first_in, channels, weights);
        __syncthreads();
#pragma unroll 1
        for (int plane = 0; has_output && plane < 3 * channels; plane++) { // channel and kernel depth
            const real *inputs = halo_tile + plane / 3 * shape.elements +
                                 plane % 3 * (int)layer.dilation[0] * shape.height * shape.pitch + corner;
#pragma unroll
            for (int tap = 0; tap < 9; tap++) {
                const real *row =
                    inputs + tap / 3 * (int)layer.dilation[1] * shape.pitch + tap % 3 * (int)layer.dilation[2];
                const real *factors = weights + (plane * 9 + tap) * VG_DIRECT_CHANNELS + first_channel;
#pragma unroll
                for (int c = 0; c < THREAD_CHANNELS; c++)
#pragma unroll
                    for (int j = 0; j < THREAD_W; j++)
                        sums[c][j] = fma(factors[c], row[j * (int)layer.stride[2]], sums[c][j]);
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int c = 0; c < THREAD_CHANNELS; c++)
#pragma unroll
        for (int j = 0; j < THREAD_W; j++)
            halo_tile[(first_channel + c) * POSITIONS + threadIdx.x % 64 * THREAD_W + j] = sums[c][j];
    __syncthreads();
#pragma unroll 1
    for (int c = threadIdx.x / 32; c < VG_DIRECT_CHANNELS && at.first_out + c < layer.group_out;
         c += VG_DIRECT_THREADS / 32)
        finish_channel(p, layer, at, at.first_out + c, halo_tile + c * POSITIONS);
}
