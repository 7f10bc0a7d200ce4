// Opening a safetensors file and reading from it.
#include "voxgrad/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/archive.h"
#include "io/json/json.h"
#include "io/safetensors/format.h"

struct vg_safetensors {
    vg_archive common; // its names point into the header, in its order
    int64_t data_start;
    json_t *header;
    vg_names keys; // of the metadata, unsorted
};

// What the header says of one tensor.
typedef struct entry {
    const char *name, *type_name;
    const vg_safetensors_type *type; // NULL if it cannot be read
    vg_shape shape;
    int64_t begin, end;
} entry;

static bool is_size(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool is_list_of_sizes(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!is_size(json_array_get(list, i))) return false;
    return json_is_array(list);
}

static bool check_byte_length(const vg_file *file, const entry *tensor) {
    int64_t bytes = vg_stored_size(tensor->type->stored);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        bytes = vg_saturating_mul(bytes, tensor->shape.dims[axis]);
    if (bytes == tensor->end - tensor->begin) return true;
    return vg_file_fail(file, VG_ERROR_FORMAT,
                        "tensor \"%s\" is %s %s, which takes %s%" PRId64
                        " bytes, but its data_offsets span %" PRId64,
                        tensor->name, tensor->type_name, vg_show_shape(&tensor->shape).text,
                        bytes == INT64_MAX ? "over " : "", bytes, tensor->end - tensor->begin);
}

static bool parse_entry(const vg_safetensors *archive, const char *name, entry *tensor) {
    const vg_file *file = &archive->common.input.file;
    const json_t *fields = json_object_get(archive->header, name);
    const json_t *shape = json_object_get(fields, "shape"), *offsets = json_object_get(fields, "data_offsets");
    *tensor = (entry){.name = name,
                      .type_name = json_string_value(json_object_get(fields, "dtype")),
                      .begin = json_integer_value(json_array_get(offsets, 0)),
                      .end = json_integer_value(json_array_get(offsets, 1))};
    if (!tensor->type_name) return vg_file_fail(file, VG_ERROR_FORMAT, "tensor \"%s\" has no dtype", name);
    if (!is_list_of_sizes(shape))
        return vg_file_fail(file, VG_ERROR_FORMAT, "the shape of tensor \"%s\" is not a list of sizes", name);
    if (!is_list_of_sizes(offsets) || json_array_size(offsets) != 2 || tensor->begin > tensor->end)
        return vg_file_fail(file, VG_ERROR_FORMAT, "the data_offsets of tensor \"%s\" are not [begin, end]",
                            name);
    if (json_array_size(shape) > VG_MAX_RANK)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "tensor \"%s\" has %zu axes, but the limit is %d", name,
                            json_array_size(shape), VG_MAX_RANK);
    tensor->shape.rank = (int)json_array_size(shape);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        tensor->shape.dims[axis] = json_integer_value(json_array_get(shape, (size_t)axis));
    tensor->type = vg_safetensors_type_named(tensor->type_name);
    return !tensor->type || check_byte_length(file, tensor);
}

static int compare_offsets(const void *first, const void *second) {
    const entry *a = first, *b = second;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                                : (a->end > b->end) - (a->end < b->end);
}

// The tensors must cover the data exactly: the format allows neither shared nor hidden bytes.
static bool check_coverage(const vg_safetensors *archive, entry *tensors) {
    const vg_file *file = &archive->common.input.file;
    int64_t covered = 0, available = archive->common.input.size - archive->data_start;
    qsort(tensors, (size_t)archive->common.names.count, sizeof *tensors, compare_offsets);
    for (int64_t i = 0; i < archive->common.names.count; covered = tensors[i++].end) {
        if (tensors[i].begin < covered)
            return vg_file_fail(file, VG_ERROR_FORMAT, "tensors \"%s\" and \"%s\" overlap", tensors[i - 1].name,
                                tensors[i].name);
        if (tensors[i].begin > covered)
            return vg_file_fail(file, VG_ERROR_FORMAT,
                                "%" PRId64 " bytes before tensor \"%s\" belong to no tensor",
                                tensors[i].begin - covered, tensors[i].name);
        if (tensors[i].end > available)
            return vg_file_fail(file, VG_ERROR_FORMAT,
                                "truncated: tensor \"%s\" ends at byte %" PRId64
                                " of the data, which has %" PRId64,
                                tensors[i].name, tensors[i].end, available);
    }
    return covered == available ||
           vg_file_fail(file, VG_ERROR_FORMAT, "the last %" PRId64 " bytes belong to no tensor",
                        available - covered);
}

static json_t *metadata_of(const vg_safetensors *archive) {
    return archive ? json_object_get(archive->header, VG_SAFETENSORS_METADATA) : NULL;
}

static bool list_tensors(vg_safetensors *archive) {
    int64_t count = (int64_t)json_object_size(archive->header) - (metadata_of(archive) != NULL);
    if (!vg_names_allocate(&archive->common.input.file, &archive->common.names, count)) return false;
    const char **name = archive->common.names.items;
    for (void *at = json_object_iter(archive->header); at; at = json_object_iter_next(archive->header, at))
        if (strcmp(json_object_iter_key(at), VG_SAFETENSORS_METADATA) != 0) *name++ = json_object_iter_key(at);
    return vg_archive_index(&archive->common);
}

