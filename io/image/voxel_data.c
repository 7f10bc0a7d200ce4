#include "io/image/voxel_data.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "os/files.h"

// ---- The data file ----

// As in "slice%03d.raw 1 20 1".
static bool is_pattern(const char *name) {
    const char *percent = strchr(name, '%');
    return percent && percent[1 + strspn(percent + 1, "0123456789.")] == 'd' && strchr(percent, ' ') &&
           strchr("0123456789", name[strlen(name) - 1]);
}

bool vg_set_data_file(const vg_file *file, const vg_header_field *field, vg_image_header *header) {
    const char *rest = field->text;
    const bool is_list = strcmp(vg_take_word(&rest).text, "LIST") == 0;
    if (is_list || is_pattern(field->text))
        return vg_file_fail(
            file, VG_ERROR_UNSUPPORTED,
            "\"%s\" is \"%.200s\", but voxels in several files are not supported; save them as one",
            field->name, field->text);
    memcpy(header->data_file, field->text, sizeof header->data_file);
    return *field->text || vg_refuse_field(file, field, "the name of a file");
}

// `target` has no links in it.
static bool lies_in_folder_of(const char *target, const char *path) {
    char given[VG_PATH_BYTES], folder[VG_PATH_BYTES];
    if (snprintf(given, sizeof given, "%.*s.", vg_folder_length(path), path) >= VG_PATH_BYTES ||
        !vg_resolve_path(given, folder))
        return false;
    const size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(target, folder, length) == 0 && target[length] == '/';
}

static bool resolve_beside(const char *path, const char *name, char target[VG_PATH_BYTES]) {
    char joined[VG_PATH_BYTES];
    errno = ENAMETOOLONG;
    return snprintf(joined, sizeof joined, "%.*s%s", *name == '/' ? 0 : vg_folder_length(path), path, name) <
               VG_PATH_BYTES &&
           vg_resolve_path(joined, target);
}

// A stranger's header could otherwise have any file of the user's read as a scan, and drawn in a picture. Links
// are resolved first. A header that is itself a link, as in a data set that is made of links, also owns the
// folder that it leads to.
static bool locate_data_file(const vg_file *file, const char *name, char target[VG_PATH_BYTES]) {
    char header[VG_PATH_BYTES];
    if (!vg_resolve_path(file->path, header)) return vg_file_fail_errno(file, "open");
    if (!resolve_beside(file->path, name, target) && !resolve_beside(header, name, target))
        return vg_file_fail(file, VG_ERROR_IO, "cannot open its data file \"%.200s\": %s", name,
                            strerror(errno));
    return lies_in_folder_of(target, file->path) || lies_in_folder_of(target, header) ||
           vg_file_fail(file, VG_ERROR_FORMAT,
                        "its data file \"%.200s\" leads out of its folder; it must lie there or below", name);
}

// ---- Sizes ----

static int64_t element_count(const vg_image_header *header) {
    return vg_saturating_mul(header->shape.dims[0], vg_volume(header->shape.dims + 1));
}

static int64_t byte_count(const vg_image_header *header) {
    return vg_saturating_mul(element_count(header), vg_stored_size(header->encoding.type));
}

// Keeps a damaged header from reserving memory that the file could never fill. A number in text takes a digit
// and a separator.
static bool check_capacity(const vg_input *input, const vg_image_header *header) {
    const int64_t room = vg_input_capacity(input) - vg_max(header->skipped_bytes, 0);
    if (header->storage == VG_VOXELS_TEXT ? element_count(header) <= (room + 1) / 2
                                          : byte_count(header) <= room && byte_count(header) < INT64_MAX)
        return true;
    return vg_file_fail(&input->file, VG_ERROR_FORMAT,
                        "truncated: the header claims %s voxels of %d bytes, which %" PRId64
                        " %sbytes cannot hold",
                        vg_show_shape(&header->shape).text, vg_stored_size(header->encoding.type),
                        input->inflater ? input->size : vg_max(room, 0), input->inflater ? "compressed " : "");
}

// With a wrong size or type in the header, the first bytes of the data would read as a plausible image.
static bool fail_surplus(const vg_input *input, const vg_image_header *header) {
    return vg_file_fail(
        &input->file, VG_ERROR_FORMAT,
        "it holds more data than the header's %s voxels of %d bytes, so their number or type is "
        "wrong, or bytes before them must be skipped",
        vg_show_shape(&header->shape).text, vg_stored_size(header->encoding.type));
}

// ---- Text ----

// False at the end of the file. A word that is too long for a number is cut, and marked so as to be none.
static bool next_number(vg_text_input *text, vg_word *word) {
    size_t length = 0;
    for (int byte; (byte = vg_next_byte(text)) != EOF;) {
        const bool separates = vg_is_space(byte) || byte == ',';
        if (separates && length > 0) break;
        if (separates) continue;
        const bool is_last = length + 2 == sizeof word->text;
        word->text[length++] = (char)(byte && !is_last ? byte : '?');
        if (is_last) break;
    }
    word->text[length] = '\0';
    return length > 0 && vg_ok(text->input->file.ctx);
}

