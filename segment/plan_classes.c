#include "segment/plan_classes.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "core/tensor/tensor.h"
#include "data/label_values.h"
#include "segment/interning.h"

enum { ROOM_FOR_CLASSES = VG_MAX_PLAN_BYTES - VG_PLAN_BYTES, MOST_REGIONS = VG_MAX_CLASSES - 1 };

// ---- Checking ----

// At least what the name takes in JSON, with its quotes and a comma.
static int64_t stored_bytes(const char *name) {
    int64_t bytes = sizeof "null";
    for (const unsigned char *at = (const unsigned char *)name; at && *at; at++)
        bytes += *at < ' ' ? 6 : *at == '"' || *at == '\\' ? 2 : 1;
    return bytes;
}

static bool check_region(vg_context *ctx, const char *caller, const vg_region *region, int64_t classes) {
    vg_check_int(ctx, caller, "a region's label", region->label, 0, classes - 1);
    vg_check_int(ctx, caller, "a region's member_count", region->member_count, 0,
                 region->members ? VG_MAX_CLASSES : 0);
    for (int64_t i = 0; vg_ok(ctx) && region->members && i < region->member_count; i++)
        vg_check_int(ctx, caller, "a region's member", region->members[i], 0, classes - 1);
    return VG_CHECK_RESERVED(ctx, caller, region);
}

bool vg_check_plan_classes(vg_context *ctx, const char *caller, const vg_plan *plan) {
    if (plan->class_names) vg_check_int(ctx, caller, "classes", plan->classes, 0, VG_MAX_CLASSES);
    if (plan->label_values) vg_check_label_values(ctx, caller, plan->label_values, plan->classes);
    if (plan->region_count && (!plan->regions || !plan->sigmoid))
        return vg_fail(ctx, VG_ERROR_ARGUMENT,
                       "%s: region_count is %" PRId64 ", which needs regions and sigmoid", caller,
                       plan->region_count);
    if (!vg_check_int(ctx, caller, "region_count", plan->region_count, 0, MOST_REGIONS)) return false;
    int64_t bytes = plan->label_values ? plan->classes * (int64_t)strlen("65535,") : 0;
    for (int64_t i = 0; plan->class_names && i < plan->classes; i++)
        bytes += stored_bytes(plan->class_names[i]);
    for (int64_t i = 0; i < plan->region_count && check_region(ctx, caller, &plan->regions[i], plan->classes);
         i++)
        bytes += (int64_t)sizeof "{'name':,'label':255,'members':[]}" + stored_bytes(plan->regions[i].name) +
                 (int64_t)strlen("255,") * plan->regions[i].member_count;
    if (bytes > ROOM_FOR_CLASSES)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                "%s: the class names and regions take %" PRId64 " bytes, but the limit is %d", caller, bytes,
                ROOM_FOR_CLASSES);
    return vg_ok(ctx);
}

// ---- Writing ----

static json_t *name_json(const char *name) {
    return name ? json_string(name) : json_null();
}

static json_t *region_json(const vg_region *region) {
    json_t *object = vg_json_with(json_object(), "name", name_json(region->name));
    object = vg_json_with(object, "label", json_integer(region->label));
    return vg_json_with(object, "members", vg_json_integers(region->members, region->member_count));
}

json_t *vg_json_with_classes(json_t *root, const vg_plan *plan) {
    if (plan->class_names) {
        json_t *names = json_array();
        for (int64_t i = 0; i < plan->classes; i++)
            names = vg_json_then(names, name_json(plan->class_names[i]));
        root = vg_json_with(root, "class_names", names);
    }
    if (plan->label_values)
        root = vg_json_with(root, "label_values", vg_json_integers(plan->label_values, plan->classes));
    if (plan->sigmoid) root = vg_json_with(root, "sigmoid", json_true());
    if (plan->region_count == 0) return root;
    json_t *regions = json_array();
    for (int64_t i = 0; i < plan->region_count; i++)
        regions = vg_json_then(regions, region_json(&plan->regions[i]));
    return vg_json_with(root, "regions", regions);
}

// ---- Reading ----

static const char *read_name(const vg_file *file, const json_t *name) {
    if (name && !json_is_null(name) && !json_is_string(name))
        vg_file_fail(file, VG_ERROR_FORMAT, "the name of a class or a region must be text or null");
    return vg_intern_text(file->ctx, json_string_value(name));
}

static vg_region read_region(const vg_file *file, const json_t *stored) {
    const json_t *label = json_object_get(stored, "label"), *list = json_object_get(stored, "members");
    int64_t members[VG_MAX_CLASSES];
    const size_t count = json_array_size(list);
    bool is_sound = json_is_integer(label) && json_is_array(list) && count <= VG_MAX_CLASSES;
    for (size_t i = 0; is_sound && i < count; i++) {
        is_sound = json_is_integer(json_array_get(list, i));
        members[i] = json_integer_value(json_array_get(list, i));
    }
    if (!is_sound) {
        vg_file_fail(file, VG_ERROR_FORMAT,
                     "a region must have a \"label\" and up to %d \"members\", all whole numbers",
                     VG_MAX_CLASSES);
        return (vg_region){0};
    }
    return (vg_region){.name = read_name(file, json_object_get(stored, "name")),
                       .label = json_integer_value(label),
                       .members = count ? vg_intern(file->ctx, members, count * sizeof *members) : NULL,
                       .member_count = (int64_t)count};
}

