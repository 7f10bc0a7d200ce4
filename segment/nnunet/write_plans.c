// From a plan to plans.json and dataset.json, with one configuration. They hold what nnU-Net needs to predict.
// A plan knows nothing of the training data, so the median scan is given as one patch.
#include <string.h>

#include "core/options.h"
#include "data/preprocess.h"
#include "nn/models/staged_unet.h"
#include "segment/nnunet/plans.h"
#include "segment/plan.h"

// The first of the model's axes that nnU-Net's tables have.
static int first_axis(const vg_plan *plan) {
    return vg_plan_is_2d(plan) ? 1 : 0;
}

const char *vg_nnunet_configuration(const vg_plan *plan) {
    return vg_plan_is_2d(plan) ? "2d" : "3d_fullres";
}

// ---- Channels ----

// The class of a normalization, and the name in dataset.json for which the planner would choose it.
typedef struct scheme {
    const char *class_name, *channel_name;
} scheme;

static bool has_window(const vg_plan *plan, int64_t channel) {
    return channel < VG_MAX_WINDOWS &&
           plan->preprocessing.windows[channel].low < plan->preprocessing.windows[channel].high;
}

// NULLs if nnU-Net has none such.
static scheme scheme_of(const vg_plan *plan, int64_t channel) {
    static const scheme schemes[] = {[VG_NORMALIZE_Z_SCORE] = {"ZScoreNormalization", "zscore"},
                                     [VG_NORMALIZE_MASKED_Z_SCORE] = {"ZScoreNormalization", "zscore"},
                                     [VG_NORMALIZE_MIN_MAX] = {"RescaleTo01Normalization", "rescale_to_0_1"},
                                     [VG_NORMALIZE_NONE] = {"NoNormalization", "noNorm"}};
    if (has_window(plan, channel)) return (scheme){"CTNormalization", "CT"};
    const int normalization = (int)vg_channel_normalization(&plan->preprocessing, channel);
    return normalization < VG_COUNT_OF(schemes) ? schemes[normalization] : (scheme){0};
}

static json_t *with_numbered(json_t *object, int64_t number, json_t *value) {
    char key[24];
    snprintf(key, sizeof key, "%d", (int)number);
    return vg_json_with(object, key, value);
}

// Every channel needs an entry, though only those of CT are read.
static json_t *intensities_json(const vg_plan *plan) {
    json_t *channels = json_object();
    for (int64_t c = 0; c < plan->channels; c++) {
        json_t *properties = json_object();
        if (has_window(plan, c)) {
            const vg_intensity_window *window = &plan->preprocessing.windows[c];
            const bool is_given = window->deviation > 0;
            properties = vg_json_with(properties, "mean",
                                      json_real(is_given ? window->mean : (window->low + window->high) / 2));
            properties = vg_json_with(
                properties, "std", json_real(is_given ? window->deviation : (window->high - window->low) / 2));
            properties = vg_json_with(properties, "percentile_00_5", json_real(window->low));
            properties = vg_json_with(properties, "percentile_99_5", json_real(window->high));
        }
        channels = with_numbered(channels, c, properties);
    }
    return channels;
}

// ---- The network ----

static json_t *with_tables(json_t *arguments, const vg_plan *plan) {
    const vg_unet_architecture *architecture = plan->architecture;
    const int64_t count = architecture->stage_count;
    const int first = first_axis(plan);
    int64_t widths[VG_MAX_UNET_STAGES], encoder[VG_MAX_UNET_STAGES], decoder[VG_MAX_UNET_STAGES];
    json_t *kernels = json_array(), *strides = json_array();
    for (int64_t i = 0; i < count; i++) {
        const vg_unet_stage stage = vg_stage_at(architecture, i);
        widths[i] = stage.width;
        encoder[i] = stage.encoder_depth;
        if (i < count - 1) decoder[count - 2 - i] = stage.decoder_depth;
        kernels = vg_json_then(kernels, vg_json_integers(stage.kernel_size + first, 3 - first));
        strides = vg_json_then(strides, vg_json_integers(stage.stride + first, 3 - first));
    }
    arguments = vg_json_with(arguments, "n_stages", json_integer(count));
    arguments = vg_json_with(arguments, "features_per_stage", vg_json_integers(widths, count));
    arguments = vg_json_with(arguments, "kernel_sizes", kernels);
    arguments = vg_json_with(arguments, "strides", strides);
    arguments = vg_json_with(arguments, architecture->residual ? "n_blocks_per_stage" : "n_conv_per_stage",
                             vg_json_integers(encoder, count));
    return vg_json_with(arguments, "n_conv_per_stage_decoder", vg_json_integers(decoder, count - 1));
}

