// Reads the lines of an NRRD header, and from them how its voxels are stored.
#include <string.h>

#include "core/arithmetic.h"
#include "core/words.h"
#include "io/nrrd/fields.h"
#include "io/nrrd/segments.h"

// NULL for a field that changes neither the voxels nor their places.
static vg_header_field *field_named(const vg_file *file, vg_nrrd_fields *all, const char *given,
                                    const char **name) {
    const struct {
        const char *name;
        vg_header_field *field;
    } fields[] = {{"dimension", &all->dimension},
                  {"sizes", &all->sizes},
                  {"type", &all->type},
                  {"encoding", &all->encoding},
                  {"endian", &all->endian},
                  {"data file", &all->data_file},
                  {"line skip", &all->line_skip},
                  {"byte skip", &all->byte_skip},
                  {"kinds", &all->kinds},
                  {"space", &all->space},
                  {"space dimension", &all->space_dimension},
                  {"space directions", &all->space_directions},
                  {"space origin", &all->space_origin},
                  {"space units", &all->space_units},
                  {"spacings", &all->spacings},
                  {"axis mins", &all->axis_mins},
                  {"axis maxs", &all->axis_maxs},
                  {"centers", &all->centers},
                  {"centerings", &all->centers},
                  {"units", &all->units}};
    static const char *const ignored[] = {"content",     "number",       "block size",       "min",
                                          "max",         "old min",      "old max",          "labels",
                                          "thicknesses", "sample units", "measurement frame"};
    for (int i = 0; i < VG_COUNT_OF(fields); i++)
        if (vg_is_same_name(given, fields[i].name)) {
            *name = fields[i].name;
            return fields[i].field;
        }
    for (int i = 0; i < VG_COUNT_OF(ignored); i++)
        if (vg_is_same_name(given, ignored[i])) return NULL;
    // It may be a misspelt one, without which the scan would lie elsewhere.
    vg_file_fail(file, VG_ERROR_FORMAT, "\"%.100s\" is no field of NRRD", given);
    return NULL;
}

// A line is "field: value", or "key:=value" for what programs add of their own. Only a key may hold a colon.
static void take_line(const vg_file *file, vg_line *line, vg_nrrd_fields *fields, json_t *segments) {
    char *colon = strchr(line->text, ':'), *pair = strstr(line->text, ":=");
    const char *spaced = strstr(line->text, ": ");
    if (pair && (!spaced || pair < spaced)) {
        *pair = '\0';
        if (segments) vg_note_segment(file, segments, line->text, pair + 2);
    } else if (colon) {
        *colon = '\0';
        const char *name = NULL;
        vg_header_field *field = field_named(file, fields, line->text, &name);
        if (field) vg_set_field(file, field, name, line, colon + 1);
    } else {
        vg_file_fail(file, VG_ERROR_FORMAT,
                     "\"%.60s\" in its header is no field; an empty line must come before the voxels",
                     line->text);
    }
}

static bool check_magic(vg_text_input *text) {
    const vg_file *file = &text->input->file;
    vg_line line;
    if (!vg_read_header_line(text, &line) || !vg_starts_with_word(line.text, "nrrd"))
        return vg_file_fail(file, VG_ERROR_FORMAT, "not an NRRD file: it does not start with \"NRRD\"");
    const char *version = line.text + strlen("NRRD");
    return (strlen(version) == 4 && strcmp(version, "0001") >= 0 && strcmp(version, "0005") <= 0) ||
           strcmp(version, "00.01") == 0 ||
           vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                        "it starts with \"%.20s\", but only NRRD0001 to NRRD0005 are known", line.text);
}

