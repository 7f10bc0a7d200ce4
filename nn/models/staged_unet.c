// The U-Net from a table of stages, with nnU-Net's tree of modules.
//
// Only the smallest parts of that tree run: a unit, which is a convolution with its norm and activation, a
// residual block, a transposed convolution and a head. The modules above them just hold them, and the passes
// below call one after the other and release each input at once. Without a tape, three tensors of a stage are
// then alive at most: the two halves of its concatenation, and the convolution of them.
#include "nn/models/staged_unet.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "nn/module.h"
#include "ops/adapter.h"
#include "voxgrad/autograd.h"

// The last stage has only an encoder.
typedef struct level {
    vg_module *encoder, *decoder; // their children run in turn
    vg_module *up, *head;         // `up` takes the features of the next stage
} level;

typedef struct staged_unet {
    vg_unet_architecture architecture; // its defaults are filled in, and it points to `stages`
    vg_unet_stage stages[VG_MAX_UNET_STAGES];
    int64_t in_channels, outputs;
    vg_module *stem; // of a residual encoder
    level levels[VG_MAX_UNET_STAGES];
} staged_unet;

// ---- Running ----

// Takes over `input`.
static vg_tensor through(vg_module *module, vg_tensor input) {
    vg_tensor output = vg_forward(module, input);
    vg_release(input);
    return output;
}

// Takes over `input`.
static vg_tensor through_children(vg_module *list, int64_t first, vg_tensor input) {
    for (int64_t i = first; i < list->child_count; i++) input = through(vg_child_part(list, i)->child, input);
    return input;
}

static vg_tensor encode(const staged_unet *self, int64_t stage, vg_tensor input) {
    vg_module *list = self->levels[stage].encoder;
    if (stage == 0 && self->stem) return through_children(list, 0, vg_forward(self->stem, input));
    return through_children(list, 1, vg_forward(vg_child_part(list, 0)->child, input));
}

static void check_input(vg_context *ctx, const staged_unet *self, vg_shape shape) {
    int64_t multiple[3];
    vg_total_stride(&self->architecture, multiple);
    if (shape.rank != 5 || shape.dims[2] % multiple[0] || shape.dims[3] % multiple[1] ||
        shape.dims[4] % multiple[2])
        vg_fail(ctx, VG_ERROR_SHAPE,
                "staged_unet: input must be [N,C,D,H,W] with D, H and W multiples of %" PRId64 ", %" PRId64
                " and %" PRId64 ", but is %s",
                multiple[0], multiple[1], multiple[2], vg_show_shape(&shape).text);
}

// The features of the finest stage. Items 1 to `wanted` - 1 of `logits` get the outputs of those stages' heads.
static vg_tensor features_of(vg_module *module, vg_tensor input, vg_tensor *logits, int64_t wanted) {
    const staged_unet *self = vg_module_state(module);
    const int64_t last = self->architecture.stage_count - 1;
    vg_tensor skips[VG_MAX_UNET_STAGES] = {0}, features = input;
    check_input(module->ctx, self, vg_shape_of(input));
    for (int64_t i = 0; i <= last; i++) features = skips[i] = encode(self, i, features);
    for (int64_t i = last - 1; i >= 0; i--) {
        const level *at = &self->levels[i];
        vg_tensor raised = through(at->up, features);
        vg_tensor joined = vg_cat(module->ctx, (vg_tensor[]){raised, skips[i]}, 2, 1);
        vg_release(raised);
        vg_release(skips[i]);
        features = through_children(at->decoder, 0, joined);
        if (i > 0 && i < wanted) logits[i] = vg_forward(at->head, features);
    }
    return features;
}

static vg_tensor body(vg_module *module, vg_tensor input) {
    vg_scope scope = vg_scope_begin(module->ctx);
    return vg_scope_return(scope, features_of(module, input, NULL, 0));
}

static vg_tensor head(vg_module *module, vg_tensor features) {
    return vg_forward(((const staged_unet *)vg_module_state(module))->levels[0].head, features);
}

