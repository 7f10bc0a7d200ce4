#include "io/json/fields.h"

#include <string.h>

#include "io/json/json.h"

static json_t *value_of(const vg_field *field, const void *values, int index) {
    if (field->kind == VG_FIELD_INTEGER) return json_integer(((const int64_t *)values)[index]);
    if (field->kind == VG_FIELD_REAL) return json_real(((const double *)values)[index]);
    return json_boolean(((const bool *)values)[index]);
}

json_t *vg_json_with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0) return object;
    json_decref(object);
    return NULL;
}

json_t *vg_json_then(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0) return array;
    json_decref(array);
    return NULL;
}

json_t *vg_json_integers(const int64_t *values, int64_t count) {
    json_t *array = json_array();
    for (int64_t i = 0; i < count; i++) array = vg_json_then(array, json_integer(values[i]));
    return array;
}

json_t *vg_fields_to_json(const vg_field *fields, const void *record) {
    json_t *object = json_object();
    for (const vg_field *field = fields; field->name; field++) {
        const void *values = (const char *)record + field->offset;
        json_t *value = field->count == 1 ? value_of(field, values, 0) : json_array();
        for (int i = 0; field->count > 1 && i < field->count; i++)
            value = vg_json_then(value, value_of(field, values, i));
        object = vg_json_with(object, field->name, value);
    }
    return object;
}

static bool take_value(const vg_field *field, const json_t *value, void *values, int index) {
    if (field->kind == VG_FIELD_INTEGER && json_is_integer(value))
        ((int64_t *)values)[index] = json_integer_value(value);
    else if (field->kind == VG_FIELD_REAL && json_is_number(value))
        ((double *)values)[index] = json_number_value(value);
    else if (field->kind == VG_FIELD_BOOL && json_is_boolean(value))
        ((bool *)values)[index] = json_is_true(value);
    else
        return false;
    return true;
}

bool vg_fields_from_json(const vg_file *file, const vg_field *fields, const json_t *object, void *record) {
    static const char *const kinds[] = {"whole number", "number", "boolean"};
    for (const vg_field *field = fields; field->name; field++) {
        const json_t *value = json_object_get(object, field->name);
        for (int i = 0; i < field->count; i++)
            if (!take_value(field, field->count == 1 ? value : json_array_get(value, (size_t)i),
                            (char *)record + field->offset, i))
                return vg_file_fail(file, VG_ERROR_FORMAT, "\"%s\" in its metadata must be %d %s(s)",
                                    field->name, field->count, kinds[field->kind]);
    }
    return vg_ok(file->ctx);
}

json_t *vg_parse_versioned(const vg_file *file, const char *key, const char *text, int version) {
    json_t *root = text ? vg_parse_json(file, key, text, strlen(text)) : NULL;
    json_int_t found = json_integer_value(json_object_get(root, "version"));
    if (!text)
        vg_file_fail(file, VG_ERROR_FORMAT, "it has no \"%s\" in its metadata", key);
    else if (found != version)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "\"%s\" has format version %" JSON_INTEGER_FORMAT ", but this voxgrad reads %d", key,
                     found, version);
    if (vg_ok(file->ctx)) return root;
    json_decref(root);
    return NULL;
}
