// The ends of an imported network, for those who use it to label voxels.
#ifndef VG_NN_ONNX_HEAD_H
#define VG_NN_ONNX_HEAD_H

#include "io/file.h"
#include "nn/module.h"

// Like vg_onnx_load, but keeps only the first output and the layers behind it. A model that declares a fixed
// batch takes any, or is refused.
vg_module *vg_import_first_output(const vg_file *file);

// Lets an imported module take other sizes than it declares.
void vg_allow_any_size(vg_module *module);

typedef enum vg_ending { VG_ENDS_IN_LOGITS, VG_ENDS_IN_SOFTMAX, VG_ENDS_IN_SIGMOID } vg_ending;

// Takes a final sigmoid, or a softmax over the second axis, away, and says which it was. Fails, naming the
// operator, if the first output still passes through one that makes probabilities or labels. If it now ends in
// a convolution of single voxels, that becomes the module's `head`.
bool vg_end_in_logits(const vg_file *file, vg_module *module, vg_ending *ending);

// The number of channels that the first convolution gives; 0 if there is none.
int64_t vg_stem_width(const vg_module *module);

// The number of channels that the first convolution takes; 0 if there is none, or it does not read the input.
int64_t vg_stem_channels(const vg_module *module);

// Gives the convolution that computes the first output `channels` channels, with new random weights. The module
// is a U-Net, a ResNet or imported. Fails if an imported one does not end in a plain convolution or,
// as a classifier, in a linear layer.
bool vg_replace_head(vg_module *module, const char *caller, int64_t channels);

#endif
