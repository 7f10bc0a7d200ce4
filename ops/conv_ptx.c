// Prints the CUDA kernels of a convolution.
#include <string.h>

#include "core/options.h"
#include "kernels/cuda/cuda.h"
#include "ops/conv_options.h"
#include "voxgrad/cuda.h"

bool vg_print_conv_ptx(vg_context *ctx, vg_shape weight, const vg_conv_ptx_options *options, FILE *stream) {
    const char *caller = "print_conv_ptx";
    vg_conv_ptx_options given = options ? *options : (vg_conv_ptx_options){0};
    vg_dtype dtype = given.dtype ? given.dtype : VG_F32;
    vg_conv_options layer;
    if (!VG_CHECK_RESERVED(ctx, caller, &given) ||
        !vg_resolve_conv_options(ctx, caller, &given.conv, false, &layer) ||
        (given.algorithm != VG_CONV_MMA3D &&
         !vg_check_int(ctx, caller, "algorithm, unless it is VG_CONV_MMA3D,", given.algorithm, VG_CONV_IM2COL3D,
                       VG_CONV_WGRAD3D)) ||
        !vg_check_shape(ctx, caller, &weight))
        return false;
    if (!stream) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: stream is NULL", caller);
    if (!vg_is_floating(dtype))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: dtype must be f32 or f64, but is %s", caller,
                       vg_dtype_name(dtype));
    if (weight.rank != 5 || vg_shape_numel(&weight) == 0 || weight.dims[0] % layer.groups)
        return vg_fail(ctx, VG_ERROR_SHAPE,
                       "%s: weight must be [Cout,Cin/groups,kD,kH,kW] for groups=%d, but is %s", caller,
                       (int)layer.groups, vg_show_shape(&weight).text);
    if (!vg_resolve_same_padding(ctx, caller, &weight, &layer)) return false;
    vg_conv conv = {
        .groups = layer.groups, .group_in = weight.dims[1], .group_out = weight.dims[0] / layer.groups};
    memcpy(conv.kernel, weight.dims + 2, sizeof conv.kernel);
    memcpy(conv.stride, layer.stride, sizeof conv.stride);
    memcpy(conv.padding, layer.padding, sizeof conv.padding);
    memcpy(conv.dilation, layer.dilation, sizeof conv.dilation);
    return vg_cuda_print_ptx(ctx, &conv, given.algorithm, dtype, (int)vg_int_option(given.sm, 80), stream);
}
