// Linear, convolution and transposed convolution layers.
#include "nn/layers/dense.h"

#include <inttypes.h>
#include <math.h>

#include "core/options.h"
#include "nn/finetune/patterns.h"
#include "ops/conv_options.h"
#include "voxgrad/autograd.h"

static vg_tensor apply(vg_dense_kind kind, vg_tensor input, vg_tensor weight, vg_tensor bias,
                       const vg_conv_options *options) {
    if (kind == VG_DENSE_LINEAR) return vg_linear(input, weight, bias);
    return (kind == VG_DENSE_CONV ? vg_conv3d : vg_conv_transpose3d)(input, weight, bias, options);
}

vg_tensor vg_scaled_b(const vg_adapter *adapter) {
    return vg_mul_scalar(adapter->b, vg_item(adapter->alpha) / (double)vg_shape_of(adapter->b).dims[1]);
}

// The input passes through A and B in turn, so the tape never holds a weight of full size.
static vg_tensor adapter_output(const vg_dense_layer *self, vg_tensor input) {
    vg_conv_options pointwise = {.groups = self->conv.groups};
    vg_tensor a = self->adapter.a, b = vg_scaled_b(&self->adapter);
    if (self->kind == VG_DENSE_TRANSPOSED)
        return apply(self->kind, apply(self->kind, input, b, VG_NONE, &pointwise), a, VG_NONE, &self->conv);
    return apply(self->kind, apply(self->kind, input, a, VG_NONE, &self->conv), b, VG_NONE, &pointwise);
}

static vg_tensor forward(vg_module *module, vg_tensor input) {
    const vg_dense_layer *self = vg_module_state(module);
    vg_tensor output = apply(self->kind, input, self->weight, self->bias, &self->conv);
    return vg_is_none(self->adapter.a) ? output : vg_add(output, adapter_output(self, input));
}

// PyTorch's default: weight and bias are uniform within 1 / sqrt(the size of one slice of the weight).
static vg_module *create(vg_context *ctx, vg_dense_layer settings, vg_shape weight, int64_t biases) {
    static const char *const kinds[] = {
        [VG_DENSE_LINEAR] = "linear", [VG_DENSE_CONV] = "conv3d", [VG_DENSE_TRANSPOSED] = "conv_transpose3d"};
    vg_module *module =
        vg_module_set_kind(vg_module_create(ctx, forward, &settings, sizeof settings), kinds[settings.kind]);
    if (!module) return NULL;
    vg_dense_layer *self = vg_module_state(module);
    if (!vg_check_shape(ctx, "layer", &weight)) return vg_module_finish(module);
    double bound = 1 / sqrt((double)vg_shape_span(&weight, 1, weight.rank));
    vg_scope scope = vg_scope_begin(ctx);
    self->weight = vg_module_add_parameter(module, "weight", vg_rand(ctx, VG_F32, weight, -bound, bound));
    if (biases)
        self->bias =
            vg_module_add_parameter(module, "bias", vg_rand(ctx, VG_F32, VG_SHAPE(biases), -bound, bound));
    vg_scope_end(scope);
    return vg_module_finish(module);
}

static bool check_count(vg_context *ctx, const char *caller, const char *name, int64_t count) {
    return vg_check_int(ctx, caller, name, count, 1, INT64_MAX);
}

static vg_module *conv_layer(vg_context *ctx, int64_t in, int64_t out, const vg_conv_layer_options *options,
                             bool transposed) {
    const char *caller = transposed ? "conv_transpose3d_layer" : "conv3d_layer";
    vg_conv_layer_options given = options ? *options : (vg_conv_layer_options){0};
    vg_dense_layer settings = {.kind = transposed ? VG_DENSE_TRANSPOSED : VG_DENSE_CONV};
    if (!VG_CHECK_RESERVED(ctx, caller, &given) || !check_count(ctx, caller, "in_channels", in) ||
        !check_count(ctx, caller, "out_channels", out) ||
        !vg_resolve_conv_options(ctx, caller, &given.conv, transposed, &settings.conv))
        return NULL;
    const int64_t *kernel = given.kernel_size, groups = settings.conv.groups;
    for (int axis = 0; axis < 3; axis++)
        check_count(ctx, caller, "each size of kernel", vg_int_option(kernel[axis], 0));
    if (in % groups || out % groups)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: groups=%" PRId64 " must divide in_channels=%" PRId64 " and out_channels=%" PRId64, caller,
                groups, in, out);
    vg_shape weight =
        VG_SHAPE(transposed ? in : out, (transposed ? out : in) / groups, kernel[0], kernel[1], kernel[2]);
    return create(ctx, settings, weight, given.no_bias ? 0 : out);
}

vg_module *vg_conv3d_layer(vg_context *ctx, int64_t in_channels, int64_t out_channels,
                           const vg_conv_layer_options *options) {
    return conv_layer(ctx, in_channels, out_channels, options, false);
}

vg_module *vg_conv_transpose3d_layer(vg_context *ctx, int64_t in_channels, int64_t out_channels,
                                     const vg_conv_layer_options *options) {
    return conv_layer(ctx, in_channels, out_channels, options, true);
}

vg_module *vg_linear_layer(vg_context *ctx, int64_t in_features, int64_t out_features,
                           const vg_linear_layer_options *options) {
    const char *caller = "linear_layer";
    if ((options && !VG_CHECK_RESERVED(ctx, caller, options)) ||
        !check_count(ctx, caller, "in_features", in_features) ||
        !check_count(ctx, caller, "out_features", out_features))
        return NULL;
    return create(ctx, (vg_dense_layer){VG_DENSE_LINEAR, .conv.groups = 1}, VG_SHAPE(out_features, in_features),
                  options && options->no_bias ? 0 : out_features);
}

vg_dense_layer *vg_as_dense_layer(vg_module *owner, vg_tensor weight) {
    vg_dense_layer *layer = owner->forward == forward ? vg_module_state(owner) : NULL;
    return layer && layer->weight.slot == weight.slot ? layer : NULL;
}

vg_dense_layer *vg_layer_of_weight(const vg_module *module, int64_t index) {
    return vg_as_dense_layer(module->flat.owners[index], module->flat.tensors[index]);
}

vg_dense_layer *vg_selected_layer(const vg_module *module, int64_t index, const char *pattern) {
    return vg_pattern_selects(pattern, module->flat.paths[index]) ? vg_layer_of_weight(module, index) : NULL;
}

void vg_freeze_layer(const vg_dense_layer *layer) {
    vg_set_requires_grad(layer->weight, false);
    if (!vg_is_none(layer->bias)) vg_set_requires_grad(layer->bias, false);
}
