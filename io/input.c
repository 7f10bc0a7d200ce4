#include "io/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/arithmetic.h"

// Deflate at its best spends two bits on 258 bytes.
enum { BEST_DEFLATE_RATIO = 1032, GZIP_WRAPPER = 16, LARGEST_READ = 1 << 30, SKIPPED_AT_ONCE = 4096 };

// A gzip file is a series of members, each with a checksum at its end. Most have one; bgzip writes many.
typedef struct vg_inflater {
    z_stream stream;
    int64_t file_offset;
    bool member_ended;
    unsigned char compressed[64 << 10];
} vg_inflater;

bool vg_input_open(vg_input *input, const vg_file *file) {
    *input = (vg_input){.file = *file, .descriptor = -1};
    if (!vg_check_path(file)) return false;
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    input->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (input->descriptor < 0 || fstat(input->descriptor, &status) != 0)
        return vg_file_fail_errno(file, "open");
    if (!S_ISREG(status.st_mode))
        return vg_file_fail(file, VG_ERROR_IO, "cannot read: it is %s",
                            S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
    input->size = status.st_size;
    return true;
}

void vg_input_close(vg_input *input) {
    if (input->inflater) {
        inflateEnd(&input->inflater->stream);
        vg_give_record(input->file.ctx, input->inflater, sizeof *input->inflater);
    }
    if (input->descriptor >= 0) close(input->descriptor);
    input->inflater = NULL;
    input->descriptor = -1;
}

// Returns how many bytes were read: 0 at the end of the file, or on failure.
static int64_t read_at(const vg_input *input, void *data, int64_t bytes, int64_t offset) {
    for (;;) {
        ssize_t count = pread(input->descriptor, data, (size_t)bytes, offset);
        if (count >= 0) return count;
        if (errno != EINTR) break;
    }
    vg_file_fail_errno(&input->file, "read");
    return 0;
}

bool vg_input_detect_gzip(vg_input *input) {
    unsigned char magic[2];
    if (read_at(input, magic, 2, 0) < 2 || magic[0] != 0x1f || magic[1] != 0x8b) return vg_ok(input->file.ctx);
    input->inflater = vg_take_record(input->file.ctx, sizeof *input->inflater, input->file.caller);
    if (!input->inflater) return false;
    return inflateInit2(&input->inflater->stream, MAX_WBITS + GZIP_WRAPPER) == Z_OK ||
           vg_file_fail(&input->file, VG_ERROR_MEMORY, "out of memory for decompressing");
}

int64_t vg_input_capacity(const vg_input *input) {
    return input->inflater ? vg_saturating_mul(input->size, BEST_DEFLATE_RATIO) : input->size;
}

static bool fail_truncated(const vg_input *input, const char *part) {
    return vg_file_fail(&input->file, VG_ERROR_FORMAT,
                        "truncated: it ends in the %s, after %" PRId64 " bytes%s", part, input->position,
                        input->inflater ? " of decompressed content" : "");
}

// Both steps read at most `bytes`, advance the position, and record an error rather than stand still.
static void step_plain(vg_input *input, void *data, int64_t bytes, const char *part) {
    int64_t count = read_at(input, data, bytes, input->position);
    input->position += count;
    if (count == 0) fail_truncated(input, part);
}

static void step_compressed(vg_input *input, void *data, int64_t bytes, const char *part) {
    vg_inflater *inflater = input->inflater;
    z_stream *stream = &inflater->stream;
    if (inflater->member_ended) inflateReset(stream);
    if (stream->avail_in == 0) {
        int64_t count =
            read_at(input, inflater->compressed, sizeof inflater->compressed, inflater->file_offset);
        inflater->file_offset += count;
        stream->next_in = inflater->compressed;
        stream->avail_in = (uInt)count;
    }
    stream->next_out = data;
    stream->avail_out = (uInt)bytes;
    int result = inflate(stream, Z_NO_FLUSH);
    input->position += bytes - stream->avail_out;
    inflater->member_ended = result == Z_STREAM_END;
    if (result == Z_BUF_ERROR)
        fail_truncated(input, part);
    else if (result == Z_MEM_ERROR)
        vg_file_fail(&input->file, VG_ERROR_MEMORY, "out of memory for decompressing");
    else if (result != Z_OK && result != Z_STREAM_END)
        vg_file_fail(&input->file, VG_ERROR_FORMAT, "the gzip stream is damaged: %s",
                     stream->msg ? stream->msg : zError(result));
}

bool vg_input_read(vg_input *input, void *data, int64_t bytes, const char *part) {
    int64_t start = input->position;
    for (int64_t done = 0; done < bytes && vg_ok(input->file.ctx); done = input->position - start) {
        if (input->inflater)
            step_compressed(input, (char *)data + done, vg_min(bytes - done, LARGEST_READ), part);
        else
            step_plain(input, (char *)data + done, vg_min(bytes - done, LARGEST_READ), part);
    }
    return vg_ok(input->file.ctx);
}

bool vg_input_seek(vg_input *input, int64_t position, const char *part) {
    char skipped[SKIPPED_AT_ONCE];
    if (!input->inflater) input->position = position;
    while (input->position < position && vg_ok(input->file.ctx))
        vg_input_read(input, skipped, vg_min(position - input->position, sizeof skipped), part);
    return vg_ok(input->file.ctx);
}

bool vg_input_verify(vg_input *input) {
    char skipped[SKIPPED_AT_ONCE];
    while (input->inflater && !input->inflater->member_ended && vg_ok(input->file.ctx))
        step_compressed(input, skipped, sizeof skipped, "gzip trailer");
    return vg_ok(input->file.ctx);
}
