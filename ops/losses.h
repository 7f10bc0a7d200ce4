// The checks that the losses on labels (losses.c) share with those on targets (target_losses.c).
#ifndef VG_OPS_LOSSES_H
#define VG_OPS_LOSSES_H

#include "core/options.h"
#include "graph/op.h"

// Fails unless the first input is [N, C, ...] with at least this many classes.
bool vg_check_logits(const vg_op *op, int64_t least_classes);

// Fails unless input `index` is absent, or has a value for each class of the logits and takes no gradient.
bool vg_check_class_weight(const vg_op *op, int index);

static inline bool vg_check_reduction(const vg_op *op, vg_reduction reduction) {
    return vg_check_int(op->ctx, op->rule->name, "reduction", reduction, VG_REDUCTION_MEAN, VG_REDUCTION_NONE);
}

#endif
