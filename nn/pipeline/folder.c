// Finds the cases of a folder: each one's images, labels and fold.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "nn/pipeline/folder_files.h"

// nnU-Net keeps each channel in a file of its own, from NAME_0000 on.
enum { SUFFIX_LENGTH = 5 };

static bool is_kind(const char *path, mode_t kind) {
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & S_IFMT) == kind;
}

static int64_t channel_in(const char *stem) {
    size_t length = strlen(stem);
    if (length <= SUFFIX_LENGTH) return -1;
    const char *suffix = stem + length - SUFFIX_LENGTH;
    return *suffix == '_' && strspn(suffix + 1, "0123456789") == SUFFIX_LENGTH - 1
               ? strtoll(suffix + 1, NULL, 10)
               : -1;
}

// Cases may be numbered with four digits too. Then labels have those names, or the numbers are no channels.
static bool has_channel_files(const vg_dataset *dataset, json_t *images, const json_t *labels) {
    const char *stem;
    json_t *path;
    bool has_first = false;
    json_object_foreach(images, stem, path) {
        int64_t channel = channel_in(stem);
        if (channel < 0 || json_object_get(labels, stem) || (dataset->channels && channel >= dataset->channels))
            return false;
        has_first |= channel == 0;
    }
    return has_first;
}

static void add_image(vg_dataset *dataset, json_t *entry, const char *path) {
    if (json_array_append_new(json_object_get(entry, "images"), json_string_nocheck(path)) != 0)
        vg_fail(dataset->ctx, VG_ERROR_MEMORY, "out of memory for the name %s", path);
}

static void add_labels(vg_dataset *dataset, json_t *entry, const char *path) {
    if (json_object_set_new(entry, "labels", json_string_nocheck(path)) != 0)
        vg_fail(dataset->ctx, VG_ERROR_MEMORY, "out of memory for the name %s", path);
}

static void pair_files(vg_dataset *dataset, json_t *images, const json_t *labels, const char *label_folder) {
    vg_context *ctx = dataset->ctx;
    bool by_channel = has_channel_files(dataset, images, labels);
    const char *stem;
    json_t *file, *entry = NULL;
    json_object_foreach(images, stem, file) {
        const char *path = json_string_value(file);
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)strlen(stem) - (by_channel ? SUFFIX_LENGTH : 0), stem);
        if (!entry || strcmp(vg_case_text(entry, "name"), name) != 0) entry = vg_dataset_add(dataset, name);
        int64_t next_channel = (int64_t)json_array_size(json_object_get(entry, "images"));
        if (by_channel && channel_in(stem) != next_channel)
            vg_fail(ctx, VG_ERROR_IO, "%s: the channel %s_%04" PRId64 " before it is missing", path, name,
                    next_channel);
        add_image(dataset, entry, path);
        if (dataset->unlabelled) continue;
        if (!json_object_get(labels, name))
            vg_fail(ctx, VG_ERROR_IO, "%s has no labels: %s/%s.nii.gz is missing", path, label_folder, name);
        add_labels(dataset, entry, vg_case_text(labels, name));
    }
}

// dataset.json may name a file that is there with another extension, or in other case.
static const char *listed_path(vg_context *ctx, const char *folder, const char *name, const json_t *present) {
    const char *path = vg_join_path(ctx, folder, name), *found = vg_case_text(present, vg_stem_of(ctx, name));
    if (is_kind(path, S_IFREG)) return path;
    if (found && strncmp(found, path, vg_stem_length(path)) == 0) return found;
    vg_fail(ctx, VG_ERROR_IO, "%s is missing, but dataset.json lists it", path);
    return path;
}

static void add_listed(vg_dataset *dataset, const char *folder, const json_t *pairs, const json_t *images,
                       const json_t *labels) {
    vg_context *ctx = dataset->ctx;
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(pairs) && vg_ok(ctx); i++) {
        const char *image, *label;
        if (json_unpack(json_array_get(pairs, i), "{s:s, s:s}", "image", &image, "label", &label) != 0) {
            vg_fail(ctx, VG_ERROR_FORMAT,
                    "%s/dataset.json: training entry %zu needs an \"image\" and a \"label\"", folder, i);
            break;
        }
        // A second copy could be trained on while the first is held out.
        const char *name = vg_stem_of(ctx, image);
        if (json_object_get(seen, name))
            vg_fail(ctx, VG_ERROR_FORMAT, "%s/dataset.json: case %s occurs twice", folder, name);
        json_object_set_new(seen, name, json_true());
        json_t *entry = vg_dataset_add(dataset, name);
        add_image(dataset, entry, listed_path(ctx, folder, image, images));
        if (!dataset->unlabelled) add_labels(dataset, entry, listed_path(ctx, folder, label, labels));
    }
    json_decref(seen);
}

static void assign_folds(vg_dataset *dataset, const char *path) {
    json_t *folds = vg_read_folds(dataset->ctx, path);
    int64_t count = vg_dataset_count(dataset), missing = (int64_t)json_object_size(folds) - count;
    for (int64_t i = 0; folds && i < count; i++) {
        json_t *fold = json_object_get(folds, vg_dataset_name(dataset, i));
        if (!fold)
            vg_fail(dataset->ctx, VG_ERROR_FORMAT, "%s has no line for case %s", path,
                    vg_dataset_name(dataset, i));
        json_object_set(json_array_get(dataset->cases, (size_t)i), "fold", fold);
    }
    // Each scan has a line of its own, so any other line has no scan.
    if (missing > 0)
        snprintf(dataset->warning, sizeof dataset->warning, "%s lists %" PRId64 " case(s) with no scan", path,
                 missing);
    json_decref(folds);
}

static json_t *scans_if_any(vg_context *ctx, const char *folder, bool required) {
    return required || is_kind(folder, S_IFDIR) ? vg_scans_in(ctx, folder) : NULL;
}

void vg_list_folder(vg_dataset *dataset, const char *path, const vg_dataset_options *options) {
    vg_context *ctx = dataset->ctx;
    dataset->read = vg_read_case_files;
    if (dataset->unlabelled && is_kind(path, S_IFREG)) {
        add_image(dataset, vg_dataset_add(dataset, vg_stem_of(ctx, path)), path);
        return;
    }
    json_t *pairs = vg_read_description(dataset, vg_join_path(ctx, path, "dataset.json"));
    bool is_listed = pairs && !options->images && !options->labels;
    const char *image_folder = vg_join_path(ctx, path, options->images ? options->images : "imagesTr");
    const char *label_folder = vg_join_path(ctx, path, options->labels ? options->labels : "labelsTr");
    if (dataset->unlabelled && !options->images && !is_listed && !is_kind(image_folder, S_IFDIR))
        image_folder = path;
    json_t *images = scans_if_any(ctx, image_folder, !is_listed);
    json_t *labels = scans_if_any(ctx, label_folder, !is_listed && !dataset->unlabelled);
    if (is_listed)
        add_listed(dataset, path, pairs, images, labels);
    else
        pair_files(dataset, images, labels, label_folder);
    // The folds of the training scans say nothing of those in another folder.
    if (!options->images) assign_folds(dataset, vg_join_path(ctx, path, "folds.csv"));
    json_decref(images);
    json_decref(labels);
    json_decref(pairs);
}
