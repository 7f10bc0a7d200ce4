// Two tasks from one set of scans. They share the held-out scans, and no others.
#ifndef FINETUNE_Q4K_TASKS_H
#define FINETUNE_Q4K_TASKS_H

#include "training.h"

// Moves every third training scan from `original` to the task that it returns, which also has the held-out
// ones. There, contrast is inverted and slices are three times as thick.
task split_off_shifted_task(vg_context *ctx, task *original);

#endif
