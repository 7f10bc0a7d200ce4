#include "model_file.h"

#include <inttypes.h>
#include <string.h>

#include "cross_validation.h"
#include "plan_text.h"
#include "run_folder.h"

bool is_onnx(const char *path) {
    return is_named(path, "*.onnx");
}

// Said before --axes is asked for, which would not help.
static void refuse_classifier(vg_context *ctx, const char *path) {
    vg_module *network = vg_onnx_load(ctx, path, NULL);
    const vg_onnx_port output = vg_onnx_output(network, 0);
    if (output.name && output.shape.rank == 2)
        vg_fail(
            ctx, VG_ERROR_UNSUPPORTED,
            "%s is a classifier, which the command takes only if voxgrad export wrote it. A C program can run "
            "and finetune any; see guides/onnx.md in the manual",
            path);
    vg_module_destroy(network);
}

static bool holds_plan(vg_context *ctx, const char *path) {
    if (!is_onnx(path)) return true;
    vg_module *network = vg_onnx_load(ctx, path, NULL);
    bool found = vg_onnx_metadata(network, VG_PLAN_KEY) != NULL;
    vg_module_destroy(network);
    return found;
}

// The tools that such models come from neither turn nor resample a scan unless they are told to. They differ in
// the order of the axes, and the wrong one gives a mask that looks plausible, so that is never guessed.
static void import_model(vg_context *ctx, const model_flags *given, opened_model *model) {
    vg_plan *plan = &model->plan;
    if (!given->axes) refuse_classifier(ctx, model->path.text);
    if (!given->axes)
        vg_fail(
            ctx, VG_ERROR_ARGUMENT,
            "%s does not say in which order it takes a scan's axes, and the wrong one gives wrong masks. Add "
            "--axes xyz if it was trained on arrays of MONAI, TorchIO or nibabel, or --axes zyx for those of "
            "SimpleITK or nnU-Net; --help lists the flags for the rest of its preprocessing",
            model->path.text);
    plan->preprocessing.keep_orientation = true;
    apply_model_flags(given, plan);
    plan->sigmoid = given->outputs && strcmp(given->outputs, "sigmoid") == 0;
    model->module = vg_plan_import(ctx, model->path.text, plan);
    apply_model_flags(given, plan); // again, now that the channels are known
    if (plan->channels > VG_MAX_WINDOWS && plan->preprocessing.windows[0].deviation > 0)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "--intensities %s covers up to %d channels, but %s takes %" PRId64,
                given->intensities, VG_MAX_WINDOWS, model->path.text, plan->channels);
    if (plan->sigmoid && given->outputs && strcmp(given->outputs, "softmax") == 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s ends in a sigmoid or has one output, so --outputs softmax does not fit", model->path.text);
    model->is_from_flags = true;
    model->assumed = (assumptions){!given->orientation, given->spacing[0] == 0, !given->intensities,
                                   !given->outputs && !plan->sigmoid};
}

static void load_model(vg_context *ctx, int64_t index, const model_flags *given, opened_model *model) {
    const vg_nnunet_options options = nnunet_options_of(given);
    const char *path = model->path.text;
    model->module = vg_is_nnunet_folder(path) ? vg_nnunet_load(ctx, path, index, &model->plan, &options)
                                              : vg_plan_load(ctx, path, &model->plan);
    if (preprocessing_flag(given))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s holds its own preprocessing, so %s does not apply; see voxgrad inspect", model->path.text,
                preprocessing_flag(given));
    if (!given->patch[0]) return;
    apply_model_flags(given, &model->plan);
    vg_plan_refit(model->module, &model->plan);
}

// The file or the folder of nnU-Net that has the operand's `index`th model.
static file_path find_member(vg_context *ctx, const char *operand, int64_t index, const model_flags *given) {
    file_path run = as_path(operand);
    if (is_cross_validation(operand)) find_fold(ctx, operand, given->folds, index, &run);
    return find_model(ctx, run.text);
}

