// Norms of packed tensors. Going forward no kernel writes the result: readers apply the factors. Going backward
// there are two passes, and the first ends by working out three coefficients per channel for the second.
#include "sums.cuh"

// ---- Forward ----

// For a tensor that no convolution has measured. A slice counts as a tile, with its first voxel as the centre.
KERNEL(VG_BLOCK) measure_slices(vg_packed_norm_arguments p) {
    stream s(p.grid, p.x.chunks);
    vg_tile_moments *tiles = p.tile_moments + (vg_index)s.sample * p.x.channels * p.tiles + s.slice;
    chunk_values sums[2] = {};
    if (s.has_work) {
        const uint4 *x = (const uint4 *)p.x.values;
        chunk_values centre = widened(x[(s.sample * p.grid.voxels + s.first) * p.x.chunks + s.chunk]);
        for_each_chunk(s, p.grid, p.x.chunks, {x}, [&](vg_index, const uint4 *chunks) {
            chunk_values values = widened(chunks[0]);
            FOR_UNROLLED (i, CHUNK) {
                float distance = values.at[i] - centre.at[i];
                sums[0].at[i] += distance, sums[1].at[i] += distance * distance;
            }
        });
        FOR_UNROLLED (i, CHUNK) {
            int channel = s.chunk * CHUNK + i;
            if (s.row > 0 || channel >= p.x.channels) continue;
            tiles[channel * p.tiles].count = s.end - s.first;
            tiles[channel * p.tiles].centre = centre.at[i];
        }
    }
    sum_over_rows(s, p.grid.span, p.x.chunks, sums, [&](int which, int channel, float total) {
        if (channel < p.x.channels)
            (which ? tiles[channel * p.tiles].squares : tiles[channel * p.tiles].sum) = total;
    });
}

// A block for each set of values that share their statistics: a group of one sample, or a channel of all.
KERNEL(VG_BLOCK) norm_factors(vg_packed_norm_arguments p) {
    __shared__ double set_mean, set_variance;
    int channels = p.x.channels, groups = channels / p.group;
    int sample = blockIdx.x / groups, first = blockIdx.x % groups * p.group;
    int samples = p.over_batch ? p.grid.samples : 1;
    double count = (double)p.grid.voxels * samples * p.group, pivot = 0, sum = 0, squares = 0;
    if (p.tile_moments) {
        const vg_tile_moments *tiles = p.tile_moments + ((vg_index)sample * channels + first) * p.tiles;
        pivot = tiles->centre;
#pragma unroll 1
        for (int n = 0; n < samples; n++, tiles += channels * p.tiles)
#pragma unroll 4
            for (vg_index i = threadIdx.x; i < p.group * p.tiles; i += VG_BLOCK) {
                const double2 *halves = (const double2 *)(tiles + i);
                add_moved(sum, squares, {halves[0].x, halves[0].y, halves[1].x, halves[1].y}, pivot);
            }
    }
    sum_over_block(sum, squares);
    if (threadIdx.x == 0) {
        double offset = sum / count, variance = squares / count - offset * offset;
        set_mean = p.mean ? p.mean[first] : pivot + offset;
        // An overflow would otherwise turn every output into a harmless-looking 0.
        set_variance = p.mean            ? p.variance[first]
                       : isinf(variance) ? variance * 0
                       : variance < 0    ? 0
                                         : variance;
    }
    __syncthreads();
    int padded = (channels + 7) / 8 * 8;
    float2 *padded_factors = (float2 *)p.padded_factors + sample * padded;
    if (first == 0 && channels + threadIdx.x < padded) padded_factors[channels + threadIdx.x] = {0, 0};
#pragma unroll 1
    for (int channel = first + threadIdx.x; channel < first + p.group; channel += VG_BLOCK) {
        double inverse_deviation = 1 / sqrt(set_variance + p.eps);
        float mean = set_mean, slope = inverse_deviation * (p.weight ? p.weight[channel] : 1);
        float shift = (p.bias ? p.bias[channel] : 0) + (mean - set_mean) * slope;
        float *factors = p.factors + 3 * (vg_index)sample * channels + channel;
        float *statistics = p.statistics + 2 * (vg_index)sample * channels + channel;
        factors[0] = statistics[0] = mean;
        factors[channels] = slope;
        factors[2 * channels] = shift;
        padded_factors[channel] = {slope, fmaf(-mean, slope, shift)};
        statistics[channels] = inverse_deviation;
        if (p.moments)
            p.moments[channel] = mean, p.moments[channels + channel] = set_variance * count / (count - 1);
    }
}

// ---- Backward ----

INLINE const float *statistics_of(const vg_packed_norm_grad_arguments &p, int sample) {
    return p.statistics + (p.over_batch ? 0 : 2 * (vg_index)sample * p.x.channels);
}

