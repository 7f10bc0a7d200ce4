// Scaled dot-product attention, a block of scores at a time.
//
// A block is a box in the scores [..., L, S] that has all keys: a few whole heads, or some queries of one head.
// So each softmax is an ordinary one, and a block needs only the kernels that other ops use. The backward rule
// computes a block's weights again, and the tape keeps nothing but the inputs.
//
// Each tensor holds on to its part until a block needs another. For example, with 4,096 tokens the blocks of a
// head have 240 queries each: they share one copy of that head's keys, and add to one sum for their gradient.
// With a bias [heads, L, S] over many windows, the windows go by first and share that head's bias in that way.
//
// The op's attributes are params.map.constant for the scale, and params.map.high, which is 1 if it is causal.
#include <math.h>
#include <string.h>

#include "core/backend/device.h"
#include "core/options.h"
#include "ops/shapes.h"

enum { QUERY, KEY, VALUE, BIAS, INPUTS };

// In f32, a thread's share of a block stays in its second-level cache. Long heads get the largest blocks on any
// machine, since each block packs all of their keys; and their rows come in the cpu's tasks of 120.
enum { SCORES_PER_THREAD = 1 << 17, MOST_SCORES = 1 << 20, ROW_MULTIPLE = 120, FEWEST_ROWS = 32 };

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

static void add_to(vg_context *ctx, vg_array *sum, const vg_array *term) {
    update(ctx, sum, (vg_map){.function = VG_MAP_ADD}, term);
}

typedef enum transposition { NEITHER, FIRST, SECOND } transposition;

static vg_array product(vg_context *ctx, const vg_array *a, const vg_array *b, transposition transposed) {
    if (!vg_ok(ctx)) return (vg_array){0};
    vg_shape shape = a->shape;
    int last = shape.rank - 1;
    shape.dims[last - 1] = a->shape.dims[transposed == FIRST ? last : last - 1];
    shape.dims[last] = b->shape.dims[transposed == SECOND ? last - 1 : last];
    return run(ctx, (vg_call){VG_KERNEL_MATMUL, .in = {*a, *b}, .out = {vg_array_spec(a->dtype, shape)},
                              .params.matmul = {transposed == FIRST, transposed == SECOND}});
}

// The box of this shape from `start` on, with zeros where it lies outside the array.
static vg_array box_of(vg_context *ctx, const vg_array *array, const int64_t *start, vg_shape shape) {
    vg_view view = vg_whole_view();
    bool is_whole = vg_shape_equal(array->shape, shape);
    for (int axis = 0; start && axis < shape.rank; axis++) is_whole &= (view.start[axis] = start[axis]) == 0;
    if (is_whole) return vg_array_share(array);
    return run(ctx, (vg_call){VG_KERNEL_REARRANGE, .in = {*array}, .out = {vg_array_spec(array->dtype, shape)},
                              .params.view = view});
}

// The array cut off, or padded with zeros, to this size along one axis.
static vg_array resized(vg_context *ctx, const vg_array *array, int axis, int64_t size) {
    vg_shape shape = array->shape;
    shape.dims[axis] = size;
    return box_of(ctx, array, NULL, shape);
}

static vg_array zeros(vg_context *ctx, vg_dtype dtype, vg_shape shape) {
    vg_array array = vg_array_spec(dtype, shape);
    if (!vg_array_allocate(ctx, name, &array)) return (vg_array){0};
    vg_array_fill(ctx, &array, 0);
    return array;
}

// ---- The walk over the blocks ----

typedef struct blocks {
    vg_context *ctx;
    int query_axis, key_axis;   // the last two
    vg_shape scores, largest;   // of all scores, and of a block
    int order[VG_MAX_RANK];     // of the axes up to the queries', from the slowest to the fastest
    int64_t start[VG_MAX_RANK]; // of the current block
} blocks;

// Heads are independent, so how many go into a block may follow the thread count. But a bias's gradient sums
// over heads, and must be rounded in the same way on any machine.
static int64_t wanted_scores(const vg_context *ctx, bool sums_over_heads) {
    if (vg_runs_on_device(ctx)) return MOST_SCORES;
    return vg_min(MOST_SCORES, (int64_t)SCORES_PER_THREAD * (sums_over_heads ? 4 : ctx->thread_count));
}