static bool read_text(vg_input *input, const vg_image_header *header, const vg_array *volume) {
    const int64_t count = element_count(header), channels = header->interleaved ? header->shape.dims[0] : 1;
    const vg_stored_type type = header->encoding.type;
    const bool is_real = type == VG_STORED_F32 || type == VG_STORED_F64;
    vg_text_input text = {.input = input};
    vg_word word;
    for (int64_t i = 0; i < count; i++) {
        if (!next_number(&text, &word))
            return vg_file_fail(&input->file, VG_ERROR_FORMAT,
                                "truncated: it ends after %" PRId64 " of its %" PRId64 " numbers", i, count);
        char *end;
        const double value = type == VG_STORED_F32 ? strtof(word.text, &end) : strtod(word.text, &end);
        if (*end || !(is_real || (value == floor(value) && fabs(value) < 0x1p53)))
            return vg_file_fail(&input->file, VG_ERROR_FORMAT, "element %" PRId64 " is \"%s\", which is no %s",
                                i, word.text, is_real ? "number" : "whole number below 2^53");
        if (!vg_store_element(input, volume, i % channels * (count / channels) + i / channels, value))
            return false;
    }
    return next_number(&text, &word) ? fail_surplus(input, header) : vg_ok(input->file.ctx);
}

// ---- Bytes ----

// A header that skips bytes describes a part of another program's file, in which more may follow. Otherwise
// only the line end that an editor adds to a file may.
static bool check_end(vg_input *input, const vg_image_header *header) {
    if (header->skipped_bytes > 0) return vg_input_verify(input);
    if (input->inflater)
        return vg_input_skip_to_end(input, 1) == 0 ? vg_ok(input->file.ctx) : fail_surplus(input, header);
    char rest[3] = "";
    const int64_t bytes = input->size - input->position;
    if (bytes > 2) return fail_surplus(input, header);
    return vg_input_read(input, rest, bytes, "data") &&
           ((int64_t)strspn(rest, "\r\n") == bytes || fail_surplus(input, header));
}

// Interleaved channels are the matrix [C, voxels] in column-major order.
static bool read_bytes(vg_input *input, const vg_image_header *header, const vg_array *volume) {
    vg_encoding encoding = header->encoding;
    vg_array matrix = *volume;
    encoding.column_major = header->interleaved && header->shape.dims[0] > 1;
    matrix.shape = VG_SHAPE(header->shape.dims[0], vg_volume(header->shape.dims + 1));
    return vg_read_elements(input, &encoding, &matrix) && check_end(input, header);
}

// ---- Finding the voxels ----

static bool enter_data(vg_input *input, const vg_image_header *header, int64_t start) {
    return vg_input_start_at(input, start) &&
           (header->storage != VG_VOXELS_COMPRESSED || vg_input_expect_stream(input));
}

// The length of compressed content is known only after a pass over it.
static int64_t content_length(const vg_input *input, const vg_image_header *header, int64_t start) {
    if (header->storage != VG_VOXELS_COMPRESSED) return input->size - start;
    vg_input pass;
    const int64_t length = vg_input_reopen(&pass, input, &input->file) && enter_data(&pass, header, start)
                               ? vg_input_skip_to_end(&pass, INT64_MAX)
                               : 0;
    vg_input_close(&pass);
    return length;
}

// Returns the position after them.
static int64_t skip_lines(vg_input *input, const vg_image_header *header) {
    vg_text_input text = {.input = input};
    vg_input_seek(input, header->start, "header");
    for (int64_t lines = 0; lines < header->skipped_lines;) {
        const int byte = vg_next_byte(&text);
        lines += byte == '\n';
        if (byte != EOF) continue;
        vg_file_fail(&input->file, VG_ERROR_FORMAT,
                     "truncated: it ends after %" PRId64 " of the %" PRId64 " lines that are to be skipped",
                     lines, header->skipped_lines);
        break;
    }
    return vg_text_position(&text);
}

static bool read_from(vg_input *input, const vg_image_header *header, vg_array *volume) {
    const int64_t start = vg_min(skip_lines(input, header), input->size);
    int64_t skipped = header->skipped_bytes;
    if (skipped == VG_SKIP_TO_LAST_BYTES)
        skipped = vg_max(0, content_length(input, header, start) - byte_count(header));
    volume->shape = header->shape;
    return enter_data(input, header, start) && check_capacity(input, header) &&
           vg_input_seek(input, skipped, "bytes that are to be skipped") &&
           vg_array_allocate(input->file.ctx, input->file.caller, volume) &&
           (header->storage == VG_VOXELS_TEXT ? read_text : read_bytes)(input, header, volume);
}

bool vg_read_voxel_data(vg_input *input, const vg_image_header *header, vg_array *volume) {
    if (!*header->data_file) return read_from(input, header, volume);
    char path[VG_PATH_BYTES];
    if (!locate_data_file(&input->file, header->data_file, path)) return false;
    // Messages name both files.
    const vg_file_label label = vg_label_of(&input->file, NULL);
    vg_input data;
    const bool ok =
        vg_input_open(&data, &(vg_file){input->file.ctx, label.text, path}) && read_from(&data, header, volume);
    vg_input_close(&data);
    return ok;
}
