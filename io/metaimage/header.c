// Reads a MetaImage header: lines of "Key = value", of which ElementDataFile is the last. Programs add keys of
// their own, so unknown ones are passed over.
#include <string.h>

#include "core/arithmetic.h"
#include "core/words.h"
#include "io/metaimage/metaimage.h"

enum { MOST_AXES = 4 };

typedef struct field_list {
    vg_header_field object_type, axes, sizes, channels, type, is_binary, is_big_endian, is_compressed,
        header_size;
    vg_header_field spacing, element_size, origin, directions, units, data_file;
} field_list;

static void take_line(const vg_file *file, vg_line *line, field_list *all) {
    const struct {
        const char *name;
        vg_header_field *field;
    } fields[] = {{"ObjectType", &all->object_type},
                  {"NDims", &all->axes},
                  {"DimSize", &all->sizes},
                  {"ElementNumberOfChannels", &all->channels},
                  {"ElementType", &all->type},
                  {"BinaryData", &all->is_binary},
                  {"BinaryDataByteOrderMSB", &all->is_big_endian},
                  {"ElementByteOrderMSB", &all->is_big_endian},
                  {"CompressedData", &all->is_compressed},
                  {"HeaderSize", &all->header_size},
                  {"ElementSpacing", &all->spacing},
                  {"ElementSize", &all->element_size},
                  {"Offset", &all->origin},
                  {"Position", &all->origin},
                  {"Origin", &all->origin},
                  {"TransformMatrix", &all->directions},
                  {"Rotation", &all->directions},
                  {"Orientation", &all->directions},
                  {"DistanceUnits", &all->units},
                  {"ElementDataFile", &all->data_file}};
    char *sign = strpbrk(line->text, "=:");
    if (!sign) {
        vg_file_fail(file, VG_ERROR_FORMAT,
                     "not a MetaImage header: \"%.60s\" is no line of the form Key = value", line->text);
        return;
    }
    *sign = '\0';
    for (int i = 0; i < VG_COUNT_OF(fields); i++)
        if (vg_is_same_name(line->text, fields[i].name))
            vg_set_field(file, fields[i].field, fields[i].name, line, sign + 1);
}

// Leaves `value` alone if the field is absent.
static bool parse_truth(const vg_file *file, const vg_header_field *field, bool *value) {
    if (!field->name) return true;
    *value = vg_is_word(field->text, "true") || strcmp(field->text, "1") == 0;
    return *value || vg_is_word(field->text, "false") || strcmp(field->text, "0") == 0 ||
           vg_refuse_field(file, field, "True or False");
}

// MET_LONG has four bytes on every machine.
static bool parse_type(const vg_file *file, const vg_header_field *field, vg_stored_type *type) {
    static const struct {
        const char *name;
        vg_stored_type type;
    } types[] = {
        {"met_char", VG_STORED_I8},        {"met_uchar", VG_STORED_U8},  {"met_short", VG_STORED_I16},
        {"met_ushort", VG_STORED_U16},     {"met_int", VG_STORED_I32},   {"met_uint", VG_STORED_U32},
        {"met_long", VG_STORED_I32},       {"met_ulong", VG_STORED_U32}, {"met_long_long", VG_STORED_I64},
        {"met_ulong_long", VG_STORED_U64}, {"met_float", VG_STORED_F32}, {"met_double", VG_STORED_F64}};
    for (int i = 0; i < VG_COUNT_OF(types); i++) {
        if (!vg_starts_with_word(field->text, types[i].name)) continue;
        const char *rest = field->text + strlen(types[i].name);
        *type = types[i].type;
        if (!*rest || vg_is_word(rest, "_array")) return true;
    }
    return vg_refuse_field(file, field, "a type of number, such as MET_SHORT");
}

