#include "kernels/cuda/driver/libraries.h"

#include "core/arithmetic.h"
#include "kernels/cuda/driver/search.h"
#include "os/files.h"
#include "os/shared_libraries.h"

enum { OLDEST_TOOLKIT = 12, NEWEST_TOOLKIT = 13, NCCL_NUMBER = 2 };

typedef void (*any_function)(void);

// Fills a table of function pointers, all or none.
static bool bind(vg_context *ctx, void *library, const char *title, const char *const *names, int count,
                 void *table) {
    for (int i = 0; i < count; i++)
        if (!vg_library_find(library, names[i], &(any_function){0}))
            return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: %s is too old: it lacks %s (%s)", title, names[i],
                           vg_library_error());
    for (int i = 0; i < count; i++) vg_library_find(library, names[i], (any_function *)table + i);
    return true;
}

static int newest_toolkit(int driver_version) {
    return (int)vg_min(NEWEST_TOOLKIT, driver_version / 1000);
}

// NVRTC opens these by name alone, which fails if its folder is not on the loader's path.
static void load_nvrtc_builtins(void *library, const vg_nvrtc *nvrtc) {
    const char *own = vg_library_path(library, "nvrtcVersion");
    int major, minor;
    if (!own || nvrtc->nvrtcVersion(&major, &minor) != VG_NVRTC_SUCCESS) return;
    char path[VG_PATH_BYTES];
    snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", vg_folder_length(own), own, major, minor);
    vg_library_open(path);
}

#define NAME_OF(result, name, parameters) #name,

bool vg_load_driver(vg_context *ctx, vg_driver *driver) {
    static const char *const names[] = {VG_DRIVER_FUNCTIONS(NAME_OF)};
    void *library = vg_library_open("libcuda.so.1");
    if (!library) return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: no NVIDIA driver: %s", vg_library_error());
    return bind(ctx, library, "the NVIDIA driver", names, VG_COUNT_OF(names), driver);
}

bool vg_load_cublas(vg_context *ctx, int driver_version, vg_cublas *cublas) {
    static const char *const names[] = {VG_CUBLAS_FUNCTIONS(NAME_OF)};
    void *library =
        vg_search_library(ctx, &(vg_wanted_library){"libcublas", OLDEST_TOOLKIT, newest_toolkit(driver_version),
                                                    "cublas", "libcublasLt"});
    return library && bind(ctx, library, "cuBLAS", names, VG_COUNT_OF(names), cublas);
}

bool vg_load_nvrtc(vg_context *ctx, int driver_version, vg_nvrtc *nvrtc) {
    static const char *const names[] = {VG_NVRTC_FUNCTIONS(NAME_OF)};
    void *library =
        vg_search_library(ctx, &(vg_wanted_library){"libnvrtc", OLDEST_TOOLKIT, newest_toolkit(driver_version),
                                                    "cuda_nvrtc", NULL});
    if (!library || !bind(ctx, library, "NVRTC", names, VG_COUNT_OF(names), nvrtc)) return false;
    load_nvrtc_builtins(library, nvrtc);
    return true;
}

bool vg_load_nccl(vg_context *ctx, vg_nccl *nccl) {
    static const char *const names[] = {VG_NCCL_FUNCTIONS(NAME_OF)};
    void *library =
        vg_search_library(ctx, &(vg_wanted_library){"libnccl", NCCL_NUMBER, NCCL_NUMBER, "nccl", NULL});
    return library && bind(ctx, library, "NCCL", names, VG_COUNT_OF(names), nccl);
}
