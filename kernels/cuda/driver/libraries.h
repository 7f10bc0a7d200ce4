// NVIDIA's libraries, opened at run time and never closed.
#ifndef VG_KERNELS_CUDA_DRIVER_LIBRARIES_H
#define VG_KERNELS_CUDA_DRIVER_LIBRARIES_H

#include "core/context.h"
#include "kernels/cuda/driver/nvidia.h"

#define VG_FUNCTION_MEMBER(result, name, parameters) \
    result(*name) parameters; // NOLINT(bugprone-macro-parentheses)

typedef struct vg_driver {
    VG_DRIVER_FUNCTIONS(VG_FUNCTION_MEMBER)
} vg_driver;

typedef struct vg_cublas {
    VG_CUBLAS_FUNCTIONS(VG_FUNCTION_MEMBER)
} vg_cublas;

typedef struct vg_nvrtc {
    VG_NVRTC_FUNCTIONS(VG_FUNCTION_MEMBER)
} vg_nvrtc;

typedef struct vg_nccl {
    VG_NCCL_FUNCTIONS(VG_FUNCTION_MEMBER)
} vg_nccl;

// Each records what is missing on failure. Of a toolkit's libraries they take the newest that the driver's
// version, such as 12040, allows.
bool vg_load_driver(vg_context *ctx, vg_driver *driver);
bool vg_load_cublas(vg_context *ctx, int driver_version, vg_cublas *cublas);
bool vg_load_nvrtc(vg_context *ctx, int driver_version, vg_nvrtc *nvrtc);
bool vg_load_nccl(vg_context *ctx, vg_nccl *nccl);

#endif
