// What the core needs from a back end whose memory is not the host's. Work is queued in order; failures are
// recorded on the context.
#ifndef VG_CORE_BACKEND_DEVICE_H
#define VG_CORE_BACKEND_DEVICE_H

#include "core/tensor/array.h"

struct vg_backend;
struct vg_call;
struct vg_device;
struct vg_fault;
struct vg_kernel_row;

// Sums across the devices of all ranks; see core/ranks/link.h.
typedef struct vg_device_ring {
    // Collective. False, on every rank, if sums must go through host memory.
    bool (*join)(vg_context *ctx);
    // A mark stands for the work that is queued so far.
    void *(*mark)(vg_context *ctx);
    void (*forget)(vg_context *ctx, void *mark);
    // The rest may run on another thread.
    bool (*await)(struct vg_device *device, void *mark, struct vg_fault *fault);
    bool (*start_sum)(struct vg_device *device, void *values, int64_t count, vg_dtype dtype,
                      struct vg_fault *fault);
    bool (*finish_sum)(struct vg_device *device, struct vg_fault *fault);
    void (*leave)(struct vg_device *device);
} vg_device_ring;

// A check of values that only the device has. Waiting for its answer would drain the queue, so it is reported
// when the host next waits anyway, or else before a backward pass.
typedef struct vg_device_check {
    vg_resource resource;
    vg_context *ctx;
    void *flag;                      // device memory
    void (*report)(vg_context *ctx); // records any failure on the context, and ends the check
} vg_device_check;

// The first member of the back end's own state.
typedef struct vg_device {
    const vg_pool *pool;
    // Device memory may be given back while queued work still uses it.
    void *(*take)(vg_context *ctx, int64_t bytes, const char *purpose);
    void (*give)(vg_context *ctx, void *block, int64_t bytes);
    // `from` may be reused as soon as this returns.
    void (*upload)(vg_context *ctx, void *to, const void *from, int64_t bytes);
    void (*download)(vg_context *ctx, void *to, const void *from, int64_t bytes);
    void (*copy)(vg_context *ctx, void *to, const void *from, int64_t bytes); // within the device
    void (*wait)(vg_context *ctx);
    void (*trim)(vg_context *ctx);
    // A device may hold work back to launch it together. This starts that work, and does not wait.
    void (*flush)(vg_context *ctx);
    const vg_device_ring *ring;
    vg_device_check *check; // NULL unless one is waiting to be reported
    // Asked before a row is chosen for a call, unless it is NULL. If it refuses, it may also have recorded an
    // error, or given the context another back end.
    bool (*admits)(vg_context *ctx, const struct vg_kernel_row *row, const struct vg_call *call);
    const struct vg_backend *backend; // its own, even after the cpu has taken over
} vg_device;

// Says that a step is over, and that the host may now be busy with something else for long.
static inline void vg_flush_device(vg_context *ctx) {
    if (vg_ok(ctx) && ctx->device) ctx->device->flush(ctx);
}

// Waits for the device if a check is outstanding, and otherwise does nothing.
static inline void vg_report_device_check(vg_context *ctx) {
    if (vg_ok(ctx) && ctx->device->check) ctx->device->check->report(ctx);
}

#endif
