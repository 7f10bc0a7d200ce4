// One table of ops drives the gradient check, the comparison with the reference and the check of determinism,
// in both layouts.
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

enum { INPUTS = 3 };

// An op's first operand is a volume [N, C, D, H, W], from which `draw` takes the shapes of the others.
typedef enum operand_kind {
    NOTHING,
    VOLUME,
    POSITIVE,
    PER_CHANNEL,
    CHANNEL_GATE,
    POSITION_GATE,
    PER_POSITION,
    FILTERS,
    MATRIX,
    STACK,
    VECTOR,
    PER_ROW,
    TRANSFORMS,
    LABELS
} operand_kind;

static const vg_pool_options overlapping = {
    .kernel_size = {3, 2, 3}, .stride = {2, 1, 2}, .padding = {1, 1, 1}, .ceil_mode = true};

// Positive, the same on every call, and without a gradient.
static vg_tensor per_channel_constants(vg_tensor volume) {
    vg_seed(vg_context_of(volume), 3);
    return vg_rand(vg_context_of(volume), vg_dtype_of(volume), VG_SHAPE(vg_shape_of(volume).dims[1]), 0.5, 2);
}

static vg_tensor conv(const vg_tensor *in) {
    return vg_conv3d(in[0], in[1], in[2],
                     &(vg_conv_options){.stride = {2, 1, 1}, .padding = {1, 2, 1}, .dilation = {1, 2, 1}});
}

static vg_tensor same_conv(const vg_tensor *in) {
    return vg_conv3d(in[0], in[1], in[2], &(vg_conv_options){.dilation = {1, 1, 3}, .same_padding = true});
}

static vg_tensor transposed(const vg_tensor *in) {
    return vg_conv_transpose3d(in[0], in[1], in[2], &(vg_conv_options){.stride = {2, 1, 1}});
}

static vg_tensor linear(const vg_tensor *in) {
    return vg_linear(in[0], in[1], in[2]);
}

// Tokens lie along H, and their features along W.
static vg_tensor attention(const vg_tensor *in) {
    return vg_attention(in[0], in[1], in[2],
                        &(vg_attention_options){.scale = 1. / (double)vg_shape_of(in[0]).dims[4]});
}

static vg_tensor instance_norm(const vg_tensor *in) {
    return vg_instance_norm(in[0], in[1], in[2], NULL);
}

static vg_tensor group_norm(const vg_tensor *in) {
    int64_t channels = vg_shape_of(in[0]).dims[1];
    return vg_group_norm(in[0], channels % 7 ? 1 + (channels % 4 == 0) : 7, in[1], in[2], NULL);
}

static vg_tensor layer_norm(const vg_tensor *in) {
    return vg_layer_norm(in[0], vg_shape_from(3, vg_shape_of(in[0]).dims + 2), in[1], in[2], NULL);
}

static vg_tensor batch_norm(const vg_tensor *in) {
    return vg_batch_norm(in[0], VG_NONE, VG_NONE, in[1], in[2], NULL);
}

static vg_tensor fixed_batch_norm(const vg_tensor *in) {
    vg_tensor running = per_channel_constants(in[0]);
    return vg_batch_norm(in[0], vg_neg(running), running, in[1], in[2], &(vg_batch_norm_options){.eval = true});
}

static vg_tensor leaky_relu(const vg_tensor *in) {
    return vg_leaky_relu(in[0], 0.2);
}

static vg_tensor elu(const vg_tensor *in) {
    return vg_elu(in[0], 1.5);
}

static vg_tensor gelu(const vg_tensor *in) {
    return vg_gelu(in[0], NULL);
}

static vg_tensor gelu_tanh(const vg_tensor *in) {
    return vg_gelu(in[0], &(vg_gelu_options){.approximate_tanh = true});
}

static vg_tensor softmax(const vg_tensor *in, int axis) {
    return vg_softmax(in[0], axis);
}

static vg_tensor log_softmax(const vg_tensor *in, int axis) {
    return vg_log_softmax(in[0], axis);
}

