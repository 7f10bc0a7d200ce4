// Cross-entropy and soft Dice, on the bundles of softmax.h. Tasks' sums are combined in f64, in order.
#ifndef VG_KERNELS_CPU_SIMD_LOSSES_H
#define VG_KERNELS_CPU_SIMD_LOSSES_H

#include "kernels/cpu/simd/softmax.h"
#include "kernels/host_checks.h"

// Lanes without a position get -1.
INLINE int_vec gather_labels(const class_job *job, bundle at) {
    const int64_t *labels =
        (const int64_t *)vg_array_data(&job->call->in[1]) + at.sample * job->positions + at.position;
    int_vec lanes = {0};
    if (at.left >= LANES) {
        UNROLLED
        for (int lane = 0; lane < LANES; lane++) lanes[lane] = (lane_int)labels[lane];
    } else {
        for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane < at.left ? (lane_int)labels[lane] : -1;
    }
    return lanes;
}

INLINE vec only_where(int_vec condition, vec x) {
    return choose(condition, x, (vec){0});
}

// Runs `task`, which leaves `sums_per_task` sums, and then `combine` on them.
static void run_loss(vg_context *ctx, class_job job, int vectors_per_class, vg_task_function task,
                     void (*combine)(const class_job *job)) {
    int64_t bytes = job.samples * job.tasks_per_sample * job.sums_per_task * (int64_t)sizeof(double);
    if (!(job.task_sums = vg_take_data(ctx, bytes, "loss"))) return;
    run_class_job(ctx, &job, vectors_per_class, task);
    if (vg_ok(ctx)) combine(&job);
    vg_give_data(ctx, job.task_sums, bytes);
}

static void cross_entropy_task(const void *argument, int64_t task, int thread) {
    const class_job *job = argument;
    vec *values = class_scratch(job, thread), total = {0};
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at);
        gather_bundle(job, at, input(job->call, 0), values);
        subtract_largest(values, job->classes);
        vec sum = {0}, labelled = {0};
        for (int64_t c = 0; c < job->classes; c++) {
            sum += exp_of_negative(values[c]);
            labelled = choose(labels == (lane_int)c, values[c], labelled);
        }
        total += only_where(labels >= 0, log_of_at_least_one(sum) - labelled);
    }
    job->task_sums[task] = add_across(total);
}

static void combine_cross_entropy(const class_job *job) {
    double total = 0;
    for (int64_t task = 0; task < job->samples * job->tasks_per_sample; task++) total += job->task_sums[task];
    *output(job->call, 0) = (real)(total / (double)(job->samples * job->positions));
}

static void cross_entropy(vg_context *ctx, const vg_call *call) {
    class_job job = plan_class_job(call, 1, false);
    job.sums_per_task = 1;
    if (vg_check_labels(ctx, "cross_entropy", call))
        run_loss(ctx, job, 1, cross_entropy_task, combine_cross_entropy);
}

static void cross_entropy_grad_task(const void *argument, int64_t task, int thread) {
    const class_job *job = argument;
    vec *values = class_scratch(job, thread);
    real scale = (real)(*input(job->call, 2) / (double)(job->samples * job->positions));
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at);
        gather_probabilities(job, at, values);
        // p - 1 at the label would cancel where p is near 1; minus the sum of the others does not.
        vec others = {0};
        for (int64_t c = 0; c < job->classes; c++) others += only_where(labels != (lane_int)c, values[c]);
        for (int64_t c = 0; c < job->classes; c++)
            values[c] = scale * choose(labels == (lane_int)c, -others, values[c]);
        scatter_bundle(job, at, values, output(job->call, 0));
    }
}

static void cross_entropy_grad(vg_context *ctx, const vg_call *call) {
    class_job job = plan_class_job(call, 1, false);
    run_class_job(ctx, &job, 1, cross_entropy_grad_task);
}

// Leaves each class's numerator, then each denominator.
static void dice_task(const void *argument, int64_t task, int thread) {
    const class_job *job = argument;
    int64_t classes = job->classes;
    vec *values = class_scratch(job, thread), *sums = values + classes;
    for (int64_t i = 0; i < 2 * classes; i++) sums[i] = (vec){0};
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at);
        gather_probabilities(job, at, values);
        for (int64_t c = 0; c < classes; c++) {
            vec truth = only_where(labels == (lane_int)c, broadcast(1));
            sums[c] = fused(2 * truth, values[c], sums[c]);
            sums[classes + c] += only_where(labels >= 0, values[c]) + truth;
        }
    }
    for (int64_t i = 0; i < 2 * classes; i++) job->task_sums[task * 2 * classes + i] = add_across(sums[i]);
}

static void combine_dice(const class_job *job) {
    int64_t classes = job->classes, first_class = job->call->params.dice.first_class;
    double total = 0;
    for (int64_t sample = 0; sample < job->samples; sample++) {
        real *terms = output(job->call, 1) + 2 * sample * classes;
        for (int64_t c = 0; c < classes; c++) {
            double numerator = job->call->params.dice.smooth, denominator = numerator;
            for (int64_t task = sample * job->tasks_per_sample; task < (sample + 1) * job->tasks_per_sample;
                 task++) {
                numerator += job->task_sums[2 * task * classes + c];
                denominator += job->task_sums[(2 * task + 1) * classes + c];
            }
            terms[c] = (real)numerator;
            terms[classes + c] = (real)denominator;
            if (c >= first_class) total += numerator / denominator;
        }
    }
    *output(job->call, 0) = (real)(1 - total / (double)(job->samples * (classes - first_class)));
}

static void dice(vg_context *ctx, const vg_call *call) {
    class_job job = plan_class_job(call, 1, true);
    job.sums_per_task = 2 * job.classes;
    if (vg_check_labels(ctx, "soft_dice", call)) run_loss(ctx, job, 3, dice_task, combine_dice);
}

static void dice_grad_task(const void *argument, int64_t task, int thread) {
    const class_job *job = argument;
    int64_t classes = job->classes, first_class = job->call->params.dice.first_class;
    // By a class's probability, the gradient takes one value at that class's labels and another elsewhere.
    vec *values = class_scratch(job, thread), *gradients = values + classes;
    vec *at_label = gradients + classes, *elsewhere = at_label + classes;
    const real *terms = input(job->call, 3) + 2 * first_bundle(job, task).sample * classes;
    double scale = -*input(job->call, 2) / (double)(job->samples * (classes - first_class));
    for (int64_t c = 0; c < classes; c++) {
        double denominator = terms[classes + c], score = terms[c] / denominator;
        at_label[c] = broadcast(c < first_class ? 0 : (real)(scale * (2 - score) / denominator));
        elsewhere[c] = broadcast(c < first_class ? 0 : (real)(-scale * score / denominator));
    }
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at);
        gather_probabilities(job, at, values);
        for (int64_t c = 0; c < classes; c++)
            gradients[c] = choose(labels == (lane_int)c, at_label[c], elsewhere[c]);
        through_softmax(values, gradients, classes);
        scatter_bundle(job, at, gradients, output(job->call, 0));
    }
}

static void dice_grad(vg_context *ctx, const vg_call *call) {
    class_job job = plan_class_job(call, 1, true);
    run_class_job(ctx, &job, 4, dice_grad_task);
}

#endif
