// Trains a U-Net on labelled scans, scores it on the held-out ones, and saves its weights and one mask.
#include <inttypes.h>
#include <stdlib.h>

#include "patches.h"
#include "program.h"
#include "settings.h"

static void save_first_mask(vg_context *ctx, vg_module *model, const dataset *data, const settings *run) {
    const scan *subject = data->scans;
    while (!subject->held_out) subject++;
    uint8_t *mask = predict(ctx, model, data, subject, run->plan.patch);
    char name[sizeof subject->name + 16];
    snprintf(name, sizeof name, "%s_mask.nii.gz", subject->name);
    file_path path = path_in(run->out, name);
    if (vg_nifti_write(vg_from_data(ctx, VG_U8, vg_shape_from(3, subject->size), mask), path.text,
                       &subject->geometry))
        fprintf(stderr, "saved %s\n", path.text);
    free(mask);
}

// Each level halves the patch, and the last needs more than one voxel to normalise over.
static bool settle_patch(vg_context *ctx, const dataset *data, settings *run) {
    int64_t multiple = (int64_t)1 << (run->levels - 1), *patch = run->plan.patch;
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
            data->count - data->held_out, data->held_out, data->classes, run->plan.patch[0], run->plan.patch[1],
            run->plan.patch[2]);
    show_device(ctx);
    // Before training, so that a bad --out costs no run.
    make_folder(ctx, run->out);

    vg_seed(ctx, (uint64_t)run->plan.seed);
    vg_module *model = vg_unet(ctx, data->channels, data->classes,
                               &(vg_unet_options){.width = run->width, .levels = (int)run->levels});
    train(ctx, model, data, &run->plan);
    file_path path = path_in(run->out, "weights.safetensors");
    if (vg_module_save(model, path.text, NULL)) fprintf(stderr, "saved %s\n", path.text);
    save_first_mask(ctx, model, data, run);
    scores result = score(ctx, model, data, run->plan.patch);
    if (!vg_ok(ctx)) return;
    printf("dice");
    for (int64_t c = 1; c < data->classes; c++) printf(" %.4f", result.dice[c]);
    printf("\n");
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
    free_dataset(&data);
    return finish(ctx);
}
