// Instance, group and batch normalisation, channels-last: a sample, or the whole batch, is a matrix with a row
// per position, and vectors run along its channels. A task takes slabs of rows of about 16 KiB, so that a
// second pass over one hits the first-level cache. Slabs' sums are combined in f64, in order.
#ifndef VG_KERNELS_CPU_SIMD_NORM_H
#define VG_KERNELS_CPU_SIMD_NORM_H

#include <string.h>

#include "kernels/cpu/conv/volumes.h"
#include "kernels/cpu/simd/activation.h"
#include "kernels/cpu/simd/bf16.h"
#include "kernels/cpu/tasks.h"

enum { SLAB_BYTES = 16 << 10, FEWEST_SLAB_ROWS = 64, ROWS_PER_BLOCK = 8 };
enum { SLABS_PER_MOMENTS_TASK = 8, SLABS_PER_APPLY_TASK = 4 };

// Each slab has these rows of per-channel values, and each sample the factors of
// dx = dy * SCALE + (x - MEAN) * SLOPE + SHIFT.
enum { SUM, PRODUCT_SUM, CENTRE, SLAB_VALUES };
enum { MEAN, SCALE, SLOPE, SHIFT, SAMPLE_VALUES };

typedef struct channel_job {
    const vg_call *call;
    vg_volume_part dy, x, dx;
    real *factors; // forward writes the factors, and backward reads them if it has an activation
    vg_map activation;
    int64_t samples, positions, channels;
    int64_t pitch;            // channels, rounded up to whole vectors
    int64_t slab_rows, slabs; // per sample
    int64_t unit;             // channels per task that combines slabs: whole groups
    double *totals;           // two rows per sample, at the start of the scratch memory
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
    job->unit = vg_round_up(vg_max(4, 4096 / job->slabs), call->params.norm.group);
    int64_t sample_count = job->samples * SAMPLE_VALUES * job->pitch;
    int64_t zeroed_bytes =
        2 * job->samples * job->pitch * (int64_t)sizeof(double) + sample_count * (int64_t)sizeof(real);
    job->scratch_bytes =
        zeroed_bytes + job->samples * job->slabs * SLAB_VALUES * job->pitch * (int64_t)sizeof(real);
    if (!(job->totals = vg_take_data(ctx, job->scratch_bytes, call->op))) return false;
    memset(job->totals, 0, (size_t)zeroed_bytes);
    job->sample_values = (real *)(job->totals + 2 * job->samples * job->pitch);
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

// What is fixed when a loop is compiled. If `is_bf16` is not set, the loop asks each operand for its type.
typedef struct loop_form {
    vg_map_function function;
    bool is_bf16;
} loop_form;

INLINE vec load_from(const vg_volume_part *part, int64_t index, int64_t left, loop_form form) {
    return load_activation(part->data, index, left, form.is_bf16 || vg_part_is_bf16(part));
}

// A block's factors stay in registers while memory is read nearly in order.
INLINE int64_t rows_per_block(loop_form form) {
    return form.is_bf16 ? 2 * ROWS_PER_BLOCK : ROWS_PER_BLOCK;
}

INLINE bool all_are_bf16(const channel_job *job) {
    return IS_TUNED && vg_part_is_bf16(&job->x) && (!job->dy.data || vg_part_is_bf16(&job->dy)) &&
           (!job->dx.data || vg_part_is_bf16(&job->dx));
}

// Runs the call with the job's `form` as a constant.
#define WITH_FORM_OF(job, ...)                                 \
    do {                                                       \
        if ((job)->activation.function == VG_MAP_LEAKY_RELU)   \
            WITH_TYPE_OF(job, VG_MAP_LEAKY_RELU, __VA_ARGS__); \
        else if ((job)->activation.function == VG_MAP_RELU)    \
            WITH_TYPE_OF(job, VG_MAP_RELU, __VA_ARGS__);       \
        else                                                   \
            WITH_TYPE_OF(job, VG_MAP_COPY, __VA_ARGS__);       \
    } while (0)
#define WITH_TYPE_OF(job, function, call, ...)                          \
    (all_are_bf16(job) ? call(__VA_ARGS__, (loop_form){function, true}) \
                       : call(__VA_ARGS__, (loop_form){function, false}))

// The gradient at the norm's own output.
INLINE vec through_activation(const channel_job *job, vg_map_function function, vec dy, vec x,
                              channel_factors factors) {
    return activate(function, broadcast((real)job->activation.constant), dy, normalize(x, factors));
}

INLINE channel_factors activation_factors(const channel_job *job, loop_form form, int64_t sample, int64_t c) {
    if (form.function == VG_MAP_COPY) return (channel_factors){0};
    return load_factors(job->factors + 3 * sample * job->channels + c, job->channels,
                        form.is_bf16 ? LANES : job->channels - c);
}

// With v = x - centre: the sum of x; that of v and of v v; or that of dy and of dy v.
typedef enum slab_sums { SUMS_OF_X, SUMS_AROUND_CENTRE, SUMS_OF_GRADIENT } slab_sums;

INLINE void sum_slab(const channel_job *job, int64_t sample, int64_t slab, slab_sums kind, const real *centre,
                     loop_form form) {
    const vg_map_function function = form.function;
    int64_t channels = job->channels, rows = rows_of_slab(job, slab);
    int64_t start = (sample * job->positions + slab * job->slab_rows) * channels;
    real *sums = slab_value(job, sample, slab, SUM), *product_sums = slab_value(job, sample, slab, PRODUCT_SUM);
    memset(sums, 0, 2 * (size_t)job->pitch * sizeof(real));
    const int64_t block_rows = rows_per_block(form);
    for (int64_t first = 0; first < rows; first += block_rows) {
        for (int64_t c = 0; c < channels; c += LANES) {
            vec sum = {0}, product_sum = {0}, middle = kind == SUMS_OF_X ? (vec){0} : load(centre + c);
            channel_factors forward = activation_factors(job, form, sample, c);
            int64_t i = start + first * channels + c;
            for (int64_t left = vg_min(block_rows, rows - first); left > 0; left--, i += channels) {
                vec x = load_from(&job->x, i, channels - c, form), v = kind == SUMS_OF_X ? x : x - middle;
                vec u = kind == SUMS_OF_GRADIENT
                            ? through_activation(job, function, load_from(&job->dy, i, channels - c, form), x,
                                                 forward)
                            : v;
                sum += u;
                if (kind == SUMS_AROUND_CENTRE)
                    __builtin_prefetch(job->x.data + (i + rows * channels) * job->x.element_bytes);
                if (kind != SUMS_OF_X) product_sum = fused(u, v, product_sum);
            }
            store(sums + c, load(sums + c) + sum);
            if (kind != SUMS_OF_X) store(product_sums + c, load(product_sums + c) + product_sum);
        }
    }
}

static double total_over_slabs(const channel_job *job, int64_t sample, int which, int64_t channel) {
    double total = 0;
    for (int64_t slab = 0; slab < job->slabs; slab++) total += slab_value(job, sample, slab, which)[channel];
    return total;
}

// Where a vector holds several whole rows, a slab is one flat array, and the lanes of each channel are added at
// the end. As in sum_slab, short sums keep the rounding low.
INLINE void sum_flat_slab(const channel_job *job, int64_t sample, int64_t slab, const real *centre) {
    const int64_t channels = job->channels, count = rows_of_slab(job, slab) * channels;
    const real *x = (const real *)job->x.data + (sample * job->positions + slab * job->slab_rows) * channels;
    vec middle = {0}, sums = {0}, square_sums = {0};
    for (int lane = 0; centre && lane < LANES; lane++) middle[lane] = centre[lane & (channels - 1)];
    for (int64_t first = 0; first < count; first += ROWS_PER_BLOCK * LANES) {
        vec sum = {0}, square_sum = {0};
        for (int64_t i = first; i < vg_min(first + ROWS_PER_BLOCK * LANES, count); i += LANES) {
            vec v = load_up_to(x + i, count - i) - load_up_to((const real *)&middle, count - i);
            sum += v;
            if (centre) square_sum = fused(v, v, square_sum);
            if (centre) __builtin_prefetch(x + count + i);
        }
        sums += sum, square_sums += square_sum;
    }
    real *totals = slab_value(job, sample, slab, SUM), *squares = slab_value(job, sample, slab, PRODUCT_SUM);
    store(totals, sums), store(squares, square_sums);
    for (int64_t lane = LANES - 1; lane >= channels; lane--)
        totals[lane - channels] += totals[lane], squares[lane - channels] += squares[lane];
}

// Two passes: squares are taken around the slab's own mean, so a large offset does not swamp the variance. The
// second fetches the next slab.
INLINE void measure_slab(const channel_job *job, int64_t sample, int64_t slab, loop_form form) {
    const bool is_flat = job->channels < LANES && LANES % job->channels == 0;
    real *centre = slab_value(job, sample, slab, CENTRE), rows = (real)rows_of_slab(job, slab);
    if (is_flat)
        sum_flat_slab(job, sample, slab, NULL);
    else
        sum_slab(job, sample, slab, SUMS_OF_X, NULL, form);
    for (int64_t c = 0; c < job->pitch; c += LANES)
        store(centre + c, load(slab_value(job, sample, slab, SUM) + c) / rows);
    if (is_flat)
        sum_flat_slab(job, sample, slab, centre);
    else
        sum_slab(job, sample, slab, SUMS_AROUND_CENTRE, centre, form);
}

INLINE vg_cut cut_slabs(const channel_job *job) {
    const int64_t slabs = job->samples * job->slabs;
    return vg_cut_evenly(slabs, vg_min(SLABS_PER_MOMENTS_TASK, slabs / VG_WANTED_TASKS), 1);
}

static void moments_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job copy = *(const channel_job *)argument, *job = &copy; // which no store can alias
    const vg_cut cut = cut_slabs(job);
    task = cut.count - 1 - task; // the end was written last, and may still be in the cache
    for (int64_t i = task * cut.size; i < task * cut.size + vg_cut_size(&cut, task); i++)
        WITH_TYPE_OF(job, VG_MAP_COPY, measure_slab, job, i / job->slabs, i % job->slabs);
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

static void factors_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job *job = argument;
    const vg_call *call = job->call;
    const vg_norm *settings = &call->params.norm;
    const real *weight = input(call, 1), *bias = input(call, 2);
    const int64_t channels = job->channels, sample = task % job->samples,
                  first = task / job->samples * job->unit;
    real *statistics = output(call, 1) + 2 * sample * channels, *factors = job->factors + 3 * sample * channels;
    moments m = {0};
    for (int64_t c = first; c < vg_min(first + job->unit, channels); c++) {
        if (settings->fixed)
            m = (moments){input(call, 3)[c], input(call, 4)[c]};
        else if (c % settings->group == 0)
            m = combine_moments(job, sample, c, settings->group);
        if (output(call, 2)) {
            output(call, 2)[c] = (real)m.mean;
            output(call, 2)[channels + c] =
                (real)(m.variance * (double)job->positions / (double)(job->positions - 1));
        }
        double inverse_deviation = 1 / sqrt(m.variance + settings->eps);
        double slope = inverse_deviation * (weight ? weight[c] : 1);
        statistics[c] = factors[c] = (real)m.mean;
        statistics[channels + c] = (real)inverse_deviation;
        factors[channels + c] = (real)slope;
        // The shift makes up for rounding the mean.
        factors[2 * channels + c] = (real)((bias ? bias[c] : 0) + ((real)m.mean - m.mean) * slope);
    }
}

