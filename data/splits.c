#include "data/splits.h"

#include <string.h>
#include <zlib.h>

#include "data/folder_files.h"
#include "io/json/json.h"
#include "os/files.h"

// The keys of a split in the file. A case has the same, each with the rising numbers of the folds that list it.
enum { TRAIN, VAL, LISTS };
static const char *const list_keys[LISTS] = {"train", "val"};

// How often something that deserves a warning has occurred, and where first.
typedef struct finding {
    size_t count, fold;
    const char *name;
} finding;

typedef struct reader {
    vg_dataset *dataset;
    const char *path;
    json_t *cases;  // by name
    json_t *absent; // has the names that no case has, as keys
    finding leaks, omissions;
} reader;

static void note(finding *found, size_t fold, const char *name) {
    if (found->count++ == 0) *found = (finding){1, fold, name};
}

static bool was_just_listed(const json_t *entry, int list, size_t fold) {
    const json_t *folds = json_object_get(entry, list_keys[list]);
    size_t count = json_array_size(folds);
    return count > 0 && (size_t)json_integer_value(json_array_get(folds, count - 1)) == fold;
}

// A name may have its file's extension, as in a folds.csv.
static json_t *case_named(const reader *self, const char *name) {
    json_t *entry = json_object_get(self->cases, name);
    char stem[VG_FILE_NAME_BYTES];
    if (entry || vg_stem_length(name) >= sizeof stem) return entry;
    snprintf(stem, sizeof stem, "%.*s", (int)vg_stem_length(name), name);
    return json_object_get(self->cases, stem);
}

// Returns whether this is a case that the fold had not listed yet.
static bool add_name(reader *self, size_t fold, int list, const char *name) {
    vg_context *ctx = self->dataset->ctx;
    json_t *entry = case_named(self, name);
    if (!entry) {
        vg_json_set(ctx, self->absent, name, json_true());
        return false;
    }
    if (was_just_listed(entry, list, fold))
        return vg_fail(ctx, VG_ERROR_FORMAT, "%s: \"%s\" of fold %zu lists case %s twice", self->path,
                       list_keys[list], fold, name);
    if (json_array_append_new(json_object_get(entry, list_keys[list]), json_integer((json_int_t)fold)) != 0)
        return vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for the folds of %s", self->path);
    bool leaks = list == VAL && was_just_listed(entry, TRAIN, fold);
    if (leaks) note(&self->leaks, fold, vg_case_text(entry, "name"));
    return !leaks;
}

static const char *first_omitted(const vg_dataset *dataset, size_t fold) {
    int64_t index = 0;
    while (was_just_listed(vg_case_at(dataset, index), TRAIN, fold) ||
           was_just_listed(vg_case_at(dataset, index), VAL, fold))
        index++;
    return vg_dataset_name(dataset, index);
}

static void add_split(reader *self, size_t fold, const json_t *split) {
    vg_context *ctx = self->dataset->ctx;
    int64_t listed = 0;
    for (int list = 0; list < LISTS; list++) {
        const json_t *names = json_object_get(split, list_keys[list]);
        if (!json_is_array(names))
            vg_fail(ctx, VG_ERROR_FORMAT, "%s: fold %zu needs a list \"%s\" of the names of cases", self->path,
                    fold, list_keys[list]);
        for (size_t i = 0; i < json_array_size(names) && vg_ok(ctx); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            if (name)
                listed += add_name(self, fold, list, name);
            else
                vg_fail(ctx, VG_ERROR_FORMAT, "%s: item %zu in \"%s\" of fold %zu must be a name in quotes",
                        self->path, i, list_keys[list], fold);
        }
    }
    if (listed < vg_dataset_count(self->dataset))
        note(&self->omissions, fold, self->omissions.count ? NULL : first_omitted(self->dataset, fold));
}

static void warn_of_findings(const reader *self) {
    if (json_object_size(self->absent))
        vg_dataset_warn(self->dataset, "%s lists %zu case(s) with no scan, such as %s", self->path,
                        json_object_size(self->absent), json_object_iter_key(json_object_iter(self->absent)));
    if (self->omissions.count)
        vg_dataset_warn(
            self->dataset,
            "%s has %zu fold(s) that neither train on some cases nor hold them out, such as fold %zu with %s",
            self->path, self->omissions.count, self->omissions.fold, self->omissions.name);
    if (self->leaks.count)
        vg_dataset_warn(
            self->dataset,
            "%s trains on a held-out case %zu time(s), such as %s in fold %zu, which flatters the scores",
            self->path, self->leaks.count, self->leaks.name, self->leaks.fold);
}

