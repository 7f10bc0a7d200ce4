// Files, by path and by descriptor. A failure returns false, NULL or a negative number, and sets errno. An
// interrupted read or write is repeated, and no descriptor passes to a program that the process starts.
//
// No descriptor is 0, 1 or 2. A process may have been started without its standard streams, and what it prints
// would then land in the file that had taken their place.
#ifndef VG_OS_FILES_H
#define VG_OS_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

// Room for the longest path, and for the longest name in a folder, with the terminator.
enum { VG_PATH_BYTES = 4096, VG_FILE_NAME_BYTES = 256 };

typedef enum vg_path_kind { VG_PATH_NOTHING, VG_PATH_FILE, VG_PATH_FOLDER, VG_PATH_SPECIAL } vg_path_kind;

typedef struct vg_path_info {
    vg_path_kind kind; // VG_PATH_NOTHING on failure; a device or a pipe is special
    int64_t bytes;
    unsigned permissions;
} vg_path_info;

// Symbolic links are followed.
vg_path_info vg_inspect_path(const char *path);
vg_path_info vg_inspect_descriptor(int descriptor);
bool vg_path_exists(const char *path);

// The path without symbolic links. The second fails unless the process may write there.
bool vg_resolve_path(const char *path, char resolved[VG_PATH_BYTES]);
bool vg_resolve_writable_path(const char *path, char resolved[VG_PATH_BYTES]);

// How much of the path names its folder, the last slash included.
int vg_folder_length(const char *path);

// ---- Descriptors ----

// Does not wait for a writer if the path is a named pipe.
int vg_open_for_reading(const char *path);
int vg_open_folder(const char *path);
int vg_duplicate_descriptor(int descriptor);

// For reading lines. The caller closes it with fclose.
FILE *vg_open_stream(const char *path);

// A file for reading and writing that takes room in `folder` but has no name, so it goes when it is closed.
int vg_create_unnamed_file(const char *folder);

// A new file for writing, in the folder of `target`, to be renamed to that once it is whole. Its path goes to
// `temporary`. The umask applies to `permissions`.
int vg_create_temporary_file(const char *target, unsigned permissions, char temporary[VG_PATH_BYTES]);
bool vg_set_permissions(int descriptor, unsigned permissions);

// Returns how many bytes were read. That may be fewer than asked for, and is 0 at the end of the file.
int64_t vg_read_at(int descriptor, void *data, int64_t bytes, int64_t offset);

// These fail unless all the bytes are moved.
bool vg_read_all_at(int descriptor, void *data, int64_t bytes, int64_t offset);
bool vg_write_all_at(int descriptor, const void *data, int64_t bytes, int64_t offset);

// Waits until what was written is on the disk. A network file system may report a full disk only here, or on
// closing.
bool vg_sync_descriptor(int descriptor);
bool vg_close_descriptor(int descriptor);

// ---- Small files in one call, as for a cache ----

// The content of a regular file of at most `limit` bytes, followed by a zero byte that `*bytes` does not count.
// The caller frees it.
char *vg_read_small_file(const char *path, size_t limit, size_t *bytes);

// Makes or replaces a file; the umask applies to `permissions`. A reader sees the old content or the new, never
// a part. This does not wait for the disk, so after a power cut the file may be damaged.
bool vg_write_small_file(const char *path, const void *data, size_t bytes, unsigned permissions);

// A stream that writes into memory. After fclose, `*text` is what was written, and the caller frees it.
FILE *vg_open_memory_stream(char **text, size_t *length);

#endif
