// One GPU as a context uses it: the device's primary context, its streams, its memory and its loaded kernels.
// Every function here makes that CUDA context current for the call and restores the caller's.
#ifndef VG_KERNELS_CUDA_DRIVER_GPU_H
#define VG_KERNELS_CUDA_DRIVER_GPU_H

#include "core/arithmetic.h"
#include "core/backend/device.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/driver/compile.h"
#include "kernels/cuda/driver/queue.h"
#include "kernels/cuda/packed/state.h"
#include "kernels/cuda/self_test/self_test.h"

// The ring holds the batches of two steps, at two patches of 128^3 voxels each.
enum { VG_TRANSIT_COUNT = 8, VG_TRANSIT_BYTES = 8 << 20 };

// A device buffer that uploads pass through; see uploads.c.
typedef struct vg_transit {
    vg_cu_address address;
    vg_cu_event filled, emptied;
} vg_transit;

typedef struct vg_gpu {
    vg_device device;
    vg_resource resource;
    vg_context *ctx;
    vg_cuda_settings settings; // owns its cache folder

    vg_driver driver;
    int driver_version, sm;
    int multiprocessors, shared_bytes; // the latter of each multiprocessor
    int64_t usable_bytes;              // the device's memory, or the context's limit if that is less
    vg_cu_device handle;
    vg_cu_context context;
    vg_cu_stream stream; // the compute stream; see vg_gpu_flush before using it

    vg_pool memory, staging;
    struct vg_staged *in_flight; // staging blocks that queued copies still read
    vg_cu_stream copy_stream;
    vg_transit transits[VG_TRANSIT_COUNT];
    int next_transit;

    struct vg_loaded_module *modules;
    struct vg_known_function *functions[VG_FAMILY_COUNT];
    vg_nvrtc nvrtc;
    vg_cublas cublas;
    vg_cublas_handle cublas_handle;
    vg_self_test self_test;

    vg_nccl nccl;
    vg_nccl_communicator communicator;
    vg_cu_stream ring_stream;

    vg_queue queue;
    vg_packed_state packed;
} vg_gpu;

static inline vg_gpu *vg_gpu_of(const vg_context *ctx) {
    return (vg_gpu *)ctx->device;
}

// Among how many blocks to divide work that a block can loop over. The self-test's problems are small, and must
// run such loops more than once too.
static inline int64_t vg_gpu_limit_blocks(const vg_context *ctx, int64_t blocks) {
    return vg_gpu_of(ctx)->self_test.is_running ? (blocks + 1) / 2 : blocks;
}

const char *vg_gpu_result_name(const vg_gpu *gpu, vg_cu_result result);

// Records a failed result under the driver's name for it, and returns whether it was a success.
bool vg_gpu_check(vg_gpu *gpu, const char *what, vg_cu_result result);
#define VG_DRIVER_CALL(gpu, function, ...) vg_gpu_check(gpu, #function, (gpu)->driver.function(__VA_ARGS__))

// Records a lasting fault of the device, if there is one: cuBLAS and NCCL hide those behind codes of their own.
// Needs the CUDA context to be current, and does not wait.
bool vg_gpu_check_health(vg_gpu *gpu);

// Call vg_gpu_leave only if entering succeeded.
bool vg_gpu_enter(vg_gpu *gpu);
void vg_gpu_leave(vg_gpu *gpu);

// memory.c
void vg_gpu_begin_memory(vg_gpu *gpu);
void vg_gpu_end_memory(vg_gpu *gpu);
void *vg_gpu_take(vg_context *ctx, int64_t bytes, const char *purpose);
void vg_gpu_give(vg_context *ctx, void *block, int64_t bytes);

// If memory has just run out, clears that error, frees what the pools do not use, and returns true.
bool vg_gpu_make_room(vg_gpu *gpu);

// uploads.c. Both need the CUDA context to be current. An upload has at most VG_TRANSIT_BYTES, and takes effect
// in the order of the compute stream.
void vg_gpu_queue_upload(vg_gpu *gpu, void *to, const void *pinned, size_t bytes);
void vg_gpu_free_transits(vg_gpu *gpu);

typedef struct vg_launch {
    vg_family family;
    const char *kernel; // a literal: the name is kept
    vg_dtype dtype;
    int64_t blocks;
    int threads;           // VG_BLOCK if zero
    const vg_layer *layer; // to specialise for, or NULL
    // For a family that has no embedded PTX: the numbers that its source gets as the macro CONSTANTS.
    const int *constants;
    int constant_count;
    int shared_bytes; // dynamic ones, which must follow from the kernel and its constants
} vg_launch;

// launch.c. Kernels are compiled, and cuBLAS is called, for f32 and f64. A row that claims another type gets an
// error.
bool vg_gpu_check_type(vg_context *ctx, const char *what, vg_dtype dtype);

// Does nothing while an error is recorded, or for no blocks.
void vg_gpu_launch(vg_context *ctx, vg_launch launch, const void *arguments, size_t bytes);

// modules.c. Looking a function up may compile and load it, and needs the CUDA context to be current.
vg_cu_function vg_gpu_function(vg_gpu *gpu, const vg_launch *launch);

// The function if it has been looked up before, or else NULL. This does not call the driver.
vg_cu_function vg_gpu_known_function(const vg_gpu *gpu, const vg_launch *launch);
void vg_gpu_unload_modules(vg_gpu *gpu);

// Whether NVRTC is there and may be used. If it is missing, the device's note says so.
bool vg_gpu_can_compile(vg_gpu *gpu);

// Whether this kernel has been launched from the embedded PTX of this type, or at all if its family has none.
bool vg_gpu_has_launched(const vg_gpu *gpu, const char *kernel, vg_dtype dtype);

// Enough blocks for a kernel that loops with FOR_EACH.
static inline int64_t vg_blocks_for(int64_t count) {
    return vg_min(vg_ceil_div(count, VG_BLOCK), 1 << 16);
}

static inline char *vg_on_device(const vg_array *array) {
    return array->buffer ? array->buffer->device_data : NULL;
}

// gemm.c: a batch of row-major matrices, with steps in elements.
typedef struct vg_gpu_matrix {
    void *data;
    int64_t pitch, batch_step;
    bool transposed;
} vg_gpu_matrix;

typedef struct vg_gpu_product {
    int64_t rows, columns, depth, batch;
    vg_gpu_matrix a, b, c;
    bool accumulate;
} vg_gpu_product;

// Loads cuBLAS and makes its handle. Needs the CUDA context to be current.
bool vg_gpu_open_cublas(vg_gpu *gpu);
void vg_gpu_gemm(vg_context *ctx, vg_dtype dtype, const vg_gpu_product *product);

// nccl.c
extern const vg_device_ring vg_nccl_ring;
void vg_gpu_end_nccl(vg_gpu *gpu, bool is_healthy);

#endif
