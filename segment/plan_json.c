// A plan as the JSON that a file of weights carries. A number that the plan leaves to its default is stored as
// that default, so that a file keeps its meaning. A field that version 1.0.0 lacks is optional, and is left out
// where it has the value that 1.0.0 implied.
//
// That version passes over keys that it does not know, but refuses any "network" other than "unet". So a plan
// whose further keys change what the model must be fed goes under another name:
//
//   unet          a U-Net with the preprocessing and the softmax that 1.0.0 knows
//   unet-2        the same with further keys, such as "axis_order", "sigmoid" and "label_values"
//   staged-unet   a U-Net from the table of stages under "architecture", also with those keys
//   resnet        a ResNet for the "task" of classification or regression, likewise
//   imported      a network that the file itself holds, likewise
//
// "class_names" changes no mask, so any of them may have it.
#include <errno.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "data/preprocess.h"
#include "data/sampler.h"
#include "io/json/fields.h"
#include "io/json/json.h"
#include "nn/files/weights.h"
#include "nn/models/staged_unet.h"
#include "nn/onnx/head.h"
#include "segment/architecture_json.h"
#include "segment/plan.h"
#include "segment/plan_classes.h"
#include "segment/plan_targets.h"
#include "voxgrad/nnunet.h"
#include "voxgrad/onnx.h"

enum { FORMAT_VERSION = 1 };
static const char plain_unet[] = "unet", further_unet[] = "unet-2", staged_unet[] = "staged-unet",
                  imported[] = "imported", resnet[] = "resnet";
static const char nnunet_convention[] = "nnunet";

static const char *const normalizations[] = {[VG_NORMALIZE_Z_SCORE] = "z-score",
                                             [VG_NORMALIZE_NONZERO_Z_SCORE] = "nonzero-z-score",
                                             [VG_NORMALIZE_MIN_MAX] = "min-max",
                                             [VG_NORMALIZE_MASKED_Z_SCORE] = "masked-z-score",
                                             [VG_NORMALIZE_NONE] = "none"};

static const vg_field plan_fields[] = {
    {"channels", offsetof(vg_plan, channels), VG_FIELD_INTEGER, 1},
    {"classes", offsetof(vg_plan, classes), VG_FIELD_INTEGER, 1},
    {"width", offsetof(vg_plan, width), VG_FIELD_INTEGER, 1},
    {"levels", offsetof(vg_plan, levels), VG_FIELD_INTEGER, 1},
    {"lora_rank", offsetof(vg_plan, lora_rank), VG_FIELD_INTEGER, 1},
    {"patch", offsetof(vg_plan, patch), VG_FIELD_INTEGER, 3},
    {"batch", offsetof(vg_plan, batch), VG_FIELD_INTEGER, 1},
    {"steps", offsetof(vg_plan, steps), VG_FIELD_INTEGER, 1},
    {"seed", offsetof(vg_plan, seed), VG_FIELD_INTEGER, 1},
    {"learning_rate", offsetof(vg_plan, learning_rate), VG_FIELD_REAL, 1},
    {"weight_decay", offsetof(vg_plan, weight_decay), VG_FIELD_REAL, 1},
    {"keep_orientation", offsetof(vg_plan, preprocessing.keep_orientation), VG_FIELD_BOOL, 1},
    {"keep_intensities", offsetof(vg_plan, preprocessing.keep_intensities), VG_FIELD_BOOL, 1},
    {"spacing", offsetof(vg_plan, preprocessing.spacing), VG_FIELD_REAL, 3},
    {"flips", offsetof(vg_plan, augmentation.flips), VG_FIELD_BOOL, 3},
    {"rotation", offsetof(vg_plan, augmentation.rotation), VG_FIELD_REAL, 3},
    {"scaling", offsetof(vg_plan, augmentation.scaling), VG_FIELD_REAL, 1},
    {"deformation", offsetof(vg_plan, augmentation.deformation), VG_FIELD_REAL, 1},
    {"shading", offsetof(vg_plan, augmentation.shading), VG_FIELD_REAL, 1},
    {"gamma", offsetof(vg_plan, augmentation.gamma), VG_FIELD_REAL, 1},
    {"noise", offsetof(vg_plan, augmentation.noise), VG_FIELD_REAL, 1},
    {"spatial_share", offsetof(vg_plan, augmentation.spatial_share), VG_FIELD_REAL, 1},
    {"intensity_share", offsetof(vg_plan, augmentation.intensity_share), VG_FIELD_REAL, 1},
    {0}};

