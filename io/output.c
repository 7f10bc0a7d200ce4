#include "io/output.h"

#include <errno.h>
#include <zlib.h>

#include "core/arithmetic.h"
#include "io/elements.h"
#include "os/folders.h"

enum { LARGEST_WRITE = 1 << 30, GZIP_WRAPPER = 16, ZLIB_MEMORY_LEVEL = 8 };

typedef struct vg_deflater {
    z_stream stream;
    unsigned char compressed[64 << 10];
} vg_deflater;

// A rename would replace a link, a device or a read-only file, none of which writing in place does.
static bool resolve_existing_target(vg_output *output, vg_path_kind kind) {
    const vg_file *file = &output->file;
    if (kind != VG_PATH_FILE)
        return vg_file_fail(file, VG_ERROR_IO, "cannot replace it: it is %s",
                            kind == VG_PATH_FOLDER ? "a directory" : "not a regular file");
    return vg_resolve_writable_path(file->path, output->target) || vg_file_fail_errno(file, "replace it");
}

static bool name_new_target(vg_output *output) {
    if (snprintf(output->target, VG_PATH_BYTES, "%s", output->file.path) < VG_PATH_BYTES) return true;
    errno = ENAMETOOLONG;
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
    vg_path_info old = vg_inspect_path(file->path);
    bool exists = old.kind != VG_PATH_NOTHING;
    if (!(exists ? resolve_existing_target(output, old.kind) : name_new_target(output))) return;
    output->descriptor =
        vg_create_temporary_file(output->target, exists ? old.permissions : 0666, output->temporary);
    if (output->descriptor < 0) {
        vg_file_fail_errno(file, "create");
        return;
    }
    // Gives back what the umask took. A file system without permissions may refuse, which does no harm.
    if (exists) vg_set_permissions(output->descriptor, old.permissions);
    if (gzipped) start_deflater(output, MAX_WBITS + GZIP_WRAPPER);
}

static void write_plain(vg_output *output, const unsigned char *data, int64_t bytes) {
    if (vg_ok(output->file.ctx) && !vg_write_all_at(output->descriptor, data, bytes, output->position))
        vg_file_fail_errno(&output->file, "write");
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
    vg_array planar = vg_array_on_host(ctx, output->file.caller, array, vg_type_in_files(array->dtype));
    vg_output_write(output, vg_array_data(&planar), vg_array_numel(array) * vg_dtype_size(planar.dtype));
    vg_array_drop(ctx, &planar);
}

bool vg_output_close(vg_output *output) {
    const vg_file *file = &output->file;
    if (output->descriptor < 0) return false;
    finish_deflater(output);
    if (vg_ok(file->ctx) && !vg_sync_descriptor(output->descriptor)) vg_file_fail_errno(file, "write");
    if (!vg_close_descriptor(output->descriptor)) vg_file_fail_errno(file, "write");
    if (vg_ok(file->ctx) && rename(output->temporary, output->target) != 0) vg_file_fail_errno(file, "create");
    // The new file is in place by now, so a failure to sync its folder is not one of the save.
    if (vg_ok(file->ctx))
        vg_sync_folder_of(output->target);
    else
        remove(output->temporary);
    return vg_ok(file->ctx);
}
