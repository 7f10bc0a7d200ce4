// Normalisation. A block sums one part of one sample's channel, and the next kernel combines the parts in
// order and in f64. Statistics are [sample][mean, 1 / deviation][channel].
#include "stream.cuh"

INLINE real &statistic(const vg_norm_arguments &p, vg_index row, int which) {
    vg_index channels = p.rows.channels;
    return ((real *)p.statistics)[(2 * (row / channels) + which) * channels + row % channels];
}

INLINE real per_channel(const vg_norm_arguments &p, const void *values, vg_index row, real absent) {
    return values ? ((const real *)values)[row % p.rows.channels] : absent;
}

// One row of the tensors, counted in packs of `width` elements, and this block's part of it.
template <int width> struct packed_row {
    vg_index positions, channels;
    row_part part;

    __device__ packed_row(const vg_norm_arguments &p)
        : positions(p.positions / width), channels(p.rows.channels),
          part(part_of_block({p.rows.samples, p.rows.channels, p.rows.length / width, p.rows.parts})) {}

    __device__ pack_of<width> &at(const void *tensor, vg_index i) const {
        vg_index skipped = i < positions ? 0 : i / positions * (channels - 1);
        return ((pack_of<width> *)tensor)[(part.row + skipped) * positions + i];
    }
};

// Each pass over the tensors exists for packs and for single elements. In f64 an element is wide enough.
INLINE bool has_packs(const vg_norm_arguments &p) {
    return sizeof(real) < sizeof(double) && p.positions % PACK == 0;
}

#define FOR_EACH_PACK(i, part) \
    _Pragma("unroll 1") for (vg_index i = (part).first + threadIdx.x; i < (part).end; i += VG_BLOCK)

INLINE real first_element(const vg_norm_arguments &p, vg_index row) {
    return ((const real *)p.x)[row * p.positions];
}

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

enum { RUN = 32 };

// A large offset must not swamp the variance. So a thread sums each run of its values around the run's own
// mean, reading it a second time from the cache. Only then does it move the sums, in f64, to the group's first
// value.
template <int width> INLINE void sum_runs(const vg_norm_arguments &p, double &sum, double &squares) {
    const packed_row<width> row(p);
    double pivot = first_element(p, first_of_group(p, row.part.row));
#pragma unroll 1
    for (vg_index first = row.part.first; first + threadIdx.x < row.part.end; first += RUN / width * VG_BLOCK) {
        row_part run = {row.part.row, first, smaller(first + RUN / width * VG_BLOCK, row.part.end)};
        real centre = 0, count = 0, run_sum = 0, run_squares = 0;
        FOR_EACH_PACK (i, run) {
            pack_of<width> x = row.at(p.x, i);
            FOR_EACH_LANE (k, width) centre += x.of[k];
            count += width;
        }
        centre /= count;
        FOR_EACH_PACK (i, run) {
            pack_of<width> x = row.at(p.x, i);
            FOR_EACH_LANE (k, width) {
                real offset = x.of[k] - centre;
                run_sum += offset, run_squares += offset * offset;
            }
        }
        add_moved(sum, squares, {count, centre, run_sum, run_squares}, pivot);
    }
}

KERNEL(VG_BLOCK) norm_moments(vg_norm_arguments p) {
    double sum = 0, squares = 0;
    has_packs(p) ? sum_runs<PACK>(p, sum, squares) : sum_runs<1>(p, sum, squares);
    store_part_sums(p.rows, sum, squares);
}

// A block per sample and channel.
KERNEL(VG_BLOCK) combine_moments(vg_moments_arguments p) {
    const vg_tile_moments *tiles = p.tile_moments + blockIdx.x * p.tiles;
    double pivot = tiles[0].centre, sum = 0, squares = 0;
#pragma unroll 1
    for (vg_index tile = threadIdx.x; tile < p.tiles; tile += VG_BLOCK)
        add_moved(sum, squares, tiles[tile], pivot);
    sum_over_block(sum, squares);
    if (threadIdx.x != 0) return;
    double *mean = p.channel_moments + blockIdx.x + blockIdx.x / p.channels * p.channels;
    *mean = pivot + sum / p.positions;
    mean[p.channels] = squares / p.positions - (sum / p.positions) * (sum / p.positions);
}

