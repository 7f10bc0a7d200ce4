// Modules: layers and models with named parameters. Names, shapes and initial distributions are PyTorch's.
// A module belongs to its parent or, without one, to the context. Constructors return NULL on failure.
#ifndef VOXGRAD_NN_MODULE_H
#define VOXGRAD_NN_MODULE_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

typedef struct vg_module vg_module;

// Runs the module in a scope of its own, so that only the result and what the tape needs outlive the call.
VG_API vg_tensor vg_forward(vg_module *module, vg_tensor input);

// The same for a module with any number of inputs and outputs. `outputs` gets the first `output_count` results,
// or on failure failed tensors. An input after the first may be VG_NONE, if the module allows for that.
// vg_forward takes any module with one input, and gives its first result.
VG_API bool vg_forward_many(vg_module *module, vg_tensors inputs, vg_tensor *outputs, int64_t output_count);

// How many tensors the module takes; 0 for NULL, and for one that only holds others.
VG_API int64_t vg_module_input_count(const vg_module *module);

// How many it gives, likewise.
VG_API int64_t vg_module_output_count(const vg_module *module);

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

// Runs `count` modules in turn. They become its children "0", "1" and so on; vg_module_add appends more. The
// sequence takes what its first child takes, and gives what its last gives. In between, a child gets as many of
// the results before it as it takes, from the first on.
VG_API vg_module *vg_sequential(vg_context *ctx, vg_module *const *modules, int64_t count);

// Prints the tree of modules with their kinds, and their parameters' count and bytes. Given an `example` input
// and not VG_NONE, it also shows output shapes, from a forward pass that changes nothing.
VG_API bool vg_module_summary(vg_module *module, vg_tensor example, FILE *stream);

// The same with an example of each of the module's inputs, or with none.
VG_API bool vg_module_summary_many(vg_module *module, vg_tensors examples, FILE *stream);

// While this is on, random tensors, and so the weights of new layers, are drawn only when they are first used.
// Turn it on to build a model that is about to be loaded: weights that a file replaces then cost neither time
// nor memory. All values, and the generator's later draws, stay what they would have been. Returns the setting
// that it replaces.
VG_API bool vg_set_lazy_init(vg_context *ctx, bool enabled);

// ---- Modules of your own ----

typedef vg_tensor (*vg_forward_function)(vg_module *self, vg_tensor input);

// An empty module that runs `forward`, or only holds others if that is NULL. It keeps a copy of the
// `state_bytes` bytes at `state`.
VG_API vg_module *vg_module_create(vg_context *ctx, vg_forward_function forward, const void *state,
                                   size_t state_bytes);

// Sets every one of `outputs`. To fail, it calls vg_fail.
typedef void (*vg_forward_many_function)(vg_module *self, const vg_tensor *inputs, vg_tensor *outputs);

// Like vg_module_create, for a module with these numbers of inputs and outputs, each from 1 to 65,536.
VG_API vg_module *vg_module_create_many(vg_context *ctx, vg_forward_many_function forward, int64_t input_count,
                                        int64_t output_count, const void *state, size_t state_bytes);

// Names the module's kind for vg_module_summary, in up to 31 bytes, and returns the module.
VG_API vg_module *vg_module_set_kind(vg_module *module, const char *kind);

// The module's copy of its state.
VG_API void *vg_module_state(vg_module *module);

// Makes `child` a part of `parent`, and returns it. Fails if the name is empty, taken or has one of .|*!, or if
// the child has a parent already.
VG_API vg_module *vg_module_add(vg_module *parent, const char *name, vg_module *child);

// Adds a parameter that starts with the values of `initial`, and returns it. Names are as for vg_module_add.
VG_API vg_tensor vg_module_add_parameter(vg_module *module, const char *name, vg_tensor initial);

// The op that takes a weight.
typedef enum vg_weight_use {
    VG_WEIGHT_LINEAR = 0,
    VG_WEIGHT_CONV = 1,
    VG_WEIGHT_CONV_TRANSPOSE = 2,
} vg_weight_use;

typedef struct vg_weight_options {
    vg_weight_use use;
    int64_t groups; // of a convolution; 1
    vg_tensor bias; // a parameter of the model that is frozen along with the weight, or VG_NONE
    uint64_t reserved[8];
} vg_weight_options;

// The same for a parameter that the forward function passes only as the weight of that op. It can then be
// quantized and adapted like a layer's (finetune.h), with no change to the forward function. Fails unless
// its shape suits the op. NULL options mean a linear weight.
VG_API vg_tensor vg_module_add_weight(vg_module *module, const char *name, vg_tensor initial,
                                      const vg_weight_options *options);

// Like vg_module_add_parameter, for a buffer: a tensor of any type that is saved with the parameters, but does
// not train.
VG_API vg_tensor vg_module_add_buffer(vg_module *module, const char *name, vg_tensor initial);

// Ties weights: makes the dotted `path` another name of the parameter or buffer at `source`, and returns that.
// A tensor that was at `path` must be of the same kind and shape, and its handle dies unless it has another
// name. A tied tensor is listed, trained and saved once, under the path that comes first in the list, and
// patterns and files may use any of its names. Fails if either has an adapter. Do this before making an
// optimizer.
VG_API vg_tensor vg_module_tie(vg_module *module, const char *path, const char *source);

