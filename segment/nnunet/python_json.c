// Python's json module writes NaN and Infinity, which JSON lacks. nnU-Net leaves them in statistics that it
// does not use, such as those of a channel that has no foreground.
#include <string.h>

#include "core/arithmetic.h"
#include "core/host_values.h"
#include "data/folder_files.h"
#include "io/json/json.h"
#include "segment/nnunet/plans.h"

// The length of such a word at the start of the text; 0 if there is none.
static size_t non_finite_at(const char *text) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (int i = 0; i < VG_COUNT_OF(words); i++)
        if (*text == *words[i] && strncmp(text, words[i], strlen(words[i])) == 0) return strlen(words[i]);
    return 0;
}

// Returns the copy's length, which is a third longer at most.
static size_t copy_with_nulls(const char *text, char *copy) {
    size_t length = 0;
    for (bool quoted = false; *text;) {
        const size_t word = quoted ? 0 : non_finite_at(text);
        if (word) {
            for (const char *letter = "null"; *letter; letter++) copy[length++] = *letter;
            text += word;
            continue;
        }
        if (*text == '"') quoted = !quoted;
        if (quoted && *text == '\\' && text[1]) copy[length++] = *text++;
        copy[length++] = *text++;
    }
    return length;
}

json_t *vg_read_python_json(const vg_file *file) {
    vg_context *ctx = file->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    const char *text = vg_read_text(file);
    if (!text) vg_file_fail(file, VG_ERROR_IO, "it is missing");
    char *copy = text ? vg_scratch(ctx, file->caller, (int64_t)(strlen(text) / 3 * 4 + 4), 1) : NULL;
    json_t *root = copy ? vg_parse_json(file, "it", copy, copy_with_nulls(text, copy)) : NULL;
    vg_scope_end(scope);
    if (json_is_object(root)) return root;
    vg_file_fail(file, VG_ERROR_FORMAT, "the top level must be an object");
    json_decref(root);
    return NULL;
}
