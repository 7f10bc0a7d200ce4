// Matrix products.
#ifndef VOXGRAD_OPS_PRODUCTS_H
#define VOXGRAD_OPS_PRODUCTS_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// input [..., In] times the transpose of weight [Out, In], plus bias [Out] or VG_NONE. Gives [..., Out].
VG_API vg_tensor vg_linear(vg_tensor input, vg_tensor weight, vg_tensor bias);

// As torch.matmul: a [..., M, K] times b [..., K, N] gives [..., M, N], and the leading axes broadcast. A
// vector counts as one row of `a` or one column of `b`, and that axis is left out of the result.
VG_API vg_tensor vg_matmul(vg_tensor a, vg_tensor b);

VG_END_C

#endif
