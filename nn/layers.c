// The basic layers: each is an op, its parameters and its options.
#include <inttypes.h>
#include <math.h>

#include "core/options.h"
#include "nn/module.h"
#include "ops/conv_options.h"

typedef struct layer {
    vg_tensor weight, bias;
    union {
        vg_conv_options conv;
        vg_norm_options norm;
        double negative_slope;
    };
} layer;

static vg_module *create(vg_context *ctx, vg_forward_function forward, layer settings) {
    return vg_module_create(ctx, forward, &settings, sizeof settings);
}

// PyTorch's default: weight and bias are uniform within 1 / sqrt(the size of one slice of the weight).
static vg_module *with_uniform_parameters(vg_module *module, vg_shape weight, int64_t biases) {
    if (!module) return NULL;
    vg_context *ctx = module->ctx;
    layer *self = vg_module_state(module);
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

static vg_tensor conv_forward(vg_module *module, vg_tensor input) {
    const layer *self = vg_module_state(module);
    return vg_conv3d(input, self->weight, self->bias, &self->conv);
}

static vg_tensor transposed_forward(vg_module *module, vg_tensor input) {
    const layer *self = vg_module_state(module);
    return vg_conv_transpose3d(input, self->weight, self->bias, &self->conv);
}

static vg_module *conv_layer(vg_context *ctx, int64_t in, int64_t out, const vg_conv_layer_options *options,
                             bool transposed) {
    const char *caller = transposed ? "conv_transpose3d_layer" : "conv3d_layer";
    vg_conv_layer_options given = options ? *options : (vg_conv_layer_options){0};
    layer settings = {0};
    if (!VG_CHECK_RESERVED(ctx, caller, &given) || !check_count(ctx, caller, "in_channels", in) ||
        !check_count(ctx, caller, "out_channels", out) ||
        !vg_resolve_conv_options(ctx, caller, &given.conv, transposed, &settings.conv))
        return NULL;
    const int64_t *kernel = given.kernel, groups = settings.conv.groups;
    for (int axis = 0; axis < 3; axis++)
        check_count(ctx, caller, "each size of kernel", vg_int_option(kernel[axis], 0));
    if (in % groups || out % groups)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: groups=%" PRId64 " must divide in_channels=%" PRId64 " and out_channels=%" PRId64, caller,
                groups, in, out);
    vg_shape weight =
        VG_SHAPE(transposed ? in : out, (transposed ? out : in) / groups, kernel[0], kernel[1], kernel[2]);
    return with_uniform_parameters(create(ctx, transposed ? transposed_forward : conv_forward, settings),
                                   weight, given.no_bias ? 0 : out);
}

vg_module *vg_conv3d_layer(vg_context *ctx, int64_t in_channels, int64_t out_channels,
                           const vg_conv_layer_options *options) {
    return conv_layer(ctx, in_channels, out_channels, options, false);
}

vg_module *vg_conv_transpose3d_layer(vg_context *ctx, int64_t in_channels, int64_t out_channels,
                                     const vg_conv_layer_options *options) {
    return conv_layer(ctx, in_channels, out_channels, options, true);
}

static vg_tensor linear_forward(vg_module *module, vg_tensor input) {
    const layer *self = vg_module_state(module);
    return vg_linear(input, self->weight, self->bias);
}

vg_module *vg_linear_layer(vg_context *ctx, int64_t in_features, int64_t out_features,
                           const vg_linear_layer_options *options) {
    const char *caller = "linear_layer";
    if ((options && !VG_CHECK_RESERVED(ctx, caller, options)) ||
        !check_count(ctx, caller, "in_features", in_features) ||
        !check_count(ctx, caller, "out_features", out_features))
        return NULL;
    return with_uniform_parameters(create(ctx, linear_forward, (layer){0}), VG_SHAPE(out_features, in_features),
                                   options && options->no_bias ? 0 : out_features);
}

static vg_tensor norm_forward(vg_module *module, vg_tensor input) {
    const layer *self = vg_module_state(module);
    return vg_instance_norm(input, self->weight, self->bias, &self->norm);
}

vg_module *vg_instance_norm_layer(vg_context *ctx, int64_t channels,
                                  const vg_instance_norm_layer_options *options) {
    const char *caller = "instance_norm_layer";
    vg_instance_norm_layer_options given = options ? *options : (vg_instance_norm_layer_options){0};
    if (!VG_CHECK_RESERVED(ctx, caller, &given) || !check_count(ctx, caller, "channels", channels) ||
        !vg_check_real(ctx, caller, "eps", vg_real_option(given.norm.eps, 0), VG_NOT_NEGATIVE))
        return NULL;
    vg_module *module = create(ctx, norm_forward, (layer){.norm = given.norm});
    if (!module || !given.affine) return module;
    layer *self = vg_module_state(module);
    vg_scope scope = vg_scope_begin(ctx);
    self->weight = vg_module_add_parameter(module, "weight", vg_full(ctx, VG_F32, VG_SHAPE(channels), 1));
    self->bias = vg_module_add_parameter(module, "bias", vg_zeros(ctx, VG_F32, VG_SHAPE(channels)));
    vg_scope_end(scope);
    return vg_module_finish(module);
}

static vg_tensor leaky_relu_forward(vg_module *module, vg_tensor input) {
    const layer *self = vg_module_state(module);
    return vg_leaky_relu(input, self->negative_slope);
}

vg_module *vg_leaky_relu_layer(vg_context *ctx, double negative_slope) {
    vg_check_real(ctx, "leaky_relu_layer", "negative_slope", negative_slope, VG_FINITE);
    return create(ctx, leaky_relu_forward, (layer){.negative_slope = negative_slope});
}

// Lets go of each result once the next exists, so that only what the tape saved stays in memory.
static vg_tensor sequential_forward(vg_module *module, vg_tensor input) {
    vg_tensor current = input;
    bool made_here = false;
    for (int64_t i = 0; i < module->part_count; i++) {
        if (!module->parts[i].child) continue;
        vg_tensor next = vg_forward(module->parts[i].child, current);
        if (next.slot == current.slot) continue;
        if (made_here) vg_release(current);
        current = next;
        made_here =
            vg_is_valid(next) && module->ctx->tensors.slots[next.slot].owner == module->ctx->tensors.depth;
    }
    return current;
}

vg_module *vg_sequential(vg_context *ctx, vg_module *const *modules, int64_t count) {
    vg_check_int(ctx, "sequential", "count", count, 0, INT64_MAX);
    for (int64_t i = 0; i < count && vg_ok(ctx); i++) {
        bool repeated = false;
        for (int64_t j = 0; modules && j < i; j++) repeated |= modules[j] == modules[i];
        if (!modules || !modules[i] || modules[i]->ctx != ctx || modules[i]->parent || repeated)
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "sequential: module %" PRId64 " is NULL, of another context or already in use", i);
    }
    vg_module *sequence = vg_module_create(ctx, sequential_forward, NULL, 0);
    for (int64_t i = 0; sequence && modules && i < count; i++) vg_module_add_numbered(sequence, i, modules[i]);
    return vg_module_finish(sequence);
}