static json_t *arguments_json(const vg_plan *plan) {
    const vg_unet_architecture *architecture = plan->architecture;
    const bool is_2d = vg_plan_is_2d(plan);
    json_t *norm =
        vg_json_with(json_object(), "eps", json_real(vg_real_option(architecture->eps, VG_UNET_EPS)));
    json_t *activation =
        vg_json_with(json_object(), "negative_slope",
                     json_real(vg_real_option(architecture->negative_slope, VG_UNET_NEGATIVE_SLOPE)));
    json_t *arguments = with_tables(json_object(), plan);
    arguments =
        vg_json_with(arguments, "conv_op",
                     json_string(is_2d ? "torch.nn.modules.conv.Conv2d" : "torch.nn.modules.conv.Conv3d"));
    arguments = vg_json_with(arguments, "conv_bias", json_boolean(!architecture->no_bias));
    arguments = vg_json_with(arguments, "norm_op",
                             json_string(is_2d ? "torch.nn.modules.instancenorm.InstanceNorm2d"
                                               : "torch.nn.modules.instancenorm.InstanceNorm3d"));
    arguments = vg_json_with(arguments, "norm_op_kwargs", vg_json_with(norm, "affine", json_true()));
    arguments = vg_json_with(arguments, "dropout_op", json_null());
    arguments = vg_json_with(arguments, "dropout_op_kwargs", json_null());
    arguments = vg_json_with(arguments, "nonlin", json_string("torch.nn.LeakyReLU"));
    return vg_json_with(arguments, "nonlin_kwargs", vg_json_with(activation, "inplace", json_true()));
}

static json_t *architecture_json(const vg_plan *plan) {
    static const char *const classes[] = {"conv_op", "norm_op", "dropout_op", "nonlin"};
    const char *network = plan->architecture->residual
                              ? "dynamic_network_architectures.architectures.unet.ResidualEncoderUNet"
                              : "dynamic_network_architectures.architectures.unet.PlainConvUNet";
    json_t *imports = json_array();
    for (int i = 0; i < VG_COUNT_OF(classes); i++) imports = vg_json_then(imports, json_string(classes[i]));
    json_t *architecture = vg_json_with(json_object(), "network_class_name", json_string(network));
    architecture = vg_json_with(architecture, "arch_kwargs", arguments_json(plan));
    return vg_json_with(architecture, "_kw_requires_import", imports);
}

// ---- plans.json ----

// A 2d plan has no spacing between slices, and gives 1 for it.
static json_t *spacing_json(const vg_plan *plan, int first) {
    json_t *list = json_array();
    for (int axis = first; axis < 3; axis++)
        list = vg_json_then(list, json_real(vg_real_option(plan->preprocessing.spacing[axis], 1)));
    return list;
}

static json_t *with_resampling(json_t *configuration, const char *key, bool of_labels, int order) {
    char name[48];
    snprintf(name, sizeof name, "%s_kwargs", key);
    json_t *arguments = vg_json_with(json_object(), "is_seg", json_boolean(of_labels));
    arguments = vg_json_with(arguments, "order", json_integer(order));
    arguments = vg_json_with(arguments, "order_z", json_integer(0));
    arguments = vg_json_with(arguments, "force_separate_z", json_null());
    return vg_json_with(vg_json_with(configuration, key, json_string("resample_data_or_seg_to_shape")), name,
                        arguments);
}