// Few sums are not worth waking another thread for.
static void combine_slabs(vg_context *ctx, const channel_job *job, vg_task_function task) {
    bool is_small = job->samples * job->slabs * job->channels < 8192;
    vg_threads_run(is_small ? NULL : ctx->threads, job->samples * vg_ceil_div(job->channels, job->unit), task,
                   job);
}

static void measure_norm(vg_context *ctx, const vg_call *call, void *factors) {
    channel_job job = {call, .x = vg_stored_part(&call->in[0]), .factors = factors};
    if (!begin_channel_job(ctx, &job, call)) return;
    if (!call->params.norm.fixed) vg_parallel(ctx, cut_slabs(&job).count, moments_task, &job);
    combine_slabs(ctx, &job, factors_task);
    vg_give_data(ctx, job.totals, job.scratch_bytes);
}

static void gradient_sums_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job job = *(const channel_job *)argument;
    int64_t sample = task / job.slabs, slab = task % job.slabs;
    const real *mean = sample_value(&job, sample, MEAN);
    WITH_FORM_OF(&job, sum_slab, &job, sample, slab, SUMS_OF_GRADIENT, mean);
}

// Sets the factors of one group's input gradient, and its sample's share in the gradients of weight and bias.
static void factor_group(const channel_job *job, int64_t sample, int64_t first) {
    const vg_call *call = job->call;
    const real *weight = input(call, 3);
    int64_t end = first + call->params.norm.group;
    double *weight_grad = job->totals + 2 * sample * job->pitch, *bias_grad = weight_grad + job->pitch;
    double inverse_deviation = input(call, 2)[(2 * sample + 1) * job->channels + first];
    double share = inverse_deviation / (double)(job->positions * (end - first)), shift = 0, slope = 0;
    for (int64_t c = first; c < end; c++) {
        double factor = weight ? weight[c] : 1;
        bias_grad[c] = total_over_slabs(job, sample, SUM, c);
        weight_grad[c] = total_over_slabs(job, sample, PRODUCT_SUM, c) * inverse_deviation;
        sample_value(job, sample, SCALE)[c] = (real)(inverse_deviation * factor);
        shift -= share * factor * bias_grad[c];
        slope -= share * factor * weight_grad[c] * inverse_deviation;
    }
    for (int64_t c = first; c < end; c++) {
        sample_value(job, sample, SLOPE)[c] = (real)slope;
        sample_value(job, sample, SHIFT)[c] = (real)shift;
    }
}

