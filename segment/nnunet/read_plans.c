// From plans.json and dataset.json to a plan. nnU-Net looks classes and functions up by the names in these
// files, so each name must be one whose behaviour is built in here. Any other is refused, never passed over.
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "data/labels.h"
#include "io/json/json.h"
#include "segment/nnunet/plans.h"
#include "segment/plan_classes.h"

// ---- dataset.json ----

// nnU-Net has an output for each label that is listed, and puts the output's index in the mask.
static void check_consecutive(const vg_file *file, const vg_plan *plan) {
    for (int64_t label = 0; label < plan->classes; label++)
        if (!plan->class_names || !plan->class_names[label])
            vg_file_fail(file, VG_ERROR_FORMAT, "its labels must be consecutive, but skip %d", (int)label);
}

bool vg_read_nnunet_dataset(const vg_file *file, json_t *dataset, vg_plan *plan) {
    const json_t *modality = json_object_get(dataset, "modality");
    plan->channels = (int64_t)json_object_size(modality ? modality : json_object_get(dataset, "channel_names"));
    if (plan->channels == 0) return vg_file_fail(file, VG_ERROR_FORMAT, "it has no \"channel_names\"");
    vg_labels labels = vg_read_labels(file->ctx, vg_label_of(file, NULL).text, dataset);
    plan->classes = vg_label_range(&labels);
    if (plan->classes > VG_MAX_CLASSES)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "it has the label %d, but a model of nnU-Net may have them only from 0 to 255",
                     (int)plan->classes - 1);
    if (plan->classes < 2)
        vg_file_fail(file, VG_ERROR_FORMAT, "its \"labels\" must name the background and at least one class");
    if (vg_classes_from_labels(file, labels.names, labels.regions, plan) && !plan->sigmoid)
        check_consecutive(file, plan);
    json_decref(labels.names);
    json_decref(labels.regions);
    return vg_ok(file->ctx);
}

// ---- The configuration ----

static void refuse_configuration(const vg_file *file, json_t *all, const char *name) {
    char names[256] = "";
    const char *key;
    json_t *value;
    json_object_foreach(all, key, value) {
        const size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", key);
    }
    vg_file_fail(file, VG_ERROR_FORMAT, "it has no configuration \"%s\", but %s", name,
                 *names ? names : "none at all");
}

// The configuration with the keys that it inherits, which the caller releases. A key is taken whole from the
// nearest one that has it.
static json_t *with_inherited(const vg_file *file, json_t *all, const char *name) {
    enum { MOST_ANCESTORS = 64 };
    json_t *merged = json_object(), *value;
    const char *key;
    for (int steps = 0; name && vg_ok(file->ctx); steps++) {
        json_t *own = json_object_get(all, name);
        const json_t *parent = json_object_get(own, "inherits_from");
        if (!json_is_object(own)) refuse_configuration(file, all, name);
        if (steps == MOST_ANCESTORS)
            vg_file_fail(file, VG_ERROR_FORMAT,
                         "\"inherits_from\" leads in a circle, through the configuration \"%s\"", name);
        json_object_foreach(own, key, value) {
            if (!json_object_get(merged, key)) vg_json_set(file->ctx, merged, key, json_incref(value));
        }
        name = parent ? vg_json_text(parent) : NULL;
    }
    return merged;
}

// A name that is left out has its default.
static void require_name(const vg_file *file, const json_t *object, const char *key, const char *wanted) {
    const json_t *given = json_object_get(object, key);
    if (given && strcmp(vg_json_text(given), wanted) != 0)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED, "its %s is \"%s\", but only %s is supported", key,
                     vg_json_text(given), wanted);
}

static bool is_number(const json_t *value, double wanted) {
    return json_is_number(value) && json_number_value(value) == wanted;
}

static bool is_usual_argument(const char *key, const json_t *value, int order) {
    if (strcmp(key, "is_seg") == 0) return json_is_false(value);
    if (strcmp(key, "order") == 0) return is_number(value, order);
    if (strcmp(key, "order_z") == 0) return is_number(value, 0);
    if (strcmp(key, "force_separate_z") == 0) return json_is_null(value);
    return strcmp(key, "separate_z_anisotropy_threshold") == 0 && is_number(value, 3);
}