static bool check_tensors(const vg_safetensors *archive) {
    const vg_file *file = &archive->common.input.file;
    int64_t bytes = archive->common.names.count * (int64_t)sizeof(entry);
    entry *tensors = vg_take_data(file->ctx, bytes, file->caller);
    bool ok = tensors != NULL;
    for (int64_t i = 0; ok && i < archive->common.names.count; i++)
        ok = parse_entry(archive, archive->common.names.items[i], &tensors[i]);
    ok = ok && check_coverage(archive, tensors);
    vg_give_data(file->ctx, tensors, bytes);
    return ok;
}

static bool list_metadata(vg_safetensors *archive) {
    const vg_file *file = &archive->common.input.file;
    json_t *metadata = metadata_of(archive);
    if (metadata && !json_is_null(metadata) && !json_is_object(metadata))
        return vg_file_fail(file, VG_ERROR_FORMAT, "the metadata is not a JSON object");
    if (!vg_names_allocate(file, &archive->keys, (int64_t)json_object_size(metadata))) return false;
    const char **key = archive->keys.items;
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        if (!json_is_string(json_object_iter_value(at)))
            return vg_file_fail(file, VG_ERROR_FORMAT, "metadata \"%s\" is not text", json_object_iter_key(at));
        *key++ = json_object_iter_key(at);
    }
    return true;
}

static json_t *parse_header(const vg_file *file, const char *text, size_t length) {
    json_t *header = vg_parse_json(file, "the header", text, length);
    if (json_is_object(header)) return header;
    vg_file_fail(file, VG_ERROR_FORMAT, "the header is not a JSON object");
    json_decref(header);
    return NULL;
}

static bool read_header(vg_safetensors *archive) {
    vg_input *input = &archive->common.input;
    const vg_file *file = &input->file;
    uint64_t length;
    if (!vg_input_read(input, &length, sizeof length, "header's length")) return false;
    if (length > VG_SAFETENSORS_LONGEST_HEADER)
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "not a safetensors file: its header would be %" PRIu64
                            " bytes, but the limit is %d",
                            length, VG_SAFETENSORS_LONGEST_HEADER);
    archive->data_start = input->position + (int64_t)length;
    if (archive->data_start > input->size)
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "truncated: the header ends at byte %" PRId64 ", but the file has %" PRId64,
                            archive->data_start, input->size);
    char *text = vg_take_data(file->ctx, (int64_t)length, file->caller);
    if (vg_input_read(input, text, (int64_t)length, "header"))
        archive->header = parse_header(file, text, length);
    vg_give_data(file->ctx, text, (int64_t)length);
    return archive->header != NULL;
}

static void free_contents(vg_archive *common) {
    vg_safetensors *archive = (vg_safetensors *)common;
    vg_names_free(common->input.file.ctx, &archive->keys);
    json_decref(archive->header);
}

vg_safetensors *vg_safetensors_open(vg_context *ctx, const char *path) {
    vg_safetensors *archive =
        vg_archive_open(&(vg_file){ctx, "safetensors_open", path}, sizeof *archive, free_contents);
    if (archive && read_header(archive) && list_metadata(archive) && list_tensors(archive) &&
        check_tensors(archive))
        return archive;
    vg_safetensors_close(archive);
    return NULL;
}

void vg_safetensors_close(vg_safetensors *file) {
    vg_archive_close((vg_archive *)file);
}

int64_t vg_safetensors_count(const vg_safetensors *file) {
    return vg_archive_count((const vg_archive *)file);
}

const char *vg_safetensors_name(const vg_safetensors *file, int64_t index) {
    return vg_archive_name((const vg_archive *)file, index);
}

bool vg_safetensors_has(const vg_safetensors *file, const char *name) {
    return vg_archive_has((const vg_archive *)file, name);
}

static bool read_array(vg_archive *common, int64_t index, vg_array *array) {
    const vg_safetensors *archive = (const vg_safetensors *)common;
    vg_input *input = &common->input;
    const vg_file *file = &input->file;
    entry tensor;
    if (!parse_entry(archive, common->names.items[index], &tensor)) return false;
    if (!tensor.type)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "tensor \"%s\" has type %s, which cannot be read",
                            tensor.name, tensor.type_name);
    *array = vg_array_spec(tensor.type->dtype, tensor.shape);
    return vg_array_allocate(file->ctx, file->caller, array) &&
           vg_input_seek(input, archive->data_start + tensor.begin, "data") &&
           vg_read_elements(input, &(vg_encoding){.type = tensor.type->stored}, array);
}

vg_tensor vg_safetensors_read(vg_safetensors *file, const char *name) {
    return vg_archive_read((vg_archive *)file, "safetensors_read", name, read_array);
}

const char *vg_safetensors_metadata(const vg_safetensors *file, const char *key) {
    return key ? json_string_value(json_object_get(metadata_of(file), key)) : NULL;
}

const char *vg_safetensors_metadata_key(const vg_safetensors *file, int64_t index) {
    return file ? vg_names_at(&file->keys, index) : NULL;
}
