// Kernels that take a tensor as one flat array. A task is 16 Ki elements: long enough to hide its claim, short
// enough that a small tensor still spreads over the cores.
#ifndef VG_KERNELS_CPU_SIMD_POINTWISE_H
#define VG_KERNELS_CPU_SIMD_POINTWISE_H

#include "kernels/cpu/simd/vector.h"

enum { FLAT_TASK = 1 << 14 };

typedef struct flat_range {
    int64_t first, end;
} flat_range;

INLINE int64_t flat_tasks(const vg_array *array) {
    return vg_ceil_div(vg_array_numel(array), FLAT_TASK);
}

INLINE flat_range flat_range_of(const vg_array *array, int64_t task) {
    return (flat_range){task * FLAT_TASK, vg_min((task + 1) * FLAT_TASK, vg_array_numel(array))};
}

INLINE vec apply(vg_map_function function, vec a, vec b, vec constant) {
    switch (function) {
    case VG_MAP_ADD: return a + b;
    case VG_MAP_MUL: return a * b;
    case VG_MAP_SCALE: return a * constant;
    case VG_MAP_LEAK: return choose(b > 0, a, a * constant);
    }
    return a;
}

static void map_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const vg_call *call = job;
    const real *a = input(call, 0), *b = input(call, 1) ? input(call, 1) : a;
    real *y = output(call, 0);
    vg_map_function function = call->params.map.function;
    vec constant = broadcast((real)call->params.map.constant);
    flat_range range = flat_range_of(&call->out[0], task);
    for (int64_t i = range.first; i < range.end; i += LANES) {
        int64_t left = range.end - i;
        store_up_to(y + i, apply(function, load_up_to(a + i, left), load_up_to(b + i, left), constant), left);
    }
}

static void map(vg_context *ctx, const vg_call *call) {
    vg_parallel(ctx, flat_tasks(&call->out[0]), map_task, call);
}

static void spread(vg_context *ctx, const vg_call *call) {
    vg_array_fill(ctx, &call->out[0], *input(call, 0) * call->params.factor);
}

typedef struct sum_job {
    const vg_call *call;
    double *task_sums;
} sum_job;

// Short blocks are added up in f64, so that rounding errors do not pile up along a long array.
static void sum_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    enum { BLOCK = 16 * LANES };
    const sum_job *job = argument;
    const real *x = input(job->call, 0);
    flat_range range = flat_range_of(&job->call->in[0], task);
    double total = 0;
    for (int64_t first = range.first; first < range.end; first += BLOCK) {
        vec block = {0};
        for (int64_t i = first; i < vg_min(first + BLOCK, range.end); i += LANES)
            block += load_up_to(x + i, range.end - i);
        total += add_across(block);
    }
    job->task_sums[task] = total;
}

static void sum_all(vg_context *ctx, const vg_call *call) {
    int64_t tasks = flat_tasks(&call->in[0]), bytes = tasks * (int64_t)sizeof(double);
    sum_job job = {call, vg_take_data(ctx, bytes, "sum")};
    if (!job.task_sums) return;
    vg_parallel(ctx, tasks, sum_task, &job);
    double total = 0;
    for (int64_t task = 0; task < tasks; task++) total += job.task_sums[task];
    *output(call, 0) = (real)(total * call->params.factor);
    vg_give_data(ctx, job.task_sums, bytes);
}

#endif
