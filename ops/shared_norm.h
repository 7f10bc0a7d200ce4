// Batch norm over the batches of all ranks.
#ifndef VG_OPS_SHARED_NORM_H
#define VG_OPS_SHARED_NORM_H

#include "core/backend/backend.h"

// Collective, as is its gradient. Takes the checked input, weight, bias, running mean and running variance.
vg_tensor vg_shared_batch_norm(const vg_tensor inputs[5], const vg_norm *norm);

#endif
