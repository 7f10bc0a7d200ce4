// The U-Net.
#include <inttypes.h>

#include "core/options.h"
#include "nn/module.h"
#include "voxgrad/autograd.h"

enum { MOST_LEVELS = 12 };

typedef struct unet {
    int64_t levels;
    bool checkpoint;
    vg_module *down[MOST_LEVELS], *up[MOST_LEVELS], *merge[MOST_LEVELS], *head;
} unet;

static vg_module *stage(vg_context *ctx, int64_t in, int64_t out, int64_t stride) {
    vg_module *sequence = vg_sequential(ctx, NULL, 0);
    for (int64_t half = 0; half < 2; half++, in = out, stride = 1) {
        vg_conv_layer_options conv = {.kernel_size = {3, 3, 3},
                                      .conv = {.stride = {stride, stride, stride}, .padding = {1, 1, 1}},
                                      .no_bias = true};
        vg_module_add_numbered(sequence, 3 * half, vg_conv3d_layer(ctx, in, out, &conv));
        vg_module_add_numbered(
            sequence, 3 * half + 1,
            vg_instance_norm_layer(ctx, out, &(vg_instance_norm_layer_options){.affine = true}));
        vg_module_add_numbered(sequence, 3 * half + 2, vg_leaky_relu_layer(ctx, 0.01));
    }
    return vg_module_finish(sequence);
}

static void check_input(vg_context *ctx, const unet *self, vg_shape shape) {
    int64_t multiple = (int64_t)1 << (self->levels - 1);
    if (shape.rank != 5 || shape.dims[2] % multiple || shape.dims[3] % multiple || shape.dims[4] % multiple)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "unet: with %" PRId64 " levels, input must be [N,C,D,H,W] with D, H and W multiples of %" PRId64
                ", but is %s",
                self->levels, multiple, vg_show_shape(&shape).text);
}

// The features of `level` once all deeper ones are merged in.
static vg_tensor through_level(vg_context *ctx, const unet *self, int level, vg_tensor input) {
    if (level == self->levels - 1) return vg_forward(self->down[level], input);
    vg_scope scope = vg_scope_begin(ctx), parts = vg_scope_begin(ctx);
    vg_tensor skip = vg_forward(self->down[level], input);
    vg_tensor raised = vg_forward(self->up[level], through_level(ctx, self, level + 1, skip));
    vg_tensor joined = vg_scope_return(parts, vg_cat(ctx, (vg_tensor[]){raised, skip}, 2, 1));
    return vg_scope_return(scope, vg_forward(self->merge[level], joined));
}

// ---- With checkpoints ----
// The first level holds most of the memory, so it is cut where the least is alive at once: its way down, all
// deeper levels, and its way up through the first convolution. A cut lies before an activation, whose output
// the next layers save anyway.

enum { FIRST_ACTIVATION = 2, LAST_ACTIVATION = 5, STAGE_LAYERS = 6 };

// Takes over `input`.
static vg_tensor through_layers(vg_module *stage, int first, int end, vg_tensor input) {
    for (int i = first; i < end; i++) {
        vg_tensor next = vg_forward(stage->parts[i].child, input);
        vg_release(input);
        input = next;
    }
    return input;
}

static vg_tensor first_layers(const vg_tensor *inputs, void *state) {
    vg_module *stage = ((const unet *)state)->down[0];
    return through_layers(stage, 1, FIRST_ACTIVATION, vg_forward(stage->parts[0].child, inputs[0]));
}

// The first convolution has few input channels, so a third run of it costs little.
static vg_tensor way_down(const vg_tensor *inputs, void *state) {
    const unet *self = state;
    vg_context *ctx = vg_context_of(inputs[0]);
    vg_tensor first = vg_checkpoint(ctx, first_layers, (vg_tensors){inputs, 1}, self, sizeof *self);
    return through_layers(self->down[0], FIRST_ACTIVATION, LAST_ACTIVATION, first);
}

static vg_tensor deeper_levels(const vg_tensor *inputs, void *state) {
    return through_level(vg_context_of(inputs[0]), state, 1, inputs[0]);
}

