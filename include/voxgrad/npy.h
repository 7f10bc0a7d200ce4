// NumPy's files: .npy holds one array, and .npz named ones in a zip archive.
//
// Reading takes either byte order, and C or Fortran order. float32, float64, uint8, int32 and int64 keep their
// type; float16 becomes f32, bool u8, int8, int16 and uint16 i32, and uint32 and uint64 i64. Other types, such
// as pickled objects and records, are an error, as is a uint64 value from 2^63 on.
#ifndef VOXGRAD_NPY_H
#define VOXGRAD_NPY_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// Reads an .npy file into the current scope. Fails if it is missing, truncated or malformed.
VG_API vg_tensor vg_npy_read(vg_context *ctx, const char *path);

// Writes a tensor of any type but q4_k as an .npy file. A failure leaves an existing file as it was.
VG_API bool vg_npy_write(vg_tensor tensor, const char *path);

// An open .npz file. It belongs to the context, and is closed with it at the latest. The calls that only
// describe it record no error, work while one is recorded, and take NULL for a file with nothing in it.
typedef struct vg_npz vg_npz;

// Opens a file and checks its directory. NULL if it is missing, truncated or malformed.
VG_API vg_npz *vg_npz_open(vg_context *ctx, const char *path);

// Closes the file; tensors read from it live on. NULL is ignored.
VG_API void vg_npz_close(vg_npz *file);

// How many arrays the file holds.
VG_API int64_t vg_npz_count(const vg_npz *file);

// The `index`th name, without ".npy", which lasts while the file is open; NULL if there is no such array.
VG_API const char *vg_npz_name(const vg_npz *file, int64_t index);

// True if the file has an array of this name.
VG_API bool vg_npz_has(const vg_npz *file, const char *name);

// Reads an array into the current scope, with no memory of its size but the result. Fails if the name is
// missing, the type cannot be held, or the bytes do not match their checksum.
VG_API vg_tensor vg_npz_read(vg_npz *file, const char *name);

typedef struct vg_npz_options {
    bool compressed; // as numpy.savez_compressed
    uint64_t reserved[8];
} vg_npz_options;

// Writes tensors of any type but q4_k under distinct UTF-8 `names`, one for each. A failure leaves an existing
// file as it was.
VG_API bool vg_npz_save(vg_context *ctx, const char *path, const char *const *names, vg_tensors tensors,
                        const vg_npz_options *options);

VG_END_C

#endif