// Two of the function's own defaults are not the planner's, so those arguments must be there.
static void check_resampling(const vg_file *file, const json_t *configuration, const char *function,
                             int order) {
    char name[48];
    snprintf(name, sizeof name, "%s_kwargs", function);
    json_t *arguments = json_object_get(configuration, name), *value;
    const char *key, *odd = !json_object_get(arguments, "order")              ? "order"
                            : !json_object_get(arguments, "force_separate_z") ? "force_separate_z"
                                                                              : NULL;
    json_object_foreach(arguments, key, value) {
        if (!is_usual_argument(key, value, order)) odd = key;
    }
    require_name(file, configuration, function, "resample_data_or_seg_to_shape");
    if (odd)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "\"%s\" in its %s is not the default; only is_seg false, order %d, order_z 0 and "
                     "force_separate_z null are supported",
                     odd, name, order);
}

// Returns the number of axes. A 2d model gets slices of one voxel, and leaves their spacing as it is.
static int read_grid(const vg_file *file, const json_t *configuration, vg_plan *plan) {
    const json_t *patch = json_object_get(configuration, "patch_size"),
                 *spacing = json_object_get(configuration, "spacing");
    const size_t axes = json_array_size(patch);
    bool is_sound = (axes == 2 || axes == 3) && json_array_size(spacing) == axes;
    plan->patch[0] = 1;
    for (size_t i = 0; is_sound && i < axes; i++) {
        const size_t axis = 3 - axes + i;
        plan->patch[axis] = json_integer_value(json_array_get(patch, i));
        plan->preprocessing.spacing[axis] = json_number_value(json_array_get(spacing, i));
        is_sound = plan->patch[axis] > 0 && plan->preprocessing.spacing[axis] > 0;
    }
    if (!is_sound)
        vg_file_fail(file, VG_ERROR_FORMAT,
                     "\"patch_size\" and \"spacing\" must both be 2 or 3 positive numbers");
    return (int)axes;
}

// ---- Axes ----

static void read_reader(const vg_file *file, const json_t *plans, vg_preprocessing *steps) {
    const char *name = vg_json_text(json_object_get(plans, "image_reader_writer"));
    steps->keep_orientation = strcmp(name, "SimpleITKIO") == 0 || strcmp(name, "NibabelIO") == 0;
    if (strcmp(name, "SimpleITKIOWithReorient") == 0 || strcmp(name, "NibabelIOWithReorient") == 0)
        memcpy(steps->orientation, "RAS", sizeof steps->orientation);
    else if (!steps->keep_orientation)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "its image_reader_writer is \"%s\", but only SimpleITKIO and NibabelIO are supported, "
                     "with or without WithReorient",
                     name);
}

static void read_axis_order(const vg_file *file, const json_t *plans, vg_preprocessing *steps) {
    const json_t *forward = json_object_get(plans, "transpose_forward"),
                 *backward = json_object_get(plans, "transpose_backward");
    bool is_sound = json_array_size(forward) == 3;
    for (int axis = 0; is_sound && axis < 3; axis++) {
        const json_t *item = json_array_get(forward, (size_t)axis);
        const json_int_t source = json_is_integer(item) ? json_integer_value(item) : -1;
        is_sound = source >= 0 && source < 3 && is_number(json_array_get(backward, (size_t)source), axis);
        if (is_sound) steps->axis_order[axis] = "zyx"[source];
    }
    if (!is_sound)
        vg_file_fail(
            file, VG_ERROR_FORMAT,
            "\"transpose_forward\" must be an order of 0, 1 and 2, and \"transpose_backward\" its inverse");
}

// ---- Intensities ----

static vg_intensity_window read_window(const vg_file *file, const json_t *plans, int channel) {
    static const char *const keys[] = {"percentile_00_5", "percentile_99_5", "mean", "std"};
    const json_t *all = json_object_get(plans, "foreground_intensity_properties_per_channel");
    if (!all) all = json_object_get(plans, "foreground_intensity_properties_by_modality");
    char name[16];
    snprintf(name, sizeof name, "%d", channel);
    double values[VG_COUNT_OF(keys)];
    for (int i = 0; i < VG_COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(json_object_get(all, name), keys[i]);
        if (!json_is_number(value))
            vg_file_fail(file, VG_ERROR_FORMAT,
                         "channel %d is CT, but its intensity property \"%s\" is missing or not finite",
                         channel, keys[i]);
        values[i] = json_number_value(value);
    }
    if (values[0] >= values[1])
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "channel %d is CT, but its percentiles %g and %g leave no range to clip to", channel,
                     values[0], values[1]);
    return (vg_intensity_window){values[0], values[1], values[2], fmax(values[3], 1e-8)};
}

