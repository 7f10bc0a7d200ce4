// Threads, and the mutexes and condition variables that they share.
#ifndef VG_OS_THREADS_H
#define VG_OS_THREADS_H

#include <pthread.h>

typedef pthread_t vg_thread;
typedef pthread_mutex_t vg_mutex;
typedef pthread_cond_t vg_condition;

// Returns 0, or the errno of the failure. The new thread blocks all signals, so that the program's signals go
// to the program's own threads.
int vg_thread_start(vg_thread *thread, void *(*function)(void *), void *argument);
void vg_thread_join(vg_thread thread);

// A forked child inherits its parent's memory but none of its other threads, so a mutex may stay locked for
// ever, and what a thread was changing stays half changed. Whatever owns threads notes this number when it
// starts them, and leaves them and their state alone if it finds another.
int vg_process_id(void);

// Lets another thread have this core, as a loop that polls should.
void vg_thread_yield(void);

// For a static mutex, which the whole process shares and which is never destroyed.
#define VG_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER

// On Linux, neither a mutex nor a condition variable takes any resource, so making one cannot fail.
void vg_mutex_init(vg_mutex *mutex);
void vg_mutex_destroy(vg_mutex *mutex);
void vg_mutex_lock(vg_mutex *mutex);
void vg_mutex_unlock(vg_mutex *mutex);

void vg_condition_init(vg_condition *condition);
void vg_condition_destroy(vg_condition *condition);
void vg_condition_wait(vg_condition *condition, vg_mutex *locked);
void vg_condition_broadcast(vg_condition *condition);

#endif
