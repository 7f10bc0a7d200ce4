#include "fit.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch.h"
#include "regions.h"
#include "run_folder.h"
#include "run_log.h"
#include "signals.h"

enum {
    SECONDS_BETWEEN_SAVES = 60,
    DICE_POINTS = 20,

    LOSS_MEMORY = 50,
    DICE_BATCH = 2,
    SAMPLES_PER_DICE_BATCH = 1000
};

static vg_tensor class_loss(vg_tensor logits, vg_tensor labels, bool over_batch) {
    vg_tensor dice = vg_soft_dice_loss(logits, labels, &(vg_soft_dice_loss_options){.over_batch = over_batch});
    return vg_add(dice, vg_cross_entropy(logits, labels, NULL));
}

vg_tensor segmentation_loss(vg_tensor logits, vg_tensor labels) {
    return class_loss(logits, labels, false);
}

static bool trains_on_slices(const vg_plan *plan) {
    return plan->architecture && plan->patch[0] == 1;
}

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
} trainer;

// Labels that a GPU had sliced would be checked there, and the backward pass would wait for the answer.
static vg_tensor slice_labels_on_host(vg_context *ctx, vg_tensor labels, int64_t first, int64_t end) {
    vg_shape shape = vg_shape_of(labels);
    int64_t count = vg_numel(labels);
    uint8_t *values = allocate(ctx, count, 1);
    vg_tensor slice = VG_NONE;
    if (values && vg_read(labels, VG_U8, values, count)) {
        int64_t per_sample = count / shape.dims[0];
        shape.dims[0] = end - first;
        slice = vg_from_data(ctx, VG_U8, shape, values + first * per_sample);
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
    vg_tensor logits = vg_forward(self->run->model, batch.images);
    // Most slices lack a class, and their own Dice would hardly count false positives of it.
    const bool over_batch = trains_on_slices(plan);
    return plan->sigmoid ? region_loss(plan, logits, batch.labels, over_batch)
                         : class_loss(logits, batch.labels, over_batch);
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

// A step that diverges has spoiled the weights in memory by the time that it is noticed. Its error keeps them
// out of the run's folder, since nothing is saved or logged while an error is recorded.
static double take_step(const trainer *self, int64_t step) {
    vg_context *ctx = self->run->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    vg_batch batch = vg_loader_batch(self->loader, step);
    int64_t samples = vg_shape_of(batch.images).dims[0], most = patches_per_pass(self->run);
    // The two ways round differently, and a cpu, which never waits, has no use for a second one.
    bool at_once = vg_device_memory(ctx) > 0 && vg_rank_count(ctx) == 1 && samples <= most;
    double value = at_once ? step_at_once(self, batch, samples) : step_in_parts(self, batch, samples, most);
    if (!isfinite(value))
        vg_fail(ctx, VG_ERROR_NAN, "the loss is %g at step %" PRId64 "; try a lower --rate", value, step + 1);
    vg_scope_end(scope);
    return value;
}

// On the same patches each time, and few enough to take about a hundredth of the run.
static double held_out_dice(const training_run *run, vg_loader *loader) {
    const vg_plan *plan = &run->plan;
    vg_portion own = vg_own_portion(run->ctx, 1 + plan->steps * plan->batch / SAMPLES_PER_DICE_BATCH);
    const int64_t count = vg_plan_outputs(plan) + plan->sigmoid; // with a place for the background
    vg_class_score means[VG_MAX_CLASSES] = {0}, *scores = allocate(run->ctx, own.count * count, sizeof *scores);
    for (int64_t i = 0; i < own.count && vg_ok(run->ctx); i++) {
        vg_scope scope = vg_no_grad_begin(run->ctx);
        vg_batch batch = vg_loader_batch(loader, own.first + i);
        vg_tensor logits = vg_forward(run->model, batch.images);
        if (plan->sigmoid)
            score_regions(plan, logits, batch.labels, scores + i * count);
        else
            vg_score_mask(vg_argmax(logits, VG_AXES(1), false), batch.labels, count, scores + i * count,
                          &(vg_score_options){.no_distances = true});
        vg_scope_end(scope);
    }
    vg_ranks_mean_scores(run->ctx, scores, own.count, count, means);
    free(scores);
    return vg_foreground_dice(means, count);
}

// The log goes first, so that it always reaches the checkpoint's step.
static void save(const trainer *self, int64_t done) {
    const training_run *run = self->run;
    if (!leads(run->ctx)) return;
    char plan[VG_MAX_PLAN_BYTES];
    const char *metadata[] = {VG_PLAN_KEY, plan, RUN_KEY, run->identity, *run->base ? BASE_KEY : NULL,
                              run->base,   NULL};
    sync_log(&self->log);
    vg_plan_to_json(run->ctx, &run->plan, plan, sizeof plan);
    vg_training_save(run->model, self->optimizer, done, run->checkpoint.text,
                     &(vg_save_options){.metadata = metadata});
    draw_curves(&self->log, run->plan.steps);
}

// A new run has no log until its first step has shown that it can replace the old one.
static void log_step(trainer *self, log_row row) {
    vg_context *ctx = self->run->ctx;
    if (!leads(ctx)) return;
    if (!self->log.file) {
        clear_run_folder(ctx, self->run->folder);
        self->log = open_log(ctx, self->run->folder, 0);
    }
    append_row(&self->log, row);
}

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
    self->log = run->resuming && leads(ctx) ? open_log(ctx, run->folder, first) : (run_log){.ctx = ctx};
    return first;
}

training_outcome fit(const training_run *run) {
    vg_context *ctx = run->ctx;
    trainer self = {.run = run};
    const int64_t first = set_up(&self), steps = run->plan.steps;
    catch_stop_signals();
    training_outcome outcome = {.done = first};
    double start = seconds_now(), saved_at = start, first_ended = start, recent_loss = 0;
    while (outcome.done < steps && !outcome.signal && vg_ok(ctx)) {
        double step_start = seconds_now();
        int64_t done = ++outcome.done;
        log_row row = {done, .learning_rate = vg_optimizer_learning_rate(self.optimizer), .dice = NAN};
        row.loss = take_step(&self, done - 1);
        row.seconds = seconds_now() - step_start;
        if (self.held_out && done * DICE_POINTS / steps > (done - 1) * DICE_POINTS / steps)
            row.dice = held_out_dice(run, self.held_out);
        // A signal may have reached only some of the ranks.
        outcome.signal = (int)largest_of_ranks(ctx, stop_signal());
        log_step(&self, row);
        warn_about_device(ctx);
        recent_loss += (row.loss - recent_loss) / fmin((double)(done - first), LOSS_MEMORY);
        // The first step may compile kernels, so it does not count towards the pace of the others.
        if (done == first + 1) first_ended = seconds_now();
        double pace =
            done == first + 1 ? row.seconds : (seconds_now() - first_ended) / (double)(done - first - 1);
        if (vg_ok(ctx) && leads(ctx)) show_progress(done, steps, recent_loss, pace);
        bool is_due =
            run->save_every ? done % run->save_every == 0 : seconds_now() - saved_at > SECONDS_BETWEEN_SAVES;
        if (is_due && done < steps) {
            save(&self, done);
            saved_at = seconds_now();
        }
    }
    outcome.seconds = seconds_now() - start;
    if (outcome.done > first)
        outcome.waiting = vg_loader_statistics(self.loader).waited_seconds / outcome.seconds;
    if (outcome.done < steps && outcome.done > first && isatty(STDERR_FILENO) && leads(ctx))
        fputc('\n', stderr);
    save(&self, outcome.done);
    release_stop_signals();
    if (!outcome.signal) outcome.signal = (int)largest_of_ranks(ctx, stop_signal());

    if (self.log.file) fclose(self.log.file);
    vg_loader_destroy(self.held_out);
    vg_loader_destroy(self.loader);
    vg_replica_destroy(self.replica);
    vg_optimizer_destroy(self.optimizer);
    return outcome;
}