static vg_tensor dropout(const vg_tensor *in) {
    vg_seed(vg_context_of(in[0]), 5);
    return vg_dropout(in[0], 0.3, true);
}

static vg_tensor dropout3d(const vg_tensor *in) {
    vg_seed(vg_context_of(in[0]), 5);
    return vg_dropout3d(in[0], 0.3, true);
}

static vg_tensor scalar_forms(const vg_tensor *in) {
    return vg_div_scalar(vg_sub_scalar(vg_mul_scalar(vg_add_scalar(in[0], 2), -1.5), 0.25), 3);
}

static vg_tensor powers(const vg_tensor *in) {
    return vg_add(vg_add(vg_pow(in[0], 3), vg_pow(in[0], -1.5)), vg_pow(in[0], 0.7));
}

static vg_tensor clamp(const vg_tensor *in) {
    return vg_clamp(in[0], -0.5, 1.25);
}

// These stretch their input across both corners, at -3 and 3.
static vg_tensor hardsigmoid(const vg_tensor *in) {
    return vg_hardsigmoid(vg_mul_scalar(in[0], 2));
}

static vg_tensor hardswish(const vg_tensor *in) {
    return vg_hardswish(vg_mul_scalar(in[0], 2));
}

static vg_tensor steps(const vg_tensor *in) {
    return vg_add(vg_mul(vg_floor(in[0]), vg_ceil(in[0])), vg_round(in[0]));
}

// Whole numbers, so that many are equal. Each mask is one bit of the result.
static vg_tensor comparisons(const vg_tensor *in) {
    vg_tensor (*const functions[])(vg_tensor a, vg_tensor b) = {vg_eq, vg_ne, vg_lt, vg_le, vg_gt, vg_ge};
    vg_tensor a = vg_floor(in[0]), b = vg_floor(in[1]), bits = vg_zeros(vg_context_of(a), VG_F32, VG_SCALAR);
    for (int i = 0; i < COUNT_OF(functions); i++)
        bits = vg_add(vg_mul_scalar(bits, 2), vg_cast(functions[i](a, b), VG_F32));
    return vg_cast(bits, VG_I64);
}

static vg_tensor where(const vg_tensor *in) {
    return vg_where(vg_gt(in[0], vg_neg(in[1])), in[0], in[1]);
}

static vg_tensor sum_axes(const vg_tensor *in, int axis) {
    return vg_sum_axes(in[0], VG_AXES(axis), false);
}

static vg_tensor mean_axes(const vg_tensor *in, int axis) {
    return vg_mean_axes(in[0], VG_AXES(axis, (axis + 2) % 5), true);
}

static vg_tensor amax(const vg_tensor *in, int axis) {
    return vg_amax(in[0], VG_AXES(axis, (axis + 1) % 5), false);
}

static vg_tensor amin(const vg_tensor *in) {
    return vg_amin(in[0], VG_AXES(1, 3), true);
}

static vg_tensor variance(const vg_tensor *in) {
    return vg_var(in[0], VG_AXES(1, 4), 1, false);
}

static vg_tensor argmax(const vg_tensor *in, int axis) {
    return vg_argmax(in[0], VG_AXES(axis), false);
}

static vg_tensor reshape(const vg_tensor *in) {
    return vg_reshape(in[0], VG_SHAPE(1, -1, 2));
}

static vg_tensor cat(const vg_tensor *in, int axis) {
    return vg_cat(vg_context_of(in[0]), in, 3, axis);
}

static vg_tensor split(const vg_tensor *in) {
    vg_tensor parts[2];
    vg_split(in[0], 1, (int64_t[]){1, vg_shape_of(in[0]).dims[1] - 1}, 2, parts);
    return vg_mul(parts[0], parts[1]);
}

static vg_tensor expand(const vg_tensor *in) {
    return vg_expand(vg_slice(in[0], 3, 0, 1, 1), VG_SHAPE(-1, -1, -1, 3, -1));
}

static vg_tensor tile(const vg_tensor *in) {
    return vg_tile(in[0], VG_SHAPE(2, 1, 1, 1));
}

static vg_tensor roll(const vg_tensor *in) {
    return vg_roll(vg_roll(in[0], 1, 1), 4, -3);
}

