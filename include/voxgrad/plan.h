// A plan describes a model in full: its network, its preprocessing and its training.
#ifndef VOXGRAD_PLAN_H
#define VOXGRAD_PLAN_H

#include "voxgrad/nn/models.h"
#include "voxgrad/optim.h"
#include "voxgrad/predict.h"

VG_BEGIN_C

// The metadata key under which a file of weights holds its plan.
#define VG_PLAN_KEY "voxgrad.plan"

// Room enough for the text of a plan without class names and regions, and for that of any plan.
#define VG_PLAN_BYTES 8192
#define VG_MAX_PLAN_BYTES 65536

typedef enum vg_network {
    VG_NETWORK_UNET = 0,        // vg_unet, of the plan's width and levels
    VG_NETWORK_IMPORTED = 1,    // from an ONNX file; a file of its weights holds the network too
    VG_NETWORK_STAGED_UNET = 2, // vg_staged_unet, of the plan's architecture
    VG_NETWORK_RESNET = 3,      // vg_resnet, of the plan's width and with a block for each level
} vg_network;

typedef struct vg_plan {
    int64_t channels, classes;
    int64_t width, levels; // of the U-Net. Other networks have no levels, and their width only guides estimates
    int64_t lora_rank;     // of the adapters on its body; 0 for none
    int64_t patch[3];      // like all triples here, along the model's D, H and W
    int64_t batch, steps, seed; // batch and steps are 0 for a model from elsewhere until it is trained here
    double learning_rate, weight_decay; // for AdamW; VG_ZERO is none
    vg_preprocessing preprocessing;
    vg_augmentation augmentation;
    vg_precision precision; // of its training; nothing here applies it, so pass it to vg_set_precision
    vg_network network;
    // What the library puts behind the pointers below lasts as long as the context.
    const char *const *class_names; // NULL, or `classes` names, any of which may be NULL
    // As in vg_predict_options. `classes` still counts the labels of a mask, the background among them.
    bool sigmoid;
    const vg_region *regions;
    int64_t region_count;
    const vg_unet_architecture *architecture; // of a staged U-Net; else NULL
    // NULL, or the label that stands for each class in files, rising from 0. The library's masks, regions and
    // scores go by class; vg_plan_labels gives a mask to save.
    const int64_t *label_values;
    // For classification, no class is the background; for regression, `classes` is 0. See targets.h.
    vg_task task;
    double target_mean, target_deviation; // for regression: the model gives (value - mean) / deviation
    bool deep_supervision; // of a staged U-Net: its coarser heads are trained too. The command applies this
    uint64_t reserved[21];
} vg_plan;

// How many channels the model gives: its classes, its regions, or with `sigmoid` alone all classes but one.
// For regression it is 1.
VG_API int64_t vg_plan_outputs(const vg_plan *plan);

// A mask of classes with the plan's label values in their place: u8, or i32 if one is above 255. Fails if a
// value is no class.
VG_API vg_tensor vg_plan_labels(const vg_plan *plan, vg_tensor mask);

// Gives the plan the set's class names, label values and regions, or none where it has none. `sigmoid` is then
// set just if there are regions.
VG_API bool vg_plan_name_classes(vg_context *ctx, vg_plan *plan, const vg_dataset *dataset);

typedef struct vg_plan_options {
    // What a training step may take on each rank: 4 GiB, or half of vg_device_memory for one rank on a GPU.
    int64_t memory_limit;
    int64_t patch_voxels; // 128^3, or 32^3 for one target per scan: the most that a chosen patch has
    // For a new U-Net: suit the voxel size and the cropping to the data and, unless the plan has `levels`, each
    // stage's strides and kernels too. It becomes a staged U-Net where vg_unet cannot be that network.
    bool by_geometry;
    bool residual; // the same with a residual encoder. Then, as with deep supervision, `levels` is only a limit
    uint64_t reserved[15];
} vg_plan_options;

// Chooses each field that is zero from the survey, by the rules in docs/guides/training.md; the augmentation is
// chosen if all of it is zero. An imported network keeps its patch and preprocessing, and gets no flips. A plan
// in nnU-Net's convention keeps its preprocessing and its flips. A staged U-Net needs its patch. Fails if the
// given fields do not fit each other or the data.
VG_API bool vg_plan_complete(vg_context *ctx, vg_plan *plan, const vg_survey *survey,
                             const vg_plan_options *options);

// A new network for a complete plan; NULL on failure, as for an imported network.
VG_API vg_module *vg_plan_model(vg_context *ctx, const vg_plan *plan);

// AdamW for the model's parameters with the plan's rate and decay: it warms up for 5% of the steps, and then
// falls along a cosine. NULL on failure.
VG_API vg_optimizer *vg_plan_optimizer(vg_context *ctx, const vg_plan *plan, vg_module *model);

// An upper estimate of the memory that a training step takes for each patch of its batch. For an imported
// network it is a rough guess.
VG_API int64_t vg_plan_patch_bytes(const vg_plan *plan);

// The pattern, as in finetune.h, of the network's body: all but its heads. The string is static. NULL for an
// imported network, which has vg_onnx_body.
VG_API const char *vg_plan_body(const vg_plan *plan);

// The options that follow from a plan. Prediction mirrors the axes that training did.
VG_API vg_loader_options vg_plan_loading(const vg_plan *plan);
VG_API vg_predict_options vg_plan_prediction(const vg_plan *plan);

// Writes the plan as JSON with a format version. Fails if that needs more than `capacity` bytes.
VG_API bool vg_plan_to_json(vg_context *ctx, const vg_plan *plan, char *text, size_t capacity);

// Builds the model of a file that has a plan under VG_PLAN_KEY, loads its weights, and fills `plan`. NULL if
// the file has no plan, or one that is malformed or of a later version. A path that ends in ".onnx" is imported
// as by vg_plan_import, with the plan in its metadata. A results folder of nnU-Net is loaded as by
// vg_nnunet_load, if it has just one fold.
VG_API vg_module *vg_plan_load(vg_context *ctx, const char *path, vg_plan *plan);

// Loads a network for segmentation from an ONNX file, and makes `plan` describe it. The caller sets the
// preprocessing that it was trained with, of which `axis_order` is required, and the patch unless the file
// declares it; another patch than the declared one implies `any_size` (onnx.h). The model gives only the file's
// first output, without a final softmax or sigmoid. The latter sets `sigmoid`, as a single output does. NULL,
// with `plan` as it was, unless that is logits for each voxel.
VG_API vg_module *vg_plan_import(vg_context *ctx, const char *path, vg_plan *plan);

// Makes a model from one of those two suit its plan after the patch or the classes have changed. For another
// number of outputs it gets new heads with random weights; make the optimizer afterwards. Fails if the network
// cannot take the patch, or needs a new head and does not end in a plain convolution.
VG_API bool vg_plan_refit(vg_module *model, const vg_plan *plan);

VG_END_C

#endif
