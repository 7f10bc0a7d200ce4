// Instance, group and batch normalisation, channels-last: a sample, or the whole batch, is a matrix with a row
// per position, and vectors run along its channels. A task takes a slab of rows of about 16 KiB, so that a
// second pass over it hits the first-level cache. Slabs' sums are combined in f64, in order.
#ifndef VG_KERNELS_CPU_SIMD_NORM_H
#define VG_KERNELS_CPU_SIMD_NORM_H

#include <string.h>

#include "kernels/cpu/simd/vector.h"

enum { SLAB_BYTES = 16 << 10, FEWEST_SLAB_ROWS = 64, SLABS_PER_APPLY_TASK = 4, ROWS_PER_BLOCK = 8 };

// Each slab has these rows of per-channel values, and each sample the factors of
// result = a * SCALE + (x - MEAN) * SLOPE + SHIFT.
enum { SUM, PRODUCT_SUM, CENTRE, SLAB_VALUES };
enum { MEAN, SCALE, SLOPE, SHIFT, SAMPLE_VALUES };

typedef struct channel_job {
    const real *a, *x; // forward has no `a`; with fixed statistics, `x` has no part in the gradient
    real *result;
    int64_t samples, positions, channels;
    int64_t pitch;            // channels, rounded up to whole vectors
    int64_t slab_rows, slabs; // per sample
    double *totals;           // two rows, at the start of the scratch memory
    real *slab_values, *sample_values;
    int64_t scratch_bytes;
} channel_job;

static bool begin_channel_job(vg_context *ctx, channel_job *job, const vg_call *call) {
    const vg_array *array = &call->in[0];
    job->samples = call->params.norm.over_batch ? 1 : array->shape.dims[0];
    job->channels = array->shape.dims[1];
    job->positions = vg_array_numel(array) / job->samples / job->channels;
    job->pitch = vg_round_up(job->channels, LANES);
    job->slab_rows = vg_max(FEWEST_SLAB_ROWS, SLAB_BYTES / (job->pitch * (int64_t)sizeof(real)));
    job->slabs = vg_ceil_div(job->positions, job->slab_rows);
    int64_t sample_count = job->samples * SAMPLE_VALUES * job->pitch;
    int64_t zeroed_bytes = 2 * job->pitch * (int64_t)sizeof(double) + sample_count * (int64_t)sizeof(real);
    job->scratch_bytes =
        zeroed_bytes + job->samples * job->slabs * SLAB_VALUES * job->pitch * (int64_t)sizeof(real);
    if (!(job->totals = vg_take_data(ctx, job->scratch_bytes, call->op))) return false;
    memset(job->totals, 0, (size_t)zeroed_bytes);
    job->sample_values = (real *)(job->totals + 2 * job->pitch);
    job->slab_values = job->sample_values + sample_count;
    return true;
}

INLINE real *slab_value(const channel_job *job, int64_t sample, int64_t slab, int which) {
    return job->slab_values + ((sample * job->slabs + slab) * SLAB_VALUES + which) * job->pitch;
}

INLINE real *sample_value(const channel_job *job, int64_t sample, int which) {
    return job->sample_values + (sample * SAMPLE_VALUES + which) * job->pitch;
}

INLINE int64_t rows_of_slab(const channel_job *job, int64_t slab) {
    return vg_min(job->slab_rows, job->positions - slab * job->slab_rows);
}

// SUM = sum(u) and PRODUCT_SUM = sum(u v), where v = x - centre, and u is `a` or else v.
INLINE void sum_slab(const channel_job *job, int64_t sample, int64_t slab, const real *a, const real *x,
                     const real *centre) {
    int64_t channels = job->channels, rows = rows_of_slab(job, slab);
    int64_t start = (sample * job->positions + slab * job->slab_rows) * channels;
    real *sums = slab_value(job, sample, slab, SUM), *product_sums = slab_value(job, sample, slab, PRODUCT_SUM);
    memset(sums, 0, 2 * (size_t)job->pitch * sizeof(real));
    for (int64_t first = 0; first < rows; first += ROWS_PER_BLOCK) {
        for (int64_t c = 0; c < channels; c += LANES) {
            vec sum = {0}, product_sum = {0}, middle = x ? load(centre + c) : (vec){0};
            for (int64_t row = first; row < vg_min(first + ROWS_PER_BLOCK, rows); row++) {
                int64_t i = start + row * channels + c;
                vec v = x ? load_up_to(x + i, channels - c) - middle : (vec){0};
                vec u = a ? load_up_to(a + i, channels - c) : v;
                sum += u;
                if (x) product_sum = fused(u, v, product_sum);
            }
            store(sums + c, load(sums + c) + sum);
            if (x) store(product_sums + c, load(product_sums + c) + product_sum);
        }
    }
}

