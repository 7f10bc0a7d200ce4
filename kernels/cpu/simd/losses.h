// Cross-entropy, focal loss and soft Dice, on the bundles of softmax.h. Tasks' sums are combined in f64, in
// order.
#ifndef VG_KERNELS_CPU_SIMD_LOSSES_H
#define VG_KERNELS_CPU_SIMD_LOSSES_H

#include "kernels/cpu/simd/softmax.h"
#include "kernels/shared/host_checks.h"

// Where a bundle starts in an array of the labels' shape.
INLINE int64_t label_offset(const class_job *job, bundle at) {
    return at.sample * job->positions + at.position;
}

// Lanes without a position get -1, and so do those with the `ignored` label.
INLINE int_vec gather_labels(const class_job *job, bundle at, int64_t ignored) {
    const int64_t *labels = (const int64_t *)vg_array_data(&job->call->in[1]) + label_offset(job, at);
    int_vec lanes = {0};
    if (at.left >= LANES) {
        UNROLLED
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = labels[lane] == ignored ? -1 : (lane_int)labels[lane];
    } else {
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = lane < at.left && labels[lane] != ignored ? (lane_int)labels[lane] : -1;
    }
    return lanes;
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

INLINE real class_weight(const class_job *job, int64_t c) {
    return input(job->call, 2) ? input(job->call, 2)[c] : 1;
}

// What a bundle's positions hold at their labels.
typedef struct labelled {
    vec value, weight;
    vec others; // the sum of the other classes' values
} labelled;

INLINE labelled pick_labelled(const class_job *job, int_vec labels, const vec *values) {
    labelled picked = {0};
    for (int64_t c = 0; c < job->classes; c++) {
        int_vec is_label = labels == (lane_int)c;
        picked.value += only_where(is_label, values[c]);
        picked.others += only_where(~is_label, values[c]);
        picked.weight += only_where(is_label, broadcast(class_weight(job, c)));
    }
    return picked;
}

// Leaves the sum of the losses, then that of the weights.
INLINE void cross_entropy_bundles(const class_job *job, int64_t task, vec *values) {
    const vg_class_loss loss = job->call->params.loss;
    vec total = {0}, total_weight = {0};
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at, loss.ignored);
        gather_log_probabilities(job, at, values);
        labelled log_p = pick_labelled(job, labels, values);
        vec term = log_p.weight * log_p.value;
        if (loss.gamma > 0) term *= power(magnitude(expm1_of_negative(log_p.value)), loss.gamma);
        if (loss.smoothing > 0) {
            term *= (real)(1 - loss.smoothing);
            real spread = (real)(loss.smoothing / (double)job->classes);
            for (int64_t c = 0; c < job->classes; c++) term += spread * class_weight(job, c) * values[c];
        }
        term = only_where(labels >= 0, -term);
        if (loss.reduction == VG_REDUCTION_NONE)
            store_up_to(output(job->call, 0) + label_offset(job, at), term, at.left);
        total += term;
        total_weight += log_p.weight;
    }
    job->task_sums[2 * task] = add_across(total);
    job->task_sums[2 * task + 1] = add_across(total_weight);
}

CLASS_TASK(cross_entropy_task, cross_entropy_bundles)

static void combine_cross_entropy(const class_job *job) {
    double total = 0, total_weight = 0;
    for (int64_t task = 0; task < job->samples * job->tasks_per_sample; task++) {
        total += job->task_sums[2 * task];
        total_weight += job->task_sums[2 * task + 1];
    }
    vg_reduction reduction = job->call->params.loss.reduction;
    if (reduction != VG_REDUCTION_MEAN) total_weight = 1;
    if (reduction != VG_REDUCTION_NONE) *output(job->call, 0) = (real)(total / total_weight);
    *output(job->call, 1) = (real)total_weight;
}

static void cross_entropy(vg_context *ctx, const vg_call *call) {
    class_job job = make_class_job(call, 1, false);
    job.sums_per_task = 2;
    if (vg_check_labels(ctx, call)) run_loss(ctx, job, 1, cross_entropy_task, combine_cross_entropy);
}

// The derivative of q^gamma L by L = -log p, where q = 1 - p.
static vec focal_slope(vec p, vec q, double gamma) {
    vec log_p = choose(q < (real)0.5, log1p_of_small(-q), log_of_any(p));
    return power(q, gamma) * (1 - (real)gamma * only_where((p > 0) & (q > 0), p * log_p / q));
}

