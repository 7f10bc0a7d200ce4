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

bool variable_names_precision(void) {
    const char *variable = getenv("VOXGRAD_PRECISION");
    return variable && *variable;
}

// On a cpu, `mixed` gains nothing on layers of fewer channels. No GPU has been timed, so there it is not
// assumed to.
vg_precision fastest_precision(vg_context *ctx, int64_t width) {
    enum { LEAST_WIDTH = 16 };
    vg_precision fastest = VG_PRECISION_F32, setting = vg_get_precision(ctx);
    if (strcmp(vg_device_name(ctx), "cpu") == 0 && width >= LEAST_WIDTH) {
        vg_set_precision(ctx, VG_PRECISION_MIXED);
        fastest = vg_device_precision(ctx);
        vg_set_precision(ctx, setting);
    }
    vg_ranks_broadcast(ctx, &fastest, sizeof fastest);
    return fastest;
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
        fprintf(stderr, ", but this device computes in %s: %s needs a GPU of sm_80 or later, and NVRTC%s",
                vg_precision_name(used), vg_precision_name(wanted),
                wanted == VG_PRECISION_MIXED ? "; or a CPU with AVX2, or AVX-512 with VNNI" : "");
    fputc('\n', stderr);
    if (used == wanted && used != VG_PRECISION_F32 && strcmp(vg_device_name(ctx), "cuda") == 0)
        warn_of_compiling();
}
