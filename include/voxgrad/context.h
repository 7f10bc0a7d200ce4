// A context owns memory, threads, tensors, models and the current error. One thread uses a context at a time;
// separate contexts share nothing unless told to, as by vg_module_share.
#ifndef VOXGRAD_CONTEXT_H
#define VOXGRAD_CONTEXT_H

#include <stdio.h>

#include "voxgrad/base.h"

VG_BEGIN_C

typedef struct vg_context vg_context;

// Where a context gets the large blocks that its pools hand out: all tensors, workspaces and the tape. Only the
// thread that uses the context calls it, unless DLPack has lent a tensor beyond the context's end.
typedef struct vg_allocator {
    void *(*allocate)(void *user, size_t bytes); // aligned to 64 bytes; NULL if there is no memory
    void (*release)(void *user, void *block, size_t bytes);
    void *user;
    uint64_t reserved[4];
} vg_allocator;

// A field left at zero takes the environment variable beside it, if there is one, and else its default.
typedef struct vg_context_options {
    const char *device; // VOXGRAD_DEVICE: "cuda", "cuda:N", "cpu" or "reference"; default: cuda, else cpu
    const char *isa;    // VOXGRAD_ISA: "avx512", "avx2", "neon" or "portable"; default: the CPU's widest
    int threads;        // VOXGRAD_THREADS: 1 to 1024; default: the CPUs that affinity and quota allow
    // The most bytes that the pools may hold, on the host and on the GPU. Beyond that, calls fail with
    // VG_ERROR_MEMORY. Default: no limit.
    int64_t memory_limit, device_memory_limit;
    vg_allocator allocator; // default: mmap
    uint64_t reserved[16];
} vg_context_options;

// Returns a context, which the caller destroys. A bad option or variable is recorded as its error. The result
// is NULL only if memory ran out; every call accepts that as a context in error.
VG_API vg_context *vg_context_create(const vg_context_options *options);

// Frees the context and all that it owns. Its handles and pointers must not be used afterwards.
VG_API void vg_context_destroy(vg_context *ctx);

// The back end in use. The string is static.
VG_API const char *vg_device_name(const vg_context *ctx);

// The GPU's name, or why the default fell back to cpu; else "". The string lasts as long as the context.
VG_API const char *vg_device_note(const vg_context *ctx);

// Waits until the device has done all queued work, and reports its errors. Reading a tensor waits by itself.
VG_API bool vg_synchronize(vg_context *ctx);

// The instruction set of the cpu back end. The string is static.
VG_API const char *vg_isa_name(const vg_context *ctx);

// The `index`th instruction set that this build can use on this CPU, widest first; NULL after the last.
VG_API const char *vg_available_isa(int index);

// How many threads compute, the caller's included.
VG_API int vg_thread_count(const vg_context *ctx);

// The version of the library that is running, such as "1.1.0".
VG_API const char *vg_version(void);

// ---- Errors ----

typedef enum vg_status {
    VG_OK = 0,
    VG_ERROR_ARGUMENT = 1,    // a value or type that the call does not accept
    VG_ERROR_SHAPE = 2,       // shapes that do not fit together
    VG_ERROR_DEAD_TENSOR = 3, // a tensor that was released, outlived its scope or came from a failed call
    VG_ERROR_TAPE = 4,        // a gradient that cannot be computed
    VG_ERROR_MEMORY = 5,      // the system refused memory or a thread, or a limit is too low
    VG_ERROR_IO = 6,          // a file could not be opened, read or written
    VG_ERROR_FORMAT = 7,      // a file is truncated or malformed
    VG_ERROR_UNSUPPORTED = 8, // valid, but not available in this build or on this machine
    VG_ERROR_VERIFY = 9,      // a kernel disagreed with the reference back end
    VG_ERROR_DEVICE = 10,     // the GPU's driver or cuBLAS reported an error
    VG_ERROR_NAN = 11,        // an op produced NaN while vg_set_detect_nan was on
    VG_ERROR_RANKS = 12,      // ranks are out of step, or have lost each other
    VG_ERROR_CANCELLED = 13,  // a progress function asked to stop
    VG_ERROR_EXCEPTION = 14,  // a lambda that was given to voxgrad.hpp threw
} vg_status;