static void read_channel(const vg_file *file, const json_t *plans, const char *scheme, bool is_masked,
                         int channel, vg_preprocessing *steps) {
    if (strcmp(scheme, "ZScoreNormalization") == 0 && !is_masked) return;
    if (channel >= VG_MAX_WINDOWS)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "channel %d has %s%s, but those after the first %d must have plain z-scores", channel,
                     scheme, is_masked ? " with a mask" : "", VG_MAX_WINDOWS);
    else if (strcmp(scheme, "ZScoreNormalization") == 0)
        steps->channel_normalizations[channel] = VG_NORMALIZE_MASKED_Z_SCORE;
    else if (strcmp(scheme, "NoNormalization") == 0)
        steps->channel_normalizations[channel] = VG_NORMALIZE_NONE;
    else if (strcmp(scheme, "RescaleTo01Normalization") == 0)
        steps->channel_normalizations[channel] = VG_NORMALIZE_MIN_MAX;
    else if (strcmp(scheme, "RGBTo01Normalization") == 0)
        steps->windows[channel] = (vg_intensity_window){0, 255, 0, 255};
    else if (strcmp(scheme, "CTNormalization") == 0)
        steps->windows[channel] = read_window(file, plans, channel);
    else
        vg_file_fail(file, VG_ERROR_UNSUPPORTED, "the normalization \"%s\" of channel %d is not supported",
                     scheme, channel);
}

static void read_intensities(const vg_file *file, const json_t *plans, const json_t *configuration,
                             vg_plan *plan) {
    const json_t *schemes = json_object_get(configuration, "normalization_schemes"),
                 *masks = json_object_get(configuration, "use_mask_for_norm");
    for (int c = 0; c < plan->channels && vg_ok(file->ctx); c++) {
        const json_t *scheme = json_array_get(schemes, (size_t)c), *mask = json_array_get(masks, (size_t)c);
        if (!json_is_string(scheme) || !(json_is_boolean(mask) || json_is_null(mask)))
            vg_file_fail(file, VG_ERROR_FORMAT,
                         "\"normalization_schemes\" and \"use_mask_for_norm\" must cover the %d channel(s) of "
                         "dataset.json",
                         (int)plan->channels);
        read_channel(file, plans, vg_json_text(scheme), json_is_true(mask), c, &plan->preprocessing);
    }
}

bool vg_read_nnunet_plans(const vg_file *file, const json_t *plans, const char *name, vg_plan *plan) {
    json_t *configuration = with_inherited(file, json_object_get(plans, "configurations"), name);
    const json_t *previous = json_object_get(configuration, "previous_stage");
    if (previous && !json_is_null(previous))
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "\"%s\" is a cascade on the masks of \"%s\", and cascades are not supported", name,
                     vg_json_text(previous));
    require_name(file, plans, "label_manager", "LabelManager");
    require_name(file, configuration, "preprocessor_name", "DefaultPreprocessor");
    check_resampling(file, configuration, "resampling_fn_data", 3);
    check_resampling(file, configuration, "resampling_fn_probabilities", 1);
    plan->preprocessing.convention = VG_CONVENTION_NNUNET;
    read_reader(file, plans, &plan->preprocessing);
    read_axis_order(file, plans, &plan->preprocessing);
    read_intensities(file, plans, configuration, plan);
    const int axes = read_grid(file, configuration, plan);
    plan->network = VG_NETWORK_STAGED_UNET;
    plan->architecture = vg_ok(file->ctx) ? vg_read_nnunet_network(file, configuration, axes) : NULL;
    if (plan->architecture) plan->width = plan->architecture->stages[0].width;
    json_decref(configuration);
    return vg_ok(file->ctx);
}
