// Trains a small 3D ResNet to tell two classes of shapes apart. It keeps the epoch that does best on the
// validation split, and scores the test split once.
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "augment.h"
#include "program.h"

enum { BATCH = 32, MIRRORINGS = 8 };

static const char usage[] =
    "usage: classify [FILE.npz] [options]\n"
    "Trains a 3D ResNet on a two-class MedMNIST file such as adrenalmnist3d_64.npz, or on generated shapes.\n"
    "The last line of output is the AUC on the test split.\n\n"
    "  --out DIR    where resnet.safetensors is written (classify-output)\n"
    "  --epochs N   (30, or 12 on generated shapes)\n"
    "  --seed N     for the weights and the batches (0)\n";

typedef struct settings {
    const char *file, *out;
    int64_t epochs, seed;
} settings;

static settings read_settings(int argc, char **argv) {
    static const struct option options[] = {
        {"out", 1, NULL, 'o'}, {"epochs", 1, NULL, 'n'}, {"seed", 1, NULL, 's'}, {"help", 0, NULL, 'h'}, {0}};
    settings given = {.out = "classify-output"};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'o': given.out = optarg; break;
        case 'n': given.epochs = whole_number("--epochs", 1, 1000000); break;
        case 's': given.seed = whole_number("--seed", 0, UINT32_MAX); break;
        case 'h': fputs(usage, stdout); exit(0);
        default: fputs(usage, stderr); exit(2);
        }
    }
    if (!*given.out) refuse("--out", "a folder", given.out);
    given.file = last_argument(argc, argv, "at most one file");
    if (!given.epochs) given.epochs = given.file ? 30 : 12;
    return given;
}

static int64_t batches_in(const split *data) {
    return (data->count + BATCH - 1) / BATCH;
}

