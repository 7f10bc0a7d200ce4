// Reads the text in a file that is not compressed: the lines of a header, and the numbers in them.
#ifndef VG_IO_TEXT_INPUT_H
#define VG_IO_TEXT_INPUT_H

#include "io/input.h"

enum { VG_LONGEST_TEXT_HEADER = 4 << 20, VG_LINE_BYTES = 1024 };

// Set `input` and leave the rest zero. It reads ahead of what it has given out.
typedef struct vg_text_input {
    vg_input *input;
    int used, filled;
    unsigned char buffer[4096];
} vg_text_input;

// The next byte; EOF at the end of the file, or on failure.
int vg_next_byte(vg_text_input *text);

// Where in the file that next byte lies.
int64_t vg_text_position(const vg_text_input *text);

typedef struct vg_line {
    char text[VG_LINE_BYTES];
    bool is_cut; // the line is longer than `text`, which only matters if it is needed
} vg_line;

// Takes the next line of a header, without a byte order mark or the white space and line end around it. False
// at the end of the file. Fails on a zero byte, and beyond VG_LONGEST_TEXT_HEADER.
bool vg_read_header_line(vg_text_input *text, vg_line *line);

// Not isspace, which depends on the locale.
static inline bool vg_is_space(int byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

const char *vg_skip_space(const char *text);

// Takes the next word off `*rest`, cut to fit. It is empty if none is left.
typedef struct vg_word {
    char text[64];
} vg_word;

vg_word vg_take_word(const char **rest);

// Whether two names are the same but for case and spaces, as "Data File" and "datafile" are.
bool vg_is_same_name(const char *first, const char *second);

// A field of a header. All zeros stands for one that the header lacks.
typedef struct vg_header_field {
    const char *name;
    char text[VG_LINE_BYTES];
} vg_header_field;

// `value` lies in `line`. Fails if that is cut, or if the field has another value already.
bool vg_set_field(const vg_file *file, vg_header_field *field, const char *name, const vg_line *line,
                  const char *value);

// Records that the field must be `wanted`, and what it is. Returns false.
bool vg_refuse_field(const vg_file *file, const vg_header_field *field, const char *wanted);

// Both fail unless the field is just `count` numbers, and leave `values` alone if it is absent. The first takes
// NaN and infinity too. The caller must be in the C locale.
bool vg_parse_reals(const vg_file *file, const vg_header_field *field, double *values, int count);
bool vg_parse_integers(const vg_file *file, const vg_header_field *field, int64_t *values, int count,
                       int64_t least);

#endif
