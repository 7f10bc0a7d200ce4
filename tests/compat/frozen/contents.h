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

// ---- From version 1.1.0 on ----

// planned.npz has each one's output for a fixed patch.
static const char *const planned_models[] = {"folds/fold_1/model.safetensors",
                                             "mixed/checkpoint.safetensors",
                                             "regions.safetensors",
                                             "classifying/checkpoint.safetensors",
                                             "regressor.safetensors",
                                             "exported.onnx",
                                             "imported.gguf",
                                             "nnunet",
                                             "nnunet.gguf"};

static inline vg_tensor planned_logits_of(vg_context *ctx, const char *folder, const char *name) {
    vg_plan plan = {0};
    vg_set_q4k_exact(ctx, true);
    vg_module *model = vg_plan_load(ctx, path_within(folder, name).text, &plan);
    vg_module_set_training(model, false);
    vg_tensor data = vg_npz_read(vg_npz_open(ctx, path_within(folder, "data.npz").text), "images");
    const vg_interpolate_options fit = {.size = {plan.patch[0], plan.patch[1], plan.patch[2]}};
    return vg_forward(model, vg_interpolate(vg_slice(data, 0, 0, 1, 1), &fit));
}

// Gives the output of the averaged weights.
static inline vg_tensor train_and_average(vg_context *ctx, vg_module *model, vg_optimizer *optimizer,
                                          vg_ema *ema) {
    for (int i = 0; i < LATER_STEPS; i++) {
        train_small(ctx, model, optimizer, 1);
        vg_ema_update(ema);
    }
    vg_ema_apply(ema);
    vg_tensor output = train_small(ctx, model, optimizer, 0);
    vg_ema_restore(ema);
    return output;
}

#endif
