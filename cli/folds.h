// What --fold means to `predict` and `evaluate`: the cases that `train` held out.
#ifndef CLI_FOLDS_H
#define CLI_FOLDS_H

#include "program.h"

// The training folder if the path is its `part`, "imagesTr" or "labelsTr"; else the path itself.
file_path training_folder(const char *path, const char *part);

// The cases of `all`, which was opened from `path`, that the fold holds out. Fails if it has no folds.
vg_dataset *cases_of_fold(vg_context *ctx, const vg_dataset *all, const char *path, int64_t fold);

#endif
