// The folder of a training run, and the models in it.
#ifndef CLI_RUN_FOLDER_H
#define CLI_RUN_FOLDER_H

#include "paths.h"

// Fails if the file exists, unless it may be overwritten.
bool check_replaceable(vg_context *ctx, const char *path, bool overwrite);

// The same for a model that is made from the one at `source`, which it may never replace.
void check_model_output(vg_context *ctx, const char *source, const char *out, bool overwrite);

// Makes the folder and locks it until the process ends. Fails if another process has it, if its log.csv is not
// a run's, or if it holds a run that may not be `reused`.
void claim_run_folder(vg_context *ctx, const char *folder, bool reused);

// The name of a file that an earlier run saved in the folder; NULL if it left at most its log.
const char *saved_file_in(const char *folder);

// True if the folder has a model or a checkpoint.
bool holds_weights(const char *folder);

// Removes what an earlier run wrote, and nothing else.
void clear_run_folder(vg_context *ctx, const char *folder);

// The path itself, or a run's finished model.
file_path find_model(vg_context *ctx, const char *path);

// Saves the weights with their plan.
bool save_model(vg_context *ctx, vg_module *model, const vg_plan *plan, const char *path);

#endif
