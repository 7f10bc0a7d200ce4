#include "train_settings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checking.h"
#include "plan_text.h"

enum { UNSET_FOLD = NO_FOLD - 1 };

static const syntax train_syntax = {
    "DATA", 1, 1,
    "Trains a U-Net on DATA: a folder in the layout of the Decathlon or nnU-Net, or an .npz file.\n"
    "With --targets, trains a ResNet to give the class or the value of each scan in the folder DATA.\n"
    "What no option sets is chosen from the data. Ctrl-C saves a checkpoint and stops.",
    .examples = "  voxgrad train Task04_Hippocampus --fold 0 --out run\n"
                "  voxgrad train Task04_Hippocampus --fold 0 --out run --resume\n"
                "  voxgrad train Task04_Hippocampus --cross-validate --out folds\n"
                "  voxgrad train scans --targets diagnoses.csv --cross-validate --out folds\n"
                "  voxgrad train Task05_Prostate --time 30 --out run\n"
                "  mpirun -n 4 voxgrad train Task04_Hippocampus --fold 0 --out run\n"
                "  voxgrad train Task09_Spleen --fold all --out run --spacing 3x1.5x1.5 --window -57,164\n"};

static const syntax finetune_syntax = {
    "MODEL DATA", 2, 2,
    "Freezes MODEL as Q4_K, and trains low-rank adapters, its norms and its head on DATA. It keeps the "
    "model's\n"
    "patch and preprocessing, and gets a new head for another number of classes. Ctrl-C saves and stops.\n"
    "MODEL may be an ONNX file or a results folder of nnU-Net; the result holds its preprocessing.",
    .examples = "  voxgrad finetune run OtherScanner --out tuned\n"
                "  voxgrad finetune monai.onnx OtherScanner --out tuned --axes xyz --orientation RAS\n"
                "  voxgrad finetune nnUNetTrainer__nnUNetPlans__3d_fullres OtherScanner --out tuned --folds 0\n"
                "  voxgrad predict tuned scan.nii.gz --out masks\n"};

static void check_combination(const train_settings *given) {
    if (given->resume && given->overwrite) refuse("a run", "either --resume or --overwrite", "both");
    if (!given->out && !given->dry_run) refuse("a run", "--out RUN, or --dry-run", "neither");
    if (given->dry_run && (given->resume || given->cross_validate))
        refuse("--dry-run", "one new run", given->resume ? "--resume" : "--cross-validate");
    if (given->minutes > 0 && given->plan.steps) refuse("a run", "either --time or --steps", "both");
    if (given->targets.file && (given->residual || given->plan.deep_supervision))
        refuse("--targets", "no flags of a U-Net", given->residual ? "--residual" : "--deep-supervision");
    if (given->cross_validate && given->fold != UNSET_FOLD)
        refuse("a run", "either --cross-validate or --fold", "both");
    if (given->flips && strcmp(given->flips, "none") != 0 && given->flips[strspn(given->flips, "xyz")])
        refuse("--flips", "some of the letters xyz, or none", given->flips);
    check_model_flags(&given->feeding);
    char text[64];
    snprintf(text, sizeof text, "%g,%g", given->window[0], given->window[1]);
    if (given->window[0] >= given->window[1]) refuse("--window", "LOW below HIGH", text);
}

