// Naming a file: in error messages, and by its extension.
#ifndef VG_IO_FILE_H
#define VG_IO_FILE_H

#include "core/context.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "io/ takes memory to be little-endian");

// A file and the public call that is working on it. The strings are borrowed.
typedef struct vg_file {
    vg_context *ctx;
    const char *caller, *path;
} vg_file;

// A stretch of a file that is a file of its own, as in a zip archive.
typedef struct vg_member {
    int64_t start, stored_bytes;
    int64_t bytes;     // of its content
    uint32_t checksum; // the CRC-32 of its content
    bool deflated;
} vg_member;

// Fails unless the context is fine and there is a path.
bool vg_check_path(const vg_file *file);

// "caller: path", and the tensor if one is named: what opens each message. Passed as a function's `caller`, it
// opens that function's messages too.
typedef struct vg_file_label {
    char text[768];
} vg_file_label;

vg_file_label vg_label_of(const vg_file *file, const char *tensor);

// Records "caller: path: cause". Returns false.
bool vg_file_fail(const vg_file *file, vg_status status, const char *format, ...) VG_PRINTF(3);

// Records that `action`, such as "open", failed for the reason in errno. Returns false.
bool vg_file_fail_errno(const vg_file *file, const char *action);

// True if the path ends in `extension`, which is given in lower case and matches either case.
bool vg_has_extension(const char *path, const char *extension);

#endif
