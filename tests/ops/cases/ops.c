// To add an op, give it a row in OPS, with a function if it has attributes. Fallbacks are PyTorch's defaults.
#include "tests/ops/cases/ops.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static vg_conv_options conv_options(op_case *self) {
    vg_conv_options options = {.groups = VG_EXACTLY(integer_attribute(self, "groups", 1))};
    triple_option(self, "stride", options.stride);
    triple_option(self, "padding", options.padding);
    triple_option(self, "dilation", options.dilation);
    return options;
}

static vg_tensor conv3d(op_case *self) {
    vg_conv_options options = conv_options(self);
    options.same_padding = integer_attribute(self, "same", 0);
    return vg_conv3d(input(self, 0), input(self, 1), input(self, 2), &options);
}

static vg_tensor conv_transpose3d(op_case *self) {
    vg_conv_options options = conv_options(self);
    triple_option(self, "output_padding", options.output_padding);
    return vg_conv_transpose3d(input(self, 0), input(self, 1), input(self, 2), &options);
}

static vg_tensor linear(op_case *self) {
    return vg_linear(input(self, 0), input(self, 1), input(self, 2));
}

static vg_norm_options norm_options(op_case *self) {
    return (vg_norm_options){.eps = VG_EXACTLY(real_attribute(self, "eps", 1e-5))};
}

static vg_tensor instance_norm(op_case *self) {
    vg_norm_options options = norm_options(self);
    return vg_instance_norm(input(self, 0), input(self, 1), input(self, 2), &options);
}

static vg_tensor group_norm(op_case *self) {
    vg_norm_options options = norm_options(self);
    return vg_group_norm(input(self, 0), integer_attribute(self, "groups", 1), input(self, 1), input(self, 2),
                         &options);
}

static vg_tensor layer_norm(op_case *self) {
    vg_norm_options options = norm_options(self);
    return vg_layer_norm(input(self, 0), vg_shape_of(input(self, 1)), input(self, 1), input(self, 2), &options);
}

// Inputs 3 and 4, if there are any, are the running statistics.
static vg_tensor batch_norm(op_case *self) {
    vg_batch_norm_options options = {.eps = norm_options(self).eps,
                                     .eval = !integer_attribute(self, "training", 1)};
    return vg_batch_norm(input(self, 0), input(self, 3), input(self, 4), input(self, 1), input(self, 2),
                         &options);
}

static vg_tensor leaky_relu(op_case *self) {
    return vg_leaky_relu(input(self, 0), real_attribute(self, "negative_slope", 0.01));
}

static vg_tensor elu(op_case *self) {
    return vg_elu(input(self, 0), real_attribute(self, "alpha", 1));
}

static vg_tensor gelu(op_case *self) {
    return vg_gelu(input(self, 0), &(vg_gelu_options){.approximate_tanh = integer_attribute(self, "tanh", 0)});
}

static vg_tensor power(op_case *self) {
    return vg_pow(input(self, 0), real_attribute(self, "exponent", NAN));
}

static vg_tensor clamp(op_case *self) {
    return vg_clamp(input(self, 0), real_attribute(self, "min", -INFINITY),
                    real_attribute(self, "max", INFINITY));
}

static int softmax_axis(op_case *self) {
    int rank = vg_shape_of(input(self, 0)).rank;
    return integer_attribute(self, "dim", rank == 2 || rank > 3 ? 1 : 0);
}

static vg_tensor softmax(op_case *self) {
    return vg_softmax(input(self, 0), softmax_axis(self));
}

static vg_tensor log_softmax(op_case *self) {
    return vg_log_softmax(input(self, 0), softmax_axis(self));
}

static vg_pool_options pool_options(op_case *self) {
    vg_pool_options options = {.ceil_mode = integer_attribute(self, "ceil_mode", 0)};
    triple_option(self, "kernel_size", options.kernel_size);
    triple_option(self, "stride", options.stride);
    triple_option(self, "padding", options.padding);
    return options;
}

static vg_tensor max_pool3d(op_case *self) {
    vg_pool_options options = pool_options(self);
    triple_option(self, "dilation", options.dilation);
    return vg_max_pool3d(input(self, 0), &options);
}