static vg_tensor way_up(const vg_tensor *inputs, void *state) {
    const unet *self = state;
    vg_tensor raised = vg_forward(self->up[0], inputs[0]);
    vg_tensor joined = vg_cat(vg_context_of(raised), (vg_tensor[]){raised, inputs[1]}, 2, 1);
    vg_release(raised);
    return through_layers(self->merge[0], 0, FIRST_ACTIVATION, joined);
}

static vg_tensor through_checkpoints(vg_context *ctx, const unet *self, vg_tensor input) {
    vg_tensor cut = vg_checkpoint(ctx, way_down, (vg_tensors){&input, 1}, self, sizeof *self);
    vg_tensor skip = through_layers(self->down[0], LAST_ACTIVATION, STAGE_LAYERS, cut);
    if (self->levels == 1) return skip;
    vg_tensor below = vg_checkpoint(ctx, deeper_levels, (vg_tensors){&skip, 1}, self, sizeof *self);
    cut = vg_checkpoint(ctx, way_up, (vg_tensors){(vg_tensor[]){below, skip}, 2}, self, sizeof *self);
    return through_layers(self->merge[0], FIRST_ACTIVATION, STAGE_LAYERS, cut);
}

// ---- The module ----

static vg_tensor body(vg_module *module, vg_tensor input) {
    const unet *self = vg_module_state(module);
    check_input(module->ctx, self, vg_shape_of(input));
    return self->checkpoint ? through_checkpoints(module->ctx, self, input)
                            : through_level(module->ctx, self, 0, input);
}

static vg_tensor head(vg_module *module, vg_tensor features) {
    return vg_forward(((const unet *)vg_module_state(module))->head, features);
}

static vg_tensor forward(vg_module *module, vg_tensor input) {
    return head(module, body(module, input));
}

static vg_module *add_list(vg_module *module, const char *name) {
    return vg_module_add(module, name, vg_module_create(module->ctx, NULL, NULL, 0));
}

vg_module *vg_unet(vg_context *ctx, int64_t in_channels, int64_t classes, const vg_unet_options *options) {
    vg_unet_options given = options ? *options : (vg_unet_options){0};
    int64_t width = vg_int_option(given.width, 16);
    unet settings = {.levels = vg_int_option(given.levels, 3), .checkpoint = given.checkpoint};
    VG_CHECK_RESERVED(ctx, "unet", &given);
    vg_check_int(ctx, "unet", "in_channels", in_channels, 1, INT32_MAX);
    vg_check_int(ctx, "unet", "classes", classes, 1, INT32_MAX);
    vg_check_int(ctx, "unet", "width", width, 1, INT32_MAX);
    vg_check_int(ctx, "unet", "levels", settings.levels, 1, MOST_LEVELS);
    vg_module *module = vg_module_create(ctx, forward, &settings, sizeof settings);
    if (!module) return NULL;

    module->body = body;
    module->head = head;
    unet *self = vg_module_state(module);
    vg_module *down = add_list(module, "down"), *up = add_list(module, "up"),
              *merge = add_list(module, "merge");
    vg_conv_layer_options doubling = {.kernel_size = {2, 2, 2}, .conv.stride = {2, 2, 2}};
    for (int level = 0; level < self->levels; level++) {
        int64_t channels = width << level;
        self->down[level] = vg_module_add_numbered(
            down, level, level ? stage(ctx, channels / 2, channels, 2) : stage(ctx, in_channels, channels, 1));
        if (level == self->levels - 1) break;
        self->up[level] = vg_module_add_numbered(
            up, level, vg_conv_transpose3d_layer(ctx, 2 * channels, channels, &doubling));
        self->merge[level] = vg_module_add_numbered(merge, level, stage(ctx, 2 * channels, channels, 1));
    }
    self->head =
        vg_module_add(module, "head",
                      vg_conv3d_layer(ctx, width, classes, &(vg_conv_layer_options){.kernel_size = {1, 1, 1}}));
    return vg_module_finish(vg_module_set_kind(module, "unet"));
}
