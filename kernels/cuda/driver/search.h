// Finds a library of the CUDA toolkit wherever NVIDIA's installer, conda or pip has put it.
#ifndef VG_KERNELS_CUDA_DRIVER_SEARCH_H
#define VG_KERNELS_CUDA_DRIVER_SEARCH_H

#include "core/context.h"

typedef struct vg_wanted_library {
    const char *stem;    // such as "libcublas"
    int oldest, newest;  // the numbers that may follow ".so."; the newest in a folder wins
    const char *package; // its folder in pip's site-packages/nvidia
    const char
        *needs; // the stem of a library with the same number that must come from the same folder, or NULL
} vg_wanted_library;

// The loaded library, from the first place that has one that loads. Otherwise NULL, and an error that lists the
// places and quotes the loader on the first file that it refused.
void *vg_search_library(vg_context *ctx, const vg_wanted_library *wanted);

#endif
