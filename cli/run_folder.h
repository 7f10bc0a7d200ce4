// The folder of a training run, and the models in it.
#ifndef CLI_RUN_FOLDER_H
#define CLI_RUN_FOLDER_H

#include "program.h"

bool exists(const char *path);
bool is_folder(const char *path);

// Fails if the file exists, unless it may be overwritten.
bool check_replaceable(vg_context *ctx, const char *path, bool overwrite);

// Makes the folder and locks it until the process ends. Fails if another process has it, or if it holds a run
// that may not be `reused`.
void claim_run_folder(vg_context *ctx, const char *folder, bool reused);

// True if the folder has a model or a checkpoint.
bool holds_weights(const char *folder);

// Removes what an earlier run wrote, and nothing else.
void clear_run_folder(vg_context *ctx, const char *folder);

// The path itself, or a run's finished model.
file_path find_model(vg_context *ctx, const char *path);

// Saves the weights with their plan.
bool save_model(vg_context *ctx, vg_module *model, const vg_plan *plan, const char *path);

#endif
