// Normalisation. A block sums one part of one sample's channel in f64, and the next kernel combines the parts
// in order. Statistics are [sample][mean, 1 / deviation][channel].
#include "common.cuh"

INLINE real &statistic(const vg_norm_arguments &p, vg_index row, int which) {
    vg_index channels = p.rows.channels;
    return ((real *)p.statistics)[(2 * (row / channels) + which) * channels + row % channels];
}

INLINE real per_channel(const vg_norm_arguments &p, const void *values, vg_index row, real absent) {
    return values ? ((const real *)values)[row % p.rows.channels] : absent;
}

// Element i of a row.
INLINE real &element(const vg_norm_arguments &p, const void *tensor, vg_index row, vg_index i) {
    vg_index skipped = i < p.positions ? 0 : i / p.positions * (p.rows.channels - 1);
    return ((real *)tensor)[(row + skipped) * p.positions + i];
}

#define FOR_EACH_ELEMENT(i, part) \
    _Pragma("unroll 2") for (vg_index i = (part).first + threadIdx.x; i < (part).end; i += VG_BLOCK)

INLINE vg_index first_of_group(const vg_norm_arguments &p, vg_index row) {
    return row - row % p.group;
}

// The mean of one of the two sums over the row's group, with each row's times its value in `factors`.
INLINE double group_mean(const vg_norm_arguments &p, vg_index row, int which, const void *factors) {
    double total = 0;
#pragma unroll 1
    for (vg_index r = first_of_group(p, row), end = r + p.group; r < end; r++)
        total += row_total(p.rows, r, which) * per_channel(p, factors, r, 1);
    return total / (p.group * p.rows.length);
}

// Moments are taken around the group's first value, so a large offset does not swamp the variance.
KERNEL(VG_BLOCK) norm_moments(vg_norm_arguments p) {
    row_part part = part_of_block(p.rows);
    double pivot = element(p, p.x, first_of_group(p, part.row), 0), sum = 0, squares = 0;
    FOR_EACH_ELEMENT (i, part) {
        double offset = element(p, p.x, part.row, i) - pivot;
        sum += offset;
        squares += offset * offset;
    }
    store_part_sums(p.rows, sum, squares);
}

KERNEL(VG_BLOCK) norm_apply(vg_norm_arguments p) {
    __shared__ real mean, slope, shift;
    row_part part = part_of_block(p.rows);
    if (threadIdx.x == 0) {
        double exact_mean = per_channel(p, p.mean, part.row, 0),
               variance = per_channel(p, p.variance, part.row, 0);
        if (!p.fixed) {
            double offset = group_mean(p, part.row, 0, nullptr);
            exact_mean = element(p, p.x, first_of_group(p, part.row), 0) + offset;
            variance = group_mean(p, part.row, 1, nullptr) - offset * offset;
            if (variance < 0) variance = 0;
        }
        double inverse_deviation = 1 / sqrt(variance + p.eps);
        mean = (real)exact_mean;
        slope = (real)(inverse_deviation * per_channel(p, p.weight, part.row, 1));
        shift = (real)(per_channel(p, p.bias, part.row, 0) + (mean - exact_mean) * slope);
        if (part.first == 0) {
            statistic(p, part.row, 0) = mean;
            statistic(p, part.row, 1) = (real)inverse_deviation;
        }
        if (part.first == 0 && p.moments) {
            ((real *)p.moments)[part.row] = mean;
            ((real *)p.moments)[p.rows.channels + part.row] =
                (real)(variance * p.rows.length / (p.rows.length - 1));
        }
    }
    __syncthreads();
    FOR_EACH_ELEMENT (i, part)
        element(p, p.result, part.row, i) = (element(p, p.x, part.row, i) - mean) * slope + shift;
}

KERNEL(VG_BLOCK) track_moments(vg_norm_arguments p) {
    real *means = (real *)p.mean, *variances = (real *)p.variance;
    const real *moments = (const real *)p.moments;
    FOR_EACH (c, p.rows.channels) {
        means[c] = (real)((1 - p.momentum) * means[c] + p.momentum * moments[c]);
        variances[c] = (real)((1 - p.momentum) * variances[c] + p.momentum * moments[p.rows.channels + c]);
    }
}