static bool read_regions(const vg_file *file, const json_t *stored, vg_plan *plan) {
    vg_region regions[MOST_REGIONS];
    const size_t count = json_array_size(stored);
    if (stored && (count == 0 || count > MOST_REGIONS))
        return vg_file_fail(file, VG_ERROR_FORMAT, "it must have 1 to %d regions, but has %zu", MOST_REGIONS,
                            count);
    for (size_t i = 0; i < count; i++) regions[i] = read_region(file, json_array_get(stored, i));
    plan->regions = count ? vg_intern(file->ctx, regions, count * sizeof *regions) : NULL;
    plan->region_count = (int64_t)count;
    return vg_ok(file->ctx);
}

// The lists of names are as long as any plan could need, so a caller may raise `classes` afterwards.
typedef const char *name_list[VG_MAX_CLASSES];

static void read_label_values(const vg_file *file, const json_t *stored, vg_plan *plan) {
    int64_t values[VG_MAX_CLASSES] = {0};
    bool is_sound = (int64_t)json_array_size(stored) == plan->classes && plan->classes <= VG_MAX_CLASSES;
    for (size_t i = 0; is_sound && i < json_array_size(stored); i++) {
        is_sound = json_is_integer(json_array_get(stored, i));
        values[i] = json_integer_value(json_array_get(stored, i));
    }
    if (stored && !is_sound)
        vg_file_fail(file, VG_ERROR_FORMAT,
                     "\"label_values\" in its metadata must be %" PRId64 " whole numbers", plan->classes);
    plan->label_values = stored ? vg_intern(file->ctx, values, sizeof values) : NULL;
}

bool vg_classes_from_json(const vg_file *file, const json_t *root, vg_plan *plan) {
    const json_t *stored = json_object_get(root, "class_names"), *sigmoid = json_object_get(root, "sigmoid");
    if (stored && (int64_t)json_array_size(stored) != plan->classes)
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "\"class_names\" in its metadata must have %" PRId64 " items", plan->classes);
    if (sigmoid && !json_is_boolean(sigmoid))
        return vg_file_fail(file, VG_ERROR_FORMAT, "\"sigmoid\" in its metadata must be a boolean");
    name_list names;
    for (size_t i = 0; i < VG_MAX_CLASSES; i++) names[i] = read_name(file, json_array_get(stored, i));
    plan->class_names = stored ? vg_intern(file->ctx, names, sizeof names) : NULL;
    plan->sigmoid = json_is_true(sigmoid);
    read_label_values(file, json_object_get(root, "label_values"), plan);
    return read_regions(file, json_object_get(root, "regions"), plan);
}

bool vg_classes_from_labels(const vg_file *file, const json_t *names, const json_t *regions, vg_plan *plan) {
    name_list list;
    for (int i = 0; i < VG_MAX_CLASSES; i++) {
        char key[16];
        snprintf(key, sizeof key, "%d", i);
        list[i] = read_name(file, json_object_get(names, key));
    }
    plan->class_names = json_object_size(names) ? vg_intern(file->ctx, list, sizeof list) : NULL;
    plan->sigmoid = regions != NULL;
    return read_regions(file, regions, plan);
}

bool vg_plan_name_classes(vg_context *ctx, vg_plan *plan, const vg_dataset *dataset) {
    const vg_file file = {ctx, "plan_name_classes", "dataset.json"};
    if (!plan || !dataset)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: needs a plan and a dataset", file.caller);
    vg_plan named = *plan;
    name_list names;
    int64_t values[VG_MAX_CLASSES];
    for (int64_t c = 0; c < VG_MAX_CLASSES; c++) {
        names[c] = vg_intern_text(
            ctx, c == vg_dataset_ignore_index(dataset) ? NULL : vg_dataset_class_name(dataset, c));
        values[c] = vg_dataset_label_value(dataset, c);
    }
    vg_classes_from_labels(&file, NULL, dataset->regions, &named);
    named.class_names = json_object_size(dataset->class_names) ? vg_intern(ctx, names, sizeof names) : NULL;
    named.label_values = dataset->maps_labels ? vg_intern(ctx, values, sizeof values) : NULL;
    if (vg_ok(ctx)) *plan = named;
    return vg_ok(ctx);
}

// ---- Masks ----

vg_tensor vg_plan_labels(const vg_plan *plan, vg_tensor mask) {
    const char *caller = "plan_labels";
    vg_context *ctx = mask.context;
    if (!plan) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the plan is NULL", caller);
    if (!plan || !vg_check_int(ctx, caller, "classes", plan->classes, 1, VG_MAX_CLASSES))
        return vg_failed_tensor(ctx);
    vg_tensor classes = vg_classes_on_host(ctx, caller, "mask", mask, plan->classes);
    if (!plan->label_values) return classes;
    const bool fit_bytes = vg_check_label_values(ctx, caller, plan->label_values, plan->classes) &&
                           plan->label_values[plan->classes - 1] <= UINT8_MAX;
    vg_tensor labels = vg_host_tensor(ctx, caller, fit_bytes ? VG_U8 : VG_I32, vg_shape_of(classes));
    const uint8_t *from = vg_host_data(classes);
    void *to = vg_host_data(labels);
    for (int64_t i = 0, count = from && to ? vg_numel(labels) : 0; i < count; i++)
        if (fit_bytes)
            ((uint8_t *)to)[i] = (uint8_t)plan->label_values[from[i]];
        else
            ((int32_t *)to)[i] = (int32_t)plan->label_values[from[i]];
    vg_release(classes);
    return labels;
}
