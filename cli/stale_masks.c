#include "stale_masks.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static file_path record_in(const char *folder) {
    return path_in(folder, ".to-replace.json");
}

// A mask is replaced by a rename, which changes its inode even within one tick of the file system's clock.
// Devices are left out, since their numbers may change when the machine restarts.
static file_id stamp_of(const char *path) {
    file_id stamp = {""};
    struct stat status;
    if (stat(path, &status) == 0)
        snprintf(stamp.text, sizeof stamp.text, "%jx:%jx.%lx", (uintmax_t)status.st_ino,
                 (uintmax_t)status.st_mtim.tv_sec, (unsigned long)status.st_mtim.tv_nsec);
    return stamp;
}

json_t *read_stale_masks(vg_context *ctx, const char *folder) {
    const file_path path = record_in(folder);
    json_t *record = exists(path.text) ? json_load_file(path.text, 0, NULL) : json_object();
    if (json_is_object(record)) return record;
    vg_fail(ctx, VG_ERROR_FORMAT, "cannot read %s, which lists the masks that --overwrite has yet to replace",
            path.text);
    json_decref(record);
    return json_object();
}

void mark_stale(json_t *record, const char *mask) {
    if (exists(mask)) json_object_set_new(record, stamp_of(mask).text, json_true());
}

bool is_stale(const json_t *record, const char *mask) {
    return json_object_get(record, stamp_of(mask).text) != NULL;
}

void unmark_stale(json_t *record, const char *mask) {
    json_object_del(record, stamp_of(mask).text);
}

void write_stale_masks(vg_context *ctx, const json_t *record, const char *folder) {
    const file_path path = record_in(folder), draft = path_in(folder, ".to-replace.json.new");
    if (!vg_ok(ctx)) return;
    if (json_object_size(record) == 0
            ? exists(path.text) && remove(path.text) != 0
            : json_dump_file(record, draft.text, 0) != 0 || rename(draft.text, path.text) != 0)
        vg_fail(ctx, VG_ERROR_IO, "cannot write %s: %s", path.text, strerror(errno));
}
