// What training for one target per scan does otherwise than training for masks.
#ifndef CLI_TARGET_TRAINING_H
#define CLI_TARGET_TRAINING_H

#include "fit.h"

// Cross-entropy, or the squared error of the standardised value.
vg_tensor target_loss(const vg_plan *plan, vg_tensor outputs, vg_tensor labels);

// The model's answers for a batch, as rows of f32 that each end with the sample's target.
vg_tensor answers_with_targets(const training_run *run, vg_batch batch);

// Collective: the AUC or the MAE over the ranks' `count` tensors from that function.
double score_answers(const training_run *run, const vg_tensor *answers, int64_t count);

// Collective: the scores of the whole held-out scans; NULL on failure.
json_t *score_held_out_targets(const training_run *run);

// Fails unless the model to finetune gives masks just if the data has them.
void check_same_kind(vg_context *ctx, const opened_model *base, bool has_targets);

// Gives the run's plan the targets, and warns of a class that training does not see.
void take_targets(training_run *run);

// Gives the model a new head unless its outputs keep their meaning.
void refit_target_head(vg_context *ctx, vg_module *model, const vg_plan *plan, const vg_plan *before);

// Whether two plans have the same task, and the same classes in the same order.
bool has_same_targets(const vg_plan *first, const vg_plan *second);

#endif
