// Integers through the map and resample kernels, whose rows take only floating-point types.
//
// A u8 is exact in f32 and an i32 in f64, so these are converted, and stay where the kernels run. No such type
// holds an i64. A resampling moves its two halves as two channels of i32, and a map of them runs on the host.
#ifndef VG_KERNELS_INTEGERS_H
#define VG_KERNELS_INTEGERS_H

#include "kernels/dispatch.h"

// Like vg_run, in the type of the first input. The other inputs and the one output are converted from and to
// their own types, as a mask must be. If the first input is of an integer type, the call must only compare,
// choose or copy values.
const char *vg_run_in_any_type(vg_context *ctx, const char *op, vg_call *call);

#endif
