// As much of the zip format as NumPy and PyTorch use: one disk, stored or deflated members, and zip64's wide
// fields. Each member follows a local header. A central directory lists them, and a record at the end locates
// that.
#ifndef VG_IO_ZIP_ZIP_H
#define VG_IO_ZIP_ZIP_H

#include "io/input.h"
#include "io/output.h"

enum { VG_ZIP_LONGEST_NAME = 65535 };

typedef struct vg_zip_entry {
    char *name;
    int64_t header_position;
    int method;
    bool encrypted;
    vg_member member; // its start is not known before the local header is read
} vg_zip_entry;

typedef struct vg_zip_directory {
    vg_zip_entry *entries; // their names lie behind them
    int64_t count, memory_bytes;
} vg_zip_directory;

// Fails if a directory of this size is beyond what is read.
bool vg_zip_check_limits(const vg_file *file, uint64_t count, uint64_t bytes);

// Must be followed by vg_zip_directory_free, even if it fails.
bool vg_zip_directory_read(vg_zip_directory *directory, vg_input *archive);
void vg_zip_directory_free(vg_context *ctx, vg_zip_directory *directory);

// Opens an input on the entry's content, whose errors name `file`. Must be followed by vg_input_close, even if
// it fails.
bool vg_zip_open_entry(vg_input *content, const vg_input *archive, const vg_file *file,
                       const vg_zip_entry *entry);

// What is written between these two is the content of an entry, of which the caller has set name and
// member.deflated.
void vg_zip_begin_entry(vg_output *output, vg_zip_entry *entry);
void vg_zip_end_entry(vg_output *output, vg_zip_entry *entry);

// Ends the archive.
void vg_zip_write_directory(vg_output *output, const vg_zip_entry *entries, int64_t count);

#endif
