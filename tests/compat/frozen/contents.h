// What the stored files hold. Files that are already stored rely on it, so it can only grow.
#ifndef VG_TESTS_COMPAT_FROZEN_CONTENTS_H
#define VG_TESTS_COMPAT_FROZEN_CONTENTS_H

#include "tests/support/support.h"

#define STORED_VALUES VALUES(1.5, -2, 0.25, 1024, 0, -0.125)
#define STORED_SHAPE VG_SHAPE(1, 1, 2, 3)

static const vg_nifti_geometry stored_geometry = {
    .spacing = {0.5, 1, 2}, .sform_code = 1, .sform = {{0, -1, 0, 4}, {0.5, 0, 0, 5}, {0, 0, 2, 6}}};

// The models and checkpoints. logits.npz has each one's output for the images of data.npz.
static const char *const stored_models[] = {"model.safetensors", "quantized.gguf", "tuned.gguf",
                                            "training/checkpoint.safetensors", "finetuning/checkpoint.gguf"};

static inline test_path path_within(const char *folder, const char *name) {
    test_path path;
    assert_true(snprintf(path.text, sizeof path.text, "%s/%s", folder, name) < (int)sizeof path.text);
    return path;
}

static inline vg_tensor logits_of(vg_context *ctx, const char *folder, const char *model) {
    vg_plan plan;
    vg_set_q4k_exact(ctx, true);
    vg_tensor images = vg_npz_read(vg_npz_open(ctx, path_within(folder, "data.npz").text), "images");
    return vg_forward(vg_plan_load(ctx, path_within(folder, model).text, &plan), vg_slice(images, 0, 0, 1, 1));
}

static inline vg_module *small_model(vg_context *ctx) {
    vg_module *model = vg_linear_layer(ctx, 3, 2, NULL);
    vg_assign(vg_parameter(model, "weight"), tensor_of(ctx, VG_F32, VG_SHAPE(2, 3), STORED_VALUES));
    vg_assign(vg_parameter(model, "bias"), vg_zeros(ctx, VG_F32, VG_SHAPE(2)));
    return model;
}

// Gives the small model's output after that many steps.
static inline vg_tensor train_small(vg_context *ctx, vg_module *model, vg_optimizer *optimizer, int steps) {
    vg_tensor input = tensor_of(ctx, VG_F32, VG_SHAPE(2, 3), VALUES(1, 0, 2, 0, -1, 0.5));
    for (int i = 0; i < steps; i++) {
        vg_backward(vg_sum(vg_forward(model, input)));
        vg_optimizer_step(optimizer);
    }
    return vg_forward(model, input);
}

// Files of the small model. outputs.npz has its output with the adapter, and that many steps after each
// checkpoint.
static const char *const small_files[] = {"adapter.safetensors", "sgd.safetensors", "adam.gguf"};
enum { ADAPTER_FILE, SGD_FILE, ADAM_FILE, LATER_STEPS = 4 };

#endif