// With g the gradient and u the normalised x, dx = (w g - mean(w g) - u mean(w g u)) / deviation. The totals
// are the sums of g and of g (x - mean).
INLINE void finish_gradient(const vg_packed_norm_grad_arguments &p, const float *totals) {
    int channels = p.x.channels, padded = p.x.chunks * CHUNK, groups = channels / p.group;
    int sets = p.over_batch ? 1 : p.grid.samples, set_samples = p.over_batch ? p.grid.samples : 1;
#pragma unroll 1
    for (int channel = threadIdx.x; channel < channels; channel += VG_BLOCK) {
        float of_bias = 0, of_weight = 0;
#pragma unroll 4
        for (int n = 0; n < p.grid.samples; n++) {
            of_bias += totals[2 * n * padded + channel];
            of_weight += totals[(2 * n + 1) * padded + channel] * statistics_of(p, n)[channels + channel];
        }
        if (p.bias_grad) p.bias_grad[channel] = of_bias;
        if (p.weight_grad) p.weight_grad[channel] = of_weight;
    }
    float share = 1 / ((float)p.grid.voxels * set_samples * p.group);
#pragma unroll 1
    for (int i = threadIdx.x; i < sets * groups; i += VG_BLOCK) {
        int set = i / groups, first = i % groups * p.group;
        float plain = 0, centred = 0;
#pragma unroll 4
        for (int j = 0; j < (p.fixed ? 0 : set_samples * p.group); j++) {
            int n = p.over_batch ? j : set, channel = p.over_batch ? first : first + j;
            float weight = p.weight ? p.weight[channel] : 1;
            plain += weight * totals[2 * n * padded + channel];
            centred += weight * totals[(2 * n + 1) * padded + channel];
        }
#pragma unroll 1
        for (int channel = first; channel < first + p.group; channel++) {
            float mean = statistics_of(p, set)[channel], inverse = statistics_of(p, set)[channels + channel];
            float of_x = -(centred * inverse * share) * inverse * inverse;
            float *coefficients = p.coefficients + 3 * (vg_index)set * channels + channel;
            coefficients[0] = inverse * (p.weight ? p.weight[channel] : 1);
            coefficients[channels] = of_x;
            coefficients[2 * channels] = -inverse * plain * share - of_x * mean;
        }
    }
}

KERNEL(VG_BLOCK) packed_norm_grad_sums(vg_packed_norm_grad_arguments p) {
    stream s(p.grid, p.x.chunks);
    chunk_values sums[2] = {};
    if (s.has_work) {
        normalizer normalize(p.x, s.sample, s.chunk);
        chunk_values mean = chunk_of_vector(statistics_of(p, s.sample), p.x.channels, s.chunk);
        for_each_chunk(s, p.grid, p.x.chunks, {p.x.values, p.dy.values}, [&](vg_index, const uint4 *chunks) {
            chunk_values x = widened(chunks[0]), g = normalize.gradient_at(x, widened(chunks[1]));
            FOR_UNROLLED (i, CHUNK) sums[0].at[i] += g.at[i], sums[1].at[i] += g.at[i] * (x.at[i] - mean.at[i]);
        });
    }
    const float *totals = sum_over_voxels(s, p.grid, p.x.chunks, sums, p.sums);
    if (totals) finish_gradient(p, totals);
}

// dx may be dy.
KERNEL(VG_BLOCK) packed_norm_grad_apply(vg_packed_norm_grad_arguments p) {
    stream s(p.grid, p.x.chunks);
    if (!s.has_work) return;
    normalizer normalize(p.x, s.sample, s.chunk);
    const float *own = p.coefficients + (p.over_batch ? 0 : 3 * (vg_index)s.sample * p.x.channels);
    chunk_values coefficients[3];
    FOR_UNROLLED (j, 3) coefficients[j] = chunk_of_vector(own + j * p.x.channels, p.x.channels, s.chunk);
    for_each_chunk(s, p.grid, p.x.chunks, {p.x.values, p.dy.values}, [&](vg_index index, const uint4 *chunks) {
        chunk_values x = widened(chunks[0]), g = normalize.gradient_at(x, widened(chunks[1]));
        FOR_UNROLLED (i, CHUNK)
            g.at[i] = fmaf(coefficients[0].at[i], g.at[i],
                           fmaf(coefficients[1].at[i], x.at[i], coefficients[2].at[i]));
        ((uint4 *)p.dx.values)[index] = narrowed(g);
    });
}

// ---- Plain sums: the gradient of a bias, and global pooling ----

KERNEL(VG_BLOCK) channel_sums(vg_channel_sum_arguments p) {
    stream s(p.grid, p.x.chunks);
    chunk_values sums[1] = {};
    if (s.has_work) {
        normalizer normalize(p.x, s.sample, s.chunk);
        for_each_chunk(s, p.grid, p.x.chunks, {p.x.values}, [&](vg_index, const uint4 *chunks) {
            chunk_values values = normalize.read(chunks[0]);
            FOR_UNROLLED (i, CHUNK) sums[0].at[i] += values.at[i];
        });
    }
    const float *totals = sum_over_voxels(s, p.grid, p.x.chunks, sums, p.sums);
    int results = (p.over_batch ? 1 : p.grid.samples) * p.x.channels, padded = p.x.chunks * CHUNK;
#pragma unroll 1
    for (int i = threadIdx.x; totals && i < results; i += VG_BLOCK) {
        float total = 0;
#pragma unroll 4
        for (int n = 0; n < (p.over_batch ? p.grid.samples : 1); n++)
            total += totals[(i / p.x.channels + n) * padded + i % p.x.channels];
        p.result[i] = total / p.divisor;
    }
}