static vg_tensor cast(const vg_tensor *in) {
    return vg_cast(in[0], VG_F64);
}

static vg_tensor slice(const vg_tensor *in, int axis) {
    return vg_slice(in[0], axis, -7, INT64_MAX, 2);
}

static vg_tensor flip(const vg_tensor *in, int axis) {
    return vg_flip(in[0], VG_AXES(axis, (axis + 3) % 5));
}

static vg_tensor permute(const vg_tensor *in, int axis) {
    static const vg_axes orders[] = {{5, {0, 2, 3, 4, 1}},
                                     {5, {0, 4, 1, 2, 3}},
                                     {5, {4, 3, 2, 1, 0}},
                                     {5, {1, 0, 2, 3, 4}},
                                     {5, {0, 1, 3, 2, 4}}};
    return vg_permute(in[0], orders[axis]);
}

static vg_tensor pad(const vg_tensor *in) {
    return vg_pad(in[0], (int64_t[]){2, 1, 1, -1, 0, 0, -1, 2}, 8, &(vg_pad_options){.value = 0.5});
}

static vg_tensor pad_by_repeating(const vg_tensor *in) {
    vg_tensor y = vg_pad(in[0], (int64_t[]){2, 1, 1, 0, 0, 1}, 6, &(vg_pad_options){.mode = VG_PAD_REPLICATE});
    y = vg_pad(y, (int64_t[]){2, -1, 0, 1}, 4, &(vg_pad_options){.mode = VG_PAD_REFLECT});
    return vg_pad(y, (int64_t[]){-1, 2, 0, 0, 1, 0}, 6, &(vg_pad_options){.mode = VG_PAD_CIRCULAR});
}

// The same on every call, some of them negative and many repeated.
static vg_tensor indices_along(vg_tensor volume, int axis, vg_shape shape) {
    int64_t size = vg_shape_of(volume).dims[axis];
    vg_seed(vg_context_of(volume), 7);
    return vg_randint(vg_context_of(volume), VG_I64, shape, -size, size);
}

static vg_tensor index_select(const vg_tensor *in) {
    return vg_index_select(in[0], 3, indices_along(in[0], 3, VG_SHAPE(3)));
}

static vg_tensor gather(const vg_tensor *in) {
    return vg_gather(in[0], 1, indices_along(in[0], 1, vg_shape_of(in[0])));
}

static vg_tensor scatter(const vg_tensor *in) {
    return vg_scatter(in[0], 1, indices_along(in[0], 1, vg_shape_of(in[0])), in[1]);
}

static vg_tensor scatter_add(const vg_tensor *in) {
    return vg_scatter_add(in[0], 4, indices_along(in[0], 4, vg_shape_of(in[0])), in[1]);
}

static vg_tensor embedding(const vg_tensor *in) {
    return vg_embedding(in[1],
                        vg_reshape(vg_slice(in[0], 4, 0, 1, 1), VG_SHAPE(vg_shape_of(in[0]).dims[1], -1)));
}

static vg_tensor one_hot(const vg_tensor *in) {
    return vg_mul(in[0], vg_one_hot(in[1], vg_shape_of(in[0]).dims[1], 1, vg_dtype_of(in[0])));
}

// At a few positions, of which some are outside. In a wide volume, f32 would round them too coarsely.
static vg_tensor grid_sample(const vg_tensor *in) {
    vg_shape size = VG_SHAPE(vg_shape_of(in[0]).dims[0], 1, 2, 3, 4);
    return vg_grid_sample(vg_slice(in[0], 4, 0, 8, 1), vg_affine_grid(vg_mul_scalar(in[1], 0.25), size, false),
                          NULL);
}

static vg_tensor max_pool(const vg_tensor *in) {
    return vg_max_pool3d(in[0], &overlapping);
}

static vg_tensor avg_pool(const vg_tensor *in) {
    return vg_avg_pool3d(in[0], &overlapping);
}

static vg_tensor adaptive_pool(const vg_tensor *in) {
    return vg_adaptive_avg_pool3d(in[0], VG_SHAPE(2, 1, 3));
}

