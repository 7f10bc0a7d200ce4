// Finds the cases of a folder: each one's images, labels and fold.
#include <inttypes.h>
#include <string.h>

#include "data/folder_files.h"
#include "io/image/formats.h"
#include "io/json/json.h"
#include "os/files.h"

static bool is_kind(const char *path, vg_path_kind kind) {
    return vg_inspect_path(path).kind == kind;
}

static void add_image(vg_dataset *dataset, json_t *entry, const char *path) {
    if (json_array_append_new(json_object_get(entry, "images"), json_string_nocheck(path)) != 0)
        vg_fail(dataset->ctx, VG_ERROR_MEMORY, "out of memory for the name %s", path);
}

static void add_labels(vg_dataset *dataset, json_t *entry, const char *path) {
    vg_json_set(dataset->ctx, entry, "labels", json_string_nocheck(path));
}

// NULL if the case has no such file.
static const char *channel_file(const json_t *images, const char *name, int64_t channel) {
    char stem[VG_FILE_NAME_BYTES + 32];
    snprintf(stem, sizeof stem, "%s_%04" PRId64, name, channel);
    return vg_case_text(images, stem);
}

static bool is_nifti(const char *path) {
    return vg_image_kind_of(path).format == VG_FORMAT_NIFTI;
}

// Explains the first, and names as many of the others as a message has room for.
static void refuse_unlabelled_cases(const vg_dataset *dataset, const char *label_folder) {
    char others[400] = "";
    int64_t first = -1, more = 0;
    for (int64_t i = 0; i < vg_dataset_count(dataset); i++) {
        if (vg_dataset_label_file(dataset, i)) continue;
        const size_t used = strlen(others);
        if (first < 0)
            first = i;
        else
            snprintf(others + used, sizeof others - used, "%s%s", more++ ? ", " : "",
                     vg_dataset_name(dataset, i));
    }
    char ending[sizeof others + 64] = "";
    if (more) snprintf(ending, sizeof ending, "; %" PRId64 " more case(s) have none: %s", more, others);
    if (first >= 0)
        vg_refuse_unlabelled_scan(dataset->ctx, vg_dataset_source(dataset, first, false), label_folder,
                                  vg_dataset_name(dataset, first), ending);
}

// nnU-Net keeps each channel in a file of its own, from NAME_0000 on. Cases may be numbered with four digits
// too; the name of the labels tells which it is, and without them the folder's names do.
static void pair_files(vg_dataset *dataset, json_t *images, const json_t *labels, const char *label_folder) {
    vg_context *ctx = dataset->ctx;
    bool by_channel = vg_has_channel_files(images, labels, dataset->channels);
    const char *stem;
    json_t *file;
    // Version 1.0.0 saw only the NIfTI scans of a folder. Others without labels must not stop it from working.
    bool has_nifti = false;
    const char *stray = NULL;
    size_t strays = 0;
    json_object_foreach(images, stem, file) has_nifti |= is_nifti(json_string_value(file));
    json_object_foreach(images, stem, file) {
        const char *path = json_string_value(file);
        int64_t channel = json_object_get(labels, stem) ? -1 : vg_channel_in(stem);
        char shorter[VG_FILE_NAME_BYTES];
        snprintf(shorter, sizeof shorter, "%.*s", (int)strlen(stem) - VG_CHANNEL_SUFFIX, stem);
        if (!by_channel && !json_object_get(labels, shorter)) channel = -1;
        const char *name = channel < 0 ? stem : shorter;
        if (channel > 0 && !channel_file(images, name, channel - 1))
            vg_fail(ctx, VG_ERROR_IO, "%s: the channel %s_%04" PRId64 " before it is missing", path, name,
                    channel - 1);
        if (channel > 0) continue;
        if (channel == 0 && json_object_get(images, name))
            vg_fail(ctx, VG_ERROR_FORMAT, "case %s occurs twice: %s and %s", name, vg_case_text(images, name),
                    path);
        if (has_nifti && !is_nifti(path) && !dataset->unlabelled && !json_object_get(labels, name)) {
            if (!stray) stray = path;
            strays++;
            continue;
        }
        json_t *entry = vg_dataset_add(dataset, name);
        for (const char *next = path; next; next = channel < 0 ? NULL : channel_file(images, name, ++channel))
            add_image(dataset, entry, next);
        if (json_object_get(labels, name)) add_labels(dataset, entry, vg_case_text(labels, name));
    }
    if (!dataset->unlabelled) refuse_unlabelled_cases(dataset, label_folder);
    if (stray)
        vg_dataset_warn(dataset, "%zu scan(s) have no labels and are passed over, such as %s", strays, stray);
}

