// `train` and `finetune`: from the data to a plan and a model, and from the trained model to its scores.
#include <inttypes.h>
#include <stdlib.h>

#include "commands.h"
#include "cross_validation.h"
#include "fold_summary.h"
#include "forecast.h"
#include "launch.h"
#include "overlay.h"
#include "plan_text.h"
#include "precision.h"
#include "results.h"
#include "run_folder.h"
#include "signals.h"
#include "target_scores.h"
#include "target_training.h"
#include "train_data.h"
#include "train_start.h"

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
    if (given->residual && !(run->plan.architecture && run->plan.architecture->residual))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s has no residual encoder, and a resumed run keeps its plan",
                run->checkpoint.text);
    vg_plan asked = run->plan;
    override_plan(given, &asked);
    json_t *stored = plan_json(ctx, &run->plan), *wanted = plan_json(ctx, &asked), *value;
    const char *key;
    json_object_foreach(wanted, key, value) {
        if (!json_equal(value, json_object_get(stored, key)))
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
        if (is_cross_validation(given->out))
            vg_fail(ctx, VG_ERROR_IO,
                    "%s holds a cross-validation; add --cross-validate, or choose another --out", given->out);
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

// Gives a forecast if a flag asks for one.
static forecast prepare(const train_settings *given, training_run *run) {
    vg_context *ctx = run->ctx;
    const double start = seconds_now();
    if (given->base) identify_base(given, run);
    vg_ranks_check_same(ctx, "the model to finetune", run->base);
    // How the labels are read depends on the model's classes.
    const bool needs_base = given->base && !(given->resume && exists(run->checkpoint.text));
    opened_model base = needs_base ? open_model(ctx, given->base, &given->feeding) : (opened_model){0};
    if (base.module) check_same_kind(ctx, &base, given->targets.file);
    const checked_data found = load_data(given, run, needs_base ? &base.plan : NULL);
    if (!given->dry_run) open_run_folder(given, run);
    if (run->resuming)
        start_from_checkpoint(given, run);
    else if (given->base)
        start_from_base(given, &base, &found.survey, run);
    else
        start_anew(given, &found.survey, run);
    if (!run->resuming && !run->plan.task)
        warn_of_lost_classes(ctx, run->training, &found, &run->plan.preprocessing);
    vg_set_precision(ctx, run->plan.precision);
    const bool fits_time = given->minutes > 0 && !run->resuming;
    const forecast expected =
        vg_ok(ctx) && (fits_time || given->dry_run) ? forecast_run(run, &found.survey) : (forecast){0};
    if (vg_ok(ctx) && fits_time)
        fit_steps_to_time(run, &expected, 60 * given->minutes - (seconds_now() - start));
    char plan[VG_MAX_PLAN_BYTES] = "";
    vg_plan_to_json(ctx, &run->plan, plan, sizeof plan);
    if (given->cross_validate && given->resume && !run->resuming && leads(ctx))
        check_like_other_folds(ctx, run->folder, plan, fits_time);
    if (!vg_ranks_check_same(ctx, "the plan", plan) || !leads(ctx)) return expected;
    fprintf(stderr, "data       %" PRId64 " cases to train on, %" PRId64 " held out\n",
            vg_dataset_count(run->training), vg_dataset_count(run->held_out));
    if (run->held_out && vg_dataset_folds_file(run->held_out))
        fprintf(stderr, "fold      %" PRId64 " of %s\n", given->fold,
                printable(vg_dataset_folds_file(run->held_out)).text);
    print_class_sizes(run->training, &found, stderr);
    if (!given->dry_run) print_plan(&run->plan, stderr);
    print_assumptions(run->assumed);
    show_device_and_precision(ctx);
    return expected;
}

static void draw_preview(const training_run *run, const vg_predict_options *options) {
    vg_scope scope = vg_scope_begin(run->ctx);
    vg_scan scan = vg_dataset_read(run->ctx, run->held_out ? run->held_out : run->training, 0);
    const class_captions captions = captions_in(run->training);
    draw_overlay(run->ctx, &scan, vg_predict(run->model, scan.image, &scan.geometry, options), &captions,
                 path_in(run->folder, "preview.png").text);
    vg_scope_end(scope);
}

// Both give the scores of the held-out cases, or null, and print them on the leading rank.
static json_t *score_masks(const train_settings *given, const training_run *run) {
    vg_predict_options options = vg_plan_prediction(&run->plan);
    if (leads(run->ctx)) draw_preview(run, &options);
    vg_class_score means[VG_MAX_CLASSES];
    if (!run->held_out || !vg_evaluate(run->model, run->held_out, run->plan.classes, means, &options))
        return json_null();
    if (leads(run->ctx) && !given->json) print_scores(run->held_out, means, run->plan.classes);
    return scores_json(run->held_out, means, run->plan.classes);
}

static json_t *score_targets(const train_settings *given, const training_run *run) {
    json_t *scores = run->held_out ? score_held_out_targets(run) : NULL;
    if (scores && leads(run->ctx) && !given->json) print_target_scores(run->plan.task, scores);
    return scores ? scores : json_null();
}

// Gives the result, on the leading rank.
static json_t *conclude(const train_settings *given, const training_run *run, const training_outcome *outcome) {
    vg_context *ctx = run->ctx;
    file_path path = path_in(run->folder, given->base ? "model.gguf" : "model.safetensors");
    if (leads(ctx) && !save_model(ctx, run->model, &run->plan, path.text)) return NULL;
    tell(ctx, "saved %s after %.0f s, %.2f%% of them waiting for data\n", printable(path.text).text,
         outcome->seconds, 100 * outcome->waiting);
    vg_trim_memory(ctx);
    json_t *scores = (run->plan.task ? score_targets : score_masks)(given, run);
    if (!leads(ctx)) {
        json_decref(scores);
        return NULL;
    }
    return json_pack("{s:o, s:o, s:s, s:s, s:f, s:f, s:o, s:o}", "model", name_json(path.text), "plan",
                     plan_json(ctx, &run->plan), "precision", vg_precision_name(run->plan.precision),
                     "device_precision", vg_precision_name(vg_device_precision(ctx)), "seconds",
                     outcome->seconds, "waiting_share", outcome->waiting, "held_out", scores, "assumed",
                     assumptions_json(run->assumed));
}

// `run` has just what all folds share. Gives the signal that stopped it, or 0 and the result.
static int train_fold(const train_settings *given, training_run run, json_t **result) {
    vg_context *ctx = run.ctx;
    const vg_precision precision = vg_get_precision(ctx);
    run.folder = given->out;
    if (!given->dry_run)
        run.checkpoint = path_in(given->out, given->base ? "checkpoint.gguf" : "checkpoint.safetensors");
    const forecast expected = prepare(given, &run);
    if (given->dry_run) {
        *result = report_forecast(&run, &expected, given->json);
        return 0;
    }
    const training_outcome outcome = vg_ok(ctx) ? fit(&run) : (training_outcome){0};
    if (outcome.signal)
        tell(ctx, "stopped and saved after step %" PRId64 "; add --resume to go on\n", outcome.done);
    *result = vg_ok(ctx) && !outcome.signal ? conclude(given, &run, &outcome) : NULL;
    vg_module_destroy(run.model);
    vg_dataset_destroy(run.training);
    vg_dataset_destroy(run.held_out);
    vg_set_precision(ctx, precision);
    return outcome.signal;
}

// A clash should not wait until hours of other folds have passed.
static void check_folds_are_free(vg_context *ctx, const train_settings *given) {
    if (holds_weights(given->out))
        vg_fail(ctx, VG_ERROR_IO, "%s holds a single run; a cross-validation needs another --out", given->out);
    if (!given->resume && !given->overwrite && is_cross_validation(given->out))
        vg_fail(ctx, VG_ERROR_IO,
                "%s holds a cross-validation; add --resume to go on with it, or --overwrite to replace it",
                given->out);
    if (vg_is_nnunet_folder(given->out))
        vg_fail(ctx, VG_ERROR_IO, "%s holds a model of nnU-Net; a cross-validation needs another --out",
                given->out);
}

static int cross_validate(const train_settings *given, training_run run, json_t **summary) {
    vg_context *ctx = run.ctx;
    check_folds_are_free(ctx, given);
    vg_dataset *all = open_data(given, &run, NULL);
    json_t *folds = list_folds(ctx, all), *results = json_array();
    vg_dataset_destroy(all);
    if (json_array_size(folds) < 2)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "a cross-validation needs two folds or more, but %s has %zu",
                given->data, json_array_size(folds));
    int signal = 0;
    for (size_t i = 0; i < json_array_size(folds) && vg_ok(ctx) && !signal; i++) {
        train_settings one = *given;
        one.fold = json_integer_value(json_array_get(folds, i));
        const file_path folder = fold_folder(given->out, one.fold);
        one.out = folder.text;
        tell(ctx, "%sfold %" PRId64 ", number %zu of %zu\n", i ? "\n" : "", one.fold, i + 1,
             json_array_size(folds));
        json_t *result = NULL;
        run.replaces_other_folds = i == 0 && given->overwrite;
        signal = train_fold(&one, run, &result);
        json_object_set_new(result, "fold", json_integer(one.fold));
        json_array_append_new(results, result);
    }
    if (!signal && vg_ok(ctx) && leads(ctx)) *summary = summarise_folds(ctx, given->out, results, given->json);
    json_decref(results);
    json_decref(folds);
    return signal;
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
    const training_run run = {.ctx = ctx,
                              .save_every = given.save_every,
                              .step_bytes = (int64_t)-largest_of_ranks(ctx, (double)-own_for_step) / 2,
                              .cache_bytes = given.memory / 4};
    json_t *result = NULL;
    const int signal = (given.cross_validate ? cross_validate : train_fold)(&given, run, &result);
    emit_json(ctx, given.json && !signal && leads(ctx), result);
    int status = finish(ctx);
    return status == 0 && signal ? SIGNAL_STATUS + signal : status;
}

int train_command(int argc, char **argv) {
    return train_or_finetune(argc, argv, false);
}

int finetune_command(int argc, char **argv) {
    return train_or_finetune(argc, argv, true);
}
