// Linear, convolution and transposed convolution layers.
#include <inttypes.h>
#include <math.h>

#include "core/options.h"
#include "nn/module.h"
#include "ops/conv_options.h"

enum { WEIGHT, BIAS }; // among the parts

typedef struct dense_layer {
    vg_weight_use use;
    vg_conv_options conv;
    bool has_bias;
} dense_layer;

static vg_tensor forward(vg_module *module, vg_tensor input) {
    const dense_layer *self = vg_module_state(module);
    vg_tensor weight = vg_own_tensor(module, WEIGHT),
              bias = self->has_bias ? vg_own_tensor(module, BIAS) : VG_NONE;
    if (self->use == VG_WEIGHT_LINEAR) return vg_linear(input, weight, bias);
    return (self->use == VG_WEIGHT_CONV ? vg_conv3d : vg_conv_transpose3d)(input, weight, bias, &self->conv);
}

// PyTorch's default: weight and bias are uniform within 1 / sqrt(the size of one slice of the weight).
static vg_module *create(vg_context *ctx, dense_layer settings, vg_shape weight, int64_t biases) {
    static const char *const kinds[] = {[VG_WEIGHT_LINEAR] = "linear",
                                        [VG_WEIGHT_CONV] = "conv3d",
                                        [VG_WEIGHT_CONV_TRANSPOSE] = "conv_transpose3d"};
    settings.has_bias = biases > 0;
    vg_module *module =
        vg_module_set_kind(vg_module_create(ctx, forward, &settings, sizeof settings), kinds[settings.use]);
    if (!module) return NULL;
    if (!vg_check_shape(ctx, "layer", &weight)) return vg_module_finish(module);
    double bound = 1 / sqrt((double)vg_shape_span(&weight, 1, weight.rank));
    vg_scope scope = vg_scope_begin(ctx);
    vg_add_tensor(module, "layer", "weight", vg_rand(ctx, VG_F32, weight, -bound, bound),
                  (vg_module_part){.role = VG_ROLE_LAYER_WEIGHT, .groups = settings.conv.groups});
    vg_tensor bias =
        biases ? vg_module_add_parameter(module, "bias", vg_rand(ctx, VG_F32, VG_SHAPE(biases), -bound, bound))
               : VG_NONE;
    if (vg_ok(ctx)) module->parts[WEIGHT].bias = bias;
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
    dense_layer settings = {.use = transposed ? VG_WEIGHT_CONV_TRANSPOSE : VG_WEIGHT_CONV};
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
    return create(ctx, (dense_layer){VG_WEIGHT_LINEAR, .conv.groups = 1}, VG_SHAPE(out_features, in_features),
                  options && options->no_bias ? 0 : out_features);
}