static const vg_field window_fields[] = {
    {"low", offsetof(vg_intensity_window, low), VG_FIELD_REAL, 1},
    {"high", offsetof(vg_intensity_window, high), VG_FIELD_REAL, 1},
    {"mean", offsetof(vg_intensity_window, mean), VG_FIELD_REAL, 1},
    {"deviation", offsetof(vg_intensity_window, deviation), VG_FIELD_REAL, 1},
    {0}};

typedef struct channel_key {
    char text[12];
} channel_key;

static channel_key key_of(int channel) {
    channel_key key;
    snprintf(key.text, sizeof key.text, "%d", channel);
    return key;
}

static bool has_channel_normalizations(const vg_preprocessing *steps) {
    return memcmp(steps->channel_normalizations, (uint8_t[VG_MAX_WINDOWS]){0}, VG_MAX_WINDOWS) != 0;
}

static const char *network_name(const vg_plan *plan) {
    const vg_preprocessing *steps = &plan->preprocessing;
    if (plan->network == VG_NETWORK_IMPORTED) return imported;
    if (plan->network == VG_NETWORK_STAGED_UNET) return staged_unet;
    if (plan->network == VG_NETWORK_RESNET) return resnet;
    bool is_plain = strcmp(vg_orientation(steps), "RAS") == 0 && strcmp(vg_axis_order(steps), "zyx") == 0 &&
                    steps->normalization == VG_NORMALIZE_Z_SCORE && !has_channel_normalizations(steps) &&
                    steps->convention == VG_CONVENTION_VOXGRAD && !steps->crop && !plan->sigmoid &&
                    !plan->label_values;
    return is_plain ? plain_unet : further_unet;
}

static json_t *channel_normalizations_json(const vg_preprocessing *steps) {
    json_t *names = json_object();
    for (int c = 0; c < VG_MAX_WINDOWS; c++)
        if (steps->channel_normalizations[c])
            names = vg_json_with(names, key_of(c).text,
                                 json_string(normalizations[steps->channel_normalizations[c]]));
    return names;
}

static json_t *with_further_steps(json_t *root, const vg_preprocessing *steps) {
    if (!steps->keep_orientation) root = vg_json_with(root, "orientation", json_string(vg_orientation(steps)));
    if (!steps->keep_intensities)
        root = vg_json_with(root, "normalization", json_string(normalizations[steps->normalization]));
    if (has_channel_normalizations(steps))
        root = vg_json_with(root, "channel_normalizations", channel_normalizations_json(steps));
    if (steps->crop) root = vg_json_with(root, "crop", json_true());
    if (steps->convention == VG_CONVENTION_NNUNET)
        root = vg_json_with(root, "convention", json_string(nnunet_convention));
    return vg_json_with(root, "axis_order", json_string(vg_axis_order(steps)));
}

// A plan need not be complete to be written, but whatever is looked up or followed must exist.
static bool check_writable(vg_context *ctx, const char *caller, const vg_plan *plan) {
    const vg_preprocessing *steps = &plan->preprocessing;
    vg_check_int(ctx, caller, "network", plan->network, VG_NETWORK_UNET, VG_NETWORK_RESNET);
    vg_check_plan_task(ctx, caller, plan);
    vg_check_int(ctx, caller, "convention", steps->convention, VG_CONVENTION_VOXGRAD, VG_CONVENTION_NNUNET);
    for (int c = 0; c < VG_MAX_WINDOWS; c++)
        vg_check_int(ctx, caller, "a channel's normalization", steps->channel_normalizations[c], 0,
                     VG_NORMALIZE_NONE);
    if (plan->network == VG_NETWORK_STAGED_UNET) vg_check_architecture(ctx, caller, plan->architecture);
    return vg_check_named_steps(ctx, caller, steps) && vg_check_plan_classes(ctx, caller, plan);
}