static void forward(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs) {
    outputs[0] = head(module, features_of(module, inputs[0], outputs, module->outputs_wanted));
}

typedef struct residual_block {
    vg_module *first, *second;
    vg_module *skip; // NULL if the input is added as it is
    double negative_slope;
} residual_block;

static vg_tensor residual_forward(vg_module *module, vg_tensor input) {
    const residual_block *self = vg_module_state(module);
    vg_tensor change = through(self->second, vg_forward(self->first, input));
    vg_tensor sum = vg_add(change, self->skip ? vg_forward(self->skip, input) : input);
    vg_release(change);
    return vg_leaky_relu(sum, self->negative_slope);
}

// ---- Building ----

// A convolution of a stage: the first has its stride and the width before it.
typedef struct unit_shape {
    int64_t in, out;
    const int64_t *kernel, *stride;
} unit_shape;

static const int64_t ones[3] = {1, 1, 1};

static vg_module *holder(vg_context *ctx) {
    return vg_module_create(ctx, NULL, NULL, 0);
}

// A parent that could not be made is NULL, and then so is its child.
static vg_module *add_holder(vg_module *parent, const char *name) {
    return parent ? vg_module_add(parent, name, holder(parent->ctx)) : NULL;
}

static vg_module *add_numbered_holder(vg_module *parent, int64_t index) {
    return parent ? vg_module_add_numbered(parent, index, holder(parent->ctx)) : NULL;
}

// The layer does not know of this parameter, and so never adds it.
static void add_cancelled_bias(vg_module *conv, int64_t channels) {
    if (!conv) return;
    vg_scope scope = vg_scope_begin(conv->ctx);
    vg_tensor bias = vg_module_add_parameter(conv, "bias", vg_zeros(conv->ctx, VG_F32, VG_SHAPE(channels)));
    if (vg_ok(conv->ctx)) vg_set_trains(bias, false);
    vg_scope_end(scope);
}

typedef enum unit_kind { ACTIVATED, BEFORE_SUM, PROJECTION } unit_kind;

static vg_module *unit(vg_context *ctx, const vg_unet_architecture *architecture, unit_shape shape,
                       unit_kind kind) {
    vg_conv_layer_options options = {.no_bias = true};
    for (int axis = 0; axis < 3; axis++) {
        options.kernel_size[axis] = shape.kernel[axis];
        options.conv.stride[axis] = shape.stride[axis];
        options.conv.padding[axis] = shape.kernel[axis] / 2;
    }
    vg_module *sequence = vg_sequential(ctx, NULL, 0);
    vg_module *conv = vg_module_add(sequence, "conv", vg_conv3d_layer(ctx, shape.in, shape.out, &options));
    if (!architecture->no_bias && kind != PROJECTION) add_cancelled_bias(conv, shape.out);
    const vg_instance_norm_layer_options norm = {.norm.eps = VG_EXACTLY(architecture->eps), .affine = true};
    vg_module_add(sequence, "norm", vg_instance_norm_layer(ctx, shape.out, &norm));
    if (kind == ACTIVATED)
        vg_module_add(sequence, "nonlin", vg_leaky_relu_layer(ctx, architecture->negative_slope));
    return vg_module_finish(sequence);
}

static vg_module *skip_path(vg_context *ctx, const vg_unet_architecture *architecture, unit_shape shape) {
    vg_module *sequence = vg_sequential(ctx, NULL, 0);
    const bool pools = vg_volume(shape.stride) > 1;
    vg_pool_options pooling = {0};
    memcpy(pooling.kernel_size, shape.stride, sizeof pooling.kernel_size);
    if (pools) vg_module_add_numbered(sequence, 0, vg_avg_pool3d_layer(ctx, &pooling));
    if (shape.in != shape.out)
        vg_module_add_numbered(
            sequence, pools,
            unit(ctx, architecture, (unit_shape){shape.in, shape.out, ones, ones}, PROJECTION));
    return vg_module_finish(sequence);
}

static unit_shape following(unit_shape shape) {
    return (unit_shape){shape.out, shape.out, shape.kernel, ones};
}