static json_t *configuration_json(const vg_plan *plan) {
    const int first = first_axis(plan);
    json_t *schemes = json_array(), *masks = json_array();
    for (int64_t c = 0; c < plan->channels; c++) {
        const bool is_masked = vg_channel_normalization(&plan->preprocessing, c) == VG_NORMALIZE_MASKED_Z_SCORE;
        schemes = vg_json_then(schemes, json_string(scheme_of(plan, c).class_name));
        masks = vg_json_then(masks, json_boolean(is_masked && !has_window(plan, c)));
    }
    json_t *object = vg_json_with(json_object(), "data_identifier",
                                  json_string(first ? "nnUNetPlans_2d" : "nnUNetPlans_3d_fullres"));
    object = vg_json_with(object, "preprocessor_name", json_string("DefaultPreprocessor"));
    object = vg_json_with(object, "batch_size", json_integer(2));
    object = vg_json_with(object, "patch_size", vg_json_integers(plan->patch + first, 3 - first));
    object =
        vg_json_with(object, "median_image_size_in_voxels", vg_json_integers(plan->patch + first, 3 - first));
    object = vg_json_with(object, "spacing", spacing_json(plan, first));
    object = vg_json_with(object, "normalization_schemes", schemes);
    object = vg_json_with(object, "use_mask_for_norm", masks);
    object = with_resampling(object, "resampling_fn_data", false, 3);
    object = with_resampling(object, "resampling_fn_seg", true, 1);
    object = with_resampling(object, "resampling_fn_probabilities", false, 1);
    object = vg_json_with(object, "architecture", architecture_json(plan));
    return vg_json_with(object, "batch_dice", json_false());
}

json_t *vg_nnunet_plans_json(const vg_plan *plan) {
    const vg_preprocessing *steps = &plan->preprocessing;
    int64_t forward[3], backward[3] = {0};
    for (int axis = 0; axis < 3; axis++) {
        forward[axis] = 'z' - vg_axis_order(steps)[axis];
        backward[forward[axis]] = axis;
    }
    json_t *plans = vg_json_with(json_object(), "dataset_name", json_string("Dataset000_Voxgrad"));
    plans = vg_json_with(plans, "plans_name", json_string("nnUNetPlans"));
    plans = vg_json_with(plans, "original_median_spacing_after_transp", spacing_json(plan, 0));
    plans = vg_json_with(plans, "original_median_shape_after_transp", vg_json_integers(plan->patch, 3));
    plans = vg_json_with(plans, "image_reader_writer",
                         json_string(steps->keep_orientation ? "SimpleITKIO" : "NibabelIOWithReorient"));
    plans = vg_json_with(plans, "transpose_forward", vg_json_integers(forward, 3));
    plans = vg_json_with(plans, "transpose_backward", vg_json_integers(backward, 3));
    plans = vg_json_with(plans, "configurations",
                         vg_json_with(json_object(), vg_nnunet_configuration(plan), configuration_json(plan)));
    plans = vg_json_with(plans, "experiment_planner_used", json_string("ExperimentPlanner"));
    plans = vg_json_with(plans, "label_manager", json_string("LabelManager"));
    return vg_json_with(plans, "foreground_intensity_properties_per_channel", intensities_json(plan));
}

// ---- dataset.json ----

// Names are keys there, so one that is missing or taken, or that nnU-Net reserves, gives way to a number.
static json_t *with_label(json_t *labels, const char *name, int64_t number, json_t *value) {
    char substitute[48];
    for (int copy = 1; !name || json_object_get(labels, name) || strcmp(name, "ignore") == 0; copy++) {
        snprintf(substitute, sizeof substitute, "label_%d", (int)number);
        if (copy > 1) snprintf(substitute, sizeof substitute, "label_%d_%d", (int)number, copy);
        name = substitute;
    }
    return vg_json_with(labels, name, value);
}

static const char *class_name(const vg_plan *plan, int64_t label) {
    return plan->class_names ? plan->class_names[label] : NULL;
}

