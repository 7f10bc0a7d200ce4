// A plan describes a segmentation model in full: its U-Net, its preprocessing and its training.
#ifndef VOXGRAD_PLAN_H
#define VOXGRAD_PLAN_H

#include "voxgrad/optim.h"
#include "voxgrad/predict.h"

VG_BEGIN_C

// The metadata key under which a file of weights holds its plan, and room enough for any plan as text.
#define VG_PLAN_KEY "voxgrad.plan"
#define VG_PLAN_BYTES 8192

typedef struct vg_plan {
    int64_t channels, classes;
    int64_t width, levels; // of the U-Net
    int64_t lora_rank;     // of the adapters on its body; 0 for none
    int64_t patch[3];
    int64_t batch, steps, seed;
    double learning_rate, weight_decay; // for AdamW; VG_ZERO is none
    vg_preprocessing preprocessing;
    vg_augmentation augmentation;
    vg_precision precision; // of its training; nothing here applies it, so pass it to vg_set_precision
    uint64_t reserved[31];
} vg_plan;

typedef struct vg_plan_options {
    // What a training step may take on each rank: 4 GiB, or half of vg_device_memory for one rank on a GPU.
    int64_t memory_limit;
    int64_t patch_voxels; // 128^3: the most that a chosen patch has
    uint64_t reserved[16];
} vg_plan_options;

// Chooses each field that is zero from the survey, by the rules in docs/command.md; the augmentation is chosen
// if all of it is zero. Fails if the given fields do not fit each other or the data.
VG_API bool vg_plan_complete(vg_context *ctx, vg_plan *plan, const vg_survey *survey,
                             const vg_plan_options *options);

// A new model for a complete plan; NULL on failure.
VG_API vg_module *vg_plan_model(vg_context *ctx, const vg_plan *plan);

// AdamW for the model's parameters with the plan's rate and decay: it warms up for 5% of the steps, and then
// falls along a cosine. NULL on failure.
VG_API vg_optimizer *vg_plan_optimizer(vg_context *ctx, const vg_plan *plan, vg_module *model);

// An upper estimate of the memory that a training step takes for each patch of its batch.
VG_API int64_t vg_plan_patch_bytes(const vg_plan *plan);

// The pattern, as in finetune.h, of the model's body: all but its head. The string is static.
VG_API const char *vg_plan_body(const vg_plan *plan);

// The options that follow from a plan. Prediction mirrors the axes that training did.
VG_API vg_loader_options vg_plan_loading(const vg_plan *plan);
VG_API vg_predict_options vg_plan_prediction(const vg_plan *plan);

// Writes the plan as JSON with a format version. Fails if that needs more than `capacity` bytes.
VG_API bool vg_plan_to_json(vg_context *ctx, const vg_plan *plan, char *text, size_t capacity);

// Builds the model of a file that has a plan under VG_PLAN_KEY, loads its weights, and fills `plan`. NULL if
// the file has no plan, or one that is malformed or of a later version.
VG_API vg_module *vg_plan_load(vg_context *ctx, const char *path, vg_plan *plan);

VG_END_C

#endif
