#include "train_start.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "launch.h"
#include "plan_text.h"
#include "precision.h"
#include "run_folder.h"
#include "target_training.h"

enum { USUAL_RANK = 4, FINETUNING_DIVISOR = 4 };

// The flags go in first because choices depend on them, and again because augmentation is chosen as a whole.
static void complete_plan(const train_settings *given, const vg_survey *survey, training_run *run) {
    // On a CPU, a larger patch makes a run take weeks.
    int64_t side = strcmp(vg_device_name(run->ctx), "cuda") == 0 ? 128 : 96;
    // A batch of whole scans is 16 times as large as one of patches.
    if (run->plan.task) side = side == 128 ? 64 : 32;
    train_settings before = *given;
    before.flips = NULL;
    run->plan.precision = vg_get_precision(run->ctx); // the variable's, unless the flag overrides it
    override_plan(&before, &run->plan);
    vg_plan_complete(run->ctx, &run->plan, survey,
                     &(vg_plan_options){.memory_limit = run->step_bytes,
                                        .patch_voxels = side * side * side,
                                        .by_geometry = !given->base,
                                        .residual = given->residual});
    override_plan(given, &run->plan);
    if (given->precision == NO_PRECISION && !variable_names_precision())
        run->plan.precision = fastest_precision(run->ctx, run->plan.width);
    vg_seed(run->ctx, (uint64_t)run->plan.seed);
}

// The plan halves a given patch only as often as all of its sides allow, which is easy to overlook.
static void warn_of_few_levels(const vg_plan *plan) {
    enum { MOST_LEVELS = 5, SMALLEST_SIDE = 4 }; // as vg_plan_complete chooses
    const int64_t *patch = plan->patch;
    int64_t levels = plan->levels, nearest[3];
    while (levels < MOST_LEVELS && patch[0] >> levels >= SMALLEST_SIDE && patch[1] >> levels >= SMALLEST_SIDE &&
           patch[2] >> levels >= SMALLEST_SIDE)
        levels++;
    if (levels == plan->levels) return;
    int64_t multiple = (int64_t)1 << (levels - 1);
    for (int axis = 0; axis < 3; axis++) nearest[axis] = (patch[axis] + multiple / 2) / multiple * multiple;
    fprintf(stderr,
            "voxgrad: warning: the patch divides into just %" PRId64 " level(s); for %" PRId64
            " or more, use multiples of %" PRId64 ", such as --patch %" PRId64 "x%" PRId64 "x%" PRId64 "\n",
            plan->levels, levels, multiple, nearest[0], nearest[1], nearest[2]);
}

