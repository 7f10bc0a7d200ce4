// Instance, group, layer and batch norm as modules.
#include <inttypes.h>

#include "core/options.h"
#include "nn/module.h"

typedef struct norm {
    vg_norm_options options;
    vg_shape shape; // of the weight
    int64_t groups;
    double momentum;
    bool across_ranks, affine, tracks;
} norm;

// The parts in their order. A layer may lack the first two, and the last three.
typedef enum norm_part { WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, BATCHES } norm_part;

static vg_tensor tensor_of(vg_module *module, norm_part part) {
    const norm *self = vg_module_state(module);
    if (part <= BIAS) return self->affine ? vg_own_tensor(module, part) : VG_NONE;
    return self->tracks ? vg_own_tensor(module, self->affine ? part : part - RUNNING_MEAN) : VG_NONE;
}

static vg_module *create(vg_context *ctx, const char *kind, vg_forward_function forward, norm settings,
                         bool affine) {
    char caller[32];
    snprintf(caller, sizeof caller, "%s_layer", kind);
    VG_CHECK_RESERVED(ctx, caller, &settings.options);
    vg_check_real(ctx, caller, "eps", vg_real_option(settings.options.eps, 0), VG_NOT_NEGATIVE);
    vg_check_shape(ctx, caller, &settings.shape);
    settings.affine = affine;
    vg_module *module = vg_module_set_kind(vg_module_create(ctx, forward, &settings, sizeof settings), kind);
    if (!module || !affine) return module;
    vg_module_part part = {.role = VG_ROLE_NORM};
    vg_scope scope = vg_scope_begin(ctx);
    vg_add_tensor(module, caller, "weight", vg_full(ctx, VG_F32, settings.shape, 1), part);
    vg_add_tensor(module, caller, "bias", vg_zeros(ctx, VG_F32, settings.shape), part);
    vg_scope_end(scope);
    return vg_module_finish(module);
}

static vg_tensor instance_forward(vg_module *module, vg_tensor input) {
    const norm *self = vg_module_state(module);
    return vg_instance_norm(input, tensor_of(module, WEIGHT), tensor_of(module, BIAS), &self->options);
}

vg_module *vg_instance_norm_layer(vg_context *ctx, int64_t channels,
                                  const vg_instance_norm_layer_options *options) {
    vg_instance_norm_layer_options given = options ? *options : (vg_instance_norm_layer_options){0};
    VG_CHECK_RESERVED(ctx, "instance_norm_layer", &given);
    vg_check_int(ctx, "instance_norm_layer", "channels", channels, 1, INT64_MAX);
    return create(ctx, "instance_norm", instance_forward, (norm){given.norm, .shape = VG_SHAPE(channels)},
                  given.affine);
}

static vg_tensor group_forward(vg_module *module, vg_tensor input) {
    const norm *self = vg_module_state(module);
    return vg_group_norm(input, self->groups, tensor_of(module, WEIGHT), tensor_of(module, BIAS),
                         &self->options);
}

vg_module *vg_group_norm_layer(vg_context *ctx, int64_t groups, int64_t channels,
                               const vg_norm_layer_options *options) {
    const char *caller = "group_norm_layer";
    vg_norm_layer_options given = options ? *options : (vg_norm_layer_options){0};
    if (VG_CHECK_RESERVED(ctx, caller, &given) &&
        vg_check_int(ctx, caller, "channels", channels, 1, INT64_MAX) && (groups < 1 || channels % groups))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: groups=%" PRId64 " must divide channels=%" PRId64, caller, groups,
                channels);
    return create(ctx, "group_norm", group_forward, (norm){given.norm, VG_SHAPE(channels), .groups = groups},
                  !given.no_affine);
}

static vg_tensor layer_forward(vg_module *module, vg_tensor input) {
    const norm *self = vg_module_state(module);
    return vg_layer_norm(input, self->shape, tensor_of(module, WEIGHT), tensor_of(module, BIAS),
                         &self->options);
}

vg_module *vg_layer_norm_layer(vg_context *ctx, vg_shape normalized_shape,
                               const vg_norm_layer_options *options) {
    vg_norm_layer_options given = options ? *options : (vg_norm_layer_options){0};
    VG_CHECK_RESERVED(ctx, "layer_norm_layer", &given);
    return create(ctx, "layer_norm", layer_forward, (norm){given.norm, .shape = normalized_shape},
                  !given.no_affine);
}

static vg_tensor batch_forward(vg_module *module, vg_tensor input) {
    const norm *self = vg_module_state(module);
    vg_tensor batches = tensor_of(module, BATCHES);
    bool tracks = self->tracks, training = vg_module_is_training(module);
    vg_batch_norm_options options = {self->options.eps, self->momentum, .eval = tracks && !training,
                                     .across_ranks = self->across_ranks && training};
    vg_tensor output = vg_batch_norm(input, tensor_of(module, RUNNING_MEAN), tensor_of(module, RUNNING_VAR),
                                     tensor_of(module, WEIGHT), tensor_of(module, BIAS), &options);
    if (tracks && training && !module->ctx->replaying)
        vg_write(batches, VG_F64, &(double){vg_item(batches) + 1}, 1);
    return output;
}

bool vg_is_batch_norm(const vg_module *module) {
    return module->forward == batch_forward;
}

void vg_share_batch_norms(vg_module *module, bool shared) {
    if (vg_is_batch_norm(module)) ((norm *)vg_module_state(module))->across_ranks = shared;
    for (int64_t i = 0; i < module->part_count; i++)
        if (module->parts[i].child) vg_share_batch_norms(module->parts[i].child, shared);
}

vg_module *vg_batch_norm_layer(vg_context *ctx, int64_t channels, const vg_batch_norm_layer_options *options) {
    const char *caller = "batch_norm_layer";
    vg_batch_norm_layer_options given = options ? *options : (vg_batch_norm_layer_options){0};
    VG_CHECK_RESERVED(ctx, caller, &given);
    vg_check_int(ctx, caller, "channels", channels, 1, INT64_MAX);
    vg_check_real(ctx, caller, "momentum", vg_real_option(given.momentum, 0), VG_SHARE);
    norm settings = {
        {.eps = given.eps}, VG_SHAPE(channels), .momentum = given.momentum, .tracks = !given.no_running_stats};
    vg_module *module = create(ctx, "batch_norm", batch_forward, settings, !given.no_affine);
    if (!module || given.no_running_stats) return module;
    norm *self = vg_module_state(module);
    vg_scope scope = vg_scope_begin(ctx);
    vg_module_add_buffer(module, "running_mean", vg_zeros(ctx, VG_F32, self->shape));
    vg_module_add_buffer(module, "running_var", vg_full(ctx, VG_F32, self->shape, 1));
    vg_module_add_buffer(module, "num_batches_tracked", vg_zeros(ctx, VG_I64, VG_SCALAR));
    vg_scope_end(scope);
    return vg_module_finish(module);
}
