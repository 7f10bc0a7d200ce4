#include "fit.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "run_folder.h"
#include "run_log.h"

enum {
    SECONDS_BETWEEN_SAVES = 60,
    DICE_POINTS = 20,
    WARMUP_DIVISOR = 20,
    LOSS_MEMORY = 50,
    STEPS_PER_DICE_BATCH = 500
};

static volatile sig_atomic_t stop_signal;

static void ask_to_stop(int number) {
    stop_signal = number;
}

// A second signal of the same kind ends the process at once.
static void catch_signals(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

vg_tensor segmentation_loss(vg_tensor logits, vg_tensor labels) {
    vg_tensor dice = vg_soft_dice(logits, labels, NULL);
    return vg_add(dice, vg_cross_entropy(logits, labels, NULL));
}

static vg_optimizer *make_optimizer(const training_run *run) {
    const vg_plan *plan = &run->plan;
    vg_optimizer *optimizer = vg_adamw(run->ctx, vg_parameters(run->model), plan->learning_rate,
                                       plan->weight_decay == VG_ZERO ? 0 : plan->weight_decay, NULL);
    vg_schedule_cosine(optimizer, plan->steps,
                       &(vg_decay_options){.warmup_steps = plan->steps / WARMUP_DIVISOR});
    return optimizer;
}

static vg_loader *make_loader(const training_run *run, bool held_out) {
    vg_loader_options options = vg_plan_loading(&run->plan);
    options.spill_folder = run->folder;
    options.memory_limit = run->cache_bytes / 4 * (held_out ? 1 : 3);
    if (held_out) options.augmentation = (vg_augmentation){0};
    return vg_loader_create(held_out ? run->held_out : run->training, &options);
}

static double take_step(const training_run *run, vg_loader *loader, vg_optimizer *optimizer, int64_t step) {
    vg_scope scope = vg_scope_begin(run->ctx);
    vg_batch batch = vg_loader_batch(loader, step);
    vg_tensor loss = segmentation_loss(vg_forward(run->model, batch.images), batch.labels);
    double value = vg_item(loss);
    if (!isfinite(value))
        vg_fail(run->ctx, VG_ERROR_NAN, "the loss is %g at step %" PRId64 "; try a lower --rate", value,
                step + 1);
    vg_backward(loss);
    vg_optimizer_step(optimizer);
    vg_scope_end(scope);
    return value;
}

// On the same patches each time, and few enough to take about a hundredth of the run.
static double held_out_dice(const training_run *run, vg_loader *loader) {
    vg_class_score means[VG_MAX_CLASSES] = {0}, scores[VG_MAX_CLASSES];
    for (int64_t i = 0; i <= run->plan.steps / STEPS_PER_DICE_BATCH && vg_ok(run->ctx); i++) {
        vg_scope scope = vg_no_grad_begin(run->ctx);
        vg_batch batch = vg_loader_batch(loader, i);
        vg_score_mask(vg_argmax(vg_forward(run->model, batch.images), VG_AXES(1), false), batch.labels,
                      run->plan.classes, scores, &(vg_score_options){.no_distances = true});
        vg_accumulate_scores(means, scores, run->plan.classes);
        vg_scope_end(scope);
    }
    return vg_foreground_dice(means, run->plan.classes);
}

// The log goes first, so that it always reaches the checkpoint's step.
static void save(const training_run *run, const vg_optimizer *optimizer, const run_log *log, int64_t done) {
    char plan[VG_PLAN_BYTES];
    const char *metadata[] = {VG_PLAN_KEY, plan, RUN_KEY, run->identity, *run->base ? BASE_KEY : NULL,
                              run->base,   NULL};
    sync_log(log);
    vg_plan_to_json(run->ctx, &run->plan, plan, sizeof plan);
    vg_training_save(run->model, optimizer, done, run->checkpoint.text,
                     &(vg_save_options){.metadata = metadata});
    draw_curves(log, run->plan.steps);
}

training_outcome fit(const training_run *run) {
    vg_context *ctx = run->ctx;
    vg_optimizer *optimizer = make_optimizer(run);
    const int64_t steps = run->plan.steps;
    const int64_t first =
        run->resuming ? vg_training_load(run->model, optimizer, run->checkpoint.text, NULL) : 0;
    if (first > 0) fprintf(stderr, "resuming after step %" PRId64 "\n", first);
    vg_loader *loader = make_loader(run, false), *held_out = run->held_out ? make_loader(run, true) : NULL;
    run_log log = run->resuming ? open_log(ctx, run->folder, first) : (run_log){.ctx = ctx};
    catch_signals(ask_to_stop);

    // A new run has no log until its first step has shown that it can replace the old one.
    int64_t done = first;
    double start = seconds_now(), saved_at = start, recent_loss = 0;
    while (done < steps && (!stop_signal || !log.file) && vg_ok(ctx)) {
        double step_start = seconds_now();
        log_row row = {done + 1, .learning_rate = vg_optimizer_learning_rate(optimizer), .dice = NAN};
        row.loss = take_step(run, loader, optimizer, done++);
        row.seconds = seconds_now() - step_start;
        if (!log.file) {
            clear_run_folder(ctx, run->folder);
            log = open_log(ctx, run->folder, 0);
        }
        if (held_out && done * DICE_POINTS / steps > (done - 1) * DICE_POINTS / steps)
            row.dice = held_out_dice(run, held_out);
        append_row(&log, row);
        recent_loss += (row.loss - recent_loss) / fmin((double)(done - first), LOSS_MEMORY);
        if (vg_ok(ctx))
            show_progress(done, steps, recent_loss, (seconds_now() - start) / (double)(done - first));
        bool is_due =
            run->save_every ? done % run->save_every == 0 : seconds_now() - saved_at > SECONDS_BETWEEN_SAVES;
        if (is_due && done < steps) {
            save(run, optimizer, &log, done);
            saved_at = seconds_now();
        }
    }
    training_outcome outcome = {done, .seconds = seconds_now() - start};
    outcome.waiting = done > first ? vg_loader_statistics(loader).waited_seconds / outcome.seconds : 0;
    if (done < steps && done > first && isatty(STDERR_FILENO)) fputc('\n', stderr);
    save(run, optimizer, &log, done);
    catch_signals(SIG_DFL);
    outcome.signal = stop_signal;

    if (log.file) fclose(log.file);
    vg_loader_destroy(held_out);
    vg_loader_destroy(loader);
    vg_optimizer_destroy(optimizer);
    return outcome;
}
