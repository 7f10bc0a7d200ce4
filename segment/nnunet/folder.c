// nnU-Net keeps a model at nnUNet_results/Dataset004_NAME/TRAINER__PLANS__CONFIGURATION/fold_0/CHECKPOINT, and
// people name any part of that path. Each is taken as long as it leads to one model.
#include "segment/nnunet/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "os/folders.h"
#include "voxgrad/image.h"

enum { MOST_FOLD_DIGITS = 6 };

vg_path vg_path_in(const char *folder, const char *name) {
    vg_path path;
    const size_t length = strlen(folder);
    const char *slash = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (length == 0 || snprintf(path.text, sizeof path.text, "%s%s%s", folder, slash, name) >= VG_PATH_BYTES)
        path.text[0] = '\0';
    return path;
}

vg_path vg_fold_path(const char *folder, int fold) {
    char name[24] = "fold_all";
    if (fold != VG_FOLD_ALL) snprintf(name, sizeof name, "fold_%d", fold);
    return vg_path_in(folder, name);
}

// True if the first `length` bytes are "all", or a number as Python prints it.
static bool read_fold(const char *text, size_t length, int *fold) {
    const bool is_number = length > 0 && length <= MOST_FOLD_DIGITS && strspn(text, "0123456789") == length &&
                           (length == 1 || text[0] != '0');
    *fold = is_number ? (int)strtol(text, NULL, 10) : VG_FOLD_ALL;
    return is_number || (length == 3 && strncmp(text, "all", 3) == 0);
}

bool vg_is_fold_name(const char *name, int *fold) {
    const size_t prefix = strlen("fold_");
    return strncmp(name, "fold_", prefix) == 0 && read_fold(name + prefix, strlen(name) - prefix, fold);
}

// ---- From a path to the results folder ----

static bool has_file(const char *folder, const char *name) {
    return vg_inspect_path(vg_path_in(folder, name).text).kind == VG_PATH_FILE;
}

// The second file is that of nnU-Net v1.
static bool has_plans(const char *folder) {
    return has_file(folder, "plans.json") || has_file(folder, "plans.pkl");
}

// Moves the path's last part to `name`.
static void split_off(vg_path *path, char name[VG_FILE_NAME_BYTES]) {
    for (size_t end = strlen(path->text); end > 1 && path->text[end - 1] == '/'; end--)
        path->text[end - 1] = '\0';
    const int start = vg_folder_length(path->text);
    snprintf(name, VG_FILE_NAME_BYTES, "%.*s", VG_FILE_NAME_BYTES - 1, path->text + start);
    snprintf(path->text + start, sizeof path->text - (size_t)start, "%s", start ? "" : ".");
}

// True if the path is that of a fold or of its checkpoint, which are then the chosen ones.
static bool lies_in_results(const char *path, bool is_file, vg_chosen_folds *found) {
    char name[VG_FILE_NAME_BYTES];
    snprintf(found->folder.text, sizeof found->folder.text, "%s", path);
    if (is_file) split_off(&found->folder, found->checkpoint);
    split_off(&found->folder, name);
    found->count = vg_is_fold_name(name, &found->folds[0]) && has_plans(found->folder.text);
    return found->count;
}

typedef struct candidates {
    vg_path first, second;
    int64_t count;
    bool ran_out; // of memory
} candidates;

// A folder of scans, training data and a run have meanings of their own, even if a model lies in them.
static bool has_other_meaning(const vg_listing *names) {
    static const char *const extensions[] = {".gguf", ".safetensors"};
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(names->items[i], "imagesTr") == 0 || vg_image_extension(names->items[i])) return true;
        for (int k = 0; k < VG_COUNT_OF(extensions); k++)
            if (vg_has_extension(names->items[i], extensions[k])) return true;
    }
    return false;
}

static void search_beneath(const char *folder, bool through_datasets, candidates *found) {
    vg_listing names;
    found->ran_out |= !vg_list_names(folder, &names) && errno == ENOMEM;
    const size_t count = has_other_meaning(&names) ? 0 : names.count;
    for (size_t i = 0; i < count; i++) {
        const char *name = names.items[i];
        const vg_path path = vg_path_in(folder, name);
        if (has_plans(path.text))
            *(found->count++ ? &found->second : &found->first) = path;
        else if (through_datasets && (strncmp(name, "Dataset", strlen("Dataset")) == 0 ||
                                      strncmp(name, "Task", strlen("Task")) == 0))
            search_beneath(path.text, false, found);
    }
    vg_listing_free(&names);
}

