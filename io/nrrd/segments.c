#include "io/nrrd/segments.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/types/convert.h"
#include "io/json/json.h"

// With this many segments and names of this length, a header stays well within the limit of its reader.
enum { LABELS = 1 << 16, MOST_SEGMENTS = 4096, NAME_BYTES = 200 };

// ---- Reading ----

// In a value, NRRD writes a backslash twice and a line break as "\n".
static json_t *name_json(const char *value) {
    char name[NAME_BYTES + 1];
    size_t length = 0;
    for (value = vg_skip_space(value); *value && length < NAME_BYTES; value++) {
        const bool is_escape = value[0] == '\\' && (value[1] == '\\' || value[1] == 'n');
        value += is_escape;
        name[length++] = (char)(is_escape && *value == 'n' ? ' ' : *value);
    }
    name[length] = '\0';
    return json_string_nocheck(vg_make_printable(name));
}

void vg_note_segment(const vg_file *file, json_t *segments, const char *key, const char *value) {
    char number[8];
    if (strncmp(key, "Segment", strlen("Segment")) != 0) return;
    key += strlen("Segment");
    const size_t digits = strspn(key, "0123456789");
    const char *property = key + digits;
    const bool is_name = strcmp(property, "_Name") == 0, is_layer = strcmp(property, "_Layer") == 0;
    if (digits == 0 || digits >= sizeof number ||
        !(is_name || is_layer || strcmp(property, "_LabelValue") == 0))
        return;
    snprintf(number, sizeof number, "%.*s", (int)digits, key);
    if (!json_object_get(segments, number) && json_object_size(segments) == LABELS) {
        vg_file_fail(file, VG_ERROR_FORMAT, "it has more segments than the limit of %d", LABELS);
        return;
    }
    if (json_object_get(segments, number) || vg_json_set(file->ctx, segments, number, json_object()))
        vg_json_set(file->ctx, json_object_get(segments, number),
                    is_name    ? "name"
                    : is_layer ? "layer"
                               : "label",
                    is_name ? name_json(value) : json_integer(strtoll(value, NULL, 10)));
}

// ---- Writing ----

static bool mark_labels(const vg_file *file, const vg_array *labels, bool *occurs) {
    enum { BLOCK = 1024 };
    vg_array planar = vg_array_on_host(file->ctx, file->caller, labels, vg_type_in_files(labels->dtype));
    const vg_strided source = {vg_array_data(&planar), planar.dtype, 1};
    const int64_t count = vg_array_numel(labels);
    for (int64_t first = 0; first < count && vg_ok(file->ctx); first += BLOCK) {
        double values[BLOCK];
        const int64_t length = vg_min(BLOCK, count - first);
        vg_convert((vg_strided){values, VG_F64, 1}, vg_strided_at(source, first, 1), length);
        for (int64_t i = 0; i < length; i++) {
            if (!(values[i] >= 0 && values[i] < LABELS) || values[i] != (int)values[i]) {
                vg_file_fail(file, VG_ERROR_ARGUMENT,
                             "a segmentation holds labels from 0 to %d, but element %" PRId64 " is %g",
                             LABELS - 1, first + i, values[i]);
                break;
            }
            occurs[(int)values[i]] = true;
        }
    }
    vg_array_drop(file->ctx, &planar);
    return vg_ok(file->ctx);
}

static void write_name(vg_output *output, int index, int label, const char *name) {
    char plain[NAME_BYTES + 1], escaped[2 * NAME_BYTES + 1];
    if (name)
        snprintf(plain, sizeof plain, "%s", name);
    else
        snprintf(plain, sizeof plain, "Segment_%d", label);
    size_t length = 0;
    for (const char *next = vg_make_printable(plain); *next; next++) {
        if (*next == '\\') escaped[length++] = '\\';
        escaped[length++] = *next;
    }
    vg_output_print(output, "Segment%d_Name:=%.*s\n", index, (int)length, escaped);
}

// Hues that are a golden angle apart keep the first labels far from each other.
static void write_colour(vg_output *output, int index, int label) {
    const double turn = 2 * acos(-1), hue = 0.381966 * (label - 1);
    vg_output_print(output, "Segment%d_Color:=", index);
    for (int i = 0; i < 3; i++)
        vg_output_print(output, "%.3f%c", 0.55 + 0.4 * cos(turn * (hue - i / 3.0)), i < 2 ? ' ' : '\n');
}

void vg_write_segments(vg_output *output, const vg_array *labels, const vg_shape *shape,
                       const vg_image_write_options *options) {
    const vg_file *file = &output->file;
    const int64_t *size = shape->dims;
    if (size[0] != 1)
        vg_file_fail(file, VG_ERROR_SHAPE, "a segmentation is one channel of labels, but the volume is %s",
                     vg_show_shape(shape).text);
    bool *occurs = vg_ok(file->ctx) ? vg_take_record(file->ctx, LABELS * sizeof *occurs, file->caller) : NULL;
    if (!occurs) return;
    mark_labels(file, labels, occurs);
    for (int label = 1, index = 0; label < LABELS && vg_ok(file->ctx); label++) {
        const char *name =
            options->class_names && label < options->class_count ? options->class_names[label] : NULL;
        if (!occurs[label] && !name) continue;
        if (index == MOST_SEGMENTS)
            vg_file_fail(file, VG_ERROR_UNSUPPORTED, "it would have more segments than the limit of %d",
                         MOST_SEGMENTS);
        write_colour(output, index, label);
        vg_output_print(output, "Segment%d_Extent:=0 %" PRId64 " 0 %" PRId64 " 0 %" PRId64 "\n", index,
                        size[3] - 1, size[2] - 1, size[1] - 1);
        vg_output_print(output, "Segment%d_ID:=Segment_%d\nSegment%d_LabelValue:=%d\nSegment%d_Layer:=0\n",
                        index, label, index, label, index);
        write_name(output, index++, label, name);
    }
    vg_output_print(output, "Segmentation_ContainedRepresentationNames:=Binary labelmap|\n"
                            "Segmentation_MasterRepresentation:=Binary labelmap\n"
                            "Segmentation_ReferenceImageExtentOffset:=0 0 0\n");
    vg_give_record(file->ctx, occurs, LABELS * sizeof *occurs);
}
