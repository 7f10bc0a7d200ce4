// Optimizer updates, each in one pass over the parameter and its state, and the passes that clip gradients.
#ifndef VG_KERNELS_CPU_SIMD_OPTIMIZERS_H
#define VG_KERNELS_CPU_SIMD_OPTIMIZERS_H

#include "kernels/cpu/simd/flat.h"

static void sgd_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const vg_call *call = job;
    const vg_update *update = &call->params.update;
    const real *gradients = input(call, 0);
    real *parameters = output(call, 0), *velocities = output(call, 1);
    real rate = (real)update->learning_rate, decay = (real)update->weight_decay,
         momentum = (real)update->momentum;
    bool nesterov = update->nesterov;
    flat_range range = flat_range_of(&call->out[0], task);
    for (int64_t i = range.first; i < range.end; i += LANES) {
        int64_t left = range.end - i;
        vec parameter = load_up_to(parameters + i, left);
        vec direction = load_up_to(gradients + i, left) + decay * parameter;
        if (velocities) {
            vec velocity = direction + momentum * load_up_to(velocities + i, left);
            store_up_to(velocities + i, velocity, left);
            direction = nesterov ? direction + momentum * velocity : velocity;
        }
        store_up_to(parameters + i, parameter - rate * direction, left);
    }
}

static void sgd(vg_context *ctx, const vg_call *call) {
    vg_parallel(ctx, flat_tasks(&call->out[0]), sgd_task, call);
}

static void adamw_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const vg_call *call = job;
    const vg_update *update = &call->params.update;
    const real *gradients = input(call, 0);
    real *parameters = output(call, 0), *means = output(call, 1), *squares = output(call, 2);
    bool coupled = update->coupled_decay;
    real kept = coupled ? 1 : (real)(1 - update->learning_rate * update->weight_decay);
    real decay = (real)update->weight_decay, eps = (real)update->eps;
    real mean_gain = (real)(1 - update->momentum), beta2 = (real)update->beta2,
         square_gain = (real)(1 - update->beta2);
    real step_size = (real)(update->learning_rate / (1 - pow(update->momentum, (double)update->step)));
    real unbias = (real)(1 / sqrt(1 - pow(update->beta2, (double)update->step)));
    flat_range range = flat_range_of(&call->out[0], task);
    for (int64_t i = range.first; i < range.end; i += LANES) {
        int64_t left = range.end - i;
        vec gradient = load_up_to(gradients + i, left), mean = load_up_to(means + i, left);
        vec parameter = load_up_to(parameters + i, left);
        if (coupled) gradient += decay * parameter;
        mean += mean_gain * (gradient - mean);
        vec square = beta2 * load_up_to(squares + i, left) + square_gain * gradient * gradient;
        vec change = step_size * mean / (square_root(square) * unbias + eps);
        store_up_to(means + i, mean, left);
        store_up_to(squares + i, square, left);
        store_up_to(parameters + i, kept * parameter - change, left);
    }
}

static void adamw(vg_context *ctx, const vg_call *call) {
    vg_parallel(ctx, flat_tasks(&call->out[0]), adamw_task, call);
}

enum { MOST_SQUARE_TASKS = 64, SQUARE_SUMS = 16 };

typedef struct squares_job {
    const real *values;
    int64_t count, task_size;
    double *sums;
} squares_job;

// Squares leave the range of f32 long before gradients do, so they are taken in f64.
static void sum_squares_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const squares_job *j = job;
    int64_t i = task * j->task_size, end = vg_min(i + j->task_size, j->count);
    double sums[SQUARE_SUMS] = {0}, total = 0;
    for (; i + SQUARE_SUMS <= end; i += SQUARE_SUMS)
        for (int k = 0; k < SQUARE_SUMS; k++) sums[k] += (double)j->values[i + k] * j->values[i + k];
    for (; i < end; i++) total += (double)j->values[i] * j->values[i];
    for (int k = 0; k < SQUARE_SUMS; k++) total += sums[k];
    j->sums[task] = total;
}

static void sum_squares(vg_context *ctx, const vg_call *call) {
    double sums[MOST_SQUARE_TASKS], *total = vg_array_data(&call->out[0]);
    int64_t count = vg_array_numel(&call->in[0]), tasks = vg_min(flat_tasks(&call->in[0]), MOST_SQUARE_TASKS);
    vg_parallel(ctx, tasks, sum_squares_task,
                &(squares_job){input(call, 0), count, vg_ceil_div(count, tasks), sums});
    for (int64_t task = 0; task < tasks; task++) *total += sums[task];
}

static void scale_gradient_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const vg_call *call = job;
    real *values = output(call, 0), factor = (real)call->params.update.factor;
    flat_range range = flat_range_of(&call->out[0], task);
    for (int64_t i = range.first; i < range.end; i += LANES)
        store_up_to(values + i, factor * load_up_to(values + i, range.end - i), range.end - i);
}

static void scale_gradient(vg_context *ctx, const vg_call *call) {
    vg_parallel(ctx, flat_tasks(&call->out[0]), scale_gradient_task, call);
}

#endif
