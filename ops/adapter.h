// Weights with a low-rank adapter (core/tensor/tensor.h). The ops that multiply by a weight apply its adapter,
// so a forward function that passes them the weight needs to know nothing of it.
#ifndef VG_OPS_ADAPTER_H
#define VG_OPS_ADAPTER_H

#include "core/tensor/tensor.h"

// NULL if the tensor has none, or is not valid.
static inline const vg_adapter *vg_adapter_of(vg_tensor weight) {
    return vg_is_valid(weight) ? vg_slot_at(weight)->adapter : NULL;
}

// One of those ops. The linear one ignores the options.
typedef vg_tensor (*vg_product)(vg_tensor input, vg_tensor weight, vg_tensor bias,
                                const vg_conv_options *options);

// Runs the op on a weight that has an adapter.
vg_tensor vg_adapted_product(vg_product product, bool transposed, vg_tensor input, vg_tensor weight,
                             vg_tensor bias, const vg_conv_options *options);

// vg_cast of a tensor's own values, whether or not it has an adapter.
vg_tensor vg_cast_without_adapter(vg_tensor weight, vg_dtype dtype);

// The values that those ops compute with, as a new tensor without history: Q4_K is expanded and an adapter is
// merged in. They have the adapter's type, else the tensor's own, with f32 for Q4_K. The tensor does not
// change.
vg_tensor vg_effective_weight(vg_tensor weight);

#endif
