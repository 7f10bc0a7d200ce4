#include "io/input.h"

#include <inttypes.h>
#include <zlib.h>

#include "core/arithmetic.h"
#include "os/files.h"

// Deflate at its best spends two bits on 258 bytes.
enum { BEST_DEFLATE_RATIO = 1032, GZIP_WRAPPER = 16, LARGEST_READ = 1 << 30, SKIPPED_AT_ONCE = 4096 };

// A gzip file is a series of streams, each with a checksum at its end. Most have one; bgzip writes many.
typedef struct vg_inflater {
    z_stream stream;
    int64_t file_offset;
    bool stream_ended;
    unsigned char compressed[64 << 10];
} vg_inflater;

bool vg_input_open(vg_input *input, const vg_file *file) {
    *input = (vg_input){.file = *file, .descriptor = -1};
    if (!vg_check_path(file)) return false;
    input->descriptor = vg_open_for_reading(file->path);
    if (input->descriptor < 0) return vg_file_fail_errno(file, "open");
    vg_path_info info = vg_inspect_descriptor(input->descriptor);
    if (info.kind == VG_PATH_NOTHING) return vg_file_fail_errno(file, "open");
    if (info.kind != VG_PATH_FILE)
        return vg_file_fail(file, VG_ERROR_IO, "cannot read: it is %s",
                            info.kind == VG_PATH_FOLDER ? "a directory" : "not a regular file");
    input->size = info.bytes;
    return true;
}

bool vg_input_reopen(vg_input *input, const vg_input *original, const vg_file *file) {
    *input = (vg_input){*file, vg_duplicate_descriptor(original->descriptor), .size = original->size};
    return input->descriptor >= 0 || vg_file_fail_errno(file, "open");
}

void vg_input_close(vg_input *input) {
    if (input->inflater) {
        inflateEnd(&input->inflater->stream);
        vg_give_record(input->file.ctx, input->inflater, sizeof *input->inflater);
    }
    if (input->descriptor >= 0) vg_close_descriptor(input->descriptor);
    input->inflater = NULL;
    input->descriptor = -1;
}

// Returns how many bytes were read: 0 at the end of the file, or on failure.
static int64_t read_at(const vg_input *input, void *data, int64_t bytes, int64_t offset) {
    if (input->in_member) bytes = vg_min(bytes, input->member.stored_bytes - offset);
    int64_t count = vg_read_at(input->descriptor, data, bytes, input->member.start + offset);
    if (count >= 0) return count;
    vg_file_fail_errno(&input->file, "read");
    return 0;
}

static bool start_inflater(vg_input *input, int window_bits) {
    input->inflater = vg_take_record(input->file.ctx, sizeof *input->inflater, input->file.caller);
    if (!input->inflater) return false;
    return inflateInit2(&input->inflater->stream, window_bits) == Z_OK ||
           vg_file_fail(&input->file, VG_ERROR_MEMORY, "out of memory for decompressing");
}

bool vg_input_detect_gzip(vg_input *input) {
    unsigned char magic[2];
    if (read_at(input, magic, 2, 0) < 2 || magic[0] != 0x1f || magic[1] != 0x8b) return vg_ok(input->file.ctx);
    return start_inflater(input, MAX_WBITS + GZIP_WRAPPER);
}

bool vg_input_enter_member(vg_input *input, const vg_member *member) {
    input->in_member = true;
    input->member = *member;
    input->size = member->stored_bytes;
    input->position = 0;
    return !member->deflated || start_inflater(input, -MAX_WBITS); // negative for a stream with no wrapper
}

int64_t vg_input_capacity(const vg_input *input) {
    int64_t most = input->inflater ? vg_saturating_mul(input->size, BEST_DEFLATE_RATIO) : input->size;
    return input->in_member ? vg_min(most, input->member.bytes) : most;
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
    if (inflater->stream_ended) inflateReset(stream);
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
    inflater->stream_ended = result == Z_STREAM_END;
    if (result == Z_BUF_ERROR)
        fail_truncated(input, part);
    else if (result == Z_MEM_ERROR)
        vg_file_fail(&input->file, VG_ERROR_MEMORY, "out of memory for decompressing");
    else if (result != Z_OK && result != Z_STREAM_END)
        vg_file_fail(&input->file, VG_ERROR_FORMAT, "the %s stream is damaged: %s",
                     input->in_member ? "deflate" : "gzip", stream->msg ? stream->msg : zError(result));
}

static bool member_has_ended(const vg_input *input) {
    return input->in_member &&
           (input->inflater ? input->inflater->stream_ended : input->position == input->size);
}

static void step(vg_input *input, void *data, int64_t bytes, const char *part) {
    int64_t start = input->position;
    if (member_has_ended(input))
        fail_truncated(input, part);
    else
        (input->inflater ? step_compressed : step_plain)(input, data, vg_min(bytes, LARGEST_READ), part);
    if (input->in_member)
        input->checksum = (uint32_t)crc32(input->checksum, data, (uInt)(input->position - start));
}

bool vg_input_read(vg_input *input, void *data, int64_t bytes, const char *part) {
    int64_t start = input->position;
    for (int64_t done = 0; done < bytes && vg_ok(input->file.ctx); done = input->position - start)
        step(input, (char *)data + done, bytes - done, part);
    return vg_ok(input->file.ctx);
}

bool vg_input_seek(vg_input *input, int64_t position, const char *part) {
    char skipped[SKIPPED_AT_ONCE];
    if (!input->inflater) input->position = position;
    while (input->position < position && vg_ok(input->file.ctx))
        vg_input_read(input, skipped, vg_min(position - input->position, sizeof skipped), part);
    return vg_ok(input->file.ctx);
}

static bool verify_member(vg_input *input) {
    char skipped[SKIPPED_AT_ONCE];
    const vg_member *member = &input->member;
    while (!member_has_ended(input) && input->position <= member->bytes && vg_ok(input->file.ctx))
        step(input, skipped, sizeof skipped, "data");
    if (input->position != member->bytes)
        vg_file_fail(&input->file, VG_ERROR_FORMAT,
                     "it is damaged: it has %s than the %" PRId64 " bytes that the archive lists",
                     input->position < member->bytes ? "fewer" : "more", member->bytes);
    if (input->checksum != member->checksum)
        vg_file_fail(&input->file, VG_ERROR_FORMAT,
                     "it is damaged: its checksum is %08" PRIx32 ", but the archive lists %08" PRIx32,
                     input->checksum, member->checksum);
    return vg_ok(input->file.ctx);
}

bool vg_input_verify(vg_input *input) {
    if (input->in_member) return verify_member(input);
    char skipped[SKIPPED_AT_ONCE];
    while (input->inflater && !input->inflater->stream_ended && vg_ok(input->file.ctx))
        step_compressed(input, skipped, sizeof skipped, "gzip trailer");
    return vg_ok(input->file.ctx);
}
