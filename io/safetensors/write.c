// Saving a safetensors file. The header lists the tensors in the caller's order, but their bytes go widest type
// first, behind a header padded to the widest. Every tensor is then aligned, for readers that map the file.
#include "voxgrad/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "core/options.h"
#include "io/json/json.h"
#include "io/output.h"
#include "io/safetensors/format.h"
#include "io/saving.h"

enum { WIDEST = 8 };

// Takes over `value`, which is NULL if making it ran out of memory.
static bool set_key(const vg_file *file, json_t *object, const char *key, json_t *value) {
    return json_object_set_new_nocheck(object, key, value) == 0 ||
           vg_file_fail(file, VG_ERROR_MEMORY, "out of memory for the header");
}

static bool add_metadata(const vg_file *file, json_t *header, const char *const *pairs) {
    if (!pairs || !pairs[0]) return true;
    json_t *metadata = json_object();
    if (!set_key(file, header, VG_SAFETENSORS_METADATA, metadata)) return false;
    for (; *pairs; pairs += 2)
        if (!set_key(file, metadata, pairs[0], json_string(pairs[1]))) return false;
    return true;
}

static json_t *describe_shape(const vg_shape *shape) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape->rank; axis++)
        if (json_array_append_new(sizes, json_integer(shape->dims[axis])) != 0) {
            json_decref(sizes);
            return NULL;
        }
    return sizes;
}

static bool add_tensor(const vg_file *file, json_t *header, const char *name, vg_tensor tensor) {
    if (strcmp(name, VG_SAFETENSORS_METADATA) == 0)
        return vg_file_fail(file, VG_ERROR_ARGUMENT, "the name \"%s\" is reserved by the format", name);
    const vg_array *array = vg_saved_array(tensor);
    if (!vg_check_not_quantized(file, name, array)) return false;
    json_t *fields = json_object();
    return set_key(file, header, name, fields) &&
           set_key(file, fields, "dtype",
                   json_string(vg_safetensors_type_name(vg_type_in_files(array->dtype)))) &&
           set_key(file, fields, "shape", describe_shape(&array->shape));
}

static bool add_offsets(const vg_file *file, json_t *header, const char *const *names, vg_tensors tensors) {
    json_int_t end = 0;
    for (int size = WIDEST; size > 0; size /= 2)
        for (int64_t i = 0; i < tensors.count; i++) {
            const vg_array *array = vg_saved_array(tensors.items[i]);
            if (vg_dtype_size(vg_type_in_files(array->dtype)) != size) continue;
            json_int_t begin = end;
            end += vg_array_numel(array) * size;
            if (!set_key(file, json_object_get(header, names[i]), "data_offsets",
                         json_pack("[II]", begin, end)))
                return false;
        }
    return true;
}

static void write_tensors(vg_output *output, vg_tensors tensors) {
    for (int size = WIDEST; size > 0; size /= 2)
        for (int64_t i = 0; i < tensors.count; i++) {
            const vg_array *array = vg_saved_array(tensors.items[i]);
            if (vg_dtype_size(vg_type_in_files(array->dtype)) == size) vg_output_write_array(output, array);
        }
}

static bool write_header(vg_output *output, const json_t *header) {
    const vg_file *file = &output->file;
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    int64_t padded = vg_round_up((int64_t)length, WIDEST);
    if (padded > VG_SAFETENSORS_LONGEST_HEADER)
        return vg_file_fail(file, VG_ERROR_ARGUMENT,
                            "the header would be %" PRId64 " bytes, but the limit is %d", padded,
                            VG_SAFETENSORS_LONGEST_HEADER);
    char *text = vg_take_data(file->ctx, padded, file->caller);
    if (!text) return false;
    memset(text, ' ', (size_t)padded);
    if (length == 0 || json_dumpb(header, text, length, JSON_COMPACT) != length)
        vg_file_fail(file, VG_ERROR_MEMORY, "out of memory for the header");
    vg_check_json_limits(file, "the header", text, length);
    vg_output_write(output, &padded, sizeof padded);
    vg_output_write(output, text, padded);
    vg_give_data(file->ctx, text, padded);
    return vg_ok(file->ctx);
}

static bool fill_header(const vg_file *file, json_t *header, const char *const *names, vg_tensors tensors,
                        const char *const *metadata) {
    if (!header) return vg_file_fail(file, VG_ERROR_MEMORY, "out of memory for the header");
    if (!add_metadata(file, header, metadata)) return false;
    for (int64_t i = 0; i < tensors.count; i++)
        if (!add_tensor(file, header, names[i], tensors.items[i])) return false;
    return add_offsets(file, header, names, tensors);
}

bool vg_safetensors_save(vg_context *ctx, const char *path, const char *const *names, vg_tensors tensors,
                         const vg_safetensors_options *options) {
    vg_file file = {ctx, "safetensors_save", path};
    const char *const *metadata = options ? options->metadata : NULL;
    if (!vg_check_named_tensors(&file, names, tensors) ||
        (options && !VG_CHECK_RESERVED(ctx, file.caller, options)) || !vg_check_metadata(&file, metadata))
        return false;
    json_t *header = json_object();
    if (fill_header(&file, header, names, tensors, metadata)) {
        vg_output output;
        vg_output_open(&output, &file, false);
        if (write_header(&output, header)) write_tensors(&output, tensors);
        vg_output_close(&output);
    }
    json_decref(header);
    return vg_ok(ctx);
}