static vg_module *residual(vg_context *ctx, const vg_unet_architecture *architecture, unit_shape shape) {
    const residual_block settings = {.negative_slope = architecture->negative_slope};
    vg_module *module = vg_module_create(ctx, residual_forward, &settings, sizeof settings);
    if (!module) return NULL;
    residual_block *self = vg_module_state(module);
    self->first = vg_module_add(module, "conv1", unit(ctx, architecture, shape, ACTIVATED));
    self->second = vg_module_add(module, "conv2", unit(ctx, architecture, following(shape), BEFORE_SUM));
    if (shape.in != shape.out || vg_volume(shape.stride) > 1)
        self->skip = vg_module_add(module, "skip", skip_path(ctx, architecture, shape));
    return vg_module_finish(vg_module_set_kind(module, "residual_block"));
}

static vg_module *add_units(vg_module *parent, const vg_unet_architecture *architecture, unit_shape shape,
                            int64_t count) {
    vg_module *list = add_holder(parent, "convs");
    for (int64_t i = 0; list && i < count; i++, shape = following(shape))
        vg_module_add_numbered(list, i, unit(list->ctx, architecture, shape, ACTIVATED));
    return list;
}

static vg_module *add_blocks(vg_module *parent, const vg_unet_architecture *architecture, unit_shape shape,
                             int64_t count) {
    vg_module *list = add_holder(parent, "blocks");
    for (int64_t i = 0; list && i < count; i++, shape = following(shape))
        vg_module_add_numbered(list, i, residual(list->ctx, architecture, shape));
    return list;
}

static void add_encoder(vg_module *module, staged_unet *self) {
    int64_t channels = self->in_channels;
    const vg_unet_architecture *architecture = &self->architecture;
    vg_module *encoder = add_holder(module, "encoder");
    if (architecture->residual) {
        const unit_shape shape = {channels, self->stages[0].width, self->stages[0].kernel_size, ones};
        self->stem = vg_module_add_numbered(add_holder(add_holder(encoder, "stem"), "convs"), 0,
                                            unit(module->ctx, architecture, shape, ACTIVATED));
        channels = shape.out;
    }
    vg_module *stages = add_holder(encoder, "stages");
    for (int64_t i = 0; i < architecture->stage_count; i++) {
        const vg_unet_stage *stage = &self->stages[i];
        const unit_shape shape = {channels, stage->width, stage->kernel_size, stage->stride};
        vg_module *parent = add_numbered_holder(stages, i);
        self->levels[i].encoder =
            architecture->residual
                ? add_blocks(parent, architecture, shape, stage->encoder_depth)
                : add_units(add_numbered_holder(parent, 0), architecture, shape, stage->encoder_depth);
        channels = stage->width;
    }
}

// nnU-Net numbers the decoder's parts in the order in which they run, from the coarsest.
static void add_decoder(vg_module *module, staged_unet *self) {
    vg_context *ctx = module->ctx;
    const vg_unet_architecture *architecture = &self->architecture;
    vg_module *decoder = add_holder(module, "decoder");
    vg_module *stages = add_holder(decoder, "stages");
    vg_module *ups = add_holder(decoder, "transpconvs");
    vg_module *heads = add_holder(decoder, "seg_layers");
    for (int64_t number = 0, i = architecture->stage_count - 2; i >= 0; number++, i--) {
        const vg_unet_stage *stage = &self->stages[i], *below = stage + 1;
        vg_conv_layer_options raising = {.no_bias = architecture->no_bias};
        memcpy(raising.kernel_size, below->stride, sizeof below->stride);
        memcpy(raising.conv.stride, below->stride, sizeof below->stride);
        level *at = &self->levels[i];
        at->up = vg_module_add_numbered(ups, number,
                                        vg_conv_transpose3d_layer(ctx, below->width, stage->width, &raising));
        at->decoder = add_units(add_numbered_holder(stages, number), architecture,
                                (unit_shape){2 * stage->width, stage->width, stage->kernel_size, ones},
                                stage->decoder_depth);
        at->head = vg_module_add_numbered(heads, number,
                                          vg_conv3d_layer(ctx, stage->width, self->outputs,
                                                          &(vg_conv_layer_options){.kernel_size = {1, 1, 1}}));
    }
}

