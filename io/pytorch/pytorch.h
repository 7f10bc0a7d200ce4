// What the rest of the library may ask about PyTorch's files, beyond the public calls.
#ifndef VG_IO_PYTORCH_PYTORCH_H
#define VG_IO_PYTORCH_PYTORCH_H

#include "io/pytorch/pickle.h"
#include "voxgrad/pytorch.h"

// True if the file's first bytes make it one for vg_pytorch_open, either to read or to refuse with advice: a
// zip archive, PyTorch's legacy format, or a Git LFS pointer. False if it cannot be read. Records no error.
bool vg_pytorch_recognizes(const char *path);

// Gives the shape and the type that vg_pytorch_read would, without reading. False if there is no such tensor or
// it cannot be held; vg_pytorch_read then says why. Records no error.
bool vg_pytorch_describe(const vg_pytorch *file, const char *name, vg_shape *shape, vg_dtype *dtype);

// Reads the saved object again, for what it holds beside tensors. Must be followed by vg_pickle_free, even if
// it fails.
bool vg_pytorch_unpickle(const vg_pytorch *file, vg_pickle *pickle);

#endif