static vg_tensor nearest(const vg_tensor *in) {
    return vg_interpolate(in[0], &(vg_interpolate_options){.size = {3, 2, 7}});
}

static vg_tensor nearest_exact(const vg_tensor *in) {
    return vg_interpolate(in[0],
                          &(vg_interpolate_options){.size = {3, 2, 7}, .mode = VG_INTERPOLATE_NEAREST_EXACT});
}

static vg_tensor trilinear(const vg_tensor *in) {
    return vg_interpolate(
        in[0], &(vg_interpolate_options){.scale_factor = {1, 1.5, 2}, .mode = VG_INTERPOLATE_TRILINEAR});
}

static vg_tensor cross_entropy(const vg_tensor *in) {
    return vg_cross_entropy(in[0], in[1], NULL);
}

static vg_tensor weighted_cross_entropy(const vg_tensor *in) {
    return vg_cross_entropy(in[0], in[1],
                            &(vg_cross_entropy_options){.weight = per_channel_constants(in[0]),
                                                        .ignore_index = 1,
                                                        .label_smoothing = 0.2});
}

static vg_tensor focal(const vg_tensor *in) {
    return vg_focal_loss(
        in[0], in[1],
        &(vg_focal_loss_options){.gamma = 1.5, .weight = per_channel_constants(in[0]), .ignore_index = 1});
}

static vg_tensor dice(const vg_tensor *in) {
    return vg_soft_dice_loss(in[0], in[1], NULL);
}

static vg_tensor soft_cross_entropy(const vg_tensor *in) {
    return vg_soft_cross_entropy(in[0], in[1], NULL);
}

static vg_tensor sigmoid_dice(const vg_tensor *in) {
    return vg_sigmoid_dice_loss(in[0], vg_sigmoid(in[1]), NULL);
}

// The name's words include each public function that the entry covers. It has one of the functions.
typedef struct op_entry {
    const char *name;
    operand_kind kinds[INPUTS];
    vg_tensor (*general)(const vg_tensor *in);
    vg_tensor (*along)(const vg_tensor *in, int axis);
    vg_tensor (*unary)(vg_tensor input);
    vg_tensor (*binary)(vg_tensor a, vg_tensor b);
    vg_tensor (*loss)(vg_tensor input, vg_tensor target, const vg_loss_options *options);
} op_entry;

