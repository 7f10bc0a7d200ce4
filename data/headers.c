// Looks at the headers of a set's files when it is opened, for what a single read could not tell: it warns of
// those that contradict themselves, and compares the segments of 3D Slicer's files from case to case.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "data/folder_files.h"
#include "io/image/image.h"
#include "io/json/fields.h"
#include "io/json/json.h"
#include "io/text_input.h"

typedef struct findings {
    vg_dataset *dataset;
    struct {
        int64_t count;
        const char *path;
        vg_contradiction first;
    } contradictions[VG_CONTRADICTION_KINDS];
    json_t *segments;             // by name in lower case: the "label" and the "path" where it was first seen
    json_t *names;                // by label: the first name that a segment had for it
    bool has_warned_of_two_names; // for one label
} findings;

// Slicer calls new segments "Segment_1" and so on, which says nothing of what they show.
static bool is_default_name(const char *name) {
    const size_t prefix = strlen("Segment_");
    return !*name ||
           (strncmp(name, "Segment_", prefix) == 0 && !name[prefix + strspn(name + prefix, "0123456789")]);
}

// Slicer numbers segments in the order in which they were drawn. If that varies, label 1 is the liver in one
// case and the tumour in the next, and training would go on without a sign of it.
static void compare_name(findings *all, const char *name, int64_t label, const char *path) {
    vg_context *ctx = all->dataset->ctx;
    char key[256], pair[sizeof key + 24];
    snprintf(key, sizeof key, "%s", name);
    for (char *letter = key; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A';
    // The first file with a name may give it several labels. No name has a line break, so such keys are free.
    snprintf(pair, sizeof pair, "%s\n%" PRId64, key, label);
    const json_t *seen = json_object_get(all->segments, key);
    if (!seen) {
        json_t *first = vg_json_with(json_object(), "label", json_integer(label));
        vg_json_set(ctx, all->segments, key, vg_json_with(first, "path", json_string_nocheck(path)));
    }
    if (!seen || strcmp(vg_case_text(seen, "path"), path) == 0)
        vg_json_set(ctx, all->segments, pair, json_true());
    else if (!json_object_get(all->segments, pair))
        vg_fail(ctx, VG_ERROR_FORMAT,
                "\"%s\" is label %" PRId64 " in %s, but label %" PRId64
                " in %s; a segment needs the same label in every case",
                name, label, path, vg_case_number(seen, "label"), vg_case_text(seen, "path"));
}

static void name_label(findings *all, const char *name, int64_t label, const char *path) {
    char key[24];
    snprintf(key, sizeof key, "%" PRId64, label);
    const char *before = vg_case_text(all->names, key);
    if (!before) vg_json_set(all->dataset->ctx, all->names, key, json_string_nocheck(name));
    if (!before || vg_is_same_name(before, name) || all->has_warned_of_two_names) return;
    all->has_warned_of_two_names = true;
    vg_dataset_warn(all->dataset,
                    "label %s is \"%s\" in %s, but \"%s\" in an earlier file; they count as one class", key,
                    name, path, before);
}

// Slicer stored no labels before version 4.11: each segment was 1 in a layer of its own. Files with several
// layers are refused when they are read.
static void take_segments(findings *all, json_t *segments, const char *path) {
    const char *number;
    json_t *segment;
    json_object_foreach(segments, number, segment) {
        const char *name = vg_case_text(segment, "name");
        const bool has_label = json_object_get(segment, "label");
        const int64_t label = has_label ? vg_case_number(segment, "label") : 1;
        if (!name || is_default_name(name) || label < 1 || vg_case_number(segment, "layer") != 0 ||
            (!has_label && json_object_size(segments) > 1))
            continue;
        compare_name(all, name, label, path);
        name_label(all, name, label, path);
    }
}

static void look_at(findings *all, const char *path) {
    vg_context *ctx = all->dataset->ctx;
    const bool was_ok = vg_ok(ctx);
    vg_image_notes notes = vg_read_image_notes(&(vg_file){ctx, "dataset_open", path});
    // One scan that cannot be read must not keep the others from being labelled.
    if (was_ok && all->dataset->unlabelled && vg_error(ctx) == VG_ERROR_IO) vg_clear_error(ctx);
    const vg_contradiction_kind kind = notes.contradiction.kind;
    if (all->contradictions[kind].count++ == 0) {
        all->contradictions[kind].path = path;
        all->contradictions[kind].first = notes.contradiction;
    }
    if (!all->dataset->unlabelled) take_segments(all, notes.segments, path);
    json_decref(notes.segments);
}

void vg_look_at_headers(vg_dataset *dataset) {
    findings all = {dataset, .segments = json_object(), .names = json_object()};
    const char *label;
    json_t *name;
    json_object_foreach(dataset->class_names, label, name) {
        compare_name(&all, vg_show_name(json_string_value(name)).text, strtoll(label, NULL, 10),
                     "dataset.json");
    }
    for (int64_t i = 0; i < vg_dataset_count(dataset) && vg_ok(dataset->ctx); i++) {
        for (int64_t number = 0; vg_dataset_image_file(dataset, i, number); number++)
            look_at(&all, vg_dataset_image_file(dataset, i, number));
        const char *labels = dataset->unlabelled ? NULL : vg_dataset_label_file(dataset, i);
        if (labels && strcmp(labels, vg_dataset_source(dataset, i, false)) != 0) look_at(&all, labels);
    }
    for (int kind = VG_NO_CONTRADICTION + 1; kind < VG_CONTRADICTION_KINDS; kind++) {
        const int64_t count = all.contradictions[kind].count;
        char others[64] = "";
        if (count > 1) snprintf(others, sizeof others, " (and so do %" PRId64 " more)", count - 1);
        if (count)
            vg_dataset_warn(dataset, "the header of %s contradicts itself%s: %s", all.contradictions[kind].path,
                            others, all.contradictions[kind].first.text);
    }
    if (json_object_size(dataset->class_names) == 0 && json_object_size(all.names)) {
        json_decref(dataset->class_names);
        dataset->class_names = json_incref(all.names);
    }
    json_decref(all.segments);
    json_decref(all.names);
}
