#include "os/thread_pool.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "os/threads.h"

// Idle threads poll for about 0.1 ms, which bridges the gap between two kernels, and then sleep. They yield
// between polls, in case the thread that they wait for needs their core.
enum { POLLS_PER_YIELD = 64, YIELDS_BEFORE_SLEEP = 64 };

typedef struct worker {
    vg_threads *pool;
    vg_thread handle;
    int index;
} worker;

struct vg_threads {
    // Stable while any task is unfinished, so whoever claims a task may read them.
    vg_task_function function;
    const void *job;
    int64_t tasks;

    atomic_int_fast64_t unclaimed, unfinished;
    atomic_int sleepers;
    atomic_bool stopping;
    vg_mutex mutex;
    vg_condition changed;
    int process; // a forked child inherits the pool but none of its workers
    int worker_count;
    worker workers[];
};

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool has_work(vg_threads *pool) {
    return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->stopping);
}

static bool is_finished(vg_threads *pool) {
    return atomic_load(&pool->unfinished) == 0;
}

static void wait_until(vg_threads *pool, bool (*ready)(vg_threads *)) {
    for (int round = 0; round < YIELDS_BEFORE_SLEEP; round++) {
        for (int poll = 0; poll < POLLS_PER_YIELD; poll++) {
            if (ready(pool)) return;
            relax();
        }
        vg_thread_yield();
    }
    vg_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!ready(pool)) vg_condition_wait(&pool->changed, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    vg_mutex_unlock(&pool->mutex);
}

static void wake_sleepers(vg_threads *pool) {
    if (atomic_load(&pool->sleepers) == 0 || pool->process != vg_process_id()) return;
    vg_mutex_lock(&pool->mutex);
    vg_condition_broadcast(&pool->changed);
    vg_mutex_unlock(&pool->mutex);
}

static void run_unclaimed_tasks(vg_threads *pool, int thread) {
    int_fast64_t left = atomic_load(&pool->unclaimed);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) continue;
        pool->function(pool->job, pool->tasks - left, thread);
        if (atomic_fetch_sub(&pool->unfinished, 1) == 1 && thread != 0) wake_sleepers(pool);
        left = atomic_load(&pool->unclaimed);
    }
}

static void *work(void *argument) {
    worker *self = argument;
    while (!atomic_load(&self->pool->stopping)) {
        run_unclaimed_tasks(self->pool, self->index);
        wait_until(self->pool, has_work);
    }
    return NULL;
}

vg_threads *vg_threads_create(int count) {
    vg_threads *pool = calloc(1, sizeof *pool + (size_t)count * sizeof(worker));
    if (!pool) return NULL;
    pool->process = vg_process_id();
    vg_mutex_init(&pool->mutex);
    vg_condition_init(&pool->changed);

    int failure = 0;
    for (int index = 1; index < count && !failure; index++) {
        worker *next = &pool->workers[pool->worker_count];
        *next = (worker){.pool = pool, .index = index};
        failure = vg_thread_start(&next->handle, work, next);
        if (!failure) pool->worker_count++;
    }
    if (!failure) return pool;
    vg_threads_destroy(pool);
    errno = failure;
    return NULL;
}

void vg_threads_destroy(vg_threads *pool) {
    if (!pool || pool->process != vg_process_id()) {
        free(pool);
        return;
    }
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (int index = 0; index < pool->worker_count; index++) vg_thread_join(pool->workers[index].handle);
    vg_condition_destroy(&pool->changed);
    vg_mutex_destroy(&pool->mutex);
    free(pool);
}

void vg_threads_run(vg_threads *pool, int64_t tasks, vg_task_function function, const void *job) {
    if (!pool || pool->worker_count == 0 || tasks <= 1) {
        for (int64_t task = 0; task < tasks; task++) function(job, task, 0);
        return;
    }
    pool->function = function;
    pool->job = job;
    pool->tasks = tasks;
    atomic_store(&pool->unfinished, tasks);
    atomic_store(&pool->unclaimed, tasks);
    wake_sleepers(pool);
    run_unclaimed_tasks(pool, 0);
    wait_until(pool, is_finished);
}