static double total_over_slabs(const channel_job *job, int64_t sample, int which, int64_t channel) {
    double total = 0;
    for (int64_t slab = 0; slab < job->slabs; slab++) total += slab_value(job, sample, slab, which)[channel];
    return total;
}

static void apply_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job *job = argument;
    int64_t channels = job->channels, task_rows = SLABS_PER_APPLY_TASK * job->slab_rows;
    int64_t per_sample = vg_ceil_div(job->positions, task_rows), sample = task / per_sample;
    int64_t begin = task % per_sample * task_rows, end = vg_min(begin + task_rows, job->positions);
    const real *a = job->a, *x = job->x;
    real *result = job->result;
    for (int64_t first = begin; first < end; first += ROWS_PER_BLOCK) {
        for (int64_t c = 0; c < channels; c += LANES) {
            vec mean = load(sample_value(job, sample, MEAN) + c),
                scale = load(sample_value(job, sample, SCALE) + c);
            vec slope = load(sample_value(job, sample, SLOPE) + c),
                shift = load(sample_value(job, sample, SHIFT) + c);
            int64_t i = (sample * job->positions + first) * channels + c;
            for (int64_t row = first; row < vg_min(first + ROWS_PER_BLOCK, end); row++, i += channels) {
                vec value = x ? fused(load_up_to(x + i, channels - c) - mean, slope, shift) : shift;
                if (a) value = fused(load_up_to(a + i, channels - c), scale, value);
                store_up_to(result + i, value, channels - c);
            }
        }
    }
}

static void apply_factors(vg_context *ctx, const channel_job *job) {
    vg_parallel(ctx, job->samples * vg_ceil_div(job->slabs, SLABS_PER_APPLY_TASK), apply_task, job);
}

// Two passes: squares are taken around the slab's own mean, so a large offset does not swamp the variance.
static void moments_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job *job = argument;
    int64_t sample = task / job->slabs, slab = task % job->slabs;
    real *centre = slab_value(job, sample, slab, CENTRE), rows = (real)rows_of_slab(job, slab);
    sum_slab(job, sample, slab, job->x, NULL, NULL);
    for (int64_t c = 0; c < job->pitch; c += LANES)
        store(centre + c, load(slab_value(job, sample, slab, SUM) + c) / rows);
    sum_slab(job, sample, slab, NULL, job->x, centre);
}

typedef struct moments {
    double mean, variance;
} moments;

// Over `group` channels from `first` on.
static moments combine_moments(const channel_job *job, int64_t sample, int64_t first, int64_t group) {
    double total = 0, squares = 0, count = (double)(job->positions * group);
    for (int64_t slab = 0; slab < job->slabs; slab++)
        for (int64_t c = first; c < first + group; c++)
            total += (double)rows_of_slab(job, slab) * slab_value(job, sample, slab, CENTRE)[c] +
                     slab_value(job, sample, slab, SUM)[c];
    double mean = total / count;
    for (int64_t slab = 0; slab < job->slabs; slab++) {
        for (int64_t c = first; c < first + group; c++) {
            double offset = slab_value(job, sample, slab, CENTRE)[c] - mean;
            squares +=
                slab_value(job, sample, slab, PRODUCT_SUM)[c] +
                offset * (2 * slab_value(job, sample, slab, SUM)[c] + (double)rows_of_slab(job, slab) * offset);
        }
    }
    // An overflow would otherwise turn every output into a harmless-looking 0.
    return (moments){mean, isinf(squares) ? NAN : squares < 0 ? 0 : squares / count};
}

static void track_moments(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    double share = call->params.norm.momentum;
    for (int64_t c = 0, channels = vg_array_numel(&call->out[0]); c < channels; c++) {
        output(call, 0)[c] = (real)((1 - share) * output(call, 0)[c] + share * input(call, 0)[c]);
        output(call, 1)[c] = (real)((1 - share) * output(call, 1)[c] + share * input(call, 0)[channels + c]);
    }
}

