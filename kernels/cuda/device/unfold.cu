// im2col3d and col2im3d, on a tile of one sample's output positions. The columns are
// [input channel][tap][position in the tile], which makes each group one matrix for cuBLAS.
#include "common.cuh"

// A thread per channel and position copies its taps.
KERNEL(VG_BLOCK) im2col3d(vg_conv_arguments p) {
    const vg_layer layer = layer_of(p);
    FOR_EACH (i, layer.groups * layer.group_in * p.count) {
        vg_index channel = i / p.count, position = p.first + i % p.count, line = position / p.out[2];
        vg_index d0 = line / p.out[1] * layer.stride[0] - layer.padding[0];
        vg_index h0 = line % p.out[1] * layer.stride[1] - layer.padding[1];
        vg_index w0 = position % p.out[2] * layer.stride[2] - layer.padding[2];
        const real *x = (const real *)p.x + channel * volume(p.in);
        real *column = (real *)p.result + channel * volume(layer.kernel) * p.count + i % p.count;
#pragma unroll 1
        for (vg_index kd = 0; kd < layer.kernel[0]; kd++) {
#pragma unroll 1
            for (vg_index kh = 0; kh < layer.kernel[1]; kh++) {
                vg_index d = d0 + kd * layer.dilation[0], h = h0 + kh * layer.dilation[1];
                bool inside = within(d, p.in[0]) && within(h, p.in[1]);
#pragma unroll 3
                for (vg_index kw = 0; kw < layer.kernel[2]; kw++, column += p.count) {
                    vg_index w = w0 + kw * layer.dilation[2];
                    *column = inside && within(w, p.in[2]) ? x[(d * p.in[1] + h) * p.in[2] + w] : 0;
                }
            }
        }
    }
}

// The output index whose tap `k` reads `index`, or -1.
template <int axis>
INLINE vg_index reader_of(const vg_conv_arguments &p, const vg_layer &layer, vg_index index, vg_index k) {
    vg_index shifted = index + layer.padding[axis] - k * layer.dilation[axis],
             reader = shifted / layer.stride[axis];
    return reader * layer.stride[axis] == shifted && within(reader, p.out[axis]) ? reader : -1;
}

// A thread per input element gathers from the columns in `x` and adds to its own element, so nothing is atomic.
KERNEL(VG_BLOCK) col2im3d(vg_conv_arguments p) {
    const vg_layer layer = layer_of(p);
    vg_index plane = p.in[1] * p.in[2], reached = (p.end_d - p.first_d) * plane;
    FOR_EACH (i, layer.groups * layer.group_in * reached) {
        vg_index channel = i / reached, voxel = p.first_d * plane + i % reached, line = voxel / p.in[2];
        vg_index d = line / p.in[1], h = line % p.in[1], w = voxel % p.in[2];
        const real *columns = (const real *)p.x + channel * volume(layer.kernel) * p.count;
        real sum = 0;
#pragma unroll 1
        for (vg_index kd = 0; kd < layer.kernel[0]; kd++) {
            vg_index od = reader_of<0>(p, layer, d, kd);
#pragma unroll 1
            for (vg_index kh = 0; kh < layer.kernel[1] && od >= 0; kh++) {
                vg_index oh = reader_of<1>(p, layer, h, kh),
                         tap = (kd * layer.kernel[1] + kh) * layer.kernel[2];
#pragma unroll 1
                for (vg_index kw = 0; kw < layer.kernel[2] && oh >= 0; kw++) {
                    vg_index ow = reader_of<2>(p, layer, w, kw),
                             position = (od * p.out[1] + oh) * p.out[2] + ow - p.first;
                    if (ow >= 0 && within(position, p.count)) sum += columns[(tap + kw) * p.count + position];
                }
            }
        }
        ((real *)p.result)[channel * volume(p.in) + voxel] += sum;
    }
}