// Fills in the folder, and the fold and the checkpoint if the path names them. Records no error.
static bool locate(const char *path, vg_chosen_folds *found, candidates *beneath) {
    const vg_path_kind kind = vg_inspect_path(path).kind;
    const bool is_file = kind == VG_PATH_FILE && vg_has_extension(path, ".pth");
    if (kind != VG_PATH_FOLDER && !is_file) return false;
    if (!is_file && has_plans(path)) {
        snprintf(found->folder.text, sizeof found->folder.text, "%s", path);
        return true;
    }
    // The path as it is given comes first, because a download cache links each file to a name of its own.
    vg_path resolved;
    if (lies_in_results(path, is_file, found) ||
        (vg_resolve_path(path, resolved.text) && lies_in_results(resolved.text, is_file, found)))
        return true;
    if (!is_file) search_beneath(path, true, beneath);
    found->folder = beneath->first;
    return beneath->count > 0;
}

bool vg_is_nnunet_folder(const char *path) {
    return path && locate(path, &(vg_chosen_folds){0}, &(candidates){0});
}

static bool find_folder(const vg_file *file, vg_chosen_folds *found) {
    candidates beneath = {0};
    const bool is_found = locate(file->path, found, &beneath);
    if (beneath.ran_out) return vg_file_fail(file, VG_ERROR_MEMORY, "out of memory for listing it");
    if (!is_found && !vg_path_exists(file->path)) return vg_file_fail_errno(file, "open");
    if (!is_found)
        return vg_file_fail(
            file, VG_ERROR_IO,
            "it is no results folder of nnU-Net, which has plans.json, dataset.json and fold_N");
    if (beneath.count > 1)
        return vg_file_fail(file, VG_ERROR_ARGUMENT,
                            "it holds %" PRId64 " models; name one of them, such as %s or %s", beneath.count,
                            beneath.first.text, beneath.second.text);
    return has_file(found->folder.text, "plans.json") ||
           vg_file_fail(file, VG_ERROR_UNSUPPORTED, "its plans.pkl is that of nnU-Net v1, but only v2 is read");
}

// ---- Choosing folds ----

bool vg_read_fold_options(const vg_file *file, const vg_nnunet_options *options, vg_chosen_folds *chosen) {
    const vg_nnunet_options given = options ? *options : (vg_nnunet_options){0};
    if (!vg_check_path(file) || !VG_CHECK_RESERVED(file->ctx, file->caller, &given)) return false;
    const char *name = given.checkpoint;
    if (name && (!*name || strchr(name, '/') || strlen(name) >= sizeof chosen->checkpoint))
        return vg_file_fail(
            file, VG_ERROR_ARGUMENT,
            "the checkpoint must be the name of a file in a fold, such as checkpoint_best.pth, but is \"%s\"",
            name);
    snprintf(chosen->checkpoint, sizeof chosen->checkpoint, "%s", name ? name : "");
    chosen->count = 0;
    for (const char *at = given.folds; at;) {
        const size_t length = strcspn(at, ",");
        int fold;
        bool is_sound = read_fold(at, length, &fold) && chosen->count < VG_MOST_FOLDS;
        for (int i = 0; i < chosen->count; i++) is_sound &= chosen->folds[i] != fold;
        if (!is_sound)
            return vg_file_fail(file, VG_ERROR_ARGUMENT,
                                "the folds must be different numbers with commas between them, or \"all\" for "
                                "fold_all, but are \"%s\"",
                                given.folds);
        chosen->folds[chosen->count++] = fold;
        at = at[length] ? at + length + 1 : NULL;
    }
    return true;
}

static int compare_folds(const void *one, const void *other) {
    return *(const int *)one - *(const int *)other;
}

// `names` gets those of all the folds' folders, with or without the checkpoint, for a message.
static void list_folds(const vg_file *file, vg_chosen_folds *present, char *names, size_t capacity) {
    vg_listing listing;
    if (!vg_list_names(present->folder.text, &listing)) vg_file_fail_errno(file, "list");
    present->count = 0;
    for (size_t i = 0; i < listing.count; i++) {
        int fold;
        if (!vg_is_fold_name(listing.items[i], &fold)) continue;
        const size_t used = strlen(names);
        snprintf(names + used, capacity - used, "%s%s", used ? ", " : "", listing.items[i]);
        if (fold == VG_FOLD_ALL ||
            !has_file(vg_fold_path(present->folder.text, fold).text, present->checkpoint))
            continue;
        if (present->count == VG_MOST_FOLDS)
            vg_file_fail(file, VG_ERROR_UNSUPPORTED, "it has more than %d folds", VG_MOST_FOLDS);
        else
            present->folds[present->count++] = fold;
    }
    vg_listing_free(&listing);
    qsort(present->folds, (size_t)present->count, sizeof *present->folds, compare_folds);
    if (present->count == 0 &&
        has_file(vg_fold_path(present->folder.text, VG_FOLD_ALL).text, present->checkpoint))
        present->folds[present->count++] = VG_FOLD_ALL;
}

