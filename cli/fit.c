// A run should lose as little as it can, whatever ends it:
//
// - After a signal, the step is finished and saved.
// - A batch that cannot be read has not touched the weights, so its error is put aside until they are saved.
// - A step with too high a rate reports a fine loss, since that is measured before the update that spoils the
//   weights. So each checkpoint is first tried on the step's batch, and a spoiled one does not replace a sound
//   one.
#include "fit.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cross_validation.h"
#include "launch.h"
#include "mask_loss.h"
#include "regions.h"
#include "run_folder.h"
#include "run_log.h"
#include "signals.h"
#include "target_scores.h"
#include "target_training.h"

enum {
    SECONDS_BETWEEN_SAVES = 60,
    DICE_POINTS = 20,
    EXPLODED_LOSS_FACTOR = 10,
    LOSS_MEMORY = 50,
    DICE_BATCH = 2,
    SAMPLES_PER_DICE_BATCH = 1000,
    MOST_HELD_OUT_SCANS = 256
};

// Ranks take whole batches of held-out patches, whose size must not depend on how many ranks there are. Two
// single slices would say too little.
static int64_t dice_batch(const training_run *run) {
    return run->plan.batch < DICE_BATCH || trains_on_slices(&run->plan) ? run->plan.batch : DICE_BATCH;
}

static vg_loader *make_loader(const training_run *run, bool held_out) {
    vg_loader_options options = vg_plan_loading(&run->plan);
    options.spill_folder = run->folder;
    options.memory_limit = run->cache_bytes / 4 * (held_out ? 1 : 3);
    if (held_out) {
        options.augmentation = (vg_augmentation){0};
        options.batch = options.sample_count = dice_batch(run);
    }
    return vg_loader_create(held_out ? run->held_out : run->training, &options);
}

// What the loop works with. Only the leading rank has a log.
typedef struct trainer {
    const training_run *run;
    vg_optimizer *optimizer;
    vg_replica *replica;
    vg_loader *loader, *held_out;
    run_log log;
    vg_batch batch;       // of the latest step
    int64_t first, saved; // the steps that were done when this process began, and that the checkpoint has
    double exploded_loss; // beyond which the weights are not worth going on from
    bool has_warned, lacks_data; // the second if any rank could not read a batch
    vg_status data_status;       // this rank's error then
    char data_message[1024];
} trainer;

// ---- Batches ----

// False on failure, in which case the error is put aside.
static bool load(trainer *self, vg_loader *loader, int64_t step, vg_batch *batch) {
    vg_context *ctx = self->run->ctx;
    if (!vg_ok(ctx)) return false;
    *batch = vg_loader_batch(loader, step);
    if (vg_ok(ctx)) return true;
    self->data_status = vg_error(ctx);
    snprintf(self->data_message, sizeof self->data_message, "%s", vg_error_message(ctx));
    vg_clear_error(ctx);
    return false;
}

// Collective: whether all ranks have read their batches.
static bool all_have_data(trainer *self) {
    self->lacks_data = largest_of_ranks(self->run->ctx, self->data_status != VG_OK) > 0;
    return !self->lacks_data && vg_ok(self->run->ctx);
}

static void release_batch(vg_batch batch) {
    vg_release(batch.images);
    vg_release(batch.labels);
}

// Replaces the latest batch, unless a rank cannot read the next.
static bool advance_batch(trainer *self, int64_t step) {
    vg_scope scope = vg_scope_begin(self->run->ctx);
    vg_batch next = {0};
    load(self, self->loader, step, &next);
    bool has_data = all_have_data(self);
    if (has_data) {
        release_batch(self->batch);
        self->batch = (vg_batch){.images = vg_keep(next.images), .labels = vg_keep(next.labels)};
    }
    vg_scope_end(scope);
    return has_data;
}

// ---- Steps ----

// Labels that a GPU had sliced would be checked there, and the backward pass would wait for the answer.
static vg_tensor slice_labels_on_host(vg_context *ctx, vg_tensor labels, int64_t first, int64_t end) {
    vg_shape shape = vg_shape_of(labels);
    int64_t count = vg_numel(labels);
    const vg_dtype dtype = vg_dtype_of(labels);
    const int64_t size = dtype == VG_F32 ? (int64_t)sizeof(float) : 1;
    uint8_t *values = allocate(ctx, count, (size_t)size);
    vg_tensor slice = VG_NONE;
    if (values && vg_read(labels, dtype, values, count)) {
        int64_t per_sample = count / shape.dims[0];
        shape.dims[0] = end - first;
        slice = vg_from_data(ctx, dtype, shape, values + first * per_sample * size);
    }
    free(values);
    return slice;
}

