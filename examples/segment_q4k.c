// Segments one scan with the Q4_K U-Net that finetune_q4k saved and, if given, its adapter.
#include <voxgrad/voxgrad.h>

int main(int argc, char **argv) {
    if (argc < 4 || argc > 5) {
        fputs("usage: segment_q4k SCAN.nii.gz MASK.nii.gz BASE.gguf [ADAPTER.safetensors]\n", stderr);
        return 2;
    }
    vg_context *ctx = vg_context_create(NULL);
    vg_plan plan;
    vg_module *model = vg_plan_load(ctx, argv[3], &plan);
    if (argc == 5) vg_lora_load(model, argv[4], NULL);

    vg_nifti_geometry geometry;
    vg_tensor scan = vg_nifti_read(ctx, argv[1], &geometry, NULL);
    vg_predict_options options = vg_plan_prediction(&plan);
    vg_nifti_write(vg_predict(model, scan, &geometry, &options), argv[2], &geometry);

    bool ok = vg_ok(ctx);
    if (!ok) fprintf(stderr, "segment_q4k: %s\n", vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok ? 0 : 1;
}