bool vg_plan_to_json(vg_context *ctx, const vg_plan *plan, char *text, size_t capacity) {
    if (!plan || !text || capacity == 0)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "plan_to_json: needs a plan, and room for the text");
    if (!vg_precision_name(plan->precision))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "plan_to_json: precision %d does not exist", (int)plan->precision);
    text[0] = '\0';
    if (!check_writable(ctx, "plan_to_json", plan)) return false;
    const char *network = network_name(plan);
    vg_plan literal = *plan;
    literal.seed = vg_int_option(plan->seed, 0);
    literal.learning_rate = vg_real_option(plan->learning_rate, 0);
    literal.weight_decay = vg_real_option(plan->weight_decay, 0);
    literal.augmentation.spatial_share = vg_spatial_share(&plan->augmentation);
    literal.augmentation.intensity_share = vg_intensity_share(&plan->augmentation);
    errno = 0;
    json_t *windows = json_object();
    for (int c = 0; c < VG_MAX_WINDOWS; c++) {
        const vg_intensity_window *window = &plan->preprocessing.windows[c];
        if (window->low != window->high)
            windows = vg_json_with(windows, key_of(c).text, vg_fields_to_json(window_fields, window));
    }
    json_t *root = vg_json_with(vg_fields_to_json(plan_fields, &literal), "windows", windows);
    if (plan->precision != VG_PRECISION_F32)
        root = vg_json_with(root, "precision", json_string(vg_precision_name(plan->precision)));
    if (network != plain_unet) root = with_further_steps(root, &plan->preprocessing);
    if (network == staged_unet)
        root = vg_json_with(root, "architecture", vg_architecture_to_json(plan->architecture));
    if (plan->deep_supervision) root = vg_json_with(root, "deep_supervision", json_true());
    root = vg_json_with_task(vg_json_with_classes(root, plan), plan);
    root = vg_json_with(vg_json_with(root, "network", json_string(network)), "version",
                        json_integer(FORMAT_VERSION));
    size_t length = root && vg_ok(ctx) ? vg_dump_json(root, text, capacity) : 0;
    json_decref(root);
    if (length == 0 && errno == ENOMEM) vg_fail(ctx, VG_ERROR_MEMORY, "plan_to_json: out of memory");
    if (length == 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "plan_to_json: a number is not finite, or a name not UTF-8");
    if (length >= capacity)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "plan_to_json: needs %zu bytes, but there is room for %zu", length + 1,
                capacity);
    text[vg_ok(ctx) ? length : 0] = '\0';
    return vg_ok(ctx);
}

static vg_precision read_precision(const vg_file *file, const json_t *stored) {
    if (!stored) return VG_PRECISION_F32;
    const char *name = vg_json_text(stored);
    for (vg_precision precision = VG_PRECISION_F32; vg_precision_name(precision); precision++)
        if (strcmp(name, vg_precision_name(precision)) == 0) return precision;
    vg_file_fail(file, VG_ERROR_UNSUPPORTED, "its precision is \"%s\", not f32, tf32 or mixed", name);
    return VG_PRECISION_F32;
}

static void read_letters(const vg_file *file, const json_t *root, const char *key, char letters[4]) {
    const json_t *stored = json_object_get(root, key);
    if (json_string_length(stored) == 3)
        memcpy(letters, json_string_value(stored), 3);
    else if (stored)
        vg_file_fail(file, VG_ERROR_FORMAT, "\"%s\" in its metadata must be three letters", key);
}

static bool read_flag(const vg_file *file, const json_t *root, const char *key) {
    const json_t *stored = json_object_get(root, key);
    if (stored && !json_is_boolean(stored))
        vg_file_fail(file, VG_ERROR_FORMAT, "\"%s\" in its metadata must be a boolean", key);
    return json_is_true(stored);
}