static const op_entry ops[] = {
    {"conv3d", {VOLUME, FILTERS, PER_CHANNEL}, .general = conv},
    {"conv3d with same padding", {VOLUME, FILTERS, PER_CHANNEL}, .general = same_conv},
    {"conv_transpose3d", {VOLUME, FILTERS, PER_CHANNEL}, .general = transposed},
    {"linear", {VOLUME, MATRIX, PER_ROW}, .general = linear},
    {"matmul", {VOLUME, STACK}, .binary = vg_matmul},
    {"matmul by a vector", {VOLUME, VECTOR}, .binary = vg_matmul},
    {"attention", {VOLUME, VOLUME, VOLUME}, .general = attention},
    {"instance_norm", {VOLUME, PER_CHANNEL, PER_CHANNEL}, .general = instance_norm},
    {"instance_norm without parameters", {VOLUME}, .general = instance_norm},
    {"group_norm", {VOLUME, PER_CHANNEL, PER_CHANNEL}, .general = group_norm},
    {"layer_norm", {VOLUME, PER_POSITION, PER_POSITION}, .general = layer_norm},
    {"layer_norm without parameters", {VOLUME}, .general = layer_norm},
    {"batch_norm", {VOLUME, PER_CHANNEL, PER_CHANNEL}, .general = batch_norm},
    {"batch_norm in eval mode", {VOLUME, PER_CHANNEL, PER_CHANNEL}, .general = fixed_batch_norm},
    {"relu", {VOLUME}, .unary = vg_relu},
    {"silu", {VOLUME}, .unary = vg_silu},
    {"sigmoid", {VOLUME}, .unary = vg_sigmoid},
    {"tanh", {VOLUME}, .unary = vg_tanh},
    {"neg", {VOLUME}, .unary = vg_neg},
    {"exp", {VOLUME}, .unary = vg_exp},
    {"abs", {VOLUME}, .unary = vg_abs},
    {"sin", {VOLUME}, .unary = vg_sin},
    {"cos", {VOLUME}, .unary = vg_cos},
    {"erf", {VOLUME}, .unary = vg_erf},
    {"floor ceil round", {VOLUME}, .general = steps},
    {"softplus", {VOLUME}, .unary = vg_softplus},
    {"mish", {VOLUME}, .unary = vg_mish},
    {"hardsigmoid", {VOLUME}, .general = hardsigmoid},
    {"hardswish", {VOLUME}, .general = hardswish},
    {"sum", {VOLUME}, .unary = vg_sum},
    {"mean", {VOLUME}, .unary = vg_mean},
    {"log", {POSITIVE}, .unary = vg_log},
    {"sqrt", {POSITIVE}, .unary = vg_sqrt},
    {"prelu", {VOLUME, PER_CHANNEL}, .binary = vg_prelu},
    {"gelu by tanh", {VOLUME}, .general = gelu_tanh},
    {"gelu", {VOLUME}, .general = gelu},
    {"leaky_relu", {VOLUME}, .general = leaky_relu},
    {"elu", {VOLUME}, .general = elu},
    {"softmax", {VOLUME}, .along = softmax},
    {"log_softmax", {VOLUME}, .along = log_softmax},
    {"dropout", {VOLUME}, .general = dropout},
    {"dropout3d", {VOLUME}, .general = dropout3d},
    {"clamp", {VOLUME}, .general = clamp},
    {"add", {VOLUME, VOLUME}, .binary = vg_add},
    {"add per channel", {VOLUME, CHANNEL_GATE}, .binary = vg_add},
    {"sub", {VOLUME, PER_POSITION}, .binary = vg_sub},
    {"mul", {VOLUME, VOLUME}, .binary = vg_mul},
    {"mul per channel", {VOLUME, CHANNEL_GATE}, .binary = vg_mul},
    {"mul per position", {VOLUME, POSITION_GATE}, .binary = vg_mul},
    {"div", {VOLUME, POSITIVE}, .binary = vg_div},
    {"add_scalar sub_scalar mul_scalar div_scalar", {VOLUME}, .general = scalar_forms},
    {"pow", {POSITIVE}, .general = powers},
    {"eq ne lt le gt ge", {VOLUME, CHANNEL_GATE}, .general = comparisons},
    {"where", {VOLUME, CHANNEL_GATE}, .general = where},
    {"minimum", {VOLUME, PER_POSITION}, .binary = vg_minimum},
    {"maximum", {VOLUME, VOLUME}, .binary = vg_maximum},
    {"sum_axes", {VOLUME}, .along = sum_axes},
    {"mean_axes", {VOLUME}, .along = mean_axes},
    {"amax", {VOLUME}, .along = amax},
    {"amin", {VOLUME}, .general = amin},
    {"var", {VOLUME}, .general = variance},
    {"argmax", {VOLUME}, .along = argmax},
    {"reshape", {VOLUME}, .general = reshape},
    {"cast", {VOLUME}, .general = cast},
    {"slice", {VOLUME}, .along = slice},
    {"flip", {VOLUME}, .along = flip},
    {"permute", {VOLUME}, .along = permute},
    {"pad", {VOLUME}, .general = pad},
    {"pad by repeating", {VOLUME}, .general = pad_by_repeating},
    {"cat", {VOLUME, VOLUME, VOLUME}, .along = cat},
    {"split", {VOLUME}, .general = split},
    {"expand", {VOLUME}, .general = expand},
    {"tile", {VOLUME}, .general = tile},
    {"roll", {VOLUME}, .general = roll},
    {"index_select", {VOLUME}, .general = index_select},
    {"gather", {VOLUME}, .general = gather},
    {"scatter", {VOLUME, VOLUME}, .general = scatter},
    {"scatter_add", {VOLUME, VOLUME}, .general = scatter_add},
    {"embedding", {VOLUME, LABELS}, .general = embedding},
    {"one_hot", {VOLUME, LABELS}, .general = one_hot},
    {"grid_sample affine_grid", {VOLUME, TRANSFORMS}, .general = grid_sample},
    {"max_pool3d", {VOLUME}, .general = max_pool},
    {"avg_pool3d", {VOLUME}, .general = avg_pool},
    {"adaptive_avg_pool3d", {VOLUME}, .general = adaptive_pool},
    {"interpolate", {VOLUME}, .general = nearest},
    {"interpolate to the exact nearest", {VOLUME}, .general = nearest_exact},
    {"interpolate trilinearly", {VOLUME}, .general = trilinear},
    {"cross_entropy", {VOLUME, LABELS}, .general = cross_entropy},
    {"cross_entropy with options", {VOLUME, LABELS}, .general = weighted_cross_entropy},
    {"focal_loss", {VOLUME, LABELS}, .general = focal},
    {"soft_dice_loss", {VOLUME, LABELS}, .general = dice},
    {"soft_cross_entropy", {VOLUME, POSITIVE}, .general = soft_cross_entropy},
    {"sigmoid_dice_loss", {VOLUME, VOLUME}, .general = sigmoid_dice},
    {"mse_loss", {VOLUME, VOLUME}, .loss = vg_mse_loss},
    {"l1_loss", {VOLUME, VOLUME}, .loss = vg_l1_loss},
    {"binary_cross_entropy_with_logits", {VOLUME, VOLUME}, .loss = vg_binary_cross_entropy_with_logits},
};

