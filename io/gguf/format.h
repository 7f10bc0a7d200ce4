// A GGUF file is, in little-endian with strings as a u64 length and bytes:
//   "GGUF", u32 version, u64 tensor count, u64 key count
//   for each key:    string, u32 value type, value; an array is a u32 value type, a u64 length and its elements
//   for each tensor: string, u32 rank, u64 sizes fastest axis first, u32 tensor type, u64 offset in the data
//   the data, which start at a multiple of the alignment, as does each tensor
#ifndef VG_IO_GGUF_FORMAT_H
#define VG_IO_GGUF_FORMAT_H

#include "io/elements.h"

#define VG_GGUF_MAGIC "GGUF"
#define VG_GGUF_ALIGNMENT_KEY "general.alignment"

// Our own keys. The last two are followed by a tensor's name in the file, and give its true shape and name.
#define VG_GGUF_REVISION_KEY "voxgrad.format_version"
#define VG_GGUF_SHAPE_KEY "voxgrad.shape."
#define VG_GGUF_NAME_KEY "voxgrad.name."

enum {
    VG_GGUF_VERSION = 3,
    VG_GGUF_REVISION = 1, // of the meaning of our own keys
    VG_GGUF_DEFAULT_ALIGNMENT = 32,
    VG_GGUF_LONGEST_KEY = 65535,
    VG_GGUF_LONGEST_HEADER = 128 << 20,
    VG_GGUF_MOST_ENTRIES = 1 << 20 // of tensors, and of keys
};

// The value types that are told apart by name.
enum {
    VG_GGUF_TYPE_U32 = 4,
    VG_GGUF_TYPE_BOOL = 7,
    VG_GGUF_TYPE_STRING = 8,
    VG_GGUF_TYPE_ARRAY = 9,
    VG_GGUF_TYPE_U64 = 10
};

typedef struct vg_gguf_tensor_type {
    const char *name;
    int block_values, block_bytes; // 0 if they are not known
    vg_dtype dtype;                // what it is read as, if it can be
    vg_stored_type stored;         // if a block is one value
} vg_gguf_tensor_type;

// All zeros for a code that is not known.
vg_gguf_tensor_type vg_gguf_tensor_type_of(uint32_t code);

// Negative if the format has no such type.
int vg_gguf_code_of(vg_dtype dtype);

// The shape under which a valid tensor is saved.
vg_shape vg_gguf_stored_shape(vg_dtype dtype, const vg_shape *shape);

#endif
