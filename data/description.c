// Reads dataset.json, as the Decathlon and both versions of nnU-Net write it.
#include <string.h>

#include "core/words.h"
#include "data/folder_files.h"
#include "data/label_values.h"
#include "data/labels.h"
#include "io/json/json.h"
#include "voxgrad/image.h"
#include "voxgrad/loader.h"

// ---- Classes ----

static void to_class(const vg_dataset *dataset, json_t *label) {
    json_integer_set(label, vg_class_of_label(dataset, json_integer_value(label)));
}

static void map_regions(const vg_dataset *dataset) {
    for (size_t i = 0; i < json_array_size(dataset->regions); i++) {
        const json_t *region = json_array_get(dataset->regions, i),
                     *members = json_object_get(region, "members");
        to_class(dataset, json_object_get(region, "label"));
        for (size_t k = 0; k < json_array_size(members); k++) to_class(dataset, json_array_get(members, k));
    }
}

// Only nnU-Net v2 has an ignore label. In the older form, {"3": "ignore"} has always been a class.
static void warn_of_a_class_named_ignore(vg_dataset *dataset, const char *path) {
    const char *label;
    json_t *name;
    json_object_foreach(dataset->class_names, label, name) {
        if (!dataset->unlabelled && vg_is_word(json_string_value(name), "ignore"))
            vg_dataset_warn(
                dataset,
                "label %s in %s is a class like any other; to ignore its voxels, declare it as \"ignore\": %s",
                label, path, label);
    }
}

static void read_classes(vg_dataset *dataset, const char *path, json_t *description) {
    vg_context *ctx = dataset->ctx;
    const vg_labels labels = vg_read_labels(ctx, path, description);
    const int64_t range = vg_label_range(&labels);
    dataset->class_names = labels.names;
    dataset->regions = labels.regions;
    if (!vg_ok(ctx) || labels.count == 0) return;
    warn_of_a_class_named_ignore(dataset, path);
    if (labels.ignore_label && labels.ignore_label < dataset->classes && !dataset->maps_labels)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s ignores label %d, which would be one of the %d classes", path,
                (int)labels.ignore_label, (int)dataset->classes);
    if (range > VG_MAX_CLASSES && !dataset->maps_labels && dataset->classes && dataset->classes != labels.count)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s declares %d classes, with labels up to %d, so they cannot be %d",
                path, (int)labels.count, (int)range - 1, (int)dataset->classes);
    // A class beyond 254 leaves no byte for the ignored voxels.
    const bool must_map = range + (labels.ignore_label > 0) > VG_MAX_CLASSES;
    if (!dataset->maps_labels && (must_map || (dataset->dense_classes && !dataset->classes)))
        vg_take_label_values(dataset, labels.values, labels.count);
    if (!dataset->classes) dataset->classes = range;
    if (dataset->maps_labels) map_regions(dataset);
    if (!labels.ignore_label) return;
    if (dataset->classes == VG_MAX_CLASSES)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: with an ignore label, the limit is %d classes", path,
                VG_MAX_CLASSES - 1);
    dataset->ignore_label = (uint16_t)labels.ignore_label;
    char key[8];
    snprintf(key, sizeof key, "%d", dataset->ignore_label);
    vg_json_set(ctx, dataset->class_names, key, json_string("ignore"));
}

// ---- Channels ----

static bool are_numbered_from_zero(json_t *channels) {
    for (size_t channel = 0; channel < json_object_size(channels); channel++) {
        char key[24];
        snprintf(key, sizeof key, "%zu", channel);
        if (!json_object_get(channels, key)) return false;
    }
    return true;
}

// The names that choose a normalisation in nnU-Net.
static void name_channel(vg_dataset *dataset, int64_t channel, const char *name) {
    if (channel >= VG_MAX_WINDOWS || !name) return;
    dataset->is_ct[channel] = vg_is_word(name, "ct");
    dataset->is_rgb[channel] = vg_is_word(name, "rgb_to_0_1");
    dataset->normalizations[channel] = vg_is_word(name, "nonorm")           ? VG_NORMALIZE_NONE
                                       : vg_is_word(name, "rescale_to_0_1") ? VG_NORMALIZE_MIN_MAX
                                                                            : VG_NORMALIZE_Z_SCORE;
}

// nnU-Net goes by the order of the names, whatever their keys are. Keys that number the channels from 0 are
// followed all the same, since a program that sorts keys as text puts "10" before "2".
static void read_channels(vg_dataset *dataset, const char *path, json_t *channels) {
    for (size_t i = 0; i < json_array_size(channels); i++)
        name_channel(dataset, (int64_t)i, json_string_value(json_array_get(channels, i)));
    const bool by_keys = are_numbered_from_zero(channels);
    bool is_in_order = true;
    int64_t position = 0;
    const char *key;
    json_t *value;
    json_object_foreach(channels, key, value) {
        const int64_t channel = by_keys ? (int64_t)vg_number_in(key) : position;
        name_channel(dataset, channel, json_string_value(value));
        is_in_order &= channel == position++;
    }
    if (!is_in_order && !dataset->unlabelled)
        vg_dataset_warn(dataset,
                        "the channels in %s are out of order; they go by their numbers here, but nnU-Net would "
                        "go by their order",
                        path);
}

// ---- The file ----

json_t *vg_read_description(vg_dataset *dataset, const char *path) {
    vg_context *ctx = dataset->ctx;
    const vg_file file = {ctx, "dataset_open", path};
    const char *text = vg_read_text(&file);
    if (!text) return NULL;
    json_t *description = vg_parse_json(&file, "it", text, strlen(text));
    json_t *pairs = json_incref(json_object_get(description, "training")),
           *labels = json_object_get(description, "labels");
    if (!json_is_object(description))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: the top level must be an object", path);
    else if (pairs && json_array_size(pairs) == 0)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: \"training\" %s", path,
                json_is_array(pairs) ? "is empty" : "must be an array");
    else if (labels && !json_is_object(labels))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: \"labels\" must be an object", path);
    read_classes(dataset, path, description);
    read_channels(dataset, path, json_object_get(description, "modality"));
    read_channels(dataset, path, json_object_get(description, "channel_names"));
    dataset->file_ending = vg_image_extension(json_string_value(json_object_get(description, "file_ending")));
    json_decref(description);
    return pairs;
}
