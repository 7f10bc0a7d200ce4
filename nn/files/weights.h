// Files of weights in any format: GGUF by the path's extension, and else PyTorch's or safetensors by the
// content.
#ifndef VG_NN_FILES_WEIGHTS_H
#define VG_NN_FILES_WEIGHTS_H

#include "io/file.h"
#include "voxgrad/gguf.h"
#include "voxgrad/nn.h"
#include "voxgrad/pytorch.h"
#include "voxgrad/safetensors.h"

// Loading a module passes over the tensors whose names start with this.
#define VG_EXTRA_PREFIX "voxgrad.training."

// And over this one, in which an imported module keeps its program; see vg_store_program.
#define VG_NETWORK_TENSOR "voxgrad.network"

// vg_module_save with further tensors. The file does not become the base of a finetuning.
bool vg_save_with_extras(vg_module *module, const char *caller, const char *path,
                         const vg_save_options *options, const char *const *names, vg_tensors extras);

// Notes the parameters as the base of a finetuning; given `loaded`, only those for which it is not VG_NONE.
void vg_mark_base(const vg_module *module, const vg_tensor *loaded);

// At most one is open.
typedef struct vg_weight_file {
    vg_safetensors *safetensors;
    vg_gguf *gguf;
    vg_pytorch *pytorch; // which has no metadata
} vg_weight_file;

vg_weight_file vg_weight_file_open(vg_context *ctx, const char *path);
void vg_weight_file_close(vg_weight_file file);
const char *vg_weight_file_name(vg_weight_file file, int64_t index); // NULL after the last
vg_tensor vg_weight_file_read(vg_weight_file file, const char *name);
const char *vg_weight_file_metadata(vg_weight_file file, const char *key);

// Fails if the file is too small for `count` weights in any type. That keeps a size in it, such as a width,
// from reserving memory that it could never fill. `what` needs the weights.
bool vg_check_room_for_weights(const vg_file *file, vg_weight_file stored, const char *what, double count);

#endif
