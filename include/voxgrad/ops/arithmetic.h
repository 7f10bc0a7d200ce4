// Arithmetic on each element. Two tensors broadcast: their shapes are aligned at the last axis, and a size that
// is 1 or missing repeats to match the other. Outside a function's domain the result is NaN or infinite, which
// is no error.
#ifndef VOXGRAD_OPS_ARITHMETIC_H
#define VOXGRAD_OPS_ARITHMETIC_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// a + b.
VG_API vg_tensor vg_add(vg_tensor a, vg_tensor b);

// a - b.
VG_API vg_tensor vg_sub(vg_tensor a, vg_tensor b);

// a * b.
VG_API vg_tensor vg_mul(vg_tensor a, vg_tensor b);

// a / b.
VG_API vg_tensor vg_div(vg_tensor a, vg_tensor b);

// input + value.
VG_API vg_tensor vg_add_scalar(vg_tensor input, double value);

// input - value.
VG_API vg_tensor vg_sub_scalar(vg_tensor input, double value);

// input * factor.
VG_API vg_tensor vg_mul_scalar(vg_tensor input, double factor);

// input / divisor.
VG_API vg_tensor vg_div_scalar(vg_tensor input, double divisor);

// -input.
VG_API vg_tensor vg_neg(vg_tensor input);

// e to the power of each element.
VG_API vg_tensor vg_exp(vg_tensor input);

// The natural logarithm.
VG_API vg_tensor vg_log(vg_tensor input);

// The square root.
VG_API vg_tensor vg_sqrt(vg_tensor input);

// input to a finite power. For exponent 0 the result is 1 and the gradient 0, whatever the input.
VG_API vg_tensor vg_pow(vg_tensor input, double exponent);

// The magnitude. The gradient at 0 is 0.
VG_API vg_tensor vg_abs(vg_tensor input);

// The sine, of radians.
VG_API vg_tensor vg_sin(vg_tensor input);

// The cosine.
VG_API vg_tensor vg_cos(vg_tensor input);

// The error function.
VG_API vg_tensor vg_erf(vg_tensor input);

// Rounds down. The gradient is 0, as for the next two.
VG_API vg_tensor vg_floor(vg_tensor input);

// Rounds up.
VG_API vg_tensor vg_ceil(vg_tensor input);

// Rounds to the nearest integer, and a half to the even one.
VG_API vg_tensor vg_round(vg_tensor input);

// min(max(input, low), high); pass an infinity for no bound. The gradient passes from `low` to `high`, both
// included. A bound of NaN is an error.
VG_API vg_tensor vg_clamp(vg_tensor input, double low, double high);

VG_END_C

#endif
