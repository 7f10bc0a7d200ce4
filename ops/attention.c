// Scaled dot-product attention, a block of scores at a time (attention_blocks.h). A block has all keys, so its
// softmax is an ordinary one, and it needs only the kernels that other ops use. The backward rule computes each
// block's weights again, and the tape keeps nothing but the inputs.
//
// The op's attributes are params.map.constant for the scale, and params.map.high, which is 1 if it is causal.
#include <math.h>

#include "core/options.h"
#include "ops/attention_blocks.h"
#include "ops/shapes.h"

enum { QUERY, KEY, VALUE, BIAS, INPUTS };

static const char *const name = "attention";

// ---- Kernel calls. After a failure each gives an absent array, which may be passed on. ----

static vg_array run(vg_context *ctx, vg_call call) {
    return vg_run(ctx, name, &call) ? call.out[0] : (vg_array){0};
}

static void replace(vg_context *ctx, vg_array *array, vg_array by) {
    vg_array_drop(ctx, array);
    *array = by;
}

// a = map(a, b), where `b` broadcasts to `a` or is NULL. It is in place unless `a` is shared.
static void update(vg_context *ctx, vg_array *a, vg_map map, const vg_array *b) {
    vg_call call = {VG_KERNEL_MAP, .in = {*a}, .out = {vg_array_like(a)}, .params.map = map,
                    .may_overwrite_input = true};
    if (b) call.in[1] = *b;
    replace(ctx, a, run(ctx, call));
}

typedef enum transposition { NEITHER, FIRST, SECOND } transposition;

static vg_array product(vg_context *ctx, const vg_array *a, const vg_array *b, transposition which) {
    if (!vg_ok(ctx)) return (vg_array){0};
    vg_shape shape = a->shape;
    int last = shape.rank - 1;
    shape.dims[last - 1] = a->shape.dims[which == FIRST ? last : last - 1];
    shape.dims[last] = b->shape.dims[which == SECOND ? last - 1 : last];
    return run(ctx,
               (vg_call){VG_KERNEL_MATMUL, .in = {*a, *b}, .out = {vg_array_spec(a->dtype, shape)},
                         .params.matmul = {.transpose_a = which == FIRST, .transpose_b = which == SECOND}});
}

// The array cut off, or padded with zeros, to this size along one axis.
static vg_array resized(vg_context *ctx, const vg_array *array, int axis, int64_t size) {
    vg_shape shape = array->shape;
    shape.dims[axis] = size;
    return vg_box_of(ctx, array, NULL, shape);
}

// The last two axes change places.
static vg_shape transposed_shape(vg_shape shape) {
    int64_t rows = shape.dims[shape.rank - 2];
    shape.dims[shape.rank - 2] = shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 1] = rows;
    return shape;
}

static vg_array transposed(vg_context *ctx, const vg_array *array) {
    if (!vg_ok(ctx)) return (vg_array){0};
    vg_shape shape = transposed_shape(array->shape);
    vg_view view = vg_whole_view();
    view.order[shape.rank - 2]++;
    view.order[shape.rank - 1]--;
    return run(ctx, (vg_call){VG_KERNEL_REARRANGE, .in = {*array}, .out = {vg_array_spec(array->dtype, shape)},
                              .params.view = view});
}

static vg_array zeros(vg_context *ctx, vg_dtype dtype, vg_shape shape) {
    vg_array array = vg_array_spec(dtype, shape);
    if (!vg_array_allocate(ctx, name, &array)) return (vg_array){0};
    vg_array_fill(ctx, &array, 0);
    return array;
}

// ---- The weights of a block ----

typedef struct attention {
    vg_block_walk walk;
    vg_block_operand in[INPUTS];
    vg_map scaling;
    vg_array triangle; // if causal: 0 up to the diagonal and -inf beyond it, for the queries of one block
} attention;

static vg_shape scores_of(const vg_array *inputs) {
    vg_shape scores = inputs[QUERY].shape;
    scores.dims[scores.rank - 1] = inputs[KEY].shape.dims[scores.rank - 2];
    return scores;
}