vg_module *vg_staged_unet(vg_context *ctx, int64_t in_channels, int64_t outputs,
                          const vg_unet_architecture *architecture) {
    const char *caller = "staged_unet";
    vg_check_int(ctx, caller, "in_channels", in_channels, 1, INT32_MAX);
    vg_check_int(ctx, caller, "outputs", outputs, 1, INT32_MAX);
    if (!vg_check_architecture(ctx, caller, architecture) || !architecture) return NULL;
    staged_unet settings = {.architecture = *architecture, .in_channels = in_channels, .outputs = outputs};
    settings.architecture.eps = vg_real_option(architecture->eps, VG_UNET_EPS);
    settings.architecture.negative_slope = vg_real_option(architecture->negative_slope, VG_UNET_NEGATIVE_SLOPE);
    for (int64_t i = 0; i < architecture->stage_count; i++) settings.stages[i] = vg_stage_at(architecture, i);
    vg_module *module =
        vg_module_create_many(ctx, forward, 1, architecture->stage_count - 1, &settings, sizeof settings);
    if (!module) return NULL;
    staged_unet *self = vg_module_state(module);
    self->architecture.stages = self->stages;
    module->body = body;
    module->head = head;
    add_encoder(module, self);
    add_decoder(module, self);
    return vg_module_finish(vg_module_set_kind(module, caller));
}

// ---- For plans ----

bool vg_is_staged_unet(const vg_module *module) {
    return module && module->forward_many == forward;
}

bool vg_is_built_from(const vg_module *module, int64_t in_channels, int64_t outputs,
                      const vg_unet_architecture *architecture) {
    if (!vg_is_staged_unet(module)) return false;
    const staged_unet *self = (const staged_unet *)module->state;
    const vg_unet_architecture *own = &self->architecture;
    bool same = self->in_channels == in_channels && self->outputs == outputs &&
                own->stage_count == architecture->stage_count && own->residual == architecture->residual &&
                own->no_bias == architecture->no_bias &&
                own->eps == vg_real_option(architecture->eps, VG_UNET_EPS) &&
                own->negative_slope == vg_real_option(architecture->negative_slope, VG_UNET_NEGATIVE_SLOPE);
    for (int64_t i = 0; same && i < own->stage_count; i++) {
        const vg_unet_stage stage = vg_stage_at(architecture, i);
        same = memcmp(&stage, &own->stages[i], sizeof stage) == 0;
    }
    return same;
}

// As a new layer starts.
static vg_tensor draw_head(vg_module *module, int64_t index, void *outputs) {
    const staged_unet *self = vg_module_state(module);
    for (int64_t i = 0; i < self->architecture.stage_count - 1; i++) {
        if (module->flat.owners[index] != self->levels[i].head) continue;
        vg_shape shape = vg_shape_of(module->flat.tensors[index]);
        shape.dims[0] = *(const int64_t *)outputs;
        double bound = 1 / sqrt((double)self->stages[i].width);
        vg_clear_grad(module->flat.tensors[index]);
        return vg_set_requires_grad(vg_rand(module->ctx, vg_model_dtype(module), shape, -bound, bound), true);
    }
    return VG_NONE;
}

bool vg_fit_heads(vg_module *module, const char *caller, int64_t outputs) {
    staged_unet *self = vg_module_state(module);
    if (self->outputs == outputs) return vg_ok(module->ctx);
    for (int64_t i = 0; i < self->architecture.stage_count - 1 && vg_ok(module->ctx); i++)
        if (vg_adapter_of(vg_parameter(self->levels[i].head, "weight")))
            vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: a head has an adapter; see vg_lora_merge", caller);
    if (vg_module_replace(module, caller, draw_head, &outputs)) self->outputs = outputs;
    return vg_ok(module->ctx);
}