// HeaderSize counts from the start of the file that has the voxels, and comes before any decompression.
static bool parse_storage(const vg_file *file, const field_list *fields, int64_t end_of_header,
                          vg_image_header *header) {
    bool is_binary = true, is_compressed = false;
    int64_t header_size = 0;
    const bool is_local = vg_is_word(fields->data_file.text, "local");
    if (!parse_type(file, &fields->type, &header->encoding.type) ||
        !parse_truth(file, &fields->is_binary, &is_binary) ||
        !parse_truth(file, &fields->is_compressed, &is_compressed) ||
        !parse_truth(file, &fields->is_big_endian, &header->encoding.big_endian) ||
        !vg_parse_integers(file, &fields->header_size, &header_size, 1, VG_SKIP_TO_LAST_BYTES) ||
        (!is_local && !vg_set_data_file(file, &fields->data_file, header)))
        return false;
    if (is_local && header_size > 0 && header_size < end_of_header)
        return vg_refuse_field(file, &fields->header_size, "at least the length of the header");
    header->storage = !is_binary ? VG_VOXELS_TEXT : is_compressed ? VG_VOXELS_COMPRESSED : VG_VOXELS_RAW;
    header->start = is_local ? end_of_header : 0;
    if (header->storage != VG_VOXELS_RAW)
        header->start = vg_max(header->start, header_size);
    else
        header->skipped_bytes = header_size > 0 ? header_size - header->start : header_size;
    return true;
}

static bool parse_shape(const vg_file *file, const field_list *fields, int axes, vg_image_header *header) {
    int64_t sizes[MOST_AXES] = {1, 1, 1, 1}, channels = 1;
    if (!vg_parse_integers(file, &fields->sizes, sizes, axes, 1) ||
        !vg_parse_integers(file, &fields->channels, &channels, 1, 1))
        return false;
    if (channels > 1 && sizes[3] > 1)
        return vg_file_fail(
            file, VG_ERROR_UNSUPPORTED,
            "it has the sizes %.100s and %.20s channels, but only a fourth axis or channels can be read",
            fields->sizes.text, fields->channels.text);
    header->shape = VG_SHAPE(channels * sizes[3], sizes[2], sizes[1], sizes[0]);
    header->interleaved = channels > 1;
    return true;
}

// TransformMatrix lists the direction of one axis after another. AnatomicalOrientation only repeats that in
// letters, and ITK ignores it too.
static bool parse_geometry(const vg_file *file, const field_list *fields, int axes,
                           vg_nifti_geometry *geometry) {
    double spacing[MOST_AXES] = {1, 1, 1, 1}, origin[MOST_AXES] = {0}, directions[MOST_AXES * MOST_AXES] = {0};
    for (int axis = 0; axis < axes; axis++) directions[axis * axes + axis] = 1;
    vg_lps_grid grid = {.axes = (int)vg_min(axes, 3)};
    if (!vg_parse_reals(file, fields->spacing.name ? &fields->spacing : &fields->element_size, spacing, axes) ||
        !vg_parse_reals(file, &fields->origin, origin, axes) ||
        !vg_parse_reals(file, &fields->directions, directions, axes * axes) ||
        !vg_parse_unit(file, fields->units.text, &grid.units))
        return false;
    for (int axis = 0; axis < grid.axes; axis++) {
        grid.origin[axis] = origin[axis];
        for (int row = 0; row < grid.axes; row++)
            grid.steps[axis][row] = directions[axis * axes + row] * spacing[axis];
    }
    return vg_geometry_of_grid(file, &grid, geometry);
}

bool vg_metaimage_read_header(vg_input *input, vg_image_header *header) {
    const vg_file *file = &input->file;
    vg_text_input text = {.input = input};
    field_list fields = {0};
    *header = (vg_image_header){0};
    for (vg_line line; vg_ok(file->ctx) && !fields.data_file.name && vg_read_header_line(&text, &line);)
        if (*line.text && *line.text != '#' && strncmp(line.text, "//", 2) != 0)
            take_line(file, &line, &fields);
    if (fields.object_type.name && !vg_is_word(fields.object_type.text, "image"))
        return vg_refuse_field(file, &fields.object_type, "Image");
    if (!fields.data_file.name)
        return vg_file_fail(file, VG_ERROR_FORMAT, "its header has no \"ElementDataFile\"");
    const char *missing = !fields.axes.name    ? "NDims"
                          : !fields.sizes.name ? "DimSize"
                          : !fields.type.name  ? "ElementType"
                                               : NULL;
    if (missing)
        return vg_file_fail(file, VG_ERROR_FORMAT, "its header has no \"%s\" before \"ElementDataFile\"",
                            missing);
    int64_t axes = 0;
    if (!vg_ok(file->ctx) || !vg_parse_integers(file, &fields.axes, &axes, 1, 1)) return false;
    if (axes > MOST_AXES) return vg_refuse_field(file, &fields.axes, "at most 4");
    return parse_storage(file, &fields, vg_text_position(&text), header) &&
           parse_shape(file, &fields, (int)axes, header) &&
           parse_geometry(file, &fields, (int)axes, &header->geometry);
}
