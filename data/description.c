// Reads dataset.json, as the Decathlon and nnU-Net v2 write it.
#include <string.h>

#include "core/words.h"
#include "data/folder_files.h"
#include "data/labels.h"
#include "io/json/json.h"
#include "voxgrad/image.h"

static void read_classes(vg_dataset *dataset, const char *path, json_t *description) {
    vg_labels labels = vg_read_labels(dataset->ctx, path, description);
    dataset->class_names = labels.names;
    dataset->regions = labels.regions;
    if (!dataset->classes) dataset->classes = labels.classes;
    if (labels.has_ignore)
        vg_fail(dataset->ctx, VG_ERROR_UNSUPPORTED,
                "%s: label \"ignore\": the ignore label is not supported in training data", path);
}

static void read_channels(vg_dataset *dataset, json_t *channels) {
    const char *key;
    json_t *value;
    json_object_foreach(channels, key, value) {
        double channel = vg_number_in(key);
        if (channel >= 0 && channel < VG_MAX_WINDOWS && json_is_string(value))
            dataset->is_ct[(int)channel] = vg_is_word(json_string_value(value), "ct");
    }
}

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
    read_channels(dataset, json_object_get(description, "modality"));
    read_channels(dataset, json_object_get(description, "channel_names"));
    dataset->file_ending = vg_image_extension(json_string_value(json_object_get(description, "file_ending")));
    json_decref(description);
    return pairs;
}