// dataset.json may name a file that is there with another extension, or in other case.
static const char *listed_path(vg_context *ctx, const char *folder, const char *name, const json_t *present) {
    const char *path = vg_join_path(ctx, folder, name), *found = vg_case_text(present, vg_stem_of(ctx, name));
    if (is_kind(path, VG_PATH_FILE)) return path;
    if (found && strncmp(found, path, vg_stem_length(path)) == 0) return found;
    vg_fail(ctx, VG_ERROR_IO, "%s is missing, but dataset.json lists it", path);
    return path;
}

static void add_listed(vg_dataset *dataset, const char *folder, const json_t *pairs, const json_t *images,
                       const json_t *labels) {
    vg_context *ctx = dataset->ctx;
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(pairs) && vg_ok(ctx); i++) {
        const char *image = json_string_value(json_object_get(json_array_get(pairs, i), "image"));
        const char *label = json_string_value(json_object_get(json_array_get(pairs, i), "label"));
        if (!image || !label) {
            vg_fail(ctx, VG_ERROR_FORMAT,
                    "%s/dataset.json: training entry %zu needs an \"image\" and a \"label\"", folder, i);
            break;
        }
        // A second copy could be trained on while the first is held out.
        const char *name = vg_stem_of(ctx, image);
        if (json_object_get(seen, name))
            vg_fail(ctx, VG_ERROR_FORMAT, "%s/dataset.json: case %s occurs twice", folder, name);
        vg_json_set(ctx, seen, name, json_true());
        json_t *entry = vg_dataset_add(dataset, name);
        // nnU-Net v1 lists NAME.nii.gz for the files NAME_0000.nii.gz and on.
        const bool has_channels = !json_object_get(images, name) && channel_file(images, name, 0) &&
                                  !is_kind(vg_join_path(ctx, folder, image), VG_PATH_FILE);
        for (int64_t channel = 0; has_channels && channel_file(images, name, channel); channel++)
            add_image(dataset, entry, channel_file(images, name, channel));
        if (!has_channels) add_image(dataset, entry, listed_path(ctx, folder, image, images));
        add_labels(dataset, entry,
                   dataset->unlabelled ? vg_join_path(ctx, folder, label)
                                       : listed_path(ctx, folder, label, labels));
    }
    json_decref(seen);
}

// Takes the files that belong to a case out of `files`, and warns of the rest.
static void warn_of_unused(vg_dataset *dataset, json_t *files, bool of_labels, const char *fault) {
    for (int64_t i = 0; i < vg_dataset_count(dataset); i++) {
        vg_scope scope = vg_scope_begin(dataset->ctx);
        json_object_del(files, vg_stem_of(dataset->ctx, vg_dataset_source(dataset, i, of_labels)));
        for (int64_t number = 1; !of_labels && vg_dataset_image_file(dataset, i, number); number++)
            json_object_del(files, vg_stem_of(dataset->ctx, vg_dataset_image_file(dataset, i, number)));
        vg_scope_end(scope);
    }
    if (json_object_size(files))
        vg_dataset_warn(dataset, "%zu %s, such as %s", json_object_size(files), fault,
                        json_string_value(json_object_iter_value(json_object_iter(files))));
}