static vg_normalization read_normalization(const vg_file *file, const json_t *stored) {
    const char *name = vg_json_text(stored);
    for (int i = 0; i < VG_COUNT_OF(normalizations); i++)
        if (strcmp(name, normalizations[i]) == 0) return (vg_normalization)i;
    if (stored) vg_file_fail(file, VG_ERROR_UNSUPPORTED, "its normalization \"%s\" is unknown", name);
    return VG_NORMALIZE_Z_SCORE;
}

static void read_further_steps(const vg_file *file, const json_t *root, vg_preprocessing *steps) {
    const json_t *convention = json_object_get(root, "convention"),
                 *channels = json_object_get(root, "channel_normalizations");
    steps->crop = read_flag(file, root, "crop");
    read_letters(file, root, "orientation", steps->orientation);
    read_letters(file, root, "axis_order", steps->axis_order);
    steps->normalization = read_normalization(file, json_object_get(root, "normalization"));
    size_t named = 0;
    for (int c = 0; c < VG_MAX_WINDOWS; c++) {
        steps->channel_normalizations[c] =
            (uint8_t)read_normalization(file, json_object_get(channels, key_of(c).text));
        named += steps->channel_normalizations[c] != 0;
    }
    if (channels && (!json_is_object(channels) || json_object_size(channels) != named))
        vg_file_fail(file, VG_ERROR_FORMAT,
                     "\"channel_normalizations\" in its metadata must give channels below %d a normalization "
                     "other than z-score",
                     VG_MAX_WINDOWS);
    if (strcmp(vg_json_text(convention), nnunet_convention) == 0)
        steps->convention = VG_CONVENTION_NNUNET;
    else if (convention)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED, "its convention \"%s\" is unknown", vg_json_text(convention));
}

static bool read_fields(const vg_file *file, const json_t *root, vg_plan *plan) {
    const json_t *network = json_object_get(root, "network");
    const char *kind = vg_json_text(network);
    if (strcmp(kind, imported) == 0)
        plan->network = VG_NETWORK_IMPORTED;
    else if (strcmp(kind, staged_unet) == 0)
        plan->network = VG_NETWORK_STAGED_UNET;
    else if (strcmp(kind, resnet) == 0)
        plan->network = VG_NETWORK_RESNET;
    else if (strcmp(kind, plain_unet) != 0 && strcmp(kind, further_unet) != 0)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                            "its network is \"%s\", not \"%s\", \"%s\", \"%s\", \"%s\" or \"%s\"", kind,
                            plain_unet, further_unet, staged_unet, resnet, imported);
    read_further_steps(file, root, &plan->preprocessing);
    if (!vg_fields_from_json(file, plan_fields, root, plan) || !vg_classes_from_json(file, root, plan) ||
        !vg_task_from_json(file, root, plan))
        return false;
    if (plan->network == VG_NETWORK_STAGED_UNET)
        plan->architecture = vg_architecture_from_json(file, json_object_get(root, "architecture"));
    plan->deep_supervision = read_flag(file, root, "deep_supervision");
    plan->precision = read_precision(file, json_object_get(root, "precision"));
    for (int c = 0; c < VG_MAX_WINDOWS; c++) {
        const json_t *window = json_object_get(json_object_get(root, "windows"), key_of(c).text);
        if (window) vg_fields_from_json(file, window_fields, window, &plan->preprocessing.windows[c]);
    }
    // The training of a model that has had none here is still to be chosen.
    if (plan->steps == 0) {
        plan->augmentation.spatial_share = plan->augmentation.intensity_share = 0;
        return vg_ok(file->ctx);
    }
    plan->learning_rate = VG_EXACTLY(plan->learning_rate);
    plan->weight_decay = VG_EXACTLY(plan->weight_decay);
    plan->augmentation.spatial_share = VG_EXACTLY(plan->augmentation.spatial_share);
    plan->augmentation.intensity_share = VG_EXACTLY(plan->augmentation.intensity_share);
    return vg_ok(file->ctx);
}