static vg_tensor loss_on(const trainer *self, vg_batch batch, int64_t first, int64_t end) {
    if (first == end) return VG_NONE;
    if (end - first < vg_shape_of(batch.images).dims[0]) {
        batch.images = vg_slice(batch.images, 0, first, end, 1);
        batch.labels = slice_labels_on_host(self->run->ctx, batch.labels, first, end);
    }
    const vg_plan *plan = &self->run->plan;
    if (plan->task) return target_loss(plan, vg_forward(self->run->model, batch.images), batch.labels);
    return mask_loss(self->run->model, plan, batch, vg_dataset_ignore_index(self->run->training));
}

// A rank's share may not fit at once, as when a run resumes on fewer ranks.
static int64_t patches_per_pass(const training_run *run) {
    int64_t bytes = vg_plan_patch_bytes(&run->plan);
    return bytes > 0 && run->step_bytes > bytes ? run->step_bytes / bytes : 1;
}

// With one rank and one pass there is nothing to average. The whole step is then queued before the loss is
// read, which is its only wait.
static double step_at_once(const trainer *self, vg_batch batch, int64_t samples) {
    vg_tensor loss = loss_on(self, batch, 0, samples);
    vg_backward(loss);
    vg_optimizer_step(self->optimizer);
    return vg_item(loss);
}

static double step_in_parts(const trainer *self, vg_batch batch, int64_t samples, int64_t most) {
    int64_t first = 0;
    for (; samples - first > most; first += most)
        vg_replica_accumulate(self->replica, loss_on(self, batch, first, first + most), (double)most);
    double value =
        vg_replica_backward(self->replica, loss_on(self, batch, first, samples), (double)(samples - first));
    vg_optimizer_step(self->optimizer);
    return value;
}

// The error keeps the spoiled weights out of the run's folder, since nothing is saved or logged while one is
// recorded. `done` steps have led to them.
static void fail_diverged(const trainer *self, double loss, int64_t done) {
    const training_run *run = self->run;
    char advice[160] = "";
    if (self->saved && self->saved == done)
        snprintf(advice, sizeof advice, " in a new run, since the checkpoint has diverged already");
    else if (self->saved)
        snprintf(advice, sizeof advice, " with --resume, which goes on from the checkpoint of step %" PRId64,
                 self->saved);
    vg_fail(run->ctx, VG_ERROR_NAN,
            "the loss is %g after %" PRId64 " step(s) at a rate of up to %g; try a lower --rate%s", loss, done,
            run->plan.learning_rate, advice);
}

static double take_step(const trainer *self, int64_t step) {
    vg_context *ctx = self->run->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    const vg_batch batch = self->batch;
    int64_t samples = vg_shape_of(batch.images).dims[0], most = patches_per_pass(self->run);
    // The two ways round differently, and a cpu, which never waits, has no use for a second one.
    bool at_once = vg_device_memory(ctx) > 0 && vg_rank_count(ctx) == 1 && samples <= most;
    double value = at_once ? step_at_once(self, batch, samples) : step_in_parts(self, batch, samples, most);
    if (!isfinite(value)) fail_diverged(self, value, step);
    vg_scope_end(scope);
    return value;
}

// The foreground classes, or the regions.
static int64_t scored_classes(const vg_plan *plan) {
    return plan->task ? 0 : vg_plan_outputs(plan) - !plan->sigmoid;
}

static void score_batch(const training_run *run, vg_batch batch, vg_class_score *scores) {
    vg_tensor logits = vg_forward(run->model, batch.images);
    const int64_t ignored = vg_dataset_ignore_index(run->training);
    if (run->plan.sigmoid) {
        score_regions(&run->plan, logits, batch.labels, ignored, scores);
        return;
    }
    vg_tensor found = vg_argmax(logits, VG_AXES(1), false), labels = batch.labels;
    if (ignored >= 0) {
        vg_tensor counts = labelled_voxels(labels, ignored), background = vg_zeros(run->ctx, VG_U8, VG_SCALAR);
        found = vg_where(counts, vg_cast(found, VG_U8), background);
        labels = vg_where(counts, labels, background);
    }
    vg_score_mask(found, labels, vg_plan_outputs(&run->plan), scores,
                  &(vg_score_options){.no_distances = true});
}

