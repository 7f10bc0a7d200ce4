// Takes the place of the file formats in gpu-check, whose machine may lack zlib's and Jansson's headers.
#include "voxgrad/nn.h"
#include "voxgrad/safetensors.h"

vg_safetensors *vg_safetensors_open(vg_context *ctx, const char *path) {
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: this build has no file formats", path);
    return NULL;
}

// vg-bench opens a file first, so the rest run only after that error.
void vg_safetensors_close(vg_safetensors *file) {
    (void)file;
}

int64_t vg_safetensors_count(const vg_safetensors *file) {
    (void)file;
    return 0;
}

vg_tensor vg_safetensors_read(vg_safetensors *file, const char *name) {
    (void)file, (void)name;
    return vg_zeros(NULL, VG_F32, VG_SCALAR);
}

bool vg_module_load(vg_module *module, const char *path, const vg_load_options *options) {
    (void)module, (void)path, (void)options;
    return false;
}