// A block is whole on the inner axes and 1 on the outer ones, so that its part of any tensor is contiguous.
static vg_shape largest_block(const vg_shape *scores, int64_t wanted) {
    vg_shape block = *scores;
    int axis = block.rank - 2;
    int64_t keys = block.dims[axis + 1], rows = vg_max(MOST_SCORES / keys, FEWEST_ROWS), heads = 1;
    if (rows < block.dims[axis])
        block.dims[axis] = rows < ROW_MULTIPLE ? rows : rows - rows % ROW_MULTIPLE;
    else
        heads = wanted / keys / block.dims[axis];
    while (axis-- > 0) {
        block.dims[axis] = vg_even_part(scores->dims[axis], heads);
        heads /= scores->dims[axis];
    }
    return block;
}

static blocks first_block(vg_context *ctx, vg_shape scores, const vg_shape *bias, int64_t wanted) {
    blocks walk = {ctx, scores.rank - 2, scores.rank - 1, scores, .largest = largest_block(&scores, wanted)};
    int count = 0;
    for (int shares_bias = 0; shares_bias <= 1; shares_bias++)
        for (int axis = 0; axis < walk.query_axis; axis++)
            if ((bias->dims[axis] == 1) == shares_bias) walk.order[count++] = axis;
    walk.order[count] = walk.query_axis;
    return walk;
}

static bool next_block(blocks *walk) {
    for (int i = walk->query_axis; i >= 0 && vg_ok(walk->ctx); i--) {
        int axis = walk->order[i];
        walk->start[axis] += walk->largest.dims[axis];
        if (walk->start[axis] < walk->scores.dims[axis]) return true;
        walk->start[axis] = 0;
    }
    return false;
}

static int64_t block_size(const blocks *walk, int axis) {
    return vg_min(walk->largest.dims[axis], walk->scores.dims[axis] - walk->start[axis]);
}

// ---- A tensor's part in a block ----

// A tensor that the blocks read, or one that they add to. It is planar, and has the rank of the scores.
typedef struct operand {
    vg_array whole;
    bool per_key;  // it has a row for each key, not for each query
    vg_array part; // the values, or the sum so far, in the box from `start` on
    int64_t start[VG_MAX_RANK];
} operand;

typedef struct box {
    int64_t start[VG_MAX_RANK];
    vg_shape shape;
    bool is_held;  // as the operand's part
    bool is_first; // no earlier block had this box
} box;

static box box_in(const blocks *walk, const operand *tensor) {
    box found = {.shape = tensor->whole.shape, .is_held = tensor->part.buffer != NULL, .is_first = true};
    for (int axis = 0; axis <= walk->query_axis; axis++) {
        if (found.shape.dims[axis] == 1 || (axis == walk->query_axis && tensor->per_key)) {
            found.is_first &= walk->start[axis] == 0;
            continue;
        }
        found.start[axis] = walk->start[axis];
        found.shape.dims[axis] = block_size(walk, axis);
        found.is_held &= found.start[axis] == tensor->start[axis];
    }
    return found;
}

static const vg_array *read_part(const blocks *walk, operand *tensor) {
    box wanted = box_in(walk, tensor);
    if (wanted.is_held) return &tensor->part;
    vg_array_drop(walk->ctx, &tensor->part);
    tensor->part = box_of(walk->ctx, &tensor->whole, wanted.start, wanted.shape);
    memcpy(tensor->start, wanted.start, sizeof tensor->start);
    return &tensor->part;
}