static vg_tensor avg_pool3d(op_case *self) {
    vg_pool_options options = pool_options(self);
    options.count_exclude_pad = !integer_attribute(self, "count_include_pad", 1);
    options.divisor_override = integer_attribute(self, "divisor_override", 0);
    return vg_avg_pool3d(input(self, 0), &options);
}

static vg_tensor adaptive_avg_pool3d(op_case *self) {
    vg_shape size = {.rank = 3};
    triple_option(self, "output_size", size.dims);
    return vg_adaptive_avg_pool3d(input(self, 0), size);
}

static vg_tensor interpolate(op_case *self, vg_interpolation mode, bool align_corners) {
    double factor = real_attribute(self, "scale_factor", 0);
    vg_interpolate_options options = {
        .scale_factor = {factor, factor, factor}, .mode = mode, .align_corners = align_corners};
    triple_option(self, "size", options.size);
    return vg_interpolate(input(self, 0), &options);
}

static vg_tensor nearest(op_case *self) {
    return interpolate(self, VG_INTERPOLATE_NEAREST, false);
}

static vg_tensor trilinear(op_case *self) {
    return interpolate(self, VG_INTERPOLATE_TRILINEAR, integer_attribute(self, "align_corners", 0));
}

// `mode` is the number of a vg_pad_mode.
static vg_tensor pad(op_case *self) {
    int64_t pads[MAX_LIST];
    int count = integer_list(self, "pad", pads, MAX_LIST);
    vg_pad_options options = {.mode = (vg_pad_mode)integer_attribute(self, "mode", 0),
                              .value = real_attribute(self, "value", 0)};
    return vg_pad(input(self, 0), pads, count, &options);
}

static vg_tensor slice(op_case *self) {
    return vg_slice(input(self, 0), integer_attribute(self, "dim", 0), integer_attribute(self, "start", 0),
                    integer_attribute(self, "stop", INT32_MAX), integer_attribute(self, "step", 1));
}

static vg_axes axes_attribute(op_case *self, const char *name) {
    int64_t values[VG_MAX_RANK];
    vg_axes axes = {.count = integer_list(self, name, values, VG_MAX_RANK)};
    for (int i = 0; i < axes.count; i++) axes.items[i] = (int)values[i];
    return axes;
}

static vg_tensor flip(op_case *self) {
    return vg_flip(input(self, 0), axes_attribute(self, "dims"));
}

static vg_tensor permute(op_case *self) {
    return vg_permute(input(self, 0), axes_attribute(self, "dims"));
}

static vg_tensor cat(op_case *self) {
    vg_tensor parts[MAX_INPUTS];
    for (int i = 0; i < self->input_count; i++) parts[i] = input(self, i);
    return vg_cat(self->ctx, parts, self->input_count, integer_attribute(self, "dim", 0));
}

static vg_tensor reduce(op_case *self, vg_tensor (*op)(vg_tensor input, vg_axes axes, bool keepdim)) {
    return op(input(self, 0), axes_attribute(self, "dim"), integer_attribute(self, "keepdim", 0));
}

static vg_tensor sum(op_case *self) {
    return reduce(self, vg_sum_axes);
}

static vg_tensor mean(op_case *self) {
    return reduce(self, vg_mean_axes);
}

static vg_tensor amax(op_case *self) {
    return reduce(self, vg_amax);
}

// Cases hold their results in floating point.
static vg_tensor argmax(op_case *self) {
    return vg_cast(reduce(self, vg_argmax), vg_dtype_of(input(self, 0)));
}

static vg_tensor cross_entropy(op_case *self) {
    vg_cross_entropy_options options = {.weight = input(self, 2),
                                        .ignore_index =
                                            VG_EXACTLY(integer_attribute(self, "ignore_index", -100)),
                                        .label_smoothing = real_attribute(self, "label_smoothing", 0)};
    return vg_cross_entropy(input(self, 0), input(self, 1), &options);
}

static vg_tensor focal(op_case *self) {
    vg_focal_loss_options options = {.gamma = VG_EXACTLY(real_attribute(self, "gamma", 2))};
    return vg_focal_loss(input(self, 0), input(self, 1), &options);
}

static vg_tensor soft_dice(op_case *self) {
    vg_soft_dice_loss_options options = {.smooth = VG_EXACTLY(real_attribute(self, "smooth", 1e-5))};
    return vg_soft_dice_loss(input(self, 0), input(self, 1), &options);
}

