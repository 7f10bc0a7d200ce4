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

typedef struct vg_attention_options {
    double scale; // of the scores; 1 / sqrt(E)
    vg_tensor
        bias; // is added to the scores [..., L, S], to which it broadcasts; may hold -inf, or take a gradient
    bool causal; // query i sees the keys up to i only
    uint64_t reserved[8];
} vg_attention_options;

// softmax(query key^T scale + bias) value, for query [..., L, E], key [..., S, E] and value [..., S, V] with
// the same leading axes. Gives [..., L, V]. The scores exist only a block at a time, in both directions.
VG_API vg_tensor vg_attention(vg_tensor query, vg_tensor key, vg_tensor value,
                              const vg_attention_options *options);

VG_END_C

#endif
