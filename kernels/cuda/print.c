// Compiles one convolution's kernels to print them, which needs NVRTC but no GPU.
#include <stdlib.h>

#include "kernels/conv_algorithms.h"
#include "kernels/cuda/packed/mma.h"

// A blocking also depends on the volume and the GPU. The one that is printed is for large ones.
enum { SAMPLES = 2, SIDE = 128, MULTIPROCESSORS = 128 };

static bool print(vg_context *ctx, const vg_compilation *job, FILE *stream) {
    vg_nvrtc nvrtc;
    if (!vg_load_nvrtc(ctx, ctx->device ? vg_gpu_of(ctx)->driver_version : INT32_MAX, &nvrtc)) return false;
    char *ptx = vg_compile(ctx, &nvrtc, job);
    if (ptx && fputs(ptx, stream) < 0) vg_fail(ctx, VG_ERROR_IO, "print_conv_ptx: cannot write to the stream");
    free(ptx);
    return vg_ok(ctx);
}

static bool print_mma(vg_context *ctx, vg_conv conv, vg_dtype dtype, int sm, FILE *stream) {
    conv.batch = SAMPLES;
    for (int axis = 0; axis < 3; axis++) conv.in[axis] = conv.out[axis] = SIDE;
    vg_mma_problem problem =
        vg_mma_problem_for(VG_KERNEL_CONV_FORWARD, &conv, true, vg_packed_element_bytes(ctx));
    problem.multiprocessors = MULTIPROCESSORS;
    problem.shared_bytes = (sm == 80 ? 164 : sm == 90 || sm == 100 ? 228 : 100) << 10;
    bool may_run = ctx->precision != VG_PRECISION_F32 && dtype == VG_F32 && sm >= 80 && conv.groups == 1;
    vg_mma_choice choice = may_run ? vg_choose_mma_blocking(&problem) : (vg_mma_choice){.threads = 0};
    if (!choice.threads)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "print_conv_ptx: mma3d cannot run this layer%s",
                       vg_conv_algorithm_needs(VG_CONV_MMA3D));
    vg_launch launch = vg_mma_launch_for(problem.kernel, &choice);
    return print(ctx,
                 &(vg_compilation){launch.family, dtype, .sm = sm, .constants = launch.constants,
                                   .constant_count = launch.constant_count},
                 stream);
}

bool vg_cuda_print_ptx(vg_context *ctx, const vg_conv *conv, vg_conv_algorithm algorithm, vg_dtype dtype,
                       int sm, FILE *stream) {
    if (algorithm == VG_CONV_MMA3D) return print_mma(ctx, *conv, dtype, sm, stream);
    vg_layer layer = vg_gpu_conv_arguments(conv).layer;
    vg_family family = algorithm == VG_CONV_DIRECT3D  ? VG_DIRECT
                       : algorithm == VG_CONV_WGRAD3D ? VG_WGRAD
                                                      : VG_UNFOLD;
    if (family == VG_DIRECT && !vg_gpu_direct_can_run(conv))
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                       "print_conv_ptx: direct3d needs a 3x3x3 kernel whose halo tile fits in shared memory");
    return print(ctx, &(vg_compilation){family, dtype, &layer, .sm = sm}, stream);
}