static bool is_in_table(const char *function) {
    char word[80], words[80];
    snprintf(word, sizeof word, " %s ", function);
    for (const op_entry *op = ops; op < ops + COUNT_OF(ops); op++) {
        snprintf(words, sizeof words, " %s ", op->name);
        if (strstr(words, word)) return true;
    }
    return false;
}

static void every_public_op_is_in_the_table(void **state) {
    (void)state;
    char line[256], function[64];
    glob_t headers;
    assert_int_equal(glob(source_path("include/voxgrad/ops/*.h").text, 0, NULL, &headers), 0);
    int found = 0;
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        FILE *header = fopen(headers.gl_pathv[i], "r");
        assert_non_null(header);
        while (fgets(line, sizeof line, header)) {
            if (sscanf(line, "VG_API vg_tensor vg_%63[a-z0-9_]", function) != 1) continue;
            if (!is_in_table(function))
                fail_msg("vg_%s of %s is not in the table", function, headers.gl_pathv[i]);
            found++;
        }
        fclose(header);
    }
    globfree(&headers);
    assert_true(found > COUNT_OF(ops) / 2);
    assert_false(is_in_table("pool3d"));
}

typedef struct trial {
    const op_entry *op;
    vg_shape shape;
    int axis;
    bool after_conv;
} trial;

static vg_tensor draw(vg_context *ctx, vg_dtype dtype, operand_kind kind, const int64_t *size) {
    enum { ROWS = 19 };
    const vg_shape shapes[] = {[VOLUME] = vg_shape_from(5, size),
                               [POSITIVE] = vg_shape_from(5, size),
                               [PER_CHANNEL] = VG_SHAPE(size[1]),
                               [CHANNEL_GATE] = VG_SHAPE(size[0], size[1], 1, 1, 1),
                               [POSITION_GATE] = VG_SHAPE(size[0], 1, size[2], size[3], size[4]),
                               [PER_POSITION] = vg_shape_from(3, size + 2),
                               [STACK] = VG_SHAPE(size[1], 1, size[4], 3),
                               [VECTOR] = VG_SHAPE(size[4]),
                               [FILTERS] = VG_SHAPE(size[1], size[1], 2, 1, 2),
                               [MATRIX] = VG_SHAPE(ROWS, size[4]),
                               [PER_ROW] = VG_SHAPE(ROWS),
                               [TRANSFORMS] = VG_SHAPE(size[0], 3, 4),
                               [LABELS] = VG_SHAPE(size[0], size[2], size[3], size[4])};
    if (kind == NOTHING) return VG_NONE;
    return kind == LABELS ? vg_randint(ctx, VG_I32, shapes[kind], 0, size[1])
                          : leaf(vg_rand(ctx, dtype, shapes[kind], kind == POSITIVE ? 0.5 : -2, 3));
}

