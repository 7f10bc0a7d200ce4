// Convolution and matrix products. For each sample, group and tile of output positions, the input unfolds to
// columns [group_in * taps, positions], and each pass is one product with those columns.
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/reference/blas.h"
#include "kernels/reference/kernels.h"
#include "kernels/shared/host_checks.h"

typedef struct tile {
    const vg_conv *conv;
    int64_t depth;                        // rows of the unfolded matrix
    int64_t first, count;                 // output positions
    int64_t x_offset, y_offset, w_offset; // where this tile's part of each operand starts
    double *columns;
} tile;

// Moves between the columns and the input elements that they stand for: reads `from`, or adds to `onto`.
static void exchange(const tile *t, const double *from, double *onto) {
    const vg_conv *c = t->conv;
    for (int64_t row = 0; row < t->depth; row++) {
        int64_t channel = row / vg_volume(c->kernel);
        int64_t kd = row / c->kernel[2] / c->kernel[1] % c->kernel[0];
        int64_t kh = row / c->kernel[2] % c->kernel[1], kw = row % c->kernel[2];
        int64_t od = t->first / c->out[2] / c->out[1], oh = t->first / c->out[2] % c->out[1];
        int64_t ow = t->first % c->out[2];
        for (int64_t p = 0; p < t->count; p++) {
            int64_t d = od * c->stride[0] - c->padding[0] + kd * c->dilation[0];
            int64_t h = oh * c->stride[1] - c->padding[1] + kh * c->dilation[1];
            int64_t w = ow * c->stride[2] - c->padding[2] + kw * c->dilation[2];
            double *entry = &t->columns[row * t->count + p];
            if (d >= 0 && d < c->in[0] && h >= 0 && h < c->in[1] && w >= 0 && w < c->in[2]) {
                int64_t index = t->x_offset + ((channel * c->in[0] + d) * c->in[1] + h) * c->in[2] + w;
                if (onto) onto[index] += *entry;
                if (from) *entry = from[index];
            }
            if (++ow == c->out[2]) ow = 0, oh++;
            if (oh == c->out[1]) oh = 0, od++;
        }
    }
}

// Calls `pass` on each tile, with columns of zeros.
static void for_each_tile(vg_context *ctx, const vg_call *call,
                          void (*pass)(vg_context *ctx, const vg_call *call, const tile *t)) {
    const vg_conv *c = &call->params.conv;
    tile t = {.conv = c, .depth = c->group_in * vg_volume(c->kernel)};
    int64_t positions = vg_volume(c->out), column_bytes = t.depth * (int64_t)sizeof(double);
    int64_t most = vg_min(positions, vg_unfolded_positions(ctx, column_bytes));
    if (!most || !(t.columns = vg_take_data(ctx, most * column_bytes, "convolution"))) return;
    for (int64_t slab = 0; slab < c->batch * c->groups; slab++) {
        for (t.first = 0; t.first < positions && vg_ok(ctx); t.first += most) {
            t.count = vg_min(most, positions - t.first);
            t.x_offset = slab * c->group_in * vg_volume(c->in);
            t.y_offset = slab * c->group_out * positions + t.first;
            t.w_offset = slab % c->groups * c->group_out * t.depth;
            memset(t.columns, 0, (size_t)(t.count * column_bytes));
            pass(ctx, call, &t);
        }
    }
    vg_give_data(ctx, t.columns, most * column_bytes);
}

// y += weight columns
static void forward_tile(vg_context *ctx, const vg_call *call, const tile *t) {
    vg_blas_matrix weight = {vg_input(call, 1) + t->w_offset, t->depth, false};
    vg_blas_matrix columns = {t->columns, t->count, false};
    exchange(t, vg_input(call, 0), NULL);
    vg_blas_add_product(ctx, t->conv->group_out, t->count, t->depth, weight, columns,
                        vg_output(call, 0) + t->y_offset, vg_volume(t->conv->out));
}

// columns = weight' dy
static void input_grad_tile(vg_context *ctx, const vg_call *call, const tile *t) {
    vg_blas_matrix weight = {vg_input(call, 1) + t->w_offset, t->depth, true};
    vg_blas_matrix dy = {vg_input(call, 0) + t->y_offset, vg_volume(t->conv->out), false};
    vg_blas_add_product(ctx, t->depth, t->count, t->conv->group_out, weight, dy, t->columns, t->count);
    exchange(t, NULL, vg_output(call, 0));
}

// dweight += dy columns'
static void weight_grad_tile(vg_context *ctx, const vg_call *call, const tile *t) {
    vg_blas_matrix dy = {vg_input(call, 1) + t->y_offset, vg_volume(t->conv->out), false};
    vg_blas_matrix columns = {t->columns, t->count, true};
    exchange(t, vg_input(call, 0), NULL);
    vg_blas_add_product(ctx, t->conv->group_out, t->depth, t->count, dy, columns,
                        vg_output(call, 0) + t->w_offset, t->depth);
}

