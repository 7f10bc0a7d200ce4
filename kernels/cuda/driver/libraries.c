#include "kernels/cuda/driver/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "core/arithmetic.h"

enum { OLDEST_TOOLKIT = 12, NEWEST_TOOLKIT = 13 };

// Fills a table of function pointers, all or none. ISO C has no cast from dlsym's result to one.
static bool bind(vg_context *ctx, void *library, const char *title, const char *const *names, int count,
                 void *table) {
    for (int i = 0; i < count; i++)
        if (!dlsym(library, names[i]))
            return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: %s is too old: it lacks %s", title, names[i]);
    for (int i = 0; i < count; i++) {
        void *address = dlsym(library, names[i]);
        memcpy((char *)table + i * sizeof address, &address, sizeof address);
    }
    return true;
}

static void *open_toolkit_library(vg_context *ctx, const char *stem, int driver_version) {
    static const char *const folders[] = {"", "/usr/local/cuda/lib64/"};
    int newest = (int)vg_min(NEWEST_TOOLKIT, driver_version / 1000);
    for (int major = newest; major >= OLDEST_TOOLKIT; major--) {
        for (int i = 0; i < VG_COUNT_OF(folders); i++) {
            char path[80];
            snprintf(path, sizeof path, "%s%s.so.%d", folders[i], stem, major);
            void *library = dlopen(path, RTLD_NOW);
            if (library) return library;
        }
    }
    vg_fail(ctx, VG_ERROR_UNSUPPORTED,
            "cuda: cannot load %s.so.%d%s; install the CUDA toolkit or add it to LD_LIBRARY_PATH", stem, newest,
            newest > OLDEST_TOOLKIT ? " or an older one" : "");
    return NULL;
}

// NVRTC opens these by name alone, which fails if its folder is not on the loader's path.
static void load_nvrtc_builtins(void *library, const vg_nvrtc *nvrtc) {
    Dl_info place;
    int major, minor;
    if (!dladdr(dlsym(library, "nvrtcVersion"), &place) ||
        nvrtc->nvrtcVersion(&major, &minor) != VG_NVRTC_SUCCESS)
        return;
    const char *slash = strrchr(place.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d",
             slash ? (int)(slash - place.dli_fname) + 1 : 0, place.dli_fname, major, minor);
    dlopen(path, RTLD_NOW);
}

#define NAME_OF(result, name, parameters) #name,

bool vg_load_driver(vg_context *ctx, vg_driver *driver) {
    static const char *const names[] = {VG_DRIVER_FUNCTIONS(NAME_OF)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: no NVIDIA driver: %s", dlerror());
    return bind(ctx, library, "the NVIDIA driver", names, VG_COUNT_OF(names), driver);
}

bool vg_load_cublas(vg_context *ctx, int driver_version, vg_cublas *cublas) {
    static const char *const names[] = {VG_CUBLAS_FUNCTIONS(NAME_OF)};
    void *library = open_toolkit_library(ctx, "libcublas", driver_version);
    return library && bind(ctx, library, "cuBLAS", names, VG_COUNT_OF(names), cublas);
}

bool vg_load_nvrtc(vg_context *ctx, int driver_version, vg_nvrtc *nvrtc) {
    static const char *const names[] = {VG_NVRTC_FUNCTIONS(NAME_OF)};
    void *library = open_toolkit_library(ctx, "libnvrtc", driver_version);
    if (!library || !bind(ctx, library, "NVRTC", names, VG_COUNT_OF(names), nvrtc)) return false;
    load_nvrtc_builtins(library, nvrtc);
    return true;
}

bool vg_load_nccl(vg_context *ctx, vg_nccl *nccl) {
    static const char *const names[] = {VG_NCCL_FUNCTIONS(NAME_OF)};
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library) return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: cannot load NCCL: %s", dlerror());
    return bind(ctx, library, "NCCL", names, VG_COUNT_OF(names), nccl);
}
