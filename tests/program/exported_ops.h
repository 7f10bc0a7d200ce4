// Every public op, in families that each become a module with many outputs. All take two volumes
// [N, 4, D, H, W] and their labels [N, D, H, W].
#ifndef VG_TESTS_PROGRAM_EXPORTED_OPS_H
#define VG_TESTS_PROGRAM_EXPORTED_OPS_H

#include "tests/support/support.h"

enum { CHANNELS = 4, MOST_RESULTS = 40 };

typedef struct operands {
    vg_context *ctx;
    vg_tensor x, y, labels;
    int64_t n, d, h, w;
    vg_tensor *results;
    int count;
} operands;

static inline void give(operands *o, vg_tensor result) {
    o->results[o->count++] = result;
}

// Up to 96 values from 0.25 to 1.25, which are the same at each call.
static inline vg_tensor table(const operands *o, vg_shape shape) {
    double values[96];
    for (int i = 0; i < COUNT_OF(values); i++) values[i] = 0.25 + (i * 37 % 101) / 101.0;
    return vg_cast(vg_from_data(o->ctx, VG_F64, shape, values), vg_dtype_of(o->x));
}

// [N, D H W, C]
static inline vg_tensor tokens(const operands *o, vg_tensor volume) {
    return vg_permute(vg_reshape(volume, VG_SHAPE(o->n, CHANNELS, -1)), VG_AXES(0, 2, 1));
}

static inline void arithmetic(operands *o) {
    vg_tensor x = o->x, y = o->y, positive = vg_add_scalar(vg_abs(y), 0.5);
    give(o, vg_div(vg_mul(vg_add(x, y), vg_sub(x, y)), positive));
    give(o, vg_div_scalar(vg_mul_scalar(vg_sub_scalar(vg_neg(x), 2), 3), 7));
    give(o, vg_exp(x));
    give(o, vg_log(positive));
    give(o, vg_sqrt(positive));
    give(o, vg_pow(positive, -1.5));
    give(o, vg_sin(x));
    give(o, vg_cos(x));
    give(o, vg_erf(x));
    give(o, vg_floor(x));
    give(o, vg_ceil(x));
    give(o, vg_round(x));
    give(o, vg_clamp(x, -0.5, 1.25));
    give(o, vg_clamp(vg_detach(x), 0, INFINITY));
}

static inline void activations(operands *o) {
    vg_tensor x = vg_mul_scalar(o->x, 2);
    give(o, vg_relu(x));
    give(o, vg_leaky_relu(x, 0.2));
    give(o, vg_prelu(x, table(o, VG_SHAPE(CHANNELS))));
    give(o, vg_elu(x, 1.5));
    give(o, vg_gelu(x, NULL));
    give(o, vg_gelu(x, &(vg_gelu_options){.approximate_tanh = true}));
    give(o, vg_silu(x));
    give(o, vg_softplus(x));
    give(o, vg_mish(x));
    give(o, vg_hardsigmoid(x));
    give(o, vg_hardswish(x));
    give(o, vg_sigmoid(x));
    give(o, vg_tanh(x));
    give(o, vg_softmax(x, 1));
    give(o, vg_log_softmax(x, -2));
    give(o, vg_dropout3d(vg_dropout(o->x, 0.5, false), 0, true));
}

static inline void choices(operands *o) {
    vg_tensor a = vg_floor(o->x), b = vg_floor(o->y);
    give(o, vg_eq(a, b));
    give(o, vg_ne(a, b));
    give(o, vg_lt(a, b));
    give(o, vg_le(a, b));
    give(o, vg_gt(a, b));
    give(o, vg_ge(a, b));
    give(o, vg_where(vg_gt(a, b), o->x, o->y));
    give(o, vg_where(o->labels, vg_sum_axes(a, VG_AXES(1), false), table(o, VG_SCALAR)));
    give(o, vg_minimum(o->x, o->y));
    give(o, vg_maximum(vg_lt(a, b), vg_eq(a, b)));
    give(o, vg_cast(vg_mul_scalar(vg_log(a), 300), VG_U8)); // with NaN, and beyond both ends
    give(o, vg_cast(vg_cast(vg_mul_scalar(a, 200), VG_I32), VG_U8));
    give(o, vg_cast(vg_cast(vg_cast(o->x, VG_I64), VG_F64), VG_F32));
}

