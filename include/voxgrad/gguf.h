// Named tensors in ggml's GGUF format, which can hold Q4_K weights.
#ifndef VOXGRAD_GGUF_H
#define VOXGRAD_GGUF_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// An open file. It belongs to the context, and is closed with it at the latest. The calls that only describe it
// record no error, work while one is recorded, and take NULL for a file with nothing in it.
typedef struct vg_gguf vg_gguf;

// Maps a file of version 2 or 3 and checks its whole header against its size. NULL if it is missing, truncated
// or malformed. Tensors of types that cannot be read do not keep it from opening.
VG_API vg_gguf *vg_gguf_open(vg_context *ctx, const char *path);

// Closes the file; tensors read from it live on. NULL is ignored.
VG_API void vg_gguf_close(vg_gguf *file);

// How many tensors the file holds.
VG_API int64_t vg_gguf_count(const vg_gguf *file);

// The header's `index`th name, which lasts while the file is open; NULL if there is no such tensor.
VG_API const char *vg_gguf_name(const vg_gguf *file, int64_t index);

// True if the file has a tensor of this name.
VG_API bool vg_gguf_has(const vg_gguf *file, const char *name);

// Copies a tensor into the current scope, slowest axis first. F32, F64, I32, I64 and Q4_K keep their type; F16
// and BF16 become f32, and I8 and I16 i32. Fails if the name is missing, the type is any other, a Q4_K scale is
// not finite, or the file has shrunk.
VG_API vg_tensor vg_gguf_read(vg_gguf *file, const char *name);

// ---- Metadata: all that these calls return lasts while the file is open ----

// The text stored under `key`; NULL if there is none, or the value is no string.
VG_API const char *vg_gguf_metadata(const vg_gguf *file, const char *key);

// The `index`th key; NULL after the last.
VG_API const char *vg_gguf_metadata_key(const vg_gguf *file, int64_t index);

typedef enum vg_gguf_kind {
    VG_GGUF_ABSENT = 0,
    VG_GGUF_INTEGER = 1, // of any width, signed or not
    VG_GGUF_REAL = 2,
    VG_GGUF_BOOL = 3,
    VG_GGUF_STRING = 4,
    VG_GGUF_ARRAY = 5,
} vg_gguf_kind;

// Fields that do not apply to the kind are zero.
typedef struct vg_gguf_value {
    vg_gguf_kind kind;
    uint32_t element_type; // private
    const void *elements;  // private
    double number;         // an integer, real or bool
    int64_t integer;       // an integer or bool, exactly; cast it to uint64_t for values from 2^63 on
    const char *text;      // a string, with a NUL added
    int64_t length;        // the bytes of a string, or the elements of an array
    uint64_t reserved[2];
} vg_gguf_value;

// The value of any type under `key`; absent if there is none.
VG_API vg_gguf_value vg_gguf_metadata_value(const vg_gguf *file, const char *key);

// An array's `index`th element, which may be an array itself; absent if there is none.
VG_API vg_gguf_value vg_gguf_element(vg_gguf_value array, int64_t index);

// ---- Saving ----

typedef struct vg_gguf_options {
    const char *const *metadata; // key, value, key, value, ..., NULL; keys are ASCII and values UTF-8
    int64_t alignment;           // of each tensor in the file: a power of two from 8 to 2^21; default 32
    uint64_t reserved[8];
} vg_gguf_options;

// Writes tensors of any type but u8 under distinct UTF-8 `names`, one for each. Shapes and names that GGUF has
// no room for go into the metadata, from where vg_gguf_open restores them. A failure leaves an existing file as
// it was.
VG_API bool vg_gguf_save(vg_context *ctx, const char *path, const char *const *names, vg_tensors tensors,
                         const vg_gguf_options *options);

VG_END_C

#endif