INLINE void cross_entropy_grad_bundles(const class_job *job, int64_t task, vec *values) {
    const vg_class_loss loss = job->call->params.loss;
    bool per_position = loss.reduction == VG_REDUCTION_NONE;
    double scale = per_position ? 1 : (double)*input(job->call, 3) / *input(job->call, 4);
    real spread = (real)(scale * loss.smoothing / (double)job->classes), mass = 0;
    for (int64_t c = 0; c < job->classes; c++) mass += class_weight(job, c);
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at, loss.ignored);
        gather_probabilities(job, at, values);
        labelled p = pick_labelled(job, labels, values);
        vec pull = (real)(scale * (1 - loss.smoothing)) * p.weight;
        if (loss.gamma > 0) pull *= focal_slope(p.value, p.others, loss.gamma);
        vec dloss =
            per_position ? load_up_to(input(job->call, 3) + label_offset(job, at), at.left) : broadcast(1);
        for (int64_t c = 0; c < job->classes; c++) {
            // p - 1 at the label would cancel where p is near 1; minus the sum of the others does not.
            vec gradient = pull * choose(labels == (lane_int)c, -p.others, values[c]);
            if (loss.smoothing > 0) gradient += spread * (mass * values[c] - class_weight(job, c));
            values[c] = only_where(labels >= 0, dloss * gradient);
        }
        scatter_bundle(job, at, values, output(job->call, 0));
    }
}

CLASS_TASK(cross_entropy_grad_task, cross_entropy_grad_bundles)

static void cross_entropy_grad(vg_context *ctx, const vg_call *call) {
    class_job job = make_class_job(call, 1, false);
    run_class_job(ctx, &job, 1, cross_entropy_grad_task);
}

// Leaves each class's numerator, then each denominator.
INLINE void dice_bundles(const class_job *job, int64_t task, vec *scratch) {
    int64_t classes = job->classes;
    vec *values = scratch, *sums = values + classes;
    for (int64_t i = 0; i < 2 * classes; i++) sums[i] = (vec){0};
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at, vg_dice_ignored(&job->call->params.loss));
        gather_probabilities(job, at, values);
        for (int64_t c = 0; c < classes; c++) {
            vec truth = only_where(labels == (lane_int)c, broadcast(1)), p = only_where(labels >= 0, values[c]);
            sums[c] = fused(2 * truth, p, sums[c]);
            sums[classes + c] += p + truth;
        }
    }
    for (int64_t i = 0; i < 2 * classes; i++) job->task_sums[task * 2 * classes + i] = add_across(sums[i]);
}

CLASS_TASK(dice_task, dice_bundles)

static void combine_dice(const class_job *job) {
    const vg_class_loss *loss = &job->call->params.loss;
    int64_t classes = job->classes, together = loss->over_batch ? job->samples : 1; // the samples in one score
    double total = 0;
    for (int64_t first = 0; first < job->samples; first += together) {
        for (int64_t c = 0; c < classes; c++) {
            double numerator = loss->smooth, denominator = numerator;
            for (int64_t task = first * job->tasks_per_sample;
                 task < (first + together) * job->tasks_per_sample; task++) {
                numerator += job->task_sums[2 * task * classes + c];
                denominator += job->task_sums[(2 * task + 1) * classes + c];
            }
            for (int64_t sample = first; sample < first + together; sample++) {
                real *terms = output(job->call, 1) + 2 * sample * classes;
                terms[c] = (real)(numerator / (double)together);
                terms[classes + c] = (real)(denominator / (double)together);
            }
            if (c >= loss->first_class) total += numerator / denominator;
        }
    }
    int64_t scores = job->samples / together * (classes - loss->first_class);
    *output(job->call, 0) = (real)(1 - total / (double)scores);
}

static void dice(vg_context *ctx, const vg_call *call) {
    class_job job = make_class_job(call, 1, true);
    job.sums_per_task = 2 * job.classes;
    if (vg_check_labels(ctx, call)) run_loss(ctx, job, 3, dice_task, combine_dice);
}

INLINE void dice_grad_bundles(const class_job *job, int64_t task, vec *scratch) {
    int64_t classes = job->classes, first_class = job->call->params.loss.first_class;
    // By a class's probability, the gradient takes one value at that class's labels and another elsewhere.
    vec *values = scratch, *gradients = values + classes;
    vec *at_label = gradients + classes, *elsewhere = at_label + classes;
    const real *terms = input(job->call, 4) + 2 * first_bundle(job, task).sample * classes;
    double scale = -*input(job->call, 3) / (double)(job->samples * (classes - first_class));
    for (int64_t c = 0; c < classes; c++) {
        double denominator = terms[classes + c], score = terms[c] / denominator;
        at_label[c] = broadcast(c < first_class ? 0 : (real)(scale * (2 - score) / denominator));
        elsewhere[c] = broadcast(c < first_class ? 0 : (real)(-scale * score / denominator));
    }
    for (bundle at = first_bundle(job, task); at.left > 0; at = next_bundle(at)) {
        int_vec labels = gather_labels(job, at, vg_dice_ignored(&job->call->params.loss));
        gather_probabilities(job, at, values);
        for (int64_t c = 0; c < classes; c++)
            gradients[c] = choose(labels == (lane_int)c, at_label[c], elsewhere[c]);
        through_softmax(values, gradients, classes);
        for (int64_t c = 0; c < classes && job->call->params.loss.ignores; c++)
            gradients[c] = only_where(labels >= 0, gradients[c]);
        scatter_bundle(job, at, gradients, output(job->call, 0));
    }
}

CLASS_TASK(dice_grad_task, dice_grad_bundles)

static void dice_grad(vg_context *ctx, const vg_call *call) {
    class_job job = make_class_job(call, 1, true);
    run_class_job(ctx, &job, 4, dice_grad_task);
}

#endif