static inline void reductions(operands *o) {
    give(o, vg_sum(vg_abs(o->x)));
    give(o, vg_mean(vg_abs(o->x)));
    give(o, vg_sum_axes(o->x, VG_AXES(0, -1), false));
    give(o, vg_mean_axes(o->x, VG_AXES(1, 3), true));
    give(o, vg_amax(o->x, VG_AXES(2), false));
    give(o, vg_amin(o->x, VG_AXES(1, 4), true));
    give(o, vg_var(o->x, VG_AXES(2, 3, 4), 1, false));
    give(o, vg_argmax(o->x, VG_AXES(1), true));
    give(o, vg_argmax(o->x, VG_AXES(2, 4), false));
}

static inline void norms(operands *o) {
    vg_tensor weight = table(o, VG_SHAPE(CHANNELS)), bias = vg_neg(weight);
    give(o, vg_instance_norm(o->x, weight, bias, &(vg_norm_options){.eps = 0.1}));
    give(o, vg_instance_norm(o->x, VG_NONE, VG_NONE, NULL));
    give(o, vg_group_norm(o->x, 2, weight, bias, &(vg_norm_options){.eps = 0.1}));
    give(o, vg_group_norm(tokens(o, o->x), 1, VG_NONE, VG_NONE, NULL));
    give(o, vg_layer_norm(tokens(o, o->x), VG_SHAPE(CHANNELS), weight, bias, NULL));
    give(o, vg_layer_norm(o->x, VG_SHAPE(o->h, o->w), VG_NONE, VG_NONE, NULL));
    give(o, vg_batch_norm(o->x, bias, weight, weight, VG_NONE, &(vg_batch_norm_options){.eval = true}));
    give(o, vg_batch_norm(o->x, VG_NONE, VG_NONE, weight, bias, NULL));
}

static inline void convolutions(operands *o) {
    vg_tensor weight = table(o, VG_SHAPE(CHANNELS, 2, 2, 3, 2)), bias = table(o, VG_SHAPE(CHANNELS));
    vg_conv_options strided = {{2, 1, 3}, {1, 2, 0}, {1, 2, 1}, .groups = 2};
    give(o, vg_conv3d(o->x, weight, bias, &strided));
    give(o,
         vg_conv3d(o->x, weight, VG_NONE, &(vg_conv_options){.dilation = {1, 1, 3}, 2, .same_padding = true}));
    strided.output_padding[0] = 1, strided.output_padding[2] = 2;
    give(o, vg_conv_transpose3d(o->x, weight, bias, &strided));
}

static inline void products(operands *o) {
    vg_tensor query = tokens(o, o->x), key = tokens(o, vg_slice(o->y, 2, 0, 1, 1)), value = vg_tanh(key);
    give(o, vg_linear(query, table(o, VG_SHAPE(3, CHANNELS)), table(o, VG_SHAPE(3))));
    give(o, vg_matmul(query, vg_permute(key, VG_AXES(0, 2, 1))));
    give(o, vg_matmul(query, table(o, VG_SHAPE(CHANNELS))));
    give(o, vg_matmul(table(o, VG_SHAPE(CHANNELS)), vg_permute(key, VG_AXES(0, 2, 1))));
    give(o, vg_attention(query, key, value, NULL));
    give(o, vg_attention(query, key, value, &(vg_attention_options){.scale = 0.3, .causal = true}));
    // This hides all keys from some queries.
    vg_tensor bias = vg_log(vg_relu(vg_slice(query, 2, 0, 1, 1)));
    give(o, vg_attention(query, key, value, &(vg_attention_options){.bias = bias}));
}

