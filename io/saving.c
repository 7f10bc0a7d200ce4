#include "io/saving.h"

#include <inttypes.h>
#include <jansson.h>

#include "core/options.h"
#include "core/tensor/tensor.h"
#include "io/names.h"

static bool check_text(const vg_file *file, const char *list, int64_t index, const char *text) {
    if (!text) return vg_file_fail(file, VG_ERROR_ARGUMENT, "%s[%" PRId64 "] is NULL", list, index);
    json_error_t error;
    json_t *string = json_pack_ex(&error, 0, "s", text);
    bool malformed = !string && json_error_code(&error) == json_error_invalid_utf8;
    json_decref(string);
    return !malformed || vg_file_fail(file, VG_ERROR_ARGUMENT, "%s[%" PRId64 "] is not UTF-8", list, index);
}

static bool check_distinct(const vg_file *file, const char *what, const char *const *texts, int64_t count,
                           int64_t step) {
    vg_names names = {0};
    if (!vg_names_allocate(file, &names, count)) return false;
    for (int64_t i = 0; i < count; i++) names.items[i] = texts[i * step];
    const char *repeated = vg_names_sort(&names);
    vg_names_free(file->ctx, &names);
    return !repeated || vg_file_fail(file, VG_ERROR_ARGUMENT, "%s \"%s\" is given twice", what, repeated);
}

bool vg_check_named_tensors(const vg_file *file, const char *const *names, vg_tensors tensors) {
    if (!vg_check_path(file) ||
        !vg_check_int(file->ctx, file->caller, "tensors.count", tensors.count, 0, INT64_MAX))
        return false;
    if (tensors.count > 0 && (!names || !tensors.items))
        return vg_file_fail(file, VG_ERROR_ARGUMENT, "%s is NULL", names ? "tensors.items" : "names");
    for (int64_t i = 0; i < tensors.count; i++) {
        if (!check_text(file, "names", i, names[i])) return false;
        char argument[256];
        snprintf(argument, sizeof argument, "tensor \"%.200s\"", names[i]);
        if (!vg_use(file->ctx, tensors.items[i], file->caller, argument)) return false;
    }
    return check_distinct(file, "the name", names, tensors.count, 1);
}

bool vg_check_metadata(const vg_file *file, const char *const *pairs) {
    int64_t i = 0;
    for (; pairs && pairs[i]; i += 2) {
        if (!pairs[i + 1])
            return vg_file_fail(file, VG_ERROR_ARGUMENT, "metadata \"%s\" has no value", pairs[i]);
        if (!check_text(file, "metadata", i, pairs[i]) || !check_text(file, "metadata", i + 1, pairs[i + 1]))
            return false;
    }
    return check_distinct(file, "metadata", pairs, i / 2, 2);
}

const vg_array *vg_saved_array(vg_tensor tensor) {
    return &vg_slot_of(tensor.context, tensor, "save", "tensor")->array;
}

bool vg_check_not_quantized(const vg_file *file, const char *name, const vg_array *array) {
    return !vg_is_quantized(array->dtype) ||
           vg_fail(file->ctx, VG_ERROR_UNSUPPORTED, "%s%s is %s, which needs a .gguf file",
                   vg_label_of(file, name).text, name ? "" : ": the tensor", vg_dtype_name(array->dtype));
}
