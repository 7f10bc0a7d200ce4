// Parsing JSON with Jansson, so that running out of memory is an error like any other.
#ifndef VG_IO_JSON_JSON_H
#define VG_IO_JSON_JSON_H

#include <jansson.h>

#include "io/file.h"

// Jansson's memory is outside the context's limit, and a value of two bytes can take a hundred times that. The
// keys are those of the outermost object.
enum { VG_JSON_DEEPEST = 64, VG_JSON_MOST_KEYS = 1 << 18, VG_JSON_MOST_VALUES = 1 << 22 };

// Fails if the text is beyond those limits. Parsing checks this first.
bool vg_check_json_limits(const vg_file *file, const char *what, const char *text, size_t length);

// Any JSON value, with no key twice in an object; NULL on failure. `what` names the text in a message.
json_t *vg_parse_json(const vg_file *file, const char *what, const char *text, size_t length);

// Compact JSON, as json_dumpb gives it: the length that it needs, without a terminator, or 0 on failure.
size_t vg_dump_json(const json_t *root, char *text, size_t capacity);

// The same with a line for each item, for a file that people read.
size_t vg_dump_indented_json(const json_t *root, char *text, size_t capacity);

// Takes over `value`, which may be NULL, as may `object`. Fails if that or setting it is for lack of memory.
bool vg_json_set(vg_context *ctx, json_t *object, const char *key, json_t *value);

#endif
