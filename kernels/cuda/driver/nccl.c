// Sums across the GPUs of all ranks, through NCCL, on a stream of their own beside the one that computes.
#include "core/ranks/link.h"
#include "kernels/cuda/driver/gpu.h"
#include "os/threads.h"

static vg_gpu *gpu_of(vg_device *device) {
    return (vg_gpu *)device;
}

// ---- On the link's thread ----

static bool driver_did(vg_gpu *gpu, vg_fault *fault, const char *what, vg_cu_result result) {
    return result == VG_CU_SUCCESS || vg_set_fault(fault, VG_ERROR_DEVICE, "cuda: %s failed with %s (%d)", what,
                                                   vg_gpu_result_name(gpu, result), result);
}

static bool nccl_did(vg_gpu *gpu, vg_fault *fault, const char *what, vg_nccl_result result) {
    return result == VG_NCCL_SUCCESS ||
           vg_set_fault(fault, VG_ERROR_DEVICE, "nccl: %s failed: %s; NCCL_DEBUG=WARN tells more", what,
                        gpu->nccl.ncclGetErrorString(result));
}

// With NCCL_COMM_BLOCKING=0 a call returns before it is done, and its result comes later.
static vg_nccl_result settle(vg_gpu *gpu, vg_nccl_communicator communicator, vg_nccl_result result) {
    for (; result == VG_NCCL_IN_PROGRESS && communicator; vg_thread_yield()) {
        vg_nccl_result asked = gpu->nccl.ncclCommGetAsyncError(communicator, &result);
        if (asked != VG_NCCL_SUCCESS) return asked;
    }
    return result;
}

// NCCL works on the GPU of the thread's current context.
static bool enter(vg_gpu *gpu, vg_fault *fault) {
    return driver_did(gpu, fault, "cuCtxPushCurrent", gpu->driver.cuCtxPushCurrent_v2(gpu->context));
}

static bool leave_context(vg_gpu *gpu, const vg_fault *fault) {
    gpu->driver.cuCtxPopCurrent_v2(&(vg_cu_context){0});
    return fault->status == VG_OK;
}

static bool await(vg_device *device, void *mark, vg_fault *fault) {
    vg_gpu *gpu = gpu_of(device);
    if (!enter(gpu, fault)) return false;
    driver_did(gpu, fault, "cuEventSynchronize", gpu->driver.cuEventSynchronize(mark));
    return leave_context(gpu, fault);
}

static bool start_sum(vg_device *device, void *values, int64_t count, vg_dtype dtype, vg_fault *fault) {
    vg_gpu *gpu = gpu_of(device);
    if (!gpu->communicator)
        return vg_set_fault(fault, VG_ERROR_DEVICE, "nccl: it was shut down after an error");
    if (!enter(gpu, fault)) return false;
    vg_nccl_result queued = gpu->nccl.ncclAllReduce(values, values, (size_t)count,
                                                    dtype == VG_F32 ? VG_NCCL_FLOAT32 : VG_NCCL_FLOAT64,
                                                    VG_NCCL_SUM, gpu->communicator, gpu->ring_stream);
    nccl_did(gpu, fault, "ncclAllReduce", settle(gpu, gpu->communicator, queued));
    return leave_context(gpu, fault);
}

// For after a failure. Unlike ncclCommDestroy, this waits neither for other ranks nor for a sum that will never
// end.
static void leave(vg_device *device) {
    vg_gpu *gpu = gpu_of(device);
    vg_fault ignored = {0};
    if (!gpu->communicator || !enter(gpu, &ignored)) return;
    gpu->nccl.ncclCommAbort(gpu->communicator);
    gpu->communicator = NULL;
    leave_context(gpu, &ignored);
}

// After a network error the stream never finishes, and only NCCL knows.
static bool finish_sum(vg_device *device, vg_fault *fault) {
    vg_gpu *gpu = gpu_of(device);
    if (!enter(gpu, fault)) return false;
    vg_cu_result state;
    for (vg_nccl_result trouble = VG_NCCL_SUCCESS;
         (state = gpu->driver.cuStreamQuery(gpu->ring_stream)) == VG_CU_ERROR_NOT_READY; vg_thread_yield())
        if (!nccl_did(gpu, fault, "ncclCommGetAsyncError",
                      gpu->nccl.ncclCommGetAsyncError(gpu->communicator, &trouble)) ||
            !nccl_did(gpu, fault, "ncclAllReduce", trouble))
            break;
    if (!driver_did(gpu, fault, "cuStreamQuery", state)) leave(device);
    return leave_context(gpu, fault);
}

