// Takes the place of the file formats in gpu-check, whose machine may lack the headers of the libraries that
// they need.
#include "voxgrad/nn.h"
#include "voxgrad/onnx.h"
#include "voxgrad/safetensors.h"

vg_safetensors *vg_safetensors_open(vg_context *ctx, const char *path) {
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: this build has no file formats", path);
    return NULL;
}

vg_module *vg_onnx_load(vg_context *ctx, const char *path, const vg_onnx_load_options *options) {
    (void)options;
    vg_safetensors_open(ctx, path);
    return NULL;
}

// vg-bench opens a file first, so the rest run only after that error.
vg_onnx_port vg_onnx_input(const vg_module *module, int64_t index) {
    (void)module, (void)index;
    return (vg_onnx_port){0};
}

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