// The module at a dotted path such as "down.0". Fails if there is none.
VG_API vg_module *vg_module_child(vg_module *module, const char *path);

// How many children the module itself has; 0 for NULL.
VG_API int64_t vg_module_child_count(const vg_module *module);

// Child `index`, in the order in which they were added. Fails if there is none.
VG_API vg_module *vg_module_child_at(vg_module *module, int64_t index);

// That child's name, which lasts as long as the module; NULL on failure.
VG_API const char *vg_module_child_name(const vg_module *module, int64_t index);

// ---- Parameters ----

// The parameter or buffer at a dotted path such as "head.weight", which the module owns. Fails if it is
// missing.
VG_API vg_tensor vg_parameter(vg_module *module, const char *path);

// All parameters: a module's own, then its children's. The list lasts as long as the module, but does
// not follow when that gains or loses a part.
VG_API vg_tensors vg_parameters(vg_module *module);

// That list followed by all buffers: what PyTorch calls the state dict.
VG_API vg_tensors vg_module_tensors(vg_module *module);

// The dotted path of item `index` of either list, which lasts as long as they do; NULL on failure.
VG_API const char *vg_parameter_name(vg_module *module, int64_t index);

// Converts all floating-point parameters and buffers to f32 or f64, and drops their gradients. Do this before
// making an optimizer.
VG_API bool vg_module_cast(vg_module *module, vg_dtype dtype);

typedef struct vg_save_options {
    const char *const *metadata; // key, value, key, value, ..., NULL
    uint64_t reserved[8];
} vg_save_options;

// Writes parameters and buffers under their paths: as GGUF if `path` ends in ".gguf", which Q4_K weights need,
// else as safetensors. A failure leaves an existing file as it was.
VG_API bool vg_module_save(vg_module *module, const char *path, const vg_save_options *options);

// A name in the file loses `prefix`, is renamed, and is then compared with `skip` and the module's paths.
typedef struct vg_load_options {
    const char *skip;   // a pattern, as in finetune.h, of tensors to ignore in the module and in the file
    const char *prefix; // such as "state_dict."; names that do not start with it are ignored
    // From, to, from, to, ..., NULL. Each replaces whole parts between dots, wherever they are in a name: with
    // "net.0" and "stem", "net.0.bias" becomes "stem.bias". An empty `to` drops the parts. Where several fit,
    // the first wins. One that fits no name is an error.
    const char *const *rename;
    bool lenient; // passes over missing, extra and misshapen tensors, unless that leaves nothing to load
    uint64_t reserved[5];
} vg_load_options;

// Reads them from such a file, or from one of torch.save (pytorch.h) under any name, converted to their type;
// but a layer whose stored weight is Q4_K takes it as it is, and is frozen. Missing and extra names and wrong
// shapes are one error, which lists them. Differing values under the names of a tied tensor are an error too. A
// failure changes nothing.
VG_API bool vg_module_load(vg_module *module, const char *path, const vg_load_options *options);

typedef enum vg_mismatch_kind {
    VG_MISMATCH_MISSING = 0, // the module has the tensor, and the file does not
    VG_MISMATCH_EXTRA = 1,   // the other way round
    VG_MISMATCH_SHAPE = 2,
} vg_mismatch_kind;

typedef struct vg_mismatch {
    vg_mismatch_kind kind;
    bool is_buffer;
    const char *name;        // the path that the tensor has in the module, or would have
    const char *stored_name; // in the file; NULL if it is missing
    vg_shape shape;          // in the module, unless it is extra
    vg_shape stored_shape;   // in the file, for VG_MISMATCH_SHAPE only
    uint64_t reserved[4];
} vg_mismatch;

typedef struct vg_load_report {
    const vg_mismatch *mismatches; // the extra ones in the file's order, then the others in the module's
    int64_t count;
    int64_t missing, extra, misshapen; // which add up to `count`
    int64_t matched;                   // the module's tensors that the file has in the right shape
    uint64_t reserved[8];
} vg_load_report;

// How the file compared with the module in the last vg_module_load or vg_lora_load, whether that succeeded or
// not; NULL if it failed before comparing them. The report lasts until the next load. Works while an error is
// recorded.
VG_API const vg_load_report *vg_module_load_report(const vg_module *module);

// Prints the counts, and a line for each mismatch; NULL is ignored.
VG_API void vg_load_report_print(const vg_load_report *report, FILE *stream);

// Makes the module read the parameters and buffers of `source`, a module of another context that was built in
// the same way, without a copy: then each context can predict on a thread of its own. No other thread may use
// either context during this call. The module keeps the present values, even if `source` changes or its context
// ends; a write to them goes to a copy. A layer takes a Q4_K weight as it does on loading. Any other difference
// in names, shapes or types is an error in the module's context, and changes nothing.
VG_API bool vg_module_share(vg_module *module, vg_module *source);

// Copies the text that a file of weights has under `key` in its metadata. Fails if there is none, or if it
// needs more than `capacity` bytes.
VG_API bool vg_read_metadata(vg_context *ctx, const char *path, const char *key, char *text, size_t capacity);

VG_END_C

#endif
