// Reductions. Those over `axes` drop them from the shape, or with `keepdim` leave them at size 1.
#ifndef VOXGRAD_OPS_REDUCE_H
#define VOXGRAD_OPS_REDUCE_H

#include "voxgrad/ops/axes.h"

VG_BEGIN_C

// The sum of all elements, as a scalar.
VG_API vg_tensor vg_sum(vg_tensor input);

// The mean of all elements, as a scalar; NaN if there are none.
VG_API vg_tensor vg_mean(vg_tensor input);

// The sum over `axes`.
VG_API vg_tensor vg_sum_axes(vg_tensor input, vg_axes axes, bool keepdim);

// The mean over `axes`; NaN if one of them is empty.
VG_API vg_tensor vg_mean_axes(vg_tensor input, vg_axes axes, bool keepdim);

// The largest element over `axes`, or NaN if there is one. Ties share the gradient equally. An empty axis among
// them is an error.
VG_API vg_tensor vg_amax(vg_tensor input, vg_axes axes, bool keepdim);

// The smallest, likewise.
VG_API vg_tensor vg_amin(vg_tensor input, vg_axes axes, bool keepdim);

// The sum of squared distances from the mean over `axes`, divided by their count less `correction`. That is 1
// for the unbiased variance, which is PyTorch's default, and 0 for the mean square. If nothing is left to
// divide by, the result is NaN or infinite. A negative `correction` is an error.
VG_API vg_tensor vg_var(vg_tensor input, vg_axes axes, int64_t correction, bool keepdim);

// Where vg_amax first finds its result, as VG_I64. Several axes count as one, in row-major order.
VG_API vg_tensor vg_argmax(vg_tensor input, vg_axes axes, bool keepdim);

VG_END_C

#endif
