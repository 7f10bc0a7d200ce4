// Parsing is one call to Jansson, but the text cannot go in as it is. Jansson 2.14 collects each token in a
// buffer that doubles, and does not notice when that fails for lack of memory. It drops the character, so a
// name or a number comes back wrong with no error. If that was a closing quote, it reads past the buffer, and
// if it ended a number, it aborts.
//
// So the text {"a":1} goes in as ["      ",{"a":1}]. The padding is longer than any token of the text, so the
// buffer grows only there, where a dropped space does no harm. If errno tells of a failed allocation, the input
// ends before the padding's closing quote. Jansson does notice when any of its other allocations fails.
//
// Debian 12's other C parsers are no way out. When one allocation fails, json-c 0.16 and libfastjson crash or
// return wrong values, and yajl 2.1 and json-parser 1.1 crash. cJSON 1.7 fails cleanly, but keeps integers as
// doubles and takes bytes that are not UTF-8. All five accept a key that occurs twice.
#include "io/json/json.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "os/locale.h"

typedef struct piece {
    const char *bytes; // NULL for spaces
    size_t length;
} piece;

// What Jansson has yet to read.
typedef struct padded_text {
    piece *next, *end;
    bool ran_out;
} padded_text;

typedef struct extent {
    size_t longest_token;
    int64_t depth, keys, values; // an empty array or object counts as holding one value
} extent;

static extent measure(const char *text, size_t length) {
    extent found = {.values = 1};
    int64_t depth = 0;
    bool quoted = false;
    for (size_t i = 0, start = 0; i < length; i++) {
        const char next = text[i];
        if (quoted && next == '\\') {
            i++;
        } else if (next == '"') {
            quoted = !quoted;
        } else if (!quoted && next && strchr(",:[]{} \t\r\n", next)) {
            bool opens = next == '[' || next == '{';
            start = i;
            depth += opens - (next == ']' || next == '}');
            found.depth = vg_max(found.depth, depth);
            found.keys += next == ':' && depth == 1;
            found.values += opens || next == ',';
        }
        if (i - start > found.longest_token) found.longest_token = i - start;
    }
    return found;
}

static bool check_count(const vg_file *file, const char *what, int64_t count, const char *things, int limit) {
    return count <= limit ||
           vg_file_fail(file, VG_ERROR_UNSUPPORTED, "%s has %" PRId64 " %s, but the limit is %d", what, count,
                        things, limit);
}

static bool check_extent(const vg_file *file, const char *what, extent found) {
    return check_count(file, what, found.depth, "levels of nesting", VG_JSON_DEEPEST) &&
           check_count(file, what, found.keys, "entries", VG_JSON_MOST_KEYS) &&
           check_count(file, what, found.values, "values", VG_JSON_MOST_VALUES);
}

bool vg_check_json_limits(const vg_file *file, const char *what, const char *text, size_t length) {
    return check_extent(file, what, measure(text, length));
}

// Never joins two pieces, so errno is looked at between the padding and its closing quote.
static size_t read_padded(void *buffer, size_t room, void *state) {
    padded_text *source = state;
    source->ran_out |= errno == ENOMEM;
    while (source->next < source->end && source->next->length == 0) source->next++;
    if (source->ran_out || source->next == source->end) return 0;
    piece *rest = source->next;
    size_t count = rest->length < room ? rest->length : room;
    if (rest->bytes) {
        memcpy(buffer, rest->bytes, count);
        rest->bytes += count;
    } else {
        memset(buffer, ' ', count);
    }
    rest->length -= count;
    return count;
}

// Jansson 2.14 swaps '.' for the first byte of the decimal point that localeconv() leaves in a variable of all
// threads. So it dumps and parses in the locale that they have in common.
static size_t dump(const json_t *root, char *text, size_t capacity, size_t flags) {
    vg_saved_locale before = vg_enter_process_locale();
    size_t length = json_dumpb(root, text, capacity, flags);
    vg_leave_locale(before);
    return length;
}

size_t vg_dump_json(const json_t *root, char *text, size_t capacity) {
    return dump(root, text, capacity, JSON_COMPACT);
}

size_t vg_dump_indented_json(const json_t *root, char *text, size_t capacity) {
    return dump(root, text, capacity, JSON_INDENT(4));
}

json_t *vg_parse_json(const vg_file *file, const char *what, const char *text, size_t length) {
    const extent found = measure(text, length);
    if (!check_extent(file, what, found)) return NULL;
    // The buffer doubles, so a token of three quarters of a power of two ends well clear of a growth.
    size_t padding = 24;
    while (padding < found.longest_token + 8) padding *= 2;
    piece pieces[] = {{"[\"", 2}, {NULL, padding}, {"\",", 2}, {text, length}, {"]", 1}};
    padded_text source = {pieces, .end = pieces + VG_COUNT_OF(pieces)};
    json_error_t error;
    vg_saved_locale before = vg_enter_process_locale();
    errno = 0;
    json_t *pair = json_load_callback(read_padded, &source, JSON_REJECT_DUPLICATES, &error);
    vg_leave_locale(before);
    json_t *value = json_array_size(pair) == 2 ? json_incref(json_array_get(pair, 1)) : NULL;
    bool ran_out = source.ran_out || errno == ENOMEM, has_more = pair && !value;
    json_decref(pair);
    if (value && !ran_out) return value;
    json_decref(value);
    size_t position = (size_t)error.position - padding - strlen("[\"\",");
    if (ran_out)
        vg_file_fail(file, VG_ERROR_MEMORY, "out of memory for parsing %s", what);
    else if (has_more)
        vg_file_fail(file, VG_ERROR_FORMAT, "%s is malformed: it has more than one value", what);
    else
        vg_file_fail(file, VG_ERROR_FORMAT, "%s is malformed in line %d, at its byte %zu: %s", what, error.line,
                     position > length ? length : position,
                     position > length ? "it ends too early" : error.text);
    return NULL;
}

bool vg_json_set(vg_context *ctx, json_t *object, const char *key, json_t *value) {
    return json_object_set_new_nocheck(object, key, value) == 0 ||
           vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for the entry \"%s\"", key);
}
