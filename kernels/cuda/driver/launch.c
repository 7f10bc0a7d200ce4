// Launches kernels.
#include <inttypes.h>

#include "kernels/cuda/driver/gpu.h"

bool vg_gpu_check_type(vg_context *ctx, const char *what, vg_dtype dtype) {
    return VG_TYPE(dtype) & VG_F32_F64 ||
           vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: %s computes in f32 or f64, but was given %s", what,
                   vg_dtype_name(dtype));
}

static vg_cu_function find_function(vg_gpu *gpu, const vg_launch *launch) {
    vg_cu_function function = vg_gpu_known_function(gpu, launch);
    if (function || !vg_gpu_enter(gpu)) return function;
    function = vg_gpu_function(gpu, launch);
    if (!function && vg_gpu_make_room(gpu)) function = vg_gpu_function(gpu, launch);
    vg_gpu_leave(gpu);
    return function;
}

void vg_gpu_launch(vg_context *ctx, vg_launch launch, const void *arguments, size_t bytes) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    vg_gpu_check_type(ctx, launch.kernel, launch.dtype);
    if (launch.blocks > INT32_MAX)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: %s would need %" PRId64 " blocks, more than a grid holds",
                launch.kernel, launch.blocks);
    if (!vg_ok(ctx) || launch.blocks == 0) return;
    if (launch.layer &&
        !vg_may_specialise(&gpu->self_test, launch.family, launch.dtype, launch.layer->reversed))
        launch.layer = NULL;
    vg_command command = {launch.kernel,
                          find_function(gpu, &launch),
                          launch.blocks,
                          VG_COMMAND_KERNEL,
                          launch.threads ? launch.threads : VG_BLOCK,
                          launch.shared_bytes,
                          (int32_t)bytes};
    if (command.function) vg_gpu_enqueue(gpu, command, arguments);
}
