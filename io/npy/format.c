#include "io/npy/format.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = 6, LONGEST_HEADER = 1 << 20, DATA_ALIGNMENT = 64, PICKLE_OPCODE = 0x80 };

// The first row with a stored type is the one that it is written as.
static const struct {
    const char *code;
    vg_stored_type stored;
} types[] = {{"u1", VG_STORED_U8},  {"i1", VG_STORED_I8},  {"u2", VG_STORED_U16}, {"i2", VG_STORED_I16},
             {"u4", VG_STORED_U32}, {"i4", VG_STORED_I32}, {"u8", VG_STORED_U64}, {"i8", VG_STORED_I64},
             {"f2", VG_STORED_F16}, {"f4", VG_STORED_F32}, {"f8", VG_STORED_F64}, {"b1", VG_STORED_U8}};

typedef struct parser {
    const vg_file *file;
    const char *start, *at; // the text ends in a NUL
    vg_encoding encoding;
    vg_shape shape;
} parser;

static bool fail_expected(const parser *p, const char *expected) {
    return vg_file_fail(p->file, VG_ERROR_FORMAT, "the header is malformed at its byte %td: expected %s",
                        p->at - p->start, expected);
}

// Skips white space, and then `token` if that is next.
static bool accept(parser *p, const char *token) {
    p->at += strspn(p->at, " \t\r\n");
    if (strncmp(p->at, token, strlen(token)) != 0) return false;
    p->at += strlen(token);
    return true;
}

static bool expect(parser *p, const char *token) {
    return accept(p, token) || fail_expected(p, token);
}

typedef struct word {
    char text[32];
} word;

static bool parse_quoted(parser *p, word *content) {
    if (!accept(p, "'") && !accept(p, "\"")) return fail_expected(p, "a string");
    const char *end = strchr(p->at, p->at[-1]);
    if (!end) return fail_expected(p, "a closing quote");
    snprintf(content->text, sizeof content->text, "%.*s", (int)(end - p->at), p->at);
    p->at = end + 1;
    return true;
}

static const char *describe_kind(char kind) {
    switch (kind) {
    case 'O': return "pickled Python objects";
    case 'V': return "structured or raw records";
    case 'c': return "complex numbers";
    case 'S':
    case 'U': return "strings";
    case 'M':
    case 'm': return "dates or times";
    default: return "elements";
    }
}

static bool parse_type(parser *p) {
    if (accept(p, "[") || accept(p, "("))
        return vg_file_fail(p->file, VG_ERROR_UNSUPPORTED, "it holds a structured array, which cannot be read");
    word type = {""};
    if (!parse_quoted(p, &type)) return false;
    const char *code = type.text + (type.text[0] && strchr("<>|=", type.text[0]));
    p->encoding.big_endian = type.text[0] == '>';
    for (int i = 0; i < VG_COUNT_OF(types); i++) {
        p->encoding.type = types[i].stored;
        if (strcmp(types[i].code, code) == 0) return true;
    }
    return vg_file_fail(p->file, VG_ERROR_UNSUPPORTED, "it holds %s of type '%s', which cannot be read",
                        describe_kind(code[0]), type.text);
}

static bool parse_order(parser *p) {
    p->encoding.column_major = accept(p, "True");
    return p->encoding.column_major || accept(p, "False") || fail_expected(p, "True or False");
}

static bool parse_size(parser *p, int64_t *size) {
    enum { MOST_DIGITS = 18 };
    size_t digits = strspn(p->at, "0123456789");
    if (digits == 0 || digits > MOST_DIGITS) return fail_expected(p, "a size of 1 to 18 digits");
    for (*size = 0; digits > 0; digits--) *size = *size * 10 + (*p->at++ - '0');
    accept(p, "L"); // Python 2 marked long integers
    return true;
}

static bool parse_shape(parser *p) {
    if (!expect(p, "(")) return false;
    while (!accept(p, ")")) {
        if (p->shape.rank == VG_MAX_RANK)
            return vg_file_fail(p->file, VG_ERROR_UNSUPPORTED, "it has more axes than the limit of %d",
                                VG_MAX_RANK);
        if (!parse_size(p, &p->shape.dims[p->shape.rank++])) return false;
        if (!accept(p, ",")) return expect(p, ")");
    }
    return true;
}

