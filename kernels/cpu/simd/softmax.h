// Softmax. Classes are often fewer than lanes, so vectors run along positions: a bundle of LANES positions is
// gathered into one vector per class, worked on there, and scattered back. This serves either layout. Where
// the classes are many and adjacent, softmax itself runs along them instead.
#ifndef VG_KERNELS_CPU_SIMD_SOFTMAX_H
#define VG_KERNELS_CPU_SIMD_SOFTMAX_H

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/reduce.h"

enum { CLASS_TASK_ELEMENTS = 1 << 13 };

typedef struct class_job {
    const vg_call *call;
    int64_t samples, positions, classes;
    int64_t position_step, class_step;
    int64_t task_positions, tasks_per_sample;
    char *scratch; // per thread
    int64_t thread_bytes;
    double *task_sums;
    int64_t sums_per_task;
} class_job;

// Up to LANES neighbouring positions of one sample.
typedef struct bundle {
    int64_t sample, position, left; // `left` positions remain in the task
} bundle;

// A task stays within one of the array's samples if `per_sample` is set.
static class_job make_class_job(const vg_call *call, int axis, bool per_sample) {
    vg_axis_view view = vg_view_along(&call->in[0], axis);
    class_job job = {call, view.outer, view.inner, view.length, .position_step = 1, .class_step = view.inner};
    if (view.inner == 1) {
        job.samples = per_sample ? call->in[0].shape.dims[0] : 1;
        job.positions = view.outer / job.samples;
        job.position_step = job.classes;
    }
    job.task_positions = vg_round_up(vg_ceil_div(CLASS_TASK_ELEMENTS, job.classes), LANES);
    job.tasks_per_sample = vg_ceil_div(job.positions, job.task_positions);
    return job;
}

static void run_class_job(vg_context *ctx, class_job *job, int vectors_per_class, vg_task_function task) {
    job->thread_bytes = vg_round_up(vectors_per_class * job->classes * (int64_t)sizeof(vec), 128);
    int64_t bytes = vg_saturating_mul(ctx->thread_count, job->thread_bytes);
    if (!(job->scratch = vg_take_data(ctx, bytes, "softmax"))) return;
    vg_parallel(ctx, job->samples * job->tasks_per_sample, task, job);
    vg_give_data(ctx, job->scratch, bytes);
}

INLINE vec *class_scratch(const class_job *job, int thread) {
    return (vec *)(job->scratch + thread * job->thread_bytes);
}

enum { FEW_CLASSES = 4, MOST_VECTORS_PER_CLASS = 4 };

// Defines a task from a function of the job, the task's number and its scratch vectors. A few classes get loops
// of their own, in which those vectors are registers.
#define CLASS_TASK(name, function)                                     \
    static void name(const void *argument, int64_t task, int thread) { \
        class_job job = *(const class_job *)argument;                  \
        vec few[FEW_CLASSES * MOST_VECTORS_PER_CLASS];                 \
        switch (IS_TUNED ? job.classes : 0) {                          \
        case 1: job.classes = 1, function(&job, task, few); break;     \
        case 2: job.classes = 2, function(&job, task, few); break;     \
        case 3: job.classes = 3, function(&job, task, few); break;     \
        case 4: job.classes = 4, function(&job, task, few); break;     \
        default: function(&job, task, class_scratch(&job, thread));    \
        }                                                              \
    }

INLINE bundle first_bundle(const class_job *job, int64_t task) {
    int64_t position = task % job->tasks_per_sample * job->task_positions;
    return (bundle){task / job->tasks_per_sample, position,
                    vg_min(job->task_positions, job->positions - position)};
}

INLINE bundle next_bundle(bundle at) {
    return (bundle){at.sample, at.position + LANES, at.left - LANES};
}

INLINE int64_t bundle_offset(const class_job *job, bundle at) {
    return at.sample * job->positions * job->classes + at.position * job->position_step;
}

// Lanes without a position get zeros.
INLINE void gather_bundle(const class_job *job, bundle at, const real *array, vec *values) {
    int64_t step = job->position_step;
    for (int64_t c = 0; c < job->classes; c++) {
        const real *from = array + bundle_offset(job, at) + c * job->class_step;
        if (step == 1) {
            values[c] = load_up_to(from, at.left);
        } else if (at.left >= LANES) {
            vec lanes = {0};
            UNROLLED
            for (int lane = 0; lane < LANES; lane++) lanes[lane] = from[lane * step];
            values[c] = lanes;
        } else {
            real lanes[LANES] = {0};
            for (int lane = 0; lane < at.left; lane++) lanes[lane] = from[lane * step];
            values[c] = load(lanes);
        }
    }
}

INLINE void scatter_lanes(real *to, int64_t step, vec x, int64_t count) {
    real lanes[LANES];
    store(lanes, x);
    for (int lane = 0; lane < count; lane++) to[lane * step] = lanes[lane];
}

INLINE void scatter_bundle(const class_job *job, bundle at, const vec *values, real *array) {
    int64_t step = job->position_step, count = vg_min(LANES, at.left);
    for (int64_t c = 0; c < job->classes; c++) {
        real *to = array + bundle_offset(job, at) + c * job->class_step;
        if (step == 1)
            store_up_to(to, values[c], count);
        else
            scatter_lanes(to, step, values[c], count);
    }
}

// Subtracts the largest value from all, so that no exponential overflows.
INLINE void subtract_largest(vec *values, int64_t classes) {
    vec largest = values[0];
    for (int64_t c = 1; c < classes; c++) largest = choose(values[c] > largest, values[c], largest);
    for (int64_t c = 0; c < classes; c++) values[c] -= largest;
}

