// Modules: layers and models with named parameters. Names, shapes and initial distributions are PyTorch's.
// A module belongs to its parent or, without one, to the context. Constructors return NULL on failure.
#ifndef VOXGRAD_NN_H
#define VOXGRAD_NN_H

#include "voxgrad/ops.h"

VG_BEGIN_C

typedef struct vg_module vg_module;

// Runs the module in a scope of its own, so that only the result and what the tape needs outlive the call.
VG_API vg_tensor vg_forward(vg_module *module, vg_tensor input);

// Makes vg_forward run the module through vg_checkpoint, which trades a second forward pass for the memory of
// its intermediate results. Fails if the module has no forward function.
VG_API bool vg_module_set_checkpoint(vg_module *module, bool enabled);

// Frees the module with its children and parameters. A module that has a parent is an error; NULL is ignored.
VG_API void vg_module_destroy(vg_module *module);

// Switches the module and all beneath it between training, which is how they start, and evaluation. Batch norm
// and dropout heed this; recording is a separate matter, for vg_no_grad_begin.
VG_API void vg_module_set_training(vg_module *module, bool training);

// False in evaluation, and for NULL.
VG_API bool vg_module_is_training(const vg_module *module);

// ---- Layers: parameters are f32 and drawn from the context's generator ----

typedef struct vg_conv_layer_options {
    int64_t kernel[3]; // D, H, W; required
    vg_conv_options conv;
    bool no_bias;
    uint64_t reserved[8];
} vg_conv_layer_options;

// vg_conv3d with parameters "weight" and "bias".
VG_API vg_module *vg_conv3d_layer(vg_context *ctx, int64_t in_channels, int64_t out_channels,
                                  const vg_conv_layer_options *options);

// vg_conv_transpose3d with parameters "weight" and "bias".
VG_API vg_module *vg_conv_transpose3d_layer(vg_context *ctx, int64_t in_channels, int64_t out_channels,
                                            const vg_conv_layer_options *options);

typedef struct vg_linear_layer_options {
    bool no_bias;
    uint64_t reserved[8];
} vg_linear_layer_options;

// vg_linear with parameters "weight" and "bias".
VG_API vg_module *vg_linear_layer(vg_context *ctx, int64_t in_features, int64_t out_features,
                                  const vg_linear_layer_options *options);

typedef struct vg_instance_norm_layer_options {
    vg_norm_options norm;
    bool affine; // learn "weight" and "bias"
    uint64_t reserved[8];
} vg_instance_norm_layer_options;

// vg_instance_norm over `channels` channels.
VG_API vg_module *vg_instance_norm_layer(vg_context *ctx, int64_t channels,
                                         const vg_instance_norm_layer_options *options);

// vg_leaky_relu as a module.
VG_API vg_module *vg_leaky_relu_layer(vg_context *ctx, double negative_slope);

// Runs `count` modules in turn. They become its children "0", "1" and so on.
VG_API vg_module *vg_sequential(vg_context *ctx, vg_module *const *modules, int64_t count);

typedef struct vg_unet_options {
    int64_t width;   // channels of the first level, doubled at each further one; 16
    int levels;      // 3; input sizes must be multiples of 2^(levels - 1)
    bool checkpoint; // compute most values again in backward: less memory, more time, the same gradients
    uint64_t reserved[16];
} vg_unet_options;

// A U-Net from [N, in_channels, D, H, W] to logits [N, classes, D, H, W]. A stage is twice a 3x3x3 convolution,
// instance norm and leaky ReLU. Its children are "down.i" (stages, of stride 2 after the first), "up.i" (2x2x2
// transposed convolutions), "merge.i" (stages on the concatenation) and "head" (a 1x1x1 convolution).
VG_API vg_module *vg_unet(vg_context *ctx, int64_t in_channels, int64_t classes,
                          const vg_unet_options *options);

// ---- Modules of your own ----

typedef vg_tensor (*vg_forward_function)(vg_module *self, vg_tensor input);

// An empty module that runs `forward`, or only holds others if that is NULL. It keeps a copy of the
// `state_bytes` bytes at `state`.
VG_API vg_module *vg_module_create(vg_context *ctx, vg_forward_function forward, const void *state,
                                   size_t state_bytes);

// The module's copy of its state.
VG_API void *vg_module_state(vg_module *module);

// Makes `child` a part of `parent`, and returns it. Fails if the name is empty, taken or has a dot, or if the
// child has a parent already.
VG_API vg_module *vg_module_add(vg_module *parent, const char *name, vg_module *child);

// Adds a parameter that starts with the values of `initial`, and returns it. Names are as for vg_module_add.
VG_API vg_tensor vg_module_add_parameter(vg_module *module, const char *name, vg_tensor initial);

// The same for a buffer: a tensor of any type that is saved with the parameters, but does not train.
VG_API vg_tensor vg_module_add_buffer(vg_module *module, const char *name, vg_tensor initial);

// The module at a dotted path such as "down.0". Fails if there is none.
VG_API vg_module *vg_module_child(vg_module *module, const char *path);

// ---- Parameters ----

// The parameter or buffer at a dotted path such as "head.weight", which the module owns. Fails if it is
// missing.
VG_API vg_tensor vg_parameter(vg_module *module, const char *path);

// All parameters: a module's own, then its children's. The list lasts until the module gains or loses a part.
VG_API vg_tensors vg_parameters(vg_module *module);

// That list followed by all buffers: what PyTorch calls the state dict.
VG_API vg_tensors vg_module_tensors(vg_module *module);

// The dotted path of item `index` of either list, which lasts as long as they do; NULL on failure.
VG_API const char *vg_parameter_name(vg_module *module, int64_t index);

// Converts all floating-point parameters and buffers to f32 or f64, and drops their gradients. Do this before
// making an optimizer.
VG_API bool vg_module_cast(vg_module *module, vg_dtype dtype);

// Writes parameters and buffers under their paths: as GGUF if `path` ends in ".gguf", which Q4_K weights need,
// else as safetensors. A failure leaves an existing file as it was.
VG_API bool vg_module_save(vg_module *module, const char *path);

// Reads them from such a file, converted to their type; but a layer whose stored weight is Q4_K takes it as it
// is, and is frozen. A missing or extra name or a wrong shape is an error, and changes nothing.
VG_API bool vg_module_load(vg_module *module, const char *path);

VG_END_C

#endif