static vg_region region_at(const vg_plan *plan, int64_t output) {
    if (plan->region_count) return plan->regions[output];
    return (vg_region){.name = class_name(plan, output + 1), .label = output + 1};
}

// nnU-Net uses sigmoids only if some region lists several labels. If none does, the first lists its own twice.
static json_t *with_regions(json_t *dataset, json_t *labels, const vg_plan *plan) {
    bool has_list = false;
    for (int64_t k = 0; k < plan->region_count; k++) has_list |= plan->regions[k].member_count > 1;
    json_t *order = json_array();
    for (int64_t k = 0; k < vg_plan_outputs(plan); k++) {
        const vg_region region = region_at(plan, k);
        const int64_t only = region.member_count ? region.members[0] : region.label;
        json_t *members = region.member_count > 1 ? vg_json_integers(region.members, region.member_count)
                          : k == 0 && !has_list   ? vg_json_integers((int64_t[]){only, only}, 2)
                                                  : json_integer(only);
        labels = with_label(labels, region.name, region.label, members);
        order = vg_json_then(order, json_integer(region.label));
    }
    return vg_json_with(vg_json_with(dataset, "labels", labels), "regions_class_order", order);
}

json_t *vg_nnunet_dataset_json(const vg_plan *plan) {
    json_t *channels = json_object(), *labels = vg_json_with(json_object(), "background", json_integer(0));
    for (int64_t c = 0; c < plan->channels; c++)
        channels = with_numbered(channels, c, json_string(scheme_of(plan, c).channel_name));
    for (int64_t label = 1; !plan->sigmoid && label < plan->classes; label++)
        labels = with_label(labels, class_name(plan, label), label, json_integer(label));
    json_t *dataset = vg_json_with(json_object(), "channel_names", channels);
    dataset = plan->sigmoid ? with_regions(dataset, labels, plan) : vg_json_with(dataset, "labels", labels);
    dataset = vg_json_with(dataset, "numTraining", json_integer(0));
    return vg_json_with(dataset, "file_ending", json_string(".nii.gz"));
}

// ---- What cannot be written ----

static bool is_only_background(const vg_region *region) {
    for (int64_t i = 0; i < region->member_count; i++)
        if (region->members[i] != 0) return false;
    return region->member_count > 0 || region->label == 0;
}

bool vg_check_nnunet_plan(const vg_file *file, const vg_plan *plan) {
    const vg_preprocessing *steps = &plan->preprocessing;
    if (plan->network != VG_NETWORK_STAGED_UNET || steps->convention != VG_CONVENTION_NNUNET)
        return vg_file_fail(
            file, VG_ERROR_UNSUPPORTED,
            "nnU-Net would not %s; only a model in its own form, as from one of its folders, can be written",
            plan->architecture ? "preprocess scans as this plan does" : "build this network");
    if (plan->label_values)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "nnU-Net needs consecutive labels, but the model's %d classes reach label %d",
                     (int)plan->classes, (int)plan->label_values[plan->classes - 1]);
    if (strcmp(vg_orientation(steps), "RAS") != 0)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED, "nnU-Net can turn scans to RAS, but not to %s",
                     vg_orientation(steps));
    for (int axis = first_axis(plan); axis < 3; axis++)
        if (steps->spacing[axis] == 0)
            vg_file_fail(file, VG_ERROR_UNSUPPORTED, "nnU-Net needs a spacing, but axis %d has none", axis);
    for (int64_t c = 0; c < plan->channels && vg_ok(file->ctx); c++)
        if (!scheme_of(plan, c).class_name)
            vg_file_fail(file, VG_ERROR_UNSUPPORTED, "nnU-Net lacks the normalization of channel %d", (int)c);
    for (int64_t k = 0; k < plan->region_count; k++)
        if (is_only_background(&plan->regions[k]))
            vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                         "region %d is the background, for which nnU-Net has no output", (int)k);
    return vg_ok(file->ctx);
}
