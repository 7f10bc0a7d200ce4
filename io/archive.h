// What the open files of named tensors have in common, whatever their format.
#ifndef VG_IO_ARCHIVE_H
#define VG_IO_ARCHIVE_H

#include "core/tensor/array.h"
#include "io/input.h"
#include "io/names.h"

// The first member of a format's own record.
typedef struct vg_archive {
    vg_resource resource;
    vg_input input;
    vg_names names; // of the tensors
    int64_t record_bytes;
    void (*free_contents)(struct vg_archive *);
} vg_archive;

// Opens the file in a zeroed record of `bytes`, which the context closes unless vg_archive_close does so first.
// Closing calls `free_contents` for what the format has added. NULL on failure.
void *vg_archive_open(const vg_file *file, int64_t bytes, void (*free_contents)(vg_archive *));

// These take NULL for a file with nothing in it.
void vg_archive_close(vg_archive *archive);
int64_t vg_archive_count(const vg_archive *archive);
const char *vg_archive_name(const vg_archive *archive, int64_t index);
bool vg_archive_has(const vg_archive *archive, const char *name);

// Sorts the names once they are filled in, and fails if one is there twice.
bool vg_archive_index(const vg_archive *archive);

// Finds the name, and makes a tensor of what `read` leaves in the array. `read` records its own errors.
vg_tensor vg_archive_read(vg_archive *archive, const char *caller, const char *name,
                          bool (*read)(vg_archive *archive, int64_t index, vg_array *array));

#endif
