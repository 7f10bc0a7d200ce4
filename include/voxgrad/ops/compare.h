// Comparing and choosing. Two tensors have one type, which may be an integer type, and broadcast as in
// arithmetic.h. Integers are compared and chosen exactly. For VG_I64 that happens on the host, and so waits for
// a GPU.
#ifndef VOXGRAD_OPS_COMPARE_H
#define VOXGRAD_OPS_COMPARE_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// ---- These give a mask: VG_U8, with 1 where the comparison holds. With NaN, only vg_ne does ----

// a == b.
VG_API vg_tensor vg_eq(vg_tensor a, vg_tensor b);

// a != b.
VG_API vg_tensor vg_ne(vg_tensor a, vg_tensor b);

// a < b.
VG_API vg_tensor vg_lt(vg_tensor a, vg_tensor b);

// a <= b.
VG_API vg_tensor vg_le(vg_tensor a, vg_tensor b);

// a > b.
VG_API vg_tensor vg_gt(vg_tensor a, vg_tensor b);

// a >= b.
VG_API vg_tensor vg_ge(vg_tensor a, vg_tensor b);

// ---- Choosing ----

// `a` where the integer `condition` is not 0, else `b`. All three broadcast. What is not chosen has no effect,
// even if it is NaN, and gets a gradient of 0.
VG_API vg_tensor vg_where(vg_tensor condition, vg_tensor a, vg_tensor b);

// The smaller of each pair, or NaN if one is. A tie shares the gradient equally.
VG_API vg_tensor vg_minimum(vg_tensor a, vg_tensor b);

// The larger, likewise.
VG_API vg_tensor vg_maximum(vg_tensor a, vg_tensor b);

VG_END_C

#endif
