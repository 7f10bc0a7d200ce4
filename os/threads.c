#include "os/threads.h"

#include <sched.h>
#include <signal.h>
#include <unistd.h>

int vg_thread_start(vg_thread *thread, void *(*function)(void *), void *argument) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return failure;
}

void vg_thread_join(vg_thread thread) {
    pthread_join(thread, NULL);
}

int vg_process_id(void) {
    return getpid();
}

void vg_thread_yield(void) {
    sched_yield();
}

void vg_mutex_init(vg_mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}

void vg_mutex_destroy(vg_mutex *mutex) {
    pthread_mutex_destroy(mutex);
}

void vg_mutex_lock(vg_mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void vg_mutex_unlock(vg_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void vg_condition_init(vg_condition *condition) {
    pthread_cond_init(condition, NULL);
}

void vg_condition_destroy(vg_condition *condition) {
    pthread_cond_destroy(condition);
}

void vg_condition_wait(vg_condition *condition, vg_mutex *locked) {
    pthread_cond_wait(condition, locked);
}

void vg_condition_broadcast(vg_condition *condition) {
    pthread_cond_broadcast(condition);
}
