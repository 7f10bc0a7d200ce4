// wgrad3d: the product of dy [output channel, position] and the unfolded input [position, (input channel,
// tap)], which is never stored. A block takes 32 output channels and 128 columns over one split of the
// positions, 32 at a time through shared memory; a thread keeps 4 x 4 sums. A second kernel adds the splits in
// order.
#include "common.cuh"

enum {
    WARPS = VG_BLOCK / 32,
    THREAD_TILE = 4,
    SKEW = 4
}; // the skew spreads rows over banks and keeps them aligned

// What a column reads, relative to a position's first tap.
struct column_source {
    vg_index offset, d, h, w;
};

INLINE column_source source_of(const vg_conv_arguments &p, const vg_layer &layer, vg_index column) {
    vg_index line = column / layer.kernel[2], plane = line / layer.kernel[1], channel = plane / layer.kernel[0];
    vg_index d = plane % layer.kernel[0] * layer.dilation[0], h = line % layer.kernel[1] * layer.dilation[1];
    vg_index w = column % layer.kernel[2] * layer.dilation[2];
    return {((channel * p.in[0] + d) * p.in[1] + h) * p.in[2] + w, d, h, w};
}

KERNEL(VG_BLOCK) wgrad3d(vg_conv_arguments p) {
    __shared__ __align__(16) real inputs[VG_WGRAD_STEP][VG_WGRAD_COLUMNS + SKEW];
    __shared__ __align__(16) real gradients[VG_WGRAD_STEP][VG_WGRAD_OUTPUTS + SKEW];
    __shared__ column_source sources[VG_WGRAD_COLUMNS];
    const vg_layer layer = layer_of(p);
    const vg_index depth = layer.group_in * volume(layer.kernel), positions = volume(p.out);
    const unsigned column_tiles = parts_of(depth, VG_WGRAD_COLUMNS),
                   output_tiles = parts_of(layer.group_out, VG_WGRAD_OUTPUTS);
    const vg_index first_column = (vg_index)(blockIdx.x % column_tiles) * VG_WGRAD_COLUMNS;
    const vg_index first_out = (vg_index)(blockIdx.x / column_tiles % output_tiles) * VG_WGRAD_OUTPUTS;
    const unsigned slab = blockIdx.x / column_tiles / output_tiles; // one group of one split
    const vg_index group = slab % (unsigned)layer.groups,
                   first = slab / (unsigned)layer.groups * p.split_length;
    const vg_index end = smaller(first + p.split_length, p.batch * positions);
    const int columns = (int)smaller(VG_WGRAD_COLUMNS, depth - first_column),
              outputs = (int)smaller(VG_WGRAD_OUTPUTS, layer.group_out - first_out);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (threadIdx.x < VG_WGRAD_COLUMNS) sources[threadIdx.x] = source_of(p, layer, first_column + threadIdx.x);
    __syncthreads();

    real sums[THREAD_TILE][THREAD_TILE] = {};
    for (vg_index start = first; start < end; start += VG_WGRAD_STEP) {
        // While loading, a lane is a position, so that a warp reads along W.
        bool exists = start + lane < end;
        vg_index sample = (start + lane) / positions, position = (start + lane) % positions,
                 line = position / p.out[2];
        vg_index d = line / p.out[1] * layer.stride[0] - layer.padding[0],
                 h = line % p.out[1] * layer.stride[1] - layer.padding[1];
        vg_index w = position % p.out[2] * layer.stride[2] - layer.padding[2],
                 own = sample * layer.groups + group;
        vg_index corner = ((own * layer.group_in * p.in[0] + d) * p.in[1] + h) * p.in[2] + w;
#pragma unroll 4
        for (int column = warp; column < (columns + THREAD_TILE - 1) / THREAD_TILE * THREAD_TILE;
             column += WARPS) {
            const column_source source = sources[column];
            bool inside = exists && column < columns && within(d + source.d, p.in[0]) &&
                          within(h + source.h, p.in[1]) && within(w + source.w, p.in[2]);
            inputs[lane][column] = inside ? ((const real *)p.x)[corner + source.offset] : 0;
        }
#pragma unroll
        for (int out = warp; out < VG_WGRAD_OUTPUTS; out += WARPS)
            gradients[lane][out] =
                exists && out < outputs
                    ? ((const real *)p.dy)[(own * layer.group_out + first_out + out) * positions + position]
                    : 0;
        __syncthreads();

        // While multiplying, a warp is 4 output channels and a lane 4 columns.
        if (warp * THREAD_TILE < outputs && lane * THREAD_TILE < columns) {
            real recent[THREAD_TILE][THREAD_TILE] =
                {}; // kept apart, so that rounding does not pile up over a long split

#pragma unroll 8
            for (int step = 0; step < VG_WGRAD_STEP; step++)
#pragma unroll
                for (int i = 0; i < THREAD_TILE; i++)
#pragma unroll
                    for (int j = 0; j < THREAD_TILE; j++)
                        recent[i][j] = fma(gradients[step][warp * THREAD_TILE + i],
                                           inputs[step][lane * THREAD_TILE + j], recent[i][j]);
#pragma unroll
            for (int i = 0; i < THREAD_TILE * THREAD_TILE; i++)
                sums[i / THREAD_TILE][i % THREAD_TILE] += recent[i / THREAD_TILE][i % THREAD_TILE];
        }
        __syncthreads();
    }

    real *result = (real *)p.result + (slab * layer.group_out + first_out + warp * THREAD_TILE) * depth +
                   first_column + lane * THREAD_TILE;
#pragma unroll
    for (int i = 0; i < THREAD_TILE; i++)
#pragma unroll
        for (int j = 0; j < THREAD_TILE; j++)
            if (warp * THREAD_TILE + i < outputs && lane * THREAD_TILE + j < columns)
                result[i * depth + j] = sums[i][j];
}

// `x` holds each split's weight gradient of `count` elements.
KERNEL(VG_BLOCK) wgrad3d_combine(vg_conv_arguments p) {
    FOR_EACH (i, p.count) {
        double total = 0;
        for (vg_index split = 0; split < p.splits; split++) total += ((const real *)p.x)[split * p.count + i];
        ((real *)p.result)[i] = (real)total;
    }
}
