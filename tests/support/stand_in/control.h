// What the stand-in driver exports beyond the real one. Tests find the table with
// dlsym(libcuda, "stand_in_control"); NULL there means a real driver.
#ifndef VG_TESTS_SUPPORT_STAND_IN_CONTROL_H
#define VG_TESTS_SUPPORT_STAND_IN_CONTROL_H

#include <stdint.h>

typedef struct stand_in_counters {
    // Totals since the process began. Work counts when it is queued.
    int64_t calls; // those that fail_call counts
    int64_t launches, gemms;
    int64_t unaligned_gemms; // with a pointer, leading dimension or batch stride that is off 16 bytes
    int64_t launches_run;    // unlike the others, this counts when the work runs
    int64_t graphs_instantiated, graph_updates, graph_launches;
    int64_t graph_kernels, graph_copies; // the nodes of those launches; they count as launches and copies too
    int64_t copies_to_device, bytes_to_device, copies_to_host, bytes_to_host;
    int64_t stream_waits; // cuStreamSynchronize, and each copy to pageable memory, which waits too
    int64_t event_waits;
    int64_t allocations, modules_loaded, function_lookups;
    int64_t thread_instructions, f64_instructions; // the latter are arithmetic and conversions
    int64_t mma_instructions;                      // one for a whole warp
    // What the warps' accesses cost a GPU, and the least that as many bytes could cost.
    int64_t shared_wavefronts, ideal_shared_wavefronts, global_sectors, ideal_global_sectors;
    // What exists now. Objects that die with the context stay counted, so a leak shows after the release.
    int64_t live_allocations, live_bytes, live_host_allocations, live_modules, live_streams, live_events;
    int64_t live_cublas_handles, live_retains, live_graphs, live_graph_executables;
    // The architecture of the last PTX and of the last CUBIN that it was asked to load, such as 80.
    int64_t last_ptx_sm, last_cubin_sm;
} stand_in_counters;

// Hears of a kernel, product or copy, with the bytes of its operands; see traffic.c. It must not call the
// driver.
typedef void stand_in_watcher(const char *name, int64_t bytes);

typedef struct stand_in_controls {
    // The text of the last fault or refused call, or "". The calling thread's next call reuses the buffer.
    const char *(*last_fault)(void);
    stand_in_counters (*counters)(void);
    // cuMemAlloc fails where it would take live_bytes above the limit. Negative: no limit.
    void (*limit_memory)(int64_t bytes);
    // The `nth` call from now (1 is the next; 0 cancels) does nothing and returns `code`. A cuBLAS call counts
    // too, and returns a cuBLAS status. Calls that give something back (free, destroy, unload, release, pop)
    // and cuGetErrorName are not counted, since a caller can do nothing about their failure.
    void (*fail_call)(int64_t nth, int code);
    // The same for `count` calls in a row.
    void (*fail_calls)(int64_t nth, int64_t count, int code);
    // As if queued work had just failed with `code`, which lasts until the context is released.
    void (*fault)(int code);
    // Runs the newest copy to the device and the work that it must wait for, and nothing else.
    void (*finish_last_upload)(void);
    // Tells the watcher of all work from now on, as it runs. NULL ends that.
    void (*watch_traffic)(stand_in_watcher *watcher);
} stand_in_controls;

#define STAND_IN_CONTROL_SYMBOL "stand_in_control"

#endif