// Returns how many there are.
static int draw_inputs(vg_context *ctx, vg_dtype dtype, const trial *t, vg_tensor inputs[INPUTS]) {
    const operand_kind *kinds = t->op->kinds;
    vg_seed(ctx, 11);
    for (int i = 0; i < INPUTS; i++) inputs[i] = draw(ctx, dtype, kinds[i], t->shape.dims);
    return 1 + (kinds[1] != NOTHING) + (kinds[2] != NOTHING);
}

static vg_tensor evaluate(const vg_tensor *inputs, void *user) {
    const trial *t = user;
    const op_entry *op = t->op;
    vg_tensor in[INPUTS] = {t->after_conv ? as_conv_output(inputs[0]) : inputs[0],
                            op->kinds[1] ? inputs[1] : VG_NONE, op->kinds[2] ? inputs[2] : VG_NONE};
    if (op->general) return op->general(in);
    if (op->along) return op->along(in, t->axis);
    return op->unary ? op->unary(in[0]) : op->binary ? op->binary(in[0], in[1]) : op->loss(in[0], in[1], NULL);
}

static int layouts_of(vg_context *ctx) {
    return strcmp(vg_device_name(ctx), "cpu") == 0 ? 2 : 1;
}

static void for_each_trial(vg_context *ctx, vg_dtype dtype, vg_shape shape,
                           void (*run)(vg_context *ctx, vg_dtype dtype, trial *t)) {
    int layouts = layouts_of(ctx);
    for (const op_entry *op = ops; op < ops + COUNT_OF(ops); op++) {
        for (int variant = 0; variant < (op->along ? 5 : 1) * layouts; variant++) {
            vg_scope scope = vg_scope_begin(ctx);
            run(ctx, dtype, &(trial){op, shape, variant / layouts, variant % layouts});
            vg_scope_end(scope);
        }
    }
}

static void check_gradient(vg_context *ctx, vg_dtype dtype, trial *t) {
    vg_tensor inputs[INPUTS];
    int count = draw_inputs(ctx, dtype, t, inputs);
    if (vg_dtype_of(evaluate(inputs, t)) == VG_I64) return;
    vg_gradcheck_result result = vg_gradcheck(ctx, evaluate, t, (vg_tensors){inputs, count}, NULL);
    if (!result.passed || result.kinks)
        fail_msg("%s on %s (%s): %s", t->op->name, vg_device_name(ctx), vg_isa_name(ctx), result.message);
    assert_true(result.checked >= vg_numel(inputs[0]));
}

static void every_op_passes_the_gradient_check(void **state) {
    (void)state;
    vg_context *ctx;
    for (int index = 0; (ctx = open_backend(index)); index++) {
        for_each_trial(ctx, VG_F64, VG_SHAPE(2, 3, 2, 3, 2), check_gradient);
        vg_context_destroy(ctx);
    }
}

// Gives the output, then the gradient of each input that takes one.
static int run_both_ways(vg_context *ctx, vg_dtype dtype, trial *t, vg_tensor results[1 + INPUTS]) {
    vg_tensor inputs[INPUTS];
    int count = draw_inputs(ctx, dtype, t, inputs), found = 1;
    results[0] = evaluate(inputs, t);
    if (vg_dtype_of(results[0]) == VG_I64) return found;
    vg_backward_from(results[0], vg_rand(ctx, vg_dtype_of(results[0]), vg_shape_of(results[0]), -1, 2), NULL);
    for (int i = 0; i < count; i++)
        if (vg_requires_grad(inputs[i])) results[found++] = vg_grad(inputs[i]);
    expect_ok(ctx);
    return found;
}

// The contexts whose results are compared with those of the one that the trial runs on.
static vg_context *others[8];
static int other_count;

static void close_others(void) {
    while (other_count > 0) vg_context_destroy(others[--other_count]);
}

