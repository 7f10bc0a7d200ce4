// Writes what torch.save would for dicts and tuples of texts, integers and f32 tensors. For {"step": 3}:
//
//   vg_pytorch_begin(&writer, file, 0);
//   vg_pickle_begin_dict(&writer);
//   vg_pickle_text(&writer, "step");
//   vg_pickle_integer(&writer, 3);
//   vg_pickle_end_dict(&writer);
//   vg_pytorch_end(&writer);
//
// As with io/output.h, each step does nothing once an error is recorded, and only the last needs checking.
#ifndef VG_IO_PYTORCH_WRITER_H
#define VG_IO_PYTORCH_WRITER_H

#include "io/pytorch/growing.h"
#include "io/zip/zip.h"

typedef struct vg_pytorch_writer {
    vg_output output;
    vg_growing pickle; // goes into the file after the storages
    vg_zip_entry *entries;
    char (*names)[32];
    int64_t count;
} vg_pytorch_writer;

// For a file with at most this many storages. Must be followed by vg_pytorch_end in the same scope, even if it
// fails.
void vg_pytorch_begin(vg_pytorch_writer *writer, const vg_file *file, int64_t storages);

// Puts the file in place and returns true or, if an error is recorded, discards it.
bool vg_pytorch_end(vg_pytorch_writer *writer);

// Writes the tensor's values as f32, and returns the key by which any number of tensors can share them.
int64_t vg_pytorch_add_storage(vg_pytorch_writer *writer, vg_tensor values);

// The tensor is row-major, and covers the whole storage.
void vg_pickle_tensor(vg_pytorch_writer *writer, int64_t storage, vg_shape shape);
void vg_pickle_text(vg_pytorch_writer *writer, const char *text);
void vg_pickle_integer(vg_pytorch_writer *writer, int64_t value);
void vg_pickle_integers(vg_pytorch_writer *writer, const int64_t *values, int count); // as a tuple
void vg_pickle_none(vg_pytorch_writer *writer);

// Between these two go a key, its value, the next key and so on.
void vg_pickle_begin_dict(vg_pytorch_writer *writer);
void vg_pickle_end_dict(vg_pytorch_writer *writer);

#endif
