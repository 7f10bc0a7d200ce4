// Layers that are one op and its options.
#include "core/options.h"
#include "nn/module.h"

typedef struct layer {
    vg_tensor weight, bias;
    union {
        vg_norm_options norm;
        double negative_slope;
    };
} layer;

static vg_module *create(vg_context *ctx, vg_forward_function forward, layer settings) {
    return vg_module_create(ctx, forward, &settings, sizeof settings);
}

static vg_tensor norm_forward(vg_module *module, vg_tensor input) {
    const layer *self = vg_module_state(module);
    return vg_instance_norm(input, self->weight, self->bias, &self->norm);
}

vg_module *vg_instance_norm_layer(vg_context *ctx, int64_t channels,
                                  const vg_instance_norm_layer_options *options) {
    const char *caller = "instance_norm_layer";
    vg_instance_norm_layer_options given = options ? *options : (vg_instance_norm_layer_options){0};
    if (!VG_CHECK_RESERVED(ctx, caller, &given) ||
        !vg_check_int(ctx, caller, "channels", channels, 1, INT64_MAX) ||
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