train_settings read_train_settings(int argc, char **argv, bool finetuning) {
    train_settings given = {
        .fold = UNSET_FOLD, .plan.seed = -1, .window = {NAN, NAN}, .precision = NO_PRECISION};
    vg_plan *plan = &given.plan;
    double gibibytes = 0;
    const flag shared[] = {
        {"out", "RUN", "the folder for the model, its checkpoint, log and pictures", .text = &given.out},
        {"fold", "K", "the fold to hold out, or \"all\" to train on every case (0)", .fold = &given.fold},
        {"cross-validate", "", "train a run for each fold, in RUN/fold_K, and sum up their scores",
         .on = &given.cross_validate},
        {"resume", "", "go on from RUN's checkpoint, or start if it has none", .on = &given.resume},
        {"overwrite", "", "replace the run in RUN", .on = &given.overwrite},
        {"steps", "N", "training steps", .whole = &plan->steps, 1, INT32_MAX},
        {"time", "MINUTES", "as many steps as fit, with the checks and the scores; for each fold",
         .positive = &given.minutes},
        {"dry-run", "", "print the plan with its time and memory, and write nothing", .on = &given.dry_run},
        {"deep-supervision", "", "train the coarser levels' heads too, as nnU-Net does",
         .on = &plan->deep_supervision},
        {"batch", "N", "patches per step, of all ranks together", .whole = &plan->batch, 1, 4096},
        {"patch", "DxHxW", "the size of a patch, in voxels along z, y and x or the model's axes",
         .patch = plan->patch},
        {"rate", "X", "the peak learning rate (0.005, or 0.003 for --targets); --resume may lower it",
         .positive = &plan->learning_rate},
        {"seed", "N", "for the weights and the batches (0)", .whole = &plan->seed, 0, INT64_MAX},
        {"classes", "N", "with the background (by dataset.json, or the labels)",
         .whole = &given.reading.classes, 2, VG_MAX_CLASSES},
        {"flips", "AXES", "to mirror: some of xyz, or none (x, unless classes have sides; xyz for --targets)",
         .text = &given.flips},
        {"no-augment", "", "leave the patches as they are in the scans", .on = &given.no_augment},
        {"precision", "NAME", "f32, tf32 or mixed (VOXGRAD_PRECISION, or mixed where a CPU gains by it)",
         .precision = &given.precision},
        {"memory", "GIB", "per rank; half for a step, a quarter for scans (the machine's)",
         .positive = &gibibytes},
        {"save-every", "N", "steps between checkpoints (once a minute)", .whole = &given.save_every, 1,
         INT32_MAX},
        {0}};
    const flag for_training[] = {
        {"width", "N", "channels of the first level (16)", .whole = &plan->width, 1, 4096},
        {"levels", "N", "that each halve all axes (levels that suit the voxels' shape)", .whole = &plan->levels,
         1, 8},
        {"residual", "", "a deeper encoder of residual blocks, as in nnU-Net's ResEnc presets",
         .on = &given.residual},
        {"spacing", "DxHxW", "the voxel size to resample to, in mm (the median)",
         .numbers = plan->preprocessing.spacing, .most = 3, .above_zero = true},
        {"window", "LOW,HIGH", "clip the first channel to this range, as for CT", .numbers = given.window,
         .most = 2},
        {0}};
    const flag for_finetuning[] = {{"rank", "N", "of the adapters (4)", .whole = &plan->lora_rank, 1, 256},
                                   {"float", "", "do not quantize the frozen weights", .on = &given.keep_float},
                                   {0}};
    syntax rules = finetuning ? finetune_syntax : train_syntax;
    rules.flags[0] = shared;
    rules.flags[1] = finetuning ? for_finetuning : for_training;
    const model_flag_table for_model = model_flag_rows(&given.feeding, false);
    const reading_flag_table for_reading = reading_flag_rows(&given.reading, false);
    rules.flags[2] = for_reading.rows;
    rules.flags[3] = finetuning ? for_model.rows : NULL;
    const target_flag_table for_targets = target_flag_rows(&given.targets);
    rules.flags[4] = for_targets.rows;
    arguments line = read_arguments(argc, argv, &rules);
    memcpy(given.feeding.patch, plan->patch, sizeof plan->patch);
    given.base = finetuning ? line.operands[0] : NULL;
    given.data = line.operands[line.count - 1];
    given.json = line.json;
    given.memory = gibibytes > 0 ? (int64_t)ldexp(fmin(fmax(gibibytes, 1e-6), 1e6), 30) : 0;
    check_combination(&given);
    check_target_flags(&given.targets);
    if (given.fold == UNSET_FOLD) given.fold = 0;
    return given;
}

static void override(int64_t *value, int64_t given) {
    if (given) *value = given;
}

void override_plan(const train_settings *given, vg_plan *plan) {
    const vg_plan *flags = &given->plan;
    apply_model_flags(&given->feeding, plan);
    override(&plan->width, flags->width);
    override(&plan->levels, flags->levels);
    override(&plan->lora_rank, flags->lora_rank);
    override(&plan->batch, flags->batch);
    override(&plan->steps, flags->steps);
    plan->deep_supervision |= flags->deep_supervision;
    if (flags->seed >= 0) plan->seed = flags->seed;
    if (given->precision != NO_PRECISION) plan->precision = (vg_precision)given->precision;
    if (flags->learning_rate > 0) plan->learning_rate = flags->learning_rate;
    if (!isnan(given->window[0]))
        plan->preprocessing.windows[0] =
            (vg_intensity_window){.low = given->window[0], .high = given->window[1]};
    if (given->no_augment)
        plan->augmentation = (vg_augmentation){.spatial_share = VG_ZERO, .intensity_share = VG_ZERO};
    for (int axis = 0; axis < 3; axis++) {
        if (flags->preprocessing.spacing[axis] != 0)
            plan->preprocessing.spacing[axis] = flags->preprocessing.spacing[axis];
        if (given->flips) plan->augmentation.flips[axis] = strchr(given->flips, axis_order_of(plan)[axis]);
    }
}
