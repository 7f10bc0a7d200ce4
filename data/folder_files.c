#include "data/folder_files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/text.h"
#include "core/words.h"
#include "io/input.h"
#include "io/json/json.h"
#include "os/files.h"
#include "os/folders.h"
#include "voxgrad/image.h"

// A higher number is taken for that of a case: sooner if all scans have one name, as numbered cases do.
enum { MOST_CHANNELS = 16, MOST_CHANNELS_OF_ONE_NAME = 4 };
enum { LONGEST_TEXT = 128 << 20 };
static const char caller[] = "dataset_open";

const char *vg_join_path(vg_context *ctx, const char *folder, const char *name) {
    if (*name == '/') return name;
    while (strncmp(name, "./", 2) == 0) name += 2;
    size_t length = strlen(folder), bytes = length + strlen(name) + 2;
    char *path = vg_scratch(ctx, caller, (int64_t)bytes, 1);
    if (path)
        snprintf(path, bytes, "%s%s%s", folder, length == 0 || folder[length - 1] == '/' ? "" : "/", name);
    return path ? path : "";
}

const char *vg_find_file(vg_context *ctx, const char *folder, const char *name) {
    const char *path = vg_join_path(ctx, folder, name);
    if (vg_path_exists(path)) return path;
    vg_listing names;
    if (!vg_list_names(folder, &names) && errno == ENOMEM)
        vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for listing %s", folder);
    for (size_t i = 0; i < names.count; i++)
        if (vg_is_word(names.items[i], name)) path = vg_join_path(ctx, folder, names.items[i]);
    vg_listing_free(&names);
    return path;
}

size_t vg_stem_length(const char *name) {
    const char *extension = vg_image_extension(name);
    return strlen(name) - (extension ? strlen(extension) : 0);
}

const char *vg_stem_of(vg_context *ctx, const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    size_t length = vg_stem_length(name);
    char *stem = vg_scratch(ctx, caller, (int64_t)length + 1, 1);
    return stem ? memcpy(stem, name, length) : "";
}

void vg_add_scan(vg_context *ctx, json_t *scans, const char *path) {
    const char *stem = vg_stem_of(ctx, path);
    if (json_object_get(scans, stem))
        vg_fail(ctx, VG_ERROR_FORMAT, "case %s occurs twice: %s and %s", stem, vg_case_text(scans, stem), path);
    vg_json_set(ctx, scans, stem, json_string_nocheck(path));
}

int64_t vg_channel_in(const char *stem) {
    size_t length = strlen(stem);
    if (length <= VG_CHANNEL_SUFFIX) return -1;
    const char *suffix = stem + length - VG_CHANNEL_SUFFIX;
    return *suffix == '_' && strspn(suffix + 1, "0123456789") == VG_CHANNEL_SUFFIX - 1
               ? strtoll(suffix + 1, NULL, 10)
               : -1;
}

bool vg_has_channel_files(json_t *scans, const json_t *labels, int64_t channels) {
    const char *stem;
    json_t *path;
    int64_t firsts = 0, highest = 0;
    json_object_foreach(scans, stem, path) {
        int64_t channel = vg_channel_in(stem);
        if (channel >= 0 && json_object_get(labels, stem)) return false;
        firsts += channel == 0;
        highest = vg_max(highest, channel);
    }
    return firsts > 0 && highest < vg_max(channels, firsts > 1 ? MOST_CHANNELS : MOST_CHANNELS_OF_ONE_NAME);
}

char *vg_read_text(const vg_file *file) {
    vg_context *ctx = file->ctx;
    const char *path = file->path;
    if (!vg_ok(ctx) || (!vg_path_exists(path) && (errno == ENOENT || errno == ENOTDIR))) return NULL;
    vg_input input;
    if (vg_input_open(&input, file) && input.size > LONGEST_TEXT)
        vg_file_fail(&input.file, VG_ERROR_FORMAT, "it has %" PRId64 " bytes, but the limit is %d", input.size,
                     LONGEST_TEXT);
    char *text = vg_ok(ctx) ? vg_scratch(ctx, file->caller, input.size + 1, 1) : NULL;
    if (text && vg_input_read(&input, text, input.size, "text") && (int64_t)strlen(text) < input.size)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s is not UTF-8 text; save it in that encoding", path);
    vg_input_close(&input);
    if (!text || !vg_ok(ctx)) return NULL;
    return strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? text + 3 : text;
}