// Without keys or without a result, all results and gradients are zeros.
static bool is_empty(const vg_array *inputs) {
    const vg_shape *query = &inputs[QUERY].shape;
    return query->dims[query->rank - 2] == 0 || vg_array_numel(&inputs[VALUE]) == 0;
}

static vg_shape matrix_shape(const vg_block_walk *walk, int64_t rows, int64_t columns) {
    vg_shape matrix = VG_SHAPE(rows, columns);
    return vg_lifted(&matrix, walk->scores.rank);
}

static vg_array make_triangle(const vg_block_walk *walk, vg_dtype dtype) {
    int64_t rows = walk->largest.dims[walk->query_axis];
    int64_t columns = vg_min(rows, walk->scores.dims[walk->key_axis]);
    vg_array wide = zeros(walk->ctx, VG_F64, matrix_shape(walk, rows, columns));
    double *values = vg_array_data(&wide);
    for (int64_t row = 0; values && row < columns; row++)
        for (int64_t column = row + 1; column < columns; column++) values[row * columns + column] = -INFINITY;
    replace(walk->ctx, &wide, vg_array_as(walk->ctx, name, &wide, dtype, VG_PLANAR));
    return wide;
}

static attention begin(vg_context *ctx, const vg_array *inputs, const vg_map *settings, bool sums_bias) {
    vg_shape scores = scores_of(inputs), bias = vg_lifted(&inputs[BIAS].shape, scores.rank);
    attention self = {vg_first_block(ctx, scores, &bias, sums_bias),
                      .scaling = {VG_MAP_MUL_SCALAR, .constant = settings->constant}};
    for (int i = 0; i < INPUTS; i++) {
        self.in[i].whole = vg_converted(ctx, name, &inputs[i], inputs[i].dtype, VG_PLANAR);
        self.in[i].per_key = i == KEY || i == VALUE;
    }
    self.in[BIAS].whole.shape = bias;
    if (settings->high != 0) self.triangle = make_triangle(&self.walk, inputs[QUERY].dtype);
    return self;
}

static void end(attention *self) {
    for (int i = 0; i < INPUTS; i++) vg_drop_block_operand(self->walk.ctx, &self->in[i]);
    vg_array_drop(self->walk.ctx, &self->triangle);
}

// A causal block leaves out the keys that none of its queries sees.
static int64_t keys_seen(const attention *self) {
    const vg_block_walk *walk = &self->walk;
    int64_t keys = walk->scores.dims[walk->key_axis];
    if (!self->triangle.buffer) return keys;
    return vg_min(keys, walk->start[walk->query_axis] + vg_block_size(walk, walk->query_axis));
}

// `rows` [..., block's queries, N] times the transpose of the keys or the values. Where several blocks share
// those, it pays to transpose them once.
static vg_array times_transpose(attention *self, const vg_array *rows, int input) {
    const vg_block_walk *walk = &self->walk;
    vg_context *ctx = walk->ctx;
    vg_block_operand *tensor = &self->in[input];
    const vg_array *part = vg_read_part(walk, tensor);
    bool is_shared = vg_splits_heads(walk);
    if (is_shared && !tensor->transposed_part.buffer) tensor->transposed_part = transposed(ctx, part);
    vg_array seen = is_shared ? resized(ctx, &tensor->transposed_part, walk->key_axis, keys_seen(self))
                              : resized(ctx, part, walk->query_axis, keys_seen(self));
    replace(ctx, &seen, product(ctx, rows, &seen, is_shared ? NEITHER : SECOND));
    return seen;
}

// `rows` [..., block's queries, keys seen] times the keys or the values.
static vg_array times(attention *self, const vg_array *rows, int input) {
    const vg_block_walk *walk = &self->walk;
    vg_array seen = resized(walk->ctx, vg_read_part(walk, &self->in[input]), walk->query_axis, keys_seen(self));
    replace(walk->ctx, &seen, product(walk->ctx, rows, &seen, NEITHER));
    return seen;
}

