// Takes the place of kernels/cuda/ in a build without it.
#include "kernels/cuda/cuda.h"

#include "kernels/precision.h"
#include "voxgrad/cuda.h"

const vg_backend vg_cuda_backend = {.name = "cuda"};

static bool refuse(vg_context *ctx) {
    return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: voxgrad was built with VOXGRAD_CUDA=OFF");
}

bool vg_cuda_open(vg_context *ctx, const vg_cuda_settings *settings) {
    (void)settings;
    return refuse(ctx);
}

bool vg_cuda_print_ptx(vg_context *ctx, const vg_conv *conv, vg_conv_algorithm algorithm, vg_dtype dtype,
                       int sm, FILE *stream) {
    (void)conv, (void)algorithm, (void)dtype, (void)sm, (void)stream;
    return refuse(ctx);
}

bool vg_check_gpu(vg_context *ctx, FILE *stream) {
    (void)stream;
    return refuse(ctx);
}

bool vg_set_tf32(vg_context *ctx, bool enabled) {
    (void)ctx, (void)enabled;
    return false;
}

int64_t vg_device_memory(const vg_context *ctx) {
    (void)ctx;
    return 0;
}

vg_precision vg_device_precision(vg_context *ctx) {
    return vg_host_precision(ctx);
}
