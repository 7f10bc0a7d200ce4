// The ResNet. Its children run in the order that they were added, and so do those of a block's main path.
#include <math.h>

#include "core/options.h"
#include "core/tensor/draw.h"
#include "nn/module.h"
#include "voxgrad/random.h"

enum { STAGES = 4, MOST_BLOCKS = 1024, BOTTLENECK_GROWTH = 4 };

static void add_conv(vg_module *parent, const char *name, int64_t in, int64_t out, const int64_t kernel[3],
                     const int64_t stride[3]) {
    vg_context *ctx = parent->ctx;
    vg_conv_layer_options options = {.no_bias = true};
    for (int axis = 0; axis < 3; axis++) {
        options.kernel_size[axis] = kernel[axis];
        options.conv.stride[axis] = stride[axis];
        options.conv.padding[axis] = kernel[axis] / 2;
    }
    vg_module *conv = vg_module_add(parent, name, vg_conv3d_layer(ctx, in, out, &options));
    if (!conv) return;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor weight = vg_parameter(conv, "weight");
    double fan_out = (double)out * (double)vg_volume(kernel), deviation = sqrt(2 / fan_out);
    if (!vg_redraw_as_normal(weight, deviation))
        vg_assign(weight, vg_mul_scalar(vg_randn(ctx, VG_F32, vg_shape_of(weight)), deviation));
    vg_scope_end(scope);
}

static void add_normed_conv(vg_module *parent, const char *const names[2], int64_t in, int64_t out,
                            int64_t kernel, int64_t stride) {
    add_conv(parent, names[0], in, out, (int64_t[]){kernel, kernel, kernel},
             (int64_t[]){stride, stride, stride});
    vg_module_add(parent, names[1], vg_batch_norm_layer(parent->ctx, out, NULL));
}

typedef struct block {
    int64_t path_length; // how many children make the main path
    vg_module *downsample;
} block;

static vg_tensor block_forward(vg_module *module, vg_tensor input) {
    const block *self = vg_module_state(module);
    vg_tensor path = vg_run_children(module, self->path_length, input);
    return vg_relu(vg_add(path, self->downsample ? vg_forward(self->downsample, input) : input));
}

static vg_module *make_block(vg_context *ctx, const vg_resnet_options *options, int64_t in, int64_t width,
                             int64_t stride) {
    static const char *const names[][3] = {
        {"conv1", "bn1", "relu1"}, {"conv2", "bn2", "relu2"}, {"conv3", "bn3"}};
    vg_module *module = vg_module_create(ctx, block_forward, &(block){0}, sizeof(block));
    if (!module) return NULL;
    block *self = vg_module_state(module);
    int convs = options->bottleneck ? 3 : 2, strided = options->bottleneck ? 1 : 0;
    int64_t out = options->bottleneck ? BOTTLENECK_GROWTH * width : width;
    for (int i = 0; i < convs; i++) {
        add_normed_conv(module, names[i], i ? width : in, i == convs - 1 ? out : width,
                        options->bottleneck && i != 1 ? 1 : 3, i == strided ? stride : 1);
        if (i < convs - 1) vg_module_add(module, names[i][2], vg_relu_layer(ctx));
    }
    self->path_length = module->child_count;
    if (stride > 1 || in != out)
        self->downsample = vg_module_add(module, "downsample", vg_sequential(ctx, NULL, 0));
    if (self->downsample) add_normed_conv(self->downsample, (const char *[]){"0", "1"}, in, out, 1, stride);
    vg_module_set_checkpoint(module, options->checkpoint);
    return vg_module_finish(vg_module_set_kind(module, options->bottleneck ? "bottleneck" : "basic_block"));
}

// A triple takes its default only if it is left out on all three axes.
static void resolve_triple(vg_context *ctx, const char *name, int64_t values[3], int64_t fallback) {
    bool left_out = !values[0] && !values[1] && !values[2];
    for (int axis = 0; axis < 3; axis++) {
        values[axis] = left_out ? fallback : vg_int_option(values[axis], 0);
        vg_check_int(ctx, "resnet", name, values[axis], 1, INT32_MAX);
    }
}

static void resolve_options(vg_context *ctx, vg_resnet_options *options) {
    VG_CHECK_RESERVED(ctx, "resnet", options);
    options->width = vg_int_option(options->width, 64);
    vg_check_int(ctx, "resnet", "width", options->width, 1, INT32_MAX);
    resolve_triple(ctx, "each size of stem_kernel", options->stem_kernel, 7);
    resolve_triple(ctx, "each size of stem_stride", options->stem_stride, 2);
    int *blocks = options->blocks;
    bool left_out = !blocks[0] && !blocks[1] && !blocks[2] && !blocks[3];
    for (int stage = 0; stage < STAGES; stage++) {
        blocks[stage] = left_out ? 2 : (int)vg_int_option(blocks[stage], 0);
        bool ended = stage > 0 && blocks[stage - 1] == 0;
        vg_check_int(ctx, "resnet", ended ? "a count of blocks after a zero" : "a count of blocks",
                     blocks[stage], stage == 0, ended ? 0 : MOST_BLOCKS);
    }
}

vg_module *vg_resnet(vg_context *ctx, int64_t in_channels, int64_t classes, const vg_resnet_options *options) {
    static const char *const stage_names[STAGES] = {"layer1", "layer2", "layer3", "layer4"};
    vg_resnet_options given = options ? *options : (vg_resnet_options){0};
    vg_check_int(ctx, "resnet", "in_channels", in_channels, 1, INT32_MAX);
    vg_check_int(ctx, "resnet", "classes", classes, 1, INT32_MAX);
    resolve_options(ctx, &given);
    vg_module *model = vg_module_set_kind(vg_sequential(ctx, NULL, 0), "resnet");
    if (!model) return NULL;
    add_conv(model, "conv1", in_channels, given.width, given.stem_kernel, given.stem_stride);
    vg_module_add(model, "bn1", vg_batch_norm_layer(ctx, given.width, NULL));
    vg_module_add(model, "relu", vg_relu_layer(ctx));
    if (!given.no_max_pool)
        vg_module_add(model, "maxpool",
                      vg_max_pool3d_layer(ctx, &(vg_pool_options){{3, 3, 3}, {2, 2, 2}, .padding = {1, 1, 1}}));
    int64_t channels = given.width;
    for (int stage = 0; stage < STAGES && given.blocks[stage]; stage++) {
        vg_module *blocks = vg_module_add(model, stage_names[stage], vg_sequential(ctx, NULL, 0));
        for (int64_t i = 0, width = given.width << stage; i < given.blocks[stage]; i++) {
            vg_module_add_numbered(blocks, i,
                                   make_block(ctx, &given, channels, width, stage > 0 && i == 0 ? 2 : 1));
            channels = given.bottleneck ? BOTTLENECK_GROWTH * width : width;
        }
    }
    vg_module_add(model, "avgpool", vg_adaptive_avg_pool3d_layer(ctx, VG_SHAPE(1, 1, 1)));
    vg_module_add(model, "flatten", vg_flatten_layer(ctx));
    vg_module_add(model, "fc", vg_linear_layer(ctx, channels, classes, NULL));
    return vg_module_finish(model);
}
