// The state behind the driver's functions. One lock guards all of it, from stand_in_enter to stand_in_leave.
// The names that begin with stand_in_ are exported for the stand-in cuBLAS and NCCL.
#ifndef VG_TESTS_SUPPORT_STAND_IN_DEVICE_H
#define VG_TESTS_SUPPORT_STAND_IN_DEVICE_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/cuda/driver/nvidia.h"
#include "tests/support/stand_in/control.h"

#define EXPORTED __attribute__((visibility("default")))
#define DECLARE_EXPORTED(result, name, parameters) EXPORTED result name parameters;

// state.c
EXPORTED extern stand_in_counters stand_in_totals;
extern int sticky_error;

enum { COUNTED = 1, NEEDS_INIT = 2, NEEDS_CONTEXT = 4, NEEDS_HEALTH = 8 };
enum { USUAL = COUNTED | NEEDS_INIT | NEEDS_CONTEXT | NEEDS_HEALTH, GIVING_BACK = NEEDS_INIT | NEEDS_CONTEXT };

// Takes the lock, whatever it returns. An injected failure comes back as it was given.
EXPORTED int stand_in_enter(const char *function, int needs);
EXPORTED int stand_in_leave(int result);

// Prints the text, keeps it as the last fault and returns `result`.
EXPORTED int stand_in_report(int result, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *last_report(void);

// The stand-in ends the process when the host is out of memory.
void *must_exist(void *pointer);
int setting(const char *variable, int otherwise);
int driver_version(void);
int device_sm(void);
int shared_bytes_per_multiprocessor(void);
EXPORTED bool stand_in_exceeds_memory(size_t bytes);

// In a dry run, work is checked, queued and counted, but computes nothing and touches no device memory.
// The variable is read whenever the context is retained.
EXPORTED bool stand_in_is_dry(void);

// STAND_IN_SAMPLE, or 0: a dry run in which this many blocks of each launch do run.
int sampled_blocks(void);

// Whether this variable lists the kernel, as NAME or as NAME@SM with the target of its PTX.
EXPORTED bool stand_in_lists(const char *variable, const char *kernel, int sm);

// Every handle begins with this. Handles are never freed, so that a dead one can be told from a live one.
typedef enum object_kind {
    DEAD,
    STREAM,
    EVENT,
    MODULE,
    FUNCTION,
    GRAPH,
    GRAPH_NODE,
    GRAPH_EXECUTABLE,
    CUBLAS,
    NCCL
} object_kind;
typedef struct object {
    struct object *older;
    object_kind kind;
} object;
EXPORTED void *stand_in_new_object(object_kind kind, size_t bytes);
EXPORTED int stand_in_check_object(const void *handle, object_kind kind);

// streams.c. `run` gets `data` when something waits for it, unless the context has failed; then `data` is
// freed.
typedef int work_function(void *data);
EXPORTED int stand_in_enqueue(vg_cu_stream stream, work_function *run, void *data);
int finish_stream(vg_cu_stream stream);
int finish_all_streams(void);

// Runs the newest queued work with this function, and what it must wait for.
void finish_newest(work_function *run);

// modules.c. A launch is checked and given its arguments first, and is then the caller's to queue or free.
struct ptx_launch;
int prepare_launch(const vg_cu_kernel_node *kernel, struct ptx_launch **prepared);
struct ptx_launch *duplicate_launch(const struct ptx_launch *launch);
int queue_launch(vg_cu_function function, struct ptx_launch *launch, vg_cu_stream stream);

// memory.c. An address is a mark that no host pointer has, the allocation's number, and a place in its window.
enum { ALLOCATION_BITS = 36, MOST_ALLOCATIONS = 1 << 24, DEVICE_MARK = 0x4 };
typedef struct allocation {
    uint64_t address, bytes; // no bytes once it is freed
    char *data;
    uint8_t *written;  // 1 for each byte that holds a value
    uint32_t *writers; // for each word, the ticket of the last thread to store there
    bool may_be_table; // this and the next are for traffic.c
    int64_t last_kernel;
} allocation;
extern allocation *allocations;
extern uint64_t allocation_count;

static inline allocation *allocation_near(uint64_t address) {
    uint64_t number = (address >> ALLOCATION_BITS) - (uint64_t)DEVICE_MARK * MOST_ALLOCATIONS;
    return number < allocation_count ? &allocations[number] : NULL;
}

static inline bool lies_within(uint64_t offset, uint64_t bytes, uint64_t size) {
    return offset < size && bytes <= size - offset;
}

// The allocation that holds the whole range, or NULL; then stand_in_describe_miss says why, in a reused buffer.
EXPORTED allocation *stand_in_allocation_of(uint64_t address, uint64_t bytes);
EXPORTED const char *stand_in_describe_miss(uint64_t address, uint64_t bytes);
bool is_pinned(const void *pointer);
int check_host_copy(uint64_t device, const void *host, size_t bytes);
int check_device_copy(uint64_t to, uint64_t from, size_t bytes);

// Both take a copy that has been checked.
int queue_upload(uint64_t to, const void *from, size_t bytes, vg_cu_stream stream);
int queue_device_copy(uint64_t to, uint64_t from, size_t bytes, vg_cu_stream stream);

void finish_last_upload(void);
void forget_writers(void);
void release_all_memory(void);

// traffic.c
void watch_traffic(stand_in_watcher *watcher);
EXPORTED void stand_in_note_traffic(const char *name, int64_t bytes);
void note_kernel_traffic(const char *name, const void *arguments, size_t bytes);

// Whether even a dry run must keep what is uploaded to this allocation, for the addresses that it may hold.
bool keeps_as_table(allocation *home);

#endif