static inline void moves(operands *o) {
    vg_tensor x = o->x, parts[2];
    give(o, vg_reshape(x, VG_SHAPE(o->n * o->d, 2, -1)));
    give(o, vg_cat(o->ctx, (vg_tensor[]){x, o->y, x, x, x, x, x, x, o->y}, 9, -2));
    vg_split(x, 1, (int64_t[]){1, 3}, 2, parts);
    give(o, vg_mul(parts[0], parts[1]));
    give(o, vg_expand(table(o, VG_SHAPE(3, 1)), VG_SHAPE(o->n, -1, o->w)));
    give(o, vg_tile(o->labels, VG_SHAPE(2, 1, 2, 1, 3)));
    give(o, vg_roll(vg_roll(x, 1, 1), 4, -9));
    give(o, vg_roll(x, 2, o->d / 2));
    give(o, vg_slice(x, 3, -3, INT64_MAX, 2));
    give(o, vg_flip(x, VG_AXES(0, 3)));
    give(o, vg_permute(x, VG_AXES(4, 0, 3, 1, 2)));
    give(o, vg_pad(x, (int64_t[]){2, 1, 1, -1, 0, 0, -1, 2}, 8, &(vg_pad_options){.value = 0.5}));
    give(o, vg_pad(x, (int64_t[]){2, 1, 1, 0, 0, 1}, 6, &(vg_pad_options){.mode = VG_PAD_REPLICATE}));
    give(o, vg_pad(x, (int64_t[]){2, -1, 0, 1}, 4, &(vg_pad_options){.mode = VG_PAD_REFLECT}));
    give(o, vg_pad(x, (int64_t[]){-1, 2, 0, 0, 1, 0}, 6, &(vg_pad_options){.mode = VG_PAD_CIRCULAR}));
}

static inline void indices(operands *o) {
    vg_tensor index = vg_reshape(o->labels, VG_SHAPE(o->n, 1, o->d, o->h, o->w));
    vg_tensor source = vg_slice(o->y, 1, 0, 1, 1);
    give(o, vg_index_select(o->x, 1, vg_from_data(o->ctx, VG_I32, VG_SHAPE(3), (int32_t[]){-1, 0, 2})));
    give(o, vg_gather(o->x, 1, vg_cast(index, VG_U8)));
    give(o, vg_scatter(o->x, 1, index, source));
    give(o, vg_scatter_add(o->x, 1, index, source));
    give(o, vg_embedding(o->labels, table(o, VG_SHAPE(CHANNELS, 3))));
    give(o, vg_one_hot(o->labels, 5, 2, VG_F32));
}

static inline void pooling(operands *o) {
    for (int ceil_mode = 0; ceil_mode < 2; ceil_mode++) {
        vg_pool_options options = {{3, 2, 2}, {2, 3, 2}, {1, 1, 0}, .ceil_mode = ceil_mode};
        give(o, vg_max_pool3d(o->x, &options));
        give(o, vg_avg_pool3d(o->x, &options));
        options.count_exclude_pad = true;
        give(o, vg_avg_pool3d(o->x, &options));
        options.divisor_override = 5;
        give(o, vg_avg_pool3d(o->x, &options));
    }
    give(o, vg_max_pool3d(o->x,
                          &(vg_pool_options){{2, 2, 2}, {3, 1, 2}, {1, 0, 1}, {2, 2, 2}, .ceil_mode = true}));
    give(o, vg_adaptive_avg_pool3d(o->x, VG_SHAPE(2, 1, 3)));
    give(o, vg_adaptive_avg_pool3d(o->x, VG_SHAPE(1, 1, 1)));
}

static inline void resizing(operands *o) {
    give(o, vg_interpolate(
                o->x, &(vg_interpolate_options){.scale_factor = {0.5, 1, 4}, VG_INTERPOLATE_NEAREST_EXACT}));
    give(o, vg_interpolate(o->x, &(vg_interpolate_options){.scale_factor = {0.5, 1, 4}}));
    for (int i = 0; i < 4; i++) {
        vg_interpolation mode = i < 3 ? (vg_interpolation)i : VG_INTERPOLATE_TRILINEAR;
        give(o, vg_interpolate(o->x, &(vg_interpolate_options){{2 * o->d + 1, 1, 8}, .mode = mode, i == 3}));
        give(o, vg_interpolate(o->x, &(vg_interpolate_options){.scale_factor = {0.5, 1.5, 2}, mode, i == 3}));
    }
}

