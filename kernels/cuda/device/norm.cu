// Sums and instance normalisation. A block sums one part of one sample's channel in f64; a small kernel then
// combines the parts in order. Statistics are [sample][mean, 1 / deviation][channel].
#include "common.cuh"

INLINE real &statistic(const vg_norm_arguments &p, vg_index row, int which) {
    vg_index channels = p.rows.channels;
    return ((real *)p.statistics)[(2 * (row / channels) + which) * channels + row % channels];
}

INLINE real per_channel(const vg_norm_arguments &p, const void *values, vg_index row, real absent) {
    return values ? ((const real *)values)[row % p.rows.channels] : absent;
}

KERNEL(VG_BLOCK) part_sums(vg_norm_arguments p) {
    row_part part = part_of_block(p.rows);
    const real *x = (const real *)p.x + part.row * p.rows.length;
    double sum = 0;
    for (vg_index i = part.first + threadIdx.x; i < part.end; i += VG_BLOCK) sum += x[i];
    store_part_sums(p.rows, sum, 0);
}

// One block per channel adds its parts over all samples.
KERNEL(VG_BLOCK) channel_totals(vg_norm_arguments p) {
    double total = 0, unused = 0;
    for (vg_index i = threadIdx.x; i < p.rows.samples * p.rows.parts; i += VG_BLOCK)
        total += p.rows.sums[2 * ((i / p.rows.parts * p.rows.channels + blockIdx.x) * p.rows.parts +
                                  i % p.rows.parts)];
    sum_over_block(total, unused);
    if (threadIdx.x == 0) ((real *)p.result)[blockIdx.x] = (real)(total * p.constant);
}

// Moments are taken around the row's first value, so a large offset does not swamp the variance.
KERNEL(VG_BLOCK) norm_moments(vg_norm_arguments p) {
    row_part part = part_of_block(p.rows);
    const real *x = (const real *)p.x + part.row * p.rows.length;
    double pivot = x[0], sum = 0, squares = 0;
    for (vg_index i = part.first + threadIdx.x; i < part.end; i += VG_BLOCK) {
        double offset = x[i] - pivot;
        sum += offset;
        squares += offset * offset;
    }
    store_part_sums(p.rows, sum, squares);
}

KERNEL(VG_BLOCK) norm_apply(vg_norm_arguments p) {
    __shared__ real mean, slope, shift;
    row_part part = part_of_block(p.rows);
    const real *x = (const real *)p.x + part.row * p.rows.length;
    if (threadIdx.x == 0) {
        double offset = row_total(p.rows, part.row, 0) / p.rows.length, exact_mean = x[0] + offset;
        double variance = row_total(p.rows, part.row, 1) / p.rows.length - offset * offset;
        double inverse_deviation = 1 / sqrt((variance < 0 ? 0 : variance) + p.constant);
        mean = (real)exact_mean;
        slope = (real)(inverse_deviation * per_channel(p, p.weight, part.row, 1));
        shift = (real)(per_channel(p, p.bias, part.row, 0) + (mean - exact_mean) * slope);
        if (part.first == 0) {
            statistic(p, part.row, 0) = mean;
            statistic(p, part.row, 1) = (real)inverse_deviation;
        }
    }
    __syncthreads();
    real *y = (real *)p.result + part.row * p.rows.length;
    for (vg_index i = part.first + threadIdx.x; i < part.end; i += VG_BLOCK)
        y[i] = (x[i] - mean) * slope + shift;
}

// The sums of dy, and of dy times the normalised input.
KERNEL(VG_BLOCK) norm_grad_sums(vg_norm_arguments p) {
    row_part part = part_of_block(p.rows);
    const real *x = (const real *)p.x + part.row * p.rows.length,
               *dy = (const real *)p.dy + part.row * p.rows.length;
    real mean = statistic(p, part.row, 0);
    double sum = 0, weighted_sum = 0;
    for (vg_index i = part.first + threadIdx.x; i < part.end; i += VG_BLOCK) {
        sum += dy[i];
        weighted_sum += dy[i] * (x[i] - mean);
    }
    store_part_sums(p.rows, sum, weighted_sum * statistic(p, part.row, 1));
}

KERNEL(VG_BLOCK) norm_grad_parameters(vg_norm_arguments p) {
    FOR_EACH (channel, p.rows.channels) {
        double sum = 0, weighted_sum = 0;
        for (vg_index sample = 0; sample < p.rows.samples; sample++) {
            sum += row_total(p.rows, sample * p.rows.channels + channel, 0);
            weighted_sum += row_total(p.rows, sample * p.rows.channels + channel, 1);
        }
        if (p.weight_grad) ((real *)p.weight_grad)[channel] = (real)weighted_sum;
        if (p.bias_grad) ((real *)p.bias_grad)[channel] = (real)sum;
    }
}

// The result may be `dy`.
KERNEL(VG_BLOCK) norm_grad_apply(vg_norm_arguments p) {
    __shared__ real shift, slope;
    row_part part = part_of_block(p.rows);
    real mean = statistic(p, part.row, 0), inverse_deviation = statistic(p, part.row, 1);
    if (threadIdx.x == 0) {
        shift = (real)(row_total(p.rows, part.row, 0) / p.rows.length);
        slope = (real)(row_total(p.rows, part.row, 1) / p.rows.length * inverse_deviation);
    }
    __syncthreads();
    real scale = inverse_deviation * per_channel(p, p.weight, part.row, 1);
    vg_index start = part.row * p.rows.length;
    for (vg_index i = start + part.first + threadIdx.x; i < start + part.end; i += VG_BLOCK)
        ((real *)p.result)[i] =
            scale * (((const real *)p.dy)[i] - shift - (((const real *)p.x)[i] - mean) * slope);
}