// True while no error is recorded.
VG_API bool vg_ok(const vg_context *ctx);

// The kind of the recorded error, or VG_OK.
VG_API vg_status vg_error(const vg_context *ctx);

// The recorded error's text, or "". It belongs to the context and lasts until the error is cleared.
VG_API const char *vg_error_message(const vg_context *ctx);

// Forgets the error, so that calls work again. Tensors that were valid before it still are. A lost context
// keeps its error.
VG_API void vg_clear_error(vg_context *ctx);

// True after a fault on the GPU that has destroyed what it held. Go on from a checkpoint, in a new process: the
// driver may refuse new contexts in this one.
VG_API bool vg_is_lost(const vg_context *ctx);

// Records an error unless there already is one, for code that builds on the library. Returns false.
VG_API bool vg_fail(vg_context *ctx, vg_status status, const char *format, ...) VG_PRINTF(3);

// Replaces by '?' each byte of a control character and each that is not UTF-8, so that a name from a file is
// safe to print. Error messages are like that already. Returns `text`, which may be NULL.
VG_API char *vg_make_printable(char *text);

// ---- Precision ----

// How narrow the numbers may be in which a back end works on f32 tensors. Sums, statistics, losses, weights and
// optimizer state stay in f32, and f64 tensors are never affected.
typedef enum vg_precision {
    VG_PRECISION_F32 = 0,
    VG_PRECISION_TF32 = 1,  // convolutions and matrix products may round their factors to 10 bits of mantissa
    VG_PRECISION_MIXED = 2, // or to 16 bits, and activations and their gradients may be kept in bf16
} vg_precision;

// Applies to the ops and backward passes that follow. At first it is f32, or what VOXGRAD_PRECISION names. A
// back end with nothing faster computes in f32. Fails if `precision` is none of the above.
VG_API bool vg_set_precision(vg_context *ctx, vg_precision precision);

// The setting, whether or not the back end makes use of it.
VG_API vg_precision vg_get_precision(const vg_context *ctx);

// "f32", "tf32" or "mixed"; NULL for any other value.
VG_API const char *vg_precision_name(vg_precision precision);

// ---- Diagnostics ----

// Runs each kernel again on the reference back end, in f64; the first to disagree is named in a
// VG_ERROR_VERIFY. VOXGRAD_VERIFY=1 turns this on from the start.
VG_API bool vg_set_verify(vg_context *ctx, bool enabled);

// Starts timing kernels from zero, or stops. VOXGRAD_PROFILE=1 starts at once, and prints the table to stderr
// when the context is destroyed.
VG_API bool vg_set_profile(vg_context *ctx, bool enabled);

// Prints calls, time, algorithm and GFLOP/s for each kernel and shape that was timed, slowest first.
VG_API void vg_profile_print(vg_context *ctx, FILE *stream);

// ---- Memory ----

typedef struct vg_memory_stats {
    int64_t used_bytes;      // in tensors, workspaces and the tape now
    int64_t peak_bytes;      // the most that was in use at once
    int64_t reserved_bytes;  // held from the system
    int64_t system_requests; // how often the system was asked for more
    int64_t reserved[8];
} vg_memory_stats;

// The state of the context's memory pools, host and device together.
VG_API vg_memory_stats vg_memory_statistics(const vg_context *ctx);

// Gives wholly unused pool memory back to the system.
VG_API void vg_trim_memory(vg_context *ctx);

// The bytes of memory that the machine has, or that its container or job may use if that is less. It is the
// total and not what is free, so one machine always gives the same.
VG_API int64_t vg_machine_memory(void);

// Caps the buffer in which a convolution unfolds or transforms its input; 64 MiB at first, or on a GPU a share
// of its memory. It decides how sums are split, so it can change a result's last bits. Fails unless positive.
VG_API bool vg_set_workspace_limit(vg_context *ctx, int64_t bytes);

VG_END_C

#endif