int64_t count_models(vg_context *ctx, const char *operand, const model_flags *given) {
    if (is_cross_validation(operand) && !given->checkpoint)
        return find_fold(ctx, operand, given->folds, 0, &(file_path){0});
    const file_path path = find_member(ctx, operand, 0, given);
    const vg_nnunet_options options = nnunet_options_of(given);
    if (vg_is_nnunet_folder(path.text)) return vg_nnunet_fold_count(ctx, path.text, &options);
    if ((given->folds || given->checkpoint) && exists(path.text))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s is no results folder of nnU-Net, so %s does not apply", operand,
                given->checkpoint ? "--checkpoint" : "--folds");
    return vg_ok(ctx);
}

opened_model open_model_at(vg_context *ctx, const char *operand, int64_t index, const model_flags *given) {
    opened_model model = {.path = find_member(ctx, operand, index, given)};
    if (holds_plan(ctx, model.path.text))
        load_model(ctx, index, given, &model);
    else
        import_model(ctx, given, &model);
    if (vg_ok(ctx)) return model;
    vg_module_destroy(model.module);
    return (opened_model){.path = model.path};
}

void note_kind(vg_context *ctx, const char *operand, const model_flags *given, model_kinds *kinds) {
    if (is_cross_validation(operand)) {
        kinds->has_folds = true;
        return;
    }
    const file_path path = find_model(ctx, operand);
    kinds->has_folds |= vg_is_nnunet_folder(path.text);
    kinds->lacks_plan |= preprocessing_flag(given) && !holds_plan(ctx, path.text);
}

model_flags flags_of_member(vg_context *ctx, const char *operand, const model_flags *given, model_kinds kinds) {
    model_kinds own = {0};
    if (kinds.has_folds || kinds.lacks_plan) note_kind(ctx, operand, given, &own);
    model_flags flags = *given;
    if (kinds.lacks_plan && !own.lacks_plan) {
        flags = (model_flags){.folds = given->folds, .checkpoint = given->checkpoint};
        memcpy(flags.patch, given->patch, sizeof flags.patch);
    }
    if (kinds.has_folds && !own.has_folds) flags.folds = flags.checkpoint = NULL;
    return flags;
}

void check_one_model(vg_context *ctx, const char *operand, const model_flags *given) {
    const int64_t count = count_models(ctx, operand, given);
    if (count > 1)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s has %" PRId64
                " folds, but this takes one; choose it with --folds K. voxgrad inspect lists them",
                operand, count);
}

opened_model open_model(vg_context *ctx, const char *operand, const model_flags *given) {
    check_one_model(ctx, operand, given);
    return open_model_at(ctx, operand, 0, given);
}

file_path weights_of(vg_context *ctx, const char *operand, int64_t index, const model_flags *given) {
    const file_path path = find_member(ctx, operand, index, given);
    if (!vg_is_nnunet_folder(path.text)) return path;
    const vg_nnunet_options options = nnunet_options_of(given);
    file_path checkpoint;
    vg_nnunet_checkpoint_path(ctx, path.text, index, checkpoint.text, sizeof checkpoint.text, &options);
    return checkpoint;
}

const char *body_of(vg_module *model, const vg_plan *plan) {
    return plan->network == VG_NETWORK_IMPORTED ? vg_onnx_body(model) : vg_plan_body(plan);
}

void print_assumptions(assumptions assumed) {
    if (assumed.orientation) fputs("assumed   that scans are not reoriented; see --orientation\n", stderr);
    if (assumed.spacing) fputs("assumed   that scans are not resampled; see --spacing\n", stderr);
    if (assumed.intensities) fputs("assumed   that intensities are z-scores; see --intensities\n", stderr);
    if (assumed.output)
        fputs("assumed   that the first output scores classes that exclude each other, the background first; "
              "see --outputs\n",
              stderr);
}

json_t *assumptions_json(assumptions assumed) {
    json_t *names = json_array();
    if (assumed.orientation) json_array_append_new(names, json_string("orientation"));
    if (assumed.spacing) json_array_append_new(names, json_string("spacing"));
    if (assumed.intensities) json_array_append_new(names, json_string("intensities"));
    if (assumed.output) json_array_append_new(names, json_string("output"));
    return names;
}

void show_import(const opened_model *model) {
    if (model->is_from_flags) print_plan(&model->plan, stderr);
    print_assumptions(model->assumed);
}
