// Opening and closing a GPU.
#include "kernels/cuda/driver/gpu.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/precision.h"
#include "voxgrad/cuda.h"

// What the embedded PTX needs.
enum { OLDEST_DRIVER = 12000, OLDEST_SM = 75 };

enum { FIRST_SM_WITH_TF32_AND_BF16 = 80 };

enum { WORKSPACE_DIVISOR = 32, SMALLEST_WORKSPACE = 16 << 20 };
static const int64_t largest_workspace = (int64_t)2 << 30;

const char *vg_gpu_result_name(const vg_gpu *gpu, vg_cu_result result) {
    if (result == VG_CU_ERROR_STUB_LIBRARY)
        return "CUDA_ERROR_STUB_LIBRARY"; // the toolkit's stub names no errors
    const char *name = NULL;
    return gpu->driver.cuGetErrorName(result, &name) == VG_CU_SUCCESS && name ? name : "an unnamed error";
}

// The results after which, by the driver's documentation, any further work gives the same error, or what the
// device holds is damaged or gone.
static bool is_sticky(vg_cu_result result) {
    switch (result) {
    case VG_CU_ERROR_DEINITIALIZED:
    case VG_CU_ERROR_ECC_UNCORRECTABLE:
    case VG_CU_ERROR_NVLINK_UNCORRECTABLE:
    case VG_CU_ERROR_CONTAINED:
    case VG_CU_ERROR_ILLEGAL_ADDRESS:
    case VG_CU_ERROR_LAUNCH_TIMEOUT:
    case VG_CU_ERROR_CONTEXT_IS_DESTROYED:
    case VG_CU_ERROR_ASSERT:
    case VG_CU_ERROR_TENSOR_MEMORY_LEAK:
    case VG_CU_ERROR_MPS_CLIENT_TERMINATED:
    case VG_CU_ERROR_EXTERNAL_DEVICE: return true;
    default: return result >= VG_CU_ERROR_HARDWARE_STACK_ERROR && result <= VG_CU_ERROR_LAUNCH_FAILED;
    }
}

bool vg_gpu_check(vg_gpu *gpu, const char *what, vg_cu_result result) {
    if (result == VG_CU_SUCCESS) return true;
    gpu->ctx->is_lost |= is_sticky(result);
    return vg_fail(gpu->ctx, result == VG_CU_ERROR_OUT_OF_MEMORY ? VG_ERROR_MEMORY : VG_ERROR_DEVICE,
                   "cuda: %s failed with %s (%d)", what, vg_gpu_result_name(gpu, result), result);
}

bool vg_gpu_check_health(vg_gpu *gpu) {
    vg_cu_result state = gpu->driver.cuStreamQuery(gpu->stream);
    return !is_sticky(state) || vg_gpu_check(gpu, "earlier work", state);
}

bool vg_gpu_enter(vg_gpu *gpu) {
    return VG_DRIVER_CALL(gpu, cuCtxPushCurrent_v2, gpu->context);
}

void vg_gpu_leave(vg_gpu *gpu) {
    vg_cu_context ours;
    VG_DRIVER_CALL(gpu, cuCtxPopCurrent_v2, &ours);
}

static bool find_device(vg_gpu *gpu) {
    vg_context *ctx = gpu->ctx;
    vg_cu_result started = gpu->driver.cuInit(0);
    if (started != VG_CU_SUCCESS)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: no usable GPU: cuInit gave %s (%d)",
                       vg_gpu_result_name(gpu, started), started);
    int count, major, minor, ordinal = gpu->settings.ordinal;
    if (!VG_DRIVER_CALL(gpu, cuDriverGetVersion, &gpu->driver_version) ||
        !VG_DRIVER_CALL(gpu, cuDeviceGetCount, &count))
        return false;
    if (gpu->driver_version < OLDEST_DRIVER)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                       "cuda: the driver is for CUDA %d.%d, but 12.0 or later is needed",
                       gpu->driver_version / 1000, gpu->driver_version % 1000 / 10);
    if (gpu->settings.wraps_around && count > 0) ordinal %= count;
    if (ordinal >= count)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: there is no GPU %d: the driver sees %d", ordinal,
                       count);
    char name[256];
    size_t total_bytes;
    if (!VG_DRIVER_CALL(gpu, cuDeviceGet, &gpu->handle, ordinal) ||
        !VG_DRIVER_CALL(gpu, cuDeviceGetName, name, sizeof name, gpu->handle) ||
        !VG_DRIVER_CALL(gpu, cuDeviceTotalMem_v2, &total_bytes, gpu->handle) ||
        !VG_DRIVER_CALL(gpu, cuDeviceGetAttribute, &major, VG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                        gpu->handle) ||
        !VG_DRIVER_CALL(gpu, cuDeviceGetAttribute, &minor, VG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                        gpu->handle) ||
        !VG_DRIVER_CALL(gpu, cuDeviceGetAttribute, &gpu->multiprocessors,
                        VG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->handle) ||
        !VG_DRIVER_CALL(gpu, cuDeviceGetAttribute, &gpu->shared_bytes,
                        VG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, gpu->handle))
        return false;
    int64_t limit = gpu->settings.memory_room;
    gpu->usable_bytes = vg_min((int64_t)total_bytes, limit ? limit : INT64_MAX);
    gpu->sm = 10 * major + minor;
    if (gpu->sm < OLDEST_SM)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: %s is sm_%d, but sm_%d or later is needed", name,
                       gpu->sm, OLDEST_SM);
    snprintf(ctx->device_note, sizeof ctx->device_note, "%s, sm_%d", name, gpu->sm);
    return true;
}