INLINE void gather_log_probabilities(const class_job *job, bundle at, vec *values) {
    gather_bundle(job, at, input(job->call, 0), values);
    subtract_largest(values, job->classes);
    vec sum = {0};
    for (int64_t c = 0; c < job->classes; c++) sum += exp_of_negative(values[c]);
    vec logarithm = log_of_normal(sum);
    for (int64_t c = 0; c < job->classes; c++) values[c] -= logarithm;
}

INLINE void gather_probabilities(const class_job *job, bundle at, vec *values) {
    gather_bundle(job, at, input(job->call, 0), values);
    subtract_largest(values, job->classes);
    vec sum = {0};
    for (int64_t c = 0; c < job->classes; c++) sum += values[c] = exp_of_negative(values[c]);
    vec inverse = 1 / sum;
    for (int64_t c = 0; c < job->classes; c++) values[c] *= inverse;
}

// Turns the gradients by the probabilities into those by the logits.
INLINE void through_softmax(const vec *probabilities, vec *gradients, int64_t classes) {
    vec expected = {0};
    for (int64_t c = 0; c < classes; c++) expected = fused(probabilities[c], gradients[c], expected);
    for (int64_t c = 0; c < classes; c++) gradients[c] = probabilities[c] * (gradients[c] - expected);
}

INLINE void through_log_softmax(const vec *logarithms, vec *gradients, int64_t classes) {
    vec sum = {0};
    for (int64_t c = 0; c < classes; c++) sum += gradients[c];
    for (int64_t c = 0; c < classes; c++) gradients[c] -= exp_of_negative(logarithms[c]) * sum;
}

INLINE bool runs_along_classes(const class_job *job) {
    return job->class_step == 1 && job->classes >= 2 * LANES;
}

// Each step runs over a bundle's rows before the next, so that their sums take one logarithm or division. The
// job comes by value: a compiler that saw its address leave the task would no longer take the classes for a
// constant.
static void softmax_rows(class_job copy, bundle at) {
    const class_job *job = &copy;
    const int64_t rows = vg_min(LANES, at.left), length = job->classes;
    const real *x = input(job->call, 0) + bundle_offset(job, at);
    real *y = output(job->call, 0) + bundle_offset(job, at);
    bool logarithm = job->call->params.along.logarithm;
    real largest[LANES], totals[LANES] = {0};
    for (int64_t r = 0; r < rows; r++) largest[r] = largest_of_row(x + r * length, length);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0, i = r * length; c < length; c += LANES, i += LANES)
            store_up_to(y + i, exp_of_negative(load_up_to(x + i, length - c) - largest[r]), length - c);
    for (int64_t r = 0; r < rows; r++) totals[r] = (real)sum_of_row(y + r * length, length);
    store(totals, logarithm ? log_of_normal(load(totals)) : 1 / load(totals));
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0, i = r * length; c < length; c += LANES, i += LANES)
            store_up_to(y + i,
                        logarithm ? load_up_to(x + i, length - c) - largest[r] - totals[r]
                                  : load_up_to(y + i, length - c) * totals[r],
                        length - c);
}

static void softmax_grad_rows(class_job copy, bundle at) {
    const class_job *job = &copy;
    const int64_t length = job->classes;
    bool logarithm = job->call->params.along.logarithm;
    for (int64_t r = 0, start = bundle_offset(job, at); r < vg_min(LANES, at.left); r++, start += length) {
        const real *dy = input(job->call, 0) + start, *y = input(job->call, 1) + start;
        real *dx = output(job->call, 0) + start;
        vec terms = {0};
        for (int64_t c = 0; c < length; c += LANES)
            terms = fused(load_up_to(dy + c, length - c),
                          logarithm ? broadcast(1) : load_up_to(y + c, length - c), terms);
        real sum = add_across(terms);
        for (int64_t c = 0; c < length; c += LANES) {
            vec gradient = load_up_to(dy + c, length - c), value = load_up_to(y + c, length - c);
            store_up_to(dx + c, logarithm ? gradient - exp_of_negative(value) * sum : value * (gradient - sum),
                        length - c);
        }
    }
}

INLINE void softmax_bundles(const class_job *job, int64_t task, vec *values) {
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        if (runs_along_classes(job)) {
            softmax_rows(*job, at);
            continue;
        }
        if (job->call->params.along.logarithm)
            gather_log_probabilities(job, at, values);
        else
            gather_probabilities(job, at, values);
        scatter_bundle(job, at, values, output(job->call, 0));
    }
}

CLASS_TASK(softmax_task, softmax_bundles)

static void softmax(vg_context *ctx, const vg_call *call) {
    class_job job = make_class_job(call, call->params.along.axis, false);
    run_class_job(ctx, &job, 1, softmax_task);
}

INLINE void softmax_grad_bundles(const class_job *job, int64_t task, vec *scratch) {
    vec *gradients = scratch, *probabilities = gradients + job->classes;
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        if (runs_along_classes(job)) {
            softmax_grad_rows(*job, at);
            continue;
        }
        gather_bundle(job, at, input(job->call, 0), gradients);
        gather_bundle(job, at, input(job->call, 1), probabilities);
        if (job->call->params.along.logarithm)
            through_log_softmax(probabilities, gradients, job->classes);
        else
            through_softmax(probabilities, gradients, job->classes);
        scatter_bundle(job, at, gradients, output(job->call, 0));
    }
}

CLASS_TASK(softmax_grad_task, softmax_grad_bundles)

static void softmax_grad(vg_context *ctx, const vg_call *call) {
    class_job job = make_class_job(call, call->params.along.axis, false);
    run_class_job(ctx, &job, 2, softmax_grad_task);
}

#endif
