// Trains a U-Net on labelled scans, scores it on the held-out ones, and saves its weights and one mask.
#include <inttypes.h>

#include "settings.h"

static void save_first_mask(vg_context *ctx, vg_module *model, const vg_dataset *scans,
                            const vg_predict_options *options, const char *folder) {
    char name[NAME_MAX + 16];
    snprintf(name, sizeof name, "%s_mask.nii.gz", vg_dataset_name(scans, 0));
    file_path path = path_in(folder, name);
    vg_scan scan = vg_dataset_read(ctx, scans, 0);
    if (vg_nifti_write(vg_predict(model, scan.image, &scan.geometry, options), path.text, &scan.geometry))
        fprintf(stderr, "saved %s\n", path.text);
}

static void train_and_score(vg_context *ctx, task data, const vg_plan *plan, const char *out) {
    fprintf(stderr,
            "%" PRId64 " scans to train on, %" PRId64 " held out; %" PRId64 " classes; patches of %" PRId64
            "x%" PRId64 "x%" PRId64 "; ",
            vg_dataset_count(data.training), vg_dataset_count(data.held_out), plan->classes, plan->patch[0],
            plan->patch[1], plan->patch[2]);
    show_device(ctx);
    // Before training, so that a bad --out costs no run.
    make_folder(ctx, out);

    vg_seed(ctx, (uint64_t)plan->seed);
    vg_module *model = vg_plan_model(ctx, plan);
    train(ctx, model, data.training, plan);
    char description[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, plan, description, sizeof description);
    file_path path = path_in(out, "weights.safetensors");
    if (vg_module_save(model, path.text,
                       &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, description, NULL}}))
        fprintf(stderr, "saved %s\n", path.text);

    vg_predict_options options = vg_plan_prediction(plan);
    save_first_mask(ctx, model, data.held_out, &options, out);
    vg_class_score means[VG_MAX_CLASSES];
    if (!vg_evaluate(model, data.held_out, plan->classes, means, &options)) return;
    printf("dice");
    for (int64_t c = 1; c < plan->classes; c++) printf(" %.4f", means[c].dice);
    printf("\n");
}

int main(int argc, char **argv) {
    settings run = read_settings(argc, argv);
    vg_context *ctx = vg_context_create(NULL);
    task data = open_task(ctx, run.folder, run.fold, &run.plan);
    if (vg_ok(ctx)) train_and_score(ctx, data, &run.plan, run.out);
    return finish(ctx);
}