// What is added to the block's scores: the bias and the causal mask. Absent if there is neither.
static vg_array mask_of_block(attention *self) {
    const vg_block_walk *walk = &self->walk;
    vg_context *ctx = walk->ctx;
    vg_array bias = {0};
    if (self->in[BIAS].whole.buffer) {
        const vg_array *part = vg_read_part(walk, &self->in[BIAS]);
        bias = resized(ctx, part, walk->key_axis, vg_min(part->shape.dims[walk->key_axis], keys_seen(self)));
    }
    if (!self->triangle.buffer) return bias;
    int64_t start[VG_MAX_RANK] = {0};
    start[walk->key_axis] = -walk->start[walk->query_axis];
    vg_shape shape = matrix_shape(walk, vg_block_size(walk, walk->query_axis), keys_seen(self));
    vg_array mask = vg_box_of(ctx, &self->triangle, start, shape);
    if (bias.buffer && vg_broadcast_shapes(&mask.shape, &bias.shape, &shape))
        replace(ctx, &mask,
                run(ctx, (vg_call){VG_KERNEL_MAP, .in = {mask, bias}, .out = {vg_array_spec(bias.dtype, shape)},
                                   .params.map.function = VG_MAP_ADD}));
    vg_array_drop(ctx, &bias);
    return mask;
}

// The softmax of a row that is wholly masked is all NaN. Looking for one would stall a device, so there the
// answer is always yes.
static bool may_have_masked_rows(vg_context *ctx, const vg_array *weights) {
    if (vg_runs_on_device(ctx) || !weights->buffer || !vg_array_fetch(ctx, name, weights)) return vg_ok(ctx);
    int64_t keys = weights->shape.dims[weights->shape.rank - 1], count = vg_array_numel(weights);
    const void *values = vg_array_data(weights);
    if (weights->dtype != VG_F32 && weights->dtype != VG_F64) return true;
    for (int64_t i = 0; i < count; i += keys)
        if (weights->dtype == VG_F32 ? isnan(((const float *)values)[i]) : isnan(((const double *)values)[i]))
            return true;
    return false;
}

// Only rows whose mask is all -inf become zeros. A NaN with any other cause stays.
static void clear_masked_rows(vg_context *ctx, vg_array *weights, const vg_array *mask) {
    vg_shape rows = mask->shape;
    rows.dims[rows.rank - 1] = 1;
    vg_array largest =
        run(ctx, (vg_call){VG_KERNEL_REDUCE, .in = {*mask}, .out = {vg_array_spec(mask->dtype, rows)},
                           .params.reduce = {.takes_max = true, .divisor = 1}});
    vg_array keeps = vg_array_share(&largest);
    update(ctx, &keeps, (vg_map){VG_MAP_CLAMP, -INFINITY, -INFINITY}, NULL);
    update(ctx, &keeps, (vg_map){.function = VG_MAP_EQUAL}, &largest);
    update(ctx, &keeps, (vg_map){.function = VG_MAP_NEG}, NULL);
    update(ctx, &keeps, (vg_map){VG_MAP_ADD_SCALAR, .constant = 1}, NULL);
    update(ctx, weights, (vg_map){.function = VG_MAP_RELU}, &keeps); // 0 where `keeps` is 0, even for a NaN
    vg_array_drop(ctx, &keeps);
    vg_array_drop(ctx, &largest);
}

static vg_array scaled_queries(attention *self) {
    vg_array queries = vg_array_share(vg_read_part(&self->walk, &self->in[QUERY]));
    update(self->walk.ctx, &queries, self->scaling, NULL);
    return queries;
}

static vg_array weights_of_block(attention *self, const vg_array *queries) {
    vg_context *ctx = self->walk.ctx;
    vg_array mask = mask_of_block(self), scores = times_transpose(self, queries, KEY);
    if (mask.buffer) update(ctx, &scores, (vg_map){.function = VG_MAP_ADD}, &mask);
    vg_array weights =
        run(ctx, (vg_call){VG_KERNEL_SOFTMAX, .in = {scores}, .out = {vg_array_like(&scores)},
                           .params.along.axis = self->walk.key_axis, .may_overwrite_input = true});
    vg_array_drop(ctx, &scores);
    if (self->in[BIAS].whole.buffer && may_have_masked_rows(ctx, &weights))
        clear_masked_rows(ctx, &weights, &mask);
    vg_array_drop(ctx, &mask);
    return weights;
}