static void drop_folds(vg_dataset *dataset) {
    for (size_t i = 0; i < json_array_size(dataset->cases); i++)
        json_integer_set(json_object_get(json_array_get(dataset->cases, i), "fold"), -1);
}

static void assign_folds(vg_dataset *dataset, const char *path) {
    json_t *folds = vg_read_folds(dataset->ctx, path);
    int64_t count = vg_dataset_count(dataset), missing = (int64_t)json_object_size(folds) - count;
    for (int64_t i = 0; folds && i < count; i++) {
        json_t *fold = json_object_get(folds, vg_dataset_name(dataset, i));
        if (!fold)
            vg_fail(dataset->ctx, VG_ERROR_FORMAT, "%s has no line for case %s", path,
                    vg_dataset_name(dataset, i));
        vg_json_set(dataset->ctx, json_array_get(dataset->cases, (size_t)i), "fold", json_incref(fold));
    }
    // Each scan has a line of its own, so any other line has no scan.
    if (missing > 0) vg_dataset_warn(dataset, "%s lists %" PRId64 " case(s) with no scan", path, missing);
    json_decref(folds);
}

static json_t *scans_if_any(vg_dataset *dataset, const char *folder, bool required, bool may_be_masks) {
    return required || is_kind(folder, VG_PATH_FOLDER) ? vg_scans_in(dataset, folder, may_be_masks) : NULL;
}

void vg_list_files(vg_dataset *dataset, const char *const *paths, int64_t count) {
    dataset->read = vg_read_case_files;
    json_t *images = json_object();
    for (int64_t i = 0; i < count; i++) vg_add_scan(dataset->ctx, images, paths[i]);
    pair_files(dataset, images, NULL, "");
    drop_folds(dataset);
    vg_look_at_headers(dataset);
    json_decref(images);
}

void vg_list_folder(vg_dataset *dataset, const char *path, const vg_dataset_options *options) {
    vg_context *ctx = dataset->ctx;
    dataset->read = vg_read_case_files;
    if (is_kind(path, VG_PATH_FILE) && dataset->unlabelled) {
        vg_list_files(dataset, &path, 1);
        return;
    }
    if (is_kind(path, VG_PATH_FILE) && options->labels) {
        json_t *entry = vg_dataset_add(dataset, vg_stem_of(ctx, path));
        add_image(dataset, entry, path);
        add_labels(dataset, entry, options->labels);
        drop_folds(dataset);
        vg_look_at_headers(dataset);
        return;
    }
    json_t *pairs = vg_read_description(dataset, vg_find_file(ctx, path, "dataset.json"));
    bool is_listed = pairs && !options->images && !options->labels;
    const char *image_folder = vg_join_path(ctx, path, options->images ? options->images : "imagesTr");
    const char *label_folder = vg_join_path(ctx, path, options->labels ? options->labels : "labelsTr");
    bool is_plain =
        dataset->unlabelled && !options->images && !is_listed && !is_kind(image_folder, VG_PATH_FOLDER);
    if (is_plain) image_folder = path;
    json_t *images = scans_if_any(dataset, image_folder, !is_listed, options->images && !dataset->unlabelled);
    json_t *labels = scans_if_any(dataset, label_folder, !is_listed && !dataset->unlabelled, true);
    if (is_listed)
        add_listed(dataset, path, pairs, images, labels);
    else
        pair_files(dataset, images, labels, label_folder);
    if (is_listed) warn_of_unused(dataset, images, false, "scan(s) are not listed in dataset.json");
    if (!dataset->unlabelled)
        warn_of_unused(dataset, labels, true,
                       is_listed ? "file(s) of labels are not listed in dataset.json"
                                 : "file(s) of labels have no scan");
    if (is_plain) drop_folds(dataset);
    // The folds of the training scans say nothing of those in another folder.
    if (!options->images) assign_folds(dataset, vg_find_file(ctx, path, "folds.csv"));
    vg_look_at_headers(dataset);
    json_decref(images);
    json_decref(labels);
    json_decref(pairs);
}
