// What the examples of segmentation share: their data, their training loop and their score.
#ifndef EXAMPLES_TRAINING_H
#define EXAMPLES_TRAINING_H

#include "program.h"

typedef struct task {
    vg_dataset *training, *held_out;
} task;

// Noisy volumes, each with a bright ball (class 1) and a dark box (class 2).
vg_dataset *make_phantoms(vg_context *ctx);

// Opens and checks the folder, or makes phantoms if it is NULL, and fills in what the plan leaves open.
task open_task(vg_context *ctx, const char *folder, int64_t fold, vg_plan *plan);

// Moves every third training scan from `original` to the task that it returns, which also has the held-out
// ones. There, contrast is inverted and slices are three times as thick.
task split_off_shifted_task(vg_context *ctx, task *original);

// Trains the parameters that are not frozen, on soft Dice plus cross-entropy with AdamW over one cycle.
void train(vg_context *ctx, vg_module *model, const vg_dataset *scans, const vg_plan *plan);

// Labels whole scans, and gives the mean Dice of the foreground classes.
double mean_dice(vg_module *model, const vg_dataset *scans, const vg_plan *plan);

#endif
