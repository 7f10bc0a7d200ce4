// Imports a network for segmentation, freezes it as Q4_K, and adapts it with LoRA to scans that it fails on:
// those of finetune_q4k, with inverted contrast and thick slices.
#include <stdlib.h>
#include <string.h>

#include "training.h"

static const char usage[] =
    "usage: finetune_onnx MODEL.onnx AXES FOLDER TUNED.gguf [STEPS]\n"
    "MODEL takes z-scores, in patches of the size that it declares. AXES is the order in which it takes a "
    "scan's\n"
    "axes: xyz if it is from MONAI. FOLDER has labelled scans like those of its training. STEPS is 300.\n"
    "Prints the mean Dice on held-out shifted scans before and after finetuning.\n";

int main(int argc, char **argv) {
    char *rest = "";
    int64_t steps = argc == 6 ? strtoll(argv[5], &rest, 10) : 300;
    if (argc < 5 || argc > 6 || strlen(argv[2]) != 3 || *rest || steps < 1) {
        fputs(usage, stderr);
        return 2;
    }
    vg_context *ctx = vg_context_create(NULL);

    // The file holds no preprocessing, so the plan states it. The import adds the channels, patch and classes.
    vg_plan plan = {.preprocessing.keep_orientation = true, .steps = steps, .batch = 2, .learning_rate = 2e-2};
    memcpy(plan.preprocessing.axis_order, argv[2], 3);
    vg_module *model = vg_plan_import(ctx, argv[1], &plan);
    task original = open_task(ctx, argv[3], 0, &plan);
    task shifted = split_off_shifted_task(ctx, &original);

    // The head, the norms and whatever else is not in the body go on training as they are.
    const char *body = vg_onnx_body(model);
    vg_module_quantize(model, body, NULL);
    double before = mean_dice(model, shifted.held_out, &plan);
    plan.lora_rank = 8;
    vg_lora_add(model, body, &(vg_lora_options){.rank = plan.lora_rank});
    train(ctx, model, shifted.training, &plan);
    double after = mean_dice(model, shifted.held_out, &plan);

    // The result holds the network and the plan, so vg_plan_load and the command need nothing else.
    char text[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, &plan, text, sizeof text);
    if (vg_module_save(model, argv[4],
                       &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}}))
        printf("dice %.4f %.4f\n", before, after);
    return finish(ctx);
}