// What the path names must not be at odds with the options.
static bool merge_choices(const vg_file *file, const vg_chosen_folds *named, vg_chosen_folds *chosen) {
    if (named->count && chosen->count && (chosen->count > 1 || chosen->folds[0] != named->folds[0]))
        return vg_file_fail(file, VG_ERROR_ARGUMENT, "it is one fold; to choose others, name %s",
                            named->folder.text);
    if (*named->checkpoint && *chosen->checkpoint && strcmp(named->checkpoint, chosen->checkpoint) != 0)
        return vg_file_fail(file, VG_ERROR_ARGUMENT, "it is one checkpoint; to choose %s, name its folder",
                            chosen->checkpoint);
    chosen->folder = named->folder;
    if (named->count) {
        chosen->folds[0] = named->folds[0];
        chosen->count = 1;
    }
    if (!*chosen->checkpoint)
        snprintf(chosen->checkpoint, sizeof chosen->checkpoint, "%s",
                 *named->checkpoint ? named->checkpoint : VG_USUAL_CHECKPOINT);
    return true;
}

static bool choose_folds(const vg_file *file, const vg_nnunet_options *options, vg_chosen_folds *chosen) {
    vg_chosen_folds named = {0};
    if (!vg_read_fold_options(file, options, chosen) || !find_folder(file, &named) ||
        !merge_choices(file, &named, chosen))
        return false;
    char names[256] = "";
    vg_chosen_folds present = *chosen;
    list_folds(file, &present, names, sizeof names);
    if (chosen->count == 0) *chosen = present;
    if (!*names) return vg_file_fail(file, VG_ERROR_IO, "it has no folder fold_N or fold_all");
    if (chosen->count == 0)
        return vg_file_fail(
            file, VG_ERROR_IO, "none of %s has %s%s", names, chosen->checkpoint,
            strcmp(chosen->checkpoint, VG_USUAL_CHECKPOINT) == 0
                ? "; an unfinished training has only checkpoint_best.pth and checkpoint_latest.pth"
                : "");
    for (int i = 0; i < chosen->count; i++) {
        const vg_path fold = vg_fold_path(chosen->folder.text, chosen->folds[i]);
        if (!has_file(fold.text, chosen->checkpoint))
            return vg_file_fail(file, VG_ERROR_IO, "%s/%s is missing; the folds are %s",
                                fold.text + vg_folder_length(fold.text), chosen->checkpoint, names);
    }
    return vg_ok(file->ctx);
}

int64_t vg_nnunet_fold_count(vg_context *ctx, const char *folder, const vg_nnunet_options *options) {
    vg_chosen_folds chosen = {0};
    return choose_folds(&(vg_file){ctx, "nnunet_load", folder}, options, &chosen) ? chosen.count : 0;
}

bool vg_find_checkpoint(const vg_file *file, int64_t index, const vg_nnunet_options *options, vg_path *folder,
                        vg_path *checkpoint) {
    vg_chosen_folds chosen = {0};
    if (!choose_folds(file, options, &chosen) ||
        !vg_check_int(file->ctx, file->caller, "index", index, 0, chosen.count - 1))
        return false;
    *folder = chosen.folder;
    *checkpoint = vg_path_in(vg_fold_path(folder->text, chosen.folds[index]).text, chosen.checkpoint);
    return true;
}

bool vg_nnunet_checkpoint_path(vg_context *ctx, const char *folder, int64_t index, char *path, size_t capacity,
                               const vg_nnunet_options *options) {
    const vg_file file = {ctx, "nnunet_checkpoint_path", folder};
    if (!path || capacity == 0)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: needs room for the path", file.caller);
    vg_path results, checkpoint;
    path[0] = '\0';
    if (!vg_find_checkpoint(&file, index, options, &results, &checkpoint)) return false;
    const size_t bytes = strlen(checkpoint.text) + 1;
    if (bytes > capacity)
        return vg_file_fail(&file, VG_ERROR_ARGUMENT, "needs %zu bytes, but there is room for %zu", bytes,
                            capacity);
    memcpy(path, checkpoint.text, bytes);
    return true;
}