// No kernel writes into a part of an array, so this copies bytes, on the side where the kernels run.
static void copy_into(vg_context *ctx, vg_array *whole, const int64_t *start, const vg_array *part) {
    if (!whole->buffer && !vg_array_allocate_for_kernel(ctx, name, whole)) return;
    if (!vg_array_send(ctx, name, whole) || !vg_array_send(ctx, name, part)) return;
    int64_t offset = 0, bytes = part->buffer->bytes;
    for (int axis = 0; axis < whole->shape.rank; axis++)
        offset = offset * whole->shape.dims[axis] + start[axis];
    offset *= vg_dtype_size(whole->dtype);
    if (vg_runs_on_device(ctx))
        ctx->device->copy(ctx, (char *)whole->buffer->device_data + offset, part->buffer->device_data, bytes);
    else
        memcpy((char *)whole->buffer->data + offset, part->buffer->data, (size_t)bytes);
    vg_array_changed(ctx, whole, vg_runs_on_device(ctx));
}

static void write_back(vg_context *ctx, operand *sum) {
    if (sum->part.buffer && vg_ok(ctx)) {
        if (vg_shape_equal(sum->part.shape, sum->whole.shape))
            replace(ctx, &sum->whole, vg_array_share(&sum->part));
        else
            copy_into(ctx, &sum->whole, sum->start, &sum->part);
    }
    vg_array_drop(ctx, &sum->part);
}

// Takes over `term`, which a causal block may have cut off after the keys that it sees.
static void add_part(const blocks *walk, operand *sum, vg_array term) {
    vg_context *ctx = walk->ctx;
    box wanted = box_in(walk, sum);
    replace(ctx, &term, box_of(ctx, &term, NULL, wanted.shape));
    if (!wanted.is_held) write_back(ctx, sum);
    if (wanted.is_first) {
        sum->part = term;
        memcpy(sum->start, wanted.start, sizeof sum->start);
        return;
    }
    read_part(walk, sum);
    add_to(ctx, &sum->part, &term);
    vg_array_drop(ctx, &term);
}

// Gives up the finished sum; absent on failure.
static vg_array finish_sum(vg_context *ctx, operand *sum) {
    write_back(ctx, sum);
    if (!vg_ok(ctx)) vg_array_drop(ctx, &sum->whole);
    return sum->whole;
}

// ---- The weights of a block ----