static void norm(vg_context *ctx, const vg_call *call) {
    const vg_norm *settings = &call->params.norm;
    channel_job job = {.x = input(call, 0), .result = output(call, 0)};
    if (!begin_channel_job(ctx, &job, call)) return;
    if (!settings->fixed) vg_parallel(ctx, job.samples * job.slabs, moments_task, &job);
    const real *weight = input(call, 1), *bias = input(call, 2);
    for (int64_t sample = 0; sample < job.samples; sample++) {
        real *statistics = output(call, 1) + 2 * sample * job.channels;
        moments m = {0};
        for (int64_t c = 0; c < job.channels; c++) {
            if (settings->fixed)
                m = (moments){input(call, 3)[c], input(call, 4)[c]};
            else if (c % settings->group == 0)
                m = combine_moments(&job, sample, c, settings->group);
            if (output(call, 2)) {
                output(call, 2)[c] = (real)m.mean;
                output(call, 2)[job.channels + c] =
                    (real)(m.variance * (double)job.positions / (double)(job.positions - 1));
            }
            double inverse_deviation = 1 / sqrt(m.variance + settings->eps);
            double slope = inverse_deviation * (weight ? weight[c] : 1);
            statistics[c] = sample_value(&job, sample, MEAN)[c] = (real)m.mean;
            statistics[job.channels + c] = (real)inverse_deviation;
            sample_value(&job, sample, SLOPE)[c] = (real)slope;
            // The shift makes up for rounding the mean.
            sample_value(&job, sample, SHIFT)[c] =
                (real)((bias ? bias[c] : 0) + ((real)m.mean - m.mean) * slope);
        }
    }
    apply_factors(ctx, &job);
    vg_give_data(ctx, job.totals, job.scratch_bytes);
}

static void gradient_sums_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job *job = argument;
    int64_t sample = task / job->slabs;
    sum_slab(job, sample, task % job->slabs, job->a, job->x, sample_value(job, sample, MEAN));
}

// Sets the factors of one group's input gradient, and adds its share to the gradients of weight and bias.
static void factor_group(const channel_job *job, const vg_call *call, int64_t sample, int64_t first,
                         double *weight_grad, double *bias_grad) {
    const real *weight = input(call, 3);
    int64_t end = first + call->params.norm.group;
    double inverse_deviation = input(call, 2)[(2 * sample + 1) * job->channels + first];
    double share = inverse_deviation / (double)(job->positions * (end - first)), shift = 0, slope = 0;
    for (int64_t c = first; c < end; c++) {
        double sum = total_over_slabs(job, sample, SUM, c), factor = weight ? weight[c] : 1;
        double weighted_sum = total_over_slabs(job, sample, PRODUCT_SUM, c) * inverse_deviation;
        sample_value(job, sample, SCALE)[c] = (real)(inverse_deviation * factor);
        shift -= share * factor * sum;
        slope -= share * factor * weighted_sum * inverse_deviation;
        weight_grad[c] += weighted_sum;
        bias_grad[c] += sum;
    }
    for (int64_t c = first; c < end && !call->params.norm.fixed; c++) {
        sample_value(job, sample, SLOPE)[c] = (real)slope;
        sample_value(job, sample, SHIFT)[c] = (real)shift;
    }
}

static void norm_grad(vg_context *ctx, const vg_call *call) {
    channel_job job = {.a = input(call, 0), .x = input(call, 1), .result = output(call, 0)};
    if (!begin_channel_job(ctx, &job, call)) return;
    for (int64_t sample = 0; sample < job.samples; sample++)
        memcpy(sample_value(&job, sample, MEAN), input(call, 2) + 2 * sample * job.channels,
               (size_t)job.channels * sizeof(real));
    vg_parallel(ctx, job.samples * job.slabs, gradient_sums_task, &job);
    double *weight_grad = job.totals, *bias_grad = job.totals + job.pitch;
    for (int64_t sample = 0; sample < job.samples; sample++)
        for (int64_t first = 0; first < job.channels; first += call->params.norm.group)
            factor_group(&job, call, sample, first, weight_grad, bias_grad);
    for (int64_t c = 0; c < job.channels; c++) {
        if (output(call, 1)) output(call, 1)[c] = (real)weight_grad[c];
        if (output(call, 2)) output(call, 2)[c] = (real)bias_grad[c];
    }
    if (call->params.norm.fixed) job.x = NULL;
    if (job.result) apply_factors(ctx, &job);
    vg_give_data(ctx, job.totals, job.scratch_bytes);
}

#endif
