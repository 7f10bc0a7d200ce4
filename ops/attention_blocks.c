#include "ops/attention_blocks.h"

#include <string.h>

#include "core/backend/device.h"
#include "ops/shapes.h"

// In f32, a thread's share of a block stays in its second-level cache. Long heads get the largest blocks on any
// machine, since each block packs all of their keys; and their rows come in the cpu's tasks of 120.
enum { SCORES_PER_THREAD = 1 << 17, MOST_SCORES = 1 << 20, ROW_MULTIPLE = 120, FEWEST_ROWS = 32 };

static const char *const name = "attention";

// ---- The walk over the blocks ----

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

// Heads are independent, so how many go into a block may follow the thread count. But the gradient of a bias is
// a sum over the heads that share it, and must be rounded in the same way on any machine. So a block takes
// several of those heads only as it would for one thread.
static vg_shape choose_block(const vg_context *ctx, const vg_shape *scores, const vg_shape *bias,
                             bool sums_bias) {
    if (vg_runs_on_device(ctx)) return largest_block(scores, MOST_SCORES);
    vg_shape block = largest_block(scores, vg_min(MOST_SCORES, (int64_t)SCORES_PER_THREAD * ctx->thread_count));
    vg_shape for_one_thread = largest_block(scores, SCORES_PER_THREAD);
    bool is_outer = false;
    for (int axis = scores->rank - 3; sums_bias && axis >= 0; axis--) {
        bool shares_bias = bias->dims[axis] < scores->dims[axis];
        if (shares_bias && for_one_thread.dims[axis] > 1) return for_one_thread;
        is_outer |= shares_bias;
        if (is_outer) block.dims[axis] = 1;
    }
    return block;
}

vg_block_walk vg_first_block(vg_context *ctx, vg_shape scores, const vg_shape *bias, bool sums_bias) {
    vg_block_walk walk = {ctx, scores.rank - 2, scores.rank - 1, scores,
                          .largest = choose_block(ctx, &scores, bias, sums_bias)};
    int count = 0;
    for (int shares_bias = 0; shares_bias <= 1; shares_bias++)
        for (int axis = 0; axis < walk.query_axis; axis++)
            if ((bias->dims[axis] == 1) == shares_bias) walk.order[count++] = axis;
    walk.order[count] = walk.query_axis;
    return walk;
}

bool vg_next_block(vg_block_walk *walk) {
    for (int i = walk->query_axis; i >= 0 && vg_ok(walk->ctx); i--) {
        int axis = walk->order[i];
        walk->start[axis] += walk->largest.dims[axis];
        if (walk->start[axis] < walk->scores.dims[axis]) return true;
        walk->start[axis] = 0;
    }
    return false;
}

// ---- A tensor's part in a block ----

vg_array vg_box_of(vg_context *ctx, const vg_array *array, const int64_t *start, vg_shape shape) {
    vg_view view = vg_whole_view();
    bool is_whole = vg_shape_equal(array->shape, shape);
    for (int axis = 0; start && axis < shape.rank; axis++) is_whole &= (view.start[axis] = start[axis]) == 0;
    if (is_whole) return vg_array_share(array);
    vg_call call = {VG_KERNEL_REARRANGE, .in = {*array}, .out = {vg_array_spec(array->dtype, shape)},
                    .params.view = view};
    return vg_run(ctx, name, &call) ? call.out[0] : (vg_array){0};
}

typedef struct box {
    int64_t start[VG_MAX_RANK];
    vg_shape shape;
    bool is_held;  // as the operand's part
    bool is_first; // no earlier block had this box
} box;

static box box_in(const vg_block_walk *walk, const vg_block_operand *tensor) {
    box found = {.shape = tensor->whole.shape, .is_held = tensor->part.buffer != NULL, .is_first = true};
    for (int axis = 0; axis <= walk->query_axis; axis++) {
        if (found.shape.dims[axis] == 1 || (axis == walk->query_axis && tensor->per_key)) {
            found.is_first &= walk->start[axis] == 0;
            continue;
        }
        found.start[axis] = walk->start[axis];
        found.shape.dims[axis] = vg_block_size(walk, axis);
        found.is_held &= found.start[axis] == tensor->start[axis];
    }
    return found;
}

const vg_array *vg_read_part(const vg_block_walk *walk, vg_block_operand *tensor) {
    box wanted = box_in(walk, tensor);
    if (wanted.is_held) return &tensor->part;
    vg_array_drop(walk->ctx, &tensor->part);
    vg_array_drop(walk->ctx, &tensor->transposed_part);
    tensor->part = vg_box_of(walk->ctx, &tensor->whole, wanted.start, wanted.shape);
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

static void write_back(vg_context *ctx, vg_block_operand *sum) {
    if (sum->part.buffer && vg_shape_equal(sum->part.shape, sum->whole.shape))
        sum->whole = vg_array_share(&sum->part);
    else if (sum->part.buffer && vg_ok(ctx))
        copy_into(ctx, &sum->whole, sum->start, &sum->part);
    vg_array_drop(ctx, &sum->part);
}

void vg_add_part(const vg_block_walk *walk, vg_block_operand *sum, vg_array term) {
    vg_context *ctx = walk->ctx;
    box wanted = box_in(walk, sum);
    vg_array padded = vg_box_of(ctx, &term, NULL, wanted.shape);
    vg_array_drop(ctx, &term);
    if (!wanted.is_held) write_back(ctx, sum);
    if (wanted.is_first) {
        sum->part = padded;
        memcpy(sum->start, wanted.start, sizeof sum->start);
        return;
    }
    const vg_array *so_far = vg_read_part(walk, sum);
    vg_call add = {VG_KERNEL_MAP, .in = {*so_far, padded}, .out = {vg_array_like(so_far)},
                   .params.map.function = VG_MAP_ADD, .may_overwrite_input = true};
    if (vg_run(ctx, name, &add)) {
        vg_array_drop(ctx, &sum->part);
        sum->part = add.out[0];
    }
    vg_array_drop(ctx, &padded);
}

vg_array vg_finish_sum(vg_context *ctx, vg_block_operand *sum) {
    write_back(ctx, sum);
    if (!vg_ok(ctx)) vg_array_drop(ctx, &sum->whole);
    return sum->whole;
}

void vg_drop_block_operand(vg_context *ctx, vg_block_operand *tensor) {
    vg_array_drop(ctx, &tensor->whole);
    vg_array_drop(ctx, &tensor->part);
    vg_array_drop(ctx, &tensor->transposed_part);
}
