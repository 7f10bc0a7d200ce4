// Stores the fields of a struct as a JSON object, by a table. Reals come back with the same bits.
#ifndef VG_IO_JSON_FIELDS_H
#define VG_IO_JSON_FIELDS_H

#include <jansson.h>

#include "io/file.h"

typedef enum vg_field_kind { VG_FIELD_INTEGER, VG_FIELD_REAL, VG_FIELD_BOOL } vg_field_kind;

// `count` values of int64_t, double or bool; more than one are an array. A table ends with an empty field.
typedef struct vg_field {
    const char *name;
    size_t offset;
    vg_field_kind kind;
    int count;
} vg_field;

// Both give NULL if memory ran out or a real is not finite. The second takes over `object` and `value`.
json_t *vg_fields_to_json(const vg_field *fields, const void *record);
json_t *vg_json_with(json_t *object, const char *key, json_t *value);

// The same for the end of an array.
json_t *vg_json_then(json_t *array, json_t *value);
json_t *vg_json_integers(const int64_t *values, int64_t count);

// "" unless the value is a string.
static inline const char *vg_json_text(const json_t *value) {
    return json_is_string(value) ? json_string_value(value) : "";
}

// Fails, naming the field, if one is missing or of another kind.
bool vg_fields_from_json(const vg_file *file, const vg_field *fields, const json_t *object, void *record);

// The JSON under `key` in a file's metadata, which the caller releases. NULL, with an error, if `text` is NULL
// or malformed, or its "version" is not `version`.
json_t *vg_parse_versioned(const vg_file *file, const char *key, const char *text, int version);

#endif
