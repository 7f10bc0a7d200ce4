// Networks in the ONNX format. An imported network is an ordinary module: it trains, takes Q4_K and LoRA, is
// saved with vg_module_save, and passes the gradient checker.
#ifndef VOXGRAD_ONNX_H
#define VOXGRAD_ONNX_H

#include "voxgrad/nn/module.h"

VG_BEGIN_C

typedef struct vg_onnx_load_options {
    // Lets inputs have other sizes than the file declares, from the third axis on. That is right for a fully
    // convolutional network, unless its exporter has written sizes into the graph.
    bool any_size;
    uint64_t reserved[16];
} vg_onnx_load_options;

// Builds a module from a file of opset 11 to 26; run it with vg_forward or vg_forward_many. Parameters have the
// file's names, and 16-bit floats become f32. External data must lie beside the file. A model that declares a
// batch of 1 takes any batch. NULL on failure: one error names all operators that are not supported.
VG_API vg_module *vg_onnx_load(vg_context *ctx, const char *path, const vg_onnx_load_options *options);

// Builds an imported module again, from a file that vg_module_save wrote of it, with its Q4_K weights and its
// adapters. The ONNX file is not needed. NULL on failure, and if the file is of another kind of module.
VG_API vg_module *vg_imported_module_load(vg_context *ctx, const char *path);

// True for a module from one of those two. The next three calls describe such a module, and record no error.
VG_API bool vg_module_is_imported(const vg_module *module);

// An input or an output, as the file declares it.
typedef struct vg_onnx_port {
    const char *name; // lasts as long as the module; NULL if there is no such port
    vg_dtype dtype;   // bool is VG_U8; VG_NO_DTYPE if the file does not say
    vg_shape shape;   // a size that may vary is -1, and so is the rank if the file does not say
    uint64_t reserved[8];
} vg_onnx_port;

VG_API vg_onnx_port vg_onnx_input(const vg_module *module, int64_t index);
VG_API vg_onnx_port vg_onnx_output(const vg_module *module, int64_t index);

// The text under `key` in the ONNX file's metadata, which lasts as long as the module; NULL if there is none.
VG_API const char *vg_onnx_metadata(const vg_module *module, const char *key);

// The `index`th, in alphabetical order, of the operators that an imported module runs; NULL after the last.
// `nodes`, which may be NULL, gets how often it occurs. Constants are folded by then, and what an exporter has
// expanded is one operator again, such as "voxgrad.GroupNorm". The string is static.
VG_API const char *vg_onnx_used_operator(const vg_module *module, int64_t index, int64_t *nodes);

// The pattern, as in finetune.h, of an imported module's body: its 3D convolutions and linear layers, but for
// the last one before each output. It lasts as long as the module. NULL, with an error, if it would be empty.
VG_API const char *vg_onnx_body(vg_module *module);

// Gives the first output another number of classes, by drawing the layer that computes it anew. Make the
// optimizer afterwards. Fails unless that output comes straight from a convolution or, if it is [N, classes],
// from a linear layer.
VG_API bool vg_onnx_replace_head(vg_module *module, int64_t outputs);

// The name of the `index`th operator that is supported, such as "Conv"; NULL after the last. The string is
// static.
VG_API const char *vg_onnx_operator(int64_t index);

typedef struct vg_onnx_save_options {
    const char *const *metadata; // key, value, key, value, ..., NULL
    // A name for each port, and then NULL. An imported module keeps its own. Any other has "input" and
    // "output", or with several "input_0", "input_1" and so on.
    const char *const *input_names, *const *output_names;
    bool fixed_sizes; // the file takes only the examples' sizes, where it would leave the batch and sides open
    uint64_t reserved[16];
} vg_onnx_save_options;

// Writes what the module computes in evaluation as ONNX, of opset 18 unless an operator needs a later one.
// Parameters are named by their paths, adapters are merged in and Q4_K is expanded. Neither the module nor the
// generator changes, and a failure leaves an existing file as it was.
//
// An imported module needs no examples, and keeps its file's types and metadata. Any other needs an example of
// each input, of which only the type and the shape matter. Its forward function is called many times, with
// other sizes too and without computing anything. A size stays fixed unless one graph fits all of those calls.
// Fails if that function draws random numbers, or reads values that depend on the inputs, as vg_item and the
// kernels of custom ops do. Fails too if the file would exceed 2 GiB.
VG_API bool vg_onnx_save(vg_module *module, const char *path, vg_tensors examples,
                         const vg_onnx_save_options *options);

VG_END_C

#endif
