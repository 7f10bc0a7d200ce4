// Attention: the instruction that patterns.c makes of its expanded form, and the operator of opset 23.
#include <inttypes.h>
#include <math.h>

#include "program/operators.h"

static vg_shape leading_axes(vg_tensor tensor) {
    vg_shape shape = vg_is_none(tensor) ? VG_SCALAR : vg_shape_of(tensor);
    return vg_shape_from(shape.rank > 2 ? shape.rank - 2 : 0, shape.dims);
}

static vg_tensor with_leading_axes(vg_tensor tensor, vg_shape leading) {
    vg_shape shape = vg_shape_of(tensor);
    if (shape.rank < 2) return tensor;
    leading.dims[leading.rank++] = shape.dims[shape.rank - 2];
    leading.dims[leading.rank++] = shape.dims[shape.rank - 1];
    return vg_expand_if_needed(tensor, leading);
}

// Stands for MatMul(Softmax(MatMul(query, key^T) * scale + bias), value), whose leading axes broadcast. The
// attribute "rank" is that of the key. Without it, the key comes transposed already.
static vg_tensor expanded_attention(vg_execution *run) {
    vg_tensor in[] = {vg_operand(run, 0), vg_operand(run, 1), vg_operand(run, 2), vg_operand(run, 3)};
    if (!vg_find_attribute(run->instruction, "rank")) in[1] = vg_swap_last_axes(in[1]);
    vg_shape leading = VG_SCALAR;
    for (int i = 0; i < 4; i++) leading = vg_common_shape(run, leading, leading_axes(in[i]));
    int rank = leading.rank + 2;
    if (vg_axis_attribute(run, -1, rank) != rank - 1)
        return vg_refuse(run, VG_ERROR_UNSUPPORTED, "its softmax is not over the last of %d axes", rank);
    for (int i = 0; i < 3; i++) in[i] = with_leading_axes(in[i], leading);
    double scale = vg_real_attribute(run->instruction, "scale", 1);
    return vg_attention(in[0], in[1], in[2], &(vg_attention_options){VG_EXACTLY(scale), .bias = in[3]});
}

// ---- The standard operator ----

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { SCORES_OUTPUT = 3 };

// [N, L, heads * E] becomes [N, heads, L, E].
static vg_tensor with_heads(const vg_execution *run, int index, const char *attribute) {
    vg_tensor x = vg_operand(run, index);
    vg_shape shape = vg_shape_of(x);
    if (shape.rank == 4) return x;
    int64_t heads = vg_int_attribute(run->instruction, attribute, 0);
    if (shape.rank != 3 || heads < 1)
        return vg_refuse(run, VG_ERROR_SHAPE, "input %d is %s, but must have 4 axes, or 3 and a positive %s",
                         index, vg_show_shape(&shape).text, attribute);
    return vg_permute(vg_reshape(x, VG_SHAPE(shape.dims[0], shape.dims[1], heads, -1)), VG_AXES(0, 2, 1, 3));
}

// The keys or the values, after the past ones, and repeated for each head of the query that shares them.
static vg_tensor memory(const vg_execution *run, int index, int64_t heads) {
    vg_tensor x = with_heads(run, index, "kv_num_heads");
    int past = index - KEY + PAST_KEY;
    if (vg_is_given(run, past)) x = vg_cat(run->ctx, (vg_tensor[]){vg_operand(run, past), x}, 2, 2);
    vg_shape shape = vg_shape_of(x);
    vg_give_result(run, index, vg_reshape(x, shape));
    const int64_t *size = shape.dims;
    if (!vg_ok(run->ctx) || size[1] == heads || size[1] == 0) return x;
    x = vg_reshape(x, VG_SHAPE(size[0], size[1], 1, size[2], size[3]));
    return vg_reshape(vg_expand(x, VG_SHAPE(-1, -1, heads / size[1], -1, -1)),
                      VG_SHAPE(size[0], heads, size[2], size[3]));
}

static vg_tensor keep_where(const vg_execution *run, vg_tensor condition, vg_tensor bias, vg_dtype dtype) {
    return vg_where(condition, vg_is_none(bias) ? vg_zeros(run->ctx, dtype, VG_SCALAR) : bias,
                    vg_full(run->ctx, dtype, VG_SCALAR, -INFINITY));
}

