// Pretrains a U-Net, freezes it as Q4_K, and adapts it to scans that it fails on with LoRA, norms and head.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "settings.h"

// Every convolution but the head. Norms are no such layers, so they go on training.
static const char *const body = "down|up|merge";

static int64_t file_bytes(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : 0;
}

static void report_dice(vg_context *ctx, const char *title, double dice) {
    if (vg_ok(ctx)) printf("%-44s %.4f\n", title, dice);
    fflush(stdout);
}

static vg_module *new_unet(vg_context *ctx, const vg_plan *plan, const char *weights) {
    vg_module *model = vg_plan_model(ctx, plan);
    if (weights) vg_module_load(model, weights, NULL);
    return model;
}

static double finetune(vg_context *ctx, vg_module *model, task shifted, const settings *run) {
    vg_seed(ctx, (uint64_t)run->finetuning.seed + 1);
    vg_lora_add(model, body, &(vg_lora_options){.rank = run->rank});
    train(ctx, model, shifted.training, &run->finetuning);
    return mean_dice(model, shifted.held_out, &run->finetuning);
}

// Compares the blocks in memory with those that were saved before finetuning.
static void check_base_is_unchanged(vg_context *ctx, vg_module *model, const vg_quantize_report *report,
                                    const char *path) {
    vg_gguf *file = vg_gguf_open(ctx, path);
    for (int64_t i = 0; report && i < report->count; i++) {
        const vg_quantized_layer *layer = &report->layers[i];
        char *blocks = allocate(ctx, 2 * layer->bytes, 1);
        if (blocks && vg_q4k_read_blocks(vg_parameter(model, layer->name), blocks, layer->bytes) &&
            vg_q4k_read_blocks(vg_gguf_read(file, layer->name), blocks + layer->bytes, layer->bytes) &&
            memcmp(blocks, blocks + layer->bytes, (size_t)layer->bytes) != 0)
            vg_fail(ctx, VG_ERROR_VERIFY, "finetuning changed %s", layer->name);
        free(blocks);
    }
    vg_gguf_close(file);
}

static void run_example(vg_context *ctx, task original, task shifted, const settings *run) {
    file_path f32_base = path_in(run->out, "base.safetensors"), q4k_base = path_in(run->out, "base.gguf"),
              adapter = path_in(run->out, "adapter.safetensors");
    const vg_plan *plan = &run->pretraining;
    vg_seed(ctx, (uint64_t)run->pretraining.seed);
    vg_module *model = new_unet(ctx, plan, run->base);
    if (!run->base) train(ctx, model, original.training, &run->pretraining);
    vg_module_save(model, f32_base.text, NULL);
    report_dice(ctx, "original scans, f32", mean_dice(model, original.held_out, plan));

    const vg_quantize_report *report = vg_module_quantize(model, body, NULL);
    vg_quantize_report_print(report, stdout);
    char description[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, plan, description, sizeof description);
    vg_module_save(model, q4k_base.text,
                   &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, description, NULL}});
    report_dice(ctx, "original scans, Q4_K", mean_dice(model, original.held_out, plan));

    double before = mean_dice(model, shifted.held_out, plan);
    report_dice(ctx, "shifted scans, Q4_K", before);
    double after = finetune(ctx, model, shifted, run);
    report_dice(ctx, "shifted scans, finetuned over Q4_K", after);
    vg_lora_save(model, adapter.text, NULL);
    check_base_is_unchanged(ctx, model, report, q4k_base.text);
    if (run->compare)
        report_dice(ctx, "shifted scans, finetuned over f32",
                    finetune(ctx, new_unet(ctx, plan, f32_base.text), shifted, run));
    if (!vg_ok(ctx)) return;
    printf("bytes on disk: %" PRId64 " in f32, %" PRId64 " in Q4_K, %" PRId64 " for the adapter\n",
           file_bytes(f32_base.text), file_bytes(q4k_base.text), file_bytes(adapter.text));
    printf("dice %.4f %.4f\n", before, after);
}

int main(int argc, char **argv) {
    settings run = read_settings(argc, argv);
    vg_context *ctx = vg_context_create(NULL);
    task original = open_task(ctx, run.folder, run.fold, &run.pretraining);
    task shifted = split_off_shifted_task(ctx, &original);
    vg_plan asked = run.finetuning;
    run.finetuning = run.pretraining;
    run.finetuning.steps = asked.steps;
    run.finetuning.learning_rate = asked.learning_rate;
    if (vg_ok(ctx)) make_folder(ctx, run.out);
    if (vg_ok(ctx)) {
        fprintf(stderr, "%" PRId64 " scans to pretrain on, %" PRId64 " to finetune on, %" PRId64 " held out; ",
                vg_dataset_count(original.training), vg_dataset_count(shifted.training),
                vg_dataset_count(original.held_out));
        show_device(ctx);
        run_example(ctx, original, shifted, &run);
    }
    return finish(ctx);
}
