// Layers that are one op and its settings.
#include "core/options.h"
#include "nn/module.h"

typedef union settings {
    vg_tensor (*plain)(vg_tensor input);
    struct {
        vg_tensor (*op)(vg_tensor input, double number);
        double number;
    } numbered;
    struct {
        vg_tensor (*op)(vg_tensor input, double p, bool training);
        double p;
    } dropout;
    struct {
        vg_tensor (*op)(vg_tensor input, const vg_pool_options *options);
        vg_pool_options options;
    } pool;
    vg_gelu_options gelu;
    vg_interpolate_options interpolate;
    vg_shape output_size;
} settings;

static vg_module *create(vg_context *ctx, const char *kind, vg_forward_function forward, settings given) {
    return vg_module_set_kind(vg_module_create(ctx, forward, &given, sizeof given), kind);
}

static settings *settings_of(vg_module *module) {
    return vg_module_state(module);
}

static vg_tensor plain_forward(vg_module *module, vg_tensor input) {
    return settings_of(module)->plain(input);
}

vg_module *vg_relu_layer(vg_context *ctx) {
    return create(ctx, "relu", plain_forward, (settings){.plain = vg_relu});
}

vg_module *vg_silu_layer(vg_context *ctx) {
    return create(ctx, "silu", plain_forward, (settings){.plain = vg_silu});
}

vg_module *vg_sigmoid_layer(vg_context *ctx) {
    return create(ctx, "sigmoid", plain_forward, (settings){.plain = vg_sigmoid});
}

vg_module *vg_tanh_layer(vg_context *ctx) {
    return create(ctx, "tanh", plain_forward, (settings){.plain = vg_tanh});
}

static vg_tensor flatten(vg_tensor input) {
    vg_shape shape = vg_shape_of(input);
    if (shape.rank < 2)
        vg_fail(input.context, VG_ERROR_SHAPE, "flatten: input must be [N,...], but is %s",
                vg_show_shape(&shape).text);
    return vg_reshape(input, VG_SHAPE(shape.dims[0], vg_shape_span(&shape, 1, shape.rank)));
}

vg_module *vg_flatten_layer(vg_context *ctx) {
    return create(ctx, "flatten", plain_forward, (settings){.plain = flatten});
}

static vg_tensor numbered_forward(vg_module *module, vg_tensor input) {
    return settings_of(module)->numbered.op(input, settings_of(module)->numbered.number);
}

vg_module *vg_leaky_relu_layer(vg_context *ctx, double negative_slope) {
    vg_check_real(ctx, "leaky_relu_layer", "negative_slope", negative_slope, VG_FINITE);
    return create(ctx, "leaky_relu", numbered_forward, (settings){.numbered = {vg_leaky_relu, negative_slope}});
}

vg_module *vg_elu_layer(vg_context *ctx, double alpha) {
    vg_check_real(ctx, "elu_layer", "alpha", alpha, VG_FINITE);
    return create(ctx, "elu", numbered_forward, (settings){.numbered = {vg_elu, alpha}});
}

static vg_tensor gelu_forward(vg_module *module, vg_tensor input) {
    return vg_gelu(input, &settings_of(module)->gelu);
}

vg_module *vg_gelu_layer(vg_context *ctx, const vg_gelu_options *options) {
    return create(ctx, "gelu", gelu_forward, (settings){.gelu = options ? *options : (vg_gelu_options){0}});
}

static vg_tensor prelu_forward(vg_module *module, vg_tensor input) {
    return vg_prelu(input, vg_own_tensor(module, 0));
}

vg_module *vg_prelu_layer(vg_context *ctx, int64_t channels) {
    vg_check_int(ctx, "prelu_layer", "channels", channels, 1, INT64_MAX);
    vg_module *module = create(ctx, "prelu", prelu_forward, (settings){0});
    if (!module) return NULL;
    vg_tensor slopes = vg_full(ctx, VG_F32, VG_SHAPE(channels), 0.25);
    vg_module_add_parameter(module, "weight", slopes);
    vg_release(slopes);
    return vg_module_finish(module);
}

static vg_tensor dropout_forward(vg_module *module, vg_tensor input) {
    return settings_of(module)->dropout.op(input, settings_of(module)->dropout.p,
                                           vg_module_is_training(module));
}

vg_module *vg_dropout_layer(vg_context *ctx, double p) {
    vg_check_real(ctx, "dropout_layer", "p", p, VG_SHARE);
    return create(ctx, "dropout", dropout_forward, (settings){.dropout = {vg_dropout, p}});
}

vg_module *vg_dropout3d_layer(vg_context *ctx, double p) {
    vg_check_real(ctx, "dropout3d_layer", "p", p, VG_SHARE);
    return create(ctx, "dropout3d", dropout_forward, (settings){.dropout = {vg_dropout3d, p}});
}

static vg_tensor pool_forward(vg_module *module, vg_tensor input) {
    return settings_of(module)->pool.op(input, &settings_of(module)->pool.options);
}

vg_module *vg_max_pool3d_layer(vg_context *ctx, const vg_pool_options *options) {
    return create(
        ctx, "max_pool3d", pool_forward,
        (settings){.pool = {vg_max_pool3d, options ? *options : (vg_pool_options){.ceil_mode = false}}});
}

vg_module *vg_avg_pool3d_layer(vg_context *ctx, const vg_pool_options *options) {
    return create(
        ctx, "avg_pool3d", pool_forward,
        (settings){.pool = {vg_avg_pool3d, options ? *options : (vg_pool_options){.ceil_mode = false}}});
}

static vg_tensor adaptive_forward(vg_module *module, vg_tensor input) {
    return vg_adaptive_avg_pool3d(input, settings_of(module)->output_size);
}

vg_module *vg_adaptive_avg_pool3d_layer(vg_context *ctx, vg_shape output_size) {
    return create(ctx, "adaptive_avg_pool3d", adaptive_forward, (settings){.output_size = output_size});
}

static vg_tensor interpolate_forward(vg_module *module, vg_tensor input) {
    return vg_interpolate(input, &settings_of(module)->interpolate);
}

vg_module *vg_interpolate_layer(vg_context *ctx, const vg_interpolate_options *options) {
    return create(ctx, "interpolate", interpolate_forward,
                  (settings){.interpolate = options
                                                ? *options
                                                : (vg_interpolate_options){.mode = VG_INTERPOLATE_NEAREST}});
}
