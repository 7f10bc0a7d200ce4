// The cuda back end, as the rest of the library sees it.
#ifndef VG_KERNELS_CUDA_CUDA_H
#define VG_KERNELS_CUDA_CUDA_H

#include "core/backend/backend.h"

extern const vg_backend vg_cuda_backend;

typedef struct vg_cuda_settings {
    int ordinal;
    bool wraps_around;    // an ordinal beyond the last GPU starts again at the first
    bool may_fall_back;   // to the cpu, because no device was asked for
    bool tests_itself;    // see self_test/self_test.h
    bool pooled;          // else each buffer is its own allocation, which memory checkers need
    bool specialises;     // with NVRTC, where it is installed
    bool must_specialise; // else the generic kernels take over if that fails
    bool forces_cubin;    // specialised kernels are machine code even where the driver would take their PTX
    bool makes_graphs;    // of launches that repeat
    bool tf32;
    bool tries_nccl, needs_nccl;
    int64_t memory_room;           // for the pool; 0 at first for no limit
    const char *cache_folder;      // for specialised kernels; may be NULL
    const vg_backend *cpu_backend; // to compare with, and to fall back on
} vg_cuda_settings;

// Gives the context its device, or records what is missing.
bool vg_cuda_open(vg_context *ctx, const vg_cuda_settings *settings);

// Prints the kernels of a convolution algorithm, specialised for `conv`.
bool vg_cuda_print_ptx(vg_context *ctx, const vg_conv *conv, vg_conv_algorithm algorithm, vg_dtype dtype,
                       int sm, FILE *stream);

#endif
