// The thread pool. Tasks are claimed in order by whichever thread is free, so a task's result must not depend
// on the thread that runs it.
#ifndef VG_OS_THREAD_POOL_H
#define VG_OS_THREAD_POOL_H

#include <stdint.h>

typedef struct vg_threads vg_threads;

// `thread` is below the pool's count, for picking scratch memory.
typedef void (*vg_task_function)(const void *job, int64_t task, int thread);

// Starts `count - 1` workers. Returns NULL and sets errno on failure.
vg_threads *vg_threads_create(int count);
void vg_threads_destroy(vg_threads *pool);

// Returns when all tasks are done. The caller works too, and alone if `pool` is NULL. Calls do not nest.
void vg_threads_run(vg_threads *pool, int64_t tasks, vg_task_function function, const void *job);

#endif
