// Compiles a family of kernels with NVRTC, for one layer or for a list of constants.
#ifndef VG_KERNELS_CUDA_DRIVER_COMPILE_H
#define VG_KERNELS_CUDA_DRIVER_COMPILE_H

#include "kernels/cuda/device/arguments.h"
#include "kernels/cuda/driver/embedded.h"
#include "kernels/cuda/driver/libraries.h"

enum { VG_MOST_CONSTANTS = 96 };

typedef struct vg_compilation {
    vg_family family;
    vg_dtype dtype;
    const vg_layer *layer;
    int sm;
    bool as_cubin;            // else PTX
    const char *cache_folder; // may be NULL
    const int *constants;     // if there is no layer
    int constant_count;
} vg_compilation;

// Such as 12040.
int vg_nvrtc_version(const vg_nvrtc *nvrtc);

// The newest architecture up to `sm` that NVRTC can compile for; `sm` itself if there is none.
int vg_nvrtc_architecture(const vg_nvrtc *nvrtc, int sm);

// The image, which the caller frees; NULL on failure.
char *vg_compile(vg_context *ctx, const vg_nvrtc *nvrtc, const vg_compilation *job);

#endif
