// Device memory and transfers. Kernels and copies reach the pool's blocks on the compute stream alone, so a
// block can be reused as soon as it is given back. NCCL sums on a stream of its own, and a replica holds each
// bucket until its sum has ended. Copies pass through pinned staging blocks, so that an upload returns without
// waiting for the device.
#include <inttypes.h>
#include <string.h>

#include "core/tensor/tensor.h"
#include "kernels/cuda/driver/gpu.h"

enum { LARGEST_DOWNLOAD = 64 << 20, MOST_STAGED = 256 << 20 };

// Opens a staging block; the bytes to copy follow it.
typedef struct vg_staged {
    _Alignas(64) struct vg_staged *next;
    int64_t bytes;
} vg_staged;

// Device addresses travel as pointers that the host never follows.
static vg_cu_address address_of(const void *block) {
    return (uintptr_t)block;
}

// Running out is left to the caller, which may try a smaller size.
static bool succeeded(vg_gpu *gpu, const char *what, vg_cu_result result) {
    return result != VG_CU_ERROR_OUT_OF_MEMORY && vg_gpu_check(gpu, what, result);
}

static void *reserve_device(void *owner, size_t bytes) {
    vg_gpu *gpu = owner;
    vg_cu_address address = 0;
    if (!vg_ok(gpu->ctx) || !vg_gpu_enter(gpu)) return NULL;
    bool reserved = succeeded(gpu, "cuMemAlloc", gpu->driver.cuMemAlloc_v2(&address, bytes ? bytes : 1));
    vg_gpu_leave(gpu);
    return reserved ? (void *)(uintptr_t)address : NULL; // NOLINT(performance-no-int-to-ptr)
}

static void release_device(void *owner, void *segment, size_t bytes) {
    (void)bytes;
    vg_gpu *gpu = owner;
    if (!vg_gpu_enter(gpu)) return;
    VG_DRIVER_CALL(gpu, cuStreamSynchronize, gpu->stream);
    VG_DRIVER_CALL(gpu, cuMemFree_v2, address_of(segment));
    vg_gpu_leave(gpu);
}

// The staging pool is used only while the CUDA context is current.
static void *reserve_pinned(void *owner, size_t bytes) {
    vg_gpu *gpu = owner;
    void *segment;
    return succeeded(gpu, "cuMemHostAlloc", gpu->driver.cuMemHostAlloc(&segment, bytes, 0)) ? segment : NULL;
}

static void release_pinned(void *owner, void *segment, size_t bytes) {
    (void)bytes;
    vg_gpu *gpu = owner;
    VG_DRIVER_CALL(gpu, cuMemFreeHost, segment);
}

static bool free_unused_device_memory(vg_gpu *gpu) {
    if (!vg_gpu_flush(gpu) || !vg_gpu_enter(gpu)) return false;
    vg_gpu_forget_graphs(gpu);
    vg_gpu_free_transits(gpu);
    vg_pool_trim(&gpu->memory);
    vg_gpu_leave(gpu);
    return true;
}

static void *take_block(vg_gpu *gpu, int64_t bytes) {
    return gpu->settings.pooled ? vg_pool_take(&gpu->memory, bytes) : reserve_device(gpu, (size_t)bytes);
}

void *vg_gpu_take(vg_context *ctx, int64_t bytes, const char *purpose) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    void *block = take_block(gpu, bytes);
    if (!block && vg_ok(ctx)) {
        free_unused_device_memory(gpu);
        block = take_block(gpu, bytes);
    }
    if (!block)
        vg_fail(ctx, VG_ERROR_MEMORY,
                "%s: CUDA_ERROR_OUT_OF_MEMORY for %" PRId64 " bytes on the GPU, with %" PRId64 " in use",
                purpose, bytes, gpu->memory.used_bytes);
    return block;
}

void vg_gpu_give(vg_context *ctx, void *block, int64_t bytes) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    if (gpu->settings.pooled)
        vg_pool_give(&gpu->memory, block, bytes);
    else if (block)
        release_device(gpu, block, (size_t)bytes);
}

// Only once the stream is idle.
static void recycle_staging(vg_gpu *gpu) {
    while (gpu->in_flight) {
        vg_staged *done = gpu->in_flight;
        gpu->in_flight = done->next;
        vg_pool_give(&gpu->staging, done, done->bytes);
    }
}