// Continues an FNV-1a hash over the file's bytes.
static uint64_t hash_file(vg_context *ctx, const char *path, uint64_t hash) {
    FILE *file = fopen(path, "re");
    for (int byte; file && (byte = getc_unlocked(file)) != EOF;) hash = (hash ^ (uint64_t)byte) * 0x100000001b3;
    if (!file || ferror(file)) vg_fail(ctx, VG_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    if (file) fclose(file);
    return hash;
}

// By the hash of its files, so that the model may move between a run and its resumption. PyTorch keeps the
// weights of NAME.onnx in NAME.onnx.data, and nnU-Net the description of a checkpoint two levels up.
void identify_base(const train_settings *given, training_run *run) {
    check_one_model(run->ctx, given->base, &given->feeding);
    file_path path = weights_of(run->ctx, given->base, 0, &given->feeding);
    uint64_t hash = hash_file(run->ctx, path.text, 0xcbf29ce484222325);
    char weights[sizeof path.text + sizeof ".data"];
    snprintf(weights, sizeof weights, "%s.data", path.text);
    if (is_onnx(path.text) && exists(weights)) hash = hash_file(run->ctx, weights, hash);
    if (vg_is_nnunet_folder(find_model(run->ctx, given->base).text)) {
        const file_path results = parent_of(parent_of(path.text).text);
        hash = hash_file(run->ctx, path_in(results.text, "dataset.json").text, hash);
        path = path_in(results.text, "plans.json");
        hash = hash_file(run->ctx, path.text, hash);
    }
    snprintf(run->base, sizeof run->base, "{\"version\":1,\"hash\":\"%016" PRIx64 "\",\"float\":%s}", hash,
             given->keep_float ? "true" : "false");
    if (!given->dry_run && lies_in(path.text, given->out))
        vg_fail(run->ctx, VG_ERROR_ARGUMENT,
                "the model %s lies in --out %s; finetuning needs a folder of its own", path.text, given->out);
}

static void stop_mirroring_sides(vg_plan *plan) {
    for (int axis = 0; axis < 3; axis++)
        if (strchr("RL", orientation_of(plan)[axis_order_of(plan)[axis] - 'x']))
            plan->augmentation.flips[axis] = false;
}

// Data that declares regions brings its own. Otherwise the model's outputs keep their meaning as far as they
// can: its regions hold for as many classes as it has, and for another number it gets a softmax.
static void take_classes(const vg_survey *survey, training_run *run) {
    vg_plan *plan = &run->plan, declared = *plan;
    if (vg_dataset_targets_info(run->training).task) {
        take_targets(run);
        return;
    }
    if (!vg_plan_name_classes(run->ctx, &declared, run->training)) return;
    const bool has_as_many = plan->classes == survey->classes;
    if (declared.region_count || (plan->region_count && !has_as_many))
        *plan = declared;
    else if (declared.class_names || !has_as_many)
        plan->class_names = declared.class_names;
    plan->classes = survey->classes;
    plan->label_values = declared.label_values;
    if (plan->region_count && !declared.region_count)
        tell(run->ctx, "the data declares no regions, so the model keeps its own, with their names\n");
}

// The names may just be spelt otherwise, so the head stays.
static void warn_of_other_names(vg_context *ctx, const vg_plan *plan, const vg_plan *before) {
    for (int64_t c = 1; plan->class_names && before->class_names && c < plan->classes && c < before->classes;
         c++) {
        const char *name = plan->class_names[c], *former = before->class_names[c];
        if (!name || !former || strcmp(name, former) == 0) continue;
        tell(ctx, "voxgrad: warning: the head is kept, but its output for \"%s\" now learns \"%s\"\n",
             printable(former).text, printable(name).text);
        return;
    }
}

// As many outputs as before still need a new head if they turn from regions to classes, or back. vg_plan_refit
// goes by their number, so the model first passes through another. An imported network may be unable to.
static void refit_head(vg_context *ctx, vg_module *model, const vg_plan *plan, const vg_plan *before) {
    const int64_t outputs = vg_plan_outputs(plan), outputs_before = vg_plan_outputs(before);
    if (outputs == outputs_before && plan->sigmoid == before->sigmoid) {
        warn_of_other_names(ctx, plan, before);
        return;
    }
    const bool starts_anew = outputs != outputs_before || plan->network != VG_NETWORK_IMPORTED;
    if (outputs == outputs_before && starts_anew) {
        vg_plan between = *plan;
        between.class_names = NULL;
        between.label_values = NULL;
        between.regions = NULL;
        between.region_count = 0;
        between.sigmoid = false;
        between.classes = outputs == 2 ? 3 : 2;
        vg_plan_refit(model, &between);
    }
    if (vg_plan_refit(model, plan))
        tell(ctx, "the model has %" PRId64 " %s and the data %" PRId64 "%s, so %s\n", outputs_before,
             before->sigmoid ? "regions" : "classes", outputs,
             plan->sigmoid == before->sigmoid ? ""
             : plan->sigmoid                  ? " regions"
                                              : " classes",
             starts_anew ? "the head starts anew" : "its outputs change their meaning");
}

// A channel that the model scales by each scan gets the window or the scheme that the data asks for.
static void warn_of_other_intensities(vg_context *ctx, const vg_preprocessing *now,
                                      const vg_preprocessing *before) {
    for (int c = 0; c < VG_MAX_WINDOWS; c++)
        if (now->windows[c].low != before->windows[c].low || now->windows[c].high != before->windows[c].high ||
            now->channel_normalizations[c] != before->channel_normalizations[c])
            tell(ctx,
                 "voxgrad: warning: by its name in dataset.json, channel %d is scaled otherwise than in the "
                 "model's training\n",
                 c);
}

void start_from_base(const train_settings *given, const opened_model *opened, const vg_survey *survey,
                     training_run *run) {
    vg_context *ctx = run->ctx;
    const opened_model base = *opened;
    vg_plan *plan = &run->plan;
    run->model = base.module;
    run->assumed = base.assumed;
    *plan = base.plan;
    take_classes(survey, run);
    plan->batch = plan->steps = plan->seed = 0;
    plan->learning_rate = 0;
    plan->lora_rank = USUAL_RANK;
    // nnU-Net mirrors even classes that have a side, and its model has learnt them so.
    const bool keeps_flips =
        plan->preprocessing.convention == VG_CONVENTION_NNUNET && plan->classes == base.plan.classes;
    if (survey->has_sides && !keeps_flips) stop_mirroring_sides(plan);
    complete_plan(given, survey, run);
    warn_of_other_intensities(ctx, &plan->preprocessing, &base.plan.preprocessing);
    if (!given->plan.steps) plan->steps /= FINETUNING_DIVISOR;

    if (base.plan.lora_rank) vg_lora_merge(run->model);
    (plan->task ? refit_target_head : refit_head)(ctx, run->model, plan, &base.plan);
    const char *body = body_of(run->model, plan);
    if (!given->keep_float) vg_module_quantize(run->model, body, NULL);
    vg_lora_add(run->model, body, &(vg_lora_options){.rank = plan->lora_rank});
}

void start_anew(const train_settings *given, const vg_survey *survey, training_run *run) {
    take_classes(survey, run);
    complete_plan(given, survey, run);
    run->model = vg_plan_model(run->ctx, &run->plan);
    if (vg_ok(run->ctx) && leads(run->ctx) && given->plan.patch[0] && !given->plan.levels &&
        run->plan.network == VG_NETWORK_UNET)
        warn_of_few_levels(&run->plan);
}