static void gradient_factors_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job *job = argument;
    int64_t first = task / job->samples * job->unit, end = vg_min(first + job->unit, job->channels);
    for (; first < end; first += job->call->params.norm.group) factor_group(job, task % job->samples, first);
}

// With fixed statistics, x has no part in the gradient but through the activation.
INLINE void input_grad_rows(const channel_job *job, int64_t sample, int64_t begin, int64_t end,
                            loop_form form) {
    const vg_map_function function = form.function;
    const int64_t channels = job->channels;
    const bool fixed = job->call->params.norm.fixed;
    const int64_t block_rows = rows_per_block(form);
    for (int64_t first = begin; first < end; first += block_rows) {
        for (int64_t c = 0; c < channels; c += LANES) {
            vec scale = load(sample_value(job, sample, SCALE) + c);
            channel_factors forward = activation_factors(job, form, sample, c);
            channel_factors pull = {load(sample_value(job, sample, MEAN) + c),
                                    load(sample_value(job, sample, SLOPE) + c),
                                    load(sample_value(job, sample, SHIFT) + c)};
            int64_t i = (sample * job->positions + first) * channels + c;
            for (int64_t left = vg_min(block_rows, end - first); left > 0; left--, i += channels) {
                vec x = load_from(&job->x, i, channels - c, form);
                vec dy =
                    through_activation(job, function, load_from(&job->dy, i, channels - c, form), x, forward);
                store_activation(job->dx.data, i, fused(dy, scale, fixed ? (vec){0} : normalize(x, pull)),
                                 channels - c, form.is_bf16 || vg_part_is_bf16(&job->dx));
            }
        }
    }
}

