// Reads dataset.json, as the Decathlon and nnU-Net v2 write it.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/words.h"
#include "data/folder_files.h"
#include "io/json/json.h"
#include "voxgrad/metrics.h"

// -1 unless the text is all digits.
static double number_in(const char *text) {
    return text && *text && !text[strspn(text, "0123456789")] ? strtod(text, NULL) : -1;
}

// The Decathlon writes {"0": "background"}, and nnU-Net v2 {"background": 0} or {"background": "0"}.
static void read_classes(vg_dataset *dataset, const char *path, json_t *labels) {
    int64_t classes = 0;
    const char *key;
    json_t *value;
    dataset->class_names = json_object();
    json_object_foreach(labels, key, value) {
        const char *text = json_string_value(value);
        bool by_number = text && number_in(key) >= 0;
        double id = json_is_number(value) ? json_number_value(value) : number_in(by_number ? key : text);
        if (json_is_array(value) || strcmp(key, "ignore") == 0)
            vg_fail(dataset->ctx, VG_ERROR_UNSUPPORTED,
                    "%s: label \"%s\": regions and the ignore label are not supported", path, key);
        if (id < 0 || id >= VG_MAX_CLASSES || id != floor(id)) {
            vg_fail(dataset->ctx, VG_ERROR_FORMAT,
                    "%s: the id of label \"%s\" must be a whole number from 0 to 255", path, key);
            return;
        }
        char number[16];
        snprintf(number, sizeof number, "%d", (int)id);
        vg_json_set(dataset->ctx, dataset->class_names, number, json_string(by_number ? text : key));
        if ((int64_t)id >= classes) classes = (int64_t)id + 1;
    }
    if (!dataset->classes) dataset->classes = classes;
}

static void read_channels(vg_dataset *dataset, json_t *channels) {
    const char *key;
    json_t *value;
    json_object_foreach(channels, key, value) {
        double channel = number_in(key);
        if (channel >= 0 && channel < VG_MAX_WINDOWS && json_is_string(value))
            dataset->is_ct[(int)channel] = vg_is_word(json_string_value(value), "ct");
    }
}

json_t *vg_read_description(vg_dataset *dataset, const char *path) {
    vg_context *ctx = dataset->ctx;
    const char *text = vg_read_text(ctx, path);
    if (!text) return NULL;
    json_t *description = vg_parse_json(&(vg_file){ctx, "dataset_open", path}, "it", text, strlen(text));
    json_t *pairs = json_incref(json_object_get(description, "training")),
           *labels = json_object_get(description, "labels");
    if (!json_is_object(description))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: the top level must be an object", path);
    else if (pairs && json_array_size(pairs) == 0)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: \"training\" %s", path,
                json_is_array(pairs) ? "is empty" : "must be an array");
    else if (labels && !json_is_object(labels))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: \"labels\" must be an object", path);
    read_classes(dataset, path, labels);
    read_channels(dataset, json_object_get(description, "modality"));
    read_channels(dataset, json_object_get(description, "channel_names"));
    json_decref(description);
    return pairs;
}
