// Training and scoring a model whose outputs are sigmoids, one for each region of the labels.
#ifndef CLI_REGIONS_H
#define CLI_REGIONS_H

#include "program.h"

// Sigmoid Dice plus binary cross-entropy, for labels [N, D, H, W]. `over_batch` is that of the Dice loss.
// Voxels of the class `ignored` do not count; it may be -1.
vg_tensor region_loss(const vg_plan *plan, vg_tensor logits, vg_tensor labels, bool over_batch,
                      int64_t ignored);

// u8: 1 where the labels are not `ignored`.
vg_tensor labelled_voxels(vg_tensor labels, int64_t ignored);

// A sum over those voxels as their mean, which is 0 if a patch has none.
vg_tensor mean_over_labelled(vg_tensor sum, vg_tensor labels, int64_t ignored);

// Fills `scores[1]` on with a score for each region, so that vg_foreground_dice gives their mean.
void score_regions(const vg_plan *plan, vg_tensor logits, vg_tensor labels, int64_t ignored,
                   vg_class_score *scores);

#endif
