// Matrix products through cuBLAS.
#include <inttypes.h>

#include "kernels/cuda/driver/gpu.h"

// cuBLAS reports a full device in either way, both for a new handle and for a kernel that it loads on first
// use.
static bool check(vg_gpu *gpu, const char *what, vg_cublas_status status) {
    if (status == VG_CUBLAS_STATUS_SUCCESS) return true;
    bool is_full = status == VG_CUBLAS_STATUS_ALLOC_FAILED || status == VG_CUBLAS_STATUS_NOT_INITIALIZED;
    return vg_gpu_check_health(gpu) &&
           vg_fail(gpu->ctx, is_full ? VG_ERROR_MEMORY : VG_ERROR_DEVICE, "cuda: %s failed with %s (%d)%s",
                   what, gpu->cublas.cublasGetStatusName(status), status,
                   is_full ? ", which usually means that the GPU's memory is full" : "");
}

#define CUBLAS_CALL(gpu, function, ...) check(gpu, #function, (gpu)->cublas.function(__VA_ARGS__))

bool vg_gpu_open_cublas(vg_gpu *gpu) {
    vg_cublas_handle handle;
    if ((!gpu->cublas.cublasCreate_v2 && !vg_load_cublas(gpu->ctx, gpu->driver_version, &gpu->cublas)) ||
        !CUBLAS_CALL(gpu, cublasCreate_v2, &handle))
        return false;
    if (CUBLAS_CALL(gpu, cublasSetStream_v2, handle, gpu->stream))
        gpu->cublas_handle = handle;
    else
        gpu->cublas.cublasDestroy_v2(handle);
    return gpu->cublas_handle;
}

static int operation(const vg_gpu_matrix *matrix) {
    return matrix->transposed ? VG_CUBLAS_OP_T : VG_CUBLAS_OP_N;
}

// cuBLAS is column-major, so it sees every matrix transposed, and computes c' = b' a'.
#define GEMM(function, type)                                                                            \
    CUBLAS_CALL(gpu, function, gpu->cublas_handle, operation(&p->b), operation(&p->a), (int)p->columns, \
                (int)p->rows, (int)p->depth, &(type){1}, p->b.data, (int)p->b.pitch, p->b.batch_step,   \
                p->a.data, (int)p->a.pitch, p->a.batch_step, &(type){p->accumulate}, p->c.data,         \
                (int)p->c.pitch, p->c.batch_step, (int)p->batch)

static bool multiply(vg_gpu *gpu, vg_dtype dtype, const vg_gpu_product *p) {
    bool may_round =
        gpu->settings.tf32 || (gpu->ctx->precision != VG_PRECISION_F32 && !vg_precision_is_set_aside(gpu->ctx));
    int mode = may_round ? VG_CUBLAS_TF32_TENSOR_OP_MATH : VG_CUBLAS_DEFAULT_MATH;
    return (gpu->cublas_handle || vg_gpu_open_cublas(gpu)) &&
           CUBLAS_CALL(gpu, cublasSetMathMode, gpu->cublas_handle, mode) &&
           (dtype == VG_F64 ? GEMM(cublasDgemmStridedBatched, double) : GEMM(cublasSgemmStridedBatched, float));
}

void vg_gpu_gemm(vg_context *ctx, vg_dtype dtype, const vg_gpu_product *product) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    const int64_t sizes[] = {product->rows,    product->columns, product->depth, product->a.pitch,
                             product->b.pitch, product->c.pitch, product->batch};
    for (int i = 0; i < VG_COUNT_OF(sizes); i++)
        if (sizes[i] > INT32_MAX)
            vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: a matrix side of %" PRId64 " exceeds cuBLAS's %d",
                    sizes[i], INT32_MAX);
    if (!vg_gpu_check_type(ctx, "cuBLAS", dtype) || !vg_ok(ctx) || !vg_gpu_flush(gpu) || !vg_gpu_enter(gpu))
        return;
    if (!multiply(gpu, dtype, product) && vg_gpu_make_room(gpu)) multiply(gpu, dtype, product);
    vg_gpu_leave(gpu);
}