struct set_moments {
    double mean, variance;
};

// From channel moments: those of the row's group, or of its channel over the batch.
INLINE set_moments from_channel_moments(const vg_norm_arguments &p, vg_index row) {
    vg_index channels = p.rows.channels, first = first_of_group(p, row), samples = p.rows.length / p.positions;
    const double *means = p.channel_moments + first + first / channels * channels;
    double sum = 0, squares = 0, count = (double)(samples * p.group);
#pragma unroll 1
    for (vg_index i = 0; i < samples * p.group; i++) {
        const double *mean = means + (samples > 1 ? 2 * channels * i : i);
        sum += *mean - *means;
        squares += mean[channels] + (*mean - *means) * (*mean - *means);
    }
    return {*means + sum / count, squares / count - (sum / count) * (sum / count)};
}

INLINE set_moments moments_of_set(const vg_norm_arguments &p, vg_index row) {
    if (p.channel_moments) return from_channel_moments(p, row);
    double offset = group_mean(p, row, 0, nullptr);
    return {first_element(p, first_of_group(p, row)) + offset,
            group_mean(p, row, 1, nullptr) - offset * offset};
}

template <int width> INLINE void normalise(const vg_norm_arguments &p, real mean, real slope, real shift) {
    const packed_row<width> row(p);
    FOR_EACH_PACK (i, row.part) {
        pack_of<width> x = row.at(p.x, i);
        FOR_EACH_LANE (k, width) x.of[k] = (x.of[k] - mean) * slope + shift;
        row.at(p.result, i) = x;
    }
}

