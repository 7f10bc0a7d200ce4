#include "io/input.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include "core/arithmetic.h"
#include "os/files.h"

// Deflate at its best spends two bits on 258 bytes.
enum { BEST_DEFLATE_RATIO = 1032, LARGEST_READ = 1 << 30, SKIPPED_AT_ONCE = 4096 };

// A gzip file is a series of streams, each with a checksum at its end. Most have one; bgzip writes many. In
// zlib's format there is just one.
typedef struct vg_inflater {
    struct inflate_state stream;
    int64_t file_offset;
    bool needs_header, stream_ended, is_zlib;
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
    if (input->inflater) vg_give_record(input->file.ctx, input->inflater, sizeof *input->inflater);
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

static bool start_inflater(vg_input *input, bool gzipped) {
    vg_inflater *inflater = vg_take_record(input->file.ctx, sizeof *inflater, input->file.caller);
    input->inflater = inflater;
    if (!inflater) return false;
    isal_inflate_init(&inflater->stream);
    inflater->stream.crc_flag = gzipped ? ISAL_GZIP_NO_HDR_VER : ISAL_DEFLATE;
    inflater->needs_header = gzipped;
    return true;
}

bool vg_input_detect_gzip(vg_input *input) {
    unsigned char magic[2];
    if (read_at(input, magic, 2, 0) < 2 || magic[0] != 0x1f || magic[1] != 0x8b) return vg_ok(input->file.ctx);
    return start_inflater(input, true);
}

bool vg_input_start_at(vg_input *input, int64_t start) {
    input->member.start = start;
    input->size -= start;
    input->position = 0;
    return vg_ok(input->file.ctx);
}

// By RFC 1950, zlib's two bytes name deflate, ask for no dictionary, and are a multiple of 31.
bool vg_input_expect_stream(vg_input *input) {
    enum { METHOD = 0x0f, DEFLATE = 8, DICTIONARY = 0x20 };
    unsigned char magic[2];
    if (!vg_input_detect_gzip(input) || input->inflater) return vg_ok(input->file.ctx);
    if (read_at(input, magic, 2, 0) < 2 || (magic[0] & METHOD) != DEFLATE || (magic[1] & DICTIONARY) ||
        (magic[0] << 8 | magic[1]) % 31 != 0)
        return vg_file_fail(
            &input->file, VG_ERROR_FORMAT,
            "its data should be compressed, but there is no gzip or zlib stream at byte %" PRId64,
            input->member.start);
    if (!start_inflater(input, false)) return false;
    input->inflater->stream.crc_flag = ISAL_ZLIB_NO_HDR_VER;
    input->inflater->file_offset = sizeof magic;
    input->inflater->is_zlib = true;
    return true;
}

bool vg_input_enter_member(vg_input *input, const vg_member *member) {
    input->in_member = true;
    input->member = *member;
    input->size = member->stored_bytes;
    input->position = 0;
    return !member->deflated || start_inflater(input, false);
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

static bool fail_damaged(const vg_input *input, const char *cause) {
    return vg_file_fail(&input->file, VG_ERROR_FORMAT, "the %s stream is damaged: %s",
                        input->in_member           ? "deflate"
                        : input->inflater->is_zlib ? "zlib"
                                                   : "gzip",
                        cause);
}

// False if the file has no more bytes.
static bool refill(vg_input *input) {
    vg_inflater *inflater = input->inflater;
    if (inflater->stream.avail_in > 0) return true;
    int64_t count = read_at(input, inflater->compressed, sizeof inflater->compressed, inflater->file_offset);
    inflater->file_offset += count;
    inflater->stream.next_in = inflater->compressed;
    inflater->stream.avail_in = (uint32_t)count;
    return count > 0;
}

typedef struct gzip_header {
    vg_input *input;
    const char *part;
    uint32_t checksum; // of the bytes taken so far
} gzip_header;

// The next little-endian number, or 0 once an error is recorded.
static uint32_t take_field(gzip_header *header, int bytes) {
    struct inflate_state *stream = &header->input->inflater->stream;
    uint32_t value = 0;
    for (int i = 0; i < bytes; i++) {
        if (!vg_ok(header->input->file.ctx) || !refill(header->input)) {
            fail_truncated(header->input, header->part);
            return 0;
        }
        header->checksum = crc32_gzip_refl(header->checksum, stream->next_in, 1);
        value |= (uint32_t)*stream->next_in++ << 8 * i;
        stream->avail_in--;
    }
    return value;
}

// By RFC 1952. ISA-L can read a header too, but version 2.30 forgets its flags if it spans two buffers.
static bool skip_gzip_header(vg_input *input, const char *part) {
    enum { MAGIC = 0x8b1f, DEFLATE = 8, CHECKSUM = 2, EXTRA = 4, NAME = 8, COMMENT = 16, UNKNOWN = 0xe0 };
    gzip_header header = {input, part, 0};
    if (take_field(&header, 2) != MAGIC) return fail_damaged(input, "incorrect header check");
    if (take_field(&header, 1) != DEFLATE) return fail_damaged(input, "unknown compression method");
    uint32_t flags = take_field(&header, 1);
    if (flags & UNKNOWN) return fail_damaged(input, "unknown header flags set");
    take_field(&header, 4); // the time
    take_field(&header, 2); // the level and the operating system
    for (uint32_t left = flags & EXTRA ? take_field(&header, 2) : 0; left > 0 && vg_ok(input->file.ctx); left--)
        take_field(&header, 1);
    for (uint32_t text = NAME; text <= COMMENT; text *= 2)
        while ((flags & text) && take_field(&header, 1) != 0) continue;
    uint32_t checksum = header.checksum & 0xffff;
    if ((flags & CHECKSUM) && take_field(&header, 2) != checksum)
        return fail_damaged(input, "incorrect header checksum");
    return vg_ok(input->file.ctx);
}

static const char *damage_of(int result) {
    switch (result) {
    case ISAL_INVALID_BLOCK: return "invalid block";
    case ISAL_INVALID_LOOKBACK: return "invalid distance too far back";
    case ISAL_INCORRECT_CHECKSUM: return "incorrect data check";
    default: return "invalid code";
    }
}

// Both steps read at most `bytes`, advance the position, and record an error rather than stand still.
static void step_plain(vg_input *input, void *data, int64_t bytes, const char *part) {
    int64_t count = read_at(input, data, bytes, input->position);
    input->position += count;
    if (count == 0) fail_truncated(input, part);
}

static void step_compressed(vg_input *input, void *data, int64_t bytes, const char *part) {
    vg_inflater *inflater = input->inflater;
    struct inflate_state *stream = &inflater->stream;
    if (inflater->stream_ended) isal_inflate_reset(stream);
    if (inflater->needs_header && !skip_gzip_header(input, part)) return;
    bool has_input = refill(input);
    stream->next_out = data;
    stream->avail_out = (uint32_t)bytes;
    int result = isal_inflate(stream);
    input->position += bytes - stream->avail_out;
    inflater->stream_ended = inflater->needs_header = stream->block_state == ISAL_BLOCK_FINISH;
    if (result != ISAL_DECOMP_OK)
        fail_damaged(input, damage_of(result));
    else if (!has_input && stream->avail_out == bytes && !inflater->stream_ended)
        fail_truncated(input, part);
}

// A member and a zlib stream have an end of their own, wherever the file's is.
static bool member_has_ended(const vg_input *input) {
    return input->inflater ? input->inflater->stream_ended && (input->in_member || input->inflater->is_zlib)
                           : input->in_member && input->position == input->size;
}

static void step(vg_input *input, void *data, int64_t bytes, const char *part) {
    int64_t start = input->position;
    if (member_has_ended(input))
        fail_truncated(input, part);
    else
        (input->inflater ? step_compressed : step_plain)(input, data, vg_min(bytes, LARGEST_READ), part);
    if (input->in_member)
        input->checksum = crc32_gzip_refl(input->checksum, data, (uint64_t)(input->position - start));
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

// Bytes after the last stream, such as a line end or padding, are passed over as gzip itself does.
static bool has_more_streams(vg_input *input) {
    enum { FIRST_BYTE_OF_GZIP = 0x1f };
    return !input->inflater->is_zlib && refill(input) && *input->inflater->stream.next_in == FIRST_BYTE_OF_GZIP;
}

int64_t vg_input_skip_to_end(vg_input *input, int64_t enough) {
    char skipped[SKIPPED_AT_ONCE];
    const int64_t start = input->position;
    while (vg_ok(input->file.ctx) && input->position - start < enough &&
           (!input->inflater->stream_ended || has_more_streams(input)))
        step_compressed(input, skipped, sizeof skipped, "compressed data");
    return input->position - start;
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
