// Losses.
#ifndef VOXGRAD_OPS_LOSSES_H
#define VOXGRAD_OPS_LOSSES_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

typedef enum vg_reduction { VG_REDUCTION_MEAN = 0, VG_REDUCTION_SUM = 1, VG_REDUCTION_NONE = 2 } vg_reduction;

// ---- Logits [N, C, ...] and integer labels [N, ...] ----
// A label outside 0 to C - 1 is an error that gives its value and position, unless it is the `ignore_index`
// of a loss that has one. For labels that an op computed on a GPU, the error comes from the next read,
// vg_synchronize or backward pass.

typedef struct vg_cross_entropy_options {
    vg_tensor weight;       // [C], which takes no gradient: a position counts as much as its label's weight
    int64_t ignore_index;   // -100: positions with this label do not count. Write VG_ZERO for class 0
    double label_smoothing; // from 0 to 1: the share of the target that is spread over all classes
    vg_reduction reduction; // the sum, or with VG_REDUCTION_NONE a loss per position, which is 0 if ignored
    uint64_t reserved[11];
} vg_cross_entropy_options;

// The mean over positions of -log softmax(logits)[label]. If all are ignored it is NaN, with a gradient of 0.
VG_API vg_tensor vg_cross_entropy(vg_tensor logits, vg_tensor labels, const vg_cross_entropy_options *options);

typedef struct vg_focal_loss_options {
    double gamma;         // 2; VG_ZERO gives cross-entropy
    vg_tensor weight;     // as for cross-entropy
    int64_t ignore_index; // likewise
    uint64_t reserved[8];
} vg_focal_loss_options;

// The mean over positions of -(1 - p)^gamma log p, where p is softmax(logits)[label].
VG_API vg_tensor vg_focal_loss(vg_tensor logits, vg_tensor labels, const vg_focal_loss_options *options);

typedef struct vg_soft_dice_loss_options {
    double smooth;           // 1e-5
    bool include_background; // score class 0 too
    int64_t ignore_index;    // none: positions with this label are in no sum. Write VG_ZERO for class 0
    bool over_batch;         // sum over the samples too, for one score per class: nnU-Net's batch_dice
    uint64_t reserved[6];
} vg_soft_dice_loss_options;

// 1 - the mean over samples and foreground classes of (2 sum(p t) + smooth) / (sum(p) + sum(t) + smooth), where
// p is softmax(logits) and t is 1 at the label. With several ranks, `over_batch` sums over this rank's samples
// only, so training follows the mean of the ranks' losses; nnU-Net sums over all ranks there.
VG_API vg_tensor vg_soft_dice_loss(vg_tensor logits, vg_tensor labels,
                                   const vg_soft_dice_loss_options *options);

// ---- Logits [N, C, ...] and targets of the same shape ----
// The targets have the logits' type, and may then take a gradient, or an integer type.

// The mean over positions of -sum(weight target log softmax(logits)), where the targets are each class's
// probability. As in PyTorch, the mean divides by the number of positions whatever the weights are. There are
// no labels, so an `ignore_index` is an error.
VG_API vg_tensor vg_soft_cross_entropy(vg_tensor logits, vg_tensor targets,
                                       const vg_cross_entropy_options *options);

typedef struct vg_sigmoid_dice_loss_options {
    double smooth; // 1e-5
    vg_tensor
        mask; // [N, 1, ...] or of the logits' shape, and typed like targets: 1 where a position counts, else 0
    bool over_batch; // as for vg_soft_dice_loss
    uint64_t reserved[8];
} vg_sigmoid_dice_loss_options;

// As vg_soft_dice_loss, but for regions that may overlap: p is sigmoid(logits), t is the target, and every
// channel is scored.
VG_API vg_tensor vg_sigmoid_dice_loss(vg_tensor logits, vg_tensor targets,
                                      const vg_sigmoid_dice_loss_options *options);

// ---- An input and a target of the same shape; either may take a gradient ----

typedef struct vg_loss_options {
    vg_reduction reduction; // to a scalar, or with VG_REDUCTION_NONE a loss per element
    // Only for binary cross-entropy: a factor on the term with log p. It broadcasts to the input's shape, so
    // one for each channel of [N, C, D, H, W] is [C, 1, 1, 1].
    vg_tensor pos_weight;
    uint64_t reserved[6];
} vg_loss_options;

// (input - target)^2.
VG_API vg_tensor vg_mse_loss(vg_tensor input, vg_tensor target, const vg_loss_options *options);

// |input - target|.
VG_API vg_tensor vg_l1_loss(vg_tensor input, vg_tensor target, const vg_loss_options *options);

// -target log p - (1 - target) log(1 - p), where p is sigmoid(input). It is finite for any finite input.
VG_API vg_tensor vg_binary_cross_entropy_with_logits(vg_tensor input, vg_tensor target,
                                                     const vg_loss_options *options);

VG_END_C

#endif