static void *stage(vg_gpu *gpu, int64_t bytes) {
    if (gpu->staging.used_bytes + bytes > MOST_STAGED && vg_gpu_finish(gpu)) recycle_staging(gpu);
    bytes += sizeof(vg_staged);
    vg_staged *block = vg_pool_take(&gpu->staging, bytes);
    if (!block && vg_ok(gpu->ctx) && vg_gpu_finish(gpu)) {
        recycle_staging(gpu);
        block = vg_pool_take(&gpu->staging, bytes);
    }
    if (!block) {
        vg_fail(gpu->ctx, VG_ERROR_MEMORY,
                "cuda: CUDA_ERROR_OUT_OF_MEMORY for %" PRId64 " bytes of pinned host memory", bytes);
        return NULL;
    }
    *block = (vg_staged){gpu->in_flight, bytes};
    gpu->in_flight = block;
    return block + 1;
}

static void transfer(vg_context *ctx, char *to, const char *from, int64_t bytes, bool to_device) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    if (!vg_gpu_enter(gpu)) return;
    int64_t largest = to_device ? VG_TRANSIT_BYTES : LARGEST_DOWNLOAD;
    for (int64_t done = 0; done < bytes && vg_ok(ctx); done += largest) {
        size_t size = (size_t)vg_min(largest, bytes - done);
        void *staged = stage(gpu, (int64_t)size);
        if (!staged) break;
        if (to_device) {
            memcpy(staged, from + done, size);
            vg_gpu_queue_upload(gpu, to + done, staged, size);
        } else if (vg_gpu_flush(gpu) &&
                   VG_DRIVER_CALL(gpu, cuMemcpyDtoHAsync_v2, staged, address_of(from + done), size,
                                  gpu->stream) &&
                   vg_gpu_finish(gpu)) {
            memcpy(to + done, staged, size);
            recycle_staging(gpu);
        }
    }
    vg_gpu_leave(gpu);
}

static void upload(vg_context *ctx, void *to, const void *from, int64_t bytes) {
    transfer(ctx, to, from, bytes, true);
}

static void download(vg_context *ctx, void *to, const void *from, int64_t bytes) {
    transfer(ctx, to, from, bytes, false);
}

static void copy(vg_context *ctx, void *to, const void *from, int64_t bytes) {
    vg_command command = {"cuMemcpyDtoDAsync_v2", .size = bytes, .kind = VG_COMMAND_COPY,
                          .argument_bytes = sizeof(vg_copy_ends)};
    if (bytes > 0) vg_gpu_enqueue(vg_gpu_of(ctx), command, &(vg_copy_ends){to, from});
}

static void flush(vg_context *ctx) {
    vg_gpu_flush(vg_gpu_of(ctx));
}

static void wait_for_stream(vg_context *ctx) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    if (!vg_gpu_enter(gpu)) return;
    if (vg_gpu_finish(gpu)) recycle_staging(gpu);
    vg_gpu_leave(gpu);
}

static void trim(vg_context *ctx) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    wait_for_stream(ctx);
    if (!vg_gpu_enter(gpu)) return;
    if (free_unused_device_memory(gpu)) vg_pool_trim(&gpu->staging);
    vg_gpu_leave(gpu);
}

bool vg_gpu_make_room(vg_gpu *gpu) {
    if (vg_error(gpu->ctx) != VG_ERROR_MEMORY) return false;
    vg_clear_error(gpu->ctx);
    trim(gpu->ctx);
    return vg_ok(gpu->ctx);
}

void vg_gpu_begin_memory(vg_gpu *gpu) {
    gpu->memory.source = (vg_pool_source){reserve_device, release_device, .owner = gpu};
    gpu->memory.room = gpu->settings.memory_room ? &gpu->settings.memory_room : NULL;
    gpu->staging.source = (vg_pool_source){reserve_pinned, release_pinned, .owner = gpu};
    gpu->device =
        (vg_device){&gpu->memory, vg_gpu_take,     vg_gpu_give, upload,         download,
                    copy,         wait_for_stream, trim,        .flush = flush, .ring = &vg_nccl_ring};
}

void vg_gpu_end_memory(vg_gpu *gpu) {
    if (!gpu->settings.pooled) vg_destroy_all_tensors(gpu->ctx);
    vg_pool_destroy(&gpu->memory);
    vg_pool_destroy(&gpu->staging);
}