static void compare(vg_context *ctx, vg_dtype dtype, trial t, const vg_tensor *expected, double tolerance) {
    vg_tensor actual[1 + INPUTS];
    int64_t used_bytes = vg_memory_statistics(ctx).used_bytes;
    vg_scope scope = vg_scope_begin(ctx);
    for (int i = 0, count = run_both_ways(ctx, dtype, &t, actual); i < count; i++) {
        double error = relative_error(actual[i], expected[i]);
        if (error > tolerance)
            fail_msg("%s on %s (%s), %s with %d channels, axis %d, layout %d: result %d is off by %g",
                     t.op->name, vg_device_name(ctx), vg_isa_name(ctx), vg_dtype_name(dtype),
                     (int)t.shape.dims[1], t.axis, t.after_conv, i, error);
    }
    vg_scope_end(scope);
    // The first trial makes the table of tensors, and a GPU keeps the kernels that it loads.
    if (vg_memory_statistics(ctx).used_bytes > used_bytes && used_bytes > 0 && layouts_of(ctx) == 2)
        fail_msg("%s leaks %d bytes", t.op->name, (int)(vg_memory_statistics(ctx).used_bytes - used_bytes));
}

static void expect_close(vg_context *reference, vg_dtype dtype, trial *t) {
    vg_tensor expected[1 + INPUTS];
    run_both_ways(reference, dtype, t, expected);
    for (int i = 0; i < other_count; i++)
        for (int layout = 0; layout < layouts_of(others[i]); layout++)
            compare(others[i], dtype, (trial){t->op, t->shape, t->axis, layout}, expected,
                    dtype == VG_F32 ? 1e-5 : 1e-12);
}

static void expect_identical(vg_context *ctx, vg_dtype dtype, trial *t) {
    vg_tensor expected[1 + INPUTS];
    run_both_ways(ctx, dtype, t, expected);
    for (int i = 0; i < other_count; i++) compare(others[i], dtype, *t, expected, 0);
}

// Channel counts around the vector widths, volumes of one task and of many, and rows longer than a task.
static void every_op_agrees_with_the_reference(void **state) {
    (void)state;
    const vg_shape shapes[] = {VG_SHAPE(2, 2, 1, 1, 5),  VG_SHAPE(1, 7, 2, 3, 3),  VG_SHAPE(3, 8, 2, 2, 1),
                               VG_SHAPE(2, 17, 3, 5, 7), VG_SHAPE(1, 32, 2, 2, 3), VG_SHAPE(2, 3, 9, 4, 301),
                               VG_SHAPE(2, 35, 5, 9, 8)};
    vg_context *reference = open_backend(0);
    while ((others[other_count] = open_backend(other_count + 1))) other_count++;
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        for_each_trial(reference, VG_F32, shapes[i], expect_close);
        // The last two have only their size to add, and types split work alike.
        if (i < sweep_size(COUNT_OF(shapes) - 2, COUNT_OF(shapes)))
            for_each_trial(reference, VG_F64, shapes[i], expect_close);
    }
    close_others();
    vg_context_destroy(reference);
}

// On cpu, one thread against three, and three again. A GPU runs twice.
static void every_op_gives_the_same_bits_again_and_for_any_thread_count(void **state) {
    (void)state;
    close_others();
    vg_context *ctx = vg_context_create(&(vg_context_options){.threads = 3});
    bool on_cpu = strcmp(vg_device_name(ctx), "cpu") == 0;
    others[other_count++] = vg_context_create(&(vg_context_options){.threads = 3});
    if (on_cpu) others[other_count++] = vg_context_create(&(vg_context_options){.threads = 1});
    for_each_trial(ctx, VG_F32, on_cpu ? VG_SHAPE(2, 10, 7, 11, 25) : VG_SHAPE(2, 3, 3, 4, 11),
                   expect_identical);
    close_others();
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_public_op_is_in_the_table), cmocka_unit_test(every_op_passes_the_gradient_check),
        cmocka_unit_test(every_op_agrees_with_the_reference),
        cmocka_unit_test(every_op_gives_the_same_bits_again_and_for_any_thread_count)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