static bool start_stream(vg_gpu *gpu) {
    vg_cu_context context;
    vg_cu_stream stream;
    if (!VG_DRIVER_CALL(gpu, cuDevicePrimaryCtxRetain, &context, gpu->handle)) return false;
    gpu->context = context;
    if (!vg_gpu_enter(gpu)) return false;
    if (VG_DRIVER_CALL(gpu, cuStreamCreate, &stream, VG_CU_STREAM_NON_BLOCKING)) gpu->stream = stream;
    vg_gpu_leave(gpu);
    return vg_ok(gpu->ctx);
}

// cuBLAS takes memory of its own, which is surest to be free now, before the pool grows. If a GPU was asked
// for, a missing cuBLAS or a full device is left for the first product to report: a program may need none.
static bool start_cublas(vg_gpu *gpu) {
    vg_context *ctx = gpu->ctx;
    if (!vg_gpu_enter(gpu)) return false;
    if (!vg_gpu_open_cublas(gpu) && !gpu->settings.may_fall_back && vg_error(ctx) != VG_ERROR_DEVICE)
        vg_clear_error(ctx);
    vg_gpu_leave(gpu);
    return vg_ok(ctx);
}

// The limit decides how sums are split. So it follows from the size of the memory, never from what is free, and
// is a power of two, so that it stays the same when another driver keeps a little more of the memory for
// itself.
static int64_t default_workspace_limit(const vg_gpu *gpu) {
    int64_t limit = largest_workspace;
    while (limit > SMALLEST_WORKSPACE && limit > gpu->usable_bytes / WORKSPACE_DIVISOR) limit /= 2;
    return limit;
}

// Errors are ignored here: after a fault, every call repeats it. A CUDA context that cannot be entered still
// leaves host memory to free. Work that is still held back is dropped, since nobody can read its results.
static void close_gpu(vg_gpu *gpu) {
    const vg_driver *driver = &gpu->driver;
    if (gpu->stream && vg_gpu_enter(gpu)) {
        vg_gpu_end_nccl(gpu, driver->cuStreamSynchronize(gpu->stream) == VG_CU_SUCCESS && vg_ok(gpu->ctx));
        vg_gpu_forget_graphs(gpu);
        vg_gpu_free_transits(gpu);
        if (gpu->copy_stream) driver->cuStreamDestroy_v2(gpu->copy_stream);
        if (gpu->ring_stream) driver->cuStreamDestroy_v2(gpu->ring_stream);
        if (gpu->cublas_handle) gpu->cublas.cublasDestroy_v2(gpu->cublas_handle);
        if (gpu->packed.ticket) driver->cuMemFree_v2(gpu->packed.ticket);
        vg_gpu_unload_modules(gpu);
        vg_gpu_end_memory(gpu);
        driver->cuStreamDestroy_v2(gpu->stream);
        vg_gpu_leave(gpu);
    } else if (gpu->stream) {
        vg_gpu_forget_graphs(gpu);
        vg_gpu_end_memory(gpu);
    }
    if (gpu->context) driver->cuDevicePrimaryCtxRelease_v2(gpu->handle);
    gpu->ctx->device = NULL;
    free((char *)gpu->settings.cache_folder);
    free(gpu);
}

static void destroy(vg_resource *resource) {
    vg_gpu *gpu = (vg_gpu *)((char *)resource - offsetof(vg_gpu, resource));
    vg_resource_remove(gpu->ctx, resource);
    close_gpu(gpu);
}

static char *copy_of(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = malloc(bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

// Resources end newest first, so the device outlasts the models and optimizers that hold its memory.
bool vg_cuda_open(vg_context *ctx, const vg_cuda_settings *settings) {
    vg_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) return vg_fail(ctx, VG_ERROR_MEMORY, "cuda: out of host memory");
    gpu->ctx = ctx;
    gpu->settings = *settings;
    gpu->settings.makes_graphs &=
        settings->pooled; // else memory is freed after each op, and no graph would last
    if (settings->cache_folder) gpu->settings.cache_folder = copy_of(settings->cache_folder);
    if (!vg_load_driver(ctx, &gpu->driver) || !find_device(gpu) || !start_stream(gpu) || !start_cublas(gpu)) {
        ctx->device_note[0] = '\0';
        close_gpu(gpu);
        return false;
    }
    vg_gpu_begin_memory(gpu);
    vg_gpu_begin_queue(gpu);
    ctx->device = &gpu->device;
    gpu->device.backend = &vg_cuda_backend;
    gpu->device.admits = settings->tests_itself ? vg_gpu_admits : NULL;
    gpu->self_test.cpu_workspace_limit = ctx->workspace_limit;
    gpu->self_test.gpu_workspace_limit = ctx->workspace_limit = default_workspace_limit(gpu);
    vg_resource_add(ctx, &gpu->resource, destroy);
    return true;
}

bool vg_set_tf32(vg_context *ctx, bool enabled) {
    if (!ctx || !ctx->device) return false;
    bool former = vg_gpu_of(ctx)->settings.tf32;
    vg_gpu_of(ctx)->settings.tf32 = enabled;
    return former;
}

int64_t vg_device_memory(const vg_context *ctx) {
    return ctx && vg_runs_on_device(ctx) ? vg_gpu_of(ctx)->usable_bytes : 0;
}

vg_precision vg_device_precision(vg_context *ctx) {
    if (!ctx || !vg_runs_on_device(ctx)) return vg_host_precision(ctx);
    if (vg_get_precision(ctx) == VG_PRECISION_F32 || vg_gpu_of(ctx)->sm < FIRST_SM_WITH_TF32_AND_BF16 ||
        vg_precision_is_set_aside(ctx))
        return VG_PRECISION_F32;
    return vg_gpu_can_compile(vg_gpu_of(ctx)) ? ctx->precision : VG_PRECISION_TF32;
}
