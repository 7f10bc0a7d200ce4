#include "io/output.h"

#include <errno.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <stdarg.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/elements.h"
#include "os/folders.h"
#include "os/locale.h"

enum { LARGEST_WRITE = 1 << 30 };

// ISA-L's level 1 makes masks no larger than zlib's level 1 does. Its higher levels are slower and gain
// nothing.
typedef struct vg_deflater {
    struct isal_zstream stream;
    _Alignas(16) unsigned char workspace[ISAL_DEF_LVL1_DEFAULT];
    bool has_started;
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

void vg_output_begin_stream(vg_output *output, vg_stream_format format) {
    static const uint16_t wrappers[] = {
        [VG_STREAM_DEFLATE] = IGZIP_DEFLATE, [VG_STREAM_GZIP] = IGZIP_GZIP, [VG_STREAM_ZLIB] = IGZIP_ZLIB};
    if (!vg_ok(output->file.ctx)) return;
    vg_deflater *deflater = vg_take_record(output->file.ctx, sizeof *deflater, output->file.caller);
    output->deflater = deflater;
    if (!deflater) return;
    isal_deflate_init(&deflater->stream);
    deflater->stream.gzip_flag = wrappers[format];
    deflater->stream.level = 1;
    deflater->stream.level_buf = deflater->workspace;
    deflater->stream.level_buf_size = sizeof deflater->workspace;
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
    if (gzipped) vg_output_begin_stream(output, VG_STREAM_GZIP);
}

static void write_plain(vg_output *output, const unsigned char *data, int64_t bytes) {
    if (vg_ok(output->file.ctx) && !vg_write_all_at(output->descriptor, data, bytes, output->position))
        vg_file_fail_errno(&output->file, "write");
    output->position += bytes;
}

static void deflate_part(vg_output *output, const unsigned char *data, int64_t bytes, uint16_t flush) {
    vg_deflater *deflater = output->deflater;
    struct isal_zstream *stream = &deflater->stream;
    stream->next_in = (uint8_t *)data;
    stream->avail_in = (uint32_t)bytes;
    stream->flush = flush;
    do {
        stream->next_out = deflater->compressed;
        stream->avail_out = sizeof deflater->compressed;
        isal_deflate(stream); // fails only for settings that it does not know
        write_plain(output, deflater->compressed, stream->next_out - deflater->compressed);
    } while ((stream->avail_in > 0 || (stream->end_of_stream && stream->internal_state.state != ZSTATE_END)) &&
             vg_ok(output->file.ctx));
}

// When the fast loop of ISA-L 2.30 starts a stream, it hashes the stream's address in place of the third
// position's bytes, and about one file in a thousand then comes out with other, equally valid, bytes. Flushing
// the first byte alone keeps that loop from the start.
static void write_compressed(vg_output *output, const unsigned char *data, int64_t bytes) {
    int64_t first = output->deflater->has_started ? 0 : 1;
    if (first) deflate_part(output, data, first, SYNC_FLUSH);
    output->deflater->has_started = true;
    deflate_part(output, data + first, bytes - first, NO_FLUSH);
}

void vg_output_write(vg_output *output, const void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes && vg_ok(output->file.ctx); done += LARGEST_WRITE) {
        const unsigned char *part = (const unsigned char *)data + done;
        int64_t length = vg_min(bytes - done, LARGEST_WRITE);
        if (output->member) {
            output->member->bytes += length;
            output->member->checksum = crc32_gzip_refl(output->member->checksum, part, (uint64_t)length);
        }
        if (output->deflater)
            write_compressed(output, part, length);
        else
            write_plain(output, part, length);
    }
}

void vg_output_print(vg_output *output, const char *format, ...) {
    char text[1024];
    const vg_saved_locale before = vg_enter_c_locale();
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    vg_leave_locale(before);
    vg_output_write(output, text, (int64_t)strlen(text));
}

void vg_output_end_stream(vg_output *output) {
    if (!output->deflater) return;
    output->deflater->stream.end_of_stream = 1;
    if (vg_ok(output->file.ctx)) deflate_part(output, (const unsigned char *)"", 0, NO_FLUSH);
    vg_give_record(output->file.ctx, output->deflater, sizeof *output->deflater);
    output->deflater = NULL;
}

void vg_output_begin_member(vg_output *output, vg_member *member) {
    *member = (vg_member){.start = output->position, .deflated = member->deflated};
    output->member = member;
    if (member->deflated) vg_output_begin_stream(output, VG_STREAM_DEFLATE);
}

void vg_output_end_member(vg_output *output) {
    vg_output_end_stream(output);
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
    vg_output_end_stream(output);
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