// The mask, causality and the counts of real keys as one term of the scores; VG_NONE if there is none of them.
static vg_tensor bias_of(const vg_execution *run, vg_dtype dtype, int64_t queries, int64_t keys, bool causal) {
    vg_context *ctx = run->ctx;
    vg_tensor bias = vg_operand(run, MASK), columns = vg_count_up(ctx, VG_SHAPE(keys));
    if (!vg_is_none(bias)) {
        if (!vg_is_floating(vg_dtype_of(bias))) bias = keep_where(run, bias, VG_NONE, dtype);
        vg_shape shape = vg_shape_of(bias);
        int64_t covered = shape.rank ? shape.dims[shape.rank - 1] : 1;
        if (covered > 1 && covered < keys)
            bias = vg_pad(bias, (int64_t[]){0, keys - covered}, 2, &(vg_pad_options){.value = -INFINITY});
    }
    if (causal) {
        // Every query sees all past keys.
        int64_t past = vg_is_given(run, PAST_KEY) ? vg_shape_of(vg_operand(run, PAST_KEY)).dims[2] : 0;
        vg_tensor rows = vg_slice(vg_count_up(ctx, VG_SHAPE(past + queries, 1)), 0, past, INT64_MAX, 1);
        bias = keep_where(run, vg_le(columns, rows), bias, dtype);
    }
    if (!vg_is_given(run, KEY_COUNTS)) return bias;
    return keep_where(run, vg_lt(columns, vg_reshape(vg_operand(run, KEY_COUNTS), VG_SHAPE(-1, 1, 1, 1))), bias,
                      dtype);
}

// For the variants that cap the scores or give them out, and so must store them.
static vg_tensor step_by_step(const vg_execution *run, vg_tensor scores, vg_tensor bias, vg_tensor value) {
    double cap = vg_real_attribute(run->instruction, "softcap", 0);
    int64_t shown = vg_int_attribute(run->instruction, "qk_matmul_output_mode", 0);
    if (shown < 0 || shown > 3)
        return vg_refuse(run, VG_ERROR_FORMAT, "qk_matmul_output_mode is %" PRId64, shown);
    vg_tensor stages[4] = {scores, vg_is_none(bias) ? scores : vg_add(scores, bias)};
    stages[2] = cap != 0 ? vg_mul_scalar(vg_tanh(vg_div_scalar(stages[1], cap)), cap) : stages[1];
    stages[3] = vg_softmax(stages[2], -1);
    vg_give_result(run, SCORES_OUTPUT, vg_reshape(stages[shown], vg_shape_of(stages[shown])));
    return vg_matmul(stages[3], value);
}

static vg_tensor attention(vg_execution *run) {
    vg_tensor query = with_heads(run, QUERY, "q_num_heads");
    vg_shape shape = vg_shape_of(query);
    vg_tensor key = memory(run, KEY, shape.dims[1]), value = memory(run, VALUE, shape.dims[1]), y;
    if (!vg_ok(run->ctx)) return vg_failed(run);
    double scale = vg_real_attribute(run->instruction, "scale", 1 / sqrt((double)shape.dims[3]));
    bool causal = vg_int_attribute(run->instruction, "is_causal", 0);
    bool stores = vg_wants_result(run, SCORES_OUTPUT) || vg_real_attribute(run->instruction, "softcap", 0) != 0;
    bool masks = causal && (stores || vg_is_given(run, PAST_KEY));
    vg_tensor bias = bias_of(run, vg_dtype_of(query), shape.dims[2], vg_shape_of(key).dims[2], masks);
    if (stores)
        y = step_by_step(run, vg_mul_scalar(vg_matmul(query, vg_swap_last_axes(key)), scale), bias, value);
    else
        y = vg_attention(query, key, value,
                         &(vg_attention_options){VG_EXACTLY(scale), bias, .causal = causal && !masks});
    if (vg_shape_of(vg_operand(run, QUERY)).rank == 4) return y;
    return vg_reshape(vg_permute(y, VG_AXES(0, 2, 1, 3)), VG_SHAPE(shape.dims[0], shape.dims[2], -1));
}

const vg_operator vg_attention_operators[] = {
    {"voxgrad.Attention", expanded_attention, 3, 4, .attributes = "axis rank scale "},
    {"Attention", attention, 3, 7, 0,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision ",
     .further_outputs = 3, .since = 23},
    {0}};