typedef struct attention {
    blocks walk;
    operand in[INPUTS];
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

static vg_shape matrix_shape(const blocks *walk, int64_t rows, int64_t columns) {
    vg_shape matrix = VG_SHAPE(rows, columns);
    return vg_lifted(&matrix, walk->scores.rank);
}

static vg_array make_triangle(const blocks *walk, vg_dtype dtype) {
    int64_t rows = walk->largest.dims[walk->query_axis];
    int64_t columns = vg_min(rows, walk->scores.dims[walk->key_axis]);
    vg_array wide = zeros(walk->ctx, VG_F64, matrix_shape(walk, rows, columns));
    double *values = vg_array_data(&wide);
    for (int64_t row = 0; values && row < columns; row++)
        for (int64_t column = row + 1; column < columns; column++) values[row * columns + column] = -INFINITY;
    replace(walk->ctx, &wide, vg_array_as(walk->ctx, name, &wide, dtype, VG_PLANAR));
    return wide;
}

static attention begin(vg_context *ctx, const vg_array *inputs, const vg_map *settings, bool sums_over_heads) {
    vg_shape scores = scores_of(inputs), bias = vg_lifted(&inputs[BIAS].shape, scores.rank);
    attention self = {first_block(ctx, scores, &bias, wanted_scores(ctx, sums_over_heads)),
                      .scaling = {VG_MAP_MUL_SCALAR, .constant = settings->constant}};
    for (int i = 0; i < INPUTS; i++) {
        self.in[i].whole = vg_converted(ctx, name, &inputs[i], inputs[i].dtype, VG_PLANAR);
        self.in[i].per_key = i == KEY || i == VALUE;
    }
    self.in[BIAS].whole.shape = bias;
    if (settings->high != 0) self.triangle = make_triangle(&self.walk, inputs[QUERY].dtype);
    return self;
}

static void drop_operand(vg_context *ctx, operand *tensor) {
    vg_array_drop(ctx, &tensor->whole);
    vg_array_drop(ctx, &tensor->part);
}

static void end(attention *self) {
    for (int i = 0; i < INPUTS; i++) drop_operand(self->walk.ctx, &self->in[i]);
    vg_array_drop(self->walk.ctx, &self->triangle);
}

// A causal block leaves out the keys that none of its queries sees.
static int64_t keys_seen(const attention *self) {
    const blocks *walk = &self->walk;
    int64_t keys = walk->scores.dims[walk->key_axis];
    if (!self->triangle.buffer) return keys;
    return vg_min(keys, walk->start[walk->query_axis] + block_size(walk, walk->query_axis));
}

// What is added to the block's scores: the bias and the causal mask. Absent if there is neither.
static vg_array mask_of_block(attention *self) {
    const blocks *walk = &self->walk;
    vg_context *ctx = walk->ctx;
    vg_array bias = {0};
    if (self->in[BIAS].whole.buffer) {
        const vg_array *part = read_part(walk, &self->in[BIAS]);
        bias = resized(ctx, part, walk->key_axis, vg_min(part->shape.dims[walk->key_axis], keys_seen(self)));
    }
    if (!self->triangle.buffer) return bias;
    int64_t start[VG_MAX_RANK] = {0};
    start[walk->key_axis] = -walk->start[walk->query_axis];
    vg_shape shape = matrix_shape(walk, block_size(walk, walk->query_axis), keys_seen(self));
    vg_array mask = box_of(ctx, &self->triangle, start, shape);
    if (bias.buffer && vg_broadcast_shapes(&mask.shape, &bias.shape, &shape))
        replace(ctx, &mask,
                run(ctx, (vg_call){VG_KERNEL_MAP, .in = {mask, bias}, .out = {vg_array_spec(bias.dtype, shape)},
                                   .params.map.function = VG_MAP_ADD}));
    vg_array_drop(ctx, &bias);
    return mask;
}

// The softmax of a row that is wholly masked is all NaN. A look at that would stall a device, so there it may.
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
    update(ctx, weights, (vg_map){.function = VG_MAP_RELU}, &keeps); // which gives 0 where its second input is
    vg_array_drop(ctx, &keeps);
    vg_array_drop(ctx, &largest);
}

// The current block's share of the inputs, and its softmax. The queries are scaled.
typedef struct block {
    vg_array queries, keys, values, weights;
} block;

static block compute_block(attention *self) {
    const blocks *walk = &self->walk;
    vg_context *ctx = walk->ctx;
    block b = {.queries = vg_array_share(read_part(walk, &self->in[QUERY]))};
    update(ctx, &b.queries, self->scaling, NULL);
    b.keys = resized(ctx, read_part(walk, &self->in[KEY]), walk->query_axis, keys_seen(self));
    b.values = resized(ctx, read_part(walk, &self->in[VALUE]), walk->query_axis, keys_seen(self));
    vg_array mask = mask_of_block(self), scores = product(ctx, &b.queries, &b.keys, SECOND);
    if (mask.buffer) add_to(ctx, &scores, &mask);
    b.weights = run(ctx, (vg_call){VG_KERNEL_SOFTMAX, .in = {scores}, .out = {vg_array_like(&scores)},
                                   .params.along.axis = walk->key_axis, .may_overwrite_input = true});
    vg_array_drop(ctx, &scores);
    if (self->in[BIAS].whole.buffer && may_have_masked_rows(ctx, &b.weights))
        clear_masked_rows(ctx, &b.weights, &mask);
    vg_array_drop(ctx, &mask);
    return b;
}

static void drop_block(vg_context *ctx, block *b) {
    vg_array_drop(ctx, &b->queries);
    vg_array_drop(ctx, &b->keys);
    vg_array_drop(ctx, &b->values);
    vg_array_drop(ctx, &b->weights);
}

// ---- The op ----

