// `train` and `finetune`: from the data to a plan and a model, and from the trained model to its scores.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "fit.h"
#include "launch.h"
#include "overlay.h"
#include "plan_text.h"
#include "precision.h"
#include "results.h"
#include "run_folder.h"
#include "signals.h"
#include "train_settings.h"

enum { USUAL_RANK = 4, FINETUNING_DIVISOR = 4 };

// A run keeps the folds that it began with, and version 1.0.0 passed over a splits_final.json. What is wrong
// with a checkpoint that cannot be read shows when it is loaded.
static bool began_without_splits(const train_settings *given, const training_run *run) {
    if (!given->resume || !exists(run->checkpoint.text) || !vg_ok(run->ctx)) return false;
    char stored[VG_MAX_PLAN_BYTES];
    json_t *identity = vg_read_metadata(run->ctx, run->checkpoint.text, RUN_KEY, stored, sizeof stored)
                           ? json_loads(stored, 0, NULL)
                           : NULL;
    vg_clear_error(run->ctx);
    const bool lacks_splits = identity && !json_is_true(json_object_get(identity, "splits"));
    json_decref(identity);
    return lacks_splits;
}

static bool follows_splits(const vg_dataset *dataset) {
    return vg_dataset_folds_file(dataset) && is_named(vg_dataset_folds_file(dataset), "*.json");
}

static vg_dataset *open_data(const train_settings *given, const training_run *run) {
    const vg_dataset_options options = {.classes = given->classes,
                                        .ignore_splits = began_without_splits(given, run)};
    vg_dataset *all = vg_dataset_open(run->ctx, given->data, &options);
    if (leads(run->ctx)) warn_about(all);
    const file_path splits = path_in(given->data, "splits_final.json");
    if (options.ignore_splits && given->fold != NO_FOLD && !vg_dataset_folds_file(all) && exists(splits.text))
        tell(run->ctx,
             "voxgrad: warning: the run began without %s, and keeps the folds that it had; move that file away "
             "before giving --fold to predict or evaluate for this model\n",
             printable(splits.text).text);
    return all;
}

static vg_survey load_data(const train_settings *given, training_run *run) {
    vg_dataset *all = open_data(given, run);
    run->training = given->fold == NO_FOLD ? all : vg_dataset_training(all, given->fold);
    run->held_out = given->fold == NO_FOLD ? NULL : vg_dataset_held_out(all, given->fold);
    tell(run->ctx, "checking %" PRId64 " cases\n", vg_dataset_count(all));
    vg_survey survey = vg_dataset_survey(all);
    vg_scope scope = vg_scope_begin(run->ctx);
    if (vg_shape_of(vg_dataset_read(run->ctx, all, 0).labels).rank != 3)
        vg_fail(run->ctx, VG_ERROR_SHAPE,
                "%s has one label for each scan, but segmentation needs one for each voxel", given->data);
    vg_scope_end(scope);
    snprintf(run->identity, sizeof run->identity,
             "{\"version\":1,\"fold\":%" PRId64 ",\"cases\":%" PRId64 ",\"checksum\":%" PRIu32 "%s}",
             given->fold, survey.cases, survey.checksum, follows_splits(all) ? ",\"splits\":true" : "");
    vg_ranks_check_same(run->ctx, "the data", run->identity);
    return survey;
}