INLINE int64_t input_grad_tasks(const channel_job *job) {
    return job->samples * vg_ceil_div(job->slabs, SLABS_PER_APPLY_TASK);
}

// From the last rows to the first, since those that were summed last may still be in the cache.
static void input_grad_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const channel_job job = *(const channel_job *)argument;
    int64_t task_rows = SLABS_PER_APPLY_TASK * job.slab_rows,
            per_sample = vg_ceil_div(job.positions, task_rows);
    task = input_grad_tasks(&job) - 1 - task;
    int64_t sample = task / per_sample, begin = task % per_sample * task_rows,
            end = vg_min(begin + task_rows, job.positions);
    WITH_FORM_OF(&job, input_grad_rows, &job, sample, begin, end);
}

static void norm_grad(vg_context *ctx, const vg_call *call, const void *factors, const vg_map *activation) {
    channel_job job = {call,
                       vg_stored_part(&call->in[0]),
                       vg_stored_part(&call->in[1]),
                       vg_stored_part(&call->out[0]),
                       (real *)factors,
                       .activation = *activation};
    if (!begin_channel_job(ctx, &job, call)) return;
    for (int64_t sample = 0; sample < job.samples; sample++)
        memcpy(sample_value(&job, sample, MEAN), input(call, 2) + 2 * sample * job.channels,
               (size_t)job.channels * sizeof(real));
    vg_parallel(ctx, job.samples * job.slabs, gradient_sums_task, &job);
    combine_slabs(ctx, &job, gradient_factors_task);
    for (int which = 0; which < 2; which++) {
        for (int64_t c = 0; c < job.channels && output(call, 1 + which); c++) {
            double total = 0;
            for (int64_t sample = 0; sample < job.samples; sample++)
                total += job.totals[(2 * sample + which) * job.pitch + c];
            output(call, 1 + which)[c] = (real)total;
        }
    }
    if (job.dx.data) vg_parallel(ctx, input_grad_tasks(&job), input_grad_task, &job);
    vg_give_data(ctx, job.totals, job.scratch_bytes);
}

#endif