static vg_array forward(vg_context *ctx, const vg_array *inputs, const vg_map *settings) {
    vg_shape shape = inputs[QUERY].shape;
    shape.dims[shape.rank - 1] = inputs[VALUE].shape.dims[shape.rank - 1];
    if (is_empty(inputs)) return zeros(ctx, inputs[QUERY].dtype, shape);
    if (!vg_check_shape(ctx, name, &shape)) return (vg_array){0};
    attention self = begin(ctx, inputs, settings, false);
    operand result = {.whole = vg_array_spec(inputs[QUERY].dtype, shape)};
    do {
        block b = compute_block(&self);
        add_part(&self.walk, &result, product(ctx, &b.weights, &b.values, NEITHER));
        drop_block(ctx, &b);
    } while (next_block(&self.walk));
    end(&self);
    return finish_sum(ctx, &result);
}

// The gradient of the block's scores, summed over the axes along which the bias broadcasts.
static vg_array summed_for_bias(vg_context *ctx, const vg_array *scores_grad, const vg_shape *bias) {
    vg_shape kept = scores_grad->shape;
    for (int axis = 0; axis < kept.rank; axis++) kept.dims[axis] = vg_min(kept.dims[axis], bias->dims[axis]);
    if (vg_shape_equal(kept, scores_grad->shape)) return vg_array_share(scores_grad);
    return run(ctx, (vg_call){VG_KERNEL_REDUCE, .in = {*scores_grad},
                              .out = {vg_array_spec(scores_grad->dtype, kept)}, .params.reduce.divisor = 1});
}

static void differentiate_block(attention *self, const vg_array *grad, const bool *needs, operand *sums) {
    const blocks *walk = &self->walk;
    vg_context *ctx = walk->ctx;
    block b = compute_block(self);
    if (needs[VALUE]) add_part(walk, &sums[VALUE], product(ctx, &b.weights, grad, FIRST));
    vg_array scores_grad = {0};
    if (needs[QUERY] || needs[KEY] || needs[BIAS]) {
        scores_grad = product(ctx, grad, &b.values, SECOND);
        replace(ctx, &scores_grad,
                run(ctx, (vg_call){VG_KERNEL_SOFTMAX_GRAD, .in = {scores_grad, b.weights},
                                   .out = {vg_array_like(&scores_grad)}, .params.along.axis = walk->key_axis,
                                   .may_overwrite_input = true}));
    }
    vg_array_drop(ctx, &b.weights);
    if (needs[QUERY]) {
        vg_array term = product(ctx, &scores_grad, &b.keys, NEITHER);
        update(ctx, &term, self->scaling, NULL);
        add_part(walk, &sums[QUERY], term);
    }
    if (needs[KEY]) add_part(walk, &sums[KEY], product(ctx, &scores_grad, &b.queries, FIRST));
    if (needs[BIAS]) add_part(walk, &sums[BIAS], summed_for_bias(ctx, &scores_grad, &sums[BIAS].whole.shape));
    vg_array_drop(ctx, &scores_grad);
    drop_block(ctx, &b);
}

static void backward(vg_step *step) {
    vg_context *ctx = step->ctx;
    if (is_empty(step->saved)) {
        for (int i = 0; i < INPUTS; i++)
            if (step->needs[i]) step->input_grads[i] = zeros(ctx, step->saved[i].dtype, step->saved[i].shape);
        return;
    }
    attention self = begin(ctx, step->saved, &step->attributes->params.map, step->needs[BIAS]);
    operand grad = {.whole = vg_converted(ctx, name, &step->grad, step->grad.dtype, VG_PLANAR)}, sums[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        sums[i] =
            (operand){vg_array_spec(step->grad.dtype, self.in[i].whole.shape), .per_key = self.in[i].per_key};
    do differentiate_block(&self, read_part(&self.walk, &grad), step->needs, sums);
    while (next_block(&self.walk));
    end(&self);
    drop_operand(ctx, &grad);
    for (int i = 0; i < INPUTS; i++) {
        if (!step->needs[i]) continue;
        step->input_grads[i] = finish_sum(ctx, &sums[i]);
        step->input_grads[i].shape = step->saved[i].shape;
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
    for (int i = 0; i < INPUTS; i++) op.saved[i] = op.in[i];
    return vg_op_finish(&op, forward(op.ctx, op.in, &op.attributes.params.map));
}
