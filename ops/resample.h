// The op that sums over footprints of a volume, for padding to use as pooling and resampling do.
#ifndef VG_OPS_RESAMPLE_H
#define VG_OPS_RESAMPLE_H

#include "graph/op.h"

void vg_resample_backward(vg_step *step);

// Finishes an op whose input is a volume, and whose parameters hold the footprints, with this size on D, H and
// W.
vg_tensor vg_resample_finish(vg_op *op, const int64_t size[3]);

#endif