KERNEL(VG_BLOCK) norm_apply(vg_norm_arguments p) {
    __shared__ real mean, slope, shift;
    row_part part = part_of_block(p.rows);
    if (threadIdx.x == 0) {
        double exact_mean = per_channel(p, p.mean, part.row, 0),
               variance = per_channel(p, p.variance, part.row, 0);
        if (!p.fixed) {
            set_moments measured = moments_of_set(p, part.row);
            exact_mean = measured.mean;
            // An overflow would otherwise turn every output into a harmless-looking 0.
            variance = isinf(measured.variance) ? measured.variance * 0
                       : measured.variance < 0  ? 0
                                                : measured.variance;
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
    has_packs(p) ? normalise<PACK>(p, mean, slope, shift) : normalise<1>(p, mean, slope, shift);
}

KERNEL(VG_BLOCK) track_moments(vg_norm_arguments p) {
    if (p.flag && p.flag->is_set) return;
    real *means = (real *)p.mean, *variances = (real *)p.variance;
    const real *moments = (const real *)p.moments;
    FOR_EACH (c, p.rows.channels) {
        means[c] = (real)((1 - p.momentum) * means[c] + p.momentum * moments[c]);
        variances[c] = (real)((1 - p.momentum) * variances[c] + p.momentum * moments[p.rows.channels + c]);
    }
}

template <int width>
INLINE void sum_gradients(const vg_norm_arguments &p, real mean, long_sum &total, long_sum &weighted_sum) {
    const packed_row<width> row(p);
    FOR_EACH_PACK (i, row.part) {
        pack_of<width> dy = row.at(p.dy, i), x = row.at(p.x, i);
        FOR_EACH_LANE (k, width) {
            total.add(dy.of[k]);
            weighted_sum.add(dy.of[k] * (x.of[k] - mean));
        }
    }
}

// The sums of dy, and of dy times the normalised input.
KERNEL(VG_BLOCK) norm_grad_sums(vg_norm_arguments p) {
    row_part part = part_of_block(p.rows);
    real mean = statistic(p, part.row, 0);
    long_sum total, weighted_sum;
    has_packs(p) ? sum_gradients<PACK>(p, mean, total, weighted_sum)
                 : sum_gradients<1>(p, mean, total, weighted_sum);
    store_part_sums(p.rows, total.sum, weighted_sum.sum * statistic(p, part.row, 1));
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

struct gradient_factors {
    real mean, inverse_deviation, weight, shift, slope;
};

template <int width> INLINE void pass_gradients(const vg_norm_arguments &p, const gradient_factors &f) {
    const packed_row<width> row(p);
    FOR_EACH_PACK (i, row.part) {
        pack_of<width> dy = row.at(p.dy, i), x = row.at(p.x, i);
        FOR_EACH_LANE (k, width) {
            real through_statistics = p.fixed ? 0 : f.shift + (x.of[k] - f.mean) * f.slope;
            dy.of[k] = f.inverse_deviation * (f.weight * dy.of[k] - through_statistics);
        }
        row.at(p.result, i) = dy;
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
    gradient_factors factors = {mean, inverse_deviation, per_channel(p, p.weight, part.row, 1), shift, slope};
    has_packs(p) ? pass_gradients<PACK>(p, factors) : pass_gradients<1>(p, factors);
}

INLINE real value_or(const void *values, vg_index i, real absent) {
    return values ? ((const real *)values)[i] : absent;
}

#define FOR_EACH_COLUMN(i) _Pragma("unroll 2") for (vg_index i = threadIdx.x % 32; i < p.rows.length; i += 32)

// Layer normalisation takes a warp per row. Its statistics are [row][mean, 1 / deviation].
KERNEL(VG_BLOCK) row_norm(vg_norm_arguments p) {
    FOR_EACH_WARP (row, p.rows.samples) {
        const real *x = (const real *)p.x + row * p.rows.length;
        // The second pass also finds what rounding took from the mean.
        real length = (real)p.rows.length;
        long_sum total, offsets, squares;
        FOR_EACH_COLUMN (i) total.add(x[i]);
        real mean = sum_over_warp(total.sum) / length;
        FOR_EACH_COLUMN (i) {
            offsets.add(x[i] - mean);
            squares.add((x[i] - mean) * (x[i] - mean));
        }
        real rest = sum_over_warp(offsets.sum) / length;
        real variance = sum_over_warp(squares.sum) / length - rest * rest;
        variance = isinf(variance) ? variance * 0 : variance < 0 ? 0 : variance;
        real inverse_deviation = 1 / sqrt(variance + (real)p.eps);
        if (threadIdx.x % 32 < 2)
            ((real *)p.statistics)[2 * row + threadIdx.x % 32] =
                threadIdx.x % 32 ? inverse_deviation : mean + rest;
        FOR_EACH_COLUMN (i)
            ((real *)p.result)[row * p.rows.length + i] =
                (x[i] - mean - rest) * inverse_deviation * value_or(p.weight, i, 1) + value_or(p.bias, i, 0);
    }
}

// `weight_grad` gets each element's term of the weight's gradient.
KERNEL(VG_BLOCK) row_norm_grad(vg_norm_arguments p) {
    FOR_EACH_WARP (row, p.rows.samples) {
        vg_index start = row * p.rows.length;
        const real *x = (const real *)p.x + start, *dy = (const real *)p.dy + start;
        real mean = ((const real *)p.statistics)[2 * row],
             inverse_deviation = ((const real *)p.statistics)[2 * row + 1];
        long_sum total, weighted_sum;
        FOR_EACH_COLUMN (i) {
            real gradient = dy[i] * value_or(p.weight, i, 1);
            total.add(gradient);
            weighted_sum.add(gradient * (x[i] - mean));
        }
        real shift = sum_over_warp(total.sum) / (real)p.rows.length,
             slope = sum_over_warp(weighted_sum.sum) / (real)p.rows.length * inverse_deviation;
        FOR_EACH_COLUMN (i) {
            real gradient = dy[i], normalised = (x[i] - mean) * inverse_deviation;
            if (p.weight_grad) ((real *)p.weight_grad)[start + i] = gradient * normalised;
            if (p.result)
                ((real *)p.result)[start + i] =
                    inverse_deviation * (gradient * value_or(p.weight, i, 1) - shift - normalised * slope);
        }
    }
}
