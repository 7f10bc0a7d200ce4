// Takes the place of io/ in gpu-check, whose machine may lack zlib's and Jansson's headers.
#include "voxgrad/safetensors.h"

static bool refuse(vg_context *ctx, const char *path) {
    return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: this build has no file formats", path);
}

bool vg_safetensors_save(vg_context *ctx, const char *path, const char *const *names, vg_tensors tensors,
                         const vg_safetensors_options *options) {
    (void)names, (void)tensors, (void)options;
    return refuse(ctx, path);
}

vg_safetensors *vg_safetensors_open(vg_context *ctx, const char *path) {
    refuse(ctx, path);
    return NULL;
}

// No file is ever open, so the rest only ever see NULL.
void vg_safetensors_close(vg_safetensors *file) {
    (void)file;
}

int64_t vg_safetensors_count(const vg_safetensors *file) {
    (void)file;
    return 0;
}

const char *vg_safetensors_name(const vg_safetensors *file, int64_t index) {
    (void)file, (void)index;
    return NULL;
}

bool vg_safetensors_has(const vg_safetensors *file, const char *name) {
    (void)file, (void)name;
    return false;
}

vg_tensor vg_safetensors_read(vg_safetensors *file, const char *name) {
    (void)file, (void)name;
    return vg_zeros(NULL, VG_F32, VG_SCALAR);
}
