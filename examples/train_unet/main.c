// Trains a U-Net on labelled scans, scores it on the held-out ones, and saves its weights and one mask.
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "patches.h"
#include "settings.h"

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// One line that keeps changing on a terminal, twenty lines elsewhere.
static void show_progress(int64_t done, int64_t steps, double loss, double seconds) {
    bool terminal = isatty(STDERR_FILENO);
    if (!terminal && done * 20 / steps == (done - 1) * 20 / steps) return;
    fprintf(stderr, "%sstep %" PRId64 "/%" PRId64 "  loss %.4f  %.0f ms/step  %.0f s left%s",
            terminal ? "\r\033[K" : "", done, steps, loss, 1e3 * seconds / (double)done,
            seconds * (double)(steps - done) / (double)done, terminal && done < steps ? "" : "\n");
}

static void train(vg_context *ctx, vg_module *model, const dataset *data, const settings *run) {
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), run->learning_rate, 1e-2, NULL);
    vg_schedule_one_cycle(optimizer, run->steps, NULL);
    double start = seconds_now(), recent_loss = 0;
    for (int64_t step = 0; step < run->steps && vg_ok(ctx); step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_rng rng = {.seed = (uint64_t)run->seed, .stream = (uint64_t)step};
        batch examples = draw_batch(ctx, data, &rng, run->batch, run->patch);
        vg_tensor logits = vg_forward(model, examples.images);
        vg_tensor loss = vg_add(vg_soft_dice(logits, examples.labels, NULL),
                                vg_cross_entropy(logits, examples.labels, NULL));
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        recent_loss += (vg_item(loss) - recent_loss) / fmin((double)step + 1, 20);
        vg_scope_end(scope);
        if (!isfinite(recent_loss))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "the loss is %g at step %" PRId64 "; try a lower --rate",
                    recent_loss, step + 1);
        else
            show_progress(step + 1, run->steps, recent_loss, seconds_now() - start);
    }
    vg_optimizer_destroy(optimizer);
}

static void save_mask(vg_context *ctx, const scan *subject, const uint8_t *mask, const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s_mask.nii.gz", folder, subject->name);
    vg_tensor volume = vg_from_data(ctx, VG_U8, vg_shape_from(3, subject->size), mask);
    if (vg_nifti_write(volume, path, &subject->geometry)) fprintf(stderr, "saved %s\n", path);
    vg_release(volume);
}

// Prints each class's Dice, averaged over the held-out scans. A scan that neither has nor is given a class
// says nothing about it.
static void validate(vg_context *ctx, vg_module *model, const dataset *data, const settings *run) {
    double dice_sums[UINT8_MAX + 1] = {0}, scored[UINT8_MAX + 1] = {0};
    bool saved = false;
    for (const scan *subject = data->scans; subject < data->scans + data->count; subject++) {
        uint8_t *mask = subject->held_out ? predict(ctx, model, data, subject, run->patch) : NULL;
        if (!mask) continue;
        double overlap[UINT8_MAX + 1] = {0}, sizes[UINT8_MAX + 1] = {0};
        for (int64_t i = 0; i < volume_of(subject->size); i++) {
            overlap[mask[i]] += mask[i] == subject->labels[i];
            sizes[mask[i]]++;
            sizes[subject->labels[i]]++;
        }
        for (int64_t c = 1; c < data->classes; c++) {
            dice_sums[c] += sizes[c] > 0 ? 2 * overlap[c] / sizes[c] : 0;
            scored[c] += sizes[c] > 0;
        }
        if (!saved) save_mask(ctx, subject, mask, run->out);
        saved = true;
        free(mask);
    }
    if (!vg_ok(ctx)) return;
    printf("dice");
    for (int64_t c = 1; c < data->classes; c++) printf(" %.4f", scored[c] > 0 ? dice_sums[c] / scored[c] : NAN);
    printf("\n");
    if (fflush(stdout) != 0 || ferror(stdout))
        vg_fail(ctx, VG_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
}

// Makes its missing parents too.
static void make_folder(vg_context *ctx, const char *folder) {
    char inside[PATH_MAX];
    snprintf(inside, sizeof inside, "%s/.", folder);
    bool made = true;
    for (char *slash = inside; made && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        made = mkdir(inside, 0777) == 0 || errno == EEXIST;
        *slash = '/';
    }
    if (!made || access(inside, W_OK) != 0)
        vg_fail(ctx, VG_ERROR_IO, "cannot write to folder %s: %s", folder, strerror(errno));
}

// Each level halves the patch, and the last needs more than one voxel to normalise over.
static bool settle_patch(vg_context *ctx, const dataset *data, settings *run) {
    int64_t multiple = (int64_t)1 << (run->levels - 1), *patch = run->patch;
    if (!patch[0]) choose_patch(data, multiple, patch);
    if (patch[0] % multiple || patch[1] % multiple || patch[2] % multiple ||
        volume_of(patch) == multiple * multiple * multiple)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "--levels %" PRId64 " needs a --patch whose sides are multiples of %" PRId64
                ", one of them at least %" PRId64 ", but it is %" PRId64 "x%" PRId64 "x%" PRId64,
                run->levels, multiple, 2 * multiple, patch[0], patch[1], patch[2]);
    return vg_ok(ctx);
}

static void train_and_score(vg_context *ctx, const dataset *data, settings *run) {
    if (!settle_patch(ctx, data, run)) return;
    fprintf(stderr,
            "%" PRId64 " scans to train on, %" PRId64 " held out; %" PRId64 " classes; patches of %" PRId64
            "x%" PRId64 "x%" PRId64 "; ",
            data->count - data->held_out, data->held_out, data->classes, run->patch[0], run->patch[1],
            run->patch[2]);
    if (strcmp(vg_device_name(ctx), "cuda") == 0)
        fprintf(stderr, "cuda (%s)\n", vg_device_note(ctx));
    else
        fprintf(stderr, "%s (%s), %d threads\n", vg_device_name(ctx), vg_isa_name(ctx), vg_thread_count(ctx));
    // Before training, so that a bad --out costs no run.
    make_folder(ctx, run->out);

    vg_seed(ctx, (uint64_t)run->seed);
    vg_module *model = vg_unet(ctx, data->channels, data->classes,
                               &(vg_unet_options){.width = run->width, .levels = (int)run->levels});
    train(ctx, model, data, run);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/weights.safetensors", run->out);
    if (vg_module_save(model, path)) fprintf(stderr, "saved %s\n", path);
    validate(ctx, model, data, run);
}

int main(int argc, char **argv) {
    settings run = read_settings(argc, argv);
    vg_context *ctx = vg_context_create(NULL);
    dataset data = {0};
    if (run.folder)
        load_decathlon(ctx, &data, run.folder, run.fold);
    else
        make_phantoms(ctx, &data);
    if (vg_ok(ctx)) train_and_score(ctx, &data, &run);

    bool ok = vg_ok(ctx);
    if (!ok) fprintf(stderr, "train_unet: %s\n", vg_error_message(ctx));
    free_dataset(&data);
    vg_context_destroy(ctx);
    return ok ? 0 : 1;
}