static bool parse_type(const vg_file *file, const vg_header_field *field, vg_stored_type *type) {
    static const struct {
        vg_stored_type type;
        const char *names[7];
    } types[] = {
        {VG_STORED_I8, {"int8", "int8_t", "signed char"}},
        {VG_STORED_U8, {"uint8", "uint8_t", "uchar", "unsigned char"}},
        {VG_STORED_I16, {"int16", "int16_t", "short", "short int", "signed short", "signed short int"}},
        {VG_STORED_U16, {"uint16", "uint16_t", "ushort", "unsigned short", "unsigned short int"}},
        {VG_STORED_I32, {"int32", "int32_t", "int", "signed int"}},
        {VG_STORED_U32, {"uint32", "uint32_t", "uint", "unsigned int"}},
        {VG_STORED_I64,
         {"int64", "int64_t", "long long", "long long int", "signed long long", "signed long long int"}},
        {VG_STORED_U64, {"uint64", "uint64_t", "ulonglong", "unsigned long long", "unsigned long long int"}},
        {VG_STORED_F32, {"float"}},
        {VG_STORED_F64, {"double"}}};
    for (int i = 0; i < VG_COUNT_OF(types); i++)
        for (const char *const *name = types[i].names; *name; name++)
            if (vg_is_same_name(field->text, *name)) {
                *type = types[i].type;
                return true;
            }
    return vg_refuse_field(file, field, "an integer type, float or double");
}

static bool parse_encoding(const vg_file *file, const vg_header_field *field, vg_voxel_storage *storage) {
    const char *name = field->text;
    if (vg_is_word(name, "raw"))
        *storage = VG_VOXELS_RAW;
    else if (vg_is_word(name, "gzip") || vg_is_word(name, "gz"))
        *storage = VG_VOXELS_COMPRESSED;
    else if (vg_is_word(name, "ascii") || vg_is_word(name, "text") || vg_is_word(name, "txt"))
        *storage = VG_VOXELS_TEXT;
    else
        return vg_file_fail(
            file, VG_ERROR_UNSUPPORTED,
            "its encoding is %.40s, but only raw, gzip and ascii are supported; save it with one of "
            "those, as by Teem's \"unu save -f nrrd -e gzip\"",
            name);
    return true;
}

static bool parse_endian(const vg_file *file, const vg_header_field *field, vg_image_header *header) {
    const int size = vg_stored_size(header->encoding.type);
    if (size == 1 || header->storage == VG_VOXELS_TEXT) return true;
    if (!field->name)
        return vg_file_fail(file, VG_ERROR_FORMAT, "its voxels have %d bytes, but its header has no \"endian\"",
                            size);
    header->encoding.big_endian = vg_is_word(field->text, "big");
    return header->encoding.big_endian || vg_is_word(field->text, "little") ||
           vg_refuse_field(file, field, "little or big");
}

static bool parse_storage(const vg_file *file, const vg_nrrd_fields *fields, vg_image_header *header) {
    return parse_type(file, &fields->type, &header->encoding.type) &&
           parse_encoding(file, &fields->encoding, &header->storage) &&
           parse_endian(file, &fields->endian, header) &&
           vg_parse_integers(file, &fields->line_skip, &header->skipped_lines, 1, 0) &&
           vg_parse_integers(file, &fields->byte_skip, &header->skipped_bytes, 1,
                             header->storage == VG_VOXELS_TEXT ? 0 : VG_SKIP_TO_LAST_BYTES);
}

bool vg_nrrd_read_header(vg_input *input, vg_image_header *header, json_t *segments) {
    const vg_file *file = &input->file;
    vg_text_input text = {.input = input};
    vg_nrrd_fields fields = {0};
    *header = (vg_image_header){0};
    if (!check_magic(&text)) return false;
    // A detached header has no voxels to mark off, so it goes on after an empty line.
    const bool is_detached = vg_has_extension(file->path, ".nhdr");
    for (vg_line line; vg_ok(file->ctx) && vg_read_header_line(&text, &line);) {
        if (!*line.text && !is_detached && !fields.data_file.name) break;
        if (*line.text && *line.text != '#') take_line(file, &line, &fields, segments);
        if (fields.data_file.name && !*header->data_file) vg_set_data_file(file, &fields.data_file, header);
    }
    if (!fields.data_file.name) header->start = vg_text_position(&text);
    const char *missing = !fields.dimension.name                  ? "dimension"
                          : !fields.sizes.name                    ? "sizes"
                          : !fields.type.name                     ? "type"
                          : !fields.encoding.name                 ? "encoding"
                          : is_detached && !fields.data_file.name ? "data file"
                                                                  : NULL;
    if (missing) return vg_file_fail(file, VG_ERROR_FORMAT, "its header has no \"%s\"", missing);
    return vg_ok(file->ctx) && parse_storage(file, &fields, header) &&
           vg_nrrd_parse_axes(file, &fields, header);
}
