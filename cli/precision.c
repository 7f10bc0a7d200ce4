#include "precision.h"

#include <stdlib.h>
#include <string.h>

static const char cache_variable[] = "VOXGRAD_CUDA_CACHE";

// The XDG specification has a relative path ignored.
static const char *absolute_path_in(const char *variable) {
    const char *path = getenv(variable);
    return path && *path == '/' ? path : NULL;
}

void keep_kernels_by_default(void) {
    const char *given = getenv(cache_variable), *caches = absolute_path_in("XDG_CACHE_HOME"),
               *home = absolute_path_in("HOME");
    if ((given && *given) || (!caches && !home)) return;
    setenv(cache_variable, (caches ? path_in(caches, "voxgrad") : path_in(home, ".cache/voxgrad")).text, 1);
}

static void warn_of_compiling(void) {
    const char *folder = getenv(cache_variable);
    fputs("kernels   are compiled at their first use, which can take a minute; ", stderr);
    if (folder && *folder && strcmp(folder, "0") != 0)
        fprintf(stderr, "later runs find them in %s\n", printable(folder).text);
    else
        fprintf(stderr, "set %s to a folder to keep them\n", cache_variable);
}

void show_device_and_precision(vg_context *ctx) {
    // This comes first, because it may add to the device's note why NVRTC cannot be used.
    vg_precision used = vg_device_precision(ctx), wanted = vg_get_precision(ctx);
    if (!vg_ok(ctx)) return;
    fputs("device    ", stderr);
    show_device(ctx);
    fprintf(stderr, "precision %s", vg_precision_name(wanted));
    if (used != wanted)
        fprintf(stderr, ", but this device computes in %s: %s needs a GPU of sm_80 or later, and NVRTC",
                vg_precision_name(used), vg_precision_name(wanted));
    fputc('\n', stderr);
    if (used == wanted && used != VG_PRECISION_F32) warn_of_compiling();
}
