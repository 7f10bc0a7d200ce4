// The training loop of `train` and `finetune`, with its checkpoints and its log.
#ifndef CLI_FIT_H
#define CLI_FIT_H

#include "model_file.h"

// The metadata key under which a checkpoint says what data it was trained on.
#define RUN_KEY "voxgrad.run"
// And, when finetuning, what model it started from.
#define BASE_KEY "voxgrad.base"

typedef struct training_run {
    vg_context *ctx;
    vg_plan plan;
    vg_module *model;
    assumptions assumed;             // about the model to finetune
    vg_dataset *training, *held_out; // the second may be NULL
    const char *folder;
    file_path checkpoint;
    bool resuming, lowers_rate; // the second if the plan's is below the checkpoint's
    bool replaces_other_folds;  // of a cross-validation, along with its own folder's run
    char identity[160];         // the text under RUN_KEY
    char base[128];             // and under BASE_KEY; empty for `train`
    int64_t save_every;         // steps; 0 for once a minute
    int64_t step_bytes;         // for a pass through the model,
    int64_t cache_bytes;        // and for preprocessed scans
} training_run;

typedef struct training_outcome {
    int64_t done;   // steps, with those before resuming
    double seconds; // of this process's steps,
    double waiting; // and the share of them spent waiting for data
    int signal;     // that stopped the run, or 0
} training_outcome;

// Trains until the plan's last step, a signal to stop or a case that cannot be read, and then saves a
// checkpoint. Unless it resumes, it clears the folder of an earlier run once its first step has succeeded.
training_outcome fit(const training_run *run);

// Collective: the seconds that a step takes, from a few that change no weight and write no file.
double time_trial_steps(const training_run *run);

#endif
