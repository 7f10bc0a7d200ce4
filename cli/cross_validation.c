#include "cross_validation.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "run_folder.h"

file_path fold_folder(const char *folder, int64_t fold) {
    char name[32];
    snprintf(name, sizeof name, "fold_%" PRId64, fold);
    return path_in(folder, name);
}

// -1 unless the text starts with a number as fold_folder writes it, which `end` then follows.
static int64_t read_fold(const char *text, const char **end) {
    const size_t digits = strspn(text, "0123456789");
    *end = text + digits;
    return digits == 0 || digits > 7 || (digits > 1 && *text == '0') ? -1 : strtoll(text, NULL, 10);
}

static int64_t fold_named(const char *name) {
    const char *end = "";
    const int64_t fold = strncmp(name, "fold_", 5) == 0 ? read_fold(name + 5, &end) : -1;
    return *end ? -1 : fold;
}

json_t *folds_in(const char *folder) {
    json_t *folds = json_array();
    struct dirent **names = NULL;
    const int count = scandir(folder, &names, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        const int64_t fold = fold_named(names[i]->d_name);
        if (fold >= 0 && is_folder(fold_folder(folder, fold).text))
            json_array_append_new(folds, json_integer(fold));
        free(names[i]);
    }
    free(names);
    return folds;
}

bool is_cross_validation(const char *path) {
    if (!is_folder(path) || holds_weights(path)) return false;
    json_t *folds = folds_in(path), *fold;
    bool has_run = false;
    size_t i;
    json_array_foreach(folds, i, fold) has_run |=
        holds_weights(fold_folder(path, json_integer_value(fold)).text);
    json_decref(folds);
    return has_run;
}

static json_t *read_folds(vg_context *ctx, const char *folder, const char *chosen) {
    json_t *folds = json_array();
    for (const char *at = chosen; vg_ok(ctx); at++) {
        const int64_t fold = read_fold(at + strspn(at, " "), &at);
        if (fold < 0 || (*at && *at != ','))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "--folds needs numbers with commas between them, but is \"%s\"",
                    chosen);
        else if (!is_folder(fold_folder(folder, fold).text))
            vg_fail(ctx, VG_ERROR_IO, "%s has no fold_%" PRId64, folder, fold);
        json_array_append_new(folds, json_integer(fold));
        if (!*at) break;
    }
    return folds;
}

int64_t find_fold(vg_context *ctx, const char *folder, const char *chosen, int64_t index, file_path *run) {
    json_t *folds = chosen ? read_folds(ctx, folder, chosen) : folds_in(folder);
    const int64_t count = (int64_t)json_array_size(folds);
    *run = fold_folder(folder, json_integer_value(json_array_get(folds, (size_t)index)));
    json_decref(folds);
    return vg_ok(ctx) ? count : 0;
}

// Left there, the runs that --overwrite has yet to replace would be resumed, or averaged with the new ones.
void clear_other_folds(vg_context *ctx, const char *run) {
    const file_path folder = parent_of(run);
    json_t *folds = folds_in(folder.text), *fold;
    size_t i;
    json_array_foreach(folds, i, fold) {
        const file_path other = fold_folder(folder.text, json_integer_value(fold));
        if (is_same_file(other.text, run)) continue;
        clear_run_folder(ctx, other.text);
        rmdir(other.text); // which fails, as it should, if the user keeps other files there
    }
    json_decref(folds);
    unlink(path_in(folder.text, "summary.csv").text);
}

// The first key of `one` whose value `other` lacks; NULL if there is none.
static const char *differing_key(json_t *one, const json_t *other, bool steps_may_differ) {
    const char *key;
    json_t *value;
    json_object_foreach(one, key, value) {
        const bool may_differ =
            strncmp(key, "target_", strlen("target_")) == 0 || (steps_may_differ && strcmp(key, "steps") == 0);
        if (!may_differ && !json_equal(value, json_object_get(other, key))) return key;
    }
    return NULL;
}

// A single run resumes without its flags, but a fold that has not begun has nothing to take them from.
void check_like_other_folds(vg_context *ctx, const char *run, const char *plan, bool steps_may_differ) {
    const file_path folder = parent_of(run);
    json_t *folds = folds_in(folder.text), *own = json_loads(plan, 0, NULL), *fold;
    size_t i;
    json_array_foreach(folds, i, fold) {
        const file_path other = fold_folder(folder.text, json_integer_value(fold));
        char text[VG_MAX_PLAN_BYTES];
        if (!holds_weights(other.text) ||
            !vg_read_metadata(ctx, path_in(other.text, saved_file_in(other.text)).text, VG_PLAN_KEY, text,
                              sizeof text))
            continue;
        json_t *theirs = json_loads(text, 0, NULL);
        const char *key = differing_key(own, theirs, steps_may_differ);
        if (!key) key = differing_key(theirs, own, steps_may_differ);
        if (key)
            vg_fail(
                ctx, VG_ERROR_ARGUMENT,
                "%s would differ from %s in \"%s\"; repeat the options that the cross-validation began with",
                run, other.text, key);
        json_decref(theirs);
        break;
    }
    json_decref(own);
    json_decref(folds);
}