// The flags go in first because choices depend on them, and again because augmentation is chosen as a whole.
static void complete_plan(const train_settings *given, const vg_survey *survey, training_run *run) {
    // On a CPU, a larger patch makes a run take weeks.
    int64_t side = strcmp(vg_device_name(run->ctx), "cuda") == 0 ? 128 : 96;
    train_settings before = *given;
    before.flips = NULL;
    run->plan.precision = vg_get_precision(run->ctx); // the variable's, unless the flag overrides it
    override_plan(&before, &run->plan);
    vg_plan_complete(run->ctx, &run->plan, survey,
                     &(vg_plan_options){.memory_limit = run->step_bytes, .patch_voxels = side * side * side});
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
static void identify_base(const train_settings *given, training_run *run) {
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
    if (lies_in(path.text, given->out))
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
    if (!vg_plan_name_classes(run->ctx, &declared, run->training)) return;
    const bool has_as_many = plan->classes == survey->classes;
    if (declared.region_count || (plan->region_count && !has_as_many))
        *plan = declared;
    else if (declared.class_names || !has_as_many)
        plan->class_names = declared.class_names;
    plan->classes = survey->classes;
    if (plan->region_count && !declared.region_count)
        tell(run->ctx, "the data declares no regions, so the model keeps its own, with their names\n");
}

// As many outputs as before still need a new head if they turn from regions to classes, or back. vg_plan_refit
// goes by their number, so the model first passes through another. An imported network may be unable to.
static void refit_head(vg_context *ctx, vg_module *model, const vg_plan *plan, const vg_plan *before) {
    const int64_t outputs = vg_plan_outputs(plan), outputs_before = vg_plan_outputs(before);
    if (outputs == outputs_before && plan->sigmoid == before->sigmoid) return;
    const bool starts_anew = outputs != outputs_before || plan->network != VG_NETWORK_IMPORTED;
    if (outputs == outputs_before && starts_anew) {
        vg_plan between = *plan;
        between.class_names = NULL;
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

static void start_from_base(const train_settings *given, const vg_survey *survey, training_run *run) {
    vg_context *ctx = run->ctx;
    const opened_model base = open_model(ctx, given->base, &given->feeding);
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
    if (!given->plan.steps) plan->steps /= FINETUNING_DIVISOR;

    if (base.plan.lora_rank) vg_lora_merge(run->model);
    refit_head(ctx, run->model, plan, &base.plan);
    const char *body = body_of(run->model, plan);
    if (!given->keep_float) vg_module_quantize(run->model, body, NULL);
    vg_lora_add(run->model, body, &(vg_lora_options){.rank = plan->lora_rank});
}

// Only the keys that this version writes are compared.
static void check_unchanged(const training_run *run, const char *key, const char *wanted, const char *other) {
    char stored[VG_MAX_PLAN_BYTES];
    if (!vg_read_metadata(run->ctx, run->checkpoint.text, key, stored, sizeof stored)) return;
    json_t *before = json_loads(stored, 0, NULL), *now = json_loads(wanted, 0, NULL), *value;
    if (!json_equal(json_object_get(before, "version"), json_object_get(now, "version")))
        vg_fail(run->ctx, VG_ERROR_UNSUPPORTED,
                "%s: \"%s\" has a format version that this voxgrad does not read: %s", run->checkpoint.text,
                key, stored);
    const char *name;
    json_object_foreach(now, name, value) {
        if (!json_equal(value, json_object_get(before, name)))
            vg_fail(run->ctx, VG_ERROR_ARGUMENT, "%s was trained %s: %s, not %s", run->checkpoint.text, other,
                    stored, wanted);
    }
    json_decref(before);
    json_decref(now);
}

// A run in f32 stores no precision, and so looks like one of version 1.0.0, which must resume whatever the
// environment holds. So only the flag can be at odds with it.
static void check_same_precision(const train_settings *given, const training_run *run) {
    bool by_flag = given->precision != NO_PRECISION;
    vg_precision asked = by_flag ? (vg_precision)given->precision : vg_get_precision(run->ctx);
    if (asked == run->plan.precision || (!by_flag && !variable_names_precision())) return;
    if (!by_flag && run->plan.precision == VG_PRECISION_F32)
        tell(run->ctx, "voxgrad: warning: VOXGRAD_PRECISION is %s, but the run began in f32 and stays so\n",
             vg_precision_name(asked));
    else
        vg_fail(run->ctx, VG_ERROR_ARGUMENT,
                "%s is %s, but %s was trained in %s, and a resumed run keeps its precision",
                by_flag ? "--precision" : "VOXGRAD_PRECISION", vg_precision_name(asked), run->checkpoint.text,
                vg_precision_name(run->plan.precision));
}

// The one change that a resumed run takes, so that it can go on after diverging.
static void lower_rate(const train_settings *given, training_run *run) {
    const double asked = given->plan.learning_rate, stored = run->plan.learning_rate;
    if (!vg_ok(run->ctx) || asked == 0 || asked == stored) return;
    if (asked > stored)
        vg_fail(run->ctx, VG_ERROR_ARGUMENT,
                "--rate is %g, but %s has %g, and a resumed run can only lower its rate", asked,
                run->checkpoint.text, stored);
    tell(run->ctx, "lowering the rate from %g to %g\n", stored, asked);
    run->plan.learning_rate = asked;
    run->lowers_rate = true;
}

static void start_from_checkpoint(const train_settings *given, training_run *run) {
    vg_context *ctx = run->ctx;
    run->model = vg_plan_load(ctx, run->checkpoint.text, &run->plan);
    check_unchanged(run, RUN_KEY, run->identity, "on other data or another fold");
    if (given->base)
        check_unchanged(run, BASE_KEY, run->base, "from another model or with another choice of --float");
    check_same_precision(given, run);
    lower_rate(given, run);
    vg_plan asked = run->plan;
    override_plan(given, &asked);
    json_t *stored = plan_json(ctx, &run->plan), *wanted = plan_json(ctx, &asked), *value;
    const char *key;
    json_object_foreach(stored, key, value) {
        if (!json_equal(value, json_object_get(wanted, key)))
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "the options change \"%s\", but a resumed run keeps its plan; see voxgrad inspect %s", key,
                    run->checkpoint.text);
    }
    json_decref(stored);
    json_decref(wanted);
}

static void open_run_folder(const train_settings *given, training_run *run) {
    vg_context *ctx = run->ctx;
    if (leads(ctx)) {
        claim_run_folder(ctx, given->out, given->resume || given->overwrite);
        run->resuming = given->resume && exists(run->checkpoint.text);
        const char *saved = saved_file_in(given->out);
        if (given->resume && !run->resuming && saved)
            vg_fail(ctx, VG_ERROR_IO,
                    "cannot resume: %s is missing, and starting anew would replace the %s beside it",
                    run->checkpoint.text, saved);
    }
    // The others need it for the scans that do not fit in memory.
    if (vg_ranks_broadcast(ctx, &run->resuming, sizeof run->resuming) && !leads(ctx))
        make_folder(ctx, given->out);
}

static void prepare(const train_settings *given, training_run *run) {
    vg_context *ctx = run->ctx;
    if (given->base) identify_base(given, run);
    vg_ranks_check_same(ctx, "the model to finetune", run->base);
    vg_survey survey = load_data(given, run);
    open_run_folder(given, run);
    if (run->resuming) {
        start_from_checkpoint(given, run);
    } else if (given->base) {
        start_from_base(given, &survey, run);
    } else {
        take_classes(&survey, run);
        complete_plan(given, &survey, run);
        run->model = vg_plan_model(ctx, &run->plan);
        if (vg_ok(ctx) && leads(ctx) && given->plan.patch[0] && !given->plan.levels)
            warn_of_few_levels(&run->plan);
    }
    vg_set_precision(ctx, run->plan.precision);
    char plan[VG_MAX_PLAN_BYTES] = "";
    vg_plan_to_json(ctx, &run->plan, plan, sizeof plan);
    if (!vg_ranks_check_same(ctx, "the plan", plan) || !leads(ctx)) return;
    fprintf(stderr, "data       %" PRId64 " cases to train on, %" PRId64 " held out\n",
            vg_dataset_count(run->training), vg_dataset_count(run->held_out));
    if (run->held_out && vg_dataset_folds_file(run->held_out))
        fprintf(stderr, "fold      %" PRId64 " of %s\n", given->fold,
                printable(vg_dataset_folds_file(run->held_out)).text);
    print_plan(&run->plan, stderr);
    print_assumptions(run->assumed);
    show_device_and_precision(ctx);
}

static void draw_preview(const training_run *run, const vg_predict_options *options) {
    vg_scope scope = vg_scope_begin(run->ctx);
    vg_scan scan = vg_dataset_read(run->ctx, run->held_out ? run->held_out : run->training, 0);
    draw_overlay(run->ctx, &scan, vg_predict(run->model, scan.image, &scan.geometry, options),
                 names_in(run->training).by_label, VG_MAX_CLASSES, path_in(run->folder, "preview.png").text);
    vg_scope_end(scope);
}

static void conclude(const train_settings *given, const training_run *run, const training_outcome *outcome) {
    vg_context *ctx = run->ctx;
    file_path path = path_in(run->folder, given->base ? "model.gguf" : "model.safetensors");
    if (leads(ctx) && !save_model(ctx, run->model, &run->plan, path.text)) return;
    tell(ctx, "saved %s after %.0f s, %.2f%% of them waiting for data\n", printable(path.text).text,
         outcome->seconds, 100 * outcome->waiting);
    vg_trim_memory(ctx);
    vg_predict_options options = vg_plan_prediction(&run->plan);
    if (leads(ctx)) draw_preview(run, &options);
    vg_class_score means[VG_MAX_CLASSES];
    bool scored = run->held_out && vg_evaluate(run->model, run->held_out, run->plan.classes, means, &options);
    if (!leads(ctx)) return;
    if (scored && !given->json) print_scores(run->held_out, means, run->plan.classes);
    emit_json(ctx, given->json,
              json_pack("{s:o, s:o, s:s, s:s, s:f, s:f, s:o, s:o}", "model", name_json(path.text), "plan",
                        plan_json(ctx, &run->plan), "precision", vg_precision_name(run->plan.precision),
                        "device_precision", vg_precision_name(vg_device_precision(ctx)), "seconds",
                        outcome->seconds, "waiting_share", outcome->waiting, "held_out",
                        scored ? scores_json(run->held_out, means, run->plan.classes) : json_null(), "assumed",
                        assumptions_json(run->assumed)));
}

static int train_or_finetune(int argc, char **argv, bool finetuning) {
    train_settings given = read_train_settings(argc, argv, finetuning);
    catch_closed_pipes();
    vg_context *ctx = create_rank_context();
    // Every rank must make the same plan, so all go by the one with the least.
    int64_t own_memory = given.memory ? given.memory : vg_machine_memory() / vg_ranks_on_machine(ctx);
    given.memory = (int64_t)-largest_of_ranks(ctx, (double)-own_memory);
    // On a GPU a step must fit there too, while the scans stay on the host.
    int64_t on_device = vg_device_memory(ctx);
    int64_t own_for_step = on_device && on_device < given.memory ? on_device : given.memory;
    training_run run = {.ctx = ctx,
                        .folder = given.out,
                        .checkpoint =
                            path_in(given.out, finetuning ? "checkpoint.gguf" : "checkpoint.safetensors"),
                        .save_every = given.save_every,
                        .step_bytes = (int64_t)-largest_of_ranks(ctx, (double)-own_for_step) / 2,
                        .cache_bytes = given.memory / 4};
    prepare(&given, &run);
    if (!vg_ok(ctx)) return finish(ctx);
    training_outcome outcome = fit(&run);
    if (!outcome.signal)
        conclude(&given, &run, &outcome);
    else
        tell(ctx, "stopped and saved after step %" PRId64 "; add --resume to go on\n", outcome.done);
    int status = finish(ctx);
    return status == 0 && outcome.signal ? SIGNAL_STATUS + outcome.signal : status;
}

int train_command(int argc, char **argv) {
    return train_or_finetune(argc, argv, false);
}

int finetune_command(int argc, char **argv) {
    return train_or_finetune(argc, argv, true);
}
