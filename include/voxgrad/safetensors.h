// Named tensors in the safetensors format.
#ifndef VOXGRAD_SAFETENSORS_H
#define VOXGRAD_SAFETENSORS_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// An open file. It belongs to the context, and is closed with it at the latest. The calls that only describe it
// record no error, work while one is recorded, and take NULL for a file with nothing in it.
typedef struct vg_safetensors vg_safetensors;

// Opens a file and checks its whole header against its size. NULL if it is missing, truncated or malformed.
VG_API vg_safetensors *vg_safetensors_open(vg_context *ctx, const char *path);

// Closes the file; tensors read from it live on. NULL is ignored.
VG_API void vg_safetensors_close(vg_safetensors *file);

// How many tensors the file holds.
VG_API int64_t vg_safetensors_count(const vg_safetensors *file);

// The header's `index`th name, which lasts while the file is open; NULL if there is no such tensor.
VG_API const char *vg_safetensors_name(const vg_safetensors *file, int64_t index);

// True if the file has a tensor of this name.
VG_API bool vg_safetensors_has(const vg_safetensors *file, const char *name);

// Reads a tensor into the current scope. F16 and BF16 become f32, BOOL u8, I8, I16 and U16 i32, and U32 i64.
// Fails if the name is missing or its type cannot be held.
VG_API vg_tensor vg_safetensors_read(vg_safetensors *file, const char *name);

// The text stored under `key` in the file's metadata, which lasts while the file is open; NULL if none.
VG_API const char *vg_safetensors_metadata(const vg_safetensors *file, const char *key);

// The `index`th key of the metadata; NULL after the last.
VG_API const char *vg_safetensors_metadata_key(const vg_safetensors *file, int64_t index);

typedef struct vg_safetensors_options {
    const char *const *metadata; // key, value, key, value, ..., NULL
    uint64_t reserved[8];
} vg_safetensors_options;

// Writes tensors under distinct UTF-8 `names`, one for each. A failure leaves an existing file as it was.
VG_API bool vg_safetensors_save(vg_context *ctx, const char *path, const char *const *names, vg_tensors tensors,
                                const vg_safetensors_options *options);

VG_END_C

#endif
