// Two tasks from one set of scans. They share the held-out scans, and no others.
#ifndef FINETUNE_Q4K_TASKS_H
#define FINETUNE_Q4K_TASKS_H

#include "dataset.h"

// Moves every third training scan from `original` to `shifted` and copies the held-out ones. In `shifted`,
// contrast is inverted and slices are three times as thick.
void split_off_shifted_task(vg_context *ctx, dataset *original, dataset *shifted);

#endif
