#include "settings.h"

#include <getopt.h>
#include <stdlib.h>

#include "program.h"

static const char usage[] =
    "usage: train_unet [FOLDER] [options]\n"
    "Trains a 3D U-Net on the scans in FOLDER/imagesTr and FOLDER/labelsTr, or on generated phantoms.\n"
    "The last line of output is the validation Dice of each foreground class.\n\n"
    "  --out DIR        where weights.safetensors and one mask are written (unet-output)\n"
    "  --fold K         the fold of folds.csv to hold out, or else which of every five cases (0)\n"
    "  --steps N        training steps (500, or 150 on phantoms)\n"
    "  --batch N        patches per step (2)\n"
    "  --patch DxHxW    patch size (the median scan, up to 64^3 voxels)\n"
    "  --width N        channels of the first level (16)\n"
    "  --levels N       resolution levels (3)\n"
    "  --rate X         peak learning rate of the one cycle (0.01)\n"
    "  --seed N         for the weights and the batches (0)\n";

settings read_settings(int argc, char **argv) {
    static const struct option options[] = {{"out", 1, NULL, 'o'},
                                            {"fold", 1, NULL, 'f'},
                                            {"steps", 1, NULL, 'n'},
                                            {"batch", 1, NULL, 'b'},
                                            {"patch", 1, NULL, 'p'},
                                            {"width", 1, NULL, 'w'},
                                            {"levels", 1, NULL, 'l'},
                                            {"rate", 1, NULL, 'r'},
                                            {"seed", 1, NULL, 's'},
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    settings given = {.out = "unet-output",
                      .plan = {.width = 16, .levels = 3, .batch = 2, .learning_rate = 1e-2}};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'o': given.out = optarg; break;
        case 'f': given.fold = whole_number("--fold", 0, 1000000); break;
        case 'n': given.plan.steps = whole_number("--steps", 1, INT32_MAX); break;
        case 'b': given.plan.batch = whole_number("--batch", 1, 4096); break;
        case 'p': read_patch(given.plan.patch); break;
        case 'w': given.plan.width = whole_number("--width", 1, 4096); break;
        case 'l': given.plan.levels = whole_number("--levels", 1, 8); break;
        case 'r': given.plan.learning_rate = positive_number("--rate"); break;
        case 's': given.plan.seed = whole_number("--seed", 0, UINT32_MAX); break;
        case 'h': fputs(usage, stdout); exit(0);
        default: fputs(usage, stderr); exit(2);
        }
    }
    if (!*given.out) refuse("--out", "a folder", given.out);
    given.folder = last_argument(argc, argv, "at most one folder");
    if (!given.plan.steps) given.plan.steps = given.folder ? 500 : 150;
    return given;
}
