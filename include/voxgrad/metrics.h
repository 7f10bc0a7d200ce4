// Scores for masks and for classifiers. Classes may be stored in any type, within 0.01 of whole numbers.
#ifndef VOXGRAD_METRICS_H
#define VOXGRAD_METRICS_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

#define VG_MAX_CLASSES 256

// How well one class is found. If neither mask has it, its scores are NaN.
typedef struct vg_class_score {
    double dice, iou;
    // The 95% Hausdorff distance: the larger of the two 95th percentiles of the distances from one surface to
    // the other. A surface is the voxels with a face outside the class. NaN unless both masks have the class.
    double hausdorff95;
    int64_t cases, distance_cases; // how many masks the overlaps, and the distance, are a mean of
    // The normalised surface distance: the share of the voxels of both surfaces that lie within the tolerance
    // of the other surface. Each voxel counts once, whatever its area. 0 if just one mask has the class.
    double surface_dice;
    int64_t surface_dice_cases; // how many masks it is a mean of
    uint64_t reserved[6];
} vg_class_score;

typedef struct vg_score_options {
    double spacing[3];        // {1, 1, 1}: the size of a voxel along D, H and W
    bool no_distances;        // leave hausdorff95 and surface_dice NaN, and take masks of any shape
    double surface_tolerance; // 1: of the surface Dice, in the unit of the spacing
    uint64_t reserved[7];
} vg_score_options;

// Compares two masks [D, H, W] and fills `scores[0]` to `scores[classes - 1]`. The background, class 0, gets no
// distance and no surface Dice. Fails if the shapes differ or a value is no class.
VG_API bool vg_score_mask(vg_tensor predicted, vg_tensor expected, int64_t classes, vg_class_score *scores,
                          const vg_score_options *options);

// Takes `scores` into `means`, which start as zeros. Each mean leaves out NaN; a mean of nothing is NaN.
VG_API void vg_accumulate_scores(vg_class_score *means, const vg_class_score *scores, int64_t classes);

// Collective (ranks.h): fills `means` from the `scores` [cases, classes] of every rank. If the ranks have split
// the cases by vg_own_portion, the means have the same bits as those of one process.
VG_API bool vg_ranks_mean_scores(vg_context *ctx, const vg_class_score *scores, int64_t cases, int64_t classes,
                                 vg_class_score *means);

// The mean Dice of the classes from 1 on that have one; NaN if none has.
VG_API double vg_foreground_dice(const vg_class_score *scores, int64_t classes);

typedef struct vg_component_options {
    bool foreground_as_one; // all classes but 0 count as one, whose largest component keeps its classes
    uint64_t reserved[8];
} vg_component_options;

// A u8 copy of a mask [D, H, W] in which each class but 0 keeps only its largest connected component; the rest
// becomes 0. Voxels are connected across faces, edges and corners. Of equal components, the one that starts
// first in row-major order is kept. Fails if a value is no class.
VG_API vg_tensor vg_keep_largest_components(vg_tensor mask, const vg_component_options *options);

// Both take `scores` [N, C] for C classes, or logits [N] or [N, 1] for two, and N `labels`. They give NaN on
// failure, which a NaN score is.

// The share of samples whose label has the highest score, the first of equal ones; or whose logit is positive
// just if the label is 1.
VG_API double vg_accuracy(vg_tensor scores, vg_tensor labels);

// The area under the ROC curve, where a tie counts half. For C columns, which should be probabilities, it is
// the mean of each class against the rest. Fails if a class has no sample.
VG_API double vg_auc(vg_tensor scores, vg_tensor labels);

VG_END_C

#endif