// On the same patches each time, and few enough to take about a hundredth of the run.
static void score_held_out(trainer *self, log_row *row) {
    const training_run *run = self->run;
    const vg_plan *plan = &run->plan;
    vg_portion own = vg_own_portion(run->ctx, 1 + plan->steps * plan->batch / SAMPLES_PER_DICE_BATCH);
    const int64_t count = 1 + scored_classes(plan); // with a place for the background
    vg_class_score means[VG_MAX_CLASSES] = {0}, *scores = allocate(run->ctx, own.count * count, sizeof *scores);
    bool has_batch = true;
    for (int64_t i = 0; i < own.count && has_batch; i++) {
        vg_scope scope = vg_no_grad_begin(run->ctx);
        vg_batch batch;
        has_batch = load(self, self->held_out, own.first + i, &batch);
        if (has_batch) score_batch(run, batch, scores + i * count);
        vg_scope_end(scope);
    }
    if (all_have_data(self)) vg_ranks_mean_scores(run->ctx, scores, own.count, count, means);
    free(scores);
    row->dice = vg_foreground_dice(means, count);
    for (int64_t c = 1; c < count; c++) row->class_dice[c - 1] = means[c].cases ? means[c].dice : NAN;
}

// An AUC is no mean over batches, so the answers are kept. They are for the same draws of the scans each time.
static void score_held_out_scans(trainer *self, log_row *row) {
    const training_run *run = self->run;
    const int64_t scans = (int64_t)fmin(4 * (double)vg_dataset_count(run->held_out), MOST_HELD_OUT_SCANS);
    const vg_portion own = vg_own_portion(run->ctx, scans / dice_batch(run));
    vg_tensor answers[MOST_HELD_OUT_SCANS];
    vg_scope scope = vg_no_grad_begin(run->ctx);
    for (int64_t i = 0; i < own.count; i++) {
        vg_scope one = vg_scope_begin(run->ctx);
        vg_batch batch;
        const bool has_batch = self->data_status == VG_OK && load(self, self->held_out, own.first + i, &batch);
        answers[i] = vg_scope_return(one, has_batch ? answers_with_targets(run, batch)
                                                    : vg_zeros(run->ctx, VG_F32, VG_SCALAR));
    }
    if (all_have_data(self)) row->dice = score_answers(run, answers, own.count);
    vg_scope_end(scope);
}

// ---- The run's folder ----

static void draw_named_curves(const trainer *self) {
    const training_run *run = self->run;
    const vg_plan *plan = &run->plan;
    const char *names[VG_MAX_CLASSES] = {0};
    for (int64_t c = 0; c < scored_classes(plan); c++) {
        names[c] = plan->region_count ? plan->regions[c].name : vg_dataset_class_name(run->training, c + 1);
        if (!names[c] && !plan->region_count && plan->class_names) names[c] = plan->class_names[c + 1];
    }
    draw_curves(&self->log, plan->steps, names);
}

// The log goes first, so that it always reaches the checkpoint's step.
static void save(trainer *self, int64_t done) {
    const training_run *run = self->run;
    char plan[VG_MAX_PLAN_BYTES];
    const char *metadata[] = {VG_PLAN_KEY, plan, RUN_KEY, run->identity, *run->base ? BASE_KEY : NULL,
                              run->base,   NULL};
    sync_log(&self->log);
    vg_plan_to_json(run->ctx, &run->plan, plan, sizeof plan);
    if (vg_training_save(run->model, self->optimizer, done, run->checkpoint.text,
                         &(vg_save_options){.metadata = metadata}))
        self->saved = done;
    draw_named_curves(self);
}

// The loss of the present weights on one pass of the latest batch. In evaluation mode, no dropout draws and no
// batch norm learns, so the run keeps its bits however often it is saved.
static double try_weights(const trainer *self) {
    const training_run *run = self->run;
    vg_scope scope = vg_no_grad_begin(run->ctx);
    int64_t samples = vg_shape_of(self->batch.images).dims[0], most = patches_per_pass(run);
    vg_module_set_training(run->model, false);
    double loss = vg_item(loss_on(self, self->batch, 0, samples < most ? samples : most));
    vg_module_set_training(run->model, true);
    vg_scope_end(scope);
    return loss;
}

