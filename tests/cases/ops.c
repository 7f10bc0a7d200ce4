// To add an op, write its function and give it a row in OPS. Fallbacks are PyTorch's defaults.
#include "tests/cases/ops.h"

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

static vg_tensor instance_norm(op_case *self) {
    vg_norm_options options = {.eps = VG_EXACTLY(real_attribute(self, "eps", 1e-5))};
    return vg_instance_norm(input(self, 0), input(self, 1), input(self, 2), &options);
}

static vg_tensor leaky_relu(op_case *self) {
    return vg_leaky_relu(input(self, 0), real_attribute(self, "negative_slope", 0.01));
}

static vg_tensor softmax(op_case *self) {
    int rank = vg_shape_of(input(self, 0)).rank, implicit_axis = rank == 2 || rank > 3 ? 1 : 0;
    return vg_softmax(input(self, 0), integer_attribute(self, "dim", implicit_axis));
}

static vg_tensor cat(op_case *self) {
    vg_tensor parts[MAX_INPUTS];
    for (int i = 0; i < self->input_count; i++) parts[i] = input(self, i);
    return vg_cat(self->ctx, parts, self->input_count, integer_attribute(self, "dim", 0));
}

static vg_tensor without_broadcasting(op_case *self, vg_tensor (*op)(vg_tensor a, vg_tensor b)) {
    vg_tensor a = input(self, 0), b = input(self, 1);
    if (!vg_is_none(b) && !vg_shape_equal(vg_shape_of(a), vg_shape_of(b)))
        vg_fail(self->ctx, VG_ERROR_UNSUPPORTED, "the op does not broadcast");
    return op(a, b);
}

static vg_tensor add(op_case *self) {
    return without_broadcasting(self, vg_add);
}

static vg_tensor mul(op_case *self) {
    return without_broadcasting(self, vg_mul);
}

static vg_tensor sum(op_case *self) {
    return vg_sum(input(self, 0));
}

static vg_tensor mean(op_case *self) {
    return vg_mean(input(self, 0));
}

static vg_tensor cross_entropy(op_case *self) {
    return vg_cross_entropy(input(self, 0), input(self, 1), NULL);
}

static vg_tensor soft_dice(op_case *self) {
    vg_soft_dice_options options = {.smooth = VG_EXACTLY(real_attribute(self, "smooth", 1e-5))};
    return vg_soft_dice(input(self, 0), input(self, 1), &options);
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

static const struct {
    const char *name;
    op_function function;
} OPS[] = {
    {"add", add},
    {"cat", cat},
    {"conv3d", conv3d},
    {"conv_transpose3d", conv_transpose3d},
    {"cross_entropy", cross_entropy},
    {"instance_norm", instance_norm},
    {"leaky_relu", leaky_relu},
    {"linear", linear},
    {"mean", mean},
    {"mul", mul},
    {"q4k_dequantize", q4k_dequantize},
    {"q4k_linear", q4k_linear},
    {"soft_dice", soft_dice},
    {"softmax", softmax},
    {"sum", sum},
};

op_function find_op(const char *name) {
    for (size_t i = 0; i < sizeof OPS / sizeof *OPS; i++)
        if (strcmp(OPS[i].name, name) == 0) return OPS[i].function;
    return NULL;
}