// Input `index` is u8 [rows, 144 * blocks].
static vg_tensor q4k_input(op_case *self, int index) {
    vg_shape stored = vg_shape_of(input(self, index));
    int64_t bytes = vg_numel(input(self, index)), blocks = stored.dims[1] / VG_Q4K_BLOCK_BYTES;
    uint8_t *data = malloc((size_t)bytes + 1);
    if (!data) vg_fail(self->ctx, VG_ERROR_MEMORY, "there is no memory for the blocks");
    vg_read(input(self, index), VG_U8, data, bytes);
    vg_tensor weight =
        vg_q4k_from_blocks(self->ctx, VG_SHAPE(stored.dims[0], blocks * VG_Q4K_BLOCK_VALUES), data, bytes);
    free(data);
    return weight;
}

static vg_tensor q4k_dequantize(op_case *self) {
    return vg_cast(q4k_input(self, 0), VG_F32);
}

static vg_tensor q4k_linear(op_case *self) {
    vg_set_q4k_exact(self->ctx, true);
    return vg_linear(input(self, 0), q4k_input(self, 1), VG_NONE);
}

// Each has one of the functions.
struct case_op {
    const char *name;
    vg_tensor (*general)(op_case *self);
    vg_tensor (*unary)(vg_tensor input);
    vg_tensor (*binary)(vg_tensor a, vg_tensor b);
    vg_tensor (*loss)(vg_tensor input, vg_tensor target, const vg_loss_options *options);
};

static const case_op OPS[] = {
    {"abs", .unary = vg_abs},
    {"adaptive_avg_pool3d", .general = adaptive_avg_pool3d},
    {"add", .binary = vg_add},
    {"amax", .general = amax},
    {"argmax", .general = argmax},
    {"avg_pool3d", .general = avg_pool3d},
    {"batch_norm", .general = batch_norm},
    {"binary_cross_entropy_with_logits", .loss = vg_binary_cross_entropy_with_logits},
    {"cat", .general = cat},
    {"clamp", .general = clamp},
    {"conv3d", .general = conv3d},
    {"conv_transpose3d", .general = conv_transpose3d},
    {"cross_entropy", .general = cross_entropy},
    {"div", .binary = vg_div},
    {"elu", .general = elu},
    {"exp", .unary = vg_exp},
    {"flip", .general = flip},
    {"focal", .general = focal},
    {"gelu", .general = gelu},
    {"group_norm", .general = group_norm},
    {"instance_norm", .general = instance_norm},
    {"l1_loss", .loss = vg_l1_loss},
    {"layer_norm", .general = layer_norm},
    {"leaky_relu", .general = leaky_relu},
    {"linear", .general = linear},
    {"log", .unary = vg_log},
    {"log_softmax", .general = log_softmax},
    {"matmul", .binary = vg_matmul},
    {"max_pool3d", .general = max_pool3d},
    {"mean", .general = mean},
    {"mse_loss", .loss = vg_mse_loss},
    {"mul", .binary = vg_mul},
    {"nearest", .general = nearest},
    {"neg", .unary = vg_neg},
    {"pad", .general = pad},
    {"permute", .general = permute},
    {"pow", .general = power},
    {"prelu", .binary = vg_prelu},
    {"q4k_dequantize", .general = q4k_dequantize},
    {"q4k_linear", .general = q4k_linear},
    {"relu", .unary = vg_relu},
    {"sigmoid", .unary = vg_sigmoid},
    {"silu", .unary = vg_silu},
    {"slice", .general = slice},
    {"soft_dice", .general = soft_dice},
    {"softmax", .general = softmax},
    {"sqrt", .unary = vg_sqrt},
    {"sub", .binary = vg_sub},
    {"sum", .general = sum},
    {"tanh", .unary = vg_tanh},
    {"trilinear", .general = trilinear},
};

const case_op *find_op(const char *name) {
    for (size_t i = 0; i < sizeof OPS / sizeof *OPS; i++)
        if (strcmp(OPS[i].name, name) == 0) return &OPS[i];
    return NULL;
}

vg_tensor run_op(const case_op *op, op_case *self) {
    if (op->general) return op->general(self);
    if (op->unary) return op->unary(input(self, 0));
    return op->binary ? op->binary(input(self, 0), input(self, 1))
                      : op->loss(input(self, 0), input(self, 1), NULL);
}
