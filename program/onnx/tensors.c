#include "program/onnx/tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/elements.h"
#include "io/json/json.h"
#include "program/onnx/fields.h"

typedef struct reading {
    const vg_file *file;
    vg_message tensor;
    const char *name;
    vg_stored_type type;
    int64_t bytes; // that its elements take in a file
    vg_array array;
} reading;

static vg_stored_type stored_type(int64_t type) {
    static const vg_stored_type types[] = {
        [VG_ONNX_FLOAT] = VG_STORED_F32,     [VG_ONNX_FLOAT16] = VG_STORED_F16,
        [VG_ONNX_BFLOAT16] = VG_STORED_BF16, [VG_ONNX_DOUBLE] = VG_STORED_F64,
        [VG_ONNX_BOOL] = VG_STORED_U8,       [VG_ONNX_UINT8] = VG_STORED_U8,
        [VG_ONNX_INT8] = VG_STORED_I8,       [VG_ONNX_UINT16] = VG_STORED_U16,
        [VG_ONNX_INT16] = VG_STORED_I16,     [VG_ONNX_INT32] = VG_STORED_I32,
        [VG_ONNX_UINT32] = VG_STORED_U32,    [VG_ONNX_INT64] = VG_STORED_I64,
        [VG_ONNX_UINT64] = VG_STORED_U64};
    return types[type];
}

static bool check_size(const reading *r, int64_t found, int64_t needed, const char *unit) {
    return found == needed || vg_file_fail(r->file, VG_ERROR_FORMAT,
                                           "tensor \"%s\" of shape %s needs %" PRId64 " %s, but has %" PRId64,
                                           r->name, vg_show_shape(&r->array.shape).text, needed, unit, found);
}

static bool allocate(reading *r) {
    return vg_ok(r->file->ctx) && vg_array_allocate(r->file->ctx, r->file->caller, &r->array);
}

static void read_at(reading *r, vg_input *input, int64_t position) {
    if (allocate(r) && vg_input_seek(input, position, "tensor"))
        vg_read_elements(input, &(vg_encoding){.type = r->type}, &r->array);
}

static void read_raw(reading *r, vg_message raw) {
    const vg_wire_source *source = raw.source;
    if (!check_size(r, raw.end - raw.position, r->bytes, "bytes")) return;
    if (source->input)
        read_at(r, source->input, raw.position);
    else if (allocate(r) && r->bytes)
        vg_widen_elements(&r->array, 0, r->type, source->bytes + raw.position, vg_array_numel(&r->array));
}

// Each number holds one element's bits, and on a little-endian machine they are its first bytes.
static void read_list(reading *r) {
    vg_numbers numbers = {r->tensor, TENSOR_INT32S, .kind = VG_WIRE_VARINT};
    if (r->type == VG_STORED_F32) numbers.number = TENSOR_FLOATS, numbers.kind = VG_WIRE_32_BITS;
    if (r->type == VG_STORED_F64) numbers.number = TENSOR_DOUBLES, numbers.kind = VG_WIRE_64_BITS;
    if (r->type == VG_STORED_I64) numbers.number = TENSOR_INT64S;
    if (r->type == VG_STORED_U32 || r->type == VG_STORED_U64) numbers.number = TENSOR_UINT64S;
    int64_t count = vg_array_numel(&r->array);
    if (!check_size(r, vg_count_numbers(numbers), count, "values") || !allocate(r)) return;
    uint64_t bits;
    for (int64_t i = 0; i < count && vg_next_number(&numbers, &bits); i++) {
        if (r->type == VG_STORED_U64 && bits > INT64_MAX)
            vg_file_fail(r->file, VG_ERROR_UNSUPPORTED, "tensor \"%s\" has %" PRIu64 ", which i64 cannot hold",
                         r->name, bits);
        vg_widen_elements(&r->array, i, r->type, &bits, 1);
    }
}

// ---- External data ----

typedef struct external {
    char location[VG_FILE_NAME_BYTES];
    int64_t offset, length;
} external;

static external describe_external(const reading *r) {
    external where = {.length = r->bytes};
    vg_message tensor = r->tensor, pair;
    while (vg_next_message(&tensor, TENSOR_EXTERNAL, &pair)) {
        char key[VG_FILE_NAME_BYTES], digits[32], *end;
        vg_wire_text(vg_message_field(pair, PAIR_KEY), "a key of external data", key, sizeof key);
        vg_message text = vg_message_field(pair, PAIR_TEXT);
        if (strcmp(key, "location") == 0)
            vg_wire_text(text, "the name of external data", where.location, sizeof where.location);
        int64_t *number = strcmp(key, "offset") == 0   ? &where.offset
                          : strcmp(key, "length") == 0 ? &where.length
                                                       : NULL;
        if (!number || !vg_wire_text(text, key, digits, sizeof digits)) continue;
        errno = 0;
        *number = strtoll(digits, &end, 10);
        if (errno || end == digits || *end || *number < 0)
            vg_file_fail(r->file, VG_ERROR_FORMAT, "tensor \"%s\" has the %s \"%s\"", r->name, key, digits);
    }
    return where;
}

static bool share_folder(const char *first, const char *second) {
    int length = vg_folder_length(first);
    return length == vg_folder_length(second) && strncmp(first, second, (size_t)length) == 0;
}