// A loss that has exploded may come down again, so the run goes on. But until then, it is saved only at its
// end.
static void save_if_sound(trainer *self, int64_t done, bool is_last) {
    vg_context *ctx = self->run->ctx;
    if (!leads(ctx) || !vg_ok(ctx)) return;
    const double loss = done > self->first ? try_weights(self) : 0;
    if (!isfinite(loss)) {
        fail_diverged(self, loss, done);
    } else if (is_last || loss <= self->exploded_loss) {
        save(self, done);
    } else if (!self->has_warned) {
        erase_bar();
        tell(ctx,
             "voxgrad: warning: the loss has risen to %g after step %" PRId64
             ", so checkpoints pause until it falls\n",
             loss, done);
        self->has_warned = true;
    }
}

static run_log open_run_log(const training_run *run, int64_t done) {
    return open_log(run->ctx, run->folder, done, run->plan.task,
                    run->held_out ? scored_classes(&run->plan) : 0);
}

// A new run has no log until its first step has shown that it can replace the old one.
static void log_step(trainer *self, const log_row *row) {
    vg_context *ctx = self->run->ctx;
    if (!leads(ctx)) return;
    if (!self->log.file) {
        if (self->run->replaces_other_folds) clear_other_folds(ctx, self->run->folder);
        clear_run_folder(ctx, self->run->folder);
        self->log = open_run_log(self->run, 0);
    }
    append_row(&self->log, row);
}

// ---- The loop ----

// Returns the steps that are done already.
static int64_t set_up(trainer *self) {
    const training_run *run = self->run;
    vg_context *ctx = run->ctx;
    self->optimizer = vg_plan_optimizer(ctx, &run->plan, run->model);
    int64_t first =
        run->resuming ? vg_training_load(run->model, self->optimizer, run->checkpoint.text, NULL) : 0;
    char text[32];
    snprintf(text, sizeof text, "step %" PRId64, first);
    vg_ranks_check_same(ctx, "the checkpoint", text);
    if (first > 0) tell(ctx, "resuming after %s\n", text);
    if (run->lowers_rate) vg_optimizer_set_learning_rate(self->optimizer, run->plan.learning_rate);
    self->replica = vg_replicate(run->model, NULL);
    if (vg_rank_count(ctx) > 1)
        tell(ctx, "ranks     %d, with %d on this machine; gradients go through %s\n", vg_rank_count(ctx),
             vg_ranks_on_machine(ctx),
             self->replica && strcmp(vg_replica_statistics(self->replica).route, "nccl") == 0 ? "NCCL" : "MPI");
    if (vg_rank_count(ctx) > run->plan.batch)
        tell(ctx, "voxgrad: warning: a batch of %" PRId64 " leaves ranks idle\n", run->plan.batch);
    if (vg_own_portion(ctx, run->plan.batch).count > patches_per_pass(run))
        tell(ctx, "memory    holds %" PRId64 " patch(es), so a step takes several passes\n",
             patches_per_pass(run));
    self->loader = make_loader(run, false);
    self->held_out = run->held_out ? make_loader(run, true) : NULL;
    self->log =
        run->resuming && leads(ctx) ? open_run_log(run, first) : (run_log){.ctx = ctx, .last_dice = NAN};
    return first;
}

// Takes the step after those that are `done`.
static log_row step_and_score(trainer *self, int64_t done, double start) {
    const int64_t steps = self->run->plan.steps;
    log_row row = {done + 1, .learning_rate = vg_optimizer_learning_rate(self->optimizer), .dice = NAN};
    for (int c = 0; c < VG_MAX_CLASSES; c++) row.class_dice[c] = NAN;
    row.loss = take_step(self, done);
    row.seconds = seconds_now() - start;
    if (done == self->first) self->exploded_loss = EXPLODED_LOSS_FACTOR * fmax(1, row.loss);
    if (self->held_out && row.step * DICE_POINTS / steps > done * DICE_POINTS / steps)
        (self->run->plan.task ? score_held_out_scans : score_held_out)(self, &row);
    return row;
}

