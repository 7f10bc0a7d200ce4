#include "data/label_values.h"

#include <inttypes.h>
#include <math.h>

#include "core/arithmetic.h"
#include "core/options.h"

bool vg_check_label_values(vg_context *ctx, const char *caller, const int64_t *values, int64_t count) {
    vg_check_int(ctx, caller, "the number of classes with label_values", count, 1, VG_MAX_CLASSES);
    for (int64_t i = 0; i < count && vg_ok(ctx); i++)
        if (i ? values[i] <= values[i - 1] || values[i] > VG_LARGEST_LABEL : values[i] != 0)
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "%s: label_values must start with 0 and rise to at most %d, but item %" PRId64
                    " is %" PRId64,
                    caller, VG_LARGEST_LABEL, i, values[i]);
    return vg_ok(ctx);
}

void vg_take_label_values(vg_dataset *dataset, const int64_t *values, int64_t count) {
    dataset->classes = count;
    dataset->maps_labels = values[count - 1] != count - 1;
    for (int64_t i = 0; i < count; i++) dataset->label_values[i] = (uint16_t)values[i];
}

int64_t vg_dataset_ignore_index(const vg_dataset *dataset) {
    return dataset && dataset->ignore_label ? dataset->classes : -1;
}

int64_t vg_dataset_label_value(const vg_dataset *dataset, int64_t class_index) {
    if (!dataset || class_index < 0) return -1;
    if (class_index == vg_dataset_ignore_index(dataset)) return dataset->ignore_label;
    if (class_index >= (dataset->classes ? dataset->classes : VG_MAX_CLASSES)) return -1;
    return dataset->maps_labels ? dataset->label_values[class_index] : class_index;
}

int64_t vg_class_of_label(const vg_dataset *dataset, int64_t label) {
    for (int64_t c = VG_MAX_CLASSES - 1; c >= 0; c--)
        if (vg_dataset_label_value(dataset, c) == label) return c;
    return -1;
}

typedef struct lookup {
    const uint8_t *bytes; // the labels, unless they are
    const float *floats;
    const int16_t *table; // 1 more than each label's class, and 0 for a label that has none
    int64_t labels;       // its length
    uint8_t *classes;
} lookup;

static float label_at(const lookup *job, int64_t i) {
    return job->bytes ? (float)job->bytes[i] : job->floats[i];
}

static bool look_up(const void *argument, int64_t first, int64_t count) {
    const lookup *job = argument;
    for (int64_t i = first; i < first + count; i++) {
        const float value = label_at(job, i);
        if (!(value > -0.5f && value < (float)job->labels - 0.5f)) return false;
        const int64_t label = (int64_t)(value + 0.5f);
        if (fabsf(value - (float)label) > VG_CLASS_TOLERANCE || !job->table[label]) return false;
        job->classes[i] = (uint8_t)(job->table[label] - 1);
    }
    return true;
}

vg_tensor vg_classes_of_labels(vg_context *ctx, const vg_dataset *dataset, const char *source, vg_tensor labels,
                               int64_t classes) {
    if (!dataset->maps_labels && !dataset->ignore_label)
        return vg_classes_on_host(ctx, source, "label", labels, classes);
    const bool are_bytes = vg_ok(ctx) && vg_is_valid(labels) && vg_dtype_of(labels) == VG_U8;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor given = vg_on_host(ctx, source, "label", labels, are_bytes ? VG_U8 : VG_F32),
              result = vg_host_tensor(ctx, source, VG_U8, vg_shape_of(given));
    const int64_t count =
        1 + vg_max(vg_dataset_label_value(dataset, dataset->classes - 1), dataset->ignore_label);
    int16_t *table = vg_scratch(ctx, source, count, sizeof *table);
    for (int64_t c = 0; table && c < dataset->classes + (dataset->ignore_label > 0); c++)
        table[vg_dataset_label_value(dataset, c)] = (int16_t)(c + 1);
    const lookup job = {are_bytes ? vg_host_data(given) : NULL, are_bytes ? NULL : vg_host_data(given), table,
                        count, vg_host_data(result)};
    const int64_t fault = vg_ok(ctx) ? vg_first_fault(ctx, vg_numel(given), look_up, &job) : -1;
    if (fault >= 0)
        vg_refuse_class(given, source, "label", fault, label_at(&job, fault),
                        "none of the labels that are declared");
    return vg_scope_return(scope, result);
}

void vg_clear_ignored(const vg_dataset *dataset, vg_tensor labels, vg_tensor mask) {
    const int64_t ignored = vg_dataset_ignore_index(dataset);
    uint8_t *expected = ignored < 0 ? NULL : vg_host_data(labels);
    uint8_t *found = !expected || vg_is_none(mask) ? expected : vg_host_data(mask);
    if (!found || (found != expected && vg_numel(mask) != vg_numel(labels))) return;
    for (int64_t i = 0, count = vg_numel(labels); i < count; i++) {
        // A mask has that class only if it is itself a file of labels.
        if (expected[i] == ignored || found[i] == ignored) found[i] = 0;
        if (expected[i] == ignored) expected[i] = 0;
    }
}
