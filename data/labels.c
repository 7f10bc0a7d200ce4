// The Decathlon writes {"0": "background"}, and nnU-Net v2 {"background": 0} or {"background": "0"}.
//
// If one of nnU-Net's labels is a list of several numbers, then every label but the background is a region,
// which a network scores by a sigmoid. In {"whole": [1, 2], "core": 2}, the first region covers the voxels with
// label 1 or 2. "regions_class_order" gives the label that each region is painted with in a mask.
#include "data/labels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "data/label_values.h"
#include "io/json/fields.h"
#include "io/json/json.h"
#include "voxgrad/metrics.h"

double vg_number_in(const char *text) {
    return text && *text && !text[strspn(text, "0123456789")] ? strtod(text, NULL) : -1;
}

typedef struct reader {
    vg_context *ctx;
    const char *path;
    vg_labels labels;
} reader;

static double number_of(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : vg_number_in(json_string_value(value));
}

// Gives 0 on failure.
static int64_t checked_label(const reader *self, const char *name, double id) {
    if (id >= 0 && id <= VG_LARGEST_LABEL && id == floor(id)) return (int64_t)id;
    vg_fail(self->ctx, VG_ERROR_FORMAT, "%s: the id of label \"%s\" must be a whole number from 0 to %d",
            self->path, name, VG_LARGEST_LABEL);
    return 0;
}

static bool is_among(int64_t label, const int64_t *labels, int64_t count) {
    while (count > 0 && labels[count - 1] != label) count--;
    return count > 0;
}

// Gives 0 on failure too.
static int64_t take_label(reader *self, const char *name, double id) {
    const int64_t label = checked_label(self, name, id);
    int64_t *values = self->labels.values, *count = &self->labels.count;
    *count = vg_max(*count, 1); // the background need not be declared
    if (is_among(label, values, *count)) return label;
    if (*count == VG_MAX_CLASSES)
        return vg_fail(self->ctx, VG_ERROR_UNSUPPORTED,
                       "%s: with \"%s\" it has more than %d labels, which is the limit", self->path, name,
                       VG_MAX_CLASSES);
    int64_t place = (*count)++;
    for (; values[place - 1] > label; place--) values[place] = values[place - 1];
    return values[place] = label;
}

// Returns how many different labels the value holds.
static int64_t take_members(reader *self, const char *name, const json_t *value,
                            int64_t members[VG_MAX_CLASSES]) {
    int64_t count = 0;
    for (size_t i = 0; i == 0 || i < json_array_size(value); i++) {
        int64_t label =
            take_label(self, name, number_of(json_is_array(value) ? json_array_get(value, i) : value));
        if (!is_among(label, members, count)) members[count++] = label;
    }
    return count;
}

static void name_label(reader *self, int64_t label, const char *name) {
    char number[24];
    snprintf(number, sizeof number, "%d", (int)label);
    vg_json_set(self->ctx, self->labels.names, number, json_string(name));
}

static void add_region(reader *self, const char *name, const int64_t *members, int64_t count) {
    json_t *region = vg_json_with(json_object(), "name", json_string(name));
    region = vg_json_with(region, "members", vg_json_integers(members, count));
    if (json_array_append_new(self->labels.regions, region) != 0)
        vg_fail(self->ctx, VG_ERROR_MEMORY, "%s: out of memory for the region \"%s\"", self->path, name);
}

static bool has_regions(json_t *labels) {
    const char *key;
    json_t *value;
    json_object_foreach(labels, key, value) {
        if (json_array_size(value) > 1) return true;
    }
    return false;
}

static void label_regions(reader *self, const json_t *order) {
    const size_t count = json_array_size(self->labels.regions);
    if (count == 0 || json_array_size(order) != count)
        vg_fail(self->ctx, VG_ERROR_FORMAT,
                "%s: it has %zu regions, so \"regions_class_order\" must list as many labels, but it has %zu",
                self->path, count, json_array_size(order));
    for (size_t i = 0; i < count && vg_ok(self->ctx); i++) {
        json_t *region = json_array_get(self->labels.regions, i);
        int64_t label = take_label(self, vg_json_text(json_object_get(region, "name")),
                                   number_of(json_array_get(order, i)));
        vg_json_set(self->ctx, region, "label", json_integer(label));
    }
}

vg_labels vg_read_labels(vg_context *ctx, const char *path, json_t *description) {
    json_t *labels = json_object_get(description, "labels"), *value;
    const bool by_regions = has_regions(labels);
    reader self = {ctx, path, {.names = json_object(), .regions = by_regions ? json_array() : NULL}};
    const char *key;
    json_object_foreach(labels, key, value) {
        if (!vg_ok(ctx)) break;
        if (strcmp(key, "ignore") == 0) {
            self.labels.ignore_label = checked_label(&self, key, number_of(value));
        } else if (json_is_string(value) && vg_number_in(key) >= 0 && !by_regions) {
            name_label(&self, take_label(&self, key, vg_number_in(key)), json_string_value(value));
        } else {
            int64_t members[VG_MAX_CLASSES], count = take_members(&self, key, value, members);
            if (count == 1) name_label(&self, members[0], key);
            if (by_regions && (count > 1 || members[0] != 0)) add_region(&self, key, members, count);
        }
    }
    if (by_regions) label_regions(&self, json_object_get(description, "regions_class_order"));
    if (json_object_get(labels, "ignore") &&
        (!self.labels.count || is_among(self.labels.ignore_label, self.labels.values, self.labels.count)))
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s: the label \"ignore\" needs a number that no class has, and classes beside it", path);
    return self.labels;
}