// Takes the shapes in a random order, which wraps around to fill the last batch. Returns the mean loss.
static double train_epoch(vg_context *ctx, vg_module *model, vg_optimizer *optimizer, const split *data,
                          vg_rng *rng) {
    int64_t *order = allocate(ctx, data->count, sizeof *order);
    float *volumes = allocate(ctx, BATCH * VOXELS, sizeof *volumes), labels[BATCH];
    for (int64_t i = 0; order && i < data->count; i++) {
        int64_t other = vg_rng_int(rng, 0, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    vg_module_set_training(model, true);
    double losses = 0;
    for (int64_t step = 0; order && volumes && step < batches_in(data) && vg_ok(ctx); step++) {
        for (int64_t n = 0; n < BATCH; n++) {
            int64_t index = order[(step * BATCH + n) % data->count];
            augment(rng, data->volumes + index * VOXELS, volumes + n * VOXELS);
            labels[n] = data->labels[index];
        }
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor logits =
            vg_forward(model, vg_from_data(ctx, VG_F32, VG_SHAPE(BATCH, 1, SIDE, SIDE, SIDE), volumes));
        vg_tensor loss = vg_binary_cross_entropy_with_logits(
            logits, vg_from_data(ctx, VG_F32, VG_SHAPE(BATCH, 1), labels), NULL);
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        losses += vg_item(loss);
        vg_scope_end(scope);
    }
    free(order);
    free(volumes);
    return losses / (double)batches_in(data);
}

// The sum of the logits over all mirror images.
static vg_tensor predict(vg_module *model, vg_tensor volumes) {
    vg_tensor total = vg_forward(model, volumes);
    for (int i = 1; i < MIRRORINGS; i++) {
        volumes = vg_flip(volumes, VG_AXES(i % 2 ? 2 : i % 4 ? 3 : 4)); // a Gray code visits each once
        total = vg_add(total, vg_forward(model, volumes));
    }
    return total;
}

static double auc_on(vg_context *ctx, vg_module *model, const split *data) {
    double *scores = allocate(ctx, data->count, sizeof *scores);
    if (!scores) return NAN;
    vg_module_set_training(model, false);
    for (int64_t first = 0; first < data->count; first += BATCH) {
        int64_t count = data->count - first < BATCH ? data->count - first : BATCH;
        vg_scope scope = vg_no_grad_begin(ctx);
        vg_tensor volumes =
            vg_from_data(ctx, VG_F32, VG_SHAPE(count, 1, SIDE, SIDE, SIDE), data->volumes + first * VOXELS);
        vg_read(predict(model, volumes), VG_F64, scores + first, count);
        vg_scope_end(scope);
    }
    vg_scope scope = vg_scope_begin(ctx);
    double auc = vg_auc(vg_from_data(ctx, VG_F64, VG_SHAPE(data->count), scores),
                        vg_from_data(ctx, VG_U8, VG_SHAPE(data->count), data->labels));
    vg_scope_end(scope);
    free(scores);
    return auc;
}

static void train_and_score(vg_context *ctx, const split splits[SPLITS], const settings *run) {
    vg_seed(ctx, (uint64_t)run->seed);
    vg_module *model = vg_resnet(
        ctx, 1, 1,
        &(vg_resnet_options){.width = 16, .blocks = {1, 1, 1}, .stem_kernel = {5, 5, 5}, .no_max_pool = true});
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 3e-3, 5e-2, NULL);
    vg_optimizer_set_group(optimizer, vg_select_parameters(model, "*bn*|*downsample.1|*.bias"),
                           &(vg_group_options){.weight_decay = VG_ZERO});
    int64_t steps = run->epochs * batches_in(&splits[TRAINING]);
    vg_schedule_cosine(optimizer, steps, &(vg_decay_options){.warmup_steps = steps / 20});

    file_path weights = path_in(run->out, "resnet.safetensors");
    double best_auc = -1, start = seconds_now();
    int64_t best_epoch = 0;
    for (int64_t epoch = 1; epoch <= run->epochs && vg_ok(ctx); epoch++) {
        vg_rng rng = {.seed = (uint64_t)run->seed, .stream = (uint64_t)epoch};
        double loss = train_epoch(ctx, model, optimizer, &splits[TRAINING], &rng);
        if (!isfinite(loss)) vg_fail(ctx, VG_ERROR_ARGUMENT, "the loss is %g in epoch %" PRId64, loss, epoch);
        fprintf(stderr, "epoch %" PRId64 "/%" PRId64 "  loss %.4f  %.0f s", epoch, run->epochs, loss,
                seconds_now() - start);
        // A small validation split would now and then favour an early epoch by luck.
        if (2 * epoch > run->epochs) {
            double auc = auc_on(ctx, model, &splits[VALIDATION]);
            fprintf(stderr, "  validation AUC %.4f", auc);
            if (auc >= best_auc && vg_module_save(model, weights.text, NULL))
                best_auc = auc, best_epoch = epoch;
        }
        fputc('\n', stderr);
    }
    vg_module_load(model, weights.text, NULL);
    double auc = auc_on(ctx, model, &splits[TEST]);
    if (vg_ok(ctx))
        printf("epoch %" PRId64 " has the best validation AUC, %.4f\nauc %.4f\n", best_epoch, best_auc, auc);
}

int main(int argc, char **argv) {
    settings run = read_settings(argc, argv);
    vg_context *ctx = vg_context_create(NULL);
    split splits[SPLITS] = {0};
    if (run.file)
        load_npz(ctx, run.file, splits);
    else
        make_shapes(ctx, splits);
    if (vg_ok(ctx)) make_folder(ctx, run.out);
    if (vg_ok(ctx)) {
        fprintf(stderr, "%" PRId64 " shapes to train on, %" PRId64 " to validate, %" PRId64 " to test; ",
                splits[TRAINING].count, splits[VALIDATION].count, splits[TEST].count);
        show_device(ctx);
        train_and_score(ctx, splits, &run);
    }
    free_splits(splits);
    return finish(ctx);
}
