// Activations and dropout. The result has the input's shape, and NaN stays NaN.
#ifndef VOXGRAD_OPS_ACTIVATIONS_H
#define VOXGRAD_OPS_ACTIVATIONS_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// x where x > 0, else 0. The gradient at 0 is 0.
VG_API vg_tensor vg_relu(vg_tensor input);

// x where x > 0, else negative_slope * x.
VG_API vg_tensor vg_leaky_relu(vg_tensor input, double negative_slope);

// x where x > 0, else weight * x. The weight is [C] for input [N, C, ...], or one value for all.
VG_API vg_tensor vg_prelu(vg_tensor input, vg_tensor weight);

// x where x > 0, else alpha (exp(x) - 1). The usual alpha is 1.
VG_API vg_tensor vg_elu(vg_tensor input, double alpha);

typedef struct vg_gelu_options {
    bool approximate_tanh; // x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
    uint64_t reserved[4];
} vg_gelu_options;

// x (1 + erf(x / sqrt 2)) / 2.
VG_API vg_tensor vg_gelu(vg_tensor input, const vg_gelu_options *options);

// x sigmoid(x).
VG_API vg_tensor vg_silu(vg_tensor input);

// log(1 + exp(x)), which is finite for any finite x.
VG_API vg_tensor vg_softplus(vg_tensor input);

// x tanh(softplus(x)).
VG_API vg_tensor vg_mish(vg_tensor input);

// x / 6 + 1 / 2, clamped to between 0 and 1.
VG_API vg_tensor vg_hardsigmoid(vg_tensor input);

// x hardsigmoid(x).
VG_API vg_tensor vg_hardswish(vg_tensor input);

// 1 / (1 + exp(-x)).
VG_API vg_tensor vg_sigmoid(vg_tensor input);

// The hyperbolic tangent.
VG_API vg_tensor vg_tanh(vg_tensor input);

// exp(x) / sum(exp(x)) along `axis`. A negative axis counts from the end.
VG_API vg_tensor vg_softmax(vg_tensor input, int axis);

// The logarithm of vg_softmax, also where that would round to 0.
VG_API vg_tensor vg_log_softmax(vg_tensor input, int axis);

// Multiplies each element by 0 with probability `p`, from 0 to 1, and else by 1 / (1 - p). The mask takes one
// draw from the context's generator (vg_seed), and is the same for every back end and type, but not for every
// rank. Unless `training` is set and p > 0, the values pass unchanged and nothing is drawn.
VG_API vg_tensor vg_dropout(vg_tensor input, double p, bool training);

// The same for whole channels of input [N, C, D, H, W], independently in each sample.
VG_API vg_tensor vg_dropout3d(vg_tensor input, double p, bool training);

VG_END_C

#endif
