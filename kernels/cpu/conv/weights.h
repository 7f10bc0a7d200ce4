// Weights in the order of a pass's products: a row for each channel that it reads and each tap, and a column
// for each channel that it writes. Q4_K interleaves its output channels already, so for a forward pass it is
// decoded straight into that order, which is faster than transposing floats.
#ifndef VG_KERNELS_CPU_CONV_WEIGHTS_H
#define VG_KERNELS_CPU_CONV_WEIGHTS_H

#include "core/types/q4k.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/move/transpose.h"

// For a forward pass. Packs `outputs` channels from `first_output` on, and of each the values from `first` to
// below `first + count`. The target has offsets.
static inline void vg_pack_weights(const vg_simd *simd, vg_rows target, const vg_array *weights,
                                   int64_t first_output, int64_t outputs, int64_t first, int64_t count) {
    if (weights->dtype == VG_Q4_K) {
        const vg_q4k_matrix matrix = vg_q4k_matrix_of(weights);
        simd->decode_q4k_columns(target.data, target.offsets, &matrix, first_output, outputs, first, count);
        return;
    }
    const int64_t step = vg_shape_span(&weights->shape, 1, weights->shape.rank) * simd->element_bytes;
    char *source = (char *)vg_array_data(weights) + first_output * step + first * simd->element_bytes;
    vg_transpose(target, (vg_rows){source, .step = step}, outputs, count, simd->element_bytes);
}

// For the input gradient, whose weights are floats. The target's offsets are those of the first output
// channel's taps, and each further channel is `output_step` bytes on.
static inline void vg_pack_weights_backwards(const vg_conv *conv, vg_rows target, int64_t output_step,
                                             const vg_array *weights, int64_t first_output, int64_t outputs,
                                             int64_t first_input, int64_t inputs) {
    const int64_t taps = vg_volume(conv->kernel), element = vg_dtype_size(weights->dtype);
    vg_rows source = {vg_array_data(weights), .step = taps * element};
    source.data += (first_output * conv->group_in + first_input) * source.step;
    vg_transpose_each(target, output_step, source, conv->group_in * source.step, outputs, inputs, taps,
                      element);
}

#endif