// A model from a stranger must not read other files into its weights. A link counts as beside the model if it
// leads into the model's folder, or to where the model's own link leads, as in a cache of downloads.
static bool locate(const reading *r, const char *location, char path[VG_PATH_BYTES]) {
    const char *model = r->file->path, *name = location + (strncmp(location, "./", 2) == 0 ? 2 : 0);
    char target[VG_PATH_BYTES], other[VG_PATH_BYTES];
    int folder = vg_folder_length(model);
    bool is_beside = *name && !strpbrk(name, "/\\") && strcmp(name, "..") != 0 &&
                     snprintf(path, VG_PATH_BYTES, "%.*s./", folder, model) < VG_PATH_BYTES &&
                     vg_resolve_path(path, other) &&
                     snprintf(path, VG_PATH_BYTES, "%.*s%s", folder, model, name) < VG_PATH_BYTES;
    if (is_beside && !vg_resolve_path(path, target))
        return vg_file_fail(r->file, VG_ERROR_IO, "its weights are in \"%s\", which must lie beside it: %s",
                            location, strerror(errno));
    if (is_beside) {
        size_t length = strcmp(other, "/") == 0 ? 0 : strlen(other);
        is_beside = ((size_t)vg_folder_length(target) == length + 1 && strncmp(target, other, length) == 0) ||
                    (vg_resolve_path(model, other) && share_folder(target, other));
    }
    return is_beside ||
           vg_file_fail(r->file, VG_ERROR_FORMAT,
                        "tensor \"%s\" is in \"%s\", but external data must be a file beside the model",
                        r->name, location);
}

// Tensors that overlap could make a small file take any amount of memory.
static bool account(const reading *r, const vg_input *input, vg_external_usage *usage) {
    if (!*usage) *usage = json_object();
    const char *key = input->file.path;
    int64_t taken = json_integer_value(json_object_get(*usage, key)) + r->bytes;
    if (json_object_set_new_nocheck(*usage, key, json_integer(taken)) != 0)
        return vg_file_fail(r->file, VG_ERROR_MEMORY, "out of memory");
    return taken <= input->size ||
           vg_file_fail(&input->file, VG_ERROR_FORMAT,
                        "its tensors overlap: they need more than its %" PRId64 " bytes", input->size);
}

static void read_external(reading *r, vg_external_usage *usage) {
    external where = describe_external(r);
    char path[VG_PATH_BYTES];
    if (!vg_ok(r->file->ctx) || !check_size(r, where.length, r->bytes, "bytes") ||
        !locate(r, where.location, path))
        return;
    vg_input input;
    if (vg_input_open(&input, &(vg_file){r->file->ctx, r->file->caller, path})) {
        if (where.offset > input.size - r->bytes)
            vg_file_fail(&input.file, VG_ERROR_FORMAT,
                         "it is truncated: tensor \"%s\" takes %" PRId64 " bytes from byte %" PRId64
                         " on, but it has %" PRId64,
                         r->name, r->bytes, where.offset, input.size);
        else if (account(r, &input, usage))
            read_at(r, &input, where.offset);
    }
    vg_input_close(&input);
}

// ---- Any tensor ----

static bool describe(reading *r, vg_value *value) {
    int64_t type = vg_int_field(r->tensor, TENSOR_TYPE);
    vg_shape shape = {0};
    vg_numbers dims = {r->tensor, TENSOR_DIMS, .kind = VG_WIRE_VARINT};
    for (uint64_t size; vg_next_number(&dims, &size); shape.dims[shape.rank++] = (int64_t)size)
        if (shape.rank == VG_MAX_RANK)
            return vg_file_fail(r->file, VG_ERROR_UNSUPPORTED, "tensor \"%s\" has more than %d axes", r->name,
                                VG_MAX_RANK);
    if (!vg_dtype_from_onnx(type))
        return vg_file_fail(r->file, VG_ERROR_UNSUPPORTED,
                            "tensor \"%s\" is of ONNX type %" PRId64
                            ", which is no integer and no float of 16 to 64 bits",
                            r->name, type);
    if (!vg_check_shape(r->file->ctx, vg_label_of(r->file, r->name).text, &shape)) return false;
    r->type = stored_type(type);
    r->array = vg_array_spec(vg_dtype_from_onnx(type), shape);
    r->bytes = vg_saturating_mul(vg_shape_numel(&shape), vg_stored_size(r->type));
    value->is_bool = type == VG_ONNX_BOOL;
    return vg_ok(r->file->ctx);
}

void vg_read_onnx_tensor(vg_message tensor, vg_value *value, vg_external_usage *usage) {
    if (!value) return;
    reading r = {&tensor.source->file, tensor, .name = value->is_attribute ? "of an attribute" : value->name};
    if (!describe(&r, value)) return;
    vg_wire_field raw = vg_find_field(tensor, TENSOR_RAW, VG_WIRE_BYTES);
    if (vg_int_field(tensor, TENSOR_LOCATION) != LOCATION_EXTERNAL) {
        if (raw.number)
            read_raw(&r, raw.body);
        else
            read_list(&r);
    } else if (tensor.source->input) {
        read_external(&r, usage);
    } else {
        if (value->is_attribute || !vg_is_floating(r.array.dtype))
            vg_file_fail(r.file, VG_ERROR_FORMAT, "tensor \"%s\" has no values", r.name);
        value->role = VG_VALUE_PARAMETER;
        value->dtype = r.array.dtype;
        value->shape = r.array.shape;
        return;
    }
    vg_tensor read = vg_tensor_adopt(r.file->ctx, r.array, NULL);
    vg_set_constant(value, read);
    vg_release(read);
}