static inline void grids(operands *o) {
    vg_tensor theta =
        vg_mul(vg_reshape(vg_mean_axes(o->y, VG_AXES(2, 3, 4), false), VG_SHAPE(o->n, 1, CHANNELS)),
               table(o, VG_SHAPE(3, 4)));
    for (int i = 0; i < 3; i++) {
        vg_tensor grid = vg_affine_grid(theta, vg_shape_of(o->x), i == 1);
        give(o, grid);
        give(o, vg_grid_sample(o->x, grid,
                               &(vg_grid_sample_options){i == 2, (vg_grid_padding)i, .align_corners = i == 1}));
    }
}

static inline void losses(operands *o) {
    vg_tensor x = o->x, weight = table(o, VG_SHAPE(CHANNELS)), shares = vg_softmax(o->y, 1);
    give(o, vg_cross_entropy(x, o->labels, NULL));
    for (int i = VG_REDUCTION_MEAN; i <= VG_REDUCTION_NONE; i++)
        give(o, vg_cross_entropy(x, o->labels,
                                 &(vg_cross_entropy_options){weight, 1, 0.2, .reduction = (vg_reduction)i}));
    give(o, vg_focal_loss(x, o->labels, &(vg_focal_loss_options){1.5, weight, .ignore_index = 1}));
    give(o, vg_soft_dice_loss(x, o->labels, NULL));
    give(o, vg_soft_dice_loss(x, o->labels, &(vg_soft_dice_loss_options){2, true, 3, .over_batch = true}));
    give(o, vg_soft_cross_entropy(x, shares, NULL));
    give(o, vg_sigmoid_dice_loss(x, shares, NULL));
    give(o, vg_mse_loss(x, o->y, NULL));
    give(o, vg_l1_loss(x, o->y, &(vg_loss_options){.reduction = VG_REDUCTION_NONE}));
    give(o, vg_binary_cross_entropy_with_logits(x, shares, NULL));
}

// What networks compute from shapes.
static inline void sizes(operands *o) {
    vg_tensor x = o->x, low = vg_max_pool3d(x, &(vg_pool_options){.kernel_size = {2, 2, 2}});
    give(o,
         vg_interpolate(low, &(vg_interpolate_options){{o->d, o->h, o->w}, .mode = VG_INTERPOLATE_TRILINEAR}));
    vg_tensor high = vg_interpolate(low, &(vg_interpolate_options){.scale_factor = {2, 2, 2}});
    vg_shape even = vg_shape_of(high);
    give(o,
         vg_add(x, vg_pad(high,
                          (int64_t[]){0, o->w - even.dims[4], 0, o->h - even.dims[3], 0, o->d - even.dims[2]},
                          6, NULL)));
    give(o, vg_slice(x, 2, (o->d - 2) / 2, (o->d - 2) / 2 + 2, 1));
    vg_tensor whole = vg_pad(x, (int64_t[]){0, (3 - o->w % 3) % 3}, 2, NULL);
    give(o, vg_reshape(whole, VG_SHAPE(o->n * o->d * o->h, CHANNELS, (o->w + 2) / 3, 3)));
    give(o, vg_div_scalar(x, sqrt((double)(o->d * o->h * o->w))));
    give(o, vg_mul_scalar(x, 2 / (double)(o->h - 1)));
    give(o, vg_cat(o->ctx, (vg_tensor[]){x, vg_zeros(o->ctx, vg_dtype_of(x), vg_shape_of(x))}, 2, 1));
}

typedef struct family {
    const char *name;
    void (*compute)(operands *o);
} family;

static const family families[] = {{"arithmetic", arithmetic}, {"activations", activations},
                                  {"choices", choices},       {"reductions", reductions},
                                  {"norms", norms},           {"convolutions", convolutions},
                                  {"products", products},     {"moves", moves},
                                  {"indices", indices},       {"pooling", pooling},
                                  {"resizing", resizing},     {"grids", grids},
                                  {"losses", losses},         {"sizes", sizes}};

#endif
