#include "tests/robustness/faults/injection.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "core/pool.h"

enum { MOST_DESCRIPTORS = 64 };
static atomic_int_fast64_t requests_left = -1, json_blocks;
static const char *_Atomic failed;

static bool fails(const char *function, int error) {
    if (atomic_fetch_sub(&requests_left, 1) != 0) return false;
    failed = function;
    errno = error;
    return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define WRAP(result, name, parameters, arguments, error, failure)     \
    result real_##name parameters __asm__("__real_" #name);           \
    result failing_##name parameters __asm__("__wrap_" #name);        \
    result failing_##name parameters {                                \
        return fails(#name, error) ? failure : real_##name arguments; \
    }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
WRAP(void *, vg_pool_take, (vg_pool *pool, int64_t bytes), (pool, bytes), ENOMEM, NULL)
WRAP(void *, malloc, (size_t bytes), (bytes), ENOMEM, NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), ENOMEM, NULL)
WRAP(void *, realloc, (void *block, size_t bytes), (block, bytes), ENOMEM, NULL)
WRAP(char *, strdup, (const char *text), (text), ENOMEM, NULL)
WRAP(FILE *, open_memstream, (char **text, size_t *length), (text, length), ENOMEM, NULL)
WRAP(void *, mmap64, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset), ENOMEM, MAP_FAILED) // NOLINT(performance-no-int-to-ptr)
WRAP(int, pthread_create, (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument), EAGAIN, EAGAIN)
WRAP(ssize_t, pread64, (int file, void *data, size_t bytes, off_t at), (file, data, bytes, at), EIO, -1)
WRAP(ssize_t, pwrite64, (int file, const void *data, size_t bytes, off_t at), (file, data, bytes, at), ENOSPC, -1)
WRAP(int, rename, (const char *from, const char *to), (from, to), EIO, -1)
// clang-format on

// Waiting for the disk would take most of a sweep's time.
int failing_fsync(int file) __asm__("__wrap_fsync");
int failing_fsync(int file) {
    (void)file;
    return fails("fsync", EIO) ? -1 : 0;
}

static void *take_for_json(size_t bytes) {
    if (fails("Jansson's malloc", ENOMEM)) return NULL;
    json_blocks++;
    return real_malloc(bytes);
}

static void give_from_json(void *block) {
    json_blocks--;
    free(block);
}

__attribute__((constructor)) static void watch_json(void) {
    json_set_alloc_funcs(take_for_json, give_from_json);
}

void fail_request(int64_t nth) {
    failed = NULL;
    requests_left = nth;
}

const char *stop_failing(void) {
    requests_left = -1;
    return failed;
}

int64_t open_resources(void) {
    int64_t descriptors = 0;
    for (int i = 0; i < MOST_DESCRIPTORS; i++) descriptors += fcntl(i, F_GETFD) >= 0;
    return json_blocks * MOST_DESCRIPTORS + descriptors;
}
