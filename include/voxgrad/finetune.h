// Finetuning: freezing parameters, quantizing layers to Q4_K, and low-rank adapters (LoRA).
//
// A pattern selects parameters by their path. `*` stands for any text and `|` separates alternatives; a pattern
// that matches a module's path selects all beneath it: "down|merge.*.0", "*.bias". An alternative that selects
// nothing is an error. A call that fails changes nothing.
//
// The layers meant below are the selected weights of linear, convolution and transposed convolution layers, and
// those from vg_module_add_weight. An alternative that selects none of these takes the plain parameters of rank
// 2 or 5 instead. An op that cannot take such a parameter as Q4_K, or cannot apply its adapter, fails.
#ifndef VOXGRAD_FINETUNE_H
#define VOXGRAD_FINETUNE_H

#include "voxgrad/nn.h"

VG_BEGIN_C

// The selected parameters. The list lasts as long as the module.
VG_API vg_tensors vg_select_parameters(vg_module *module, const char *pattern);

// Freezes the selected parameters, or lets them train. Q4_K weights stay frozen.
VG_API bool vg_module_set_trainable(vg_module *module, const char *pattern, bool trainable);

// ---- Quantizing ----

typedef struct vg_quantized_layer {
    const char *name; // the path of its weight
    vg_shape shape;
    int64_t bytes_before, bytes;
    double rms_error, largest_error;
    double relative_error; // rms_error over the weights' own root mean square
    uint64_t reserved[8];
} vg_quantized_layer;

typedef struct vg_quantize_report {
    const vg_quantized_layer *layers;
    int64_t count;
    int64_t bytes_before, bytes; // over those layers
    uint64_t reserved[8];
} vg_quantize_report;

typedef struct vg_quantize_options {
    uint64_t reserved[16];
} vg_quantize_options;

// Turns the layers' weights into Q4_K, unless they are so already, and freezes their biases. A weight that
// vg_q4k_quantize refuses is an error that names it. The report lasts until the module is quantized again or
// ends; NULL on failure.
VG_API const vg_quantize_report *vg_module_quantize(vg_module *module, const char *pattern,
                                                    const vg_quantize_options *options);

// Prints a table of the layers' sizes and errors; NULL is ignored.
VG_API void vg_quantize_report_print(const vg_quantize_report *report, FILE *stream);

// Turns every Q4_K weight back into floating point. They stay frozen.
VG_API bool vg_module_dequantize(vg_module *module);

// ---- LoRA: a layer computes as if its weight were weight + alpha / rank * B A ----

typedef struct vg_lora_options {
    int64_t rank; // 8; per group of a grouped convolution
    double alpha; // the rank
    uint64_t reserved[8];
} vg_lora_options;

// Freezes the layers, and gives each the parameters "lora_A" and "lora_B" and the buffer "lora_alpha". B starts
// at zero, so the output does not change yet. Fails if a layer has an adapter. Make the optimizer afterwards.
// For a weight that is not called "weight", these names end in "_" and its name, as in "lora_A_query". From
// then on vg_linear, vg_conv3d and vg_conv_transpose3d apply the adapter wherever they get the weight. Outside
// a forward function, vg_read and vg_detach still give the weight's own values.
VG_API bool vg_lora_add(vg_module *module, const char *pattern, const vg_lora_options *options);

// Saves what the base lacks: the adapters, the buffers, the parameters that train, and any other that has
// changed since the base was loaded, saved or quantized. The format is that of vg_module_save.
VG_API bool vg_lora_save(vg_module *module, const char *path, const vg_save_options *options);

// Loads such a file into a base model, adding the adapters that it lacks. A Q4_K weight that the file has in
// floating point becomes that. An empty file, a name that the model does not have, a wrong shape, or an adapter
// in the model that the file lacks is an error.
VG_API bool vg_lora_load(vg_module *module, const char *path, const vg_load_options *options);

// Takes the adapters away without merging them, so that the base can take others. Other parameters keep their
// values. Fails if there is no adapter.
VG_API bool vg_lora_remove(vg_module *module);

// Adds each adapter to its layer's weight and removes it; an optimizer that held it cannot step any more. A
// Q4_K weight becomes floating-point, since rounding to 4 bits could undo a small change. Fails if there is no
// adapter.
VG_API bool vg_lora_merge(vg_module *module);

VG_END_C

#endif
