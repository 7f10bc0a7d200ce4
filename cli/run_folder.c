#include "run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cross_validation.h"
#include "run_log.h"

// Each kind starts at the head of the list.
enum { MODELS = 2, FILES_OF_WEIGHTS = 4, SAVED_FILES = 6, RUN_FILES = 7 };
static const char *const run_files[RUN_FILES] = {
    "model.safetensors", "model.gguf", "checkpoint.safetensors", "checkpoint.gguf", "curves.svg",
    "preview.png",       "log.csv"};

bool check_replaceable(vg_context *ctx, const char *path, bool overwrite) {
    return overwrite || !exists(path) ||
           vg_fail(ctx, VG_ERROR_IO, "%s exists; add --overwrite to replace it", path);
}

void check_model_output(vg_context *ctx, const char *source, const char *out, bool overwrite) {
    if (is_same_file(source, out))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "--out %s would replace the model %s itself", out, source);
    check_replaceable(ctx, out, overwrite);
}

// A process that is killed while it saves leaves the library's temporary file behind.
static void remove_unfinished_files(const char *folder) {
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (fnmatch(".voxgrad-*.tmp", entry->d_name, 0) == 0) unlinkat(dirfd(listing), entry->d_name, 0);
    if (listing) closedir(listing);
}

void claim_run_folder(vg_context *ctx, const char *folder, bool reused) {
    if (vg_ok(ctx)) make_folder(ctx, folder);
    int lock = vg_ok(ctx) ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    // Some network file systems have no locks, which must not stop a run.
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        vg_fail(ctx, VG_ERROR_IO, "another process is training in %s", folder);
    if (has_foreign_log(folder))
        vg_fail(ctx, VG_ERROR_IO, "%s/log.csv is not the log of a run; move it, or choose another --out",
                folder);
    if (!reused && saved_file_in(folder))
        vg_fail(ctx, VG_ERROR_IO, "%s holds a run; add --resume to go on with it, or --overwrite to replace it",
                folder);
    if (vg_ok(ctx)) remove_unfinished_files(folder);
}

const char *saved_file_in(const char *folder) {
    for (int i = 0; i < SAVED_FILES; i++)
        if (exists(path_in(folder, run_files[i]).text)) return run_files[i];
    return NULL;
}

bool holds_weights(const char *folder) {
    for (int i = 0; i < FILES_OF_WEIGHTS; i++)
        if (exists(path_in(folder, run_files[i]).text)) return true;
    return false;
}

void clear_run_folder(vg_context *ctx, const char *folder) {
    for (int i = 0; i < RUN_FILES && vg_ok(ctx); i++) {
        file_path path = path_in(folder, run_files[i]);
        if (unlink(path.text) != 0 && errno != ENOENT)
            vg_fail(ctx, VG_ERROR_IO, "cannot remove %s: %s", path.text, strerror(errno));
    }
}

file_path find_model(vg_context *ctx, const char *path) {
    file_path found;
    for (int i = 0; i < MODELS; i++)
        if (exists((found = path_in(path, run_files[i])).text)) return found;
    if (is_folder(path) && !vg_is_nnunet_folder(path) && !is_cross_validation(path))
        vg_fail(ctx, VG_ERROR_IO, "%s has no finished model; resume its training, or name its checkpoint file",
                path);
    return as_path(path);
}

bool save_model(vg_context *ctx, vg_module *model, const vg_plan *plan, const char *path) {
    char text[VG_MAX_PLAN_BYTES];
    return vg_plan_to_json(ctx, plan, text, sizeof text) &&
           vg_module_save(model, path,
                          &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
}
