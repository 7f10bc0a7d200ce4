// Settings and diagnostics of the cuda back end. Programs need none of this to run on a GPU.
#ifndef VOXGRAD_CUDA_H
#define VOXGRAD_CUDA_H

#include "voxgrad/ops.h"

VG_BEGIN_C

// Lets cuBLAS round f32 inputs to TF32's 10 bits of mantissa, which is faster. Off unless VOXGRAD_TF32=1. Other
// back ends ignore it.
VG_API bool vg_set_tf32(vg_context *ctx, bool enabled);

// The bytes of memory that the context's GPU has, or its `device_memory_limit` if that is less; 0 on other back
// ends. It is the total and not what is free, so one GPU always gives the same.
VG_API int64_t vg_device_memory(const vg_context *ctx);

// The narrowest precision in which the context's device will work under vg_set_precision's setting. On a GPU
// that is f32 before sm_80, and at most tf32, in cuBLAS alone, without NVRTC, which this call may load. It is
// also f32 once the self-test has set the precision aside. The cpu has mixed with AVX2, or AVX-512 with VNNI.
VG_API vg_precision vg_device_precision(vg_context *ctx);

// Runs every kernel on the context's GPU, in f32 and f64, generic and specialised, and in the precisions tf32
// and mixed, and compares it with the cpu back end. Prints a report with each error beside its limit. Fails
// with VG_ERROR_VERIFY if a kernel is wrong or did not run, and with VG_ERROR_UNSUPPORTED if the context has no
// GPU.
VG_API bool vg_check_gpu(vg_context *ctx, FILE *stream);

typedef struct vg_conv_ptx_options {
    vg_conv_options conv;
    vg_conv_algorithm algorithm; // whose kernels to print; required
    vg_dtype dtype;              // VG_F32
    int sm;                      // the SM version, such as 90; 80
    uint64_t reserved[8];
} vg_conv_ptx_options;

// Prints the PTX of one algorithm, specialised for a Conv3d with this `weight` shape. It needs NVRTC but no
// GPU, and works in a context on any back end. Fails if NVRTC is missing or the algorithm cannot run the layer.
// VG_CONV_MMA3D gives its forward kernel for a large volume, in the context's precision.
VG_API bool vg_print_conv_ptx(vg_context *ctx, vg_shape weight, const vg_conv_ptx_options *options,
                              FILE *stream);

VG_END_C

#endif