static void start_from_bias(const vg_array *array, const double *bias) {
    double *values = vg_array_data(array);
    vg_axis_view view = vg_view_along(array, 1);
    for (int64_t slab = 0; slab < view.outer * view.length; slab++)
        for (int64_t i = 0; i < view.inner; i++)
            values[slab * view.inner + i] = bias ? bias[slab % view.length] : 0;
}

static void measure_channels(const vg_array *y, double *moments) {
    vg_axis_view view = vg_view_along(y, 1);
    for (int64_t slab = 0; slab < view.outer * view.length; slab++) {
        const double *values = (const double *)vg_array_data(y) + slab * view.inner;
        double sum = 0, squares = 0, *mean = moments + slab + slab / view.length * view.length;
        for (int64_t i = 0; i < view.inner; i++) sum += values[i];
        *mean = sum / (double)view.inner;
        for (int64_t i = 0; i < view.inner; i++) squares += (values[i] - *mean) * (values[i] - *mean);
        mean[view.length] = squares / (double)view.inner;
    }
}

// The rows here do not offer an epilogue, but verify mode hands them that of another back end's call.
static void apply_epilogue(vg_context *ctx, const vg_call *call) {
    const vg_array *y = &call->out[0], *residual = &call->in[VG_CONV_RESIDUAL];
    if (residual->buffer)
        vg_reference_map(ctx, &(vg_call){VG_KERNEL_MAP, .in = {*y, *residual}, .out = {*y},
                                         .params.map.function = VG_MAP_ADD});
    if (call->activation.function != VG_MAP_COPY)
        vg_reference_map(ctx,
                         &(vg_call){VG_KERNEL_MAP, .in = {*y}, .out = {*y}, .params.map = call->activation});
    if (call->out[1].buffer) measure_channels(y, vg_output(call, 1));
}

void vg_reference_conv_forward(vg_context *ctx, const vg_call *call) {
    start_from_bias(&call->out[0], vg_input(call, 2));
    for_each_tile(ctx, call, forward_tile);
    apply_epilogue(ctx, call);
}

void vg_reference_conv_input_grad(vg_context *ctx, const vg_call *call) {
    start_from_bias(&call->out[0], vg_input(call, 2));
    for_each_tile(ctx, call, input_grad_tile);
    apply_epilogue(ctx, call);
}

static void sum_channels(const vg_array *dy, const vg_array *sums) {
    const double *values = vg_array_data(dy);
    double *totals = vg_array_data(sums);
    vg_axis_view view = vg_view_along(dy, 1);
    for (int64_t channel = 0; channel < view.length; channel++) totals[channel] = 0;
    for (int64_t slab = 0; slab < view.outer * view.length; slab++)
        for (int64_t i = 0; i < view.inner; i++) totals[slab % view.length] += values[slab * view.inner + i];
}

// Only verify mode asks for the other two gradients.
void vg_reference_conv_weight_grad(vg_context *ctx, const vg_call *call) {
    start_from_bias(&call->out[0], NULL);
    for_each_tile(ctx, call, weight_grad_tile);
    if (call->out[1].buffer) sum_channels(&call->in[1], &call->out[1]);
    if (call->out[2].buffer)
        vg_reference_conv_input_grad(ctx,
                                     &(vg_call){VG_KERNEL_CONV_INPUT_GRAD, .in = {call->in[1], call->in[2]},
                                                .out = {call->out[2]}, .params = call->params});
}

void vg_reference_matmul(vg_context *ctx, const vg_call *call) {
    int stacked = call->out[0].shape.rank - 2;
    const int64_t *a_size = call->in[0].shape.dims + stacked, *b_size = call->in[1].shape.dims + stacked;
    const int64_t *size = call->out[0].shape.dims + stacked;
    start_from_bias(&call->out[0], vg_input(call, 2));
    for (int64_t i = 0; i < vg_shape_span(&call->out[0].shape, 0, stacked); i++) {
        vg_blas_matrix a = {vg_input(call, 0) + i * a_size[0] * a_size[1], a_size[1],
                            call->params.matmul.transpose_a};
        vg_blas_matrix b = {vg_input(call, 1) + i * b_size[0] * b_size[1], b_size[1],
                            call->params.matmul.transpose_b};
        vg_blas_add_product(ctx, size[0], size[1], a_size[a.transposed ? 0 : 1], a, b,
                            vg_output(call, 0) + i * size[0] * size[1], size[1]);
    }
}