static bool parse_dictionary(parser *p) {
    struct {
        const char *key;
        bool (*parse)(parser *);
        bool seen;
    } fields[] = {
        {"descr", parse_type, false}, {"fortran_order", parse_order, false}, {"shape", parse_shape, false}};
    if (!expect(p, "{")) return false;
    for (int count = 0; count < VG_COUNT_OF(fields); count++) {
        word key = {""};
        if ((count > 0 && !accept(p, ",")) || accept(p, "}")) return fail_expected(p, "three keys");
        if (!parse_quoted(p, &key)) return false;
        int i = 0;
        while (i < VG_COUNT_OF(fields) && strcmp(fields[i].key, key.text) != 0) i++;
        if (i == VG_COUNT_OF(fields) || fields[i].seen)
            return vg_file_fail(p->file, VG_ERROR_FORMAT, "the header has the unknown or repeated key '%s'",
                                key.text);
        fields[i].seen = true;
        if (!expect(p, ":") || !fields[i].parse(p)) return false;
    }
    accept(p, ",");
    return expect(p, "}") && ((accept(p, "") && !*p->at) || fail_expected(p, "its end"));
}

static bool read_header_length(vg_input *input, uint32_t *length) {
    const vg_file *file = &input->file;
    unsigned char start[MAGIC_BYTES + 2];
    if (!vg_input_read(input, start, sizeof start, "header")) return false;
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return vg_file_fail(file, VG_ERROR_FORMAT, "not an .npy file%s",
                            memcmp(start, "PK", 2) == 0 ? ": it is a zip archive, which vg_npz_open takes"
                            : start[0] == PICKLE_OPCODE ? ": it looks like a pickle, which cannot be read"
                                                        : "");
    int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                            "it has version %d.%d, but only 1.0, 2.0 and 3.0 can be read", major, minor);
    if (!vg_input_read(input, length, major == 1 ? 2 : 4, "header")) return false;
    return *length <= LONGEST_HEADER ||
           vg_file_fail(file, VG_ERROR_FORMAT, "its header would be %" PRIu32 " bytes, but the limit is %d",
                        *length, LONGEST_HEADER);
}

static bool read_header(vg_input *input, parser *p) {
    uint32_t length = 0;
    if (!read_header_length(input, &length)) return false;
    char *text = vg_take_record(input->file.ctx, length + 1, input->file.caller);
    p->start = p->at = text;
    bool ok = text && vg_input_read(input, text, length, "header") && parse_dictionary(p);
    vg_give_record(input->file.ctx, text, length + 1);
    return ok;
}

static bool check_capacity(const vg_input *input, const parser *header) {
    int64_t bytes = vg_stored_size(header->encoding.type), left = vg_input_capacity(input) - input->position;
    for (int axis = 0; axis < header->shape.rank; axis++)
        bytes = vg_saturating_mul(bytes, header->shape.dims[axis]);
    return bytes <= left ||
           vg_file_fail(&input->file, VG_ERROR_FORMAT,
                        "truncated: shape %s takes %s%" PRId64 " bytes, but at most %" PRId64
                        " follow the header",
                        vg_show_shape(&header->shape).text, bytes == INT64_MAX ? "over " : "", bytes, left);
}

bool vg_npy_read_array(vg_input *input, vg_array *array) {
    parser header = {.file = &input->file};
    if (!read_header(input, &header) || !check_capacity(input, &header)) return false;
    *array = vg_array_spec(vg_widened_type(header.encoding.type), header.shape);
    vg_file_label label = vg_label_of(&input->file, NULL);
    return vg_array_allocate(input->file.ctx, label.text, array) &&
           vg_read_elements(input, &header.encoding, array);
}

void vg_npy_write_array(vg_output *output, const vg_array *array) {
    enum { PREFIX_BYTES = MAGIC_BYTES + 4 };
    int type = 0;
    while (types[type].stored != vg_stored_type_of(array->dtype)) type++;
    vg_shape_text sizes = vg_show_shape(&array->shape); // in brackets, which are left out
    char text[sizeof sizes.text + 2 * (size_t)DATA_ALIGNMENT];
    int length = snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                          array->dtype == VG_U8 ? '|' : '<', types[type].code, (int)strlen(sizes.text) - 2,
                          sizes.text + 1, array->shape.rank == 1 ? "," : "");
    uint16_t padded = (uint16_t)(vg_round_up(PREFIX_BYTES + length + 1, DATA_ALIGNMENT) - PREFIX_BYTES);
    memset(text + length, ' ', (size_t)(padded - length));
    text[padded - 1] = '\n';
    vg_output_write(output, MAGIC "\1\0", MAGIC_BYTES + 2);
    vg_output_write(output, &padded, sizeof padded);
    vg_output_write(output, text, padded);
    vg_output_write_array(output, array);
}
