// The tensors in a file that PyTorch's torch.save has written, usually named .pt or .pth. Nothing in the file
// is ever executed.
//
// A tensor's name is the keys and indices that lead to it through dicts, lists and tuples, joined by dots:
// "state_dict.conv.weight", "optimizer.state.0.exp_avg". A whole nn.Module gives the names of its state dict,
// and a file that is one bare tensor gives the name "tensor". Parameters and subclasses of Tensor are tensors.
// All other objects are passed over.
#ifndef VOXGRAD_PYTORCH_H
#define VOXGRAD_PYTORCH_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// An open file. It belongs to the context, and is closed with it at the latest. The calls that only describe it
// record no error, work while one is recorded, and take NULL for a file with nothing in it.
typedef struct vg_pytorch vg_pytorch;

// Opens a file, lists its tensors, and checks that each lies within its storage. NULL if the file is missing,
// truncated or malformed, or if two tensors would have one name. TorchScript, torch.export's archives and the
// format from before PyTorch 1.6 are refused, with the line of Python that converts them.
VG_API vg_pytorch *vg_pytorch_open(vg_context *ctx, const char *path);

// Closes the file; tensors read from it live on. NULL is ignored.
VG_API void vg_pytorch_close(vg_pytorch *file);

// How many tensors the file holds. One that is reached under several names counts once for each.
VG_API int64_t vg_pytorch_count(const vg_pytorch *file);

// The `index`th name in the order of saving, which lasts while the file is open; NULL if there is no such
// tensor.
VG_API const char *vg_pytorch_name(const vg_pytorch *file, int64_t index);

// True if the file has a tensor of this name.
VG_API bool vg_pytorch_has(const vg_pytorch *file, const char *name);

// Reads a tensor into the current scope, with values of its own whatever storage it shares. float16 and
// bfloat16 become f32, bool u8, int8, int16 and uint16 i32, and uint32 i64. Fails if the name is missing, if
// the data is damaged, or if the tensor cannot be held, as a complex, sparse, quantized or meta tensor cannot;
// the others can still be read.
VG_API vg_tensor vg_pytorch_read(vg_pytorch *file, const char *name);

VG_END_C

#endif