static bool read_plan(const vg_file *file, const char *text, vg_plan *plan) {
    json_t *root = vg_parse_versioned(file, VG_PLAN_KEY, text, FORMAT_VERSION);
    bool is_read = root && read_fields(file, root, plan);
    json_decref(root);
    return is_read && vg_check_plan(file->ctx, vg_label_of(file, NULL).text, plan);
}

// Those of the U-Net's first and widest 3x3x3 convolutions, and of their adapters. The whole has a few times
// as many.
static double least_weights(const vg_plan *plan) {
    double width = (double)plan->width, widest = ldexp(width, (int)plan->levels - 1),
           rank = (double)plan->lora_rank;
    return 27 * ((double)plan->channels * (width + rank) + widest * (widest + rank));
}

bool vg_check_room_for_plan(const vg_file *file, vg_weight_file stored, const vg_plan *plan) {
    double count = plan->architecture ? vg_least_weights(plan->architecture, plan->channels, plan->lora_rank)
                                      : least_weights(plan);
    return vg_check_room_for_weights(file, stored, "its plan", count);
}

vg_module *vg_undrawn_plan_model(vg_context *ctx, const vg_plan *plan) {
    bool was_lazy = vg_set_lazy_init(ctx, true);
    vg_module *model = vg_plan_model(ctx, plan);
    vg_set_lazy_init(ctx, was_lazy);
    return model;
}

static vg_module *load_unet(const vg_file *file, const vg_plan *plan) {
    vg_module *model = vg_undrawn_plan_model(file->ctx, plan);
    vg_module_load(model, file->path, NULL);
    return model;
}

static vg_module *load_weights(const vg_file *file, vg_plan *plan) {
    vg_weight_file stored = vg_weight_file_open(file->ctx, file->path);
    if (read_plan(file, vg_weight_file_metadata(stored, VG_PLAN_KEY), plan) &&
        plan->network != VG_NETWORK_IMPORTED)
        vg_check_room_for_plan(file, stored, plan);
    vg_weight_file_close(stored);
    if (!vg_ok(file->ctx)) return NULL;
    if (plan->network != VG_NETWORK_IMPORTED) return load_unet(file, plan);
    vg_module *model = vg_imported_module_load(file->ctx, file->path);
    vg_check_segmenter(file, model);
    return model;
}

static vg_module *load_onnx(const vg_file *file, vg_plan *plan) {
    vg_module *model = vg_import_first_output(file);
    const char *text = vg_onnx_metadata(model, VG_PLAN_KEY);
    if (model && !text)
        vg_file_fail(file, VG_ERROR_FORMAT, "it has no \"%s\" in its metadata; see vg_plan_import",
                     VG_PLAN_KEY);
    if (!text || !read_plan(file, text, plan)) return model;
    plan->architecture = NULL;
    plan->deep_supervision = false;
    vg_describe_import(file, model, plan);
    return model;
}

static vg_module *load_only_fold(const vg_file *file, vg_plan *plan) {
    int64_t folds = vg_nnunet_fold_count(file->ctx, file->path, NULL);
    if (folds > 1)
        vg_file_fail(
            file, VG_ERROR_ARGUMENT,
            "it has %d folds; name the folder of one, such as fold_0, or load each with vg_nnunet_load",
            (int)folds);
    return vg_nnunet_load(file->ctx, file->path, 0, plan, NULL);
}

vg_module *vg_plan_load(vg_context *ctx, const char *path, vg_plan *plan) {
    const vg_file file = {ctx, "plan_load", path};
    vg_plan read = {0};
    if (plan) *plan = read;
    if (!vg_check_path(&file)) return NULL;
    if (vg_is_nnunet_folder(path)) return load_only_fold(&file, plan);
    vg_module *model = vg_module_finish(vg_has_extension(path, ".onnx") ? load_onnx(&file, &read)
                                                                        : load_weights(&file, &read));
    if (model && plan) *plan = read;
    return model;
}
