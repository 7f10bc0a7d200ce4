#include "io/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/arithmetic.h"

enum { LARGEST_WRITE = 1 << 30, MOST_TEMPORARY_NAMES = 10000, GZIP_WRAPPER = 16, ZLIB_MEMORY_LEVEL = 8 };

typedef struct vg_deflater {
    z_stream stream;
    unsigned char compressed[64 << 10];
} vg_deflater;

// How much of the path names its folder, the last slash included.
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool fail_too_long(const vg_output *output) {
    errno = ENAMETOOLONG;
    return vg_file_fail_errno(&output->file, "create");
}

// A rename would replace a link, a device or a read-only file, none of which writing in place does.
static bool resolve_existing_target(vg_output *output, const struct stat *status) {
    const vg_file *file = &output->file;
    if (!S_ISREG(status->st_mode))
        return vg_file_fail(file, VG_ERROR_IO, "cannot replace it: it is %s",
                            S_ISDIR(status->st_mode) ? "a directory" : "not a regular file");
    if (faccessat(AT_FDCWD, file->path, W_OK, AT_EACCESS) != 0 || !realpath(file->path, output->target))
        return vg_file_fail_errno(file, "replace it");
    return true;
}

static bool name_new_target(vg_output *output) {
    return snprintf(output->target, PATH_MAX, "%s", output->file.path) < PATH_MAX || fail_too_long(output);
}

// Not mkstemp, which ignores the umask. Writers in one process tell their files apart by the attempt.
static bool create_temporary(vg_output *output, mode_t permissions) {
    for (int attempt = 0; attempt < MOST_TEMPORARY_NAMES; attempt++) {
        if (snprintf(output->temporary, PATH_MAX, "%.*s.voxgrad-%d-%d.tmp", folder_length(output->target),
                     output->target, (int)getpid(), attempt) >= PATH_MAX)
            return fail_too_long(output);
        output->descriptor = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
        if (output->descriptor >= 0) return true;
        if (errno != EEXIST && errno != EINTR) break;
    }
    return vg_file_fail_errno(&output->file, "create");
}

static void start_deflater(vg_output *output, int window_bits) {
    vg_deflater *deflater = vg_take_record(output->file.ctx, sizeof *deflater, output->file.caller);
    output->deflater = deflater;
    if (deflater && deflateInit2(&deflater->stream, Z_BEST_SPEED, Z_DEFLATED, window_bits, ZLIB_MEMORY_LEVEL,
                                 Z_DEFAULT_STRATEGY) != Z_OK)
        vg_file_fail(&output->file, VG_ERROR_MEMORY, "out of memory for compressing");
}

void vg_output_open(vg_output *output, const vg_file *file, bool gzipped) {
    *output = (vg_output){.file = *file, .descriptor = -1};
    if (!vg_check_path(file)) return;
    struct stat old;
    bool exists = stat(file->path, &old) == 0;
    mode_t permissions = exists ? old.st_mode & 0777 : 0666;
    if (!(exists ? resolve_existing_target(output, &old) : name_new_target(output))) return;
    if (!create_temporary(output, permissions)) return;
    // Gives back what the umask took. A file system without permissions may refuse, which does no harm.
    if (exists) fchmod(output->descriptor, permissions);
    if (gzipped) start_deflater(output, MAX_WBITS + GZIP_WRAPPER);
}

static void write_plain(vg_output *output, const unsigned char *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes && vg_ok(output->file.ctx);) {
        ssize_t written =
            pwrite(output->descriptor, data + done, (size_t)(bytes - done), output->position + done);
        if (written == 0) errno = ENOSPC;
        if (written > 0)
            done += written;
        else if (errno != EINTR)
            vg_file_fail_errno(&output->file, "write");
    }
    output->position += bytes;
}

static void write_compressed(vg_output *output, const unsigned char *data, int64_t bytes, int flush) {
    vg_deflater *deflater = output->deflater;
    z_stream *stream = &deflater->stream;
    stream->next_in = (Bytef *)data;
    stream->avail_in = (uInt)bytes;
    do {
        stream->next_out = deflater->compressed;
        stream->avail_out = sizeof deflater->compressed;
        deflate(stream, flush); // a stream that was set up cannot fail
        write_plain(output, deflater->compressed, stream->next_out - deflater->compressed);
    } while (stream->avail_out == 0 && vg_ok(output->file.ctx));
}

void vg_output_write(vg_output *output, const void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes && vg_ok(output->file.ctx); done += LARGEST_WRITE) {
        const unsigned char *part = (const unsigned char *)data + done;
        int64_t length = vg_min(bytes - done, LARGEST_WRITE);
        if (output->member) {
            output->member->bytes += length;
            output->member->checksum = (uint32_t)crc32(output->member->checksum, part, (uInt)length);
        }
        if (output->deflater)
            write_compressed(output, part, length, Z_NO_FLUSH);
        else
            write_plain(output, part, length);
    }
}

static void finish_deflater(vg_output *output) {
    if (!output->deflater) return;
    if (vg_ok(output->file.ctx)) write_compressed(output, NULL, 0, Z_FINISH);
    deflateEnd(&output->deflater->stream);
    vg_give_record(output->file.ctx, output->deflater, sizeof *output->deflater);
    output->deflater = NULL;
}

void vg_output_begin_member(vg_output *output, vg_member *member) {
    *member = (vg_member){.start = output->position, .deflated = member->deflated};
    output->member = member;
    if (member->deflated) start_deflater(output, -MAX_WBITS); // negative for a stream with no wrapper
}

void vg_output_end_member(vg_output *output) {
    finish_deflater(output);
    output->member->stored_bytes = output->position - output->member->start;
    output->member = NULL;
}

void vg_output_write_array(vg_output *output, const vg_array *array) {
    vg_context *ctx = output->file.ctx;
    if (!vg_ok(ctx)) return;
    vg_array planar = vg_array_on_host(ctx, output->file.caller, array, array->dtype);
    vg_output_write(output, vg_array_data(&planar), vg_array_numel(array) * vg_dtype_size(array->dtype));
    vg_array_drop(ctx, &planar);
}

// Makes the rename outlast a power cut. The new file is in place by now, so a failure is not one of the save.
static void sync_folder(const char *path) {
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return;
    fsync(descriptor);
    close(descriptor);
}

bool vg_output_close(vg_output *output) {
    const vg_file *file = &output->file;
    if (output->descriptor < 0) return false;
    finish_deflater(output);
    // A network file system may report a full disk only now. EINVAL means that it has no fsync.
    if (vg_ok(file->ctx) && fsync(output->descriptor) != 0 && errno != EINVAL)
        vg_file_fail_errno(file, "write");
    if (close(output->descriptor) != 0) vg_file_fail_errno(file, "write");
    if (vg_ok(file->ctx) && rename(output->temporary, output->target) != 0) vg_file_fail_errno(file, "create");
    if (vg_ok(file->ctx))
        sync_folder(output->target);
    else
        unlink(output->temporary);
    return vg_ok(file->ctx);
}
