// Segments one scan with the Q4_K U-Net that finetune_q4k saved and, if given, its adapter.
#include <voxgrad/voxgrad.h>

// The model's first and last weights tell its channels and classes.
static vg_module *load_unet(vg_context *ctx, const char *path) {
    vg_gguf *file = vg_gguf_open(ctx, path);
    int64_t channels = vg_shape_of(vg_gguf_read(file, "down.0.0.weight")).dims[1];
    int64_t classes = vg_shape_of(vg_gguf_read(file, "head.weight")).dims[0];
    vg_gguf_close(file);
    vg_module *model = vg_unet(ctx, channels, classes, NULL);
    vg_module_load(model, path, NULL);
    return model;
}

// From [C, D, H, W] to classes [1, D, H, W]. As in training, each channel gets mean 0 and variance 1, and the
// model needs sides that are multiples of 4.
static vg_tensor segment(vg_module *model, vg_tensor scan) {
    vg_shape size = vg_shape_of(scan);
    int64_t pads[6] = {0}, crops[6] = {0};
    for (int axis = 0; axis < 3; axis++) {
        pads[2 * axis + 1] = (4 - size.dims[3 - axis] % 4) % 4;
        crops[2 * axis + 1] = -pads[2 * axis + 1];
    }
    vg_tensor batch = vg_reshape(scan, VG_SHAPE(1, size.dims[0], size.dims[1], size.dims[2], size.dims[3]));
    vg_tensor logits =
        vg_forward(model, vg_pad(vg_instance_norm(batch, VG_NONE, VG_NONE, NULL), pads, 6, NULL));
    return vg_cast(vg_argmax(vg_pad(logits, crops, 6, NULL), VG_AXES(1), false), VG_U8);
}

int main(int argc, char **argv) {
    if (argc < 4 || argc > 5) {
        fputs("usage: segment_q4k SCAN.nii.gz MASK.nii.gz BASE.gguf [ADAPTER.safetensors]\n", stderr);
        return 2;
    }
    vg_context *ctx = vg_context_create(NULL);
    vg_set_grad_enabled(ctx, false);
    vg_module *model = load_unet(ctx, argv[3]);
    if (argc == 5) vg_lora_load(model, argv[4], NULL);

    vg_nifti_geometry geometry;
    vg_tensor scan = vg_nifti_read(ctx, argv[1], &geometry, NULL);
    vg_nifti_write(segment(model, scan), argv[2], &geometry);

    bool ok = vg_ok(ctx);
    if (!ok) fprintf(stderr, "segment_q4k: %s\n", vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok ? 0 : 1;
}
