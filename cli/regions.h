// Training and scoring a model whose outputs are sigmoids, one for each region of the labels.
#ifndef CLI_REGIONS_H
#define CLI_REGIONS_H

#include "program.h"

// Sigmoid Dice plus binary cross-entropy, for labels [N, D, H, W]. `over_batch` is that of the Dice loss.
vg_tensor region_loss(const vg_plan *plan, vg_tensor logits, vg_tensor labels, bool over_batch);

// Fills `scores[1]` on with a score for each region, so that vg_foreground_dice gives their mean.
void score_regions(const vg_plan *plan, vg_tensor logits, vg_tensor labels, vg_class_score *scores);

#endif