static void follow(vg_dataset *dataset, const char *path, const json_t *splits) {
    vg_context *ctx = dataset->ctx;
    reader self = {dataset, path, .cases = json_object(), .absent = json_object()};
    const int64_t count = vg_dataset_count(dataset);
    for (int64_t i = 0; i < count && vg_ok(ctx); i++) {
        json_t *entry = vg_case_at(dataset, i);
        vg_json_set(ctx, self.cases, vg_case_text(entry, "name"), json_incref(entry));
        for (int list = 0; list < LISTS; list++) vg_json_set(ctx, entry, list_keys[list], json_array());
    }
    dataset->splits = (int64_t)json_array_size(splits);
    for (size_t fold = 0; fold < json_array_size(splits) && vg_ok(ctx); fold++)
        add_split(&self, fold, json_array_get(splits, fold));
    for (int64_t i = 0; i < count; i++) {
        const json_t *entry = vg_case_at(dataset, i),
                     *first = json_array_get(json_object_get(entry, list_keys[VAL]), 0);
        json_integer_set(json_object_get(entry, "fold"), first ? json_integer_value(first) : -1);
    }
    if (vg_ok(ctx)) warn_of_findings(&self);
    json_decref(self.absent);
    json_decref(self.cases);
}

static void note_folds_file(vg_dataset *dataset, const char *path) {
    dataset->folds_file = json_string_nocheck(path);
    if (!dataset->folds_file) vg_fail(dataset->ctx, VG_ERROR_MEMORY, "out of memory for the name %s", path);
}

static void read_splits(vg_dataset *dataset, const char *path) {
    const vg_file file = {dataset->ctx, "dataset_open", path};
    const char *text = vg_read_text(&file);
    if (!text) return;
    json_t *splits = vg_parse_json(&file, "it", text, strlen(text));
    if (json_array_size(splits) == 0)
        vg_fail(file.ctx, VG_ERROR_FORMAT, "%s must be a list of folds, each with \"train\" and \"val\"", path);
    follow(dataset, path, splits);
    note_folds_file(dataset, path);
    json_decref(splits);
}

// A folds.csv comes first, since version 1.0.0 followed it whatever lay beside it.
void vg_take_splits(vg_dataset *dataset, const char *folder, const vg_dataset_options *options) {
    if (!vg_ok(dataset->ctx) || options->images) return;
    const char *table = vg_find_file(dataset->ctx, folder, "folds.csv"),
               *splits = vg_find_file(dataset->ctx, folder, "splits_final.json");
    const bool has_table = vg_path_exists(table);
    if (has_table) note_folds_file(dataset, table);
    if (options->ignore_splits) return;
    if (!has_table)
        read_splits(dataset, splits);
    else if (vg_path_exists(splits))
        vg_dataset_warn(dataset, "%s is not used, since %s gives the folds", splits, table);
}

bool vg_split_lists(const json_t *entry, int64_t fold, bool held_out) {
    const json_t *folds = json_object_get(entry, list_keys[held_out ? VAL : TRAIN]);
    for (size_t i = 0; i < json_array_size(folds); i++)
        if (json_integer_value(json_array_get(folds, i)) == fold) return true;
    return false;
}

int64_t vg_folds_digest(const vg_dataset *dataset, int64_t index) {
    if (!dataset->splits) return vg_dataset_fold(dataset, index);
    uLong digest = 0;
    for (int list = 0; list < LISTS; list++) {
        const json_t *folds = json_object_get(vg_case_at(dataset, index), list_keys[list]);
        for (size_t i = 0; i < json_array_size(folds); i++) {
            const int64_t item = json_integer_value(json_array_get(folds, i)) * LISTS + list;
            digest = crc32_z(digest, (const Bytef *)&item, sizeof item);
        }
    }
    return (int64_t)digest;
}