// ---- The op ----

static vg_shape result_shape(const vg_array *inputs) {
    vg_shape shape = inputs[QUERY].shape;
    shape.dims[shape.rank - 1] = inputs[VALUE].shape.dims[shape.rank - 1];
    return shape;
}

static vg_array forward(vg_context *ctx, const vg_array *inputs, const vg_map *settings) {
    vg_shape shape = result_shape(inputs);
    if (is_empty(inputs)) return zeros(ctx, inputs[QUERY].dtype, shape);
    if (!vg_check_shape(ctx, name, &shape)) return (vg_array){0};
    attention self = begin(ctx, inputs, settings, false);
    vg_block_operand result = {.whole = vg_array_spec(inputs[QUERY].dtype, shape)};
    do {
        vg_array queries = scaled_queries(&self), weights = weights_of_block(&self, &queries);
        vg_add_part(&self.walk, &result, times(&self, &weights, VALUE));
        vg_array_drop(ctx, &queries);
        vg_array_drop(ctx, &weights);
    } while (vg_next_block(&self.walk));
    end(&self);
    return vg_finish_sum(ctx, &result);
}

// The gradient of the block's scores, summed over the axes along which the bias broadcasts.
static vg_array summed_for_bias(vg_context *ctx, const vg_array *scores_grad, const vg_shape *bias) {
    vg_shape kept = scores_grad->shape;
    for (int axis = 0; axis < kept.rank; axis++) kept.dims[axis] = vg_min(kept.dims[axis], bias->dims[axis]);
    if (vg_shape_equal(kept, scores_grad->shape)) return vg_array_share(scores_grad);
    return run(ctx, (vg_call){VG_KERNEL_REDUCE, .in = {*scores_grad},
                              .out = {vg_array_spec(scores_grad->dtype, kept)}, .params.reduce.divisor = 1});
}

// The transpose of `scores` times `rows`: a block's term in the gradient of the keys or the values. Reading
// down the columns of long rows would miss the cache, so for split heads it is computed and summed as its
// transpose.
static vg_array term_per_key(const vg_block_walk *walk, const vg_array *scores, const vg_array *rows) {
    return vg_splits_heads(walk) ? product(walk->ctx, rows, scores, FIRST)
                                 : product(walk->ctx, scores, rows, FIRST);
}

static void differentiate_block(attention *self, const vg_array *grad, const bool *needs,
                                vg_block_operand *sums) {
    const vg_block_walk *walk = &self->walk;
    vg_context *ctx = walk->ctx;
    vg_array queries = scaled_queries(self), weights = weights_of_block(self, &queries);
    if (needs[VALUE]) vg_add_part(walk, &sums[VALUE], term_per_key(walk, &weights, grad));
    vg_array scores_grad = {0};
    if (needs[QUERY] || needs[KEY] || needs[BIAS]) {
        scores_grad = times_transpose(self, grad, VALUE);
        replace(ctx, &scores_grad,
                run(ctx, (vg_call){VG_KERNEL_SOFTMAX_GRAD, .in = {scores_grad, weights},
                                   .out = {vg_array_like(&scores_grad)}, .params.along.axis = walk->key_axis,
                                   .may_overwrite_input = true}));
    }
    vg_array_drop(ctx, &weights);
    if (needs[QUERY]) {
        vg_array term = times(self, &scores_grad, KEY);
        update(ctx, &term, self->scaling, NULL);
        vg_add_part(walk, &sums[QUERY], term);
    }
    if (needs[KEY]) vg_add_part(walk, &sums[KEY], term_per_key(walk, &scores_grad, &queries));
    if (needs[BIAS])
        vg_add_part(walk, &sums[BIAS], summed_for_bias(ctx, &scores_grad, &sums[BIAS].whole.shape));
    vg_array_drop(ctx, &scores_grad);
    vg_array_drop(ctx, &queries);
}

