// One exchange each way. Forward gathers each rank's count, mean and squared deviations, which combine without
// cancellation. Backward sums the two terms through which the statistics depend on the input.
#include "ops/shared_norm.h"

#include "core/tensor/tensor.h"
#include "voxgrad/autograd.h"
#include "voxgrad/custom.h"
#include "voxgrad/ranks.h"

enum { INPUT, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, INPUT_COUNT };
enum { SAVED_INPUT, SAVED_WEIGHT, SAVED_MEAN, SAVED_VARIANCE };

typedef struct shared_norm {
    vg_norm norm;
    double count; // of a channel's elements on all ranks
} shared_norm;

static vg_tensor channel_sums(vg_tensor x) {
    vg_axes others = {1, {0}};
    for (int axis = 2; axis < vg_shape_of(x).rank; axis++) others.items[others.count++] = axis;
    return vg_sum_axes(x, others, false);
}

// [C] in the shape and type that broadcast over `x`.
static vg_tensor per_channel(vg_tensor values, vg_tensor x) {
    vg_shape shape = vg_shape_of(x);
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = axis == 1 ? shape.dims[1] : 1;
    return vg_reshape(vg_cast(values, vg_dtype_of(x)), shape);
}

// Rows of [ranks, 3, C] in f64.
enum { COUNTS, MEANS, SQUARES, ROWS };

static vg_tensor gather_moments(vg_context *ctx, vg_tensor x) {
    int64_t channels = vg_shape_of(x).dims[1];
    double count = channels ? (double)vg_numel(x) / (double)channels : 0;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor mean = vg_div_scalar(channel_sums(x), count > 0 ? count : 1),
              centred = vg_sub(x, per_channel(mean, x));
    vg_tensor rows[ROWS] = {vg_full(ctx, VG_F64, VG_SHAPE(channels), count), vg_cast(mean, VG_F64)};
    rows[SQUARES] = vg_cast(channel_sums(vg_mul(centred, centred)), VG_F64);
    return vg_scope_return(
        scope, vg_ranks_gather(vg_reshape(vg_cat(ctx, rows, ROWS, 0), VG_SHAPE(1, ROWS, channels))));
}

static vg_tensor row(vg_tensor moments, int index) {
    return vg_slice(moments, 1, index, index + 1, 1);
}

static vg_tensor over_ranks(vg_tensor rows) {
    return vg_sum_axes(rows, VG_AXES(0, 1), false);
}

static vg_tensor moved_towards(vg_tensor running, vg_tensor value, double momentum) {
    vg_tensor kept = vg_mul_scalar(vg_cast(running, VG_F64), 1 - momentum);
    return vg_add(kept, vg_mul_scalar(value, momentum));
}

static vg_tensor forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_context *ctx = vg_custom_context(call);
    shared_norm *self = vg_custom_state(call);
    vg_tensor x = inputs[INPUT], moments = gather_moments(ctx, x), counts = row(moments, COUNTS);
    self->count = vg_item(vg_slice(over_ranks(counts), 0, 0, 1, 1));
    if (self->count < 2)
        vg_fail(ctx, VG_ERROR_SHAPE, "needs at least 2 elements per channel, but all ranks have %g",
                self->count);
    vg_tensor means = row(moments, MEANS), mean = vg_div_scalar(over_ranks(vg_mul(counts, means)), self->count);
    vg_tensor apart = vg_sub(means, mean), between = vg_mul(counts, vg_mul(apart, apart));
    vg_tensor squares = over_ranks(vg_add(row(moments, SQUARES), between));
    vg_tensor used_mean = vg_cast(mean, vg_dtype_of(x));
    vg_tensor variance = vg_cast(vg_div_scalar(squares, self->count), vg_dtype_of(x));
    vg_tensor y = vg_batch_norm(x, used_mean, variance, inputs[WEIGHT], inputs[BIAS],
                                &(vg_batch_norm_options){VG_EXACTLY(self->norm.eps), .eval = true});
    const vg_tensor saved[] = {x, inputs[WEIGHT], used_mean, variance};
    for (int i = SAVED_INPUT; i <= SAVED_VARIANCE; i++) vg_custom_save(call, saved[i]);
    if (vg_is_none(inputs[RUNNING_MEAN]) || vg_is_replaying(ctx)) return y;
    vg_tensor next_mean = moved_towards(inputs[RUNNING_MEAN], mean, self->norm.momentum);
    vg_tensor next_variance =
        moved_towards(inputs[RUNNING_VAR], vg_div_scalar(squares, self->count - 1), self->norm.momentum);
    vg_assign(inputs[RUNNING_MEAN], next_mean);
    vg_assign(inputs[RUNNING_VAR], next_variance);
    return y;
}

static void backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    const shared_norm *self = vg_custom_state(call);
    vg_tensor x = vg_custom_saved(call, SAVED_INPUT), weight = vg_custom_saved(call, SAVED_WEIGHT);
    vg_tensor variance = vg_custom_saved(call, SAVED_VARIANCE);
    vg_tensor normalised = vg_batch_norm(x, vg_custom_saved(call, SAVED_MEAN), variance, VG_NONE, VG_NONE,
                                         &(vg_batch_norm_options){VG_EXACTLY(self->norm.eps), .eval = true});
    vg_tensor product = vg_mul(grad, normalised), sums[] = {channel_sums(product), channel_sums(grad)};
    vg_release(product);
    input_grads[WEIGHT] = sums[0];
    input_grads[BIAS] = sums[1];
    if (!vg_custom_needs_grad(call, INPUT)) return;
    int64_t channels = vg_numel(variance);
    vg_tensor means = vg_div_scalar(vg_ranks_sum(vg_cat(vg_custom_context(call), sums, 2, 0)), self->count);
    vg_tensor slope = per_channel(vg_slice(means, 0, 0, channels, 1), x);
    vg_tensor offset = per_channel(vg_slice(means, 0, channels, 2 * channels, 1), x);
    vg_tensor scale = vg_pow(vg_add_scalar(variance, self->norm.eps), -0.5);
    if (!vg_is_none(weight)) scale = vg_mul(scale, weight);
    vg_tensor explained = vg_add(vg_mul(normalised, slope), offset);
    input_grads[INPUT] = vg_mul(vg_sub(grad, explained), per_channel(scale, x));
}

vg_tensor vg_shared_batch_norm(const vg_tensor inputs[5], const vg_norm *norm) {
    static const vg_custom_op op = {"batch_norm", forward, backward, .state_bytes = sizeof(shared_norm)};
    return vg_custom_apply(inputs[INPUT].context, &op, (vg_tensors){inputs, INPUT_COUNT},
                           &(shared_norm){.norm = *norm});
}