static void train(trainer *self, training_outcome *outcome) {
    const training_run *run = self->run;
    vg_context *ctx = run->ctx;
    const int64_t first = self->first, steps = run->plan.steps;
    double saved_at = seconds_now(), first_ended = saved_at, recent_loss = 0, dice = self->log.last_dice;
    while (outcome->done < steps && !outcome->signal && !self->lacks_data && vg_ok(ctx)) {
        const double step_start = seconds_now();
        if (!advance_batch(self, outcome->done)) return;
        const log_row row = step_and_score(self, outcome->done, step_start);
        const int64_t done = ++outcome->done;
        // A signal may have reached only some of the ranks.
        outcome->signal = (int)largest_of_ranks(ctx, stop_signal());
        log_step(self, &row);
        warn_about_device(ctx);
        recent_loss += (row.loss - recent_loss) / fmin((double)(done - first), LOSS_MEMORY);
        if (!isnan(row.dice)) dice = row.dice;
        // The first step may compile kernels, so it does not count towards the pace of the others.
        if (done == first + 1) first_ended = seconds_now();
        double pace =
            done == first + 1 ? row.seconds : (seconds_now() - first_ended) / (double)(done - first - 1);
        if (vg_ok(ctx) && leads(ctx))
            show_progress(done, steps, recent_loss,
                          run->plan.task ? score_names(run->plan.task)->title : "Dice", dice, pace);
        bool is_due =
            run->save_every ? done % run->save_every == 0 : seconds_now() - saved_at > SECONDS_BETWEEN_SAVES;
        if (is_due && done < steps && !outcome->signal && !self->lacks_data) {
            save_if_sound(self, done, false);
            saved_at = seconds_now();
        }
    }
}

// Brings back the error that was put aside. The other ranks hear of it as they meet.
static void fail_for_data(const trainer *self) {
    vg_context *ctx = self->run->ctx;
    if (self->saved)
        tell(ctx, "saved after step %" PRId64 "; mend what follows, and add --resume to go on\n", self->saved);
    if (self->data_status != VG_OK) vg_fail(ctx, self->data_status, "%s", self->data_message);
    vg_ranks_meet(ctx);
}

static void tear_down(const trainer *self) {
    if (self->log.file) fclose(self->log.file);
    release_batch(self->batch);
    vg_loader_destroy(self->held_out);
    vg_loader_destroy(self->loader);
    vg_replica_destroy(self->replica);
    vg_optimizer_destroy(self->optimizer);
}

// A rate of zero leaves the weights alone. The first step compiles kernels and takes memory, so it is not
// timed.
double time_trial_steps(const training_run *run) {
    enum { FEWEST_STEPS = 2, MOST_STEPS = 50, ENOUGH_SECONDS = 3 };
    vg_context *ctx = run->ctx;
    training_run trial = *run;
    trial.plan.learning_rate = VG_ZERO;
    trial.folder = NULL;
    trainer self = {.run = &trial,
                    .optimizer = vg_plan_optimizer(ctx, &trial.plan, run->model),
                    .replica = vg_replicate(run->model, NULL),
                    .loader = make_loader(&trial, false)};
    double seconds = 0;
    int64_t steps = 0;
    for (; steps < FEWEST_STEPS || (steps < MOST_STEPS && seconds < ENOUGH_SECONDS); steps++) {
        if (!advance_batch(&self, steps)) break;
        const double start = seconds_now();
        take_step(&self, steps);
        seconds = largest_of_ranks(ctx, steps ? seconds + seconds_now() - start : 0);
    }
    if (self.lacks_data) fail_for_data(&self);
    tear_down(&self);
    return steps > 1 ? seconds / (double)(steps - 1) : 0;
}

training_outcome fit(const training_run *run) {
    vg_context *ctx = run->ctx;
    trainer self = {.run = run};
    const int64_t first = self.first = self.saved = set_up(&self);
    catch_stop_signals();
    training_outcome outcome = {.done = first};
    const double start = seconds_now();
    train(&self, &outcome);
    outcome.seconds = seconds_now() - start;
    if (outcome.done > first)
        outcome.waiting = vg_loader_statistics(self.loader).waited_seconds / outcome.seconds;
    if (outcome.done < run->plan.steps && outcome.done > first && isatty(STDERR_FILENO) && leads(ctx))
        fputc('\n', stderr);
    if (outcome.done > 0) save_if_sound(&self, outcome.done, true);
    if (self.lacks_data) fail_for_data(&self);
    release_stop_signals();
    if (!outcome.signal) outcome.signal = (int)largest_of_ranks(ctx, stop_signal());

    tear_down(&self);
    return outcome;
}
