#include "settings.h"

#include <getopt.h>
#include <stdlib.h>

#include "program.h"

static const char usage[] =
    "usage: finetune_q4k [FOLDER] [options]\n"
    "Pretrains a U-Net on the scans in FOLDER, or on generated phantoms, and freezes it as Q4_K. Then adapts "
    "it\n"
    "with LoRA to other scans, with inverted contrast and thick slices.\n"
    "The last line of output is the mean Dice on such scans before and after finetuning.\n\n"
    "  --out DIR            where base.safetensors, base.gguf and adapter.safetensors go (finetune-output)\n"
    "  --fold K             the fold to hold out, as for train_unet (0)\n"
    "  --pretrain-steps N   (400, or 100 on phantoms)\n"
    "  --base FILE          skip pretraining, and start from the base.safetensors of an earlier run\n"
    "  --steps N            finetuning steps (300, or 80 on phantoms)\n"
    "  --rank N             of the adapters (2)\n"
    "  --rate X             peak learning rate of the finetuning (0.01)\n"
    "  --seed N             for the weights and the batches (0)\n"
    "  --compare            also finetune over the f32 base\n";

settings read_settings(int argc, char **argv) {
    static const struct option options[] = {{"out", 1, NULL, 'o'},
                                            {"fold", 1, NULL, 'f'},
                                            {"pretrain-steps", 1, NULL, 'p'},
                                            {"base", 1, NULL, 'b'},
                                            {"steps", 1, NULL, 'n'},
                                            {"rank", 1, NULL, 'k'},
                                            {"rate", 1, NULL, 'r'},
                                            {"seed", 1, NULL, 's'},
                                            {"compare", 0, NULL, 'c'},
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    const vg_plan usual = {.width = 16, .levels = 3, .batch = 2, .learning_rate = 1e-2};
    settings given = {.out = "finetune-output", .rank = 2, .pretraining = usual, .finetuning = usual};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'o': given.out = optarg; break;
        case 'f': given.fold = whole_number("--fold", 0, 1000000); break;
        case 'p': given.pretraining.steps = whole_number("--pretrain-steps", 1, INT32_MAX); break;
        case 'b': given.base = optarg; break;
        case 'n': given.finetuning.steps = whole_number("--steps", 1, INT32_MAX); break;
        case 'k': given.rank = whole_number("--rank", 1, 256); break;
        case 'r': given.finetuning.learning_rate = positive_number("--rate"); break;
        case 's': given.pretraining.seed = given.finetuning.seed = whole_number("--seed", 0, UINT32_MAX); break;
        case 'c': given.compare = true; break;
        case 'h': fputs(usage, stdout); exit(0);
        default: fputs(usage, stderr); exit(2);
        }
    }
    if (!*given.out) refuse("--out", "a folder", given.out);
    given.folder = last_argument(argc, argv, "at most one folder");
    if (!given.pretraining.steps) given.pretraining.steps = given.folder ? 400 : 100;
    if (!given.finetuning.steps) given.finetuning.steps = given.folder ? 300 : 80;
    return given;
}
