// Compares tensors, which may belong to different contexts. Needs no test framework.
#ifndef VG_TESTS_SUPPORT_DIFFERENCE_H
#define VG_TESTS_SUPPORT_DIFFERENCE_H

#include "voxgrad/voxgrad.h"

// The largest difference as a share of the largest expected magnitude; infinite for a NaN, another shape or a
// tensor that cannot be read.
double relative_error(vg_tensor actual, vg_tensor expected);

#endif