// The sums of dy, and of dy times the normalised input.
KERNEL(VG_BLOCK) norm_grad_sums(vg_norm_arguments p) {
    row_part part = part_of_block(p.rows);
    real mean = statistic(p, part.row, 0);
    double sum = 0, weighted_sum = 0;
    FOR_EACH_ELEMENT (i, part) {
        real dy = element(p, p.dy, part.row, i);
        sum += dy;
        weighted_sum += dy * (element(p, p.x, part.row, i) - mean);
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
        shift = (real)group_mean(p, part.row, 0, p.weight);
        slope = (real)(group_mean(p, part.row, 1, p.weight) * inverse_deviation);
    }
    __syncthreads();
    real weight = per_channel(p, p.weight, part.row, 1);
    FOR_EACH_ELEMENT (i, part) {
        real through_statistics = p.fixed ? 0 : shift + (element(p, p.x, part.row, i) - mean) * slope;
        element(p, p.result, part.row, i) =
            inverse_deviation * (weight * element(p, p.dy, part.row, i) - through_statistics);
    }
}

INLINE real value_or(const void *values, vg_index i, real absent) {
    return values ? ((const real *)values)[i] : absent;
}

#define FOR_EACH_COLUMN(i) _Pragma("unroll 2") for (vg_index i = threadIdx.x % 32; i < p.rows.length; i += 32)

// Layer normalisation takes a warp per row. Its statistics are [row][mean, 1 / deviation].
KERNEL(VG_BLOCK) row_norm(vg_norm_arguments p) {
    FOR_EACH_WARP (row, p.rows.samples) {
        const real *x = (const real *)p.x + row * p.rows.length;
        double sum = 0, squares = 0;
        FOR_EACH_COLUMN (i) sum += x[i];
        double mean = sum_over_warp(sum) / p.rows.length;
        FOR_EACH_COLUMN (i) squares += (x[i] - mean) * (x[i] - mean);
        real inverse_deviation = (real)(1 / sqrt(sum_over_warp(squares) / p.rows.length + p.eps));
        if (threadIdx.x % 32 < 2)
            ((real *)p.statistics)[2 * row + threadIdx.x % 32] =
                threadIdx.x % 32 ? inverse_deviation : (real)mean;
        FOR_EACH_COLUMN (i)
            ((real *)p.result)[row * p.rows.length + i] =
                (real)(x[i] - mean) * inverse_deviation * value_or(p.weight, i, 1) + value_or(p.bias, i, 0);
    }
}

// `weight_grad` gets each element's term of the weight's gradient.
KERNEL(VG_BLOCK) row_norm_grad(vg_norm_arguments p) {
    FOR_EACH_WARP (row, p.rows.samples) {
        vg_index start = row * p.rows.length;
        const real *x = (const real *)p.x + start, *dy = (const real *)p.dy + start;
        real mean = ((const real *)p.statistics)[2 * row],
             inverse_deviation = ((const real *)p.statistics)[2 * row + 1];
        double sum = 0, weighted_sum = 0;
        FOR_EACH_COLUMN (i) {
            real gradient = dy[i] * value_or(p.weight, i, 1);
            sum += gradient;
            weighted_sum += gradient * (x[i] - mean);
        }
        real shift = (real)(sum_over_warp(sum) / p.rows.length),
             slope = (real)(sum_over_warp(weighted_sum) / p.rows.length * inverse_deviation);
        FOR_EACH_COLUMN (i) {
            real gradient = dy[i], normalised = (x[i] - mean) * inverse_deviation;
            if (p.weight_grad) ((real *)p.weight_grad)[start + i] = gradient * normalised;
            if (p.result)
                ((real *)p.result)[start + i] =
                    inverse_deviation * (gradient * value_or(p.weight, i, 1) - shift - normalised * slope);
        }
    }
}
