#include "os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(VG_PATH_BYTES >= PATH_MAX && VG_FILE_NAME_BYTES > NAME_MAX,
               "realpath and readdir fill this much");

enum { MOST_TEMPORARY_NAMES = 10000 };

static vg_path_info info_from(const struct stat *status) {
    vg_path_kind kind = S_ISREG(status->st_mode)   ? VG_PATH_FILE
                        : S_ISDIR(status->st_mode) ? VG_PATH_FOLDER
                                                   : VG_PATH_SPECIAL;
    return (vg_path_info){kind, status->st_size, status->st_mode & 0777};
}

vg_path_info vg_inspect_path(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? info_from(&status) : (vg_path_info){0};
}

vg_path_info vg_inspect_descriptor(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 ? info_from(&status) : (vg_path_info){0};
}

bool vg_path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool vg_resolve_path(const char *path, char resolved[VG_PATH_BYTES]) {
    return realpath(path, resolved) != NULL;
}

bool vg_resolve_writable_path(const char *path, char resolved[VG_PATH_BYTES]) {
    return faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0 && vg_resolve_path(path, resolved);
}

int vg_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static int fail_with(int error) {
    errno = error;
    return -1;
}

int vg_duplicate_descriptor(int descriptor) {
    return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

// The system always opens a file under the lowest free number, so it can only be moved afterwards.
static int above_standard_streams(int descriptor) {
    if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
    int moved = vg_duplicate_descriptor(descriptor), error = errno;
    close(descriptor);
    return moved >= 0 ? moved : fail_with(error);
}

int vg_open_for_reading(const char *path) {
    return above_standard_streams(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

int vg_open_folder(const char *path) {
    return above_standard_streams(open(path, O_RDONLY | O_CLOEXEC | O_DIRECTORY));
}

FILE *vg_open_stream(const char *path) {
    int descriptor = vg_open_for_reading(path);
    FILE *stream = descriptor >= 0 ? fdopen(descriptor, "r") : NULL;
    if (!stream && descriptor >= 0) close(descriptor);
    return stream;
}

int vg_create_unnamed_file(const char *folder) {
    char path[VG_PATH_BYTES];
    if (snprintf(path, sizeof path, "%s/.voxgrad-XXXXXX.tmp", folder) >= VG_PATH_BYTES)
        return fail_with(ENAMETOOLONG);
    int descriptor = mkostemps(path, (int)strlen(".tmp"), O_CLOEXEC);
    if (descriptor >= 0) unlink(path);
    return above_standard_streams(descriptor);
}

// Not mkstemp, which ignores the umask. Writers in one process tell their files apart by the attempt.
int vg_create_temporary_file(const char *target, unsigned permissions, char temporary[VG_PATH_BYTES]) {
    for (int attempt = 0; attempt < MOST_TEMPORARY_NAMES; attempt++) {
        if (snprintf(temporary, VG_PATH_BYTES, "%.*s.voxgrad-%d-%d.tmp", vg_folder_length(target), target,
                     (int)getpid(), attempt) >= VG_PATH_BYTES)
            return fail_with(ENAMETOOLONG);
        int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
        if (descriptor < 0 && (errno == EEXIST || errno == EINTR)) continue;
        int moved = above_standard_streams(descriptor);
        if (moved < 0 && descriptor >= 0) unlink(temporary);
        return moved;
    }
    return -1;
}

bool vg_set_permissions(int descriptor, unsigned permissions) {
    return fchmod(descriptor, permissions) == 0;
}

int64_t vg_read_at(int descriptor, void *data, int64_t bytes, int64_t offset) {
    for (;;) {
        ssize_t count = pread(descriptor, data, (size_t)bytes, offset);
        if (count >= 0 || errno != EINTR) return count;
    }
}

bool vg_read_all_at(int descriptor, void *data, int64_t bytes, int64_t offset) {
    for (int64_t done = 0; done < bytes;) {
        int64_t count = vg_read_at(descriptor, (char *)data + done, bytes - done, offset + done);
        if (count == 0) errno = EIO;
        if (count <= 0) return false;
        done += count;
    }
    return true;
}

bool vg_write_all_at(int descriptor, const void *data, int64_t bytes, int64_t offset) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t count = pwrite(descriptor, (const char *)data + done, (size_t)(bytes - done), offset + done);
        if (count == 0) errno = ENOSPC;
        if (count > 0)
            done += count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

// EINVAL means that the file system has no fsync.
bool vg_sync_descriptor(int descriptor) {
    return fsync(descriptor) == 0 || errno == EINVAL;
}

bool vg_close_descriptor(int descriptor) {
    return close(descriptor) == 0;
}

static char *read_content(int descriptor, size_t limit, size_t *bytes) {
    vg_path_info info = vg_inspect_descriptor(descriptor);
    if (info.kind != VG_PATH_FILE || (uint64_t)info.bytes > limit) {
        errno = info.kind == VG_PATH_FILE ? EFBIG : EINVAL;
        return NULL;
    }
    char *content = malloc((size_t)info.bytes + 1);
    if (!content || !vg_read_all_at(descriptor, content, info.bytes, 0)) {
        free(content);
        return NULL;
    }
    content[info.bytes] = '\0';
    *bytes = (size_t)info.bytes;
    return content;
}

char *vg_read_small_file(const char *path, size_t limit, size_t *bytes) {
    int descriptor = vg_open_for_reading(path);
    if (descriptor < 0) return NULL;
    char *content = read_content(descriptor, limit, bytes);
    close(descriptor);
    return content;
}

bool vg_write_small_file(const char *path, const void *data, size_t bytes, unsigned permissions) {
    char temporary[VG_PATH_BYTES];
    int descriptor = vg_create_temporary_file(path, permissions, temporary);
    if (descriptor < 0) return false;
    bool is_whole = vg_write_all_at(descriptor, data, (int64_t)bytes, 0);
    if (close(descriptor) == 0 && is_whole && rename(temporary, path) == 0) return true;
    unlink(temporary);
    return false;
}

FILE *vg_open_memory_stream(char **text, size_t *length) {
    return open_memstream(text, length);
}
