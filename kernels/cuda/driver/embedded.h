// The kernels' source in device/ and their generic PTX in generated/, as text inside the library.
#ifndef VG_KERNELS_CUDA_DRIVER_EMBEDDED_H
#define VG_KERNELS_CUDA_DRIVER_EMBEDDED_H

typedef enum vg_family {
    VG_POINTWISE,
    VG_MAP,
    VG_REDUCE,
    VG_GATHER,
    VG_GRID,
    VG_RESAMPLE,
    VG_NORM,
    VG_SOFTMAX,
    VG_UNFOLD,
    VG_DIRECT,
    VG_WGRAD,
    VG_Q4K,
    // The rest work on packed values, and are in packed/device/.
    VG_REPACK,
    VG_WEIGHTS,
    VG_PACKED_MAP,
    VG_PACKED_NORM,
    VG_PACKED_RESAMPLE,
    VG_PACKED_DROPOUT,
    VG_DEPTHWISE,
    VG_MMA_CONV,
    VG_MMA_WGRAD,
    VG_HEAD,
    VG_FAMILY_COUNT
} vg_family;

typedef struct vg_family_text {
    const char *name;
    const char *source;            // only of those that are specialised
    const char *f32_ptx, *f64_ptx; // NULL if only NVRTC can make the kernels
} vg_family_text;

extern const vg_family_text vg_family_texts[VG_FAMILY_COUNT];

extern const char *const vg_map_functions_text; // core/backend/map_functions.h

enum { VG_KERNEL_HEADER_COUNT = 10 };
extern const char *const vg_kernel_header_names[VG_KERNEL_HEADER_COUNT],
    *const vg_kernel_headers[VG_KERNEL_HEADER_COUNT];

#endif
