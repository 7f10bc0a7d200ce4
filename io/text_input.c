#include "io/text_input.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"

int vg_next_byte(vg_text_input *text) {
    if (text->used == text->filled) {
        vg_input *input = text->input;
        const int64_t bytes = vg_min(input->size - input->position, sizeof text->buffer);
        if (bytes <= 0 || !vg_input_read(input, text->buffer, bytes, "text")) return EOF;
        text->used = 0;
        text->filled = (int)bytes;
    }
    return text->buffer[text->used++];
}

int64_t vg_text_position(const vg_text_input *text) {
    return text->input->position - (text->filled - text->used);
}

bool vg_read_header_line(vg_text_input *text, vg_line *line) {
    const vg_file *file = &text->input->file;
    const int64_t start = vg_text_position(text);
    int length = 0;
    *line = (vg_line){0};
    for (int byte; (byte = vg_next_byte(text)) != EOF;) {
        const int64_t taken = vg_text_position(text);
        if (taken > VG_LONGEST_TEXT_HEADER)
            return vg_file_fail(file, VG_ERROR_FORMAT, "its header is longer than the limit of %d bytes",
                                VG_LONGEST_TEXT_HEADER);
        if (byte == '\n') break;
        if (byte == 0)
            return vg_file_fail(file, VG_ERROR_FORMAT, "its header must be text, but byte %" PRId64 " is zero",
                                taken - 1);
        if (length == VG_LINE_BYTES - 1)
            line->is_cut |= !vg_is_space(byte);
        else if (length > 0 || !vg_is_space(byte))
            line->text[length++] = (char)byte;
        if (taken == 3 && length == 3 && memcmp(line->text, "\xEF\xBB\xBF", 3) == 0) length = 0;
    }
    while (length > 0 && vg_is_space(line->text[length - 1])) length--;
    line->text[length] = '\0';
    return vg_ok(file->ctx) && vg_text_position(text) > start;
}

const char *vg_skip_space(const char *text) {
    while (vg_is_space(*text)) text++;
    return text;
}

vg_word vg_take_word(const char **rest) {
    vg_word word = {""};
    size_t length = 0;
    for (*rest = vg_skip_space(*rest); **rest && !vg_is_space(**rest); ++*rest)
        if (length + 1 < sizeof word.text) word.text[length++] = **rest;
    return word;
}

static int in_lower_case(int letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool vg_is_same_name(const char *first, const char *second) {
    for (;; first++, second++) {
        first = vg_skip_space(first);
        second = vg_skip_space(second);
        if (in_lower_case(*first) != in_lower_case(*second)) return false;
        if (!*first) return true;
    }
}

bool vg_set_field(const vg_file *file, vg_header_field *field, const char *name, const vg_line *line,
                  const char *value) {
    value = vg_skip_space(value);
    if (line->is_cut)
        return vg_file_fail(file, VG_ERROR_FORMAT, "the line of \"%s\" is longer than the limit of %d bytes",
                            name, VG_LINE_BYTES - 1);
    if (field->name && strcmp(field->text, value) != 0)
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "its header contradicts itself: \"%s\" is \"%.100s\", but \"%s\" is \"%.100s\"",
                            field->name, field->text, name, value);
    field->name = name;
    memcpy(field->text, value, strlen(value) + 1);
    return true;
}

bool vg_refuse_field(const vg_file *file, const vg_header_field *field, const char *wanted) {
    return vg_file_fail(file, VG_ERROR_FORMAT, "\"%s\" must be %s, but is \"%.200s\"", field->name, wanted,
                        field->text);
}

static bool ends_a_number(const char *start, const char *end) {
    return end > start && (!*end || vg_is_space(*end));
}

bool vg_parse_reals(const vg_file *file, const vg_header_field *field, double *values, int count) {
    if (!field->name) return true;
    const char *next = field->text;
    int found = 0;
    for (char *end; found < count; found++, next = end) {
        values[found] = strtod(next, &end);
        if (!ends_a_number(next, end)) break;
    }
    if (found == count && !*next) return true;
    char wanted[32];
    snprintf(wanted, sizeof wanted, "%d number(s)", count);
    return vg_refuse_field(file, field, wanted);
}

bool vg_parse_integers(const vg_file *file, const vg_header_field *field, int64_t *values, int count,
                       int64_t least) {
    if (!field->name) return true;
    const char *next = field->text;
    int found = 0;
    for (char *end; found < count; found++, next = end) {
        errno = 0;
        const int64_t value = strtoll(next, &end, 10);
        if (!ends_a_number(next, end) || errno == ERANGE || value < least) break;
        values[found] = value;
    }
    if (found == count && !*next) return true;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%d whole number(s) from %" PRId64 " on", count, least);
    return vg_refuse_field(file, field, wanted);
}