// ---- On the context's thread ----

// The link's thread may have met a fault of the device, but cannot mark the context as lost.
static void forget(vg_context *ctx, void *mark) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    if (!mark || !vg_gpu_enter(gpu)) return;
    if (!vg_ok(ctx)) vg_gpu_check_health(gpu);
    gpu->driver.cuEventDestroy_v2(mark);
    vg_gpu_leave(gpu);
}

static void *mark(vg_context *ctx) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    vg_cu_event event = NULL;
    if (!vg_ok(ctx) || !vg_gpu_flush(gpu) || !vg_gpu_enter(gpu)) return NULL;
    if (VG_DRIVER_CALL(gpu, cuEventCreate, &event, VG_CU_EVENT_DISABLE_TIMING))
        VG_DRIVER_CALL(gpu, cuEventRecord, event, gpu->stream);
    vg_gpu_leave(gpu);
    return event;
}

// Unless NCCL is required, a rank that fails at a step only sends all of them through host memory.
static bool done_by_all(vg_gpu *gpu, const vg_fault *fault) {
    if (fault->status == VG_ERROR_DEVICE && vg_gpu_enter(gpu)) {
        vg_gpu_check_health(gpu);
        vg_gpu_leave(gpu);
    }
    if (fault->status != VG_OK && gpu->settings.needs_nccl)
        vg_fail(gpu->ctx, fault->status, "%s", fault->message);
    return vg_true_on_all_ranks(gpu->ctx, "replicate", fault->status == VG_OK);
}

static bool prepare(vg_gpu *gpu, vg_nccl_id *id, vg_fault *fault) {
    if (!gpu->settings.tries_nccl) return vg_set_fault(fault, VG_ERROR_UNSUPPORTED, "nccl: VOXGRAD_NCCL is 0");
    if (!vg_load_nccl(gpu->ctx, &gpu->nccl)) {
        vg_set_fault(fault, vg_error(gpu->ctx), "%s", vg_error_message(gpu->ctx));
        vg_clear_error(gpu->ctx);
    }
    if (fault->status != VG_OK || !enter(gpu, fault)) return false;
    if (!gpu->ring_stream)
        driver_did(gpu, fault, "cuStreamCreate",
                   gpu->driver.cuStreamCreate(&gpu->ring_stream, VG_CU_STREAM_NON_BLOCKING));
    if (gpu->ctx->rank == 0) nccl_did(gpu, fault, "ncclGetUniqueId", gpu->nccl.ncclGetUniqueId(id));
    return leave_context(gpu, fault);
}

// NCCL refuses two ranks on one GPU.
static bool join(vg_context *ctx) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    if (vg_true_on_all_ranks(ctx, "replicate", gpu->communicator)) return true;
    leave(&gpu->device);
    vg_fault fault = {0};
    vg_nccl_id id = {0};
    bool entered = vg_ok(ctx) && prepare(gpu, &id, &fault) && enter(gpu, &fault);
    if (done_by_all(gpu, &fault) && vg_ranks_broadcast(ctx, &id, sizeof id)) {
        vg_nccl_communicator made = NULL;
        vg_nccl_result begun = gpu->nccl.ncclCommInitRank(&made, ctx->rank_count, id, ctx->rank);
        if (begun == VG_NCCL_SUCCESS || begun == VG_NCCL_IN_PROGRESS) {
            gpu->communicator = made;
            begun = settle(gpu, made, VG_NCCL_IN_PROGRESS); // its start may succeed before it is ready
        }
        nccl_did(gpu, &fault, "ncclCommInitRank", begun);
        if (!done_by_all(gpu, &fault)) leave(&gpu->device);
    }
    if (entered) leave_context(gpu, &fault);
    return gpu->communicator;
}

// Aborting may cut off a rank that is still at its last sum, so a healthy communicator is destroyed instead.
void vg_gpu_end_nccl(vg_gpu *gpu, bool is_healthy) {
    if (gpu->communicator && is_healthy) {
        gpu->nccl.ncclCommDestroy(gpu->communicator);
        gpu->communicator = NULL;
    }
    leave(&gpu->device);
}

const vg_device_ring vg_nccl_ring = {join, mark, forget, await, start_sum, finish_sum, leave};