static void backward(vg_step *step) {
    vg_context *ctx = step->ctx;
    if (is_empty(step->saved)) {
        for (int i = 0; i < INPUTS; i++)
            if (step->needs[i]) step->input_grads[i] = zeros(ctx, step->saved[i].dtype, step->saved[i].shape);
        return;
    }
    attention self = begin(ctx, step->saved, &step->attributes->params.map, step->needs[BIAS]);
    vg_block_operand grad = {.whole = vg_converted(ctx, name, &step->grad, step->grad.dtype, VG_PLANAR)},
                     sums[INPUTS];
    bool is_transposed[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
        const vg_block_operand *input = &self.in[i];
        is_transposed[i] = input->per_key && vg_splits_heads(&self.walk);
        vg_shape shape = is_transposed[i] ? transposed_shape(input->whole.shape) : input->whole.shape;
        sums[i] = (vg_block_operand){vg_array_spec(step->grad.dtype, shape), .per_key = input->per_key};
    }
    do differentiate_block(&self, vg_read_part(&self.walk, &grad), step->needs, sums);
    while (vg_next_block(&self.walk));
    end(&self);
    vg_drop_block_operand(ctx, &grad);
    for (int i = 0; i < INPUTS; i++) {
        if (!step->needs[i]) continue;
        vg_array *result = &step->input_grads[i];
        *result = vg_finish_sum(ctx, &sums[i]);
        if (is_transposed[i]) replace(ctx, result, transposed(ctx, result));
        result->shape = step->saved[i].shape;
        step->algorithms[i] = "blocks";
    }
}

static bool check_shapes(const vg_op *op) {
    const vg_shape *query = &op->in[QUERY].shape, *key = &op->in[KEY].shape, *value = &op->in[VALUE].shape;
    int rank = query->rank;
    bool fits = rank >= 2 && key->rank == rank && value->rank == rank &&
                key->dims[rank - 1] == query->dims[rank - 1] && key->dims[rank - 2] == value->dims[rank - 2];
    for (int axis = 0; fits && axis < rank - 2; axis++)
        fits = key->dims[axis] == query->dims[axis] && value->dims[axis] == query->dims[axis];
    if (!fits)
        return vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "%s: needs query [...,L,E], key [...,S,E] and value [...,S,V] with the same leading "
                       "sizes, but they are %s, %s and %s",
                       name, vg_show_shape(query).text, vg_show_shape(key).text, vg_show_shape(value).text);
    vg_shape scores = scores_of(op->in), joint;
    return (vg_broadcast_shapes(&scores, &op->in[BIAS].shape, &joint) && vg_shape_equal(joint, scores)) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: bias is %s, which does not broadcast to the scores %s", name,
                   vg_show_shape(&op->in[BIAS].shape).text, vg_show_shape(&scores).text);
}

vg_tensor vg_attention(vg_tensor query, vg_tensor key, vg_tensor value, const vg_attention_options *options) {
    static const vg_op_rule rule = {"attention",
                                    backward,
                                    {{"query", VG_INPUT_REAL},
                                     {"key", VG_INPUT_REAL},
                                     {"value", VG_INPUT_REAL},
                                     {"bias", VG_INPUT_OPTIONAL}}};
    vg_attention_options given = options ? *options : (vg_attention_options){0};
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){query, key, value, given.bias}, INPUTS) ||
        !VG_CHECK_RESERVED(op.ctx, name, &given) || !check_shapes(&op))
        return vg_op_failed(&op);
    int64_t features = op.in[QUERY].shape.dims[op.in[QUERY].shape.rank - 1];
    double scale = vg_real_option(given.scale, 1 / sqrt((double)vg_max(features, 1)));
    if (!vg_check_real(op.ctx, name, "scale", scale, VG_FINITE)) return vg_op_failed(&op);
    op.attributes.params.map = (vg_map){.constant = scale, .high = given.causal};
    op.algorithm = "blocks";
    if (op.is_dry) return vg_op_finish(&op, vg_array_spec(op.in[QUERY].dtype, result_shape(op.in)));
    for (int i = 0; i < INPUTS; i++) op.saved[i] = op.in[i];
    return vg_op_finish(&op, forward(op.ctx, op.in, &op.attributes.params.map));
}
