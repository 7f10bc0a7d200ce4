#include "ops/adapter.h"

#include "core/options.h"
#include "graph/op.h"
#include "ops/low_rank.h"
#include "voxgrad/autograd.h"

// B, times alpha / rank.
static vg_tensor scaled_b(const vg_adapter *adapter) {
    return vg_mul_scalar(adapter->b, vg_item(adapter->alpha) / (double)vg_shape_of(adapter->b).dims[1]);
}

// What the adapter adds to the weight. B A, group by group, is a 1x1x1 convolution whose input channels are the
// rows of A.
static vg_tensor change_of_weight(const vg_adapter *adapter, vg_shape shape) {
    vg_tensor a = vg_reshape(adapter->a, VG_SHAPE(1, vg_shape_of(adapter->a).dims[0], 1, 1, -1));
    vg_tensor b = vg_reshape(scaled_b(adapter), VG_SHAPE(shape.dims[0], -1, 1, 1, 1));
    return vg_reshape(vg_conv3d(a, b, VG_NONE, &(vg_conv_options){.groups = adapter->groups}), shape);
}

// The input passes through A and B in turn, so the tape never holds a weight of full size. That takes an
// adapter with the op's own groups, which one on a weight that was not declared may lack.
static vg_tensor change_of_output(vg_product product, bool transposed, vg_tensor input, vg_tensor weight,
                                  const vg_conv_options *options) {
    const vg_adapter *adapter = vg_adapter_of(weight);
    vg_conv_options pointwise = {.groups = vg_int_option(options ? options->groups : 0, 1)};
    if (pointwise.groups != adapter->groups)
        return product(input, change_of_weight(adapter, vg_shape_of(weight)), VG_NONE, options);
    vg_tensor b = scaled_b(adapter);
    if (transposed) return product(product(input, b, VG_NONE, &pointwise), adapter->a, VG_NONE, options);
    return product(product(input, adapter->a, VG_NONE, options), b, VG_NONE, &pointwise);
}

// Folding costs a few passes over the weight, and the other way two thin layers over the positions. Only a
// convolution's weight has five axes.
static bool folding_pays(const vg_adapter *adapter, bool transposed, vg_tensor input, vg_tensor weight,
                         const vg_conv_options *options) {
    if (!vg_is_valid(input) || adapter->groups != 1 || (options && options->groups > 1)) return false;
    const vg_shape x = vg_shape_of(input), w = vg_shape_of(weight);
    if (x.rank != 5 || w.rank != 5) return false;
    double positions = (double)x.dims[0] * (double)vg_shape_span(&x, 2, 5);
    for (int axis = 0; axis < 3 && options && !transposed; axis++)
        if (options->stride[axis] > 1) positions /= (double)options->stride[axis];
    return positions >= 2 * (double)w.dims[0];
}

vg_tensor vg_adapted_product(vg_product product, bool transposed, vg_tensor input, vg_tensor weight,
                             vg_tensor bias, const vg_conv_options *options) {
    vg_op_observer *observer = weight.context->tape.observer;
    if (observer) return product(input, observer->merge(observer, weight), bias, options);
    vg_scope scope = vg_scope_begin(weight.context);
    const vg_adapter *adapter = vg_adapter_of(weight);
    vg_slot_at(weight)->adapter = NULL;
    const bool folds = folding_pays(adapter, transposed, input, weight, options);
    vg_tensor output =
        folds ? vg_folded_conv(transposed, input, weight, bias, adapter->a, scaled_b(adapter), options)
              : product(input, weight, bias, options);
    vg_slot_at(weight)->adapter = adapter;
    if (!folds && vg_is_valid(output))
        output = vg_add(output, change_of_output(product, transposed, input, weight, options));
    return vg_scope_return(scope, output);
}

vg_tensor vg_cast_without_adapter(vg_tensor weight, vg_dtype dtype) {
    const vg_adapter *adapter = vg_adapter_of(weight);
    if (adapter) vg_slot_at(weight)->adapter = NULL;
    vg_tensor values = vg_cast(weight, dtype);
    if (adapter) vg_slot_at(weight)->adapter = adapter;
    return values;
}

vg_tensor vg_effective_weight(vg_tensor weight) {
    const vg_adapter *adapter = vg_adapter_of(weight);
    vg_dtype dtype = vg_dtype_of(adapter ? adapter->a : weight);
    vg_scope scope = vg_no_grad_begin(weight.context);
    vg_tensor values = vg_cast_without_adapter(weight, vg_is_quantized(dtype) ? VG_F32 : dtype);
    if (adapter) values = vg_add(values, change_of_weight(adapter, vg_shape_of(weight)));
    return vg_scope_return(scope, values);
}
